"""A graph as link prediction sees it, and the split of its edges.

A *row* is a line of the edge list. An *edge* is two different nodes that any row joins, either way.
Edges are held out whole, so that no repeated or reversed row gives one away. A row of weight 0 is
a *dislike*: it joins nothing, but its pair is known, and so is not offered as a new link.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._splits import cut_by_time
from dfnets.graph import distinct_edges, read_edges

_FEWEST_EDGES = 20
_LEAST_UNLINKED = 0.02  # of all pairs; non-edges are drawn by trying pairs at random

SOURCES, TARGETS, EITHER = range(3)
"""Of two sets of nodes, a node is in the first, or in the second, or nothing tells in which."""


@dataclasses.dataclass(frozen=True)
class LinkDataset(NodeDataset):
    """Holds a graph without labels, none of whose features is made from its edges.

    Attributes:
        edge_times: `[E]`, if the rows say when they were made. NaN means that it always was there.
        sides: `[N]` of SOURCES, TARGETS or EITHER, if there are two sets of nodes.
        plain_ids: The ids as the edge list spells them, which two sets may share.
    """

    edge_times: np.ndarray | None = None
    sides: np.ndarray | None = None
    plain_ids: np.ndarray | None = None


class LinkGraph:
    """Numbers the nodes by their ids, so that nothing depends on the order of a file's rows.

    That order would also leak: nodes that are numbered as they occur have linked neighbours.

    Args:
        keys: A number for each node, as in a `Fingerprint`.

    Attributes:
        places: `[N]`, the number here of each of the dataset's nodes.
        ids: `[N]`, as the edge list spells them.
        edges: `[2, E]`, sorted, with the lower node first.
        times: `[E]`, when each edge was first made. None if the rows tell no order.
        sides: As in the dataset.
        is_source: `[N]`, whether a link may start at a node. In one set, it may at all.
        is_target: `[N]`, whether it may end there.
        is_ordered: Whether it matters which node of a pair comes first.
    """

    def __init__(self, data: LinkDataset, keys: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        self.places = np.argsort(order)
        self.num_nodes = data.num_nodes
        self.ids = order if data.plain_ids is None else data.plain_ids[order]
        self.features = data.features[order]
        self.directed = data.directed
        self.sides = None if data.sides is None else data.sides[order]
        self.is_source = self._is_in(SOURCES)
        self.is_target = self._is_in(TARGETS)
        self.is_ordered = self.directed or self.has_two_sets

        rows = self.places[data.edge_index]
        is_dislike = np.zeros(rows.shape[1], bool)
        if data.edge_weight is not None:
            is_dislike = data.edge_weight == 0
        is_link = (rows[0] != rows[1]) & ~is_dislike
        self._rows = rows[:, is_link]
        self._dislikes = rows[:, is_dislike]
        self._weights = None if data.edge_weight is None else data.edge_weight[is_link]
        self._codes, self._edge_of_row = np.unique(self._coded(self._rows), return_inverse=True)
        self.edges = np.stack(np.divmod(self._codes, self.num_nodes))

        self.times: np.ndarray | None = None
        if data.edge_times is not None:
            times = np.nan_to_num(data.edge_times, nan=np.finfo(float).min)
            self._row_times = times[is_link]
            self._dislike_times = times[is_dislike]
            firsts = np.full(self.num_edges, np.inf)
            np.minimum.at(firsts, self._edge_of_row, self._row_times)
            self.times = firsts if len(np.unique(firsts)) > 1 else None

    @property
    def has_two_sets(self) -> bool:
        return self.sides is not None

    @property
    def num_edges(self) -> int:
        return len(self._codes)

    def find(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the edge that joins each of `[2, n]` pairs, either way, or else -1."""
        return places_in(self._codes, self._coded(pairs))

    def pairs_of(self, edges: np.ndarray) -> np.ndarray:
        """Returns some edges as `[2, n]` pairs: in each direction that they have, if it matters."""
        if not self.is_ordered:
            return self.edges[:, edges]
        sources, targets = self._rows[:, self._rows_of(edges)]
        return np.stack(np.divmod(np.unique(sources * self.num_nodes + targets), self.num_nodes))

    def matrix(self, edges: np.ndarray) -> csr_array:
        """Returns the `[N, N]` weights of these edges, as listed."""
        is_kept = self._rows_of(edges)
        weights = None if self._weights is None else self._weights[is_kept]
        listed = read_edges(self._rows[:, is_kept], weights, self.num_nodes)
        targets, sources, largest = distinct_edges(listed, directed=True)
        return csr_array((largest.astype(np.float64), (sources, targets)), (self.num_nodes,) * 2)

    def dislikes_beside(self, edges: np.ndarray) -> csr_array:
        """Marks, both ways, the dislikes that were known by the time of the last of these edges."""
        pairs = self._dislikes
        if self.times is not None:
            pairs = pairs[:, self._dislike_times <= self._latest(edges)]
        marks = csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (self.num_nodes,) * 2)
        return marks + marks.T

    def split(self, shares: Sequence[float], seed: int) -> Split:
        """Holds out the latest edges, or random ones if they have no times."""
        self._require_edges_and_non_edges()
        if self.times is None:
            split = _drawn_split(self.num_edges, shares, seed)
        elif shares[2] and len(np.unique(self.times)) < 3:
            raise ValueError(
                "the edges have only two different times, and training, validation and test each "
                "need one; set --data.use_times false to hold out random edges."
            )
        else:
            split = cut_by_time("the edges", self.times, shares)
        if len(split.train) < _FEWEST_EDGES // 2:
            raise ValueError(
                f"only {len(split.train)} edges are left to train on; change --data.split_shares"
                f"{'' if self.times is None else ', or set --data.use_times false'}."
            )
        return split

    def _require_edges_and_non_edges(self) -> None:
        if self.num_edges < _FEWEST_EDGES:
            other = ", or lower --data.min_rating" if self._dislikes.size else ""
            raise ValueError(
                f"the graph is too small: it has {self.num_edges} edges between different nodes, "
                f"and holding some out needs {_FEWEST_EDGES}; give more edges{other}."
            )
        if self.has_two_sets:
            pairs = int(self.is_source.sum()) * int(self.is_target.sum())
        else:
            pairs = self.num_nodes * (self.num_nodes - 1) // 2
        if pairs - self.num_edges < _LEAST_UNLINKED * pairs:
            raise ValueError(
                "nearly all pairs of nodes are linked, so there are no non-edges to set against "
                "the edges; list only the pairs that are linked."
            )

    def _is_in(self, side: int) -> np.ndarray:
        return np.ones(self.num_nodes, bool) if self.sides is None else self.sides == side

    def _rows_of(self, edges: np.ndarray) -> np.ndarray:
        """Tells which rows list these edges. A row that came after the last of them does not."""
        is_chosen = np.zeros(self.num_edges, bool)
        is_chosen[edges] = True
        if self.times is None:
            return is_chosen[self._edge_of_row]
        return is_chosen[self._edge_of_row] & (self._row_times <= self._latest(edges))

    def _latest(self, edges: np.ndarray) -> float:
        assert self.times is not None
        return self.times[edges].max(initial=-np.inf)

    def _coded(self, pairs: np.ndarray) -> np.ndarray:
        return pairs.min(0).astype(np.int64) * self.num_nodes + pairs.max(0)


def _drawn_split(count: int, shares: Sequence[float], seed: int) -> Split:
    """A part whose share is above 0 gets at least one edge."""
    order = np.random.default_rng(seed).permutation(count)
    val_count, test_count = (max(round(share * count), share > 0) for share in shares[1:])
    val, test, train = map(np.sort, np.split(order, [val_count, val_count + test_count]))
    return Split(train, val, test)


def places_in(ascending: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns the place of each wanted number in a sorted array, or -1."""
    if not len(ascending):
        return np.full(len(wanted), -1)
    places = np.searchsorted(ascending, wanted).clip(max=len(ascending) - 1)
    return np.where(ascending[places] == wanted, places, -1)
