"""Makes features from a table's columns of numbers, dates, categories and text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import scipy.stats

from dfnets import io
from dfnets.data._encoding import is_far_outside, standardisation, standardised
from dfnets.data._schema import Part

CHOICES = ("feature_columns", "ignore_columns", "categorical_columns")
_MOST_CATEGORIES = 1000
_MOST_WORDS = 20_000
_FEW_VALUES = 20
_NEARLY = 0.15  # of a class, wrongly marked or missed
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])([sug]?u?id|index)|^unnamed: 0|^)$|[a-z]I[dD]$")
_USES = {"number": "used as a number", "category": "used as a category"}
_USES |= {"time": "used as time", "text": "used as text, by tf-idf"}


def fit_columns(table: io.Table, aside: set[int], settings: Mapping[str, Any]) -> list[Part]:
    """Returns a `Part` for each column that is a feature.

    `aside` has the columns of ids, labels and the split, and `settings` has the `CHOICES`.
    """

    def with_elements(columns: Iterable[int]) -> set[int]:
        return {each for column in columns for each in (column, *table.lists.get(column, ()))}

    only, ignored, categorical = (
        with_elements(table.find(name, option) for name in io.as_list(settings[option]))
        for option in CHOICES
    )
    if taken := (only | categorical) & aside:
        raise ValueError(
            f"{table.listed(taken)} holds ids, labels or the split, so it cannot be a feature."
        )
    vectors = {column for column, elements in table.lists.items() if elements}
    parts, groups = [], defaultdict(list)
    for column in sorted(set(range(table.width)) - with_elements(aside) - vectors):
        found: Part | str = "ignored as asked"
        if column not in ignored and (settings["feature_columns"] is None or column in only):
            found = fit_column(table, column, column in only | categorical, column in categorical)
        if not isinstance(found, str):
            is_unique = len(table.lookup(name := table.name(column))) == 1
            parts.append(found | {"name": name if is_unique else f"column {column + 1}"})
        groups[found if isinstance(found, str) else _USES[found["kind"]]].append(column)
    for use, columns in sorted(groups.items(), reverse=True):
        table.context.notes.append(f"{use}: {table.listed(columns)}")
    return parts


def fit_column(table: io.Table, column: int, is_wanted: bool, is_categorical: bool) -> Part | str:
    """The column's `Part`, or why it has none."""
    cells, name = _without_errors(table.columns[column]), table.name(column)
    dictionary = io.Dictionary()
    codes, distinct = dictionary.add(cells), dictionary.texts()
    is_filled = io.as_numpy(pc.not_equal(distinct, ""))
    distinct, counts = distinct.filter(is_filled), np.bincount(codes)[is_filled]
    if not len(distinct):
        return "ignored, having no usable value"
    if not is_wanted:
        if counts[0] == len(table):
            return "ignored, being the same for all nodes"
        is_unnamed = table.names is not None and not table.names[column]
        if is_unnamed or (_IDENTIFIER.search(name) and len(distinct) == counts.sum()):
            return "ignored, being ids"
    is_varied = len(distinct) > max(_FEW_VALUES, counts.sum() / 2) or len(distinct) == len(table)
    is_list = column in table.lists
    is_number = not is_list and io.share_of_numbers(cells) > 0.5
    form, is_twofold = (None, False) if is_number else io.date_format(cells)
    if is_categorical or (is_number and io.matches(distinct, r"^0\d+$").any()):
        pass  # leading zeros make a code of a number
    elif is_number or form:
        found = io.parse_dates(table, column, form) if form else io.parse_numbers(table, column)
        if is_number and found.doubt and not found.unit:
            raise ValueError(found.doubt)
        try:
            if is_twofold:
                raise ValueError("its days and months could be swapped; write them like 2026-01-31")
            values = io.with_odd_as_gaps(table, column, found)
        except ValueError as error:
            is_lost = form or len(distinct) > _FEW_VALUES  # a few values serve as categories
            say = table.context.warn if is_lost else table.context.notes.append
            say(f"{name!r} is not used as {'time' if form else 'numbers'}: {error}".rstrip("."))
        else:
            shift, scale = standardisation(values)
            part = {"shift": shift, "scale": scale, "marks_gaps": bool(np.isnan(values).any())}
            if form:
                return {"kind": "time", **part, "format": form}
            return {"kind": "number", **part, "unit": found.unit, "typical": _typical(values)}
    elif (is_list or is_varied) and (words := _fit_words(cells.to_pylist(), "|" * is_list)):
        return words
    if is_varied and not is_wanted:
        return "ignored, since most values occur once"
    commonest = distinct.take(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
    note_lookalikes(table, column, categories := sorted(commonest.to_pylist()))
    return {"kind": "category", "values": categories}


def _without_errors(cells: Any) -> Any:
    """The cells as comparable text, with a spreadsheet's errors as empty ones."""
    return io.comparable(
        pc.if_else(pc.is_in(pc.ascii_lower(cells), io.SPREADSHEET_ERRORS), "", cells)
    )


def _typical(values: np.ndarray) -> float:
    """The median size of the values other than 0. It changes with the unit."""
    sizes = abs(values[abs(values) > 0])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _vectorizer(separator: str, **options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    options |= {"token_pattern": f"[^{re.escape(separator)}]+"} if separator else {}
    return TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **options)


def _fit_words(texts: list[str], separator: str) -> Part | None:
    """The tf-idf weights of the words that two texts have. None if few texts have such a word."""
    vectorizer, count = (
        _vectorizer(separator, min_df=2, max_features=_MOST_WORDS),
        sum(map(bool, texts)),
    )
    try:
        rows = vectorizer.fit_transform(texts)
    except ValueError:  # no word is left
        return None
    # Words that nearly all texts have, as in "Person 17" or "a17@example.org", tell nothing.
    is_telling = np.asarray((rows > 0).sum(0)).ravel() < 0.9 * count
    if 10 * (rows @ is_telling > 0).sum() < count:
        return None
    words, weights = vectorizer.get_feature_names_out().tolist(), vectorizer.idf_.tolist()
    return {"kind": "text", "words": words, "weights": weights, "separator": separator}


def note_lookalikes(table: io.Table, column: int, values: Iterable[str]) -> None:
    """Values such as "Bern" and "bern." stay apart, but are probably one."""
    seen: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if seen.setdefault(key, value) != value:
            pair = f"{seen[key][:40]!r} and {value[:40]!r}"
            table.context.notes.append(f"{pair} in {table.name(column)!r} count as different")
            return


def encode_column(table: io.Table, part: Part) -> Any:
    """Returns the part's block of features. A gap, and a category that it lacks, are zeros."""
    column = table.find(part["name"], "the model", by_number=False)
    cells = table.columns[column]
    if part["kind"] == "text":
        vectorizer = _vectorizer(part.get("separator", ""), vocabulary=part["words"])
        vectorizer.idf_ = np.array(part["weights"], np.float32)
        return scipy.sparse.csr_array(vectorizer.transform(io.comparable(cells).to_pylist()))
    if part["kind"] == "category":
        places = io.places_of(cells, pa.array(part["values"], io.TEXT))
        if others := int(((places < 0) & io.as_numpy(pc.not_equal(cells, ""))).sum()):
            note = f"{others:,} values of {part['name']!r} are rare or new, and count as gaps"
            table.context.notes.append(note)
        [rows], shape = np.nonzero(places >= 0), (len(table), len(part["values"]))
        return scipy.sparse.coo_array((np.ones(len(rows), np.float32), (rows, places[rows])), shape)
    values = column_values(table, part)
    scaled = standardised(values, part["shift"], part["scale"])
    return np.stack([scaled, np.isnan(values)][: 1 + part["marks_gaps"]], 1)


def column_values(table: io.Table, part: Part) -> np.ndarray:
    """Returns a part's numbers or times as they are, with NaN for a gap."""
    column, is_time = table.find(part["name"], "the model", by_number=False), part["kind"] == "time"
    found = (
        io.parse_dates(table, column, part["format"])
        if is_time
        else io.parse_numbers(table, column)
    )
    values = io.with_odd_as_gaps(table, column, found)
    scaled = standardised(values, part["shift"], part["scale"])
    _check_units(table, part, found, bool(is_far_outside(scaled[values != 0])))
    return values


def _check_units(table: io.Table, part: Part, found: io.Values, is_far: bool) -> None:
    """Refuses a column in another unit than in training, and doubts one of another size."""
    name, unit, then = part["name"], part.get("unit"), part.get("typical", 0)
    has_moved = then > 0 and (now := _typical(found.values)) > 0 and not 1 / 8 < now / then < 8
    # A missing sign is another unit only where it changes the value, as for 45 against 45%.
    is_other = (unit and found.unit) or ("%" in (unit, found.unit) and (has_moved or is_far))
    if unit is not None and unit != found.unit and is_other:
        raise ValueError(
            f"{table.path}: {name!r} is in {found.unit or 'bare numbers'}, but the model was "
            f"trained on {unit or 'bare numbers'}; write it in the unit of training."
        )
    if is_far or (has_moved and (abs(found.values) > 0).sum() >= _FEW_VALUES):
        table.context.warn(
            f"{name!r} is far outside the range that the model was trained on, so predictions may "
            "be off; check its unit"
        )


def gives_away(block: Any, labels: np.ndarray, nodes: np.ndarray, kind: str) -> bool:
    """Tells whether an encoded column all but fixes a label, or marks one class."""
    nodes = nodes[:: 1 + len(nodes) // 20_000]
    if len(nodes) < 12:
        return False
    if (marks := _marks_a_class(block, labels, nodes)) or kind == "text":
        return marks
    is_category = kind == "category"
    values = (block @ np.arange(1, block.shape[1] + 1) if is_category else block[:, 0])[nodes]
    groups = np.unique(values, return_inverse=True)[1]
    if groups.max() == 0:
        return False
    targets = labels[nodes].reshape(len(nodes), -1).T
    return any(_fixes(groups, is_category, target, labels.ndim == 1) for target in targets[:50])


def _marks_a_class(block: Any, labels: np.ndarray, nodes: np.ndarray) -> bool:
    """Whether having a word, a category or any unusual value is nearly the same as a class."""
    if labels.ndim == 1:
        members = scipy.sparse.csr_array((np.ones(len(nodes)), (range(len(nodes)), labels[nodes])))
    elif np.isin(labels[nodes], (0, 1)).all():
        members = scipy.sparse.csr_array(labels[nodes][:, :50].astype(np.float64))
    else:
        return False
    if scipy.sparse.issparse(block):
        signs = block.tocsr()[nodes] != 0
        signs = scipy.sparse.hstack([signs, signs.sum(1)[:, None] > 0])
    else:
        signs = scipy.sparse.csr_array(block[nodes] != scipy.stats.mode(block[nodes])[0])
    sizes = members.sum(0)
    largest = np.argsort(-sizes)[:50]
    sizes, both = sizes[largest], (signs.T @ members[:, largest]).toarray()
    errors = signs.sum(0)[:, None] + sizes - 2 * both
    errors, misses = np.minimum(errors, len(nodes) - errors), np.minimum(sizes, len(nodes) - sizes)
    return bool(((misses >= 10) & (errors <= _NEARLY * misses)).any())


def _fixes(groups: np.ndarray, is_category: bool, target: np.ndarray, is_class: bool) -> bool:
    classes = np.unique(target, return_inverse=True)[1]
    if classes.max() > 1 and not is_class:
        return not is_category and abs(scipy.stats.spearmanr(groups, target)[0]) > 0.999
    misses = len(classes) - np.bincount(classes).max()  # of always naming the commonest class
    if 3 * groups.max() < len(groups):
        pairs = scipy.sparse.csr_array((np.ones(len(groups)), (groups, classes)))
        errors = len(groups) - pairs.max(axis=1).sum()
    else:  # each class would be one run of the sorted values
        changes = np.count_nonzero(np.diff(classes[groups.argsort()]))
        errors = misses if is_category else changes - classes.max()
    return misses >= 3 and errors <= (0.02 if misses < 50 else 0.1) * misses
