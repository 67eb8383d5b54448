"""Splits from a user's file or drawn at random, and their checks."""

import itertools
import os
from collections.abc import Sequence

import numpy as np

from dfnets._checks import non_negative
from dfnets.data._dataset import DrawnSplit, Split, is_labelled
from dfnets.io import read_npz


def read_split(path: str | os.PathLike[str], num_nodes: int, which: int = 0) -> Split:
    """Reads an `.npz` with `train_idx`, `val_idx` and `test_idx`, or `train_mask` and so on."""
    return split_from_arrays(str(path), read_npz(path), num_nodes, which)


def has_split(arrays: dict[str, np.ndarray]) -> bool:
    return bool({"train_idx", "train_mask", "train_masks"} & arrays.keys())


def split_from_arrays(
    origin: str,
    arrays: dict[str, np.ndarray],
    num_nodes: int,
    which: int = 0,
    *,
    whole: bool = True,
) -> Split:
    """Finds a split in named arrays.

    `which` picks one of several masks. Unless `whole`, a part that is missing is empty.
    """
    parts = []
    for part in Split._fields:
        indices = arrays.get(f"{part}_idx")
        mask = arrays.get(f"{part}_mask", arrays.get(f"{part}_masks"))
        if indices is not None:
            parts.append(_checked_indices(origin, f"{part}_idx", indices))
        elif mask is not None:
            parts.append(np.flatnonzero(one_mask(origin, f"{part}_mask", mask, num_nodes, which)))
        elif whole:
            raise ValueError(f"{origin} has neither {part}_idx nor {part}_mask; add one of them.")
        else:
            parts.append(np.empty(0, np.int64))
    return Split(*parts)


def _checked_indices(origin: str, name: str, indices: np.ndarray) -> np.ndarray:
    are_integers = indices.dtype.kind in "iu" or not indices.size
    if indices.ndim != 1 or not are_integers:
        raise ValueError(f"{origin}: {name} must be a list of integers; save it as one.")
    return indices.astype(np.int64)


def one_mask(origin: str, name: str, mask: np.ndarray, num_nodes: int, which: int) -> np.ndarray:
    """Returns `[N]` booleans. `which` picks one of several masks, as rows or as columns."""
    if mask.ndim == 2:
        masks = mask if mask.shape[1] == num_nodes else mask.T
        if which >= len(masks):
            raise ValueError(f"{origin} has {len(masks)} splits; set split_seed below that.")
        mask = masks[which]
    if mask.shape != (num_nodes,) or not np.isin(mask, (0, 1)).all():
        raise ValueError(f"{origin}: {name} must be {num_nodes} booleans, one per node.")
    return mask.astype(bool)


def check_shares(shares: Sequence[float]) -> list[float]:
    values = [non_negative("each of split_shares", share) for share in shares]
    if len(values) != 3 or 0 in values[:2] or abs(sum(values) - 1) > 1e-6:
        raise ValueError(
            f"split_shares must be those of train, val and test, the first two above 0, and add up "
            f"to 1, but they are {list(shares)}."
        )
    return values


def draw_stratified(
    nodes: np.ndarray, labels: np.ndarray, shares: Sequence[float], seed: int
) -> Split:
    """Splits each stratum by the shares. A tiny one serves train first, then val, then test."""
    shuffled = np.random.default_rng(seed).permutation(nodes)
    strata = _strata(labels[shuffled])
    strata = strata.astype(np.min_scalar_type(strata.max(initial=0)))  # small types sort faster
    order = np.argsort(strata, kind="stable")
    sizes = np.bincount(strata)
    sizes = sizes[sizes > 0]
    val, test = (np.maximum(np.rint(share * sizes), share > 0).astype(int) for share in shares[1:])
    val = np.minimum(val, np.maximum(sizes - 2, sizes > 1))
    test = np.minimum(test, sizes - 1 - val)
    counts = np.stack([sizes - val - test, val, test], 1)
    parts = np.repeat(np.tile(np.arange(3, dtype=np.int8), len(sizes)), counts.ravel())
    return Split(*(np.sort(shuffled[order[parts == part]]) for part in range(3)))


def cut_by_time(origin: str, times: np.ndarray, shares: Sequence[float]) -> Split:
    """The earliest nodes train and the latest test. Those of one time stay in one part."""
    levels, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    tests = int(shares[2] > 0)
    if len(levels) < 2 + tests:
        raise ValueError(
            f"{origin} has {len(levels)} different times among the labelled nodes, and split_by "
            f"needs {2 + tests}; choose another column."
        )
    reached = counts.cumsum() / counts.sum()
    first = min(abs(reached - shares[0]).argmin(), len(levels) - 2 - tests)
    second = np.clip(abs(reached - 1 + shares[2]).argmin(), first + 1, len(levels) - 1 - tests)
    bounds = itertools.pairwise([-np.inf, levels[first], levels[second], np.inf])
    return DrawnSplit(*(np.flatnonzero((low < times) & (times <= high)) for low, high in bounds))


def _strata(labels: np.ndarray) -> np.ndarray:
    """Returns each node's class, its rarest label, or the decile of its first target."""
    if labels.ndim == 1:
        return labels
    if np.isin(labels, (0, 1)).all():
        return np.where(labels > 0, labels.sum(0), np.inf).argmin(1)
    ranks = labels[:, 0].argsort(kind="stable").argsort()
    return ranks * min(10, max(1, len(labels) // 10)) // len(labels)


def complete_split(
    given: Split | None, labels: np.ndarray, shares: Sequence[float], seed: int, notes: list[str]
) -> Split:
    """Draws a split if none is given. A given one loses its unlabelled nodes, and gains a val."""
    labelled = is_labelled(labels)
    if given is None:
        notes.append(f"the split is stratified, drawn from seed {seed}")
        return DrawnSplit(*draw_stratified(np.flatnonzero(labelled), labels, shares, seed))
    if not all(((nodes >= 0) & (nodes < len(labels))).all() for nodes in given):
        return given  # for check_split to refuse
    split = Split(*(nodes[labelled[nodes]] for nodes in given))
    if dropped := sum(map(len, given)) - sum(map(len, split)):
        notes.append(f"{dropped:,} nodes of the split have no label, and are left out of it")
    if len(split.train) and not len(split.val):
        notes.append("the split has no val nodes, so those are drawn from its train nodes")
        share = shares[1] / (shares[0] + shares[1])
        train, val, _ = draw_stratified(split.train, labels, (1 - share, share, 0), seed)
        return Split(train, val, split.test)
    return split


def draw_evenly(nodes: np.ndarray, labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Draws `count` of `nodes` at random, with the classes taking turns."""
    shuffled = np.random.default_rng(seed).permutation(nodes)
    turns = np.empty(len(nodes), np.int64)
    for label in np.unique(labels[nodes]):
        members = labels[shuffled] == label
        turns[members] = np.arange(members.sum())
    return np.sort(shuffled[np.argsort(turns, kind="stable")[:count]])


def check_split(origin: str, split: Split, labelled: np.ndarray, *, trains: bool = True) -> None:
    """Refuses a split whose parts overlap or lack labels, or are empty if it `trains` a model."""
    parts = split._asdict()
    for name, nodes in parts.items():
        if len(nodes) == 0 and name != "test" and trains:
            raise ValueError(f"{origin} has no {name} node; give it at least one labelled node.")
        outside = nodes[(nodes < 0) | (nodes >= len(labelled))]
        if len(outside):
            raise ValueError(
                f"{origin}: {name} node {outside[0]} does not exist; the nodes are numbered from 0 "
                f"to {len(labelled) - 1}."
            )
        if not labelled[nodes].all():
            node = nodes[~labelled[nodes]][0]
            raise ValueError(f"{origin}: {name} node {node} has no label; leave it out.")
        if (counts := np.bincount(nodes.astype(np.int64))).max(initial=0) > 1:
            node = counts.argmax()
            raise ValueError(f"{origin}: {name} node {node} is listed twice; list it once.")
    for first, second in itertools.combinations(parts, 2):
        if len(shared := np.intersect1d(parts[first], parts[second], assume_unique=True)):
            raise ValueError(
                f"{origin}: node {shared[0]} is in both {first} and {second}; keep it in one."
            )
