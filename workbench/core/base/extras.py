"""Libraries that are installed only on request."""

import importlib
import re
import sys
from importlib import metadata
from importlib.util import find_spec
from types import ModuleType

from workbench.core.base.errors import BoxError

DISTRIBUTION = "stream-mining-workbench"


def from_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise BoxError(f"this box needs the {extra} extra; {how_to_install(extra)}") from None


def how_to_install(extra: str) -> str:
    """The advice names the extra's libraries and this very Python, so it holds wherever the workbench came from."""
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    if libraries := _libraries(extra):
        return f"to get it, run: {install} " + " ".join(f'"{library}"' for library in libraries)
    return f'to get it, run this in the workbench\'s source folder: {install} ".[{extra}]"'


def _libraries(extra: str) -> list[str]:
    try:
        required = [line.partition(";") for line in metadata.requires(DISTRIBUTION) or ()]
    except metadata.PackageNotFoundError:
        return []
    is_wanted = re.compile(rf"""extra == ['"]{re.escape(extra)}['"]""").search
    return [library.strip() for library, _, marker in required if is_wanted(marker)]
