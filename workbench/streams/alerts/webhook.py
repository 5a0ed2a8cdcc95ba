"""Posting an alert as JSON."""

import json
import os
from urllib.parse import urlsplit

from workbench.core.base.errors import BoxError
from workbench.core.box.secrets import Destination, address_in, check_encrypted
from workbench.streams.alerts.payloads import PAYLOADS, Format, format_for
from workbench.streams.alerts.sender import Message
from workbench.streams.feeds import web

VARIABLE = "WORKBENCH_WEBHOOK"
PAUSES = (1.0, 4.0)


class Webhook:
    """The rest of an address is often a secret, so only its `origin` is ever shown."""

    def __init__(self, written: str, format: Format | None) -> None:
        is_variable = written.startswith("$") and not written.startswith("${")
        if is_variable and not written[1:].startswith(VARIABLE):
            raise BoxError(f"the name of a webhook's variable must start with {VARIABLE}", "webhook")
        self._address = (os.environ.get(written[1:], "") if is_variable else address_in(written, "webhook")).strip()
        if not self._address and is_variable:
            raise BoxError(f"the environment variable {written[1:]} is not set", "webhook")
        if not web.is_address(self._address):
            raise BoxError("webhook must be an address such as https://example.org/hook", "webhook")
        if "@" in (parts := urlsplit(self._address)).netloc:
            raise BoxError("a webhook's address cannot hold a user or password; put a token in its path", "webhook")
        self.origin = web.origin_of(self._address)
        self.format = format or format_for(parts)
        check_encrypted(written, Destination.of_url(self._address), "webhook")

    def post(self, message: Message) -> None:
        body = json.dumps(PAYLOADS[self.format](message), ensure_ascii=False).encode()
        web.request(self._address, {"Content-Type": "application/json"}, body)
