"""DataModules of the datasets that need no files from the user."""

from typing import Literal

import numpy as np

from dfnets._checks import fraction, one_of, whole_number
from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._module import GraphDataModule
from dfnets.data._planetoid import NAMES, read_planetoid
from dfnets.data._splits import draw_evenly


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
        lambda_max: Centres the Laplacian. The model's filter must have the same.
        one_hot_relations: Gives each of NELL's nodes without features a column of its own.
    """

    _one_hot_relations, _validates_on_all = True, False  # in pickles from before these options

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
        self._name, self._root = one_of("name", name, NAMES), root
        self._one_hot_relations = one_hot_relations
        one_of("split", split, ("public", "authors", "all_labelled"))
        self._as_authors, self._validates_on_all = split == "authors", split == "all_labelled"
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
        data.split = Split(train, val, test)
        return data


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
