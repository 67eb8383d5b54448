"""What the nodes' features say of a pair, whatever the edges are."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from dfnets.data import FeatureMatrix, dense
from dfnets.recommend import bar_options

MOST_PLAIN_FEATURES = 32
"""So few features are also shown to the network one by one."""
_DIMENSIONS = 128
_SIMILAR, _CANDIDATES = 10, 24
_GROUP, _PARTITIONS = 4096, 4
_SAMPLE = 64  # nodes whose main direction divides a group
_VALUES_AT_ONCE = 2**21


class Similarity:
    """Compares nodes by the cosine of their features, in which rare ones count for more.

    Attributes:
        plain: `[N, C]`, the features as they are, or no columns if there are many.
        signals: `[N, D]` unit rows, the features in their main directions.
        similar: `[2, n]`, each node with the ten that are most like it.
    """

    def __init__(self, features: FeatureMatrix) -> None:
        count, width = features.shape
        are_few = width <= MOST_PLAIN_FEATURES
        if are_few:
            features = dense(features).astype(np.float32)
        self.plain = features if are_few else np.empty((count, 0), np.float32)
        rarity = np.log1p(count / np.maximum((features != 0).sum(0), 1)).astype(np.float32)
        weighted = features * rarity
        if are_few:
            # With a constant beside them, the angle between few numbers tells their distance.
            length = np.sqrt(np.square(weighted).sum(1).mean())
            weighted = np.c_[weighted, np.full(count, length, np.float32)]
        lengths = np.sqrt((weighted * weighted).sum(1))
        rows = (weighted * (1 / np.where(lengths > 0, lengths, 1))[:, None]).astype(np.float32)
        self._rows = rows.tocsr() if scipy.sparse.issparse(rows) else rows
        self.signals = _main_directions(self._rows)
        self.similar = self._most_similar(np.flatnonzero(lengths > 0))

    def cosines(self, pairs: np.ndarray) -> np.ndarray:
        values = max(1, self._rows.size // self._rows.shape[0])  # in a row
        parts = np.array_split(pairs, 1 + pairs.shape[1] * values // _VALUES_AT_ONCE, axis=1)
        return np.concatenate([(self._rows[u] * self._rows[v]).sum(1) for u, v in parts])

    def _most_similar(self, nodes: np.ndarray) -> np.ndarray:
        """Searches within groups of like nodes, so that the time grows in step with the nodes."""
        if len(nodes) < 2:
            return np.empty((2, 0), np.int64)
        random = torch.Generator().manual_seed(0)
        points = self.signals[nodes]
        # Without this, all nodes that have the same features would choose the same ten.
        points = normalize(points + 1e-3 * torch.randn(points.shape, generator=random))
        count = min(_CANDIDATES, len(nodes) - 1)
        best = torch.full((len(nodes), count), -torch.inf)
        chosen = torch.full((len(nodes), count), -1)
        partitions = _PARTITIONS if len(nodes) > _GROUP else 1
        everyone = torch.arange(len(nodes))
        groups = [group for _ in range(partitions) for group in _groups(points, everyone, random)]
        for group in tqdm(groups, "Finding similar nodes", **bar_options(True)):
            cosines = (points[group] @ points[group].T).fill_diagonal_(-torch.inf)
            values, places = cosines.topk(count, sorted=False)
            is_known = (group[places][:, :, None] == chosen[group][:, None]).any(2)
            values = torch.cat([best[group], values.masked_fill(is_known, -torch.inf)], 1)
            best[group], kept = values.topk(count)
            chosen[group] = torch.cat([chosen[group], group[places]], 1).gather(1, kept)

        others = nodes[chosen.numpy()]
        exact = self.cosines(np.stack([nodes.repeat(count), others.ravel()])).reshape(-1, count)
        order = np.argsort(-exact, axis=1, kind="stable")[:, :_SIMILAR]
        return np.stack(
            [nodes.repeat(order.shape[1]), np.take_along_axis(others, order, 1).ravel()]
        )


def _main_directions(rows: FeatureMatrix) -> Tensor:
    if rows.shape[1] > _DIMENSIONS:
        from sklearn.utils.extmath import randomized_svd

        *_, directions = randomized_svd(rows, _DIMENSIONS, n_iter=2, random_state=0)
        rows = rows @ directions.T
    return normalize(torch.tensor(dense(rows), dtype=torch.float32))


def _groups(points: Tensor, members: Tensor, random: torch.Generator) -> Iterator[Tensor]:
    """Halves the members again and again, each time across the main direction of a sample."""
    if len(members) <= _GROUP:
        yield members
        return
    sample = points[members[torch.randint(len(members), (_SAMPLE,), generator=random)]]
    direction = torch.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh[0]
    for half in members[(points[members] @ direction).argsort()].chunk(2):
        yield from _groups(points, half, random)
