"""An output that can be taken back to a checkpoint, however the run that wrote it came to its end.

Its rows may then be in its draft, in its partial file, or in the target. Every name is settled before the first row
is written, and a checkpoint has them all, so the next run can look in each.
"""

import re
from typing import Annotated, NamedTuple

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.state import Bulk, Field, after_restore, insist, record
from workbench.core.box.box import Ending
from workbench.core.box.roles import Recovery
from workbench.core.rows.batch import Stream
from workbench.streams.writing.marks import Mark
from workbench.streams.writing.output import Output, Shelf
from workbench.streams.writing.spool import Spool, rows_of

_TAGS = ("earlier", "partial")


@record("output position")
class Position(NamedTuple):
    """How far an output had got. It holds no path: each name is made from the target's, and one of the `tags`."""

    rows: Annotated[int, Field("rows")]
    mark: Annotated[Mark, Field("mark")]
    """That of the draft, or of the target if rows go straight there."""
    base: Annotated[Mark, Field("base")]
    """That of the target, if rows are to be appended to it at the end."""
    had_target: Annotated[bool, Field("had_target")]
    tags: Annotated[dict[str, str], Field("tags")]
    """The first form of "earlier" and of "partial" that was free, such as "partial2"."""
    spool: Annotated[list[Bulk], Field("spool")]

    @after_restore
    def _check_tags(self) -> None:
        insist([bool(re.fullmatch(rf"{tag}[0-9]{{0,9}}", self.tags.get(tag, ""))) for tag in _TAGS], "tags")


class Resumable(Output):
    def __init__(self, shelf: Shelf, stream: Stream, recovery: Recovery, *, appends: bool) -> None:
        super().__init__(shelf, stream, appends=appends)
        self._draft, self._merging = shelf.draft(recovery.token), shelf.draft(f"{recovery.token}0")
        self._name = shelf.target if self.is_direct else self._draft
        self._lasts, self._had_target = recovery.lasts, shelf.has(shelf.target)
        self._tags = {tag: Output._free_tag(self, tag) for tag in _TAGS}
        self._merges = appends and not self.is_direct
        self._own_to: int | None = None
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
        """Let go of the output, as a crash would."""
        if self._writer is not None:
            self._writer.abandon()
        if self._spool is not None:
            self._spool.close()
        self._shelf.close()

    def position(self) -> Position:
        shelf = self._shelf
        is_ours = self._spool is None and (self.rows > 0 or (self._appends and self.is_direct))
        mark = shelf.mark(self._name) if is_ours else Mark()
        base = shelf.mark(shelf.target) if self._merges else Mark()
        spool = [] if self._spool is None else self._spool.pieces()
        return Position(self.rows, mark, base, self._had_target, self._tags, spool)

    def find(self, saved: Position) -> str | None:
        """The name that has the saved rows. Raises BoxError if none has, and the run cannot do without them."""
        shelf, partial = self._shelf, self._shelf.tagged(saved.tags["partial"])
        places = [(it, saved.mark) for it in ((partial,) if self.is_direct else (self._draft, self._merging, partial))]
        places.append((shelf.target, self._total(saved)))
        found = next((it for it, mark in places if shelf.holds(it, mark)), None)
        if found is None and saved.rows and not self._appends and self._spool is None:
            raise BoxError(f"{shelf.target} no longer has the {saved.rows:,} rows that had been written", "path")
        return found

    def go_on(self, saved: Position, *, rewinds: bool, own_to: int | None = None) -> None:
        """Unless it `rewinds`, whatever has reached the target since the checkpoint stays there.

        So does all that follows `own_to`, which others have added.
        """
        found, self._own_to = self.find(saved), own_to
        self.rows, self._tags, self._had_target = saved.rows, saved.tags, saved.had_target
        if self._spool is not None:
            self._write_again(saved.spool, found if rewinds else None)
        elif self.is_direct:
            self._go_on_in_target(saved, found, rewinds)
        else:
            self._go_on_in_draft(saved, found, rewinds)
        if self.rows:
            self._started()

    def discard(self) -> None:
        """Delete an output that was begun after the checkpoint."""
        for name in (self._draft, self._shelf.target, self._shelf.tagged("partial")):
            self._shelf.remove(name)
        self._shelf.close()

    def _total(self, saved: Position) -> Mark:
        """The mark that the target has once the saved rows have reached it."""
        return self._shelf.merged(saved.mark, saved.base) if self._merges else saved.mark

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
        self._earlier = earlier if shelf.has(earlier) else None
        self._owns_target = bool(self._earlier or saved.rows or not saved.had_target)
        if found is not None and (self._owns_target or self._appends):
            if rewinds:
                shelf.cut(shelf.target, saved.mark.length, self._own_to)
            else:
                shelf.mend(shelf.target, saved.mark.length)
            self.rows = self.rows or int(not rewinds and not self._appends)

    def _go_on_in_draft(self, saved: Position, found: str | None, rewinds: bool) -> None:
        shelf = self._shelf
        if found == self._merging:
            shelf.cut(shelf.target, saved.base.length, self._own_to)
        if found not in (None, shelf.target):
            if found != self._draft:
                shelf.move(str(found), self._draft)
            shelf.cut(self._draft, saved.mark.length)
            return
        shelf.remove(self._draft)
        if self._appends:
            self.rows = 0
            if found is not None and rewinds:
                shelf.cut(shelf.target, self._total(saved).length, self._own_to)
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
