"""Finds a feature column that gives the label away."""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.stats

_FEWEST_NODES = 12
_MOST_NODES = 20_000
_MOST_ERRORS = 0.02  # as a share of those of always naming the commonest class


def gives_away(block: Any, labels: np.ndarray, nodes: np.ndarray) -> bool:
    """Whether one encoded column of numbers or categories all but fixes a label of `nodes`."""
    nodes = nodes[:: 1 + len(nodes) // _MOST_NODES]
    if len(nodes) < _FEWEST_NODES:
        return False
    is_category = scipy.sparse.issparse(block)
    values = (block @ np.arange(1, block.shape[1] + 1) if is_category else block[:, 0])[nodes]
    groups = np.unique(values, return_inverse=True)[1]
    if groups.max() == 0:
        return False
    targets = labels[nodes].reshape(len(nodes), -1).T
    return any(_fixes(groups, is_category, target, labels.ndim == 1) for target in targets[:50])


def _fixes(groups: np.ndarray, is_category: bool, target: np.ndarray, is_class: bool) -> bool:
    classes = np.unique(target, return_inverse=True)[1]
    if classes.max() > 1 and not is_class:
        return not is_category and abs(scipy.stats.spearmanr(groups, target)[0]) > 0.999
    misses = len(classes) - np.bincount(classes).max()
    if 3 * groups.max() < len(groups):
        pairs = scipy.sparse.csr_array((np.ones(len(groups)), (groups, classes)))
        errors = len(groups) - pairs.max(axis=1).sum()
    else:  # each class would be one run of the sorted values
        changes = np.count_nonzero(np.diff(classes[groups.argsort()]))
        errors = misses if is_category else changes - classes.max()
    return misses >= 3 and errors <= _MOST_ERRORS * misses
