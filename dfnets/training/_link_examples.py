"""The pairs that a `LinkPredictor` learns from and is scored on, and their scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array, vstack
from torch import Tensor
from tqdm import tqdm

from dfnets.data import HeldOutEdges, LinkGraph, Split
from dfnets.predict import (
    FOLDS,
    PairColumns,
    Similarity,
    best_in_lists,
    shortlist_size,
    similarity_of,
)
from dfnets.recommend import bar_options, quality

HITS, TOP = 100, 20
_MOST_TRAINED, _MOST_SCORED = 30_000, 20_000  # edges
_MOST_RANKED = 1000  # nodes
_FEWEST_NON_EDGES = 2 * HITS
_RANDOM_PER_EDGE, _NEAR_PER_EDGE = 2, 6
_LATEST_FOLDS = 4

EDGE, RANDOM, NEAR = range(3)
"""These are the kinds of pairs: linked, unlinked at random, and unlinked but a short walk apart."""


class Examples(NamedTuple):
    """Holds the `[n, C]` columns of pairs, their `[n]` kinds, and their `[n]` excess.

    Near non-edges teach the order at the top of a list, where random ones hardly ever are. But
    they must not teach that near nodes are unlinked. So the loss lowers each logit by the pair's
    excess: the logarithm of how much more often it is drawn as a non-edge than a far pair is.
    """

    columns: Tensor
    kinds: Tensor
    excess: Tensor

    def to(self, device: torch.device) -> "Examples":
        return Examples(*(part.to(device) for part in self))


def training_examples(data: HeldOutEdges, device: torch.device) -> Examples:
    """Describes each fold of the training edges, and its non-edges, on the graph without it."""
    graph, train = data.link_graph(), data.edge_split().train
    random = np.random.default_rng([data.seed, 0])
    # Leaving out only the training edges keeps the held-out ones unknown.
    is_known = np.isin(np.arange(graph.num_edges), train)
    parts = []
    for fold, rest in tqdm(_folds(graph, train, random), "Folds", **bar_options(True)):
        described = PairColumns(graph, rest, _similarity(data))
        linked = graph.pairs_of(fold)
        count = _RANDOM_PER_EDGE * linked.shape[1]
        _, examples = _with_non_edges(described, linked, count, is_known, random)
        parts.append(examples)
        del described  # so that two folds' signals are never held together
    return Examples(*map(torch.cat, zip(*parts, strict=True))).to(device)


class Evaluation:
    """Holds the validation or the test edges with non-edges, and shortlists of their nodes.

    They are described on the training edges. Under a split by time, the test also sees the
    validation edges, which came before it.

    Attributes:
        examples: The edges and the non-edges.
        shortlisted: The columns of the shortlists' pairs.
        nodes: Those whose lists are scored.
        wanted: A sparse row for each of them, with its held-out edges.
        heuristic: The scores of a plain heuristic, by the names of the metrics.
    """

    def __init__(self, data: HeldOutEdges, part: str, device: torch.device) -> None:
        graph, split = data.link_graph(), data.edge_split()
        if not len(held := getattr(split, part)):
            raise ValueError(f"the split has no {part} edge; train with other --data.split_shares.")
        random = np.random.default_rng([data.seed, Split._fields.index(part)])
        sees_val = part == "test" and graph.times is not None
        seen = np.r_[split.train, split.val] if sees_val else split.train
        described = PairColumns(graph, seen, _similarity(data))

        linked = graph.pairs_of(random.permutation(held)[:_MOST_SCORED])
        count = max(linked.shape[1], _FEWEST_NON_EDGES)
        every_edge = np.ones(graph.num_edges, bool)
        has_features = graph.features.shape[1] > 0
        first_tried = None if has_features else _alike(described, linked, 2 * count, random)
        pairs, examples = _with_non_edges(described, linked, count, every_edge, random, first_tried)
        self.examples = examples.to(device)
        self._kinds = examples.kinds.numpy()

        ends = graph.pairs_of(held)
        ends = ends if graph.is_ordered else np.c_[ends, ends[::-1]]
        self.nodes = np.sort(random.permutation(np.unique(ends[0]))[:_MOST_RANKED])
        shape = graph.num_nodes, graph.num_nodes
        self.wanted = csr_array((np.ones(ends.shape[1]), tuple(ends)), shape)[self.nodes]
        self._lists = described.shortlists(self.nodes, shortlist_size(TOP)).tocoo()
        listed = described(np.stack([self.nodes[self._lists.row], self._lists.col]))
        self.shortlisted = torch.from_numpy(listed).to(device)

        blocks = np.array_split(self.nodes, 1 + len(self.nodes) // 64)
        plain = vstack([described.heuristic_lists(block, TOP) for block in blocks], "coo")
        self.heuristic = self._metrics(described.heuristic(pairs), plain, plain.data)

    def metrics(self, logits: Tensor, of_shortlists: Tensor) -> dict[str, float]:
        """Takes the logits of `examples` and of `shortlisted`."""
        scores, listed = (each.cpu().double().numpy() for each in (logits, of_shortlists))
        return self._metrics(scores, self._lists, listed)

    def _metrics(
        self, scores: np.ndarray, lists: coo_array, listed: np.ndarray
    ) -> dict[str, float]:
        linked = scores[self._kinds == EDGE]
        unlinked = np.sort(scores[self._kinds == RANDOM])
        below, up_to = (np.searchsorted(unlinked, linked, side) for side in ("left", "right"))
        best, ranks = best_in_lists(lists, listed, TOP)
        items = np.full((len(self.nodes), TOP), -1)
        items[lists.row[best], ranks] = lists.col[best]
        return {
            "roc_auc": float((below + up_to).mean() / (2 * len(unlinked))),
            f"hits_at_{HITS}": float((linked > unlinked[-HITS]).mean()),
            f"recall_at_{TOP}": quality(items, self.wanted).recall,
        }


def _similarity(data: HeldOutEdges) -> Similarity | None:
    return data.prepared_graph().keep("similarity", lambda: similarity_of(data.link_graph()))


def _folds(
    graph: LinkGraph, train: np.ndarray, random: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns edges to learn from, each fold with the edges that describe it."""
    folds, room = [], _MOST_TRAINED
    for is_in_fold, is_seen in _divisions(graph, train, random):
        fold = random.permutation(train[is_in_fold])[:room]
        folds.append((fold, train[is_seen]))
        room -= len(fold)
        if not room:
            break
    return folds


def _divisions(
    graph: LinkGraph, train: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Tells for each fold which training edges are in it, and which it sees.

    With times, the folds are the latest tenths, and each sees only the edges before it. That needs
    a tenth of the edges to be later than the first time.
    """
    if graph.times is not None:
        times = graph.times[train]
        if (times > times.min()).sum() * FOLDS >= len(times):
            yield from _latest_divisions(times)
            return
    fold_of_edge = random.permutation(len(train)) % FOLDS
    for fold in range(FOLDS):
        yield fold_of_edge == fold, fold_of_edge != fold


def _latest_divisions(times: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    second_time = times[times > times.min()].min()
    ranks = np.arange(1, _LATEST_FOLDS + 1) * len(times) // FOLDS
    starts = np.sort(times)[-ranks].clip(min=second_time)
    end = np.inf
    for start in np.unique(starts)[::-1]:
        yield (start <= times) & (times < end), times < start
        end = start


def _alike(
    described: PairColumns, linked: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Draws `[2, count]` random pairs whose ends lack seen edges as often as the linked ones do.

    An edge list names a node only if it has an edge. So one without seen edges must have a hidden
    one, which would tell edges from pairs that are drawn evenly.
    """
    graph, is_seen = described.graph, described.degrees > 0
    pairs = linked[:, random.integers(linked.shape[1], size=count)]
    for ends, may_be_end in zip(pairs, (graph.is_source, graph.is_target), strict=True):
        for is_of_kind in (may_be_end & is_seen, may_be_end & ~is_seen):
            is_replaced = is_of_kind[ends]
            ends[is_replaced] = random.choice(np.flatnonzero(is_of_kind), is_replaced.sum())
    return pairs


def _with_non_edges(
    described: PairColumns,
    linked: np.ndarray,
    count: int,
    is_known: np.ndarray,
    random: np.random.Generator,
    first_tried: np.ndarray | None = None,
) -> tuple[np.ndarray, Examples]:
    """Returns the linked pairs, `count` random ones and some near ones, and describes them.

    `is_known` tells for each edge whether it must not be drawn. The random pairs come from
    `first_tried`, as far as those go.
    """
    graph = described.graph
    is_taken = np.r_[is_known, False]  # the last entry serves the pairs that are no edge

    def unlinked(pairs: np.ndarray) -> np.ndarray:
        sources, targets = pairs
        is_possible = (sources != targets) & graph.is_source[sources] & graph.is_target[targets]
        return pairs[:, is_possible & ~is_taken[graph.find(pairs)]]

    sides = np.flatnonzero(graph.is_source), np.flatnonzero(graph.is_target)
    drawn = linked[:, :0] if first_tried is None else unlinked(first_tried)
    while drawn.shape[1] < count:  # the split has refused a graph with few non-edges
        more = np.stack([random.choice(side, max(count, _FEWEST_NON_EDGES)) for side in sides])
        drawn = np.c_[drawn, unlinked(more)]

    draws = _NEAR_PER_EDGE * linked.shape[1]
    near = unlinked(described.draw_near(draws, random))
    groups = {EDGE: linked, RANDOM: drawn[:, :count], NEAR: near}
    kinds = np.repeat(list(groups), [pairs.shape[1] for pairs in groups.values()])
    pairs = np.concatenate(list(groups.values()), 1)
    columns = described(pairs)
    as_random = count / (len(sides[0]) * len(sides[1]))
    excess = np.log1p(draws * described.chance_of_near(pairs, columns) / as_random)
    return pairs, Examples(*map(torch.from_numpy, (columns, kinds, excess.astype(np.float32))))
