"""The join box."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing, size
from workbench.core.base.kernels import Ints, Ints2, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful, within
from workbench.core.box.box import Batches, Box, Ending, Order, Port, Site, total_bytes
from workbench.core.box.params import Params, param, quiet_param, sort_param, window_param
from workbench.core.box.roles import ITS_TIME, KeepsOrder, NeedsEveryRow, NoticesRemoval, NumbersRows, ReadsColumns
from workbench.core.rows import hashes
from workbench.core.rows.batch import NOT_VERTICAL, Batch, Kind, Stream, numbered
from workbench.core.rows.columns import BEFORE_ALL_TIME, followed_by, table_stream
from workbench.core.rows.keys import Keys
from workbench.core.rows.lateness import WEEK, Leaps
from workbench.core.rows.tail import RowTail, Tail
from workbench.core.rows.timeline import require_time, time_column, time_type, times_of
from workbench.core.rows.windows import AUTO, MAX_WINDOW, Extent, span_of
from workbench.streams.combine import pairs
from workbench.streams.combine.matching import KeyGuess, key_columns, key_guess_param
from workbench.streams.combine.partnered import PartneredRows
from workbench.streams.combine.whole_join import MAX_BYTES, JoinInput, WholeJoin

_USUAL_WINDOW = 1000
_PORTS = ("left", "right")


class JoinParams(Params):
    key: list[str] | None = param(None, "The columns to match on.", null="guess", role="column")
    right_key: list[str] | None = param(None, "Their names on the right.", null="the same", role="offered")
    window: Extent = window_param(
        AUTO,
        "How far back a row looks for partners on the other side. By default that is all of an input that ends, or "
        "1,000 rows if both are live or endless.",
        null="",
    )
    match: Literal["all", "latest"] = param(
        "all", "Every pair in the window, or each left row with the newest right row that came no later."
    )
    order: Literal["row", "time", "arrival"] | None = param(
        None, "How the two sides take turns: by row number, by time, or as they come.", null="what suits the inputs"
    )
    wait_for_quiet: bool = quiet_param()
    key_guess: KeyGuess = key_guess_param()
    sort_by_time: bool = sort_param()


@stateful("join side")
class _JoinSide:
    """The rows of one input that can still find a partner."""

    rows: Annotated[RowTail, Field("rows")]
    codes: Annotated[Tail, Field("codes")]
    times: Annotated[Tail, Field("times")]
    """Kept if both inputs have times."""
    readings: Annotated[Tail, Field("readings")]
    """The side's clock at each row, kept if the window is a time."""
    latest: Annotated[int, Field("latest", least=BEFORE_ALL_TIME)]
    chain: Annotated[Tail, UNSAVED]
    """For each row, the one before it with the same key."""

    def __init__(self, stream: Stream, key: list[str], columns: list[str]) -> None:
        self.key, self.columns, self.time = key, columns, time_column(stream)
        self.rows = RowTail(pa.schema([stream.schema.field(name) for name in columns]))
        self.codes, self.chain, self.times, self.readings = (Tail(np.int64) for _ in range(4))
        self.latest = BEFORE_ALL_TIME

    @property
    def nbytes(self) -> int:
        return total_bytes(self.rows, self.codes, self.chain, self.times, self.readings)

    def forget(self, before: int) -> None:
        for tail in (self.rows, self.codes, self.chain, self.times, self.readings):
            tail.forget(before)


@stateful("join", version=3, upgrade=lambda fields, _: {"whole": None, "partnered": None} | fields)
class Join(ReadsColumns, KeepsOrder, NeedsEveryRow, NoticesRemoval, NumbersRows, Box[JoinParams]):
    """Pairs the rows of two streams that have the same key.

    With no `window`, an input that ends is read first, and each row of the other is paired with all its partners there.
    Otherwise each row is paired, as it comes, with those among the last `window` rows of the other side, or with those
    less than a `window` of time from it; in any order but `row`, those pairs are numbered afresh. A row without a
    partner gives nothing. Keys are compared as text, and a missing one matches nothing. The output has the left's
    columns, and then the right's other than the key, with `_right` on a clash.
    """

    name = "join"
    family = "Combine"
    icon = "set-center-right"
    params_model = JoinParams
    inputs = (Port("left", "A stream.", NOT_VERTICAL), Port("right", "Another.", NOT_VERTICAL))
    outputs = (Port("pairs", "The columns of both.", (Kind.ROWS, Kind.BASKETS)),)
    whole_ports = _PORTS

    _keys: Annotated[Keys, Field("keys")]
    _sides: Annotated[tuple[_JoinSide, _JoinSide], Field("sides")]
    _pairs: Annotated[int, Field("pairs")]
    _late: Annotated[int, Field("late")]
    _whole: Annotated[WholeJoin | None, Field("whole")]
    _partnered: Annotated[tuple[PartneredRows, PartneredRows] | None, Field("partnered")]
    """None if the run began before they were counted."""
    _leaps: Annotated[dict[int, Leaps], UNSAVED]
    """For each live side with a window of time, which a lone time far ahead would empty for good."""
    _newest: Annotated[Ints2, UNSAVED]
    """For each key, its newest row on each side."""
    _room: Annotated[int, UNSAVED]
    """Keys without rows are evicted once there are this many keys in all."""

    def __init__(self, params: JoinParams, site: Site) -> None:
        super().__init__(params, site)
        left, right = (site.inputs[port] for port in _PORTS)
        self.choices["right_key"] = right.schema.names
        # Only a join of every pair of a whole input can tell that a key needed the details that were left out.
        is_checked = (
            params.window == AUTO and params.match == "all" and not (left.is_open_ended and right.is_open_ended)
        )
        self._key = key, right_key, left_out, _ = key_columns(
            left,
            right,
            params.key,
            params.right_key,
            "right_key",
            params.key_guess,
            ("dates", "details") if is_checked else ("dates",),
        )
        self._window = _USUAL_WINDOW if params.window == AUTO else params.window
        self._span = span_of(self._window)
        is_timed = (self._span or self._common_time(None) is not None) and not (left.by_arrival or right.by_arrival)
        by = params.order or ("time" if is_timed and not site.has_one_source else site.usual_order())
        self.guesses |= {"key": str(self._key), "order": by}
        self._time = self._common_time("window" if self._span else "order" if by == "time" else None)
        others = [column for column in right.schema if column.name not in right_key]
        self._sides = (_JoinSide(left, key, left.schema.names), _JoinSide(right, right_key, [c.name for c in others]))
        times = {port: side.time for port, side in zip(_PORTS, self._sides, strict=True)}
        self.order = Order(by, _PORTS[::-1] if params.match == "latest" else _PORTS, times)
        self.renumbers, self._has_one_clock = by != "row", by == "time" or site.has_one_source
        self._schema = followed_by(list(left.schema), others, "_right")
        time = [] if self._time is None else [ITS_TIME]
        self.columns_read = {"left": [*key, *time], "right": [*right_key, *time]}
        self.columns_passed = {
            ("pairs", "left"): [*left.schema.names, *[None] * len(others)],
            ("pairs", "right"): [column.name for column in others],
        }
        joined = table_stream(self._schema, None, max(left.draws, right.draws))
        self.streams["pairs"] = replace(joined, bookkeeping=left.bookkeeping, hidden_time=self._time)
        self._keys, self._room = Keys(nulls_match=False), 1000
        self._newest = np.empty((0, 2), np.int64)
        self._pairs = self._late = 0
        far = max(WEEK, 100 * self._span)
        self._leaps = {at: Leaps(far, 2) for at, side in enumerate((left, right)) if side.live and self._span}
        self._whole, self._partnered = None, (PartneredRows(), PartneredRows())
        if params.window == AUTO and not right.is_open_ended:
            self._join_whole(1, by, left_out)
        elif params.window == AUTO and not left.is_open_ended and params.match == "all":
            self._join_whole(0, by, left_out)
        else:
            self.guesses |= {"window": f"{_USUAL_WINDOW:,} rows"} if params.window == AUTO else {}
            self.sorted_by = ITS_TIME if by == "time" and params.sort_by_time else None
            if by != "arrival" and not site.has_one_source and (left.live or right.live):
                self.notes["order"] = (
                    "To keep the order, rows wait for the quieter side. For no wait, set order to arrival."
                )

    def _join_whole(self, table: int, by: str, left_out: Sequence[str]) -> None:
        params, site, ambiguity = self.params, self.site, ""
        left, right = (
            JoinInput(site.inputs[port], it.key, it.columns) for port, it in zip(_PORTS, self._sides, strict=True)
        )
        latest: Literal["time", "row", "last"] | None = None
        if params.match == "latest" and (params.order or site.has_one_source or by == "time"):
            latest = "time" if by == "time" or (self._time is not None and not params.order) else "row"
            self.guesses["order"] = latest
        else:
            latest = "last" if params.match == "latest" else None
            del self.guesses["order"]
        if left_out and not latest:
            ambiguity = (
                f"{listing(left.key)} repeats on both sides, and both have {listing(list(left_out))} too; "
                "set key to say whether those must be equal, or set match to latest"
            )
        self._whole = WholeJoin(
            (left, right),
            table,
            self._schema,
            latest=latest,
            is_timed=self._time is not None,
            ambiguity=ambiguity,
        )
        self.guesses["window"] = f"all of {site.inputs[_PORTS[table]].name}"
        self.order = Order("port", (_PORTS[table], _PORTS[1 - table]))
        self.renumbers, self.numbering_port = False, _PORTS[1 - table]

    def column_behind(self, column: str) -> str | None:
        is_left = self.numbering_port == "left" and column in self._sides[0].columns
        return column if is_left else None

    def _common_time(self, needed_by: str | None) -> pa.DataType | None:
        streams = self.site.inputs.values()
        types = [require_time(stream, needed_by) if needed_by else time_type(stream) for stream in streams]
        if not needed_by and len({stream.by_arrival for stream in streams}) > 1:
            return None
        if len({each and bool(each.tz) for each in types}) == 1:
            return types[0]
        if needed_by:
            raise BoxError("only one side's times have a zone; set timezone on both sources", needed_by)
        return None

    def open(self) -> None:
        load_kernels(hashes.__name__ if self._whole else pairs.__name__)

    def close(self, ending: Ending) -> None:
        if self._whole:
            self._whole.clear()

    @after_restore
    def _relink(self) -> None:
        self._newest = np.full((len(self._keys), 2), -1)
        for at, side in enumerate(self._sides):
            codes, first, stop = side.codes.kept(), side.codes.first, side.codes.stop
            insist(within(codes, -1, len(self._keys)), "codes")
            insist(side.rows.first <= first and side.rows.stop == stop, "rows")
            for name, tail, is_kept in (("times", side.times, self._time), ("readings", side.readings, self._span)):
                insist((tail.first, tail.stop) == ((first, stop) if is_kept else (0, 0)), name)
            reached = self._whole.taken[at] if self._whole and self.site.inputs[_PORTS[at]].is_open_ended else first
            insist(not self._partnered or 8 * self._partnered[at].forgotten <= reached, "partnered")
            if at in self._leaps:
                self._leaps[at].floor = side.latest
                self._leaps[at].believed(side.times.kept()[-1:])
            side.chain = Tail(np.int64, first=first)
            side.chain.append(pairs.link(np.full(len(codes), at), codes, self._newest, np.full(2, first))[1])

    def process(self, arrived: Batches) -> Iterator[Batches]:
        batches = {_PORTS.index(port): arrived[port] for port in self.order.ports if len(arrived.get(port, ()))}
        for side, batch in batches.items():
            self._key.check_spelling(side, batch.rows)
        if self._whole:
            for side, batch in batches.items():
                yield from map(self._counted, self._whole.add(side, batch))
                if self._partnered and self.site.inputs[_PORTS[side]].is_open_ended:
                    self._partnered[side].forget(self._whole.taken[side])
        if self._whole or not batches:
            return
        position = np.concatenate([batch.position for batch in batches.values()])
        turn = np.argsort(position, kind="stable")
        sides = np.repeat(list(batches), list(map(len, batches.values())))[turn]
        numbers, heads, floors = self._take(batches, sides, turn)
        if self.params.match == "latest":
            heads[sides == 1] = -1
        chains = (self._sides[0].chain.kept(), self._sides[1].chain.kept())
        origins, done = np.array([side.chain.first for side in self._sides]), 0
        most_each = 1 if self.params.match == "latest" else 2**62
        while done < len(sides):
            rows, others, done = pairs.partners(sides, heads, floors, chains, origins, done, most_each)
            ends = np.where(sides[rows] == 0, (numbers[rows], others), (others, numbers[rows]))
            yield {"pairs": self._joined(ends, position[turn[rows]])}
        self._forget()

    def finish(self) -> Iterator[Batches]:
        yield from map(self._counted, self._whole.finish() if self._whole else ())
        params, has_ended = self.params, not any(it.is_open_ended for it in self.site.inputs.values())
        is_guessed = not (params.key or params.right_key) and params.key_guess == "likely"
        is_in_doubt = is_guessed and (self._whole or self._key.texts) and has_ended and not self.is_cut_short
        if is_in_doubt and all(self._taken) and not self._pairs:
            raise self._key.found_nothing()

    @property
    def _taken(self) -> tuple[int, int]:
        return self._whole.taken if self._whole else (self._sides[0].codes.stop, self._sides[1].codes.stop)

    def held_from(self, output: str) -> int | None:
        if self._whole:
            return self._whole.held_from
        return self._pairs + 1 if self.renumbers else None

    def state_bytes(self) -> int:
        return self._whole.nbytes if self._whole else total_bytes(*self._sides, self._keys, self._newest)

    def summary(self) -> str:
        left, right = self._taken
        rows = f"{count(left, 'row')} on the left and {right:,} on the right"
        made = f"made {count(self._pairs, 'pair')} by {self._key}, of {rows}"
        if self._partnered is None:
            return made
        alone = left - self._partnered[0].count, right - self._partnered[1].count
        return f"{made}; {alone[0]:,} on the left and {alone[1]:,} on the right have no partner" if any(alone) else made

    def _mark(self, ends: Sequence[Ints]) -> None:
        for partnered, numbers in zip(self._partnered or (), ends, strict=False):
            partnered.mark(numbers)

    def _counted(self, made: Batch | None) -> Batches:
        self._pairs += len(made or ())
        while self._whole and self._whole.paired:
            self._mark(self._whole.paired.pop())
        return {"pairs": made} if made else {}

    def _take(self, batches: dict[int, Batch], sides: Ints, turn: Ints) -> tuple[Ints, Ints, Ints]:
        """Keep the rows. Returns each row's number on its side, and its newest and oldest possible partners."""
        codes = np.concatenate([self._keys.encode(b.rows, self._sides[at].key) for at, b in batches.items()])[turn]
        if len(self._keys) > len(self._newest):
            self._newest = np.pad(
                self._newest, ((0, 2 * len(self._keys) - len(self._newest)), (0, 0)), constant_values=-1
            )
        counts = np.array([side.codes.stop for side in self._sides])
        numbers, chain, heads, floors = pairs.link(sides, codes, self._newest, counts)
        for at, batch in batches.items():
            side = self._sides[at]
            side.rows.append(batch.rows.select(side.columns))
            side.codes.append(codes[sides == at])
            side.chain.append(chain[sides == at])
        if self._time is not None:
            times = np.concatenate([times_of(batch, self._sides[at].time) for at, batch in batches.items()])[turn]
            for at in batches:
                self._sides[at].times.append(times[sides == at])
            if self._span:
                return numbers, heads, self._floors(sides, times)
        assert isinstance(self._window, int)
        return numbers, heads, np.maximum(floors - self._window, 0)

    def _floors(self, sides: Ints, times: Ints) -> Ints:
        """A row is kept until the other side's clock is a window past its own."""
        readings, floors = np.empty_like(times), np.empty_like(times)
        for at, leaps in self._leaps.items():
            times[sides == at] = leaps.believed(times[sides == at])
        for at, side in enumerate(self._sides):
            moves = np.where((sides == at) | self._has_one_clock, times, BEFORE_ALL_TIME)
            clock = np.maximum.accumulate(np.maximum(moves, side.latest))
            side.latest, readings[sides == at] = int(clock[-1]), clock[sides == at]
            side.readings.append(readings[sides == at])
        for at, other in enumerate(reversed(self._sides)):
            floors[sides == at] = _first_after(other, readings[sides == at] - self._span)
        self._late += int((times < readings).sum())
        if self._late:
            fault = "came late, or had no time or one far ahead" if self._leaps else "came late or had no time"
            self.notes["late"] = (
                f"{count(self._late, 'row')} {fault}, and may have missed partners. "
                "To wait for late rows, put a reorder box first."
            )
        return floors

    def _joined(self, ends: Ints2, position: Ints) -> Batch:
        time = None
        if self._time is not None:
            left, right = (s.times.kept()[at - s.times.first] for s, at in zip(self._sides, ends, strict=True))
            time = np.maximum(left, right)
            if self._span:
                is_near = (time - self._span < np.minimum(left, right)) & (time != BEFORE_ALL_TIME)
                ends, position, time = ends[:, is_near], position[is_near], time[is_near]
        self._mark(list(ends))
        parts = list(zip(self._sides, ends, strict=True))
        columns = [column for side, at in parts if side.columns for column in side.rows.take(at).columns]
        rows, self._pairs = pa.record_batch(columns, schema=self._schema), self._pairs + len(position)
        batch = numbered(rows, self._pairs - len(rows)) if self.renumbers else Batch(rows, position)
        return replace(batch, time=time)

    def _forget(self) -> None:
        for side, other in (self._sides, self._sides[::-1]):
            if isinstance(self._window, int):
                side.forget(side.codes.stop - self._window)
            else:
                side.forget(int(_first_after(side, np.array([other.latest - self._span]))[0]))
            if side.codes.stop - side.codes.first > MAX_WINDOW or side.nbytes > MAX_BYTES:
                most = f"{MAX_WINDOW:,} rows or {size(MAX_BYTES)}"
                raise BoxError(f"it would have to keep over {most} of one side; set a smaller window", "window")
        for partnered, side in zip(self._partnered or (), self._sides, strict=False):
            partnered.forget(side.codes.first)
        if len(self._keys) > self._room:
            kept = np.zeros(len(self._keys) + 1, np.bool_)
            for side in self._sides:
                kept[side.codes.kept()] = True
            codes, self._newest = self._keys.keep(kept[:-1]), self._newest[np.flatnonzero(kept[:-1])]
            for side in self._sides:
                side.codes.kept()[:] = codes[side.codes.kept()]
            self._room = max(1000, 2 * len(self._keys), sum(len(side.codes.kept()) for side in self._sides) // 4)


def _first_after(side: _JoinSide, readings: Ints) -> Ints:
    return side.readings.first + np.searchsorted(side.readings.kept(), readings, "right")
