"""The read_kafka box."""

import json
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.state import UNSAVED, Field, insist, stateful
from workbench.core.box.box import Ending, Site
from workbench.core.box.params import param
from workbench.core.box.roles import Commits, NeedsExtra, Ticks
from workbench.core.rows.columns import text_scalar
from workbench.core.rows.windows import AUTO
from workbench.streams.conventions import digest
from workbench.streams.feeds.feed import Feed, FeedParams, as_lines
from workbench.streams.feeds.kafka.connection import BrokerParams, Connection
from workbench.streams.feeds.kafka.partitions import UNKNOWN_END, Partitions, Place
from workbench.streams.feeds.kafka.registry import Registry, Undecodable, is_framed, json_in
from workbench.streams.feeds.web import Transient
from workbench.streams.sources.channel import Channel
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.pieces import Piece

COMMIT_SECONDS = 1.0

_MOST_STAGES = 10_000
_LABEL = r"(?s)^[^\x00]*\x00?(?P<time>\d*)(?P<has_key> ?)(?P<key>.*)$"
"""The `topic` of a message's piece, from which its rows get their key and timestamp."""


class ReadKafkaParams(BrokerParams, FeedParams):
    header_needs_proof: ClassVar[bool] = True

    start: Literal["beginning", "end"] = param("beginning", "Where to start, unless the group has read before.")
    group: str | None = param(
        None, "A consumer group, so that the next run goes on where this one stopped.", null="none", rare=True
    )
    key: str | None = param(
        AUTO,
        "Adds a column of this name with each message's key. With auto it is key, if the first message has a key that "
        "is not among its own values.",
        null="no such column",
        rare=True,
    )
    timestamp: str | None = param(
        None, "Adds a column of this name with each message's timestamp.", null="no such column", rare=True
    )
    registry: str | None = param(
        None,
        "The address of a schema registry, for Avro. It may hold user:password@. Typed in the window, it goes to your "
        "settings, and the flow has only its name, as secret:NAME.",
        null="none",
        role="secret address",
        rare=True,
    )


def _with_checksums(fields: dict[str, Any], version: int) -> dict[str, Any]:
    return fields | {"checksums": {"keys": [], "values": []}, "missed": {"keys": [], "values": []}, "key": ""}


@stateful("read kafka", version=2, upgrade=_with_checksums)
class ReadKafka(NeedsExtra, Commits, Ticks, Feed[ReadKafkaParams]):
    """Consumes a Kafka topic.

    A message holds one or more rows of JSON or CSV, or a record of Avro whose schema is in a registry. The box keeps
    its place through outages, and says how many messages the broker deleted unread. A group's offsets are committed
    only once every output has the rows. It needs the `kafka` extra.
    """

    name = "read_kafka"
    extra = ("confluent_kafka", "kafka")
    icon = "apache-kafka"
    params_model = ReadKafkaParams
    has_own_past = True

    _first_message: Annotated[list[str], Field("beginning")]
    _key: Annotated[str | None, Field("key")]
    """The name of the column of keys. It is empty if there is none, and None until a message has settled that."""
    _given: Annotated[dict[int, int], UNSAVED]
    _safe: Annotated[dict[int, int], UNSAVED]
    """By partition, the offset below which the flow has dealt with all messages, and that below which every output or
    a checkpoint has them. They are replaced, never changed, since the pump reads them.
    """
    _stages: Annotated[deque[tuple[int, dict[int, int]]], UNSAVED]
    """What had been given at recent ticks, and is not yet safe. Each has the position of the last row by then."""

    def __init__(self, params: ReadKafkaParams, site: Site) -> None:
        if params.key != AUTO:
            self._key = params.key or ""
        else:
            self._key = None if params.example is None else ""
        super().__init__(params, site)
        self._connection = Connection(self, params)
        self._registry = None if params.registry is None else Registry(params.registry)
        self.uses = [*self.uses, f"consumes {self._connection.address}"]
        self.uses += [self._registry.use] if self._registry else []
        self.pushes = params.group is None
        self._first_message, self._given, self._safe = [], {}, {}
        self._sample: bytes | None = None
        self._stages = deque(maxlen=_MOST_STAGES)

    @property
    def can_wait(self) -> bool:
        """The broker keeps what has not been read."""
        return True

    @property
    def _offsets(self) -> Annotated[dict[int, int], Field("offsets", least=UNKNOWN_END)]:
        """By partition, that of the first message that has not been taken from the inbox."""
        return {partition: it.offset for partition, it in self.places.items()}

    @_offsets.setter
    def _offsets(self, offsets: dict[int, int]) -> None:
        self.places = {partition: Place(offset) for partition, offset in offsets.items()}

    @property
    def _checksums(self) -> Annotated[dict[int, int], Field("checksums")]:
        return {partition: it.checksum for partition, it in self.places.items() if it.checksum is not None}

    @_checksums.setter
    def _checksums(self, saved: dict[int, int]) -> None:
        self._add_to_places("checksum", saved)

    @property
    def _missed(self) -> Annotated[dict[int, int], Field("missed")]:
        return {partition: it.missed for partition, it in self.places.items() if it.missed}

    @_missed.setter
    def _missed(self, saved: dict[int, int]) -> None:
        self._add_to_places("missed", saved)

    def _add_to_places(self, name: str, saved: dict[int, int]) -> None:
        insist(saved.keys() <= self.places.keys(), name)
        self.places |= {partition: self.places[partition]._replace(**{name: it}) for partition, it in saved.items()}

    def beginning(self) -> list[str]:
        return self._first_message

    def columns_from(self, origins: pa.Array) -> dict[str, pa.Array]:
        if not (self._key or self.params.timestamp):
            return {}
        times, has_key, keys = pc.extract_regex(origins, _LABEL).flatten()
        times = pc.if_else(pc.not_equal(times, text_scalar("")), times, text_scalar(None)).cast(pa.int64())
        columns = {
            self._key: pc.if_else(pc.equal(has_key, text_scalar(" ")), keys, text_scalar(None)),
            self.params.timestamp: times.cast(pa.timestamp("ms", "UTC")).cast(pa.timestamp("us", "UTC")),
        }
        return {name: values for name, values in columns.items() if name}

    def to_guess_from(self, channel: Channel, first: Piece) -> Channel:
        if self.params.key == AUTO and self._key:
            self.guesses["key"] = self._key
        if self._sample is None:
            return super().to_guess_from(channel, first._replace(topic=""))  # it may be many messages
        (channel := Channel(channel.name, self.params, is_live=True, of_many=True)).gather(self._sample)
        return channel

    def tick(self, now: float) -> None:
        """With checkpoints, a resume would take back what the outputs have had since the last."""
        if self._given is not (self._stages[-1][1] if self._stages else self._safe):
            self._stages.append((self.position, self._given))
        if self._stages and self.recovery is None:
            self._make_safe(self.safe_below())

    def _make_safe(self, below: int) -> None:
        while self._stages and self._stages[0][0] < below:
            self._safe = self._stages.popleft()[1]

    def when_saved(self) -> Callable[[], None]:
        self._stages.clear()
        return partial(setattr, self, "_safe", self._given)

    def close(self, ending: Ending) -> None:
        if ending in (Ending.DONE, Ending.STOPPED) and self._live is not None and not self.pushes:
            if ending is Ending.DONE and self.is_drained:
                self._live.give_receipts()
            self._stages.append((self.position, self._given))
            self._make_safe(self.safe_below())
        super().close(ending)

    def pump(self, inbox: Inbox) -> None:
        moved = partial(self._put, inbox)
        group, from_end, commits_at = self.params.group, self.params.start == "end", 0.0
        partitions = Partitions(self._connection, self.places, self.notes, moved, group=group, from_end=from_end)
        try:
            with closing(partitions):
                while not inbox.closing.is_set():
                    self._take(partitions.poll(), partitions, inbox)
                    self._connection.check()
                    if time.monotonic() >= commits_at:
                        partitions.commit(self._safe)
                        commits_at = time.monotonic() + COMMIT_SECONDS
                partitions.commit(self._safe)
        finally:
            self.link = "closed"

    def _put(self, inbox: Inbox, places: dict[int, Place], lines: bytes = b"", label: str = "") -> None:
        def note() -> None:
            self._given = self._given | {partition: it.offset for partition, it in places.items()}

        inbox.put(Piece(self.params.topic, lines, receipt=None if self.pushes else note, places=places, topic=label))

    def _take(self, messages: list[Any], partitions: Partitions, inbox: Inbox) -> None:
        """Consecutive messages go in one piece while they have the same label."""

        def put(messages: list[Any], lines: list[bytes], label: str) -> None:
            places = {at: partitions.place_after(it) for at, it in {it.partition(): it for it in messages}.items()}
            self._put(inbox, places, b"".join(lines), label)

        first, lines, label = 0, list[bytes](), ""
        for at, message in enumerate(messages):
            while (read := self._read(message, inbox)) is None:
                if inbox.closing.is_set():
                    return
            if read[1] != label and at > first:
                put(messages[first:at], lines, label)
                first, lines = at, []
            lines.append(read[0])
            label = read[1]
        if lines:
            put(messages[first:], lines, label)

    def _read(self, message: Any, inbox: Inbox) -> tuple[bytes, str] | None:
        """A message's lines and label. None after a wait for the registry."""
        if not (value := message.value()):
            return b"", ""
        try:
            lines = self._lines_of(message)
            if not self._first_message:
                place = (self.params.topic, message.partition(), message.offset())
                self._first_message = [digest(*place, as_lines(value))]
            if self._key is None:
                key = self._key_of(message)
                self._key = "" if key is None or _holds(lines, key) else "key"
            key = self._key_of(message) if self._key else None
        except Transient as failure:
            self.link, self.notes["registry"] = "no registry; retrying", f"Waits for a schema: {failure}."
            inbox.closing.wait(min(failure.seconds or 1.0, 60))
            self.notes.pop("registry")
            return None
        kind, milliseconds = message.timestamp() if self.params.timestamp else (0, 0)
        sent = str(milliseconds) if kind and 0 <= milliseconds < 10**14 else ""
        return lines, f"{self.params.topic}\0{sent}{'' if key is None else f' {key}'}"

    def _lines_of(self, message: Any) -> bytes:
        """What cannot be decoded becomes a line that is rejected, and says why."""
        if not is_framed(value := message.value()):
            return as_lines(value)
        try:
            if self._registry is not None and self._sample is None and not self.streams:
                self._sample = self._registry.sample(value)
            return as_lines(json_in(value, self._registry))
        except Undecodable as error:
            if self._registry is None and not self.streams:
                raise BoxError("its messages name their schemas in a registry; set registry", "registry") from None
            return f"{{offset {message.offset()} of partition {message.partition()}: {error}}}\n".encode()

    def _key_of(self, message: Any) -> str | None:
        """As text. One that is not text, nor has a schema, is in hexadecimal."""
        if (key := message.key()) is None:
            return None
        try:
            text = (json_in(key, self._registry) if is_framed(key) else key).decode()
            text = json.loads(text) if is_framed(key) and text.startswith('"') else text
        except (Undecodable, ValueError):
            return key.hex()
        return text if text.isprintable() else key.hex()


def _holds(lines: bytes, key: str) -> bool:
    return re.search(rb'(?m)(^|[:,;\t])\s*"?%s"?\s*([,;\t}]|$)' % re.escape(key.encode()), lines) is not None
