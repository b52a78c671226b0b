"""Results are replaced whole, and take along what described the earlier ones."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpucube
from gpucube.io import publishing
from tests import support

OLD = {"a.img": "1", "a.hdr": "2", "gone.csv": "3", "z/0": "4", "z/deep/1": "5", "y/0": "6"}
NEW = {"a.img": "7", "z/0": "8", "z/other/2": "9", "fresh.csv": "10", "a.hdr": "11"}
OWN = {"notes.txt": "mine", "figures/1.png": "mine too"}
IMAGE = support.mixture(1200, 6, 3, 30)[0].reshape(30, 40, 6)


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def seen(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {f.as_posix(): (folder / f).read_text() for f in files if f.parts[0][0] != "."}


def states(tmp_path, monkeypatch):
    """Copies of the folder as a kill would leave it, before each change and after the last."""
    folder, drafts, copies, busy = tmp_path / "out", tmp_path / "drafts", [], []
    fill(folder, OLD | OWN), fill(drafts, NEW)

    def watched(change):
        def call(*arguments, **options):
            if not busy:
                busy.append(True)
                copies.append(shutil.copytree(folder, tmp_path / str(len(copies)), symlinks=True))
                busy.clear()
            return change(*arguments, **options)

        return call

    with monkeypatch.context() as patch, publishing.locked(folder):
        for name in ("rename", "replace", "unlink", "rmdir", "link"):
            patch.setattr(os, name, watched(getattr(os, name)))
        names = ["a.img", "z", "fresh.csv", "a.hdr"]
        publishing.publish(folder, {name: drafts / name for name in names}, ["gone.csv", "y"])
    assert sorted(os.listdir(folder)) == sorted([*names, "notes.txt", "figures"])
    return [*copies, folder]


def test_a_kill_at_any_step_leaves_all_old_or_all_new(tmp_path, monkeypatch):
    ages = []
    for folder in states(tmp_path, monkeypatch):
        ages.append([OLD | OWN, NEW | OWN].index(before := seen(folder)))
        publishing.recover(folder)
        assert seen(folder) == before
        assert not [p for p in folder.rglob("*") if p.is_symlink() or p.name[0] == "."]
    assert (ages, ages[0], ages[-1]) == (sorted(ages), 0, 1)


def test_without_links_nothing_is_mixed_and_the_next_run_restores_it(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "symlink", refuse), monkeypatch.setattr(os, "link", refuse)
    wholes = [OLD | OWN, NEW | OWN]
    for folder in states(tmp_path, monkeypatch):
        found = seen(folder)
        assert any(found.items() <= whole.items() for whole in wholes)
        assert "a.hdr" not in found or found in wholes
        publishing.recover(folder)
        assert seen(folder) in wholes


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
@pytest.mark.parametrize("erdas", [False, True])
@pytest.mark.parametrize("name", ["a.tif", "a.img"])
def test_gdal_sees_nothing_of_a_replaced_image(tmp_path, name, erdas):
    rasterio, path = support.module("rasterio"), tmp_path / name
    gpucube.PCA(2).fit_transform(IMAGE, out=path)
    own = {"a.txt", "a.qml", *([] if erdas else ["a.aux"])}
    fill(tmp_path, dict.fromkeys(own, "mine"))
    before = set(os.listdir(tmp_path))
    outside = {"TIFF_USE_OVR": True, "GDAL_TIFF_INTERNAL_MASK": False, "USE_RRD": erdas}
    with rasterio.Env(**outside):
        with rasterio.open(path, "r+") as image:
            image.build_overviews([2])
            image.write_mask(IMAGE[..., 0] > 0.5)
        with rasterio.open(path) as image:
            image.stats()
    assert len(set(os.listdir(tmp_path)) - before) >= 3
    scores = gpucube.PCA(2).fit_transform(9 * IMAGE, out=path, overwrite=True)
    assert set(os.listdir(tmp_path)) == before
    with rasterio.open(Path(path)) as image:
        assert (image.overviews(1), image.read_masks().min()) == ([], 255)
        assert image.stats()[0].max == pytest.approx(np.asarray(scores)[..., 0].max())


@pytest.mark.parametrize(("kind", "stays"), [("TIFF", False), ("ENVI Standard", True)])
def test_a_tiffs_header_and_world_file_go_with_it(tmp_path, kind, stays):
    fill(tmp_path, {"a.tif": "", "a.tfw": "", "a.hdr": f"ENVI\nfile type = {kind}\n"})
    gpucube.PCA(2).fit_transform(IMAGE, out=tmp_path / "a.tif", overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["a.hdr"] * stays + ["a.tif"]
