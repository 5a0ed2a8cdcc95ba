"""Batches as lines of CSV, JSON and ARFF, made a column at a time."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.rows.columns import EXACT_LIMIT, as_text, holds_fields, is_number, number_text, text_scalar
from workbench.streams.conventions import FORMULA, LOOKALIKE, MISREAD, signed_place

_ARFF_ESCAPES = {"\\": "\\", "'": "'", "\n": "n", "\r": "r", "\t": "t", '"': '"', "%": "%"}


def csv_header(schema: pa.Schema, delimiter: str, guard: bool, first: pa.RecordBatch | None = None) -> bytes:
    """It is signed if the `first` row has text that looks like a value. Digits beside real values need no sign."""
    names = _csv_cells(pa.array(schema.names, pa.string()), guard).to_pylist()
    texts = [column[0].as_py() or "" for column in first.columns if column.type == pa.string()] if first else []
    texts = [text for text in texts if len(texts) == len(names) or not text.isdigit()]
    if any(re.search(LOOKALIKE, text) for text in texts) and (place := signed_place(schema.names)) is not None:
        names[place] = f'"{names[place]}"'
    return (delimiter.join(names) + "\n").encode()


def csv_lines(rows: pa.RecordBatch, delimiter: str, guard: bool) -> pa.Array:
    """A list is written as a JSON array. With `guard`, text that a spreadsheet would evaluate gets an apostrophe."""
    cells = [_csv_cells(column, guard).fill_null(text_scalar("")) for column in rows.columns]
    lines = _join(*[part for column in cells for part in (delimiter, column)][1:], "\n")
    if all(column.null_count for column in rows.columns):  # a row with no values needs a mark, or it would be skipped
        blank = delimiter * (rows.num_columns - 1) + "\n"
        return pc.if_else(pc.equal(lines, text_scalar(blank)), text_scalar(f"#N/A{blank}"), lines)
    return lines


def json_lines(rows: pa.RecordBatch) -> pa.Array:
    parts: list[str | pa.Array] = []
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        if parts and holds_fields(rows.schema.field(name)):
            parts.append(_join(",", pc.utf8_slice_codeunits(column, 1, -1)).fill_null(text_scalar("")))
            continue
        key = f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:"
        values = _json_values(column)
        if column.type == pa.string() and _has_any(column, b"0123456789fF"):
            distinct = column.dictionary_encode()
            if (looks_alike := pc.match_substring_regex(distinct.dictionary, LOOKALIKE)).true_count:
                values = pc.if_else(looks_alike.take(distinct.indices), _join(values, " "), values)
        parts += [key, values.fill_null(text_scalar("null"))]
    return _join(*parts, "}\n")


def arff_lines(rows: pa.RecordBatch) -> pa.Array:
    cells = [arff_cells(column).fill_null(text_scalar("?")) for column in rows.columns]
    return _join(*[part for column in cells for part in (",", column)][1:], "\n")


def arff_cells(column: pa.Array) -> pa.Array:
    if is_number(column.type):
        return pc.replace_substring(_numbers(column), "inf", "Infinity")
    distinct = cell_texts(column).dictionary_encode()
    escaped = cells = distinct.dictionary
    for character, escape in _ARFF_ESCAPES.items():
        escaped = pc.replace_substring(escaped, character, f"\\{escape}")
    is_bare = pc.match_substring_regex(cells, r"^[\pL\pN_.:+<>=/()-]+$")
    return pc.if_else(is_bare, cells, _join("'", escaped, "'")).take(distinct.indices)


def cell_texts(column: pa.Array) -> pa.Array:
    """For formats without lists or dates."""
    return _json_values(column) if pa.types.is_list(column.type) else as_text(column)


def characters(texts: pa.Array) -> pa.Buffer:
    """The bytes of all of an array's text, end to end."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    start, stop = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return data.slice(start, stop - start)


def _numbers(column: pa.Array) -> pa.Array:
    """Not-a-number is a missing value. A float too large to be exact is never all digits, as an identifier would be."""
    if column.type == pa.int64():
        return number_text(column)
    plain = column.to_numpy(zero_copy_only=False)
    texts = number_text(column if np.isnan(plain).sum() == column.null_count else pa.array(plain, from_pandas=True))
    is_large = (np.abs(plain) >= EXACT_LIMIT).any()
    return pc.replace_substring_regex(texts, r"^(-?[0-9]{16,})$", r"\1.0") if is_large else texts


def _csv_cells(column: pa.Array, guard: bool) -> pa.Array:
    if is_number(column.type):
        return _numbers(column)
    if column.type != pa.string() and not pa.types.is_list(column.type):
        return as_text(column)
    distinct = cell_texts(column).dictionary_encode()
    cells = distinct.dictionary
    needs_quotes = pc.match_substring_regex(cells, MISREAD if column.type == pa.string() else '"')
    if guard and _has_any(cells, b"=+-@\t\r"):
        cells = pc.replace_substring_regex(cells, f"(?s)^({FORMULA})", r"'\1")
    if needs_quotes.true_count:
        cells = pc.if_else(needs_quotes, _join('"', pc.replace_substring(cells, '"', '""'), '"'), cells)
    return cells.take(distinct.indices)


def _json_values(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return _numbers(pc.if_else(pc.is_finite(column), column, pa.scalar(None, column.type)))
    if pa.types.is_list(column.type):
        offsets = np.append(0, np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy())).astype(np.int32)
        lists = pa.ListArray.from_arrays(
            offsets, _json_values(column.flatten()).fill_null("null"), mask=column.is_null()
        )
        return _join("[", pc.binary_join(lists, text_scalar(",")), "]")
    if pa.types.is_temporal(column.type):
        return _join('"', pc.replace_substring(as_text(column), " ", "T"), '"')
    if column.type != pa.string():
        return column.cast(pa.string())
    if not _has_any(column, b'"\\' + bytes(range(32))):
        return _join('"', column, '"')
    distinct = column.dictionary_encode()
    escaped = [json.dumps(text, ensure_ascii=False) for text in distinct.dictionary.to_pylist()]
    return pa.array(escaped, pa.string()).take(distinct.indices)


def _has_any(texts: pa.Array, marks: bytes) -> bool:
    written = characters(texts).to_pybytes()
    return any(mark in written for mark in marks)


def _join(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*(text_scalar(p) if isinstance(p, str) else p for p in (*parts, "")))
