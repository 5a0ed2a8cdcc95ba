"""JSON records. Nested objects become columns such as user.name, and arrays of plain values become lists."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.rows.columns import ITEMS, is_blank
from workbench.streams.reading import baskets, footer, sniff
from workbench.streams.reading.blocks import Block, Cutter, count_lines
from workbench.streams.reading.dates import Calendar
from workbench.streams.reading.grid import Grid, cell_text, grid_of_values
from workbench.streams.reading.infer import Findings, Sample, infer_columns
from workbench.streams.reading.json_document import Document, DocumentCutter, find_records
from workbench.streams.reading.layout import MAX_DEPTH, Layout, Parsed, unique_names
from workbench.streams.reading.numerals import is_exact
from workbench.streams.reading.options import Options
from workbench.streams.reading.table import Table
from workbench.streams.reading.text import NOT_TEXT, NeedsMore, Start, is_utf8, shown

Path = tuple[str, ...]

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_ARROW_TYPES = {float: pa.float64(), int: pa.float64(), str: pa.string(), bool: pa.bool_(), list: ITEMS}


@dataclass(kw_only=True)
class JsonLayout(Table):
    """Objects have a value at each of `paths`; without paths, records are arrays. `written` is for pyarrow's parser."""

    document: Document | None
    paths: Sequence[Path] = ()
    written: pa.Schema | None = None

    def cutter(self) -> Cutter:
        return Cutter(self.skip_lines) if self.document is None else DocumentCutter(self.document)

    def adapt(self, start: Start) -> Layout:
        if self.document is None:
            return replace(self, skip_lines=0)
        if start.is_live and len(start.text) < 200 and not any(map(start.text.__contains__, "}]")):
            raise NeedsMore(f"{start.name} has no rows", "path")
        return replace(self, document=find_records(start, self.document.key or "none") if start.text.strip() else None)

    def parse(self, block: Block) -> Parsed:
        if (rows := self._parse_quickly(block)) is not None:
            return Parsed(rows)
        if not self.paths:
            grid = _grid_of_arrays(block)
            parsed = self.rows_of(grid) if self.columns else baskets.baskets_of(grid, keeps_empty=True)
            return replace(parsed, notes={})
        written, numbers, values, faults = _decode(block)
        records, known, late = [], set(self.paths), dict[Path, None]()
        for record, value in enumerate(values):
            try:
                flat = dict(_flattened(value))
            except BoxError as error:
                flat, faults[record] = {}, str(error)
            if record not in faults and flat and known.isdisjoint(flat):
                faults[record] = f"it has none of the keys {listing(self.schema.names)}"
            elif not flat.keys() <= known:
                late |= {path: None for path, inner in flat.items() if path not in known and inner is not None}
            records.append(list(map(flat.get, self.paths)))
        parsed = self.rows_of(grid_of_values(records, numbers, lambda record: shown(written[record]), faults))
        names = listing([".".join(path) or "value" for path in late])
        note = f"Left out keys that came late: {names}. Name them in text_columns to keep them."
        return replace(parsed, notes={"late keys": note} if late else {})

    def _parse_quickly(self, block: Block) -> pa.RecordBatch | None:
        data, lines = block.data, count_lines(block.data)
        if self.written is None or data[:1] != b"{" or data.count(b"}\n{") != lines - 1 or not is_utf8(data):
            return None
        try:
            table = pyarrow.json.read_json(
                pa.py_buffer(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=self.written, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        arrays = []
        for path, column in zip(self.paths, self.columns, strict=True):
            values = table.column(path[0]).combine_chunks()
            for key in path[1:]:
                values = values.flatten()[values.type.get_field_index(key)]
            if values.type == pa.string():
                values, misfits = column.convert(values, np.ones(len(values), np.bool_))
                if misfits.any():
                    return None
            elif values.type != column.field.type or (values.type == pa.float64() and not is_exact(values)):
                return None
            arrays.append(values)
        return pa.record_batch(arrays, schema=self.schema) if table.num_rows == lines else None


def looks_like_json(text: str) -> bool:
    body = text.lstrip()[:2000]
    after = body[1:].lstrip()
    if body.startswith("{"):
        return not after or after[0] in '"}'
    if not body.startswith("[") or (after and after[0] not in '{["]-0123456789tfn'):
        return False
    try:
        rest = body[json.JSONDecoder().raw_decode(body)[1] :].lstrip(" \t\r")
    except json.JSONDecodeError as error:
        return not after or after[0] in '{["' or error.pos > 50
    except RecursionError:
        return True
    return not rest or rest[0] == "\n"


def guess_json(start: Start, options: Options, calendar: Calendar, format: str | None) -> JsonLayout:
    document = None if format == "jsonl" else find_records(start, options.records)
    cutter = Cutter(options.skip or 0) if document is None else DocumentCutter(document)
    blocks = [block for block in cutter.cut(start.text.encode(), is_last=start.is_whole) if not block.fault]
    _, _, values, faults = _decode(blocks[0]) if blocks else ([], [], [], {})
    values = [value for record, value in enumerate(values) if record not in faults]
    if not values:
        raise NeedsMore(f"{start.name} has no JSON record{f': {faults[0]}' if faults else ''}", "path")
    findings = Findings()
    findings.add("JSON Lines" if document is None else "JSON", format="jsonl" if document is None else "json")
    if document is not None and document.key is not None:
        findings.add(f'the rows in "{document.key}"', records=document.key)
        findings.add(f"not {listing(document.others)} (set records to choose)" if document.others else "")
    if 2 * sum(isinstance(value, list) for value in values) > len(values):
        return _guess_arrays(_grid_of_arrays(blocks[0]), start, options, calendar, findings, document, format)
    layout = _guess_objects(values, options, calendar, findings)
    return replace(layout, document=document, skip_lines=options.skip or 0)


def _guess_objects(values: Sequence[Any], options: Options, calendar: Calendar, findings: Findings) -> JsonLayout:
    found: dict[Path, list[Any]] = {}
    objects = [value for value in values if isinstance(value, dict)]
    too_deep = None
    for value in objects if 2 * len(objects) >= len(values) else values:
        try:
            flat = list(_flattened(value))
        except BoxError as error:
            flat, too_deep = [], error
        for path, inner in flat:
            found.setdefault(path, []).extend([] if inner is None else [inner])
    parents = {path[:length] for path in found for length in range(len(path))}
    found = {path: seen for path, seen in found.items() if seen or path not in parents}
    if not found:
        raise NeedsMore(f"the first records have no values{f': {too_deep}' if too_deep else ''}", "path")
    taken = {".".join(path) or "value" for path in found}
    promised = [*options.text_columns, *options.number_columns, *options.whole_columns, *options.date_columns]
    found |= {tuple(name.split(".")): [] for name in promised if name not in taken}
    names = unique_names([".".join(path) or "value" for path in found])
    samples = [
        Sample(
            name, [(cell_text(value) or "").strip() for value in seen], {*map(type, seen)} == {str}, may_be_dates=True
        )
        for name, seen in zip(names, found.values(), strict=True)
    ]
    if any(type(value) is float for seen in found.values() for value in seen):
        options = options.model_copy(update={"decimal": "."})
    columns = infer_columns(samples, options, calendar, findings)
    return JsonLayout(
        schema=pa.schema(column.field for column in columns),
        findings=findings,
        columns=columns,
        width=len(names),
        places=range(len(names)),
        keeps_empty=True,
        trusts_quotes=options.missing is None,
        document=None,
        paths=list(found),
        written=None if options.missing or any(is_blank(c.field) for c in columns) else written_schema(found),
    )


def _guess_arrays(
    grid: Grid,
    start: Start,
    options: Options,
    calendar: Calendar,
    findings: Findings,
    document: Document | None,
    format: str | None,
) -> JsonLayout:
    rows = footer.rows_of(grid, [record for record in range(min(len(grid), 5000)) if record not in grid.faults])
    rows = [row for row in rows if any(row.cells)]
    lines = [row.cells for row in rows]
    placed = {(place, cell) for cells in lines for place, cell in enumerate(cells)}
    is_words = grid.quoted.all() and len(placed) > len({cell for _, cell in placed})
    is_ragged = len({len(cells) for cells in lines}) > 1 and grid.quoted.all()
    if format == "baskets" or (
        options.header is None and (is_words or is_ragged or baskets.looks_like_baskets(lines, ","))
    ):
        findings.add("baskets", format="baskets")
        return JsonLayout(schema=baskets.SCHEMA, findings=findings, columns=(), width=0, places=(), document=document)
    fixed = options.model_copy(update={"skip": 0, "footer": 0, "keep_empty": True, "decimal": "."})
    table = sniff.guess_table(rows, start, fixed, calendar, findings, trusts_quotes=False)
    return JsonLayout(**vars(replace(table, skip_lines=0)), document=document)


def written_schema(found: dict[Path, list[Any]]) -> pa.Schema | None:
    """The types that the values have in the text, if each key keeps to one."""
    tree: dict[str, Any] = {}
    for path, seen in found.items():
        types = {_ARROW_TYPES.get(type(value)) for value in seen}
        if len(types) != 1 or None in types or any(path[:length] in found for length in range(len(path))) or not path:
            return None
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch[path[-1]] = types.pop()

    def fields(branch: dict[str, Any]) -> list[pa.Field]:
        return [pa.field(key, pa.struct(fields(v)) if isinstance(v, dict) else v) for key, v in branch.items()]

    return pa.schema(fields(tree))


def _decode(block: Block) -> tuple[list[bytes], list[int], list[Any], dict[int, str]]:
    """The lines that hold anything, their numbers, their values, and why some have none."""
    lines, numbers = block.filled_lines()
    values, faults = [], {}
    for record, line in enumerate(lines):
        value = None
        try:
            decoded = json.loads(line.decode().strip("\ufeff\x1e, \r"))
            if b"\\ud" in line.lower():
                json.dumps(decoded, ensure_ascii=False).encode()
            value = decoded
        except UnicodeError:
            faults[record] = NOT_TEXT
        except RecursionError:
            faults[record] = _TOO_DEEP
        except ValueError as error:
            where = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            faults[record] = f"it is not JSON ({where})"
        values.append(value)
    return lines, numbers, values, faults


def _grid_of_arrays(block: Block) -> Grid:
    written, numbers, values, faults = _decode(block)
    others = {record: "it is not an array" for record, value in enumerate(values) if not isinstance(value, list)}
    records = [value if isinstance(value, list) else [] for value in values]
    return grid_of_values(records, numbers, lambda record: shown(written[record]), others | faults)


def _flattened(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if not isinstance(value, dict):
        yield path, value
    elif len(path) >= MAX_DEPTH:
        raise BoxError(_TOO_DEEP)
    else:
        for key, inner in value.items():
            if isinstance(inner, dict):
                yield from _flattened(inner, (*path, key))
            else:
                yield (*path, key), inner
