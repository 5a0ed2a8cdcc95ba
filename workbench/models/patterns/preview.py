"""What to show while the one report of a whole input is yet to come."""

from collections.abc import Callable
from weakref import WeakMethod

from workbench.core.rows.batch import Batch, Stream

PREVIEW_BASKETS = 10_000
"""A preview rests on a sample of about so many baskets."""
PREVIEW_TITLE = "So far"
GROWTH = 1.05
"""A preview is made again once the baskets have grown by this much, so that all of them together cost little."""


class Preview:
    """The way from a box to an estimate of its report, for the views of the boxes that read it.

    It is made only when someone looks, and never travels on an arrow, so no output can depend on it.
    """

    def __init__(self, box: str) -> None:
        self._box = box
        self._source: Callable[[], Callable[[], Batch | None] | None] = lambda: None

    def offer(self, method: Callable[[], Batch | None]) -> None:
        """The method gives the same batch until it has a newer one."""
        self._source = WeakMethod(method)

    def of(self, stream: Stream) -> Batch | None:
        """None if the stream has been through another box, such as a filter, or if the box runs on another worker."""
        method = self._source()
        return method() if method and stream.name == self._box else None
