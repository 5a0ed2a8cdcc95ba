"""The rows of the open epoch, in a file that only grows, so that a torn write spoils no other."""

import os
import struct
import zlib
from pathlib import Path

import pyarrow as pa

from workbench.core.base.restorable import Restorable, Saved
from workbench.core.rows.batch import no_rows

_HEAD = struct.Struct("<QI")
"""The length and the checksum of the Arrow message that follows."""


class Journal(Restorable):
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._file = path.open("a+b", buffering=0)
        self._schema = schema
        self.nbytes = self._synced = self._file.seek(0, os.SEEK_END)
        self.rows = self.writes = 0
        """Since it was opened or cleared."""
        self.torn = 0
        """How many writes the last `read` had to pass over."""

    def append(self, rows: pa.RecordBatch) -> None:
        message = memoryview(rows.serialize())
        rest = memoryview(_HEAD.pack(len(message), zlib.crc32(message)) + message)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(self.nbytes)
            raise
        self.nbytes += _HEAD.size + len(message)
        self.rows, self.writes = self.rows + len(rows), self.writes + 1

    def read(self) -> pa.RecordBatch:
        self._file.seek(0)
        rest, found, self.torn = memoryview(self._file.readall()), [], 0
        while rest:
            length, checksum = _HEAD.unpack_from(rest) if len(rest) >= _HEAD.size else (0, 0)
            message, rest = rest[_HEAD.size :][:length], rest[_HEAD.size + (length or len(rest)) :]
            if length and zlib.crc32(message) == checksum:
                found.append(pa.ipc.read_record_batch(pa.py_buffer(bytes(message)), self._schema))
            else:
                self.torn += 1
        return pa.concat_batches(found or [no_rows(self._schema)])

    def snapshot(self) -> Saved:
        self._file.seek(0)
        return {"data": self._file.readall(), "rows": self.rows, "writes": self.writes}

    def restore(self, saved: Saved) -> None:
        rest = memoryview(saved["data"])
        while rest:
            rest = rest[self._file.write(rest) :]
        self.nbytes, self.rows, self.writes = len(saved["data"]), saved["rows"], saved["writes"]

    def sync(self) -> None:
        if self._synced != self.nbytes:
            os.fsync(self._file.fileno())
            self._synced = self.nbytes

    def clear(self) -> None:
        self._file.truncate(0)
        self.nbytes = self.rows = self.writes = 0

    def close(self) -> None:
        self._file.close()
