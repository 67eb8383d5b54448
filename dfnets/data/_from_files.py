"""Puts a user's files together as one dataset."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from dfnets import io
from dfnets.data import _encoding
from dfnets.data._dataset import NodeDataset, Split, is_labelled
from dfnets.data._edge_columns import Timeline, clock_of, edge_values, fit_edge_columns, times_in
from dfnets.data._feature_columns import CHOICES, encode_column, fit_columns, gives_away
from dfnets.data._graph_columns import Links, describe_graph_columns, fit_graph, graph_blocks
from dfnets.data._label_columns import (
    LABEL_NAMES,
    looks_like_split,
    read_labels,
    read_split_column,
)
from dfnets.data._labels import Labels, check_learnable, labels_from_array, no_labels
from dfnets.data._record import keys_of
from dfnets.data._schema import GRAPH_KINDS, Part, Schema
from dfnets.data._splits import complete_split, cut_by_time, has_split, split_from_arrays

_SPLIT_NAMES = {"split", "set", "subset", "partition", "mask", "fold"}


def read_dataset(settings: Mapping[str, Any], schema: Schema | None, labels: str) -> NodeDataset:
    """`settings` are the arguments of `Files`. `labels` is "required", "optional" or "unread"."""
    if schema is not None and schema["encoding"] is None:
        raise ValueError(
            "the model was trained on a dataset that makes its own features, so it cannot read "
            "files; train one with configs/files.yaml."
        )
    files = _OpenFiles(settings, schema, reads_labels=labels != "unread")
    found = files.labels(is_required=labels == "required")
    nodes, notes = files.nodes, files.context.notes
    drawing = settings["split_shares"], settings["split_seed"], notes if found else []
    timeline, split = files.timeline(found) if found and files.time_column else (None, None)
    found = found or no_labels(len(nodes.ids), schema)
    split = split or complete_split(files.split(), found.values, *drawing)
    columns = files.features(*timeline.until(split.train) if timeline else ())
    blocks = columns.blocks()
    seen = np.r_[split.train, split.val]
    seen = seen[seen < len(nodes.ids)]  # a split that is out of range is refused later
    for name in [] if schema else _giving_away(blocks, columns.parts, found.values, seen):
        files.context.warn(
            f"{name!r} gives the label away, or nearly; unless it is known for the nodes to be "
            "predicted, list its column in --data.ignore_columns"
        )
    return NodeDataset(
        nodes.edge_index,
        _encoding.side_by_side(blocks),
        found.values,
        len(found.names),
        split,
        files.graph.weights,
        found.task,
        io.as_numpy(nodes.ids),
        found.names,
        columns.parts,
        notes,
        settings["directed"],
        edge_values=dict(columns.links.values),
        until=partial(timeline.dataset, columns.features_at) if timeline else None,
    )


def _giving_away(
    blocks: list[Any], parts: list[Part], labels: np.ndarray, seen: np.ndarray
) -> Iterator[str]:
    for block, part in zip(blocks, parts, strict=True):
        if "name" in part and gives_away(block, labels, seen, part["kind"]):
            yield part["name"]
        for value in part["values"] if part["kind"] == "edges" else ():
            made = ((c, n) for c, n in enumerate(part["names"]) if f" {value} of edges" in n)
            telling = (n for c, n in made if gives_away(block[:, [c]], labels, seen, "number"))
            yield from itertools.islice(telling, 1)


@dataclasses.dataclass
class _Columns:
    """Holds the nodes' own blocks of features, and makes the graph's from all edges or some."""

    parts: list[Part]
    own: list[Any]
    links: Links
    ids: Any
    clock: str | None  # the edges' column of times, under a split by time

    def links_at(self, is_made: Any) -> Links:
        values = {name: values[is_made] for name, values in self.links.values.items()}
        if self.clock in values:  # ages recur in a later period, and times do not
            values[self.clock] = values[self.clock] - np.nanmax(values[self.clock], initial=-np.inf)
        return Links(self.links.keys, self.links.ends[:, is_made], values)

    def blocks(self, is_made: Any = slice(None)) -> list[Any]:
        links, blocks = self.links_at(is_made), list(self.own)
        if (rest := self.parts[len(blocks) :]) and rest[0]["kind"] == "neighbours":
            ids, part = io.comparable(self.ids).to_pylist(), rest.pop(0)
            blocks.append(_encoding.encode_neighbours(links.ends, ids, part, not blocks))
        return blocks + (graph_blocks(links, rest) if rest else [])

    def features_at(self, is_there: np.ndarray, is_made: np.ndarray) -> Any:
        features = _encoding.side_by_side(self.blocks(is_made))
        return scipy.sparse.diags_array(is_there, dtype=np.float32, format="csr") @ features


class _OpenFiles:
    """Holds the graph joined to its node table, and makes the labels, split and features."""

    def __init__(self, settings: Mapping[str, Any], schema: Schema | None, reads_labels: bool):
        self.settings, self.schema, self.reads_labels = settings, schema, reads_labels
        self.trained = (schema and schema["encoding"]) or []
        # A run from before the parts had a version took its edges at face value, and goes on so.
        checks = all("version" in part for part in self.trained)
        self.context = context = io.ReadContext(settings["encoding"], settings["decimal"], checks)
        self.id_names = io.ID_NAMES | io.name_keys(id_column := settings["id_column"])
        table = ids = None
        if settings["nodes"] is not None:
            known = self.id_names | LABEL_NAMES | io.name_keys(settings["label_column"])
            sheet = io.Sheet(settings["node_sheet"], "node_sheet", ("node", "vert"))
            table = io.read_table(context.open(settings["nodes"]), known, sheet)
            ids = io.possible_ids(table, id_column)
        self.has_graph_columns = signed = (
            self.trained[-1]["kind"] in GRAPH_KINDS if self.trained else settings["graph_columns"]
        )
        source, asked = context.open(settings["edges"]), io.EdgeOptions.among(settings)
        graph = io.read_graph(source, asked, ids, signed=signed)
        if settings["directed"] and graph.is_undirected:
            raise ValueError(f"{graph.path} says that it is undirected; omit --data.directed.")
        self.graph, self.extra = graph, None
        if table is not None:
            table = io.with_names(table, graph.names)
        elif graph.nodes is not None:  # GraphML's own ids join its edges, whatever else it holds
            table, id_column = graph.nodes, "id"
        self.label_columns, self.split_column = self._label_and_split_columns(table)
        self.ignored, self.time_column, self.clock = (
            io.as_list(settings["ignore_columns"]),
            [],
            None,
        )
        if reads_labels and settings["split_by"] is not None:
            if table is None:
                raise ValueError("split_by needs a table; pass --data.nodes.")
            self.time_column = [table.find(settings["split_by"], "split_by")]
            self.clock = clock_of(graph.edges, table.name(self.time_column[0]), self.ignored)
        self.aside = {*self.label_columns, *self.split_column, *self.time_column}
        if settings["features"] is not None:
            source = context.open(settings["features"])
            self.extra = io.read_features(source, self.id_names, settings["feature_sheet"])
        elif graph.features is not None:
            self.extra = io.FeatureFile(graph.path, graph.features)
        if table is None and self.extra and self.extra.table is not None:
            table, self.extra = self.extra.table, None
        if table is None:
            rows = self.extra.matrix.shape[0] if self.extra and self.extra.ids is None else None
            self.nodes = io.nodes_of_edges(graph, context, rows)
        else:
            named = [name for option in CHOICES for name in io.as_list(settings[option])]
            named += [part["name"] for part in self.trained if "name" in part]
            no_ids = self.aside.union(*map(table.lookup, named))
            self.nodes = io.join_nodes(
                graph, table, id_column, no_ids, settings["add_unknown_nodes"]
            )
            if self.nodes.id_column is not None:
                context.notes.append(f"used as ids: {table.listed([self.nodes.id_column])}")
                self.aside.add(self.nodes.id_column)
        if schema is None:
            io.check_links(graph, self.nodes, context)

    def _label_and_split_columns(self, table: io.Table | None) -> tuple[list[int], list[int]]:
        labels, split = io.as_list(self.settings["label_column"]), self.settings["split_column"]
        if not self.reads_labels:
            return [], []
        if table is None:
            if split is not None or (labels and labels[0] not in self.graph.arrays):
                raise ValueError("label_column and split_column need a table; pass --data.nodes.")
            return [], []
        found = [table.find(name, "label_column") for name in labels]
        if not found and io.first_of(self.graph.arrays, *io.LABEL_ARRAYS) is None:
            is_pair = table.names is None and table.width <= 2
            usual = [table.width - 1] if is_pair else table.matching(LABEL_NAMES)
            # Gephi and GraphML call a node's title its label.
            found = [c for c in usual if len(table.columns[c].unique()) < len(table)]
            found = found if len(found) == 1 else []
        if split is not None:
            return found, [table.find(split, "split_column")]
        usual = table.matching(_SPLIT_NAMES) if table.names else [table.width - 1]
        return found, [c for c in usual if c not in found and looks_like_split(table, c)][:1]

    def labels(self, is_required: bool) -> Labels | None:
        settings, table, arrays = self.settings, self.nodes.table, self.graph.arrays
        stored = io.first_of(arrays, *io.as_list(settings["label_column"]), *io.LABEL_ARRAYS)
        if table is not None and self.label_columns:
            origin = f"{table.path}, column {table.listed(self.label_columns)},"
            self.context.notes.append(f"used as labels: {table.listed(self.label_columns)}")
            labels = read_labels(table, self.label_columns, settings, self.schema)
        elif stored is not None and self.reads_labels:
            origin = f"{self.graph.path}, its labels,"
            count, names = len(self.nodes.ids), arrays.get("class_names")
            labels = labels_from_array(origin, stored, count, settings["task"], self.schema, names)
        elif is_required:
            among = f", one of {table.listed()}" if table else ", and --data.nodes"
            raise ValueError(f"it is unclear what to predict; set --data.label_column{among}.")
        else:
            return None
        if is_required and self.schema is None:
            check_learnable(origin, labels)
        return labels

    def split(self) -> Split | None:
        settings, table, notes = self.settings, self.nodes.table, self.context.notes
        path, arrays = self.graph.path, self.graph.arrays
        if not self.reads_labels:
            return None
        if has_file := settings["split_file"] is not None:
            source = self.context.open(settings["split_file"])
            if source.format != ".npz":
                return self._split_table(source)
            path, arrays = source.path, io.read_npz(source)
        elif not settings["use_stored_split"] and settings["split_column"] is None:
            return None
        elif table is not None and self.split_column:
            notes.append(f"used as the split: {table.listed(self.split_column)}")
            return read_split_column(table, self.split_column[0])
        elif not has_split(arrays):
            return None
        notes.append(f"the split is that of {path.name}")
        count, which = len(self.nodes.ids), settings["split_seed"]
        return split_from_arrays(str(path), arrays, count, which, whole=has_file)

    def _split_table(self, source: io.Source) -> Split:
        sheet = io.Sheet(self.settings["split_sheet"], "split_sheet", ("split",))
        table = io.with_names(
            io.read_table(source, self.id_names | {"split"}, sheet), self.nodes.ids
        )
        table, ids = io.by_id(table, self.nodes.ids, self.settings["id_column"])
        others = table.matching(_SPLIT_NAMES) or [c for c in range(table.width) if c != ids]
        if len(others) != 1:
            raise ValueError(f"{table.path} must have the columns id and split; name them so.")
        self.context.notes.append(f"the split is that of {table.path.name}")
        return read_split_column(table, others[0])

    def timeline(self, labels: Labels) -> tuple[Timeline, Split]:
        """Returns when the nodes and the edges came to be, and the split by that."""
        table, [column], notes = self.nodes.table, self.time_column, self.context.notes
        assert table is not None
        times, name, labelled = (
            times_in(table, column),
            table.name(column),
            is_labelled(labels.values),
        )
        origin, shares = f"{table.path}, column {name!r},", self.settings["split_shares"]
        split = cut_by_time(origin, np.where(labelled, times, np.nan), shares)
        ends = [table.cell(part[times[part].argmax()], column) for part in split[:2]]
        notes.append(f"the split is by {name!r}: train up to {ends[0]}, and val up to {ends[1]}")
        if timeless := (labelled & np.isnan(times)).sum():
            notes.append(f"{timeless:,} labelled nodes have no {name!r}, and are left out of it")
        made = np.nan_to_num(times, nan=-np.inf)[self.nodes.edge_index].max(0)
        if (edges := self.graph.edges) is not None and self.clock is not None:
            own, what = times_in(edges.contiguous(), self.clock), edges.listed([self.clock])
            notes.append(f"each part of the split sees the edges whose {what} is not later")
            made = np.maximum(made, own)
            if not (own <= times[split.train].max()).any() or (own < np.nanmin(times)).all():
                raise ValueError(
                    f"{edges.path}: the times in {what} all lie before, or after, those of the "
                    f"training nodes in {name!r}; write both in one unit, or list {what} in "
                    "--data.ignore_columns."
                )
        return Timeline(times, made), split

    def features(self, is_there: Any = None, is_made: Any = slice(None)) -> _Columns:
        """A new encoding is fitted to the nodes and the edges that are marked, or to all."""
        table, matrix, ids = self.nodes.table, self._feature_matrix(), self.nodes.ids
        if table is not None and self.extra is not None and self.extra.table is not None:
            more, column = io.by_id(self.extra.table, ids, self.settings["id_column"])
            self.aside.add(table.width + column)
            table = table.beside(more)
        parts, edges = list(self.trained), self.graph.edges
        if not parts:
            fitted = self._fit(table, matrix, is_there, self.nodes.edge_index[:, is_made])
            parts = [part | {"version": 2} for part in fitted]
        made = ("neighbours", *GRAPH_KINDS)
        own = [self._encode(part, table, matrix) for part in parts if part["kind"] not in made]
        columns = _Columns(parts, own, Links(np.arange(0), self.nodes.edge_index), ids, None)
        if not self.has_graph_columns:
            return columns
        if self.trained:
            summary = parts[-2]
        else:
            rows, ignored = np.arange(self.graph.pairs.shape[1])[is_made], self.ignored
            weights = self.graph.weights
            summary = {"columns": fit_edge_columns(self.graph, rows, ignored)}
            summary["clock"] = (
                None if edges is None or self.clock is None else edges.name(self.clock)
            )
            summary["is_signed"] = bool(weights is not None and (weights < 0).any())
        values = edge_values(self.graph, summary["columns"])
        columns.links = Links(keys_of(io.as_numpy(ids), len(ids)), self.nodes.edge_index, values)
        columns.clock = summary["clock"]
        if not self.trained:
            # A table with columns of its own lists events, which have a direction.
            lists_events = bool(set(map(str.lower, values)) - {"weight"}) or summary["is_signed"]
            has_sides = self.settings["directed"] or (lists_events and not self.graph.is_undirected)
            parts += fit_graph(columns.links_at(is_made), has_sides)
            parts[-2] |= summary
        if self.graph.weights is not None and (
            summary["is_signed"] or self.graph.weights.min() < 0
        ):
            self.context.notes.append("weights may be negative, so they serve only as a column")
            self.graph.weights = None
        notes = self.context.notes
        if summary["columns"]:  # the reader cannot know that they are used
            notes[:] = [note.replace("; ignored: ", "; other columns: ") for note in notes]
        notes += describe_graph_columns(parts[-2:])
        return columns

    def _feature_matrix(self) -> Any:
        file, notes = self.extra, self.context.notes
        if file is None or file.matrix is None:
            return None
        is_in_order = self.graph.is_numbered and file.ids is None
        matrix = file.matrix if is_in_order else file.in_order_of(self.nodes.ids, notes)
        for part in self.trained:
            if file.is_listed and part["kind"] == "matrix":
                if matrix.shape[1] > part["width"]:
                    notes.append(f"the model knows no feature after {part['width'] - 1:,}")
                matrix.resize(matrix.shape[0], part["width"])
        notes.append(f"used as features: the matrix in {file.path.name}")
        return _encoding.checked_matrix(str(file.path), matrix, len(self.nodes.ids), gaps=True)

    def _fit(self, table: io.Table | None, matrix: Any, is_there: Any, ends: Any) -> list[Part]:
        parts, edges = [], self.graph.edges
        if table is not None:
            table = table if is_there is None else table.rows(np.flatnonzero(is_there))
            of_edges = [name for name in self.ignored if edges and edges.lookup(name, False)]
            ignored = [n for n in self.ignored if n not in of_edges or table.lookup(n)]
            parts = fit_columns(table, self.aside, {**self.settings, "ignore_columns": ignored})
        if matrix is not None:
            matrix = matrix if is_there is None else matrix[is_there]
            parts.append(_encoding.fit_matrix(matrix, rescale=True))
        if any(part["kind"] != "text" for part in parts):
            return parts
        lacking = "no features but text" if parts else "no features"
        self.context.notes.append(
            f"there are {lacking}, so each node is described by its neighbours"
        )
        ids = io.comparable(self.nodes.ids).to_pylist()
        return [*parts, _encoding.fit_neighbours(ends, ids)]

    def _encode(self, part: Part, table: io.Table | None, matrix: Any) -> Any:
        if part["kind"] == "matrix":
            if self.extra is None or matrix is None:
                raise ValueError("the model was trained on a matrix; pass --data.features.")
            return _encoding.encode_matrix(str(self.extra.path), matrix, part)
        if table is None:
            raise ValueError(f"the model needs the column {part['name']!r}; pass --data.nodes.")
        return encode_column(table, part)
