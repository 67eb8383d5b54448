"""Boosted trees on a node's columns and its neighbours', whose outputs join the network's."""

import sys
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse
import scipy.stats
import torch
from torch import Tensor

from dfnets.data import (
    NodeDataset,
    PreparedGraph,
    encoder_of,
    neighbour_features,
    neighbour_labels,
    own_columns,
)
from dfnets.predict._calibration import fit_calibration

_FEWEST_NODES, _MOST_OUTPUTS = 200, 50
_MOST_NODES_BY_OUTPUTS = 2**19
_MOST_COLUMNS_BY_OUTPUTS, _FEWEST_COLUMNS, _MOST_CELLS = 1500, 64, 2**26
_NARROW = 48  # columns, up to which the neighbours' are summarised too
_ROWS_AT_ONCE = 2**14
_ROUNDS, _FEWEST_IN_A_LEAF, _FEWEST_IN_A_TREE = 600, 20, 16  # nodes, and columns
_OPTIONS = {"learning_rate": 0.05, "min_data_in_leaf": _FEWEST_IN_A_LEAF, "lambda_l2": 1.0}
_OPTIONS |= {"bagging_fraction": 0.8, "bagging_freq": 1}
_OPTIONS |= {"deterministic": True, "force_col_wise": True, "verbosity": -1}
_FOR_MANY_OUTPUTS = {"learning_rate": 0.12, "num_leaves": 12, "max_bin": 63}


class Loss(Protocol):
    """This is what trees must know of the loss that the network was trained on."""

    width: int
    weights: Tensor | None

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    def as_learned(self, labels: Tensor) -> Tensor: ...


class Trees(NamedTuple):
    """Holds trained trees, as plain data.

    Attributes:
        columns: The places of the features that they read.
        summarised: The places of those whose values at the neighbours they read.
        labels: The training nodes' labels, if they read those of the neighbours, or else None.
        label_names: What each column of those stands for.
        models: LightGBM's text: one for classes, and otherwise one for each label or target.
        share: Their weight in the outputs. The network has the rest.
    """

    columns: list[int]
    summarised: list[int]
    labels: bytes | None
    label_names: list[str]
    models: list[str]
    share: float

    def table(self, graph: PreparedGraph, nodes: np.ndarray) -> np.ndarray:
        """Returns the rows that the trees read for some nodes."""
        own = _dense(_by_rows(graph)[nodes][:, self.columns])
        return np.hstack([own, self._around(graph)[1][nodes]])

    def names(self, graph: PreparedGraph) -> list[str]:
        """Says what each column of `table` stands for."""
        names = graph.feature_names()
        return [*(names[column] for column in self.columns), *self._around(graph)[0]]

    def outputs(self, table: np.ndarray, width: int) -> Tensor:
        """Returns logits or standardised values, as a network does."""
        return _as_outputs(np.column_stack(self._predict(table)), width)

    def blend(self, outputs: Tensor, graph: PreparedGraph, nodes: np.ndarray) -> Tensor:
        """Mixes the trees' outputs into those of the network for the same nodes."""
        parts = np.array_split(nodes, 1 + len(nodes) // _ROWS_AT_ONCE)
        own = torch.cat([self.outputs(self.table(graph, p), outputs.shape[1]) for p in parts])
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        return outputs.lerp(own.to(outputs), self.share)

    def contributions(self, graph: PreparedGraph, node: int, like: Tensor) -> tuple[Tensor, Any]:
        """Returns a node's outputs, and each column's part in them by name (its Shapley value)."""
        row = self.table(graph, np.array([node]))
        found = np.hstack(self._predict(row, pred_contrib=True)).reshape(-1, row.size + 1)
        parts = _as_outputs(found.T, len(like)).to(like)  # the last is the trees' mean
        named = zip(self.names(graph), parts, strict=False)
        return parts.sum(0), {name: part for name, part in named if part.any()}

    def _predict(self, table: np.ndarray, **options: Any) -> list[Any]:
        lightgbm = import_lightgbm()
        options |= {"raw_score": True, "num_threads": torch.get_num_threads()}
        return [lightgbm.Booster(model_str=text).predict(table, **options) for text in self.models]

    def _around(self, graph: PreparedGraph) -> tuple[list[str], np.ndarray]:
        def make() -> tuple[list[str], np.ndarray]:
            names, found = graph.feature_names(), list[tuple[str, np.ndarray]]()
            if self.labels:
                links, values = graph.links(), _dense(_by_rows(graph)[:, self.summarised])
                has_sides = encoder_of(graph.dataset).has_sides
                found += neighbour_features(links, values, [names[c] for c in self.summarised])
                found += neighbour_labels(links, self.labels, self.label_names, has_sides)
            block = np.array([values for _, values in found], np.float32)
            return [name for name, _ in found], block.reshape(-1, graph.dataset.num_nodes).T

        return graph.keep(("around", self.labels, *self.summarised), make)


def are_trees(stored: Any) -> bool:
    kinds = list, list, bytes | None, list, list, float
    is_whole = isinstance(stored, dict) and tuple(stored) == Trees._fields
    return is_whole and all(map(isinstance, stored.values(), kinds))


def import_lightgbm(otherwise: str = "train with --model.trees false") -> ModuleType:
    """Returns LightGBM, made safe to use beside torch. Every use of it must start here.

    Raises:
        RuntimeError: If it cannot load. The message says how to get it, or what to do `otherwise`.
    """
    is_mac = sys.platform == "darwin"
    try:
        import lightgbm
    except (ImportError, OSError) as error:
        lacks_openmp = is_mac and isinstance(error, OSError)  # its wheel does not bring one
        command = "brew install libomp" if lacks_openmp else "pip install lightgbm"
        cause = str(error).partition("\n")[0]  # macOS goes on to list each place that it searched
        raise RuntimeError(
            f"trees need LightGBM, which cannot be imported ({cause}); run {command}, "
            f"or {otherwise}."
        ) from None
    if is_mac:
        # There, its OpenMP is reported to crash beside torch's once it starts a second thread.
        # This cap also holds for calls that take no `num_threads`, such as loading a model.
        lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
    return lightgbm


def obstacle_to_trees(data: NodeDataset) -> str | None:
    """Says why this data can have no trees, if that is so."""
    if (count := len(data.split.train)) < _FEWEST_NODES:
        return f"trees need {_FEWEST_NODES} training nodes, and there are {count}"
    if (width := data.num_classes) > _MOST_OUTPUTS:
        return f"trees take {_MOST_OUTPUTS} classes, labels or targets, and there are {width:,}"
    return None


def plan_trees(graph: PreparedGraph) -> tuple[Trees, np.ndarray]:
    """Returns trees that have their columns but no models yet, and the nodes to train them on."""
    data, known = graph.dataset, graph.dataset.split.train
    known = np.random.default_rng(0).permutation(known[np.argsort(graph.links().keys[known])])
    targets, names = data.labels[known], [f"label {c}" for c in graph.schema()["class_names"]]
    if data.task == "multiclass":
        first = int(len(names) == 2)  # of two classes, one says it all
        targets, names = np.eye(len(names), dtype=np.float32)[targets, first:], names[first:]
    train = known[: _MOST_NODES_BY_OUTPUTS // len(names)]
    trees = Trees(_chosen_columns(graph, train, targets[: len(train)]), [], None, [], [], 0.0)
    if not (_columns_of(graph, "edges") and data.edge_index.size):
        return trees, train
    if data.task == "regression":  # a few large values would decide a mean
        targets = np.c_[targets, scipy.stats.rankdata(targets, axis=0) / len(targets)]
        names += [f"rank of {name}" for name in names]
    # Centred, since LightGBM takes a gap for 0 in a column that had none in training.
    labels = graph.links().remember(known, (targets - targets.mean(0)).astype(np.float32))
    return trees._replace(summarised=_narrow(graph), labels=labels, label_names=names), train


def fit_trees(
    graph: PreparedGraph,
    later: PreparedGraph,
    objective: Loss,
    outputs: Tensor,
    labels: Tensor,
) -> Trees | None:
    """Trains trees, and finds their best share beside the network's validation `outputs`.

    `later` is the graph as the validation nodes see it. It returns None if that share is 0, or if
    there are too few nodes or too many outputs.
    """
    data, width = graph.dataset, objective.width
    if obstacle_to_trees(data):
        return None
    (trees, train), val = plan_trees(graph), np.sort(data.split.val)
    tables = trees.table(graph, train), trees.table(later, val)
    given = graph.labels(train, labels.device), later.labels(val, labels.device)
    truths = [objective.as_learned(part).cpu().numpy() for part in given]
    trees = trees._replace(models=_boost(tables, truths, objective, data.task))
    own = trees.outputs(tables[1], width).to(outputs)

    def loss(share: float) -> float:
        mixed = outputs.lerp(own, share)
        return float(
            objective.loss(fit_calibration(data.task, mixed, labels).logits(mixed), labels)
        )

    share = min((step / 10 for step in range(11)), key=loss)
    return trees._replace(share=share) if share else None


def _boost(tables: Any, truths: Any, objective: Loss, task: str) -> list[str]:
    """`tables` and `truths` are those of the training nodes, and of the validation nodes."""
    lightgbm = import_lightgbm()
    options: dict[str, Any] = _OPTIONS | {"num_threads": torch.get_num_threads()}
    options |= _FOR_MANY_OUTPUTS if objective.width > 2 else {}
    options["objective"] = "regression" if task == "regression" else "binary"
    if task == "multiclass" and objective.width > 2:
        options |= {"objective": "multiclass", "num_class": objective.width}
    # A tree that gets a part of a few columns cannot learn how they interact.
    usable = max(1, (np.count_nonzero(tables[0], 0) >= _FEWEST_IN_A_LEAF).sum())
    options["feature_fraction"] = float(np.clip(_FEWEST_IN_A_TREE / usable, 0.4, 1))
    weights = None if objective.weights is None else objective.weights.float().cpu().numpy()

    def rows(table: np.ndarray, truth: np.ndarray, column: int) -> Any:
        y = truth.reshape(len(truth), -1)[:, column].copy()
        if weights is None:
            return lightgbm.Dataset(table, y)
        is_classes = task == "multiclass"
        return lightgbm.Dataset(table, y, weight=weights[y] if is_classes else weights[column] ** y)

    models = []
    for column in range(truths[0][0].size):
        train, val = (rows(*pair, column) for pair in zip(tables, truths, strict=True))
        stop = lightgbm.early_stopping(round(1.5 / options["learning_rate"]), verbose=False)
        model = lightgbm.train(options, train, _ROUNDS, [val], callbacks=[stop])
        models.append(model.model_to_string())
    return models


def _chosen_columns(graph: PreparedGraph, nodes: np.ndarray, targets: np.ndarray) -> list[int]:
    """Of a wide table, trees get the columns that correlate most with a target."""
    own, width = own_columns(graph.dataset), graph.dataset.features.shape[1]
    most = min(_MOST_COLUMNS_BY_OUTPUTS // targets.shape[1], _MOST_CELLS // len(nodes))
    chosen = np.arange(own)
    if own > (most := max(most, _FEWEST_COLUMNS)):
        x = scipy.sparse.csr_array(_by_rows(graph)[nodes][:, :own])
        targets = (targets - targets.mean(0)) / targets.std(0).clip(1e-9)
        spreads = np.sqrt(((x * x).mean(0) - x.mean(0) ** 2).clip(1e-9))
        chosen = np.sort(np.argsort(-abs(x.T @ targets).max(1) / spreads, kind="stable")[:most])
    made = _columns_of(graph, "edges") + _columns_of(graph, "position")
    return chosen.tolist() + made or list(range(min(width, most)))


def _narrow(graph: PreparedGraph) -> list[int]:
    own = own_columns(graph.dataset)
    return [*range(own if own <= _NARROW else 0), *_columns_of(graph, "edges")[:_NARROW]]


def _columns_of(graph: PreparedGraph, kind: str) -> list[int]:
    return [place for place, found in enumerate(graph.feature_kinds()) if found == kind]


def _as_outputs(scores: np.ndarray, width: int) -> Tensor:
    """For two classes LightGBM gives one column, of log-odds."""
    return torch.from_numpy(scores if scores.shape[1] == width else scores * [-0.5, 0.5])


def _by_rows(graph: PreparedGraph) -> Any:
    features = graph.dataset.features
    return features.tocsr() if scipy.sparse.issparse(features) else features


def _dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix, np.float32)
