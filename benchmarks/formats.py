"""How the time to read each format grows with ten times the rows, or the columns."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from benchmarks.common import describe_machine, print_header, print_row, race
from dfnets.data import DataRecord, Files

RANDOM = np.random.default_rng(0)
WORDS = np.array([f"word{number}" for number in range(2000)])


def edges(count: int) -> pd.DataFrame:
    return pd.DataFrame(RANDOM.integers(count // 5, size=(count, 2)), columns=["source", "target"])


def matrix(count: int) -> Any:
    return scipy.sparse.coo_array((np.ones(count), edges(count).to_numpy().T), (count // 5,) * 2)


def graph(count: int) -> nx.Graph:
    return nx.from_pandas_edgelist(edges(count))


def wide(count: int) -> pd.DataFrame:
    """Whole numbers, with a blank in each column."""
    cells = RANDOM.integers(1000, size=(2000, count)).astype(str)
    cells[0] = ""
    return pd.DataFrame(cells).add_prefix("c")


def typed(count: int) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "spent": [f"${amount:,.2f}" for amount in 5000 * RANDOM.random(count)],
            "joined": pd.date_range("2000-01-20", periods=count, freq="h").strftime("%d.%m.%Y"),
            "about": [" ".join(row) for row in RANDOM.choice(WORDS, (count, 5))],
        }
    )


Write = Callable[[int, Path], object]
GRAPHS: dict[str, tuple[int, Write]] = {
    "edges.csv": (100_000, lambda count, path: edges(count).to_csv(path)),
    "edges.csv.gz": (50_000, lambda count, path: edges(count).to_csv(path)),
    "networkx.txt": (20_000, lambda count, path: nx.write_edgelist(graph(count), path)),
    "edges.parquet": (100_000, lambda count, path: edges(count).to_parquet(path)),
    "edges.xlsx": (3_000, lambda count, path: edges(count).to_excel(path)),
    "graph.graphml": (10_000, lambda count, path: nx.write_graphml(graph(count), path)),
    "matrix.mtx": (100_000, lambda count, path: scipy.io.mmwrite(path, matrix(count))),
    "matrix.npz": (100_000, lambda count, path: scipy.sparse.save_npz(path, matrix(count))),
}
TABLES = {
    "columns.csv": (25, wide, "to_csv"),
    "columns.parquet": (25, wide, "to_parquet"),
    "columns.xlsx": (5, wide, "to_excel"),
    "money, dates and text.csv": (5_000, typed, "to_csv"),
}


def written(name: str, size: int, folder: Path) -> list[Path]:
    path, ring = folder / f"{size} {name}", folder / f"{size} ring for {name}.csv"
    if name in GRAPHS:
        GRAPHS[name][1](size, path)
        return [path]
    _, make, writer = TABLES[name]
    getattr(table := make(size).rename_axis("id"), writer)(path)
    np.savetxt(ring, np.transpose([table.index, np.roll(table.index, 1)]), "%d")
    return [ring, path]


def read(*paths: Path) -> object:
    return Files(*map(str, paths), graph_columns=False).as_trained(DataRecord(), "inspect").dataset


def main() -> None:
    warnings.simplefilter("ignore")
    print(describe_machine(), "\n")
    print_header("file", "rows or columns", "s", "with ten times as many, s", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name, (size, *_) in (GRAPHS | TABLES).items():
            calls = {
                str(n): partial(read, *written(name, n, Path(folder))) for n in (size, 10 * size)
            }
            small, large = race(dict(calls), 0).values()
            print_row([name, f"{size:,}", small, large, large / small])


if __name__ == "__main__":
    main()
