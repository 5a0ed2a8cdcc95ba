"""Parquet files, with their many types brought down to ours."""

import functools
from collections.abc import Container, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.trials import TooCostly, trial
from workbench.core.box.box import Site
from workbench.core.rows.batch import no_rows
from workbench.core.rows.columns import TIME, as_text, has_digits, is_number, is_time, type_name, with_digits
from workbench.streams.files.contents import Contents, Files, Stretch, read_ahead
from workbench.streams.files.extract_marks import Rejected, marked_as_in, rejected_in, with_rejected
from workbench.streams.reading.tables.layout import Parsed, differences, unique_names
from workbench.streams.reading.tables.retype import Retyper
from workbench.streams.reading.values.arrow_types import is_wide_whole, narrowed, plain_values
from workbench.streams.reading.values.infer import Inference

_BATCH_CELLS, _BATCH_ROWS = 1_000_000, 32_768
_SAMPLE_ROWS = 1000
_DIGITS = range(-9, 10)


class ParquetFiles(Contents):
    def fit(self, files: Files, site: Site) -> None:
        """The columns are those of all the files. One whose types differ between them is floats, or else text."""
        paths = list(files.values())[: 1 if self.options.guess_from == "the start" else None]
        types: dict[str, pa.DataType] = {}
        try:
            trial(_first_batch, paths[0])
        except TooCostly as cost:
            raise BoxError(f"reading the first rows of {paths[0].name} takes {cost}", "path") from None
        for number, path in enumerate(paths):
            site.occasion.on_progress(site.name, number / len(paths))
            for name, stored in _types(path).items():
                types[name] = _common(types.get(name, stored), stored)
        self._whole = set() if self.options.literal else _whole_columns(paths, is_check=site.occasion.is_check)
        types |= dict.fromkeys(self._whole, pa.int64())
        self._stored = pa.schema({name: pa.string() if it == pa.null() else it for name, it in types.items()})
        self.findings.add("Parquet", format="parquet")
        sample = self._conformed(_plain(_first_batch(paths[0]), self._whole), paths[0].name)
        self._retyper = Retyper(sample, self.options, self.calendar, self.findings)
        if len(paths) == 1 and rejected_in(paths[0]) is not None:
            self.schema = marked_as_in(paths[0], self._retyper.schema)
            return
        if not self.options.literal:
            self._retyper.join_clock(sample, Inference(self.options, self.calendar, self.findings))
        self.schema = with_digits(self._retyper.schema, [self._retyper.apply(sample, 1).rows])
        if wider := _beyond_digits(paths, {column.name for column in self.schema if has_digits(column)}):
            self.schema = pa.schema(it.remove_metadata() if it.name in wider else it for it in self.schema)

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[Stretch]:
        jobs = self._jobs(path, name, start_only)
        return jobs if start_only else read_ahead(jobs)

    def _jobs(self, path: Path, name: str, start_only: bool) -> Generator[Stretch, None, None]:
        line, rejected, most = 1, None, max(1, min(_BATCH_ROWS, _BATCH_CELLS // len(self.schema)))
        for rows, total in _batches(path, _SAMPLE_ROWS if start_only else most):
            rejected = (rejected_in(path) or []) if rejected is None else rejected
            yield functools.partial(self._parse, rows, line, name, rejected), (line - 1 + len(rows)) / max(1, total)
            line += len(rows)

    def _parse(self, stored: pa.RecordBatch, line: int, name: str, rejected: Sequence[Rejected]) -> Parsed:
        notes = differences(self._stored.names, (rows := _plain(stored, self._whole)).schema.names, name)
        parsed = self._retyper.apply(self._conformed(rows, name), line, rejects=self.options.misfits == "reject")
        return replace(with_rejected(parsed, line - 1, rejected), notes=notes, origin=name)

    def _conformed(self, rows: pa.RecordBatch, name: str) -> pa.RecordBatch:
        if rows.schema == self._stored:
            return rows
        arrays = []
        for column in self._stored:
            values = rows.column(column.name) if column.name in rows.schema.names else pa.nulls(len(rows))
            values = pa.nulls(len(rows)) if values.null_count == len(rows) else values
            try:
                if _common(values.type, column.type) != column.type:
                    raise pa.ArrowInvalid(f"it is {type_name(values.type)}, not {type_name(column.type)}")
                arrays.append(as_text(values) if column.type == pa.string() else values.cast(column.type))
            except pa.ArrowException as error:
                raise BoxError(
                    f'column "{column.name}" of {name} is not as in the other files: {error}', "path"
                ) from None
        return pa.record_batch(arrays, self._stored)


def _first_batch(path: Path) -> pa.RecordBatch:
    return next(_batches(path, _SAMPLE_ROWS))[0]


def _types(path: Path) -> dict[str, pa.DataType]:
    """Ours, from the file's description alone. A column that is stored without a type has none."""
    empty = next(_batches(path, 0))[0]
    untyped = {column.name for column in empty.schema if column.type == pa.null()}
    return {column.name: pa.null() if column.name in untyped else column.type for column in _plain(empty).schema}


def _whole_columns(paths: Sequence[Path], *, is_check: bool) -> set[str]:
    """Those whose type, such as decimal(38, 0), allows more than 64 bits, and whose values all fit."""
    wide, others = set[str](), set[str]()
    for path in paths:
        empty = next(_batches(path, 0))[0]
        types = {
            name: values.type
            for column in empty.schema
            for name, values in _flat(column.name, pa.nulls(0, column.type))
        }
        own = [name for name, it in types.items() if is_wide_whole(it)]
        others |= {
            name for name, it in types.items() if name not in own and not pa.types.is_integer(it) and it != pa.null()
        }
        wide.update(own)
        for rows, _ in islice(_batches(path, _BATCH_CELLS // len(own), own), 5 if is_check else None) if own else ():
            columns = (each for name in rows.schema.names for each in _flat(name, rows.column(name)))
            others |= {name for name, values in columns if is_wide_whole(narrowed(values).type)}
    return wide - others


def _beyond_digits(paths: Sequence[Path], names: set[str]) -> set[str]:
    """Those of these columns whose least and greatest values, as the files state them, are not all single digits."""
    import pyarrow.parquet

    wider = set[str]()
    for path in paths if names else ():
        about = pyarrow.parquet.read_metadata(path)
        places = {at: name for at in range(about.num_columns) if (name := about.schema.column(at).path) in names}
        for group, at in product(range(about.num_row_groups), places):
            stated = about.row_group(group).column(at).statistics
            if stated and stated.has_min_max and not (stated.min in _DIGITS and stated.max in _DIGITS):
                wider.add(places[at])
    return wider


def _common(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if len(types := {one, other} - {pa.null()}) < 2:
        return types.pop() if types else one
    if all(map(is_time, types)) and len({bool(getattr(it, "tz", None)) for it in types}) == 1:
        return pa.timestamp("us", "UTC") if getattr(one, "tz", None) else TIME
    return pa.float64() if all(map(is_number, types)) else pa.string()


def _batches(path: Path, rows: int, columns: list[str] | None = None) -> Iterator[tuple[pa.RecordBatch, int]]:
    """At least one, even if it is empty. Each comes with the number of rows in the file."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as file:
            if not file.schema_arrow.names:
                raise BoxError(f"{path.name} has no columns", "path")
            total = file.metadata.num_rows
            yield from (
                (batch, total)
                for batch in (file.iter_batches(rows, columns=columns, use_threads=False) if rows else ())
            )
            yield no_rows(file.schema_arrow), total
    except (pa.ArrowException, OSError) as error:
        raise BoxError(f"cannot read {path.name} as Parquet: {str(error).splitlines()[0]}", "path") from None


def _plain(rows: pa.RecordBatch, whole: Container[str] = ()) -> pa.RecordBatch:
    columns = [
        each for name, values in zip(rows.schema.names, rows.columns, strict=True) for each in _flat(name, values)
    ]
    names = unique_names([name for name, _ in columns])
    try:
        return pa.record_batch(
            [plain_values(narrowed(it) if name in whole else it) for name, it in columns], names=names
        )
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise BoxError(f"cannot read one of the columns {listing(names)}: {error}", "path") from None


def _flat(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_struct(values.type):
        for inner, child in zip(values.type, values.flatten(), strict=True):
            yield from _flat(f"{name}.{inner.name}", child)
    else:
        yield name, values
