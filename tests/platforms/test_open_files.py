"""Files that are locked, open or mapped. Windows can neither replace nor remove those."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from dfnets import _files
from dfnets._files import atomic_write, holding_lock, write_text
from dfnets.cli import main
from dfnets.data import Arrays, _prepared
from dfnets.experiments._run import locked
from dfnets.io import _source
from tests.platforms.luggage import EDGES, run, write_tables

HOLDS = """
import filelock, sys
with filelock.FileLock(".top.csv.0123abcd.lock.partial"), open(".top.csv.0123abcd.partial", "w"):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def as_windows_replaces(monkeypatch):
    """Refuses to replace a file that the test has opened, as Windows does by itself."""
    opened, replace = [], os.replace

    def unless_open(source, target):
        if any(not file.closed and file.name == str(target) for file in opened):
            raise PermissionError(13, "Access is denied", str(source), None, str(target))
        replace(source, target)

    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", unless_open)

    def keep_open(path):
        opened.append(Path(path).open("rb"))  # noqa: SIM115
        return opened[-1]

    return keep_open


def test_a_write_waits_for_a_brief_reader(as_windows_replaces):
    write_text("top.csv", "old")
    threading.Timer(0.03, as_windows_replaces("top.csv").close).start()
    write_text("top.csv", "new")
    assert Path("top.csv").read_bytes() == b"new"


def test_an_output_that_stays_open_is_kept_and_named(as_windows_replaces, monkeypatch, capsys):
    monkeypatch.delenv("DFNETS_DEBUG")
    monkeypatch.setattr(_files, "_PAUSES_BEFORE_RETRYING", ())
    write_tables()
    write_text("top.csv", "old")
    with as_windows_replaces("top.csv"):
        assert main(["recommend", f"--data.edges={EDGES}", "--output=top.csv"]) == 1
    assert ": 'top.csv'; close it if another program has it open" in capsys.readouterr().err
    assert Path("top.csv").read_bytes() == b"old"
    assert not list(Path().glob("*.partial"))


def test_a_run_goes_on_while_its_log_is_open(as_windows_replaces, monkeypatch):
    monkeypatch.setattr(_files, "_PAUSES_BEFORE_RETRYING", ())
    fit = ["fit", "--config=demo", "--trainer.default_root_dir=run"]
    run(*fit, "--trainer.max_epochs=1")
    with as_windows_replaces(str(Path("run", "metrics.csv"))), pytest.warns(match="metrics.csv"):
        run(*fit, "--trainer.max_epochs=2", "--ckpt_path=last")
    assert Path("run/metrics.json").exists()


def test_another_process_keeps_its_partial_file_until_it_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDS], **pipes) as writer:
        writer.stdout.readline()
        write_text("top.csv", "first")
        assert Path(".top.csv.0123abcd.partial").exists()
        writer.kill()
    write_text("top.csv", "second")
    assert os.listdir() == ["top.csv"]


def test_a_write_under_way_is_left_alone():
    with atomic_write("top.csv") as file:
        write_text("top.csv", "quick")
        file.write(b"slow")
    assert Path("top.csv").read_bytes() == b"slow"
    assert os.listdir() == ["top.csv"]


def test_a_write_makes_no_folder():
    with pytest.raises(FileNotFoundError, match=r"top\.csv'$"):
        write_text("missing/top.csv", "")
    assert os.listdir() == []


def test_a_write_needs_no_lock_where_there_are_none(monkeypatch):
    def refuse(*_, **__):
        raise OSError("No locks available")

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    with holding_lock(Path("any")) as is_held:
        assert not is_held
    test_a_write_under_way_is_left_alone()


def test_a_folder_is_locked_for_one_run_at_a_time():
    for _ in range(2):
        with locked(Path("run")):
            for _ in range(2):  # a refusal leaves the lock as it is
                with pytest.raises(FileExistsError, match="another run"), locked(Path("run")):
                    pass
        assert os.listdir("run") == []


def test_a_mapped_input_is_free_again_after_a_command(monkeypatch):
    monkeypatch.setattr(_source, "_MAPPED_FROM", 1)
    write_tables()
    run("recommend", f"--data.edges={EDGES}", "--output=top.csv")
    EDGES.unlink()


def test_spilled_edges_and_the_cache_serve_two_runs_at_once(monkeypatch):
    monkeypatch.setenv("DFNETS_CACHE", str(Path("cache é").resolve()))
    monkeypatch.setattr(_prepared, "_LEAST_BYTES", 1)
    edges = np.random.default_rng(0).integers(60, size=(2, 200))
    spilled = _prepared.spilled(edges)
    assert isinstance(spilled.base, _prepared._Spilled)
    spilled.base.page_out()
    assert (spilled == edges).all()

    x, y = np.ones((60, 2), np.float32), np.arange(60) % 2
    first, second = (Arrays(edges, x, y).prepared_graph().operator() for _ in range(2))
    assert len(list(Path("cache é").glob("operator-*.pt"))) == 1
    assert (first.to_scipy() != second.to_scipy()).nnz == 0
