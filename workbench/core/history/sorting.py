"""A stable external merge sort, and the exact quantiles that it gives.

A batch's keys are its first columns, which are numbers and have none missing. Sorting ignores positions.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.core.box.box import Batches
from workbench.core.history import held_rows
from workbench.core.history.spill import Disk
from workbench.core.rows.batch import Batch, concatenate

PIECE_ROWS = 16_384
"""The most rows that a sort gives at once."""

_BLOCK_BYTES = 200_000
"""A run is read back in blocks of about this size."""


def keyed(batch: Batch, *keys: NDArray[Any]) -> Batch:
    """The batch with these keys before its columns."""
    names = [*map(str, range(len(keys))), *batch.rows.schema.names]
    return batch.part(0).derived(pa.record_batch([*keys, *batch.rows.columns], names=names))


def unkeyed(batch: Batch, schema: pa.Schema) -> Batch:
    return replace(batch, rows=pa.record_batch(batch.rows.columns[-len(schema) :], schema=schema))


def only_keys(*keys: NDArray[Any]) -> Batch:
    return Batch(pa.record_batch(list(keys), names=list(map(str, range(len(keys))))), np.zeros(len(keys[0]), np.int64))


def key_of(batch: Batch, at: int = 0) -> NDArray[Any]:
    return batch.rows.column(at).to_numpy()


def in_pieces(batches: Iterable[Batch]) -> Iterator[Batch]:
    return (batch.part(at, at + PIECE_ROWS) for batch in batches for at in range(0, len(batch), PIECE_ROWS))


class ExternalSort:
    """Sorts each budget of rows into a run on disk, and then merges the runs in one pass. Use it in a `with`.

    It takes O(n log n) time. Its memory is a few times its `share` of the budget, and a block or two for each
    run. Rows that fit in the budget never reach the disk.
    """

    def __init__(self, keys: int = 1, share: float = 1.0) -> None:
        self._keys, self._budget, self._disk = keys, share * held_rows.BUDGET, Disk()
        self._newest: list[Batch] = []
        self._nbytes = 0
        self._runs: list[deque[Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._disk.close()

    def add(self, batch: Batch) -> None:
        if len(batch):
            self._newest.append(batch)
            self._nbytes += held_rows.cost_of(batch)
        if self._nbytes > self._budget:
            block = max(1, _BLOCK_BYTES * sum(map(len, self._newest)) // self._nbytes)
            run = self._next_run()
            blocks = (run.part(at, at + block) for at in range(0, len(run), block))
            self._runs.append(deque(held_rows.put_on_disk(self._disk, each) for each in blocks))

    def merged(self) -> Iterator[Batch]:
        """All the rows that were added, in order. They can be had once."""
        last = [self._next_run()] if self._newest else []
        if not self._runs:
            return in_pieces(last)
        stretches = aligned([*map(self._blocks, self._runs), in_pieces(last)], self._keys)
        return in_pieces(_sorted(concatenate(list(parts.values())), self._keys) for parts in stretches)

    def _next_run(self) -> Batch:
        whole, self._newest, self._nbytes = concatenate(self._newest), [], 0
        return _sorted(whole, self._keys)

    def _blocks(self, run: deque[Any]) -> Iterator[Batch]:
        while run:
            block = self._disk.read(run[0])
            self._disk.free(run.popleft())
            yield block


def aligned(streams: Sequence[Iterable[Batch]], keys: int, *, whole_ties: bool = False) -> Iterator[dict[int, Batch]]:
    """Cut sorted streams at common bounds. For each stretch, it gives the rows of each stream that has any, by index.

    Rows with equal keys come in the order of their streams, or with `whole_ties` all in one stretch.
    """
    unread = [iter(_uncut(stream, keys) if whole_ties else stream) for stream in streams]
    heads: dict[int, Batch] = {}
    lengths = [0] * len(unread)
    while True:
        # Topping up each head that runs low lets a stretch take a good part of every stream.
        for at in (at for at in range(len(unread)) if at not in heads or 2 * len(heads[at]) < lengths[at]):
            batch = next(unread[at], None)
            lengths[at] = 0 if batch is None else len(batch)
            if batch is not None:
                heads[at] = concatenate([heads[at], batch]) if at in heads else batch
        if not heads:
            return
        bound, owner = min((_last_key(head, keys), at) for at, head in heads.items())
        parts = {}
        for at in sorted(heads):
            head = heads.pop(at)
            if cut := _rank(head, bound, "right" if whole_ties or at <= owner else "left"):
                parts[at] = head.part(0, cut)
            if cut < len(head):
                heads[at] = head.part(cut)
        yield parts


def values_at(pieces: Iterable[Batch], ranks: Ints) -> Generator[Batches, None, Floats]:
    """The last column's value at each rank, from 0. It yields between pieces, so that a box can `yield from` it."""
    order = np.argsort(ranks)
    wanted, found, before = ranks[order], np.full(len(ranks), np.nan), 0
    for piece in pieces:
        first, stop = np.searchsorted(wanted, [before, before + len(piece)])
        found[order[first:stop]] = key_of(piece, -1)[wanted[first:stop] - before]
        before += len(piece)
        yield {}
    return found


def exact_quantiles(values: ExternalSort, counts: Ints, shares: Floats) -> Generator[Batches, None, Floats2]:
    """Each share of each group, linear between ranks. The groups have `counts` values, and sort one after another.

    For a share below 0 it gives the number of different values.
    """
    last, starts = np.maximum(counts - 1, 0)[:, None], (np.cumsum(counts) - counts)[:, None]
    places, distinct = last * np.maximum(shares, 0), np.zeros(len(counts))
    below = places.astype(np.int64)
    pieces = _counting_distinct(values.merged(), distinct) if (shares < 0).any() else values.merged()
    found = yield from values_at(pieces, np.ravel([starts + below, starts + np.minimum(below + 1, last)]))
    lower, upper = found.reshape(2, *places.shape)
    between = np.where(counts[:, None] > 0, lower + (places - below) * (upper - lower), np.nan)
    return np.where(shares < 0, distinct[:, None], between)


def _counting_distinct(pieces: Iterable[Batch], counts: Floats) -> Iterator[Batch]:
    """The same pieces, whose first key is a group and whose last is a value."""
    group, value = -1, np.nan
    for piece in filter(len, pieces):
        groups, values = key_of(piece).astype(np.int64), key_of(piece, -1)
        is_new = (np.diff(groups, prepend=group) != 0) | (values != np.append(value, values[:-1]))
        np.add.at(counts, groups[is_new], 1)
        group, value = groups[-1], values[-1]
        yield piece


def _sorted(batch: Batch, keys: int) -> Batch:
    """Rows that have only keys cannot be told apart on a tie, so their first pass may be the faster, unstable sort."""
    order = np.argsort(key_of(batch, keys - 1), kind="stable" if batch.rows.num_columns > keys else "quicksort")
    for at in reversed(range(keys - 1)):
        order = order[np.argsort(key_of(batch, at)[order], kind="stable")]
    return batch.derived(batch.rows.take(order), order)


def _last_key(batch: Batch, keys: int) -> tuple[Any, ...]:
    return tuple(key_of(batch, at)[-1] for at in range(keys))


def _rank(batch: Batch, key: tuple[Any, ...], side: Literal["left", "right"]) -> int:
    first, stop = 0, len(batch)
    for at, value in enumerate(key):
        values = key_of(batch, at)[first:stop]
        first, stop = first + int(values.searchsorted(value, "left")), first + int(values.searchsorted(value, "right"))
    return first if side == "left" else stop


def _uncut(batches: Iterable[Batch], keys: int) -> Iterator[Batch]:
    """The same rows, cut only between different keys."""
    tied: list[Batch] = []
    for batch in batches:
        last = _last_key(batch, keys)
        if (cut := _rank(batch, last, "left")) or (tied and _last_key(tied[-1], keys) != last):
            yield concatenate([*tied, batch.part(0, cut)])
            tied = []
        tied.append(batch.part(cut))
    if tied:
        yield concatenate(tied)
