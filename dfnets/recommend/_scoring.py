"""Runs an item filter on blocks of users, keeps each user's top items, and measures those."""

from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import block_array, csr_array
from torch import Tensor

from dfnets._dispatch import route
from dfnets.graph import Adjacency, fast_order
from dfnets.ops import launch_spmm, spmm
from dfnets.recommend._item_filter import WEIGHTINGS, ItemFilter

_BLOCK = 64  # users; narrower blocks pay more for the indices, and wider ones leave the cache
_GROUP = 32  # items of which `top_items` first takes the maximum
_POWER_STEPS = 20
_LEAST_DEGREE = 1e-6  # of the mean weight, which keeps the degrees' powers within float32
_TIE_BREAK = 1e-30  # times an item's number of users; it orders the items that no hop reaches


class Quality(NamedTuple):
    """Holds the mean Recall and NDCG over the `users` who have items to find."""

    recall: float
    ndcg: float
    users: int


class Recommendations(NamedTuple):
    """Holds each user's top items, the best first.

    Attributes:
        users: `[n]` rows of the matrix that was scored.
        items: `[n, top]` columns. A list that runs out of new items ends in -1.
        scores: `[n, top]`, with -inf for those. They compare one user's items, and no more.
    """

    users: np.ndarray
    items: np.ndarray
    scores: np.ndarray


def find_hits(items: np.ndarray, wanted: csr_array) -> np.ndarray:
    """Tells which of each row's `items` are entries of that row of `wanted`."""
    rows = np.arange(len(items)).repeat(items.shape[1])
    return (wanted[rows, items.flatten()] > 0).reshape(items.shape) & (items >= 0)


def quality(items: np.ndarray, wanted: csr_array) -> Quality:
    counts = np.diff(wanted.indptr)
    if not (has_any := counts > 0).any():
        raise ValueError("none of these users has a test pair that is new; check the test's ids.")
    hits = find_hits(items, wanted)[has_any]
    counts, gains = counts[has_any], 1 / np.log2(np.arange(items.shape[1]) + 2)
    ideal = gains.cumsum()[counts.clip(max=len(gains)) - 1]
    recall, ndcg = (hits.sum(1) / counts).mean(), (hits @ gains / ideal).mean()
    return Quality(float(recall), float(ndcg), len(counts))


def top_items(scores: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """Returns `scores.T.topk(top)` for `[items, users]` scores, at a fraction of its cost.

    The top items all lie in the `top` groups that have the highest maxima.
    """
    (count, width), groups = scores.shape, len(scores) // _GROUP
    if groups < 2 * top:
        return scores.T.topk(top)
    # A group takes every so many items, since good items are often neighbours.
    maxima = scores[: groups * _GROUP].view(_GROUP, groups, width).amax(0)
    best = maxima.T.topk(top, sorted=False).indices
    members = best[:, :, None] + groups * torch.arange(_GROUP, device=scores.device)
    rest = torch.arange(groups * _GROUP, count, device=scores.device).expand(width, -1)
    candidates = torch.cat([members.flatten(1), rest], 1)
    values, places = scores.T.gather(1, candidates).topk(top)
    return values, candidates.gather(1, places)


class Block(NamedTuple):
    """Holds some users' signals as the entries of an `[items, width]` matrix."""

    places: Tensor  # in the flattened matrix
    values: Tensor
    room: Callable[..., Tensor]  # gives such a matrix to work in, and the same one for the same use


class Layout(NamedTuple):
    """Says where a filter runs, and in which order the users and the items lie in memory there."""

    bipartite: bool
    device: torch.device
    users: np.ndarray
    items: np.ndarray

    @staticmethod
    def of(matrix: csr_array, bipartite: bool, device: torch.device) -> "Layout":
        if not bipartite:
            order = fast_order(matrix)
            return Layout(False, device, order, order)
        order = fast_order(block_array([[None, matrix], [matrix.T, None]], format="csr"))
        is_user = order < matrix.shape[0]
        return Layout(True, device, order[is_user], order[~is_user] - matrix.shape[0])


class ItemGraph:
    """Holds the interactions as a filter's exponents and weighting normalise them.

    It keeps the symmetric form S = U^(-user_exponent / 2) W D^(-item_exponent / 2), so that a hop
    is a product with S and one with its transpose, between two scalings of the items. Only its
    private parts are in the layout's order.
    """

    def __init__(self, matrix: csr_array, filter: ItemFilter, layout: Layout) -> None:
        self._weigh, self._device = WEIGHTINGS[filter.weighting], layout.device
        self._items = torch.from_numpy(layout.items).to(layout.device, torch.int64)
        self._place_of = layout.items.argsort()
        scaled = matrix[layout.users][:, layout.items]
        weights = self._weigh(scaled.data)
        self._unit = weights[weights > 0].mean()
        scaled.data = weights / self._unit
        of_users, of_items = (scaled.sum(axis).clip(_LEAST_DEGREE) for axis in (1, 0))
        exponent = filter.user_exponent if layout.bipartite else filter.item_exponent
        self._scale_in = of_items ** (-filter.item_exponent / 2)
        scaled.data *= (of_users ** (-exponent / 2)).repeat(np.diff(scaled.indptr))
        scaled.data *= self._scale_in[scaled.indices]
        scaled.data = (scaled.data / largest_singular_value(scaled)).astype(np.float32)
        forward = Adjacency.from_scipy(scaled, symmetric=not layout.bipartite).to(layout.device)
        self._factors = [forward, forward.transposed()] if layout.bipartite else [forward]
        self._scale_out, self._degrees = self._tensor(1 / self._scale_in), self._tensor(of_items)
        users_of_items = np.bincount(scaled.indices, weights > 0, matrix.shape[1])
        self._popularity = self._tensor(users_of_items)[:, None]

    def blocks(self, rows: csr_array) -> Iterator[Block]:
        """Yields the rows a few at a time. The blocks share their room, so use each in its turn."""

        @cache  # fresh memory would cost a third as much as the hop that fills it
        def room(width: int, use: Hashable, count: int = len(self._items)) -> Tensor:
            return self._degrees.new_empty(count, width)

        for first in range(0, rows.shape[0], _BLOCK):
            offsets = rows.indptr[first : first + _BLOCK + 1]
            entries, width = slice(offsets[0], offsets[-1]), len(offsets) - 1
            items = self._place_of[rows.indices[entries]]
            places = torch.from_numpy(items * width + np.arange(width).repeat(np.diff(offsets)))
            values = self._weigh(rows.data[entries]) / self._unit * self._scale_in[items]
            yield Block(places.to(self._device), self._tensor(values), partial(room, width))

    def top(self, block: Block, filter: ItemFilter, top: int) -> tuple[Tensor, Tensor]:
        """Returns the scores and the numbers of each user's best new items."""
        total = block.room(0).zero_()
        # Horner's rule adds only sparse terms. Two factors can share one room, and spare the cache.
        rooms = cycle([1, 0] if len(self._factors) == 1 else [0])
        for coefficient in reversed(filter.coefficients):
            total.view(-1).index_add_(0, block.places, block.values, alpha=coefficient)
            total = self._hop(total, block, next(rooms))
        scores, places = self._top_of(total, block, filter, top)
        return scores, self._items[places]

    def shortlist(
        self, block: Block, filter: ItemFilter, top: int, degree: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the filter's top items, their degrees, and M w up to M^degree w at them.

        The last, `[n, top, degree]`, is the bank from which any other response can be scored.
        """
        powers, total = [block.room(0).zero_()], block.room("total").zero_()
        powers[0].view(-1).index_add_(0, block.places, block.values)
        for coefficient in filter.coefficients:
            powers.append(self._hop(powers[-1], block, len(powers)))
            total.add_(powers[-1], alpha=coefficient)
        scores, places = self._top_of(total, block, filter, top)
        terms, last = [power.T.gather(1, places) for power in powers[1:]], powers[-1]
        for step in range(degree - len(terms)):
            last = self._hop(last, block, step % 2)
            terms.append(last.T.gather(1, places))
        scale = self._scale_out[places] * (scores > -torch.inf)
        return self._items[places], self._degrees[places], torch.stack(terms, 2) * scale[:, :, None]

    def _top_of(
        self, total: Tensor, block: Block, filter: ItemFilter, top: int
    ) -> tuple[Tensor, Tensor]:
        scale = self._scale_out * self._degrees**filter.popularity_exponent
        least = self._popularity * (_TIE_BREAK if filter.coefficients else 1)
        total.mul_(scale[:, None]).add_(least)
        total.view(-1).index_fill_(0, block.places, -torch.inf)
        scores, places = top_items(total, min(top, len(total)))
        return scores.masked_fill(scores == _TIE_BREAK * self._popularity[places, 0], 0), places

    def _hop(self, x: Tensor, block: Block, use: int) -> Tensor:
        """Works in the room for that use. With a single factor, `x` must lie in another."""
        is_direct = route(x, on_gpu=True) == "direct"
        for factor in self._factors:
            is_last = factor is self._factors[-1]
            out = block.room(use) if is_last else block.room("users", factor.shape[0])
            x = launch_spmm(factor, x, out=out) if is_direct else spmm(factor, x)
        return x

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.astype(np.float32)).to(self._device)


def largest_singular_value(matrix: csr_array) -> float:
    """Estimates it by power iteration, from a start that is near the leading vector.

    A saved filter's coefficients hold for this very estimate, so a better one would change its
    scores.
    """
    vector = np.sqrt(matrix.sum(0))
    for _ in range(_POWER_STEPS):
        vector = matrix.T @ (matrix @ (vector / np.sqrt(np.square(vector).sum())))
    return float(np.square(vector).sum() ** 0.25)


def recommend(
    graph: ItemGraph, rows: csr_array, filter: ItemFilter, top: int, progress: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the top items and their scores for the users who have these rows."""
    from tqdm import tqdm

    shape, done = (rows.shape[0], min(top, rows.shape[1])), 0
    items, scores = np.empty(shape, np.int64), np.empty(shape, np.float32)
    with tqdm(desc="Scoring", total=shape[0], unit=" users", **bar_options(progress)) as bar:
        for block in graph.blocks(rows):
            best_scores, best_items = graph.top(block, filter, top)
            part = slice(done, done + len(best_items))
            scores[part], items[part] = best_scores.cpu().numpy(), best_items.cpu().numpy()
            done = part.stop
            bar.update(len(best_items))
    if not (scores < np.inf).all():
        raise FloatingPointError("the scores overflow; scale the weights or the coefficients down.")
    items[scores == -np.inf] = -1
    return items, scores


def bar_options(progress: bool) -> dict[str, Any]:
    """Only a run that takes a while shows a bar, and it writes seldom enough for a log."""
    return {"disable": not progress, "delay": 2, "mininterval": 1, "leave": False}
