"""What `ci/mutate` relies on. The script itself is too slow for the usual run."""

import runpy

from gpucube.backends.cupy import source
from tests import support


def test_each_file_has_a_mutant_whose_old_text_occurs_once():
    assert runpy.run_path(str(support.ROOT / "ci/mutate"))["table_faults"]() == []


def test_a_checkout_reads_its_own_kernels_though_another_is_installed(monkeypatch, tmp_path):
    monkeypatch.setattr(source.resources, "files", lambda package: tmp_path)
    assert source.folder().samefile(support.ROOT / "kernels")
