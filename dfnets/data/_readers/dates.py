"""Reads a table's column of dates as seconds."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from dfnets.data._readers.numbers import is_gap
from dfnets.data._readers.table import Table, as_numpy

_ISO = "ISO8601"
_DATE = re.compile(r"\d{4}-\d\d|\d{1,4}([-/.])\w{1,9}\1\d{2,4}|[A-Za-z]{3}.*\b\d{4}|\d+ \w+ \d{4}")
_SHORT_YEARS = [f"%{a}{mark}%{b}{mark}%y" for a, b in ("dm", "md") for mark in "/.-"] + ["%d-%b-%y"]


def date_formats(cells: Any) -> list[str]:
    """The formats that read every filled cell, leaving out any that gives the same as another."""
    distinct = pc.unique(cells.filter(pc.invert(is_gap(cells))))
    if not len(distinct) or not _DATE.match(first := distinct[0].as_py()):
        return []
    if not np.isnan(_seconds(distinct, _ISO)).any():
        return [_ISO]
    with warnings.catch_warnings(action="ignore"):  # that a day comes first after all
        guesses = [guess_datetime_format(first, dayfirst=order) for order in (False, True)]
    forms = [form for form in guesses if form and not re.match("%Y.%d", form)] or _SHORT_YEARS
    readings = {form: _seconds(distinct, form) for form in forms}
    whole = {found.tobytes(): form for form, found in readings.items() if not np.isnan(found).any()}
    return list(whole.values())


def read_dates(table: Table, column: int, form: str) -> np.ndarray:
    """Dates in `form` or as in 2026-01-31, and NaN for a gap."""
    cells = table.columns[column]
    seconds = _seconds(cells, form)
    if (bad := np.isnan(seconds) & ~as_numpy(is_gap(cells))).any() and form != _ISO:
        seconds = np.where(bad, _seconds(cells, _ISO), seconds)
    if (bad := bad & np.isnan(seconds)).any():
        row = int(bad.argmax())
        problem = f"{table.cell(row, column)[:40]!r} is no date, as {table.name(column)!r} needs"
        raise table.error(row, f"{problem}; write it like 2026-01-31.", column)
    return seconds


def _seconds(cells: Any, form: str) -> np.ndarray:
    times = pd.to_datetime(cells.to_pandas(), format=form, errors="coerce", utc=True)
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
