"""Reads a user's files for link prediction: the graph, and the pairs that are asked about."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from dfnets import io
from dfnets.data._dataset import Split
from dfnets.data._encoder import Encoder, Period
from dfnets.data._from_files import plan_as_options, planned, raw_graph
from dfnets.data._link_graph import LinkDataset, LinkGraph
from dfnets.data._module import Reading
from dfnets.data._scaling import joined_columns

_KIND_OF_LABELS = {"multiclass": "category", "regression": "number"}


def read_links(settings: Mapping[str, Any], reading: Reading) -> LinkDataset:
    """`settings` are the arguments of `Files`."""
    for name in ("split_column", "split_file", "split_by"):
        if settings[name] is not None:
            raise ValueError(
                f"--data.{name} splits nodes, and link prediction splits edges; omit it. "
                "--data.time_column holds out the latest edges."
            )
    schema = reading.record.schema
    options = {**settings, "graph_columns": True}  # only such a plan admits negative weights
    files, plan = planned(options, reading._replace(labels="unread"), holds_out_latest=True)
    if schema is None:
        plan = _for_links(files, plan, has_stated_label=settings["label_column"] is not None)
    plan = plan.but(split_column=None, task="auto")
    graph, raw = files.graph(plan), raw_graph(files, plan)
    if settings["directed"] and graph.is_undirected:
        raise ValueError(f"{graph.path} says that it is undirected; omit --data.directed.")

    if schema is None:
        fitted = Encoder.fit(raw, plan, Period(), None)
        encoder = Encoder(fitted.parts[: len(fitted.parts) - len(fitted.graph_parts)])
    else:
        encoder = Encoder.from_plain(schema["encoding"] or [])
    blocks = encoder.transform(raw).own
    assert raw.ids is not None
    is_target, plain_ids = _sides(graph, plan, raw.ids, raw.edge_index)
    return LinkDataset(
        raw.edge_index,
        joined_columns(blocks) if blocks else scipy.sparse.csr_array((raw.count, 0), dtype="f4"),
        labels=np.full(raw.count, -1),
        num_classes=0,
        split=Split(*np.empty((3, 0), int)),
        edge_weight=raw.weights,
        node_ids=raw.ids,
        encoding=encoder.to_plain(),
        notes=[*io.describe_plan(files, plan), *dict.fromkeys(raw.notes)],
        directed=settings["directed"],
        plan=plan_as_options(plan),
        edge_times=None if reading.labels == "unread" else io.edge_times(graph, plan),
        is_target=is_target,
        plain_ids=plain_ids,
    )


def _for_links(files: io.Inputs, plan: io.Plan, has_stated_label: bool) -> io.Plan:
    """No column is made from the edges, and one that only has a label's name is a feature."""
    weights = files.graph(plan).weights
    if weights is not None and weights.min() < 0:
        files.context.notes.append("weights may be negative, so each row is simply a link")
        plan = plan.but(use_weights=False)
    is_feature = not has_stated_label and plan.feature_columns is None
    if is_feature and isinstance(plan.label_column, str) and plan.task in _KIND_OF_LABELS:
        columns = {**(plan.node_columns or {}), plan.label_column: _KIND_OF_LABELS[plan.task]}
        plan = plan.but(node_columns=columns, label_column=None, missing_labels=None)
    return plan.but(graph_columns=False, edge_columns={})


def _sides(
    graph: io.GraphFile, plan: io.Plan, ids: np.ndarray, edge_index: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Tells which nodes are targets, and gives the ids without the name of their set."""
    if graph.sides is None:
        return None, ids
    is_target, plain = np.full(len(ids), plan.node_side == "targets"), ids.astype(object)
    if plan.node_side == "prefixed":  # which also places the nodes that have no edge
        source_kind, target_kind = (f"{kind}:" for kind in graph.sides.kinds)
        names = pd.Series(ids)
        is_target = np.array(names.str.startswith(target_kind))
        stripped = names.str.removeprefix(target_kind), names.str.removeprefix(source_kind)
        plain = np.where(is_target, *stripped)
    is_target[edge_index[0]], is_target[edge_index[1]] = False, True
    plain[edge_index] = io.as_numpy(graph.names)[graph.pairs]
    return is_target, plain


def read_pairs(path: Any, graph: LinkGraph, plan: Mapping[str, Any]) -> tuple[np.ndarray, Any]:
    """Returns a file's `[2, n]` pairs as nodes of the graph, and as the file spells them.

    Its ends are the columns of the run's `plan` if it has those, and are otherwise found as those
    of an edge list are.
    """
    ids = pa.array(graph.ids.astype(str) if graph.ids.dtype != object else graph.ids, io.TEXT)
    options = io.Plan(encoding=plan.get("encoding"))
    if plan.get("edge_header"):
        options = options.but(**{end: plan[end] for end in ("source_column", "target_column")})
    files = io.Inputs(options, path)
    if files.has_edge_list:
        head, ends = files.edge_head(options), (options.source_column, options.target_column)
        if not all(end is not None and head.lookup(end, by_number=False) for end in ends):
            options = options.but(source_column=None, target_column=None)
        options = io.plan_ends(files, options, ids)
    listed = files.listed(options)
    if not listed.pairs.size:
        raise ValueError(f"{listed.path} holds no pairs; list a source and a target in each row.")

    pairs = np.empty(listed.pairs.shape, np.int64)
    for side in (0, 1):
        nodes = np.arange(graph.num_nodes)
        nodes = nodes if graph.is_target is None else nodes[graph.is_target == side]
        places = io.places_of(listed.names, ids.take(nodes))[listed.pairs[side]]
        pairs[side] = np.where(places < 0, -1, nodes[places])
    spelled = io.as_numpy(listed.names)[listed.pairs]
    if (pairs < 0).any():
        row, side = np.argwhere(pairs.T < 0)[0]
        role = "node" if graph.is_target is None else ("source", "target")[side]
        raise ValueError(
            f"{listed.where(row)}: the {role} {spelled[side, row][:60]!r} is unknown; correct or "
            "remove the pair, or add the node to the graph's files."
        )
    return pairs, spelled
