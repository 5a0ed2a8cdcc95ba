"""Resuming a file that cannot be added to, by writing its rows again."""

import functools
import os
import tempfile
from typing import BinaryIO

import pyarrow as pa

from workbench.core.base.state import Bulk
from workbench.core.history.spill import spill_folder

_PIECE_BYTES = 16_000_000


class Spool:
    """A compressed copy of all that has been written. It is in a nameless file until a checkpoint has taken it."""

    def __init__(self, pieces: list[Bulk]) -> None:
        self._pieces = pieces
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._file: BinaryIO | None = None

    def add(self, rows: pa.RecordBatch) -> None:
        self._held.append(rows)
        self._held_bytes += rows.nbytes + 500 * rows.num_columns
        if self._held_bytes > _PIECE_BYTES:
            self._flush()

    def pieces(self) -> list[Bulk]:
        self._flush()
        return self._pieces

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _flush(self) -> None:
        if not self._held:
            return
        rows, sink = pa.concat_batches(self._held), pa.BufferOutputStream()
        self._held, self._held_bytes = [], 0
        with pa.ipc.new_stream(sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_batch(rows)
        file = self._file = self._file or tempfile.TemporaryFile(dir=spill_folder())  # noqa: SIM115
        if not self._pieces or self._pieces[-1].key:
            file.truncate(0)
        offset = file.seek(0, os.SEEK_END)
        self._pieces.append(Bulk(functools.partial(_read, file, offset, file.write(sink.getvalue()))))


def rows_of(piece: Bulk) -> pa.RecordBatch:
    rows = pa.ipc.open_stream(piece.read()).read_next_batch()
    rows.validate(full=True)
    return rows


def _read(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)
