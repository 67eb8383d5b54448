"""The op against torch, GraphBLAS and PyG, in float32 and with a state that differs from x.

The filters are p = 5, q = 3 at one step and at ten, and the first-order filter at ten. It needs
only torch, numpy and scipy; GraphBLAS is timed if it is installed.
"""

import argparse
import itertools
import os
import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

import dfnets
from benchmarks.baselines import BestTorch, GraphBlas, message_passing, plain_recursion
from benchmarks.common import (
    GRAPHS,
    describe_machine,
    load_operator,
    print_header,
    print_row,
    race,
    require_agreement,
    torch_csr,
)

Plan = tuple[list[float], list[float], int]  # feedback, feedforward and steps
FEEDBACK = [0.3, -0.2, 0.15, 0.1, -0.1]
FEEDFORWARD = [0.5, -0.3, 0.2, 0.1]
FILTERS: dict[str, Plan] = {
    "T=1": (FEEDBACK, FEEDFORWARD, 1),
    "T=10": (FEEDBACK, FEEDFORWARD, 10),
    "first-order": ([0.9], [0.1], 10),
}
Contender = Callable[[Tensor, Tensor], Tensor]


def contenders(
    operator: dfnets.GraphOperator, plan: Plan, device: str, slow: bool
) -> dict[str, Contender]:
    host = operator.to_scipy()
    matrix, transposed = torch_csr(host, device), torch_csr(host.T, device)
    psi, phi = (torch.tensor(c, device=device) for c in plan[:2])
    moved, steps = operator.to(device), plan[2]
    found: dict[str, Contender] = {
        "dfnets": lambda x, state: dfnets.feedback_filter(
            moved, x, psi, phi, steps=steps, state=state, backend="native"
        ),
        "best torch": lambda x, state: BestTorch.apply(x, state, matrix, transposed, *plan),
    }
    if slow:
        listed = host.tocoo()
        edge_index = torch.from_numpy(np.stack([listed.col, listed.row])).long().to(device)
        hop = message_passing(edge_index, torch.from_numpy(listed.data).float().to(device))
        found["plain torch"] = lambda x, state: plain_recursion(matrix.matmul, x, state, *plan)
        found["PyG"] = lambda x, state: plain_recursion(hop, x, state, *plan)
    return found


def run_once(contender: Contender, x: Tensor, state: Tensor, upstream: Tensor) -> list[Tensor]:
    y = contender(x, state)
    return [y, *torch.autograd.grad(y, (x, state), upstream)] if x.requires_grad else [y]


def captured(call: Callable[[], object]) -> Callable[[], object]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph.replay


def per_hop(call: Callable[[], object]) -> None:
    os.environ["DFNETS_CUDA_LAUNCH"] = "per_hop"
    call()
    del os.environ["DFNETS_CUDA_LAUNCH"]


def copy_bandwidth(device: str) -> float:
    """Bytes read and written per second by a copy far larger than any cache."""
    source, target = torch.ones(2, 1 << 27, device=device)
    return 2 * source.nbytes / race({"copy": lambda: target.copy_(source)}, 1, device)["copy"]


def least_bytes(operator: dfnets.GraphOperator, width: int, plan: Plan, backward: bool) -> int:
    """Each hop reads the matrix, the gathered signal and one added signal, and writes one."""
    p, q, steps = len(plan[0]), len(plan[1]) - 1, plan[2]
    hops = (max(p, q) if steps == 1 else q + steps * p) + backward * (q + steps * p)
    return hops * (8 * operator.num_entries + operator.num_nodes * (8 + 3 * 4 * width))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=GRAPHS, help="or numbers of nodes")
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64, 128])
    parser.add_argument("--filters", nargs="+", choices=FILTERS, default=list(FILTERS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.0, help="at least, for each case")
    parser.add_argument("--slow", action="store_true", help="also time plain torch and PyG")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support")
    device, bandwidth = options.device, copy_bandwidth(options.device)
    print(f"{describe_machine(device)}; copying moves {bandwidth / 1e9:.1f} GB/s\n")

    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in options.graphs:
        operator = load_operator(name)
        for kind, width, backward in itertools.product(options.filters, options.widths, (0, 1)):
            plan = FILTERS[kind]
            x, state, upstream = torch.randn(3, operator.num_nodes, width, device=device)
            signals = x.requires_grad_(bool(backward)), state.requires_grad_(bool(backward))
            calls: dict[str, Callable] = {
                label: partial(run_once, contender, *signals, upstream)
                for label, contender in contenders(operator, plan, device, options.slow).items()
            }
            expected = calls["dfnets"]()
            for call in list(calls.values())[1:]:
                require_agreement(call(), expected, 1e-4)
            if device == "cpu" and not backward and find_spec("graphblas"):
                calls["GraphBLAS"] = GraphBlas(operator.to_scipy(), x, state, *plan)
                found = torch.from_numpy(calls["GraphBLAS"]().to_dense())
                require_agreement([found], expected, 1e-4)
            del expected
            if device != "cpu":
                for label in ("dfnets", "best torch"):
                    calls[f"{label}, graph"] = captured(calls[label])
                calls["launch per hop"] = partial(per_hop, calls["dfnets"])
            times = race(calls, options.seconds, device)
            speedups = {
                label: time / times["dfnets, graph" if label.endswith("graph") else "dfnets"]
                for label, time in times.items()
                if not label.startswith("dfnets")
            }
            if not ratios:
                columns = list(speedups)
                print_header("graph", "filter", "F", "pass", "ms", "of limit", *speedups)
            passes = "both" if backward else "forward"
            least = least_bytes(operator, width, plan, bool(backward)) / bandwidth
            own = 1e3 * times["dfnets"], least / times["dfnets"]
            print_row([name, kind, width, passes, *own, *[speedups.get(c, "") for c in columns]])
            if "GraphBLAS" in speedups:
                speedups["the faster peer"] = min(speedups["GraphBLAS"], speedups["best torch"])
            for label, speedup in speedups.items():
                ratios[label, passes].append(speedup)
    print()
    for (label, kind), values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"{label}, {kind}: geometric mean {mean:.2f}x, lowest {min(values):.2f}x")


if __name__ == "__main__":
    main()
