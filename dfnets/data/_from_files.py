"""Puts a user's files together as one dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dfnets import io
from dfnets.data import _encoding
from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._feature_columns import CHOICES, encode_column, fit_columns, gives_away
from dfnets.data._label_columns import (
    LABEL_NAMES,
    looks_like_split,
    read_labels,
    read_split_column,
)
from dfnets.data._labels import Labels, check_learnable, labels_from_array, no_labels
from dfnets.data._schema import Part, Schema
from dfnets.data._splits import complete_split, has_split, split_from_arrays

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
    blocks, encoding = files.features()
    nodes, notes = files.nodes, files.context.notes
    drawing = settings["split_shares"], settings["split_seed"], notes if found else []
    found = found or no_labels(len(nodes.ids), schema)
    split = complete_split(files.split(), found.values, *drawing)
    seen = np.r_[split.train, split.val]
    seen = seen[seen < len(nodes.ids)]  # a split that is out of range is refused later
    for block, part in zip(blocks, [] if schema else encoding, strict=False):
        if part["kind"] in ("number", "time", "category") and gives_away(block, found.values, seen):
            files.context.warn(
                f"{part['name']!r} gives the label away; unless it is known for the nodes to be "
                "predicted, list it in --data.ignore_columns"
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
        encoding,
        notes,
        settings["directed"],
    )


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
        graph = io.read_graph(context.open(settings["edges"]), io.EdgeOptions.among(settings), ids)
        if settings["directed"] and graph.is_undirected:
            raise ValueError(f"{graph.path} says that it is undirected; omit --data.directed.")
        self.graph, self.extra = graph, None
        if table is not None:
            table = io.with_names(table, graph.names)
        elif graph.nodes is not None:  # GraphML's own ids join its edges, whatever else it holds
            table, id_column = graph.nodes, "id"
        self.label_columns, self.split_column = self._label_and_split_columns(table)
        self.aside = {*self.label_columns, *self.split_column}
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

    def features(self) -> tuple[list[Any], list[Part]]:
        """Returns a block of columns for each part of the encoding, and those parts."""
        table, matrix = self.nodes.table, self._feature_matrix()
        if table is not None and self.extra is not None and self.extra.table is not None:
            more, ids = io.by_id(self.extra.table, self.nodes.ids, self.settings["id_column"])
            self.aside.add(table.width + ids)
            table = table.beside(more)
        parts = self.trained or [part | {"version": 2} for part in self._fit(table, matrix)]
        return [self._encode(part, table, matrix) for part in parts], parts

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

    def _fit(self, table: io.Table | None, matrix: Any) -> list[Part]:
        parts = [] if table is None else fit_columns(table, self.aside, self.settings)
        if matrix is not None:
            parts.append(_encoding.fit_matrix(matrix, rescale=True))
        if any(part["kind"] != "text" for part in parts):
            return parts
        lacking = "no features but text" if parts else "no features"
        self.context.notes.append(
            f"there are {lacking}, so each node is described by its neighbours"
        )
        ids = io.comparable(self.nodes.ids).to_pylist()
        return [*parts, _encoding.fit_neighbours(self.nodes.edge_index, ids)]

    def _encode(self, part: Part, table: io.Table | None, matrix: Any) -> Any:
        if part["kind"] == "neighbours":
            ids, is_alone = io.comparable(self.nodes.ids).to_pylist(), len(self.trained) < 2
            return _encoding.encode_neighbours(self.nodes.edge_index, ids, part, is_alone)
        if part["kind"] == "matrix":
            if self.extra is None or matrix is None:
                raise ValueError("the model was trained on a matrix; pass --data.features.")
            return _encoding.encode_matrix(str(self.extra.path), matrix, part)
        if table is None:
            raise ValueError(f"the model needs the column {part['name']!r}; pass --data.nodes.")
        return encode_column(table, part)
