"""The history box."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from filelock import Timeout

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing, size
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Ending, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.roles import KeepsOrder, NeedsEveryRow, NumbersRows, Recovers, Ticks, WritesFiles
from workbench.core.box.source import Source
from workbench.core.history import store
from workbench.core.history.disk_stream import DiskStream
from workbench.core.history.epochs import Epoch
from workbench.core.history.keeper import Keeper
from workbench.core.history.past import Past
from workbench.core.history.scratch import lock_on
from workbench.core.rows.batch import END, Batch, Kind, concatenate
from workbench.core.rows.columns import as_text, type_name
from workbench.streams.keeping import ledger
from workbench.streams.keeping.ledger import InputOrigin, Ledger

_KINDS = (Kind.ROWS, Kind.BASKETS, Kind.VERTICAL, Kind.PREDICTIONS, Kind.CLUSTERS)
_SYNC_SECONDS = 1.0


class HistoryParams(Params):
    path: str | None = param(
        None, "The folder to keep it in.", null="the box's name and .history", role="output file", holds="folder"
    )
    quota: str = store.quota_param()


@stateful("history")
class KeepHistory(WritesFiles, NeedsEveryRow, NumbersRows, Ticks, Recovers, KeepsOrder, Keeper[HistoryParams]):
    """Keeps a stream's past on disk, so that boxes after it can start from the past.

    It passes its rows on. Set `start_from` on a later box to give it all of the past, a range or a sample, and then the
    live rows. The folder lasts from run to run. Rows that are read again are not stored again, and new ones are
    numbered after the old.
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
    """The highest position of the input so far."""
    # The rows stay in the folder. Those that come again after a resume are known there, as in any other run.
    _history: Annotated[store.History | None, UNSAVED]
    _ledger: Annotated[Ledger, UNSAVED]
    _earlier: Annotated[set[Epoch], UNSAVED]
    _highest: Annotated[int, UNSAVED]
    _compared: Annotated[tuple[Epoch, Batch] | None, UNSAVED]
    _synced_at: Annotated[float, UNSAVED]

    def __init__(self, params: HistoryParams, site: Site) -> None:
        super().__init__(params, site)
        self._folder = site.path(params.path or f"{site.name}.history")
        self._quota = store.parse_quota(params.quota)
        self.streams["rows"] = stream = site.inputs["rows"]
        self._schema = store.stored_schema(stream)
        self._load_ledger()
        if not params.path:
            self.notes["folder"] = f"Keeps its past in {self._folder.name}. Set path before you rename the box."
        self.writes = [self._folder]
        self._history = None
        self._beginnings: list[list[str]] = []
        self._opened = ExitStack()
        self._emitted = self._stored = self._reached = 0
        self._synced_at = 0.0
        self._compared = None

    @classmethod
    def free_parameters(cls) -> set[str]:
        return {"quota"}

    def would_write(self, path: Path) -> bool:
        return path.is_relative_to(self._folder.resolve())

    def hear_of(self, sources: list[Source[Any]]) -> None:
        self._beginnings = [source.beginning() for source in sources]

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
        self._ledger = self._load_ledger()
        self._ledger.save(self._folder)  # first, or a crash would leave a folder that is not known as ours
        self._history = history = store.History(self._folder, self.streams["rows"], self._quota)
        self._opened.callback(history.close)
        self._opened.callback(history.archive)
        self._earlier, self._highest = set(history.epochs), history.epochs[-1].last if history.epochs else 0
        if history.losses:
            self.notes["lost"] = f"Lost {'; and '.join(history.losses[:3])}. The rest of the history is whole."
        if not (self.recovery and self.recovery.is_resuming):
            self._find_origin(history)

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
        first = self._origin.pieces[0]
        same = (
            it for it in reversed(self._ledger.origins) if it.is_like(self._origin.beginnings) or not all(it.beginnings)
        )
        known = next((it for it in same if it.pieces and it.pieces[0].shift == first.shift), None)
        self._origin, self._highest = known or self._origin, max(self._highest, self._emitted)
        if known is None:
            self._ledger.origins.append(self._origin)
        if not self.recovery.is_replayed:
            self._number_afresh(self._reached + 1)

    def _find_origin(self, history: store.History) -> None:
        self._origin = self._ledger.origin_like(self._beginnings, history.epochs[0].first if history.epochs else 0)
        if not self._origin.pieces:
            self._ledger.go_on_after(self._highest, self._origin, 1)
            if history.epochs and all(self._beginnings):
                self.notes["new"] = "The input begins unlike any earlier one, so all its rows are kept as new."
        self._ledger.save(self._folder)

    def process(self, arrived: Batches) -> Batches:
        self._reached = max(self._reached, arrived["rows"].last_position)
        rest, parts = arrived["rows"].part(0), []
        while len(rest):
            if (piece := self._origin.piece_at(position := int(rest.position[0]))) is None:
                self._number_afresh(position)
                continue
            shift, until = piece
            taken, _ = rest.split(until)
            parts.append(part := self._keep(replace(taken, position=taken.position + shift)))
            rest = rest.part(len(part))
            if not len(part):
                self.notes["changed"] = (
                    f"From its row {position:,} on, the input is not what it was in an earlier run. Both are kept."
                )
                self._number_afresh(position)
        return {"rows": concatenate(parts)} if parts else {}

    def recall(self, past: Past, frontier: int) -> DiskStream:
        assert self._history is not None
        return self._history.extract(past, self._first_to_come(frontier))

    def keeps_later_rows(self, frontier: int) -> bool:
        return self._highest >= self._first_to_come(frontier)

    def number_for(self, position: int) -> int:
        piece = self._origin.piece_at(position := max(1, position))
        return self._highest + 1 if piece is None else position + piece[0]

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
        return max(self._emitted + 1, 0 if frontier == END else self.number_for(frontier))

    def _load_ledger(self) -> Ledger:
        folder = self._folder
        if folder.exists() and not folder.is_dir():
            raise BoxError(f"{folder} is a file, and a history needs a folder", "path")
        if (found := Ledger.load(folder)) is None:
            if folder.exists() and any(each.name != "lock" and each.name[0] != "." for each in folder.iterdir()):
                raise BoxError(f"{folder} holds other files and no {ledger.NAME}; choose a new folder", "path")
            return Ledger(self._schema)
        if found.schema != self._schema:
            raise BoxError(f"{folder} {_unlike(found.schema, self._schema)}, or choose another path", "path")
        return found

    def _number_afresh(self, position: int) -> None:
        assert self._history is not None
        self._history.archive()
        self._ledger.go_on_after(self._highest, self._origin, position)
        self._ledger.save(self._folder)

    def _keep(self, batch: Batch) -> Batch:
        """Store or recognise the batch's first rows, and return them: none, if the first is not the one stored."""
        history = self._history
        assert history is not None
        first = int(batch.position[0])
        later = (epoch for epoch in history.overlapping(first, int(batch.position[-1])) if epoch in self._earlier)
        if (epoch := next(later, None)) is not None and epoch.first <= first:
            history.archive()
            batch = self._while_alike(batch.split(epoch.last + 1)[0], epoch)
        else:
            batch = batch.split(epoch.first)[0] if epoch else batch
            was_dropped = history.epochs and first < history.epochs[0].first and 2 * history.nbytes > history.quota
            if not was_dropped:
                history.place(batch)
                self._stored += len(batch)
        self._emitted = max(self._emitted, batch.last_position)
        self._highest = max(self._highest, self._emitted)
        return batch

    def _while_alike(self, batch: Batch, epoch: Epoch) -> Batch:
        """A row that the epoch lacks, as after a change of filter, is no difference. Nor is it stored."""
        assert self._history is not None
        if self._compared is None or self._compared[0] is not epoch:
            self._compared = (epoch, self._history.unpack(epoch.read(0, epoch.rows)[0]))
        stored, numbers = self._compared[1], batch.position
        is_first = np.diff(numbers, prepend=self._emitted) > 0
        places = np.minimum(np.searchsorted(stored.position, numbers), len(stored) - 1)
        is_shared = is_first & (stored.position[places] == numbers)
        ours, theirs = batch.keep(is_shared), stored.rows.take(places[is_shared])
        if ours.rows.equals(theirs):
            return batch
        differs = np.any([_differs(*pair) for pair in zip(ours.rows.columns, theirs.columns, strict=True)], axis=0)
        return batch.split(int(ours.position[differs][0]))[0] if differs.any() else batch


def _unlike(kept: pa.Schema, given: pa.Schema) -> str:
    was, now = ([f"{it.name} ({type_name(it.type)})" for it in each] for each in (kept, given))
    only_was, only_now = ([it for it in one if it not in other] for one, other in ((was, now), (now, was)))
    if not only_was and not only_now:
        return "keeps these columns in another order; reorder them with a select box"
    parts = [f"keeps {listing(only_was)}, which the input lacks"] if only_was else []
    if only_now:
        parts.append(f"lacks the input's {listing(only_now)}")
    return ", and ".join(parts) + "; make them alike with a select box"


def _differs(one: pa.Array, other: pa.Array) -> np.ndarray:
    """As text, by which NaN equals itself and lists can be compared."""
    return np.asarray(pc.not_equal(*(as_text(each).fill_null("\0") for each in (one, other))))
