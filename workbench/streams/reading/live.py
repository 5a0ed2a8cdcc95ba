"""From an inbox to jobs that parse its bytes, with the layout guessed from the first to come."""

import math
import time
from collections import deque
from collections.abc import Callable

from workbench.streams.reading import text
from workbench.streams.reading.channel import Channel, Job
from workbench.streams.reading.inbox import Inbox
from workbench.streams.reading.layout import Layout
from workbench.streams.reading.options import Options
from workbench.streams.reading.text import NeedsMore

_QUOTE_PATIENCE = 2.0
"""After this many seconds of silence, a quote that is still open is taken for a mistake."""

_MOST_CHANNELS = 10_000


class Live:
    """`guess` is called with a channel that has gathered for `patience` seconds, unless there is a `layout` already."""

    def __init__(
        self, inbox: Inbox, options: Options, layout: Layout | None, guess: Callable[[Channel], Layout], patience: float
    ) -> None:
        self.inbox = inbox
        self._options = options
        self._layout = layout
        self._guess = guess
        self._patience = patience
        self._channels: dict[str, Channel] = {}
        self._jobs: deque[Job] = deque()
        self._arrived = math.inf
        """When the oldest bytes came that are gathered or in jobs."""
        self._guess_at = math.inf
        self._open_quotes: dict[str, float] = {}
        self._receipts: list[Callable[[], object]] = []

    @property
    def has_ended(self) -> bool:
        return self.inbox.has_ended and self.inbox.age < 0 and not self._jobs and self._guess_at == math.inf

    def wait(self) -> float:
        """The seconds until there is something to read: negative if there has been, and infinite if unknown."""
        if self._layout is None:
            self._learn_layout()
        now = time.perf_counter()
        for origin in [origin for origin, since in self._open_quotes.items() if now > since + _QUOTE_PATIENCE]:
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

    def next_job(self) -> Job | None:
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
            self._guess_at = min(self._guess_at, self._arrived + self._patience)
        ripe = {origin: c for origin, c in self._channels.items() if c.has_ended or text.is_enough(c.gathered)}
        if not ripe and time.perf_counter() < self._guess_at:
            return
        self._guess_at = math.inf
        for origin, channel in (ripe | self._channels).items():
            try:
                self._layout = self._guess(channel)
            except NeedsMore:
                if text.is_enough(channel.gathered) or (channel.has_ended and len(channel.gathered.split(b"\n")) > 2):
                    raise
                if channel.has_ended:  # it sent nothing, or only a header
                    del self._channels[origin]
            else:
                for each in list(self._channels):
                    self._pass_on(each)
                return

    def _gather(self) -> None:
        pieces: dict[str, list[bytes]] = {}
        taken = self.inbox.take()
        self._arrived = taken[0].arrived if taken else self._arrived
        self._receipts += [piece.receipt for piece in taken if piece.receipt]
        for piece in taken:
            pieces.setdefault(piece.origin, []).append(piece.data)
            if piece.is_last:
                self._feed(piece.origin, pieces.pop(piece.origin), is_last=True)
        for origin, data in pieces.items():
            self._feed(origin, data, is_last=False)

    def _feed(self, origin: str, data: list[bytes], *, is_last: bool) -> None:
        if origin not in self._channels:
            if len(self._channels) >= _MOST_CHANNELS:
                self._forget(next(iter(self._channels)))
            self._channels[origin] = Channel(origin.partition("\0")[0], self._options, is_live=True)
        self._channels[origin].gather(b"".join(data), is_last=is_last)
        if self._layout is not None:
            self._pass_on(origin)

    def _pass_on(self, origin: str) -> None:
        assert self._layout is not None
        channel = self._channels[origin]
        if channel.layout is not None or channel.adopt(self._layout):
            self._jobs += channel.take()
        self._open_quotes.pop(origin, None)
        if channel.has_ended:
            self._forget(origin)
        elif channel.holds_open_quote:
            self._open_quotes[origin] = time.perf_counter()

    def _forget(self, origin: str) -> None:
        del self._channels[origin]
        self._open_quotes.pop(origin, None)
