"""The parts of an encoder that make features from the nodes' own columns.

Each part is fitted once, by its `fit`, and holds plain data. Its `transform` only applies that.
"""

from __future__ import annotations  # so that naming `io.Table` does not load Arrow

import dataclasses
import re
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import scipy.sparse

from dfnets import io
from dfnets._lazy import cached_property
from dfnets.data._graph_columns import keys_of
from dfnets.data._scaling import FeatureMatrix, dense, is_far_outside, standardisation, standardised

_MOST_CATEGORIES = 1000
_MOST_WORDS = 20_000
_FEWEST_COMPARED = 20  # values, for their size to be doubted

Selection = np.ndarray | slice
"""This picks nodes or edges: a mask, or a slice of them all."""
Tokens = Literal["words", "spaced words", "items"]
"""This says how text is cut: into words of any script, between spaces alone, or at each bar."""


class Matrix(NamedTuple):
    """Holds `[N, C]` features, dense or sparse.

    Attributes:
        origin: Names them in messages.
        names: Those of the columns, if they have any.
        is_listed: They were lists of indices, which state no width.
    """

    origin: str
    values: Any
    names: list[str] | None = None
    is_listed: bool = False


@dataclasses.dataclass(frozen=True)
class RawGraph:
    """Holds what features are made from. Without `ids`, the nodes are known by their numbers."""

    count: int
    ids: np.ndarray | None
    edge_index: np.ndarray
    weights: np.ndarray | None = None
    matrix: Matrix | None = None
    node_table: io.Table | None = None
    edge_table: io.Table | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    @cached_property
    def keys(self) -> np.ndarray:
        return keys_of(self.ids, self.count)


@dataclasses.dataclass(frozen=True)
class Part:
    """Makes one run of feature columns.

    Attributes:
        kind: Names the class in a checkpoint.
    """

    kind: ClassVar[str]

    def column_names(self) -> list[str]:
        """Says what each of its feature columns stands for."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        return len(self.column_names())

    @property
    def extra_columns(self) -> int:
        """So many of the last columns describe the others, and hold no values of their own."""
        return 0

    @property
    def title(self) -> str:
        return f"the {self.kind}"


@dataclasses.dataclass(frozen=True)
class ColumnPart(Part):
    """Makes features from the column of this `name`."""

    name: str

    @property
    def title(self) -> str:
        return f"the column {self.name!r}"

    def encode(self, table: io.Table) -> FeatureMatrix:
        raise NotImplementedError

    def transform(self, raw: RawGraph) -> FeatureMatrix:
        if raw.node_table is None:
            raise ValueError(f"the model needs the column {self.name!r}; pass --data.nodes.")
        return self.encode(raw.node_table)

    def place_in(self, table: io.Table) -> int:
        return table.find(self.name, "the model", by_number=False)


@dataclasses.dataclass(frozen=True)
class ScaledPart(ColumnPart):
    """Standardises a column. A gap becomes the mean, and may be marked in a column of its own."""

    shift: float
    scale: float
    marks_gaps: bool

    def column_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.marks_gaps else [self.name]

    @property
    def extra_columns(self) -> int:
        return int(self.marks_gaps)

    def values(self, table: io.Table) -> np.ndarray:
        """Returns the column's numbers as they are, with NaN for a gap."""
        raise NotImplementedError

    def encode(self, table: io.Table) -> np.ndarray:
        values = self.values(table)
        scaled = standardised(values, self.shift, self.scale)
        return np.stack([scaled, np.isnan(values)] if self.marks_gaps else [scaled], 1)

    def is_far(self, values: np.ndarray) -> bool:
        return bool(is_far_outside(standardised(values[values != 0], self.shift, self.scale)))

    def warn_of_range(self, table: io.Table) -> None:
        table.context.warn(
            f"{self.name!r} is far outside the range that the model was trained on, so "
            "predictions may be off; check its unit"
        )


@dataclasses.dataclass(frozen=True)
class NumberPart(ScaledPart):
    """Holds the `unit` of the numbers, if it is known, and their `typical` size."""

    kind = "number"
    unit: str | None
    typical: float

    @classmethod
    def fit(cls, name: str, table: io.Table, column: int) -> Self:
        found = io.parse_numbers(table, column)
        values = io.with_odd_as_gaps(table, column, found)
        shift, scale = standardisation(values)
        return cls(name, shift, scale, bool(np.isnan(values).any()), found.unit, _typical(values))

    def values(self, table: io.Table) -> np.ndarray:
        """It refuses another unit than in training, and doubts another size."""
        column = self.place_in(table)
        found = io.parse_numbers(table, column)
        values = io.with_odd_as_gaps(table, column, found)
        is_far = self.is_far(values)
        now = _typical(values)
        has_moved = self.typical > 0 and now > 0 and not 1 / 8 < now / self.typical < 8
        # A missing sign is another unit only where it changes the value, as for 45 against 45%.
        lacks_percent = "%" in (self.unit, found.unit) and (has_moved or is_far)
        is_other = self.unit not in (None, found.unit)
        are_both_named = bool(self.unit and found.unit)
        if is_other and (are_both_named or lacks_percent):
            raise ValueError(
                f"{table.path}: {self.name!r} is in {found.unit or 'bare numbers'}, but the model "
                f"was trained on {self.unit or 'bare numbers'}; write it in the unit of training."
            )
        if is_far or (has_moved and (abs(values) > 0).sum() >= _FEWEST_COMPARED):
            self.warn_of_range(table)
        return values


def _typical(values: np.ndarray) -> float:
    """The median size of the values other than 0. It changes with the unit."""
    sizes = abs(values[abs(values) > 0])
    return float(np.median(sizes)) if len(sizes) else 0.0


@dataclasses.dataclass(frozen=True)
class DatePart(ScaledPart):
    """Takes dates in a `format`, or as in 2026-01-31, for seconds."""

    kind = "time"
    format: str

    @classmethod
    def fit(cls, name: str, table: io.Table, column: int, whole: io.Table) -> Self:
        """The `whole` table shows the format, which a part of its rows may leave open."""
        form, is_twofold = io.date_format(whole.columns[column])
        if form is None or is_twofold:
            raise ValueError(
                f"{table.path}: {name!r} holds no clear dates; write them like 2026-01-31."
            )
        values = io.with_odd_as_gaps(table, column, io.parse_dates(table, column, form))
        shift, scale = standardisation(values)
        return cls(name, shift, scale, bool(np.isnan(values).any()), form)

    def values(self, table: io.Table) -> np.ndarray:
        column = self.place_in(table)
        values = io.with_odd_as_gaps(table, column, io.parse_dates(table, column, self.format))
        if self.is_far(values):
            self.warn_of_range(table)
        return values


@dataclasses.dataclass(frozen=True)
class CategoryPart(ColumnPart):
    """Has a column for each of the commonest `values`. A gap, or another value, is all zeros."""

    kind = "category"
    values: list[str]

    @classmethod
    def fit(cls, name: str, table: io.Table, column: int) -> Self:
        counted = io.without_errors(table.columns[column]).value_counts()
        spelled, counts = counted.field("values"), counted.field("counts").to_pylist()
        totals: dict[str, int] = {}
        first: dict[str, str] = {}  # of each value's spellings, as True and TRUE are
        plain = io.plain_truths(spelled).to_pylist()
        for key, value, count in zip(plain, spelled.to_pylist(), counts, strict=True):
            value = first.setdefault(key, value)
            totals[value] = totals.get(value, 0) + count
        totals.pop("", None)
        values = sorted(sorted(totals, key=lambda value: -totals[value])[:_MOST_CATEGORIES])
        note_lookalikes(table, column, values)
        return cls(name, values)

    def column_names(self) -> list[str]:
        return [f"{self.name} = {value}" for value in self.values]

    def encode(self, table: io.Table) -> scipy.sparse.coo_array:
        cells = table.columns[self.place_in(table)]
        places = io.places_among(cells, self.values)
        if others := int((~io.is_gap(cells.filter(places < 0))).sum()):
            note = f"{others:,} values of {self.name!r} are rare or new, and count as gaps"
            table.context.notes.append(note)
        rows = np.flatnonzero(places >= 0)
        shape = len(table), len(self.values)
        return scipy.sparse.coo_array((np.ones(len(rows), np.float32), (rows, places[rows])), shape)


def note_lookalikes(table: io.Table, column: int, values: Iterable[str]) -> None:
    """Values such as "Bern" and "bern." stay apart, but are probably one."""
    seen: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if seen.setdefault(key, value) != value:
            pair = f"{seen[key][:40]!r} and {value[:40]!r}"
            table.context.notes.append(f"{pair} in {table.name(column)!r} count as different")
            return


@dataclasses.dataclass(frozen=True)
class TextPart(ColumnPart):
    """Holds the `words` that two texts have, and their tf-idf `weights`."""

    kind = "text"
    words: list[str]
    weights: list[float]
    tokens: Tokens

    @classmethod
    def fit(cls, name: str, table: io.Table, column: int) -> Self:
        tokens: Tokens = "items" if column in table.lists else "words"
        vectorizer = _vectorizer(tokens, min_df=2, max_features=_MOST_WORDS)
        try:
            vectorizer.fit(io.without_errors(table.columns[column]).to_pylist())
        except ValueError:  # no word is left
            return cls(name, [], [], tokens)
        words = vectorizer.get_feature_names_out().tolist()
        return cls(name, words, vectorizer.idf_.tolist(), tokens)

    def column_names(self) -> list[str]:
        return [f"{self.name} has {word}" for word in self.words]

    def encode(self, table: io.Table) -> scipy.sparse.csr_array:
        vectorizer = _vectorizer(self.tokens, vocabulary=self.words)
        vectorizer.idf_ = np.array(self.weights, np.float32)
        texts = io.comparable(table.columns[self.place_in(table)]).to_pylist()
        return scipy.sparse.csr_array(vectorizer.transform(texts))


def _vectorizer(tokens: Tokens, **options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    cut = {
        "words": io.words_in,
        "spaced words": re.compile(r"\b\w\w+\b").findall,
        "items": re.compile(r"[^|]+").findall,
    }
    return TfidfVectorizer(
        tokenizer=cut[tokens], token_pattern=None, sublinear_tf=True, dtype=np.float32, **options
    )


@dataclasses.dataclass(frozen=True)
class MatrixPart(Part):
    """Scales a dense matrix column by column, a sparse one as a whole, or neither.

    `names` are those of the columns, if the matrix came from a table with a header.
    """

    kind = "matrix"
    size: int
    shift: list[float]
    scale: list[float]
    names: list[str] | None = None

    @classmethod
    def fit(cls, matrix: Matrix, *, rescale: bool) -> Self:
        values, pairs = matrix.values, []
        if rescale and scipy.sparse.issparse(values):
            pairs = [standardisation(np.r_[values.data, np.zeros(values.nnz + 1)])]
        elif rescale:
            pairs = [standardisation(column) for column in values.T]
        shift, scale = ([pair[side] for pair in pairs] for side in (0, 1))
        return cls(int(values.shape[1]), shift, scale, matrix.names)

    def column_names(self) -> list[str]:
        return self.names or [f"feature {column}" for column in range(self.size)]

    @property
    def width(self) -> int:
        return self.size

    @property
    def title(self) -> str:
        return "the feature matrix"

    def transform(self, raw: RawGraph) -> FeatureMatrix:
        if raw.matrix is None:
            raise ValueError(
                "the model was trained on a matrix; pass --data.features, with a row for each node "
                "in their order, and no ids or index."
            )
        matrix = self._trained_columns(raw.matrix, raw.notes)
        if not self.scale:
            return matrix.astype(np.float32, copy=False)
        shift, scale = np.array(self.shift), np.array(self.scale)
        if scipy.sparse.issparse(matrix) and not shift.any():
            values = standardised(matrix.data, 0, scale[matrix.indices if len(scale) > 1 else 0])
            encoded = scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
        else:
            encoded = values = standardised(dense(matrix), shift, scale)
        if (far := is_far_outside(values[:: 1 + len(values) // 10_000])).any():
            which = f" in the columns {np.flatnonzero(far)[:10].tolist()}" if far.ndim else ""
            warnings.warn(
                f"{raw.matrix.origin} has values{which} far outside the range that the model was "
                "trained on, so predictions may be off; check their units.",
                stacklevel=1,
            )
        return encoded

    def _trained_columns(self, matrix: Matrix, notes: list[str]) -> Any:
        values = matrix.values
        if self.names and matrix.names and self.names != matrix.names:
            places = {name: place for place, name in enumerate(matrix.names)}
            if lacking := [name for name in self.names if name not in places]:
                raise ValueError(
                    f"{matrix.origin} has no column {lacking[0]!r}, which the model needs; add it."
                )
            return values[:, [places[name] for name in self.names]]
        if matrix.is_listed and values.shape[1] != self.size:
            if values.shape[1] > self.size:
                notes.append(f"the model knows no feature after {self.size - 1:,}")
            values = values.copy()
            values.resize(values.shape[0], self.size)
        if values.shape[1] != self.size:
            raise ValueError(
                f"{matrix.origin} has {values.shape[1]:,} columns, but the model was trained on "
                f"{self.size:,}; give the same columns."
            )
        return values
