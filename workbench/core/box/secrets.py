"""How a box gets a secret that its flow names, and only for the address that the secret is tied to."""

import os
import re
from typing import Any, NamedTuple

from workbench.core.base import secret_store
from workbench.core.base.addresses import is_loopback, with_variables, without_password
from workbench.core.base.errors import BoxError
from workbench.core.base.secret_store import Secret
from workbench.core.box.params import Params, Role, param

REFERENCE = "secret:"
UNENCRYPTED = ", unencrypted"
"""Ends the `uses` of a box that would send a secret beyond this machine in clear."""


def name_in(written: Any) -> str | None:
    """The name of the secret that a parameter's value refers to, if it does."""
    is_reference = isinstance(written, str) and written.startswith(REFERENCE)
    return name if is_reference and secret_store.NAME.fullmatch(name := written.removeprefix(REFERENCE)) else None


def is_secret(role: Role | None, written: Any) -> bool:
    """Whether the value of a parameter with this role is a secret itself, as against a name for one."""
    if not written or name_in(written):
        return False
    if role == "secret address":
        return not (isinstance(written, str) and written.startswith("$") and written[1:].isidentifier())
    return role == "password" or (role == "address" and without_password(str(written)) != str(written))


class Destination(NamedTuple):
    """Where a secret would go. Each server is host:port, or the path of a local socket."""

    servers: tuple[str, ...]
    is_encrypted: bool

    @classmethod
    def of(cls, servers: str, *, is_encrypted: bool) -> "Destination":
        """`servers` have commas between them."""
        return cls(tuple(each.strip().lower() for each in servers.split(",")), is_encrypted)

    @classmethod
    def of_url(cls, url: str) -> "Destination":
        """To judge by its scheme, or by PostgreSQL's `sslmode`. Raises BoxError."""
        found = re.match(r"(?i)([a-z+]+)://(?:[^/?#]*@)?([^/?#]*)", with_variables(url, "url"))
        if found is None:
            raise BoxError("it must be an address such as https://example.org/hook")
        is_encrypted = found[1].lower() == "https" or re.search("[?&]sslmode=(require|verify-)", url) is not None
        return cls.of(found[2] or "localhost", is_encrypted=is_encrypted)

    @property
    def is_exposed(self) -> bool:
        is_local = all(each.startswith("/") or is_loopback(re.sub(r":[0-9]+$", "", each)) for each in self.servers)
        return not (self.is_encrypted or is_local)


def address_in(written: str, field: str) -> str:
    """The address that a parameter gives or names. Its box must then call `check_encrypted`, and never show it."""
    if (name := name_in(written)) is not None:
        if (secret := stored(name, field)).servers:
            raise BoxError(f'the secret "{name}" is a password, not an address', field)
        written = secret.value
    return with_variables(written, field)


def check_encrypted(written: str, destination: Destination, field: str) -> None:
    if (name := name_in(written)) is not None and destination.is_exposed and not stored(name, field).in_clear:
        raise BoxError(
            f'the secret "{name}" would go unencrypted to {", ".join(destination.servers)}; encrypt the connection, or '
            "allow that when you type the secret again (with workbench secret set, by --in-clear)",
            field,
        )


def stored(name: str, field: str, option: str = "") -> Secret:
    if (secret := secret_store.stored().get(name)) is None:
        command = f"workbench secret set {name}{option}"
        raise BoxError(f'the secret "{name}" is not set here; type it into the form, or run: {command}', field)
    return secret


def password_param(variable: str) -> Any:
    """The `password` of `LoginParams`."""
    help = f"Typed in the window, it goes to your settings, and the flow has only its name, as {REFERENCE}NAME."
    return param(None, help, null=f"the variable {variable}", role="password", rare=True)


class Login(NamedTuple):
    """`uses` are lines for the box's own, which say where the password goes."""

    password: str | None
    uses: list[str]

    def __repr__(self) -> str:
        return f"Login({self.uses})"


class LoginParams(Params):
    """The parameters of a box that logs in to a server. It declares a `password_param`."""

    def destination(self) -> Destination:
        raise NotImplementedError

    def login(self, written: str | None, variable: str, address: str) -> Login:
        """The password that is `written` by name, or else the one in a variable. `address` is for the analyst."""
        destination = self.destination()
        how = UNENCRYPTED if destination.is_exposed else ""
        if written is None:
            return Login(os.environ.get(variable), [f"sends the password in {variable} to {address}{how}"])
        if (name := name_in(written)) is None:
            raise BoxError(f"a flow holds no password; type it into the form, or give {REFERENCE}NAME", "password")
        servers = ",".join(destination.servers)
        secret = stored(name, "password", f" --for {servers}")
        if not set(destination.servers) <= set(secret.servers):
            owner = f"is for {','.join(secret.servers)}" if secret.servers else "is an address"
            raise BoxError(f'the secret "{name}" {owner}, so it is not sent to {servers}; type that one\'s', "password")
        check_encrypted(written, destination, "password")
        return Login(secret.value, [f'sends the secret "{name}" to {address}{how}'])
