"""Facts about a table's cells, which `make_plan` weighs. Nothing here decides."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io._cells import truths_as_digits
from dfnets.io._edge_list import GraphFile
from dfnets.io._ids import places_of, without_points
from dfnets.io._names import IDS
from dfnets.io._options import Column
from dfnets.io._table import NUMBER, TEXT, Cells, Table, as_numpy, chunks, matches, sample_cells
from dfnets.io._values import holds_times, is_gap, parse_numbers, share_of_numbers
from dfnets.io._words import words_in

MOST_COLUMNS = 40  # that are searched for ids
_SAMPLED_ROWS = 50_000
_SAMPLED_TEXTS = 20_000
_CORNER = 500  # rows and columns, which show whether a table is a matrix
_FEWEST_COUNTED = 6  # rows; fewer may count up, or match a number, by chance


def has_made_up_names(table: Table) -> bool:
    """Tells whether the header is only what pandas, R or Spark give to unnamed columns."""
    return table.names is None or all(re.fullmatch(r"((V|X|_c)?\d+)?", n) for n in table.names)


def starts_with_made_up_names(table: Table) -> bool:
    first = table.row(0)
    names_the_rows = not first[0] and first[1:] == table.columns[0][1 : table.width].to_pylist()
    if table.starts_as_pandas_writes() or (table.width > 2 and names_the_rows):
        return True
    if table.width > 2 and not first[0] and not any(map(NUMBER.fullmatch, first)):
        return is_distinct(table, 0)  # an index, which has no name
    places = range(table.width)
    if first in ([f"V{c + 1}" for c in places], [f"_c{c}" for c in places]):
        return True
    are_words_below = not any(share_of_numbers(cells[1:200]) for cells in table.columns[:2])
    return first == [*map(str, places)] and len(table) > 3 and are_words_below


def has_text_above_numbers(table: Table) -> bool:
    first = table.row(0)
    if any(map(NUMBER.fullmatch, first)):
        return False
    gaps = is_gap(pa.array(first, TEXT))
    return any(
        share_of_numbers(cells[1:201]) == 1 and (column < 2 or not gaps[column])
        for column, cells in enumerate(table.columns[:MOST_COLUMNS])
    )


def starts_with_a_node(table: Table, ids: Cells) -> bool:
    """Tells whether the first row of a table about the nodes with these `ids` is one of them."""
    first = table.row(0)
    if first == [*map(str, range(table.width))] and "0" in table.columns[0][1:].to_pylist():
        return False  # pandas numbers unnamed columns
    if not first[0] or NUMBER.fullmatch(first[0]):
        return bool(first[0])
    is_id = places_of(pa.array(first, TEXT), ids) >= 0
    for column, cells in enumerate(table.columns[:MOST_COLUMNS]):
        recurs = bool(first[column]) and first[column] in cells[1:200].to_pylist()
        if recurs or (is_id[column] and share_among(sample_cells(cells, 50), ids) > 0.5):
            return True
    return False


def is_first_edge_apart(graph: GraphFile) -> bool:
    """Tells whether the first edge shares no end with another, although most edges do."""
    degrees = np.bincount(graph.pairs.ravel())
    if (degrees[graph.pairs[:, 0]] > 1).any():
        return False
    return bool((degrees[graph.pairs] == 1).all(0).mean() < 0.5)


def share_among(cells: Cells, ids: Cells) -> float:
    return float(np.mean(places_of(cells, ids) >= 0)) if len(cells) else 0.0


def possible_ids(table: Table, id_column: Column | None) -> Cells:
    """Returns the cells that may be ids, in a node table whose header may not be known yet."""
    named = table.matching(IDS) if id_column is None else table.lookup(id_column)
    found = [table.columns[column] for column in named]
    if id_column is None:
        body = table if table.names else table.rows(slice(1, None))
        for column, cells in enumerate(body.columns[:MOST_COLUMNS]):
            all_differ = len(pc.unique(cells[:2000])) == len(cells[:2000])
            # Beside a column of ids, other numbers would pass for ids too easily.
            if all_differ and column not in named and (not named or share_of_numbers(cells) < 0.5):
                found.append(cells)
    return pa.chunked_array([chunk for cells in found for chunk in chunks(cells)], TEXT)


def shares_of_ids(table: Table, ids: Cells | None) -> tuple[np.ndarray, list[int]]:
    """Returns the share of `ids` in each column, and the columns that hold nothing else.

    Those leave out a column with only a few of them, as ratings from 1 to 5 may be.
    """
    shares = np.zeros(table.width)
    if ids is None:
        return shares, []
    samples = [sample_cells(cells) for cells in table.columns[:MOST_COLUMNS]]
    places = places_of(pa.concat_arrays(samples), ids).reshape(len(samples), -1)
    shares[: len(samples)] = (places >= 0).mean(1)
    counts = np.array([len(np.unique(found)) for found in places])
    counts[shares[: len(samples)] < 0.98] = 0
    return shares, np.flatnonzero(4 * counts > counts.max()).tolist()


def may_be_ids(table: Table, column: int) -> bool:
    """Fractions and dates are no ids."""
    cells = without_points(sample_cells(table.columns[column]))
    cells = cells.filter(pc.not_equal(cells, ""))
    is_other = matches(cells, r"^(-?\d*[.,]\d+|\d+[-/]\d\d?[-/]\d+\b.*)$")
    return bool(len(cells) and is_other.mean() < 0.2)


def holds_numbers(table: Table, column: int) -> bool:
    """True and false count as numbers."""
    some = table.select([column]).rows(slice(2000))
    return share_of_numbers(truths_as_digits(some, 0).columns[0]) >= 0.5


def has_zero_or_less(table: Table, column: int) -> bool:
    return bool((parse_numbers(truths_as_digits(table, column), column).values <= 0).any())


def holds_signs(table: Table, column: int) -> bool:
    """Tells whether a column's numbers are 1 for some rows, and 0 or -1 for the others."""
    values = parse_numbers(truths_as_digits(table, column), column).values
    distinct = set(np.unique(values[~np.isnan(values)]).tolist())
    return {1} < distinct <= {-1, 0, 1}


def holds_dates(table: Table, column: int) -> bool:
    return share_of_numbers(table.columns[column]) < 0.5 and holds_times(table, column)


def holds_unix_times(table: Table, column: int) -> bool:
    has_nine_digits = matches(sample_cells(table.columns[column]), r"^\d{9}|[eE]\+").any()
    return bool(has_nine_digits and holds_times(table, column))


def is_distinct(table: Table, column: int) -> bool:
    """Tells whether no value occurs twice."""
    return len(pc.unique(table.columns[column])) == len(table)


def distinct_values(table: Table, column: int) -> set[str]:
    return set(table.columns[column][:_SAMPLED_ROWS].to_pylist())


def overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(len(first), len(second))


def counts_rows(table: Table, column: int) -> bool:
    cells = table.columns[column][:500].to_pylist()
    counts = ([*map(str, range(first, first + len(cells)))] for first in (0, 1))
    return len(cells) >= _FEWEST_COUNTED and cells in counts


def name_one_thing(table: Table, first: int, second: int) -> bool:
    """Tells whether two columns always go together, as an airline's name and its number do."""
    columns = [table.columns[column][:_SAMPLED_ROWS].to_pylist() for column in (first, second)]
    pairs = len(set(zip(*columns, strict=True)))
    fewest = min(len(set(cells)) for cells in columns)
    return len(columns[0]) > max(pairs, _FEWEST_COUNTED) and pairs <= 1.1 * fewest


def holds_link_types(table: Table, before: int, column: int, after: int) -> bool:
    """Tells whether a column has a few words between two of ids, as in SIF."""
    left, middle, right = (distinct_values(table, each) for each in (before, column, after))
    is_numeric = [share_of_numbers(table.columns[c]) >= 0.5 for c in (before, column, after)]
    are_few = len(middle) < min(len(left), len(right))
    return are_few and not is_numeric[1] and is_numeric[0] == is_numeric[2] and not left & middle


def other_form(table: Table) -> str | None:
    """Says what a table without real names is, if it is no edge list, and gives the remedy."""
    remedy = "write one edge on each line"
    body = table.select([c for c in range(table.width) if not table.is_unnamed(c)] or [0])
    if _is_edge_index(body):
        return f"an edge_index, with a row of sources and a row of targets; {remedy}"
    if table.names is None and _is_adjacency_list(table):
        return f"an adjacency list, or SIF with several targets on a line; {remedy}"
    corner = _first_numbers(body)
    if _names_rows_as_columns(table) or (corner is not None and _is_matrix(body, corner)):
        return f"an adjacency matrix; {remedy}"
    if table.names is None and corner is not None and _starts_with_sizes(table, corner):
        return "a list whose first line gives its sizes; remove that line"
    return None


def _is_edge_index(table: Table) -> bool:
    is_number = [bool(NUMBER.fullmatch(cell)) for cell in table.row(0)]
    return len(table) == 2 and table.width > 3 and all(is_number[2:]) == all(is_number[:2])


def _is_adjacency_list(table: Table) -> bool:
    """Its lines differ in length, and the longest end in nodes."""
    if table.width <= 3:
        return False
    last = table.columns[-1].filter(~is_gap(table.columns[-1]))
    if not 0 < len(last) < len(table):
        return False
    firsts = pa.concat_arrays([sample_cells(cells, _SAMPLED_ROWS) for cells in table.columns[:3]])
    return is_sif(table) or share_among(sample_cells(last), firsts) > 0.5


def _first_numbers(table: Table) -> np.ndarray | None:
    """The first rows and columns, if they hold only numbers."""
    corner = (cells[:_CORNER] for cells in table.columns[:_CORNER])
    try:
        return np.stack([as_numpy(cells.cast(pa.float64())) for cells in corner], 1)
    except pa.ArrowInvalid:
        return None


def _names_rows_as_columns(table: Table) -> bool:
    """pandas numbers a matrix's rows and columns alike."""
    if table.names is None or table.width <= 4:
        return False
    return table.names[1:] == table.columns[0].to_pylist()


def _is_matrix(table: Table, corner: np.ndarray) -> bool:
    # Of a very wide table, the first part has only some of the rows.
    if not (len(table) == table.width > 2 or table.width > _CORNER):
        return False
    square = corner[:, : len(corner)]
    return bool(table.width > 4 or (square == square.T).all() or np.isin(square, (0, 1)).all())


def _starts_with_sizes(table: Table, corner: np.ndarray) -> bool:
    """Tells whether the first row gives the numbers of nodes and of edges."""
    if len(table) < _FEWEST_COUNTED:
        return False
    nodes, edges = corner[0, :-1].max(), corner[0, -1]
    is_unlike_an_edge = edges > corner[1:, -1].max() or table.width > 2
    return bool(edges == len(table) - 1 and nodes >= corner[1:, :2].max() and is_unlike_an_edge)


def is_sif(table: Table) -> bool:
    return table.path.name.lower().removesuffix(".gz").endswith(".sif")


def shared_ids(graph: GraphFile) -> pa.Array:
    """Returns the ids that are both a source and a target."""
    is_used = np.zeros((2, len(graph.names)), bool)
    is_used[0, graph.pairs[0]] = is_used[1, graph.pairs[1]] = True
    sources, targets = (graph.names.filter(side) for side in is_used)
    return sources.filter(places_of(sources, targets) >= 0)


def is_symmetric(graph: GraphFile) -> bool:
    assert graph.shape is not None
    (rows, columns), count = graph.pairs.astype(np.int64), graph.shape[0]
    places = np.sort(rows * count + columns), np.sort(columns * count + rows)
    return graph.shape[0] == graph.shape[1] and np.array_equal(*places)


def share_words(cells: Cells, are_lists: bool) -> bool:
    """Tells whether a tenth of the texts have a word that some others have, but not nearly all.

    Words that nearly all have, as in "Person 17" or "a17@example.org", tell nothing.
    """
    texts = [text.lower() for text in sample_cells(cells, _SAMPLED_TEXTS).to_pylist() if text]
    words = [set(text.split("|") if are_lists else words_in(text)) for text in texts]
    counts = Counter(word for found in words for word in found)
    telling = {word for word, count in counts.items() if 2 <= count < 0.9 * len(texts)}
    return bool(telling) and 10 * sum(bool(found & telling) for found in words) >= len(texts)


def lists_labels(distinct: Cells, mark: str) -> bool:
    """A name may hold the mark, as "Arts; culture" does. In lists, some part recurs."""
    parts = pc.utf8_trim_whitespace(pc.split_pattern(distinct, mark).flatten())
    return len(pc.unique(parts)) < len(parts)
