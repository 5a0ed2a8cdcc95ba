"""Libraries that are installed only on request."""

import importlib
from types import ModuleType

from workbench.core.errors import BoxError


def from_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise BoxError(
            f'this box needs the {extra} extra; in the workbench\'s folder, run: pip install ".[{extra}]"'
        ) from None
