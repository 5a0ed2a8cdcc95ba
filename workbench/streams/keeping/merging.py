"""Working out how the rows that a history has held back go in among those that it keeps."""

from collections import deque
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.box.box import Batches
from workbench.core.history.epochs import Epoch
from workbench.core.history.held_rows import HeldRows
from workbench.core.history.store import History
from workbench.core.rows.batch import END, Batch
from workbench.streams.keeping import overlap
from workbench.streams.keeping.ledger import InputOrigin, Ledger
from workbench.streams.keeping.overlap import Flags

MOST_ROWS = 20_000_000
"""The most rows that can be held back. They are looked for in as many of the newest kept rows that could be them."""


class Merger(NamedTuple):
    """The held rows take the place of the `known` ones, which are given by their indexes in each epoch.

    They must be numbered above `floor` and below `ceiling`. `first` is the number that the first of them had, or 0.
    """

    known: dict[Epoch, Ints]
    floor: int
    ceiling: int
    first: int = 0
    lowest: int = END
    """The lowest number of a known row."""

    @property
    def rows(self) -> int:
        return sum(map(len, self.known.values()))


class _Candidates(NamedTuple):
    """Rows of one epoch."""

    epoch: Epoch
    indexes: Ints
    numbers: Ints
    hashes: Ints


def plan_merger(
    history: History,
    held: HeldRows,
    key: list[str] | None,
    compared: list[str],
    ledger: Ledger,
    origin: InputOrigin,
    is_met: Callable[[Ints], Flags],
    *,
    is_resumed: bool,
) -> Generator[Batches, None, Merger]:
    """It changes nothing, and yields between steps. Rows that the run `is_met` already are not looked at again.

    Without a `key`, rows are equal if they are in the columns `compared`.
    """
    load_kernels(overlap.__name__)
    new = yield from _hashes_of(held, key, compared)
    found = yield from _candidates(history, np.sort(new), key or compared, is_met)
    numbers, old = (np.concatenate([np.empty(0, np.int64), *(it[at] for it in found)]) for at in (2, 3))
    if key:
        partners = overlap.pair_equals(old, new)
    else:
        assert held.first_position is not None
        own, piece = np.flatnonzero(origin.owns(numbers)), origin.piece_at(held.first_position)
        is_inside = len(own) and piece and held.first_position + piece[0] <= numbers[own[-1]]
        if is_resumed and is_inside and len(own) == 1 and not (new == old[own[0]]).any():
            old[own[0]] = new[0]  # the run has gone back for its last row, which was half written
        seams = np.unique(np.searchsorted(numbers, ledger.first_numbers()))
        partners, doubt = overlap.pair(old, new, seams[seams < len(old)], own if is_inside else own[:0])
        if doubt is not None:
            position = np.concatenate([batch.position for batch in held])[doubt]
            raise BoxError(
                f"the input has rows that are kept already, but its row {position:,} is not the one kept in that "
                "place, and may be a correction of it or another row. Set key to the columns that tell one row from "
                "another, and corrected rows will replace the old; or to [], if all are new. Nothing has been changed",
                "key",
            )
    taken = np.sort(partners[partners >= 0])
    if not len(taken):
        return Merger({}, history.epochs[-1].last if history.epochs else 0, END)
    ends = np.cumsum([len(it.indexes) for it in found])
    shares = zip(found, ends, np.split(taken, np.searchsorted(taken, ends[:-1])), strict=True)
    return Merger(
        {it.epoch: it.indexes[own - end] for it, end, own in shares if len(own)},
        int(numbers[taken[0] - 1]) if taken[0] else int(numbers[0]) - 1,
        int(numbers[taken[-1] + 1]) if taken[-1] + 1 < len(numbers) else END,
        int(numbers[taken[0]]) if partners[0] == taken[0] else 0,
        int(numbers[taken[0]]),
    )


def _hashes(batch: Batch, key: list[str] | None) -> Ints:
    return overlap.row_hashes(batch.rows.select(key) if key else batch.rows)


def _hashes_of(held: HeldRows, key: list[str] | None, compared: list[str]) -> Generator[Batches, None, Ints]:
    keys, wholes = [], []
    for batch in held:
        keys.append(_hashes(batch, key or compared))
        wholes.append(_hashes(batch, None) if key else keys[-1])
        yield {}
    hashes = np.concatenate(keys)
    if key and len(np.unique(hashes)) < len(np.unique(np.concatenate(wholes))):
        raise BoxError("different rows of the input have the same key; add a column that tells them apart", "key")
    return hashes


def _candidates(
    history: History, wanted: Ints, key: list[str], is_met: Callable[[Ints], Flags]
) -> Generator[Batches, None, list[_Candidates]]:
    """The rows that the run has not met. The first and the last stand for an epoch with none that is `wanted`."""
    found, rows = deque[_Candidates](), 0
    for epoch in history.epochs[::-1]:
        try:
            stored = history.rows_of(epoch)
        except BoxError:  # a box that wants its rows will say that it is damaged
            continue
        indexes, hashes = np.flatnonzero(~is_met(stored.position)), _hashes(stored, key)
        if len(indexes) > 2 and not overlap.is_among(hashes[indexes], wanted).any():
            indexes = indexes[[0, -1]]
        found.appendleft(_Candidates(epoch, indexes, stored.position[indexes], hashes[indexes]))
        if (rows := rows + len(indexes)) > MOST_ROWS:
            break
        yield {}
    return list(found)
