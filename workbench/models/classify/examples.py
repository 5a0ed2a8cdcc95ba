"""Rows as the arrays that a learner's kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from workbench.core.columns import as_matrix, as_text, is_number
from workbench.core.errors import BoxError
from workbench.core.kernels import Codes, Codes2, Floats2, Ints
from workbench.core.vocabulary import MISSING, Vocabulary

MAX_CLASSES = 1_000
MAX_CATEGORIES = 200_000


@dataclass(frozen=True, slots=True)
class Examples:
    """A line for each row. A missing number is NaN; a missing category or label is MISSING."""

    numbers: Floats2
    categories: Codes2
    labels: Codes

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "Examples":
        return Examples(self.numbers[rows], self.categories[rows], self.labels[rows])

    def take(self, rows: Ints) -> "Examples":
        return Examples(self.numbers.take(rows, axis=0), self.categories.take(rows, axis=0), self.labels.take(rows))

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


class Encoder:
    """Gives codes to the classes and categories of rows that are learnt from.

    A batch is encoded before it is learnt, so a learner must treat a code that it has not met like an unknown value.
    Classes are numbered in order of first appearance. Categories are numbered across all columns.
    """

    def __init__(self, columns: Sequence[pa.Field], target: str) -> None:
        self.columns = [column.name for column in columns]
        self.number_columns = [column.name for column in columns if is_number(column.type)]
        self.category_columns = [column.name for column in columns if not is_number(column.type)]
        self.target = target
        self.classes = Vocabulary(
            MAX_CLASSES,
            lambda _: BoxError(f'"{target}" has over {MAX_CLASSES:,} classes; is it the right target?', "target"),
        )
        self.categories = Vocabulary(
            MAX_CATEGORIES,
            lambda column: BoxError(
                f'there are over {MAX_CATEGORIES:,} categories, most of them in "{column}"; add it to ignore', "ignore"
            ),
        )
        self.sizes = (0, 0)
        """How many classes and categories have codes."""
        self.nothing = Examples(
            np.empty((0, len(self.number_columns))),
            np.empty((0, len(self.category_columns)), np.int32),
            np.empty(0, np.int32),
        )

    @property
    def nbytes(self) -> int:
        return self.classes.nbytes + self.categories.nbytes

    def encode(self, rows: pa.RecordBatch, *, learn: bool) -> Examples:
        categories = np.empty((rows.num_rows, len(self.category_columns)), np.int32)
        for index, name in enumerate(self.category_columns):
            categories[:, index] = self.categories.encode(as_text(rows.column(name)), name, learn=learn)
        labels = (
            self.classes.encode(as_text(rows.column(self.target)))
            if learn
            else np.full(rows.num_rows, MISSING, np.int32)
        )
        self.sizes = (len(self.classes), len(self.categories))
        return Examples(as_matrix(rows, self.number_columns), categories, labels)
