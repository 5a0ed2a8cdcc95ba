"""One HTTP request, to just the address that the analyst has allowed."""

import email.utils
import time
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from workbench.core.base.addresses import is_loopback
from workbench.core.base.errors import BoxError

_TIMEOUT = 5


class Transient(BoxError):
    """It failed in a way that may pass. The server may have said how many `seconds` to wait."""

    def __init__(self, message: str, seconds: float | None = None) -> None:
        super().__init__(message)
        self.seconds = seconds


class Refused(BoxError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def is_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        is_sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return is_sound and text.isascii() and text.isprintable() and " " not in text


def origin_of(address: str) -> str:
    """The rest of an address is often a secret."""
    return "{0.scheme}://{0.netloc}".format(urlsplit(address))


def request(address: str, headers: Mapping[str, str], body: bytes | None = None, most_bytes: int = 0) -> bytes:
    """A POST if it has a body. A redirect is not followed. Raises Transient or Refused."""
    import urllib.error
    import urllib.request
    from http.client import HTTPException

    class Staying(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *_: object) -> None:
            return None

    proxies = urllib.request.ProxyHandler({} if is_loopback(urlsplit(address).hostname or "") else None)
    opener, origin = urllib.request.build_opener(Staying, proxies), origin_of(address)
    try:
        with opener.open(urllib.request.Request(address, body, dict(headers)), timeout=_TIMEOUT) as answer:
            return answer.read(most_bytes)
    except urllib.error.HTTPError as refusal:
        refusal.close()
        message = f"{origin} answered {refusal.code}"
        if refusal.code >= 500 or refusal.code in (408, 429):
            raise Transient(message, _seconds_until(refusal.headers.get("Retry-After", "").strip())) from None
        raise Refused(message, refusal.code) from None
    except (OSError, HTTPException) as failure:
        reason = getattr(failure, "reason", failure)
        raise Transient(f"cannot reach {origin}: {getattr(reason, 'strerror', None) or reason}") from None


def _seconds_until(retry_after: str) -> float | None:
    """The header is a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.replace(".", "", 1).isdecimal():
            return float(retry_after)
        if (date := email.utils.parsedate_tz(retry_after)) is not None:
            return max(0.0, email.utils.mktime_tz(date) - time.time())
    return None
