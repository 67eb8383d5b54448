"""A set of files, which are read by a plan. Nothing here decides what a column is."""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from typing import Any, Literal, TypeVar

from dfnets._lazy import cached_property
from dfnets.io._edge_list import SKIP, GraphFile, read_edge_list, with_cytoscape_ends
from dfnets.io._features import FeatureFile, id_columns, read_features
from dfnets.io._graphs import GRAPH_FORMATS, read_graph_format, with_sides, with_weights
from dfnets.io._names import HEADER_OF_EDGES, IDS, LABELS
from dfnets.io._nodes import Nodes, by_id, join_nodes, nodes_of_edges
from dfnets.io._options import Column, Plan, features_among
from dfnets.io._source import ReadContext, Source
from dfnets.io._table import Table, as_list, concatenate, name_keys
from dfnets.io._table_formats import Sheet, read_parts

Command = Literal["fit", "filter", "recommend"]
Made = TypeVar("Made")


class Inputs:
    """Holds the edges, and any nodes and features, each as a path or as a table in memory.

    `make_plan` reads them step by step, as it settles the options that each step needs. Every step
    is remembered, so that reading by the finished plan does no work again.

    Args:
        options: Say how text is decoded, which sheets are read, and how headers are recognised.
        command: What the files are read for.
        context: Collects the notes, if other files share them.
        holds_out_latest: The latest edges will be held out, so their time must not be left open.
        edges_name: What messages call the edges. "pairs" are to be scored, so none is skipped.
    """

    def __init__(
        self,
        options: Plan,
        edges: Any,
        nodes: Any = None,
        features: Any = None,
        *,
        command: Command = "fit",
        context: ReadContext | None = None,
        holds_out_latest: bool = False,
        edges_name: Literal["edges", "pairs"] = "edges",
    ) -> None:
        self.command, self._edges_name = command, edges_name
        self.holds_out_latest = holds_out_latest or command == "recommend"
        self.context = context or ReadContext(options.encoding, options.decimal)
        self._options, self._edges, self._nodes, self._features = options, edges, nodes, features
        self._steps: dict[Hashable, Any] = {}

    @cached_property
    def edge_source(self) -> Source:
        return self.context.open(self._edges, self._edges_name, self._options.edge_separator)

    @property
    def has_edge_list(self) -> bool:
        """The edges are a table, and not a matrix or GraphML."""
        return self.edge_source.format not in GRAPH_FORMATS

    @property
    def is_for_links(self) -> bool:
        """The files are read to train a link predictor."""
        return self.command == "fit" and self.holds_out_latest

    @property
    def minds_dislikes(self) -> bool:
        """An edge is what will be predicted, so one with a low rating must not count."""
        return self.command == "recommend" or self.is_for_links

    def edge_head(self, plan: Plan) -> Table:
        """Returns the first part of the edge list, with its header if the plan gives it one."""
        return with_cytoscape_ends(self._first_edges(plan))

    def listed(self, plan: Plan) -> GraphFile:
        """Returns the edges as the file lists them. This needs the plan's header and ends."""

        def read() -> GraphFile:
            if not self.has_edge_list:
                return read_graph_format(self.edge_source)
            remedy = SKIP if self._edges_name == "edges" else "remove the row"
            return read_edge_list(self._first_edges(plan), self._edge_parts[1], plan, remedy)

        return self._step("listed", read)

    def graph(self, plan: Plan) -> GraphFile:
        """Returns the edges with the plan's weights and sides."""

        def read() -> GraphFile:
            # Without its weights, a dislike would count as a like.
            remedy = "" if self.minds_dislikes else ", or set --data.use_weights false"
            weighted = with_weights(self.listed(plan), plan, remedy, self.context.notes)
            return with_sides(weighted, plan, self.context.notes)

        return self._step(("graph", *_graph_options(plan)), read)

    @cached_property
    def node_file(self) -> Table | None:
        """This is the file of nodes. Its first row is its header only if a name shows that."""
        if self._nodes is None:
            return None
        options = self._options
        needed = [*as_list(options.id_column), *features_among(options.node_columns)]
        known = IDS | LABELS | name_keys(*needed, options.label_column)
        known = set() if options.node_header is False else known
        source = self.context.open(self._nodes, "nodes", options.node_separator)
        sheet = Sheet(options.node_sheet, "node_sheet", ("node", "vert"))
        first, later = _read_parts(source, known, sheet, needed[:1])
        return concatenate([first, *later]).contiguous()

    def node_table(self, plan: Plan) -> Table | None:
        """Returns the file of nodes, or else GraphML's nodes, or else a table of features."""
        table = self.node_file
        if table is None:
            carried, features = self.listed(plan).nodes, self.feature_file(plan)
            return carried if carried is not None or features is None else features.table
        table = table.with_header() if plan.node_header else table
        if not len(table):
            raise ValueError(
                f"{table.path} has a header but no rows; check that it was saved whole."
            )
        return table

    def has_own_ids(self, plan: Plan) -> bool:
        """GraphML's own ids join its edges, whatever else its nodes hold."""
        return self._nodes is None and self.listed(plan).nodes is not None

    def feature_file(self, plan: Plan) -> FeatureFile | None:
        if self._features is None:
            graph = self.listed(plan)
            return None if graph.features is None else FeatureFile(graph.path, graph.features)

        def read() -> FeatureFile:
            return read_features(self.context.open(self._features, "features"), plan)

        return self._step("features", read)

    def nodes(self, plan: Plan) -> Nodes:
        """Returns the nodes. Their table has the columns of a table of features too."""
        key = "nodes", plan.id_column, plan.node_side, *_graph_options(plan)
        return self._step(key, lambda: self._joined(plan))

    def _joined(self, plan: Plan) -> Nodes:
        graph, table, features = self.graph(plan), self.node_table(plan), self.feature_file(plan)
        if table is None:
            rows = features.matrix if features and features.ids is None else None
            count = None if rows is None else rows.shape[0]
            return nodes_of_edges(graph, plan, self.context, count)
        nodes = join_nodes(
            graph, table, plan.but(id_column="id") if self.has_own_ids(plan) else plan
        )
        if features is None or features.table is None or features.table is table:
            return nodes
        assert nodes.table is not None
        column = id_columns(features.table, plan)[0]
        more = by_id(features.table, column, nodes.ids)
        return nodes._replace(table=nodes.table.beside(more.without(column)))

    @cached_property
    def _edge_parts(self) -> tuple[Table, Iterator[Table]]:
        options = self._options
        ends = as_list(options.source_column) + as_list(options.target_column)
        known = HEADER_OF_EDGES | name_keys(*ends, options.weight_column)
        known = set() if options.edge_header is False else known
        sheet = Sheet(options.edge_sheet, "edge_sheet", ("edge", "link"))
        return _read_parts(self.edge_source, known, sheet, ends + as_list(options.weight_column))

    def _first_edges(self, plan: Plan) -> Table:
        first = self._edge_parts[0]
        first = first.with_header() if plan.edge_header else first
        if not len(first):
            rows = "interactions" if self.command == "recommend" else self._edges_name
            raise ValueError(
                f"{first.path} has a header but no {rows}; check that it was saved whole."
            )
        return first

    def _step(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._steps:
            self._steps[key] = make()
        return self._steps[key]


def _graph_options(plan: Plan) -> tuple[Hashable, ...]:
    return plan.weight_column, plan.use_weights, plan.min_rating, plan.bipartite


def _read_parts(
    source: Source, known: Collection[str], sheet: Sheet, needed: list[Column]
) -> tuple[Table, Iterator[Table]]:
    """Returns a table's first part and the others.

    A plan's separator gives way if it does not yield the `needed` columns, since a later file may
    have been saved with another.
    """
    if source.separator is not None and needed:
        with suppress(ValueError):
            first = next(parts := read_parts(source, known, sheet))
            headed = first if first.names or not known else first.with_header()
            if first.width > 1 and all(headed.lookup(name) for name in needed):
                return first, parts
        source.separator = None
    return next(parts := read_parts(source, known, sheet)), parts
