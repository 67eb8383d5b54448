"""The op against torch and GraphBLAS, in float32 and with a state that differs from x.

It needs only torch, numpy and scipy. GraphBLAS is timed if it is installed.
"""

import itertools
import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

import dfnets
from benchmarks.baselines import BestTorch, GraphBlas
from benchmarks.common import (
    GRAPHS,
    Options,
    Rows,
    load_operator,
    measure_alone,
    race,
    require_agreement,
    torch_csr,
)

Plan = tuple[list[float], list[float], int]  # feedback, feedforward and steps
FEEDBACK = [0.3, -0.2, 0.15, 0.1, -0.1]
FEEDFORWARD = [0.5, -0.3, 0.2, 0.1]
FILTERS: dict[str, Plan] = {
    "orders 5 and 3, 1 step": (FEEDBACK, FEEDFORWARD, 1),
    "orders 5 and 3, 10 steps": (FEEDBACK, FEEDFORWARD, 10),
    "first order, 10 steps": ([0.9], [0.1], 10),
}
Contender = Callable[[Tensor, Tensor], Tensor]


def contenders(operator: dfnets.GraphOperator, plan: Plan, device: str) -> dict[str, Contender]:
    host = operator.to_scipy()
    matrix, transposed = torch_csr(host, device), torch_csr(host.T, device)
    psi, phi = (torch.tensor(c, device=device) for c in plan[:2])
    moved, steps = operator.to(device), plan[2]
    return {
        "dfnets": lambda x, state: dfnets.feedback_filter(
            moved, x, psi, phi, steps=steps, state=state, backend="native"
        ),
        "torch": lambda x, state: BestTorch.apply(x, state, matrix, transposed, *plan),
    }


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


def grid(options: Options) -> Rows:
    device, bandwidth = options.device, copy_bandwidth(options.device)
    for name in options.graphs or GRAPHS:
        operator = load_operator(name)
        for kind, width, backward in itertools.product(FILTERS, options.widths, (False, True)):
            plan = FILTERS[kind]
            x, state, upstream = torch.randn(3, operator.num_nodes, width, device=device)
            signals = x.requires_grad_(backward), state.requires_grad_(backward)
            calls: dict[str, Callable] = {
                label: partial(run_once, contender, *signals, upstream)
                for label, contender in contenders(operator, plan, device).items()
            }
            require_agreement(calls["torch"](), expected := calls["dfnets"](), 1e-4)
            if device == "cpu" and not backward and find_spec("graphblas"):
                calls["GraphBLAS"] = GraphBlas(operator.to_scipy(), x, state, *plan)
                found = torch.from_numpy(calls["GraphBLAS"]().to_dense())
                require_agreement([found], expected, 1e-4)
            del expected
            if device != "cpu":
                calls |= {f"{label}, graph": captured(call) for label, call in calls.items()}
                calls["launch per hop"] = partial(per_hop, calls["dfnets"])
            times = race(calls, options.seconds, device)
            row = {"graph": name, "filter": kind, "F": width, "backward": backward}
            row["ms"] = 1e3 * times["dfnets"]
            row["of limit"] = (
                least_bytes(operator, width, plan, backward) / bandwidth / times["dfnets"]
            )
            yield row | {
                label: time / times["dfnets, graph" if label.endswith("graph") else "dfnets"]
                for label, time in times.items()
                if not label.startswith("dfnets")
            }


def bfloat16(options: Options) -> Rows:
    for name in options.graphs or GRAPHS:
        operator = load_operator(name)
        x = torch.randn(operator.num_nodes, 64)
        run = partial(dfnets.feedback_filter, operator, x, [0.9], [0.1], steps=10)
        exact, halved = partial(run, backend="native"), partial(run, backend="bfloat16")
        times = race({"exact": exact, "halved": halved}, 2 * options.seconds)
        yield {
            "graph": name,
            "float32, ms": 1e3 * times["exact"],
            "speed-up": times["exact"] / times["halved"],
            "relative error": ((halved() - exact()).norm() / exact().norm()).item(),
        }


def memory(_: Options) -> Rows:
    setup = f"""
import torch, dfnets, benchmarks.common
operator = benchmarks.common.load_operator("nell")
x, state = (torch.randn(operator.num_nodes, 64, requires_grad=True) for _ in range(2))
psi, phi = (torch.tensor(c, requires_grad=True) for c in {FEEDBACK, FEEDFORWARD})
"""
    for steps in (2, 100):
        call = f"dfnets.feedback_filter(operator, x, psi, phi, steps={steps}, state=state)"
        yield {"steps": steps, "MiB": measure_alone(setup, f"{call}.sum().backward()").added}
