"""Parquet files, with their many types brought down to ours."""

import functools
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.rows.batch import no_rows
from workbench.core.rows.columns import type_name
from workbench.streams.files.contents import Contents, Stretch, read_ahead
from workbench.streams.reading.dates import Calendar
from workbench.streams.reading.layout import Parsed, differences, unique_names
from workbench.streams.reading.options import Options
from workbench.streams.reading.plain import plain_values
from workbench.streams.reading.retype import Retyper

_BATCH_CELLS = 1_000_000
_SAMPLE_ROWS = 1000


class ParquetFiles(Contents):
    def __init__(self, path: Path, options: Options, calendar: Calendar) -> None:
        super().__init__()
        sample = _plain(next(_batches(path, _SAMPLE_ROWS))[0])
        self.findings.add("Parquet", format="parquet")
        self._stored = sample.schema
        self._retyper = Retyper(sample, options, calendar, self.findings)
        self.schema = self._retyper.schema

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[Stretch]:
        jobs = self._jobs(path, name, start_only)
        return jobs if start_only else read_ahead(jobs)

    def _jobs(self, path: Path, name: str, start_only: bool) -> Generator[Stretch, None, None]:
        line = 1
        for rows, total in _batches(path, _SAMPLE_ROWS if start_only else max(1, _BATCH_CELLS // len(self.schema))):
            yield functools.partial(self._parse, rows, line, name), (line - 1 + len(rows)) / max(1, total)
            line += len(rows)

    def _parse(self, stored: pa.RecordBatch, line: int, name: str) -> Parsed:
        rows, notes = _plain(stored), {}
        if rows.schema != self._stored:
            notes = differences(self._stored.names, rows.schema.names, name)
            arrays = [rows.column(c) if c in rows.schema.names else pa.nulls(len(rows)) for c in self._stored.names]
            for column, values in zip(self._stored, arrays, strict=True):
                if values.null_count < len(values) and type_name(values.type) != type_name(column.type):
                    raise BoxError(
                        f'column "{column.name}" is {type_name(values.type)} in {name}, '
                        f"but {type_name(column.type)} in the first file",
                        "path",
                    )
            arrays = [pa.nulls(len(values)) if values.null_count == len(values) else values for values in arrays]
            try:
                rows = pa.record_batch(
                    [a.cast(t) for a, t in zip(arrays, self._stored.types, strict=True)], self._stored
                )
            except pa.ArrowException as error:
                raise BoxError(f"the types in {name} are not those of the first file: {error}", "path") from None
        return replace(self._retyper.apply(rows, line), notes=notes, origin=name)


def _batches(path: Path, rows: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """At least one, even if it is empty. Each comes with the number of rows in the file."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            if not file.schema_arrow.names:
                raise BoxError(f"{path.name} has no columns", "path")
            total = file.metadata.num_rows
            yield from ((batch, total) for batch in file.iter_batches(rows, use_threads=False))
            yield no_rows(file.schema_arrow), total
    except (pa.ArrowException, OSError) as error:
        raise BoxError(f"cannot read {path.name} as Parquet: {str(error).splitlines()[0]}", "path") from None


def _plain(rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        each for name, values in zip(rows.schema.names, rows.columns, strict=True) for each in _flat(name, values)
    ]
    names = unique_names([name for name, _ in columns])
    try:
        return pa.record_batch([plain_values(values) for _, values in columns], names=names)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise BoxError(f"cannot read one of the columns {listing(names)}: {error}", "path") from None


def _flat(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_struct(values.type):
        for inner, child in zip(values.type, values.flatten(), strict=True):
            yield from _flat(f"{name}.{inner.name}", child)
    else:
        yield name, values
