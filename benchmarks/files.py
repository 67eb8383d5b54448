"""`configs/files.yaml`, untuned, against logistic regression, an MLP and a two-layer GCN.

Scores are test accuracy, or ROC AUC where one of two classes is rare. The table's scores go to
--output, and the runs behind them, from which it resumes, to a folder of the same name.
"""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from jsonargparse import ArgumentParser
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.common import mean_and_spread, print_header, print_row
from dfnets._files import write_text
from dfnets.data import Files, data_root, read_planetoid
from dfnets.experiments import Ledger

PLAIN = {"architecture": "stack", "hidden_channels": [64], "dropout": 0.5, "weight_decay": 5e-4}
PLAIN |= {"learning_rate": 0.01}
LAYERS = {"MLP": "linear", "GCN": "gcn"}
MODELS = ("files.yaml", "logistic regression", *LAYERS, "minibatch.yaml")
BY_ROC_AUC = ("minesweeper", "tolokers", "Pubmed, imbalanced")
MINI_BATCHED = ("Cora", "Pubmed", "Amazon photo")
RECIPE_ONLY = ("Facebook, with page_name", "Facebook, without it", "chameleon, directed")
RECIPE_ONLY += ("chameleon, direction dropped",)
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


def graphs(folder: Path) -> dict[str, dict[str, Any]]:
    root = data_root()
    write_citation_graphs(folder)
    facebook = {
        "edges": root / "facebook_pages/facebook_edges.csv",
        "nodes": root / "facebook_pages/facebook_target.csv",
        "label_column": "page_type",
    }
    nameless = facebook | {"ignore_columns": "page_name"}
    directed = {"edges": root / "heterophilous/chameleon_filtered_directed.npz"}
    return {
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
        if metric == "accuracy":
            return model.score(x[nodes], data.labels[nodes])
        return roc_auc_score(data.labels[nodes], model.decision_function(x[nodes]))

    train = data.split.train
    models = [LogisticRegression(C=c).fit(x[train], data.labels[train]) for c in (0.01, 0.1, 1, 10)]
    best = max(models, key=lambda model: score(model, data.split.val))
    return {f"test_{metric}": score(best, data.split.test)}


def scores_of(
    ledger: Ledger, model: str, files: dict[str, Any], metric: str, seed: int
) -> dict[str, float]:
    """A baseline network gets the input dropout that validates best, and only that is tested."""
    files = files | {"use_stored_split": False, "split_seed": seed}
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
        metric = "test_roc_auc" if graph in BY_ROC_AUC else "test_accuracy"
        found = [scores.get(f"{graph}/{model}", []) for model in MODELS]
        cells = [mean_and_spread([100 * run[metric] for run in runs]) for runs in found]
        errors = [run["test_calibration_error"] for run in found[0]]
        rows.append(
            [graph + " (ROC AUC)" * (graph in BY_ROC_AUC), *cells, mean_and_spread(errors, 3)]
        )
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

    for graph, files in graphs(folder).items() if options.seeds else ():
        metric = "roc_auc" if graph in BY_ROC_AUC else "accuracy"
        models = MODELS[: 1 if graph in RECIPE_ONLY else 5 if graph in MINI_BATCHED else 4]
        chosen = set(options.models) if graph in (options.graphs or [graph]) else set()
        for model in filter(chosen.__contains__, models):
            if len(stored().get(f"{graph}/{model}", [])) > options.seeds:
                continue
            runs = [scores_of(ledger, model, files, metric, seed) for seed in range(options.seeds)]
            runs = [{name: round(score, 4) for name, score in run.items()} for run in runs]
            with FileLock(folder / ".scores.lock"):
                write_text(options.output, json.dumps(stored() | {f"{graph}/{model}": runs}))
    header, *rows = rows_of(stored())
    print_header(*header)
    for row in rows:
        print_row(row)


if __name__ == "__main__":
    main()
