"""The manual's torchrun command, between two network namespaces that this test makes.

Each is a host as Debian sets one up: its own name resolves to the loopback. They share no folder.
"""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from dfnets.training import read_checkpoint
from tests.processes import ended, started, wait_for

ADDRESSES = {"first": "192.0.2.1", "second": "192.0.2.2"}  # set aside for documentation
NEW_HOST = ["unshare", "--net", "--mount", "--uts"]
HOLD = ["sh", "-c", "echo ready; read line"]  # until its input is closed
FIT = ["-m", "dfnets", "fit", "--config=demo", "--save_seconds=0", "--model.training_steps=2"]


class Host:
    def __init__(self, name, launcher, cleanups):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = cleanups.enter_context(subprocess.Popen([*launcher, *HOLD], **pipes))
        if not holder.stdout.readline():
            raise PermissionError("no namespace")
        self.name, self.pid, self.folder = name, holder.pid, Path(name).resolve()
        self.folder.mkdir()
        self.entry = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials"]
        self.within = [*self.entry, "--net", "--mount", "--uts", f"--wd={self.folder}"]
        names = ADDRESSES | {name: "127.0.1.1", "localhost": "127.0.0.1"}
        Path(f"{name}.hosts").write_text("".join(f"{a} {n}\n" for n, a in names.items()))
        self.do("hostname", name)
        self.do("mount", "--bind", f"../{name}.hosts", "/etc/hosts")
        self.do("ip", "link", "set", "lo", "up")

    def do(self, *command):
        subprocess.run([*self.within, *map(str, command)], check=True)

    def torchrun(self, *options):
        rank = list(ADDRESSES).index(self.name)
        launch = ["--nnodes=2", f"--node-rank={rank}", "--master-addr=first"]
        arguments = ["-m", "torch.distributed.run", *launch, *FIT, *options]
        return started(*arguments, within=self.within, env={"GLOO_SOCKET_IFNAME": ""})


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as cleanups:
        try:
            first = Host("first", [*NEW_HOST, "--user", "--map-root-user"], cleanups)
            second = Host("second", [*first.entry, *NEW_HOST], cleanups)
            first.do(
                "ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second.pid
            )
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        for host in (first, second):
            host.do("ip", "address", "add", f"{ADDRESSES[host.name]}/24", "dev", "wire")
            host.do("ip", "link", "set", "wire", "up")
        yield first, second


@pytest.mark.may_skip
def test_a_run_on_two_hosts_stops_when_the_link_is_cut_and_then_resumes(hosts, fit):
    first, second = hosts
    run, endless = first.folder / "runs/1", ["--trainer.max_epochs=1000000", "--rank_timeout=12"]
    with first.torchrun(*endless) as one, second.torchrun(*endless) as other:
        wait_for(run / "metrics.csv", one)
        second.do("ip", "link", "set", "wire", "down")
        for status, said in (ended(one), ended(other)):
            assert status != 0
            assert "lost another rank" in said, said
            assert "resume with --ckpt_path runs/1/last.ckpt" in said
    assert list(second.folder.iterdir()) == []

    second.do("ip", "link", "set", "wire", "up")
    (second.folder / "runs/1").mkdir(parents=True)
    shutil.copy(run / "best.ckpt", second.folder / "runs/1/last.ckpt")  # a stale one is not used
    epochs = read_checkpoint(run / "last.ckpt")["epoch"] + 4
    resumed = [f"--trainer.max_epochs={epochs}", "--ckpt_path=runs/1/last.ckpt"]
    with first.torchrun(*resumed) as one, second.torchrun(*resumed) as other:
        for status, said in (ended(one), ended(other)):
            assert status == 0, said
    metrics = json.loads((run / "metrics.json").read_text())
    whole = fit("whole", "--model.training_steps=2", epochs=epochs)
    assert (metrics["ranks"], metrics["epochs"]) == (2, epochs)
    assert metrics["test_loss"] == pytest.approx(whole["test_loss"], rel=1e-3)
