"""The manual's examples run, each page's in order."""

import re
import shutil

import pytest

import gpucube
from tests import support

PAGES = [support.ROOT / "README.md", *sorted((support.ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    if page.name == "scale.md":
        support.need_dask()
    if page.name == "libraries.md":
        support.module("xarray")
    if page.name == "l1448.md":
        support.module("astropy")
        shutil.copy(support.data("radio/l1448_13co.fits"), tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(example, names)
    assert "gpucube" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_api_page_lists_every_public_name():
    page = (support.ROOT / "docs/api.md").read_text("utf-8")
    names = [*gpucube.__all__, *gpucube.plot.__all__, *gpucube.preprocessing.__all__]
    assert [name for name in names if f"`{name}`" not in page] == []
