"""Scores pairs of nodes on a whole graph, and finds each node's best new links."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from tqdm import tqdm

from dfnets.data import LinkGraph
from dfnets.predict._pair_columns import PairColumns
from dfnets.predict._similarity import Similarity
from dfnets.recommend import bar_options

FOLDS = 10
"""An edge is described on the graph without its fold, which is one of so many."""
_SHORTLIST = 100
_PAIRS_AT_ONCE = 2**16

Network = Callable[[np.ndarray], np.ndarray]
"""It turns the columns of pairs into their logits."""


class NewLinks(NamedTuple):
    """Holds each node's best new links, as four `[n]` arrays. The ranks count from 1."""

    sources: np.ndarray
    targets: np.ndarray
    ranks: np.ndarray
    logits: np.ndarray


def similarity_of(graph: LinkGraph) -> Similarity | None:
    return Similarity(graph.features) if graph.features.shape[1] else None


def score_pairs(graph: LinkGraph, pairs: np.ndarray, network: Network) -> np.ndarray:
    """Returns the logits of `[2, n]` pairs. That of a node with itself is -inf.

    A pair that is already an edge is scored without its fold of the edges. The folds are fixed, so
    that no score depends on the other pairs.
    """
    similarity = similarity_of(graph)
    logits = np.full(pairs.shape[1], -np.inf)
    fold_of_edge = np.random.default_rng(0).permutation(graph.num_edges) % FOLDS
    fold_of_pair = np.r_[fold_of_edge, -1][graph.find(pairs)]  # -1 for a pair without an edge
    is_proper = pairs[0] != pairs[1]
    with tqdm(desc="Scoring", total=is_proper.sum(), unit=" pairs", **bar_options(True)) as bar:
        for fold in np.unique(fold_of_pair[is_proper]):
            columns = PairColumns(graph, np.flatnonzero(fold_of_edge != fold), similarity)
            [places] = np.nonzero(is_proper & (fold_of_pair == fold))
            for part in np.array_split(places, 1 + len(places) // _pairs_at_once(graph)):
                logits[part] = network(columns(pairs[:, part], progress=False))
                bar.update(len(part))
            del columns  # so that two folds' signals are never held together
    return logits


def top_links(graph: LinkGraph, top: int, network: Network) -> NewLinks:
    """Lists the `top` new links of each node, in the data's order. Of two sets, the sources'."""
    columns = PairColumns(graph, np.arange(graph.num_edges), similarity_of(graph))
    nodes = graph.places[graph.is_source[graph.places]]
    top = min(top, graph.num_nodes)
    step = max(1, _pairs_at_once(graph) // shortlist_size(top))
    found = []
    with tqdm(desc="Scoring", total=len(nodes), unit=" nodes", **bar_options(True)) as bar:
        for part in np.split(nodes, range(step, len(nodes), step)):
            lists = columns.shortlists(part, shortlist_size(top)).tocoo()
            sources, targets = part[lists.row], lists.col
            logits = network(columns(np.stack([sources, targets]), progress=False))
            best, ranks = best_in_lists(lists, logits, top)
            found.append(NewLinks(sources[best], targets[best], ranks + 1, logits[best]))
            bar.update(len(part))
    return NewLinks(*map(np.concatenate, zip(*found, strict=True)))


def shortlist_size(top: int) -> int:
    return max(_SHORTLIST, 2 * top)


def best_in_lists(lists: coo_array, scores: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `top` entries of each row of a COO matrix, best first, and their ranks from 0."""
    order = np.lexsort([-scores, lists.row])
    rows = lists.row[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return order[ranks < top], ranks[ranks < top]


def _pairs_at_once(graph: LinkGraph) -> int:
    return max(_PAIRS_AT_ONCE, graph.num_nodes // 4)  # since each part passes over all nodes
