"""From an inbox to jobs that parse its bytes, with the layout guessed from the first to come."""

import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED, Field, after_restore, stateful
from workbench.streams.reading.splitting import text
from workbench.streams.reading.splitting.text import NeedsMore
from workbench.streams.reading.tables.layout import Job, Layout, Parsed
from workbench.streams.sources.channel import Channel, ChannelProgress
from workbench.streams.sources.deliveries import Delivery, Share, delivery_of, in_lots
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.learnt import TextFormat, format_of, layout_from
from workbench.streams.sources.loose_json import is_loose
from workbench.streams.sources.options import LiveOptions
from workbench.streams.sources.pieces import HANG_UP, HEARTBEAT, Piece
from workbench.streams.sources.repeats import Distinct, Redeliveries

_QUOTE_PATIENCE = 2.0
"""After this many seconds, a quote that is still open is taken for a mistake."""

_PIPE_PATIENCE, _FEED_PATIENCE = 0.25, 0.005
"""How long to gather rows before guessing from them."""

_MOST_CHANNELS = 10_000
_NO_PIECE = Piece("", b"")


def _with_stamps(fields: dict[str, Any], version: int) -> dict[str, Any]:
    nothing: dict[str, list[Any]] = {"keys": [], "values": []}
    return fields | {
        "parsed": [{"delivery/1": {"parsed": it, "origins": None, "stamps": None}} for it in fields["parsed"]],
        "redeliveries": {"redeliveries/1": dict.fromkeys(("by_serial", "by_topic", "retained"), nothing)},
        "distinct": None,
        "early": [],
        "logged_to": 0,
        "heartbeat": 0,
    }


@stateful("live input", version=2, upgrade=_with_stamps)
class Live:
    """`guess` is called with a channel that has gathered for a moment, and its first piece, unless there is a `layout`.

    `first` names the file that the layout came from. If the inbox `is_pipe`, what cannot be read fails the run;
    otherwise it costs only the rows of its own channel.
    """

    _first: Annotated[str | None, Field("first_file")]
    _unreadable: Annotated[set[str], Field("unreadable")]
    logged_to: Annotated[int, Field("logged_to")]
    """Where the pieces that it has taken end in the log."""
    _heartbeat: Annotated[int, Field("heartbeat")]
    """The stamp of a heartbeat that follows the jobs, or 0."""
    _redeliveries: Annotated[Redeliveries, Field("redeliveries")]
    distinct: Annotated[Distinct | None, Field("distinct")]
    _early: Annotated[list[Piece], UNSAVED]
    """The pieces that the channels have gathered while there is no layout."""

    def __init__(
        self,
        inbox: Inbox,
        options: LiveOptions,
        guess: Callable[[Channel, Piece], Layout],
        parse: Callable[[Job], Parsed],
        notes: dict[str, str],
        layout: Layout | None,
        *,
        first: str | None,
        is_pipe: bool,
    ) -> None:
        self.inbox = inbox
        self.places: dict[Any, Any] = {}
        """Those of the pieces that it has taken. Any that are still in the inbox are in no checkpoint."""
        self.logged_to = self._heartbeat = 0
        self.distinct = Distinct(options.distinct) if options.distinct else None
        self._redeliveries, self._is_winding_down = Redeliveries(), False
        self._options, self._guess, self._parse, self._notes = options, guess, parse, notes
        self._layout, self._first, self._is_pipe = layout, first, is_pipe
        self._is_strict = is_pipe
        """It fails for what it cannot read. A replay must not, or no resume could get past that."""
        self._channels: dict[str, Channel] = {}
        self._unreadable, self._early = set(), []
        self._shares: list[Share] = []
        self._jobs: deque[Callable[[], Delivery]] = deque()
        self._arrived = math.inf
        """When the oldest bytes came that are gathered or in jobs."""
        self._guess_at = math.inf
        self._open_quotes: dict[str, tuple[int, Piece]] = {}
        """The line of each, and the piece that brought it."""
        self._receipts: deque[Callable[[], object]] = deque()

    @property
    def has_ended(self) -> bool:
        return self.inbox.has_ended and self.inbox.age < 0 and not self._jobs and self._guess_at == math.inf

    @property
    def layout(self) -> Layout | None:
        return self._layout

    @property
    def _format(self) -> Annotated[TextFormat | None, Field("format")]:
        return None if self._layout is None else format_of(self._layout)

    @_format.setter
    def _format(self, saved: TextFormat | None) -> None:
        self._layout = None if saved is None else layout_from(saved, self._options)

    @property
    def _origins(self) -> Annotated[dict[str, ChannelProgress], Field("origins")]:
        return {origin: channel.progress(self._layout) for origin, channel in self._channels.items()}

    @_origins.setter
    def _origins(self, saved: dict[str, ChannelProgress]) -> None:
        for origin, progress in saved.items():
            self._add_channel(origin).go_on_from(progress, self._layout)

    @property
    def _saved_early(self) -> Annotated[list[tuple[str, str, int, int]], Field("early")]:
        """The origin, topic, stamp and length of each. Their bytes end those that the channels have gathered."""
        return [(it.origin, it.topic, it.stamp, len(it.data)) for it in self._early]

    @_saved_early.setter
    def _saved_early(self, saved: list[tuple[str, str, int, int]]) -> None:
        left = {origin: it.gathered for origin, it in self._channels.items()} if self._layout is None else {}
        for origin, topic, stamp, length in (it for it in reversed(saved) if it[0] in left):
            cut = max(0, len(left[origin]) - length)
            self._early.append(Piece(origin, left[origin][cut:], topic=topic, stamp=stamp))
            left[origin] = left[origin][:cut]
        self._early = [*(Piece(origin, data) for origin, data in left.items() if data), *reversed(self._early)]

    @property
    def _parsed(self) -> Annotated[list[Delivery], Field("parsed", schema=lambda _: None)]:
        """The jobs are done now, and their results wait in their place."""
        self._parsed = parsed = [job() for job in self._jobs]
        return parsed

    @_parsed.setter
    def _parsed(self, parsed: list[Delivery]) -> None:
        self._jobs = deque(partial(_given, each) for each in parsed)

    @after_restore
    def _restart_waits(self) -> None:
        self._arrived = now = time.perf_counter()
        self._guess_at = now if self._channels and self._layout is None else math.inf
        for origin, channel in self._channels.items():
            if line := channel.open_quote:
                self._open_quotes[origin] = (line, Piece(origin, b"", stamp=time.time_ns() // 1000, arrived=now))

    def schemas(self) -> list[Any]:
        """Those of the rows that wait."""
        return [it.parsed.rows.schema for it in self._parsed]

    def wait(self) -> float:
        """The seconds until there is something to read: negative if there has been, and infinite if unknown."""
        if self._layout is None:
            self._learn_layout()
        now = time.perf_counter()
        if self._open_quotes and self.inbox.age < 0 and not self._jobs:
            self._close_quotes(Piece(HEARTBEAT, b"", stamp=time.time_ns() // 1000, arrived=now))
            self._make_jobs()
            self._arrived = now
        if self._jobs or self._heartbeat:
            return self._arrived - now
        if self.has_ended or (self._receipts and self._layout is not None and self.inbox.age < 0):
            return 0.0
        if self._layout is None and self.inbox.age < 0:
            return max(self._guess_at - now, 1e-6)
        return -self.inbox.age if self._layout is not None else 1e-6

    def next_job(self) -> Callable[[], Delivery] | None:
        """A source that does not push is asked for more only when the flow has dealt with all that it has given."""
        if not self._jobs and not self._heartbeat and self._layout is not None:
            self.give_receipts()
            if not self._is_winding_down:
                self._gather()
        return self._jobs.popleft() if self._jobs else None

    def wind_down(self) -> bool:
        self._is_winding_down |= bool(self._receipts) and self._layout is not None
        return self._is_winding_down and bool(self._receipts)

    def give_receipts(self) -> None:
        while self._receipts and not self._jobs:
            self._receipts.popleft()()

    def take_heartbeat(self) -> int:
        """Call this when all the rows of the last job have been handed on."""
        heartbeat, self._heartbeat = (0, self._heartbeat) if self._jobs else (self._heartbeat, 0)
        return heartbeat

    def _learn_layout(self) -> None:
        if self.inbox.age >= 0 and not any(text.is_enough(channel.gathered) for channel in self._channels.values()):
            self._gather()
            self._guess_at = min(self._guess_at, self._arrived + (_PIPE_PATIENCE if self._is_pipe else _FEED_PATIENCE))
        candidates = {origin: c for origin, c in self._channels.items() if origin not in self._unreadable}
        ripe = {origin: c for origin, c in candidates.items() if c.has_ended or text.is_enough(c.gathered)}
        if not ripe and time.perf_counter() < self._guess_at:
            return
        self._guess_at = math.inf
        for origin, channel in (ripe | candidates).items():
            try:
                self._layout = self._guess(
                    channel, next((it for it in self._early if it.origin == origin and it.data), _NO_PIECE)
                )
            except BoxError as error:
                self._put_off(origin, error)
            else:
                self._notes.pop("unread", None)
                self._pass_on_early()
                return

    def _pass_on_early(self) -> None:
        """Each channel finds its dialect from all that it has, and is then given that again, piece by piece."""
        early, self._early = self._early, []
        ends = {origin: (it.has_ended, it.is_cut) for origin, it in self._channels.items()}
        for channel in self._channels.values():
            self._adopt(channel)
            channel.gathered, channel.has_ended = b"", False
        lasts = {piece.origin: piece for piece in early}
        for piece in early:
            is_last, is_cut = ends[piece.origin] if piece is lasts[piece.origin] else (False, False)
            self._feed(piece._replace(is_last=is_last, is_cut=is_cut))
        self._make_jobs()

    def _put_off(self, origin: str, error: BoxError) -> None:
        """A channel has not shown what the columns are. If a parameter must be set, no other will either."""
        channel, may_mend = self._channels[origin], isinstance(error, NeedsMore)
        if not channel.gathered.strip():
            if channel.has_ended:
                self._forget(origin)
            return
        is_final = channel.has_ended or not may_mend
        if (
            text.is_enough(channel.gathered)
            or (is_final and self._is_strict)
            or not (may_mend or error.field == "path")
        ):
            raise error
        self._notes["unread"] = f"The columns are not known yet: {error}."
        if is_final:
            self._unreadable.add(origin)

    def _gather(self) -> None:
        self._is_strict = self._is_pipe and self.inbox.replayed is None
        if taken := self.inbox.take():
            self._arrived, self.logged_to = taken[0].arrived, taken[-1].logged_to
        if self.inbox.log is None:
            self._receipts += [piece.receipt for piece in taken if piece.receipt]
        fresh = [it for it in taken if it.places or not it.topic or self._redeliveries.is_new(it)]
        for piece in () if self._take_objects(fresh) else fresh:
            if self._open_quotes:
                self._close_quotes(piece)
            if piece.places:
                self.places = {key: it for key, it in {**self.places, **piece.places}.items() if it is not None}
            if piece.origin == HEARTBEAT:
                self._heartbeat = 0 if self._layout is None else piece.stamp
            elif piece.origin == HANG_UP:
                for origin in [origin for origin, it in self._channels.items() if not it.has_ended]:
                    self._feed(piece._replace(origin=origin, is_last=True, is_cut=True))
            elif piece.data or piece.is_last or not piece.places:
                self._feed(piece)
        self._make_jobs()

    def _take_objects(self, pieces: list[Piece]) -> bool:
        """A short cut for the usual messages, each of which is one line of JSON. False if these are others."""
        channel = self._channels.get(pieces[0].origin) if pieces else None
        if channel is None or channel.layout is None or not is_loose(channel.layout):
            return False
        origin, data = pieces[0].origin, b"".join([it.data for it in pieces])
        if not all(it.topic and it.origin == origin and it.data[:1] == b"{" and not it.places for it in pieces):
            return False
        if data.count(b"\n") != len(pieces) or b"\r" in data:
            return False
        channel.gather(data)
        self._take(channel, pieces)
        return True

    def _make_jobs(self) -> None:
        shares, self._shares = self._shares, []
        self._jobs += (partial(delivery_of, lot, self._parse) for lot in in_lots(shares))

    def _feed(self, piece: Piece) -> None:
        if (channel := self._channels.get(piece.origin)) is None:
            if len(self._channels) >= _MOST_CHANNELS:
                self._forget(next(iter(self._channels)))
            channel = self._add_channel(piece.origin)
        elif channel.has_ended:  # a topic goes on after a hang-up
            self._unreadable.discard(piece.origin)
        channel.gather(piece.data, is_last=piece.is_last)
        channel.is_cut = piece.is_cut
        if self._layout is None:
            self._early.append(piece)
            return
        if channel.layout is not None or self._adopt(channel):
            self._take(channel, [piece])
        earlier = self._open_quotes.pop(piece.origin, (0, piece))
        if channel.has_ended:
            self._forget(piece.origin)
        elif (line := channel.open_quote) is not None:
            self._open_quotes[piece.origin] = earlier if earlier[0] == line else (line, piece)

    def _add_channel(self, origin: str) -> Channel:
        name = origin.partition("\0")[0]
        self._channels[origin] = Channel(name, self._options, is_live=True, of_many=not self._is_pipe)
        return self._channels[origin]

    def _adopt(self, channel: Channel) -> bool:
        assert self._layout is not None
        is_first, self._first = channel.name == self._first, None if channel.name == self._first else self._first
        try:
            return channel.layout is not None or channel.adopt(self._layout, as_it_is=is_first)
        except BoxError as error:
            self._refuse(channel, error)
        return True

    def _take(self, channel: Channel, pieces: list[Piece], *, closes_quotes: bool = False) -> None:
        """The channel has gathered one piece, or several that are a line each."""
        try:
            jobs = channel.take(closes_quotes=closes_quotes)
        except BoxError as error:
            self._refuse(channel, error)
            jobs = channel.take()
        for job in jobs:
            lines = job.block.count_lines()
            self._shares.append(Share(job, lines, pieces[: max(1, lines)]))
            pieces = pieces[lines:] or pieces[-1:]

    def _refuse(self, channel: Channel, error: BoxError) -> None:
        assert self._layout is not None
        if self._is_strict:
            raise error
        channel.refuse(self._layout.schema, str(error))

    def _close_quotes(self, now: Piece) -> None:
        for origin, (_, since) in list(self._open_quotes.items()):
            if now.arrived > since.arrived + _QUOTE_PATIENCE:
                del self._open_quotes[origin]
                self._take(self._channels[origin], [since._replace(stamp=now.stamp)], closes_quotes=True)

    def _forget(self, origin: str) -> None:
        del self._channels[origin]
        self._open_quotes.pop(origin, None)
        self._unreadable.discard(origin)
        self._early = [it for it in self._early if it.origin != origin]


def _given(delivery: Delivery) -> Delivery:
    return delivery
