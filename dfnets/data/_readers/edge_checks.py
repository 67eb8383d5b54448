"""Many tables can be read as an edge list. These checks find those that are something else."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from dfnets.data._readers.ids import places_of
from dfnets.data._readers.layout import NUMBER
from dfnets.data._readers.table import TEXT, Table, as_numpy
from dfnets.data._readers.text import read_bytes

_AS_PAIRS = "write one edge on each line, below the header source,target"
_SAMPLED = 500
_FEWEST_COUNTED = 6  # rows; fewer may count up, or match a number, by chance


def require_edge_list(
    head: Table, ends: tuple[int, int], pairs: np.ndarray, names: Any, *, doubts_header: bool
) -> None:
    """`head` is the table's first part, and `pairs` has all edges as places in `names`."""
    if head.layout is None:  # its columns have names and types
        return
    if re.match(rb"%\s*bip\b", read_bytes(head.path, 16)) and len(np.intersect1d(*pairs)):
        raise ValueError(
            f"{head.path} is a bipartite graph whose two sides are numbered apart; give each node "
            "an id of its own, as by a prefix for each side."
        )
    if head.names is not None:
        places = places_of(pa.array([head.name(end) for end in ends], TEXT), names)
        if places.min() >= 0 and (places[:, None] == pairs).all(0).any():
            raise ValueError(
                f"{head.path} repeats its header among the edges; keep only the first."
            )
        if doubts_header and places.max() >= 0:
            raise ValueError(
                f"{head.path}, line {head.layout.line}: this looks like a header, but names a "
                "node; add the header source,target, or set --data.edge_header."
            )
    elif form := _other_form(head, pairs.shape[1]):
        raise ValueError(f"{head.path} seems to be {form}; {_AS_PAIRS}.")


def _other_form(head: Table, rows: int) -> str | None:
    """What a table without a header is, if its numbers show that it is no edge list."""
    width, first = len(head.columns), head.row(0)
    if (
        rows == 2
        and width > 3
        and all(map(NUMBER.fullmatch, first[2:])) == all(map(NUMBER.fullmatch, first[:2]))
    ):
        return "an edge_index, with a row of sources and a row of targets"
    try:
        sample = [
            as_numpy(column[:_SAMPLED].cast(pa.float64())) for column in head.columns[:_SAMPLED]
        ]
    except pa.ArrowInvalid:
        return None
    values = np.stack(sample, 1)
    if rows == width > 2:
        corner = values[:, : len(values)]
        if width > 4 or (corner == corner.T).all() or np.isin(corner, (0, 1)).all():
            return "an adjacency matrix"
    if rows < _FEWEST_COUNTED:
        return None
    nodes, count = values[0, :-1].max(), values[0, -1]
    is_unlike_an_edge = count > values[1:, -1].max() or width > 2
    if count == rows - 1 and nodes >= values[1:, :2].max() and is_unlike_an_edge:
        return "a list whose first line gives its sizes, which must be removed"
    if width > 2 and (values[:, 0] == np.arange(len(values))).all():
        seconds, thirds = np.unique(values[:, 1]), np.unique(values[:, 2])
        # Weights would be fractions, or few, or of another range than the nodes.
        is_varied = (thirds % 1 == 0).all() and 2 * len(thirds) >= len(seconds) > 2
        if is_varied and thirds.max() <= 2 * seconds.max() + 2 <= 4 * thirds.max() + 4:
            return "a list whose first column only numbers the rows"
    return None
