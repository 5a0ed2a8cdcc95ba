"""The files that a path means: one, all those in a folder, or all that match a pattern."""

import fnmatch
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.trials import TooCostly, trial

_WILD = re.compile(r"[*?]|\[.+\]")

_HIDDEN = re.compile(r"\.|~\$|_(SUCCESS|(common_)?metadata|temporary|(started|committed)_\d+)$")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class Paths:
    """A name that exists is never taken for a pattern. Hidden files, lock files and Spark's markers match nothing.

    A folder that has only folders such as year=2024 means the files in those.
    """

    def __init__(self, path: Path) -> None:
        self.path = self.folder = path
        self._parts: tuple[str, ...] = ("*",) if path.is_dir() else ()
        while (
            self._parts
            and not self.found()
            and any(it.is_dir() for it in path.glob("/".join(("*=*",) * len(self._parts))))
        ):
            self._parts = ("*=*", *self._parts)
        if not path.exists():
            fixed = next(parent for parent in path.absolute().parents if parent.exists())
            parts = path.absolute().relative_to(fixed).parts
            if any(map(_WILD.search, parts)):
                self.folder, self._parts = fixed, parts
        self._resolved = self.folder.resolve()

    @property
    def is_many(self) -> bool:
        return bool(self._parts)

    def found(self) -> list[Path]:
        """In the order of their names, with 2 before 10."""
        if not self.is_many:
            return [self.path] if self.path.is_file() else []
        try:
            if len(self._parts) > 1:
                trial(_files_like, self.folder, self._parts, more_seconds=2)
            matches = _files_like(self.folder, self._parts)
        except TooCostly as cost:
            raise BoxError(f"looking for {self.path} takes {cost}; narrow the pattern", "path") from None
        except ValueError as error:
            raise BoxError(f"{self.path} is not a usable pattern: {error}", "path") from None
        return sorted(
            (path for path in matches if _match(path.relative_to(self.folder).parts, self._parts)), key=_natural
        )

    def existing(self) -> list[Path]:
        """As `found`, but an error if there are none."""
        path = self.path
        if (
            self.is_many
            and (log := next((it for it in _TABLE_LOGS if any(self.folder.glob(it))), None))
            and path.is_dir()
        ):
            raise BoxError(
                f"{path} is a {_TABLE_LOGS[log]} table, whose files may hold deleted rows; export it", "path"
            )
        if found := self.found():
            return found
        if self.is_many:
            raise BoxError(f"no file in {path}" if path.is_dir() else f"no file matches {path}", "path")
        if path.exists():
            raise BoxError(f"{path} is not a file", "path")
        others = islice(path.parent.iterdir(), 2000) if path.parent.is_dir() else ()
        hint = suggest(path.name, (other.name for other in others))
        raise BoxError(f"no file {path}{hint if 'did you' in hint else ''}", "path")

    def would_match(self, resolved: Path) -> bool:
        folder = self._resolved
        if not self.is_many:
            return resolved == folder
        return resolved.is_relative_to(folder) and _match(resolved.relative_to(folder).parts, self._parts)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix() if self.is_many else path.name

    def named(self, name: str) -> Path | None:
        """The reverse of `name_of`, or None if the name is not that of a file that could match."""
        if not self.is_many:
            return self.path
        path = Path(name)
        leads_out = path.anchor or (".." in path.parts and ".." not in self._parts)
        return self.folder / path if not leads_out and _match(path.parts, self._parts) else None


def _files_like(folder: Path, pattern: Sequence[str]) -> list[Path]:
    return [path for path in folder.glob("/".join(pattern)) if path.is_file()]


def _match(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    is_hidden = bool(_HIDDEN.match(parts[0])) and not pattern[0].startswith((".", "_"))
    if pattern[0] == "**":
        return _match(parts, pattern[1:]) or (not is_hidden and _match(parts[1:], pattern))
    return not is_hidden and fnmatch.fnmatch(parts[0], pattern[0]) and _match(parts[1:], pattern[1:])


def _natural(path: Path) -> list[str | int]:
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]{1,30})", str(path)))]
