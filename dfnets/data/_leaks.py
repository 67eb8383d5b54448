"""Finds features that give the label away, or a held-out edge: copies, and weaker signs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.stats

from dfnets.data._dataset import Split
from dfnets.data._graph_parts import EdgesPart
from dfnets.data._parts import CategoryPart, MatrixPart, NumberPart, Part, ScaledPart, TextPart
from dfnets.data._scaling import dense
from dfnets.graph import distinct_edges, read_edges
from dfnets.io import ReadContext

_MOST_NODES, _FEWEST_NODES = 20_000, 12
_MOST_TARGETS = 50
_FEWEST_OTHERS = 8  # nodes outside the commonest class; fewer may agree with a column by chance
_NEARLY = 0.15  # of a class, wrongly marked or missed
_SCREENED_NODES = 400
_COPY_OF_DEGREES, _LIKE_DEGREES = 0.995, 0.95  # rank correlations; PageRank has the second
_FEWEST_DEGREES = 4  # different ones; fewer may only tell kinds of nodes apart


class Leak(NamedTuple):
    """Names a feature that gives the label away, and the user's `column` that it was made from."""

    feature: str
    column: str
    is_copy: bool


def find_leaks(
    parts: Sequence[Part], blocks: list[Any], labels: np.ndarray, split: Split
) -> Iterator[Leak]:
    """Judges each part's block of features by the labels of the train and val nodes."""
    nodes = np.r_[split.train, split.val]
    nodes = _sample(nodes[nodes < len(labels)])  # a split that is out of range is refused later
    if len(nodes) < _FEWEST_NODES:
        return
    for part, block in zip(parts, blocks, strict=True):
        if isinstance(part, TextPart):
            yield from _in_text(part, block, labels, nodes)
        elif isinstance(part, CategoryPart):
            yield from _in_categories(part, block, labels, nodes)
        elif isinstance(part, ScaledPart):
            yield from _in_numbers(part, block, labels, nodes)
        elif isinstance(part, MatrixPart):
            yield from _in_matrix(part, block, labels, nodes)
        elif isinstance(part, EdgesPart):
            yield from _in_summaries(part, block, labels, nodes)


def report_leak(leak: Leak, remedy: str, context: ReadContext, *, trains: bool) -> None:
    """Refuses to train on a copy of the label, and warns of anything less."""
    if leak.is_copy and trains:
        raise ValueError(f"{leak.feature!r} gives the label away, being a copy of it; {remedy}.")
    how = "being a copy of it, so fit will refuse" if leak.is_copy else "or nearly"
    context.warn(f"{leak.feature!r} gives the label away, {how}; {remedy}")


def find_degrees(
    parts: Sequence[Part], blocks: list[Any], edge_index: np.ndarray, weights: np.ndarray | None
) -> list[Leak]:
    """Finds the columns of numbers that follow the nodes' degrees.

    Less the degree in training, such a column says how many of a node's edges are held out.
    """
    numeric = [
        (part, block.tocsr() if scipy.sparse.issparse(block) else block)
        for part, block in zip(parts, blocks, strict=True)
        if isinstance(part, NumberPart | MatrixPart)
    ]
    if not numeric:
        return []
    likeness: dict[str, float] = {}
    for degrees in _degrees(edge_index, weights, blocks[0].shape[0]):
        nodes = _sample(np.flatnonzero(degrees > 0))
        for part, block in numeric:
            for name, correlation in _rank_correlations(part, block, degrees, nodes):
                likeness[name] = max(correlation, likeness.get(name, 0))
    return [
        Leak(name, name, correlation > _COPY_OF_DEGREES)
        for name, correlation in likeness.items()
        if correlation > _LIKE_DEGREES
    ]


def report_degrees(leak: Leak, remedy: str, context: ReadContext) -> None:
    """Refuses a copy of the degrees, and warns of anything less."""
    if leak.is_copy:
        raise ValueError(
            f"{leak.feature!r} gives held-out edges away, being a copy of the degrees; {remedy}."
        )
    context.warn(
        f"{leak.feature!r} follows the degrees, and may give held-out edges away; {remedy}"
    )


def _degrees(
    edge_index: np.ndarray, weights: np.ndarray | None, count: int
) -> Iterator[np.ndarray]:
    """Yields each usual count of a node's edges: its neighbours, and its rows out, in and both."""
    high, low, _ = distinct_edges(read_edges(edge_index, None, count), directed=False)
    yield np.bincount(high, minlength=count) + np.bincount(low, minlength=count)
    for amounts in (None,) if weights is None else (None, weights):
        outgoing, incoming = (np.bincount(ends, amounts, count) for ends in edge_index)
        yield from (outgoing, incoming, outgoing + incoming)


def _rank_correlations(
    part: NumberPart | MatrixPart, block: Any, degrees: np.ndarray, nodes: np.ndarray
) -> Iterator[tuple[str, float]]:
    """Compares the degrees with a column, or with a matrix's likeliest columns."""
    nodes = _without_gaps(part, block, nodes) if isinstance(part, NumberPart) else nodes
    if len(nodes) < _FEWEST_NODES or len(np.unique(degrees[nodes])) < _FEWEST_DEGREES:
        return
    columns = [0] if isinstance(part, NumberPart) else _suspects(block, degrees[:, None], nodes)
    for column in columns:
        values = dense(block[:, [column]])[nodes, 0]
        ranks = _unit_ranks(np.c_[values, degrees[nodes]])
        yield part.column_names()[column], abs(float(ranks[:, 0] @ ranks[:, 1]))


def _sample(nodes: np.ndarray) -> np.ndarray:
    return nodes[:: 1 + len(nodes) // _MOST_NODES]


def _without_gaps(part: ScaledPart, block: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    return nodes[block[nodes, 1] == 0] if part.marks_gaps else nodes


def _in_text(part: TextPart, block: Any, labels: np.ndarray, nodes: np.ndarray) -> Iterator[Leak]:
    if _marks_a_class(block, labels, nodes):
        yield Leak(part.name, part.name, is_copy=False)


def _in_categories(
    part: CategoryPart, block: Any, labels: np.ndarray, nodes: np.ndarray
) -> Iterator[Leak]:
    codes = (block @ np.arange(1.0, part.width + 1))[nodes]  # 0 for a gap
    is_copy = _copies(codes[codes > 0], labels[nodes[codes > 0]], is_category=True)
    if is_copy or _gives_away(block, codes, labels, nodes, is_category=True):
        yield Leak(part.name, part.name, is_copy)


def _in_numbers(
    part: ScaledPart, block: np.ndarray, labels: np.ndarray, nodes: np.ndarray
) -> Iterator[Leak]:
    filled = _without_gaps(part, block, nodes)
    is_copy = _copies(block[filled, 0], labels[filled], is_category=False)
    if is_copy or _gives_away(block, block[nodes, 0], labels, nodes, is_category=False):
        yield Leak(part.name, part.name, is_copy)


def _in_matrix(
    part: MatrixPart, block: Any, labels: np.ndarray, nodes: np.ndarray
) -> Iterator[Leak]:
    block = block.tocsr() if scipy.sparse.issparse(block) else block
    for column in _suspects(block, labels, nodes):
        values = dense(block[:, [column]])[:, 0]
        # A gap has become 0, like the mean, and nothing marks it.
        filled = nodes[values[nodes] != 0] if np.mean(values[nodes] == 0) < 0.5 else nodes
        if any(_copies(values[some], labels[some], is_category=False) for some in (nodes, filled)):
            name = part.column_names()[column]
            yield Leak(name, name, is_copy=True)


def _suspects(block: Any, labels: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Returns the few columns of a wide matrix that correlate most with a target, on some nodes."""
    if labels.ndim == 1:  # a rare class must be among them
        classes = np.argsort(-np.bincount(labels[nodes]))[:_MOST_TARGETS]
        each = max(_SCREENED_NODES // len(classes), _FEWEST_OTHERS)
        some = np.concatenate([nodes[labels[nodes] == label][:each] for label in classes])
        targets = labels[some, None] == classes
    else:
        some = nodes[:: 1 + len(nodes) // _SCREENED_NODES]
        targets = labels[some, :_MOST_TARGETS]
    rows = block[some]
    [used] = np.nonzero(np.asarray(abs(rows).sum(0)).ravel() > 0)
    used = used[np.argsort(-np.asarray((rows[:, used] != 0).sum(0)).ravel())[:_MOST_NODES]]
    if not len(used):
        return used
    ranks, wanted = (_unit_ranks(values) for values in (dense(rows[:, used]), targets))
    explained = (ranks.T @ wanted) ** 2
    # The classes together explain a column that holds their numbers.
    explained = explained.sum(1) if labels.ndim == 1 else explained.max(1)
    best = np.argsort(-explained)[:5]
    return np.sort(used[best[explained[best] > 0.5]])


def _unit_ranks(values: np.ndarray) -> np.ndarray:
    ranks = scipy.stats.rankdata(values, axis=0) - (len(values) + 1) / 2
    return ranks / np.linalg.norm(ranks, axis=0).clip(1e-9)


def _in_summaries(
    part: EdgesPart, block: Any, labels: np.ndarray, nodes: np.ndarray
) -> Iterator[Leak]:
    """A task may well follow from a node's edges, so no summary counts as a copy."""
    for column, places in part.places_by_column().items():
        for place in places:
            values = block[nodes, place]
            if _gives_away(block[:, [place]], values, labels, nodes, is_category=False):
                yield Leak(part.names[place], column, is_copy=False)
                break


def _copies(values: np.ndarray, labels: np.ndarray, is_category: bool) -> bool:
    """Tells whether the values are a label or a target under other names, or in another unit."""
    if len(values) < _FEWEST_NODES or np.ptp(values) == 0:
        return False
    if labels.ndim == 1:
        if _match_one_to_one(values, labels):
            return True
        is_high = values == values.max()  # as in one column of a one-hot copy
        marked = [np.bincount(labels[side]).argmax() for side in (is_high, ~is_high)]
        return not is_category and any(_match_one_to_one(values, labels == c) for c in marked)
    for target in labels.T[:_MOST_TARGETS].astype(np.float64):
        if _match_one_to_one(values, target):
            return True
        if not is_category and len(np.unique(target)) > 2:
            is_linear = abs(np.corrcoef(values, target)[0, 1]) > 1 - 1e-4
            if is_linear or abs(scipy.stats.spearmanr(values, target)[0]) > 1 - 1e-5:
                return True
    return False


def _match_one_to_one(values: np.ndarray, target: np.ndarray) -> bool:
    """Tells whether each class has a value of its own, which nearly all its nodes have."""
    groups, classes = (np.unique(each, return_inverse=True)[1] for each in (values, target))
    others = len(classes) - np.bincount(classes).max()
    if others < _FEWEST_OTHERS or 3 * (classes.max() + 1) > len(classes):
        return False
    pairs = scipy.sparse.csr_array((np.ones(len(groups)), (classes, groups)))
    commonest = pairs.argmax(axis=1)
    errors = np.count_nonzero(commonest[classes] != groups)
    return len(np.unique(commonest)) == len(commonest) and errors <= 0.02 * others


def _gives_away(
    block: Any, values: np.ndarray, labels: np.ndarray, nodes: np.ndarray, is_category: bool
) -> bool:
    """Tells whether a column all but fixes a label, or marks one class. `values` are the nodes'."""
    if _marks_a_class(block, labels, nodes):
        return True
    groups = np.unique(values, return_inverse=True)[1]
    if groups.max() == 0:
        return False
    targets = labels[nodes].reshape(len(nodes), -1).T[:_MOST_TARGETS]
    return any(_fixes(groups, is_category, target, labels.ndim == 1) for target in targets)


def _marks_a_class(block: Any, labels: np.ndarray, nodes: np.ndarray) -> bool:
    """Whether having a word, a category or any unusual value is nearly the same as a class."""
    if labels.ndim == 1:
        members = scipy.sparse.csr_array((np.ones(len(nodes)), (range(len(nodes)), labels[nodes])))
    elif np.isin(labels[nodes], (0, 1)).all():
        members = scipy.sparse.csr_array(labels[nodes][:, :_MOST_TARGETS].astype(np.float64))
    else:
        return False
    if scipy.sparse.issparse(block):
        signs = block.tocsr()[nodes] != 0
        signs = scipy.sparse.hstack([signs, signs.sum(1)[:, None] > 0])
    else:
        signs = scipy.sparse.csr_array(block[nodes] != scipy.stats.mode(block[nodes])[0])
    sizes = members.sum(0)
    largest = np.argsort(-sizes)[:_MOST_TARGETS]
    sizes, both = sizes[largest], (signs.T @ members[:, largest]).toarray()
    errors = signs.sum(0)[:, None] + sizes - 2 * both
    errors = np.minimum(errors, len(nodes) - errors)  # a sign may as well mark the others
    misses = np.minimum(sizes, len(nodes) - sizes)
    return bool(((misses >= 10) & (errors <= _NEARLY * misses)).any())


def _fixes(groups: np.ndarray, is_category: bool, target: np.ndarray, is_class: bool) -> bool:
    classes = np.unique(target, return_inverse=True)[1]
    if classes.max() > 1 and not is_class:
        return not is_category and abs(scipy.stats.spearmanr(groups, target)[0]) > 0.999
    misses = len(classes) - np.bincount(classes).max()  # of always naming the commonest class
    if 3 * groups.max() < len(groups):
        pairs = scipy.sparse.csr_array((np.ones(len(groups)), (groups, classes)))
        errors = len(groups) - pairs.max(axis=1).sum()
    else:  # each class would be one run of the sorted values
        changes = np.count_nonzero(np.diff(classes[groups.argsort()]))
        errors = misses if is_category else changes - classes.max()
    return misses >= 3 and errors <= (0.02 if misses < 50 else 0.1) * misses
