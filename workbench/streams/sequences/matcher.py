"""The state of a search, and its limits: partitions, their partial matches, and the rows that those refer to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import size
from workbench.core.base.kernels import Floats2, Ints
from workbench.core.box.box import total_bytes
from workbench.core.rows.batch import Batch
from workbench.core.rows.keys import Keys
from workbench.streams.sequences import interpreter as vm
from workbench.streams.sequences import search
from workbench.streams.sequences.automaton import Automaton
from workbench.streams.sequences.conditions import Conditions
from workbench.streams.sequences.kept_rows import KeptRows
from workbench.streams.sequences.references import CURRENT, Cell

MAX_PARTITIONS = 1_000_000
MAX_BYTES = 2_000_000_000
LEAST_LINES = 4096
LEAST_SLOTS = 1024
"""Below these sizes, it is not worth tidying up."""

_VALUES_AT_ONCE = 500_000
_LOWEST = np.iinfo(np.int64).min


class Found(NamedTuple):
    """Rows for the output: each one's registers, those at the end of its match, the match's number from 1, and the
    slot of the row that decided it. At the end of the stream that slot is one past the last."""

    running: Floats2
    final: Floats2
    number: Ints
    decided_at: Ints


class Matcher:
    """`nesting` has the terms for rows that open and close, if conditions ask about them."""

    def __init__(
        self,
        automaton: Automaton,
        conditions: Conditions,
        rules: search.Rules,
        by: Sequence[str],
        nesting: Sequence[int],
    ) -> None:
        self._automaton, self._rules, self._by, self._nesting = automaton, rules, by, nesting
        self._last_row = conditions.register(CURRENT, "measures")
        self._program, self._row_registers = conditions.program(), conditions.row_registers
        self._keys = Keys(nulls_match=True)
        self.rows = KeptRows(conditions.scope, conditions.terms)
        self.matches = self.strays = 0
        self._room = LEAST_SLOTS
        counters = np.zeros(search.COUNTERS, np.int64)
        counters[[search.NEXT, search.SWEPT]] = 1
        self._space = search.Space(
            np.empty((0, search.COLUMNS), np.int64),
            self._program.blank[np.newaxis],
            np.empty(0, np.int64),
            np.empty((0, 0)),
            np.empty(0, np.int64),
            np.zeros((1, 3), np.int64),
            counters,
        )
        self._repack()

    @property
    def nbytes(self) -> int:
        return total_bytes(self.rows, self._keys, *self._space)

    @property
    def late(self) -> int:
        return int(self._space.counters[search.LATE])

    def take(self, batch: Batch, times: Ints, readings: Ints, orders: Ints) -> Iterator[Found | None]:
        """None is a pause in long work. What it yields is good until the next thing is asked of it."""
        facts, first = np.zeros((len(batch), vm.FACTS), np.int64), len(self.rows)
        facts[:, vm.TIME], facts[:, vm.READING], facts[:, vm.ORDER] = times, readings, orders
        facts[:, vm.PARTITION] = self._keys.encode(batch.rows, self._by)
        if (lack := len(self._keys) - len(self._space.partitions)) > 0:
            more = np.zeros((max(lack, len(self._keys) // 4), search.COLUMNS), np.int64)
            more[:, [search.LAST_ORDER, search.CUT_AT]] = _LOWEST
            self._space = self._space._replace(partitions=np.concatenate([self._space.partitions, more]))
        self.rows.append(batch, facts, self._space.partitions)
        if self._nesting:
            if (strays := search.nest(self.rows.arrays, self._space.partitions, first, *self._nesting)) < 0:
                raise BoxError(f"over {search.MAX_NESTING:,} rows are open at once; check opens and closes", "closes")
            self.strays += strays
        yield from self._search(has_ended=False)
        if len(self.rows) > self._room or len(self._keys) > MAX_PARTITIONS or self.nbytes > MAX_BYTES:
            self._forget()

    def finish(self) -> Iterator[Found | None]:
        return self._search(has_ended=True)

    def _search(self, *, has_ended: bool) -> Iterator[Found | None]:
        counters, waiting = self._space.counters, list[tuple[Floats2, Ints]]()
        while True:
            space, reported = self._space, int(counters[search.FOUND])
            outcome = search.advance(self._automaton, self._program, self._rules, self.rows.arrays, space, has_ended)
            self._check(outcome)
            if len(lines := space.found[reported : counters[search.FOUND]]):
                waiting.append((lines.copy(), space.found_at[reported : counters[search.FOUND]].copy()))
            is_much = self._rules.keeps_trails or sum(lines.size for lines, _ in waiting) > _VALUES_AT_ONCE
            if waiting and (outcome != search.FULL or is_much):
                yield from self._report(*map(np.concatenate, zip(*waiting, strict=True)))
                waiting = []
            if outcome == search.FULL:
                self._repack(is_full=True)
                continue
            counters[search.WORK] = 0
            if outcome == search.CAUGHT_UP:
                return
            yield None

    def _report(self, lines: Floats2, decided_at: Ints) -> Iterator[Found]:
        numbers = np.arange(len(lines)) + self.matches + 1
        self.matches += len(lines)
        if not self._rules.keeps_trails:
            yield Found(lines, lines, numbers, decided_at)
            return
        first, last = self.rows.facts[lines[:, [vm.START, self._last_row]].astype(np.int64).T, vm.ORDINAL]
        lengths, ends = last - first + 1, lines[:, vm.TRAIL].astype(np.int64)
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths) * lines.shape[1] // _VALUES_AT_ONCE)) + 1
        for some in np.split(np.arange(len(lines)), cuts):
            running = search.retrace(self._program, self.rows.arrays, self._space.trails, ends[some], lengths[some])
            each = np.repeat(some, lengths[some])
            yield Found(running, lines[each], numbers[each], decided_at[each])

    def _check(self, outcome: int) -> None:
        counters = self._space.counters
        if outcome == search.TOO_MANY:
            raise BoxError(
                f"at row {self._position(counters[search.NEXT]):,}, one partition has over "
                f"{search.MAX_PARTIAL_MATCHES:,} partial matches; set a smaller within, or stricter conditions",
                "within",
            )
        if outcome == search.STUCK:
            line = self._space.found[counters[search.FOUND] - 1]
            start, why = self._position(line[vm.START]), "is the first" if line[self._rules.skip] else "is missing"
            raise BoxError(f"in the match from row {start:,}, the row to skip to {why}", "skip")

    def _position(self, slot: float) -> int:
        return self.rows.take(np.array([int(slot)]))[Cell(None).label][0].as_py()

    def _repack(self, *, is_full: bool = False) -> None:
        """Move the lines and trails in use to the bottom, and leave room for at least as many again."""
        space, counters = self._space, self._space.counters
        is_cramped = is_full and counters[search.TOP] == 1 + space.partitions[:, search.LINES].sum()
        live = np.flatnonzero(space.partitions[:, search.LINES])
        sizes = space.partitions[live, search.LINES]
        offsets = 1 + np.cumsum(sizes) - sizes
        moves = np.repeat(space.partitions[live, search.OFFSET] - offsets, sizes)
        lines = space.lines[np.append(0, np.arange(1, 1 + len(moves)) + moves)]
        space.partitions[live, search.OFFSET] = offsets
        wanted = max(LEAST_LINES, 4 * len(lines), len(space.partitions), len(space.lines) * (1 + is_cramped))
        if self._rules.keeps_trails:
            is_live = search.live_trails(space.trails, lines[:, vm.TRAIL].astype(np.int64))
            trails, new_trails = space.trails[is_live > 0], np.cumsum(is_live) - 1
            trails[:, 0], lines[:, vm.TRAIL] = new_trails[trails[:, 0]], new_trails[lines[:, vm.TRAIL].astype(np.int64)]
            wanted, counters[search.TRAILS] = max(wanted, len(trails)), len(trails)
        if wanted > len(space.lines):
            room = 1 << int(wanted - 1).bit_length()
            self._require(self.rows.nbytes + room * 2 * (lines[0].nbytes + 12))
            blank = np.empty((room, lines.shape[1]))
            space = space._replace(
                lines=blank,
                found=np.empty_like(blank),
                found_at=np.empty(room, np.int64),
                table=np.empty(2 * room, np.int64),
            )
        if self._rules.keeps_trails:
            space = space._replace(trails=np.pad(trails, ((0, len(space.lines)), (0, 0))))
        # A match is reported from a line that is never used again, so `found` cannot fill up before `lines` does.
        space.lines[: len(lines)], space.table[:] = lines, 0
        counters[[search.TOP, search.FOUND]] = len(lines), 0
        self._space = space

    def _forget(self) -> None:
        """Drop the rows and partitions that can no longer matter."""
        self._repack()
        space, facts = self._space, self.rows.facts
        partitions, lines = space.partitions[: len(self._keys)], space.lines[: space.counters[search.TOP]]
        trails = space.trails[: space.counters[search.TRAILS]]
        slots = lines[:, self._row_registers].astype(np.int64)
        is_needed = facts[:, vm.CLOSED_AT] == search.STILL_OPEN
        is_needed[slots] = is_needed[trails[:, 1]] = True
        recent = partitions[:, search.LATEST]
        for _ in range(self.rows.reach):
            is_needed[recent] = True
            recent = facts[recent, vm.BEFORE]
        is_busy = (partitions[:, search.LINES] > 0) | (partitions[:, search.DEPTH] > 0) | (self.rows.reach > 0)
        new_slots, kept = np.where(is_needed, np.cumsum(is_needed) - 1, 0), np.flatnonzero(is_needed)
        lines[:, self._row_registers], trails[:, 1] = new_slots[slots], new_slots[trails[:, 1]]
        partitions = partitions[is_busy]
        partitions[:, [search.LATEST, search.OPENER]] = new_slots[partitions[:, [search.LATEST, search.OPENER]]]
        space.counters[[search.NEXT, search.SWEPT]] = len(kept), np.searchsorted(kept, space.counters[search.SWEPT])
        self.rows.keep(kept, new_slots, self._keys.keep(is_busy))
        self._space, self._room = space._replace(partitions=partitions), max(LEAST_SLOTS, 2 * len(kept), len(lines))
        if len(partitions) > MAX_PARTITIONS:
            cure = (
                "PREV needs the last rows of each" if self.rows.reach else "set within to a time, so that idle ones end"
            )
            raise BoxError(f"it would have to remember over {MAX_PARTITIONS:,} partitions; {cure}", "by")
        self._require(self.nbytes)

    def _require(self, nbytes: int) -> None:
        if nbytes > MAX_BYTES:
            raise BoxError(f"its partial matches would take over {size(MAX_BYTES)}; set a smaller within", "within")
