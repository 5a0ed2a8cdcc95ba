"""The write_file box."""

import functools
import math
import re
import sqlite3
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.files import check_writable
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box import box
from workbench.core.box.box import Batches, Box, Ending, Port, Site, in_steps
from workbench.core.box.pacing import worker_param
from workbench.core.box.params import Params, param
from workbench.core.box.roles import (
    Connects,
    Delivers,
    NoticesRemoval,
    Recovers,
    TakesAnyColumns,
    Target,
    Ticks,
    WritesFiles,
)
from workbench.streams.writing import aside, lines, text_writers
from workbench.streams.writing.database import Database, has_table, length_of
from workbench.streams.writing.folder import Folder
from workbench.streams.writing.output import Output, Shelf
from workbench.streams.writing.parquet import ParquetWriter
from workbench.streams.writing.parts import Parts, Roll, parse_roll
from workbench.streams.writing.resumable import Position, Resumable
from workbench.streams.writing.spool import rows_of
from workbench.streams.writing.workbook import WorkbookWriter

_FORMATS = {
    **{f".{name}": name for name in ("csv", "tsv", "jsonl", "parquet", "arff", "xlsx", "sqlite")},
    **{".ndjson": "jsonl", ".db": "sqlite", ".sqlite3": "sqlite"},
}
_ENDINGS = ".csv, .tsv, .jsonl, .parquet, .arff, .xlsx or .sqlite"
_WORK_PER_CELL = {"xlsx": 2000, "sqlite": 200}


class WriteFileParams(Params):
    path: str | None = param(
        None, f"The file to write, ending in {_ENDINGS}.", null="the box's name and .csv", role="output file"
    )
    append: bool = param(False, "Add rows to the file, rather than replace it. Not for Parquet or xlsx.")
    roll: str | None = param(
        None, "Start a new file after this much, such as 100MB, 5000 rows or 1 h.", null="one file"
    )
    keep: int | None = param(None, "Delete all but this many of the newest rolled files.", least=1, null="keep all")
    table: str | None = param(None, "In SQLite, the table to write.", null="the box's name", rare=True)
    guard_formulas: bool = param(
        True, "In CSV, put an apostrophe before text that a spreadsheet would evaluate.", rare=True
    )
    worker: str | None = worker_param()


@stateful("write file")
class WriteFile(
    Delivers, WritesFiles, Connects, Ticks, Recovers, NoticesRemoval, TakesAnyColumns, Box[WriteFileParams]
):
    """Writes rows as CSV, JSON Lines, Parquet, ARFF, xlsx or a SQLite table.

    A run that fails leaves an earlier file as it was. If you stop a run that would have ended by itself, the rows so
    far go to NAME.partial.csv instead. Rows from an endless or live source can be read as soon as they are written,
    except in Parquet and xlsx, which are complete only when the run ends or the file is rolled.
    """

    name = "write_file"
    family = "Results"
    icon = "content-save-outline"
    params_model = WriteFileParams
    inputs = (Port("rows", "Any stream."),)

    _written: Annotated[int, Field("rows")]
    _closed_files: Annotated[int, Field("closed_files")]
    _part_bytes: Annotated[int, Field("part_bytes")]
    _part_began: Annotated[float, Field("part_began", least=0)]
    _is_complete: Annotated[bool, Field("is_complete")]
    _output: Annotated[Output | None, UNSAVED]
    _resumed: Annotated[Position | None, UNSAVED]
    _number: Annotated[int, UNSAVED]
    _saved_parts: Annotated[deque[int], UNSAVED]
    """The part that the box was on at each of the latest checkpoints. None of those is deleted."""
    _first_part: Annotated[int, UNSAVED]
    """The first that this run wrote, unless it has resumed."""
    _aside: Annotated[aside.Aside | None, UNSAVED]
    _where: Annotated[str, UNSAVED]
    _now: Annotated[float, UNSAVED]
    closes_first: Annotated[bool, UNSAVED]

    def __init__(self, params: WriteFileParams, site: Site) -> None:
        super().__init__(params, site)
        self._path = path = site.path(params.path or f"{site.name}.csv")
        self._stream = site.inputs["rows"]
        self._format = _FORMATS.get(path.suffix.lower(), "")
        self._roll = Roll() if params.roll is None else parse_roll(params.roll)
        self._parts = None if params.roll is None else Parts(path)
        self._check()
        self.closes_first = params.append
        self.table = (params.table or site.name) if self._format == "sqlite" else None
        self.writes = [path if self._parts is None else self._parts.numbered(1)]
        self.uses = [] if params.keep is None else [f"deletes all but the newest {params.keep:,} of its numbered files"]
        self._output = self._resumed = None
        self._written = self._closed_files = self._part_bytes = 0
        self._now = self._part_began = 0.0
        self._where, self._number = str(path), 0
        self._saved_parts = deque(maxlen=3)
        self._is_complete = False
        self._aside = None
        self._first_part, self.empty_extent = 0, int(self._parts is not None)
        if self._stream.is_open_ended and self._format in ("parquet", "xlsx") and self._parts is None:
            self.notes["late"] = f"{path.name} is written when the run ends. To read rows sooner, set roll."

    def _check(self) -> None:
        path, params, names = self._path, self.params, self._stream.schema.names
        if not self._format:
            raise BoxError(f'cannot tell the format of "{path.name}"; end the name in {_ENDINGS}', "path")
        check_writable(path)
        if params.keep is not None and params.roll is None:
            raise BoxError("keep counts rolled files, so it needs roll", "keep")
        if self._format == "sqlite" and len({name.lower() for name in names}) < len(names):
            raise BoxError("SQLite cannot hold two columns whose names differ only in case; rename one", "path")
        if not params.append or params.roll is not None:
            return
        if self._format in ("parquet", "xlsx"):
            raise BoxError(
                f"a {path.suffix} file cannot be appended to; set roll to write a new one each time", "append"
            )
        is_text = names and path.exists() and self._format != "sqlite"
        if is_text and (reason := text_writers.why_not_append(path, self._header())):
            raise BoxError(f"cannot append: {path.name} {reason}", "append")

    def would_write(self, path: Path) -> bool:
        return self._parts is not None and self._parts.includes(path)

    def spare(self, taken: Collection[Target]) -> None:
        def is_in_use() -> bool:
            exists = self._path.exists() and (self.table is None or has_table(self._path, self.table))
            return (self._path.resolve(), self.table) in taken or (exists and not (self.params.append and number == 1))

        path, table, number = self._path, self.table, 1
        if self._parts is not None or (self.params.append and self._stream.is_open_ended):
            return
        while is_in_use():
            number += 1
            self._rename(f"{table or path.stem}_{number}")
        if number > 1:
            self.notes["spared"] = (
                f"So as not to replace {table or path.name}, it writes {self.table or self._path.name}."
            )

    def _rename(self, name: str) -> None:
        if self.table is None:
            self._path = self._path.with_stem(name)
        else:
            self.table = name
        self.writes = [self._path]

    def open(self) -> None:
        with self._explained():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not (self.recovery and self.recovery.is_resuming):
                self._next_output().begin()
                self._first_part = self._number

    @classmethod
    def free_parameters(cls) -> set[str]:
        return {"keep", "worker"}

    @property
    def _name(self) -> Annotated[str, Field("name")]:
        """The table, or the file's name without its ending. A checkpoint may only add the number that `spare` did."""
        return self.table or self._path.stem

    @_name.setter
    def _name(self, name: str) -> None:
        if name != self._name:
            insist(self._parts is None and bool(re.fullmatch(rf"{re.escape(self._name)}_[0-9]{{1,9}}", name)), "name")
            self._rename(name)

    @property
    def _position(self) -> Annotated[Position | None, Field("position")]:
        with self._explained():
            return self._output.position() if isinstance(self._output, Resumable) else None

    @_position.setter
    def _position(self, position: Position | None) -> None:
        self._resumed = position

    @property
    def _saved_part(self) -> Annotated[int, Field("part")]:
        """The number of the part that is open, or else of the next. Asking for it shields that part from `keep`."""
        with self._explained():
            self._saved_parts.append(self._number if self._output else self._next_number())
        return self._saved_parts[-1]

    @_saved_part.setter
    def _saved_part(self, number: int) -> None:
        self._number = number
        self._saved_parts.clear()

    @after_restore
    def _find_saved_rows(self) -> None:
        insist((self._number > 0) == (self._parts is not None), "part")
        self.notes.pop("changed", None)  # `go_on` looks again
        if self._resumed is not None:
            insist(self._resumed.rows <= (self._roll.rows or math.inf), "position")
            insist([rows_of(piece).schema == self._stream.schema for piece in self._resumed.spool], "position")
        with self._explained():
            if self._parts and not self._rewinds and self._parts.numbered(self._number + 1).exists():
                self._resumed = None  # its part was completed
            if self._resumed is not None:
                probe = self._resumable(self._number)
                try:
                    probe.find(self._resumed)
                finally:
                    probe.leave()

    def go_on(self) -> None:
        assert self.recovery is not None
        own_to = self.recovery.extent
        if not self._rewinds and self.recovery.is_replayed:
            self.notes["changed"] = f"{self._path.name} has changed since the last run, so no row is taken out of it."
        with self._explained():
            if self._parts and self._rewinds:
                stop = self._next_number() + 1 if own_to in (None, self._next_number()) else own_to
                for number in range(self._number + bool(self._resumed), stop or 0):
                    self._resumable(number).discard()
                    self._path_of(number).unlink(missing_ok=True)  # a database is more than its table
            if self._resumed is not None:
                self._output = output = self._resumable(self._number)
                self._where = str(self._path_of(self._number))
                output.go_on(self._resumed, rewinds=self._rewinds, own_to=None if self._parts else own_to)
                if self._is_complete:  # `finish` will not come again, so `close` must seal the output
                    output.is_complete = self.closes_first = True
                if self._parts and not self._rewinds and output.is_direct:
                    self._end_output(Ending.DONE)  # how full it is is not known

    def extent(self) -> int | None:
        with suppress(OSError, sqlite3.Error):
            if self._parts is not None:
                return self._next_number() if self._path.parent.exists() else 1
            if self.params.append and self.table is not None:
                return length_of(self._path, self.table)
            if self.params.append:
                return self._path.stat().st_size if self._path.exists() else 0
        return None

    @functools.cached_property
    def _rewinds(self) -> bool:
        """Whether what this box wrote after the checkpoint is still there, and will be written again."""
        assert self.recovery is not None
        return self.recovery.is_replayed and (self.recovery.extent or 0) <= (self.extent() or 0)

    def take_back(self, extent: int) -> None:
        assert isinstance(self._output, Resumable)
        self._output.leave()
        with self._explained():
            had = self.extent() or 0
            if self._parts is None and had > extent:
                self._aside = aside.cut_back(lambda: self._shelf(self._path, appends=True), had, extent)
            elif self._parts is not None and (parts := self._parts.files_from(extent)):
                self._aside = aside.move_away(parts, self._path, "discarded", had)
            self._next_output()
        if self._aside is not None:
            self.notes["discarded"] = self._aside.note

    def process(self, arrived: Batches) -> box.Output:
        return in_steps(self._take, arrived, _WORK_PER_CELL.get(self._format, 1) * len(self._stream.schema))

    def tick(self, now: float) -> None:
        self._now = now
        if self._output and self._output.rows and now >= self._part_began + (self._roll.seconds or np.inf):
            with self._explained():
                self._end_output(Ending.DONE)

    def finish(self) -> Batches:
        self._is_complete = not self.is_cut_short
        if self._output is not None and not self.is_cut_short:
            with self._explained():
                self._output.seal()
        return {}

    def close(self, ending: Ending) -> None:
        with self._explained():
            self._end_output(ending)
            if ending is Ending.DONE:
                self._saved_parts.clear()
                self._prune()
                if self._aside is not None and self._aside.delete_if_made_good(self.extent()):
                    self.notes["discarded"] = "The rows that the discarded runs had added were written anew."
            elif ending in (Ending.FAILED, Ending.FLAWED):
                self._withdraw_parts()

    def _withdraw_parts(self) -> None:
        """A failed run on an input that ends will be repeated, and would then add its parts a second time."""
        if self._parts is None or self._stream.is_open_ended or (self.recovery and self.recovery.lasts):
            return
        if self._first_part and (parts := self._parts.files_from(self._first_part)):
            self._where = aside.move_away(parts, self._path, "partial", 0).place
            self.notes["stopped"] = f"The run failed, so its files were moved to {self._where}."

    @property
    def has_undelivered_rows(self) -> bool:
        is_drafted = self._output is not None and self._output.rows > 0 and not self._output.is_direct
        return is_drafted or ("stopped" in self.notes and self._written > 0)

    def summary(self) -> str:
        files = self._closed_files + (self._output is not None)
        where = f"{count(files, 'file')}, the last being {self._where}" if files > 1 else self._where
        pending = ", which at the end of the run will go" if self._output and not self._output.is_direct else ""
        return f"wrote {count(self._written, 'row')}{pending} to {where}"

    def _take(self, arrived: Batches) -> Batches:
        rows = arrived["rows"].rows
        sizes = pc.binary_length(self._encode(rows)).to_numpy() if self._roll.nbytes else np.zeros(len(rows), np.int64)
        with self._explained():
            while len(rows):
                output = self._output or self._next_output()
                if not (room := self._room(output, sizes)):
                    self._end_output(Ending.DONE)
                    continue
                is_first = not output.rows
                output.write(rows.slice(0, room))
                self._written, self._part_bytes = self._written + room, self._part_bytes + int(sizes[:room].sum())
                rows, sizes = rows.slice(room), sizes[room:]
                if is_first:
                    self._part_began = self._now
                    self._prune_as_it_goes()
        return {}

    def _room(self, output: Output, sizes: np.ndarray) -> int:
        """How many rows of these sizes go into the current file. An empty one takes at least one."""
        if self._roll.nbytes:
            return max(
                int(np.searchsorted(self._part_bytes + np.cumsum(sizes), self._roll.nbytes, "right")), not output.rows
            )
        return min(len(sizes), self._roll.rows - output.rows) if self._roll.rows else len(sizes)

    @property
    def _appends(self) -> bool:
        return self.params.append and self._parts is None

    def _next_number(self) -> int:
        return 0 if self._parts is None else max(self._parts.numbers(), default=0) + 1

    def _path_of(self, number: int) -> Path:
        return self._path if self._parts is None else self._parts.numbered(number)

    def _resumable(self, number: int) -> Resumable:
        assert self.recovery is not None
        shelf = self._shelf(self._path_of(number), self._appends)
        return Resumable(shelf, self._stream, self.recovery, appends=self._appends)

    def _next_output(self) -> Output:
        self._number = self._next_number()
        path = self._path_of(self._number)
        if self.recovery is None:
            self._output = Output(self._shelf(path, self._appends), self._stream, appends=self._appends)
        else:
            self._output = self._resumable(self._number)
        self._part_bytes, self._where = len(self._header()), str(path)
        return self._output

    def _end_output(self, ending: Ending) -> None:
        output, self._output = self._output, None
        if output is None:
            return
        self._closed_files += 1
        if ending is Ending.SUSPENDED and isinstance(output, Resumable):
            output.leave()
            return
        output.close(ending)
        if ending is Ending.STOPPED and not self._written:
            self.notes["stopped"] = f"No row came, so {Path(self._where).name} was left as it was."
        elif output.holder not in (None, self.table, str(Path(self._where).resolve())):
            cause = "Another branch failed" if ending is Ending.FLAWED else "The run did not finish"
            self.notes["stopped"] = f"{cause}, so {self.table or Path(self._where).name} was not replaced."
            self._where = f'table "{output.holder}" of {self._where}' if self.table else str(output.holder)
        if ending is not Ending.FAILED:
            self._prune_as_it_goes()

    def _prune_as_it_goes(self) -> None:
        """A run that will end may yet fail, so it deletes nothing until then."""
        if self._stream.is_open_ended:
            self._prune()

    def _prune(self) -> None:
        if self._parts is not None and self.params.keep is not None:
            self._parts.prune(self.params.keep, min(self._saved_parts, default=math.inf))

    def _shelf(self, path: Path, appends: bool) -> Shelf:
        schema, is_open_ended = self._stream.schema, self._stream.is_open_ended
        if self.table is not None:
            return Database(
                path, self.table, schema, is_watched=is_open_ended, appends=appends, rewinds=bool(self.recovery)
            )
        if self._format in ("parquet", "xlsx"):
            writer = ParquetWriter if self._format == "parquet" else WorkbookWriter
            return Folder(path, functools.partial(writer, schema=schema), None)
        if self._format == "arff" and not (is_open_ended or appends or self._parts):
            return Folder(path, lambda draft: text_writers.ArffWriter(draft, schema, self._path.stem), None)
        return Folder(path, lambda file: text_writers.LineWriter(file, self._header, self._encode), self._header())

    def _header(self, first: pa.RecordBatch | None = None) -> bytes:
        """Rows that are appended are found by the length of their header, which must then not depend on them."""
        if self._format == "arff":
            return text_writers.arff_header(self._stream.schema, self._path.stem, {}, set())
        if self._format == "jsonl":
            return b""
        delimiter, first = "\t" if self._format == "tsv" else ",", None if self._appends else first
        return lines.csv_header(self._stream.schema, delimiter, self.params.guard_formulas, first)

    def _encode(self, rows: pa.RecordBatch) -> pa.Array:
        """Formats that are not text are measured as CSV."""
        if self._format in ("jsonl", "arff"):
            return lines.json_lines(rows) if self._format == "jsonl" else lines.arff_lines(rows)
        return lines.csv_lines(rows, "\t" if self._format == "tsv" else ",", self.params.guard_formulas)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise BoxError(f"cannot write {self._where}: {getattr(error, 'strerror', None) or error}", "path") from None
