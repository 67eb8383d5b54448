"""Says what a dataset holds."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from dfnets._text import printable, shortened
from dfnets.data._dataset import NodeDataset
from dfnets.graph import distinct_edges, read_edges

_MOST_LISTED = 12
_MOST_EDGES_COMPARED = 2**20


def describe(data: NodeDataset) -> str:
    edges = _count_edges(data)
    is_linked = np.zeros(data.num_nodes, bool)
    is_linked[edges.low] = is_linked[edges.high] = True
    labelled = data.labelled
    known = f", {labelled.sum():,} labelled" if labelled.any() else ""
    lines = [
        ("Nodes", f"{data.num_nodes:,}; {(~is_linked).sum():,} isolated{known}"),
        ("Edges", _edges(data, edges)),
    ]
    one_way = 2 * len(edges.low) - edges.arcs
    if one_way and not data.directed and data.encoding is not None:
        advice = "if it matters, set --data.directed true"
        lines.append(("Direction", f"dropped, though {one_way:,} edges go one way; {advice}"))
    form = "sparse" if scipy.sparse.issparse(data.features) else "dense"
    lines.append(("Features", f"{data.features.shape[1]:,}, {form}"))
    if labelled.any():
        train, val, test = map(len, data.split)
        lines.append(("Task", f"{data.task}: {_classes(data)}"))
        lines.append(("Split", f"{train:,} train, {val:,} val, {test:,} test"))
        lines.append(("Homophily", _homophily(data, edges.low, edges.high)))
    lines += [("Read" if place == 0 else "", note) for place, note in enumerate(data.notes)]
    return "\n".join(f"{title + ':' * bool(title):12}{printable(text)}" for title, text in lines)


class _EdgeCounts(NamedTuple):
    """Holds the ends of the undirected edges between different nodes, and counts of the rows.

    Attributes:
        arcs: The distinct edges between different nodes, with each direction counted apart.
        repeats: The rows that repeat an earlier one.
    """

    low: np.ndarray
    high: np.ndarray
    arcs: int
    repeats: int
    loops: int


def _count_edges(data: NodeDataset) -> _EdgeCounts:
    listed = read_edges(data.edge_index, None, data.num_nodes)
    high, low, _ = distinct_edges(listed, directed=True)
    repeats, arcs = len(listed.sources) - len(low), int((low != high).sum())
    high, low, _ = distinct_edges(listed._replace(sources=low, targets=high), directed=False)
    is_loop = low == high
    return _EdgeCounts(low[~is_loop], high[~is_loop], arcs, repeats, int(is_loop.sum()))


def _edges(data: NodeDataset, edges: _EdgeCounts) -> str:
    facts = [f"{edges.arcs:,} directed" if data.directed else f"{len(edges.low):,} undirected"]
    if both_ways := edges.arcs - len(edges.low):
        facts.append(f"{both_ways:,} listed both ways")
    facts.append(f"{edges.repeats:,} duplicates merged, {edges.loops:,} self-loops")
    if data.edge_weight is not None and len(data.edge_weight):
        facts.append(f"weights from {data.edge_weight.min():g} to {data.edge_weight.max():g}")
    return "; ".join(facts)


def _classes(data: NodeDataset) -> str:
    names, labels = data.class_names or range(data.num_classes), data.labels[data.labelled]
    if data.task == "regression":
        spans = zip(labels.min(0), labels.max(0), strict=True)
        details = [f"from {low:g} to {high:g}" for low, high in spans]
    else:
        counts = labels.sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=len(names))
        details = [f"({int(count):,})" for count in counts]
    listed = [" ".join(pair) for pair in zip(shortened(names, 40), details, strict=False)]
    more = f" and {len(listed) - _MOST_LISTED:,} more" if listed[_MOST_LISTED:] else ""
    return ", ".join(listed[:_MOST_LISTED]) + more


def _homophily(data: NodeDataset, low: np.ndarray, high: np.ndarray) -> str:
    step, labelled = 1 + len(low) // _MOST_EDGES_COMPARED, data.labelled
    low, high = low[::step], high[::step]
    both = labelled[low] & labelled[high]
    first, second = data.labels[low[both]], data.labels[high[both]]
    if not both.any():
        return "unknown, since no edge joins two labelled nodes"
    if data.task == "multiclass":
        return f"{np.mean(first == second):.3f}, the share of edges within a class"
    if data.task == "multilabel":
        return f"{(first * second).any(1).mean():.3f}, the share of edges whose ends share a label"
    ends = np.stack([first[:, 0], second[:, 0]]).astype(np.float64)
    correlation = np.prod(ends - ends.mean(), 0).mean() / (ends.var() or 1)
    return f"{correlation:.3f}, the correlation of the target across edges"
