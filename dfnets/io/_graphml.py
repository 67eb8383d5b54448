"""Reads GraphML by its specification, in one pass. Nested graphs are flattened."""

import contextlib
from collections.abc import Callable
from typing import Any, NoReturn
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from dfnets.io._edge_list import GraphFile
from dfnets.io._source import Source, check_count
from dfnets.io._table import TEXT, Table
from dfnets.io._table_formats import table_of_values

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_TYPES: dict[str, Callable[[str], "_Value"]] = {"boolean": lambda text: _TRUTHS[text.lower()]}
_TYPES |= {"int": int, "integer": int, "long": int, "float": float, "double": float}
# yEd keeps a node's drawing in elements of its own: the attributes that serve, and as which column.
_DRAWING = {"Geometry": {"x": "x", "y": "y"}, "Shape": {"type": "shape_type"}}
_DRAWING |= {"GenericNode": {"configuration": "shape_type"}}

_Value = bool | int | float | str
_Owner = tuple[str, int]  # "node" or "edge", and its row
_Data = tuple[_Owner, str]  # whose a <data> is, and the id of its key


def read_graphml(source: Source) -> GraphFile:
    document = _Document(source)
    nodes, edges = document.table("node"), document.table("edge")
    if not len(nodes):
        raise ValueError(f"{source.path} holds no nodes; check that it is GraphML.")
    pairs = np.array([document.places.get(end, -1) for end in document.ends], np.int64)
    if (pairs < 0).any():
        problem = f"the edge names the unknown node {document.ends[pairs.argmin()][:60]!r}"
        raise edges.error(int(pairs.argmin()) // 2, f"{problem}; declare that node.")
    pairs, is_directed = pairs.reshape(-1, 2).T, np.array(document.directions, bool)
    if is_directed.any() and not is_directed.all():  # the undirected ones go both ways
        pairs = np.hstack([pairs, pairs[::-1, ~is_directed]])
        edges = edges.rows(np.r_[np.arange(len(edges)), np.flatnonzero(~is_directed)])
    names = pa.array(list(document.places), TEXT)
    nodes = Table(source.path, ["id"], [names], nodes.records, "line", source.context).beside(nodes)
    return GraphFile(
        source.path,
        pairs,
        None,
        edges.where,
        names,
        is_undirected=not is_directed.any(),
        edges=edges,
        nodes=nodes,
    )


class _Document:
    """Collects the keys, nodes, edges and data of a file as the parser meets them."""

    def __init__(self, source: Source) -> None:
        self.source, self.parser = source, expat.ParserCreate(namespace_separator=" ")
        self.keys: dict[str, dict[str, str]] = {}  # each key's attributes, and its "default"
        self.places: dict[str, int] = {}
        self.ends: list[str] = []
        self.directions: list[bool] = []
        self.lines: dict[str, list[int]] = {"node": [], "edge": []}
        self.cells: dict[str, dict[str, dict[int, _Value]]] = {"node": {}, "edge": {}}
        # Each open element, and what it is of: the row of a node or an edge, a key's attributes,
        # whether a graph is directed, or `_Data`.
        self.open: list[tuple[str, Any]] = [("", None)]
        self.text: list[str] = []
        self.graphs = 0
        self.parser.StartElementHandler, self.parser.EndElementHandler = self.start, self.end
        self.parser.CharacterDataHandler, self.parser.buffer_text = self.text.append, True
        self.parser.EntityDeclHandler = lambda *_: self.refuse("entities are not read")
        try:
            self.parser.Parse(source.content, True)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(f"{source.path} is not valid XML ({error}); export it anew.") from None

    def refuse(self, problem: str, remedy: str = "export one plain graph") -> NoReturn:
        line = self.parser.CurrentLineNumber
        raise ValueError(f"{self.source.path}, line {line}: {problem}; {remedy}.")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(" ")[2]
        parent, subject = self.open[-1]
        if not parent and name != "graphml":
            problem = f"this is XML or HTML with the root <{name[:40]}>, but not GraphML"
            self.refuse(problem, "save it as GraphML, or as CSV")
        if parent not in ("label", "within data") or name == "NodeLabel":
            self.text.clear()
        if parent in ("data", "within data", "label"):
            name = self.start_drawing(name, subject, attributes)
        elif name == "data":
            subject = (parent, subject), attributes.get("key", "")
        elif name == "node":
            subject = self.start_node(attributes)
        elif name == "edge":
            subject = self.start_edge(attributes, in_directed_graph=subject is True)
        else:
            subject = self.start_structure(name, attributes)
        self.open.append((name, subject))

    def start_drawing(self, name: str, data: _Data, attributes: dict[str, str]) -> str:
        """Takes what serves of an element within a <data>, and returns what it counts as."""
        owner, _ = data
        for attribute, column in _DRAWING.get(name, {}).items():
            self.store(owner, column, attributes.get(attribute))
        return "label" if name == "NodeLabel" else "within data"

    def start_node(self, attributes: dict[str, str]) -> int:
        """Returns the node's row."""
        node = attributes.get("id", "")
        if not node or node in self.places:
            self.refuse(f"the id {node!r} is empty or a duplicate", "give each node its own")
        row = self.places[node] = len(self.places)
        self.lines["node"].append(self.parser.CurrentLineNumber)
        return row

    def start_edge(self, attributes: dict[str, str], in_directed_graph: bool) -> int:
        """Returns the edge's row."""
        self.ends += attributes.get("source", ""), attributes.get("target", "")
        self.directions.append(_TRUTHS.get(attributes.get("directed", ""), in_directed_graph))
        self.lines["edge"].append(self.parser.CurrentLineNumber)
        return len(self.directions) - 1

    def start_structure(self, name: str, attributes: dict[str, str]) -> Any:
        """Returns what any other element is of. An unknown one is of what its parent is."""
        parent, inherited = self.open[-1]
        if name == "key":
            self.keys[attributes.get("id", "")] = attributes
            return attributes
        if name == "graph":
            self.graphs += parent == "graphml"
            if self.graphs > 1:
                self.refuse("a second graph starts here")
            return attributes.get("edgedefault") == "directed"
        if name in ("hyperedge", "locator"):
            self.refuse(f"a {name} is not read")
        return inherited

    def end(self, _: str) -> None:
        name, subject = self.open.pop()
        text = "".join(self.text).strip()
        if name == "default" and isinstance(subject, dict):
            subject["default"] = text
        elif name == "label" and text:
            owner, _ = subject
            self.store(owner, "label", text)
        elif name == "data":
            owner, key_id = subject
            key = self.keys.get(key_id, {})
            if "yfiles.type" not in key:
                self.store(owner, key.get("attr.name", key_id), _typed(text, key))

    def store(self, owner: _Owner, column: str, value: _Value | None) -> None:
        kind, row = owner
        if kind in self.cells and value is not None:
            self.cells[kind].setdefault(column, {}).setdefault(row, value)

    def table(self, kind: str) -> Table:
        """The data of the nodes or of the edges. A key without `for` is for all."""
        defaults = {
            key.get("attr.name", name): _typed(key["default"], key)
            for name, key in self.keys.items()
            if "default" in key and key.get("for", "all") in (kind, "all")
        }
        cells = {name: dict[int, _Value]() for name in defaults} | self.cells[kind]
        rows = len(self.lines[kind])
        check_count(self.source.path, "cells", rows * len(cells), len(self.source.content))
        columns = [
            [c.get(row, defaults.get(name)) for row in range(rows)] for name, c in cells.items()
        ]
        table = table_of_values(self.source, columns, np.array(self.lines[kind]), "line")
        table.names = ["data id" if name == "id" else name for name in cells]
        return table


def _typed(text: str, key: dict[str, str]) -> _Value:
    """The value in its key's type. One that is not of that type stays text."""
    with contextlib.suppress(ValueError, KeyError):
        return _TYPES[key["attr.type"]](text)
    return text
