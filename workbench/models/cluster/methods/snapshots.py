"""Snapshots of microclusters on disk, in CluStream's pyramidal time frame.

Snapshot t has the order i if 2^i is the greatest power of two that divides t, and only the latest few of each order
are kept. So their number grows with the logarithm of t, and for any horizon there is one at most a seventh further
back. The file has no name, so nothing of it outlives the process.
"""

import tempfile
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints, Ints2
from workbench.core.base.state import Bulk, Field, after_restore, insist, record, stateful, within
from workbench.core.history.spill import spill_folder
from workbench.models.cluster.methods.features import HEAVIEST, Features
from workbench.models.cluster.methods.microclusters import DROPPED

PER_ORDER = 8


@record("snapshot moment")
class Moment(NamedTuple):
    """So many `records` had come, the last at `time`, and the next was at `position`."""

    records: Annotated[int, Field("records")]
    time: Annotated[int, Field("time", least=None)]
    position: Annotated[int, Field("position")]


@stateful("snapshots")
class Snapshots:
    """For each snapshot, only its moment and an integer for each microcluster stay in memory.

    Those integers stand in for the paper's lists of merged ids, which would grow without limit: they say which of
    today's lines has the rows that each had then.
    """

    _taken: Annotated[int, Field("taken")]
    moments: Annotated[list[Moment], Field("moments", shape=("snapshots",))]
    """By place in the file."""
    _bulk: Annotated[list[Bulk], Field("contents", shape=("snapshots",))]
    _heirs: Annotated[Ints2, Field("heirs", shape=("snapshots", "microclusters"), least=DROPPED, below="microclusters")]
    _places: Annotated[dict[tuple[int, int], int], Field("places")]
    """By a snapshot's order, and its turn among those of that order."""

    def __init__(self, size: int, width: int, quota: int) -> None:
        self._width, self._quota = width, quota
        self._file = tempfile.TemporaryFile(dir=spill_folder(), buffering=0)  # noqa: SIM115
        self._taken, self.moments, self._bulk, self._places = 0, [], [], {}
        self._heirs = np.empty((0, size), np.int64)

    @after_restore
    def _refill(self) -> None:
        insist(sorted(self._places.values()) == list(range(len(self.moments))), "places")
        insist(self._quota >= self._each * max(1, len(self.moments)), "heirs")
        for place, bulk in enumerate(self._bulk):
            snapshot = bulk.read()
            insist(
                len(snapshot) == self._each and within(np.frombuffer(snapshot)[: self._size], 0, HEAVIEST), "contents"
            )
            self._write(place, snapshot)

    @property
    def nbytes(self) -> int:
        return self._heirs.nbytes

    @property
    def disk_bytes(self) -> int:
        return len(self.moments) * self._each

    def close(self) -> None:
        self._file.close()

    def take(self, microclusters: Features, moment: Moment) -> bool:
        """Returns whether the oldest snapshot had to go, to keep within the quota."""
        self._taken += 1
        order = (self._taken & -self._taken).bit_length() - 1
        key = (order, (self._taken >> order + 1) % PER_ORDER)
        if is_full := key not in self._places and len(self._places) >= self._quota // self._each:
            oldest = min(self._places, key=lambda each: self.moments[self._places[each]])
            self._places[key] = self._places.pop(oldest)
        place = self._places.setdefault(key, len(self._places))
        self._write(place, b"".join(part.tobytes() for part in microclusters))
        if place == len(self.moments):
            self._heirs = np.concatenate((self._heirs, np.empty((1, self._size), np.int64)))
        self.moments[place : place + 1], self._bulk[place : place + 1] = [moment], [Bulk(partial(self._read, place))]
        self._heirs[place] = np.where(microclusters.weights > 0, np.arange(self._size), DROPPED)
        return is_full

    def pass_on(self, heirs: Ints) -> None:
        """The rows of each line have gone to its heir."""
        self._heirs = np.append(heirs, DROPPED)[self._heirs]

    def read(self, moment: Moment) -> Features:
        """For each of today's lines, the part of it that had come by then."""
        place, cells = self.moments.index(moment), self._size * self._width
        weights, means, squares = np.split(
            np.frombuffer(bytearray(self._read(place))), [self._size, self._size + cells]
        )
        then = Features(weights, means.reshape(self._size, -1), squares.reshape(self._size, -1))
        return then.grouped(self._heirs[place], self._size)

    @property
    def _size(self) -> int:
        return self._heirs.shape[1]

    @property
    def _each(self) -> int:
        """The bytes of a snapshot."""
        return 8 * self._size * (1 + 2 * self._width)

    def _write(self, place: int, snapshot: bytes) -> None:
        data = memoryview(snapshot)
        try:
            self._file.seek(place * self._each)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            cure = "free some space, or set TMPDIR to another folder"
            raise BoxError(f"cannot write a snapshot in {spill_folder()}: {error.strerror}; {cure}") from None

    def _read(self, place: int) -> bytes:
        self._file.seek(place * self._each)
        data = b""
        while len(data) < self._each and (more := self._file.read(self._each - len(data))):
            data += more
        return data
