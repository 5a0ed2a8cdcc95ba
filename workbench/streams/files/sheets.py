"""Sheets of a workbook, read by calamine and then treated as any other table."""

import functools
import io
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.figures import listing, size
from workbench.core.base.trials import TooCostly, trial
from workbench.core.base.zips import ZipReader
from workbench.core.box.box import Site
from workbench.streams.conventions import AUTHOR, SHEET
from workbench.streams.files.cell_formats import code_formats, with_codes
from workbench.streams.files.contents import Files
from workbench.streams.files.survey import Survey, Tables
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.splitting.grid import Grid, cell_text, grid_of_values
from workbench.streams.reading.splitting.text import Start
from workbench.streams.reading.tables import sniff
from workbench.streams.reading.tables.layout import Job, unique_names
from workbench.streams.reading.tables.table import Table
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.reading.values.infer import MayBe
from workbench.streams.reading.values.tally import Tally

MAX_UNPACKED_BYTES, MOST_GROWTH = 2_000_000_000, 100
MAX_OTHER_BYTES = 300_000_000
"""Of the parts that are not sheets, such as the shared texts. Those are always read whole."""
SPARSE_CELLS = 10_000_000
"""A sheet may span this many cells, or else one for each byte of its XML."""

_START_XML_BYTES, _XML_BYTES_A_SECOND = 1 << 20, 3 << 20
_PACKED_BYTES_A_SECOND, _LONGEST_XML = 500_000, 64_000_000
_COVER_ROWS = 5
"""A sheet with one column no longer than this is passed over if another has a table."""

_AS_TEXT = re.compile(r"\[.*\]|-?inf|-?[1-9][0-9]{15,18}", re.DOTALL)
_SHEETS = "xl/worksheets/"
_START_CELLS = 50_000
_BLOCK_CELLS = 100_000


@dataclass(kw_only=True)
class _Sheet(Table):
    def split(self, block: Block) -> Grid:
        return _grid(block.values, block.first_line, self.options.decimal)

    def may_be(self, name: str, tallies: Mapping[str, Tally]) -> MayBe:
        """We write as text only text, dates that a sheet cannot hold, and the values that `_AS_TEXT` matches."""
        stored, texts = (tallies[name].cells(quoted=each) for each in (False, True))
        is_text = self.trusts_quotes and not stored and not all(map(_AS_TEXT.fullmatch, texts))
        return MayBe.DATES if is_text else MayBe.ANYTHING


class Sheets(Tables):
    """In a workbook of our own, text is text, every row is a row, and a long table goes on over several sheets."""

    layout: Table

    def __init__(self, path: Path, options: Options, calendar: Calendar, sheet: str | None) -> None:
        super().__init__(options, calendar)
        stat = path.stat()
        self._first, self._asked = path, sheet
        self._is_own, self._start, is_cut = _start_of(path, options.literal, stat.st_mtime_ns, stat.st_size)
        self._checked_bytes: int | None = None
        self._was_cut = False
        with _workbook(path, self._start) as book:
            self.choices["sheet"] = names = list(book.sheet_names)
            chosen = self._chosen(book, path)
            records = list(islice(_records(book, chosen[0]), max(200, _START_CELLS // _width(book, chosen[0]))))
            is_whole = not is_cut and len(records) > book.get_sheet_by_name(chosen[0]).total_height
        others = [name for name in names if name not in chosen]
        self.findings.add(f'sheet "{chosen[0]}"', format="xlsx", sheet=chosen[0])
        self.findings.add(f"not {listing(others)} (set sheet to choose)" if others and sheet is None else "")
        fixed: dict[str, Any] = {}
        if self._is_own:
            fixed |= {"skip": options.skip or 0, "footer": options.footer or 0, "keep_empty": True}
            fixed["header"] = options.header is not False
        rows = [row for row in _grid(records, 1, options.decimal).rows() if any(row.cells)]
        start = Start("", f'sheet "{chosen[0]}" of {path.name}', is_whole)
        table = sniff.guess_table(
            rows, start, options.model_copy(update=fixed), self.findings, trusts_quotes=self._is_own
        )
        self.layout = _Sheet.like(table)

    def surveyed(self, files: Files, site: Site) -> Survey:
        """Calamine cannot be interrupted, so a check gives it no more of a sheet than it can read in a few seconds."""
        self._checked_bytes = int(_XML_BYTES_A_SECOND * site.occasion.seconds) if site.occasion.is_check else None
        found = super().surveyed(files, site)
        self._checked_bytes = None
        return replace(found, share=0.0) if self._was_cut else found

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[tuple[Job, float]]:
        part = self._start
        if not start_only:
            most = None if self._checked_bytes is None else max(self._checked_bytes, _START_XML_BYTES)
            _, part, is_cut = _copied(path, most, self.options.literal)
            self._was_cut |= is_cut
        with _workbook(path, part) as book:
            for number, sheet in enumerate(sheets := self._chosen(book, path)):
                height = book.get_sheet_by_name(sheet).total_height + 1
                rows, most = _records(book, sheet), max(400, _BLOCK_CELLS // _width(book, sheet))
                records, line, table = list(islice(rows, most)), 1, self.layout
                table = table if path == self._first else self._adapted(records, name)
                records, line = records[table.skip_lines :], table.skip_lines + 1
                while records:
                    following = list(islice(rows, most))
                    if len(following) < most:
                        records, following = records + following, []
                    share = (number + min(1, (line - 1 + len(records)) / height)) / len(sheets)
                    block = Block(b"", line, is_last=not following, values=records)
                    yield self.as_surveyed(Job(table, block, name)), share
                    records, line = following, line + len(records)

    def _adapted(self, records: list[list[Any]], name: str) -> Table:
        known = set(self.layout.header) - {""}
        rows = [row for row in _grid(records[:1000], 1, None).rows() if any(row.cells)] if known else []
        for row in rows[: self.layout.skip_lines + 30]:
            if 2 * len(known.intersection(row.cells)) > len(known):
                return self.layout.matched_to(unique_names(row.cells), row.line, name).under(row, rows)
        if known:
            raise BoxError(f"{name} does not have the columns {listing(self.layout.schema.names)}", "path")
        return self.layout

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


def _grid(records: Sequence[Sequence[Any]], line: int, decimal: str | None) -> Grid:
    def plain(value: Any) -> Any:
        if type(value) is float and decimal == ",":
            return (cell_text(value) or "").replace(".", ",")
        return None if value == "" else value

    return grid_of_values([list(map(plain, record)) for record in records], range(line, line + len(records)))


@contextmanager
def _workbook(path: Path, start: bytes | None) -> Iterator[Any]:
    import python_calamine

    try:
        packed = min(path.stat().st_size, 100_000_000)
        trial(_load, start or path, more_seconds=packed / _PACKED_BYTES_A_SECOND, more_bytes=20 * packed)
        with python_calamine.load_workbook(str(path) if start is None else io.BytesIO(start)) as book:
            yield _Book(book)
    except TooCostly as cost:
        raise BoxError(f"opening {path.name} takes {cost}; save the table as CSV", "path") from None
    except python_calamine.CalamineError as error:
        raise BoxError(f"cannot read {path.name} as a workbook: {error}", "path") from None


def _load(workbook: Path | bytes) -> None:
    import python_calamine

    with python_calamine.load_workbook(io.BytesIO(workbook) if isinstance(workbook, bytes) else workbook) as book:
        for name in book.sheet_names:
            with suppress(python_calamine.CalamineError):
                book.get_sheet_by_name(name)


class _Book:
    """A workbook that remembers the last sheet that it parsed."""

    def __init__(self, book: Any) -> None:
        self.sheet_names, self.sheets_metadata = book.sheet_names, book.sheets_metadata
        self.get_sheet_by_name = functools.lru_cache(1)(book.get_sheet_by_name)


@functools.lru_cache(4)
def _start_of(path: Path, is_literal: bool, *_version: int) -> tuple[bool, bytes | None, bool]:
    return _copied(path, _START_XML_BYTES, is_literal)


def _copied(path: Path, sheet_bytes: int | None, is_literal: bool) -> tuple[bool, bytes | None, bool]:
    """Whether we wrote it, a copy for calamine if one is needed, and whether any sheet in that was cut short.

    Calamine reads only whole sheets, and knows no number formats. So in the copy, codes are text.
    """
    copy, is_cut = io.BytesIO(), False
    try:
        with ZipReader(path) as archive, zipfile.ZipFile(copy, "w") as short:
            most = min(MAX_UNPACKED_BYTES, _LONGEST_XML + MOST_GROWTH * path.stat().st_size)
            if (unpacked := sum(member.file_size for member in archive.infolist())) > most:
                raise BoxError(f"{path.name} unpacks to {size(unpacked)}; its limit is {size(most)}", "path")
            names = archive.namelist()
            formats = code_formats(archive, path) if "xl/styles.xml" in names and not is_literal else {}
            if "xl/workbook.xml" not in names or not (sheet_bytes or formats):
                return False, None, False
            parts = {name: archive.getinfo(name).file_size for name in names if name.endswith((".xml", ".rels"))}
            if sheet_bytes and sum(parts[it] for it in parts if not it.startswith(_SHEETS)) > MAX_OTHER_BYTES:
                raise BoxError(f"the texts and styles of {path.name} take over {size(MAX_OTHER_BYTES)}", "path")
            for name in parts:
                with archive.open(name) as member, short.open(name, "w") as written:
                    if not name.startswith(_SHEETS):
                        shutil.copyfileobj(member, written)
                        continue
                    for xml in _whole_rows(member, path):
                        _check_extent(xml, path, parts[name])
                        written.write(with_codes(xml, formats))
                        sheet_bytes = sheet_bytes and max(
                            1, sheet_bytes - _START_XML_BYTES
                        )  # large ones must not add up
                        if sheet_bytes == 1 and (end := re.fullmatch(rb"</(\w+:|)row>", xml[xml.rfind(b"<") :])):
                            written.write(b"</%ssheetData></%sworksheet>" % (end[1], end[1]))
                            is_cut = True
                            break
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


def _whole_rows(sheet: IO[bytes], path: Path) -> Iterator[bytes]:
    """A sheet's XML in pieces of at least ten rows. Each but the last ends with a row."""
    xml = sheet.read(_START_XML_BYTES)
    while more := sheet.read(max(_START_XML_BYTES, len(xml) // 2)):
        if len(ends := [found.end() for found in re.finditer(rb"</(?:\w+:)?row>", xml)]) >= 10:
            yield xml[: ends[-1]]
            xml = xml[ends[-1] :]
        if len(xml) > _LONGEST_XML:
            raise BoxError(f"a sheet of {path.name} has over {size(_LONGEST_XML)} in or around ten rows", "path")
        xml += more
    yield xml


def _check_extent(xml: bytes, path: Path, sheet_bytes: int) -> None:
    """Calamine makes room for every cell up to the last that holds anything, and aborts if it cannot."""
    cells = re.findall(rb'c r="([A-Z]{1,3})([0-9]{1,7})"[^<>]*(?<!/)>', xml)
    stated = re.findall(rb'dimension ref="\w+:([A-Z]{1,3})([0-9]{1,7})"', xml) if sheet_bytes > len(xml) else []
    letters = max((column for column, _ in cells + stated), key=lambda column: (len(column), column), default=b"")
    columns = functools.reduce(lambda number, letter: 26 * number + letter - 64, letters, 0)
    if columns * (rows := max((int(row) for _, row in cells + stated), default=0)) > max(SPARSE_CELLS, sheet_bytes):
        reach = f"a sheet of {path.name} reaches to {letters.decode()}{rows}"
        raise BoxError(f"{reach}, and is nearly all empty; delete what lies far from the table", "path")
