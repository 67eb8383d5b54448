"""Reads delimited text. Its first lines tell the layout, and Arrow's parser reads it all."""

import csv
import mmap
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dfnets.io._source import Source, check_size
from dfnets.io._table import (
    NUMBER,
    TEXT,
    TOO_LONG,
    Table,
    as_numpy,
    commonest,
    filled_width,
    find_start,
    first_true,
    name_key,
)

_SPACES = " "
_SEPARATORS = "\t;|,"  # the comma is last, since it may be a decimal one
_STAND_IN = "\x01"  # takes the place of any other separator, since Arrow's is one character
_SAMPLED_LINES, _SAMPLED_BYTES = 200, 2**22
_PART_BYTES, _PARTS_AHEAD = 2**21, 12  # a part stays in the cache, and its memory is used again
_QUOTED = rb'"(?:[^"]++|"")*+"'
# A line, and those after it that a quoted cell takes in.
_RECORD = re.compile(
    rb"(?:[ \t]*[#%] [^\n]*+|(?:(?<![^\t;|, \n\x01])" + _QUOTED + rb"|[^\n])*+)\n?"
)
_NUMBERS = r'[-+\d.,;|\t\x01 eE"]*$'
# An id may start with # or %, so a comment needs a space after the mark, except among numbers.
_COMMENT = r"[ \t]*([#%]+([ \t]+|$)|%%|```|sep=.$)"
_COMMENT_AMONG_NUMBERS = rf"{_COMMENT}|[ \t]*(?=[#%](?![^\s,;|:]*{_NUMBERS})(?!N/A|[A-Z/0]+[!?]))"
# networkx ends each line with a dictionary, of which only the weight is kept.
_ATTRIBUTES = re.compile(rb"^([^{\n]+)([ ,;\t])\{(?:'.*)?\}$", re.M)
_WEIGHT = re.compile(rb"^([^{\n]+)([ ,;\t])\{.*?'weight': (?:np\.\w+\()?'?([^,'})\n]*).*$", re.M)
_ESCAPED_QUOTE = re.compile(rb'\\"[^",;|\s]')  # Spark and R write \" where others write ""
_SPARE_SPACES = re.compile(rb"((?<![^ \n])" + _QUOTED + rb")|^ +| +$|(?<= ) +", re.M)
_NEVER_CLOSED = "a quote is never closed; close it, or double it within quotes."

_Text = bytes | mmap.mmap


class _Line(NamedTuple):
    number: int
    offset: int
    text: str


class _Head(NamedTuple):
    """Holds the first `lines` with content, the comment `above` them, and a `comment`'s pattern."""

    lines: list[_Line]
    above: _Line | None
    comment: str


class _Layout(NamedTuple):
    """Holds what the first lines tell of a file.

    Attributes:
        separator: The one character that the parser is given.
        written_separator: The file's own, for which that may stand in.
        comment: The pattern that starts a comment.
        first: The table's first line, below any title.
        has_row_names: The header lacks a cell for the first column.
        has_title: The line just above the first was taken for a title.
    """

    separator: str
    written_separator: str
    comment: str
    first: _Line
    width: int
    has_header: bool
    has_row_names: bool
    has_title: bool


def read_delimited(source: Source, known: Collection[str]) -> Iterator[Table]:
    """Yields the table part by part. `known` has the `name_key`s that mark a header."""
    text = _in_usual_dialect(source.text())
    head = _head(source, text)
    written = separator = source.separator or _separator(head.lines, known)
    if written not in (*_SEPARATORS, _SPACES, _STAND_IN):
        text, separator = _with_stand_in(source, text, written), _STAND_IN
        head = _head(source, text)
    layout = _find_layout(source, head, known, separator, written)
    yield from _parsed_ahead(_parts(source, text, layout))


def _in_usual_dialect(text: _Text) -> _Text:
    """Turns networkx's dictionaries into weights, and escaped quotes into doubled ones."""
    if _ATTRIBUTES.match(text):
        text = _ATTRIBUTES.sub(rb"\1\g<2>1", _WEIGHT.sub(rb"\1\2\3", text))
    if text.find(b"\\") >= 0 and _ESCAPED_QUOTE.search(text):
        text = re.sub(rb'\\(\\)|\\(")', rb"\1\2\2", text)
    return text


def _find_layout(
    source: Source, head: _Head, known: Collection[str], separator: str, written_separator: str
) -> _Layout:
    lines, above = head.lines, head.above
    rows = [_cells(line.text, separator) for line in lines]
    if has_row_names := _is_as_r_writes(lines, rows, separator):
        rows[0].insert(0, "")
    start, is_named = find_start(rows, known, separator == _SPACES)
    if above and not is_named:  # as in SNAP's "# FromNodeId ToNodeId"
        names = _cells(above.text, separator)
        is_known = any(name_key(name) in known for name in names)
        is_above_numbers = above.text[0] in "#%" and re.match(_NUMBERS, lines[0].text)
        usual_width, _ = commonest([filled_width(row) for row in rows])
        if (is_known or is_above_numbers) and len(names) == usual_width:
            lines, rows = [above, *lines], [names, *rows]
            start, is_named = 0, True
    first = lines[start]
    if start:
        note = f"{source.path.name} starts at line {first.number}, below a title"
        source.context.notes.append(note)
    return _Layout(
        separator,
        written_separator,
        head.comment,
        first,
        width=max(map(len, rows[start:])),
        has_header=is_named or has_row_names,
        has_row_names=has_row_names,
        has_title=start > 0 and lines[start - 1].number == first.number - 1,
    )


def _parts(source: Source, text: _Text, layout: _Layout) -> Iterator[Table]:
    """The first part with any content shows which columns the table has."""
    offset, line, filled = layout.first.offset, layout.first.number, list[int]()
    while offset < len(text):
        is_head, end = not filled, _end_of_part(text, offset)
        part = _ready_to_parse(text[offset:end], layout, is_head)
        offset = end
        if layout.width > 8:  # short rows are filled up, so a small file could make a huge table
            check_size(source.path, 8 * layout.width * (line + part.count(b"\n")))
        table, line = _parse(source, part, layout, line)
        filled = filled or table.filled_columns()
        table = _only_columns(table, filled).without_blank_rows()
        separator, written = layout.separator, layout.written_separator
        table.has_title, table.separator = layout.has_title, written
        if written != separator and b'"' in part:  # within quotes it was no separator
            table.columns = [pc.replace_substring(c, separator, written) for c in table.columns]
        if separator == _SPACES:
            _require_full_rows(table)
        yield table.with_header() if is_head and layout.has_header else table


def _ready_to_parse(part: bytes, layout: _Layout, is_head: bool) -> bytes:
    """Completes R's header, and blanks the comments that could pass for rows."""
    if layout.has_row_names and is_head:
        part = f'""{layout.separator}'.encode() + part.lstrip(b" \t")
    # Elsewhere a comment is a row of one cell, which the parser sets aside.
    are_like_rows = layout.separator == _SPACES or layout.width == 1 or layout.comment != _COMMENT
    if are_like_rows and (b"#" in part or b"%" in part):
        pattern = (r"(?<=\n)" if is_head else "^") + f"(?:{layout.comment}).*"
        part = re.sub(pattern.encode(), b"", part, flags=re.M) or b"\n"
    return part


def _only_columns(table: Table, columns: list[int]) -> Table:
    """Refuses a value in any other column."""
    for column in set(range(table.width)) - set(columns):
        if (row := first_true(pc.not_equal(table.columns[column], ""))) is not None:
            raise table.error(row, TOO_LONG)
    return table.select(columns)


def _parsed_ahead(parts: Iterator[Table]) -> Iterator[Table]:
    """Another thread makes the next parts while the caller takes the earlier ones."""
    with ThreadPoolExecutor(1) as worker:
        ahead = deque(worker.submit(next, parts, None) for _ in range(_PARTS_AHEAD))
        while (table := ahead.popleft().result()) is not None:
            ahead.append(worker.submit(next, parts, None))
            yield table


def _head(source: Source, text: _Text) -> _Head:
    comment = _COMMENT
    lines, above = _first_lines(text, comment)
    plain = [line.text for line in lines if line.text.lstrip()[0] not in "#%"]
    if plain and all(re.match(_NUMBERS, line) for line in plain[1:] or plain):
        comment = _COMMENT_AMONG_NUMBERS
        lines, above = _first_lines(text, comment)
    if not lines:
        raise ValueError(f"{source.path} holds no rows; check that it was saved whole.")
    return _Head(lines, above, comment)


def _with_stand_in(source: Source, text: _Text, separator: str) -> bytes:
    if (place := text.find(_STAND_IN.encode())) >= 0:
        line = text[:place].count(b"\n") + 1
        raise ValueError(
            f"{source.path}, line {line}: a file parted by {separator!r} cannot hold the control "
            f"character {_STAND_IN!r}; remove it, or save the file as CSV."
        )
    return text[:].replace(separator.encode(), _STAND_IN.encode())


def _end_of_part(text: _Text, start: int) -> int:
    """A part ends with a line, and not within quotes."""
    end, quotes = start, 0
    while end < len(text) and (end == start or quotes % 2):
        counted, end = end, text.find(b"\n", end + _PART_BYTES) + 1 or len(text)
        quotes += text.find(b'"', counted, end) >= 0 and text[counted:end].count(b'"')
    return end


def _first_lines(text: _Text, comment: str) -> tuple[list[_Line], _Line | None]:
    """The first lines with content, and the last comment above them without its marks."""
    lines: list[_Line] = []
    above, offset, number = None, 0, 1
    for record in (match[0] for match in _RECORD.finditer(text)):
        line = record.decode().rstrip("\n")
        if marks := re.match(comment, line):
            if not lines and line[marks.end() :]:
                above = _Line(number, offset + marks.end(), line[marks.end() :])
        elif line.strip().strip(f'{_SEPARATORS}{_STAND_IN} "'):
            lines.append(_Line(number, offset, line))
        offset, number = offset + len(record), number + record.count(b"\n")
        if len(lines) == _SAMPLED_LINES or (len(lines) > 8 and offset > _SAMPLED_BYTES):
            break
    return lines, above


def _separator(lines: list[_Line], known: Collection[str]) -> str:
    """The one that cuts most lines into the same number of cells."""
    if _is_parted_by_colons(lines):
        return "::"
    shares = {separator: _even_share(lines, separator) for separator in _SEPARATORS}
    if shares[best := max(shares, key=shares.__getitem__)]:
        return best
    return "\t" if name_key(lines[0].text) in known else _SPACES  # one column may hold spaces


def _even_share(lines: list[_Line], separator: str) -> float:
    """The share of the lines that have the commonest number of cells, or 0 if that is one."""
    width, share = commonest([len(_cells(line.text, separator)) for line in lines])
    return share if width > 1 else 0


def _is_parted_by_colons(lines: list[_Line]) -> bool:
    """MovieLens parts cells by "::". Names like std::vector hold it too, so it yields to others."""
    counts = [line.text.count("::") for line in lines]
    if not all(counts):
        return False
    if all(re.match(r"\d+::\d+::", line.text) for line in lines):
        return True
    share = commonest(counts)[1]
    return all(share > _even_share(lines, other) for other in (*_SEPARATORS, _SPACES))


def _cells(line: str, separator: str) -> list[str]:
    if separator == _SPACES:
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a very long cell
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _is_as_r_writes(lines: list[_Line], rows: list[list[str]], separator: str) -> bool:
    """R's `write.table` starts each row with a name, for which the header has no cell."""
    if len(rows) < 2 or {len(row) for row in rows[1:]} != {len(rows[0]) + 1}:
        return False
    names = [row[0] for row in rows[1:]]
    counts = separator != "," and len(names) > 2 and names == [*map(str, range(1, len(rows)))]
    is_quoted = all(line.text[0] == '"' for line in lines) and len(set(names)) == len(names)
    is_header = len(rows[0]) > 1 and not any(map(NUMBER.fullmatch, rows[0]))
    return is_header and any(row[-1] for row in rows[1:]) and (counts or is_quoted)


def _parse(source: Source, text: bytes, layout: _Layout, first_line: int) -> tuple[Table, int]:
    """The rows of some text, and the number of the line after it."""
    separator, has_quotes = layout.separator, b'"' in text
    if has_quotes and not text.endswith(b"\n"):
        text += b"\n"
    if separator == _SPACES:
        text = text.replace(b"\t", b" ")
    elif has_quotes and b' "' in text:  # Arrow takes a quote after a space for text
        text = re.sub(rf"(?<![^\n{separator}]) *(".encode() + _QUOTED + b")", rb"\1", text)
    try:
        content = _read_csv(text, layout, has_quotes)
    except pa.ArrowInvalid:
        if separator == _SPACES:
            text = _SPARE_SPACES.sub(rb"\1", text)
        content = _read_ragged(source, text, layout, first_line)
    records = range(first_line, first_line + len(content))
    table = Table(source.path, None, content.columns, records, "line", source.context, separator)
    count = text.count(b"\n") if has_quotes else len(table)
    if count != len(table) or table.cell(-1, layout.width - 1).endswith("\n"):
        _count_lines(table, first_line, count)
    if has_quotes or _may_be_padded(text, separator):
        table.columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    return table, first_line + count


def _may_be_padded(text: bytes, separator: str) -> bool:
    """Looking for spaces in the text is quicker than trimming every cell."""
    return not text.isascii() or any(space.encode() in text for space in {" ", "\t"} - {separator})


def _read_csv(
    text: bytes,
    layout: _Layout,
    has_quotes: bool,
    on_ragged: Callable[[pyarrow.csv.InvalidRow], str] | None = None,
) -> pa.Table:
    """Calls Arrow's parser. Without `on_ragged`, a row of another width is an error."""
    names = [str(column) for column in range(layout.width)]
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=pa.cpu_count() > 2)
    if on_ragged:  # Arrow numbers ragged rows only on one thread, and a row must fit in a block
        reading.use_threads, reading.block_size = False, min(len(text) + 1, 2**30)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.separator,
        newlines_in_values=has_quotes,
        ignore_empty_lines=False,  # so that rows can be counted as lines
        invalid_row_handler=on_ragged,
    )
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False)
    return pyarrow.csv.read_csv(pa.BufferReader(text), reading, parsing, as_text)


def _read_ragged(source: Source, text: bytes, layout: _Layout, first_line: int) -> pa.Table:
    """Fills up the short rows, empties the comments, and refuses a long row."""
    separator, width, has_quotes = layout.separator, layout.width, b'"' in text
    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    def refusal(record: str, problem: str) -> ValueError:
        line = first_line + text.count(b"\n", 0, (b"\n" + text).find(f"\n{record}".encode()))
        return ValueError(f"{source.path}, line {line}: {problem}")

    content = _read_csv(text, layout, has_quotes, set_aside)
    if not ragged:
        return content
    mended = []
    for row in ragged:
        is_comment = row.actual_columns == 1 and row.text.lstrip().startswith(("#", "%", "```"))
        is_long = row.actual_columns > width
        if is_long and row.text.strip(f"{separator} "):
            raise refusal(row.text, TOO_LONG) from None
        lacking = separator * (width - row.actual_columns)
        mended.append("" if is_comment or is_long else row.text + lacking)
    short = _read_csv("\n".join([*mended, ""]).encode(), layout, has_quotes, lambda _: "skip")
    if len(short) < len(ragged):
        raise refusal(ragged[-1].text, _NEVER_CLOSED) from None
    is_short = np.zeros(len(content) + len(short), bool)
    is_short[[row.number - 1 for row in ragged]] = True
    order = np.argsort(np.argsort(is_short, kind="stable"))
    return pa.concat_tables([content, short]).take(order)


def _count_lines(table: Table, first_line: int, count: int) -> None:
    """Numbers rows whose cells hold line breaks, and refuses those that a stray quote made."""
    heights = 1 + sum(as_numpy(pc.count_substring(column, "\n")) for column in table.columns)
    table.records, mark = first_line + np.cumsum(heights) - heights, table.separator
    if np.sum(heights) > count:
        raise table.error(-1, _NEVER_CLOSED)
    tall = np.flatnonzero(heights > 1)
    cells = (column.take(tall) for column in table.columns)
    # Between stray quotes the lines read as whole rows. In prose a space follows a comma.
    row = rf"[^\n{mark}]+([{mark}]([^\n {mark}][^\n{mark}]*)?){{{table.width - 1}}}"
    texts = pc.binary_join_element_wise(*cells, pa.scalar(mark, TEXT)).to_pylist()
    for place, text in zip(tall.tolist(), texts, strict=True):
        if re.fullmatch(rf"{row}(\n+{row})+", text):
            last = table.records[place] + text.count("\n")
            raise table.error(
                place,
                f"a quote opens here, and takes in the rows up to line {last}; remove it, or "
                "double it within quotes.",
            )


def _require_full_rows(table: Table) -> None:
    if (short := as_numpy(pc.equal(table.columns[-1], ""))).any():
        raise table.error(
            int(np.argmax(short if short.mean() <= 0.5 else ~short)),
            "the number of values differs from that of other rows, and spaces cannot mark a gap; "
            "complete the row, or separate the values with commas. An adjacency list, GML, Pajek, "
            "and SIF with other than one target on a line are not read.",
        )
