"""The usual names of columns. The manual lists them all, and no other name means anything.

Each is a `name_key`, so letter case, spaces and underscores do not count.
"""

import re
from typing import NamedTuple

from dfnets.io._table import name_key

IDS = {"id", "node", "nodeid", "vertex", "vertexid"}
SIGNAL_IDS = IDS | {"index"}
# Such a column is no feature and no weight. An unnamed one counts too.
ID_LIKE = re.compile(r"(?i:(^|[\W_])([sug]?u?id|index)|^unnamed: 0|^)$|[a-z]I[dD]$")
INDEXES = {"", "index", "unnamed0"}  # pandas' index, as it is, reset, or read back from a CSV
LABELS = {"label", "labels", "class", "target", "y"}
SPLITS = {"split", "set", "subset", "partition", "mask", "fold"}
TIMES = {"time", "timestamp", "ts", "date", "datetime", "createdat"}

COUNTS = {"count", "plays", "playcount", "clicks", "quantity"}
RATINGS = {"rating", "stars"}
STRENGTHS = {"weight", "weights", "edgeweight", "w", "strength"}
WEIGHTS = COUNTS | RATINGS | STRENGTHS | {"value", "score", "combinedscore"}

USERS = {"user", "customer"}
ITEMS = {"item", "product", "sku", "movie", "book", "song", "artist"}

# The name of an end may be followed by one of these, as in sourceNodeId.
_ENDINGS = ("nodeid", "node", "id", "code")
_SOURCES, _TARGETS = ("source", "src", "from"), ("target", "dst", "dest", "destination", "to")
_ONE_KIND = {
    *((source, target) for source in _SOURCES for target in _TARGETS),
    *((f"{noun}1", f"{noun}2") for noun in ("id", "node", "user", "protein", "gene")),
    ("nodea", "nodeb"),
    ("u", "v"),
    ("origin", "destination"),
    ("citing", "cited"),
    ("payer", "payee"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("follower", "followee"),
    ("follower", "followed"),
    ("user", "friend"),
}
_NEO4J = ("startid", "endid")

HEADER_OF_EDGES = {*_NEO4J, "id1", "id2", "node1", "node2"} | {
    stem + ending
    for stem in {stem for pair in _ONE_KIND for stem in pair} | USERS | ITEMS
    for ending in ("", *_ENDINGS)
    if len(stem) > 1 and stem.isalpha()  # u and user1 are as likely to be ids
}


class Pair(NamedTuple):
    """Says what two usual names mean as the source and the target of an edge.

    Attributes:
        are_two_kinds: They name users and items.
        rank: Of several pairs in one header, the lowest is the plainest.
    """

    are_two_kinds: bool
    rank: int


def stem(name: str) -> str:
    """Returns "user" for user_id, and "source" for sourceNodeId."""
    key = name_key(name)
    return next((key.removesuffix(end) for end in _ENDINGS if key[1:].endswith(end)), key)


def usual_pair(source: str, target: str) -> Pair | None:
    """Returns what these names mean, in this order, or None if they are no usual pair."""
    keys, stems = (name_key(source), name_key(target)), (stem(source), stem(target))
    rank = int(keys != stems)
    if stems in _ONE_KIND or keys in _ONE_KIND or keys == _NEO4J:
        return Pair(False, rank)
    if stems[0] in USERS and stems[1] in ITEMS:
        return Pair(True, rank)
    return None


def are_prefixed_pair(source: str, target: str) -> bool:
    """Tells whether two names are like from_account and to_account."""
    first, second = name_key(source), name_key(target)
    return any(
        first.startswith(start) and second == end + first.removeprefix(start)
        for start in _SOURCES
        for end in _TARGETS
    )
