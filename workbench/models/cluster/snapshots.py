"""Snapshots of microclusters on disk, in CluStream's pyramidal time frame.

Snapshot t has the order i if 2^i is the greatest power of two that divides t, and only the latest few of each order
are kept. So their number grows with the logarithm of t, and for any horizon there is one at most a seventh further
back. The file has no name, so nothing of it outlives the process.
"""

import tempfile
from functools import partial
from typing import NamedTuple

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints, Ints2
from workbench.core.base.restorable import Restorable, Saved
from workbench.core.base.state import Bulk
from workbench.core.history.spill import spill_folder
from workbench.models.cluster.features import Features
from workbench.models.cluster.microclusters import DROPPED

PER_ORDER = 8


class Moment(NamedTuple):
    """So many `records` had come, the last at `time`, and the next was at `position`."""

    records: int
    time: int
    position: int


class Snapshots(Restorable):
    """For each, only its moment and an integer for each microcluster stay in memory.

    Those integers stand in for the paper's lists of merged ids, which would grow without limit: they say which of
    today's slots has the rows that each had then.
    """

    unsaved = ("_file",)

    def __init__(self, size: int, width: int, quota: int) -> None:
        self._size, self._width = size, width
        self._each = Features.blank(size, width).nbytes
        self._file = tempfile.TemporaryFile(dir=spill_folder(), buffering=0)  # noqa: SIM115
        self._room, self._taken, self.is_full = quota // self._each, 0, False
        self._places: dict[tuple[int, int], int] = {}
        self._heirs: Ints2 = np.empty((0, size), np.int64)
        self.moments: list[Moment] = []
        """By place in the file."""
        self._bulk: dict[int, Bulk] = {}

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        for place, bulk in self._bulk.items():
            self._write(place, bulk.read())

    @property
    def nbytes(self) -> int:
        return self._heirs.nbytes

    @property
    def disk_bytes(self) -> int:
        return len(self.moments) * self._each

    def close(self) -> None:
        self._file.close()

    def take(self, microclusters: Features, moment: Moment) -> None:
        self._taken += 1
        order = (self._taken & -self._taken).bit_length() - 1
        key = (order, (self._taken >> order + 1) % PER_ORDER)
        if key not in self._places and len(self._places) >= self._room:
            oldest = min(self._places, key=lambda each: self.moments[self._places[each]])
            self._places[key], self.is_full = self._places.pop(oldest), True
        place = self._places.setdefault(key, len(self._places))
        self._write(place, b"".join(part.tobytes() for part in microclusters))
        self._bulk[place] = Bulk(partial(self._read, place))
        if place == len(self.moments):
            self.moments.append(moment)
            self._heirs = np.concatenate((self._heirs, np.empty((1, self._size), np.int64)))
        self.moments[place] = moment
        self._heirs[place] = np.where(microclusters.weights > 0, np.arange(self._size), DROPPED)

    def pass_on(self, heirs: Ints) -> None:
        """The rows of each slot have gone to its heir."""
        self._heirs = np.append(heirs, DROPPED)[self._heirs]

    def read(self, moment: Moment) -> Features:
        """For each of today's slots, the part of it that had come by then."""
        place, cells = self.moments.index(moment), self._size * self._width
        weights, means, squares = np.split(
            np.frombuffer(bytearray(self._read(place))), [self._size, self._size + cells]
        )
        then = Features(weights, means.reshape(self._size, -1), squares.reshape(self._size, -1))
        return then.grouped(self._heirs[place], self._size)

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
