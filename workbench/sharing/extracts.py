"""The rows of a source, or its first ones, in a new file that has only the columns that its flow uses."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from workbench.catalog import CATALOG
from workbench.core.base.errors import FlowError, RunError
from workbench.core.box.box import CHECK, RUN, Batches, Ending
from workbench.core.box.pacing import PacedParams
from workbench.core.engine.engine import DEFAULT_BATCH_ROWS, Engine
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow import BoxSpec, Flow
from workbench.core.rows.batch import END
from workbench.core.rows.columns import is_number, is_time
from workbench.sharing.progress import Progress, unwatched
from workbench.sharing.tables import save_table
from workbench.sharing.uses import SourceUse
from workbench.streams.databases.read_database import ReadDatabase
from workbench.streams.files.extract_marks import Rejected, as_metadata
from workbench.streams.files.read_file import ReadFile
from workbench.streams.reading.options import Options
from workbench.streams.sources.options import LiveOptions

FOLLOWING = ("follow", "start", "arrival", "distinct")
_PACING = (*PacedParams.model_fields, "speed")
_LIVE = {*FOLLOWING, *LiveOptions.model_fields} - Options.model_fields.keys()
_UNREADABLE = "it could not be read from the original file"


def without(spec: BoxSpec, *names: str) -> BoxSpec:
    return replace(spec, using={key: value for key, value in spec.using.items() if key not in names})


def as_read(spec: BoxSpec) -> BoxSpec:
    return without(spec, *_PACING, *FOLLOWING)


def records_of(
    name: str, spec: BoxSpec, folder: Path, most: int | None, progress: Progress = unwatched
) -> Generator[Batches, None, None]:
    """What a source gives, up to its `most`th record, without its pacing and without following. Raises FlowError."""
    flow = Flow({name: as_read(spec)}, folder=folder)
    plan = compile_flow(flow, CATALOG, occasion=CHECK if most else RUN)
    engine = Engine(plan, batch_rows=min(most or END, DEFAULT_BATCH_ROWS))
    given: list[Batches] = []
    engine.reader.listeners.append(lambda node, due, seconds, output: given.append(output))
    try:
        try:
            list(engine.open())
            is_over = False
            while not is_over:
                is_over = engine.step() is None or engine.rows >= (most or END)
                progress(engine.progress().get(name, 0.0))
                while given:
                    yield {port: it.split(most + 1 if most else END)[0] for port, it in given.pop(0).items()}
        finally:
            engine.close(Ending.STOPPED)
    except RunError as error:
        raise FlowError(error.problem) from None


def extract(use: SourceUse, flow: Flow, kept: list[str], folder: Path, most: int | None, progress: Progress) -> BoxSpec:
    """Writes the `kept` columns into an empty folder, as Parquet unless they are followed. Returns a box to read it."""
    spec, stream = flow.boxes[name := use.box.site.name], use.box.streams["rows"]
    schema = pa.schema(stream.schema.field(it) for it in kept if it != spec.using.get("arrival"))
    stem = (use.files[0].name.partition(".")[0] if len(use.files) == 1 else "") or "rows"
    time, rejected = [it for it in schema.names if it == stream.time], list[Rejected]()
    using: dict[str, object]
    with closing(records_of(name, spec, flow.folder, most, progress)) as records:
        parts = _rows(records, use, schema, rejected)
        if not spec.using.get("follow"):
            _write(parts, schema, rejected, path := folder / f"{stem}.parquet")
            run, using = ReadFile.name, {"path": str(path), "time": time}
        elif spec.run == ReadDatabase.name:
            save_table(pa.Table.from_batches(parts, schema), path := folder / f"{stem}.sqlite")
            run, using = spec.run, {"url": str(path), "time": next(iter(time), None)}
        else:
            save_table(pa.Table.from_batches(parts, schema), path := folder / f"{stem}.csv")
            run, using = spec.run, {"path": str(path), "time": time, **_types(schema)}
    lasting = ("timezone", *_PACING, *(_LIVE if spec.using.get("follow") else ()))
    using = {key: it for key, it in using.items() if it} | {key: it for key, it in spec.using.items() if key in lasting}
    return replace(spec, run=run, using=using)


def in_place_of_example(use: SourceUse, spec: BoxSpec) -> BoxSpec:
    """A feed that is told in its settings what its example file showed."""
    names = use.box.choices["time"]  # without the columns that the feed adds
    using = {key: value for key in ("delimiter", "decimal", "date_order", "format") if (value := use.setting(key))}
    using |= {"format": "csv", "names": names} if using.get("format") in ("csv", "arff") else {}
    using |= _types(pa.schema(use.schema.field(name) for name in use.columns if name in names))
    return replace(spec, using=using | dict(without(spec, "example", "format", "skip").using))


def _types(schema: pa.Schema) -> dict[str, list[str]]:
    kinds = {
        "text_columns": pa.types.is_string,
        "whole_columns": pa.types.is_integer,
        "number_columns": lambda it: is_number(it) and not pa.types.is_integer(it),
        "date_columns": is_time,
    }
    return {key: names for key, fits in kinds.items() if (names := [it.name for it in schema if fits(it.type)])}


def _rows(
    records: Iterator[Batches], use: SourceUse, schema: pa.Schema, rejected: list[Rejected]
) -> Iterator[pa.RecordBatch]:
    """This adds to `rejected`, with no more of each than the flow uses."""
    used = set(use.columns)
    for given in records:
        for each in given["rejected"].rows.to_pylist() if "rejected" in given else ():
            reason = each["reason"] if "reason" in use.of_rejections else _UNREADABLE
            text = each["text"] if "text" in use.of_rejections else ""
            rejected.append(Rejected(each["row"] - 1 - len(rejected), each["line"], reason, text))
        if "rows" in given and len(rows := given["rows"].rows):
            columns = [rows.column(it.name) if it.name in used else pa.nulls(len(rows), it.type) for it in schema]
            yield pa.record_batch(columns, schema=schema)


def _write(parts: Iterator[pa.RecordBatch], schema: pa.Schema, rejected: list[Rejected], path: Path) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for rows in parts:
            writer.write_batch(rows)
        writer.add_key_value_metadata(as_metadata(rejected))
