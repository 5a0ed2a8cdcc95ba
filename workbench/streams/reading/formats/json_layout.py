"""JSON records. Nested objects become columns such as user.name, and arrays of plain values become lists."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.json

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.rows.columns import ITEMS
from workbench.streams.reading.formats import baskets
from workbench.streams.reading.formats.json_columns import ColumnsCutter, columns_in
from workbench.streams.reading.formats.json_document import Document, DocumentCutter, find_records
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting.blocks import Block, Cutter, count_lines
from workbench.streams.reading.splitting.grid import Grid, cell_text, grid_of_values
from workbench.streams.reading.splitting.text import NOT_TEXT, NeedsMore, Start, is_utf8, shown
from workbench.streams.reading.tables import sniff
from workbench.streams.reading.tables.layout import MAX_COLUMNS, MAX_DEPTH, Layout, Parsed, unique_names
from workbench.streams.reading.tables.table import Table
from workbench.streams.reading.values.infer import Findings, Inference, MayBe, asked_types
from workbench.streams.reading.values.numerals import is_exact
from workbench.streams.reading.values.tally import NINES, Tallies, Tally, tally_of

Path = tuple[str, ...]

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_ARROW_TYPES = {"[": ITEMS, "t": pa.bool_(), "f": pa.bool_()}
"""By the first character of a value that is not text or a number."""

_SIGNED = re.compile(r'[{,]("(?:[^"\\]|\\.)*+"):"(?:[^"\\]|\\.)*+" (?=[,}])')


@dataclass(kw_only=True)
class JsonLayout(Table):
    """Objects have a value at each of `paths`; without paths, records are arrays. `written` is for pyarrow's parser.

    The columns that are `signed` are marked as text in the way that our writer has.
    """

    document: Document | None
    paths: Sequence[Path] = ()
    written: pa.Schema | None = None
    signed: Collection[str] = ()
    is_by_column: bool = False

    def __post_init__(self) -> None:
        self.schema = pa.schema(column.field for column in self.columns) if self.columns else baskets.SCHEMA

    def cutter(self) -> Cutter:
        return _cutter(self.document, self.skip_lines, self.is_by_column)

    def adapt(self, start: Start) -> Layout:
        if self.document is None:
            return replace(self, skip_lines=0)
        if start.is_live and len(start.text) < 200 and not any(map(start.text.__contains__, "}]")):
            raise NeedsMore(f"{start.name} has no rows", "path")
        return replace(self, document=find_records(start, self.document.key or "none") if start.text.strip() else None)

    def split(self, block: Block) -> Grid:
        return _grid_of_arrays(block)

    def tally(self, block: Block) -> Tallies:
        if not self.paths:
            return super().tally(block) if self.columns else {}
        if (arrays := self._arrays(block)) is not None:
            return dict(zip(self.paths, map(_tally, arrays), strict=True))
        _, _, values, faults = _decode(block)
        takes_any = () in self.paths
        return _tallies(it for at, it in enumerate(values) if at not in faults and (takes_any or isinstance(it, dict)))

    def typed(self, tallies: Tallies, inference: Inference) -> Self:
        """A key that a parameter names has its column, even if it has not come."""
        if not self.paths:
            return super().typed(tallies, inference) if self.columns else replace(self, findings=inference.findings)
        found = _leaves({path: Tally() for path in self.paths} | tallies)
        known = dict(zip(_names(found), found, strict=True))
        promised = [name for name, parameter in asked_types(inference.options).items() if parameter != "time"]
        paths = {name: known.get(name, tuple(name.split("."))) for name in inference.in_order([*known, *promised])}
        found = {path: found.get(path, Tally()) for path in paths.values()}
        columns = self.inferred(dict(zip(paths, found.values(), strict=True)), inference)
        layout = replace(self, columns=columns, width=len(paths), places=range(len(paths)), paths=list(found))
        has_marks = self.options.missing or any(column.no_numbers for column in columns)
        return replace(layout, written=None if has_marks else _written(found), findings=inference.findings)

    def may_be(self, name: str, tallies: Mapping[str, Tally]) -> MayBe:
        if not self.paths or tallies[name].cells(quoted=False) or not tallies[name].counts:
            return MayBe.ANYTHING
        return MayBe.TEXT if name in self.signed else MayBe.NUMBERS

    def parse(self, block: Block) -> Parsed:
        if not self.paths:
            parsed = super().parse(block) if self.columns else baskets.baskets_of(self.split(block), keeps_empty=True)
            return replace(parsed, notes={})
        if (rows := self._parse_quickly(block)) is not None:
            return Parsed(rows)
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
        parsed = self.rows_of(grid_of_values(records, numbers, lambda record: shown(written[record]), faults), block)
        names = listing([".".join(path) or "value" for path in late])
        note = f"Left out keys that came late: {names}. Name them in text_columns to keep them."
        return replace(parsed, notes={"late keys": note} if late else {})

    def _arrays(self, block: Block) -> list[pa.Array] | None:
        """The values at each path, if pyarrow can read the block: each line is an object with the types `written`."""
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
        for path in self.paths:
            values = table.column(path[0]).combine_chunks()
            for key in path[1:]:
                values = values.flatten()[values.type.get_field_index(key)]
            arrays.append(values)
        return (
            arrays
            if table.num_rows == lines and all(it.type != pa.float64() or is_exact(it) for it in arrays)
            else None
        )

    def _parse_quickly(self, block: Block) -> pa.RecordBatch | None:
        if (arrays := self._arrays(block)) is None:
            return None
        for at, (values, column) in enumerate(zip(arrays, self.columns, strict=True)):
            if values.type == pa.string():
                arrays[at], misfits = column.convert(values, np.ones(len(values), np.bool_))
                if misfits.any():
                    return None
            elif values.type != column.field.type:
                return None
        return pa.record_batch(arrays, schema=self.schema)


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


def guess_json(start: Start, options: Options, format: str | None) -> JsonLayout:
    is_open = format in (None, "json") and options.records is None and not (options.literal or start.is_live)
    is_by_column = is_open and start.is_whole and start.text.lstrip()[0] == "{" and bool(columns_in(start.text))
    document = None if format == "jsonl" or is_by_column else find_records(start, options.records)
    cutter = _cutter(document, options.skip or 0, is_by_column)
    blocks = [block for block in cutter.cut(start.text.encode(), is_last=start.is_whole) if not block.fault]
    _, _, values, faults = _decode(blocks[0]) if blocks else ([], [], [], {})
    values = [value for record, value in enumerate(values) if record not in faults]
    if not values:
        raise NeedsMore(f"{start.name} has no JSON record{f': {faults[0]}' if faults else ''}", "path")
    findings = Findings()
    is_lines = document is None and not is_by_column
    findings.add("JSON Lines" if is_lines else "JSON", format="jsonl" if is_lines else "json")
    findings.add("its longest arrays as columns (set records to none for one row)" if is_by_column else "")
    if document is not None and document.key is not None:
        findings.add(f'the rows in "{document.key}"', records=document.key)
        findings.add(f"not {listing(document.others)} (set records to choose)" if document.others else "")
    if 2 * sum(isinstance(value, list) for value in values) > len(values):
        return _guess_arrays(_grid_of_arrays(blocks[0]), start, options, findings, document, format)
    objects = [value for value in values if isinstance(value, dict)]
    if not (found := _leaves(_tallies(objects if 2 * len(objects) >= len(values) else values))):
        why = f": {_TOO_DEEP}" if start.text.count("{") > MAX_DEPTH * len(values) else ""
        raise NeedsMore(f"the first records have no values{why}", "path")
    signed = set(_SIGNED.findall(start.text))
    return JsonLayout.untyped(
        _names(found),
        options=options,
        skip_lines=options.skip or 0,
        findings=findings,
        keeps_empty=True,
        trusts_quotes=options.missing is None,
        document=document,
        is_by_column=is_by_column,
        paths=list(found),
        written=_written(found),
        signed={name for name in _names(found) if json.dumps(name, ensure_ascii=False) in signed},
    )


def _cutter(document: Document | None, skip_lines: int, is_by_column: bool) -> Cutter:
    return ColumnsCutter() if is_by_column else Cutter(skip_lines) if document is None else DocumentCutter(document)


def _guess_arrays(
    grid: Grid, start: Start, options: Options, findings: Findings, document: Document | None, format: str | None
) -> JsonLayout:
    rows = grid.rows(record for record in range(min(len(grid), 5000)) if record not in grid.faults)
    rows = [row for row in rows if any(row.cells)]
    lines = [row.cells for row in rows]
    is_words = grid.quoted.all() and (baskets.count_wanderers(lines) or len(set(map(len, lines))) > 1)
    if format == "baskets" or (options.header is None and (is_words or baskets.looks_like_baskets(lines, ","))):
        findings.add("baskets", format="baskets")
        return JsonLayout.untyped((), options=options, findings=findings, document=document)
    fixed = options.model_copy(update={"skip": 0, "footer": 0, "keep_empty": True, "literal": True})
    return JsonLayout.like(sniff.guess_table(rows, start, fixed, findings), skip_lines=0, document=document)


def _tallies(values: Iterable[Any]) -> Tallies:
    found: dict[Path, list[Any]] = {}
    for value in values:
        with suppress(BoxError):  # its row will be rejected
            for path, inner in list(_flattened(value)):
                found.setdefault(path, []).append(inner)
    return {path: tally_of(seen) if len(found) <= MAX_COLUMNS else Tally() for path, seen in found.items()}


def _tally(values: pa.Array) -> Tally:
    """Of values that pyarrow has parsed. The extremes of the whole numbers and of the others stand for all."""
    if not len(values := values.drop_null()):
        return Tally()
    if values.type == pa.string():
        return tally_of(values)
    tally = Tally()
    if values.type != pa.float64():
        tally.count("[]" if values.type == ITEMS else "true", False, len(values))
        return tally
    if NINES.fullmatch(str((numbers := values.to_numpy()).min())):
        return tally_of(numbers.tolist())
    for alike in filter(len, (numbers[is_whole := numbers == np.floor(numbers)], numbers[~is_whole])):
        tally.count(cell_text(float(alike.min())) or "", False, 1)
        tally.count(cell_text(float(alike.max())) or "", False, len(alike) - 1)
    return tally


def _leaves(tallies: Tallies) -> dict[Path, Tally]:
    """Without the paths that lead to others, and have no values of their own."""
    parents = {path[:length] for path in tallies for length in range(len(path))}
    return {path: tally for path, tally in tallies.items() if tally.counts or path not in parents}


def _names(paths: Iterable[Path]) -> list[str]:
    return unique_names([".".join(path) or "value" for path in paths])


def _written(tallies: Mapping[Path, Tally]) -> pa.Schema | None:
    """The types that the values have in the text, if each key keeps to one."""
    types = {
        path: {pa.string() if is_quoted else _ARROW_TYPES.get(cell[:1], pa.float64()) for cell, is_quoted in it.counts}
        for path, it in tallies.items()
    }
    return written_schema({path: [*each, pa.string()][0] if len(each) < 2 else None for path, each in types.items()})


def written_schema(types: Mapping[Path, pa.DataType | None]) -> pa.Schema | None:
    tree: dict[str, Any] = {}
    for path, written in types.items():
        if written is None or not path or any(path[:length] in types for length in range(len(path))):
            return None
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch[path[-1]] = written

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
            where = str(error)
            if isinstance(error, json.JSONDecodeError):
                where = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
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
