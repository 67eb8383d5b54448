"""Graphs, interleaved timing, peak memory and printing."""

import dataclasses
import json
import math
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import dfnets
from dfnets._native import modules
from dfnets.data import data_root, read_planetoid
from dfnets.ops import instruction_set

GRAPHS = ("cora", "pubmed", "nell", "ogbn_arxiv", "mdual")
RESULTS = Path(__file__).parents[1] / "docs/benchmarks.json"
_PEERS = ("torch", "torch_geometric", "scipy", "suitesparse-graphblas", "PyGSP", "pandas")
Rows = Iterator[dict[str, Any]]


@dataclasses.dataclass
class Options:
    """Each table is a function of these, and yields its rows."""

    device: str = "cpu"
    seconds: float = 0.5  # the least time for one comparison
    graphs: Sequence[str] = ()  # in the place of a table's own
    widths: Sequence[int] = (16, 64, 128)


def load_operator(name: str) -> dfnets.GraphOperator:
    """A number names a generated graph with so many nodes, five times the edges, and some hubs."""
    if name.isdigit():
        ends = int(name) * np.random.default_rng(0).random((2, 5 * int(name))) ** [[3], [1]]
        return dfnets.laplacian(ends.astype(np.int64), num_nodes=int(name))
    if name in ("ogbn_arxiv", "mdual"):
        return dfnets.laplacian(scipy.sparse.load_npz(data_root() / "large" / f"{name}.npz"))
    dataset = read_planetoid(name)
    return dfnets.laplacian(dataset.edge_index, num_nodes=dataset.num_nodes)


def torch_csr(matrix: scipy.sparse.sparray, device: str = "cpu", index: type = np.int32) -> Tensor:
    matrix = scipy.sparse.csr_array(matrix).sorted_indices()
    parts = matrix.indptr.astype(index), matrix.indices.astype(index), matrix.data.astype("f4")
    return torch.sparse_csr_tensor(
        *map(torch.from_numpy, parts), matrix.shape, check_invariants=True
    ).to(device)


def require_agreement(actual: Sequence[Tensor], expected: Sequence[Tensor], within: float) -> None:
    for got, wanted in zip(actual, expected, strict=True):
        error = ((got - wanted).norm() / wanted.norm()).item()
        if not error <= within:
            raise SystemExit(f"the contenders disagree by {error:.1e}, so their times mean nothing")


def race(
    contenders: dict[str, Callable[[], object]], seconds: float, device: str = "cpu"
) -> dict[str, float]:
    """Median seconds per call. They take turns, so that noise falls on all alike."""

    def timed(call: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if device != "cpu":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    turn_seconds = 0.02
    repeats = dict.fromkeys(contenders, 1)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    deadline, turns = time.perf_counter() + seconds, 0
    while turns < 3 or time.perf_counter() < deadline:
        turns += 1
        for name, call in contenders.items():
            times[name].append(timed(call, repeats[name]))
            repeats[name] = math.ceil(turn_seconds / times[name][-1])
    return {name: statistics.median(values) for name, values in times.items()}


_PROGRAM = """
import json, re, sys, time
def mebibytes(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
scope = {}
exec(sys.argv[1], scope)
open("/proc/self/clear_refs", "w").write("5")  # forgets the peak of the setup
before, start = mebibytes("VmRSS"), time.perf_counter()
exec(sys.argv[2], scope)
seconds, peak = time.perf_counter() - start, mebibytes("VmHWM")
print(json.dumps([seconds, peak - before, peak, scope.get("result")]))
"""


class Measurement(NamedTuple):
    seconds: float
    added: float  # MiB, over what the setup left
    peak: float  # MiB
    result: Any  # what the code put in a variable of this name


def measure_alone(setup: str, code: str) -> Measurement:
    """Runs both in a process of their own, and measures the second. It needs Linux."""
    printed = subprocess.check_output([sys.executable, "-c", _PROGRAM, setup, code])
    return Measurement(*json.loads(printed.splitlines()[-1]))


def measure_fit(config: str, *options: str, setup: str = "") -> tuple[Measurement, dict[str, Any]]:
    """Runs `fit` as the command does, but untested. Returns its metrics too."""
    with tempfile.TemporaryDirectory() as folder:
        options += (f"--trainer.default_root_dir={folder}", "--trainer.enable_progress_bar=false")
        arguments = ["fit", f"--config={config}", "--test_after_fit=false", *options]
        start = "from dfnets.cli import keep_freed_memory, main; keep_freed_memory()"
        run = measure_alone(f"{start}\n{setup}", f"assert not main({arguments})")
        return run, json.loads(Path(folder, "metrics.json").read_text())


def time_kernels() -> dict[str, float]:
    """From now on, adds the time of each native call to the result, by the kernel's name."""
    seconds: dict[str, float] = {}

    def timed(name: str, kernel: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = kernel(*arguments)
        seconds[name] = seconds.get(name, 0) + time.perf_counter() - start
        return result

    for name, kernel in list(vars(modules["cpu"]).items()):
        if callable(kernel) and name not in ("Dictionary", "community_order"):  # those prepare
            setattr(modules["cpu"], name, partial(timed, name, kernel))
    return seconds


def describe_machine(device: str = "cpu") -> str:
    if device != "cpu":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = {name: distributions(name=name) for name in _PEERS}
    found = [f"{name} {each.version}" for name, all in versions.items() for each in islice(all, 1)]
    return (
        f"{names[0] if names else platform.machine()} with {instruction_set()}, "
        f"{torch.get_num_threads()} threads and {memory:.0f} GiB; {', '.join(found)}"
    )


def as_text(cell: object) -> str:
    """Gives a measured number three digits."""
    if isinstance(cell, float):
        return f"{cell:,.0f}" if cell >= 99.95 else f"{cell:#.3g}"
    return f"{cell:,}" if type(cell) is int else "" if cell is None else str(cell)


def print_header(*names: str) -> None:
    print_row(names)
    print("|" + "---|" * len(names))


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(as_text, cells)), "|", flush=True)


def mean_and_spread(values: Sequence[float], digits: int = 1) -> str:
    if not values:
        return ""
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread} ({len(values)})"
