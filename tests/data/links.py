"""Small graphs for link prediction."""

from pathlib import Path

import numpy as np
import pandas as pd


def write_edges(pairs, columns=("source", "target")):
    pd.DataFrame(pairs, columns=columns).to_csv("edges.csv", index=False)
    return "--data.edges=edges.csv"


def write_communities(folder=Path(), count=300):
    """Node k is of community k % 6, as its team says. The node "lonely" has a team and no edge."""
    random = np.random.default_rng(0)
    sources = np.r_[np.arange(count), random.integers(count, size=2 * count)]
    targets = (sources + 6 * random.integers(1, count // 6, len(sources))) % count
    ids = np.array([f"n{node}" for node in range(count)] + ["lonely"])
    edges = pd.DataFrame({"source": ids[sources], "target": ids[targets]})
    teams = [f"team {node % 6}" for node in range(count)] + ["team 0"]
    nodes = pd.DataFrame(
        {"id": ids, "team": teams, "age": random.normal(40, 9, count + 1).round(2)}
    )
    edges.to_csv(folder / "edges.csv", index=False)
    nodes.to_csv(folder / "nodes.csv", index=False)
    return [f"--data.edges={folder / 'edges.csv'}", f"--data.nodes={folder / 'nodes.csv'}"]
