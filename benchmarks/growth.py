"""The op's time for each edge, as a uniform random graph outgrows the cache.

The graphs have ten edges for each node. The filter is the first-order one, at ten steps.
"""

import argparse
from functools import partial

import torch

import dfnets
from benchmarks.common import describe_machine, print_header, print_row, race

STEPS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", nargs="+", type=int, default=[2_000_000, 20_000_000])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=15.0)
    options = parser.parse_args()
    torch.manual_seed(0)
    calls = {}
    for edges in options.edges:
        nodes = edges // 10
        operator = dfnets.laplacian(torch.randint(nodes, (2, edges)), num_nodes=nodes)
        x = torch.randn(nodes, options.width)
        calls[str(edges)] = partial(dfnets.feedback_filter, operator, x, [0.9], [0.1], steps=STEPS)
    times = race(dict(calls), options.seconds)
    print(describe_machine(), "\n")
    print_header("edges", "ns for an edge and a step", "against the first")
    each = [times[str(edges)] / edges / STEPS for edges in options.edges]
    for edges, seconds in zip(options.edges, each, strict=True):
        print_row([f"{edges:,}", 1e9 * seconds, seconds / each[0]])


if __name__ == "__main__":
    main()
