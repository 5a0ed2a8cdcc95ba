"""The state of a search, and its limits: partitions, their partial matches, and the rows that those refer to."""

from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import size
from workbench.core.base.kernels import Floats2, Ints, Ints2
from workbench.core.base.state import UNSAVED, Field, sizes, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.batch import Batch
from workbench.core.rows.keys import Keys
from workbench.streams.sequences import interpreter as vm
from workbench.streams.sequences import saved_search, search
from workbench.streams.sequences.automaton import Automaton
from workbench.streams.sequences.conditions import Conditions
from workbench.streams.sequences.kept_rows import KeptRows
from workbench.streams.sequences.references import CURRENT, Cell
from workbench.streams.sequences.saved_search import SavedSpace

MAX_PARTITIONS = 1_000_000
MAX_BYTES = 2_000_000_000
LEAST_LINES = 4096
LEAST_SLOTS = 1024
"""Below these sizes, it is not worth tidying up."""

_VALUES_AT_ONCE = 500_000
_LOWEST = np.iinfo(np.int64).min


class FoundRows(NamedTuple):
    """Rows for the output: each one's registers, those at the end of its match, the match's number from 1, and the
    slot of the row that decided it. At the end of the stream that slot is one past the last."""

    running: Floats2
    final: Floats2
    number: Ints
    decided_at: Ints


@stateful("pattern matcher")
class PatternMatcher:
    """A search of every partition. `nesting` has the terms for rows that open and close, if conditions need them."""

    _keys: Annotated[Keys, Field("keys")]
    rows: Annotated[KeptRows, Field("rows")]
    matches: Annotated[int, Field("matches")]
    strays: Annotated[int, Field("strays")]
    _space: Annotated[search.Space, UNSAVED]
    _program: Annotated[vm.Bytecode, UNSAVED]
    _room: Annotated[int, UNSAVED]

    def __init__(
        self,
        automaton: Automaton,
        conditions: Conditions,
        rules: search.SearchRules,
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
        partitions, lines = np.empty((0, search.COLUMNS), np.int64), np.empty((0, len(self._program.blank)))
        self._lay_out(partitions, lines, np.zeros((1, 3), np.int64), swept=1, late=0)

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"partitions": len(self._keys), "slots": len(self.rows)}

    @property
    def _saved_space(self) -> Annotated[SavedSpace, Field("space")]:
        (lines, trails), swept = self._in_use(), int(self._space.counters[search.SWEPT])
        return SavedSpace(self._space.partitions[: len(self._keys), 1:], lines[1:], trails, swept, self.late)

    @_saved_space.setter
    def _saved_space(self, saved: SavedSpace) -> None:
        partitions, rows = np.insert(saved.partitions, search.OFFSET, 0, axis=1), self.rows.arrays
        saved_search.check_partitions(partitions, saved.lines, rows.facts)
        saved_search.check_lines(saved, self._program, self._row_registers, len(self._automaton.variables), rows)
        if self._rules.keeps_trails:
            saved_search.check_lengths(saved, partitions, rows.facts, self._last_row)
        self._lay_out(partitions, saved.lines, saved.trails, saved.swept, saved.late)

    @property
    def nbytes(self) -> int:
        return total_bytes(self.rows, self._keys, *self._space)

    @property
    def late(self) -> int:
        return int(self._space.counters[search.LATE])

    def take(self, batch: Batch, times: Ints, readings: Ints, orders: Ints) -> Iterator[FoundRows | None]:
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

    def finish(self) -> Iterator[FoundRows | None]:
        return self._search(has_ended=True)

    def _search(self, *, has_ended: bool) -> Iterator[FoundRows | None]:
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

    def _report(self, lines: Floats2, decided_at: Ints) -> Iterator[FoundRows]:
        numbers = np.arange(len(lines)) + self.matches + 1
        self.matches += len(lines)
        if not self._rules.keeps_trails:
            yield FoundRows(lines, lines, numbers, decided_at)
            return
        first, last = self.rows.facts[lines[:, [vm.START, self._last_row]].astype(np.int64).T, vm.ORDINAL]
        lengths, ends = last - first + 1, lines[:, vm.TRAIL].astype(np.int64)
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths) * lines.shape[1] // _VALUES_AT_ONCE)) + 1
        for some in np.split(np.arange(len(lines)), cuts):
            running = search.retrace(self._program, self.rows.arrays, self._space.trails, ends[some], lengths[some])
            each = np.repeat(some, lengths[some])
            yield FoundRows(running, lines[each], numbers[each], decided_at[each])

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

    def _lay_out(self, partitions: Ints2, lines: Floats2, trails: Ints2, swept: int, late: int) -> None:
        """Make a space for the `lines` of one partition after another, once every kept row has been taken."""
        counters, none = np.zeros(search.COUNTERS, np.int64), np.empty(0, np.int64)
        counters[[search.NEXT, search.SWEPT, search.LATE]] = len(self.rows), swept, late
        partitions[:, search.OFFSET] = _offsets(partitions[:, search.LINES])
        lines = np.vstack((self._program.blank, lines))
        self._space = search.Space(partitions, lines, none, np.empty((0, 0)), none, trails, counters)
        self._repack()

    def _in_use(self) -> tuple[Floats2, Ints2]:
        """The blank line and then each partition's lines, and the trails that they end, numbered afresh."""
        space = self._space
        offsets, counts = space.partitions[np.flatnonzero(space.partitions[:, search.LINES]), :2].T
        moves = np.repeat(offsets - _offsets(counts), counts)
        lines = space.lines[np.append(0, np.arange(1, 1 + len(moves)) + moves)]
        if not self._rules.keeps_trails:
            return lines, space.trails
        is_live = search.live_trails(space.trails, lines[:, vm.TRAIL].astype(np.int64))
        trails, new_trails = space.trails[is_live > 0], np.cumsum(is_live) - 1
        trails[:, 0], lines[:, vm.TRAIL] = new_trails[trails[:, 0]], new_trails[lines[:, vm.TRAIL].astype(np.int64)]
        return lines, trails

    def _repack(self, *, is_full: bool = False) -> None:
        """Move the lines and trails in use to the bottom, and leave room for at least as many again."""
        space, counters, (lines, trails) = self._space, self._space.counters, self._in_use()
        is_cramped = is_full and counters[search.TOP] == len(lines)
        space.partitions[:, search.OFFSET] = _offsets(space.partitions[:, search.LINES])
        wanted = max(LEAST_LINES, 4 * len(lines), len(space.partitions), len(space.lines) * (2 if is_cramped else 1))
        if self._rules.keeps_trails:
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
        is_busy[facts[1:, vm.PARTITION][is_needed[1:]]] = True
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


def _offsets(counts: Ints) -> Ints:
    """Where stretches of so many lines begin, when packed after the blank line."""
    return 1 + np.cumsum(counts) - counts
