"""Where installed plug-ins are, and how one is imported. Only a plug-in's own process imports it."""

import hashlib
import sys
import types
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple

from workbench.plugins.bases import Plugin
from workbench.plugins.blame import CodePlace, blaming
from workbench.plugins.declaration import BASES, is_box

GROUP = "workbench.boxes"


class PluginOrigin(NamedTuple):
    """A file, or else an entry point's `module` or `module:Class`."""

    file: str = ""
    target: str = ""

    @property
    def place(self) -> CodePlace:
        return CodePlace(self.file or f"entry point {self.target}")

    def digest(self) -> str:
        """Of a file's text. A package has none."""
        try:
            return hashlib.sha256(Path(self.file).read_bytes()).hexdigest() if self.file else ""
        except OSError:
            return ""


def in_packages() -> list[PluginOrigin]:
    return [PluginOrigin(target=target) for target in sorted({point.value for point in entry_points(group=GROUP)})]


def in_folder(folder: Path) -> list[PluginOrigin]:
    """Raises OSError."""
    paths = sorted(folder.iterdir())
    return [PluginOrigin(str(path)) for path in paths if path.suffix == ".py" and not path.name.startswith(("_", "."))]


def load(origin: PluginOrigin) -> list[type[Plugin]]:
    """The boxes that it defines, but for those whose names start with an underscore."""
    with blaming(origin.place):
        found = _run(Path(origin.file)) if origin.file else EntryPoint("", origin.target, GROUP).load()
    if isinstance(found, types.ModuleType):
        within = f"{found.__name__}."
        boxes = [it for it in vars(found).values() if is_box(it) and f"{it.__module__}.".startswith(within)]
        boxes = [box for box in dict.fromkeys(boxes) if not box.__name__.startswith("_")]
    else:
        boxes = [found] if is_box(found) else []
    if not boxes:
        cure = "; if it only serves other files, start its name with _" if origin.file else ""
        raise origin.place.fault(f"it has no subclass of {BASES}{cure}")
    return boxes


def _run(path: Path) -> Any:
    """Under a name that hides no library, and from its source, since bytecode can miss a quick edit."""
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = f"workbench_plugin_{path.stem}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
