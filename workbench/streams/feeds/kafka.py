"""The read_kafka and write_kafka boxes."""

import json
import logging
import re
import secrets
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

from workbench.core.base.errors import BoxError
from workbench.core.base.extras import from_extra
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Site
from workbench.core.box.params import param
from workbench.core.box.roles import Connects
from workbench.core.box.secrets import Destination, Login, LoginParams, password_param
from workbench.core.rows.columns import as_text, require
from workbench.streams.conventions import digest
from workbench.streams.feeds.feed import Feed, FeedParams, as_lines
from workbench.streams.feeds.publisher import Publisher, PublisherParams
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.pieces import Piece

PASSWORD = "WORKBENCH_KAFKA_PASSWORD"

_PATIENCE = 30.0
_LOG = logging.getLogger(__name__)
_LOG.addHandler(logging.NullHandler())


class _BrokerParams(LoginParams):
    topic: str = param("workbench", "The topic.")
    servers: str = param("127.0.0.1:9092", "Brokers to start from, with commas between.", role="address")
    user: str | None = param(None, "Who to log in as.", null="none", rare=True)
    password: str | None = password_param(PASSWORD)
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = param("PLAIN", "How to log in.", rare=True)
    tls: bool = param(False, "Encrypt, and check the brokers' certificates.", rare=True)

    def destination(self) -> Destination:
        return Destination.of(self.servers, is_encrypted=self.tls)


class ReadKafkaParams(_BrokerParams, FeedParams):
    header_needs_proof: ClassVar[bool] = True

    start: Literal["beginning", "end"] = param("beginning", "Where to start, unless the group has read before.")
    group: str | None = param(
        None, "A consumer group, so that the next run goes on where this one stopped.", null="none", rare=True
    )


class WriteKafkaParams(_BrokerParams, PublisherParams):
    key: str | None = param(
        None, "The column to key messages by. Rows with one key stay in order.", null="no key", role="column"
    )


class _Connection:
    """librdkafka reconnects by itself. This says in the box's `link` how that goes."""

    def __init__(self, box: Connects, params: _BrokerParams) -> None:
        self.library: Any = from_extra("confluent_kafka", "kafka")
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", params.topic):
            raise BoxError("a topic's name may hold only letters, digits, dots, hyphens and underscores", "topic")
        if not params.servers.strip():
            raise BoxError("servers is empty", "servers")
        self._box, self._params = box, params
        self.address = f"kafka://{params.servers}/{params.topic}"
        self._login = Login(None, []) if params.user is None else params.login(params.password, PASSWORD, self.address)
        box.uses = self._login.uses
        self.refusal = ""

    def settings(self) -> dict[str, Any]:
        params = self._params
        self._box.link = "connecting"
        login = {
            "sasl.mechanism": params.mechanism,
            "sasl.username": params.user,
            "sasl.password": self._login.password,
        }
        if params.user and not login["sasl.password"]:
            raise BoxError(f"user is set, but neither password nor the variable {PASSWORD} is", "user")
        return (login if params.user else {}) | {
            "bootstrap.servers": params.servers,
            "security.protocol": ("sasl_" if params.user else "") + ("ssl" if params.tls else "plaintext"),
            "reconnect.backoff.max.ms": 2000,
            "statistics.interval.ms": 250,
            "stats_cb": self._measured,
            "error_cb": self.failed,
            "logger": _LOG,
        }

    def check(self) -> None:
        if self.refusal:
            raise BoxError(f"{self.address} refused: {self.refusal}")

    def failed(self, error: Any) -> None:
        if error.fatal() or re.search("AUTHENTICATION|AUTHORIZATION|_SSL", error.name()):
            self.refusal = error.str()
        elif error.name() == "_ALL_BROKERS_DOWN":
            self._box.link = "no broker; retrying"

    def _measured(self, statistics: str) -> None:
        if any(broker["state"] == "UP" for broker in json.loads(statistics)["brokers"].values()):
            self._box.link = "connected"
        elif self._box.link == "connected":
            self._box.link = "cut off; retrying"


@stateful("read kafka")
class ReadKafka(Feed[ReadKafkaParams]):
    """Consumes a Kafka topic.

    A message holds one or more rows of JSON or CSV. The box shows the state of its connection, and reconnects by
    itself. It needs the `kafka` extra.
    """

    name = "read_kafka"
    icon = "apache-kafka"
    params_model = ReadKafkaParams
    has_own_past = True

    _first_message: Annotated[list[str], Field("beginning")]

    def __init__(self, params: ReadKafkaParams, site: Site) -> None:
        super().__init__(params, site)
        self._connection = _Connection(self, params)
        self.uses = [*self.uses, f"consumes {self._connection.address}"]
        self.pushes = params.group is None
        self._dealt_with: deque[list[Any]] = deque()
        self._first_message = []
        self._offsets: dict[int, int] = {}

    @property
    def can_wait(self) -> bool:
        """The broker keeps what has not been read."""
        return True

    @property
    def _next_offsets(self) -> Annotated[dict[int, int], Field("offsets")]:
        """By partition, the offset of the first message that has not been taken from the inbox."""
        return self.places

    @_next_offsets.setter
    def _next_offsets(self, offsets: dict[int, int]) -> None:
        self.places = offsets

    def beginning(self) -> list[str]:
        return self._first_message

    def pump(self, inbox: Inbox) -> None:
        params, connection = self.params, self._connection
        consumer = connection.library.Consumer(
            connection.settings()
            | {
                "group.id": params.group or f"workbench-{secrets.token_hex(8)}",
                "enable.auto.commit": params.group is not None,
                "enable.auto.offset.store": False,
                "session.timeout.ms": 10_000,
                "auto.offset.reset": "earliest" if params.start == "beginning" else "latest",
                "fetch.wait.max.ms": 25,
                "fetch.queue.backoff.ms": 25,
                "topic.metadata.refresh.interval.ms": 5000,
                "max.poll.interval.ms": 86_400_000,  # a paused run takes nothing
            }
        )
        self._offsets = dict(self.places)
        try:
            consumer.subscribe([params.topic], **({"on_assign": partial(self._seek, inbox)} if self.recovery else {}))
            while not inbox.closing.is_set():
                if (first := consumer.poll(0.05)) is not None:
                    self._take([first, *consumer.consume(1000, 0)], inbox)
                connection.check()
                self._store_offsets(consumer)
        finally:
            self._store_offsets(consumer)
            consumer.close()
            self.link = "closed"

    def _seek(self, inbox: Inbox, consumer: Any, partitions: list[Any]) -> None:
        """A checkpoint overrules the group. It also needs to know where a partition began that has been silent."""
        for each in consumer.committed(partitions, _PATIENCE) if self.params.group else partitions:
            first, stop = consumer.get_watermark_offsets(each, _PATIENCE)
            begin = each.offset if each.offset >= 0 else first if self.params.start == "beginning" else stop
            if not first <= (offset := self._offsets.get(each.partition, max(first, begin))) <= stop:
                self.notes["gap"] = f"Partition {each.partition} no longer has offset {offset:,}, so rows are missing."
            self._offsets[each.partition] = offset if first <= offset <= stop else first
        for each in partitions:
            each.offset = self._offsets[each.partition]
        consumer.assign(partitions)
        inbox.put(Piece(self.params.topic, b"", places=dict(self._offsets)))

    def _take(self, messages: list[Any], inbox: Inbox) -> None:
        for error in filter(None, (message.error() for message in messages)):
            self._connection.failed(error)
            self.notes["broker"] = f"The broker says: {error.str()}"
        if rows := [as_lines(message.value()) for message in messages if not message.error() and message.value()]:
            self.notes.pop("broker", None)
            if not self._first_message:
                self._first_message = [
                    digest(self.params.topic, messages[0].partition(), messages[0].offset(), rows[0])
                ]
            latest = {message.partition(): message for message in messages if not message.error()}
            receipt = None if self.pushes else partial(self._dealt_with.append, list(latest.values()))
            self._offsets |= (places := {partition: it.offset() + 1 for partition, it in latest.items()})
            inbox.put(Piece(self.params.topic, b"".join(rows), receipt=receipt, places=places))

    def _store_offsets(self, consumer: Any) -> None:
        while self._dealt_with:
            for message in self._dealt_with.popleft():
                with suppress(self._connection.library.KafkaException):  # its partition has gone to another consumer
                    consumer.store_offsets(message)


class WriteKafka(Publisher[WriteKafkaParams]):
    """Produces each row to a Kafka topic.

    Rows wait while the brokers are away. A run ends only when they have confirmed them all. It needs the `kafka` extra.
    """

    name = "write_kafka"
    icon = "apache-kafka"
    params_model = WriteKafkaParams

    def __init__(self, params: WriteKafkaParams, site: Site) -> None:
        super().__init__(params, site)
        self._connection = _Connection(self, params)
        if params.key is not None and site.inputs["rows"].schema.names:
            require(site.inputs["rows"], [params.key], "key")
        self.address = self._connection.address
        self.uses = [*self.uses, f"produces to {self.address}"]
        self._producer: Any = None

    def open(self) -> None:
        own = {"enable.idempotence": True, "message.timeout.ms": 0, "on_delivery": self._delivered}
        self._producer = self._connection.library.Producer(self._connection.settings() | own)

    def keys(self, arrived: Batches) -> list[str | None]:
        key = self.params.key
        return super().keys(arrived) if key is None else as_text(arrived["rows"].rows.column(key)).to_pylist()

    def send(self, message: bytes, key: str | None) -> None:
        try:
            self._producer.produce(self.params.topic, message, key)
        except (self._connection.library.KafkaException, BufferError) as error:
            raise BoxError(f"cannot send a row of {len(message):,} bytes to {self.address}: {error}") from None

    def attend(self, seconds: float) -> None:
        self._producer.poll(seconds)
        self._connection.check()

    def disconnect(self) -> None:
        if self._producer is not None:
            self._producer.purge(blocking=False)
            self._producer, self.link = None, "closed"

    def _delivered(self, error: Any, message: Any) -> None:
        if error is None:
            self.confirmed += 1
        else:
            self._connection.refusal = error.str()
