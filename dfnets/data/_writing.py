"""Writes tables in which users' text stays text."""

import os
import re
from pathlib import Path
from typing import Any

from dfnets._files import atomic_write

# Text that already starts with apostrophes gets one more, so that the marking can be undone.
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?$)'*\s*[=+\-@\t\r]", re.ASCII)


def as_plain_text(text: str) -> str:
    """With a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def write_table(
    path: str | os.PathLike[str], frame: Any, *, header: bool = True, verbatim: bool = False
) -> None:
    """A pandas frame as Parquet, TSV or CSV, by the suffix. `.gz` compresses the last two."""
    name = Path(path).name.lower()
    with atomic_write(path) as file:
        if name.endswith((".parquet", ".pq")):
            frame.rename(columns=str).to_parquet(file, index=False)
            return
        if not verbatim:
            frame = frame.apply(lambda c: c.map(as_plain_text) if c.dtype.kind == "O" else c)
            frame = frame.rename(columns=lambda column: as_plain_text(str(column)))
        frame.to_csv(
            file,
            sep="\t" if name.endswith((".tsv", ".tsv.gz")) else ",",
            index=False,
            header=header,
            lineterminator="\n",
            compression="gzip" if name.endswith(".gz") else None,
        )
