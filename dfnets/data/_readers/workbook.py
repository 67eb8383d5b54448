"""A sheet of an Excel workbook, as the text that Excel would save."""

import csv
import io
import warnings
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import openpyxl

from dfnets.data._readers.limits import check_count, most_bytes, too_large

_DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, KeyError, IndexError, TypeError, EOFError)


def read_sheet(path: Path, words: Collection[str], notes: list[str]) -> str:
    """The sheet with one of `words` in its name, or else the first that has cells."""
    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            with zipfile.ZipFile(file) as archive:
                if sum(member.file_size for member in archive.infolist()) > most_bytes():
                    raise too_large(path)
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            named = [s for s in sheets if any(word in s.title.casefold() for word in words)]
            for sheet in named or sheets:
                if (text := _as_text(path, sheet)).strip():
                    if len(sheets) > 1:
                        notes.append(f"of {path.name}, the sheet {sheet.title!r} was read")
                    return text
    except _DAMAGE as error:
        raise ValueError(f"{path} is not a usable workbook ({error}); save it anew.") from None
    return ""


def _as_text(path: Path, sheet: Any) -> str:
    text, cells, filled = io.StringIO(), 0, 0
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    sheet.reset_dimensions()  # some programs state them wrongly
    for row in sheet.iter_rows(values_only=True):
        cells, filled = cells + len(row), filled + len(row) - row.count(None)
        check_count(path, "cells", cells, filled)
        # One line for each row, so that messages give the sheet's own numbers.
        writer.writerow("" if cell is None else " ".join(str(cell).splitlines()) for cell in row)
    return text.getvalue()
