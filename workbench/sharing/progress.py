"""How long work says how far it has got."""

from collections.abc import Callable

Progress = Callable[[float], None]
"""A function that is told the share done, every so often. Raising cancels the work, which leaves nothing behind."""


def unwatched(share: float) -> None:
    """The `Progress` of work that nobody is waiting on."""
