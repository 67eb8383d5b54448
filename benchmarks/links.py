"""`links.yaml`: its accuracy beside `dfnets recommend`'s, and its time and memory.

    python -m benchmarks.links accuracy     # goes on after an interruption; reads the test edges
    python -m benchmarks.links time

With `--validation`, the first scores the validation edges of other splits, to choose a recipe on.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common import mean_and_spread, measure_fit, print_header, print_row
from dfnets import Recommender
from dfnets.cli import keep_freed_memory
from dfnets.data import PowerLaw, data_root
from dfnets.experiments import Ledger, Run
from dfnets.recommend import quality
from dfnets.training._link_examples import TOP

GRAPHS = ("cora", "citeseer", "lastfm_asia", "pubmed")
SPLITS, FIRST_TO_CHOOSE_ON = 5, 100
TIMED = ("arxiv", "100000", "1000000")  # the numbers are edges of generated graphs


def data_of(name: str) -> dict[str, Any]:
    if name == "lastfm_asia":
        return {"data.edges": data_root() / name / "edges.csv"}
    return {"data": "dfnets.data.Planetoid", "data.name": name}


def recall_of_recommend(part: str, run: Run) -> dict[str, float]:
    """Gives `recommend` the same training edges, and scores it on the same nodes and edges."""
    graph, train = run.data.link_graph(), run.data.edge_split().train
    [evaluation] = run.model.make_loader(run.data, part)
    shape = graph.num_nodes, graph.num_nodes
    lists = Recommender(graph.edges[:, train], shape=shape, bipartite=False)
    found = lists.recommend(evaluation.nodes, TOP).items
    return {"recommend_recall": quality(found, evaluation.wanted).recall}


def print_accuracy(names: list[str], ledger: Ledger, part: str) -> None:
    metrics = ("hits_at_100", "roc_auc", "recall_at_20")
    keys = [f"{whose}{part}_{metric}" for metric in metrics for whose in ("", "baseline_")]
    print_header("graph", *keys, "recommend_recall", "gain")
    first = 0 if part == "test" else FIRST_TO_CHOOSE_ON
    for name in names:
        options = data_of(name) | {"data.split_seed": "{seed}"}
        measure = partial(recall_of_recommend, part)
        runs = [
            ledger.run("links", options, seed, test=part == "test", measure=measure).metrics
            for seed in range(first, first + SPLITS)
        ]
        columns = [[run[key] for run in runs] for key in (*keys, "recommend_recall")]
        columns.append([run[f"{part}_recall_at_20"] - run["recommend_recall"] for run in runs])
        print_row([name, *(mean_and_spread([100 * x for x in column]) for column in columns)])


def print_times(names: list[str]) -> None:
    """Times the whole `fit`, with its test, and only the CPU seconds include starting Python."""
    print(f"{torch.get_num_threads()} threads")
    print_header(
        "graph", "seconds", "CPU seconds", "peak MiB", "validation ROC AUC", "validation Recall@20"
    )
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            path = data_root() / "large/ogbn_arxiv.npz"
            if name != "arxiv":
                made, path = PowerLaw(int(name) // 10, int(name)).read(), Path(folder, "graph.npz")
                np.savez(path, edge_index=made.edge_index, x=made.features)
            before = _seconds_of_children()
            run, metrics = measure_fit("links", f"--data.edges={path}", "--test_after_fit=true")
        figures = run.seconds, _seconds_of_children() - before, run.peak
        scores = (f"{metrics[key]:.3f}" for key in ("val_roc_auc", "val_recall_at_20"))
        print_row([name, *(f"{figure:.0f}" for figure in figures), *scores])


def _seconds_of_children() -> float:
    return os.times().children_user + os.times().children_system


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["accuracy", "time"])
    parser.add_argument("graphs", nargs="*")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--results", default="runs/links.csv")
    given = parser.parse_args()
    keep_freed_memory()
    if given.table == "time":
        print_times(given.graphs or list(TIMED))
    else:
        scored = "val" if given.validation else "test"
        print_accuracy(given.graphs or list(GRAPHS), Ledger(given.results, "--results"), scored)
