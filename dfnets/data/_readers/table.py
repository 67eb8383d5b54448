"""A table whose cells are all text, and which knows the line of each row."""

import dataclasses
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.data._readers.layout import Layout, name_key
from dfnets.data._summary import printable

TEXT = pa.large_string()


@dataclasses.dataclass
class Dialect:
    """What the user said about the files, and what the readers have to tell."""

    encoding: str | None = None
    decimal: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def warn(self, doubt: str) -> None:
        """For what is too likely a mistake to be only a note."""
        self.notes.append(doubt)
        warnings.warn(printable(f"{doubt}."), stacklevel=1)


@dataclasses.dataclass
class Table:
    path: Path
    names: list[str] | None  # None until the first row is known to be a header
    columns: list[Any]  # Arrow arrays of text, "" for a gap
    records: np.ndarray | range  # each row's line, from 1
    unit: str  # what `records` counts
    dialect: Dialect
    layout: Layout | None = None  # of a text file
    decimal_marks: set[str] | None = None  # that its columns show, once that was asked
    origins: dict[int, "Table"] = dataclasses.field(default_factory=dict)  # of borrowed columns

    def __len__(self) -> int:
        return len(self.records)

    def error(self, row: int, problem: str, column: int = 0) -> ValueError:
        return ValueError(f"{self.origins.get(column, self).where(row)}: {problem}")

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.records[row]}"

    def cell(self, row: int, column: int) -> str:
        return self.columns[column][int(row)].as_py()

    def row(self, row: int) -> list[str]:
        return [self.cell(row, column) for column in range(len(self.columns))]

    def name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column {column + 1}"

    def rows(self, kept: slice | np.ndarray) -> "Table":
        if isinstance(kept, slice):
            columns, records = [c[kept] for c in self.columns], self.records[kept]
        else:
            columns, records = (
                [c.filter(kept) for c in self.columns],
                as_array(self.records)[kept],
            )
        return dataclasses.replace(self, columns=columns, records=records)

    def contiguous(self) -> "Table":
        """With each column as one array. Parsers give many chunks, which is fine for edges."""
        return dataclasses.replace(self, columns=[joined(column) for column in self.columns])

    def starts_as_pandas_writes(self) -> bool:
        """With the header of an index and of unnamed columns."""
        return self.row(0) == ["", *map(str, range(len(self.columns) - 1))]

    def with_header(self) -> "Table":
        """The table with its first row as the names, unless it has names."""
        if self.names is not None:
            return self
        names, body = self.row(0), self.rows(slice(1, None))
        if not names[-1]:
            row = first_true(pc.not_equal(body.columns[-1], ""))
            raise body.error(
                row or 0,
                "more values than the header has names; name every column, put quotes around "
                "text that holds the separator, and use decimal points in a file with commas.",
            )
        return dataclasses.replace(body, names=names)

    def beside(self, other: "Table", without: int) -> "Table":
        """With the columns of a table that has the same rows, but for one of them."""
        taken = [column for column in range(len(other.columns)) if column != without]
        return dataclasses.replace(
            self,
            names=[*(self.names or []), *map(other.name, taken)],
            columns=[*self.columns, *(other.columns[column] for column in taken)],
            origins={len(self.columns) + place: other for place in range(len(taken))},
        )

    def matching(self, keys: Iterable[str]) -> list[int]:
        """The columns that have one of these `name_key`s."""
        return sorted(column for key in set(keys) for column in self._by_key.get(key, ()))

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column, name in enumerate(self.names or []):
            columns[name_key(name)].append(column)
        return columns

    def find(self, name: str, option: str) -> int:
        """The column that an option names, in any letter case."""
        found = self.matching([name_key(name)])
        found = [column for column in found if (self.names or [])[column] == name] or found
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}; rename one.")
        if not found:
            raise ValueError(
                f"{self.path} has no column {name!r}, which {option} asks for; its columns are "
                f"{self.listed(range(len(self.columns)))}."
            )
        return found[0]

    def note_lookalikes(self, column: int, values: Iterable[str]) -> None:
        """Values such as "Bern" and "bern." stay apart, but are probably one."""
        seen: dict[str, str] = {}
        for value in values:
            key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
            if seen.setdefault(key, value) != value:
                pair = f"{seen[key][:40]!r} and {value[:40]!r}"
                self.dialect.notes.append(f"{pair} in {self.name(column)!r} count as different")
                return

    def listed(self, columns: Iterable[int]) -> str:
        names = [repr(self.name(column)[:40]) for column in columns]
        return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if names[12:] else "")


def joined(column: Any) -> Any:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def first_true(mask: Any) -> int | None:
    place = pc.index(mask, True).as_py()
    return None if place < 0 else place


def as_numpy(values: Any) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def as_text(column: Any) -> Any:
    return column.cast(TEXT).fill_null("")


def concatenate(parts: list[Table]) -> Table:
    """One table from consecutive parts of a file."""
    columns = [
        pa.chunked_array([chunk for piece in pieces for chunk in chunks_of(piece)], TEXT)
        for pieces in zip(*(part.columns for part in parts), strict=True)
    ]
    spans = [part.records for part in parts if len(part)] or [range(0)]
    count = sum(map(len, spans))
    if count and spans[-1][-1] - spans[0][0] + 1 == count:
        records: Any = range(spans[0][0], spans[0][0] + count)
    else:
        records = np.concatenate([as_array(span) for span in spans])
    return dataclasses.replace(parts[0], columns=columns, records=records)


def chunks_of(column: Any) -> list[Any]:
    return [chunk for chunk in getattr(column, "chunks", [column]) if len(chunk)]


def as_array(records: np.ndarray | range) -> np.ndarray:
    return np.arange(records.start, records.stop) if isinstance(records, range) else records
