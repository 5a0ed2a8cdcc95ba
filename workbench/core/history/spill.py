"""Batches on disk, for queues that are over their budget or that k has parked."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import size
from workbench.core.rows.batch import Batch

MAX_SPILL_BYTES = 20_000_000_000

_SEGMENT_BYTES = 128_000_000
_KEPT_FREE = 500_000_000
_LEAST_CHARGE = 50_000
"""What a batch counts for at least, which bounds how many are kept track of in memory."""


def spill_folder() -> str:
    """The one that the user has set for temporary files, or else one that is not in memory, as /tmp may be."""
    is_set = any(name in os.environ for name in ("TMPDIR", "TEMP", "TMP"))
    return (
        "/var/tmp"
        if not is_set and Path("/var/tmp").is_dir() and os.access("/var/tmp", os.W_OK)
        else tempfile.gettempdir()
    )


def packed(batch: Batch) -> list[Any]:
    """As buffers, which hold only its own rows even if it is a slice."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.rows.schema) as writer:
        writer.write_batch(batch.rows)
    arrays = (batch.position, batch.windows, batch.weight, batch.time, batch.source_row)
    return [sink.getvalue(), *(bytearray() if each is None else bytearray(each.tobytes()) for each in arrays)]


def unpacked(parts: list[Any]) -> Batch:
    rows, position, windows, weight, time, source_row = parts
    return Batch(
        pa.ipc.open_stream(pa.py_buffer(rows)).read_next_batch(),
        np.frombuffer(position, np.int64),
        np.frombuffer(windows, np.int64).reshape(-1, 3),
        np.frombuffer(weight, np.float64) if weight else None,
        np.frombuffer(time, np.int64) if time else None,
        np.frombuffer(source_row, np.int64) if source_row else None,
    )


@dataclass(eq=False)
class _Segment:
    file: BinaryIO
    nbytes: int = 0
    charge: int = 0
    batches: int = 0


class _Spilled(NamedTuple):
    segment: _Segment
    offset: int
    lengths: tuple[int, ...]


class Disk:
    """Batches are appended to nameless files, which go with their last batch, or however the process ends."""

    def __init__(self, limit: int = MAX_SPILL_BYTES) -> None:
        self._limit = limit
        self._segments: list[_Segment] = []

    def write(self, batch: Batch) -> Any:
        """Returns what `read` and `free` take. Raises OSError if there is no room."""
        parts = packed(batch)
        nbytes = sum(map(len, parts))
        segment = self._with_room(max(nbytes, _LEAST_CHARGE))
        place = _Spilled(segment, segment.file.seek(segment.nbytes), tuple(map(len, parts)))
        for part in (memoryview(each) for each in parts):
            while part:
                part = part[segment.file.write(part) :]
        segment.nbytes += nbytes
        segment.charge += max(nbytes, _LEAST_CHARGE)
        segment.batches += 1
        return place

    def read(self, place: Any) -> Batch:
        place.segment.file.seek(place.offset)
        parts = [bytearray(length) for length in place.lengths]
        for part in (memoryview(each) for each in parts):
            while part:
                if not (got := place.segment.file.readinto(part)):
                    raise OSError("rows that were spilled to disk cannot be read back")
                part = part[got:]
        return unpacked(parts)

    def free(self, place: Any) -> None:
        place.segment.batches -= 1
        if not place.segment.batches:
            self._segments.remove(place.segment)
            place.segment.file.close()

    def close(self) -> None:
        while self._segments:
            self._segments.pop().file.close()

    def _with_room(self, charge: int) -> _Segment:
        if sum(segment.charge for segment in self._segments) + charge > self._limit:
            raise OSError(f"the spill has reached its limit of {size(self._limit)}")
        if not self._segments or self._segments[-1].charge >= min(_SEGMENT_BYTES, self._limit // 8):
            if shutil.disk_usage(folder := spill_folder()).free < _KEPT_FREE + charge:
                raise OSError(f"{folder} has under {size(_KEPT_FREE)} free")
            self._segments.append(_Segment(tempfile.TemporaryFile(buffering=0, dir=folder)))  # noqa: SIM115
        return self._segments[-1]
