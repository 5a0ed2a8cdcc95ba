"""Writers of CSV, JSON Lines and ARFF."""

import codecs
import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base import files
from workbench.core.rows.columns import microseconds
from workbench.streams.conventions import ARFF_HINTS
from workbench.streams.reading.splitting.text import START_BYTES
from workbench.streams.writing import lines
from workbench.streams.writing.output import Writer

MOST_CATEGORIES = 1000
"""ARFF declares a text column with no more distinct values than this as nominal."""

Encode = Callable[[pa.RecordBatch], pa.Array]


class LineWriter(Writer):
    """Unbuffered, so that others can read each batch as soon as it is written. `header` may look at the first row."""

    def __init__(self, path: Path, header: Callable[[pa.RecordBatch | None], bytes], encode: Encode) -> None:
        self._file, self._encode, self._header = path.open("a+b", buffering=0), encode, header
        self._whole = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(0, self._whole - 1))
        self._lead = {b"": header(None), b"\n": b""}.get(self._file.read(1), b"\n")

    def write(self, rows: pa.RecordBatch) -> None:
        if not self._whole:
            self._lead = self._header(rows)
        self._put(lines.characters(self._encode(rows)))

    def seal(self) -> None:
        self._put(b"")
        files.sync(self._file)
        self._file.close()

    def abandon(self) -> None:
        if not self._file.closed:
            with contextlib.suppress(OSError), self._file:
                self._file.truncate(self._whole)

    def _put(self, data: bytes) -> None:
        left = memoryview(self._lead + bytes(data) if self._lead else data)
        size, self._lead = len(left), b""
        while left:
            left = left[self._file.write(left) :]
        self._whole += size


def why_not_append(path: Path, header: bytes) -> str | None:
    """What keeps rows with this header from being added to a file. An empty one takes any."""
    with path.open("rb") as file:
        start = file.read(max(2 * len(header), START_BYTES))
    if not (encoding := files.guess_encoding(start)).startswith("utf-8"):
        return f"is {encoding}, and rows are written as UTF-8"
    start = start.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if not header:
        return None if start.lstrip()[:1] in (b"", b"{") else "does not hold JSON objects"
    for found, wanted in zip_longest(
        start.split(b"\n")[: header.count(b"\n")], header.split(b"\n")[:-1], fillvalue=b""
    ):
        if start and found.replace(b'"', b"") != wanted.replace(b'"', b""):
            theirs, ours = (line[:80].decode(errors="replace") for line in (found, wanted))
            return f'has "{theirs}" where these rows need "{ours}"'
    return None


class ArffWriter(Writer):
    """The header lists each column's categories, so it is written last, and the rows are then copied in after it."""

    def __init__(self, path: Path, schema: pa.Schema, relation: str) -> None:
        self._path, self._schema, self._relation = path, schema, relation
        self._body = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self._categories = {column.name: pa.array([], pa.string()) for column in schema if column.type == pa.string()}
        self._whole_seconds = {column.name for column in schema if pa.types.is_timestamp(column.type)}

    def write(self, rows: pa.RecordBatch) -> None:
        self._body.write(lines.characters(lines.arff_lines(rows)))
        seen = {
            name: pc.unique(pa.concat_arrays([known, rows.column(name)])).drop_null()
            for name, known in self._categories.items()
        }
        self._categories = {name: known for name, known in seen.items() if len(known) <= MOST_CATEGORIES}
        self._whole_seconds = {
            name for name in self._whole_seconds if not (microseconds(rows.column(name), 0) % 10**6).any()
        }

    def seal(self) -> None:
        with self._body, self._path.open("xb") as file:
            file.write(arff_header(self._schema, self._relation, self._categories, self._whole_seconds))
            self._body.seek(0)
            shutil.copyfileobj(self._body, file)
            files.sync(file)

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            self._body.close()


def arff_header(schema: pa.Schema, relation: str, categories: dict[str, pa.Array], whole_seconds: set[str]) -> bytes:
    """Java reads no finer than milliseconds, so times that may have fractions are declared as text."""
    relation, *names = lines.arff_cells(pa.array([relation, *schema.names], pa.string())).to_pylist()
    hints = {column_type: hint for hint, column_type in ARFF_HINTS.items()}
    written = [f"@relation {relation}", ""]
    for name, column in zip(names, schema, strict=True):
        is_zoned = bool(getattr(column.type, "tz", None))
        declared = {
            pa.float64(): "numeric",
            pa.int64(): "numeric",
            pa.bool_(): "{false,true}",
            pa.date32(): "date yyyy-MM-dd",
        }.get(column.type, "string")
        if len(known := categories.get(column.name, ())):
            declared = f"{{{','.join(lines.arff_cells(known).to_pylist())}}}"
        if column.name in whole_seconds:
            declared = f"date 'yyyy-MM-dd HH:mm:ss{'XXX' if is_zoned else ''}'"
        elif hint := hints.get(pa.timestamp("us", "UTC") if is_zoned else column.type):
            written.append(hint)
        written.append(f"@attribute {name} {declared}")
    return "\n".join([*written, "", "@data", ""]).encode()
