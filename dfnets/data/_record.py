"""What a run remembers of its data, and what that means for the data that it meets later.

Checkpoints hold the fingerprint's digests, so a change to those needs a new checkpoint format.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, TypedDict

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dfnets.data._dataset import DrawnSplit, NodeDataset, Split
from dfnets.data._graph_columns import keys_of
from dfnets.data._graph_parts import EdgesPart, PositionPart
from dfnets.data._parts import MatrixPart, Part
from dfnets.data._scaling import FeatureMatrix
from dfnets.data._schema import Schema, encoder_of
from dfnets.graph import read_edges

_COMPARED = ("nodes", "edges", "features", "labels")
_FEWEST_EXPECTED = 10  # fewer values than this may be missing by chance
_VALUES_AT_ONCE = 2**20


class Fingerprint(NamedTuple):
    """Tells one dataset from another, whatever the order of its rows.

    Attributes:
        keys: A 64-bit number for each node: its id if that is a number, or else a hash of the id.
        digests: One each for "nodes", "edges", "features" and "labels", which follow the ids, and
            one for "values", which stays the same when the nodes are renamed.
        filled: For each feature but the graph columns, the share of nodes in which it is not 0.
        linked: The share of the nodes that have an edge.
    """

    keys: np.ndarray
    digests: dict[str, str]
    filled: np.ndarray
    linked: float


class SeenData(TypedDict):
    """Holds a run's split, and the parts of its data's `Fingerprint` that are kept."""

    split: list[Tensor]  # the fingerprint's keys of the train, val and test nodes
    numbered: bool  # the nodes are known only by their places
    digests: dict[str, str]
    filled: Tensor
    linked: float
    weighted: bool


class DataRecord(NamedTuple):
    """A checkpoint holds this about the data that it was trained on.

    Attributes:
        source: The DataModule's `name` and its plain `arguments`. Those of `Files` are its plan.
        schema: The task, class names and feature encoding. Format 1 has none.
        inputs: The split and the fingerprint. Formats 1 and 2 have none.
    """

    source: dict[str, Any] | None = None
    schema: Schema | None = None
    inputs: SeenData | None = None


def inputs_of(data: NodeDataset, found: Fingerprint) -> SeenData:
    is_numbered = _is_numbered(found.keys)
    keys = found.keys.astype(np.int32) if is_numbered else found.keys
    return SeenData(
        split=[torch.tensor(keys[np.sort(nodes).astype(np.int64)]) for nodes in data.split],
        numbered=is_numbered,
        digests=found.digests,
        filled=torch.tensor(found.filled, dtype=torch.float32),
        linked=found.linked,
        weighted=data.edge_weight is not None,
    )


def are_inputs(stored: object) -> bool:
    if not isinstance(stored, dict) or stored.keys() != SeenData.__annotations__.keys():
        return False
    split, digests = stored["split"], stored["digests"]
    return (
        isinstance(split, list)
        and len(split) == len(Split._fields)
        and all(isinstance(part, Tensor) for part in (*split, stored["filled"]))
        and isinstance(digests, dict)
        and digests.keys() == {*_COMPARED, "values"}
    )


def kept_split(
    data: NodeDataset,
    now: Fingerprint,
    inputs: SeenData | None,
    *,
    resumes: bool,
    is_same_source: bool,
    remedy: str,
) -> tuple[Split, Split | None]:
    """Finds a run's split in `data`, and any labelled nodes to score that the run never saw.

    No node that the run trained on is among those to validate or test on.
    """
    own = data.split
    if inputs is None:
        _warn(
            "this checkpoint is of a format that kept no split, so it cannot tell whether the data "
            "changed since training. If rows were reordered or edited, a drawn split is now "
            "another one, and scores may count training nodes."
        )
        return own, None
    changed = [name for name in _COMPARED if now.digests[name] != inputs["digests"][name]]
    difference = f"the {' and '.join(changed)} are not those that the run was trained on"
    said = [difference] if changed else []
    if changed and resumes:
        raise ValueError(f"{difference}, so it cannot resume; {remedy}, or start a new run.")

    labels_may_have_moved = "labels" in changed and len(changed) > 1
    has_same_values = now.digests["values"] == inputs["digests"]["values"]
    is_unsure = labels_may_have_moved and _may_be_renumbered(data, now, inputs)
    if (labels_may_have_moved and has_same_values) or (is_unsure and is_same_source):
        raise ValueError(
            f"{difference}: the nodes seem to be renamed or, lacking ids, reordered, so the run's "
            f"split cannot be found among them; {remedy}."
        )

    was_in = Split(*(np.isin(now.keys, keys.cpu().numpy()) for keys in inputs["split"]))  # as masks
    of_run = Split(*(np.flatnonzero(part & data.labelled) for part in was_in))
    is_same = all(np.array_equal(a, np.sort(b)) for a, b in zip(of_run, own, strict=True))
    validates_on_trained = was_in.train[own.val].any()
    tests_on_seen = (was_in.train | was_in.val)[own.test].any()
    is_own_sound = not (validates_on_trained or tests_on_seen)
    is_given = not isinstance(own, DrawnSplit)
    has_nodes_of_run = any(map(len, of_run))
    if not has_nodes_of_run or (is_unsure and is_given and not is_own_sound):
        _warn(f"{difference}; this is taken for another graph, and is scored on its own split.")
        return own, None
    if is_unsure:
        said.append("it may be another graph, but its nodes have no ids and are matched by number")

    unseen = None
    if "nodes" in changed or "labels" in changed:
        unseen = _unseen(own, data.labelled & ~np.any(was_in, 0), is_given)
    elif not is_same and is_own_sound and not resumes:
        _warn("; ".join([*said, "the data's own split is used: it scores no node the run saw."]))
        return own, None
    if said or not is_same:
        _warn_of_kept_split(said, of_run, unseen)
    return own if is_same else of_run, unseen


def _warn_of_kept_split(reasons: list[str], split: Split, unseen: Split | None) -> None:
    used = f"the run's is used, with {len(split.val):,} val and {len(split.test):,} test nodes"
    if unseen is not None:
        used += f", and {sum(map(len, unseen)):,} new labelled nodes are scored apart"
    if reasons:
        _warn(f"{'; '.join(reasons)}; as for the split, {used}.")
    else:
        _warn(f"the data has another split; {used}.")


def _unseen(own: Split, is_new: np.ndarray, is_given: bool) -> Split | None:
    """All new nodes are test nodes, unless the user's split has a word for some of them."""
    new = Split(*(nodes[is_new[nodes]] for nodes in own))
    none = new.train[:0]
    if is_given and any(map(len, new)):
        unseen = Split(none, new.val, new.test)
    else:
        unseen = Split(none, none, np.flatnonzero(is_new))
    return unseen if any(map(len, unseen)) else None


def _may_be_renumbered(data: NodeDataset, now: Fingerprint, inputs: SeenData) -> bool:
    """Nodes without ids may be others, unless the first rows have the run's labels or features."""
    if not (inputs["numbered"] and _is_numbered(now.keys)):
        return False
    marks, digests = _marks(now.keys), inputs["digests"]
    [ends] = np.nonzero(marks.cumsum() == np.uint64(int(digests["nodes"], 16)))
    if not len(ends):
        return True
    rows = slice(ends[0] + 1)
    return all(
        _digest(_sum_rows(matrix[rows], marks[rows]).by_node) != digests[name]
        for name, matrix in (("labels", _label_rows(data)), ("features", _given_features(data)))
    )


def warn_of_what_is_lacking(data: NodeDataset, now: Fingerprint, record: DataRecord) -> None:
    """Names whatever training had and this graph has much less of, since predictions rest on it."""
    then = record.inputs
    filled_then = None if then is None else then["filled"].cpu().numpy()
    if filled_then is not None and len(filled_then) != len(now.filled):
        return  # the task refuses another width
    lacking = [] if then is None else list(_lacking_in_edges(data, now, then))
    first = 0
    for part in encoder_of(data).parts:
        if isinstance(part, EdgesPart | PositionPart):
            break
        columns = slice(first, first + part.width - part.extra_columns)
        had = None if filled_then is None else filled_then[columns]
        lacking += _lacking_in_part(part, now.filled[columns], had, data.num_nodes)
        first += part.width
    if lacking:
        _warn(
            f"training had what this data lacks, so predictions may be off: {'; '.join(lacking)}."
        )


def _lacking_in_edges(data: NodeDataset, now: Fingerprint, then: SeenData) -> Iterator[str]:
    if then["weighted"] and data.edge_weight is None:
        yield "edge weights"
    if now.linked < then["linked"] / 2:
        yield f"edges at most nodes ({now.linked:.0%} have one, against {then['linked']:.0%})"


def _lacking_in_part(
    part: Part, has: np.ndarray, had: np.ndarray | None, num_nodes: int
) -> Iterator[str]:
    """`has` and `had` are the shares of nodes that fill each column, now and in training."""
    least_expected = _FEWEST_EXPECTED / num_nodes
    if not has.any() and (had is None or had.any()):
        yield f"values in {part.title}"
    elif had is None:
        return
    elif has.sum() < had.sum() / 2 and had.sum() / 2 >= least_expected:
        yield f"most values in {part.title}"
    elif isinstance(part, MatrixPart):
        emptied = np.flatnonzero((has == 0) & (had >= max(0.5, least_expected)))
        if len(emptied):
            yield f"values in the columns {emptied[:10].tolist()} of {part.title}"


def _is_numbered(keys: np.ndarray) -> bool:
    return np.array_equal(keys, np.arange(len(keys)))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def fingerprint_of(data: NodeDataset) -> Fingerprint:
    """Each digest is a sum of hashes, one for each node or edge, so their order does not matter."""
    keys = keys_of(data.node_ids, data.num_nodes)
    marks = _marks(keys)
    features = _sum_rows(_given_features(data), marks)
    labels = _sum_rows(_label_rows(data), marks)
    edges, linked = _sum_edges(data, marks)
    sums = {
        "nodes": int(marks.sum()),
        "edges": edges,
        "features": features.by_node,
        "labels": labels.by_node,
        "values": features.by_value + labels.by_value + len(keys),
    }
    digests = {name: _digest(total) for name, total in sums.items()}
    return Fingerprint(keys, digests, features.filled / len(keys), linked)


def _given_features(data: NodeDataset) -> FeatureMatrix:
    """Leaves out the graph columns, which follow from the edges but for rounding."""
    features = data.features.tocsr() if scipy.sparse.issparse(data.features) else data.features
    width = features.shape[1] - encoder_of(data).graph_columns_width
    return features if width == features.shape[1] else features[:, :width]


def _marks(keys: np.ndarray) -> np.ndarray:
    return _mixed(keys.view(np.uint64) + np.uint64(1))


def _label_rows(data: NodeDataset) -> np.ndarray:
    return np.nan_to_num(data.labels, nan=-1).reshape(data.num_nodes, -1)


def _digest(total: int) -> str:
    return f"{total % 2**64:016x}"


def _mixed(words: np.ndarray) -> np.ndarray:
    """Spreads every bit over the whole word. This is SplitMix64's finaliser, which keeps 0."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _words(values: ArrayLike) -> np.ndarray:
    single = np.asarray(values, np.float32) + np.float32(0)  # -0 becomes 0
    return _mixed(single.view(np.uint32).astype(np.uint64))


def _parts(count: int, values: int) -> Iterator[slice]:
    step = max(1, _VALUES_AT_ONCE * count // max(values, 1))
    return (slice(first, first + step) for first in range(0, count, step))


class _RowSums(NamedTuple):
    """Holds a digest by node and column, one of the bare values, and each column's non-zeros."""

    by_node: int
    by_value: int
    filled: np.ndarray


def _sum_rows(matrix: Any, marks: np.ndarray) -> _RowSums:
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
    return _RowSums(by_node, by_value, filled)


def _sum_edges(data: NodeDataset, marks: np.ndarray) -> tuple[int, float]:
    edges = read_edges(data.edge_index, data.edge_weight, data.num_nodes)
    total, linked = 0, np.zeros(len(marks), bool)
    is_directed = data.directed or encoder_of(data).has_sides
    for part in _parts(len(edges.sources), len(edges.sources)):
        sources, targets = edges.sources[part], edges.targets[part]
        weights = _words([1] if edges.weights is None else edges.weights[part].numpy())
        for values in data.edge_values.values():
            weights = _mixed(weights + _mixed((values[part] + 0.0).astype("f8").view(np.uint64)))
        starts = _mixed(marks[sources]) if is_directed else marks[sources]
        total += int(_mixed(starts + marks[targets] + weights).sum())
        linked[sources] = linked[targets] = True
    return total, float(linked.mean())
