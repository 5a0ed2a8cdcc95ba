"""Batches as the bytes of CSV and JSON Lines, a column at a time."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.columns import is_number, number_text, text_scalar
from workbench.streams.files.values import FORMULA


def csv_header(schema: pa.Schema, guard: bool) -> bytes:
    return (",".join(_csv_cells(pa.array(schema.names, pa.string()), guard).to_pylist()) + "\n").encode()


def csv_lines(rows: pa.RecordBatch, guard: bool) -> pa.Buffer:
    """A list is written as a JSON array. With `guard`, text that a spreadsheet would evaluate gets an apostrophe."""
    # A lone missing value needs a mark, or its line would be blank and be skipped when it is read.
    missing = "?" if rows.num_columns == 1 else ""
    cells = [_csv_cells(column, guard).fill_null(missing) for column in rows.columns]
    return _characters(_join(*[part for column in cells for part in (",", column)][1:], "\n"))


def json_lines(rows: pa.RecordBatch) -> pa.Buffer:
    parts: list[str | pa.Array] = []
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        parts += [
            f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:",
            _json_values(column).fill_null("null"),
        ]
    return _characters(_join(*parts, "}\n"))


def _csv_cells(column: pa.Array, guard: bool) -> pa.Array:
    if is_number(column.type):
        return number_text(column)
    cells = _json_values(column) if pa.types.is_list(column.type) else column.cast(pa.string())
    if guard and _has_any(cells, b"=+-@\t\r"):
        cells = pc.replace_substring_regex(cells, f"(?s)^({FORMULA})", r"'\1")
    if not _has_any(cells, b'",\r\n'):
        return cells
    quoted = _join('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(cells, '[",\r\n]'), quoted, cells)


def _json_values(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return number_text(pc.if_else(pc.is_finite(column), column, pa.scalar(None, column.type)))
    if pa.types.is_list(column.type):
        offsets = np.append(0, np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy())).astype(np.int32)
        lists = pa.ListArray.from_arrays(
            offsets, _json_values(column.flatten()).fill_null("null"), mask=column.is_null()
        )
        return _join("[", pc.binary_join(lists, text_scalar(",")), "]")
    if column.type != pa.string():
        return column.cast(pa.string())
    if not _has_any(column, b'"\\' + bytes(range(32))):
        return _join('"', column, '"')
    distinct = column.dictionary_encode()
    escaped = [json.dumps(text, ensure_ascii=False) for text in distinct.dictionary.to_pylist()]
    return pa.array(escaped, pa.string()).take(distinct.indices)


def _characters(texts: pa.Array) -> pa.Buffer:
    """The bytes of all of an array's text, end to end."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    start, stop = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return data.slice(start, stop - start)


def _has_any(texts: pa.Array, marks: bytes) -> bool:
    characters = _characters(texts).to_pybytes()
    return any(mark in characters for mark in marks)


def _join(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*(text_scalar(p) if isinstance(p, str) else p for p in (*parts, "")))
