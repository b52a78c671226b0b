import json
from pathlib import Path

import pytest

from gpucube.cli import main, report


class Commands:
    """Runs commands into the folder "out", and draws a section of the report only on request."""

    def __call__(self, line, out="out"):
        return main([*line.split(), "--out", out])

    def page(self, name, facts, sections):
        self.facts, self.sections = facts, {section.heading: section for section in sections}
        return ""

    @property
    def summary(self):
        return json.loads(Path("out/summary.json").read_text())


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "page", (commands := Commands()).page)
    return commands
