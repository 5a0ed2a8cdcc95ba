"""The user's secrets, by name, in a file of the settings that only the user can read."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pydantic

from workbench.core.base import settings
from workbench.core.base.errors import BoxError
from workbench.core.base.files import Replacement

NAME = re.compile(r"\w[\w.-]{0,99}")


class Secret(NamedTuple):
    """A password for some `servers`, each as host:port. Without any, the value is itself an address.

    With `in_clear`, its owner has let it leave this machine unencrypted.
    """

    value: str
    servers: tuple[str, ...] = ()
    in_clear: bool = False

    def __repr__(self) -> str:
        return f"Secret(for {self.servers})"


def path() -> Path:
    return settings.folder() / settings.SECRETS


def stored() -> dict[str, Secret]:
    """Raises BoxError, as all of these do."""
    try:
        return pydantic.TypeAdapter(dict[str, Secret]).validate_json(path().read_bytes(), strict=True)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise BoxError(f"cannot read {path()}: {error.strerror}") from None
    except ValueError:  # its message would quote a secret
        raise BoxError(f"{path()} is damaged; mend it or delete it") from None


@contextmanager
def changing() -> Iterator[dict[str, Secret]]:
    """The secrets, which are saved as the block leaves them."""
    from filelock import FileLock

    try:
        path().parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path().with_suffix(".lock")):
            yield (secrets := stored())
            with Replacement(path(), mode=0o600) as file:
                file.write(json.dumps({name: it._asdict() for name, it in secrets.items()}, indent=2).encode())
    except OSError as error:
        raise BoxError(f"cannot save {path()}: {error.strerror}") from None


def as_name(words: str) -> str:
    return re.sub(r"\W+", "-", words).strip("-")[:80] or "unnamed"


def keep(secret: Secret, wanted: str) -> str:
    """Store a secret, and return its name. It replaces no other, since other flows may use that."""
    with changing() as secrets:
        names = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        name = next(name for name in names if secrets.get(name, secret)[:2] == secret[:2])
        secrets[name] = secret
    return name
