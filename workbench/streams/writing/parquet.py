"""The writer of Parquet."""

import contextlib
from pathlib import Path

import pyarrow as pa

from workbench.core.base import files
from workbench.streams.writing.output import Writer

_GROUP_CELLS = 2_000_000
_MOST_PIECES = 256


class ParquetWriter(Writer):
    """Row groups have a fixed length, so the file does not depend on how the rows came in batches."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        import pyarrow.parquet

        self._file = path.open("xb")
        self._writer = pyarrow.parquet.ParquetWriter(self._file, schema)
        self._held = schema.empty_table()
        self._group = max(100, _GROUP_CELLS // len(schema))

    def write(self, rows: pa.RecordBatch) -> None:
        self._held = pa.concat_tables([self._held, pa.table(rows)])
        if self._held.column(0).num_chunks > _MOST_PIECES:
            self._held = self._held.combine_chunks()
        while len(self._held) >= self._group:
            self._write_group()

    def seal(self) -> None:
        if len(self._held):
            self._write_group()
        self._writer.close()
        files.sync(self._file)
        self._file.close()

    def abandon(self) -> None:
        for close in (self._writer.close, self._file.close):
            with contextlib.suppress(OSError, ValueError):
                close()
        self._writer.is_open = False

    def _write_group(self) -> None:
        self._writer.write_table(self._held.slice(0, self._group).combine_chunks(), self._group)
        self._held = self._held.slice(self._group)
