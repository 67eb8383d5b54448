"""Reads what comes with typed columns: Parquet, and tables of pandas or Arrow in memory."""

import contextlib
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_list_like

from dfnets.io._source import Source, check_size
from dfnets.io._table import TEXT, Table, as_numpy, as_text

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX = "__index_level_"  # how the name starts that pandas gives it in Parquet


def read_typed(source: Source) -> Table:
    """Reads a Parquet file, a folder of them, or the table that was given in place of a file."""
    if source.frame is None:
        content = _read_parquet(source)
    elif isinstance(source.frame, pd.DataFrame):
        content = _from_pandas(source.frame)
    else:
        content = _with_counting_index(pa.table(source.frame))
    if not content.num_columns:
        raise ValueError(f"{source.path} has no columns; give a table that holds the data.")
    table = Table(source.path, [], [], range(1, len(content) + 1), "row", source.context)
    for name, values in zip(content.column_names, content.columns, strict=True):
        name = "" if name.startswith(_UNNAMED_INDEX) else name.strip()
        _add_column(table, name, _plain(values).combine_chunks())
    return table


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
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
    return pa.table([_from_series(column) for column in columns], names=names)


def _from_series(column: pd.Series) -> Any:
    """Values that mix types, or whose type Arrow lacks, become the text that a CSV would hold."""
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    kind = column.dtype.categories.dtype if is_category else column.dtype
    # Arrow would turn later values into the type of the first, such as 5 into a day of 1970.
    is_mixed = infer_dtype(column) in ("mixed", "mixed-integer")
    mixes_scalars = is_mixed and not any(map(is_list_like, column))
    if not mixes_scalars and not isinstance(kind, pd.IntervalDtype):
        with contextlib.suppress(pa.ArrowException, TypeError, OverflowError):
            return pa.array(column, from_pandas=True)
    return pa.array([str(value) for value in column], TEXT, mask=np.asarray(column.isna()))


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


def _dataset(file: Any, **options: Any) -> Any:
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
        part = pa.table([_plain(column) for column in part.columns], names=part.column_names)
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


def _plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values themselves, in place of a dictionary's codes or an extension's wrapping."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        decoded = [chunk.dictionary_decode() for chunk in values.chunks]
        return _plain(pa.chunked_array(decoded, kind.value_type))
    if not isinstance(kind, pa.BaseExtensionType):
        return values
    stored = pa.chunked_array([chunk.storage for chunk in values.chunks], kind.storage_type)
    if kind != pa.uuid():
        return stored
    texts = [raw and str(uuid.UUID(bytes=raw)) for raw in stored.to_pylist()]
    return pa.chunked_array([texts], TEXT)


def _add_column(table: Table, name: str, values: Any) -> None:
    """A column of vectors also gives a column for each place in them."""
    column, kind, text = table.width, values.type, None
    is_list = hasattr(kind, "value_field") and not pa.types.is_map(kind)
    lengths = pc.unique(pc.list_value_length(values)).drop_null().to_pylist() if is_list else []
    length = lengths[0] if len(lengths) == 1 and _is_numeric(kind.value_type) else 0
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if not is_list:
            text = pc.utf8_trim_whitespace(as_text(values))
        elif not pa.types.is_floating(kind.value_type):
            text = as_text(pc.binary_join(values.cast(pa.list_(pa.string())), "|"))
    if text is None and not length:
        table.context.notes.append(f"{name!r} is left out, since it holds {str(kind)[:60]}")
    table.names = [*(table.names or []), name]
    table.columns.append(pa.repeat(pa.scalar("", TEXT), len(table)) if text is None else text)
    if _is_numeric(kind):
        # A float32 stands for its shortest decimal, as in a CSV of the same table.
        exact = values if kind != pa.float32() else pc.if_else(values.is_valid(), text, None)
        table.numbers[column] = as_numpy(exact.cast(pa.float64(), safe=False))
    elif is_list:
        table.lists[column] = range(column + 1, column + 1 + length)
        for place in range(length):
            _add_column(table, f"{name}[{place}]", pc.list_element(values, place))


def _is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _check_expansion(path: Path, files: list[Any]) -> None:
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


def _text_bytes(values: Any) -> int:
    kind = values.type
    if pa.types.is_struct(kind):
        return sum(map(_text_bytes, values.flatten()))
    if hasattr(kind, "value_field") or pa.types.is_map(kind):
        return _text_bytes(values.values)
    if pa.types.is_dictionary(kind) and not pa.types.is_primitive(kind.value_type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    return 0 if pa.types.is_primitive(kind) else values.nbytes
