"""Noticing columns that name rows, and so teach a model nothing that carries over."""

import re
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.figures import listing
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows.columns import is_number

ENOUGH = 500
"""The rows by which a column is judged."""
REPEATS = 0.02
"""The share of an identifier's values that may have come before."""

FEWEST_NUMBERS, FEWEST_TEXTS = 12, 48
STEPS_OF_ONE = 10
WORDS_OF_FREE_TEXT = 3
_WORD = r"[\x{3000}-\x{9fff}]{1,2}|[^\s\x{3000}-\x{9fff}]+"
"""Chinese and Japanese have no spaces, and about two characters to a word."""
_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|key|uuid|index|no|nr|number)\W*$|^(?:row|serial|unnamed: 0)$)|[a-z]I[dD]$")


@stateful("identifiers")
class Identifiers:
    """For a box that only points them out. It judges some columns by their first rows, and then lets go of those."""

    _rows: Annotated[pa.RecordBatch | None, Field("rows", schema=lambda self: self._schema)]
    _is_done: Annotated[bool, Field("is_done")]

    def __init__(self, columns: Iterable[pa.Field]) -> None:
        self._schema = pa.schema(columns)
        self._columns = self._schema.names
        self._rows = None
        self._is_done = not self._columns

    @after_restore
    def _check(self) -> None:
        insist(self._rows is None or len(self._rows) < ENOUGH, "rows")

    def watch(self, rows: pa.RecordBatch) -> dict[str, str]:
        """For a box's notes."""
        if self._is_done or not len(rows):
            return {}
        earlier = [] if self._rows is None else [self._rows]
        self._rows = pa.concat_batches([*earlier, rows[: ENOUGH - sum(map(len, earlier))].select(self._columns)])
        return self.verdict() if len(self._rows) == ENOUGH else {}

    def verdict(self) -> dict[str, str]:
        rows, self._rows, self._is_done = self._rows, None, True
        found = [] if rows is None else [name for name in self._columns if identifies(name, rows.column(name))]
        return {"identifiers": f"Seem to identify rows, so consider ignore: {listing(found)}."} if found else {}


def identifies(name: str, values: pa.Array, *, by_counting: bool = True, rows: Ints | None = None) -> bool:
    """Hardly any value comes twice; and it is text but not free text, or whole numbers that count up or are so named.

    Without a telling name, a few values are not enough. If they may have been shuffled, `rows` has their row numbers.
    """
    places = (np.arange(len(values)) if rows is None else rows)[np.asarray(values.is_valid())]
    values, is_named, is_numeric = values.drop_null(), is_named_like_identifier(name), is_number(values.type)
    if not is_numeric and values.type != pa.string():
        return False
    fewest = 1 if is_named else FEWEST_NUMBERS if is_numeric else FEWEST_TEXTS
    if len(values) < fewest or len(pc.unique(values)) < (1 - REPEATS) * len(values):
        return False
    if not is_numeric:
        return not is_free_text(values)
    numbers = values.to_numpy().astype(np.float64)
    return bool((numbers == np.rint(numbers)).all()) and (is_named or (by_counting and _counts_up(numbers, places)))


def is_named_like_identifier(name: str) -> bool:
    return bool(_NAME.search(name))


def words_in(values: pa.Array) -> Ints:
    return np.asarray(pc.count_substring_regex(values, _WORD), np.int64)


def is_free_text(values: pa.Array) -> bool:
    """Several words to a value, and most values different. None may be missing."""
    words = np.mean(words_in(values))
    return bool(words >= WORDS_OF_FREE_TEXT) and 2 * len(pc.unique(values)) > len(values)


def left_out_note(names: list[str]) -> str:
    return f"Left out, as they seem to identify rows: {listing(names)}. Set columns to use them."


def _counts_up(numbers: Floats, rows: Ints) -> bool:
    """Rows may have been dropped. A sorted measurement that rose by 1 so often would also have had ties."""
    steps = np.diff(numbers[np.argsort(rows, kind="stable")])
    is_one_a_row = (steps == 1) | (steps == np.diff(np.sort(rows)))
    return bool((steps > 0).all() and is_one_a_row.sum() >= min(len(steps) / 4, STEPS_OF_ONE))
