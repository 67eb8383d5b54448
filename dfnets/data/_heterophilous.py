"""The graphs of Platonov et al. (2023), with their ten splits."""

import numpy as np

from dfnets._checks import one_of, whole_number
from dfnets.data._checksums import CHECKSUMS
from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._download import Source, data_root, fetch_missing
from dfnets.data._encoding import side_by_side
from dfnets.data._module import GraphDataModule
from dfnets.data._npz import read_npz

_NAMES = ("minesweeper", "tolokers", "chameleon_filtered", "squirrel_filtered", "actor")
_URL = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"


class Heterophilous(GraphDataModule):
    """Serves a graph whose neighbours often differ in class, downloaded if it is missing.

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
        self._file, self._root = f"{one_of('name', name, _NAMES)}.npz", root
        self._split = whole_number("split", split, 0)

    def read(self) -> NodeDataset:
        path = data_root(self._root) / "heterophilous" / self._file
        fetch_missing(
            path.parent, [Source(f"{_URL}/{path.name}", CHECKSUMS[path.name], (path.name,))]
        )
        arrays = read_npz(path)
        try:
            features, labels = arrays["node_features"], arrays["node_labels"]
            masks, edges = (
                np.stack([arrays[f"{part}_masks"] for part in Split._fields], 1),
                arrays["edges"],
            )
            agree = features.ndim == 2 and masks.shape[2:] == labels.shape == features.shape[:1]
        except (KeyError, ValueError):
            agree = False
        if not agree or not np.isfinite(features).all():
            raise ValueError(
                f"{path} lacks an array or has a bad one; delete it to download it again."
            )
        if self._split >= len(masks):
            raise ValueError(f"split must be below {len(masks)}, but it is {self._split}.")
        features = side_by_side([features.astype(np.float32)])
        split = Split(*map(np.flatnonzero, masks[self._split]))
        return NodeDataset(edges.T, features, labels.astype(np.int64), int(labels.max()) + 1, split)
