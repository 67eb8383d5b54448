"""The speed and the error of storing signals as bfloat16 between hops."""

import argparse
from functools import partial

import torch

import dfnets
from benchmarks.common import GRAPHS, describe_machine, load_operator, print_header, print_row, race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=2.0)
    options = parser.parse_args()
    torch.manual_seed(0)
    print(describe_machine(), "\n")
    print_header("graph", "float32, ms", "speed-up", "relative error")
    for name in options.graphs:
        operator = load_operator(name)
        x = torch.randn(operator.num_nodes, options.width)
        run = partial(dfnets.feedback_filter, operator, x, [0.9], [0.1], steps=10)
        exact, halved = partial(run, backend="native"), partial(run, backend="bfloat16")
        times = race({"exact": exact, "halved": halved}, options.seconds)
        error = ((halved() - exact()).norm() / exact().norm()).item()
        print_row([name, 1e3 * times["exact"], times["exact"] / times["halved"], error])


if __name__ == "__main__":
    main()
