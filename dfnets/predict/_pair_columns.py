"""The columns that describe a pair of nodes on one graph, and each node's shortlist.

With S the normalised adjacency, they are degrees, common neighbours, entries of S^2, S^3 and S^4,
and cosines of filtered signals: random ones, which tell how near two nodes are at a longer range,
and the features. With features, all but the first two are also taken on the graph with weak edges
between similar nodes. A pair's columns depend on the graph alone, and not on the other pairs.
"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, sparray
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from dfnets.data import LinkGraph, places_in
from dfnets.graph import laplacian
from dfnets.ops import feedback_filter
from dfnets.predict._similarity import MOST_PLAIN_FEATURES, Similarity
from dfnets.recommend import bar_options

_WEAK = 0.15  # the weight of an edge between similar nodes
_STRONGEST = 48  # a walk leaves a node by at most so many edges, which bounds a hub's cost
_RANDOM_SIGNALS = 192
_RANDOM_STEPS = 2, 3, 8  # each of one or two hops, and each filter goes on from the one before
_FEATURE_FILTERS = (0.5, 2), (0.9, 8)  # the feedback, and the steps
_LEAST_WALK = 1e-7
_PAIRS_AT_ONCE, _NEIGHBOURS_PER_PAIR = 4096, 1024
_TIE_BREAK = 1e-20  # times a node's popularity; it orders the nodes that no walk reaches

Columns = Iterator[np.ndarray]


def count_columns(num_features: int, directed: bool) -> int:
    """Says how many columns a pair has."""
    of_walks = 10 + len(_RANDOM_STEPS)
    count = 5 + 8 * directed + of_walks
    if num_features:
        count += 3 + of_walks + 2 * 3 * len(_FEATURE_FILTERS)
    return count + (3 * num_features if num_features <= MOST_PLAIN_FEATURES else 0)


def bytes_of_signals(graph: LinkGraph) -> int:
    """Returns the memory of the random signals, which is most of what `PairColumns` needs."""
    graphs = 2 if graph.features.shape[1] else 1
    in_work = 2  # a filter's input and its result
    return 4 * graph.num_nodes * _RANDOM_SIGNALS * (graphs * len(_RANDOM_STEPS) + in_work)


class PairColumns:
    """Describes pairs on the graph of some `edges`, which must not hold a pair's own.

    Args:
        edges: Places among the graph's edges.
        similarity: Of the graph's features, if it has any.
    """

    def __init__(self, graph: LinkGraph, edges: np.ndarray, similarity: Similarity | None) -> None:
        self.graph = graph
        self._similarity = similarity
        listed = graph.matrix(edges)
        weights = listed.maximum(listed.T).tocsr()
        weights.sort_indices()
        self.degrees = np.diff(weights.indptr)
        self._joined = weights.astype(bool).astype(np.float32)
        dislikes = graph.dislikes_beside(edges)
        self._known = self._joined.maximum(dislikes) if dislikes.nnz else self._joined
        self._codes = self._coded(_rows_of_entries(weights), weights.indices)
        if graph.directed:
            self._degrees_by_way = (listed != 0).sum(1), (listed != 0).sum(0)
            sources, targets = listed.nonzero()
            ways = self._coded(sources, targets), self._coded(targets, sources)
            self._leads = [np.isin(self._codes, way) for way in ways]  # out, and in

        weights.data = _evened_out(weights.data)
        features = None if similarity is None else similarity.signals
        self._walks = [_Walks(weights, features)]
        if similarity is not None:
            ones = np.ones(similarity.similar.shape[1])
            weak = csr_array((_WEAK * ones, tuple(similarity.similar)), weights.shape)
            self._walks.append(_Walks(weights.maximum(weak.maximum(weak.T)), features))

        offered = np.flatnonzero(graph.is_target)
        self._popular = offered[np.argsort(-self.degrees[offered], kind="stable")]

    def __call__(self, pairs: np.ndarray, progress: bool = True) -> np.ndarray:
        """Returns the float32 columns of `[2, n]` pairs."""
        pairs = pairs if self.graph.is_ordered else np.sort(pairs, axis=0)
        width = count_columns(self.graph.features.shape[1], self.graph.directed)
        columns = np.empty((pairs.shape[1], width), np.float32)
        parts = self._parts(pairs)
        for part in tqdm(parts, "Describing pairs", **bar_options(progress)):
            columns[part] = np.column_stack(list(self._columns(*pairs[:, part])))
        return columns

    def heuristic(self, pairs: np.ndarray) -> np.ndarray:
        """Scores pairs by resource allocation. Two sets share no neighbours, so popularity does."""
        if self.graph.has_two_sets:
            return self.degrees[pairs].prod(0, np.float64)
        scores = np.zeros(pairs.shape[1])
        for part in self._parts(pairs):
            pair, entries, _ = self._common(*pairs[:, part])
            shares = 1 / self.degrees[self._joined.indices[entries]]
            scores[part] = np.bincount(pair, shares, len(part))
        return scores

    def heuristic_lists(self, nodes: np.ndarray, top: int) -> csr_array:
        """Returns the heuristic's `top` new links among all nodes, as a sparse row for each."""
        scores = self._popularity(nodes, top)
        if not self.graph.has_two_sets:
            shared = self._joined[nodes] @ diags_array(1 / self.degrees.clip(1))
            scores = scores + shared @ self._joined
        return largest_in_rows(self._only_new(nodes, scores), top)

    def shortlists(self, nodes: np.ndarray, size: int) -> csr_array:
        """Returns the `size` new links that short walks reach most, as a sparse row for each node.

        The most popular nodes fill up a list that is shorter.
        """
        hop = self._walks[-1].hop
        two = hop[nodes] @ hop
        reached = two + largest_in_rows(two, size) @ hop
        reached = reached @ diags_array(np.sqrt(self.degrees + 1))  # as a random walk would
        scores = reached + self._popularity(nodes, size)
        return largest_in_rows(self._only_new(nodes, scores), size)

    def draw_near(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Draws `[2, count]` pairs, half of them by walks of two hops and half by three."""
        hop, masses = self._walks[-1].hop, self._masses()
        backwards = [(diags_array(mass) @ hop).T.tocsr() for mass in masses[:2]]
        pairs = []
        for second_half in (1, 2):  # the hops from the node in the middle to the second end
            chances = masses[1] * masses[second_half]
            middles = random.choice(len(chances), count // 2, p=chances / chances.sum())
            beside = middles if second_half == 1 else _drawn(backwards[1], middles, random)
            pairs.append([_drawn(backwards[0], nodes, random) for nodes in (middles, beside)])
        return random.permuted(np.concatenate(pairs, 1).astype(np.int64), axis=0)

    def chance_of_near(self, pairs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Returns the chance that one draw of `draw_near` gives each pair, from its columns."""
        at_ends, after_one, after_two = self._masses()
        two, *threes = (np.exp(columns[:, :3].T.astype(np.float64)) - _LEAST_WALK).clip(0)
        by_two = two / (after_one @ after_one)
        by_three = np.mean(threes, 0) / (after_one @ after_two)
        return at_ends[pairs].prod(0) * (by_two + by_three) / 2

    def _masses(self) -> list[np.ndarray]:
        """Says how much of all walks is at each node at the start, and after one and two hops."""
        hop, start = self._walks[-1].hop, np.sqrt(self.degrees + 1)
        return [start, start @ hop, start @ hop @ hop]

    def _parts(self, pairs: np.ndarray) -> list[np.ndarray]:
        """Divides the pairs so that each part needs little memory, and has few first nodes."""
        order = np.argsort(pairs[0], kind="stable")
        # Each sparse product also passes over all nodes, so a large graph needs larger parts.
        count = max(_PAIRS_AT_ONCE, self.graph.num_nodes // 64)
        costs = 1 + self.degrees[pairs[:, order]].min(0) / _NEIGHBOURS_PER_PAIR
        part_of_pair = costs.cumsum() // count
        return np.split(order, np.flatnonzero(np.diff(part_of_pair)) + 1) if len(order) else []

    def _columns(self, u: np.ndarray, v: np.ndarray) -> Columns:
        """Yields the columns in the order that a stored network expects."""
        yield from self._of_walks(u, v)  # `chance_of_near` reads the first three
        yield from self._of_neighbours(u, v)
        yield from self._of_signals(u, v)
        if self._similarity is not None:
            yield from self._of_features(self._similarity, u, v)

    def _of_walks(self, u: np.ndarray, v: np.ndarray) -> Columns:
        for walks in reversed(self._walks):
            between, returning = walks.entries(u, v)
            two, three_from_u, three_from_v, four = np.log(between + _LEAST_WALK)
            yield from (two, *self._of_ends(three_from_u, three_from_v), four)
            for at_u, at_v in np.log(returning + _LEAST_WALK):
                yield from self._of_ends(at_u, at_v)

    def _of_neighbours(self, u: np.ndarray, v: np.ndarray) -> Columns:
        yield from self._of_ends(np.log1p(self.degrees[u]), np.log1p(self.degrees[v]))
        yield np.minimum(self.degrees[u], self.degrees[v]) == 0
        pair, from_u, from_v = self._common(u, v)
        shares = 1 / self.degrees[self._joined.indices[from_u]]
        yield np.log1p(np.bincount(pair, minlength=len(u)))
        yield np.sqrt(np.bincount(pair, shares, len(u)))
        if self.graph.directed:
            for degrees, leads in zip(self._degrees_by_way, self._leads, strict=True):
                yield from np.log1p([degrees[u], degrees[v]])
                for other in self._leads:
                    yield np.log1p(np.bincount(pair, leads[from_u] & other[from_v], len(u)))

    def _of_signals(self, u: np.ndarray, v: np.ndarray) -> Columns:
        for walks in self._walks:
            for signals in walks.random:
                yield _dots(signals, u, signals, v)
            for own, filtered in walks.features:
                yield _dots(filtered, u, filtered, v)
                yield from self._of_ends(_dots(own, u, filtered, v), _dots(filtered, u, own, v))

    def _of_features(self, similarity: Similarity, u: np.ndarray, v: np.ndarray) -> Columns:
        cosines = similarity.cosines(np.stack([u, v]))
        yield cosines
        yield np.log(1.0001 - cosines)
        yield _dots(similarity.signals, u, similarity.signals, v)
        first, second = similarity.plain[u], similarity.plain[v]
        yield from map(np.arcsinh, (*self._of_ends(first, second), abs(first - second)))

    def _of_ends(self, at_u: np.ndarray, at_v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns two columns that are the same for both orders of a pair, unless order matters."""
        if self.graph.is_ordered:
            return at_u, at_v
        return np.minimum(at_u, at_v), np.maximum(at_u, at_v)

    def _common(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each common neighbour's pair, and the entries that lead to it from u and from v.

        Only the shorter of two rows is gone through, so that a hub costs nothing.
        """
        is_u_shorter = self.degrees[u] <= self.degrees[v]
        short, long = np.where(is_u_shorter, [u, v], [v, u])
        pair, offsets = _runs(self.degrees[short])
        own = self._joined.indptr[short][pair] + offsets
        other = places_in(self._codes, self._coded(long[pair], self._joined.indices[own]))
        pair, own, other = pair[other >= 0], own[other >= 0], other[other >= 0]
        from_u, from_v = np.where(is_u_shorter[pair], [own, other], [other, own])
        return pair, from_u, from_v

    def _popularity(self, nodes: np.ndarray, count: int) -> csr_array:
        """Gives tiny scores to so many popular nodes that each row has `count` new ones."""
        known = self._known.indptr[nodes + 1] - self._known.indptr[nodes]
        rows, ranks = _runs((count + 1 + known).clip(max=len(self._popular)))
        entries = _TIE_BREAK / (ranks + 1), (rows, self._popular[ranks])
        return csr_array(entries, (len(nodes), self.graph.num_nodes))

    def _only_new(self, nodes: np.ndarray, scores: sparray) -> csr_array:
        scores = (scores - scores * self._known[nodes]).tocsr()
        is_other_node = scores.indices != nodes[_rows_of_entries(scores)]
        scores.data *= is_other_node & self.graph.is_target[scores.indices]
        scores.eliminate_zeros()
        return scores

    def _coded(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return rows.astype(np.int64) * self.graph.num_nodes + columns


class _Walks:
    """Holds one graph's filtered signals, and the strongest entries of each row of its S."""

    def __init__(self, weights: csr_array, features: Tensor | None) -> None:
        operator = laplacian(weights, dtype=torch.float32)  # this is -S
        self.hop = largest_in_rows(-operator.to_scipy(), _STRONGEST)
        seeded = torch.Generator().manual_seed(0)
        signals = torch.randn(operator.num_nodes, _RANDOM_SIGNALS, generator=seeded)
        self.random: list[Tensor] = []
        for steps in _RANDOM_STEPS:
            # (S + S^2) / 2 has paths of odd and of even length, which two sets of nodes need.
            signals = feedback_filter(operator, signals, [0.5, -0.5], [0.0], steps=steps)
            self.random.append(normalize(signals))
        self.features: list[tuple[Tensor, Tensor]] = []
        if features is None:
            return
        for feedback, steps in _FEATURE_FILTERS:
            filtered = feedback_filter(operator, features, [feedback], [1 - feedback], steps=steps)
            self.features.append((features, normalize(filtered - filtered.mean(0))))

    def entries(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns entries of powers of S, from walks that meet halfway.

        Those between the ends are `[4, n]`: of S^2, of S^3 as seen from each end, and of S^4. Those
        from each end back to itself are `[3, 2, n]`, and say how closed its neighbourhood is.
        """
        nodes, places = np.unique([u, v], return_inverse=True)
        places = places.reshape(2, -1)
        one = self.hop[nodes]
        two = one @ self.hop
        (one_u, one_v), (two_u, two_v) = ([rows[end] for end in places] for rows in (one, two))
        halves = (one_u, one_v), (one_u, two_v), (two_u, one_v), (two_u, two_v)
        between = [(left * right).sum(1) for left, right in halves]
        returning = [(left * right).sum(1) for left, right in ((one, one), (one, two), (two, two))]
        return np.array(between), np.array(returning)[:, places]


def _evened_out(weights: np.ndarray) -> np.ndarray:
    """Returns log2(1 + weight / median), so that a very heavy edge does not drown the others."""
    if not len(weights):
        return weights
    return np.logaddexp2(0, np.log2(weights) - np.log2(np.median(weights)))


def largest_in_rows(matrix: sparray, count: int) -> csr_array:
    """Keeps the `count` largest entries in each row of a sparse matrix without negative ones."""
    matrix = csr_array(matrix)
    lengths, rows = np.diff(matrix.indptr), _rows_of_entries(matrix)
    [crowded] = np.nonzero(lengths[rows] > count)
    # The bits of a positive float32 rise with its value, so one sort orders both rows and values.
    keys = (rows[crowded] << 32) - matrix.data[crowded].astype(np.float32).view(np.int32)
    _, ranks = _runs(lengths[lengths > count])
    is_kept = np.ones(matrix.nnz, bool)
    is_kept[crowded[keys.argsort()[ranks >= count]]] = False
    starts = np.r_[0, lengths.clip(max=count).cumsum()].astype(matrix.indptr.dtype)
    return csr_array((matrix.data[is_kept], matrix.indices[is_kept], starts), matrix.shape)


def _drawn(matrix: csr_array, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draws a column for each of these rows, in proportion to the row's entries."""
    totals = np.r_[0, matrix.data.cumsum()]
    starts, ends = matrix.indptr[rows], matrix.indptr[rows + 1]
    places = np.searchsorted(totals, random.uniform(totals[starts], totals[ends])) - 1
    return matrix.indices[places.clip(starts, ends - 1)]


def _dots(left: Tensor, u: np.ndarray, right: Tensor, v: np.ndarray) -> np.ndarray:
    first, second = (torch.from_numpy(nodes) for nodes in (u, v))
    return left.index_select(0, first).mul_(right.index_select(0, second)).sum(1).numpy()


def _rows_of_entries(matrix: csr_array) -> np.ndarray:
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def _runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths, one after another, returns each element's run and place in it."""
    runs = np.arange(len(lengths)).repeat(lengths)
    return runs, np.arange(len(runs)) - (lengths.cumsum() - lengths)[runs]
