"""How Stop gives up boxes that are in long steps, since a kernel cannot be interrupted."""

import threading
from typing import Self

from workbench.core.box.roles import Interruptible, WritesFiles, as_role
from workbench.core.engine.node import Node


class Abandoned(BaseException):
    """Raised on the engine's thread when it comes back to a run that has been given up."""


class Guard:
    """The engine's thread runs a box's code `with guard.inside(node)`. Any thread may call `abandon`."""

    def __init__(self) -> None:
        self.abandoned: frozenset[Node] = frozenset()
        self._inside: list[Node] | None = None
        """While the engine's thread leaves the engine alone: the box that it is in, if any."""
        self.elsewhere: set[Node] = set()
        """The boxes that are on other threads."""
        self._lock = threading.Lock()

    def inside(self, node: Node) -> Self:
        self._inside = [node]
        return self

    def waiting(self) -> Self:
        """For the boxes on other threads."""
        self._inside = []
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside = None
            if self.abandoned:
                raise Abandoned

    def abandon(self) -> bool:
        """Give up any boxes that are running. One that writes a file is spared, or the file would be lost."""
        with self._lock:
            inside = self._inside
            if inside is not None and not any(as_role(node.box, WritesFiles).writes for node in inside):
                self.abandoned = frozenset((*inside, *self.elsewhere))
                for node in self.abandoned:
                    as_role(node.box, Interruptible).interrupt()
            return bool(self.abandoned)
