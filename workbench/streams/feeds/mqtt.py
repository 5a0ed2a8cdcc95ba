"""The read_mqtt and write_mqtt boxes."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from workbench.core.base.errors import BoxError
from workbench.core.base.extras import from_extra
from workbench.core.base.state import after_restore
from workbench.core.box.box import Site
from workbench.core.box.params import param
from workbench.core.box.roles import Connects
from workbench.core.box.secrets import Destination, Login, LoginParams, password_param
from workbench.streams.feeds.feed import Feed, FeedParams, as_lines
from workbench.streams.feeds.publisher import Publisher, PublisherParams
from workbench.streams.sources.inbox import Inbox, Piece

PASSWORD = "WORKBENCH_MQTT_PASSWORD"
_KEEP_ALIVE_SECONDS = 10


class _BrokerParams(LoginParams):
    topic: str = param("workbench", "The topic. For reading, + stands for one level and # for the rest.")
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
        None, "With a name, the broker keeps messages for it while it is away.", null="none are kept", rare=True
    )


class WriteMqttParams(_BrokerParams, PublisherParams):
    pass


class _Connection:
    """Keeps trying to connect, on paho's thread, and says in its box's `link` how that goes."""

    def __init__(self, box: Connects, params: _BrokerParams, client_id: str | None = None) -> None:
        paho = from_extra("paho.mqtt.client", "mqtt")
        if not params.topic or "\0" in params.topic:
            raise BoxError("topic is empty or has a null character", "topic")
        if not params.host.strip():
            raise BoxError("host is empty", "host")
        self._box, self._params = box, params
        self.address = f"{'mqtts' if params.tls else 'mqtt'}://{params.host}:{params.port}/{params.topic}"
        self._login = Login(None, []) if params.user is None else params.login(params.password, PASSWORD, self.address)
        box.uses = self._login.uses
        self.refusal = ""
        self.on_connect: Callable[[], object] = lambda: setattr(box, "link", "connected")
        self.client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2, client_id or "", clean_session=not client_id
        )
        client.reconnect_delay_set(1, 4)
        client.connect_timeout = 2
        client.on_connect = self._connected
        client.on_connect_fail = lambda *_: setattr(box, "link", "no broker; retrying")
        client.on_disconnect = lambda *_: setattr(box, "link", "cut off; retrying")

    def start(self) -> None:
        params = self._params
        if params.user is not None:
            self.client.username_pw_set(params.user, self._login.password)
        if params.tls:
            self.client.tls_set()
        self._box.link = "connecting"
        self.client.connect_async(params.host, params.port, _KEEP_ALIVE_SECONDS)
        self.client.loop_start()

    def check(self) -> None:
        if self.refusal:
            raise BoxError(f"{self.address} refused: {self.refusal}", "user")

    def stop(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()
        self._box.link = "closed"

    def _connected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if not reason.is_failure:
            self.on_connect()
        elif reason != "Server unavailable":
            self.refusal = f"{str(reason).lower()}; set user, and password or the variable {PASSWORD}"


class ReadMqtt(Feed[ReadMqttParams]):
    """Subscribes to an MQTT topic.

    A message holds one or more rows of JSON or CSV. The box shows the state of its connection, and reconnects by
    itself. It needs the `mqtt` extra.
    """

    name = "read_mqtt"
    icon = "access-point"
    params_model = ReadMqttParams

    def __init__(self, params: ReadMqttParams, site: Site) -> None:
        super().__init__(params, site)
        self._connection = _Connection(self, params, params.client_id)
        levels = params.topic.split("/")
        if any(len(level) > 1 and {*level} & {*"+#"} for level in levels) or "#" in levels[:-1]:
            raise BoxError("in a topic, + and # must each fill a level, and # must come last", "topic")
        self.uses = [*self.uses, f"subscribes to {self._connection.address}"]
        self.pushes = params.client_id is None

    def pump(self, inbox: Inbox) -> None:
        params, connection = self.params, self._connection

        def subscribed(client: Any, data: Any, number: int, reasons: list[Any], properties: Any) -> None:
            connection.refusal = "the subscription is not allowed" if reasons[0].is_failure else ""
            self.link = "connected"

        def heard(client: Any, data: Any, message: Any) -> None:
            receipt = None if self.pushes else partial(client.ack, message.mid, message.qos)
            inbox.put(
                Piece(message.topic if params.origin else params.topic, as_lines(message.payload), receipt=receipt)
            )

        connection.on_connect = lambda: connection.client.subscribe(params.topic, params.qos)
        connection.client.on_subscribe, connection.client.on_message = subscribed, heard
        connection.client.manual_ack_set(not self.pushes)
        connection.start()
        try:
            while not inbox.closing.wait(0.1):
                connection.check()
        finally:
            connection.stop()


class WriteMqtt(Publisher[WriteMqttParams]):
    """Publishes each row to an MQTT topic.

    Rows wait while the broker is away, unless `qos` is 0. A run ends only when the broker has confirmed them all. It
    needs the `mqtt` extra.
    """

    name = "write_mqtt"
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

    def open(self) -> None:
        self._connection.on_connect = self._connected
        self._connection.client.on_publish = self._published
        self._connection.client.max_inflight_messages = 20 if self.params.qos == 2 else 200  # as mosquitto allows
        self._connection.start()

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
        """While paho connects or resends, it would put a new message ahead of those that it holds."""
        while self._held and self.link == "connected" and not self._is_resending:
            self._given += 1
            self._connection.client.publish(self.params.topic, self._held.popleft(), self.params.qos)

    def _connected(self) -> None:
        self._is_resending = self._given > self.confirmed
        self.link = "connected"

    def _published(self, *_: Any) -> None:
        self._is_resending = False
        self.confirmed += 1
        if self.confirmed >= self.sent:
            self._answered.set()
