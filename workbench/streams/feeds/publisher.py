"""What the boxes that send rows to a broker share."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Annotated, Literal, TypeVar

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Box, Ending, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.roles import Connects, Delivers, Recovers, TakesAnyColumns, Ticks
from workbench.streams.writing import lines

MAX_UNCONFIRMED = 10_000
_STEP_ROWS = 1000
_LAST_CHANCE, _MOMENT = 0.8, 0.1


class PublisherParams(Params):
    format: Literal["json", "csv"] = param("json", "Each row is one message: a JSON object, or a line of CSV.")
    timeout: float = param(
        60.0,
        "The run fails once it has been held up this long by a broker that confirms nothing.",
        unit="seconds",
        above=0,
        rare=True,
    )


_Messages = deque[tuple[bytes, str | None]]
"""Each with its key."""

P = TypeVar("P", bound=PublisherParams)


@stateful("publisher")
class Publisher(Delivers, Connects, Ticks, Recovers, TakesAnyColumns, Box[P]):
    """While the broker is away, messages wait in memory. When too many do, the flow waits with them."""

    family = "Feeds"
    inputs = (Port("rows", "Any stream."),)
    is_networked = True
    address = ""
    sent = confirmed = 0

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        self._in_doubt: _Messages = deque(maxlen=2 * MAX_UNCONFIRMED)
        """The messages sent since all were last confirmed. A resumed run sends them again."""

    @property
    def _saved_in_doubt(self) -> Annotated[_Messages, Field("in_doubt")]:
        """Asking for them gives the broker a moment to confirm them."""
        gives_up_at = time.perf_counter() + _MOMENT
        while self.confirmed < self.sent and time.perf_counter() < gives_up_at:
            self.attend(0.002)
        if self.confirmed >= self.sent:
            self._in_doubt.clear()
        return self._in_doubt

    @_saved_in_doubt.setter
    def _saved_in_doubt(self, messages: _Messages) -> None:
        self._in_doubt = messages

    @property
    def _beyond_doubt(self) -> Annotated[int, Field("confirmed", least=None)]:
        """How many were sent before those in doubt. Messages that were dropped can make it negative."""
        return self.sent - len(self._in_doubt)

    @_beyond_doubt.setter
    def _beyond_doubt(self, messages: int) -> None:
        self.sent = self.confirmed = messages

    def go_on(self) -> None:
        for message, key in self._in_doubt:
            self.send(message, key)
            self.sent += 1

    def send(self, message: bytes, key: str | None) -> None:
        raise NotImplementedError

    def attend(self, seconds: float) -> None:
        """Hear the broker's answers for up to this long, and raise BoxError if it has refused for good."""
        raise NotImplementedError

    def disconnect(self) -> None:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Whether a message sent now would not be dropped for want of a first connection."""
        return True

    def keys(self, arrived: Batches) -> list[str | None]:
        return [None] * len(arrived["rows"])

    def process(self, arrived: Batches) -> Iterator[Batches]:
        rows, keys = arrived["rows"].rows, self.keys(arrived)
        texts = lines.json_lines(rows) if self.params.format == "json" else lines.csv_lines(rows, ",", False)
        for first in range(0, len(rows), _STEP_ROWS):
            yield from self._until(MAX_UNCONFIRMED - _STEP_ROWS)
            for text, key in zip(texts[first : first + _STEP_ROWS].to_pylist(), keys[first:], strict=False):
                self.send(message := text[:-1].encode(), key)
                if self.recovery is not None:
                    self._in_doubt.append((message, key))
                self.sent += 1
            yield {}

    def tick(self, now: float) -> None:
        self.attend(0)

    def finish(self) -> Iterator[Batches]:
        return self._until(0)

    def close(self, ending: Ending) -> None:
        gives_up_at = time.perf_counter() + _LAST_CHANCE
        try:
            while ending is not Ending.FAILED and self.confirmed < self.sent and time.perf_counter() < gives_up_at:
                self.attend(0.01)
        finally:
            self.disconnect()

    @property
    def has_undelivered_rows(self) -> bool:
        return self.confirmed < self.sent

    def summary(self) -> str:
        waiting = f"; {self.sent - self.confirmed:,} not confirmed" if self.confirmed < self.sent else ""
        return f"sent {count(self.confirmed, 'row')} to {self.address}{waiting}"

    def _until(self, unconfirmed: int) -> Iterator[Batches]:
        confirmed, since = self.confirmed, time.perf_counter()
        while self.sent - self.confirmed > unconfirmed or not self.is_ready():
            began = time.perf_counter()
            self.attend(0.01)
            if self.confirmed > confirmed:
                confirmed, since = self.confirmed, began
            elif began > since + self.params.timeout:
                raise BoxError(
                    f"{self.address} has confirmed nothing for {self.params.timeout:g} s ({self.link}); "
                    f"{count(self.sent - confirmed, 'row')} may not have arrived"
                )
            left = time.perf_counter()
            yield {}
            since += max(0.0, time.perf_counter() - left - 1)  # the run may have been paused
