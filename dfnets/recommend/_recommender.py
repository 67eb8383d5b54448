"""The class that users call. It checks their input, and leaves the work to the other modules."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from dfnets._checks import whole_number
from dfnets.graph import is_sparse, read_edges, sparse_entries
from dfnets.recommend._choosing import Validation, choose
from dfnets.recommend._item_filter import ItemFilter
from dfnets.recommend._scoring import (
    ItemGraph,
    Layout,
    Quality,
    Recommendations,
    quality,
    recommend,
)


class Recommender:
    """Finds each user's top items by a graph filter, which it chooses on held-out interactions.

    Repeated pairs add up. A pair of weight 0 is no evidence, but the user has the item. Items that
    no hop reaches score 0 and come in the order of their popularity, as all do for a user without
    interactions.

    Args:
        interactions: A users x items sparse matrix of scipy or torch, or a `[2, E]` `edge_index`
            of users and items, each numbered from 0.
        edge_weight: `[E]` counts or ratings for an `edge_index`.
        times: `[E]` numbers or dates for an `edge_index`. The latest pairs are then held out.
        shape: The numbers of users and items, if an `edge_index` does not reach them.
        bipartite: False takes an undirected graph of one kind of node, and suggests new links. A
            link that is listed in both directions has the larger weight.
        filter: Is used as it is, and nothing is held out.
        top: The length of the lists that are validated, up to 100.
        seed: Fixes which pairs are held out.
        device: Where the filter runs. Results are numpy arrays.
        progress: Shows a bar during long work.

    Attributes:
        filter: The `ItemFilter` in use.
        validation: Its `Validation`, or None if it was given or no pair could be held out.

    Examples:
        >>> likes = [[0, 0, 1, 1, 2, 2, 3], [0, 1, 0, 1, 2, 3, 0]]
        >>> Recommender(likes).recommend([3], top=1).items.tolist()
        [[1]]
    """

    def __init__(
        self,
        interactions: Any,
        edge_weight: Any = None,
        *,
        times: Any = None,
        shape: tuple[int, int] | None = None,
        bipartite: bool = True,
        filter: ItemFilter | None = None,
        top: int = 20,
        seed: int = 0,
        device: torch.device | str = "cpu",
        progress: bool = False,
    ) -> None:
        top, seed = whole_number("top", top, 1), whole_number("seed", seed, 0)
        if not isinstance(filter, ItemFilter | None):
            raise TypeError(f"filter must be an ItemFilter, but it is {filter!r}.")
        try:
            place = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise ValueError(
                f"torch cannot use the device {device!r} ({error}); omit it."
            ) from None
        matrix, times = _as_matrix(interactions, edge_weight, times, shape, bipartite)
        if not matrix.data.any():
            raise ValueError("there is no interaction of a weight above 0; give at least one.")
        layout = Layout.of(matrix, bipartite, place)
        self.validation: Validation | None = None
        if filter is None:
            filter, self.validation = choose(matrix, times, layout, top, seed, progress)
        self._filter, self._graph = filter, ItemGraph(matrix, filter, layout)
        self._matrix, self._bipartite, self._progress = matrix, bipartite, progress

    @property
    def filter(self) -> ItemFilter:
        return self._filter

    def recommend(
        self, users: Any = None, top: int = 20, *, popular: bool = False
    ) -> Recommendations:
        """Returns the `top` new items of these users, or of all.

        With `popular` it returns their most popular new items instead, as a baseline.
        """
        count = self._matrix.shape[0]
        users = np.arange(count) if users is None else _as_array(users)
        if users.ndim != 1 or (len(users) and users.dtype.kind not in "iu"):
            raise TypeError("users must be a list of row numbers, such as [0, 5].")
        if (is_unknown := (users < 0) | (users >= count)).any():
            raise ValueError(
                f"users holds {users[is_unknown][0]}, but the users are 0 to {count - 1}; for "
                "others, call recommend_new."
            )
        filter = replace(self._filter, coefficients=()) if popular else self._filter
        users = users.astype(np.int64)
        return self._top(users, self._matrix[users], filter, top)

    def recommend_new(
        self, interactions: Any, edge_weight: Any = None, top: int = 20
    ) -> Recommendations:
        """Scores users from their items alone. They are numbered from 0, and change no graph."""
        rows, _ = _as_matrix(interactions, edge_weight)
        if rows.shape[1] > (count := self._matrix.shape[1]):
            raise ValueError(
                f"interactions has {rows.shape[1]} items, but {count} are known; drop the others."
            )
        rows.resize(rows.shape[0], count)
        return self._top(np.arange(rows.shape[0]), rows, self._filter, top)

    def evaluate(self, found: Recommendations, test: Any) -> Quality:
        """Returns how well lists from `recommend` found the pairs in a matrix or an `edge_index`.

        A pair that the user already has is left out, and an unknown item counts as missed.
        """
        wanted, _ = _as_matrix(test, bipartite=self._bipartite)
        known = self._matrix.copy()
        known.data[:] = 1
        for matrix in (wanted, known):
            matrix.resize(np.maximum(wanted.shape, known.shape))
        return quality(found.items, (wanted.sign() > known)[found.users])

    def _top(
        self, users: np.ndarray, rows: csr_array, filter: ItemFilter, top: int
    ) -> Recommendations:
        top = whole_number("top", top, 1)
        return Recommendations(users, *recommend(self._graph, rows, filter, top, self._progress))


def _as_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


class _Pairs(NamedTuple):
    """Holds interactions as they are listed, and the numbers of users and items."""

    users: np.ndarray
    items: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None
    shape: tuple[int, int]


def _as_matrix(
    given: Any,
    weights: Any = None,
    times: Any = None,
    shape: tuple[int, int] | None = None,
    bipartite: bool = True,
) -> tuple[csr_array, np.ndarray | None]:
    """Returns the distinct pairs with their total weights, and the first time of each."""
    pairs = _checked_pairs(given, weights, times, shape, bipartite)
    if not bipartite:
        pairs = _both_ways(pairs)
    matrix = csr_array((pairs.weights, (pairs.users, pairs.items)), pairs.shape)
    if not bipartite:
        matrix.data = np.maximum(matrix.data.real, matrix.data.imag)
    return matrix, _first_times(pairs)


def _checked_pairs(
    given: Any, weights: Any, times: Any, shape: tuple[int, int] | None, bipartite: bool
) -> _Pairs:
    if is_sparse(given):
        if any(other is not None for other in (weights, times, shape)):
            raise ValueError("edge_weight, times and shape are for an edge_index; omit them.")
        users, items, weights, shape = sparse_entries("interactions", given)
        if (weights < 0).any():
            raise ValueError("interactions holds a negative weight; drop such pairs, or use 0.")
    else:
        users, items, weights, *_ = read_edges(given, weights)
    users, items = users.astype(np.int64), items.astype(np.int64)
    weights = np.ones(len(users)) if weights is None else _as_array(weights).astype(np.float64)
    least = int(users.max(initial=-1)) + 1, int(items.max(initial=-1)) + 1
    if shape is None:
        shape = least if bipartite else (max(least), max(least))
    rows, columns = (whole_number("shape", *pair) for pair in zip(shape, least, strict=True))
    if times is not None:
        times = _as_array(times)
        if times.shape != users.shape or times.dtype.kind not in "iufM":
            raise ValueError(f"times must hold a number or a date for each of {len(users)} pairs.")
        times = np.where(np.isnan(times), -np.inf, times.astype(np.float64))
    if not bipartite and rows != columns:
        raise ValueError(f"with bipartite=False the shape must be square, but it is {shape}.")
    return _Pairs(users, items, weights, times, (rows, columns))


def _both_ways(pairs: _Pairs) -> _Pairs:
    """Adds each link's reverse with an imaginary weight, so that the directions add up apart.

    Each node also gets itself at weight 0, and so is never suggested to itself.
    """
    users, items, weights, times, (count, _) = pairs
    nodes, zeros = np.arange(count), np.zeros(count)
    weights = weights * (users != items)
    return pairs._replace(
        users=np.r_[users, items, nodes],
        items=np.r_[items, users, nodes],
        weights=np.r_[weights, 1j * weights, zeros],
        times=None if times is None else np.r_[times, times, zeros],
    )


def _first_times(pairs: _Pairs) -> np.ndarray | None:
    """Returns the first time of each distinct pair, in the order of a CSR matrix's entries."""
    if pairs.times is None:
        return None
    places = pairs.users * pairs.shape[1] + pairs.items
    order = np.lexsort((pairs.times, places))
    is_first = np.diff(places[order], prepend=-1) > 0
    return pairs.times[order][is_first]
