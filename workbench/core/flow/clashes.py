"""Finding the outputs that would overwrite an input or each other, without comparing every pair of files."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.core.base import settings
from workbench.core.base.errors import Problem
from workbench.core.base.files import same_file
from workbench.core.box.box import Box
from workbench.core.box.roles import ReadsFiles, WritesFiles

_ENVIRONMENT = re.compile("/proc/.*/environ")


def file_clashes(boxes: Mapping[str, Box[Any]]) -> Iterator[Problem]:
    """A problem for each box that would write what another reads, or what an earlier one writes."""
    readers = {name: box for name, box in boxes.items() if isinstance(box, ReadsFiles)}
    writers = {name: box for name, box in boxes.items() if isinstance(box, WritesFiles) and box.writes}
    yield from _private_files(readers, writers)
    read, written = _FileIndex(), _FileIndex()
    for name, reader in readers.items() if writers else ():
        read.add(name, reader.reads)
    for name, writer in writers.items():
        paths = [path.resolve() for path in writer.writes]
        uses = [f"{other} reads it" for other, reader in readers.items() if any(map(reader.would_read, paths))]
        uses += [f"{other} reads it" for other in read.near(paths) if _touches(writer, readers[other].reads)]
        uses += [f"{other} writes it too" for other in written.near(paths) if _collide(writer, writers[other])]
        if uses:
            yield Problem(name, f"cannot write {writer.writes[0]}, because {uses[0]}", "path")
        written.add(name, paths)


def _private_files(readers: Mapping[str, ReadsFiles], writers: Mapping[str, WritesFiles]) -> Iterator[Problem]:
    """No box may touch the files that hold the user's secrets and leave, or read a process's environment."""
    private = {(settings.folder() / name).resolve() for name in (settings.SECRETS, settings.TRUSTED)}
    touched = [
        *((name, it.reads) for name, it in readers.items()),
        *((name, it.writes) for name, it in writers.items()),
    ]
    for name, paths in touched:
        if found := [it for it in map(Path.resolve, paths) if it in private or _ENVIRONMENT.fullmatch(str(it))]:
            yield Problem(name, f"a flow cannot use {found[0]}, which is private", "path")


class _FileIndex:
    """Two paths are near if they may be one file, if one is inside the other, or if they are parts of one output."""

    def __init__(self) -> None:
        self._at: dict[Hashable, dict[str, None]] = defaultdict(dict)
        self._inside: dict[Hashable, dict[str, None]] = defaultdict(dict)

    def add(self, box: str, paths: Sequence[Path]) -> None:
        for path in map(Path.resolve, paths):
            for key in _keys(path):
                self._at[key][box] = None
            for folder in path.parents:
                self._inside[folder][box] = None

    def near(self, resolved: Sequence[Path]) -> list[str]:
        found: dict[str, None] = {}
        for path in resolved:
            found |= self._inside.get(path, {})
            for key in (*_keys(path), *path.parents):
                found |= self._at.get(key, {})
        return list(found)


def _keys(path: Path) -> Iterator[Hashable]:
    yield path
    yield re.sub(r"-part[0-9]+", "-part", str(path))
    with suppress(OSError):
        yield (stat := path.stat()).st_dev, stat.st_ino


def _collide(one: WritesFiles, other: WritesFiles) -> bool:
    are_apart = one.table and other.table and one.table.casefold() != other.table.casefold()
    return not are_apart and (_touches(one, other.writes) or _touches(other, one.writes))


def _touches(writer: WritesFiles, paths: Sequence[Path]) -> bool:
    return any(
        writer.would_write(path.resolve()) or any(same_file(path, own) for own in writer.writes) for path in paths
    )
