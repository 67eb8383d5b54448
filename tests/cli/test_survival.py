"""Runs as real processes, which are killed, starved of disk, or lose a rank."""

import json
import os
import re
import shlex
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from dfnets.cli import main
from dfnets.experiments._ranks import watching_ranks
from dfnets.training import read_checkpoint
from tests.processes import ended, forked, wait_for

FIT = ["fit", "--config=demo", "--trainer.default_root_dir=run", "--save_seconds=0"]
RESUME = "--ckpt_path=run/last.ckpt"
FOREVER = "--trainer.max_epochs=1000000"

# Kills the process when the given write is half done.
KILLED_WHILE_WRITING = """
import os, signal, sys, dfnets.cli, dfnets.training._recorder
dfnets.training._recorder._MOST_SHARE_WRITING = float("inf")
name, count, replace = sys.argv[1], [int(sys.argv[2])], os.replace
def die_or_replace(partial, target):
    count[0] -= target.name == name
    if not count[0]:
        os.truncate(partial, os.path.getsize(partial) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    replace(partial, target)
os.replace = die_or_replace
dfnets.cli.main(sys.argv[3:])
"""
LIMITED = """
import resource, sys, dfnets.cli
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
sys.exit(dfnets.cli.main(sys.argv[1:]))
"""
# Root may write anywhere, so it gives up that capability.
WITHOUT_PRIVILEGE = """
import ctypes, sys, dfnets.cli
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
sys.exit(dfnets.cli.main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def _as_many_threads_as_the_subprocesses(threads):
    threads(1)


def assert_same_runs(first, second, **tolerance):
    for name in ("best.ckpt", "last.ckpt"):
        weights = (read_checkpoint(Path(folder, name))["state_dict"] for folder in (first, second))
        torch.testing.assert_close(*weights, **(tolerance or {"rtol": 0, "atol": 0}))
    if not tolerance:
        assert Path(first, "metrics.csv").read_text() == Path(second, "metrics.csv").read_text()
    assert sorted(os.listdir(first)) == sorted(os.listdir(second))


def run(*arguments):
    with forked(*arguments) as process:
        return ended(process)


def epochs_saved():
    return len(Path("run/metrics.csv").read_text().splitlines()) - 1


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    ("name", "count"), [("last.ckpt", 1), ("last.ckpt", 4), ("best.ckpt", 3), ("metrics.csv", 6)]
)
def test_a_run_killed_within_a_write_ends_as_an_unbroken_one(name, count, fit):
    arguments = [*FIT, "--trainer.max_epochs=6"]
    assert run("-c", KILLED_WHILE_WRITING, name, count, *arguments)[0] == -signal.SIGKILL
    assert main([*arguments, *([RESUME] if os.path.exists("run/last.ckpt") else [])]) == 0
    fit("whole")
    assert_same_runs("run", "whole")


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGKILL, []),
        (signal.SIGINT, ["--model.training_steps=1"]),
        (signal.SIGTERM, ["--model.architecture=prefiltered", "--model.batch_size=16"]),
    ],
)
def test_a_signal_loses_nothing(number, options, fit, refused):
    with forked("-m", "dfnets", *FIT, FOREVER, *options) as process:
        wait_for("run/metrics.csv", process)
        assert "another run is writing" in refused(*FIT, RESUME, *options)
        process.send_signal(number)
        status, said = ended(process)
    epochs = read_checkpoint("run/last.ckpt")["epoch"] + 4
    if number == signal.SIGKILL:
        fit("run", RESUME, *options, epochs=epochs)
    else:
        assert (status, "Traceback" in said) == (128 + number, False)
        advice = shlex.split(re.search("Resume with: dfnets (.*)", said)[1])
        assert main([*advice, f"--trainer.max_epochs={epochs}"]) == 0
    fit("whole", *options, epochs=epochs)
    assert_same_runs("run", "whole")


@pytest.mark.parametrize(
    ("program", "remedy"),
    [(LIMITED, "Free some space"), (WITHOUT_PRIVILEGE, "permissions")],
    ids=["full", "read-only"],
)
def test_a_folder_that_cannot_be_written_keeps_its_results(program, remedy, fit):
    fit("run")
    before = contents("run")
    os.chmod("run", 0o555 if remedy == "permissions" else 0o755)
    status, said = run("-c", program, *FIT, RESUME, "--trainer.max_epochs=9")
    os.chmod("run", 0o755)
    assert (status, remedy in said, "Traceback" in said) == (1, True, False), said
    assert contents("run") | {"config.yaml": ""} == before | {"config.yaml": ""}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_rank_ends_the_run_which_resumes_in_one_process(number, fit):
    options = [
        "--trainer.devices=2",
        "--rank_timeout=20" if number == signal.SIGSTOP else "--rank_timeout=600",
    ]
    with forked("-m", "dfnets", *FIT, FOREVER, *options) as process:
        wait_for("run/metrics.csv", process)
        [child] = psutil.Process(process.pid).children()
        child.send_signal(number)
        status, said = ended(process)
    assert status != 0
    assert "lost another rank" in said or "terminated with code" in said, said
    assert "Traceback" not in said
    epochs = read_checkpoint("run/last.ckpt")["epoch"] + 3
    assert "terminated" in said or "resume with --ckpt_path run/last.ckpt" in said
    assert fit("run", RESUME, epochs=epochs)["epochs"] == epochs


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Timed out waiting 20000ms for recv operation to complete", "lost another rank"),
        ("Application timeout caused pair closure", "lost another rank"),
        ("Connection closed by peer [127.0.0.1]:1", "lost another rank"),
        ("shapes cannot be multiplied", "shapes cannot"),
    ],
)
def test_whichever_wait_fails_first_the_lost_rank_is_named(message, expected):
    trainer = SimpleNamespace(world_size=2, global_rank=0, strategy=SimpleNamespace(launcher=None))
    with pytest.raises(RuntimeError, match=expected), watching_ranks(trainer):
        raise RuntimeError(message)


def test_two_ranks_save_on_sigterm_and_one_goes_on_alike(fit):
    precise = "--trainer.precision=64-true"
    with forked("-m", "dfnets", *FIT, FOREVER, "--trainer.devices=2", precise) as process:
        wait_for("run/metrics.csv", process)
        process.send_signal(signal.SIGTERM)
        status, said = ended(process)
    assert (status, said.count("Resume with")) == (143, 1), said
    epochs = epochs_saved() + 3
    fit("run", RESUME, precise, epochs=epochs)
    fit("whole", precise, epochs=epochs)
    assert_same_runs("run", "whole", rtol=1e-6, atol=1e-8)


def test_one_processs_checkpoint_resumes_on_two_nodes_under_torchrun(fit):
    fit("run", epochs=3)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = ["-m", "dfnets", *FIT, RESUME, "--trainer.max_epochs=6"]
    with (
        forked(*torchrun, "--node-rank=0", *command) as first,
        forked(*torchrun, "--node-rank=1", *command) as second,
    ):
        (status, said), (other_status, _) = ended(first), ended(second)
    assert (status, other_status) == (0, 0), said
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["ranks"] == 2
    assert metrics["test_loss"] == pytest.approx(fit("whole")["test_loss"], rel=1e-4)


def test_two_runs_share_a_cache_and_get_a_folder_each():
    command = ["-m", "dfnets", "fit", "--config=power_law", "--trainer.max_epochs=2"]
    shared = {"DFNETS_CACHE": "cache"}
    with forked(*command, env=shared) as first, forked(*command, env=shared) as second:
        assert ended(first)[0] == ended(second)[0] == 0
    assert_same_runs("runs/1", "runs/2")
    assert len(list(Path("cache").glob("*.pt"))) == 1
