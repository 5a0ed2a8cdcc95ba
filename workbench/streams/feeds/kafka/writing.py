"""The write_kafka box."""

from typing import Any, Literal

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.box.box import Batches, Site
from workbench.core.box.params import param
from workbench.core.box.roles import NeedsExtra
from workbench.core.rows.columns import as_text, require
from workbench.streams.feeds.kafka.connection import BrokerParams, Connection
from workbench.streams.feeds.publisher import Publisher, PublisherParams

_PARTITIONERS = {"murmur2": "murmur2_random", "crc32": "consistent_random"}


class WriteKafkaParams(BrokerParams, PublisherParams):
    key: str | None = param(
        None, "The column to key messages by. Rows with one key stay in order.", null="no key", role="column"
    )
    partitioner: Literal["murmur2", "crc32"] = param(
        "murmur2", "How a key picks its partition: murmur2 as Java's clients do, or crc32 as librdkafka's.", rare=True
    )


class WriteKafka(NeedsExtra, Publisher[WriteKafkaParams]):
    """Produces each row to a Kafka topic.

    Rows wait while the brokers are away. A run ends only when they have confirmed them all. It needs the `kafka` extra.
    """

    name = "write_kafka"
    extra = ("confluent_kafka", "kafka")
    icon = "apache-kafka"
    params_model = WriteKafkaParams

    def __init__(self, params: WriteKafkaParams, site: Site) -> None:
        super().__init__(params, site)
        self._connection = Connection(self, params)
        if params.key is not None and site.inputs["rows"].schema.names:
            require(site.inputs["rows"], [params.key], "key")
        self.address = self._connection.address
        self.uses = [*self.uses, f"produces to {self.address}"]
        self._producer: Any = None

    def open(self) -> None:
        own = {"enable.idempotence": True, "message.timeout.ms": 0, "on_delivery": self._delivered}
        own["partitioner"] = _PARTITIONERS[self.params.partitioner]
        self._producer = self._connection.library.Producer(self._connection.settings() | own)

    def keys(self, arrived: Batches) -> list[str | None]:
        key = self.params.key
        return super().keys(arrived) if key is None else as_text(arrived["rows"].rows.column(key)).to_pylist()

    def send(self, message: bytes, key: str | None) -> None:
        library = self._connection.library
        try:
            self._producer.produce(self.params.topic, message, key)
        except (library.KafkaException, BufferError) as error:
            is_too_large = error.args[0] == library.KafkaError.MSG_SIZE_TOO_LARGE
            if not (is_too_large and self.site.inputs["rows"].is_open_ended):
                raise BoxError(f"cannot send a row of {len(message):,} bytes to {self.address}: {error}") from None
            self.sent, self.rejected = self.sent - 1, self.rejected + 1
            self.notes["large"] = f"Left out {count(self.rejected, 'row')} too large for one message."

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
