"""Digests of a dataset. They are sums over nodes and edges, so the order of rows does not matter.

Checkpoints hold them, so a change here needs a new checkpoint format.
"""

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from dfnets.data._dataset import NodeDataset
from dfnets.graph import read_edges

_VALUES_AT_ONCE = 2**20


class Fingerprint(NamedTuple):
    """Tells one dataset from another.

    Attributes:
        keys: A 64-bit number for each node: its id if that is a number, or else a hash of the id.
        digests: One each for "nodes", "edges", "features" and "labels", which follow the ids, and
            one for "values", which stays the same when the nodes are renamed.
        filled: For each feature column, the share of the nodes in which it is not 0.
        linked: The share of the nodes that have an edge.
    """

    keys: np.ndarray
    digests: dict[str, str]
    filled: np.ndarray
    linked: float


def fingerprint_of(data: NodeDataset) -> Fingerprint:
    keys = np.arange(data.num_nodes)
    if data.node_ids is not None:
        keys = np.fromiter(map(_key, data.node_ids), np.int64, data.num_nodes)
    marks = _mixed(keys.view(np.uint64) + np.uint64(1))
    features, feature_values, filled = _sum_rows(data.features, marks)
    labels, label_values, _ = _sum_rows(
        np.nan_to_num(data.labels, nan=-1).reshape(len(keys), -1), marks
    )
    edges, linked = _sum_edges(data, marks)
    sums = {"nodes": int(marks.sum()), "edges": edges, "features": features, "labels": labels}
    sums["values"] = feature_values + label_values + len(keys)
    digests = {name: f"{total % 2**64:016x}" for name, total in sums.items()}
    return Fingerprint(keys, digests, filled / len(keys), linked)


def _key(node_id: Any) -> int:
    text = str(node_id)
    if text.isdecimal() and len(text) < 19 and str(number := int(text)) == text:
        return number
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _mixed(words: np.ndarray) -> np.ndarray:
    """Spreads every bit over the whole word (the finaliser of SplitMix64). 0 stays 0."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _words(values: Any) -> np.ndarray:
    single = np.asarray(values, np.float32) + np.float32(0)  # -0 becomes 0
    return _mixed(single.view(np.uint32).astype(np.uint64))


def _parts(count: int, values: int) -> Iterator[slice]:
    step = max(1, _VALUES_AT_ONCE * count // max(values, 1))
    return (slice(first, first + step) for first in range(0, count, step))


def _sum_rows(matrix: Any, marks: np.ndarray) -> tuple[int, int, np.ndarray]:
    """The digest by node and column, that of the bare values, and each column's non-zeros."""
    is_sparse, width = scipy.sparse.issparse(matrix), matrix.shape[1]
    matrix = scipy.sparse.csr_array(matrix) if is_sparse else np.asarray(matrix)
    factors = _mixed(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)
    by_node, by_value, filled = 0, 0, np.zeros(width)
    for rows in _parts(len(marks), matrix.size):
        words = matrix[rows]
        if is_sparse:
            words = type(words)((_words(words.data), words.indices, words.indptr), words.shape)
        else:
            words = _words(words)
        by_node += int(_mixed(words @ factors + marks[rows]).sum())
        by_value += int(words.sum())
        filled += (words != 0).sum(0)
    return by_node, by_value, filled


def _sum_edges(data: NodeDataset, marks: np.ndarray) -> tuple[int, float]:
    edges = read_edges(data.edge_index, data.edge_weight, data.num_nodes)
    total, linked = 0, np.zeros(len(marks), bool)
    for part in _parts(len(edges.sources), len(edges.sources)):
        sources, targets = edges.sources[part], edges.targets[part]
        weights = _words([1] if edges.weights is None else edges.weights[part].numpy())
        starts = _mixed(marks[sources]) if data.directed else marks[sources]
        total += int(_mixed(starts + marks[targets] + weights).sum())
        linked[sources] = linked[targets] = True
    return total, float(linked.mean())
