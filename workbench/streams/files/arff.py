"""Weka's ARFF: dense and sparse rows, either kind of quote, and MOA's trailing commas. Dates are read as text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from workbench.core.errors import BoxError
from workbench.streams.files.layout import unique_names
from workbench.streams.files.table import Record, TableLayout
from workbench.streams.files.text import Block

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_CELL = re.compile(rf"""\s*({_QUOTED}|(?:[^,'"%\s][^,%]*)?)\s*(,|%.*|$)""")
_SPARSE_CELL = re.compile(rf"""\s*(\d{{1,9}})\s+({_QUOTED}|[^,'"}}\s][^,}}]*)\s*([,}}])""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass
class ArffLayout(TableLayout):
    """`zeros` holds what a sparse row means by leaving each column out."""

    zeros: Sequence[str] = ()

    def is_plain(self, block: Block) -> bool:
        return not any(mark in block.data for mark in b"'\"{%")

    def records(self, lines: Sequence[str]) -> Iterator[Record]:
        for number, line in enumerate(lines):
            text = line.strip()
            if text.strip(", \t") and not text.startswith("%"):
                yield Record(number, line, self._sparse(text) if text.startswith("{") else _cells(text))

    def _sparse(self, text: str) -> list[str] | str:
        cells, at = list(self.zeros), 1
        if text[1:].lstrip().startswith("}"):
            return cells
        while (match := _SPARSE_CELL.match(text, at)) and int(match[1]) < len(cells):
            cells[int(match[1])] = _unquote(match[2].strip())
            if match[3] == "}":
                return cells
            at = match.end()
        return "it is not a sparse row of the form {column value, …}"


def looks_like_arff(lines: Sequence[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and not line.startswith("%")), "")
    return first.lower().startswith(("@relation", "@attribute"))


def read_header(lines: Iterable[str], missing: Sequence[str] | None) -> ArffLayout:
    """Takes lines up to the first row."""
    names, types, zeros = [], [], []
    numbered = enumerate(map(str.strip, lines), 1)
    for number, line in numbered:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.fullmatch(line):
            column_type, zero = _declared(match[2], number)
            names.append(_unquote(match[1]))
            types.append(column_type)
            zeros.append(zero)
        elif line and not line.lower().startswith(("%", "@relation")):
            raise BoxError(f'line {number}: expected @attribute or @data, not "{line[:40]}"', "path")
    else:
        raise BoxError("the ARFF file has no @data line", "path")
    if not names:
        raise BoxError("the ARFF file declares no attributes", "path")
    first_row = next((line for _, line in numbered if line and not line.startswith("%")), "")
    return ArffLayout(
        schema=pa.schema(zip(unique_names(names), types, strict=True)),
        skip_lines=number,
        width=len(names) + first_row.endswith(","),
        places=range(len(names)),
        missing=missing or ("?",),
        zeros=zeros,
    )


def _declared(declaration: str, line: int) -> tuple[pa.DataType, str]:
    if declaration.startswith("{"):
        categories = _cells(declaration[1:].rpartition("}")[0])
        if not isinstance(categories, str):
            return pa.string(), categories[0]
    elif re.match(r"(numeric|real|integer)\b", declaration, re.IGNORECASE):
        return pa.float64(), "0"
    elif re.match(r"(string|date)\b", declaration, re.IGNORECASE):
        return pa.string(), ""
    raise BoxError(f'line {line}: cannot read attributes of type "{declaration[:40]}"', "path")


def _cells(text: str) -> list[str] | str:
    cells, at = [], 0
    while match := _CELL.match(text, at):
        cells.append(_unquote(match[1].strip()))
        if match[2] != ",":
            return cells
        at = match.end()
    return "a quote is not closed"


def _unquote(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), cell[1:-1])
