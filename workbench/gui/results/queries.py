"""Searching, sorting and counting the rows of a table. Arrow does the work, without holding the GIL."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base import figures
from workbench.core.base.kernels import Ints
from workbench.core.box.axis import Axis, Ranges
from workbench.core.box.views import Histogram
from workbench.core.rows.columns import LARGEST, TIME, is_number, is_share, is_time, text_scalar, to_show
from workbench.gui.results.item_filter import with_items
from workbench.streams.writing.lines import cell_texts

_BINS, _TIME_BINS = 24, 60
_MOST_COLUMNS = 100
_NUMERALS = set("0123456789.+-einfa")


class RowQuery(NamedTuple):
    """Rows that have all the `words`, sorted by the `column` at that place, if any."""

    words: tuple[str, ...] = ()
    column: int = -1
    descending: bool = False


def answer(table: pa.Table, query: RowQuery, items: list[str] | None = None) -> Ints:
    """The places of the rows that a query finds. Missing values sort last, and ties keep their order.

    Given the `items` of a table of rules, the words are taken to name whole items.
    """
    places = np.arange(len(table))
    if items is not None:
        places = places[with_items(table, " ".join(query.words), items)]
    else:
        for word in query.words:
            places = places[_with_word(table if len(places) == len(table) else table.take(places), word)]
    if 0 <= query.column < table.num_columns:
        keys = table.column(query.column).take(places)
        keys = _texts(keys) if pa.types.is_list(keys.type) else keys
        order = pc.array_sort_indices(keys.combine_chunks(), "descending" if query.descending else "ascending")
        places = places[order.to_numpy()]
    return places


def distributions(title: str, table: pa.Table) -> Histogram:
    """A histogram of each column: round ranges for numbers and times, and otherwise the commonest values or items."""
    columns, scales = {}, dict[str, tuple[Axis, Ranges]]()
    for name, column in zip(table.schema.names[:_MOST_COLUMNS], table.columns, strict=False):
        values = (pc.list_flatten(column) if pa.types.is_list(column.type) else column).drop_null()
        if is_number(values.type) or is_time(values.type):
            labels, counts, scale = _ranges(name, values)
            scales |= {name: scale} if scale else {}
        else:
            labels, counts = _commonest(values)
        if column.null_count:
            labels, counts = [*labels, "(missing)"], [*counts, column.null_count]
        columns[name] = (pa.array(labels, pa.string()), np.array(counts, np.int64))
    return Histogram(title, columns, scales=scales)


def _with_word(rows: pa.Table, word: str) -> NDArray[np.bool_]:
    """Which rows have a word in any of their cells."""
    found = np.zeros(len(rows), bool)
    for field, column in zip(rows.schema, rows.columns, strict=True):
        if is_share(field):
            found |= _is_percentage(column, word)
        if not is_number(column.type) or set(word.lower()) <= _NUMERALS:
            matches = pc.match_substring(_texts(column), word, ignore_case=word.lower() != word.upper())
            found |= matches.fill_null(False).to_numpy(zero_copy_only=False)
        if pa.types.is_floating(column.type):
            found |= _is_shown_as(column, word)
    return found


def _is_percentage(shares: pa.ChunkedArray, word: str) -> NDArray[np.bool_] | bool:
    """Which shares round to this word, such as 12.5%, at the decimals that it has."""
    if not (match := re.fullmatch(r"(-?[0-9]{1,3}(?:\.([0-9]{1,9}))?)%?", word)):
        return False
    return np.abs(100 * shares.to_numpy() - float(match[1])) <= 0.5 * 10 ** -len(match[2] or "") + 1e-12


def _is_shown_as(numbers: pa.ChunkedArray, word: str) -> NDArray[np.bool_] | bool:
    """Which numbers a table shows as this word. It rounds small numbers to six digits."""
    try:
        wanted = float(word)
    except ValueError:
        return False
    if not 0 < abs(wanted) < 1e5:
        return False
    with np.errstate(over="ignore"):
        return np.abs(numbers.to_numpy() - wanted) <= 0.5 * 10 ** (np.floor(np.log10(abs(wanted))) - 5)


def _texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.list_(pa.string()):
        return pc.binary_join(column, text_scalar(", "))
    return pa.chunked_array([cell_texts(chunk) for chunk in column.chunks], pa.string())


def _ranges(name: str, values: pa.ChunkedArray) -> tuple[list[str], list[int], tuple[Axis, Ranges] | None]:
    """A few distinct numbers have a bar each, and no scale."""
    if is_timed := is_time(values.type):
        times = pc.local_timestamp(values) if pa.types.is_timestamp(values.type) else values
        numbers = times.cast(TIME, safe=False).cast(pa.int64()).to_numpy() / 1e6
    else:
        numbers = values.cast(pa.float64(), safe=False).to_numpy()
    finite, scale = numbers[np.abs(numbers) <= LARGEST], None
    if not len(finite) or (not is_timed and len(np.unique(finite[:1000])) <= _BINS and len(np.unique(finite)) <= _BINS):
        distinct, rows = np.unique(finite, return_counts=True)
        labels = list(map(figures.cell, distinct.tolist()))
    else:
        grain = float(gaps.min()) if is_timed and len(gaps := np.diff(np.unique(finite))) else 0.0
        axis = Axis(name, is_timed, is_whole=bool((finite == np.rint(finite)).all()), grain=grain)
        ranges = axis.ranges(finite.min(), finite.max(), _TIME_BINS if is_timed else _BINS)
        rows, scale = np.bincount(ranges.of(finite), minlength=len(ranges)), (axis, ranges)
        labels = [axis.spell_range(ranges, at) for at in range(len(ranges))]
    if others := len(numbers) - len(finite):
        return [*labels, "(too large, or not finite)"], [*rows.tolist(), others], scale
    return labels, rows.tolist(), scale


def _commonest(values: pa.ChunkedArray) -> tuple[list[str], list[int]]:
    distinct, counts = pc.value_counts(values).flatten()
    order = np.argsort(-counts.to_numpy(), kind="stable")[:_BINS]
    labels, shown = list(map(figures.cell, to_show(distinct.take(order)))), counts.take(order).to_pylist()
    others = len(values) - sum(shown)
    return ([*labels, "(others)"], [*shown, others]) if others else (labels, shown)
