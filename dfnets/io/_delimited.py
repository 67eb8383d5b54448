"""Reads delimited text. Its first lines tell the layout, and Arrow's parser reads it all."""

import csv
import re
from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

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
_NEVER_CLOSED = "a quote is never closed; close it, or double it within quotes."


class _Line(NamedTuple):
    number: int
    offset: int
    text: str


def read_delimited(source: Source, known: Collection[str]) -> Iterator[Table]:
    """Yields the table part by part. `known` has the `name_key`s that mark a header."""
    text = source.text()
    if _ATTRIBUTES.match(text):
        text = _ATTRIBUTES.sub(rb"\1\g<2>1", _WEIGHT.sub(rb"\1\2\3", text))
    if text.find(b"\\") >= 0 and _ESCAPED_QUOTE.search(text):
        text = re.sub(rb'\\(\\)|\\(")', rb"\1\2\2", text)
    lines, above, comment = _head(source, text)
    written = separator = source.separator or _separator(lines, known)
    if written not in (*_SEPARATORS, _SPACES, _STAND_IN):
        text, separator = _with_stand_in(source, text, written), _STAND_IN
        lines, above, comment = _head(source, text)
    rows = [_cells(line.text, separator) for line in lines]
    if has_row_names := _is_as_r_writes(lines, rows, separator):
        rows[0].insert(0, "")
    start, is_named = find_start(rows, known, separator == _SPACES)
    if above and not is_named:  # as in SNAP's "# FromNodeId ToNodeId"
        names = _cells(above.text, separator)
        is_known = any(name_key(name) in known for name in names)
        is_header = is_known or (above.text[0] in "#%" and re.match(_NUMBERS, lines[0].text))
        if is_header and len(names) == commonest([filled_width(row) for row in rows])[0]:
            lines, rows, start, is_named = [above, *lines], [names, *rows], 0, True
    first, width = lines[start], max(map(len, rows[start:]))
    if start:
        note = f"{source.path.name} starts at line {first.number}, below a title"
        source.context.notes.append(note)
    has_title = start > 0 and lines[start - 1].number == first.number - 1
    # Elsewhere a comment is a row of one cell, which the parser sets aside.
    blanks_comments = separator == _SPACES or width == 1 or comment != _COMMENT

    def parts() -> Iterator[Table]:
        offset, line, filled = first.offset, first.number, list[int]()
        while offset < len(text):
            is_head, part = not filled, text[offset : (offset := _end_of_part(text, offset))]
            if has_row_names and is_head:
                part = f'""{separator}'.encode() + part.lstrip(b" \t")
            if blanks_comments and (b"#" in part or b"%" in part):
                pattern = (r"(?<=\n)" if is_head else "^") + f"(?:{comment}).*"
                part = re.sub(pattern.encode(), b"", part, flags=re.M) or b"\n"
            if width > 8:  # short rows are filled up, so a small file could make a huge table
                check_size(source.path, 8 * width * (line + part.count(b"\n")))
            table, line = _parse(source, part, separator, width, line)
            filled = filled or table.filled_columns()
            for column in set(range(width)) - set(filled):
                if (row := first_true(pc.not_equal(table.columns[column], ""))) is not None:
                    raise table.error(row, TOO_LONG)
            table = table.select(filled).without_blank_rows()
            table.has_title, table.separator = has_title, written
            if written != separator and b'"' in part:  # within quotes it was no separator
                table.columns = [pc.replace_substring(c, separator, written) for c in table.columns]
            if separator == _SPACES:
                _require_full_rows(table)
            yield table.with_header() if is_head and (is_named or has_row_names) else table

    with ThreadPoolExecutor(1) as worker:  # which parses ahead while the caller takes the parts
        pending = parts()
        ahead = deque(worker.submit(next, pending, None) for _ in range(_PARTS_AHEAD))
        while (table := ahead.popleft().result()) is not None:
            ahead.append(worker.submit(next, pending, None))
            yield table


def _head(source: Source, text: Any) -> tuple[list[_Line], _Line | None, str]:
    """What `_first_lines` returns, and the pattern that marks a comment in this file."""
    comment = _COMMENT
    lines, above = _first_lines(text, comment)
    plain = [line.text for line in lines if line.text.lstrip()[0] not in "#%"]
    if plain and all(re.match(_NUMBERS, line) for line in plain[1:] or plain):
        comment = _COMMENT_AMONG_NUMBERS
        lines, above = _first_lines(text, comment)
    if not lines:
        raise ValueError(f"{source.path} holds no rows; check that it was saved whole.")
    return lines, above, comment


def _with_stand_in(source: Source, text: Any, separator: str) -> bytes:
    if (place := text.find(_STAND_IN.encode())) >= 0:
        line = text[:place].count(b"\n") + 1
        raise ValueError(
            f"{source.path}, line {line}: a file parted by {separator!r} cannot hold the control "
            f"character {_STAND_IN!r}; remove it, or save the file as CSV."
        )
    return text[:].replace(separator.encode(), _STAND_IN.encode())


def _end_of_part(text: Any, start: int) -> int:
    """A part ends with a line, and not within quotes."""
    end, quotes = start, 0
    while end < len(text) and (end == start or quotes % 2):
        counted, end = end, text.find(b"\n", end + _PART_BYTES) + 1 or len(text)
        quotes += text.find(b'"', counted, end) >= 0 and text[counted:end].count(b'"')
    return end


def _first_lines(text: bytes, comment: str) -> tuple[list[_Line], _Line | None]:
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


def _parse(
    source: Source, text: bytes, separator: str, width: int, first_line: int
) -> tuple[Table, int]:
    """The rows of some text, and the number of the line after it."""
    has_quotes, names = b'"' in text, [str(column) for column in range(width)]
    if has_quotes and not text.endswith(b"\n"):
        text += b"\n"
    if separator == _SPACES:
        text = text.replace(b"\t", b" ")
    elif has_quotes and b' "' in text:  # Arrow takes a quote after a space for text
        text = re.sub(rf"(?<![^\n{separator}]) *(".encode() + _QUOTED + b")", rb"\1", text)

    def parse(content: bytes, on_ragged: Any = None) -> Any:
        # Arrow numbers ragged rows only on one thread, and a row must fit in a block.
        careful = {"use_threads": False, "block_size": min(len(content) + 1, 2**30)}
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=names,
                **(careful if on_ragged else {"use_threads": pa.cpu_count() > 2}),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,  # so that rows can be counted as lines
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )

    def refusal(record: str, problem: str) -> ValueError:
        line = first_line + text.count(b"\n", 0, (b"\n" + text).find(f"\n{record}".encode()))
        return ValueError(f"{source.path}, line {line}: {problem}")

    try:
        content = parse(text)
    except pa.ArrowInvalid:
        if separator == _SPACES:
            spare = rb"((?<![^ \n])" + _QUOTED + rb")|^ +| +$|(?<= ) +"
            text = re.sub(spare, rb"\1", text, flags=re.M)
        ragged: list[Any] = []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        content = parse(text, set_aside)
        filled = []
        for row in ragged:
            is_comment = row.actual_columns == 1 and row.text.lstrip().startswith(("#", "%", "```"))
            if row.actual_columns > width and row.text.strip(f"{separator} "):
                raise refusal(row.text, TOO_LONG) from None
            is_blank = is_comment or row.actual_columns > width
            filled.append("" if is_blank else row.text + separator * (width - row.actual_columns))
        if ragged:
            short = parse("\n".join([*filled, ""]).encode(), lambda _: "skip")
            if len(short) < len(ragged):
                raise refusal(ragged[-1].text, _NEVER_CLOSED) from None
            is_short = np.zeros(len(content) + len(short), bool)
            is_short[[row.number - 1 for row in ragged]] = True
            order = np.argsort(np.argsort(is_short, kind="stable"))
            content = pa.concat_tables([content, short]).take(order)
    records = range(first_line, first_line + len(content))
    table = Table(source.path, None, content.columns, records, "line", source.context, separator)
    count = text.count(b"\n") if has_quotes else len(table)
    if count != len(table) or table.cell(-1, width - 1).endswith("\n"):
        _count_lines(table, first_line, count)
    if (
        has_quotes
        or not text.isascii()
        or any(p.encode() in text for p in {" ", "\t"} - {separator})
    ):
        table.columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    return table, first_line + count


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
