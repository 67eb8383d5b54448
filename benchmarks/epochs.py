"""An epoch of `fit` with the shipped configs, and the share of it that native kernels take."""

import json
import runpy
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

from benchmarks.common import describe_machine, print_header, print_row
from dfnets._native import modules
from dfnets.data import data_root

EPOCHS = {
    "cora": 300,
    "pubmed": 100,
    "nell_network": 60,
    "minesweeper": 40,
    "files": 40,
    "paper/dfnet_cora": 80,
    "paper/dfnet_att_cora": 20,
    "paper/dfnet_nell": 10,
    "paper/dfnet_att_nell": 3,
}
_PREPARING = ("Dictionary", "community_order")


def time_kernels(seconds: Counter[str]) -> None:
    """From now on, adds the time of each native call to `seconds`."""

    def timed(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = kernel(*arguments)
            seconds[name] += time.perf_counter() - start  # type: ignore[assignment]
            return result

        return call

    for name, kernel in list(vars(modules["cpu"]).items()):
        if callable(kernel) and name not in _PREPARING:
            setattr(modules["cpu"], name, timed(name, kernel))


def measure(config: str) -> None:
    seconds: Counter[str] = Counter()
    time_kernels(seconds)
    with tempfile.TemporaryDirectory() as run:
        sys.argv = ["dfnets", "fit", f"--config=configs/{config}.yaml", "--test_after_fit=false"]
        sys.argv += [f"--trainer.max_epochs={EPOCHS[config]}", f"--trainer.default_root_dir={run}"]
        if config == "files":
            sys.argv += [f"--data.edges={data_root() / 'gnn_benchmark/amazon_photo.npz'}"]
        try:
            runpy.run_module("dfnets", run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
        metrics = json.loads((Path(run) / "metrics.json").read_text())
    whole, filtering = metrics["train_seconds"], seconds.pop("filter")
    shares = [f"{part / whole:.0%}" for part in (filtering, seconds.total())]
    print_row([config, 1e3 * whole / metrics["epochs"], *shares])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=EPOCHS, help="run this config, in this process")
    if config := parser.parse_args().only:
        return measure(config)
    print(describe_machine(), "\n")
    print_header("config", "ms", "in the filter", "in other kernels")
    for config in EPOCHS:
        command = [sys.executable, "-m", "benchmarks.epochs", "--only", config]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        print(printed.splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
