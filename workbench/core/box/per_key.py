"""`by` for any model box, by keeping a box for each key. It suits hundreds of keys, or a few thousand."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Ending, Output, Site, each_piece
from workbench.core.box.by import key_fields, keys_within
from workbench.core.box.params import Params
from workbench.core.box.roles import (
    AnswersOnce,
    HearsHeartbeats,
    NoticesRemoval,
    ReadsColumns,
    ReadsUpstream,
    Sheddable,
    Shuffles,
    as_role,
)
from workbench.core.box.turns import Piece, Turns, merged, reports_of, turns_by_slot
from workbench.core.box.views import MOST_KEYS, ByKey, Table, View
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import followed_by
from workbench.core.rows.slots import Slots

MOST_BOXES = 10_000
NO_POSITIONS: Ints = np.empty(0, np.int64)

_MOST_VIEWED, _PIECES_A_STEP = 20, 8
_NAME_COLUMNS = ("ignore", "carry")

_TYPES: dict[object, type[Box[Any]]] = {}

Pieces = dict[str, list[Piece]]


class GoesByKey:
    """A role. If the box has keys, a `PerKey` runs in its place, and has one such box for each."""

    bytes_a_key = 1_000_000
    """What one is reckoned to take. Its real size depends on batches, and so may not decide what is evicted."""

    @classmethod
    def keys_for(cls, params: Any, site: Site) -> Sequence[str]:
        return params.by or ()

    @classmethod
    def keyed_type(cls, params: Any, site: Site) -> type[Box[Any]]:
        return standing_for(PerKey, cls)

    def releases(self, arrived: Batches) -> Ints:
        """The positions of all the rows that might make it give something of an earlier position. More do no harm."""
        return NO_POSITIONS

    def concern(self) -> float:
        """Keys are listed by this, the highest first, and then by their rows."""
        return 0.0


class KeysBox(GoesByKey, Box[Any]):
    """For annotations."""


def type_to_build(kind: type[Box[Any]], params: Params, site: Site) -> type[Box[Any]]:
    return kind.keyed_type(params, site) if issubclass(kind, GoesByKey) and kind.keys_for(params, site) else kind


def standing_for(base: type[Box[Any]], kind: Any) -> type[Box[Any]]:
    shown = ("__doc__", "name", "family", "icon", "params_model", "inputs", "outputs", "sampled_port", "sensitivity")
    attributes = {it: getattr(kind, it) for it in shown if hasattr(kind, it)} | {"kind": kind}
    return _TYPES.setdefault((base, kind), type(kind.__name__, (base,), attributes))


@stateful("box for each key")
class PerKey(ReadsColumns, HearsHeartbeats, Sheddable, Shuffles, AnswersOnce, NoticesRemoval, Box[Any]):
    """Each key's box gets the key's rows at their own positions, without the key columns, which outputs get back.

    An output takes the position of the row that brought it about, so a quiet key holds up no other. Its `row` and its
    window's columns stay as they were. A box that is evicted is finished first.
    """

    kind: ClassVar[Any]

    slots: Annotated[Slots, Field("slots")]
    boxes: Annotated[list[KeysBox], Field("boxes", make=lambda self: self._opened())]
    _rows: Annotated[list[int], Field("rows")]
    _position: Annotated[int, Field("position")]
    _reached: Annotated[dict[str, int], Field("reached")]

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        names = self.kind.keys_for(params, site)
        if "by" in type(params).model_fields and not getattr(params, "by", None):
            self.guesses["by"] = ", ".join(names)
        dealt = self.dealt_inputs()
        for stream in (it for it in dealt.values() if it.kind is Kind.VERTICAL):
            raise BoxError(f"by needs columns, but {stream.name} is vertical", "by")
        for name in set(names) & {*(getattr(params, "columns", None) or ()), getattr(params, "target", None)}:
            raise BoxError(f'column "{name}" cannot both be modelled and tell the models apart', "by")
        fields = key_fields(list(dealt.values()), names)
        self._own_site = self.own_site({port: _without(it, names) for port, it in dealt.items()})
        lists = {it: given for it in _NAME_COLUMNS if isinstance(given := getattr(self.own_params(), it, None), list)}
        lists = {it: [name for name in given if name not in names] for it, given in lists.items()}
        self._own_params = self.own_params().model_copy(update=lists)
        self.pattern = box = self.kind(self._own_params, self._own_site)
        """Like each key's box, but never opened."""
        if as_role(box, ReadsUpstream).extra_inputs:
            raise BoxError("it cannot score itemsets by key; filter one key's baskets before the miner", "by")
        most = keys_within(params, box.bytes_a_key) if hasattr(params, "key_memory") else MOST_BOXES
        self.slots = Slots(fields, min(most, MOST_BOXES))
        self.streams = {port: with_keys(stream, fields) for port, stream in box.streams.items()}
        self.order, self.choices, self.notes = box.order, box.choices, dict(box.notes)
        self.guesses |= box.guesses
        self.shuffled_port, self.is_whole = as_role(box, Shuffles).shuffled_port, as_role(box, AnswersOnce).is_whole
        if (own := self._own_site.inputs).keys() == site.inputs.keys():
            role = as_role(box, ReadsColumns)
            self.columns_read = {port: [*names, *its] for port, its in role.columns_read.items()}
            self.columns_passed = {(it, port): own[port].schema.names for it in role.passing_outputs for port in own}
        self.wants_heartbeats = as_role(box, HearsHeartbeats).wants_heartbeats
        self.boxes, self._rows, self._position, self._reached = [], [], 0, dict.fromkeys(self.streams, 0)

    @after_restore
    def _check(self) -> None:
        insist(len(self.boxes) == len(self._rows) == len(self.slots), "boxes")
        insist(self._reached.keys() == self.streams.keys(), "reached")

    def dealt_inputs(self) -> dict[str, Stream]:
        """The inputs whose rows go to the boxes of their keys."""
        return dict(self.site.inputs)

    def own_site(self, dealt: dict[str, Stream]) -> Site:
        return replace(self.site, inputs=dealt)

    def own_params(self) -> Any:
        return self.params

    def open(self) -> None:
        self.slots.load()
        self._opened().close(Ending.DONE)  # to load its kernels

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._own_params, self._own_site, self.pattern = fresh._own_params, fresh._own_site, fresh.pattern
        for box in self.boxes:
            box.retune(self.kind(self._own_params, self._own_site))

    def process(self, arrived: Batches) -> Iterator[Batches]:
        ports = dict.fromkeys((*self.pattern.order.ports, *self._own_site.inputs))
        arrived = {port: arrived[port] for port in ports if len(arrived.get(port, ()))}
        if not arrived:
            return
        first = next(iter(arrived.values()))
        reports = dict(reports_of(first, self.slots.names)) if self._takes_reports else None
        turns, done = Turns({port: it.part(0) for port, it in arrived.items()}, self.slots.values.schema), 0
        keys, evicted = self.slots.values, list[tuple[int, KeysBox]]()
        for part, slots in self.slots.assign(turns.keys, lambda kept, _: evicted.extend(self._keep(kept))):
            if evicted:
                yield from self._finished(evicted, keys, int(part.position[0]))
                evicted.clear()
            keys, pieces = self.slots.values, defaultdict[str, list[Piece]](list)
            work = (self._give(slot, turns, done + own, reports, pieces) for slot, own in turns_by_slot(slots))
            yield from islice(chain.from_iterable(work), _PIECES_A_STEP, None, _PIECES_A_STEP)
            done, self._position = done + len(part), max(self._position, part.last_position)
            yield self._output(pieces, keys, turns.keys.position)

    def hear_heartbeat(self, stamp: int) -> Iterator[Batches]:
        pieces: Pieces = defaultdict(list)
        for slot, box in enumerate(self.boxes):
            if output := as_role(box, HearsHeartbeats).hear_heartbeat(stamp):
                with self.speaking_for(box, self.slots.values, slot):
                    yield from self._collect(output, slot, 0, pieces)
        yield self._output(pieces, self.slots.values, None)

    def finish(self) -> Iterator[Batches]:
        return self._finished(list(enumerate(self.boxes)), self.slots.values, None)

    def close(self, ending: Ending) -> None:
        for box in self.boxes:
            box.close(ending)

    def held_from(self, output: str) -> int | None:
        return max(self._reached[output], 0 if self.is_whole else self._position)

    def state_bytes(self) -> int:
        return self.slots.nbytes + sum(box.state_bytes() for box in self.boxes)

    def views(self) -> list[View]:
        slots = self._worst()[:MOST_KEYS]
        boxes = [self.boxes[slot] for slot in slots]
        columns = [self.slots.labels(slots), [self._rows[it] for it in slots], [it.summary() for it in boxes]]
        schema = pa.schema([(", ".join(self.slots.names), pa.string()), ("rows", pa.int64()), ("result", pa.string())])
        rows = pa.record_batch(columns, schema=schema)
        own = [{it.title: it for it in box.views()} for box in boxes[:_MOST_VIEWED]]
        titles = dict.fromkeys(title for views in own for title in views)
        return [
            ByKey(title, rows, tuple(it.get(title, Table(title, pa.table({}))) for it in own), len(self.boxes))
            for title in titles
        ] or [ByKey("Keys", rows, (), len(self.boxes))]

    def summary(self) -> str:
        keys = f"{count(len(self.boxes), 'key')} of {', '.join(self.slots.names)}"
        if not len(first := self._worst()[:1]):
            return keys
        return f"{keys}; for {self.slots.labels(first)[0]}: {self.boxes[first[0]].summary()}"

    @property
    def _takes_reports(self) -> bool:
        return any(it.kind in (Kind.ITEMSETS, Kind.RULES) for it in self.site.inputs.values())

    def _worst(self) -> Ints:
        return np.lexsort(-np.array([self._rows, [box.concern() for box in self.boxes]]))

    def _opened(self) -> KeysBox:
        box: KeysBox = self.kind(self._own_params, self._own_site)
        box.open()
        return box

    def _keep(self, kept: Ints) -> list[tuple[int, KeysBox]]:
        """Returns the boxes that are evicted, with the slots that they had."""
        if len(kept) >= len(self.boxes):
            return []
        if self.is_whole:
            cure = "raise key_memory" if self.slots.most < MOST_BOXES else "that is the most for this box"
            raise BoxError(f"there is room for only {count(self.slots.most, 'key')}; {cure}", "key_memory")
        gone = [(slot, self.boxes[slot]) for slot in np.setdiff1d(np.arange(len(self.boxes)), kept).tolist()]
        self.boxes, self._rows = [self.boxes[it] for it in kept], [self._rows[it] for it in kept]
        self.notes |= self.slots.note()
        return gone

    def _give(
        self, slot: int, turns: Turns, own: Ints, reports: dict[int, Batch] | None, pieces: Pieces
    ) -> Iterator[Batches]:
        if slot == len(self.boxes):
            self.boxes.append(self._opened())
            self._rows.append(0)
        box, port = self.boxes[slot], next(iter(self._own_site.inputs))
        self._rows[slot] += len(own)
        with self.speaking_for(box, self.slots.values, slot):
            if reports is not None:
                parts = [(np.array([turn]), {port: reports[turn]}) for turn in own.tolist() if turn in reports]
            else:
                cut = turns.cut(own, box.releases(whole := turns.rows(own)))
                parts = [(it, whole if len(cut) == 1 else turns.rows(it)) for it in cut]
            for part, rows in parts:
                for made in each_piece(box.process(rows)):
                    for output, batch in made.items():
                        pieces[output].append(Piece.of(slot, batch, part, turns.keys.position[part]))
                    yield {}

    def _finished(self, boxes: list[tuple[int, KeysBox]], keys: pa.RecordBatch, at: int | None) -> Iterator[Batches]:
        """`at` is the position of the row that has evicted them, if the input has not ended."""
        pieces: Pieces = defaultdict(list)
        for slot, box in boxes:
            as_role(box, NoticesRemoval).is_cut_short = self.is_cut_short or at is not None
            with self.speaking_for(box, keys, slot):
                yield from self._collect(box.finish(), slot, at or 0, pieces)
            if at is not None:
                box.close(Ending.DONE)
        yield self._output(pieces, keys, None)

    def _collect(self, output: Output, slot: int, at: int, pieces: Pieces) -> Iterator[Batches]:
        """For what no row has brought about."""
        for made in each_piece(output):
            for port, batch in made.items():
                floor = max(PerKey.held_from(self, port) or 0, at)
                ends = (np.maximum(it, floor) for it in (batch.position, batch.windows[:, 1]))
                pieces[port].append(Piece(slot, batch, *ends))
            yield {}

    def _output(self, pieces: Pieces, keys: pa.RecordBatch, positions: Ints | None) -> Batches:
        output = {}
        for port, own in pieces.items():
            batch, slots = merged(own, positions)
            output[port] = replace(batch, rows=beside_keys(batch.rows, keys.take(slots), self.streams[port]))
            self._reached[port] = max(self._reached[port], batch.last_position)
        return output

    @contextmanager
    def speaking_for(self, box: Box[Any], keys: pa.RecordBatch, slot: int) -> Iterator[None]:
        """What the box says meanwhile, in a note or an error, is said with its key."""

        def key() -> str:
            (values,) = keys[slot : slot + 1].to_pylist()
            return ", ".join(f"{name} {'(none)' if it is None else it}" for name, it in values.items())

        before = dict(box.notes)
        try:
            yield
        except BoxError as error:
            raise BoxError(f"for {key()}: {error}", error.field) from None
        self.notes |= {topic: f"For {key()}: {it}" for topic, it in box.notes.items() if before.get(topic) != it}


def with_keys(stream: Stream, keys: Sequence[pa.Field]) -> Stream:
    """The keys come first, or after `row`. One curve of many keys' scores would mean nothing, so none is charted."""
    own, at = list(stream.schema), int(stream.schema.names[:1] == ["row"])
    added = list(followed_by(own, keys))[len(own) :]
    schema, names = pa.schema([*own[:at], *added, *own[at:]]), tuple(it.name for it in added)
    return replace(stream, schema=schema, keys=names, bookkeeping=(*stream.bookkeeping, *names), charted=())


def beside_keys(rows: pa.RecordBatch, keys: pa.RecordBatch, stream: Stream) -> pa.RecordBatch:
    at = stream.schema.get_field_index(stream.keys[0])
    return pa.record_batch([*rows.columns[:at], *keys.columns, *rows.columns[at:]], schema=stream.schema)


def _without(stream: Stream, names: Sequence[str]) -> Stream:
    return replace(
        stream,
        schema=pa.schema([it for it in stream.schema if it.name not in names], stream.schema.metadata),
        bookkeeping=tuple(it for it in stream.bookkeeping if it not in names),
        time=None if stream.time in names else stream.time,
        keys=(),
    )
