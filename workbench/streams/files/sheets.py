"""Sheets of a workbook, read by calamine and then treated as any other table."""

import functools
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.figures import listing, size
from workbench.streams.conventions import AUTHOR, SHEET
from workbench.streams.files.contents import Contents, Stretch
from workbench.streams.reading import footer, sniff
from workbench.streams.reading.dates import Calendar
from workbench.streams.reading.grid import Grid, cell_text, grid_of_values
from workbench.streams.reading.layout import Parsed, unique_names
from workbench.streams.reading.options import Options
from workbench.streams.reading.table import Table
from workbench.streams.reading.text import Start

MAX_UNPACKED_BYTES = 2_000_000_000
MAX_CELLS = 100_000_000

_START_XML_BYTES = 1 << 20
_COVER_ROWS = 5
"""A sheet with one column no longer than this is passed over if another has a table."""

_START_CELLS = 50_000
_BLOCK_CELLS = 100_000


class Sheets(Contents):
    """In a workbook of our own, text is text, every row is a row, and a long table goes on over several sheets."""

    def __init__(self, path: Path, options: Options, calendar: Calendar, sheet: str | None) -> None:
        super().__init__()
        stat = path.stat()
        self._first, self._asked = path, sheet
        self._decimal: str | None = options.decimal
        self._is_own, self._start, is_cut = _start_of(path, stat.st_mtime_ns, stat.st_size)
        with _workbook(path, self._start) as book:
            self.choices["sheet"] = names = list(book.sheet_names)
            chosen = self._chosen(book, path)
            records = list(islice(_records(book, chosen[0]), max(200, _START_CELLS // _width(book, chosen[0]))))
            is_whole = not is_cut and len(records) > book.get_sheet_by_name(chosen[0]).total_height
        others = [name for name in names if name not in chosen]
        self.findings.add(f'sheet "{chosen[0]}"', format="xlsx", sheet=chosen[0])
        self.findings.add(f"not {listing(others)} (set sheet to choose)" if others and sheet is None else "")
        fixed: dict[str, Any] = {"decimal": options.decimal or "."} if _has_fractions(records) else {}
        if self._is_own:
            fixed |= {"skip": options.skip or 0, "footer": options.footer or 0, "keep_empty": True}
            fixed["header"] = options.header is not False
        grid = self._grid(records, 1)
        rows = [row for row in footer.rows_of(grid, range(len(grid))) if any(row.cells)]
        start = Start("", f'sheet "{chosen[0]}" of {path.name}', is_whole)
        self._table = sniff.guess_table(
            rows, start, options.model_copy(update=fixed), calendar, self.findings, trusts_quotes=self._is_own
        )
        self.schema, self._decimal = self._table.schema, self.findings.guesses["decimal"]

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[Stretch]:
        with _workbook(path, self._start if start_only else None) as book:
            for number, sheet in enumerate(sheets := self._chosen(book, path)):
                height = book.get_sheet_by_name(sheet).total_height + 1
                rows, most = _records(book, sheet), max(400, _BLOCK_CELLS // _width(book, sheet))
                records, line, table = list(islice(rows, most)), 1, self._table
                table = table if path == self._first else self._adapted(records, name)
                records, line = records[table.skip_lines :], table.skip_lines + 1
                while records:
                    following = list(islice(rows, most))
                    if len(following) < most:
                        records, following = records + following, []
                    share = (number + min(1, (line - 1 + len(records)) / height)) / len(sheets)
                    yield functools.partial(self._parse, table, records, line, name, not following), share
                    records, line = following, line + len(records)

    def _parse(self, table: Table, records: list[list[Any]], line: int, name: str, is_last: bool) -> Parsed:
        parsed = table.rows_of(self._grid(records, line), is_last=is_last)
        return replace(parsed, notes={**parsed.notes, **table.notes}, origin=name)

    def _grid(self, records: list[list[Any]], line: int) -> Grid:
        def plain(value: Any) -> Any:
            if type(value) is float and self._decimal == ",":
                return (cell_text(value) or "").replace(".", ",")
            return None if value == "" else value

        return grid_of_values([list(map(plain, record)) for record in records], range(line, line + len(records)))

    def _adapted(self, records: list[list[Any]], name: str) -> Table:
        known = set(self._table.header) - {""}
        for row in footer.rows_of(grid := self._grid(records[:30], 1), range(len(grid))) if known else ():
            if 2 * len(known.intersection(row.cells)) > len(known):
                return self._table.matched_to(unique_names(row.cells), row.line, name)
        if known:
            raise BoxError(f"{name} does not have the columns {listing(self.schema.names)}", "path")
        return self._table

    def _chosen(self, book: Any, path: Path) -> list[str]:
        names = book.sheet_names
        if self._asked is not None:
            by_folded = {str(number): name for number, name in enumerate(names, 1)} | {n.casefold(): n for n in names}
            if self._asked.casefold() not in by_folded:
                raise BoxError(f'{path.name} has no sheet "{self._asked}"{suggest(self._asked, names)}', "sheet")
            return [by_folded[self._asked.casefold()]]
        if self._is_own and (own := [name for name in names if re.fullmatch(rf"{SHEET}( \d+)?", name)]):
            return own
        shown = [
            each.name
            for each in book.sheets_metadata
            if "Visible" in str(each.visible) and "WorkSheet" in str(each.typ)
        ]
        sheets = ((name, book.get_sheet_by_name(name)) for name in shown or names)
        first = None
        for name, sheet in sheets:
            if sheet.height > _COVER_ROWS or min(sheet.height, sheet.width) > 1:
                return [name]
            first = first or (name if sheet.start is not None else None)
        if first is None:
            raise BoxError(f"{path.name} is empty", "path")
        return [first]


def _records(book: Any, name: str) -> Iterator[list[Any]]:
    """From the first row of the sheet, even if it is empty."""
    sheet = book.get_sheet_by_name(name)
    return iter(()) if sheet.start is None else sheet.iter_rows()


def _width(book: Any, name: str) -> int:
    return max(1, book.get_sheet_by_name(name).width)


def _has_fractions(records: list[list[Any]]) -> bool:
    return any(type(value) is float and not value.is_integer() for record in records for value in record)


@contextmanager
def _workbook(path: Path, start: bytes | None) -> Iterator[Any]:
    import python_calamine

    try:
        with python_calamine.load_workbook(str(path) if start is None else io.BytesIO(start)) as book:
            yield _Book(book)
    except python_calamine.CalamineError as error:
        raise BoxError(f"cannot read {path.name} as a workbook: {error}", "path") from None


class _Book:
    """A workbook that remembers the last sheet that it parsed."""

    def __init__(self, book: Any) -> None:
        self.sheet_names, self.sheets_metadata = book.sheet_names, book.sheets_metadata
        self.get_sheet_by_name = functools.lru_cache(1)(book.get_sheet_by_name)


@functools.lru_cache(4)
def _start_of(path: Path, *_version: int) -> tuple[bool, bytes | None, bool]:
    """Whether we wrote it, a copy with each sheet cut short (calamine reads whole sheets), and whether any was cut."""
    copy, is_cut = io.BytesIO(), False
    try:
        with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy, "w") as short:
            if (unpacked := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
                raise BoxError(
                    f"{path.name} unpacks to {size(unpacked)}; the most is {size(MAX_UNPACKED_BYTES)}", "path"
                )
            if "xl/workbook.xml" not in (names := archive.namelist()):
                return False, None, False
            for name in (name for name in dict.fromkeys(names) if name.endswith((".xml", ".rels"))):
                with archive.open(name) as member:
                    is_sheet = name.startswith("xl/worksheets/")
                    xml = member.read(_START_XML_BYTES if is_sheet else -1)
                    while is_sheet and xml.count(b"row>") < 20 and (more := member.read(len(xml))):
                        xml += more
                    if is_sheet:
                        _check_extent(xml, path)
                    if member.read(1) and (ends := list(re.finditer(rb"</(\w+:)?row>", xml))):
                        prefix, is_cut = ends[-1][1] or b"", True
                        xml = xml[: ends[-1].end()] + b"</%ssheetData></%sworksheet>" % (prefix, prefix)
                short.writestr(name, xml)
            is_own = "docProps/core.xml" in names and f">{AUTHOR}</cp:lastM".encode() in archive.read(
                "docProps/core.xml"
            )
    except zipfile.BadZipFile as error:
        if path.suffix.lower() != ".xlsx":
            return False, None, False
        raise BoxError(
            f"cannot read {path.name} as a workbook; it is damaged or has a password ({error})", "path"
        ) from None
    except (zlib.error, EOFError) as error:
        raise BoxError(f"{path.name} is damaged or cut short: {error}", "path") from None
    return is_own, copy.getvalue(), is_cut


def _check_extent(xml: bytes, path: Path) -> None:
    """Calamine makes room for every cell up to the last that holds anything, and aborts if it cannot."""
    cells = re.findall(rb'c r="([A-Z]{1,3})([0-9]{1,7})"[^>]*[^/]>', xml)
    stated = re.findall(rb'dimension ref="\w+:([A-Z]{1,3})([0-9]{1,7})"', xml) if len(xml) >= _START_XML_BYTES else []
    letters = max((column for column, _ in cells + stated), key=lambda column: (len(column), column), default=b"")
    columns = functools.reduce(lambda number, letter: 26 * number + letter - 64, letters, 0)
    if columns * (rows := max((int(row) for _, row in cells + stated), default=0)) > MAX_CELLS:
        raise BoxError(
            f"a sheet of {path.name} reaches to {letters.decode()}{rows}; the most is {MAX_CELLS:,} cells", "path"
        )
