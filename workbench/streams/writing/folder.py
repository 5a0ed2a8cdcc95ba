"""Files as a shelf for outputs."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from workbench.core.base import files
from workbench.streams.writing import marks
from workbench.streams.writing.marks import Mark
from workbench.streams.writing.output import Shelf, Writer


class Folder(Shelf):
    """Every file that `make` writes starts with `header`, where that is known beforehand."""

    def __init__(self, path: Path, make: Callable[[Path], Writer], header: bytes | None) -> None:
        self._path, self._make, self._header = path.resolve(), make, header
        self.target, self.is_streamed = str(self._path), header is not None
        self._permissions = self._path.stat().st_mode if self._path.exists() else None

    def draft(self, token: str = "") -> str:
        return str(files.draft_beside(self._path, token))

    def tagged(self, tag: str) -> str:
        return str(self._path.with_suffix(f".{tag}{self._path.suffix}"))

    def has(self, name: str) -> bool:
        return Path(name).exists()

    def writer(self, name: str) -> Writer:
        writer = self._make(Path(name))
        if self._permissions is not None and self.has(name):
            Path(name).chmod(self._permissions)
        return writer

    def move(self, name: str, onto: str) -> None:
        files.move(Path(name), Path(onto))

    def merge(self, name: str, into: str) -> None:
        size = Path(into).stat().st_size
        try:
            self._make(Path(into)).seal()
            with Path(name).open("rb") as rows, Path(into).open("ab") as file:
                rows.seek(len(self._header or b""))
                shutil.copyfileobj(rows, file)
                files.sync(file)
        except BaseException:
            os.truncate(into, size)
            raise

    def mark(self, name: str) -> Mark:
        return marks.mark_of(Path(name))

    def merged(self, rows: Mark, base: Mark) -> Mark:
        if not (rows.length and base.length):
            return max(rows, base)
        added = rows.length - len(self._header or b"")
        return Mark(base.length + (not base.tail.endswith(b"\n")) + added, rows.tail[-added:])

    def holds(self, name: str, mark: Mark) -> bool:
        return marks.holds(Path(name), mark)

    def cut(self, name: str, length: int, stop: int | None = None) -> None:
        marks.cut(Path(name), length if stop is None else max(length, len(self._header or b"")), stop)

    def mend(self, name: str, length: int) -> None:
        marks.drop_torn_line(Path(name), length)

    def copy(self, name: str, onto: str, length: int) -> None:
        shutil.copy(name, onto)
        self.cut(onto, length)

    def remove(self, name: str) -> None:
        Path(name).unlink(missing_ok=True)
