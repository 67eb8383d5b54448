"""A DataModule from a user's own files."""

import copy
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from dfnets._checks import finite, one_of, whole_number
from dfnets._plain import plain_part
from dfnets.data._dataset import NodeDataset
from dfnets.data._module import GraphDataModule, paths_in
from dfnets.data._splits import check_shares
from dfnets.io import Kind, NodeSide, TableInMemory, TaskChoice

if TYPE_CHECKING:
    PathOrTable = str | os.PathLike[str] | TableInMemory
else:  # given a class, the parser of configs would read a file as that class's settings
    PathOrTable = str


class Files(GraphDataModule):
    """Reads a graph, its nodes and their features from files.

    A column is given by its name, in any letter case, or by its place from 1. A pandas DataFrame or
    an Arrow table serves wherever a path does. The options that are left open are filled in once,
    which gives the *plan*. A run stores it, and later files are read by it.

    Args:
        edges: An edge list (text, Excel or Parquet), a `.mtx`, a `.graphml` or an `.npz`.
        nodes: A table with a row for each node: its id, its label and any features.
        features: A `.npy`, `.npz` or `.mtx` matrix, JSON lists of indices, or a table.
        label_column: What to predict; several columns for several labels or targets.
        task: "multiclass", "multilabel" or "regression". Default: as the labels suggest.
        label_separator: Parts the labels in one cell. Default: | or ; where the cells have one.
        id_column: Of the nodes' ids. Default: the one with a usual name, or that the edges use.
        source_column: Of an edge's first end.
        target_column: Of its second end.
        weight_column: Of its weight. Default: one with a usual name, or else the one after the ends
            in a file without a header.
        use_weights: False gives every edge the weight 1.
        edge_header: Whether the edge list starts with column names. Default: as it appears.
        add_unknown_nodes: Adds the ends of edges that `nodes` lacks, with no label or features.
        feature_columns: The only node columns to use. Default: all but names, ids and constants.
        ignore_columns: Columns of the nodes, or of the edges, to use for nothing.
        categorical_columns: Node columns to take as categories, whatever they hold.
        split_column: Holds train, val, test or nothing. Default: one named split.
        split_file: A table of ids and those words, or an `.npz` with `train_idx` and so on.
        use_stored_split: False draws a split even if the files hold one.
        split_shares: Of train, val and test, in a stratified draw.
        split_seed: Draws the split, or picks one of several in an `.npz`.
        encoding: Of text that is not UTF-8 and has no byte-order mark. Default: Windows-1252.
        decimal: The decimal mark, where the numbers leave it open.
        self_loops: Gives each node a loop.
        directed: Keeps the edges' directions, for a model that filters along and against them.
        missing_labels: The labels that mean unlabelled, beside an empty cell. Default: NA, N/A,
            NaN, null and their like. An empty list keeps those as classes.
        bipartite: True takes the sources and the targets for two sets of nodes, such as users and
            items, whose ids may coincide. Default: as the names of the ends show.
        edge_sheet: The title of the workbook's sheet for `edges`. Default: the one that fits.
        node_sheet: The same for `nodes`.
        feature_sheet: The same for `features`.
        split_sheet: The same for `split_file`.
        graph_columns: Adds features that are made from the graph: degrees, summaries of the edges'
            own columns and positions, and for trees the neighbours' features and training labels.
        split_by: A node column of dates or numbers. The earliest nodes train, the next validate and
            the latest test, by `split_shares`. Each part sees no later node or edge.
        time_column: Says when each edge was made, for `split_by`. Default: the one of the same
            name, or with a usual name, or that holds dates.
        use_times: False says that no column does.
        skip_bad_rows: Leaves out, and counts, the edges that lack an end or a usable weight.
        trusted_columns: Columns that seem to give the label away, but are known for the nodes to be
            predicted. A matrix's are called "feature 0" and so on.
        edge_separator: Parts the cells of the edge list, as ";" or "tab" may. Default: as its first
            lines show, which is also tried if this does not yield the columns that are named.
        node_separator: The same for `nodes`.
        node_header: Whether `nodes` starts with column names. Default: as it appears.
        node_side: Which of two sets of nodes `nodes` describes, by their plain ids: "sources",
            "targets" or "both". "prefixed" means ids such as `item_id:7`. Default: as the ids show.
        node_columns: The kind of each node column that is named: "number", "date", "category" or
            "text". "id", "constant", "empty" and "ignored" leave it out. Default: as its cells
            show. More than half must be numbers or dates, of which a tenth may be other text.
            Text has more than 20 values, most of which occur once, and words that recur. The 1,000
            commonest categories and 20,000 words are used.
        edge_columns: The same for the edges' columns, which graph columns summarise. They take no
            text, at most 20 categories of a column, and 64 numbers and categories in all.
        min_rating: For link prediction, the lowest weight or rating of a link. Other rows are
            dislikes. Default: 70% of the highest rating, and for other weights any above 0.
    """

    def __init__(
        self,
        edges: PathOrTable | None = None,
        nodes: PathOrTable | None = None,
        features: PathOrTable | None = None,
        label_column: str | int | list[str | int] | None = None,
        task: TaskChoice = "auto",
        label_separator: str | None = None,
        id_column: str | int | None = None,
        source_column: str | int | None = None,
        target_column: str | int | None = None,
        weight_column: str | int | None = None,
        use_weights: bool = True,
        edge_header: bool | None = None,
        add_unknown_nodes: bool = False,
        feature_columns: str | int | list[str | int] | None = None,
        ignore_columns: str | int | list[str | int] | None = None,
        categorical_columns: str | int | list[str | int] | None = None,
        split_column: str | int | None = None,
        split_file: PathOrTable | None = None,
        use_stored_split: bool = True,
        split_shares: Sequence[float] = (0.6, 0.2, 0.2),
        split_seed: int = 0,
        encoding: str | None = None,
        decimal: Literal[".", ","] | None = None,
        self_loops: bool = True,
        directed: bool = False,
        missing_labels: list[str | int] | None = None,
        bipartite: bool | None = None,
        edge_sheet: str | int | None = None,
        node_sheet: str | int | None = None,
        feature_sheet: str | int | None = None,
        split_sheet: str | int | None = None,
        graph_columns: bool = True,
        split_by: str | int | None = None,
        time_column: str | int | None = None,
        use_times: bool = True,
        skip_bad_rows: bool = False,
        trusted_columns: str | int | list[str | int] | None = None,
        edge_separator: str | None = None,
        node_separator: str | None = None,
        node_header: bool | None = None,
        node_side: NodeSide | None = None,
        node_columns: dict[str, Kind] | None = None,
        edge_columns: dict[str, Kind] | None = None,
        min_rating: float | None = None,
    ) -> None:
        super().__init__(self_loops=self_loops)
        given = {"edges": edges, "nodes": nodes, "features": features, "split_file": split_file}
        tables = {name: _snapshot(value) for name, value in given.items() if _is_in_memory(value)}
        self.save_hyperparameters(ignore=list(tables), logger=False)
        if edges is None:
            raise ValueError("edges is missing; name the graph's file with --data.edges.")
        one_of("task", task, get_args(TaskChoice))
        one_of("node_side", node_side or "both", get_args(NodeSide))
        for kind in (*(node_columns or {}).values(), *(edge_columns or {}).values()):
            one_of("a column's kind", kind, get_args(Kind))
        one_of("decimal", decimal or ".", (".", ","))
        try:
            b"a".decode(encoding or "ascii", "ignore")
        except LookupError:
            raise ValueError(f"encoding {encoding!r} is unknown; use one such as cp1251.") from None
        check_shares(split_shares)
        whole_number("split_seed", split_seed, 0)
        finite("min_rating", min_rating or 0)
        if label_separator == "":
            raise ValueError("label_separator is empty; give a character such as |, or omit it.")
        splits = {"split_column": split_column, "split_file": split_file, "split_by": split_by}
        if len(both := [name for name, value in splits.items() if value is not None]) > 1:
            raise ValueError(
                f"{both[0]} and {both[1]} both set the split; omit one, or set it to null."
            )
        self._settings = dict(self.hparams) | tables
        # So that a checkpoint finds them from any folder.
        paths = paths_in(plain_part(self.hparams))
        self.hparams.update({name: os.path.abspath(path) for name, path in paths.items()})

    def read(self) -> NodeDataset:
        from dfnets.data._from_files import read_dataset  # which loads pandas and Arrow

        return read_dataset(self._settings, self._reading)


def _is_in_memory(given: object) -> bool:
    return given is not None and not isinstance(given, str | os.PathLike)


def _snapshot(table: Any) -> Any:
    """A frame is read later, and again, so what the user does to it meanwhile must not count."""
    return copy.copy(table) if hasattr(table, "iloc") else table
