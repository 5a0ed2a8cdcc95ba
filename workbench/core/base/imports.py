"""Keeping libraries from importing large ones that the workbench does not use, merely because they are installed."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Curtain(threading.local):
    hidden = ""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == self.hidden:
            raise ModuleNotFoundError(name=name)


_curtain = _Curtain()


@contextmanager
def hidden(module: str) -> Iterator[None]:
    """To this thread the module seems not to be installed, unless it has been imported already."""
    if _curtain not in sys.meta_path:
        sys.meta_path.insert(0, _curtain)
    _curtain.hidden = module
    try:
        yield
    finally:
        _curtain.hidden = ""
