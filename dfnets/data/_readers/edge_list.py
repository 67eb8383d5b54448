"""A table of edges: its header, its three columns, and its ids as numbers."""

import dataclasses
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dfnets.data._readers.delimited import read_parts
from dfnets.data._readers.edge_checks import require_edge_list
from dfnets.data._readers.graph import GraphFile
from dfnets.data._readers.interning import Dictionary
from dfnets.data._readers.layout import NUMBER, name_key
from dfnets.data._readers.numbers import is_gap, read_numbers, share_of_numbers
from dfnets.data._readers.table import Dialect, Table, concatenate, first_true

_SOURCES = {"source", "src", "from", "sourceid", "srcid", "fromid", "fromnodeid", "sourcenode"}
_SOURCES |= {"fromnode", "id1", "node1", "nodea", "startid", "citing"}
_TARGETS = {"target", "dst", "to", "targetid", "dstid", "toid", "tonodeid", "targetnode"}
_TARGETS |= {"tonode", "id2", "node2", "nodeb", "endid", "cited", "dest", "destination"}
_WEIGHTS = {"weight", "weights", "edgeweight", "w", "value", "strength"}
_WITH_ATTRIBUTES = re.compile(r"^([^{\n]+)([ ,;\t])\{(?:'.*)?\}$", re.M)
_WEIGHT_ATTRIBUTE = re.compile(
    r"^([^{\n]+)[ ,;\t]\{.*?'weight': (?:np\.\w+\()?'?([^,'})\n]*).*$", re.M
)
_NO_WEIGHTS = ", or set --data.use_weights false"


class EdgeColumns(NamedTuple):
    source: str | None = None
    target: str | None = None
    weight: str | None = None
    use_weights: bool = True
    header: bool | None = None
    # For a command with rules of its own: for the text, and for the columns of the raw table.
    rewrite: Callable[[str], str] = str
    choose: Callable[[Table], "Choice | None"] = lambda _: None


Choice = tuple[Table, tuple[int, int], int | None]  # the rows below the header, ends and weights


def _header_names(asked: EdgeColumns) -> set[str]:
    given = {name_key(name) for name in asked[:3] if name is not None}
    return set() if asked.header is False else _SOURCES | _TARGETS | given


def choose_columns(table: Table, asked: EdgeColumns) -> Choice:
    if table.names is None and asked.header is not False and (asked.header or _is_header(table)):
        table = table.with_header()
    if len(table.columns) < 2:
        raise ValueError(
            f"{table.path} has one column, but an edge needs two; separate its ends with a comma, "
            "a semicolon, a tab or spaces."
        )
    return table, _ends(table, asked), _weight_column(table, asked)


def _note_columns(table: Table, ends: tuple[int, int], weight: int | None) -> None:
    used = [*ends, *([] if weight is None else [weight])]
    ignored = [column for column in range(len(table.columns)) if column not in used]
    table.dialect.notes.append(
        f"{table.path.name} has edges from {table.name(ends[0])!r} to {table.name(ends[1])!r}"
        + ("" if weight is None else f", weighted by {table.name(weight)!r}")
        + (f"; ignored: {table.listed(ignored)}" if ignored else "")
    )


def _without_attributes(text: str) -> str:
    """networkx ends each line with a dictionary, of which only the weight is kept."""
    if not (found := _WITH_ATTRIBUTES.match(text)):
        return text
    weighted = _WEIGHT_ATTRIBUTE.sub(rf"\1{found[2]}\2", text)
    return _WITH_ATTRIBUTES.sub(r"\1\g<2>1", weighted)


def read_edge_list(path: Path, dialect: Dialect, asked: EdgeColumns) -> GraphFile:
    def rewrite(text: str) -> str:
        return _without_attributes(asked.rewrite(text))

    parts = read_parts(path, dialect, _header_names(asked), sheet=("edge", "link"), rewrite=rewrite)
    head = next(parts)
    head, ends, weight = asked.choose(head) or choose_columns(head, asked)
    _note_columns(head, ends, weight)
    # Ids become numbers part by part, so their text is never all in memory.
    dictionary, codes, rest = Dictionary(), [], []
    kept = [] if weight is None else [weight]
    for part in itertools.chain([head], parts):
        codes.append(np.stack([dictionary.add(part.columns[end]) for end in ends]))
        columns = [part.columns[column] for column in kept]
        rest.append(dataclasses.replace(part, names=list(map(head.name, kept)), columns=columns))
    table, pairs, names = concatenate(rest), np.hstack(codes), dictionary.texts()
    if not len(table):
        raise ValueError(f"{path} has a header but no edges; check that it was saved whole.")
    if (empty := first_true(pc.equal(names, ""))) is not None:
        row, end = np.argwhere(empty == pairs.T)[0]
        raise table.error(row, f"{head.name(ends[end])!r} is empty; an edge needs both its ends.")
    is_guessed = asked.header is None and asked.source is None
    is_usual = bool(head.matching(_SOURCES) and head.matching(_TARGETS))
    require_edge_list(head, ends, pairs, names, doubts_header=is_guessed and not is_usual)
    weights = read_numbers(table, 0, gaps=False, remedy=_NO_WEIGHTS) if kept else None
    is_open = head.names is None and asked.header is None
    doubtful = is_open and not any(map(NUMBER.fullmatch, head.row(0)))
    where = dataclasses.replace(table, columns=[]).where
    return GraphFile(path, pairs, weights, where, names, may_start_with_header=doubtful)


def _is_header(table: Table) -> bool:
    """Whether the first row is text above numbers, or a header that pandas wrote over an index."""
    if table.starts_as_pandas_writes() or (len(table.columns) > 3 and not table.cell(0, 0)):
        return True
    if any(map(NUMBER.fullmatch, table.row(0))):
        return False
    return any(
        share_of_numbers(cells[1:200]) == 1 and (place < 2 or not is_gap(cells[:1])[0].as_py())
        for place, cells in enumerate(table.columns)
    )


def _ends(table: Table, asked: EdgeColumns) -> tuple[int, int]:
    sources, targets = (
        table.matching(usual) if name is None else [table.find(name, option)]
        for name, option, usual in (
            (asked.source, "source_column", _SOURCES),
            (asked.target, "target_column", _TARGETS),
        )
    )
    if len(sources) == len(targets) == 1 and sources != targets:
        return sources[0], targets[0]
    if table.names is None:
        return 0, 1
    aside = table.matching(_WEIGHTS | {"", "index", name_key(asked.weight or "")})
    others = [column for column in range(len(table.columns)) if column not in aside]
    if len(others) != 2:
        raise ValueError(
            f"{table.path}: it is unclear which of {table.listed(range(len(table.columns)))} are "
            "the ends of an edge; name them source and target, or set --data.source_column and "
            "--data.target_column. An adjacency matrix or an edge_index is read from an .npz."
        )
    return others[0], others[1]


def _weight_column(table: Table, asked: EdgeColumns) -> int | None:
    if not asked.use_weights:
        return None
    if asked.weight is not None:
        return table.find(asked.weight, "weight_column")
    if table.names is None:
        return 2 if len(table.columns) > 2 else None
    found = table.matching({"weight"}) or table.matching(_WEIGHTS)
    if len(found) > 1:
        raise ValueError(
            f"{table.path}: any of {table.listed(found)} could be the weight; choose one with "
            "--data.weight_column."
        )
    return found[0] if found else None
