"""What reading and writing share: the brokers, the login, and the state of the connection."""

import json
import logging
import re
from typing import Any, Literal

from workbench.core.base.errors import BoxError
from workbench.core.base.extras import from_extra
from workbench.core.box.params import param
from workbench.core.box.roles import Connects
from workbench.core.box.secrets import Destination, Login, LoginParams, password_param

PASSWORD = "WORKBENCH_KAFKA_PASSWORD"

_LOG = logging.getLogger(__name__)
_LOG.addHandler(logging.NullHandler())


class BrokerParams(LoginParams):
    topic: str = param("workbench", "The topic.")
    servers: str = param("127.0.0.1:9092", "Brokers to start from, with commas between.", role="address")
    user: str | None = param(None, "Who to log in as.", null="none", rare=True)
    password: str | None = password_param(PASSWORD)
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = param("PLAIN", "How to log in.", rare=True)
    tls: bool = param(False, "Encrypt, and check the brokers' certificates.", rare=True)

    def destination(self) -> Destination:
        return Destination.of(self.servers, is_encrypted=self.tls)


class Connection:
    """librdkafka reconnects by itself. This says in the box's `link` how that goes."""

    def __init__(self, box: Connects, params: BrokerParams) -> None:
        self.library: Any = from_extra("confluent_kafka", "kafka")
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", params.topic):
            raise BoxError("a topic's name may hold only letters, digits, dots, hyphens and underscores", "topic")
        if not params.servers.strip():
            raise BoxError("servers is empty", "servers")
        self._box, self._params = box, params
        self.address = f"kafka://{params.servers}/{params.topic}"
        self._login = Login(None, []) if params.user is None else params.login(params.password, PASSWORD, self.address)
        box.uses = self._login.uses
        self.topic, self.refusal, self.is_up = params.topic, "", False
        self.breaks = 0
        """How often a connection to a broker has failed."""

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
            self._box.link, self.is_up = "no broker; retrying", False
        self.breaks += error.name() in ("_TRANSPORT", "_ALL_BROKERS_DOWN")

    def _measured(self, statistics: str) -> None:
        was_up, self.is_up = self.is_up, any(it["state"] == "UP" for it in json.loads(statistics)["brokers"].values())
        if self.is_up:
            self._box.link = "connected"
        elif was_up:
            self._box.link = "cut off; retrying"
        self.breaks += was_up and not self.is_up
