"""Writing one file or table so that what stood there before survives a run that fails."""

import contextlib
import itertools
import sqlite3

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Ending
from workbench.core.rows.batch import Stream
from workbench.streams.writing.marks import Mark


class Writer:
    """Puts rows into one file or table."""

    def write(self, rows: pa.RecordBatch) -> None:
        raise NotImplementedError

    def seal(self) -> None:
        """Complete it and get it onto the disk, so that a full one is found out before anything is replaced."""
        raise NotImplementedError

    def abandon(self) -> None:
        """Let go of it, leaving only whole rows."""
        raise NotImplementedError


class Shelf:
    """Where an output is kept, beside its namesakes: a folder of files, or a database of tables."""

    target: str
    is_streamed: bool
    """Whether others can read the rows while they are being written."""

    def draft(self, token: str = "") -> str:
        """Without a token, a new one each time."""
        raise NotImplementedError

    def tagged(self, tag: str) -> str:
        raise NotImplementedError

    def spelt(self, name: str) -> str:
        """As a message gives it."""
        return name

    def has(self, name: str) -> bool:
        raise NotImplementedError

    def writer(self, name: str) -> Writer:
        """If the name is taken, rows are added to what is there."""
        raise NotImplementedError

    def move(self, name: str, onto: str) -> None:
        raise NotImplementedError

    def supersede(self, earlier: str) -> None:
        """Remove what stood at the target and was set aside, now that the target has all its rows."""
        self.remove(earlier)

    def merge(self, name: str, into: str) -> None:
        """Add its rows, all or none."""
        raise NotImplementedError

    def remove(self, name: str) -> None:
        """If it is there."""
        raise NotImplementedError

    def mark(self, name: str) -> Mark:
        """How far it has got, all of which is then on the disk."""
        raise NotImplementedError

    def merged(self, rows: Mark, base: Mark) -> Mark:
        """That of one at `base`, once one at `rows` has been merged into it."""
        raise NotImplementedError

    def holds(self, name: str, mark: Mark) -> bool:
        raise NotImplementedError

    def cut(self, name: str, length: int, stop: int | None = None) -> None:
        """Take out what follows `length`, up to `stop`."""
        raise NotImplementedError

    def mend(self, name: str, length: int) -> None:
        """Leave only whole rows after that."""

    def copy(self, name: str, onto: str, length: int) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class Output:
    """Rows go to a draft that replaces the target at the end. If they must be readable at once, they go to the target
    itself, and what stood there is set aside until the end.

    Only for an `endless` stream is stopping a normal end. `holder` is the name that has the rows in the end.
    """

    def __init__(self, shelf: Shelf, stream: Stream, *, appends: bool) -> None:
        self._shelf = shelf
        self._is_open_ended, self._is_endless = stream.is_open_ended, stream.endless
        self._appends = appends
        self.is_direct = stream.is_open_ended and shelf.is_streamed
        self._name = shelf.target if self.is_direct else shelf.draft()
        self._earlier: str | None = None
        self._is_sealed = self._keeps_draft = self._owns_target = False
        self._writer: Writer | None = None
        self.holder: str | None = None
        self.rows = 0
        self.is_complete = False
        """The output has had all its rows, however the run ends."""

    def begin(self) -> None:
        """Find out now whether it can be written, though the target is not touched before the first row."""
        if self.is_direct:
            self._probe()
        else:
            self._started()

    def write(self, rows: pa.RecordBatch) -> None:
        self._started().write(rows)
        self.rows += rows.num_rows

    def seal(self) -> None:
        if not self._is_sealed:
            self._started().seal()
            self._is_sealed = self.is_complete = True

    def close(self, ending: Ending) -> None:
        shelf = self._shelf
        try:
            is_whole = ending is Ending.DONE or self.is_complete or self._is_endless
            is_at_stake = self._earlier if self.is_direct else self._appends or shelf.has(shelf.target)
            if ending is Ending.FLAWED and is_at_stake:  # the run will be repeated, and must then add its rows once
                is_whole = False
            if ending is Ending.FAILED or not (self.rows or self.is_complete) or (self.is_direct and not is_whole):
                self._give_up()
                return
            try:
                self.seal()
            except BaseException:
                self._give_up()
                raise
            self.holder = shelf.target if is_whole else self._unused("partial")
            if self._earlier is not None:
                shelf.supersede(self._earlier)
            elif not self.is_direct:
                self._publish(self.holder)
        finally:
            if not self.is_direct and self.holder != self._name and not (self._keeps_draft and self.rows):
                with contextlib.suppress(Exception):
                    shelf.remove(self._name)
            shelf.close()

    def _publish(self, onto: str) -> None:
        """If the draft cannot be put in its place, it is kept, under the best name that it can be given."""
        shelf = self._shelf
        try:
            if self._appends and onto == shelf.target and shelf.has(onto):
                self._merge()
            else:
                shelf.move(self._name, onto)
        except (OSError, sqlite3.Error) as error:
            self.holder = self._name
            if not (self._appends and self._keeps_draft):  # the draft's name tells a resume how far the merge got
                with contextlib.suppress(OSError, sqlite3.Error):
                    shelf.move(self._name, partial := self._unused("partial"))
                    self.holder = partial
            reason = getattr(error, "strerror", None) or error
            raise BoxError(
                f"cannot write {shelf.spelt(onto)}: {reason}; the new rows are in {shelf.spelt(self.holder)}", "path"
            ) from None

    def _probe(self) -> None:
        self._shelf.writer(probe := self._shelf.draft()).abandon()
        self._shelf.remove(probe)

    def _merge(self) -> None:
        self._shelf.merge(self._name, self._shelf.target)

    def _started(self) -> Writer:
        if self._writer is None:
            if self.is_direct and not (self._appends or self._owns_target) and self._shelf.has(self._name):
                earlier = self._unused("earlier")
                self._shelf.move(self._name, earlier)
                self._earlier = earlier
            self._writer = self._shelf.writer(self._name)
        return self._writer

    def _give_up(self) -> None:
        """Rows of an open-ended run cannot be had again, so they are kept if they can be."""
        shelf = self._shelf
        if self._writer is not None and self._is_open_ended and self.rows and not self.is_direct:
            with contextlib.suppress(Exception):
                self.seal()
                shelf.move(self._name, partial := self._unused("partial"))
                self.holder = partial
        if self._writer is not None:
            self._writer.abandon()
        if self.is_direct and self.rows:
            self.holder = shelf.target
        if self._earlier is not None:
            try:
                if self.rows:
                    shelf.move(self._name, partial := self._unused("partial"))
                    self.holder = partial
                shelf.move(self._earlier, shelf.target)
            except Exception as error:  # a database needs room even to rename a table
                raise BoxError(
                    f'cannot write {shelf.target}: {error}; what it held before is in "{self._earlier}"'
                ) from None

    def _unused(self, tag: str) -> str:
        return self._shelf.tagged(self._free_tag(tag))

    def _free_tag(self, tag: str) -> str:
        tags = (f"{tag}{number or ''}" for number in itertools.count())
        return next(each for each in tags if not self._shelf.has(self._shelf.tagged(each)))
