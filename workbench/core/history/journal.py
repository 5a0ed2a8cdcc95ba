"""The rows of the open epoch, in a file that only grows, so that a torn write spoils no other."""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import pyarrow as pa

from workbench.core.base.files import sync_handle
from workbench.core.base.state import UNSAVED, Field, Misfit, stateful
from workbench.core.rows.batch import no_rows

_HEAD = struct.Struct("<QI")
"""The length and the checksum of the Arrow message that follows."""


@stateful("journal")
class Journal:
    _synced: Annotated[int, UNSAVED]

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._file = path.open("a+b", buffering=0)
        self._schema = schema
        self.nbytes = self._synced = self._file.seek(0, os.SEEK_END)
        self.rows = self.writes = 0
        """What has been appended since the journal was opened or cleared."""
        self.torn = 0
        """How many writes the last `read` had to pass over."""

    @property
    def _data(self) -> Annotated[bytes, Field("data")]:
        self._file.seek(0)
        return self._file.readall()

    @_data.setter
    def _data(self, data: bytes) -> None:
        for rows in self._writes_in(data):
            if rows is None:
                raise Misfit("has a torn write")
            rows.validate(full=True)
            self.rows, self.writes = self.rows + len(rows), self.writes + 1
        self._write(data)

    def append(self, rows: pa.RecordBatch) -> None:
        message = memoryview(rows.serialize())
        self._write(_HEAD.pack(len(message), zlib.crc32(message)) + message)
        self.rows, self.writes = self.rows + len(rows), self.writes + 1

    def read(self) -> pa.RecordBatch:
        writes = list(self._writes_in(self._data))
        whole = [rows for rows in writes if rows is not None]
        self.torn = len(writes) - len(whole)
        return pa.concat_batches(whole or [no_rows(self._schema)])

    def sync(self) -> None:
        if self._synced != self.nbytes:
            sync_handle(self._file.fileno())
            self._synced = self.nbytes

    def clear(self) -> None:
        self._file.truncate(0)
        self.nbytes = self.rows = self.writes = 0

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(self.nbytes)
            raise
        self.nbytes += len(data)

    def _writes_in(self, data: bytes) -> Iterator[pa.RecordBatch | None]:
        """The rows of each write, or None for one that is torn."""
        rest = memoryview(data)
        while rest:
            length, checksum = _HEAD.unpack_from(rest) if len(rest) >= _HEAD.size else (0, 0)
            message, rest = rest[_HEAD.size :][:length], rest[_HEAD.size + (length or len(rest)) :]
            is_whole = length and zlib.crc32(message) == checksum
            yield pa.ipc.read_record_batch(pa.py_buffer(bytes(message)), self._schema) if is_whole else None
