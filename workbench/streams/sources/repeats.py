"""Knowing what has come before: a message that a broker gives again, and a row that a sender does."""

import zlib
from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.state import Field, stateful
from workbench.core.rows.keys import Keys, first_appearances
from workbench.streams.sources.pieces import Piece

MOST_IN_FLIGHT = 10_000
"""How many messages a broker may send before the first of them is acknowledged."""
MOST_KEYS = 100_000
_MOST_TOPICS = 50_000


@stateful("redeliveries")
class Redeliveries:
    """A broker sends a message again if its acknowledgement was lost, and a retained one at each subscription."""

    _by_serial: Annotated[dict[int, int], Field("by_serial")]
    _by_topic: Annotated[dict[str, int], Field("by_topic")]
    _retained: Annotated[dict[str, int], Field("retained")]
    """These have the checksums of the latest messages, oldest first."""

    def __init__(self) -> None:
        self._by_serial, self._by_topic, self._retained = {}, {}, {}

    def is_new(self, message: Piece) -> bool:
        topic, checksum = message.topic, zlib.crc32(message.data, zlib.crc32(message.topic.encode()))
        if message.is_resent and self._by_serial.get(message.serial) == checksum:
            return False
        _remember(self._by_serial, message.serial, checksum, MOST_IN_FLIGHT)
        if message.is_retained:
            is_known = checksum in (self._by_topic.get(topic), self._retained.get(topic))
            _remember(self._retained, topic, checksum, _MOST_TOPICS)
            if is_known:
                return False
        _remember(self._by_topic, topic, checksum, _MOST_TOPICS)
        return True


@stateful("distinct rows")
class Distinct:
    """Remembers at least the last MOST_KEYS keys, and at most twice as many. A row that lacks its key is no repeat."""

    _keys: Annotated[Keys, Field("keys")]
    _rows: Annotated[int, Field("rows")]
    dropped: Annotated[int, Field("dropped")]

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns, self._keys = columns, Keys(nulls_match=False)
        self._rows = self.dropped = 0

    def repeats_in(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        """Keys are forgotten at fixed rows, so that batches change nothing."""
        repeats, first = np.zeros(len(rows), np.bool_), 0
        while first < len(rows):
            part, known = rows.slice(first, MOST_KEYS - self._rows % MOST_KEYS), len(self._keys)
            codes = self._keys.encode(part, self._columns)
            repeats[first : first + len(part)] = codes >= 0
            repeats[first + first_appearances(codes, known)] = False
            first, self._rows = first + len(part), self._rows + len(part)
            if not self._rows % MOST_KEYS:
                self._keys.keep(np.arange(len(self._keys)) >= len(self._keys) - MOST_KEYS)
        self.dropped += int(repeats.sum())
        return repeats


def _remember(latest: dict[Any, int], key: object, checksum: int, least: int) -> None:
    latest.pop(key, None)
    latest[key] = checksum
    if len(latest) > 2 * least:
        for old in list(islice(latest, least)):
            del latest[old]
