"""Reads GraphML by its specification, in one pass. Nested graphs are flattened."""

import contextlib
from typing import Any
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from dfnets.io._edge_list import GraphFile
from dfnets.io._source import Source, check_count
from dfnets.io._table import TEXT, Table
from dfnets.io._table_formats import table_of_values

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_TYPES: dict[str, Any] = {"boolean": lambda text: _TRUTHS[text.lower()]}
_TYPES |= {"int": int, "integer": int, "long": int, "float": float, "double": float}
# yEd keeps a node's drawing in elements of its own: the attributes that serve, and as which column.
_DRAWING = {"Geometry": {"x": "x", "y": "y"}, "Shape": {"type": "shape_type"}}
_DRAWING |= {"GenericNode": {"configuration": "shape_type"}}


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
        self.cells: dict[str, dict[str, dict[int, Any]]] = {"node": {}, "edge": {}}
        self.open: list[tuple[str, Any]] = [("", None)]  # each open element, and what it is of
        self.text: list[str] = []
        self.graphs = 0
        self.parser.StartElementHandler, self.parser.EndElementHandler = self.start, self.end
        self.parser.CharacterDataHandler, self.parser.buffer_text = self.text.append, True
        self.parser.EntityDeclHandler = lambda *_: self.refuse("entities are not read")
        try:
            self.parser.Parse(source.content, True)
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(f"{source.path} is not valid XML ({error}); export it anew.") from None

    def refuse(self, problem: str, remedy: str = "export one plain graph") -> None:
        line = self.parser.CurrentLineNumber
        raise ValueError(f"{self.source.path}, line {line}: {problem}; {remedy}.")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name, (parent, subject) = tag.rpartition(" ")[2], self.open[-1]
        if not parent and name != "graphml":
            problem = f"this is XML or HTML with the root <{name[:40]}>, but not GraphML"
            self.refuse(problem, "save it as GraphML, or as CSV")
        if parent not in ("label", "within data") or name == "NodeLabel":
            self.text.clear()
        if parent in ("data", "within data", "label"):
            for attribute, column in _DRAWING.get(name, {}).items():
                self.store(subject[0], column, attributes.get(attribute))
            name = "label" if name == "NodeLabel" else "within data"
        elif name == "data":
            subject = (parent, subject), attributes.get("key", "")
        elif name == "key":
            subject = self.keys[attributes.get("id", "")] = attributes
        elif name == "graph":
            self.graphs += parent == "graphml"
            if self.graphs > 1:
                self.refuse("a second graph starts here")
            subject = attributes.get("edgedefault") == "directed"
        elif name in ("hyperedge", "locator"):
            self.refuse(f"a {name} is not read")
        elif name in self.lines:
            if name == "edge":
                self.ends += attributes.get("source", ""), attributes.get("target", "")
                self.directions.append(_TRUTHS.get(attributes.get("directed", ""), subject is True))
            elif not (node := attributes.get("id", "")) or node in self.places:
                self.refuse(f"the id {node!r} is empty or a duplicate", "give each node its own")
            else:
                self.places[node] = len(self.places)
            subject = len(self.lines[name])
            self.lines[name].append(self.parser.CurrentLineNumber)
        self.open.append((name, subject))

    def end(self, _: str) -> None:
        (name, subject), text = self.open.pop(), "".join(self.text).strip()
        if name == "default" and isinstance(subject, dict):
            subject["default"] = text
        elif name == "label" and text:
            self.store(subject[0], "label", text)
        elif name == "data" and "yfiles.type" not in (key := self.keys.get(subject[1], {})):
            self.store(subject[0], key.get("attr.name", subject[1]), _typed(text, key))

    def store(self, owner: tuple[str, Any], column: str, value: Any) -> None:
        if owner[0] in self.cells and value is not None:
            self.cells[owner[0]].setdefault(column, {}).setdefault(owner[1], value)

    def table(self, kind: str) -> Table:
        """The data of the nodes or of the edges. A key without `for` is for all."""
        defaults = {
            key.get("attr.name", name): _typed(key["default"], key)
            for name, key in self.keys.items()
            if "default" in key and key.get("for", "all") in (kind, "all")
        }
        cells = {name: dict[int, Any]() for name in defaults} | self.cells[kind]
        rows = len(self.lines[kind])
        check_count(self.source.path, "cells", rows * len(cells), len(self.source.content))
        columns = [
            [c.get(row, defaults.get(name)) for row in range(rows)] for name, c in cells.items()
        ]
        table = table_of_values(self.source, columns, np.array(self.lines[kind]), "line")
        table.names = ["data id" if name == "id" else name for name in cells]
        return table


def _typed(text: str, key: dict[str, str]) -> Any:
    """The value in its key's type. One that is not of that type stays text."""
    with contextlib.suppress(ValueError, KeyError):
        return _TYPES[key["attr.type"]](text)
    return text
