"""What a live source's thread hands over."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

HEARTBEAT, HANG_UP = "\0heartbeat", "\0hang up"
"""In place of an origin: only time has passed; all who were sending are gone."""


class Piece(NamedTuple):
    """Some of what one file, client or topic has sent. With `is_last`, it will send no more.

    An origin is a name, followed by a null character and anything else if the name is not unique.
    """

    origin: str
    data: bytes
    is_last: bool = False
    is_cut: bool = False
    """It ended abruptly, so an unfinished line is not a row."""
    receipt: Callable[[], object] | None = None
    """To call, on any thread, once the piece is safe in the log. Without a log, once the flow has dealt with it."""
    places: Mapping[Any, Any] | None = None
    """Where its pump would go on, in each file or partition that has moved. None is for one that has gone."""
    topic: str = ""
    """If the piece is one whole message, the topic that it was sent to. As with an origin, more may follow."""
    serial: int = 0
    """The broker's number for the message, which it has again if it `is_resent`."""
    is_resent: bool = False
    is_retained: bool = False
    """It is the last message of its topic, which the broker gives to each new subscription."""
    stamp: int = 0
    """When it arrived, in microseconds since 1970. The inbox sets this and the next two."""
    arrived: float = 0.0
    """The same moment by `time.perf_counter`."""
    logged_to: int = 0
    """Where it ends in the log."""
