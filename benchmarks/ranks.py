"""Memory for each rank, and bytes sent in a training step, over loopback. Linux only."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from jsonargparse import ArgumentParser

from benchmarks.common import describe_machine, print_header, print_row

BLOCKS, WIDTH = 4, 64
MODEL = ["--model.architecture=residual", f"--model.hidden_channels={[WIDTH] * BLOCKS}"]


def fit(nodes: int, epochs: int, ranks: int, as_nodes: bool = False) -> tuple[float, int, dict]:
    """The largest peak of a rank in MiB, the bytes over loopback, and the run's metrics."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "dfnets", "fit", "--config=power_law", *MODEL, "--test_after_fit=false"]
        command += [f"--data.nodes={nodes}", f"--data.edges={10 * nodes}", "--data.features=16"]
        command += [f"--trainer.max_epochs={epochs}", f"--trainer.default_root_dir={folder}"]
        command += ["--trainer.check_val_every_n_epoch=1000", "--trainer.enable_progress_bar=false"]
        commands = [[*command, f"--trainer.devices={ranks}"]]
        if as_nodes:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
            torchrun = ["-m", "torch.distributed.run", f"--nnodes={ranks}", *address]
            commands = [[*torchrun, f"--node-rank={rank}", *command] for rank in range(ranks)]
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        peak = _highest_peak(
            [psutil.Popen([sys.executable, *c], stdout=subprocess.DEVNULL) for c in commands]
        )
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
        return peak, sent, json.loads(Path(folder, "metrics.json").read_text())


def _highest_peak(processes: list[psutil.Popen]) -> float:
    peak = 0
    while running := [process for process in processes if process.poll() is None]:
        with contextlib.suppress(psutil.Error, OSError, TypeError):  # one has just ended
            for process in (*running, *(c for parent in running for c in parent.children())):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(re.search(r"VmHWM:\s*(\d+)", status)[1]))
        time.sleep(0.05)
    if any(process.returncode for process in processes):
        raise SystemExit("fit failed")
    return peak / 1024


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("--nodes", type=int, default=10**6)
    nodes = parser.parse_args().nodes
    print(describe_machine(), "\n")
    print_header("ranks", "peak, MiB", "share", "MB sent in a step", "predicted", "val loss")
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "DFNETS_CACHE": cache}
        alone = None
        for ranks, as_nodes in ((1, False), (2, False), (2, True), (3, False)):
            peak, sent, metrics = fit(nodes, 2, ranks, as_nodes)
            # Starting and validating send the same in a shorter run.
            step = (sent - fit(nodes, 1, ranks, as_nodes)[1]) / 1e6 if ranks > 1 else 0.0
            predicted = 4 * BLOCKS * nodes * WIDTH * 4 * (ranks - 1) / ranks / 1e6
            alone, name = alone or peak, f"{ranks}, as {ranks} nodes" if as_nodes else ranks
            print_row(
                [name, peak, f"{peak / alone:.0%}", step, predicted, f"{metrics['val_loss']:.6f}"]
            )


if __name__ == "__main__":
    main()
