"""`by` for any model box, by keeping a box for each key. It suits hundreds of keys, or a few thousand."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from itertools import count as counting
from operator import methodcaller
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Ending, Output, Site, each_piece
from workbench.core.box.by import keys_within
from workbench.core.box.key_boxes import KeyBoxes, Work
from workbench.core.box.keyed import GoesByKey, Keyed, beside_keys, standing_for
from workbench.core.box.params import Params
from workbench.core.box.roles import HearsHeartbeats, NoticesRemoval, as_role
from workbench.core.box.turns import Piece, Turns, merged, reports_of, turns_by_slot
from workbench.core.box.views import MOST_KEYS, ByKey, Table, View
from workbench.core.rows import pool
from workbench.core.rows.batch import Batch, Kind
from workbench.core.rows.slots import Slots

MOST_BOXES = 10_000

_MOST_VIEWED, _PIECES_A_STEP = 20, 8
_ROWS_FOR_THREADS = 500
"""With fewer rows for each key, most of the work is in Python, which only one thread can run at a time."""

Pieces = list[tuple[str, Piece]]
"""Each with its port."""


def type_to_build(kind: type[Box[Any]], params: Params, site: Site) -> type[Box[Any]]:
    if issubclass(kind, GoesByKey) and kind.keys_for(params, site):
        return standing_for(kind.keyed_base(params, site) or PerKey, kind)
    return kind


@stateful("box for each key")
class PerKey(HearsHeartbeats, Keyed):
    """Each key's box gets the key's rows at their own positions. A box that is evicted is finished first.

    An output takes the position of the row that brought it about, so a quiet key holds up no other. Its `row` and its
    window's columns stay as they were.
    """

    slots: Annotated[Slots, Field("slots")]
    _rows: Annotated[list[int], Field("rows")]
    _position: Annotated[int, Field("position")]
    _reached: Annotated[dict[str, int], Field("reached")]
    _boxes: Annotated[KeyBoxes, UNSAVED]
    _numbers: Annotated[list[int], UNSAVED]
    """Of each slot's box. Slots move, and these do not."""
    _measures: Annotated[dict[int, tuple[float, int]], UNSAVED]
    """The concern and the bytes of the boxes that have done nothing since those were taken, by number."""

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        most = keys_within(params, self.pattern.bytes_a_key) if hasattr(params, "key_memory") else MOST_BOXES
        self.slots = Slots(self.key_fields, min(most, MOST_BOXES))
        self._rows, self._position, self._reached = [], 0, dict.fromkeys(self.streams, 0)
        self._boxes, self._numbers, self._measures = KeyBoxes(self.pattern, can_move=False), [], {}
        self._unused, self.wants_heartbeats = counting(), as_role(self.pattern, HearsHeartbeats).wants_heartbeats
        self._takes_reports = any(it.kind in (Kind.ITEMSETS, Kind.RULES) for it in site.inputs.values())

    @property
    def boxes(self) -> Annotated[list[Box[Any]], Field("boxes", make=lambda self: self._boxes.opened())]:
        return self._boxes.gathered(self._numbers)

    @boxes.setter
    def boxes(self, boxes: list[Box[Any]]) -> None:
        self._boxes.adopt(boxes)
        self._numbers, self._unused = list(range(len(boxes))), counting(len(boxes))

    @after_restore
    def _check(self) -> None:
        insist(len(self._numbers) == len(self._rows) == len(self.slots), "boxes")
        insist(self._reached.keys() == self.streams.keys(), "reached")

    def open(self) -> None:
        super().open()
        self.slots.load()
        box = self._boxes.opened()
        self._boxes = KeyBoxes(self.pattern, can_move=box.can_move() and not (self.is_whole or self._takes_reports))
        box.close(Ending.DONE)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._boxes.retune(self.pattern, self._numbers)

    def deal(self, arrived: Batches) -> Iterator[Batches]:
        if not (arrived := self.in_turn(arrived)):
            return
        reports = dict(reports_of(next(iter(arrived.values())), self.slots.names)) if self._takes_reports else None
        turns, done = Turns(arrived, self.slots.values.schema), 0
        keys, evicted = self.slots.values, dict[int, int]()
        for part, slots in self.slots.assign(turns.keys, lambda kept, _: evicted.update(self._keep(kept))):
            if evicted:
                yield from self._finished(evicted, keys, int(part.position[0]))
                evicted.clear()
            keys, new, shares = self.slots.values, len(self.slots) - len(self._rows), {}
            self._numbers += [next(self._unused) for _ in range(new)]
            self._rows += [0] * new
            for slot, own in turns_by_slot(slots):
                self._rows[slot] += len(own)
                shares[slot] = (slot, turns, done + own, reports)
            is_heavy = 1 < len(shares) <= len(part) // _ROWS_FOR_THREADS and pool.cores() > 1
            numbers = {slot: self._numbers[slot] for slot in shares}
            pieces = yield from self._each(_give, shares, numbers, keys, is_heavy=is_heavy)
            done, self._position = done + len(part), max(self._position, part.last_position)
            yield self._output(pieces, keys, turns.keys.position)

    def hear_heartbeat(self, stamp: int) -> Iterator[Batches]:
        floors = {port: self._floor(port) for port in self.streams}
        pieces = yield from self.each(_hear, {slot: (slot, floors, stamp) for slot in range(len(self._numbers))})
        yield self._output(pieces, self.slots.values, None)

    def finish(self) -> Iterator[Batches]:
        return self._finished(dict(enumerate(self._numbers)), self.slots.values, None)

    def close(self, ending: Ending) -> None:
        self._boxes.close(ending)

    def held_from(self, output: str) -> int | None:
        return self._floor(output)

    def state_bytes(self) -> int:
        return super().state_bytes() + self.slots.nbytes + sum(nbytes for _, nbytes in self._measured())

    def views(self) -> list[View]:
        slots = self._worst()[:MOST_KEYS]
        if not (numbers := [self._numbers[it] for it in slots]):
            return []
        results = self._boxes.ask(methodcaller("summary"), numbers)
        columns = [self.slots.labels(slots), [self._rows[it] for it in slots], results]
        rows = pa.record_batch(columns, names=[", ".join(self.slots.names), "rows", "result"])
        viewed = self._boxes.ask(methodcaller("views"), numbers[:_MOST_VIEWED])
        keys = self.slots.values.take(slots[:_MOST_VIEWED]).to_pylist()
        own = [{it.title: _of_key(it, key) for it in each} for each, key in zip(viewed, keys, strict=True)]
        return [
            ByKey(title, rows, tuple(it.get(title, Table(title, pa.table({}))) for it in own), len(self._numbers))
            for title in dict.fromkeys(title for views in own for title in views)
        ] or [ByKey("Keys", rows, (), len(self._numbers))]

    def summary(self) -> str:
        keys = self.count_of_keys(len(self._numbers))
        if not len(first := self._worst()[:1]):
            return keys
        (result,) = self._boxes.ask(methodcaller("summary"), [self._numbers[first[0]]])
        return f"{keys}; for {self.slots.labels(first)[0]}: {result}"

    def each(self, work: Work[Any], arguments: Mapping[int, Any]) -> Generator[Batches, None, list[Any]]:
        """For the boxes of these slots."""
        return self._each(work, arguments, {slot: self._numbers[slot] for slot in arguments}, self.slots.values)

    def _each(
        self,
        work: Work[Any],
        arguments: Mapping[int, Any],
        numbers: Mapping[int, int],
        keys: pa.RecordBatch,
        *,
        is_last: bool = False,
        is_heavy: bool = False,
    ) -> Generator[Batches, None, list[Any]]:
        """What a box says meanwhile, in a note or an error, is said with its key."""
        by_number = {numbers[slot]: it for slot, it in arguments.items()}
        steps = self._boxes.each(work, by_number, is_last=is_last, is_heavy=is_heavy)
        try:
            while True:
                for _ in range(_PIECES_A_STEP):
                    next(steps)
                yield {}
        except StopIteration as stop:
            found = stop.value
        for slot, (number, done) in zip(arguments, found.items(), strict=False):
            self._measures.pop(number, None)
            if done.error:
                raise BoxError(f"for {_spelt(keys, slot)}: {done.error[0]}", done.error[1])
            self.notes |= {topic: f"For {_spelt(keys, slot)}: {it}" for topic, it in done.notes.items()}
        return [it.result for it in found.values()]

    def _floor(self, output: str) -> int:
        return max(self._reached[output], 0 if self.is_whole else self._position)

    def _measured(self) -> list[tuple[float, int]]:
        stale = [it for it in self._numbers if it not in self._measures]
        self._measures.update(zip(stale, self._boxes.ask(_measure, stale), strict=True))
        return [self._measures[it] for it in self._numbers]

    def _worst(self) -> Ints:
        return np.lexsort(-np.array([self._rows, [concern for concern, _ in self._measured()]]))

    def _keep(self, kept: Ints) -> dict[int, int]:
        """Returns the numbers of the boxes that are evicted, by the slots that they had."""
        if len(kept) >= len(self._numbers):
            return {}
        if self.is_whole:
            cure = "raise key_memory" if self.slots.most < MOST_BOXES else "that is the most for this box"
            raise BoxError(f"there is room for only {count(self.slots.most, 'key')}; {cure}", "key_memory")
        gone = {slot: self._numbers[slot] for slot in np.setdiff1d(np.arange(len(self._numbers)), kept).tolist()}
        self._numbers, self._rows = [self._numbers[it] for it in kept], [self._rows[it] for it in kept]
        self.notes |= self.slots.note()
        return gone

    def _finished(self, numbers: dict[int, int], keys: pa.RecordBatch, at: int | None) -> Iterator[Batches]:
        """`at` is the position of the row that has evicted them, if the input has not ended."""
        floors, is_evicted = {port: max(self._floor(port), at or 0) for port in self.streams}, at is not None
        arguments = {slot: (slot, floors, self.is_cut_short or is_evicted) for slot in numbers}
        pieces = yield from self._each(_finish, arguments, numbers, keys, is_last=is_evicted)
        yield self._output(pieces, keys, None)

    def _output(self, pieces: list[Pieces], keys: pa.RecordBatch, positions: Ints | None) -> Batches:
        by_port, output = defaultdict[str, list[Piece]](list), {}
        for port, piece in (it for own in pieces for it in own):
            by_port[port].append(piece)
        for port, own in by_port.items():
            batch, slots = merged(own, positions)
            output[port] = replace(batch, rows=beside_keys(batch.rows, keys.take(slots), self.streams[port]))
            self._reached[port] = max(self._reached[port], batch.last_position)
        return output


def _give(box: Any, share: tuple[int, Turns, Ints, dict[int, Batch] | None]) -> Generator[None, None, Pieces]:
    (slot, turns, own, reports), pieces = share, Pieces()
    if reports is None:
        cut = turns.cut(own, box.releases(whole := turns.rows(own)))
        parts = [(it, whole if len(cut) == 1 else turns.rows(it)) for it in cut]
    else:
        parts = [(np.array([it]), dict.fromkeys(turns.ports, reports[it])) for it in own.tolist() if it in reports]
    for part, rows in parts:
        for made in each_piece(box.process(rows)):
            pieces += [(port, Piece.of(slot, it, part, turns.keys.position[part])) for port, it in made.items()]
            yield
    return pieces


def _hear(box: Any, heard: tuple[int, dict[str, int], int]) -> Generator[None, None, Pieces]:
    slot, floors, stamp = heard
    return _unprompted(as_role(box, HearsHeartbeats).hear_heartbeat(stamp), slot, floors)


def _finish(box: Any, end: tuple[int, dict[str, int], bool]) -> Generator[None, None, Pieces]:
    slot, floors, is_cut_short = end
    as_role(box, NoticesRemoval).is_cut_short = is_cut_short
    return _unprompted(box.finish(), slot, floors)


def _unprompted(output: Output, slot: int, floors: dict[str, int]) -> Generator[None, None, Pieces]:
    """For what no row has brought about."""
    pieces = Pieces()
    for made in each_piece(output or iter(())):
        for port, batch in made.items():
            ends = (np.maximum(it, floors[port]) for it in (batch.position, batch.windows[:, 1]))
            pieces.append((port, Piece(slot, batch, *ends)))
        yield
    return pieces


def _of_key(view: Any, key: dict[str, Any]) -> View:
    behind = getattr(view, "behind", None)
    return view if behind is None else replace(view, behind=replace(behind, key=key))


def _measure(box: Any) -> tuple[float, int]:
    return box.concern(), box.state_bytes()


def _spelt(keys: pa.RecordBatch, slot: int) -> str:
    (values,) = keys[slot : slot + 1].to_pylist()
    return ", ".join(f"{name} {'(none)' if it is None else it}" for name, it in values.items())
