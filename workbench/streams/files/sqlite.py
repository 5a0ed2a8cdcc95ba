"""Tables and views of SQLite databases."""

import marshal
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.figures import listing
from workbench.core.base.trials import TooCostly, trial
from workbench.core.box.box import Site
from workbench.core.sql.tokens import in_quotes
from workbench.streams.conventions import SQLITE_TYPES
from workbench.streams.files.contents import Files
from workbench.streams.files.originals import Original, Stamp
from workbench.streams.files.survey import Survey, Tables
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting.blocks import Block
from workbench.streams.reading.tables.layout import Job, unique_names
from workbench.streams.reading.tables.table import Table
from workbench.streams.reading.values.column import Column, of_type, with_missing
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.reading.values.infer import Inference, MayBe, asked_types
from workbench.streams.reading.values.tally import Tally

_SAMPLE_ROWS = 1000
_BLOCK_CELLS = 100_000
_CHECKED_CELLS = 1_000_000
_BYTES_A_SECOND = 5_000_000
DECLARED_TYPES = {declared: column_type for column_type, declared in SQLITE_TYPES.items()}


@dataclass(kw_only=True)
class StoredRows(Table):
    """SQLite lets any column hold anything, so a `declared` type is believed only if every kind of value fits it."""

    declared: Mapping[str, pa.DataType | None]

    def may_be(self, name: str, tallies: Mapping[str, Tally]) -> MayBe:
        return MayBe.DATES if tallies[name].counts and not tallies[name].cells(quoted=False) else MayBe.ANYTHING

    def inferred(self, tallies: Mapping[str, Tally], inference: Inference) -> list[Column]:
        believed = {}
        for name in tallies.keys() - asked_types(inference.options):
            if (stated := self.declared.get(name)) is not None:
                column = of_type(name, stated, inference.calendar)
                if not column.convert(pa.array(tallies[name].examples.values(), pa.string()))[1].any():
                    believed[name] = with_missing(column, inference.options)
        options = inference.options.model_copy(update={"decimal": inference.options.decimal or "."})
        others = {name: tally for name, tally in tallies.items() if name not in believed}
        told = dict(zip(others, super().inferred(others, replace(inference, options=options)), strict=True))
        return [believed.get(name) or told[name] for name in tallies]


class _OriginalTable(Original):
    """Its length is in rows, and its digest of their values, since the database's other tables may change."""

    def __init__(self, path: Path, table: str, on_step: Callable[[], None]) -> None:
        self._table, self._on_step = table, on_step
        super().__init__(path, on_step)

    def is_mid_line(self, at: int) -> bool:
        return False

    def _identity(self) -> object:
        return super()._identity(), self._table

    def _stamp_of(self, path: Path) -> Stamp:
        """The newest rows may be in a file beside the database."""
        stamp = super()._stamp_of(path)
        with suppress(FileNotFoundError):
            stamp += super()._stamp_of(Path(f"{path.resolve()}-wal"))
        return stamp

    def _whole_length(self) -> int:
        return -1

    def _pieces(self, length: int) -> Iterator[tuple[int, bytes]]:
        with _connected(self.path, self._on_step if length < 0 else None) as database:
            cursor = database.execute(f"SELECT * FROM {in_quotes(self._table)} LIMIT ?", [length])
            while records := cursor.fetchmany(_SAMPLE_ROWS):
                yield len(records), marshal.dumps(records, 2)  # later versions depend on which values are shared


class Databases(Tables):
    layout: Table

    def __init__(self, path: Path, options: Options, calendar: Calendar, table: str | None) -> None:
        super().__init__(options, calendar)
        with _connected(path) as database:
            listed = database.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
            self.choices["table"] = tables = [name for (name,) in listed if not name.startswith("sqlite_")]
            self._name = _chosen(table, tables, path)
            self._checked_rows = -1
            try_first(path, self._name)
            query = "SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1"
            declared = {
                name: DECLARED_TYPES.get(stated.upper()) for name, stated in database.execute(query, [self._name])
            }
        others = [name for name in tables if name != self._name]
        self.findings.add(f'SQLite table "{self._name}"', format="sqlite", table=self._name)
        self.findings.add(f"not {listing(others)} (set table to choose)" if others and table is None else "")
        self.layout = StoredRows.untyped(
            list(declared),
            options=options,
            findings=self.findings,
            keeps_empty=True,
            trusts_quotes=options.missing is None,
            declared=declared,
        )

    def original(self, path: Path, on_step: Callable[[], None]) -> Original:
        return _OriginalTable(path, self._name, on_step)

    def surveyed(self, files: Files, site: Site) -> Survey:
        """Of rows that SQLite has to work out, a check reads only those that it has tried."""
        if not site.occasion.is_check or not [path for path in files.values() if try_first(path, self._name)]:
            return super().surveyed(files, site)
        self._checked_rows = _checked_rows(self.layout.width)
        found, self._checked_rows = super().surveyed(files, site), -1
        is_cut = any(it.counts.total() >= _checked_rows(self.layout.width) for it in found.tallies.values())
        return replace(found, share=0.0) if is_cut else found

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[tuple[Job, float | None]]:
        with _connected(path) as database:
            total = None if start_only else _length(database, self._name)
            whole = self.originals[name].length if name in self.originals else self._checked_rows
            most = _SAMPLE_ROWS if start_only else whole
            cursor, line = database.execute(f"SELECT * FROM {in_quotes(self._name)} LIMIT {most}"), 1
            table = self.layout.matched_to(unique_names([each[0] for each in cursor.description]), 0, name)
            while records := cursor.fetchmany(max(_SAMPLE_ROWS if start_only else 1, _BLOCK_CELLS // table.width)):
                yield Job(table, Block(b"", line, values=records), name), total and (line - 1 + len(records)) / total
                line += len(records)


def _length(database: sqlite3.Connection, table: str) -> int | None:
    """None for a view, whose rows would have to be worked out twice."""
    if database.execute("SELECT 1 FROM sqlite_master WHERE type = 'view' AND name = ?", [table]).fetchone():
        return None
    return database.execute(f"SELECT count(*) FROM {in_quotes(table)}").fetchone()[0]


def try_first(path: Path, table: str, query: str | None = None) -> bool:
    """Whether a table's rows are worked out, as a view's are. A check refuses those that are too costly, or endless."""
    with _connected(path) as database:
        is_stored = database.execute("SELECT 1 FROM sqlite_master WHERE name = ? AND rootpage", [table]).fetchone()
        generated = "SELECT 1 FROM pragma_table_xinfo(?) WHERE hidden = 2"
        if is_stored and query is None and not database.execute(generated, [table]).fetchone():
            return False
    try:
        trial(
            _work_out,
            path,
            in_quotes(table) if query is None else f"({query}\n)",
            more_seconds=min(path.stat().st_size / _BYTES_A_SECOND, 60),
        )
    except TooCostly as cost:
        raise BoxError(f'working out "{table}" of {path.name} takes {cost}', "query" if query else "table") from None
    return True


def _work_out(path: Path, source: str) -> None:
    """The rows that a check may read. Only a recursive view can be endless, so only that is gone through."""
    actions = set[int]()

    def note(action: int, *_: object) -> int:
        actions.add(action)
        return sqlite3.SQLITE_OK

    with _connected(path) as database:
        database.set_authorizer(note)
        cursor = database.execute(f"SELECT * FROM {source}")
        marshal.dumps(cursor.fetchmany(_checked_rows(len(cursor.description))))  # a check holds them twice as well
        if sqlite3.SQLITE_RECURSIVE in actions:
            database.execute(f"SELECT count(*) FROM {source}").fetchall()


def _checked_rows(width: int) -> int:
    return max(_SAMPLE_ROWS, _CHECKED_CELLS // width)


def _chosen(table: str | None, tables: list[str], path: Path) -> str:
    if not tables:
        raise BoxError(f"{path.name} has no tables", "path")
    chosen = next((name for name in tables if table is None or name.casefold() == table.casefold()), None)
    if chosen is None:
        raise BoxError(f'{path.name} has no table "{table}"{suggest(table or "", tables)}', "table")
    return chosen


@contextmanager
def _connected(path: Path, on_step: Callable[[], None] | None = None) -> Iterator[sqlite3.Connection]:
    """`on_step` is called now and then while a query is at work, and may raise to stop it."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.set_progress_handler(on_step, 1_000_000)
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:  # a damaged name spoils SQLite's own message
        if on_step is not None:  # SQLite has swallowed what it raised
            on_step()
        raise BoxError(f"cannot read {path.name} as SQLite: {error}", "path") from None
