"""Puts a user's files together as one dataset."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dfnets.data import _encoding
from dfnets.data._dataset import NodeDataset, Split
from dfnets.data._labels import Labels, check_learnable, labels_from_array, no_labels
from dfnets.data._readers import nodes as joining
from dfnets.data._readers.columns import ColumnChoice, encode_column, fit_columns
from dfnets.data._readers.delimited import read_table
from dfnets.data._readers.edge_list import EdgeColumns
from dfnets.data._readers.features import FeatureFile, read_features, rows_by_id
from dfnets.data._readers.formats import format_of
from dfnets.data._readers.graph_formats import LABEL_ARRAYS, read_graph
from dfnets.data._readers.ids import ID_NAMES, comparable
from dfnets.data._readers.labels import (
    LABEL_NAMES,
    looks_like_split,
    read_labels,
    read_split_column,
)
from dfnets.data._readers.layout import name_key
from dfnets.data._readers.leaks import gives_away
from dfnets.data._readers.matrices import first_of, stored_features
from dfnets.data._readers.pipes import keeping_pipes
from dfnets.data._readers.table import Dialect, Table, as_numpy
from dfnets.data._schema import Part, Schema
from dfnets.data._splits import complete_split, has_split, read_split, split_from_arrays

_CHOICES = ("feature_columns", "ignore_columns", "categorical_columns")
_SPLIT_NAMES = {"split", "set", "subset", "partition", "mask", "fold"}


@keeping_pipes()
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
    nodes, notes = files.nodes, files.dialect.notes
    drawing = settings["split_shares"], settings["split_seed"], notes if found else []
    found = found or no_labels(len(nodes.ids), schema)
    split = complete_split(files.split(), found.values, *drawing)
    if schema is None:
        files.warn_of_leaks(blocks, encoding, found.values, np.r_[split.train, split.val])
    return NodeDataset(
        nodes.edge_index,
        _encoding.side_by_side(blocks),
        found.values,
        len(found.names),
        split,
        nodes.weights,
        found.task,
        as_numpy(nodes.ids),
        found.names,
        encoding,
        notes,
        settings["directed"],
    )


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])


class _OpenFiles:
    def __init__(
        self, settings: Mapping[str, Any], schema: Schema | None, reads_labels: bool
    ) -> None:
        self.settings, self.schema, self.reads_labels = settings, schema, reads_labels
        self.dialect = Dialect(settings["encoding"], settings["decimal"])
        keys = "source_column", "target_column", "weight_column", "use_weights", "edge_header"
        asked = EdgeColumns(*(settings[key] for key in keys))
        self.graph = read_graph(Path(settings["edges"]), self.dialect, asked)
        if settings["directed"] and self.graph.is_undirected:
            raise ValueError(f"{self.graph.path} says that it is undirected; omit --data.directed.")
        table = self._node_table()
        self.label_columns, self.split_column = self._label_and_split_columns(table)
        self.extra = extra = self._feature_file()
        aside = {*self.label_columns, *self.split_column}
        if table is None and extra is not None and extra.table is not None:
            table, self.extra = extra.table, None
        rows = (
            extra.matrix.shape[0] if extra and extra.table is None and extra.ids is None else None
        )
        # GraphML's own ids join its edges, whatever else its nodes hold.
        id_column = "id" if table is self.graph.nodes else settings["id_column"]
        named = [n for key in _CHOICES for n in _listed(settings[key])]
        named += [part.get("name", "") for part in (schema and schema["encoding"]) or []]
        no_ids = aside | set(table.matching(map(name_key, filter(None, named))) if table else [])
        adds = settings["add_unknown_nodes"]
        self.nodes = joining.join(self.graph, self.dialect, table, id_column, no_ids, adds, rows)
        if schema is None:
            joining.check_links(self.graph, self.nodes, self.dialect)
        if self.nodes.table is not None and self.nodes.id_column is not None:
            self._note(f"used as ids: {self.nodes.table.listed([self.nodes.id_column])}")
            aside.add(self.nodes.id_column)
        self.aside = aside

    def _note(self, note: str) -> None:
        self.dialect.notes.append(note)

    def _id_names(self) -> set[str]:
        return ID_NAMES | {name_key(name) for name in _listed(self.settings["id_column"])}

    def _node_table(self) -> Table | None:
        if self.settings["nodes"] is None:
            return self.graph.nodes
        known = (
            self._id_names()
            | set(map(name_key, _listed(self.settings["label_column"])))
            | LABEL_NAMES
        )
        return joining.with_names(read_table(Path(self.settings["nodes"]), self.dialect, known))

    def _feature_file(self) -> FeatureFile | None:
        if self.settings["features"] is not None:
            return read_features(Path(self.settings["features"]), self.dialect, self._id_names())
        stored = stored_features(self.graph.path, self.graph.arrays)
        return None if stored is None or not stored.ndim else FeatureFile(self.graph.path, stored)

    def _label_and_split_columns(self, table: Table | None) -> tuple[list[int], list[int]]:
        labels, split = _listed(self.settings["label_column"]), self.settings["split_column"]
        if not self.reads_labels:
            return [], []
        if table is None:
            if split is not None or (labels and labels[0] not in self.graph.arrays):
                raise ValueError("label_column and split_column need a table; pass --data.nodes.")
            return [], []
        found = [table.find(name, "label_column") for name in labels]
        if not found and first_of(self.graph.arrays, *LABEL_ARRAYS) is None:
            # Gephi and GraphML call a node's title its label.
            usual = table.matching(LABEL_NAMES)
            found = [c for c in usual if len(table.columns[c].unique()) < len(table)]
            found = found if len(found) == 1 else []
        if split is not None:
            return found, [table.find(split, "split_column")]
        usual = [column for column in table.matching(_SPLIT_NAMES) if column not in found]
        return found, [column for column in usual if looks_like_split(table, column)][:1]

    def labels(self, is_required: bool) -> Labels | None:
        settings, table = self.settings, self.nodes.table
        stored = first_of(self.graph.arrays, *_listed(settings["label_column"]), *LABEL_ARRAYS)
        if table is not None and self.label_columns:
            origin = f"{table.path}, column {table.listed(self.label_columns)},"
            self._note(f"used as labels: {table.listed(self.label_columns)}")
            task, separator = settings["task"], settings["label_separator"]
            missing = settings["missing_labels"] and list(map(str, settings["missing_labels"]))
            labels = read_labels(table, self.label_columns, task, separator, missing, self.schema)
        elif stored is not None and self.reads_labels:
            origin = f"{self.graph.path}, its labels,"
            count, names = len(self.nodes.ids), self.graph.arrays.get("class_names")
            labels = labels_from_array(origin, stored, count, settings["task"], self.schema, names)
        elif is_required:
            among = (
                f", one of {table.listed(range(len(table.columns)))}"
                if table
                else ", and --data.nodes"
            )
            raise ValueError(f"it is unclear what to predict; set --data.label_column{among}.")
        else:
            return None
        if is_required and self.schema is None:
            check_learnable(origin, labels)
        return labels

    def split(self) -> Split | None:
        settings, table, count = self.settings, self.nodes.table, len(self.nodes.ids)
        if not self.reads_labels:
            return None
        if settings["split_file"] is not None:
            path = Path(settings["split_file"])
            self._note(f"the split is that of {path.name}")
            return read_split(path, count) if format_of(path) == ".npz" else self._split_table(path)
        if not settings["use_stored_split"] and settings["split_column"] is None:
            return None
        if table is not None and self.split_column:
            self._note(f"used as the split: {table.listed(self.split_column)}")
            return read_split_column(table, self.split_column[0])
        if has_split(self.graph.arrays):
            self._note(f"the split is that of {self.graph.path.name}")
            which = settings["split_seed"]
            return split_from_arrays(
                str(self.graph.path), self.graph.arrays, count, which, whole=False
            )
        return None

    def _split_table(self, path: Path) -> Split:
        table = read_table(path, self.dialect, self._id_names() | {"split"}, sheet=("split",))
        if table.names is None and looks_like_split(table.rows(slice(1)), len(table.columns) - 1):
            table = dataclasses.replace(table, names=[""] * (len(table.columns) - 1) + ["split"])
        table, ids = joining.by_id(
            joining.with_names(table), self.nodes.ids, self.settings["id_column"]
        )
        others = table.matching(_SPLIT_NAMES) or [c for c in range(len(table.columns)) if c != ids]
        if len(others) != 1:
            raise ValueError(f"{path} must have the columns id and split; name them so.")
        return read_split_column(table, others[0])

    def features(self) -> tuple[list[Any], list[Part]]:
        """A block of columns for each part of the encoding."""
        table = self._feature_table()
        stored = self.schema and self.schema["encoding"]
        widths = [part["width"] for part in stored or [] if part["kind"] == "matrix"]
        matrix = self._feature_matrix(widths[0] if widths else None)
        parts = stored or self._fit(table, matrix)
        return [self._encode(part, table, matrix) for part in parts], parts

    def warn_of_leaks(
        self, blocks: list[Any], parts: list[Part], labels: np.ndarray, nodes: np.ndarray
    ) -> None:
        nodes = nodes[nodes < len(labels)]  # a split that is out of range is refused later
        for block, part in zip(blocks, parts, strict=True):
            if part["kind"] in ("number", "time", "category") and gives_away(block, labels, nodes):
                self.dialect.warn(
                    f"{part['name']!r} gives the label away; unless it is known for the nodes to "
                    "be predicted, list it in --data.ignore_columns"
                )

    def _feature_table(self) -> Table | None:
        """The node table, with the columns of a table of features after its own."""
        table = self.nodes.table
        if table is None or self.extra is None or self.extra.table is None:
            return table
        more, ids = joining.by_id(self.extra.table, self.nodes.ids, self.settings["id_column"])
        return table.beside(more, ids)

    def _feature_matrix(self, trained_width: int | None) -> Any:
        file, nodes = self.extra, self.nodes
        if file is None or file.matrix is None:
            return None
        matrix = file.matrix
        if file.ids is not None:
            matrix = rows_by_id(file, nodes.ids, self.dialect.notes)
        elif self.graph.names is not None:
            joining.check_row_order(file.path, nodes)
        if file.is_listed and trained_width is not None:
            matrix.resize(matrix.shape[0], trained_width)  # the model knows no later index
        self._note(f"used as features: the matrix in {file.path.name}")
        return _encoding.checked_matrix(str(file.path), matrix, len(nodes.ids), gaps=True)

    def _fit(self, table: Table | None, matrix: Any) -> list[Part]:
        only, *others = (self.settings[key] for key in _CHOICES)
        choice = ColumnChoice(None if only is None else _listed(only), *map(_listed, others))
        parts = [] if table is None else fit_columns(table, self.aside, choice)
        if matrix is not None:
            parts.append(_encoding.fit_matrix(matrix, rescale=True))
        if any(part["kind"] != "text" for part in parts):
            return parts
        lacking = "no features but text" if parts else "no features"
        self._note(f"there are {lacking}, so each node is described by its neighbours")
        return [*parts, _encoding.fit_neighbours(self.nodes.edge_index, self._comparable_ids())]

    def _comparable_ids(self) -> list[str]:
        return comparable(self.nodes.ids).to_pylist()

    def _encode(self, part: Part, table: Table | None, matrix: Any) -> Any:
        if part["kind"] == "neighbours":
            ids, is_alone = (
                self._comparable_ids(),
                not self.schema or self.schema["encoding"] == [part],
            )
            return _encoding.encode_neighbours(self.nodes.edge_index, ids, part, is_alone)
        if part["kind"] == "matrix":
            if self.extra is None or matrix is None:
                raise ValueError(
                    "the model was trained on a matrix of features; pass --data.features."
                )
            return _encoding.encode_matrix(str(self.extra.path), matrix, part)
        if table is None:
            raise ValueError(f"the model needs the column {part['name']!r}; pass --data.nodes.")
        return encode_column(table, part)
