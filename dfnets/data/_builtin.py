"""DataModules of the datasets that need no files from the user."""

import numpy as np

from dfnets._checks import one_of, whole_number
from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._module import GraphDataModule
from dfnets.data._planetoid import NAMES, read_planetoid


class Planetoid(GraphDataModule):
    """Cora, Citeseer, Pubmed or NELL, downloaded if it is missing.

    Args:
        name: "cora", "citeseer", "pubmed" or "nell".
        root: The folder that holds `<name>/`. Default: `DFNETS_DATA`, or the user's cache.
        split_file: An `.npz` with `train_idx`, `val_idx` and `test_idx`, to use instead.
        normalize_features: Divides each node's features by their sum.
        self_loops: Gives each node a loop.
    """

    def __init__(
        self,
        name: str = "cora",
        root: str | None = None,
        split_file: str | None = None,
        normalize_features: bool = True,
        self_loops: bool = True,
    ) -> None:
        super().__init__(split_file, normalize_features, self_loops)
        self.save_hyperparameters(logger=False)
        self._name, self._root = one_of("name", name, NAMES), root

    def read(self) -> NodeDataset:
        return read_planetoid(self._name, self._root)


class Digits(GraphDataModule):
    """scikit-learn's 1,797 handwritten digits, each joined to the most similar ones.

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
