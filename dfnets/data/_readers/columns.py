"""Makes features from a table's columns of numbers, dates, categories and text."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from dfnets.data._encoding import standardisation, standardised
from dfnets.data._readers.dates import date_formats, read_dates
from dfnets.data._readers.ids import comparable, places_of
from dfnets.data._readers.interning import Dictionary
from dfnets.data._readers.numbers import has_units, read_amounts, read_numbers, share_of_numbers
from dfnets.data._readers.table import TEXT, Table, as_numpy
from dfnets.data._schema import Part

_MOST_CATEGORIES = 1000
_FEW_VALUES = 20
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index)|^unnamed: 0|^)$|[a-z]I[dD]$")
_USES = {"number": "used as a number", "category": "used as a category"}
_USES |= {"time": "used as time", "text": "used as text, by tf-idf"}
_REMEDY = ", or list the column in --data.categorical_columns or --data.ignore_columns"


class ColumnChoice(NamedTuple):
    only: list[str] | None
    ignored: list[str]
    categorical: list[str]


def fit_columns(table: Table, aside: set[int], choice: ColumnChoice) -> list[Part]:
    """A `Part` for each column that is a feature. `aside` has those of ids, labels and splits."""
    only, ignored, categorical = (
        {table.find(name, option) for name in names or []}
        for names, option in zip(
            choice, ("feature_columns", "ignore_columns", "categorical_columns"), strict=True
        )
    )
    if taken := (only | categorical) & aside:
        raise ValueError(
            f"{table.listed(taken)} holds ids, labels or the split, so it cannot be a feature."
        )
    parts, groups = [], defaultdict(list)
    for column in sorted(set(range(len(table.columns))) - aside):
        found: Part | str = "ignored as asked"
        if column not in ignored and (choice.only is None or column in only):
            found = _fit(table, column, column in only | categorical, column in categorical)
        if not isinstance(found, str):
            parts.append(found)
        groups[found if isinstance(found, str) else _USES[found["kind"]]].append(column)
    for use, columns in sorted(groups.items(), reverse=True):
        table.dialect.notes.append(f"{use}: {table.listed(columns)}")
    return parts


def _fit(table: Table, column: int, is_wanted: bool, is_categorical: bool) -> Part | str:
    """The column's `Part`, or why it has none."""
    cells, name = table.columns[column], (table.names or [])[column]
    dictionary = Dictionary()
    codes, distinct = dictionary.add(comparable(cells)), dictionary.texts()
    is_filled = as_numpy(pc.not_equal(distinct, ""))
    distinct, counts = distinct.filter(is_filled), np.bincount(codes)[is_filled]
    if not is_wanted:
        if len(distinct) == 0 or counts[0] == len(table):
            return "ignored, being the same for all nodes"
        if not name or (_IDENTIFIER.search(name) and len(distinct) == counts.sum()):
            return "ignored, being ids"
    has_codes = pc.any(pc.match_substring_regex(distinct, r"^0\d+$")).as_py()
    is_varied = len(distinct) > max(_FEW_VALUES, counts.sum() / 2) or len(distinct) == len(table)
    if not is_categorical and not has_codes:
        if share_of_numbers(cells) > 0.5:
            return _scaled("number", name, read_numbers(table, column, gaps=True, remedy=_REMEDY))
        if has_units(cells):
            try:
                return _scaled("number", name, read_amounts(table, column))
            except ValueError as error:
                table.dialect.warn(f"{name!r} is not used as numbers: {str(error).rstrip('.')}")
        elif len(forms := date_formats(cells)) == 1:
            return _scaled("time", name, read_dates(table, column, forms[0])) | {"format": forms[0]}
        elif forms:
            table.dialect.warn(
                f"{name!r} is not used as time, since its days and months could be swapped; write "
                "its dates like 2026-01-31"
            )
        elif is_varied:
            from dfnets.data._readers.words import fit_words

            if words := fit_words(comparable(cells).to_pylist()):
                return {"kind": "text", "name": name, **words}
    if is_varied and not is_wanted:
        return "ignored, since most values occur once"
    commonest = distinct.take(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
    values = sorted(commonest.to_pylist())
    table.note_lookalikes(column, values)
    return {"kind": "category", "name": name, "values": values}


def _scaled(kind: str, name: str, values: np.ndarray) -> Part:
    shift, scale = standardisation(values)
    gaps = bool(np.isnan(values).any())
    return {"kind": kind, "name": name, "shift": shift, "scale": scale, "marks_gaps": gaps}


def encode_column(table: Table, part: Part) -> Any:
    """A gap, and a category that is not in `part`, are zeros."""
    column = table.find(part["name"], "the model")
    if part["kind"] == "text":
        from dfnets.data._readers.words import encode_words

        return encode_words(
            comparable(table.columns[column]).to_pylist(), part["words"], part["weights"]
        )
    if part["kind"] != "category":
        is_time = part["kind"] == "time"
        values = (
            read_dates(table, column, part["format"]) if is_time else read_amounts(table, column)
        )
        scaled = standardised(values, part["shift"], part["scale"])
        return np.stack([scaled, np.isnan(values)][: 1 + part["marks_gaps"]], 1)
    places = places_of(table.columns[column], pa.array(part["values"], TEXT))
    [rows] = np.nonzero(places >= 0)
    if others := int(((places < 0) & as_numpy(pc.not_equal(table.columns[column], ""))).sum()):
        table.dialect.notes.append(
            f"{others:,} values of {part['name']!r} are rare or new, and count as gaps"
        )
    shape = (len(table), len(part["values"]))
    return scipy.sparse.coo_array((np.ones(len(rows), np.float32), (rows, places[rows])), shape)
