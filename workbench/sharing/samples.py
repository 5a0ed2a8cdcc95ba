"""The first rows of a source's files, in a small file that reads the same."""

import codecs
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.catalog import CATALOG
from workbench.core.base.errors import BoxError, FlowError, RunError
from workbench.core.box.box import CHECK, Box, Ending
from workbench.core.box.pacing import PacedParams
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow import BoxSpec, Flow
from workbench.sharing.tables import save_table
from workbench.streams.files.text_files import is_plain_text

SAMPLE_ROWS = 1000
_PACING = {*PacedParams.model_fields, "speed"}
_MOST_BYTES = 1 << 24
_TRIES = 8
"""How many tries there are at finding the sample's last line, since titles, the header and empty lines are not rows."""
_FOLLOWING = ("follow", "start", "arrival", "distinct")


def sample(name: str, flow: Flow, first: Path, folder: Path) -> tuple[Path, BoxSpec]:
    """Writes a sample for a read_file box into an empty folder. Returns it, and the box as it must be to read it.

    The file's first lines are used if they read as the whole does, so that the box keeps its settings. Otherwise the
    rows are written as Parquet. Raises FlowError.
    """
    spec = flow.boxes[name]
    spec = replace(spec, using={key: value for key, value in spec.using.items() if key not in _FOLLOWING})
    rows, box = _first_rows(name, spec, flow.folder, SAMPLE_ROWS)
    stream, format = box.streams["rows"], box.guesses.get("format", spec.using.get("format"))
    if is_plain_text(first) and format != "json":  # a document may hold far more than its rows
        with first.open("rb") as file:
            lines = file.read(_MOST_BYTES).splitlines(keepends=True)
        cut = folder / first.name
        in_place = replace(spec, using={**spec.using, "path": str(cut)})
        length = SAMPLE_ROWS
        for _ in range(_TRIES):
            cut.write_bytes(b"".join(lines[:length]))
            try:
                found, _ = _first_rows(name, in_place, folder, _TRIES * SAMPLE_ROWS)
            except FlowError:
                found = rows.slice(0, 0)
            if found.equals(rows):
                return cut, spec
            length += len(rows) - len(found)
        cut.unlink()
    save_table(rows, path := folder / f"{first.name.partition('.')[0]}.parquet")
    using = {key: value for key, value in spec.using.items() if key in ("path", *_PACING)}
    return path, replace(spec, using=using | ({"time": [stream.time]} if stream.time else {}))


def first_lines(example: Path, folder: Path) -> Path:
    """A sample of a feed's example file, which must stay text."""
    with example.open("rb") as file:
        lines = file.read(_MOST_BYTES).splitlines(keepends=True)[:SAMPLE_ROWS]
    if not is_plain_text(example) or b"".join(lines[:3]).lstrip(codecs.BOM_UTF8 + b" \r\n").startswith(
        (b"[{", b"[\n", b"[\r")
    ):
        raise BoxError(f"cannot take a sample of {example.name}, which is not plain text with a row to a line")
    (folder / example.name).write_bytes(b"".join(lines))
    return folder / example.name


def _first_rows(name: str, spec: BoxSpec, folder: Path, most: int) -> tuple[pa.Table, Box[Any]]:
    """A source's first `most` rows, less those that it rejects, and the box that read them."""
    unpaced = replace(spec, using={key: value for key, value in spec.using.items() if key not in _PACING})
    plan = compile_flow(Flow({name: unpaced}, folder=folder), CATALOG, occasion=CHECK)
    engine = Engine(plan, batch_rows=SAMPLE_ROWS)
    batches: list[pa.RecordBatch] = []
    engine.listeners.append(
        lambda _, port, batch: batches.append(batch.split(most + 1)[0].rows) if port == "rows" else None
    )
    try:
        try:
            list(engine.open())
            while engine.rows < most and engine.step() is not None:
                pass
        finally:
            engine.close(Ending.STOPPED)
    except RunError as error:
        raise FlowError(error.problem) from None
    box = engine.nodes[name].box
    return pa.Table.from_batches(batches, box.streams["rows"].schema), box
