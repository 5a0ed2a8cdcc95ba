"""Snapshots of microclusters on disk, in CluStream's pyramidal time frame.

Snapshot t has the order i if 2^i is the greatest power of two that divides t, and only the latest few of each order
are kept. So their number grows with the logarithm of t, and for any horizon there is one at most a seventh further
back. The file has no name, so nothing of it outlives the process.
"""

import tempfile
from typing import NamedTuple

import numpy as np

from workbench.core.errors import BoxError
from workbench.core.kernels import Ints, Ints2
from workbench.core.spill import spill_folder
from workbench.models.cluster.features import Features
from workbench.models.cluster.microclusters import DROPPED

PER_ORDER = 8


class Moment(NamedTuple):
    """So many `records` had come, the last at `time`, and the next was at `position`."""

    records: int
    time: int
    position: int


class Snapshots:
    """For each, only its moment and an integer for each microcluster stay in memory.

    Those integers stand in for the paper's lists of merged ids, which would grow without limit: they say which of
    today's slots has the rows that each had then.
    """

    def __init__(self, size: int, width: int) -> None:
        self._size, self._width = size, width
        self._each = Features.blank(size, width).nbytes
        self._file = tempfile.TemporaryFile(dir=spill_folder(), buffering=0)  # noqa: SIM115
        self._taken = 0
        self._places: dict[tuple[int, int], int] = {}
        self._heirs: Ints2 = np.empty((0, size), np.int64)
        self.moments: list[Moment] = []
        """By place in the file."""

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
        place = self._places.setdefault((order, (self._taken >> order + 1) % PER_ORDER), len(self._places))
        data = memoryview(b"".join(part.tobytes() for part in microclusters))
        try:
            self._file.seek(place * self._each)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            cure = "free some space, or set TMPDIR to another folder"
            raise BoxError(f"cannot write a snapshot in {spill_folder()}: {error.strerror}; {cure}") from None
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
        self._file.seek(place * self._each)
        data = bytearray()
        while len(data) < self._each and (more := self._file.read(self._each - len(data))):
            data += more
        weights, means, squares = np.split(np.frombuffer(data), [self._size, self._size + cells])
        then = Features(weights, means.reshape(self._size, -1), squares.reshape(self._size, -1))
        return then.grouped(self._heirs[place], self._size)
