"""The history box."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from filelock import Timeout

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing, size
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Ending, Output, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.roles import (
    KeepsOrder,
    NeedsEveryRow,
    NumbersRows,
    ReadsFiles,
    Recovers,
    Ticks,
    WritesFiles,
    as_role,
)
from workbench.core.box.source import Source
from workbench.core.history import store
from workbench.core.history.columns import conformed
from workbench.core.history.disk_stream import DiskStream
from workbench.core.history.epochs import Epoch
from workbench.core.history.held_rows import NONE_HELD, HeldRows
from workbench.core.history.keeper import Keeper
from workbench.core.history.past import Past
from workbench.core.history.scratch import lock_on
from workbench.core.rows.batch import END, Batch, Kind, Stream, concatenate
from workbench.core.rows.columns import require, type_name
from workbench.streams.keeping import ledger
from workbench.streams.keeping.ledger import InputOrigin, Ledger, NumberedPiece
from workbench.streams.keeping.merging import MOST_ROWS, plan_merger
from workbench.streams.keeping.overlap import Flags, row_hashes

_KINDS = (Kind.ROWS, Kind.BASKETS, Kind.VERTICAL, Kind.PREDICTIONS, Kind.CLUSTERS)
_SYNC_SECONDS = 1.0
_ALL_NEW = "The input begins unlike any earlier one, so all its rows are kept as new."


class HistoryParams(Params):
    path: str | None = param(
        None, "The folder to keep it in.", null="the box's name and .history", role="output file", holds="folder"
    )
    quota: str = store.quota_param()
    key: list[str] | None = param(
        None,
        "The columns that tell one row from another, so that a corrected row replaces the one kept. With none, an input"
        " is new from the first row that differs.",
        null="whole rows",
        role="column",
        rare=True,
    )


def _without_held_rows(fields: dict[str, Any], _: int) -> dict[str, Any]:
    return fields | {"tied": int(fields["emitted"] > 0), "held": NONE_HELD}


@stateful("history", version=2, upgrade=_without_held_rows)
class KeepHistory(WritesFiles, NeedsEveryRow, NumbersRows, Ticks, Recovers, KeepsOrder, Keeper[HistoryParams]):
    """Keeps a stream's past on disk, so that boxes after it can start from the past.

    It passes its rows on. Set `start_from` on a later box to give it all of the past, a range or a sample, and then the
    live rows. The folder lasts from run to run. Rows that are read again are not stored again, and new ones are
    numbered after the old. An input that may overlap what is kept, as an export may, is read to its end first.
    """

    name = "history"
    family = "Reshape"
    icon = "history"
    params_model = HistoryParams
    inputs = (Port("rows", "Rows, baskets or predictions.", _KINDS, hint="; put it before the box that reports"),)
    outputs = (Port("rows", "The same."),)
    whole_ports = ("rows",)

    _origin: Annotated[InputOrigin, Field("origin")]
    _emitted: Annotated[int, Field("emitted", most=END // 2)]
    """The highest number that a row has been given in this run."""
    _reached: Annotated[int, Field("reached", most=END // 2)]
    """The highest position in the input of a row that has been emitted."""
    _tied: Annotated[int, Field("tied")]
    """How many rows have been emitted with the highest number."""
    _held: Annotated[HeldRows, Field("held")]
    """The input from the first row that is not the one kept under its number, but may be kept under another."""
    # The rows stay in the folder. Those that come again after a resume are known there, as in any other run.
    _history: Annotated[store.History | None, UNSAVED]
    _ledger: Annotated[Ledger, UNSAVED]
    _earlier: Annotated[range, UNSAVED]
    """The numbers of the rows that were kept when the run began."""
    _highest: Annotated[int, UNSAVED]
    _compared: Annotated[tuple[list[Epoch], Batch] | None, UNSAVED]
    _waiting: Annotated[list[Callable[[], None]], UNSAVED]
    _recalled_to: Annotated[int, UNSAVED]
    _has_resumed: Annotated[bool, UNSAVED]
    """The rows that are held came from a checkpoint, and the run that saved it may have stored them since."""
    _is_placed: Annotated[bool, UNSAVED]
    """The number of the input's first row is settled, and with it the end of the past."""
    _is_newest: Annotated[bool, UNSAVED]
    """The rows that were held have been stored after all others."""
    _synced_at: Annotated[float, UNSAVED]

    def __init__(self, params: HistoryParams, site: Site) -> None:
        super().__init__(params, site)
        self._folder = site.path(params.path or f"./{site.name}.history")
        self._quota = store.parse_quota(params.quota)
        stream = site.inputs["rows"]
        found = Ledger.load(self._folder) if stream.by_arrival and self._folder.is_dir() else None
        if found is not None and found.columns_with(stream) is None:  # it may have been begun without times of arrival
            stream = replace(stream, hidden_time=None, by_arrival=False)
        self.streams["rows"] = stream = replace(stream, schema=self._load_ledger(stream)[1])
        self._schema = store.stored_schema(stream)
        require(stream, params.key or [], "key")
        if params.key and stream.is_open_ended:
            raise BoxError("rows can be matched by a key only if the input ends", "key")
        if not params.path:
            self.notes["folder"] = f"Keeps its past in {self._folder.name}. Set path before you rename the box."
        self.writes = [self._folder]
        self._history = None
        self._beginnings: list[list[str]] = []
        self._opened = ExitStack()
        self._emitted = self._stored = self._reached = self._tied = self._recalled_to = 0
        self._held, self._waiting = HeldRows(stream), []
        self._may_overlap = self._has_resumed = self._is_placed = self._is_newest = False
        self._synced_at = 0.0
        self._compared = None

    @classmethod
    def free_parameters(cls) -> set[str]:
        return {"quota", "key"}

    def would_write(self, path: Path) -> bool:
        return path.is_relative_to(self._folder.resolve())

    def hear_of(self, sources: list[Source[Any]]) -> None:
        self._beginnings = [source.beginning() for source in sources]
        is_known, reads = all(self._beginnings), any(as_role(source, ReadsFiles).reads for source in sources)
        is_export = (is_known and reads) if self.streams["rows"].is_open_ended else (reads or not is_known)
        self._may_overlap = is_export and self.params.key != []  # a generator's rows are those of no other input

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._quota = fresh._quota
        if self._history is not None:
            self._history.quota = self._quota

    def open(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            self._opened.enter_context(lock_on(self._folder))
        except Timeout:
            raise BoxError(f"another run is using {self._folder}", "path") from None
        self._ledger, columns = self._load_ledger(stream := self.streams["rows"])
        if columns != stream.schema:
            raise BoxError(f"another run has just changed the columns of {self._folder}; run again", "path")
        if self._ledger.schema != self._schema:  # a crash may have left an open epoch, which has the old columns
            old = pa.schema(list(self._ledger.schema)[len(self._schema) - len(columns) :])
            time = stream.time if stream.time in old.names else None
            store.History(self._folder, replace(stream, schema=old, time=time), END).close()
        if not self._ledger.origins:
            self._ledger.save(self._folder)  # first, or a crash would leave a folder that is not known as ours
        self._history = history = store.History(self._folder, self.streams["rows"], self._quota)
        self._opened.callback(history.close)
        self._opened.callback(history.archive)
        self._opened.callback(self._held.clear)
        self._highest = history.epochs[-1].last if history.epochs else 0
        self._earlier = range(history.epochs[0].first, self._highest + 1) if history.epochs else range(0)
        if history.losses:
            self.notes["lost"] = f"Lost {'; and '.join(history.losses[:3])}. The rest of the history is whole."
        if not (self.recovery and self.recovery.is_resuming):
            self._find_origin(self._beginnings)

    @property
    def _safely_stored(self) -> Annotated[int, Field("stored")]:
        """How many rows this run has stored. A checkpoint must not count one that is not yet safe on disk."""
        if self._history is not None:
            self._history.tend()
        return self._stored

    @_safely_stored.setter
    def _safely_stored(self, rows: int) -> None:
        self._stored = rows

    def go_on(self) -> None:
        assert self.recovery is not None
        saved, self._highest, self._has_resumed = self._origin, max(self._highest, self._emitted), True
        if not self._reached and self.recovery.is_replayed and all(saved.beginnings):
            self._find_origin(saved.beginnings)
            return
        same = (it for it in reversed(self._ledger.origins) if it.is_like(saved.beginnings) or not all(it.beginnings))
        shifts = [piece.shift for piece in saved.pieces[:1]]
        known = next((it for it in same if [piece.shift for piece in it.pieces[:1]] == shifts), None)
        self._origin = known or saved
        if known is None:
            self._ledger.origins.append(saved)
        if not self.recovery.is_replayed:
            self._number_afresh(self._reached + 1)

    def _find_origin(self, beginnings: list[list[str]]) -> None:
        self._origin = self._ledger.origin_like(beginnings, self._earlier.start)
        if self._origin.pieces:
            self._ledger.save(self._folder)
        elif not (self._may_overlap and self._earlier):
            self._number_afresh(1)
            if self._earlier and all(beginnings):
                self.notes["new"] = _ALL_NEW

    def process(self, arrived: Batches) -> Output:
        batch, schema = arrived["rows"].part(0), self.streams["rows"].schema
        batch = batch if batch.rows.schema == schema else replace(batch, rows=conformed(batch.rows, schema))
        if self._has_resumed and self._held.rows:
            return self._take_again(batch)
        self._has_resumed, given = False, self._take(batch)
        return chain([given], self.finish()) if self._held.rows and self.streams["rows"].is_open_ended else given

    def finish(self) -> Iterator[Batches]:
        if self._has_resumed:
            yield from self._take_again()
        if self._held.rows:
            yield from self._merge_held_rows()
        self._place()
        shift = self._origin.pieces[-1].shift if self._origin.pieces else 0
        for batch in self._held.drain():
            yield {"rows": self._counted(replace(batch, position=batch.position + shift), shift)}

    def held_from(self, output: str) -> int | None:
        return self._emitted if self._held.rows or self._has_unmet_rows else None

    def when_placed(self, work: Callable[[], None]) -> None:
        if self._held.rows or (self._has_unmet_rows and not (self._is_placed or self._emitted)):
            self._waiting.append(work)
        else:
            work()

    def recall(self, past: Past, frontier: int) -> DiskStream:
        assert self._history is not None
        self._recalled_to = max(self._recalled_to, before := self._first_to_come(frontier))
        return self._history.extract(past, before)

    def keeps_later_rows(self, frontier: int) -> bool:
        return self._highest >= self._first_to_come(frontier) and not self._is_newest

    def number_for(self, position: int) -> int:
        piece = self._origin.piece_at(position := max(1, position))
        return self._highest + 1 if piece is None else position + piece[0]

    def state_bytes(self) -> int:
        return self._held.nbytes

    def tick(self, now: float) -> None:
        if self._history is not None and now >= self._synced_at + _SYNC_SECONDS:
            self._synced_at = now
            self._history.tend()

    def close(self, ending: Ending) -> None:
        self._opened.close()

    def summary(self) -> str:
        if (history := self._history) is None:
            return ""
        lines = [f"keeps {count(history.rows, 'row')} in {size(history.nbytes)} of {size(history.quota)}"]
        if self._earlier:
            lines.append(f"{self._stored:,} are new")
        if history.dropped:
            lines.append(f"dropped the oldest {history.dropped:,}")
        return "; ".join(lines)

    def _first_to_come(self, frontier: int) -> int:
        if self._held.rows:
            frontier = min(frontier, self._origin.pieces[-1].position)
        elif not self._origin.pieces:
            return self._highest + 1
        return max(self._emitted + 1, 0 if frontier == END else self.number_for(frontier))

    def _load_ledger(self, stream: Stream) -> tuple[Ledger, pa.Schema]:
        """With the columns that hold both the stream's rows and those kept."""
        folder, stored = self._folder, store.stored_schema(stream)
        if folder.exists() and not folder.is_dir():
            raise BoxError(f"{folder} is a file, and a history needs a folder", "path")
        if (found := Ledger.load(folder)) is None:
            if folder.exists() and any(each.name != "lock" and each.name[0] != "." for each in folder.iterdir()):
                raise BoxError(f"{folder} holds other files and no {ledger.NAME}; choose a new folder", "path")
            return Ledger(stored), stream.schema
        if (columns := found.columns_with(stream)) is None:
            raise BoxError(f"{folder} {_unlike(found.schema, stored)}, or choose another path", "path")
        return found, columns

    def _adopt_columns(self) -> None:
        """Only when rows are about to be stored, so that a run that is refused changes nothing."""
        if not self._ledger.schema.equals(self._schema, check_metadata=True):
            self._ledger.added, self._ledger.schema = self._ledger.added_with(self._schema), self._schema
            self._ledger.save(self._folder)

    def _number_afresh(self, position: int) -> None:
        self._renumber(NumberedPiece(position, max(0, self._highest + 1 - position)))

    def _renumber(self, piece: NumberedPiece) -> None:
        assert self._history is not None
        self._history.archive()
        self._ledger.renumber(self._origin, piece, self._highest)
        self._ledger.save(self._folder)

    @property
    def _has_unmet_rows(self) -> bool:
        """Whether rows that the run has not met are kept, and may come under other numbers."""
        if not (self._may_overlap and self._earlier):
            return False
        pieces = self._origin.pieces
        if self.streams["rows"].is_open_ended or len(pieces) != 1:
            return not (pieces and self.streams["rows"].is_open_ended)
        return self._earlier[0] < pieces[0].position + pieces[0].shift or self._earlier[-1] > self._emitted

    def _take_again(self, *later: Batch) -> Iterator[Batches]:
        held, self._held, self._has_resumed = self._held, HeldRows(self.streams["rows"]), False
        self._opened.callback(self._held.clear)
        self.notes.pop("held", None)
        for batch in chain(held.drain(), later):
            yield self._take(batch)

    def _take(self, rest: Batch) -> Batches:
        parts = []
        while len(rest) and not self._held.rows:
            piece = self._origin.piece_at(position := int(rest.position[0]))
            if piece is None and not self._has_unmet_rows:
                self._number_afresh(position)
                continue
            if piece is None:
                break
            shift, until = piece
            taken, _ = rest.split(until)
            if part := self._keep(replace(taken, position=taken.position + shift)):
                self._place()
                parts.append(self._counted(part, shift))
                rest = rest.part(len(part))
            elif self.params.key == []:
                self.notes["changed"] = (
                    f"From its row {position:,} on, the input is not what it was in an earlier run. Both are kept."
                )
                self._number_afresh(position)
            elif self.streams["rows"].is_open_ended:
                raise BoxError(
                    f"row {position:,} of the input is not the one kept under its number. To bring the history up to "
                    "date, run it once on an input that ends; to keep all rows from there on as new, set key to []",
                    "key",
                )
            else:
                break
        self._hold(rest)
        return {"rows": concatenate(parts)} if parts else {}

    def _place(self) -> None:
        self._is_placed = True
        while self._waiting:
            self._waiting.pop(0)()

    def _counted(self, given: Batch, shift: int) -> Batch:
        last = given.last_position
        self._tied = int((given.position == last).sum()) + (self._tied if last == self._emitted else 0)
        self._emitted, self._highest, self._reached = last, max(self._highest, last), last - shift
        return given

    def _hold(self, batch: Batch) -> None:
        self._held.add(batch)
        if self._held.rows:
            self.notes["held"] = "Holds its rows until the input ends, to tell which of them it has already."
        if self._held.rows > MOST_ROWS:
            raise BoxError(
                f"it can look for at most {MOST_ROWS:,} rows among those kept; if all are new, set key to []", "key"
            )

    def _keep(self, batch: Batch) -> Batch:
        """Recognise or store the batch's first rows, and return them: none, if the first can be neither."""
        history = self._history
        assert history is not None
        first, epochs = int(batch.position[0]), history.epochs
        if epochs and first < epochs[0].first and 2 * history.nbytes > history.quota:
            return batch.split(epochs[0].first)[0]  # they have been dropped
        later = next(iter(history.overlapping(first, batch.last_position)), None)
        if later is not None and later.first <= first:
            known = self._while_known(batch.split(later.last + 1)[0])
            if known is not None:
                return known
            later = next(iter(history.overlapping(first + 1, batch.last_position)), None)
        if self._has_unmet_rows:
            return batch.part(0, 0)
        self._adopt_columns()
        history.place(batch := batch.split(later.first)[0] if later else batch)
        self._stored += len(batch)
        return batch

    def _while_known(self, batch: Batch) -> Batch | None:
        """The first rows, while they are those kept under their numbers. None if the first is past the epoch's last."""
        history, numbers = self._history, batch.position
        assert history is not None
        epochs = history.overlapping(int(numbers[0]), batch.last_position)
        if self._compared is None or self._compared[0] != epochs:
            self._compared = (epochs, concatenate(list(map(history.rows_of, epochs))))
        stored = self._compared[1]
        ranks = np.arange(len(batch)) - np.searchsorted(numbers, numbers) + self._tied * (numbers == self._emitted)
        places = np.searchsorted(stored.position, numbers) + ranks
        if places[0] >= len(stored):
            return None
        history.archive()
        is_alike = (places < len(stored)) & (stored.position.take(places, mode="clip") == numbers)
        theirs = stored.rows.take(np.minimum(places, len(stored) - 1))
        if not batch.rows.equals(theirs):
            is_alike &= row_hashes(batch.rows) == row_hashes(theirs)
        return batch if is_alike.all() else batch.part(0, int(np.argmin(is_alike)))

    def _merge_held_rows(self) -> Iterator[Batches]:
        """Store the held rows in place of those of them that were kept, after the rows that the input no longer has."""
        history, held, first = self._history, self._held, self._held.first_position
        assert history is not None and first is not None
        history.archive()
        shift, _ = piece = self._origin.piece_at(first) or (0, 0)
        start, last = first if piece[1] else self._reached + 1, max(batch.last_position for batch in held)
        tied = self._tied if first + shift == self._emitted else END

        def is_met(numbers: Ints) -> Flags:
            ranks = np.arange(len(numbers)) - np.searchsorted(numbers, numbers)
            is_passed = (numbers < self._emitted) | ((numbers == self._emitted) & (ranks < tied))
            return is_passed & self._origin.owns(numbers)

        is_resumed = self.recovery is not None and self.recovery.is_resuming
        names, added_columns = self.streams["rows"].schema.names, self._ledger.added_with(self._schema)
        compared = [
            it for it, kept in zip(names, self._schema.names[-len(names) :], strict=True) if kept not in added_columns
        ]
        merger = yield from plan_merger(
            history, held, self.params.key, compared, self._ledger, self._origin, is_met, is_resumed=is_resumed
        )
        if merger.lowest < self._recalled_to and merger.lowest != self._emitted:
            raise BoxError("a box has had some of the input's rows as its past; run it once without start_from")
        if merger.floor > self._emitted or not piece[1]:
            shift = max(shift, max(merger.floor, self._emitted) + 1 - start, merger.first - first)
        if last + shift >= merger.ceiling and merger.rows < held.rows:
            shift = max(shift, self._highest + 1 - start)
        self._is_newest = first + shift > self._highest or merger.ceiling == END
        is_closed = last + shift < self._highest and not self.streams["rows"].is_open_ended
        self._adopt_columns()
        self._renumber(NumberedPiece(start, shift, last + shift + 1 if is_closed else END))
        added = (replace(batch, position=batch.position + shift) for batch in held)
        yield from ({} for _ in history.revise(merger.known, added, first + shift, last + shift))
        self._highest, self._compared = max(self._highest, last + shift), None
        self._stored += held.rows - merger.rows
        self.notes.pop("held", None)
        if not merger.rows and start == 1 and all(self._beginnings):
            self.notes["new"] = _ALL_NEW


def _unlike(kept: pa.Schema, given: pa.Schema) -> str:
    was, now = ([f"{it.name} ({type_name(it.type)})" for it in each] for each in (kept, given))
    only_was, only_now = ([it for it in one if it not in other] for one, other in ((was, now), (now, was)))
    parts = [f"keeps {listing(only_was)}, which the input lacks"] if only_was else []
    if only_now:
        parts.append(f"lacks the input's {listing(only_now)}")
    return ", and ".join(parts) + "; make them alike with a select box"
