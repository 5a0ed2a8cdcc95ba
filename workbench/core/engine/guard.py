"""How Stop gives up a box that is in a long step, since a kernel cannot be interrupted."""

import threading
from typing import Self

from workbench.core.box.roles import Interruptible, WritesFiles, as_role
from workbench.core.engine.node import Node


class Abandoned(BaseException):
    """Raised on the engine's thread when a box that was abandoned returns to it."""


class Guard:
    """The engine's thread runs a box's code `with guard.inside(node)`. Any thread may call `abandon`."""

    def __init__(self) -> None:
        self.abandoned: Node | None = None
        self._inside: Node | None = None
        self._lock = threading.Lock()

    def inside(self, node: Node) -> Self:
        self._inside = node
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside = None
            if self.abandoned is not None:
                raise Abandoned

    def abandon(self) -> bool:
        """Give up the box that is running, if any is. A box that writes a file is spared, or the file would be lost."""
        with self._lock:
            if self._inside is not None and not as_role(self._inside.box, WritesFiles).writes:
                self.abandoned = self._inside
                as_role(self._inside.box, Interruptible).interrupt()
            return self.abandoned is not None
