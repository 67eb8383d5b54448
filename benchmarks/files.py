"""`configs/files.yaml`, untuned, against boosted trees, logistic regression, an MLP and a GCN.

Scores are test accuracy, or as `METRICS` says. The table's scores go to
--output, and the runs behind them, from which it resumes, to a folder of the same name.
"""

import itertools
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from filelock import FileLock
from jsonargparse import ArgumentParser
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer

from benchmarks.common import mean_and_spread, print_header, print_row
from dfnets._files import write_text
from dfnets.data import Files, data_root, read_planetoid
from dfnets.experiments import Ledger
from dfnets.predict import import_lightgbm, plan_trees

PLAIN = {"architecture": "stack", "hidden_channels": [64], "dropout": 0.5, "weight_decay": 5e-4}
PLAIN |= {"learning_rate": 0.01}
LAYERS = {"MLP": "linear", "GCN": "gcn"}
MODELS = ("files.yaml", "boosted trees", "logistic regression", *LAYERS, "minibatch.yaml")
METRICS = dict.fromkeys(("minesweeper", "tolokers", "Pubmed, imbalanced", "Bitcoin OTC"), "roc_auc")
METRICS |= {"AMLSim": "pr_auc", "Wikipedia traffic": "r2"}
TITLES = {"accuracy": "", "roc_auc": " (ROC AUC)", "pr_auc": " (PR AUC)", "r2": " (R²)"}
MINI_BATCHED = ("Cora", "Pubmed", "Amazon photo")
# The next two hold the beginnings of names.
TREES_ONLY = ("Facebook,", "chameleon,", "AMLSim", "Bitcoin", "LastFM", "Wikipedia")
LARGE = ("Facebook", "Pubmed", "AMLSim")  # above 15,000 nodes, so with three splits
Scores = dict[str, list[dict[str, float]]]


def write_citation_graphs(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name in ("cora", "citeseer", "pubmed"):
        data = read_planetoid(name)
        edges, x, y = data.edge_index, data.features.toarray(), data.labels.copy()
        if (
            name == "citeseer"
        ):  # as many random edges as real ones, and a fifth of the labels random
            edges = np.hstack([edges, random.integers(len(y), size=(2, edges.shape[1] // 2))])
            y = np.where(random.random(len(y)) < 0.2, random.integers(6, size=len(y)), y)
        np.savez(folder / name, edge_index=edges, x=x, y=y)
    # One class against the rest, with so few of it labelled that it is one node in twenty.
    rare = np.where((y == 0) & (random.random(len(y)) > 0.2), -1, y == 0)
    np.savez(folder / "imbalanced", edge_index=edges, x=x, y=rare)


def write_tables(folder: Path) -> None:
    random, root = np.random.default_rng(0), data_root()
    users = pd.read_csv(root / "lastfm_asia/target.csv")
    users.assign(age=random.integers(18, 70, len(users))).to_csv(folder / "ages.csv", index=False)
    # Half of the ratings are the graph. The label is that a user's other half is negative.
    names = ["source", "target", "rating", "time"]
    ratings = pd.read_csv(root / "bitcoin_otc/soc-sign-bitcoinotc.csv.gz", names=names)
    is_shown = random.random(len(ratings)) < 0.5
    ratings[is_shown].to_csv(folder / "ratings.csv", index=False)
    is_negative = ratings[~is_shown].groupby("target").rating.mean() < 0
    is_negative.rename("label").rename_axis("id").to_csv(folder / "traders.csv")


def graphs(folder: Path) -> dict[str, dict[str, Any]]:
    root = data_root()
    write_citation_graphs(folder)
    write_tables(folder)
    facebook = {
        "edges": root / "facebook_pages/facebook_edges.csv",
        "nodes": root / "facebook_pages/facebook_target.csv",
        "label_column": "page_type",
    }
    nameless = facebook | {"ignore_columns": "page_name"}
    directed = {"edges": root / "heterophilous/chameleon_filtered_directed.npz"}
    lastfm, wikipedia = {"edges": root / "lastfm_asia/edges.csv"}, root / "wikipedia_traffic"
    return {
        "AMLSim": {
            "edges": root / "amlsim/transactions.csv.gz",
            "nodes": root / "amlsim/nodes.csv",
            "label_column": "isFraud",
            "ignore_columns": "fraudStep",
        },
        "LastFM Asia": lastfm | {"nodes": root / "lastfm_asia/target.csv"},
        "LastFM Asia, with a random column": lastfm | {"nodes": folder / "ages.csv"},
        "Wikipedia traffic": {
            "edges": wikipedia / "chameleon_edges.csv",
            "nodes": wikipedia / "chameleon_target.csv",
            "features": wikipedia / "chameleon.json",
            "task": "regression",
        },
        "Bitcoin OTC": {
            "edges": folder / "ratings.csv",
            "nodes": folder / "traders.csv",
            "add_unknown_nodes": True,
        },
        "Facebook pages": nameless | {"features": root / "facebook_pages/facebook.json"},
        "Amazon photo": {"edges": root / "gnn_benchmark/amazon_photo.npz"},
        "Cora": {"edges": folder / "cora.npz"},
        "Pubmed": {"edges": folder / "pubmed.npz"},
        "actor": {"edges": root / "heterophilous/actor.npz"},
        "polbooks": {
            "edges": root / "polbooks/political-books-edges.csv",
            "nodes": root / "polbooks/political-books-nodes.csv",
            "label_column": "political_ideology",
        },
        "chameleon": {"edges": root / "heterophilous/chameleon_filtered.npz"},
        "Citeseer, noisy": {"edges": folder / "citeseer.npz"},
        "Pubmed, imbalanced": {"edges": folder / "imbalanced.npz"},
        "minesweeper": {"edges": root / "heterophilous/minesweeper.npz"},
        "tolokers": {"edges": root / "heterophilous/tolokers.npz"},
        "Facebook, with page_name": facebook,
        "Facebook, without it": nameless,
        "chameleon, directed": directed | {"directed": True},
        "chameleon, direction dropped": directed,
    }


def regression(files: dict[str, Any], metric: str) -> dict[str, float]:
    """Scores logistic regression with the penalty that validates best."""
    data = Files(**files).dataset
    x = data.features if isinstance(data.features, np.ndarray) else data.features.tocsr()

    def score(model: LogisticRegression, nodes: np.ndarray) -> float:
        return get_scorer(metric)(model, x[nodes], data.labels[nodes])

    train = data.split.train
    models = [LogisticRegression(C=c).fit(x[train], data.labels[train]) for c in (0.01, 0.1, 1, 10)]
    best = max(models, key=lambda model: score(model, data.split.val))
    return {f"test_{metric}": score(best, data.split.test)}


def trees(files: dict[str, Any], metric: str) -> dict[str, float]:
    """Scores LightGBM on all features and all graph columns, stopped early on validation."""
    graph = Files(**files).prepared_graph()
    data, plan = graph.dataset, plan_trees(graph)[0]._replace(columns=[])
    blocks = data.features, plan.table(graph, np.arange(data.num_nodes))
    x = scipy.sparse.hstack([scipy.sparse.csr_matrix(block) for block in blocks], "csr")
    train, val, test = ((x[nodes], data.labels[nodes].ravel()) for nodes in data.split)
    lightgbm = import_lightgbm("leave out the boosted trees with --models")
    kind = lightgbm.LGBMRegressor if metric == "r2" else lightgbm.LGBMClassifier
    model = kind(n_estimators=300, reg_lambda=1, n_jobs=1, verbosity=-1)
    model.fit(*train, eval_set=[val], callbacks=[lightgbm.early_stopping(10, verbose=False)])
    scorer = get_scorer(metric.replace("pr_auc", "average_precision"))
    return {f"test_{metric}": scorer(model, *test)}


def scores_of(
    ledger: Ledger, model: str, files: dict[str, Any], metric: str, seed: int
) -> dict[str, float]:
    """A baseline network gets the input dropout that validates best, and only that is tested."""
    files = files | {"use_stored_split": False, "split_seed": seed}
    if model == "boosted trees":
        return trees(files, metric)
    if model in (*LAYERS, "logistic regression"):
        files["graph_columns"] = False
    if model == "logistic regression":
        return regression(files, metric)
    config: Any = model
    options = {f"data.{key}": value for key, value in files.items()}
    if model in LAYERS:
        common = {"data": {"class_path": "dfnets.data.Files"}, "monitor": f"val_{metric}"}
        common |= {"patience": 100, "trainer": {"max_epochs": 400, "check_val_every_n_epoch": 2}}
        candidates = (PLAIN | {"layer": LAYERS[model], "input_dropout": p} for p in (0, 0.5))
        config = max(
            (common | {"model": candidate} for candidate in candidates),
            key=lambda config: ledger.run(config, options, seed).metrics[f"val_{metric}"],
        )
    found = ledger.run(config, options, seed, test=True).metrics
    return {n: found[n] for n in (f"test_{metric}", "test_calibration_error") if n in found}


def rows_of(scores: Scores) -> list[list[str]]:
    """The table, with its header. A run's scores are its metric and maybe a calibration error."""
    rows = [["", *MODELS, "calibration error"]]
    for graph in sorted({key.partition("/")[0] for key in scores}, key=str.lower):
        metric = METRICS.get(graph, "accuracy")
        found = [scores.get(f"{graph}/{model}", []) for model in MODELS]
        cells = [mean_and_spread([100 * run[f"test_{metric}"] for run in runs]) for runs in found]
        errors = [run["test_calibration_error"] for run in found[0] if metric != "r2"]
        rows.append([graph + TITLES[metric], *cells, mean_and_spread(errors, 3)])
    return rows


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="0 only reports")
    parser.add_argument("--graphs", nargs="+", help="runs only these")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--output", type=Path, default=Path("runs/files.json"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the regression's iterations
    (folder := options.output.with_suffix("")).mkdir(parents=True, exist_ok=True)
    ledger = Ledger(folder / "results.csv", "--output")

    def stored() -> Scores:
        return json.loads(options.output.read_bytes()) if options.output.exists() else {}

    found = graphs(folder) if options.seeds else {}
    for seed, graph in itertools.product(range(options.seeds), options.graphs or found):
        if seed >= 3 and graph.startswith(LARGE):
            continue
        models = MODELS[: 2 if graph.startswith(TREES_ONLY) else 6 if graph in MINI_BATCHED else 5]
        for model in filter(options.models.__contains__, models):
            if len(runs := stored().get(key := f"{graph}/{model}", [])) != seed:
                continue
            run = scores_of(ledger, model, found[graph], METRICS.get(graph, "accuracy"), seed)
            runs.append({name: round(score, 4) for name, score in run.items()})
            with FileLock(folder / ".scores.lock"):
                write_text(options.output, json.dumps(stored() | {key: runs}))
    header, *rows = rows_of(stored())
    print_header(*header)
    for row in rows:
        print_row(row)


if __name__ == "__main__":
    main()
