"""GraphML, through networkx."""

import io
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers import expat

import networkx
import numpy as np
import pyarrow as pa

from dfnets.data._readers.edge_list import EdgeColumns
from dfnets.data._readers.graph import GraphFile
from dfnets.data._readers.layout import name_key
from dfnets.data._readers.numbers import read_numbers
from dfnets.data._readers.table import TEXT, Dialect, Table
from dfnets.data._readers.text import read_bytes


def read_graphml(path: Path, dialect: Dialect, asked: EdgeColumns) -> GraphFile:
    content = read_bytes(path)
    node_lines, edge_lines = _lines(path, content)
    try:
        graph = networkx.read_graphml(io.BytesIO(content), force_multigraph=True)
    except (networkx.NetworkXError, ParseError, ValueError, KeyError) as error:
        raise ValueError(f"{path} is not usable GraphML ({error}); export it anew.") from None
    if lost := [node for node in node_lines if node not in graph]:
        raise ValueError(
            f"{path}, line {node_lines[lost[0]]}: the node {lost[0][:60]!r} is in a nested or a "
            "second graph, which is not read; export one flat graph."
        )
    place = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    pairs = np.array([(place[u], place[v]) for u, v, _ in edges], np.int64).reshape(-1, 2).T

    def table(rows: list[dict[str, Any]], defaults: dict[str, Any], lines: list[int]) -> Table:
        names = list({**defaults, **{name: None for row in rows for name in row}})
        columns = [[str(row.get(n, defaults.get(n, ""))).strip() for row in rows] for n in names]
        cells = [pa.array(column, TEXT) for column in columns]
        return Table(path, names, cells, np.array(lines), "line", dialect)

    nodes = table(
        [
            {"id": node, **{k if k != "id" else "data id": v for k, v in data.items()}}
            for node, data in graph.nodes(data=True)
        ],
        graph.graph.get("node_default", {}),
        [node_lines[node] for node in graph],
    )
    lines = [edge_lines[frozenset(edge[:2])] for edge in edges]
    links = table([edge[2] for edge in edges], graph.graph.get("edge_default", {}), lines)
    wanted = [links.find(asked.weight, "weight_column")] if asked.weight else []
    weights = None
    if asked.use_weights and (found := wanted or links.matching([name_key("weight")])):
        empty = np.array([not cell for cell in links.columns[found[0]].to_pylist()])
        weights = np.where(empty, 1.0, read_numbers(links, found[0], gaps=True))
    names, is_undirected = pa.array(list(graph), TEXT), not graph.is_directed()
    return GraphFile(
        path, pairs, weights, links.where, names, is_undirected=is_undirected, nodes=nodes
    )


def _lines(path: Path, content: bytes) -> tuple[dict[str, int], dict[frozenset[str], int]]:
    """The line of each node and edge. networkx would merge equal ids and invent unknown ones."""
    nodes: dict[str, int] = {}
    edges: dict[frozenset[str], int] = {}
    groups: list[str] = []
    parser = expat.ParserCreate(namespace_separator=" ")

    def refuse(problem: str, line: int | None = None) -> None:
        raise ValueError(f"{path}, line {line or parser.CurrentLineNumber}: {problem}")

    def start(tag: str, attributes: dict[str, str]) -> None:
        name, line = tag.rpartition(" ")[2], parser.CurrentLineNumber
        if name == "edge":
            edges[frozenset(attributes.get(end, "") for end in ("source", "target"))] = line
        elif name == "graph" and nodes and not groups:
            refuse("a nested or a second graph starts here; export one flat graph.")
        elif name == "node":
            groups.extend(attributes.keys() & {"yfiles.foldertype"})  # networkx reads yEd's groups
            node = attributes.get("id", "")
            if not node or node in nodes:
                refuse(f"the id {node!r} is empty or a duplicate; give each node its own.")
            nodes[node] = line

    parser.StartElementHandler = start
    parser.EntityDeclHandler = lambda *_: refuse("entities are not read; export plain GraphML.")
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"{path} is not valid XML ({error}); export it anew.") from None
    for ends, line in edges.items():
        if unknown := [end for end in ends if end not in nodes]:
            refuse(f"the edge names the unknown node {min(unknown)!r}; declare that node.", line)
    if not nodes:
        raise ValueError(f"{path} holds no nodes; check that it is GraphML.")
    return nodes, edges
