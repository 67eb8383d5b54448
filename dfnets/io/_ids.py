"""Ids are text. This numbers them, compares them and checks them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from dfnets._native import modules
from dfnets.io._table import TEXT, Cells, Table, as_numpy, as_text, chunks, first_true, joined
from dfnets.io._values import SPREADSHEET_ERRORS

GAP_WORDS = pa.array(["NA", "NaN", "nan", "null", "NULL", "None", "\\N", "<null>", "(null)"], TEXT)
_FLOAT = r"^-?(0|[1-9]\d*)(\.\d+(e[-+]\d+)?|e\+\d+)$"


class ReferenceDictionary:
    """Numbers texts from 0, in the order in which they are first added."""

    def __init__(self, threads: int | None = None) -> None:
        self._texts = pa.array([], TEXT)

    def __len__(self) -> int:
        return len(self._texts)

    def add(self, column: Cells) -> np.ndarray:
        """Returns the code of each text in an Arrow array without nulls."""
        known = len(self._texts)
        encoded = pa.concat_arrays([self._texts, *chunks(column)]).dictionary_encode()
        self._texts = encoded.dictionary
        return encoded.indices.to_numpy()[known:]

    def texts(self) -> pa.Array:
        """Returns the text of each code."""
        return self._texts


class NativeDictionary:
    """Does the same in C++, since on a long edge list this costs more than parsing."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or torch.get_num_threads()
        # The seed differs between processes, and never shows in the result.
        self._native = modules["cpu"].Dictionary(hash("dfnets") % 2**64)

    def __len__(self) -> int:
        return len(self._native)

    def add(self, column: Cells) -> np.ndarray:
        if column.type != TEXT:
            raise TypeError(f"column must be of {TEXT}, but it is of {column.type}.")
        codes, done = np.empty(len(column), np.int32), 0
        for chunk in chunks(column):
            _, offsets, text = chunk.buffers()
            start, result = offsets.address + 8 * chunk.offset, codes.ctypes.data + 4 * done
            self._native.add(start, text.address, len(chunk), result, self._threads)
            done += len(chunk)
        return codes

    def texts(self) -> pa.Array:
        offsets, text = np.empty(len(self) + 1, np.int64), np.empty(self._native.text_bytes(), "u1")
        self._native.write_texts(offsets.ctypes.data, text.ctypes.data)
        return pa.Array.from_buffers(TEXT, len(self), [None, *map(pa.py_buffer, (offsets, text))])


Dictionary: Any = NativeDictionary if "cpu" in modules else ReferenceDictionary


def comparable(texts: Cells) -> pa.Array:
    """Returns the texts with each accented letter as one character. macOS stores it as two."""
    other = pc.invert(pc.string_is_ascii(texts := joined(texts)))
    if not pc.any(other).as_py():
        return texts
    composed = texts.filter(other).to_pandas().str.normalize("NFC")
    return pc.replace_with_mask(texts, other, joined(as_text(pa.array(composed))))


def without_points(texts: Cells) -> Cells:
    """Returns 5.0 as 5 and 1e+05 as 100000, since pandas, numpy and R write whole numbers so."""
    is_float = pc.match_substring_regex(texts, _FLOAT)
    if not pc.any(is_float).as_py():
        return texts
    values = as_numpy(pc.if_else(is_float, texts, "0.5").cast(pa.float64()))
    is_whole = (abs(values) < 2**53) & (values == values.round())
    whole = as_text(pa.array(np.where(is_whole, values, 0).astype(np.int64)))
    return pc.if_else(is_whole, whole, texts)


def places_of(names: Cells, ids: Cells) -> np.ndarray:
    """Returns the place of each name among the ids, or -1. Where 5.0 is not there, 5 serves."""

    def exactly(names: Cells, ids: Cells) -> np.ndarray:
        dictionary = Dictionary()
        id_codes, codes = dictionary.add(comparable(ids)), dictionary.add(comparable(names))
        places = np.full(len(dictionary), -1, np.int32)
        places[id_codes] = np.arange(len(ids), dtype=np.int32)
        return places[codes]

    if (lacking := (places := exactly(names, ids)) < 0).any():
        rest = joined(names).filter(lacking)
        plain_rest, plain_ids = without_points(rest), without_points(ids)
        if plain_rest is not rest or plain_ids is not ids:
            places[lacking] = exactly(plain_rest, plain_ids)
    return places


def numbered(count: int, first: int = 0) -> pa.Array:
    return pa.array(np.arange(first, first + count)).cast(TEXT)


class LostId(NamedTuple):
    """Describes an id that `is_missing`, or else that a spreadsheet destroyed."""

    place: int
    problem: str
    is_missing: bool


def first_lost_id(ids: Cells) -> LostId | None:
    if (place := first_true(pc.equal(ids, ""))) is not None:
        return LostId(place, "is empty", True)
    is_word = pc.is_in(ids, GAP_WORDS)
    if (place := first_true(is_word)) is not None and len(ids) > 9:
        is_number = pc.ascii_is_decimal(without_points(ids))
        if pc.all(pc.or_(is_word, is_number)).as_py():
            return LostId(place, f"is {ids[place].as_py()!r} among numbers", True)
    marked = ids.filter(pc.or_(pc.starts_with(ids, "#"), pc.match_substring(ids, "+")))
    is_error = pc.is_in(pc.ascii_lower(marked), SPREADSHEET_ERRORS)
    is_rounded = pc.match_substring_regex(marked, r"^\d[.,](\d{1,5}E\+1\d|\d+[eE]\+(1[6-9]|2\d))$")
    if (place := first_true(pc.or_(is_error, is_rounded))) is None:
        return None
    lost = marked[place].as_py()
    cause = "a spreadsheet put in its place"
    if "e+" in lost:  # as pandas writes whole numbers that a gap has turned into floats
        cause += ", or which lost digits as a float"
    return LostId(pc.index(ids, lost).as_py(), f"is {lost!r}, which {cause}", False)


def check_ids(table: Table, column: int) -> None:
    """Refuses a column in which an id is lost or repeated."""
    table.require_text(column)
    ids = comparable(table.columns[column])
    if lost := first_lost_id(ids):
        remedy = "fill it in, or remove the row" if lost.is_missing else "restore it, as text"
        raise table.error(lost.place, f"the id in {table.name(column)!r} {lost.problem}; {remedy}.")
    first = Dictionary().add(ids)  # up to the first duplicate, a code is a row
    if (repeated := first != np.arange(len(ids))).any():
        row = int(repeated.argmax())
        raise table.error(
            row,
            f"the id {table.cell(row, column)[:60]!r} is a duplicate of {table.unit} "
            f"{table.records[first[row]]}; list each node once, or choose other ids with "
            "--data.id_column.",
        )


def require_row_order(table: Table, aside: set[int], remedy: str | None = None) -> None:
    """Rows are about to be taken in order, so no column may number them in another."""
    for column in sorted(set(range(table.width)) - aside):
        cells = table.columns[column]
        numbers = _numbers_in(cells) if _numbers_in(cells[:1]) is not None else None
        if numbers is not None and len(numbers) > 3 and (np.diff(numbers) < 0).any():
            first = min(numbers.min(), 1)
            if np.array_equal(np.sort(numbers), np.arange(first, first + len(numbers))):
                raise ValueError(
                    f"{table.path}: {table.name(column)!r} numbers the nodes, but not in the order "
                    "of the rows; if it holds the ids, name it id or give it as --data.id_column, "
                    "and spell them as the graph does, or else "
                    f"{remedy or 'list it in --data.ignore_columns'}."
                )


def _numbers_in(cells: Cells) -> np.ndarray | None:
    """The number in each cell, as in 5, 005, 5.0 or n5; None unless each has one."""
    found = pc.extract_regex(without_points(cells), r"^[^\d.-]*-?(?P<digits>\d{1,18})$")
    return None if found.null_count else as_numpy(pc.struct_field(found, "digits").cast(pa.int64()))
