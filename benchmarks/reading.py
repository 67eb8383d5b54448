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
    "pandas": "pandas.read_csv(folder + '/edges.csv')",
    "dfnets": "Files(folder + '/edges.csv', folder + '/nodes.csv').describe()",
}
SETUP = "import pandas, dfnets.data._readers.dataset; from dfnets.data import Files; folder = {!r}"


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
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    print(describe_machine(), f", pandas {pd.__version__}\n", sep="")
    print_header("edges", "pandas, s", "dfnets, s", "ratio", "pandas, MiB", "dfnets, MiB")
    for edges in options.edges:
        with tempfile.TemporaryDirectory() as folder:
            write_graph(Path(folder), edges)
            turns = [
                [measure_alone(SETUP.format(folder), code) for code in READERS.values()]
                for _ in range(options.turns)
            ]
        theirs, ours = (statistics.median(turn[side].seconds for turn in turns) for side in (0, 1))
        print_row([f"{edges:,}", theirs, ours, ours / theirs, *(run.added for run in turns[0])])


if __name__ == "__main__":
    main()
