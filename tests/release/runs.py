"""Run on a release in an empty folder, this writes its sample of each kind of run, and a study.

A run's folder has its data, what `fit` stored, and what `predict --labels` gave.
"""

import contextlib
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from dfnets.cli import main
from dfnets.data import _files, _module
from dfnets.experiments import run
from dfnets.predict import _trees

COUNT = 340  # trees need 200 training nodes
SMALL = {"model.hidden_channels": [2], "trainer.max_epochs": 4, "compare": False}
TUNE = ["tune", "--config=search.yaml", "--output=study", "--seeds=2", "--trials=2"]
RESUMED = ("weighted", "split-by")  # only these keep their last.ckpt


def kinds():
    """Yields each kind's name, edges, nodes and options."""
    random = np.random.default_rng(0)
    ids = np.arange(COUNT)
    group = ids % 2
    x = (group + 0.6 * random.normal(size=COUNT)).round(2)
    a = random.integers(COUNT, size=2 * COUNT)
    b = (a + 2 * random.integers(1, 20, size=len(a))) % COUNT
    amounts = (1 + 5 * group[a] + 9 * random.random(len(a))).round(1)
    edges = pd.DataFrame({"source": a, "target": b})
    nodes = pd.DataFrame({"id": ids, "x": x, "y": np.array(["art", "law"])[group]})
    few_edges, few_nodes = edges[(a < 90) & (b < 90)], nodes[:90]
    few_amounts = amounts[few_edges.index]

    yield "no-graph-columns", edges, nodes, {"data.graph_columns": False}
    yield "weighted", few_edges.assign(weight=few_amounts), few_nodes, {}
    costs = few_edges.set_axis(["u", "v"], axis=1).assign(cost=few_amounts)
    yield "guessed-weight", costs, few_nodes, {"data.directed": True}

    payments = pd.DataFrame({"payer": a, "payee": b, "amount": amounts})
    payments["kind"] = np.array(["card", "cash"])[a % 3 // 2]
    is_fraud = x > 1.3 + 0.3 * random.normal(size=COUNT)
    accounts = nodes.assign(y=np.where(is_fraud, "fraud", "ok"), active=ids % 3 == 0)
    yield "edge-columns", payments, accounts, {}

    week = ids * 7 % 20
    dated = edges.assign(week=np.maximum(week[a], week[b]) + a % 3)
    yield "split-by", dated, nodes.assign(week=week), {"data.split_by": "week"}

    views = nodes.assign(y=np.exp(2 * x + 0.5 * random.normal(size=COUNT)).round(2))
    yield "regression", edges, views, {}
    yield "log-targets", few_edges, views[:90], {"model.log_targets": True}
    tags = np.array(["red", "red|blue", "green|blue"])[ids[:90] % 3]
    yield "multilabel", few_edges, few_nodes.assign(y=tags), {}
    about = [f"{['cats', 'dogs'][n % 2]} word{n % 7} n{n}" for n in range(90)]
    yield "text", few_edges, few_nodes.drop(columns="x").assign(about=about), {}
    bought = few_edges.set_axis(["user_id", "item_id"], axis=1)
    users = few_nodes.rename(columns={"id": "user_id"})
    yield "bipartite", bought, users, {"data.bipartite": True}


def write_run(edges, nodes, options):
    edges.to_csv("edges.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)
    files = {"data.edges": "edges.csv", "data.nodes": "nodes.csv", "data.label_column": "y"}
    finished = run("files", files | SMALL | options | {"trainer.default_root_dir": "run"})
    if main(["predict", "--ckpt_path=run/best.ckpt", "--labels"]):
        # 5ae8aa2 cannot open its own trees without graph columns.
        found = finished.model.predict(finished.data)
        found.with_labels(finished.data.dataset).save("predictions.csv")


if __name__ == "__main__":
    _trees._ROUNDS = 4  # for small files
    # The stored paths stay relative, so that they hold wherever a sample is copied.
    _files.os = _module.os = SimpleNamespace(path=SimpleNamespace(abspath=str))
    for name, *given in kinds():
        os.makedirs(f"runs/{name}")
        with contextlib.chdir(f"runs/{name}"):
            write_run(*given)
            if name not in RESUMED:
                os.remove("run/last.ckpt")
    shutil.copy(Path(__file__).parents[1] / "samples/search-1.yaml", "search.yaml")
    main(TUNE)
