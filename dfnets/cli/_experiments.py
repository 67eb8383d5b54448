"""The experiments that `reproduce` can run, as tables of configs."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from dfnets.cli._arguments import shipped_configs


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

# The small baselines need more room for NELL's classes, and less decay for its sparse columns.
_ON_NELL = {"dropout": 0.1, "input_dropout": 0.1, "weight_decay": 1e-5, "learning_rate": 0.01}
_DENSE_ON_NELL = {"batch_norm": "false", "unit_norm": "false", "kernel_l2": 0, "init": "glorot"}
_BASELINES_ON_NELL: dict[str, dict[str, object]] = {
    "Label propagation": {},
    "GCN": _ON_NELL | {"hidden_channels": [64]},
    "GAT": _ON_NELL | {"attention_dropout": 0.1},
    "GCN, dense": _ON_NELL | _DENSE_ON_NELL,
    "GAT, dense": _ON_NELL | _DENSE_ON_NELL | {"attention_dropout": 0.1},
}
# To save hours, slow cells stop early. These start too slowly for that, and get fixed epochs.
_EPOCHS_ON_NELL = {"DFNet-ATT": 50, "DF-ATT": 30, "GAT, dense": 50, "GCN, dense": 100}
_EPOCHS_ON_NELL |= {"GCN": 200, "GAT": 100, "ARMA1": 100}
# Under the paper's unit norm, a filter's gain sets the size of the signal. Here it does not.
_LEVEL = {
    "unit_norm": "false",
    "fresh_statistics": "true",
    "hidden_channels": [32, 32, 32],
    "dropout": 0.5,
    "kernel_l2": 0.03,
    "learning_rate": 0.01,
}
_UNIT_GAIN = "--model.filter.gain=1"
_PUBLISHED_VALUE = re.compile(r"^  (\w+): .*# published: ([^;]+);", re.MULTILINE)


def config_path(cell: Cell) -> Path:
    return shipped_configs() / f"{cell.config}.yaml"


def _options(settings: Mapping[str, object]) -> tuple[str, ...]:
    return tuple(f"--model.{name}={value}".replace(" ", "") for name, value in settings.items())


def _model(name: str, dataset: str, *options: str) -> Cell:
    is_large = name in _PAPER or name.endswith("dense")
    if dataset == "nell" and name in _EPOCHS_ON_NELL:
        options += (f"--trainer.max_epochs={_EPOCHS_ON_NELL[name]}",)
    elif dataset == "nell" or (dataset == "pubmed" and is_large):
        options += (f"--patience={20 if dataset == 'nell' else 30}",)
    if name in _PAPER:
        return Cell(name, dataset, f"paper/{_PAPER[name]}_{dataset}", options)
    if dataset == "nell":
        settings = _BASELINES_ON_NELL.get(name, _ON_NELL | {"hidden_channels": [32]})
        options += ("--data.split=all_labelled", *_options(settings))
    return Cell(
        name, dataset, f"baselines/{_BASELINES[name]}", (f"--data.name={dataset}", *options)
    )


def _level(row: str, dataset: str, *options: str, config: str = "paper/dfnet_{}") -> Cell:
    """A model in the set-up that the filter's gain does not decide."""
    common = f"--data.name={dataset}", "--trainer.max_epochs=60", *_options(_LEVEL)
    return Cell(row, dataset, config.format(dataset), (*common, *options))


def as_published(cell: Cell) -> Cell:
    """The cell with the values that its config marks as the published ones."""
    marked = dict(_PUBLISHED_VALUE.findall(config_path(cell).read_text("utf-8")))
    return cell._replace(options=(*cell.options, *_options(marked)))


def _table(models: list[str], datasets: tuple[str, ...]) -> Iterator[Cell]:
    return (_model(name, dataset) for name in models for dataset in datasets)


def table4() -> Iterator[Cell]:
    """Every model on the public splits."""
    return _table([*_BASELINES, "DFNet", "DFNet-ATT", "DF-ATT"], _PLANETOID)


def authors_nodes() -> Iterator[Cell]:
    """Cora, scored on the nodes that the authors' code uses."""
    for name in ("GCN", "DFNet", "DFNet-ATT", "DF-ATT"):
        yield _model(name, "cora", "--data.split=authors")


def published() -> Iterator[Cell]:
    """The configs that depart from the paper, as shipped and as published."""
    for cell in (*_table([*_PAPER], _PLANETOID), *_table(["GCN, dense"], _CITATION)):
        if as_published(cell) != cell:
            cell = cell._replace(row=f"{cell.row}, {cell.column}")
            yield cell._replace(column="shipped")
            yield as_published(cell)._replace(column="as published")


def gain() -> Iterator[Cell]:
    """DFNet on Cora over its filter's gain, in the published and the level set-up."""
    for value in (1, 6, 40):
        row, option = f"gain {value}", f"--model.filter.gain={value}"
        yield _model("DFNet", "cora", option)._replace(row=row, column="published set-up")
        yield _level(row, "cora", option)._replace(column="level set-up")


def dense() -> Iterator[Cell]:
    """With and without the dense block, all else being equal."""
    gcn, gat = {"config": "baselines/dense_gcn"}, ("--model.layer=gat", "--model.heads=1")
    apart = "--model.dense=false"
    for dataset in _CITATION:
        yield _level("GCN", dataset, apart, **gcn)
        yield _level("GCN, dense", dataset, **gcn)
        yield _level("GAT", dataset, *gat, apart, **gcn)
        yield _level("GAT, dense", dataset, *gat, **gcn)
        yield _level("DFNet, not dense", dataset, _UNIT_GAIN, apart)
        yield _level("DFNet", dataset, _UNIT_GAIN)


def few_labels() -> Iterator[Cell]:
    """Tables 6 to 8: fewer training labels, drawn anew for each seed."""
    for dataset, rates in _LABEL_RATES.items():
        for rate in rates:
            for name in ("Chebyshev", "GCN", "GAT", "Lanczos", "DFNet"):
                drawn = f"--data.label_rate={rate / 100:g}", "--data.split_seed={seed}"
                yield _model(name, dataset, *drawn)._replace(row=f"{dataset} {rate}%", column=name)


def orders() -> Iterator[Cell]:
    """Figure 2: DFNet over p and q, at a gain of 1."""
    pairs = [(p, 3) for p in (1, 3, 5, 7, 9)] + [(5, q) for q in (1, 5, 7, 9)]
    for p, q in pairs:
        changed = f"--model.filter.feedback_order={p}", f"--model.filter.feedforward_order={q}"
        for dataset in _CITATION:
            options = () if (p, q) == (5, 3) else changed
            yield _level(f"p = {p}, q = {q}", dataset, _UNIT_GAIN, *options)


def ablation() -> Iterator[Cell]:
    """Figure 3: DFNet without scaled normalisation, and without the cut-off."""
    variants = {
        "both": (_UNIT_GAIN,),
        # On the uncentred Laplacian the fit itself has a gain of about 1.
        "cut-off only": ("--data.lambda_max=1e-6", "--model.filter.lambda_max=1e-6"),
        "scaled normalisation only": (_UNIT_GAIN, "--model.filter.cutoff=null"),
    }
    for row, options in variants.items():
        for dataset in _CITATION:
            yield _level(row, dataset, *options)


def tsne() -> Iterator[Cell]:
    """Figures 4 and 5: t-SNE of the last hidden layer, for the first seed."""
    return _table(["GCN", "GAT", "DFNet"], ("cora", "pubmed"))


def recipes() -> Iterator[Cell]:
    """The recommended recipes, and the same training with simpler layers."""
    for dataset in (*_PLANETOID, *_HETEROPHILOUS):
        split = ("--data.split={seed}",) if dataset in _HETEROPHILOUS else ()
        if dataset == "nell":  # its recipe has no layers to change
            yield Cell(dataset, "recipe", dataset)
            continue
        model = yaml.safe_load((shipped_configs() / f"{dataset}.yaml").read_bytes())["model"]
        # Where the recipe already has the fixed first-order filter, both columns share their runs.
        fixing = ["--model.learnable_filter=none"] * ("learnable_filter" in model)
        fixing += ["--model.filter={kind: first_order}"] * (
            model["filter"]["kind"] != "first_order"
        )
        variants = {
            "recipe": [],
            "fixed first-order filter": fixing,
            "GCN layer": ["--model.layer=gcn"],
        }
        for column, options in variants.items():
            yield Cell(dataset, column, dataset, (*split, *options))
        if dataset in ("chameleon", "squirrel", "actor"):
            yield Cell(dataset, "tuned GCN", f"baselines/gcn_{dataset}", split)


def nell() -> Iterator[Cell]:
    """NELL's recipe and label propagation, on the public training nodes and on redrawn ones."""
    # One node of each of the 105 classes that have labels.
    redrawn = "--data.label_rate=0.0016", "--data.split_seed={seed}"
    for column, options in {"public": (), "redrawn": redrawn}.items():
        yield Cell("recipe", column, "nell", options)
        yield _model("Label propagation", "nell", *options)._replace(column=column)


EXPERIMENTS = {
    function.__name__.replace("_", "-"): function
    for function in (
        table4,
        published,
        authors_nodes,
        gain,
        dense,
        few_labels,
        orders,
        ablation,
        tsne,
        recipes,
        nell,
    )
}
