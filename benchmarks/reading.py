"""Reading an edge list with text ids, against `pandas.read_csv` of the same file."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import describe_machine, print_header, print_row
from benchmarks.isolated import measure_alone

READERS = {
    "pandas.read_csv": "pandas.read_csv(edges)",
    "the edge list": "read_graph(ReadContext().open(edges))",
    "with the node table and split": "Files(edges, edges.with_name('nodes.csv'), "
    "graph_columns=False).dataset",
}
SETUP = """
import pandas, pathlib, bs4, dfnets.data._from_files
from dfnets.data import Files
from dfnets.io import ReadContext, read_graph
edges = pathlib.Path({!r}, "edges.csv")
"""


def write_graph(folder: Path, edges: int) -> None:
    random, nodes = np.random.default_rng(0), edges // 10
    ids = pd.array([f"user_{number:x}" for number in random.permutation(nodes) * 7919], "string")
    ends = {end: ids.take(random.integers(nodes, size=edges)) for end in ("source", "target")}
    pd.DataFrame(ends).to_csv(folder / "edges.csv", index=False)
    columns = {"id": ids, "age": random.normal(size=nodes).round(3), "label": np.arange(nodes) % 5}
    pd.DataFrame(columns).to_csv(folder / "nodes.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--edges", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    print(describe_machine(), f", pandas {pd.__version__}\n", sep="")
    print_header("edges", "reader", "s", "against pandas", "MiB")
    for edges in options.edges:
        with tempfile.TemporaryDirectory() as folder:
            write_graph(Path(folder), edges)
            turns = [
                [measure_alone(SETUP.format(folder), code) for code in READERS.values()]
                for _ in range(options.turns)
            ]
        times = [
            statistics.median(run.seconds for run in runs) for runs in zip(*turns, strict=True)
        ]
        for name, seconds, run in zip(READERS, times, turns[0], strict=True):
            print_row([f"{edges:,}", name, seconds, seconds / times[0], run.added])


if __name__ == "__main__":
    main()
