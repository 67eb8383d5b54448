"""Puts a user's files together as one dataset: plan, labels, split, encoder, features."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dfnets import io
from dfnets._migrations._plans import plan_of_earlier_run
from dfnets._plain import plain
from dfnets.data._dataset import NodeDataset, Split, is_labelled, no_split
from dfnets.data._encoder import Encoder, Period
from dfnets.data._label_columns import read_labels, read_split_column
from dfnets.data._labels import Labels, check_learnable, labels_from_array, no_labels
from dfnets.data._leaks import Leak, find_leaks, report_leak
from dfnets.data._module import Reading
from dfnets.data._parts import Matrix, RawGraph
from dfnets.data._scaling import checked_matrix, joined_columns
from dfnets.data._splits import complete_split, has_split, split_from_arrays
from dfnets.data._timeline import Timeline, split_by_time

_FILES = ("edges", "nodes", "features")
SPLIT_OPTIONS = ("split_column", "split_by", "split_file")


def read_dataset(settings: Mapping[str, Any], reading: Reading) -> NodeDataset:
    """`settings` are the arguments of `Files`."""
    schema = reading.record.schema
    if settings.get("min_rating") is not None:
        raise ValueError(
            "--data.min_rating says which rows are links to predict, so it is for --config links "
            "and recommend; omit it."
        )
    files, plan = planned(settings, reading)
    graph, raw = files.graph(plan), raw_graph(files, plan)
    require_direction(graph, settings["directed"])

    labels = _labels(files, plan, reading)
    if labels is None:
        labels = no_labels(raw.count, schema)
        timeline, split = None, no_split()
    else:
        timeline, split = _split(files, plan, labels, settings)

    if schema is None:
        period = Period(*timeline.until(split.train)) if timeline else Period()
        is_stated = settings["directed"] or graph.is_undirected
        is_directed = settings["directed"] if is_stated else None
        encoder = Encoder.fit(raw, plan, period, is_directed)
    else:
        encoder = Encoder.from_plain(schema["encoding"] or [])
    encoded = encoder.transform(raw)
    blocks = encoded.blocks()
    if schema is None:
        for leak in find_leaks(encoder.parts, blocks, labels.values, split):
            known = "is known for the nodes to be predicted"
            if remedy := remedy_unless_trusted(leak, files, plan, known):
                report_leak(leak, remedy, files.context, trains=reading.labels == "required")

    weights = _network_weights(raw, encoder)
    notes = [*io.describe_plan(files, plan), *dict.fromkeys(raw.notes), *encoder.describe()]
    return NodeDataset(
        raw.edge_index,
        joined_columns(blocks),
        labels.values,
        len(labels.names),
        split,
        weights,
        labels.task,
        raw.ids,
        labels.names,
        encoder.to_plain(),
        notes,
        settings["directed"],
        edge_values=encoded.edge_values,
        until=partial(timeline.dataset, encoded.features_at) if timeline else None,
        plan=plan_as_options(plan.but(task=labels.task) if labels.names else plan),
    )


def require_direction(graph: io.GraphFile, directed: bool) -> None:
    if directed and graph.is_undirected:
        raise ValueError(f"{graph.path} says that it is undirected; omit --data.directed.")


def raw_graph(files: io.Inputs, plan: io.Plan) -> RawGraph:
    """Returns what an encoder reads of the files."""
    graph, nodes, file = files.graph(plan), files.nodes(plan), files.feature_file(plan)
    count, notes = len(nodes.ids), files.context.notes
    matrix = None
    if file is not None and file.matrix is not None:
        is_in_order = graph.is_numbered and file.ids is None
        values = file.matrix if is_in_order else file.in_order_of(nodes.ids, notes)
        values = checked_matrix(str(file.path), values, count, gaps=True)
        matrix = Matrix(str(file.path), values, file.names, file.is_listed)
    edges = graph.edges.contiguous() if graph.edges is not None and plan.graph_columns else None
    ids = io.as_numpy(nodes.ids)
    return RawGraph(count, ids, nodes.edge_index, graph.weights, matrix, nodes.table, edges, notes)


def planned(
    settings: Mapping[str, Any], reading: Reading, *, holds_out_latest: bool = False
) -> tuple[io.Inputs, io.Plan]:
    """Makes a plan for a new model. A trained one has its own."""
    source, schema, inputs = reading.record
    options = io.Plan.among(settings)
    given = [settings[name] for name in _FILES]
    if schema is None:
        files = io.Inputs(options, *given, holds_out_latest=holds_out_latest)
        return files, io.make_plan(files, options)
    if schema["encoding"] is None:
        raise ValueError(
            "the model was trained on a dataset that makes its own features, so it cannot read "
            "files; train one with configs/files.yaml."
        )
    if not _is_complete(options) and source is not None and source["name"] != "Arrays":
        options = _over_stored(options, source["arguments"])
    has_graph_columns = Encoder.from_plain(schema["encoding"]).edges is not None
    options = options.but(task=schema["task"], graph_columns=has_graph_columns)
    if reading.labels == "unread":
        options = options.but(label_column=None, **dict.fromkeys(SPLIT_OPTIONS))
    files = io.Inputs(options, *given)
    if not _is_complete(options):
        options = plan_of_earlier_run(files, options, schema, inputs)
    return files, io.follow_plan(files, options)


def _is_complete(options: io.Plan) -> bool:
    return None not in (options.node_columns, options.edge_columns, options.bipartite)


def _over_stored(options: io.Plan, stored: Mapping[str, Any]) -> io.Plan:
    """Returns a run's options, but for those that the user has set anew."""
    defaults = vars(io.Plan())
    typed = {
        name: value
        for name, value in vars(options).items()
        if io.is_table(value) or plain(value) != defaults[name]
    }
    dropped = SPLIT_OPTIONS if typed.keys() & SPLIT_OPTIONS else ("split_file",)
    return io.Plan.among({**stored, **dict.fromkeys(dropped), **typed})


def plan_as_options(plan: io.Plan) -> dict[str, Any]:
    """Returns the plan as arguments of `Files`, apart from the files themselves."""
    options = dataclasses.asdict(plan.but(split_file=None))
    return plain({k: v for k, v in options.items() if k != "split_file"})


def _labels(files: io.Inputs, plan: io.Plan, reading: Reading) -> Labels | None:
    if reading.labels == "unread":
        return None
    graph, nodes, schema = files.graph(plan), files.nodes(plan), reading.record.schema
    names = io.as_list(plan.label_column)
    stored = io.first_of(graph.arrays, *names, *io.LABEL_ARRAYS)
    if nodes.table is not None and names:
        columns = [nodes.table.find(name, "label_column") for name in names]
        origin = f"{nodes.table.path}, column {nodes.table.listed(columns)},"
        labels = read_labels(origin, nodes.table, columns, plan, schema)
    elif stored is not None:
        origin, class_names = f"{graph.path}, its labels,", graph.arrays.get("class_names")
        labels = labels_from_array(origin, stored, len(nodes.ids), plan.task, schema, class_names)
    elif reading.labels == "required" and names:
        raise ValueError(f"the labels are in the nodes' column {names[0]!r}; pass --data.nodes.")
    elif reading.labels == "required":
        among = ", and --data.nodes" if nodes.table is None else f", one of {nodes.table.listed()}"
        raise ValueError(f"it is unclear what to predict; set --data.label_column{among}.")
    else:
        return None
    if reading.labels == "required" and schema is None:
        check_learnable(origin, labels)
    return labels


def _split(
    files: io.Inputs, plan: io.Plan, labels: Labels, settings: Mapping[str, Any]
) -> tuple[Timeline | None, Split]:
    shares, seed = settings["split_shares"], settings["split_seed"]
    if plan.split_by is not None:
        return split_by_time(files, plan, is_labelled(labels.values), shares)
    given = _given_split(files, plan, seed)
    return None, complete_split(given, labels.values, shares, seed, files.context.notes)


def _given_split(files: io.Inputs, plan: io.Plan, which: int) -> Split | None:
    graph, nodes, notes = files.graph(plan), files.nodes(plan), files.context.notes
    if plan.split_file is not None:
        source = files.context.open(plan.split_file, "split_file")
        notes.append(f"the split is that of {source.path.name}")
        if source.format == ".npz":
            return split_from_arrays(str(source.path), io.read_npz(source), len(nodes.ids), which)
        return read_split_column(io.read_split_table(source, plan, nodes.ids), 0)
    if not plan.use_stored_split:
        return None
    if nodes.table is not None and plan.split_column is not None:
        return read_split_column(nodes.table, nodes.table.find(plan.split_column, "split_column"))
    if not has_split(graph.arrays):
        return None
    notes.append(f"the split is that of {graph.path.name}")
    return split_from_arrays(str(graph.path), graph.arrays, len(nodes.ids), which, whole=False)


def _network_weights(raw: RawGraph, encoder: Encoder) -> np.ndarray | None:
    if raw.weights is None or encoder.edges is None:
        return raw.weights
    if encoder.edges.is_signed or raw.weights.min() < 0:
        raw.notes.append("weights may be negative, so they serve only as a column")
        return None
    return raw.weights


def remedy_unless_trusted(
    leak: Leak, files: io.Inputs, plan: io.Plan, innocence: str
) -> str | None:
    """Says how to drop a leak's column, or to vouch for it. `innocence` says when that is right."""
    trusted, ignored = io.as_list(plan.trusted_columns), io.as_list(plan.ignore_columns)
    table, file = files.nodes(plan).table, files.feature_file(plan)
    names = [str(name) for name in trusted]
    if table is not None:
        names += [table.name(place) for name in trusted for place in table.lookup(name)]
    if io.name_key(leak.column) in map(io.name_key, names):
        return None
    has_nameless_matrix = file is not None and file.matrix is not None and file.names is None
    is_in_table = table is not None and table.lookup(leak.column, by_number=False)
    if has_nameless_matrix and leak.column.startswith("feature ") and not is_in_table:
        drop = "remove that column from the matrix"
    else:
        drop = f"set {io.list_option('ignore_columns', [*ignored, leak.column])}"
    vouch = io.list_option("trusted_columns", [*trusted, leak.column])
    return f"{drop}, or {vouch} if it {innocence}"
