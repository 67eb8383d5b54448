"""Reads the pairs of nodes that link prediction is asked about."""

import os
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets import io
from dfnets.data._link_graph import EITHER, LinkGraph


class Pairs(NamedTuple):
    """Holds `[2, n]` pairs as `nodes` of a `LinkGraph`, and as the file has `spelled` them.

    `notes` say how the file was read.
    """

    nodes: np.ndarray
    spelled: np.ndarray
    notes: list[str]


def read_pairs(
    given: str | os.PathLike[str] | io.TableInMemory, graph: LinkGraph, of_graph: io.Plan
) -> Pairs:
    """Reads a file or a table of pairs. `of_graph` is the plan by which the graph was read."""
    plan = io.Plan(encoding=of_graph.encoding, use_weights=False)
    if of_graph.edge_header:  # so that the edge list's header is known for one
        plan = plan.but(source_column=of_graph.source_column, target_column=of_graph.target_column)
    files = io.Inputs(plan, given, edges_name="pairs")
    ids = pa.array(graph.ids if graph.ids.dtype == object else graph.ids.astype(str), io.TEXT)
    if files.has_edge_list:
        plan = _with_ends(files, plan, ids)
    listed = files.listed(plan)
    if not listed.pairs.size:
        raise ValueError(f"{listed.path} holds no pairs; list a source and a target in each row.")
    listed = listed.but(names=_unguarded(listed.names, ids))
    spelled = io.as_numpy(listed.names)[listed.pairs]
    nodes = _nodes_of(listed, graph, ids)
    if (nodes < 0).any():
        row, side = np.argwhere(nodes.T < 0)[0]
        role = ("source", "target")[side] if graph.has_two_sets else "node"
        raise ValueError(
            f"{listed.where(row)}: the {role} {spelled[side, row][:60]!r} is unknown; correct or "
            "remove the pair, or add the node to the graph's files."
        )
    return Pairs(nodes, spelled, [*io.describe_edges(files, plan), *files.context.notes])


def _with_ends(files: io.Inputs, plan: io.Plan, ids: pa.Array) -> io.Plan:
    """A column that is named as an end of the edge list is that end. Others are found as there."""
    head = files.edge_head(plan)
    starts_with_a_node = io.places_of(pa.array(head.row(0), io.TEXT), ids).max() >= 0
    if head.names is None and not starts_with_a_node:
        head = head.with_header()
    source, target = _column_like(head, plan.source_column), _column_like(head, plan.target_column)
    has_header = True if source or target else None
    plan = plan.but(edge_header=has_header, source_column=source, target_column=target)
    try:
        return io.plan_ends(files, plan, ids)
    except ValueError:  # whose remedies are options for the graph's files, and not for this one
        raise ValueError(
            f"{head.path}: it is unclear which columns hold the pairs; give the file two, under "
            "the header source,target."
        ) from None


def _column_like(head: io.Table, name: str | int | None) -> str | None:
    """Finds the column of this name, which may have gained or lost an ending such as _id."""
    if name is None:
        return None
    key = io.name_key(str(name))
    found = head.matching({key}) or head.matching({f"{key}id", key.removesuffix("id") or key})
    return head.name(found[0]) if len(found) == 1 else None


def _unguarded(names: pa.Array, ids: pa.Array) -> pa.Array:
    """An id may come back from our own CSV, with the apostrophe that keeps it from being run."""
    if not pc.any(pc.starts_with(names, "'")).as_py():
        return names
    bare = pc.replace_substring_regex(names, "^'", "")
    was_guarded = (io.places_of(names, ids) < 0) & (io.places_of(bare, ids) >= 0)
    return pc.if_else(was_guarded, bare, names)


def _nodes_of(listed: io.GraphFile, graph: LinkGraph, ids: pa.Array) -> np.ndarray:
    """Returns -1 for an unknown id. Of two sets, each end is sought in its own."""
    is_unplaced = graph.sides == EITHER
    nodes = np.empty(listed.pairs.shape, np.int64)
    for end, is_of_end in enumerate((graph.is_source, graph.is_target)):
        candidates = np.flatnonzero(is_of_end | is_unplaced)
        places = io.places_of(listed.names, ids.take(candidates))[listed.pairs[end]]
        nodes[end] = np.where(places < 0, -1, candidates[places])
    return nodes
