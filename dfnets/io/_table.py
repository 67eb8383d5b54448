"""The table that every format of rows and columns is read into, and how its header is found."""

import dataclasses
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import reduce
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets._lazy import cached_property
from dfnets._text import shortened
from dfnets.io._options import Column, Columns
from dfnets.io._source import ReadContext

TEXT = pa.large_string()
Cells: TypeAlias = pa.Array | pa.ChunkedArray
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
TOTALS = re.compile(r"(?i)(grand )?(totals?|sum):?")
TOO_LONG = (
    "more values than the header or the rows above; name every column, put quotes around text "
    "that holds the separator, and use decimal points in a file with commas."
)
# Neo4j adds a role or a type to a name, as in personId:ID(Person) and weight:float.
_NEO4J = re.compile(r"^.*:((?:START_|END_)?ID)(\(.*\))?$|:(?:int|long|float|double|string)$")


@dataclasses.dataclass
class Table:
    """Holds a file's rows and columns, and knows where in the file each row is.

    Attributes:
        names: The header, or None if there is none or it has not been recognised yet.
        columns: Each column as an Arrow array of trimmed text, with "" for an empty cell.
        records: The line or row of the file that each row comes from, counted from 1.
        unit: "line" or "row", which is what `records` counts.
        separator: That of a text file.
        sheet: The title of the sheet, in a workbook that has several.
        numbers: By column, the values that the file stores as numbers, and NaN in other cells.
            They are never read from their text.
        lists: The columns of lists, whose text is "a|b". One of vectors maps to the columns that
            hold its elements.
        units: By column, the unit that the file's type gives its numbers, as for a duration.
        unread: By column, the type of values that have no text, so that the cells are empty.
        origins: By column, the table that it was taken from, if that is another.
        has_title: The line just above the first row was taken for a title.
        decimal_marks: Those that the columns show, once a column has needed to know.
    """

    path: Path
    names: list[str] | None
    columns: list[Cells]
    records: np.ndarray | range
    unit: str
    context: ReadContext
    separator: str | None = None
    numbers: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)
    lists: dict[int, range] = dataclasses.field(default_factory=dict)
    units: dict[int, str] = dataclasses.field(default_factory=dict)
    unread: dict[int, str] = dataclasses.field(default_factory=dict)
    origins: dict[int, "Table"] = dataclasses.field(default_factory=dict)
    has_title: bool = False
    sheet: str | None = None
    decimal_marks: set[str] | None = None

    def __len__(self) -> int:
        return len(self.records)

    @property
    def width(self) -> int:
        return len(self.columns)

    def where(self, row: int, column: int = 0) -> str:
        """Names a row's file and line."""
        origin = self.origins.get(column, self)
        return f"{origin.path}, {origin.unit} {origin.records[row]}"

    def error(self, row: int, problem: str, column: int = 0) -> ValueError:
        return ValueError(f"{self.where(row, column)}: {problem}")

    def require_text(self, column: int) -> None:
        """Refuses a column that is needed, and whose values could not be read."""
        if column in self.unread:
            raise ValueError(
                f"{self.path}: {self.name(column)!r} holds {self.unread[column]}, which cannot be "
                "read; convert it to text or numbers."
            )

    def cell(self, row: int, column: int) -> str:
        return self.columns[column][int(row)].as_py()

    def row(self, row: int) -> list[str]:
        return [self.cell(row, column) for column in range(self.width)]

    def name(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column {column + 1}"

    def listed(self, columns: Iterable[int] | None = None) -> str:
        """Names these columns, or all, for a message."""
        names = list(map(self.name, range(self.width) if columns is None else columns))
        more = f" and {len(names) - 12:,} more" if names[12:] else ""
        return ", ".join(map(repr, shortened(names[:12], 40))) + more

    def rows(self, rows: slice | np.ndarray) -> "Table":
        """Returns these rows. Among indices, -1 gives an empty row."""
        if isinstance(rows, slice):
            columns, records = [column[rows] for column in self.columns], self.records[rows]
            numbers = {column: values[rows] for column, values in self.numbers.items()}
        else:
            taken, records = pa.array(rows, mask=rows < 0), self.records
            columns = [column.take(taken).fill_null("") for column in self.columns]
            records = rows + records.start if isinstance(records, range) else records[rows]
            numbers = {c: np.where(rows < 0, np.nan, v[rows]) for c, v in self.numbers.items()}
        return dataclasses.replace(self, columns=columns, records=records, numbers=numbers)

    def select(self, columns: list[int]) -> "Table":
        """Returns these columns. A vector's elements become plain columns."""
        return dataclasses.replace(
            self,
            names=self.names and [self.names[column] for column in columns],
            columns=[self.columns[column] for column in columns],
            numbers={new: self.numbers[c] for new, c in enumerate(columns) if c in self.numbers},
            units={new: self.units[c] for new, c in enumerate(columns) if c in self.units},
            unread={new: self.unread[c] for new, c in enumerate(columns) if c in self.unread},
            lists={},
        )

    def without(self, column: int) -> "Table":
        """Returns the table without a column that is no list."""

        def moved(place: int) -> int:
            return place - (place > column)

        lists = {moved(c): range(moved(r.start), moved(r.stop)) for c, r in self.lists.items()}
        kept = self.select([place for place in range(self.width) if place != column])
        return dataclasses.replace(kept, lists=lists)

    def beside(self, other: "Table") -> "Table":
        """Returns the columns of this table, and then those of one with the same rows."""
        first, own = self.width, self.names or [""] * self.width
        lists = {first + c: range(first + r.start, first + r.stop) for c, r in other.lists.items()}
        return dataclasses.replace(
            self,
            names=[*own, *(other.names or [""] * other.width)],
            columns=[*self.columns, *other.columns],
            numbers=self.numbers | {first + c: values for c, values in other.numbers.items()},
            units=self.units | {first + c: unit for c, unit in other.units.items()},
            unread=self.unread | {first + c: kind for c, kind in other.unread.items()},
            lists=self.lists | lists,
            origins={first + column: other for column in range(other.width)},
        )

    def contiguous(self) -> "Table":
        """Returns the table with each column as one array. Parsers give many chunks."""
        return dataclasses.replace(self, columns=[joined(column) for column in self.columns])

    def filled_columns(self) -> list[int]:
        return [
            c
            for c, cells in enumerate(self.columns)
            if len(cells) and (cells[0].as_py() or first_true(pc.not_equal(cells, "")))
        ]

    def without_blank_rows(self) -> "Table":
        if first_true(blank := pc.equal(self.columns[0], "")) is None:
            return self
        blank = reduce(pc.and_, (pc.equal(cells, "") for cells in self.columns[1:]), blank)
        return self.rows(np.flatnonzero(~as_numpy(blank)))

    def with_header(self) -> "Table":
        """Returns the table with its first row as the names, unless it has names."""
        if self.names is not None:
            return self
        names, body = self.row(0), self.rows(slice(1, None))
        if not names[-1] and self.separator:
            raise body.error(first_true(pc.not_equal(body.columns[-1], "")) or 0, TOO_LONG)
        return dataclasses.replace(body, names=names)

    def starts_as_pandas_writes(self) -> bool:
        """Tells whether the first row is the header of an index and of unnamed columns."""
        return self.row(0) == ["", *map(str, range(self.width - 1))]

    def is_unnamed(self, column: int) -> bool:
        """Tells whether the header leaves out this column's name, as pandas does for an index."""
        return self.names is not None and not self.names[column]

    def is_named(self, column: int, keys: Collection[str]) -> bool:
        """Tells whether a column's name has one of these `name_key`s."""
        return self.names is not None and name_key(self.names[column]) in keys

    def matching(self, keys: Iterable[str]) -> list[int]:
        """Returns the columns whose names have one of these `name_key`s."""
        return sorted(column for key in set(keys) for column in self._by_key.get(key, ()))

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column, name in enumerate(self.names or []):
            columns[name_key(name)].append(column)
        return columns

    def lookup(self, name: str | int, by_number: bool = True) -> list[int]:
        """Returns the columns of this name, in any letter case; or else, for 3, the third."""
        found = self.matching([name_key(str(name))])
        place = re.fullmatch(rf"(?:column ){'?' * by_number}([1-9]\d{{0,8}})", str(name))
        if not found and place and int(place[1]) <= self.width:
            return [int(place[1]) - 1]
        return [column for column in found if self.name(column) == name] or found

    def find(self, name: str | int, option: str, by_number: bool = True) -> int:
        """Returns the one column that `option` asks for."""
        if len(found := self.lookup(name, by_number)) > 1:
            raise ValueError(
                f"{self.path} has {len(found)} columns named {name!r}; rename one, or give "
                f"{option} its place, such as {found[0] + 1}."
            )
        if not found and not self.width:
            raise ValueError(
                f"{self.path} has no column {name!r}, which {option} asks for; add it."
            )
        if not found:
            have = "its columns are" if self.names else "it has no header, so its columns are"
            raise ValueError(
                f"{self.path} has no column {name!r}, which {option} asks for; {have} "
                f"{self.listed()}."
            )
        return found[0]


def concatenate(parts: list[Table]) -> Table:
    """Makes one table of the consecutive parts of a text file."""
    if len(parts) == 1:
        return parts[0]
    pieces = zip(*(part.columns for part in parts), strict=True)
    columns = [
        pa.chunked_array([c for each in cells for c in chunks(each)], TEXT) for cells in pieces
    ]
    spans = [part.records for part in parts if len(part)] or [range(0)]
    records: np.ndarray | range = (
        range(spans[0][0], spans[-1][-1] + 1) if len(spans[0]) else spans[0]
    )
    if len(records) != sum(map(len, spans)):
        records = np.concatenate(
            [np.arange(s.start, s.stop) if isinstance(s, range) else s for s in spans]
        )
    return dataclasses.replace(parts[0], columns=columns, records=records)


def without_totals(table: Table, column: int) -> Table:
    """Drops a last row that has a word such as Total in `column`, and otherwise numbers."""
    if not len(table) or not TOTALS.fullmatch(table.cell(-1, column)):
        return table
    others = [cell for place, cell in enumerate(table.row(-1)) if cell and place != column]
    if not others or not all(re.match(r"\W{0,3}\d", cell) for cell in others):
        return table
    table.context.notes.append(f"{table.where(-1)} was left out, as a row of totals")
    return table.rows(slice(None, -1))


def name_key(name: str) -> str:
    """Returns a key that is equal for "Node ID", "node_id" and "nodeId"."""
    bare = _NEO4J.sub(r"\1", name) if ":" in name else name
    return re.sub(r"[\s_.#:~-]", "", unicodedata.normalize("NFKC", bare).casefold())


def name_keys(*given: Columns) -> set[str]:
    """Returns the keys of those columns that options give by name, rather than by place."""
    names = [str(name) for each in given for name in as_list(each)]
    return {name_key(name) for name in names if not name.isdecimal() or "0" in names}


def as_list(names: Columns) -> list[Column]:
    """Returns the value of an option that takes one name, several or None."""
    return [names] if isinstance(names, str | int) else list(names or [])


def find_start(rows: list[list[str]], known: Collection[str], spaced: bool) -> tuple[int, bool]:
    """Finds where a table starts, below any titles, and whether that row is a known header.

    Args:
        rows: The file's first rows that are not blank.
        known: The `name_key`s by which a header is recognised.
        spaced: The cells are parted by spaces, so that a title may have any number of them.
    """
    usual, full_rows = commonest([filled_width(row) for row in rows])[0], 0
    for place, row in enumerate(rows):
        found = [column for column, cell in enumerate(row) if name_key(cell) in known]
        if len(found) == 1:  # data may happen to hold one such word
            below = sum(row[found[0]] in other for other in rows[place + 1 :] if other != row)
            found = [] if full_rows or 20 * below > len(rows) else found
        if found and filled_width(row) >= usual:
            return place, True
        full_rows += (is_full := sum(map(bool, row)) >= usual)
        if full_rows > 2 or (is_full and NUMBER.fullmatch(row[0])):
            break

    def is_title(row: list[str]) -> bool:
        # A row with a number is none, so that a broken first row is reported and not skipped.
        differs = filled_width(row) != usual if spaced else filled_width(row) == 1 < usual
        return differs and (row[0].startswith(("#", "%")) or not any(map(NUMBER.fullmatch, row)))

    return next(place for place, row in enumerate(rows) if not is_title(row)), False


def commonest(widths: list[int]) -> tuple[int, float]:
    """The commonest width and its share. Later rows win a tie, since titles come first."""
    width, count = Counter(reversed(widths)).most_common(1)[0]
    return width, count / len(widths)


def filled_width(row: list[str]) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def sample_cells(cells: Cells, count: int = 2000) -> pa.Array:
    """Returns at most `count` cells, taken evenly from all of an Arrow array."""
    if len(cells) <= count:
        return joined(cells)
    return joined(cells.take(np.linspace(0, len(cells) - 1, count).astype(np.int64)))


def chunks(cells: Cells) -> list[pa.Array]:
    return [chunk for chunk in getattr(cells, "chunks", [cells]) if len(chunk)]


def joined(cells: Cells) -> pa.Array:
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def first_true(mask: Cells) -> int | None:
    """Returns the place of the first true value in an Arrow array, if there is one."""
    return pc.index(mask, True).as_py() if pc.any(mask).as_py() else None


def matches(cells: Cells, pattern: str) -> np.ndarray:
    """Tells for each cell whether a regular expression is found in it."""
    return as_numpy(pc.match_substring_regex(cells, pattern))


def as_numpy(values: Cells) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def as_text(values: Cells) -> Cells:
    return values.cast(TEXT).fill_null("")
