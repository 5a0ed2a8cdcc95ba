"""An output that can be taken back to a checkpoint, however the run that wrote it came to its end.

Its rows may then be in its draft, in its partial file, or in the target. Every name is settled before the first row
is written, and a checkpoint has them all, so the next run can look in each.
"""

from typing import NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.restorable import Recovery
from workbench.core.base.state import Bulk
from workbench.core.box.box import Ending
from workbench.core.rows.batch import Stream
from workbench.streams.writing.marks import Mark
from workbench.streams.writing.output import Output, Shelf
from workbench.streams.writing.spool import Spool, rows_of


class Position(NamedTuple):
    """`mark` is that of the draft, or of the target if rows go straight there.

    If rows are to be appended at the end, the target stood at `base`, and with them would reach `total`.
    """

    rows: int
    mark: Mark
    base: Mark
    total: Mark
    had_target: bool
    tags: dict[str, str]
    spool: list[Bulk]


class Resumable(Output):
    def __init__(self, shelf: Shelf, stream: Stream, recovery: Recovery, *, appends: bool) -> None:
        super().__init__(shelf, stream, appends=appends)
        self._draft, self._merging = shelf.draft(recovery.token), shelf.draft(f"{recovery.token}0")
        self._name = shelf.target if self.is_direct else self._draft
        self._lasts, self._had_target = recovery.lasts, shelf.has(shelf.target)
        self._tags = {tag: Output._free_tag(self, tag) for tag in ("earlier", "partial")}
        self._spool = None if shelf.is_streamed else Spool([])

    def begin(self) -> None:
        self._probe()

    def write(self, rows: pa.RecordBatch) -> None:
        super().write(rows)
        if self._spool is not None:
            self._spool.add(rows)

    def close(self, ending: Ending) -> None:
        self._keeps_draft = self._lasts and self._spool is None
        try:
            super().close(ending)
        finally:
            if self._spool is not None:
                self._spool.close()

    def leave(self) -> None:
        """Let go of it, as a crash would."""
        if self._writer is not None:
            self._writer.abandon()
        if self._spool is not None:
            self._spool.close()
        self._shelf.close()

    def position(self) -> Position:
        shelf, merges = self._shelf, self._appends and not self.is_direct
        is_ours = self._spool is None and (self.rows > 0 or (self._appends and self.is_direct))
        mark, base = shelf.mark(self._name) if is_ours else Mark(), shelf.mark(shelf.target) if merges else Mark()
        total = shelf.merged(mark, base) if merges else mark
        spool = [] if self._spool is None else self._spool.pieces()
        return Position(self.rows, mark, base, total, self._had_target, self._tags, spool)

    def find(self, saved: Position) -> str | None:
        """Where its rows are. Raises BoxError if it cannot do without them."""
        shelf, partial = self._shelf, self._shelf.tagged(saved.tags["partial"])
        places = [(it, saved.mark) for it in ((partial,) if self.is_direct else (self._draft, self._merging, partial))]
        found = next((it for it, mark in (*places, (shelf.target, saved.total)) if shelf.holds(it, mark)), None)
        if found is None and saved.rows and not self._appends and self._spool is None:
            raise BoxError(f"{shelf.target} no longer has the {saved.rows:,} rows that had been written", "path")
        return found

    def go_on(self, saved: Position, *, rewinds: bool) -> None:
        """Unless it `rewinds`, whatever has reached the target since the checkpoint stays there."""
        found, self._tags, self.rows = self.find(saved), saved.tags, saved.rows
        if self._spool is not None:
            self._write_again(saved.spool, found if rewinds else None)
        elif self.is_direct:
            self._go_on_in_target(saved, found, rewinds)
        else:
            self._go_on_in_draft(saved, found, rewinds)
        if self.rows:
            self._started()

    def discard(self) -> None:
        """One that was begun after the checkpoint."""
        for name in (self._draft, self._shelf.target, self._shelf.tagged("partial")):
            self._shelf.remove(name)
        self._shelf.close()

    def _write_again(self, pieces: list[Bulk], found: str | None) -> None:
        for name in {self._draft, found or self._draft} - {self._shelf.target}:
            self._shelf.remove(name)
        self._spool = Spool(pieces)
        for piece in pieces:
            self._started().write(rows_of(piece))

    def _go_on_in_target(self, saved: Position, found: str | None, rewinds: bool) -> None:
        shelf, earlier = self._shelf, self._shelf.tagged(saved.tags["earlier"])
        if found not in (None, shelf.target):
            if shelf.has(shelf.target):
                shelf.move(shelf.target, earlier)
            shelf.move(str(found), shelf.target)
        self._earlier, self._had_target = earlier if shelf.has(earlier) else None, saved.had_target
        self._owns_target = bool(self._earlier or saved.rows or not saved.had_target)
        if found is not None and (self._owns_target or self._appends):
            (shelf.cut if rewinds else shelf.mend)(shelf.target, saved.mark.length)
            self.rows = self.rows or int(not rewinds and not self._appends)

    def _go_on_in_draft(self, saved: Position, found: str | None, rewinds: bool) -> None:
        shelf = self._shelf
        if found == self._merging:
            shelf.cut(shelf.target, saved.base.length)
        if found not in (None, shelf.target):
            if found != self._draft:
                shelf.move(str(found), self._draft)
            shelf.cut(self._draft, saved.mark.length)
            return
        shelf.remove(self._draft)
        if self._appends:
            self.rows = 0
            if found is not None and rewinds:
                shelf.cut(shelf.target, saved.total.length)
        elif self.rows:
            shelf.copy(shelf.target, self._draft, saved.mark.length)

    def _merge(self) -> None:
        """Under another name, which tells the next run that some of its rows may be in the target."""
        self._shelf.move(self._name, self._merging)
        self._name, self._keeps_draft = self._merging, self._lasts
        super()._merge()
        self._keeps_draft = False

    def _free_tag(self, tag: str) -> str:
        return super()._free_tag(tag) if self._shelf.has(self._shelf.tagged(self._tags[tag])) else self._tags[tag]
