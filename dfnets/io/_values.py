"""Reads a table's column as numbers or as dates, however a spreadsheet wrote them."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from dfnets.io._table import TEXT, Cells, Table, as_numpy, joined, matches, sample_cells

# What a spreadsheet shows where a formula failed, in English, German, French and Spanish.
_ERRORS = """#n/a #ref! #value! #div/0! #name? #num! #null! #spill! #calc! #error! #nv #bezug!
#wert! #zahl! #valeur! #nom? #nombre! #n/d #¡ref! #¡valor! #¡div/0! #¿nombre?"""
SPREADSHEET_ERRORS = pa.array(_ERRORS.split(), TEXT)
DATABASE_GAPS = ("null", "<null>", "(null)", "[null]", "{null}", "\\n")  # in lower case
GAPS = (*DATABASE_GAPS, "na", "n/a", "nan", "none", "<na>", "-", "?")
_GAPS = pa.array(["", *GAPS, *_ERRORS.split()], TEXT)
# A spreadsheet's booleans, in the same languages.
_TRUTHS = {"true": "true wahr vrai verdadero", "false": "false falsch faux falso"}
_MOST_ODD = 0.1

_UNIT = r"[$€£¥₹₽₩₺%]|(?:US|R|CA|AU|A|C)\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|zł"
_SAME_UNIT = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "kr.": "kr"}
_AMOUNT = (
    rf"^(?P<sign>[-+(]?)(?P<before>{_UNIT})? ?(?P<inner>[-+(]?)(?P<digits>[\d.,' ]*\d) ?"
    rf"(?P<after>{_UNIT})?(?P<last>-?)\)?$"
)
_NUMBER_WITH = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}

_ISO = "ISO8601"
_DATE = r"^(\d{4}-\d\d|\d{1,4}[-/.]\w{1,9}[-/.]\d{1,4}|[A-Za-z]{3}.*\b\d{4}|\d+ \w+ \d{4})"
_ZONE_NAME = r" ?(UTC|GMT)$|\[[\w/+-]+\]$"  # BigQuery's, and what Java puts after an offset
_SHORT_YEARS = [f"%{a}{mark}%{b}{mark}%y" for a, b in ("dm", "md") for mark in "/.-"] + ["%d-%b-%y"]
_REAL_YEARS = 1000, 2261  # databases write 0001-01-01 and 9999-12-31 for "none"


class Values(NamedTuple):
    """Holds a column as float64.

    Attributes:
        values: NaN for a gap, and for an odd cell.
        odd: Tells which cells are neither values nor a usual spelling of a gap.
        kind: What a value is, for messages.
        unit: "%", a currency, a duration's unit or "". A percentage is held as a fraction.
        doubt: Says why the values cannot be trusted, if the cells can be read in two ways.
    """

    values: np.ndarray
    odd: np.ndarray
    kind: str
    unit: str = ""
    doubt: str = ""


def is_gap(cells: Cells) -> np.ndarray:
    """Tells which cells are empty, spell a gap as NA does, or hold a spreadsheet's error."""
    return as_numpy(pc.is_in(pc.ascii_lower(cells), _GAPS))


def plain_truths(texts: Cells) -> Cells:
    """Returns True, TRUE and WAHR as true, and likewise false, and any other text as it is.

    pandas, spreadsheets and Parquet each spell a boolean in their own way. A table keeps the
    spelling, since the cell may be a name, so compare cells by this where they differ as written.
    Without any such cell, `texts` itself is returned.
    """
    lower = pc.ascii_lower(texts)
    for plain, spellings in _TRUTHS.items():
        is_spelled = pc.is_in(lower, pa.array(spellings.split(), TEXT))
        if pc.any(is_spelled).as_py():
            texts = pc.if_else(is_spelled, plain, texts)
    return texts


def read_numbers(table: Table, column: int, *, gaps: bool, remedy: str = "") -> np.ndarray:
    """Returns finite numbers, and NaN for a gap if `gaps` allows those. An odd cell is an error."""
    found = parse_numbers(table, column)
    if found.doubt:
        raise ValueError(found.doubt)
    if (bad := found.odd if gaps else np.isnan(found.values)).any():
        raise _odd_cell(table, int(bad.argmax()), column, found, remedy)
    return found.values


def with_odd_as_gaps(table: Table, column: int, found: Values, remedy: str = "") -> np.ndarray:
    """Returns the values if the odd cells are few, or are all one word such as "unknown"."""
    if found.doubt:
        raise ValueError(found.doubt)
    if odd := int(found.odd.sum()):
        good, row = found.values[~np.isnan(found.values)], int(found.odd.argmax())
        words = pc.unique(table.columns[column].filter(found.odd))
        is_word = len(words) == 1 and not matches(words, r"\d")[0] and len(np.unique(good)) > 10
        if not is_word and odd > min(max(1, _MOST_ODD * (odd + len(good))), len(good)):
            raise _odd_cell(table, row, column, found, remedy)
        _note_gaps(table, column, found.odd, f"is not {found.kind}")
    return found.values


def _note_gaps(table: Table, column: int, marked: np.ndarray, cause: str) -> None:
    cell = table.cell(row := int(marked.argmax()), column)[:40]
    note = f"{cell!r} in {table.where(row, column)} {cause}; in {table.name(column)!r}, such cells "
    note += f"count as gaps ({marked.sum():,} in all)"
    table.context.notes += [note] * (note not in table.context.notes)


def _odd_cell(table: Table, row: int, column: int, found: Values, remedy: str) -> ValueError:
    example = "2026-01-31" if "date" in found.kind else "1234.5"
    problem = (
        f"{table.cell(row, column)[:40]!r} is not {found.kind}, as {table.name(column)!r} needs"
    )
    return table.error(row, f"{problem}; write it like {example}{remedy}.", column)


def share_of_numbers(cells: Cells) -> float:
    """Estimates the share of numbers and amounts among the cells that are no gaps."""
    some = sample_cells(cells)
    if is_gap(some).any():
        some = sample_cells(cells.filter(~is_gap(cells)))
    if not len(some) or _plain_numbers(some) is not None:
        return float(len(some) > 0)
    readings = _readings(_split_units(some)[0])
    return float(np.mean(readings["."] | readings[","]))


def parse_numbers(table: Table, column: int) -> Values:
    """Reads numbers, percentages or sums of money, with either decimal mark."""
    cells, stored = table.columns[column], table.numbers.get(column)
    if stored is not None:
        if np.isfinite(stored).all():
            return Values(stored, np.zeros(len(table), bool), "a finite number")
        cells = pc.if_else(np.isnan(stored), cells, "")
    gaps, unit, doubt = np.zeros(len(table), bool), table.units.get(column, ""), ""
    if (values := _plain_numbers(cells)) is None or not np.isfinite(values).all():
        values = _plain_numbers(pc.if_else(gaps := is_gap(cells), "nan", cells))
    # 1.200 is plain, yet means 1200 among decimal commas.
    some = sample_cells(cells.filter(~gaps) if gaps.any() else cells)
    may_group = table.context.decimal == "," or matches(some, _NUMBER_WITH[","]).all()
    if values is None or (may_group and pc.any(pc.match_substring(cells, ".")).as_py()):
        values, unit, doubt = _written_numbers(table, column, joined(cells))
    if stored is not None:
        values, gaps = np.where(np.isnan(stored), values, stored), gaps & np.isnan(stored)
    odd, kind = ~np.isfinite(values) & ~gaps, "a finite number" + f" in {unit}" * bool(unit)
    return Values(np.where(odd, np.nan, values), odd, kind, unit, doubt)


def _plain_numbers(cells: Cells) -> np.ndarray | None:
    try:
        return as_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _written_numbers(table: Table, column: int, cells: Cells) -> tuple[np.ndarray, str, str]:
    digits, units = _split_units(cells)
    named, readings, doubt = units[units != ""], _readings(digits), ""
    unit = named.mode()[0] if len(named) else ""
    if unit == "%" and 2 * len(named) < (readings["."] | readings[","]).sum():
        unit = ""  # a stray percentage among bare numbers
    mark = table.context.decimal or _clear_mark(readings) or ("." if unit in ("$", "£") else None)
    twofold = matches(digits, "[.,]") & readings[","] & readings["."]
    if mark is None and twofold.any():
        mark, row = _mark_of_other_columns(table.origins.get(column, table)), int(twofold.argmax())
        # A point is a decimal one, unless semicolons or a mix like 950 and 1.200 cast doubt.
        is_mixed = matches(digits, r"\.\d\d0$").any() and matches(digits, r"^-?[1-9]\d*$").any()
        if mark is None and (matches(digits, ",").any() or table.separator == ";" or is_mixed):
            doubt = (
                f"{table.where(row, column)}: {table.cell(row, column)!r} could be read in two "
                f"ways; write {table.name(column)!r} like 1234.5, or give the decimal mark with "
                "--data.decimal."
            )
    plain = pc.replace_substring_regex(digits, "[. ']" if mark == "," else "[, ']", "")
    plain = pc.if_else(readings[mark or "."], pc.replace_substring(plain, ",", "."), "nan")
    values, is_bare = as_numpy(plain.cast(pa.float64())), (units == "").to_numpy()
    is_other = ~is_bare & (units != unit).to_numpy()
    if unit == "%":  # among percentages, a bare 45 could mean 0.45 or 45
        values, is_other = (
            values / np.where(is_bare, 1, 100),
            is_other | (is_bare & (abs(values) > 1)),
        )
    return np.where(is_other, np.nan, values), unit, doubt


def _split_units(cells: Cells) -> tuple[Cells, pd.Series]:
    """Each cell without its unit, and the units. Accountants write -5 as (5) or as 5-."""
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    found, nothing = pc.extract_regex(cells, _AMOUNT), pa.scalar("", TEXT)
    sign, before, inner, digits, after, last = (pc.struct_field(found, [i]) for i in range(6))
    signed = pc.binary_join_element_wise(sign, inner, last, digits, nothing)
    units = pc.binary_join_element_wise(before, after, nothing).fill_null("").to_pandas()
    return pc.coalesce(pc.replace_substring(signed, "(", "-"), cells), units.replace(_SAME_UNIT)


def _readings(cells: Cells) -> dict[str, np.ndarray]:
    """For each decimal mark, which cells are numbers under it."""
    return {mark: matches(cells, pattern) for mark, pattern in _NUMBER_WITH.items()}


def _clear_mark(readings: dict[str, np.ndarray]) -> str | None:
    if (readings["."] == readings[","]).all():
        return None
    return "." if readings["."].sum() >= readings[","].sum() else ","


def _mark_of_other_columns(table: Table) -> str | None:
    if table.decimal_marks is None:
        written = (
            sample_cells(c) for place, c in enumerate(table.columns) if place not in table.numbers
        )
        found = (_readings(_split_units(c)[0]) for c in written if share_of_numbers(c) > 0.5)
        table.decimal_marks = set(filter(None, map(_clear_mark, found)))
    return min(table.decimal_marks) if len(table.decimal_marks) == 1 else None


def date_format(cells: Cells) -> tuple[str | None, bool]:
    """Returns the format that reads most cells as dates, and whether another does as well."""
    filled = cells.filter(~is_gap(cells))
    if not len(filled) or matches(sample_cells(filled), _DATE).mean() <= 0.5:
        return None, False
    distinct = pc.unique(filled)
    dated = distinct.filter(matches(distinct, _DATE))
    if np.isnan(_seconds(dated, _ISO)).mean() <= _MOST_ODD:
        return _ISO, False
    with warnings.catch_warnings(action="ignore"):  # that a day comes first after all
        texts = sample_cells(dated, 12).to_pylist()
        guesses = [guess_datetime_format(t, dayfirst=day) for t in texts for day in (False, True)]
    forms = [form for form in guesses if form and not re.match("%Y.%d", form)] or _SHORT_YEARS
    readings = {form: _seconds(dated, form) for form in dict.fromkeys(forms)}
    counts = {form: int((~np.isnan(found)).sum()) for form, found in readings.items()}
    best = {readings[f].tobytes(): f for f in counts if counts[f] == max(counts.values()) > 0}
    return next(iter(best.values()), None), len(best) > 1


def parse_dates(table: Table, column: int, form: str) -> Values:
    """Reads dates in `form`, or as in 2026-01-31, as seconds since 1970."""
    cells, doubt = table.columns[column], ""
    seconds, gaps = _seconds(cells, form), is_gap(cells)
    if (odd := np.isnan(seconds) & ~gaps).any():
        rest, swapped = cells.filter(odd), form.translate(str.maketrans("dm", "md"))
        seconds[odd] = _seconds(rest, _ISO)
        if "%m" in form and "%d" in form and (other := ~np.isnan(_seconds(rest, swapped))).any():
            row = int(np.flatnonzero(odd)[other.argmax()])
            doubt = (
                f"{table.where(row, column)}: {table.cell(row, column)!r} has day and month in "
                f"another order than {form}; write {table.name(column)!r} like 2026-01-31."
            )
    first, last = ((year - 1970) * 365.25 * 86400 for year in _REAL_YEARS)
    is_stand_in = matches(cells, r"\b(9999|0001)\b") & np.isnan(seconds)
    if (is_stand_in := is_stand_in | (seconds < first) | (seconds > last)).any():
        _note_gaps(table, column, is_stand_in, "stands for no date")
    odd = np.isnan(seconds) & ~gaps & ~is_stand_in
    return Values(np.where(is_stand_in, np.nan, seconds), odd, "a date", doubt=doubt)


def _seconds(cells: Cells, form: str) -> np.ndarray:
    """NaN for a cell that is not in the form. A fraction of a second may be there or not."""
    seconds = _seconds_exactly(cells, form)
    if not (failed := np.isnan(seconds)).any():
        return seconds
    rest = cells.filter(failed)
    if form == _ISO:
        rest = pc.replace_substring_regex(rest, _ZONE_NAME, "")
        rest = pc.replace_substring_regex(rest, r"(:\d\d),(\d)", r"\1.\2")
        seconds[failed] = _seconds_exactly(rest, form)
    elif "%S" in form and ",%f" not in form:
        other = form.replace(".%f", "") if ".%f" in form else form.replace("%S", "%S.%f")
        seconds[failed] = _seconds_exactly(rest, other)
    return seconds


def _seconds_exactly(cells: Cells, form: str) -> np.ndarray:
    times = pd.to_datetime(cells.to_pandas(), format=form, errors="coerce", utc=True)
    start = pd.Timestamp(0, tz="UTC").as_unit("s")
    return np.array((times - start).dt.total_seconds(), np.float64)


def holds_times(table: Table, column: int) -> bool:
    """Tells whether a column has dates, or numbers that can only be years, days or Unix times."""
    cells = sample_cells(table.columns[column])
    if (values := _plain_numbers(cells.filter(~is_gap(cells)))) is None or not len(values):
        return date_format(cells)[0] is not None
    low, high = values.min(), values.max()
    if low >= 1800 and high <= 2100:
        return not (values % 1).any() and low < high
    if low >= 1800_01_01 and high <= 2100_12_31:
        return not np.isnan(_seconds(cells, "%Y%m%d")).any()
    # From 1973 to 2103, in seconds or in thousandths of those. Round figures are amounts.
    scales = (1, 1e3, 1e6, 1e9)
    return any(low > 1e8 * s and high < 4.2e9 * s and (values % (1e6 * s)).any() for s in scales)
