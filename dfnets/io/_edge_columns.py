"""Finds an edge list's header, ends and weights. Names suggest them, and values confirm them."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io._ids import places_of, without_points
from dfnets.io._table import NUMBER, TEXT, Table, as_numpy, first_true, matches, name_keys, sample
from dfnets.io._values import holds_times, is_gap, share_of_numbers


def _words(text: str) -> set[str]:
    """The lower-case words and numbers in a text, of which sourceNodeId2 has four."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)}


# Whole names, as `name_key`s.
_SUFFIXED = "{0} {0}id {0}node {0}nodeid".format
SOURCES = _words(f"{_SUFFIXED('source')} {_SUFFIXED('from')} src srcid nodea startid citing")
TARGETS = _words(f"{_SUFFIXED('target')} {_SUFFIXED('to')} dst dstid nodeb endid cited dest")
SOURCES, TARGETS = SOURCES | {"id1", "node1"}, TARGETS | {"id2", "node2", "destination"}
_WEIGHTS = _words("weight weights edgeweight w value strength")
# Words within names. Two names that differ in such a pair alone name the ends of an edge.
_PAIRS = """source/target src/dst from/to start/end source/destination source/dest src/dest
orig/dest origin/destination origin/dest sender/receiver sender/recipient payer/payee head/tail
parent/child subject/object citing/cited follower/followee follower/followed out/in left/right 1/2
0/1 a/b u/v"""
_OPPOSITES = [pair.split("/") for pair in _PAIRS.split()]
_ID_WORDS = _words("id idx index key name node vertex no number code")
_ROLES = _words(f"{_PAIRS} other related similar next previous linked neighbour neighbor ref")
_PEOPLE = _words("""user uid customer client person people member account author actor student
patient employee manager boss friend follower followee following buyer seller sender receiver
recipient payer payee caller callee reviewer rater visitor player winner loser teacher mentor owner
contact""")
_THINGS = _words("""item iid product asin sku movie film book isbn song track album artist game
video article paper page post tag course business merchant store shop company venue place event
recipe drug disease""")
_NO_WEIGHTS = _words("time timestamp date year day step type kind label class id index")
_VOCABULARY = _ID_WORDS | _ROLES | _PEOPLE | _THINGS | _words("c x col column protein gene")

_CHOOSE = "choose its ends with --data.source_column and --data.target_column"
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 50_000, 40
_FEWEST_COUNTED = 6  # rows; fewer may count up, or match a number, by chance


class EdgeOptions(NamedTuple):
    """Holds the options of `dfnets.data.Files` that say how to read the edges."""

    source_column: str | int | None = None
    target_column: str | int | None = None
    weight_column: str | int | None = None
    use_weights: bool = True
    edge_header: bool | None = None
    edge_sheet: str | int | None = None
    bipartite: bool | None = None

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> "EdgeOptions":
        return cls(**{name: settings[name] for name in cls._fields if name in settings})


def starts_with_header(table: Table, ids: Any) -> bool:
    """Tells whether a first row without the usual names is a header all the same."""
    first, below = table.row(0), table.rows(slice(1, None))
    if table.starts_as_pandas_writes() or (table.width > 2 and not first[0]):
        return True
    shares = [share_of_numbers(cells[:200]) for cells in below.columns[:_SAMPLED_COLUMNS]]
    if any(map(NUMBER.fullmatch, first)):  # pandas numbers unnamed columns
        return first == [*map(str, range(table.width))] and len(below) > 2 and not any(shares[:2])
    gaps = is_gap(pa.array(first, TEXT))
    if any(share == 1 and (place < 2 or not gaps[place]) for place, share in enumerate(shares)):
        return True
    if not len(below):
        return False
    if (_shares_of_ids(below, ids)[0] > 0.5).sum() > 1:
        return bool((places_of(pa.array(first, TEXT), ids) < 0).all())

    rows = [[re.sub(r"\d", "", cell) for cell in row] for row in (first, below.row(0))]
    if all(len(cell) == 1 for row in rows for cell in row[:2]):  # as in the edges a,b and c,d
        return False
    if rows[0] == first:  # below words without digits, user1 and u7 are ids
        rows[1] = [cell for cell in below.row(0) if not re.search(r"\d", cell)]
    names = [sum(set() < _words(cell) <= _VOCABULARY for cell in row) for row in rows]
    recurs = (first_true(pc.is_in(cells, pa.array(first))) is not None for cells in below.columns)
    return names[0] > 1 > names[1] and not any(recurs)


def choose_ends(table: Table, asked: EdgeOptions, ids: Any) -> tuple[int, int]:
    """Returns the columns of the sources and the targets. `ids` may be a node table's."""
    if table.width < 2:
        raise ValueError(
            f"{table.path} has one column, but an edge needs two; separate its ends with a comma, "
            "a semicolon, a tab or spaces."
        )
    sources, targets = (
        table.matching(usual) if name is None else [table.find(name, option)]
        for name, option, usual in zip(asked, asked._fields, (SOURCES, TARGETS), strict=False)
    )
    if len(sources) == len(targets) == 1 and sources != targets:
        return sources[0], targets[0]
    ends: tuple[int, int] | None
    if table.names is not None:
        ends = _ends_below_header(table, asked, ids)
    else:
        ends = _ends_without_header(table, ids) if table.context.checks_guesses else (0, 1)
    for place, chosen in enumerate((sources, targets)):
        if asked[place] is not None and ends and ends[place] != chosen[0]:
            ends = ends[::-1] if chosen[0] in ends and asked[1 - place] is None else None
    if ends is None:
        raise ValueError(
            f"{table.path}: it is unclear which of {table.listed()} are the ends of an edge; "
            f"{_CHOOSE}. An adjacency matrix or an edge_index is read from an .npz."
        )
    return ends


def _ends_below_header(table: Table, asked: EdgeOptions, ids: Any) -> tuple[int, int] | None:
    """Names propose the ends. Values choose among the proposals, or find the ends without any."""
    aside = table.matching(_WEIGHTS | {"", "index"} | name_keys(asked.weight_column))
    free = [column for column in range(min(table.width, _SAMPLED_COLUMNS)) if column not in aside]
    if len(free) == 2 and not table.context.checks_guesses:
        return free[0], free[1]
    free = free if len(free) == 2 else [column for column in free if _may_be_ids(table, column)]
    words = {column: _words(table.name(column)) for column in free}
    proposed = [
        (a, b)
        for a, b in itertools.permutations(free, 2)
        if [*(words[a] - words[b]), *(words[b] - words[a])] in _OPPOSITES
        and not words[a] & (_NO_WEIGHTS - _ID_WORDS)
        and not any(words[c] - words[b] in ({"2"}, {"3"}) for c in free if c != a)  # V1, V2, V3
    ]
    if len(free) == 2:
        return proposed[0] if proposed else (free[0], free[1])
    named = [c for c in free if "id" in words[c] or words[c] <= _PEOPLE | _THINGS]
    rows = max(len(table), _FEWEST_COUNTED)  # an edge's own id never repeats
    named = [column for column in named if len(pc.unique(table.columns[column])) < rows]
    proposed += [(named[0], named[1])] if len(named) == 2 and not proposed else []
    shares, held = _shares_of_ids(table, ids)
    held = [column for column in held if column in free]
    ranks = [((shares[list(p)] > 0.5).sum(), bool(words[p[0]] & _ID_WORDS)) for p in proposed]
    if ranks and ranks.count(best := max(ranks)) == 1 and (best[0] or len(held) != 2):
        return proposed[ranks.index(best)]
    if len(held) == 2:
        return held[0], held[1]
    overlaps = _overlaps(table, held if len(held) > 2 else free)
    first, second = [*sorted(overlaps.values(), reverse=True), 0, 0][:2]
    if first > 1.5 * second or (table.width == 3 and 0 < first == overlaps.get((0, 1))):
        ends = max(overlaps, key=overlaps.__getitem__)
        return None if _counts_rows(table, ends[0]) else ends
    return None


def _ends_without_header(table: Table, ids: Any) -> tuple[int, int]:
    """The first two columns, unless the values show that others are the ends."""
    if form := _other_form(table):
        raise ValueError(f"{table.path} seems to be {form}.")
    if table.width == 2 or table.path.suffix.lower() == ".sif":
        return 0, min(2, table.width - 1)
    shares, held = _shares_of_ids(table, ids)
    if shares[:2].min() > 0.3 and not _is_numbered_list(table):
        return 0, 1
    if len(held) == 2:
        return held[0], held[1]
    overlaps = _overlaps(table, [c for c in range(min(4, table.width)) if _may_be_ids(table, c)])
    numeric = [share_of_numbers(cells) >= 0.5 for cells in table.columns[:3]]
    counts = [len(pc.unique(sample(cells, _SAMPLED_ROWS))) for cells in table.columns[:3]]
    if overlaps.get((0, 1), 0) < 0.1 and counts[2] > 2 * _FEWEST_COUNTED:  # more than ratings have
        if overlaps.get((0, 2), 0) >= 0.5 and 2 * counts[1] < counts[2]:
            return 0, 2
        if overlaps.get((1, 2), 0) >= 0.5 and (
            counts[0] > 0.9 * len(table) or holds_times(table, 0)
        ):
            return 1, 2
    is_a_type = not numeric[1] and counts[1] < min(counts[::2]) and not overlaps.get((0, 1))
    if is_a_type and (0, 2) in overlaps and numeric[0] == numeric[2]:
        if overlaps[0, 2] and not numeric[0]:
            return 0, 2
        raise ValueError(
            f"{table.path} may be SIF, whose second column is a link's type; {_CHOOSE}, as 1 and 3 "
            "if it is, or else as 1 and 2."
        )
    if _is_numbered_list(table):
        raise ValueError(
            f"{table.path} seems to be a list whose first column only numbers the rows; {_CHOOSE}, "
            "as 2 and 3 if it is, or else as 1 and 2."
        )
    return 0, 1


def _may_be_ids(table: Table, column: int) -> bool:
    """Fractions, dates and gaps are no ids."""
    cells = without_points(sample(table.columns[column]))
    return matches(cells, r"^(|-?\d*[.,]\d+|\d+[-/]\d\d?[-/]\d+\b.*)$").mean() < 0.2


def _shares_of_ids(table: Table, ids: Any) -> tuple[np.ndarray, list[int]]:
    """The share of `ids` in each column, and the columns of ids alone, but not of a few ratings."""
    if ids is None:
        return np.zeros(table.width), []
    samples = [sample(cells) for cells in table.columns[:_SAMPLED_COLUMNS]]
    places = places_of(pa.concat_arrays(samples), ids).reshape(len(samples), -1)
    shares = (places >= 0).mean(1)
    counts = np.array([len(np.unique(found)) for found in places]) * (shares >= 0.98)
    return shares, np.flatnonzero(4 * counts > counts.max()).tolist()


def _overlaps(table: Table, columns: list[int]) -> dict[tuple[int, int], float]:
    """For each two columns, the share of their values that both have."""
    values = {c: set(sample(table.columns[c], _SAMPLED_ROWS).to_pylist()) for c in columns[:12]}
    return {
        (a, b): len(values[a] & values[b]) / max(len(values[a]), len(values[b]))
        for a, b in itertools.combinations(values, 2)
    }


def _counts_rows(table: Table, column: int) -> bool:
    cells = table.columns[column][:500].to_pylist()
    counts = ([*map(str, range(first, first + len(cells)))] for first in (0, 1))
    return len(cells) >= _FEWEST_COUNTED and cells in counts


def _first_numbers(table: Table) -> np.ndarray | None:
    try:
        return np.stack([as_numpy(c[:500].cast(pa.float64())) for c in table.columns[:500]], 1)
    except pa.ArrowInvalid:
        return None


def _is_numbered_list(table: Table) -> bool:
    """Whether the first column counts the rows, and the third is unlike weights."""
    if not _counts_rows(table, 0) or (values := _first_numbers(table)) is None:
        return False
    seconds, thirds = np.unique(values[:, 1]), np.unique(values[:, 2])
    is_varied = (thirds % 1 == 0).all() and 2 * len(thirds) >= len(seconds) > 2
    return bool(is_varied and thirds.max() <= 2 * seconds.max() + 2 <= 4 * thirds.max() + 4)


def _other_form(table: Table) -> str | None:
    """What a table without a header is, if it is no edge list, and the remedy."""
    width, rows, remedy = table.width, len(table), "write one edge on each line"
    is_number = [bool(NUMBER.fullmatch(cell)) for cell in table.row(0)]
    if rows == 2 and width > 3 and all(is_number[2:]) == all(is_number[:2]):
        return f"an edge_index, with a row of sources and a row of targets; {remedy}"
    if width > 3 and 0 < len(last := table.columns[-1].filter(~is_gap(table.columns[-1]))) < rows:
        firsts = pa.concat_arrays([sample(cells, _SAMPLED_ROWS) for cells in table.columns[:3]])
        if table.path.suffix == ".sif" or (places_of(sample(last), firsts) >= 0).mean() > 0.5:
            return f"an adjacency list, or SIF with several targets on a line; {remedy}"
    if (values := _first_numbers(table)) is None:
        return None
    if rows == width > 2 or width > 500:  # then the first part has only some of the rows
        corner = values[:, : len(values)]
        if width > 4 or (corner == corner.T).all() or np.isin(corner, (0, 1)).all():
            return f"an adjacency matrix; {remedy}"
    if rows >= _FEWEST_COUNTED:
        nodes, count = values[0, :-1].max(), values[0, -1]
        is_unlike_an_edge = count > values[1:, -1].max() or width > 2
        if count == rows - 1 and nodes >= values[1:, :2].max() and is_unlike_an_edge:
            return "a list whose first line gives its sizes; remove that line"
    return None


def choose_weight(table: Table, asked: EdgeOptions, ends: tuple[int, int]) -> int | None:
    """Returns the column that is named so or follows the ends, unless it holds times or words."""
    if not asked.use_weights:
        return None
    if asked.weight_column is not None:
        if (weight := table.find(asked.weight_column, "weight_column")) in ends:
            raise ValueError(f"{table.path}: the weight_column is an end; {_CHOOSE}.")
        return weight
    named = table.matching({"weight"}) or table.matching(_WEIGHTS)
    found, following = [column for column in named if column not in ends], max(ends) + 1
    if len(found) > 1:
        raise ValueError(
            f"{table.path}: any of {table.listed(found)} could be the weight; choose one with "
            "--data.weight_column."
        )
    if not found and following < table.width:
        is_third = table.width - len(table.matching({""})) == 3 and not table.matching(SOURCES)
        is_third &= asked[:2] == (None, None) and not _words(table.name(following)) & _NO_WEIGHTS
        if table.names is None or is_third:
            found = [following]
    if not found or table.matching({"weight"}) or not table.context.checks_guesses:
        return found[0] if found else None
    if holds_times(table, found[0]):
        table.context.notes.append(
            f"{table.name(found[0])!r} seems to hold times; if they are weights, set "
            f"--data.weight_column {found[0] + 1}"
        )
        return None
    return found[0] if share_of_numbers(table.columns[found[0]]) >= 0.5 else None


def are_two_kinds(*names: str) -> bool:
    """As user_id and item_id are, but not user_id and friend_id, or paper and cited_paper."""
    words = [_words(re.sub(r"(?i)(?<=[a-z]{3})ids?\b|\d", " ", name)) for name in names]
    neutral = _ID_WORDS | (_ROLES - _PEOPLE)
    nouns = [{word.removesuffix("s") for word in found - neutral} for found in words]
    nouns = [found | {"user"} if found & _PEOPLE else found for found in nouns]
    if not all(nouns) or nouns[0] & nouns[1]:
        return False
    are_ids = all(re.search(r"(?i)id\b", name) for name in names)
    return are_ids or bool((words[0] | words[1] | nouns[0] | nouns[1]) & _THINGS)
