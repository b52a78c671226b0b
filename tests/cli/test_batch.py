"""`gpucube apply`, and what is left on disk when a command is cut short."""

import errno
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpucube
from gpucube.cli import main
from gpucube.synthetic import scene
from tests import support
from tests.support import assert_close, write_envi

CUBE, ENDMEMBERS, _ = scene(30, 20, 3)
AXIS = f"wavelength = {{{', '.join(map(str, range(20)))}}}\n"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpucube.NNLS(ENDMEMBERS).fit(gpucube.Cube(CUBE, range(20))).save("model.npz")
    for k, name in enumerate("abc"):
        write_envi(Path(name), CUBE[k:], "bil", extra=AXIS)


def run(command):
    return main(command.split())


def counts(capsys):
    printed = capsys.readouterr()
    rows = dict(line.split(None, 1) for line in printed.out.splitlines())
    return [int(rows[name]) for name in ("Done", "Skipped", "Failed")], printed.err.splitlines()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "model", "result"),
    [
        ("analyze --sum-to-one", "model", "abundances"),
        ("analyze", "pca", "scores"),
        ("analyze", "model", "abundances"),
        ("analyze --method pure --amounts", "vca", "abundances"),
        ("analyze --clusters 3", "kmeans", "labels"),
        ("kmeans --clusters 3", "model", "labels"),
        ("hdbscan", "model", "labels"),
        ("mcr --closure", "model", "concentrations"),
    ],
)
def test_each_commands_model_gives_its_result_again(command, model, result, monkeypatch):
    monkeypatch.setattr("gpucube.cli.report.page", lambda *_: "")
    assert run(f"{command} a.hdr --out fit") == run(f"apply fit/{model}.npz a.hdr --out new") == 0
    found, expected = gpucube.open("new/a.hdr"), gpucube.open(f"fit/{result}.hdr")
    assert (found.dtype, found.nodata == 0) == (expected.dtype, result == "labels")
    assert_close(np.asarray(found), np.asarray(expected))
    assert np.array_equal(gpucube.load(f"fit/{model}.npz").wavelengths_, range(20))


def test_bad_files_are_reported_and_a_rerun_does_only_those(capsys, backend):
    whole = Path("b.img").read_bytes()
    Path("b.img").write_bytes(whole[:-9])
    write_envi(Path("d"), CUBE, extra=AXIS.replace("19", "25"))
    command = f"apply model.npz a.hdr b.hdr absent.hdr d.hdr c.img --out new --backend {backend}"
    assert run(command) == 1
    done, errors = counts(capsys)
    assert done == [2, 0, 3]
    causes = ["b.hdr: b.img has", "absent.hdr: No such file", "d.hdr: This cube has other wave"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))
    expected = gpucube.NNLS(ENDMEMBERS).transform(CUBE[2:])
    assert_close(np.asarray(gpucube.open("new/c.hdr")), expected, 1e-4)
    Path("b.img").write_bytes(whole)
    assert run("apply model.npz a.hdr a.img b.hdr c.hdr --out new") == 0
    assert counts(capsys) == ([1, 3, 0], [])
    assert run("apply model.npz a.hdr b.hdr --out new --overwrite") == 0
    assert counts(capsys) == ([2, 0, 0], [])


@pytest.mark.parametrize("change", ["model", "cube", "option", "other cube"])
def test_an_outdated_result_is_neither_taken_as_finished_nor_replaced(change, capsys):
    assert run("apply model.npz a.hdr --out new") == 0
    if change == "model":
        gpucube.NNLS(ENDMEMBERS[:2]).save("model.npz", overwrite=True)
    elif change == "cube":
        os.utime("a.img", (0, 0))
    elif change == "other cube":
        for suffix in (".hdr", ".img"):
            os.rename(f"a{suffix}", f"a.bil{suffix}")
    before, _ = contents("new"), capsys.readouterr()
    rest = {"option": "a.hdr --nodata 0", "other cube": "a.bil.hdr"}.get(change, "a.hdr")
    assert run(f"apply model.npz --out new {rest}") == 1
    assert ("add --overwrite" in counts(capsys)[1][0]) == (change != "other cube")
    assert contents("new") == before


def test_a_rerun_mends_a_damaged_result_and_an_empty_one_is_pointed_out(capsys):
    assert run("apply model.npz a.hdr b.hdr --out new") == 0
    before, _ = contents("new"), capsys.readouterr()
    os.truncate("new/a.img", 100)
    np.save("dead.npy", CUBE * np.nan)
    assert run("apply model.npz a.hdr b.hdr dead.npy --out new") == 0
    done, (warning,) = counts(capsys)
    assert (done, "dead.npy: no pixel is valid" in warning) == ([2, 1, 0], True)
    assert before.items() < contents("new").items()


def test_a_commands_model_keeps_its_no_data_value():
    np.save("border.npy", np.pad(CUBE, ((2, 0), (0, 0), (0, 0))))
    assert run("kmeans border.npy --nodata 0 --clusters 3 --restarts 1 --out fit") == 0
    assert run("apply fit/model.npz border.npy --out new") == 0
    assert Path("new/border.img").read_bytes() == Path("fit/labels.img").read_bytes()


def test_an_unfitted_model_and_a_silent_scheduler_get_one_line(capsys, monkeypatch):
    support.need_dask()
    gpucube.PCA(2).save("unfitted.npz")
    assert run("apply unfitted.npz a.hdr --out new") == 1
    monkeypatch.setattr("gpucube.cli.scheduler._CONNECTING_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert run(f"apply model.npz a.hdr --out new --scheduler {address}") == 1
    unfitted, unanswered = capsys.readouterr().err.splitlines()
    assert "before it was fitted" in unfitted
    assert "No Dask scheduler answers" in unanswered


def test_cubes_of_one_name_keep_their_folders_and_no_input_is_replaced(capsys):
    for k, folder in enumerate(["day1/x", "day2/x"]):
        Path(folder).mkdir(parents=True)
        np.save(f"{folder}/scan.v2.npy", CUBE[k:])
    assert run("apply model.npz day1/x/scan.v2.npy day2/x/scan.v2.npy --out new") == 0
    assert [len(gpucube.open(f"new/day{k}/x/scan.v2.hdr")) for k in (1, 2)] == [30, 29]
    np.save("a.npy", CUBE[5:])
    before, _ = contents("."), capsys.readouterr()
    assert run("apply model.npz a.npy b.hdr a.hdr --out . --overwrite") == 1
    assert counts(capsys)[0] == [0, 0, 3]
    assert contents(".") == before


def test_a_read_error_costs_one_cube(capsys, monkeypatch):
    opened = Path.open

    def failing(path, *arguments, **options):
        if path.name == "b.img" and options.get("buffering") == 0:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return opened(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", failing)
    assert run("apply model.npz a.hdr b.hdr c.hdr --out new") == 1
    assert counts(capsys) == ([2, 0, 1], ["Error: b.hdr: [Errno 5] Input/output error"])
    assert sorted(path.stem for path in contents("new")) == ["a", "a", "c", "c"]


@pytest.mark.parametrize("option", ["--backend gpu", "--memory-limit lots", "--method predict"])
def test_a_wrong_option_is_reported_once(option, capsys):
    assert run(f"apply model.npz a.hdr b.hdr --out new {option}") == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


def in_process(command, *preparations):
    """Run a command in a process of its own, after some lines of Python."""
    script = "\n".join(
        [
            "import os, resource, signal, sys, threading, numpy",
            "from gpucube.backends.numpy.backend import NumpyBackend",
            "from gpucube.cli import main",
            *preparations,
            f"sys.exit(main({command.split()}))",
        ]
    )
    environment = os.environ | {"PYTHONPATH": str(support.ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=environment
    )
    return done.returncode, done.stderr


def at_the_end_of_a_pass(action):
    return f"NumpyBackend.flush = lambda self: {action}"


CUTS = {
    "kill": (at_the_end_of_a_pass("os.kill(os.getpid(), signal.SIGKILL)"), -signal.SIGKILL, ""),
    "ctrl-c": (at_the_end_of_a_pass("os.kill(os.getpid(), signal.SIGINT)"), 130, ""),
    "term": (at_the_end_of_a_pass("os.kill(os.getpid(), signal.SIGTERM)"), 130, ""),
    # A compiled call that would take hours, and never lets Python see the signal.
    "ctrl-c while busy": (
        at_the_end_of_a_pass(
            "(threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start(), "
            "numpy.broadcast_to(1.0, 10**14).sum())"
        ),
        130,
        "Interrupted",
    ),
    "full disk": ("resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))", 1, "too large"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")
@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("command", ["apply model.npz a.hdr b.hdr", "analyze a.hdr"])
def test_a_command_that_is_cut_short_leaves_earlier_results_intact(command, cut, monkeypatch):
    monkeypatch.setattr("gpucube.cli.report.page", lambda *_: "")
    assert run(f"{command} --out new") == 0
    before, (preparation, status, message) = contents("new"), CUTS[cut]
    found, printed = in_process(f"{command} --out new --overwrite --nodata 0", preparation)
    assert (found, message in printed, "Traceback" in printed) == (status, True, False), printed
    after = contents("new")
    drafts = {path for path in after if path.parts[1].endswith(".partial")}
    assert {path: after[path] for path in after.keys() - drafts} == before
    assert cut == "kill" or not list(Path("new").glob(".*"))
