"""A run of consecutive rows, kept so that a random sample of them is a short sequential read.

Each row has a draw, which depends only on its number. The rows with the lowest draws are the sample of that size. On
disk an epoch is a Parquet file, whose row groups are the paper's bins: the last has the half of the rows with the
highest draws, the one before it a quarter, and so on. So the bins are the archive too, and no row is stored twice.
"""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Bulk
from workbench.core.history.columns import conformed
from workbench.core.rows import draws

_NAME = re.compile(r"([0-9]{15,19})-([0-9]{15,19})-([0-9]+)\.parquet")
_TIMES = b"times"


def numbers_of(rows: pa.RecordBatch) -> Ints:
    return rows.column(0).to_numpy()


def _draws_of(rows: pa.RecordBatch) -> Floats:
    return draws.for_positions(numbers_of(rows).copy())


def _ranked(rows: pa.RecordBatch, low: int, high: int) -> pa.RecordBatch:
    """In order of number, those whose draws rank from `low` up to `high`. Rows that share a number stay together."""
    if low > 0 or high < len(rows):
        drawn = _draws_of(rows)
        edges = np.append(np.sort(drawn), np.inf)
        rows = rows.filter(pa.array((edges[low] <= drawn) & (drawn < edges[high])))
    numbers = numbers_of(rows)
    return rows if (numbers[:-1] <= numbers[1:]).all() else rows.take(np.argsort(numbers, kind="stable"))


def encoded(rows: pa.RecordBatch, least_bin: int, times: tuple[int, int]) -> pa.Buffer:
    """`times` are the earliest and the latest of these rows."""
    drawn, sink = _draws_of(rows), pa.BufferOutputStream()
    sizes = [size for halvings in range(1, 63) if (size := len(rows) >> halvings) >= least_bin]
    bins = np.searchsorted(np.unique(np.sort(drawn)[sizes]), drawn, "right")
    number, *others = _parquet().read_metadata(_empty_file(rows.schema)).schema
    with _parquet().ParquetWriter(
        sink,
        rows.schema,
        compression="zstd",
        use_dictionary=[column.path for column in others if column.physical_type == "BYTE_ARRAY"],
        column_encoding={number.path: "DELTA_BINARY_PACKED"},
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for each in np.unique(bins):
            writer.write_batch(rows.filter(pa.array(bins == each)), row_group_size=len(rows))
        writer.add_key_value_metadata({_TIMES: json.dumps(times)})
    return sink.getvalue()


def _parquet() -> Any:
    """It takes 14 MB, which most flows can do without."""
    import pyarrow.parquet

    return pyarrow.parquet


def _empty_file(schema: pa.Schema) -> pa.BufferReader:
    """It tells how Parquet names and stores each column."""
    _parquet().write_metadata(schema, sink := pa.BufferOutputStream())
    return pa.BufferReader(sink.getvalue())


@dataclass(eq=False)
class LoadedEpoch:
    """An epoch that is in memory: the open one, or what is wanted of one."""

    table: pa.RecordBatch

    @property
    def rows(self) -> int:
        return len(self.table)

    def read(self, low: int, high: int) -> tuple[pa.RecordBatch, int]:
        return _ranked(self.table, low, high), 0


@dataclass(eq=False)
class Epoch:
    """Its file's name has the numbers of its `first` and `last` rows. It is not dropped while it has `readers`."""

    path: Path
    schema: pa.Schema
    first: int
    last: int
    rows: int
    nbytes: int
    readers: int = 0
    bulk: Bulk | None = None

    @staticmethod
    def name_for(rows: pa.RecordBatch) -> str:
        return f"{numbers_of(rows)[0]:015}-{numbers_of(rows)[-1]:015}-{len(rows)}.parquet"

    @classmethod
    def at(cls, path: Path, schema: pa.Schema) -> "Epoch | None":
        match = _NAME.fullmatch(path.name)
        return match and cls(path, schema, int(match[1]), int(match[2]), int(match[3]), path.stat().st_size)

    @classmethod
    def restored(cls, folder: Path, name: str, bulk: Bulk, schema: pa.Schema) -> "Epoch | None":
        """Write a file that a checkpoint kept. None if its footer belies its name. Its pages are checked when read."""
        if not _NAME.fullmatch(name):
            return None
        (path := folder / name).write_bytes(data := bulk.read())
        epoch, footer = cls.at(path, schema), _parquet().read_metadata(pa.BufferReader(data))
        assert epoch is not None
        epoch.bulk = Bulk(path.read_bytes, bulk.key)
        return (
            epoch if footer.num_rows == epoch.rows and footer.schema.to_arrow_schema().names == schema.names else None
        )

    def is_whole(self) -> bool:
        with self.path.open("rb") as file:
            file.seek(max(0, self.nbytes - 4))
            return file.read() == b"PAR1"

    def times(self) -> tuple[int, int]:
        with self.path.open("rb", buffering=0) as file:
            earliest, latest = json.loads(self._footer(file).metadata[_TIMES])
        return earliest, latest

    def read(self, low: int, high: int) -> tuple[pa.RecordBatch, int]:
        """The rows whose draws rank from `low` up to `high`, and how many bytes it took to find them."""
        try:
            with self.path.open("rb", buffering=0) as file:
                footer = self._footer(file)
            groups = [footer.row_group(each) for each in range(footer.num_row_groups)]
            edges = np.cumsum([0, *(group.num_rows for group in groups)])
            wanted = range(int(np.searchsorted(edges, low, "right")) - 1, int(np.searchsorted(edges, high)))
            with _parquet().ParquetFile(self.path, metadata=footer, page_checksum_verification=True) as parquet:
                (rows,) = parquet.read_row_groups(wanted, use_threads=False).combine_chunks().to_batches()
        except (OSError, ValueError, pa.ArrowException) as error:
            raise BoxError(f"cannot read {self.path}: {error}; delete it to go on without its rows") from None
        chunks = (groups[each].column(at) for each in wanted for at in range(footer.num_columns))
        nbytes = footer.serialized_size + sum(chunk.total_compressed_size for chunk in chunks)
        return _ranked(conformed(rows, self.schema), low - edges[wanted[0]], high - edges[wanted[0]]), nbytes

    def _footer(self, file: BinaryIO) -> Any:
        """Left to itself, pyarrow reads the last 64 kB, which may be far more than the sample."""
        file.seek(-8, os.SEEK_END)
        file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
        return _parquet().read_metadata(pa.BufferReader(b"PAR1" + file.read()))
