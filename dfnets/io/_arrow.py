"""Reads what comes with typed columns: Parquet, and tables of pandas or Arrow in memory."""

import contextlib
import datetime
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_list_like
from torch import Tensor

from dfnets.io._source import Source, check_size
from dfnets.io._table import TEXT, Cells, Table, as_numpy, as_text, chunks

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX = "__index_level_"  # how the name starts that pandas gives it in Parquet
_NOT_FOR_ARROW = (pa.ArrowException, TypeError, OverflowError)
_TIME_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def read_typed(source: Source) -> Table:
    """Reads a Parquet file, a folder of them, or the table that was given in place of a file."""
    if source.frame is None:
        content = _read_parquet(source)
    elif isinstance(source.frame, pd.DataFrame):
        content = _from_pandas(source.frame, source.path)
    elif isinstance(source.frame, pa.Table):  # Arrow 21 can crash as it converts a table of its own
        content = _with_counting_index(source.frame)
    else:
        content = _with_counting_index(pa.table(source.frame))
    if not content.num_columns:
        raise ValueError(f"{source.path} has no columns; give a table that holds the data.")
    table = Table(source.path, [], [], range(1, len(content) + 1), "row", source.context)
    for name, values in zip(content.column_names, content.columns, strict=True):
        name = "" if name.startswith(_UNNAMED_INDEX) else name.strip()
        _add_column(table, name, _plain_column(values).combine_chunks())
    return table


def _from_pandas(frame: pd.DataFrame, path: Path) -> pa.Table:
    """The columns and then the index, as in Parquet. What Parquet would refuse is taken too."""
    names = [str(name) for name in frame.columns]
    columns = [column for _, column in frame.items()]
    index = frame.index
    only_counts = index.names == [None] and index.equals(pd.RangeIndex(len(frame)))
    if not only_counts:
        for level, name in enumerate(index.names):
            is_named = name is not None and str(name) not in names
            names.append(str(name) if is_named else _UNNAMED_INDEX)
            columns.append(index.get_level_values(level).to_series())
    arrays = []
    for name, column in zip(names, columns, strict=True):
        try:
            arrays.append(_from_series(column))
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{path}: {error.object[:40]!r} in {name!r} is not valid Unicode; read that text "
                "in its own encoding."
            ) from None
    return pa.table(arrays, names=names)


def _from_series(column: pd.Series) -> Cells:
    """Values that mix types, or whose type Arrow lacks, become the text that a CSV would hold."""
    if not _would_be_misread(column):
        with contextlib.suppress(*_NOT_FOR_ARROW):
            return pa.array(column, from_pandas=True)
    is_gap = np.asarray(column.isna())
    cells = [None if gap else _unwrapped(cell) for cell, gap in zip(column, is_gap, strict=True)]
    if all(isinstance(cell, list | None) for cell in cells):
        with contextlib.suppress(*_NOT_FOR_ARROW):
            return pa.array(cells, from_pandas=True)
    return pa.array([None if cell is None else str(cell) for cell in cells], TEXT)


def _would_be_misread(column: pd.Series) -> bool:
    """Arrow gives later values the type of the first: 5 becomes a day, and a time loses its hours.

    It keeps a period as a bare count, and an interval as a record.
    """
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    values = column.dtype.categories if is_category else column
    if values.dtype != np.dtype(object):
        return isinstance(values.dtype, pd.IntervalDtype | pd.PeriodDtype)
    inferred = infer_dtype(values)
    if inferred == "date":
        return any(isinstance(value, datetime.datetime) for value in values)
    return inferred in ("mixed", "mixed-integer") and not any(map(is_list_like, values))


def _unwrapped(cell: object) -> object:
    if isinstance(cell, np.ndarray | Tensor):
        return cell.tolist()
    return list(cell) if isinstance(cell, frozenset) else cell


def _read_parquet(source: Source) -> pa.Table:
    try:
        if source.path.is_dir():
            return _read_folder(source.path)
        file = pa.BufferReader(source.content)
        _check_expansion(source.path, [file])
        return _with_counting_index(_dataset(file).read())
    except (pa.ArrowException, OSError) as error:
        problem = f"{source.path} is not a usable Parquet file ({error}); save it anew."
        raise ValueError(problem) from None


def _dataset(file: Path | pa.BufferReader, **options: Any) -> Any:
    import pandas.core.arrays.arrow.extension_types  # noqa: F401  # tells Arrow of periods
    import pyarrow.parquet

    # Spark's INT96 times would be read as nanoseconds, which overflow after the year 2262.
    return pyarrow.parquet.ParquetDataset(
        file, partitioning=None, coerce_int96_timestamp_unit="us", **options
    )


def _read_folder(folder: Path) -> pa.Table:
    """The rows of all parts. A column that a part lacks has gaps there."""
    files = [Path(file) for file in _dataset(folder).files]
    if not files:
        raise ValueError(f"{folder} holds no Parquet files; check that it was saved whole.")
    _check_expansion(folder, files)
    parts = []
    for file in files:
        part = _with_counting_index(_dataset(file).read(), only_named=len(files) > 1)
        part = pa.table(list(map(_plain_column, part.columns)), names=part.column_names)
        for name, value in _partition(file.relative_to(folder)).items():
            if name not in part.column_names:
                part = part.append_column(name, pa.repeat(pa.scalar(value, TEXT), len(part)))
        parts.append(part)
    try:
        return pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(
            f"{folder} has parts that disagree on a column ({error}); give it one type in all."
        ) from None


def _partition(file: Path) -> dict[str, str | None]:
    """The columns that folders such as zip=01234 stand for. Arrow would make that 1234."""
    pairs = (folder.split("=", 1) for folder in file.parent.parts if "=" in folder)
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value) for name, value in pairs
    }


def _with_counting_index(content: pa.Table, only_named: bool = False) -> pa.Table:
    """Adds the column of an index that counts evenly, of which pandas stores only the bounds."""
    for index in (content.schema.pandas_metadata or {}).get("index_columns", []):
        if not isinstance(index, dict):
            continue
        counted = range(index["start"], index["stop"], index["step"])
        is_named = index["name"] is not None and str(index["name"]) not in content.column_names
        may_be_ids = is_named or (not only_named and counted != range(len(content)))
        if may_be_ids and len(counted) == len(content):
            name = str(index["name"]) if is_named else _UNNAMED_INDEX
            content = content.append_column(name, pa.array(counted, pa.int64()))
    return content


def _plain_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # Arrow can fail to join an empty chunk to others.
    filled = chunks(column) or [pa.nulls(0, column.type)]
    return pa.chunked_array([_plain(chunk) for chunk in filled])


def _plain(values: pa.Array) -> pa.Array:
    """The values themselves, in place of codes, views or an extension's wrapping.

    Arrow has several layouts for the same values, and computes on only some of them.
    """
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _plain(values.dictionary).take(values.indices)
    if pa.types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(values))
    if pa.types.is_string_view(kind):
        return values.cast(TEXT)
    if pa.types.is_binary_view(kind):
        return values.cast(pa.large_binary())
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_extension(values)
    if _is_list(kind):
        return _with_items(values, _plain(values.flatten()))
    return values


def _plain_extension(values: pa.ExtensionArray) -> pa.Array:
    if values.type == pa.uuid():
        texts = [raw and str(uuid.UUID(bytes=raw)) for raw in values.storage.to_pylist()]
        return pa.array(texts, TEXT)
    if values.type.extension_name in ("pandas.period", "pandas.interval"):
        return _from_series(values.to_pandas())
    return _plain(values.storage)


def _with_items(lists: pa.Array, items: pa.Array) -> pa.LargeListArray:
    """Lists of the same lengths, and with the same gaps, that hold these items in their order."""
    lengths = as_numpy(pc.list_value_length(lists).fill_null(0))
    offsets = np.r_[0, lengths.cumsum(dtype=np.int64)]
    return pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())


def _add_column(table: Table, name: str, values: pa.Array) -> None:
    """A column of vectors also gives a column for each place in them."""
    column, kind = table.width, values.type
    text, length = _text_of(values), _vector_length(values)
    if text is None and not length:
        table.unread[column] = str(kind).replace("large_", "")[:60]
        table.context.notes.append(f"{name!r} is left out, since it holds {table.unread[column]}")
    table.names = [*(table.names or []), name]
    table.columns.append(pa.repeat(pa.scalar("", TEXT), len(table)) if text is None else text)
    if _is_numeric(kind):
        # A float32 stands for its shortest decimal, as in a CSV of the same table.
        exact = values if kind != pa.float32() else pc.if_else(values.is_valid(), text, None)
        table.numbers[column] = as_numpy(exact.cast(pa.float64(), safe=False))
    elif pa.types.is_duration(kind):
        table.units[column] = _TIME_UNITS[kind.unit]
    elif _is_list(kind):
        table.lists[column] = range(column + 1, column + 1 + length)
        for place in range(length):
            _add_column(table, f"{name}[{place}]", pc.list_element(values, place))


def _text_of(values: pa.Array) -> pa.Array | None:
    """A list's text is "a|b". Records, bytes that are no text and lists of floats have none."""
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if not _is_list(values.type):
            return pc.utf8_trim_whitespace(as_text(values))
        if not pa.types.is_floating(values.type.value_type):
            words = _with_items(values, as_text(values.flatten()))
            return as_text(pc.binary_join(words, pa.scalar("|", TEXT)))
    return None


def _vector_length(values: pa.Array) -> int:
    """Lists of numbers or of booleans are vectors if they have one length. Anything else has 0."""
    if not _is_list(values.type):
        return 0
    item = values.type.value_type
    lengths = pc.unique(pc.list_value_length(values)).drop_null().to_pylist()
    is_vector = len(lengths) == 1 and (_is_numeric(item) or pa.types.is_boolean(item))
    return lengths[0] if is_vector else 0


def _is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and not pa.types.is_map(kind)


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _check_expansion(path: Path, files: list[Path] | list[pa.BufferReader]) -> None:
    """Parquet stores repeated text once, so its size is added up before it is spelled out."""
    size, texts, prefixed = 0, set[str](), set[str]()
    for metadata in (_dataset(file).fragments[0].metadata for file in files):
        for group, place in np.ndindex(metadata.num_row_groups, metadata.num_columns):
            chunk = metadata.row_group(group).column(place)
            each = max(8, metadata.schema.column(place).length)
            size += max(chunk.total_uncompressed_size, each * chunk.num_values)
            if chunk.physical_type == "BYTE_ARRAY":
                is_delta = any(name.startswith("DELTA") for name in chunk.encodings)
                (prefixed if is_delta else texts).add(chunk.path_in_schema)
    check_size(path, size)
    if texts or prefixed:
        rows = 64 if prefixed else 2**20  # Arrow cannot keep prefixed text as a dictionary
        for file in files:
            [fragment] = _dataset(file, read_dictionary=sorted(texts - prefixed)).fragments
            for batch in fragment.to_batches(batch_size=rows, batch_readahead=0, use_threads=False):
                check_size(path, size := size + sum(map(_text_bytes, batch.columns)))


def _text_bytes(values: pa.Array) -> int:
    kind = values.type
    if pa.types.is_struct(kind):
        return sum(map(_text_bytes, values.flatten()))
    if hasattr(kind, "value_field") or pa.types.is_map(kind):
        return _text_bytes(values.values)
    if pa.types.is_dictionary(kind) and not pa.types.is_primitive(kind.value_type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    return 0 if pa.types.is_primitive(kind) else values.nbytes
