"""Random graphs of any size, for benchmarks."""

import numpy as np
import psutil

from dfnets._checks import finite, fraction, whole_number
from dfnets.data._dataset import NodeDataset
from dfnets.data._module import GraphDataModule
from dfnets.data._splits import draw_stratified
from dfnets.graph import MOST_NODES

_CHUNK = 2**20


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
