"""DataModules of the datasets that need no files from the user."""

import dataclasses
from typing import Literal

import numpy as np
import psutil

from dfnets._checks import finite, fraction, one_of, whole_number
from dfnets._migrations._attributes import with_later_attributes
from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._download import data_root, fetch_missing
from dfnets.data._module import GraphDataModule
from dfnets.data._planetoid import NAMES, read_planetoid
from dfnets.data._scaling import joined_columns
from dfnets.data._splits import draw_evenly, draw_stratified
from dfnets.graph import MOST_NODES
from dfnets.io import read_npz

_HETEROPHILOUS = ("minesweeper", "tolokers", "chameleon_filtered", "squirrel_filtered", "actor")
_HETEROPHILOUS_URL = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
_CHUNK = 2**20


@with_later_attributes
class Planetoid(GraphDataModule):
    """Serves Cora, Citeseer, Pubmed or NELL, downloaded if it is missing.

    Args:
        name: "cora", "citeseer", "pubmed" or "nell".
        root: The folder that holds `<name>/`. Default: `DFNETS_DATA`, or the user's cache.
        split_file: An `.npz` with `train_idx`, `val_idx` and `test_idx`, to use instead.
        normalize_features: Divides each node's features by their sum.
        self_loops: Gives each node a loop.
        split: "public"; "all_labelled" to validate on every labelled node that neither trains nor
            tests; or "authors" for the nodes that the DFNets code scores on: those up to 999
            validate, and 1000 to 1999 test.
        label_rate: Trains on this share of all nodes, drawn evenly by class from those that
            neither validate nor test; with "all_labelled", from all that do not test.
        split_seed: Draws them.
        lambda_max: Centres the Laplacian. A `NodePredictor` with filters uses theirs instead.
        one_hot_relations: Gives each of NELL's nodes without features a column of its own.
    """

    def __init__(
        self,
        name: str = "cora",
        root: str | None = None,
        split_file: str | None = None,
        normalize_features: bool = True,
        self_loops: bool = True,
        split: Literal["public", "authors", "all_labelled"] = "public",
        label_rate: float | None = None,
        split_seed: int = 0,
        lambda_max: float = 2.0,
        one_hot_relations: bool = True,
    ) -> None:
        super().__init__(split_file, normalize_features, self_loops, lambda_max)
        self.save_hyperparameters(logger=False)
        self._name = one_of("name", name, NAMES)
        self._root = root
        self._one_hot_relations = one_hot_relations
        one_of("split", split, ("public", "authors", "all_labelled"))
        self._as_authors = split == "authors"
        self._validates_on_all = split == "all_labelled"
        self._label_rate = None if label_rate is None else fraction("label_rate", label_rate)
        self._seed = whole_number("split_seed", split_seed, 0)
        if split_file is not None and (self._as_authors or label_rate is not None):
            raise ValueError("split_file sets the whole split; omit split and label_rate.")

    def read(self) -> NodeDataset:
        data = read_planetoid(self._name, self._root, one_hot_relations=self._one_hot_relations)
        train, val, test = data.split
        labelled = np.flatnonzero(data.labels >= 0)
        if self._as_authors:
            val = np.setdiff1d(labelled[labelled < 1000], train)
            test = labelled[(labelled >= 1000) & (labelled < 2000)]
        if self._label_rate is not None:
            free = np.setdiff1d(labelled, test if self._validates_on_all else np.r_[val, test])
            train = draw_evenly(
                free, data.labels, round(self._label_rate * data.num_nodes), self._seed
            )
        if self._validates_on_all:
            val = np.setdiff1d(labelled, np.r_[train, test])
        return dataclasses.replace(data, split=Split(train, val, test))


class Digits(GraphDataModule):
    """Serves scikit-learn's 1,797 handwritten digits, each joined to the most similar ones.

    Args:
        neighbours: Edges from each image.
        labels_per_class: Training labels for each digit. 300 nodes validate and the rest test.
        split_seed: Draws the split.
    """

    def __init__(self, neighbours: int = 7, labels_per_class: int = 5, split_seed: int = 0) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self._neighbours = whole_number("neighbours", neighbours, 1)
        self._labels_per_class = whole_number("labels_per_class", labels_per_class, 1)
        self._seed = whole_number("split_seed", split_seed, 0)

    def read(self) -> NodeDataset:
        from sklearn.datasets import load_digits
        from sklearn.neighbors import kneighbors_graph

        pixels, labels = load_digits(return_X_y=True)
        edges = np.stack(kneighbors_graph(pixels, self._neighbours).nonzero())
        order = np.random.default_rng(self._seed).permutation(len(labels))
        by_class = [order[labels[order] == digit][: self._labels_per_class] for digit in range(10)]
        train = np.concatenate(by_class)
        rest = order[~np.isin(order, train)]
        split = Split(train, rest[:300], rest[300:])
        return NodeDataset(edges, (pixels / 16).astype(np.float32), labels, 10, split)


class Heterophilous(GraphDataModule):
    """Serves a graph of Platonov et al. (2023), whose neighbours often differ in class.

    It is downloaded if it is missing.

    Args:
        name: "minesweeper", "tolokers", "chameleon_filtered", "squirrel_filtered" or "actor".
        split: Which of the ten published splits, from 0.
        root: The folder that holds `heterophilous/`. Default: `DFNETS_DATA`, or the user's cache.
        normalize_features: Divides each node's features by their sum.
        self_loops: Gives each node a loop.
    """

    def __init__(
        self,
        name: str = "minesweeper",
        split: int = 0,
        root: str | None = None,
        normalize_features: bool = False,
        self_loops: bool = True,
    ) -> None:
        super().__init__(None, normalize_features, self_loops)
        self.save_hyperparameters(logger=False)
        self._file = f"{one_of('name', name, _HETEROPHILOUS)}.npz"
        self._root = root
        self._split = whole_number("split", split, 0)

    def read(self) -> NodeDataset:
        path = data_root(self._root) / "heterophilous" / self._file
        fetch_missing(path.parent, [path.name], _HETEROPHILOUS_URL)
        arrays = read_npz(path)
        try:
            features, labels = arrays["node_features"], arrays["node_labels"]
            edges = arrays["edges"]
            masks = np.stack([arrays[f"{part}_masks"] for part in Split._fields], 1)
            agree = features.ndim == 2 and masks.shape[2:] == labels.shape == features.shape[:1]
        except (KeyError, ValueError):
            agree = False
        if not agree or not np.isfinite(features).all():
            raise ValueError(
                f"{path} lacks an array or has a bad one; delete it to download it again."
            )
        if self._split >= len(masks):
            raise ValueError(f"split must be below {len(masks)}, but it is {self._split}.")
        features = joined_columns([features.astype(np.float32)])
        split = Split(*map(np.flatnonzero, masks[self._split]))
        return NodeDataset(edges.T, features, labels.astype(np.int64), int(labels.max()) + 1, split)


class PowerLaw(GraphDataModule):
    """Generates a graph with planted classes and a power law of degrees, split 60/20/20.

    Both ends of an edge are drawn in proportion to their nodes' weights (Chung and Lu 2002). The
    nodes are numbered at random, and have no structure but their classes.

    Args:
        nodes: N.
        edges: Draws. A few repeat, or are loops.
        classes: Of equal size.
        features: Columns of unit noise around each class's centre, whose length is about 1.
        homophily: The chance that an edge is kept within its first end's class.
        exponent: Of the degrees' distribution; above 2.
        seed: Fixes everything.
    """

    def __init__(
        self,
        nodes: int = 10_000,
        edges: int = 100_000,
        classes: int = 8,
        features: int = 16,
        homophily: float = 0.7,
        exponent: float = 2.5,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        whole_number("nodes", nodes, 3 * whole_number("classes", classes, 2))
        whole_number("edges", edges, 0)
        whole_number("features", features, 1)
        whole_number("seed", seed, 0)
        fraction("homophily", homophily)
        if finite("exponent", exponent) <= 2:
            raise ValueError(f"exponent must be above 2, but it is {exponent}.")
        if nodes > MOST_NODES:
            raise ValueError(f"nodes must be at most {MOST_NODES}, but it is {nodes}.")

    def read(self) -> NodeDataset:
        count, classes, width = (self.hparams[key] for key in ("nodes", "classes", "features"))
        needed = 8 * self.hparams["edges"] + count * (4 * width + 64)
        if needed > psutil.virtual_memory().available:
            raise MemoryError(
                f"this graph needs {needed / 2**30:.0f} GiB, more than is free; make it smaller."
            )
        random = np.random.default_rng(self.hparams["seed"])
        node_of_rank = random.permutation(count).astype(np.int32)
        labels = np.empty(count, np.int64)
        labels[node_of_rank] = np.arange(count) % classes
        edge_index = np.empty((2, self.hparams["edges"]), np.int32)
        for start in range(0, edge_index.shape[1], _CHUNK):
            part = edge_index[:, start : start + _CHUNK]
            part[:] = node_of_rank[self._draw_ranks(random, part.shape[1])]
        centres = random.standard_normal((classes, width), np.float32) / np.float32(width**0.5)
        features = random.standard_normal((count, width), np.float32)
        for start in range(0, count, _CHUNK):
            features[start : start + _CHUNK] += centres[labels[start : start + _CHUNK]]
        split_seed = int(random.integers(2**63))  # `seed` itself would repeat `node_of_rank`
        split = draw_stratified(np.arange(count), labels, (0.6, 0.2, 0.2), split_seed)
        return NodeDataset(edge_index, features, labels, classes, split)

    def _draw_ranks(self, random: np.random.Generator, size: int) -> np.ndarray:
        """Rank r has the class r % classes, and a weight of about r ** (-1 / (exponent - 1))."""
        count, classes, exponent = (self.hparams[key] for key in ("nodes", "classes", "exponent"))
        power = (exponent - 1) / (exponent - 2)
        # Starting at rank `classes` gives every class a hub of about the same size.
        lowest = (classes / (count + classes)) ** (1 / power)
        ranks = random.uniform(lowest, 1, (2, size)) ** power * (count + classes) - classes
        ranks = ranks.astype(np.int64).clip(0, count - 1)
        within = ranks[1] - ranks[1] % classes + ranks[0] % classes
        within[within >= count] -= classes
        np.copyto(ranks[1], within, where=random.random(size) < self.hparams["homophily"])
        return ranks
