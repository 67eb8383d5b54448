"""Reading an edge list with text ids, against `pandas.read_csv` of the same file."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import Options, Rows, measure_alone

READERS = {
    "pandas.read_csv": "pandas.read_csv(edges)",
    "the edge list": "files = Inputs(Plan(), edges); files.graph(plan_edges(files, Plan()))",
    "with the node table and split": "Files(edges, edges.with_name('nodes.csv'), "
    "graph_columns=False).dataset",
}
SETUP = """
import pandas, pathlib, bs4, dfnets.data._from_files
from dfnets.data import Files
from dfnets.io import Inputs, Plan, plan_edges
edges = pathlib.Path({!r}, "edges.csv")
"""


def write_graph(folder: Path, edges: int) -> None:
    random, nodes = np.random.default_rng(0), edges // 10
    ids = pd.array([f"user_{number:x}" for number in random.permutation(nodes) * 7919], "string")
    ends = {end: ids.take(random.integers(nodes, size=edges)) for end in ("source", "target")}
    pd.DataFrame(ends).to_csv(folder / "edges.csv", index=False)
    columns = {"id": ids, "age": random.normal(size=nodes).round(3), "label": np.arange(nodes) % 5}
    pd.DataFrame(columns).to_csv(folder / "nodes.csv", index=False)


def edge_list(_: Options) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        write_graph(Path(folder), 10**7)
        setup = SETUP.format(folder)
        turns = [[measure_alone(setup, code) for code in READERS.values()] for _ in range(3)]
    times = [statistics.median(run.seconds for run in runs) for runs in zip(*turns, strict=True)]
    for name, seconds, run in zip(READERS, times, turns[0], strict=True):
        yield {"reader": name, "s": seconds, "as a multiple": seconds / times[0], "MiB": run.added}
