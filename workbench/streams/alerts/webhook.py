"""Posting an alert as JSON."""

import json
import os
from urllib.parse import urlsplit

from workbench.core.base.addresses import is_loopback
from workbench.core.base.errors import BoxError
from workbench.core.box.secrets import Destination, address_in, check_encrypted
from workbench.streams.alerts.sender import Message, Transient

VARIABLE = "WORKBENCH_WEBHOOK"
PAUSES = (1.0, 4.0)
_TIMEOUT = 5


class Webhook:
    """The rest of an address is often a secret, so only its `origin` is ever shown."""

    def __init__(self, written: str) -> None:
        is_variable = written.startswith("$") and not written.startswith("${")
        if is_variable and not written[1:].startswith(VARIABLE):
            raise BoxError(f"the name of a webhook's variable must start with {VARIABLE}", "webhook")
        self._address = (os.environ.get(written[1:], "") if is_variable else address_in(written, "webhook")).strip()
        if not self._address and is_variable:
            raise BoxError(f"the environment variable {written[1:]} is not set", "webhook")
        try:
            parts = urlsplit(self._address)
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_sound = False
        if not is_sound or not self._address.isascii() or not self._address.isprintable() or " " in self._address:
            raise BoxError("webhook must be an address such as https://example.org/hook", "webhook")
        if "@" in parts.netloc:
            raise BoxError("a webhook's address cannot hold a user or password; put a token in its path", "webhook")
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self._is_local = is_loopback(parts.hostname or "")
        check_encrypted(written, Destination.of_url(self._address), "webhook")

    def post(self, message: Message) -> None:
        """A redirect is not followed, since the analyst has allowed only this address."""
        from http.client import HTTPException
        from urllib import error, request

        class Staying(request.HTTPRedirectHandler):
            def redirect_request(self, *_: object) -> None:
                return None

        opener = request.build_opener(Staying, request.ProxyHandler({} if self._is_local else None))
        body = json.dumps(message, ensure_ascii=False).encode()
        try:
            opener.open(
                request.Request(self._address, body, {"Content-Type": "application/json"}), timeout=_TIMEOUT
            ).close()
        except error.HTTPError as refusal:
            refusal.close()
            kind = Transient if refusal.code >= 500 or refusal.code in (408, 429) else BoxError
            raise kind(f"{self.origin} answered {refusal.code}") from None
        except (OSError, HTTPException) as failure:
            reason = getattr(failure, "reason", failure)
            raise Transient(f"cannot reach {self.origin}: {getattr(reason, 'strerror', None) or reason}") from None
