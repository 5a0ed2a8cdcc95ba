"""One stream's history in a folder, with the paper's three calls: `place`, `archive` and `extract`."""

import shutil
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import parse_size
from workbench.core.base.files import Replacement, sync, sync_folder
from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.base.state import UNSAVED, Bulk, Field, Misfit, stateful
from workbench.core.box.params import param
from workbench.core.history.disk_stream import DiskStream
from workbench.core.history.epochs import Epoch, LoadedEpoch, encoded, numbers_of
from workbench.core.history.journal import Journal
from workbench.core.history.past import Past
from workbench.core.rows import draws
from workbench.core.rows.batch import END, Batch, Stream, by_position
from workbench.core.rows.columns import BEFORE_ALL_TIME, followed_by
from workbench.core.rows.timeline import time_column, time_type, times_of

EPOCH_ROWS, LEAST_BIN = 32_768, 64
ARCHIVE = "archive"

_LEAST_QUOTA = 1_000_000
_EPOCH_BYTES, _EPOCH_WRITES = 32_000_000, 4096
_WRITE_OVERHEAD = 200
"""About what each column adds to a write to the journal."""
_OUTDATED = "outdated"
_FIRST, _LAST, _SPAN = attrgetter("first"), attrgetter("last"), attrgetter("first", "last")


def quota_param(*, rare: bool = False) -> Any:
    return param("1GB", "The most disk that the past may take. Beyond it, the oldest rows go.", rare=rare, live=True)


def parse_quota(text: str) -> int:
    if (quota := parse_size(text) or 0) < _LEAST_QUOTA:
        raise BoxError(f'quota must be a size of at least 1MB, such as 500MB or 20GB, not "{text[:30]}"', "quota")
    return quota


def stored_schema(stream: Stream) -> pa.Schema:
    ours = ["row"] if stream.hidden_time is None else ["row", "microseconds"]
    return followed_by([pa.field(name, pa.int64()) for name in ours], list(stream.schema)).remove_metadata()


@stateful("history store")
class History:
    """Rows are numbered by their positions, and stored within `quota` bytes by dropping the lowest-numbered epochs.

    An epoch has up to `epoch_rows`, in bins that halve down to `least_bin`. Unless it `is_durable`, nothing is synced.
    Opening mends what a crash has left: `losses` says what could not be saved. It keeps no row in memory.

    Its declared state is all its rows, so only a history in a `Scratch` folder should be a field of its owner.
    """

    dropped: Annotated[int, Field("dropped")]
    _journal: Annotated[Journal, Field("journal")]
    _open_from: Annotated[int, UNSAVED]

    def __init__(
        self,
        folder: Path,
        stream: Stream,
        quota: int,
        *,
        epoch_rows: int = EPOCH_ROWS,
        least_bin: int = LEAST_BIN,
        is_durable: bool = True,
    ) -> None:
        load_kernels(draws.__name__)
        self.quota, self.dropped, self.losses = quota, 0, list[str]()
        self.epochs: list[Epoch] = []
        self._stream, self._schema, self._archive = stream, stored_schema(stream), folder / ARCHIVE
        self._epoch_rows, self._least_bin, self._is_durable = epoch_rows, least_bin, is_durable
        self._archived_bytes = self._archived_rows = self._open_from = 0
        self._archive.mkdir(parents=True, exist_ok=True)
        self._revision = folder / "revision"
        self._draft = folder / "epoch.part"
        self._journal = Journal(folder / "journal", self._schema)
        try:
            self._recover()
        except BaseException:
            self._journal.close()
            raise

    @property
    def nbytes(self) -> int:
        return self._archived_bytes + self._journal.nbytes

    @property
    def rows(self) -> int:
        return self._archived_rows + self._journal.rows

    @property
    def _files(self) -> Annotated[dict[str, Bulk], Field("epochs")]:
        """Each epoch's file, by its name."""
        files = {}
        for epoch in self.epochs:
            files[epoch.path.name] = epoch.bulk = epoch.bulk or Bulk(epoch.path.read_bytes)
        return files

    @_files.setter
    def _files(self, files: dict[str, Bulk]) -> None:
        for name, bulk in files.items():
            if (epoch := Epoch.restored(self._archive, name, bulk, self._schema)) is None:
                raise Misfit("has a file that is not the epoch that it is named as")
            self._add(epoch)

    def place(self, batch: Batch) -> None:
        """Add rows to the open epoch. Their numbers must ascend, with no archived epoch in between."""
        ours = [batch.position, *([batch.time] if self._stream.hidden_time is not None else [])]
        rows, journal = pa.record_batch([*ours, *batch.rows.columns], schema=self._schema), self._journal
        while len(rows):
            most_bytes, overhead = min(_EPOCH_BYTES, self.quota // 8), _WRITE_OVERHEAD * len(self._schema)
            room = min(self._epoch_rows - journal.rows, (most_bytes - journal.nbytes) * len(rows) // rows.nbytes)
            numbers = numbers_of(rows)
            cut = int(np.searchsorted(numbers, numbers[min(max(room, 1), len(rows)) - 1], "right"))
            self._make_room(rows[:cut].nbytes + overhead)
            self._open_from = self._open_from if journal.rows else numbers[0]
            journal.append(rows[:cut])
            rows = rows[cut:]
            is_one_number = not len(rows) and numbers[-1] == self._open_from  # the next epoch might get its name
            if (cut >= room or journal.writes >= _EPOCH_WRITES) and not is_one_number:
                self.archive()

    def archive(self) -> None:
        """End the open epoch, and move its rows to the archive."""
        if self._journal.nbytes:
            self._seal(self._journal.read())

    def revise(self, gone: Mapping[Epoch, Ints], added: Iterable[Batch], first: int, last: int) -> Iterator[None]:
        """Take out the rows at these indexes of some epochs, and put in others numbered from `first` to `last`.

        It yields between steps, and does all of it or nothing. The open epoch must be empty.
        """
        touched = [self.epochs.index(epoch) for epoch in (*gone, *self.overlapping(first, last))]
        old = self.epochs[min(touched) : max(touched) + 1] if touched else []
        if any(epoch.readers for epoch in old):
            raise BoxError("a box is reading rows of the past that the input changes; run it once without that box")
        staying = (self.rows_of(it).keep(~np.isin(np.arange(it.rows), gone.get(it, ()))) for it in old)
        shutil.rmtree(self._revision, ignore_errors=True)
        others = {epoch.first for epoch in self.epochs} - {epoch.first for epoch in old}
        with closing(History(self._revision, self._stream, self.quota)) as revised:
            for batch in _interleaved(staying, iter(added), first):
                for boundary in sorted(it for it in others if it <= batch.last_position):
                    before, batch = batch.split(boundary)  # no new epoch may straddle one that stays
                    revised.place(before)
                    revised.archive()
                    others.remove(boundary)
                revised.place(batch)
                yield
            revised.archive()
        if revised.dropped:
            old = [*(it for it in self.epochs if it.last < revised.epochs[0].first and not it.readers), *old]
        names = {epoch.path.name for epoch in old} - {epoch.path.name for epoch in revised.epochs}
        with Replacement(self._revision / _OUTDATED) as file:
            file.write(" ".join(names).encode())
        sync_folder(self._revision)
        self._conclude_revision()
        kept, self.epochs = [epoch for epoch in self.epochs if epoch not in old], []
        self._archived_bytes = self._archived_rows = 0
        for epoch in sorted(
            (*kept, *(replace(it, path=self._archive / it.path.name) for it in revised.epochs)), key=_SPAN
        ):
            self._add(epoch)
        self.dropped += revised.dropped
        self._make_room(0)

    def rows_of(self, epoch: Epoch) -> Batch:
        return self.unpack(epoch.read(0, epoch.rows)[0])

    def extract(self, past: Past, before: int = END) -> DiskStream:
        """A disk-stream of the rows numbered below `before`. Its reader must take the `sample`, if one is wanted."""
        first, last = past.first, min(past.last, before - 1)
        parts = [self._between(epoch, first, last) for epoch in self.overlapping(first, last)]
        if self._journal.rows:
            rows = self._journal.read()
            at = sum(epoch.first <= numbers_of(rows)[0] for epoch in self.overlapping(first, last))
            parts.insert(at, _cut(rows, first, last))
        if past.rows is not None:
            parts = _newest(parts, past.rows)
        if past.span is not None:
            latest = max((self._times(part)[1] for part in parts), default=BEFORE_ALL_TIME)
            past = replace(past, since=max(latest - past.span, BEFORE_ALL_TIME) + 1)
        if (past.since, past.until) == (BEFORE_ALL_TIME, END):
            return DiskStream(parts, self.unpack)

        def in_time(rows: pa.RecordBatch) -> Batch:
            times = times_of(batch := self.unpack(rows), time_column(self._stream))
            return batch.keep((past.since <= times) & (times < past.until))

        spans = zip(parts, map(self._times, parts), strict=True)
        return DiskStream([part for part, (low, high) in spans if high >= past.since and low < past.until], in_time)

    def overlapping(self, first: int, last: int) -> list[Epoch]:
        return self.epochs[bisect_left(self.epochs, first, key=_LAST) : bisect_left(self.epochs, last + 1, key=_FIRST)]

    def unpack(self, rows: pa.RecordBatch) -> Batch:
        time = rows.column(1).to_numpy().copy() if self._stream.hidden_time is not None else None
        columns = rows.columns[1 + (time is not None) :]
        return Batch(pa.record_batch(columns, schema=self._stream.schema), numbers_of(rows).copy(), time=time)

    def tend(self) -> None:
        """Get the open epoch safely onto the disk, and keep to a quota that has been lowered."""
        self._journal.sync()
        self._make_room(0)

    def close(self) -> None:
        self._journal.close()

    def _conclude_revision(self) -> None:
        """A revision counts from when it has its list of outdated epochs. This can be repeated after a crash."""
        if (listed := self._revision / _OUTDATED).exists():
            outdated = set(listed.read_text().split())
            for path in [path for path in self._archive.iterdir() if path.name in outdated]:
                path.unlink()
            for path in list((self._revision / ARCHIVE).iterdir()):
                path.replace(self._archive / path.name)
            sync_folder(self._archive)
            listed.unlink()
        shutil.rmtree(self._revision, ignore_errors=True)

    def _recover(self) -> None:
        self._conclude_revision()
        self._draft.unlink(missing_ok=True)
        for epoch in filter(None, (Epoch.at(path, self._schema) for path in sorted(self._archive.iterdir()))):
            if epoch.is_whole():
                self._add(epoch)
            else:
                epoch.path.replace(self._archive.parent / f"{epoch.path.name}.damaged")
                self.losses.append(f"rows {epoch.first:,} to {epoch.last:,}, whose file was cut short")
        rows = self._journal.read()
        if self._journal.torn:
            self.losses.append("a write that was torn")
        is_archived = len(rows) and any(each.path.name == Epoch.name_for(rows) for each in self.epochs)
        self._seal(rows[:0] if is_archived else rows)

    def _seal(self, rows: pa.RecordBatch) -> None:
        if len(rows):
            data = encoded(rows, self._least_bin, self._times(LoadedEpoch(rows)))
            self._make_room(len(data))
            try:
                with self._draft.open("wb") as file:
                    file.write(data)
                    if self._is_durable:
                        sync(file)
                path = self._draft.replace(self._archive / Epoch.name_for(rows))
            finally:
                self._draft.unlink(missing_ok=True)
            if self._is_durable:
                sync_folder(self._archive)
            epoch = Epoch.at(path, self._schema)
            assert epoch is not None
            self._add(epoch)
        self._journal.clear()

    def _add(self, epoch: Epoch) -> None:
        insort(self.epochs, epoch, key=_FIRST)
        self._archived_bytes += epoch.nbytes
        self._archived_rows += epoch.rows

    def _make_room(self, nbytes: int) -> None:
        while self.nbytes + nbytes > self.quota and self.epochs and not self.epochs[0].readers:
            self.epochs[0].path.unlink(missing_ok=True)
            epoch = self.epochs.pop(0)
            self._archived_bytes -= epoch.nbytes
            self._archived_rows, self.dropped = self._archived_rows - epoch.rows, self.dropped + epoch.rows

    def _between(self, epoch: Epoch, first: int, last: int) -> Epoch | LoadedEpoch:
        if first <= epoch.first and epoch.last <= last:
            return epoch
        return _cut(epoch.read(0, epoch.rows)[0], first, last)

    def _times(self, part: Epoch | LoadedEpoch) -> tuple[int, int]:
        if isinstance(part, Epoch):
            return part.times()
        if time_type(self._stream) is None:
            return BEFORE_ALL_TIME, BEFORE_ALL_TIME
        times = times_of(self.unpack(part.table), time_column(self._stream))
        return int(times.min(initial=END)), int(times.max(initial=BEFORE_ALL_TIME))


def _interleaved(staying: Iterator[Batch], added: Iterator[Batch], first: int) -> Iterator[Batch]:
    """In order of number. Of rows that share one, those that stay come first only if it is the `first` to be added."""
    streams = [filter(len, staying), filter(len, added)]
    heads = [next(stream, None) for stream in streams]
    while heads[0] and heads[1]:
        stop = min(heads[0].last_position, heads[1].last_position) + 1
        (old, old_rest), (new, new_rest) = heads[0].split(stop), heads[1].split(stop)
        before, after = old.split(first + 1)
        yield by_position([before, new, after])
        heads = [rest or next(stream, None) for rest, stream in zip((old_rest, new_rest), streams, strict=True)]
    for head, stream in zip(heads, streams, strict=True):
        yield from chain([head] if head else [], stream)


def _cut(rows: pa.RecordBatch, first: int, last: int) -> LoadedEpoch:
    numbers = numbers_of(rows)
    return LoadedEpoch(rows[np.searchsorted(numbers, first) : np.searchsorted(numbers, last, "right")])


def _newest(parts: list[Epoch | LoadedEpoch], rows: int) -> list[Epoch | LoadedEpoch]:
    for at in reversed(range(len(parts))):
        if parts[at].rows >= rows:
            oldest, _ = parts[at].read(0, parts[at].rows)
            return [_cut(oldest, numbers_of(oldest)[-rows], END), *parts[at + 1 :]]
        rows -= parts[at].rows
    return parts
