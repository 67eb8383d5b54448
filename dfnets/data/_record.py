"""What a run remembers of its data, and what that means for the data that it meets later."""

import warnings
from typing import Any, NamedTuple, TypedDict

import numpy as np
import torch
from torch import Tensor

from dfnets.data._dataset import Split
from dfnets.data._prepared import PreparedGraph
from dfnets.data._schema import Part, Schema, column_names

_COMPARED = ("nodes", "edges", "features", "labels")
_FEWEST_EXPECTED = 10  # fewer values than this may be missing by chance


class Inputs(TypedDict):
    split: list[Tensor]  # the fingerprint's keys of the train, val and test nodes
    numbered: bool  # the nodes are known only by their places
    digests: dict[str, str]
    filled: Tensor
    linked: float
    weighted: bool


class DataRecord(NamedTuple):
    """A checkpoint holds this about the data that it was trained on.

    Attributes:
        source: The DataModule's `name` and its plain `arguments`.
        schema: The task, class names and feature encoding. Format 1 has none.
        inputs: The split and the fingerprint. Formats 1 and 2 have none.
    """

    source: dict[str, Any] | None = None
    schema: Schema | None = None
    inputs: Inputs | None = None


def inputs_of(graph: PreparedGraph) -> Inputs:
    found = graph.fingerprint()
    is_numbered = _is_numbered(found.keys)
    keys = found.keys.astype(np.int32) if is_numbered else found.keys
    return Inputs(
        split=[torch.tensor(keys[np.asarray(nodes, np.int64)]) for nodes in graph.dataset.split],
        numbered=is_numbered,
        digests=found.digests,
        filled=torch.tensor(found.filled, dtype=torch.float32),
        linked=found.linked,
        weighted=graph.dataset.edge_weight is not None,
    )


def are_inputs(stored: Any) -> bool:
    return (
        isinstance(stored, dict)
        and stored.keys() == Inputs.__annotations__.keys()
        and isinstance(stored["split"], list)
        and [isinstance(part, Tensor) for part in (*stored["split"], stored["filled"])]
        == [True] * 4
        and isinstance(stored["digests"], dict)
        and stored["digests"].keys() == {*_COMPARED, "values"}
    )


def kept_split(
    graph: PreparedGraph, inputs: Inputs | None, *, resumes: bool, is_same_source: bool, remedy: str
) -> Split:
    """The nodes to go on training or to score on. None that the run trained on is ever scored."""
    own = graph.dataset.split
    if inputs is None:
        _warn(
            "this checkpoint is of a format that kept no split, so it cannot tell whether the data "
            "changed since training. If rows were reordered or edited, a drawn split is now "
            "another one, and scores may count training nodes."
        )
        return own
    now = graph.fingerprint()
    changed = [name for name in _COMPARED if now.digests[name] != inputs["digests"][name]]
    change = f"the {' and '.join(changed)} are not those that the run was trained on"
    if changed and resumes:
        raise ValueError(f"{change}, so it cannot resume; {remedy}, or start a new run.")
    if "labels" in changed and len(changed) > 1:  # then an id may no longer mean the same node
        has_no_ids = inputs["numbered"] and _is_numbered(now.keys)
        if now.digests["values"] == inputs["digests"]["values"] or (has_no_ids and is_same_source):
            raise ValueError(
                f"{change}: the nodes seem to be renamed or, lacking ids, reordered, so the run's "
                f"split cannot be found among them; {remedy}."
            )
        if has_no_ids:
            _warn(f"{change}; this is taken for another graph, and is scored on its own split.")
            return own
    labelled = graph.dataset.labelled
    run = Split(*(np.flatnonzero(np.isin(now.keys, k.numpy()) & labelled) for k in inputs["split"]))
    is_same = all(np.array_equal(a, np.sort(b)) for a, b in zip(run, own, strict=True))
    is_unseen = not (
        np.isin(own.val, run.train).any() or np.isin(own.test, np.r_[run.train, run.val]).any()
    )
    said = [change] if changed else []
    if not is_same and is_unseen and not resumes:
        _warn(
            "; ".join([*said, "the data's own split is used: it scores no node that the run saw."])
        )
        return own
    if said or not is_same:
        counts = f"{len(run.val):,} val and {len(run.test):,} test nodes"
        cause = said[0] if said else "the data has another split"
        _warn(f"{cause}; the run's is used, with {counts}.")
    return own if is_same else run


def warn_of_what_is_lacking(graph: PreparedGraph, record: DataRecord) -> None:
    """Names whatever training had and this graph has much less of, since predictions rest on it."""
    now, then, count = graph.fingerprint(), record.inputs, graph.dataset.num_nodes
    lacking = []
    if then is not None and then["weighted"] and graph.dataset.edge_weight is None:
        lacking.append("edge weights")
    if then is not None and now.linked < then["linked"] / 2:
        lacking.append(
            f"edges at most nodes ({now.linked:.0%} have one, against {then['linked']:.0%})"
        )
    filled, first = None if then is None else then["filled"].numpy(), 0
    if filled is not None and len(filled) != len(now.filled):
        return  # the task refuses another width
    whole: Part = {"kind": "matrix", "width": len(now.filled)}
    for part in (record.schema and record.schema["encoding"]) or [whole]:
        name, valued, width = _columns_of(part)
        columns, first = slice(first, first + valued), first + width
        has, had = now.filled[columns], None if filled is None else filled[columns]
        if not has.any() and (had is None or had.any()):
            lacking.append(f"values in {name}")
        elif had is not None and has.sum() < had.sum() / 2 >= _FEWEST_EXPECTED / count:
            lacking.append(f"most values in {name}")
        elif had is not None and part["kind"] == "matrix":
            [emptied] = np.nonzero((has == 0) & (had >= max(0.5, _FEWEST_EXPECTED / count)))
            lacking += [f"values in the columns {emptied[:10].tolist()} of {name}"][: len(emptied)]
    if lacking:
        _warn(
            f"training had what this data lacks, so predictions may be off: {'; '.join(lacking)}."
        )


def _columns_of(part: Part) -> tuple[str, int, int]:
    """A part's name, how many of its columns hold values, and how many it has."""
    width, has_extra = len(column_names(part)), part.get("marks_gaps", part["kind"] == "neighbours")
    unnamed = "the feature matrix" if part["kind"] == "matrix" else "the neighbours that it knows"
    return f"the column {part['name']!r}" if "name" in part else unnamed, width - has_extra, width


def _is_numbered(keys: np.ndarray) -> bool:
    return np.array_equal(keys, np.arange(len(keys)))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
