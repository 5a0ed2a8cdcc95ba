"""Taking rows out of an output without losing them: they wait beside it until they have been written again."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from workbench.streams.writing.output import Shelf


class Aside(NamedTuple):
    """Where the rows wait, and the `extent` that the output had with them."""

    place: str
    extent: int
    delete: Callable[[], None]

    @property
    def note(self) -> str:
        return f"The rows that the discarded runs had added were taken out. They are kept in {self.place}."

    def delete_if_made_good(self, extent: int | None) -> bool:
        """For when a run has succeeded, and has left the output with this extent."""
        if is_made_good := (extent or 0) >= self.extent:
            with suppress(OSError):
                self.delete()
        return is_made_good


def cut_back(open_shelf: Callable[[], Shelf], extent: int, length: int) -> Aside:
    """Cut a file or table from `extent` to `length`, after copying it to one such as NAME.discarded.csv."""

    def delete() -> None:
        with closing(open_shelf()) as shelf:
            shelf.remove(copy)

    with closing(open_shelf()) as shelf:
        copy = next(name for tag in _numbered("discarded") if not shelf.has(name := shelf.tagged(tag)))
        shelf.copy(shelf.target, copy, extent)
        shelf.cut(shelf.target, length, extent)
        return Aside(shelf.spelt(copy), extent, delete)


def move_away(parts: list[Path], output: Path, tag: str, extent: int) -> Aside:
    """Move rolled files into a new folder such as NAME.csv.discarded, out of reach of their pattern."""
    folder = next(it for each in _numbered(tag) if not (it := output.with_name(f"{output.name}.{each}")).exists())
    folder.mkdir()
    for path in parts:
        path.rename(folder / path.name)
    return Aside(str(folder), extent, partial(shutil.rmtree, folder))


def _numbered(tag: str) -> Iterator[str]:
    return (f"{tag}{number or ''}" for number in itertools.count())
