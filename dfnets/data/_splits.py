"""Splits from a user's file or drawn at random, and their checks."""

import itertools
import os

import numpy as np

from dfnets.data._dataset import Split
from dfnets.data._npz import read_npz


def read_split(path: str | os.PathLike[str], num_nodes: int) -> Split:
    """An `.npz` with `train_idx`, `val_idx` and `test_idx`, or with `train_mask` and so on."""
    arrays, parts = read_npz(path), []
    for part in Split._fields:
        indices, mask = arrays.get(f"{part}_idx"), arrays.get(f"{part}_mask")
        if indices is not None:
            if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
                raise ValueError(f"{path}: {part}_idx must be a list of integers; save it as one.")
            parts.append(indices.astype(np.int64))
        elif mask is None:
            raise ValueError(f"{path} has neither {part}_idx nor {part}_mask; add one of them.")
        elif mask.shape != (num_nodes,) or not np.isin(mask, (0, 1)).all():
            raise ValueError(f"{path}: {part}_mask must be {num_nodes} booleans, one per node.")
        else:
            parts.append(np.flatnonzero(mask))
    return Split(*parts)


def draw_evenly(nodes: np.ndarray, labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`count` of `nodes` at random, with the classes taking turns."""
    shuffled = np.random.default_rng(seed).permutation(nodes)
    turns = np.empty(len(nodes), np.int64)
    for label in np.unique(labels[nodes]):
        members = labels[shuffled] == label
        turns[members] = np.arange(members.sum())
    return np.sort(shuffled[np.argsort(turns, kind="stable")[:count]])


def check_split(origin: str, split: Split, labelled: np.ndarray) -> None:
    """`labelled` has a boolean for each node. `origin` is named in the errors."""
    parts = split._asdict()
    for name, nodes in parts.items():
        if len(nodes) == 0 and name != "test":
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
        distinct, counts = np.unique(nodes, return_counts=True)
        if (counts > 1).any():
            node = distinct[counts > 1][0]
            raise ValueError(f"{origin}: {name} node {node} is listed twice; list it once.")
    for first, second in itertools.combinations(parts, 2):
        if len(shared := np.intersect1d(parts[first], parts[second])):
            raise ValueError(
                f"{origin}: node {shared[0]} is in both {first} and {second}; keep it in one."
            )
