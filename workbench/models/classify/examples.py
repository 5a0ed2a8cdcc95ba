"""Rows as the arrays that a learner's kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Codes, Codes2, Floats2, Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.rows.columns import as_matrix, as_text, is_number
from workbench.core.rows.vocabulary import MISSING, Vocabulary

MAX_CLASSES = 1_000
MAX_CATEGORIES = 200_000
MAX_COUNTS = 10_000_000
"""Of classes × categories."""


@dataclass(frozen=True, slots=True)
class Examples:
    """A line for each row. A missing number is NaN; a missing category or label is MISSING.

    A target of numbers is the last of the `numbers`, and a row that has it has the label 0.
    """

    numbers: Floats2
    categories: Codes2
    labels: Codes

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "Examples":
        return Examples(self.numbers[rows], self.categories[rows], self.labels[rows])

    def take(self, rows: Ints) -> "Examples":
        return Examples(self.numbers.take(rows, axis=0), self.categories.take(rows, axis=0), self.labels.take(rows))

    def unlabelled(self) -> "Examples":
        return Examples(self.numbers, self.categories, np.full(len(self), MISSING, np.int32))

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + self.categories.nbytes + self.labels.nbytes

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        return Examples(
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.categories for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )


@stateful("encoder")
class Encoder:
    """Gives codes to the classes and categories of rows that are learnt from.

    A batch is encoded before it is learnt, so a learner must treat a code that it has not met like an unknown value.
    Classes are numbered in order of first appearance. Categories are numbered across all columns.

    If it `evicts`, its owner asks how many rows have `room`, and makes more by `evict`.
    """

    classes: Annotated[Vocabulary, Field("classes")]
    categories: Annotated[Vocabulary, Field("categories")]
    _rows: Annotated[int, Field("rows")]
    _last_seen: Annotated[Ints | None, UNSAVED]
    _evictions: Annotated[int, UNSAVED]
    keeps_asked_texts = False
    """For a learner that uses only `texts_of` its categories. Rows to predict then keep even those that are new."""
    _asked: Annotated[Vocabulary, UNSAVED]
    """The categories of the rows that were last encoded so. Their codes count down from below MISSING."""

    def __init__(
        self, columns: Sequence[pa.Field], target: str, *, evicts: bool = False, is_numeric: bool = False
    ) -> None:
        self.fields, self.columns, self.is_numeric = columns, [column.name for column in columns], is_numeric
        self.number_columns = [column.name for column in columns if is_number(column.type)]
        self.category_columns = [column.name for column in columns if not is_number(column.type)]
        self.target = target
        self.classes = Vocabulary(
            MAX_CLASSES,
            lambda _: BoxError(
                f'"{target}" has over {MAX_CLASSES:,} classes; is it the right target? '
                "If it holds measurements, use boosted_trees",
                "target",
            ),
        )
        self.categories = Vocabulary(
            MAX_CATEGORIES,
            lambda column: BoxError(
                f'there are over {MAX_CATEGORIES:,} categories, most of them in "{column}"; add it to ignore', "ignore"
            ),
        )
        self._last_seen = np.zeros(0, np.int64) if evicts else None
        self._rows = self._evictions = 0
        self.sizes = (0, 0)
        """How many classes and categories have codes."""
        self.nothing = Examples(
            np.empty((0, len(self.number_columns) + is_numeric)),
            np.empty((0, len(self.category_columns)), np.int32),
            np.empty(0, np.int32),
        )

    @property
    def nbytes(self) -> int:
        return self.classes.nbytes + self.categories.nbytes

    @property
    def version(self) -> tuple[int, int, int]:
        """It changes whenever a code does."""
        return (*self.sizes, self._evictions)

    @property
    def dimensions(self) -> dict[str, int]:
        """The sizes that a learner's fields and a trained model's may name."""
        return {
            "slots": 1,
            "columns": len(self.columns),
            "number columns": len(self.number_columns),
            "category columns": len(self.category_columns),
            "known classes": len(self.classes),
            "known categories": len(self.categories),
        }

    @property
    def _recency(self) -> Annotated[Ints, Field("last_seen", shape=(None,))]:
        """The last row that had each category, if it evicts."""
        return np.zeros(0, np.int64) if self._last_seen is None else self._last_seen[: len(self.categories)]

    @_recency.setter
    def _recency(self, last_seen: Ints) -> None:
        if self._last_seen is not None:
            self._last_seen = np.pad(last_seen, (0, len(self.categories) - len(last_seen)))

    @after_restore
    def _take_stock(self) -> None:
        self.sizes = classes, categories = len(self.classes), len(self.categories)
        insist(self._recency <= self._rows, "last_seen")
        insist(set(self.classes.columns) <= {""} and classes <= MAX_CLASSES, "classes")
        insist(
            set(self.categories.columns) <= set(self.category_columns) and categories <= MAX_CATEGORIES, "categories"
        )

    def adopt(self, classes: list[str], columns: list[str], categories: list[str]) -> None:
        """Take the codes of a saved model, in which each category is of one of `columns`. Raises ValueError."""
        self.classes.replace([""] * len(classes), classes)
        self.categories.replace(columns, categories)
        self._take_stock()

    def copy(self) -> "Encoder":
        """Its codes as they stand, for a model that learns no more."""
        copy = Encoder(self.fields, self.target, is_numeric=self.is_numeric)
        copy.adopt(list(self.classes.texts), list(self.categories.columns), list(self.categories.texts))
        return copy

    def owners(self, first: int = 0) -> Ints:
        """For each category from the code `first` on, the place of its column among the `category_columns`."""
        place = {name: at for at, name in enumerate(self.category_columns)}
        return np.array([place[name] for name in self.categories.columns[first:]], np.int64)

    def encode(self, rows: pa.RecordBatch, *, learn: bool) -> Examples:
        categories = np.empty((rows.num_rows, len(self.category_columns)), np.int32)
        if is_kept := self.keeps_asked_texts and not learn:
            self._asked = Vocabulary(0, None)
        for index, name in enumerate(self.category_columns):
            texts = as_text(rows.column(name))
            categories[:, index] = (
                -2 - self._asked.encode(texts) if is_kept else self.categories.encode(texts, name, learn=learn)
            )
        numbers, labels = self.numbers_and_labels(rows, learn=learn)
        self.sizes = (len(self.classes), len(self.categories))
        if learn and self._last_seen is not None and self.category_columns:
            if self.sizes[1] >= len(self._last_seen):
                self._last_seen = np.pad(self._last_seen, (0, self.sizes[1] + 1))  # the last entry takes MISSING
            np.maximum.at(self._last_seen, categories, self._rows + np.arange(rows.num_rows)[:, None])
            self._rows += rows.num_rows
        return Examples(numbers, categories, labels)

    def numbers_and_labels(self, rows: pa.RecordBatch, *, learn: bool) -> tuple[Floats2, Codes]:
        numbers = as_matrix(
            rows, [*self.number_columns, self.target] if self.is_numeric and learn else self.number_columns
        )
        if not learn:
            numbers = np.column_stack([numbers, np.full(len(rows), np.nan)]) if self.is_numeric else numbers
            return numbers, np.full(rows.num_rows, MISSING, np.int32)
        if self.is_numeric:
            return numbers, np.where(np.isnan(numbers[:, -1]), MISSING, 0).astype(np.int32)
        return numbers, self.classes.encode(as_text(rows.column(self.target)))

    def texts_of(self, codes: Codes) -> pa.Array:
        known, each = self.categories.texts, codes.tolist()
        texts = [
            None if code == MISSING else known[code] if code >= 0 else self._asked.texts[-2 - code] for code in each
        ]
        return pa.array(texts, pa.string())

    def no_answers(self, rows: int) -> Floats2:
        return np.full((rows, 1), np.nan) if self.is_numeric else np.zeros((rows, len(self.classes)))

    def room(self, rows: pa.RecordBatch) -> int:
        """How many of these rows can be learnt before a limit on categories is passed."""
        if self._last_seen is None or not len(rows):
            return rows.num_rows
        classes, categories = self.sizes
        most = categories + rows.num_rows * len(self.category_columns)
        labels = pa.nulls(len(rows), pa.string()) if self.is_numeric else rows.column(self.target)
        if most <= MAX_CATEGORIES and most * (classes + len(labels.unique())) <= MAX_COUNTS:
            return rows.num_rows
        new = sum(
            self.categories.newcomers(as_text(rows.column(name)), name).astype(np.int64)
            for name in self.category_columns
        )
        totals = categories + np.cumsum(new + np.zeros(len(rows), np.int64))
        counts = totals * (classes + np.cumsum(self.classes.newcomers(as_text(labels))))
        return int(((totals <= MAX_CATEGORIES) & (counts <= MAX_COUNTS)).sum())

    def recent(self) -> NDArray[np.bool_]:
        """Which categories are in the half that was seen last."""
        return self._recency > np.median(self._recency)

    def evict(self, kept: NDArray[np.bool_]) -> None:
        """Every learner must have been told first."""
        assert self._last_seen is not None
        self._last_seen = self._last_seen[: len(kept)][kept]
        self.categories.keep(kept)
        self._evictions += 1
        self.sizes = (len(self.classes), len(self.categories))
