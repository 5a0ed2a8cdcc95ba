"""Keeping a consumer's place in each partition of a topic.

librdkafka is never left to choose an offset, since it would go back to the start after a lapsed session, and pass over
deleted messages in silence. It is told where to read, and reports an offset that is not there.
"""

import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from workbench.core.base.figures import count, listing
from workbench.streams.feeds.kafka.connection import Connection

UNKNOWN_END = -1
"""In place of an offset: the partition is to be read from where it ended when the run began."""

LOOK_SECONDS, SESSION_MS = 5.0, 10_000
_RETRY_SECONDS = _PATIENCE = 1.0
_NO_LEADER = -1
_OUT_OF_RANGE = ("_AUTO_OFFSET_RESET", "OFFSET_OUT_OF_RANGE", "_LOG_TRUNCATION")


class Place(NamedTuple):
    """The offset of a partition's next message, a checksum of the one before, and how many were deleted unread."""

    offset: int
    checksum: int | None = None
    missed: int = 0


def checksum_of(message: Any) -> int:
    return zlib.crc32(message.value() or b"", zlib.crc32(message.key() or b""))


class Partitions:
    """Used on the pump's thread. `moved` is told of each place that is set other than by reading a message.

    After a break, a partition is read from one message before its place. If that is not the message that it was, the
    topic has been made anew, though it may have grown past the place since.
    """

    def __init__(
        self,
        connection: Connection,
        places: Mapping[int, Place],
        notes: dict[str, str],
        moved: Callable[[dict[int, Place]], None],
        *,
        group: str | None,
        from_end: bool,
    ) -> None:
        self._connection, self._topic, self._notes, self._moved = connection, connection.topic, notes, moved
        self._has_group, self._from_end = group is not None, from_end
        self._places = dict(places)
        self._mine, self._unplaced, self._renewed = set[int](), set[int](), set[int]()
        """Those to read; those of them whose places must be looked up first; those that have begun anew."""
        self._known: set[int] | None = None
        self._first_commits, self._commits, self._starts = dict[int, int](), dict[int, int](), dict[int, int]()
        """By partition, the group's offset when first seen and now; and where a group that had none began."""
        self._began, self._looks_at, self._retries_at, self._breaks = time.time(), 0.0, 0.0, 0
        self._leaders: dict[int, int] = {}
        self._is_late = False
        self._consumer = connection.library.Consumer(
            connection.settings()
            | {
                "group.id": group or "workbench",  # without a group of its own, it neither joins nor commits to one
                "enable.auto.commit": False,
                "on_commit": self._committed,
                "auto.offset.reset": "error",
                "session.timeout.ms": SESSION_MS,
                "heartbeat.interval.ms": SESSION_MS // 4,
                "fetch.wait.max.ms": 25,
                "fetch.queue.backoff.ms": 25,
                "topic.metadata.refresh.interval.ms": int(1000 * LOOK_SECONDS),
                "max.poll.interval.ms": 86_400_000,  # a paused run takes nothing
            }
        )
        if self._has_group:
            self._consumer.subscribe([self._topic], on_assign=self._assigned, on_revoke=self._revoked)

    def poll(self) -> list[Any]:
        """The next messages, each once, in the brokers' order. It waits a moment for the first."""
        self._tend()
        first = self._consumer.poll(0.05)
        messages = [] if first is None else [first, *self._consumer.consume(1000, 0)]
        for message in (it for it in messages if it.error()):
            self._heed(message)
        if self._breaks != self._connection.breaks:
            self._breaks = self._connection.breaks
            self._fetch()
            return []
        fresh = [it for it in messages if not it.error() and self._is_next(it)]
        self._places |= {
            partition: self.place_after(it) for partition, it in {it.partition(): it for it in fresh}.items()
        }
        self._connection.is_up |= bool(fresh)
        return fresh

    def place_after(self, message: Any) -> Place:
        return Place(message.offset() + 1, checksum_of(message), self._places[message.partition()].missed)

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Those that the group lacks, of the partitions that are still this consumer's. It does not wait."""
        held = (it for it in (self._starts | dict(offsets)).items() if it[0] in self._mine - self._unplaced)
        due = [self._at(partition, offset) for partition, offset in held if 0 <= offset != self._commits.get(partition)]
        if self._has_group and due and self._connection.is_up:
            self._consumer.commit(offsets=due, asynchronous=True)

    def close(self) -> None:
        """It waits for the answers to commits."""
        self._consumer.close()

    def _is_next(self, message: Any) -> bool:
        if (partition := message.partition()) not in self._mine or partition in self._unplaced:
            return False
        place = self._places[partition]
        if message.offset() == place.offset - 1 and place.checksum not in (None, checksum_of(message)):
            self._renewed.add(partition)
            self._unplaced.add(partition)
        return message.offset() >= place.offset

    def _heed(self, message: Any) -> None:
        if (error := message.error()).name() in _OUT_OF_RANGE:
            self._unplaced |= self._mine & {message.partition()}
        else:
            self._connection.failed(error)
            self._notes["broker"] = f"The broker says: {error.str()}"

    def _tend(self) -> None:
        if (now := time.monotonic()) >= self._looks_at:
            self._look()
            self._looks_at = time.monotonic() + (LOOK_SECONDS if self._known else _RETRY_SECONDS / 4)
        if self._unplaced and self._known is not None and now >= self._retries_at:
            before, silent = set(self._unplaced), {_NO_LEADER}
            for partition in sorted(before):
                if (leader := self._leaders.get(partition, _NO_LEADER)) not in silent:
                    with suppress(self._connection.library.KafkaException):
                        self._place(partition)
                    silent |= {leader} if partition in self._unplaced else set()
            self._notes.pop("partitions", None)
            if self._unplaced:
                waiting = listing(list(map(str, sorted(self._unplaced))))
                self._notes["partitions"] = f"Waits for the broker of partition {waiting}."
                self._is_late, self._retries_at = True, time.monotonic() + _RETRY_SECONDS
                self._looks_at = min(self._looks_at, self._retries_at)
            if self._unplaced != before:
                self._fetch()

    def _look(self) -> None:
        """For the topic's partitions. One that was not there at the first look is new, and is read from its start."""
        try:
            topic = self._consumer.list_topics(self._topic, _PATIENCE).topics[self._topic]
            found, self._leaders = set(topic.partitions), {at: it.leader for at, it in topic.partitions.items()}
            if self._known is None and self._from_end and not self._places and not self._has_read(found):
                self._set(dict.fromkeys(found, Place(UNKNOWN_END)))
        except self._connection.library.KafkaException:
            self._is_late |= self._known is None
            return
        self._known = found
        self._notes.pop("broker", None)
        if topic.error is not None:
            self._connection.failed(topic.error)
            self._notes["broker"] = f"The broker says: {topic.error.str()}"
        if not self._has_group and found != self._mine:
            self._mine, self._unplaced = found, (found - self._mine) | (found & self._unplaced)

    def _has_read(self, partitions: set[int]) -> bool:
        return any(offset >= 0 for offset in self._offsets_of_group(partitions))

    def _offsets_of_group(self, partitions: set[int]) -> list[int]:
        if not (self._has_group and partitions):
            return []
        found = self._consumer.committed(list(map(self._at, partitions)), _PATIENCE)
        for error in filter(None, (it.error for it in found)):
            raise self._connection.library.KafkaException(error)
        return [it.offset for it in found]

    def _place(self, partition: int) -> None:
        """A checkpoint overrules the group, unless another of its members has since read on."""
        if (ends := self._consumer.get_watermark_offsets(self._at(partition), _PATIENCE)) is None:
            return
        (first, stop), known = ends, self._places.get(partition)
        offset, checksum, missed = known or Place(first)
        for committed in self._offsets_of_group({partition}):
            at_first, self._commits[partition] = self._first_commits.setdefault(partition, committed), committed
            is_own = known is not None and offset != UNKNOWN_END
            if committed >= 0 and (not is_own or committed > max(offset, at_first)):
                offset, checksum = committed, None
        if offset == UNKNOWN_END:
            offset = self._end_at_start(partition, stop)
        if offset > stop or partition in self._renewed:
            self._notes["anew"] = (
                f"Partition {partition} is not the one that was read to offset {offset:,}: its topic was made anew, or "
                "its broker lost messages. It is read again from its start."
            )
            offset, checksum, self._first_commits[partition] = 0, None, 2**63
        missed += max(0, first - offset)
        self._set({partition: Place(offset, checksum, missed) if offset > first else Place(first, None, missed)})
        if self._commits.get(partition, 0) < 0:  # or after a crash, `start` would choose another place
            self._starts.setdefault(partition, self._places[partition].offset)
        self._unplaced.remove(partition)
        self._renewed.discard(partition)

    def _end_at_start(self, partition: int, stop: int) -> int:
        """If its broker could not be asked at once, the messages' times tell where that was."""
        if not self._is_late:
            return stop
        (found,) = self._consumer.offsets_for_times([self._at(partition, int(1000 * self._began))], _PATIENCE)
        return found.offset if 0 <= found.offset < stop else stop

    def _set(self, places: dict[int, Place]) -> None:
        self._places |= places
        if gaps := {partition: it.missed for partition, it in sorted(self._places.items()) if it.missed}:
            each = listing([f"{missed:,} of partition {partition}" for partition, missed in gaps.items()])
            self._notes["gap"] = f"The broker deleted {count(sum(gaps.values()), 'message')} unread: {each}."
        self._moved(places)

    def _fetch(self) -> None:
        places = {partition: self._places[partition] for partition in self._mine - self._unplaced}
        self._consumer.assign([self._at(at, it.offset - (it.checksum is not None)) for at, it in places.items()])

    def _at(self, partition: int, *offset: int) -> Any:
        return self._connection.library.TopicPartition(self._topic, partition, *offset)

    def _assigned(self, consumer: Any, partitions: list[Any]) -> None:
        self._mine = {it.partition for it in partitions}
        self._unplaced = set(self._mine)
        consumer.assign([])

    def _revoked(self, consumer: Any, partitions: list[Any]) -> None:
        self._mine, self._unplaced = set(), set()

    def _committed(self, error: Any, partitions: list[Any]) -> None:
        if error is None:
            self._commits |= {it.partition: it.offset for it in partitions if it.error is None}
        else:
            self._connection.failed(error)
