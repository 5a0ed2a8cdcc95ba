"""What a column holds, in a few examples however long it is. Types are told from this.

Cells have the same *shape* if they differ only in their digits, and alike in being quoted and in starting with 0. One
example stands for all the cells of its shape, since they are all spelt the same way. Past a limit, further shapes are
counted with the last one kept. An example is one of the `NINES` only if every cell of its shape is.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Ints
from workbench.streams.reading.splitting import delimited
from workbench.streams.reading.splitting.grid import Grid, grid_of_values
from workbench.streams.reading.values import spellings
from workbench.streams.reading.values.column import as_list

Shape = tuple[str, bool]
"""A cell with its digits made 1, but for a first 0; and whether it was quoted."""

Tallies = dict[Any, "Tally"]
"""By whatever a format knows a column by."""

_MOST_SHAPES, _MOST_DAYS, _MOST_CHARACTERS = 200, 50_000, 100
_ONES = bytes.maketrans(b"0123456789", b"1" * 10)
NINES = re.compile(r"(?:[-−(]|(?=.*-$))(?:9[.,'\s]?){3,12}0*(?:[eE]\+?\d+)?[-)]?")
"""A negative number that is all nines, however it is spelt. Instruments write the likes of -9999 for a missing one."""

_LONG = re.compile(r"[+-]?1{16,19}")
_SORTABLE = re.compile(r"1111-11-11(?:[T ]11:11(?::11(?:\.1+)?)?Z?)?")


@dataclass
class Tally:
    """`days` has one cell for each different day or hour, since a date's shape does not tell all about it.

    `span` is the first cell and the last, as long as all are ISO times of one shape and in order.
    """

    counts: Counter[Shape] = field(default_factory=Counter)
    examples: dict[Shape, str] = field(default_factory=dict)
    days: dict[str, str] = field(default_factory=dict)
    span: tuple[str, str] | None = None

    def cells(self, quoted: bool | None = None) -> Counter[str]:
        """The examples without spaces around them, each with the count of its shape."""
        found = Counter[str]()
        for shape, times in self.counts.items():
            if quoted in (None, shape[1]):
                found[self.examples[shape].strip()] += times
        return found

    def has_like(self, cell: str) -> bool:
        return _spelling(cell) in {spelling.strip("\ufeff ") for spelling, _ in self.counts}

    def count(self, cell: str, is_quoted: bool, times: int) -> None:
        if len(cell) > _MOST_CHARACTERS:
            cell = "[]" if as_list(cell.strip()) is not None else cell.strip()[:_MOST_CHARACTERS]
        if cell or is_quoted:
            shape = (_spelling(cell), is_quoted)
            self.counts[shape] += times
            self.examples[shape] = _better(cell, self.examples.get(shape, cell))

    def add(self, later: "Tally") -> None:
        if not self.counts:
            self.span = later.span
        elif later.counts:
            follows = self.span and later.span and self.span[1] <= later.span[0] and {*self.counts} == {*later.counts}
            self.span = (self.span[0], later.span[1]) if follows and self.span and later.span else None
        for shape, times in later.counts.items():
            self.counts[shape] += times
            self.examples[shape] = _better(cell := later.examples[shape], self.examples.get(shape, cell))
        if len(self.counts) > _MOST_SHAPES:
            kept, total = Counter(dict(self.counts.most_common(_MOST_SHAPES))), self.counts.total()
            kept[next(reversed(kept))] += total - kept.total()
            self.counts, self.examples = kept, {shape: self.examples[shape] for shape in kept}
        self.days |= islice(later.days.items(), max(0, _MOST_DAYS - len(self.days)))


def _better(one: str, other: str) -> str:
    """Of two examples of one shape."""
    return max(one, other, key=lambda cell: (not NINES.fullmatch(cell), cell))


def _spelling(cell: str) -> str:
    ones = cell.encode().translate(_ONES).decode()
    return f"0{ones[1:]}" if cell.startswith("0") else ones


def tally_of(values: Sequence[Any] | pa.Array) -> Tally:
    """Of Python's values, or an array of text. Text counts as quoted."""
    each = np.arange(len(values) + 1)
    if isinstance(values, pa.Array):
        grid = Grid(values, np.ones(len(values), np.bool_), each, each[:-1], str)
    else:
        grid = replace(grid_of_values([values], [0]), starts=each, lines=each[:-1])
    return tallies_of(grid, each[:-1], 1)[0]


def tallies_of(grid: Grid, records: Ints, width: int) -> list[Tally]:
    """One for each place."""
    offsets, text = grid.buffers
    ones = [None, pa.py_buffer(offsets), pa.py_buffer(text.tobytes().translate(_ONES))]
    codes = pa.Array.from_buffers(pa.binary(), len(grid.cells), ones).dictionary_encode().indices.to_numpy()
    shapes = 4 * codes.astype(np.int64) + 2 * (grid.initials() == ord("0")) + grid.quoted
    sizes = np.minimum(np.diff(grid.starts)[records], width)
    places = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    index = np.repeat(grid.starts[records], sizes) + places
    firsts, counts = _firsts(pa.array(shapes[index] * width + places))
    order = np.argsort(places[firsts], kind="stable")
    places, firsts = places[firsts[order]], index[firsts[order]]
    kept = np.flatnonzero(np.arange(len(places)) - np.searchsorted(places, places) < _MOST_SHAPES)
    tallies, examples = [Tally() for _ in range(width)], grid.cells.take(firsts[kept]).to_pylist()
    details = (
        each.tolist() for each in (places[kept], grid.quoted[firsts[kept]], np.add.reduceat(counts[order], kept))
    )
    for example, place, is_quoted, times in zip(examples, *details, strict=True):
        tallies[place].count(example or "", is_quoted, times)
    for place, tally in enumerate(tallies):
        _look_closer(tally, lambda place=place: grid.column(place, records)[0])  # type: ignore[misc]
    return tallies


def tallies_of_text(data: bytes, delimiter: str, widths: range, split: Callable[[], Grid]) -> list[Tally] | None:
    """The same from delimited text, by a kernel. None unless it is regular, with a width among `widths`."""
    text = np.frombuffer(data, np.uint8)
    examples, found, lasts = delimited.survey(text, ord(delimiter), widths[0], widths[-1], _MOST_SHAPES)
    tallies, split = [Tally() for _ in range(widths[-1])], functools.cache(split)
    for place, first, stop, is_quoted, times in found.tolist():
        tallies[place].count(examples[first:stop].tobytes().decode(), bool(is_quoted), times)
    shapes_at = np.bincount(found[:, 0], minlength=len(tallies))
    for place, (tally, last) in enumerate(zip(tallies, lasts.tolist(), strict=True)):
        if not all(_SORTABLE.fullmatch(shape) for shape, _ in tally.counts) or shapes_at[place] > 1:
            _look_closer(tally, lambda place=place: split().column(place)[0])  # type: ignore[misc]
        elif tally.counts and last >= 0:
            (((_, is_quoted), first),) = tally.examples.items()
            tally.span = (first, data[last + is_quoted : last + is_quoted + len(first)].decode())
    return tallies if len(found) else None


def _firsts(values: pa.Array) -> tuple[Ints, Ints]:
    """Where each different value first comes, and how often it does."""
    codes = values.dictionary_encode().indices.to_numpy()
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)), np.bincount(codes)


@functools.lru_cache(1 << 14)
def _has_more_to_tell(shape: str) -> bool:
    return bool("1" in shape and (_LONG.fullmatch(shape) or spellings.may_be_time(shape.strip())))


def _alike(cells: pa.Array, shape: Shape) -> pa.Array:
    return cells.filter(pc.match_substring_regex(cells, "^" + re.escape(shape[0]).replace("1", r"\d") + "$"))


def _look_closer(tally: Tally, cells: Callable[[], pa.Array]) -> None:
    """Add what shapes do not tell. A long number's example is the largest, since that may not be exact."""
    for shape, example in tally.examples.items():
        if NINES.fullmatch(example):
            tally.examples[shape] = functools.reduce(_better, _alike(cells(), shape).unique().to_pylist())
    if not (telling := [shape for shape in tally.counts if _has_more_to_tell(shape[0])]):
        return
    if len(column := cells()) > tally.counts.total():
        column = column.filter(pc.binary_length(column).cast(pa.bool_()))
    for shape in filter(lambda it: _LONG.fullmatch(it[0]), telling):
        tally.examples[shape] = pc.max(_alike(column, shape)).as_py()
    if not (dated := [shape for shape, _ in telling if not _LONG.fullmatch(shape)]):
        return
    if all(map(_SORTABLE.fullmatch, dated)):
        if len(tally.counts) == 1 and not pc.less(column[1:], column[:-1]).true_count:
            tally.span = (column[0].as_py(), column[-1].as_py())
        column = column[:100]
    day_length = max(2, *(len(re.sub(r"[T ]*\d+:.*", "", shape)) for shape in dated))
    days = pc.utf8_slice_codeunits(column, 0, day_length)
    firsts = _firsts(days)[0][:_MOST_DAYS]
    pairs = zip(days.take(firsts).to_pylist(), column.take(firsts).to_pylist(), strict=True)
    tally.days = {day: cell[:_MOST_CHARACTERS].strip() for day, cell in pairs}
