"""Parquet, as a table of text."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from dfnets.data._readers.limits import most_bytes, too_large
from dfnets.data._readers.table import Dialect, Table, as_text


def read_parquet(path: Path, dialect: Dialect) -> Table:
    names, columns = [], []
    with open(path, "rb") as opened:
        try:
            file = pyarrow.parquet.ParquetFile(opened)
            if 8 * file.metadata.num_rows * file.metadata.num_columns > most_bytes():
                raise too_large(path)
            content = file.read()
            for name, column in zip(content.column_names, content.columns, strict=True):
                name = "" if name == "__index_level_0__" else name.strip()
                for part_name, part in _flat_columns(name, column):
                    names.append(part_name)
                    columns.append(pc.utf8_trim_whitespace(as_text(part)))
            # pandas stores an index that counts evenly as its bounds alone.
            for index in (content.schema.pandas_metadata or {}).get("index_columns", []):
                if isinstance(index, dict):
                    counted = range(index["start"], index["stop"], index["step"])
                    is_ids = index["name"] or counted != range(content.num_rows)
                    if is_ids and len(counted) == content.num_rows:
                        names.append(str(index["name"] or ""))
                        columns.append(as_text(pa.array(counted)))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"{path} is not a usable Parquet file ({error}); save it anew."
            ) from None
    records = range(1, content.num_rows + 1)
    return Table(path, names, columns, records, "row", dialect)


def _flat_columns(name: str, column: Any) -> list[tuple[str, Any]]:
    """A column of vectors becomes a column for each place, and one of lists becomes "a|b"."""
    if not hasattr(column.type, "value_field"):
        return [(name, column)]
    lengths = pc.unique(pc.list_value_length(column)).drop_null()
    if pa.types.is_floating(column.type.value_type) and len(lengths) == 1:
        return [(f"{name}[{i}]", pc.list_element(column, i)) for i in range(lengths[0].as_py())]
    return [(name, pc.binary_join(column.cast(pa.list_(pa.string())), "|"))]
