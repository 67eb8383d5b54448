"""Chooses an item filter on interactions that are held out."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.optimize
import torch
from scipy.sparse import csr_array
from torch import Tensor

from dfnets.recommend._item_filter import WEIGHTINGS, ItemFilter
from dfnets.recommend._scoring import (
    ItemGraph,
    Layout,
    Quality,
    bar_options,
    find_hits,
    quality,
    recommend,
)

_FEWEST_USERS = 50  # with items to hold out; a choice on fewer would follow chance
_HELD_SHARE, _MOST_HELD = 0.2, 20  # of a user's items
_SEARCH_USERS, _FIT_USERS, _CHECK_USERS = 1536, 3072, 2048
_SEARCH_DEGREE, _DEGREE = 2, 8
_STEP, _HIGHEST_EXPONENT = 0.25, 1.5
_SHORTLIST = 128
_CUTOFF = 20  # the length of the lists that a filter is chosen for
_LONGEST_VALIDATED = 100
_SOFTNESS = 0.15  # of a comparison of two scores, in deviations of the user's shortlist


class Validation(NamedTuple):
    """Holds how well the `top` items of the filter and the most popular ones found held-out items.

    `is_chosen` is False if too few users had any, so that the filter is the default one.
    """

    top: int
    filtered: Quality
    popular: Quality
    is_chosen: bool


def hold_out(
    matrix: csr_array, times: np.ndarray | None, bipartite: bool, seed: int
) -> tuple[csr_array, csr_array, np.ndarray]:
    """Returns the kept interactions, the held ones, and the users of those in a random order.

    Only a sample of users lose any, so that a large graph stays nearly whole. `times` has one for
    each entry. With those, a user's latest items are held, and items of one time stay together.
    """
    if times is not None and len(np.unique(times[matrix.data > 0])) < 2:
        times = None  # they tell no order
    random, entries = np.random.default_rng(seed), matrix.tocoo()
    counts = np.bincount(entries.row[entries.data > 0], minlength=matrix.shape[0])
    users = random.permutation(np.flatnonzero(counts > 1))[: _FIT_USERS + _CHECK_USERS]
    own = random.permutation(np.flatnonzero(np.isin(entries.row, users) & (entries.data > 0)))
    within_user = [] if times is None else [-times[own]]
    own = own[np.lexsort([*within_user, entries.row[own]])]
    rows = entries.row[own]
    quotas = (_HELD_SHARE * counts[rows]).round().clip(1, _MOST_HELD)
    firsts = np.searchsorted(rows, rows)
    is_taken = np.arange(len(own)) - firsts < quotas
    if times is not None and len(own):
        # Rows of one time, such as the lines of an order, would give each other away.
        latest_first = times[own]
        cutoffs = latest_first[firsts + quotas.astype(int) - 1]
        earliest = latest_first[np.searchsorted(rows, rows, "right") - 1]
        is_taken = (latest_first >= cutoffs) & (latest_first > earliest)
    held = own[is_taken]
    if not bipartite:  # a link goes in both directions, so its one end must not be the other's last
        held = held[counts[entries.col[held]] > 1]
    is_held = np.zeros(matrix.nnz, bool)
    is_held[held] = True
    wanted = _entries(matrix, is_held)
    if not bipartite and len(held):
        is_held |= wanted[entries.col, entries.row] > 0
    return _entries(matrix, ~is_held), wanted, users[np.diff(wanted.indptr)[users] > 0]


def _entries(matrix: csr_array, chosen: np.ndarray) -> csr_array:
    offsets = np.concatenate([[0], chosen.cumsum()])[matrix.indptr].astype(matrix.indptr.dtype)
    return csr_array((matrix.data[chosen], matrix.indices[chosen], offsets), matrix.shape)


def choose(
    matrix: csr_array,
    times: np.ndarray | None,
    layout: Layout,
    top: int,
    seed: int,
    progress: bool,
) -> tuple[ItemFilter, Validation | None]:
    """Searches the weighting and the exponents with a short filter, and then fits a long one."""
    kept, wanted, users = hold_out(matrix, times, layout.bipartite, seed)
    if not len(users) or not kept.data.any():
        return ItemFilter(), None
    is_chosen, short = len(users) >= _FEWEST_USERS, ItemFilter()
    if is_chosen:
        short = _search(kept, wanted, users[:_SEARCH_USERS], layout, progress)
    graph, candidates = ItemGraph(kept, short, layout), [short]
    if is_chosen:
        some = users[:_FIT_USERS]
        candidates.append(_fit(graph, kept[some], wanted[some], short, _DEGREE).filter)
    popular = replace(short, coefficients=(), popularity_exponent=ItemFilter.popularity_exponent)
    candidates.append(popular)

    # A fit saw only shortlists, so all items are ranked here, for other users if there are enough.
    rows, wanted = kept[users[-_CHECK_USERS:]], wanted[users[-_CHECK_USERS:]]
    top = min(top, _LONGEST_VALIDATED)
    lists = [recommend(graph, rows, filter, max(top, _CUTOFF))[0] for filter in candidates]
    merits = [quality(items[:, :_CUTOFF], wanted).ndcg for items in lists]
    winner = int(np.argmax(merits)) if is_chosen else 0
    found, baseline = (quality(items[:, :top], wanted) for items in (lists[winner], lists[-1]))
    return candidates[winner], Validation(top, found, baseline, is_chosen)


class _Fitted(NamedTuple):
    """Holds a filter, and the smooth Recall that it reaches."""

    merit: float
    filter: ItemFilter


def _search(
    kept: csr_array, wanted: csr_array, users: np.ndarray, layout: Layout, progress: bool
) -> ItemFilter:
    """Picks the weighting, moves each exponent while that helps, and returns the short filter."""
    from tqdm import tqdm

    tried: dict[ItemFilter, _Fitted] = {}

    def merit(start: ItemFilter) -> float:
        if start not in tried:
            graph = ItemGraph(kept, start, layout)
            tried[start] = _fit(graph, kept[users], wanted[users], start, _SEARCH_DEGREE)
            bar.update()
        return tried[start].merit

    best = ItemFilter()
    has_weights = len(np.unique(kept.data[kept.data > 0])) > 1
    exponents = ("user_exponent", "item_exponent") if layout.bipartite else ("item_exponent",)
    with tqdm(desc="Choosing", unit=" filters", **bar_options(progress)) as bar:
        if has_weights:
            best = max((ItemFilter(weighting=weighting) for weighting in WEIGHTINGS), key=merit)
        for name, step in itertools.product(exponents, (-_STEP, _STEP)):
            while 0 <= (value := getattr(best, name) + step) <= _HIGHEST_EXPONENT:
                moved = replace(best, **{name: value})
                if merit(moved) <= merit(best):
                    break
                best = moved
    return tried[best].filter


@torch.inference_mode(False)
@torch.enable_grad()
def _fit(
    graph: ItemGraph, rows: csr_array, wanted: csr_array, start: ItemFilter, degree: int
) -> _Fitted:
    """Returns a smooth Recall, and the response and popularity exponent that maximise it.

    It ranks only the items that `start` puts on each user's shortlist.
    """
    parts = [graph.shortlist(block, start, _SHORTLIST, degree) for block in graph.blocks(rows)]
    items, degrees, terms = (torch.cat(each).cpu() for each in zip(*parts, strict=True))
    users, hits = torch.from_numpy(find_hits(items.numpy(), wanted)).nonzero().T
    shares = torch.from_numpy(1 / np.diff(wanted.indptr) / len(items)).float()[users]
    logs, reach = degrees.log(), min(_CUTOFF, max(2, rows.shape[1] / 20))

    # The powers are nearly parallel, so the search runs in an orthogonal basis of them.
    terms = terms.double() / terms.abs().amax((1, 2), keepdim=True).clamp_min(1e-30)
    spread, axes = torch.linalg.eigh(terms.flatten(0, 1).T @ terms.flatten(0, 1) / items.numel())
    if not len(users) or not spread[-1] > 0:
        return _Fitted(0.0, start)
    basis = axes / (spread + 1e-9 * spread[-1]).sqrt()  # the floor bounds float32's cancellation
    terms = (terms @ basis).float()

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        free = torch.tensor(point, dtype=torch.float32, requires_grad=True)
        scores = (terms @ free[1:]) * (free[0] * logs).exp()
        scores = scores / (_SOFTNESS * (scores.var(1, keepdim=True) + 1e-12).sqrt())
        own = scores.index_select(0, users)
        ranks = torch.sigmoid(own - own.gather(1, hits[:, None])).sum(1)
        value: Tensor = -(shares / (1 + (ranks / reach) ** 2)).sum().log()
        return value.item(), torch.autograd.grad(value, free)[0].double().numpy()

    first = np.linalg.solve(basis, np.pad(start.coefficients, (0, degree))[:degree])
    found = scipy.optimize.minimize(
        loss,
        np.array([start.popularity_exponent, *first / np.linalg.norm(first)]),
        jac=True,
        method="SLSQP",
        bounds=[(-1, 1)] + [(None, None)] * degree,
        options={"maxiter": 30, "ftol": 1e-5},
    )
    response = basis.numpy() @ found.x[1:]
    response /= abs(np.polyval([*response[::-1], 0], np.linspace(0, 1, 101))).max()
    fitted = replace(start, coefficients=tuple(response), popularity_exponent=found.x[0])
    return _Fitted(float(np.exp(-found.fun)), fitted)
