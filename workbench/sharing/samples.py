"""The first lines of a text file, as a sample of it."""

import codecs
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from workbench.core.base.errors import BoxError, FlowError
from workbench.core.flow.flow import BoxSpec, Flow
from workbench.sharing.extracts import records_of
from workbench.sharing.uses import SourceUse
from workbench.streams.files.text_files import is_plain_text

SAMPLE_ROWS = 1000
_MOST_BYTES = 1 << 24
_TRIES = 8
"""How many tries there are at finding the sample's last line, since the header and empty lines are not rows."""


def first_records(use: SourceUse, flow: Flow, folder: Path) -> Path | None:
    """Writes the first lines of a source's file into an empty folder, if they read as they do in the whole."""

    def rows_of(spec: BoxSpec, most: int) -> pa.Table:
        parts = [it["rows"].rows for it in records_of(name, spec, flow.folder, most) if "rows" in it]
        return pa.Table.from_batches(parts, None if parts else use.schema)

    spec, cut = flow.boxes[name := use.box.site.name], folder / use.files[0].name
    rows, lines, length = rows_of(spec, SAMPLE_ROWS), _lines(use.files[0]), SAMPLE_ROWS
    for _ in range(_TRIES):
        cut.write_bytes(b"".join(lines[:length]))
        try:
            found = rows_of(replace(spec, using={**spec.using, "path": str(cut)}), _TRIES * SAMPLE_ROWS)
        except FlowError:
            found = rows.slice(0, 0)
        if found.equals(rows):
            return cut
        length += len(rows) - len(found)
    return None


def first_lines(example: Path, folder: Path) -> Path:
    """A sample of a file that must stay text, such as a feed's example."""
    lines = _lines(example)[:SAMPLE_ROWS]
    start = b"".join(lines[:3]).lstrip(codecs.BOM_UTF8 + b" \r\n")
    if not is_plain_text(example) or start.startswith((b"[{", b"[\n", b"[\r")):
        raise BoxError(f"cannot take a sample of {example.name}, which is not plain text with a row to a line")
    (folder / example.name).write_bytes(b"".join(lines))
    return folder / example.name


def _lines(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        return file.read(_MOST_BYTES).splitlines(keepends=True)
