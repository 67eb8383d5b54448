"""Reads a table's column as numbers, however a spreadsheet wrote them."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.data._readers.table import TEXT, Table, as_numpy, first_true

_GAPS = pa.array(["", "na", "n/a", "nan", "null", "none", "<na>", "#n/a", "-", "?"], TEXT)
_SAMPLED = 2000
_UNIT = r"[$€£¥₹₽₩₺%]|(?:US|R|CA|AU|A|C)\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł"
_WITH_UNIT = (
    rf"^(?P<sign>[-+(]?)(?P<before>{_UNIT})? ?(?P<digits>[-+]?[\d.,' ]*\d) ?(?P<after>{_UNIT})?\)?$"
)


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


def has_units(cells: Any) -> bool:
    """Whether most of the first cells are percentages or sums of money."""
    filled = cells.filter(pc.invert(is_gap(cells)))[:_SAMPLED]
    return len(filled) > 0 and 2 * pc.sum(pc.not_equal(_split_units(filled)[1], "")).as_py() > len(
        filled
    )


def read_amounts(table: Table, column: int, remedy: str = "") -> np.ndarray:
    """As `read_numbers` with gaps, but 50% is 0.5, and money is without its one currency."""
    if not pc.any(pc.match_substring_regex(table.columns[column], _UNIT)).as_py():
        return read_numbers(table, column, gaps=True, remedy=remedy)
    digits, units = _split_units(table.columns[column])
    found = [unit for unit in pc.unique(units).to_pylist() if unit]
    if len(found) > 1:
        row = first_true(pc.equal(units, found[1])) or 0
        problem = f"{table.name(column)!r} mixes {found[0]} and {found[1]}; use one unit{remedy}."
        raise table.error(row, problem, column)
    dialect = table.dialect
    if dialect.decimal is None and found in (["$"], ["£"], ["USD"], ["GBP"]):
        dialect = dataclasses.replace(dialect, decimal=_clear_mark(_readings(digits)) or ".")
    columns = [*table.columns[:column], digits, *table.columns[column + 1 :]]
    bare = dataclasses.replace(table, columns=columns, dialect=dialect)
    values = read_numbers(bare, column, gaps=True, remedy=remedy)
    table.decimal_marks = bare.decimal_marks
    return np.where(as_numpy(pc.equal(units, "%")), values / 100, values)


def _split_units(cells: Any) -> tuple[Any, Any]:
    """Each cell without its unit, and the unit. Accountants put a negative sum in brackets."""
    found = pc.extract_regex(_tidy(cells), _WITH_UNIT)
    sign, before, digits, after = (pc.struct_field(found, [place]) for place in range(4))
    nothing = pa.scalar("", TEXT)
    signed = pc.binary_join_element_wise(pc.replace_substring(sign, "(", "-"), digits, nothing)
    return pc.coalesce(signed, cells), pc.binary_join_element_wise(
        before, after, nothing
    ).fill_null("")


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
    mark = table.dialect.decimal or _clear_mark(readings)
    twofold = pc.and_(
        pc.match_substring_regex(cells, "[.,]"), pa.array(readings[","] & readings["."])
    )
    if mark is None and (row := first_true(twofold)) is not None:
        mark = _mark_of_other_columns(table)
        if mark is None and _may_group_digits(table, cells):
            raise table.error(
                row,
                f"{table.cell(row, column)!r} could be read in two ways; write "
                f"{table.name(column)!r} like 1234.5, or give the decimal mark with "
                "--data.decimal.",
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


def _may_group_digits(table: Table, cells: Any) -> bool:
    """A point is a decimal one, unless semicolons or a mix like 950 and 1.200 cast doubt."""

    def any_match(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())

    has_semicolons = table.layout is not None and table.layout.separator == ";"
    return (
        any_match(",") or has_semicolons or (any_match(r"\.\d\d0$") and any_match(r"^-?[1-9]\d*$"))
    )


def _mark_of_other_columns(table: Table) -> str | None:
    if table.decimal_marks is None:
        samples = (cells[:_SAMPLED] for cells in table.columns)
        marks = (_clear_mark(_readings(_tidy(s))) for s in samples if share_of_numbers(s) > 0.5)
        table.decimal_marks = set(filter(None, marks))
    return min(table.decimal_marks) if len(table.decimal_marks) == 1 else None


def _not_a_number(table: Table, row: int, column: int, remedy: str) -> ValueError:
    return table.error(
        row,
        f"{table.cell(row, column)[:40]!r} is not a finite number, as {table.name(column)!r} "
        f"needs; write it like 1234.5{remedy}.",
        column,
    )
