"""Addresses as text: the variables in them, whether they leave this machine, and what may be shown of them."""

import ipaddress
import os
import re

from workbench.core.base.errors import BoxError

VARIABLE_PREFIX = "WORKBENCH_VAR_"

_PASSWORD = re.compile(
    r"(?<=://)([^:/@\s]*):\S{0,2000}(?=@)|(?:ssl)?password\s*=\s*(?:'[^']*'|[^&\s]*)&?", re.IGNORECASE
)
_WEB_PATH = re.compile(r"""(https?://[^/?#\s"']*)[/?#][^\s"']+""", re.IGNORECASE)


def with_variables(written: str, field: str) -> str:
    """A path or an address with each `${NAME}` filled in.

    Nothing tells which variables are secret, so a flow sees only those whose names offer them to it.
    """

    def value(match: re.Match[str]) -> str:
        if not (name := match[1]).startswith(VARIABLE_PREFIX):
            raise BoxError(f"a flow can use only variables whose names start with {VARIABLE_PREFIX}, not {name}", field)
        if not os.environ.get(name):
            raise BoxError(f"the environment variable {name} is not set", field)
        return os.environ[name]

    return re.sub(r"\$\{(\w+)\}", value, written)


def file_in(address: str) -> str | None:
    """The path in a database's address, if that is sqlite:///PATH or just a path."""
    if address.startswith("sqlite:///"):
        return address.removeprefix("sqlite:///")
    return None if ":" in address[2:] or "=" in address or re.fullmatch(r"\$\{\w+\}", address) else address


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def without_password(address: str) -> str:
    return _PASSWORD.sub(r"\1", address)


def redacted(text: str) -> str:
    """Text without the passwords of the addresses in it, and with no more of a web address than its server."""
    return _WEB_PATH.sub(r"\1/…", without_password(text))
