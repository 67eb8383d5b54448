"""Graphs, interleaved timing and tables."""

import math
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import dfnets
from dfnets.data import data_root, read_planetoid
from dfnets.ops import instruction_set

GRAPHS = ("cora", "pubmed", "nell", "ogbn_arxiv", "mdual")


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
    repeats = {name: math.ceil(turn_seconds / timed(call, 1)) for name, call in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    deadline, turns = time.perf_counter() + seconds, 0
    while turns < 3 or time.perf_counter() < deadline:
        turns += 1
        for name, call in contenders.items():
            times[name].append(timed(call, repeats[name]))
            repeats[name] = math.ceil(turn_seconds / times[name][-1])
    return {name: statistics.median(values) for name, values in times.items()}


def describe_machine(device: str = "cpu") -> str:
    if device != "cpu":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return (
        f"{names[0] if names else platform.machine()}, {instruction_set()}, "
        f"{torch.get_num_threads()} threads, torch {torch.__version__}"
    )


def print_header(*names: str) -> None:
    print_row(names)
    print("|" + "---|" * len(names))


def print_row(cells: Iterable[object]) -> None:
    texts = (f"{cell:.3g}" if isinstance(cell, float) and cell < 1e3 else cell for cell in cells)
    print(
        "|",
        " | ".join(f"{t:.0f}" if isinstance(t, float) else str(t) for t in texts),
        "|",
        flush=True,
    )


def mean_and_spread(values: Sequence[float], digits: int = 1) -> str:
    if not values:
        return ""
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread} ({len(values)})"
