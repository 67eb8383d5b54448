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

_FEWEST_NODES = 200
_MOST_OUTPUTS = 50
# These bound the time that training takes. Each output has trees of its own.
_MOST_NODES_BY_OUTPUTS = 2**19
_MOST_COLUMNS_BY_OUTPUTS = 1500
_MOST_CELLS = 2**26
_FEWEST_COLUMNS = 64  # which trees get whatever those bounds say
_NARROW = 48  # columns, up to which the neighbours' are summarised too
_ROWS_AT_ONCE = 2**14
_ROUNDS = 600
_FEWEST_NODES_IN_A_LEAF = 20
_FEWEST_COLUMNS_IN_A_TREE = 16
_OPTIONS = {
    "learning_rate": 0.05,
    "min_data_in_leaf": _FEWEST_NODES_IN_A_LEAF,
    "lambda_l2": 1.0,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_FOR_MANY_OUTPUTS = {"learning_rate": 0.12, "num_leaves": 12, "max_bin": 63}


class Loss(Protocol):
    """This is what trees must know of the loss that the network was trained on."""

    width: int
    weights: Tensor | None

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    def as_learned(self, labels: Tensor) -> Tensor: ...


class _Examples(NamedTuple):
    """Holds the rows that trees read for some nodes, and what they should give for each."""

    table: np.ndarray
    truth: np.ndarray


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
        _, around = self._around(graph)
        return np.hstack([own, around[nodes]])

    def names(self, graph: PreparedGraph) -> list[str]:
        """Says what each column of `table` stands for."""
        names = graph.feature_names()
        names_around, _ = self._around(graph)
        return [names[column] for column in self.columns] + names_around

    def outputs(self, table: np.ndarray, width: int) -> Tensor:
        """Returns logits or standardised values, as a network does."""
        return _as_outputs(np.column_stack(self._predict(table)), width)

    def blend(self, outputs: Tensor, graph: PreparedGraph, nodes: np.ndarray) -> Tensor:
        """Mixes the trees' outputs into those of the network for the same nodes."""
        parts = np.array_split(nodes, 1 + len(nodes) // _ROWS_AT_ONCE)
        own = torch.cat([self.outputs(self.table(graph, p), outputs.shape[1]) for p in parts])
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        return outputs.lerp(own.to(outputs), self.share)

    def contributions(
        self, graph: PreparedGraph, node: int, like: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns a node's outputs, and each column's part in them by name (its Shapley value)."""
        row = self.table(graph, np.array([node]))
        found = np.hstack(self._predict(row, pred_contrib=True)).reshape(-1, row.size + 1)
        parts = _as_outputs(found.T, len(like)).to(like)  # the last is the trees' mean
        named = zip(self.names(graph), parts, strict=False)
        return parts.sum(0), {name: part for name, part in named if part.any()}

    def _predict(self, table: np.ndarray, **options: Any) -> list[np.ndarray]:
        lightgbm = import_lightgbm()
        options |= {"raw_score": True, "num_threads": torch.get_num_threads()}
        return [lightgbm.Booster(model_str=text).predict(table, **options) for text in self.models]

    def _around(self, graph: PreparedGraph) -> tuple[list[str], np.ndarray]:
        """Returns the names and the values of the columns that describe each node's neighbours."""

        def make() -> tuple[list[str], np.ndarray]:
            found: list[tuple[str, np.ndarray]] = []
            if self.labels:
                names, links = graph.feature_names(), graph.links()
                values = _dense(_by_rows(graph)[:, self.summarised])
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
    data = graph.dataset
    # Sorted first, so that the order of the files' rows does not matter.
    by_id = data.split.train[np.argsort(graph.links().keys[data.split.train])]
    known = np.random.default_rng(0).permutation(by_id)
    targets = data.labels[known]
    names = [f"label {name}" for name in graph.schema()["class_names"]]
    if data.task == "multiclass":
        first = int(len(names) == 2)  # of two classes, one says it all
        targets = np.eye(len(names), dtype=np.float32)[targets, first:]
        names = names[first:]
    train = known[: _MOST_NODES_BY_OUTPUTS // len(names)]
    columns = _chosen_columns(graph, train, targets[: len(train)])
    trees = Trees(columns, summarised=[], labels=None, label_names=[], models=[], share=0.0)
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
    data = graph.dataset
    if obstacle_to_trees(data):
        return None
    trees, train_nodes = plan_trees(graph)

    def examples(seen: PreparedGraph, nodes: np.ndarray) -> _Examples:
        truth = objective.as_learned(seen.labels(nodes, labels.device))
        return _Examples(trees.table(seen, nodes), truth.cpu().numpy())

    train = examples(graph, train_nodes)
    val = examples(later, np.sort(data.split.val))
    trees = trees._replace(models=_boost(train, val, objective, data.task))
    own = trees.outputs(val.table, objective.width).to(outputs)

    def loss(share: float) -> float:
        mixed = outputs.lerp(own, share)
        calibrated = fit_calibration(data.task, mixed, labels).logits(mixed)
        return float(objective.loss(calibrated, labels))

    share = min((step / 10 for step in range(11)), key=loss)
    return trees._replace(share=share) if share else None


def _boost(train: _Examples, val: _Examples, objective: Loss, task: str) -> list[str]:
    """Trains a model for each column of the truth, and returns LightGBM's text for each."""
    lightgbm = import_lightgbm()
    options = _options_for(train.table, objective.width, task)
    patience = round(1.5 / options["learning_rate"])
    weights = None if objective.weights is None else objective.weights.float().cpu().numpy()

    def dataset(examples: _Examples, column: int) -> object:
        y = examples.truth.reshape(len(examples.truth), -1)[:, column].copy()
        if weights is None:
            return lightgbm.Dataset(examples.table, y)
        # Classes have a weight each. A label's weight is that of the nodes that have it.
        of_nodes = weights[y] if task == "multiclass" else weights[column] ** y
        return lightgbm.Dataset(examples.table, y, weight=of_nodes)

    models = []
    for column in range(train.truth[0].size):
        stop = lightgbm.early_stopping(patience, verbose=False)
        model = lightgbm.train(
            options, dataset(train, column), _ROUNDS, [dataset(val, column)], callbacks=[stop]
        )
        models.append(model.model_to_string())
    return models


def _options_for(table: np.ndarray, outputs: int, task: str) -> dict[str, Any]:
    options: dict[str, Any] = _OPTIONS | {"num_threads": torch.get_num_threads()}
    if outputs > 2:
        options |= _FOR_MANY_OUTPUTS
    options["objective"] = "regression" if task == "regression" else "binary"
    if task == "multiclass" and outputs > 2:
        options |= {"objective": "multiclass", "num_class": outputs}
    # A tree that gets a part of a few columns cannot learn how they interact.
    usable = max(1, (np.count_nonzero(table, 0) >= _FEWEST_NODES_IN_A_LEAF).sum())
    options["feature_fraction"] = float(np.clip(_FEWEST_COLUMNS_IN_A_TREE / usable, 0.4, 1))
    return options


def _chosen_columns(graph: PreparedGraph, nodes: np.ndarray, targets: np.ndarray) -> list[int]:
    """Of a wide table, trees get the columns that correlate most with a target."""
    own, width = own_columns(graph.dataset), graph.dataset.features.shape[1]
    most = min(_MOST_COLUMNS_BY_OUTPUTS // targets.shape[1], _MOST_CELLS // len(nodes))
    most = max(most, _FEWEST_COLUMNS)
    chosen = np.arange(own)
    if own > most:
        x = scipy.sparse.csr_array(_by_rows(graph)[nodes][:, :own])
        targets = (targets - targets.mean(0)) / targets.std(0).clip(1e-9)
        spreads = np.sqrt(((x * x).mean(0) - x.mean(0) ** 2).clip(1e-9))
        correlations = abs(x.T @ targets).max(1) / spreads
        chosen = np.sort(np.argsort(-correlations, kind="stable")[:most])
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
