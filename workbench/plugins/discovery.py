"""Finding the installed plug-ins, and adding them to the catalog. Their code is imported only in other processes."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from workbench.catalog import CATALOG
from workbench.core.base.errors import BoxError
from workbench.plugins import origins
from workbench.plugins.boxes import box_type
from workbench.plugins.declaration import Declaration
from workbench.plugins.hosted import PluginBox
from workbench.plugins.hosts import Apart
from workbench.plugins.origins import PluginOrigin

VARIABLE = "WORKBENCH_PLUGINS"
IMPORT_SECONDS = 60.0


@dataclass
class Found:
    boxes: dict[str, type[PluginBox]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def is_built_in(name: str) -> bool:
    return name in CATALOG and not issubclass(CATALOG[name], PluginBox)


def discover(folders: Iterable[Path] = ()) -> Found:
    """Those of entry points, of these folders and of the environment's, in that order. Any thread may call this."""
    found = Found()
    _describe(origins.in_packages(), found)
    named = [Path(each) for each in os.environ.get(VARIABLE, "").split(os.pathsep) if each]
    for folder in dict.fromkeys(Path(os.path.realpath(os.path.expanduser(it))) for it in (*folders, *named)):  # noqa: PTH111
        try:
            _describe(origins.in_folder(folder), found)
        except OSError as error:
            found.problems.append(f"cannot read the folder {folder}: {error.strerror}")
    return found


def install(found: Found) -> set[str]:
    """In place of those that were installed before. Returns the names of those that have come, gone or changed."""
    before = {name: box for name, box in CATALOG.added.items() if issubclass(box, PluginBox)}
    same = {it for it, box in found.boxes.items() if it in before and _identity(before[it]) == _identity(box)}
    for name in before.keys() - found.boxes.keys():
        del CATALOG[name]
    CATALOG.update({name: box for name, box in found.boxes.items() if name not in same})
    return (before.keys() | found.boxes.keys()) - same


def _identity(box: type[PluginBox]) -> object:
    return box.declared, box.code


def _describe(waiting: list[PluginOrigin], found: Found) -> None:
    """One process serves them all, unless one of them brings it down."""
    while waiting:
        host = Apart()
        try:
            while waiting and _describe_one(waiting.pop(0), host, found):
                pass
        finally:
            host.close()


def _describe_one(origin: PluginOrigin, host: Apart, found: Found) -> bool:
    """Returns whether the host can go on."""
    try:
        facts = host.ask("describe", origin.place, origin=origin).result(IMPORT_SECONDS).facts
    except TimeoutError:
        found.problems.append(str(origin.place.fault(f"importing it took over {IMPORT_SECONDS:g} s")))
        return False
    except BoxError as error:
        found.problems.append(str(error))
        return host.is_alive
    found.problems += facts["problems"]
    for declared in map(Declaration.from_json, facts["boxes"]):
        try:
            _add(declared, origin, found)
        except BoxError as error:
            found.problems.append(str(error))
    return True


def _add(declared: Declaration, origin: PluginOrigin, found: Found) -> None:
    name, rival = declared.name, found.boxes.get(declared.name)
    if rival is not None and rival.declared == declared:  # both an entry point and a folder lead to it
        return
    if rival is not None or is_built_in(name):
        owner = f"a box in {rival.declared.place.file}" if rival else "a built-in box"
        raise declared.place.fault(f'"{name}" is already the name of {owner}; give this one another')
    found.boxes[name] = box_type(declared, origin)
