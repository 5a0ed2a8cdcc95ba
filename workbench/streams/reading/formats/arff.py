"""Weka's ARFF: dense and sparse rows, commas or blanks, either kind of quote, dates, and MOA's trailing commas."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.streams.conventions import ARFF_HINTS
from workbench.streams.reading.formats import arff_rows
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.splitting.grid import Grid, grid_of_tokens, split_block
from workbench.streams.reading.splitting.text import NeedsMore, Start
from workbench.streams.reading.tables.layout import Layout, unique_names
from workbench.streams.reading.tables.table import Table
from workbench.streams.reading.values import spellings
from workbench.streams.reading.values.column import Column, of_type, with_missing
from workbench.streams.reading.values.dates import Calendar, Dates
from workbench.streams.reading.values.infer import Findings, Inference, Sample, asked_types
from workbench.streams.reading.values.tally import Tallies, tally_of

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_FIRST_VALUE = re.compile(rf"\s*({_QUOTED}|[^,}}%]*)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_FAULT = "it has a quote that is not closed, or is not a sparse row of the form {column value, …}"


@dataclass(kw_only=True)
class ArffLayout(Table):
    """`zeros` holds what a sparse row means by leaving each column out."""

    zeros: Sequence[str | None]

    def tally(self, block: Block) -> Tallies:
        return {}

    def typed(self, tallies: Tallies, inference: Inference) -> Self:
        return replace(self, findings=inference.findings)

    def split(self, block: Block) -> Grid:
        if not any(mark in block.data for mark in b"'\"{%"):
            grid = split_block(block, ",")
            is_short = (np.diff(grid.starts) < len(self.zeros)) & grid.filled_records()
            if self.options.literal or not is_short.any():
                return grid
        *tokens, places = arff_rows.split(
            np.frombuffer(block.data, np.uint8), len(self.zeros), not self.options.literal
        )
        grid = grid_of_tokens(block, tuple(tokens), _FAULT)  # type: ignore[arg-type]
        return grid if (places < 0).all() else self._made_dense(grid, places)

    def adapt(self, start: Start) -> Layout:
        if start.is_live and all(line.strip()[:1] in "%" for line in start.lines):
            raise NeedsMore(f"{start.name} has no rows", "path")
        if not looks_like_arff(start.lines):
            return replace(self, skip_lines=0)
        other = read_header(start, Options(), Calendar())
        return replace(self.matched_to(other.schema.names, other.skip_lines, start.name), zeros=other.zeros)

    def _made_dense(self, grid: Grid, places: np.ndarray) -> Grid:
        """A sparse record starts with a cell whose place is its width; the others are put where their places say."""
        width, sizes = len(self.zeros), np.diff(grid.starts)
        record_of = np.repeat(np.arange(len(grid)), sizes)
        sizes[record_of[places == width]] = width
        starts = np.append(0, np.cumsum(sizes))
        index = len(places) + np.arange(starts[-1]) - np.repeat(starts[:-1], sizes)
        given = np.flatnonzero(places != width)
        within = np.where(places < 0, np.arange(len(places)) - grid.starts[record_of], places)
        index[(starts[record_of] + within)[given]] = given
        cells = pa.concat_arrays([grid.cells, pa.array(self.zeros, pa.string())]).take(index)
        return replace(grid, cells=cells, quoted=np.append(grid.quoted, np.ones(width, np.bool_))[index], starts=starts)


def looks_like_arff(lines: Sequence[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and not line.startswith("%")), "")
    return first.lower().startswith(("@relation", "@attribute"))


def read_header(start: Start, options: Options, calendar: Calendar) -> ArffLayout:
    names, declarations, hint = [], [], None
    numbered = enumerate(map(str.strip, start.lines), 1)
    for number, line in numbered:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.fullmatch(line):
            names.append(_unquote(match[1]))
            declarations.append((match[2], hint, number))
        elif line and not line.lower().startswith(("%", "@relation")):
            raise BoxError(f'line {number}: expected @attribute or @data, not "{line[:40]}"', "path")
        hint = ARFF_HINTS.get(line)
    else:
        raise NeedsMore("the ARFF file has no @data line", "path")
    if not names:
        raise BoxError("the ARFF file declares no attributes", "path")
    rows = [line for _, line in numbered if line and not line.startswith("%")]
    marks, asked, findings = ("", "?", *(options.missing or ())), asked_types(options), Findings()
    findings.add("ARFF", format="arff")
    columns, zeros = [], []
    for place, (name, declaration) in enumerate(zip(unique_names(names), declarations, strict=True)):
        column, zero = _declared(name, *declaration, calendar)
        if name in asked and not (column.dates and asked[name] in ("time", "date_columns")):
            cells = [
                cell.strip(" '\"")
                for row in rows
                for cell in (row.split(",") if "," in row else row.split())[place : place + 1]
            ]
            (column,) = Inference(options, calendar, findings).columns([Sample(name, tally_of(cells))])
        columns.append(with_missing(replace(column, marks=marks), options))
        zeros.append(zero)
    return ArffLayout(
        skip_lines=number,
        findings=findings,
        columns=columns,
        width=len(names) + any(row.endswith(",") for row in rows[:1]),
        places=range(len(names)),
        trusts_quotes=True,
        options=options,
        zeros=zeros,
    )


def _declared(
    name: str, declaration: str, hint: pa.DataType | None, line: int, calendar: Calendar
) -> tuple[Column, str | None]:
    """The column, and its value in a sparse row that leaves it out."""
    kind, rest = re.split(r"(?<=^\{)|\s+|$", declaration, maxsplit=1)
    first = _FIRST_VALUE.match(rest)
    assert first is not None
    kind, value = kind.lower(), _unquote(first[1].strip())
    if hint is not None:
        return of_type(name, hint, calendar), "0" if hint == pa.int64() else None
    if kind in ("{", "string"):
        return Column(pa.field(name, pa.string())), value if kind == "{" else None
    if re.match(r"(numeric|real|integer)\b", kind):
        return Column(pa.field(name, pa.float64()), drops_zeros=True), "0"
    if kind == "date":
        spelling = spellings.from_format(value, "path") if value else spellings.CLEAR[0]
        zone = calendar.zone or ("UTC" if value and "<z>" in spelling else None)
        column_type = pa.timestamp("us", zone) if "<H>" in spelling else pa.date32()
        return Column(pa.field(name, column_type), dates=Dates(column_type, [spelling], calendar)), None
    raise BoxError(f'line {line}: cannot read attributes of type "{declaration[:40]}"', "path")


def _unquote(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])
