"""Makes columns from the graph: from a node's edges, its position, and its neighbours' values.

Any network may read `edge_summaries` and `positions`. Those of `neighbour_features` and
`neighbour_labels` are for models that see one row at a time, since a network that passes messages
would get a node's own label back from its neighbours' rows.
"""

import dataclasses
import hashlib
import io
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch

from dfnets._lazy import cached_property
from dfnets.graph import Adjacency
from dfnets.ops import spmm, spmm_max

_POSITIONS, _POSITION_ROUNDS, _MOST_LANDMARKS = 32, 6, 50_000
_PROBES = 256
_FOLDS, _HOPS, _DECAY = 10, 6, 0.8
_COLUMNS_AT_ONCE = 8

Columns = Iterator[tuple[str, np.ndarray]]
"""These are names, each with a value for every node. NaN means that there is none."""


@dataclasses.dataclass
class Links:
    """Holds the edges as they are listed, with their repeats.

    Attributes:
        keys: A number for each node, as in a `Fingerprint`.
        ends: `[2, E]` places among those.
        values: The edges' own columns by name, with NaN for a gap.
    """

    keys: np.ndarray
    ends: np.ndarray
    values: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @cached_property
    def counts(self) -> scipy.sparse.csr_array:
        """This sparse matrix says how often an edge leads from its row to its column."""
        ones, shape = np.ones(self.ends.shape[1], np.float32), (len(self.keys),) * 2
        return scipy.sparse.csr_array((ones, tuple(self.ends)), shape)

    @cached_property
    def joined(self) -> scipy.sparse.csr_array:
        """This has a 1 for each two distinct nodes that an edge joins, either way."""
        return _pattern(self.counts + self.counts.T)

    def remember(self, nodes: np.ndarray, values: np.ndarray) -> bytes:
        """Stores some nodes' values as plain data, with a few edges that tell the graph."""
        probes = self.keys[self.ends[:, :: 1 + self.ends.shape[1] // _PROBES]]
        file = io.BytesIO()
        np.savez(file, keys=self.keys[nodes], values=values, probes=probes)
        return file.getvalue()

    def recall(self, stored: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Returns the place here of each node that was remembered, or else -1, and their values."""
        if not self.continues(stored):
            raise ValueError(
                "this graph has few of the edges that the model was trained on, and the model "
                "rests on the positions and labels of that graph. If this one grew from it, "
                "include the earlier edges. If it is unrelated, train on it, or train a model for "
                "any graph with --data.graph_columns false."
            )
        held = np.load(io.BytesIO(stored), allow_pickle=False)
        return self._places(held["keys"]), held["values"].astype(np.float32)

    def continues(self, stored: bytes) -> bool:
        """Tells whether this is the graph that was remembered. Its ids alone do not show that."""
        probes = self._places(np.load(io.BytesIO(stored), allow_pickle=False)["probes"])
        a, b = probes[:, (probes >= 0).all(0)]
        recur = np.count_nonzero(self.counts[a, b] + self.counts[b, a]) if len(a) else 0
        return bool(not probes.size or 5 * recur > len(a))

    def _places(self, keys: np.ndarray) -> np.ndarray:
        found = self._order[np.searchsorted(self.keys, keys, sorter=self._order) % len(self.keys)]
        return np.where(self.keys[found] == keys, found, -1)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.keys)


def keys_of(ids: np.ndarray | None, count: int) -> np.ndarray:
    """Returns a 64-bit number for each node: its id if that is a number, or else a hash of it."""
    return np.arange(count) if ids is None else np.fromiter(map(_key, ids), np.int64, count)


def _key(node_id: object) -> int:
    text = str(node_id)
    if text.isdecimal() and len(text) < 19 and str(number := int(text)) == text:
        return number
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


class Summary(NamedTuple):
    """Holds a value for each node. `column` is the edges' column that it summarises, if any."""

    name: str
    column: str | None
    values: np.ndarray


def edge_summaries(links: Links, has_sides: bool, shares: Collection[str]) -> Iterator[Summary]:
    """Yields degrees, and statistics of the edges' columns. Those in `shares` hold only 0 and 1.

    With `has_sides`, a node's edges in and out are summarised apart.
    """
    count, counts = len(links.keys), links.counts
    sources, targets = links.ends
    yield Summary("neighbours", None, np.diff(links.joined.indptr).astype(np.float64))
    # An undirected edge counts once, whether it is listed one way or both.
    sides = {"edges": (np.r_[sources, targets], counts.maximum(counts.T))}
    if has_sides:
        sides = {"edges in": (targets, counts.T.tocsr()), "edges out": (sources, counts)}
    for side, (nodes, matrix) in sides.items():
        number = matrix.sum(1, np.float64)
        yield Summary(side, None, number)
        if has_sides:
            yield Summary(f"neighbours by {side}", None, np.diff(matrix.indptr).astype(np.float64))
        for name, given in links.values.items():
            values = np.resize(given, len(nodes))
            found = _summaries(nodes[~np.isnan(values)], values[~np.isnan(values)], count)
            found["total"] = np.nan_to_num(found["mean"] * number)
            for statistic in ("mean", "total") if name in shares else found:
                yield Summary(f"{statistic} {name} of {side}", name, found[statistic])


def _summaries(nodes: np.ndarray, values: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """This is in float64, which times need."""
    number = np.bincount(nodes, minlength=count)
    number = np.where(number, number, np.nan)
    mean = np.bincount(nodes, values, count) / number
    with np.errstate(over="ignore"):
        spread = np.sqrt(np.bincount(nodes, (values - mean[nodes]) ** 2, count) / number)
    least, largest = np.full((2, count), np.nan)
    np.fmin.at(least, nodes, values)
    np.fmax.at(largest, nodes, values)
    spread = np.where((least == largest) | np.isinf(spread), 0, spread)  # but for rounding
    return {"mean": mean, "least": least, "largest": largest, "spread of": spread}


def landmark_positions(links: Links) -> tuple[int, bytes]:
    """Remembers the graph's smoothest signals at its largest nodes, and says how many there are.

    They come from subspace iteration. The mean degree is added to each degree, or tiny components
    would take them all (Qin and Rohe 2013).
    """
    degrees = np.diff(links.joined.indptr)
    scale = scipy.sparse.diags_array((degrees + max(degrees.mean(), 1)) ** -0.5)
    matrix, width = _adjacency(scale @ links.joined @ scale), min(_POSITIONS, len(degrees))
    order = np.argsort(links.keys)  # so that the order of the rows does not matter
    vectors = np.empty((len(order), width), np.float32)
    vectors[order] = np.random.default_rng(0).standard_normal(vectors.shape, np.float32)
    for _ in range(_POSITION_ROUNDS):
        for _ in range(4):
            vectors = _times(matrix, vectors) + np.float32(0.25) * vectors
        vectors[order] = np.linalg.qr(vectors[order])[0]
    landmarks = order[np.argsort(-degrees[order], kind="stable")[:_MOST_LANDMARKS]]
    landmarks = landmarks[degrees[landmarks] > 0]
    known = links.remember(landmarks, _unit_rows(vectors[landmarks]).astype(np.float16))
    return width, known


def positions(links: Links, width: int, known: bytes) -> np.ndarray:
    """Returns the sum of each node's neighbours among the landmarks, scaled to length 1."""
    nodes, values = links.recall(known)
    vectors = np.zeros((len(links.keys), width), np.float32)
    vectors[nodes[nodes >= 0]] = values[nodes >= 0]
    return _unit_rows(_times(_adjacency(links.joined), vectors))


def neighbour_features(links: Links, features: np.ndarray, names: list[str]) -> Columns:
    """Yields the mean, the extremes and the spread of each column over a node's neighbours."""
    matrix, degrees = _adjacency(links.joined), np.diff(links.joined.indptr)[:, None]
    degrees = np.where(degrees, degrees, np.nan).astype(np.float32)
    for first in range(0, len(names), _COLUMNS_AT_ONCE):
        x = np.ascontiguousarray(features[:, first : first + _COLUMNS_AT_ONCE], np.float32)
        mean = _times(matrix, x.astype(np.float64)) / degrees
        square = _times(matrix, x.astype(np.float64) ** 2) / degrees
        found = {"mean": mean, "spread of": np.sqrt((square - mean**2).round(9).clip(0))}
        for statistic in ("least", "largest"):
            extreme = spmm_max(matrix, torch.from_numpy(x), smallest=statistic == "least")
            found[statistic] = extreme.numpy() + 0 * degrees
        for statistic, block in found.items():
            for name, values in zip(names[first:], block.T, strict=False):
                yield f"neighbours' {statistic} {name}", values


def neighbour_labels(links: Links, stored: bytes, names: list[str], has_sides: bool) -> Columns:
    """Yields the mean of the labels that were remembered, over one hop and several.

    The nodes that have those labels are dealt into folds, and each fold sees only the others. So no
    label comes back to its node by any path, nor can it be told by what a total lacks.
    """
    nodes, labels = links.recall(stored)
    weights = scipy.sparse.diags_array(1 / np.diff(links.joined.indptr).clip(1))
    walk = _adjacency(weights @ links.joined)
    sides = {"over edges in": links.counts.T, "over edges out": links.counts} if has_sides else {}
    first = {side: _adjacency(_pattern(counts)) for side, counts in sides.items()}
    reaches = [*first, "at one hop", "at two hops", "further out"]
    found = np.empty((len(reaches), len(links.keys), len(names)), np.float32)
    for fold in range(-1, _FOLDS):  # the first hides nothing, and serves all other nodes
        is_hidden = np.arange(len(nodes)) % _FOLDS == fold
        is_shown = ~is_hidden & (nodes >= 0)
        rows = slice(None) if fold < 0 else nodes[is_hidden & (nodes >= 0)]
        signal = np.zeros((len(links.keys), len(names) + 1), np.float32)
        signal[nodes[is_shown]] = np.c_[labels[is_shown], np.ones(is_shown.sum())]
        sums = [_times(matrix, signal)[rows] for matrix in first.values()]
        far = np.zeros_like(signal[rows])
        for hop in range(_HOPS):
            signal = _times(walk, signal)
            if hop < 2:
                sums.append(signal[rows])
            far = far + _DECAY**hop * signal[rows]
        for block, total in zip(found, [*sums, far], strict=True):
            block[rows] = total[:, :-1] / np.where(total[:, -1:], total[:, -1:], np.nan)
    for reach, block in zip(reaches, found, strict=True):
        for name, values in zip(names, block.T, strict=True):
            yield f"known {name} {reach}", values


def _pattern(matrix: scipy.sparse.sparray) -> scipy.sparse.csr_array:
    """Returns the matrix with 1 for each entry, and without its diagonal."""
    matrix = scipy.sparse.csr_array(matrix - scipy.sparse.diags_array(matrix.diagonal()))
    return (matrix > 0).astype(np.float32)


def _adjacency(matrix: scipy.sparse.sparray) -> Adjacency:
    # No gradient is taken, so the transpose is not needed.
    return Adjacency.from_scipy(scipy.sparse.csr_array(matrix, dtype=np.float32), symmetric=True)


def _times(matrix: Adjacency, x: np.ndarray) -> np.ndarray:
    with torch.autocast("cpu", enabled=False):
        return spmm(matrix, torch.from_numpy(np.ascontiguousarray(x))).numpy()


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-20)
