"""Sizes that a file may declare. They are checked before anything is allocated."""

from pathlib import Path

import psutil

from dfnets.graph import MOST_NODES

_ALWAYS_ALLOWED = 2**22
_CELLS_ALWAYS_ALLOWED = 2**27
_PER_VALUE = 16


def check_count(path: Path, what: str, count: int, values: int) -> None:
    """Rows and columns cost memory even when empty, so a file's stored values must back them."""
    most = min(_ALWAYS_ALLOWED + _PER_VALUE * values, MOST_NODES)
    if not 0 <= count <= most:
        raise ValueError(
            f"{path} asks for {count:,} {what}, but its {values:,} values allow at most {most:,}; "
            "correct the size or the stray number, and number from 0 without large gaps."
        )


def most_bytes() -> int:
    """What a text or Parquet file may expand to."""
    return psutil.virtual_memory().total // 4


def too_large(path: Path) -> ValueError:
    return ValueError(
        f"{path} expands to more than {most_bytes() / 2**30:.1f} GiB, a quarter of this machine's "
        "memory; if that is right, store the graph as an .npz of integers."
    )


def check_cells(origin: str, nodes: int, labels: int, given: int) -> None:
    """Several labels are held as a dense matrix, which the labels that are given must back."""
    if nodes * labels > (most := _CELLS_ALWAYS_ALLOWED + _PER_VALUE * given):
        raise ValueError(
            f"{origin} has {labels:,} labels for {nodes:,} nodes, but at most {most:,} such pairs "
            "are held; keep only the commonest labels."
        )
