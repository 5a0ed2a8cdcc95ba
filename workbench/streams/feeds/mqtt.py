"""The read_mqtt and write_mqtt boxes."""

import re
import secrets
import ssl
import sys
import threading
import zlib
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.extras import from_extra
from workbench.core.base.state import after_restore
from workbench.core.box.box import Site
from workbench.core.box.params import param
from workbench.core.box.roles import Connects, NeedsExtra
from workbench.core.box.secrets import Destination, Login, LoginParams, password_param
from workbench.streams.feeds.feed import Feed, FeedParams, as_lines
from workbench.streams.feeds.publisher import Publisher, PublisherParams
from workbench.streams.feeds.topics import Topic
from workbench.streams.sources.inbox import Inbox
from workbench.streams.sources.pieces import Piece
from workbench.streams.sources.repeats import MOST_IN_FLIGHT

PASSWORD = "WORKBENCH_MQTT_PASSWORD"
_KEEP_ALIVE_SECONDS = 10
_MOST_UNANSWERED = 200
_DELIMITER = re.compile(rb"[,;\t|]")
_FOR_EVER, _FOR_A_MONTH, _FOR_A_WHILE = 2**32 - 1, 30 * 86_400, 600


class _BrokerParams(LoginParams):
    topic: str = param(
        "workbench", "The topic. For reading, + stands for one level and # for the rest; +room also makes a column."
    )
    host: str = param("127.0.0.1", "The broker's address.", role="address")
    port: int = param(1883, "The broker's port.", least=1, most=65_535, role="address")
    qos: int = param(1, "0 is at most once, 1 at least once, 2 exactly once.", least=0, most=2, rare=True)
    user: str | None = param(None, "Who to log in as.", null="none", rare=True)
    password: str | None = password_param(PASSWORD)
    tls: bool = param(False, "Encrypt, and check the broker's certificate.", rare=True)

    def destination(self) -> Destination:
        return Destination.of(f"{self.host}:{self.port}", is_encrypted=self.tls)


class ReadMqttParams(_BrokerParams, FeedParams):
    header_needs_proof: ClassVar[bool] = True

    client_id: str | None = param(
        None,
        "With a name, the broker keeps messages for it between runs.",
        null="one that lasts as long as the checkpoints",
        rare=True,
    )


class WriteMqttParams(_BrokerParams, PublisherParams):
    pass


class _Session(NamedTuple):
    """The broker keeps messages for so many `seconds` without a connection. It `lasts` if it outlives the run."""

    client_id: str = ""
    seconds: int = 0
    lasts: bool = False


class _Connection:
    """Keeps trying to connect, on paho's thread, and says in its box's `link` how that goes.

    It speaks MQTT 5, which alone reports a refused message and lets many be in flight, or 3.1.1 if the broker cannot.
    `prepare` is given each new client. `serial` counts the connections, and `limits` are the broker's for this one.
    """

    is_modern = True

    def __init__(self, box: Connects, params: _BrokerParams) -> None:
        self.paho = from_extra("paho.mqtt.client", "mqtt")
        if not params.topic or "\0" in params.topic:
            raise BoxError("topic is empty or has a null character", "topic")
        if not params.host.strip():
            raise BoxError("host is empty", "host")
        self._box, self._params = box, params
        self.address = f"{'mqtts' if params.tls else 'mqtt'}://{params.host}:{params.port}/{params.topic}"
        self._login = Login(None, []) if params.user is None else params.login(params.password, PASSWORD, self.address)
        box.uses = self._login.uses
        self.refusal = ""
        self.on_connect: Callable[[], object] = lambda: None
        self.client: Any = None
        self.limits: Any = None
        self.serial, self._was_turned_away = 0, False

    def start(self, prepare: Callable[[Any], None], session: _Session = _Session()) -> None:  # noqa: B008
        self._prepare, self._session, self._box.link = prepare, session, "connecting"
        self._dial()

    def _dial(self) -> None:
        params, paho, session = self._params, self.paho, self._session
        self.client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            session.client_id,
            clean_session=None if self.is_modern else not session.lasts,
            protocol=paho.MQTTv5 if self.is_modern else paho.MQTTv311,
        )
        client.reconnect_delay_set(1, 4)
        client.connect_timeout = 2
        client.on_connect, client.on_connect_fail, client.on_disconnect = self._connected, self._failed, self._cut_off
        self._prepare(client)
        if params.user is not None:
            client.username_pw_set(params.user, self._login.password)
        if params.tls:
            client.tls_set()
        terms = self.properties("CONNECT", SessionExpiryInterval=session.seconds, ReceiveMaximum=MOST_IN_FLIGHT)
        modern = {"clean_start": not session.client_id, "properties": terms} if self.is_modern else {}
        client.connect_async(params.host, params.port, _KEEP_ALIVE_SECONDS, **modern)
        client.loop_start()

    def properties(self, packet: str, **values: int) -> Any:
        made = self.paho.Properties(getattr(self.paho.PacketTypes, packet))
        for name, value in values.items():
            setattr(made, name, value)
        return made

    def check(self) -> None:
        if self.refusal:
            raise BoxError(f"{self.address} refused: {self.refusal}", "user")
        if self._was_turned_away and not self.serial:
            self.client.disconnect()
            self.client.loop_stop()
            self.is_modern, self._was_turned_away = not self.is_modern, False
            self._dial()

    def stop(self) -> None:
        if self.client is not None:
            is_over = self.is_modern and not self._session.lasts
            self.client.disconnect(
                properties=self.properties("DISCONNECT", SessionExpiryInterval=0) if is_over else None
            )
            self.client.loop_stop()
        self._box.link = "closed"

    def _connected(self, client: Any, data: Any, flags: Any, reason: Any, limits: Any) -> None:
        if not reason.is_failure:
            self.serial, self.limits = self.serial + 1, limits
            self.on_connect()
        elif str(reason) not in ("Server unavailable", "Server busy", "Unsupported protocol version"):
            self.refusal = f"{str(reason).lower()}; set user, and password or the variable {PASSWORD}"

    def _failed(self, *_: Any) -> None:
        """paho calls this while it handles the error."""
        if isinstance(error := sys.exception(), ssl.SSLCertVerificationError):
            self.refusal = f"its certificate is not trusted ({error.verify_message}); SSL_CERT_FILE can name its issuer"
        self._box.link = "no broker; retrying"

    def _cut_off(self, *_: Any) -> None:
        """A broker that does not know the version may just hang up."""
        self._box.link, self._was_turned_away = "cut off; retrying", True


class ReadMqtt(NeedsExtra, Feed[ReadMqttParams]):
    """Subscribes to an MQTT topic.

    A message holds one or more rows of JSON or CSV, or a bare value. The box shows the state of its connection, and
    reconnects by itself. With checkpoints it acknowledges a message only once that is on disk, and the broker keeps
    those that are sent between runs. It needs the `mqtt` extra.
    """

    name = "read_mqtt"
    extra = ("paho.mqtt.client", "mqtt")
    icon = "access-point"
    params_model = ReadMqttParams

    def __init__(self, params: ReadMqttParams, site: Site) -> None:
        self._topic = Topic(params.topic, has_column=params.origin is None and params.fields == "all")
        self.is_mixed = self._topic.is_wild
        super().__init__(params, site)
        self._connection = _Connection(self, params)
        self.uses = [*self.uses, f"subscribes to {self._connection.address}"]
        self.pushes = params.client_id is None
        self._last: tuple[str, bytes, object] = ("", b"", None)

    def columns_from(self, origins: pa.Array) -> dict[str, pa.Array]:
        return self._topic.columns(origins)

    def open(self) -> None:
        self.pushes = self.pushes or self.is_logged
        super().open()

    def pump(self, inbox: Inbox) -> None:
        connection, is_answered = self._connection, threading.Event()
        is_manual = self.log is not None or not self.pushes

        def prepare(client: Any) -> None:
            client.on_subscribe, client.on_message = self._subscribed, partial(self._heard, inbox, is_manual)
            client.on_unsubscribe = lambda *_: is_answered.set()
            client.manual_ack_set(is_manual)

        earlier = self._topic.filter if self.log is None else self.log.first("topic", self._topic.filter)
        connection.on_connect = partial(self._subscribe, earlier)
        connection.start(prepare, self._session())
        try:
            while not inbox.closing.wait(0.1):
                connection.check()
            if is_manual and self.link == "connected":  # an answer shows that the broker has our acknowledgements
                is_answered.clear()
                connection.client.unsubscribe(f"{self._topic.example}/-")
                is_answered.wait(1)
        finally:
            connection.stop()

    def _session(self) -> _Session:
        name = f"workbench{secrets.token_hex(7)}"
        if self.params.client_id:
            return _Session(self.params.client_id, _FOR_EVER, lasts=True)
        if self.log is not None:
            return _Session(self.log.first("client", name), _FOR_A_MONTH, lasts=True)
        return _Session(name, _FOR_A_WHILE)

    def _subscribe(self, earlier: str) -> None:
        """At QoS 2, paho would confirm a message that it has only in memory. Redeliveries are known anyway.

        A mark tells this subscription from others of the session. It slows every message, so it is used sparingly.
        """
        connection, topic, qos = self._connection, self._topic.filter, min(self.params.qos, 1)
        if connection.is_modern:
            options = connection.paho.SubscribeOptions(qos, retainHandling=1)  # only to a subscription that is new
            mark = connection.properties("SUBSCRIBE", SubscriptionIdentifier=1 + zlib.crc32(topic.encode()) % 2**27)
            may_mark = getattr(connection.limits, "SubscriptionIdentifierAvailable", True)
            is_marked = may_mark and (self.params.client_id or earlier != topic)
            connection.client.subscribe(topic, options=options, properties=mark if is_marked else None)
        else:
            connection.client.subscribe(topic, qos)
        if earlier != topic:
            connection.client.unsubscribe(earlier)

    def _subscribed(self, client: Any, data: Any, number: int, reasons: list[Any], properties: Any) -> None:
        self._connection.refusal = "the subscription is not allowed" if reasons[0].is_failure else ""
        self.link = "connected"

    def _heard(self, inbox: Inbox, is_manual: bool, client: Any, data: Any, message: Any) -> None:
        """A session may still have the subscription of an earlier flow, whose messages are others, or second copies."""
        topic, payload, qos = message.topic, message.payload, message.qos
        receipt = partial(self._acknowledge, self._connection.serial, message.mid) if is_manual and qos else None
        heard = (topic, payload, getattr(message.properties, "SubscriptionIdentifier", None))
        if not self._topic.matches(topic) or (heard[:2] == self._last[:2] and heard != self._last):
            self.notes["subscription"] = "Passed over messages of a topic that this client subscribed to earlier."
            if receipt is not None:
                receipt()
            return
        self.link = "connected"  # a session's backlog comes ahead of the answer to the subscription
        self._last, lines = heard, as_lines(payload)
        # A topic may have a header of its own, and what is not text must not keep the columns from being learnt.
        is_apart = (self.params.origin and lines[:1] != b"{" and _DELIMITER.search(lines)) or b"\0" in lines
        origin = f"{topic}\0" if is_apart else self.params.topic
        piece = Piece(
            origin,
            lines,
            receipt=receipt,
            topic=topic,
            serial=message.mid,
            is_resent=bool(message.dup),
            is_retained=bool(message.retain),
        )
        try:
            inbox.put(piece)
        except BoxError:  # the log has failed, which the inbox will report
            client.on_message = None

    def _acknowledge(self, connection: int, message: int) -> None:
        """Another connection may have given the number to another message."""
        if connection == self._connection.serial and self._connection.client.is_connected():
            self._connection.client.ack(message, 1)


class WriteMqtt(NeedsExtra, Publisher[WriteMqttParams]):
    """Publishes each row to an MQTT topic.

    Rows wait while the broker is away, unless `qos` is 0. A run ends only when the broker has confirmed them all. It
    needs the `mqtt` extra.
    """

    name = "write_mqtt"
    extra = ("paho.mqtt.client", "mqtt")
    icon = "broadcast"
    params_model = WriteMqttParams

    def __init__(self, params: WriteMqttParams, site: Site) -> None:
        super().__init__(params, site)
        self._connection = _Connection(self, params)
        if {*params.topic} & {*"+#"}:
            raise BoxError("a topic to publish to cannot hold + or #", "topic")
        self.address = self._connection.address
        self.uses = [*self.uses, f"publishes to {self.address}"]
        self._answered = threading.Event()
        self._dropped = self._given = 0
        self._held: deque[bytes] = deque()
        self._is_resending = False
        self._window, self._handing_over = _MOST_UNANSWERED, threading.Lock()

    def open(self) -> None:
        self._connection.on_connect = self._connected
        self._connection.start(self._prepare)

    def _prepare(self, client: Any) -> None:
        client.on_publish, client.max_inflight_messages = self._published, _MOST_UNANSWERED
        if handle := getattr(client, "_handle_pubrec", None):
            client._handle_pubrec = partial(self._received, client, handle)

    def _received(self, client: Any, handle: Callable[[], int]) -> int:
        """At QoS 2 a refusal is in the broker's first answer, whose reason paho does not pass on."""
        if (reason := bytes(client._in_packet["packet"][2:3])) >= b"\x80":
            self._refused(
                self._connection.paho.ReasonCode(self._connection.paho.PacketTypes.PUBREC, identifier=reason[0])
            )
            return 0
        return handle()

    def _refused(self, reason: Any) -> None:
        self._connection.refusal = f"a message was not accepted ({str(reason).lower()})"
        self._answered.set()

    def send(self, message: bytes, key: str | None) -> None:
        if self.params.qos:
            self._held.append(message)
            self._hand_over()
        elif self._connection.client.publish(self.params.topic, message).rc:
            self.sent, self._dropped = self.sent - 1, self._dropped + 1
            self.notes["dropped"] = f"With qos 0, {self._dropped:,} rows were dropped while the broker was away."

    def attend(self, seconds: float) -> None:
        self._connection.check()
        self._answered.clear()
        self._hand_over()
        self._answered.wait(seconds)

    def is_ready(self) -> bool:
        return bool(self.params.qos) or self.link != "connecting"

    def disconnect(self) -> None:
        self._connection.stop()

    @after_restore
    def _count_given(self) -> None:
        self._given = self.sent

    def _hand_over(self) -> None:
        """While paho connects or resends, it would put a new message ahead of those that it holds.

        Its thread calls this too, with locks that `publish` needs, and so must not wait.
        """
        if not self._handing_over.acquire(blocking=False):
            return
        try:
            while self._held and self.link == "connected" and not self._is_resending:
                if self._given - self.confirmed >= self._window:
                    return
                self._given += 1
                self._connection.client.publish(self.params.topic, self._held.popleft(), self.params.qos)
        finally:
            self._handing_over.release()

    def _connected(self) -> None:
        usual = 20 if self.params.qos == 2 else _MOST_UNANSWERED  # as mosquitto allows
        self._window = min(_MOST_UNANSWERED, getattr(self._connection.limits, "ReceiveMaximum", usual))
        self._is_resending = self._given > self.confirmed
        self.link = "connected"

    def _published(self, client: Any, data: Any, number: int, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._refused(reason)
            return
        self._is_resending, self.confirmed = False, self.confirmed + 1
        self._hand_over()
        if self.confirmed >= self.sent:
            self._answered.set()
