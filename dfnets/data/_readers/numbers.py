"""Reads a table's column as numbers, however a spreadsheet wrote them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.data._readers.table import TEXT, Table, as_numpy, first_true

_GAPS = pa.array(["", "na", "n/a", "nan", "null", "none", "<na>", "#n/a", "-", "?"], TEXT)
_SAMPLED = 2000


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands} ']\d{{3}})+)"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_gap(cells: Any) -> Any:
    return pc.is_in(pc.ascii_lower(cells), _GAPS)


def share_of_numbers(cells: Any) -> float:
    """Among the first cells that are not gaps. 0 if there is none."""
    for searched in (cells[: 2 * _SAMPLED], cells):
        if len(filled := searched.filter(pc.invert(is_gap(searched)))[:_SAMPLED]) == _SAMPLED:
            break
    if _plain_numbers(filled) is not None:
        return float(len(filled) > 0)
    readings = _readings(_tidy(filled))
    return float(np.mean(readings["."] | readings[","]))


def read_numbers(table: Table, column: int, *, gaps: bool, remedy: str = "") -> np.ndarray:
    """Finite float64 values, and NaN for a gap if `gaps` allows those."""
    cells = table.columns[column]
    values = _plain_numbers(cells)
    if values is None or _may_hold_thousands(table, cells):
        values = _written_numbers(table, column, remedy)
    bad = np.isinf(values) if gaps else ~np.isfinite(values)
    if bad.any():
        raise _not_a_number(table, int(bad.argmax()), column, remedy)
    return values


def _plain_numbers(cells: Any) -> np.ndarray | None:
    try:
        return as_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _may_hold_thousands(table: Table, cells: Any) -> bool:
    """1.200 is plain, yet means 1200 among decimal commas."""
    if table.dialect.decimal != "," and not _readings(cells[:_SAMPLED])[","].all():
        return False
    return bool(pc.any(pc.match_substring(cells, ".")).as_py())


def _tidy(cells: Any) -> Any:
    return pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")


def _readings(cells: Any) -> dict[str, np.ndarray]:
    """For each decimal mark, which cells are numbers under it."""
    return {mark: as_numpy(pc.match_substring_regex(cells, p)) for mark, p in _PATTERNS.items()}


def _written_numbers(table: Table, column: int, remedy: str) -> np.ndarray:
    cells = _tidy(table.columns[column])
    gaps, readings = as_numpy(is_gap(cells)), _readings(cells)
    mark = table.dialect.decimal or _clear_mark(readings) or _mark_of_other_columns(table)
    if mark is None:
        twofold = pc.and_(pc.match_substring(cells, ","), pa.array(readings[","] & readings["."]))
        if (row := first_true(twofold)) is not None:
            raise table.error(
                row,
                f"{table.cell(row, column)!r} could be read in two ways; write it like 1234.5, or "
                "give the decimal mark with --data.decimal.",
                column,
            )
    mark = mark or "."
    if (bad := ~readings[mark] & ~gaps).any():
        raise _not_a_number(table, int(bad.argmax()), column, remedy)
    digits = pc.replace_substring_regex(cells, "[, ']" if mark == "." else "[. ']", "")
    plain = pc.if_else(pa.array(gaps), "nan", pc.replace_substring(digits, ",", "."))
    return as_numpy(plain.cast(pa.float64()))


def _clear_mark(readings: dict[str, np.ndarray]) -> str | None:
    points, commas = readings["."].sum(), readings[","].sum()
    if (readings["."] == readings[","]).all():
        return None
    return "." if points >= commas else ","


def _mark_of_other_columns(table: Table) -> str | None:
    marks = set()
    for cells in table.columns:
        if share_of_numbers(cells[:_SAMPLED]) > 0.5:
            marks.add(_clear_mark(_readings(_tidy(cells[:_SAMPLED]))))
    marks.discard(None)
    return marks.pop() if len(marks) == 1 else None


def _not_a_number(table: Table, row: int, column: int, remedy: str) -> ValueError:
    return table.error(
        row,
        f"{table.cell(row, column)[:40]!r} is not a finite number, as {table.name(column)!r} "
        f"needs; write it like 1234.5{remedy}.",
        column,
    )
