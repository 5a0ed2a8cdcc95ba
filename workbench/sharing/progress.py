"""How long work says how far it has got."""

from collections.abc import Callable

Progress = Callable[[float], None]
"""Told the share done, every so often. It may raise to cancel the work, which then leaves nothing behind."""


def unwatched(share: float) -> None:
    """For work that nobody is waiting on."""
