"""Time and memory on generated graphs with ten edges for each node."""

import argparse
import os
import tempfile

import torch

import dfnets
from benchmarks.common import describe_machine, print_header, print_row, race
from benchmarks.isolated import measure_alone, peak_of_fit
from benchmarks.op import FEEDBACK, FEEDFORWARD
from dfnets.data import PowerLaw

GRAPH = """
import numpy, torch, dfnets
from dfnets.data import PowerLaw
edges = torch.from_numpy(PowerLaw({nodes}, 10 * {nodes}, features=1).dataset.edge_index).long()
weights = torch.rand(edges.shape[1]) if {weighted} else None
"""
BUILD = """
operator = dfnets.laplacian(edges, weights, num_nodes={nodes}, dtype=torch.float32)
result = (operator.order.nbytes + operator.adjacency(operator.dtype).nbytes) / 2**20
result = result, (operator.num_entries - operator.num_nodes) // 2
"""


def operator_of(nodes: int) -> dfnets.GraphOperator:
    return PowerLaw(nodes, 10 * nodes, features=1)._build_operator()


def run_op(operator: dfnets.GraphOperator, x: torch.Tensor) -> torch.Tensor:
    return dfnets.feedback_filter(operator, x, FEEDBACK, FEEDFORWARD, steps=1)


def build() -> None:
    print_header("nodes", "distinct edges", "s", "operator, MiB", "peak, MiB", "ratio")
    for nodes, weighted in (
        (200_000, False),
        (2 * 10**6, False),
        (2 * 10**6, True),
        (10**7, False),
    ):
        run = measure_alone(GRAPH.format(nodes=nodes, weighted=weighted), BUILD.format(nodes=nodes))
        size, edges = run.result
        label = f"{edges:,}" + ", weighted" * weighted
        print_row([f"{nodes:,}", label, run.seconds, size, run.added, run.added / size])


def op() -> None:
    operators = {nodes: operator_of(nodes) for nodes in (200_000, 2 * 10**6, 10**7)}
    signals = {nodes: torch.randn(nodes, 16) for nodes in operators}
    times = race({n: lambda n=n: run_op(operators[n], signals[n]) for n in operators}, 30)
    print_header("nodes", "edges", "s", "ns for an edge and hop", "against the first")
    for nodes, seconds in times.items():
        each = seconds / (10 * nodes * len(FEEDBACK)) * 1e9
        print_row(
            [
                f"{nodes:,}",
                f"{10 * nodes:,}",
                seconds,
                each,
                seconds / nodes / (times[200_000] / 200_000),
            ]
        )


def train(config: str, runs: list[tuple[int, list[str]]]) -> None:
    print_header("nodes", "options", "peak, GiB", "s for an epoch", "val accuracy")
    for nodes, options in runs:
        size = ["--data=PowerLaw", f"--data.nodes={nodes}", f"--data.edges={10 * nodes}"]
        peak, metrics = peak_of_fit(config, 2, *size, *options)
        shown = " ".join(option.partition(".")[2] for option in options)
        print_row(
            [
                f"{nodes:,}",
                shown,
                peak / 1024,
                metrics["train_seconds"] / 2,
                metrics["val_accuracy"],
            ]
        )


def full() -> None:
    again = ["--model.recompute=true"]
    train("power_law", [(200_000, []), (2 * 10**6, []), (2 * 10**6, again), (5 * 10**6, [])])


def mini() -> None:
    train("minibatch", [(nodes, ["--data.features=32"]) for nodes in (10**6, 10**7)])


def main() -> None:
    parts = {part.__name__: part for part in (build, op, full, mini)}
    parser = argparse.ArgumentParser()
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    print(describe_machine())
    for name in parser.parse_args().parts:
        print(f"\n{name}\n")
        with tempfile.TemporaryDirectory() as folder:  # so that every part starts with nothing
            os.environ["DFNETS_CACHE"] = folder
            parts[name]()


if __name__ == "__main__":
    main()
