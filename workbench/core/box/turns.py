"""Dealing rows out to the boxes of their keys, and putting what those give back into one order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.box.box import Batches
from workbench.core.rows.batch import Batch, concatenate
from workbench.core.rows.keys import Keys


class Turns:
    """The rows of several ports, numbered in the order in which a box takes them. `keys` has each one's key."""

    def __init__(self, arrived: Batches, keys: pa.Schema) -> None:
        """The ports come in the order that settles ties."""
        self.ports = {port: replace(it.part(0), rows=it.rows.drop_columns(keys.names)) for port, it in arrived.items()}
        self._starts = np.cumsum([0, *map(len, arrived.values())])
        rows = [pa.record_batch(it.rows.select(keys.names).columns, schema=keys) for it in arrived.values()]
        position = np.concatenate([it.position for it in arrived.values()])
        self.order = np.argsort(position, kind="stable")
        """Each turn's place among the rows of all the ports, one after another."""
        self.keys = Batch(pa.concat_batches(rows).take(self.order), position[self.order])

    def rows(self, turns: Ints) -> Batches:
        places, found = self.order[turns], {}
        for (port, batch), (start, stop) in zip(self.ports.items(), pairwise(self._starts), strict=True):
            if len(own := places[(start <= places) & (places < stop)] - start):
                found[port] = batch.derived(batch.rows.take(own), own)
        return found

    def cut(self, turns: Ints, at: Ints) -> list[Ints]:
        """One key's turns in parts, which begin `at` these positions and wherever a position alone tells no turn."""
        position = self.keys.position[turns]
        is_new = np.diff(position) > 0
        begins = np.where(is_new, np.isin(position[1:], at) if len(at) else False, np.diff(turns) > 1)
        return np.split(turns, 1 + np.flatnonzero(begins))


def turns_by_slot(slots: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(slots, kind="stable")
    for own in np.split(order, 1 + np.flatnonzero(np.diff(slots[order]))):
        yield int(slots[own[0]]), own


def reports_of(batch: Batch, keys: Sequence[str]) -> Iterator[tuple[int, Batch]]:
    """Each report of a keyed box that has rows: the place of its first, and the report as its key's own box gave it."""
    told_by = [
        name for name in (*keys, "window_start", "window_end", "window_end_time") if name in batch.rows.schema.names
    ]
    codes = Keys(nulls_match=True).encode(batch.rows, told_by)
    lines = iter(batch.windows.tolist())
    for first, stop in pairwise([*np.flatnonzero(np.diff(codes, prepend=-1)).tolist(), len(batch)]):
        rows = batch.rows[first:stop]
        start, end = (rows.column(name)[0].as_py() for name in ("window_start", "window_end"))
        if not (records := next((line[2] for line in lines if line[:2] == [start, batch.position[first]]), 0)):
            raise BoxError("its rows no longer come as reports; between it and the miner, use only a filter")
        yield first, Batch(rows.drop_columns(keys), np.full(len(rows), end), np.array([[start, end, records]]))


class Piece(NamedTuple):
    """What one key's box gave, with the turn that brought about each row and each window."""

    slot: int
    batch: Batch
    turns: Ints
    window_turns: Ints

    @classmethod
    def of(cls, slot: int, batch: Batch, turns: Ints, positions: Ints) -> "Piece":
        """For a box that was given these turns, at these positions. What it had held goes with the first."""
        ends = (batch.position, batch.windows[:, 1])
        return cls(slot, batch, *(turns[np.minimum(np.searchsorted(positions, it), len(turns) - 1)] for it in ends))


def merged(pieces: Sequence[Piece], positions: Ints | None) -> tuple[Batch, Ints]:
    """In order of turn, with each row's slot. Without the `positions` of the turns, a turn is itself a position."""
    whole = concatenate([it.batch for it in pieces])
    turns = np.concatenate([it.turns for it in pieces])
    window_turns = np.concatenate([it.window_turns for it in pieces])
    order, window_order = np.argsort(turns, kind="stable"), np.argsort(window_turns, kind="stable")
    batch, windows = whole.derived(whole.rows.take(order), order), whole.windows[window_order]
    position, windows[:, 1] = (
        it if positions is None else positions[it] for it in (turns[order], window_turns[window_order])
    )
    numbers = batch.source_row if np.array_equal(position, batch.position) else batch.row_numbers
    slots = np.repeat([it.slot for it in pieces], [len(it.batch) for it in pieces])[order]
    return replace(batch, position=position, windows=windows, source_row=numbers), slots
