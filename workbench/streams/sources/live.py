"""From an inbox to jobs that parse its bytes, with the layout guessed from the first to come."""

import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from workbench.core.base.errors import BoxError
from workbench.core.base.state import Field, after_restore, stateful
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting import text
from workbench.streams.reading.splitting.text import NeedsMore
from workbench.streams.reading.tables.layout import Layout, Parsed
from workbench.streams.sources.channel import Channel, ChannelProgress
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.learnt import TextFormat, format_of, layout_from

_QUOTE_PATIENCE = 2.0
"""After this many seconds, a quote that is still open is taken for a mistake."""

_PIPE_PATIENCE, _FEED_PATIENCE = 0.25, 0.005
"""How long to gather rows before guessing from them."""

_MOST_CHANNELS = 10_000


@stateful("live input")
class Live:
    """`guess` is called with a channel that has gathered for a moment, unless there is a `layout` already.

    `first` names the file that the layout came from. If the inbox `is_pipe`, what cannot be read fails the run;
    otherwise it costs only the rows of its own channel.
    """

    _first: Annotated[str | None, Field("first_file")]
    _unreadable: Annotated[set[str], Field("unreadable")]

    def __init__(
        self,
        inbox: Inbox,
        options: Options,
        guess: Callable[[Channel], Layout],
        notes: dict[str, str],
        layout: Layout | None,
        *,
        first: str | None,
        is_pipe: bool,
    ) -> None:
        self.inbox = inbox
        self.places: dict[Any, Any] = {}
        """Those of the pieces that it has taken. Any that are still in the inbox are in no checkpoint."""
        self._options, self._guess, self._notes = options, guess, notes
        self._layout, self._first, self._is_pipe = layout, first, is_pipe
        self._channels: dict[str, Channel] = {}
        self._unreadable = set()
        self._jobs: deque[Callable[[], Parsed]] = deque()
        self._arrived = math.inf
        """When the oldest bytes came that are gathered or in jobs."""
        self._guess_at = math.inf
        self._open_quotes: dict[str, tuple[int, float]] = {}
        self._receipts: list[Callable[[], object]] = []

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
    def _parsed(self) -> Annotated[list[Parsed], Field("parsed", schema=lambda live: live.layout.schema)]:
        """The jobs are done now, and their results wait in their place."""
        self._parsed = parsed = [job() for job in self._jobs]
        return parsed

    @_parsed.setter
    def _parsed(self, parsed: list[Parsed]) -> None:
        self._jobs = deque(partial(_given, each) for each in parsed)

    @after_restore
    def _restart_waits(self) -> None:
        self._arrived = now = time.perf_counter()
        self._guess_at = now if self._channels and self._layout is None else math.inf
        self._open_quotes = {origin: (line, now) for origin, it in self._channels.items() if (line := it.open_quote)}

    def hang_up(self) -> None:
        """Those who were sending are gone, and what comes next is from new ones."""
        for origin in list(self._channels):
            self._feed(origin, [], is_last=True, is_cut=True)

    def wait(self) -> float:
        """The seconds until there is something to read: negative if there has been, and infinite if unknown."""
        if self._layout is None:
            self._learn_layout()
        now = time.perf_counter()
        for origin in [origin for origin, (_, since) in self._open_quotes.items() if now > since + _QUOTE_PATIENCE]:
            del self._open_quotes[origin]
            self._jobs += self._channels[origin].take(closes_quotes=True)
            self._arrived = now
        if self._jobs:
            return self._arrived - now
        if self.has_ended or (self._receipts and self._layout is not None and self.inbox.age < 0):
            return 0.0
        if self._layout is None and self.inbox.age < 0:
            return max(self._guess_at - now, 1e-6)
        return -self.inbox.age if self._layout is not None else 1e-6

    def next_job(self) -> Callable[[], Parsed] | None:
        """A source that does not push is asked for more only when the flow has dealt with all that it has given."""
        if not self._jobs and self._layout is not None:
            for receipt in self._receipts:
                receipt()
            self._receipts.clear()
            self._gather()
        return self._jobs.popleft() if self._jobs else None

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
                self._layout = self._guess(channel)
            except BoxError as error:
                self._put_off(origin, error)
            else:
                self._notes.pop("unread", None)
                for each in list(self._channels):
                    self._pass_on(each)
                return

    def _put_off(self, origin: str, error: BoxError) -> None:
        """A channel has not shown what the columns are. If a parameter must be set, no other will either."""
        channel, may_mend = self._channels[origin], isinstance(error, NeedsMore)
        if not channel.gathered.strip():
            if channel.has_ended:
                self._forget(origin)
            return
        is_final = channel.has_ended or not may_mend
        if text.is_enough(channel.gathered) or (is_final and self._is_pipe) or not (may_mend or error.field == "path"):
            raise error
        self._notes["unread"] = f"The columns are not known yet: {error}."
        if is_final:
            self._unreadable.add(origin)

    def _gather(self) -> None:
        pieces: dict[str, list[bytes]] = {}
        taken = self.inbox.take()
        self._arrived = taken[0].arrived if taken else self._arrived
        self._receipts += [piece.receipt for piece in taken if piece.receipt]
        for piece in taken:
            if piece.places:
                self.places = {key: it for key, it in {**self.places, **piece.places}.items() if it is not None}
            if piece.data or piece.is_last or not piece.places:
                pieces.setdefault(piece.origin, []).append(piece.data)
            if piece.is_last:
                self._feed(piece.origin, pieces.pop(piece.origin), is_last=True, is_cut=piece.is_cut)
        for origin, data in pieces.items():
            self._feed(origin, data)

    def _feed(self, origin: str, data: list[bytes], *, is_last: bool = False, is_cut: bool = False) -> None:
        if origin not in self._channels:
            if len(self._channels) >= _MOST_CHANNELS:
                self._forget(next(iter(self._channels)))
            self._add_channel(origin)
        self._channels[origin].gather(b"".join(data), is_last=is_last)
        self._channels[origin].is_cut = is_cut
        if self._layout is not None:
            self._pass_on(origin)

    def _add_channel(self, origin: str) -> Channel:
        name = origin.partition("\0")[0]
        self._channels[origin] = Channel(name, self._options, is_live=True, of_many=not self._is_pipe)
        return self._channels[origin]

    def _pass_on(self, origin: str) -> None:
        assert self._layout is not None
        channel = self._channels[origin]
        is_first, self._first = channel.name == self._first, None if channel.name == self._first else self._first
        try:
            if channel.layout is not None or channel.adopt(self._layout, as_it_is=is_first):
                self._jobs += channel.take()
        except BoxError as error:
            if self._is_pipe:
                raise
            channel.refuse(self._layout.schema, str(error))
            self._jobs += channel.take()
        earlier = self._open_quotes.pop(origin, (0, 0.0))
        if channel.has_ended:
            self._forget(origin)
        elif (line := channel.open_quote) is not None:
            self._open_quotes[origin] = earlier if earlier[0] == line else (line, time.perf_counter())

    def _forget(self, origin: str) -> None:
        del self._channels[origin]
        self._open_quotes.pop(origin, None)
        self._unreadable.discard(origin)


def _given(parsed: Parsed) -> Parsed:
    return parsed
