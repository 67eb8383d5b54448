"""The experiments that `reproduce` can run, as tables of configs."""

from collections.abc import Iterator
from typing import NamedTuple

import yaml

from dfnets.cli._arguments import shipped_configs
from dfnets.data import data_root


class Cell(NamedTuple):
    row: str
    column: str
    config: str
    options: tuple[str, ...] = ()  # "{seed}" is filled in


_CITATION = ("cora", "citeseer", "pubmed")
_PLANETOID = (*_CITATION, "nell")
_HETEROPHILOUS = ("minesweeper", "tolokers", "chameleon", "squirrel", "actor")
_PAPER = {
    "DFNet": "dfnet",
    "DFNet-ATT": "dfnet_att",
    "DF-ATT": "df_att",
    "DFNet, not dense": "dfnet_not_dense",
}
_BASELINES = {
    "Label propagation": "label_propagation",
    "Chebyshev": "chebyshev",
    "GCN": "gcn",
    "Lanczos": "lanczos",
    "Cayley": "cayley",
    "ARMA1": "arma1",
    "GAT": "gat",
    "GCN, dense": "dense_gcn",
    "GAT, dense": "dense_gat",
}
_LABEL_RATES = {"cora": (3, 1, 0.5), "citeseer": (1, 0.5, 0.3), "pubmed": (0.1, 0.05, 0.03)}
_GCN_ON_NELL = ("hidden_channels=[64]", "dropout=0.1", "input_dropout=0.1", "weight_decay=1e-5")


def _validation(dataset: str) -> tuple[str, ...]:
    """A copy of NELL that lacks the usual validation labels brings a split of its own."""
    substitute = data_root() / "nell" / "split_substitute_val.npz"
    return (f"--data.split_file={substitute}",) if dataset == "nell" and substitute.exists() else ()


def _model(name: str, dataset: str, *options: str) -> Cell:
    options += _validation(dataset)
    if name in _PAPER:
        return Cell(name, dataset, f"paper/{_PAPER[name]}_{dataset}", options)
    if (name, dataset) == ("GCN", "nell"):
        options += tuple(f"--model.{setting}" for setting in _GCN_ON_NELL)
    return Cell(
        name, dataset, f"baselines/{_BASELINES[name]}", (f"--data.name={dataset}", *options)
    )


def _table(models: list[str], datasets: tuple[str, ...]) -> Iterator[Cell]:
    return (_model(name, dataset) for name in models for dataset in datasets)


def table4() -> Iterator[Cell]:
    """Every model on the public splits."""
    return _table([*_BASELINES, "DFNet", "DFNet-ATT", "DF-ATT"], _PLANETOID)


def authors_nodes() -> Iterator[Cell]:
    """Cora, scored on the nodes that the authors' code uses."""
    for name in ("GCN", "DFNet", "DFNet-ATT", "DF-ATT"):
        yield _model(name, "cora", "--data.split=authors")


def dense() -> Iterator[Cell]:
    """With and without the dense block."""
    return _table(
        ["GCN", "GCN, dense", "GAT", "GAT, dense", "DFNet, not dense", "DFNet"], _CITATION
    )


def few_labels() -> Iterator[Cell]:
    """Tables 6 to 8: fewer training labels, drawn anew for each seed."""
    for dataset, rates in _LABEL_RATES.items():
        for rate in rates:
            for name in ("Chebyshev", "GCN", "GAT", "Lanczos", "DFNet"):
                drawn = f"--data.label_rate={rate / 100:g}", "--data.split_seed={seed}"
                yield _model(name, dataset, *drawn)._replace(row=f"{dataset} {rate}%", column=name)


def orders() -> Iterator[Cell]:
    """Figure 2: DFNet over p and q."""
    pairs = [(p, 3) for p in (1, 3, 5, 7, 9)] + [(5, q) for q in (1, 5, 7, 9)]
    for p, q in pairs:
        changed = f"--model.filter.feedback_order={p}", f"--model.filter.feedforward_order={q}"
        for dataset in _CITATION:
            cell = _model("DFNet", dataset, *(() if (p, q) == (5, 3) else changed))
            yield cell._replace(row=f"p = {p}, q = {q}")


def ablation() -> Iterator[Cell]:
    """Figure 3: DFNet without scaled normalisation, and without the cut-off."""
    variants = {
        "both": (),
        "cut-off only": ("--data.lambda_max=1e-6", "--model.filter.lambda_max=1e-6"),
        "scaled normalisation only": ("--model.filter.cutoff=null",),
    }
    for row, options in variants.items():
        for dataset in _CITATION:
            yield _model("DFNet", dataset, *options)._replace(row=row)


def tsne() -> Iterator[Cell]:
    """Figures 4 and 5: t-SNE of the last hidden layer, for the first seed."""
    return _table(["GCN", "GAT", "DFNet"], ("cora", "pubmed"))


def recipes() -> Iterator[Cell]:
    """The recommended recipes, and the same training with simpler layers."""
    variants = {
        "recipe": (),
        "fixed first-order filter": ("--model.learnable_filter=none",),
        "GCN layer": ("--model.layer=gcn",),
    }
    for dataset in (*_PLANETOID, *_HETEROPHILOUS):
        split = ("--data.split={seed}",) if dataset in _HETEROPHILOUS else _validation(dataset)
        config = yaml.safe_load((shipped_configs() / f"{dataset}.yaml").read_bytes())
        for column, options in variants.items():
            # A recipe that learns no filter already has the fixed first-order one.
            is_same = column.startswith("fixed") and "learnable_filter" not in config["model"]
            yield Cell(dataset, column, dataset, split if is_same else (*split, *options))
        if dataset in ("chameleon", "squirrel", "actor"):
            yield Cell(dataset, "tuned GCN", f"baselines/gcn_{dataset}", split)


EXPERIMENTS = {
    function.__name__.replace("_", "-"): function
    for function in (table4, authors_nodes, dense, few_labels, orders, ablation, tsne, recipes)
}
