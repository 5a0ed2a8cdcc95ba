"""The write_file box."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.core.box import Batches, Box, Ending, Port, Site
from workbench.core.errors import BoxError
from workbench.core.figures import count
from workbench.core.files import Replacement
from workbench.core.params import Params, param
from workbench.streams.files import writers

_SUFFIXES = (".csv", ".jsonl", ".ndjson")


class WriteFileParams(Params):
    path: str | None = param(
        None, "The file to write, ending in .csv or .jsonl.", null="the box's name and .csv", role="output file"
    )
    guard_formulas: bool = param(True, "In CSV, put an apostrophe before text that a spreadsheet would evaluate.")


class WriteFile(Box[WriteFileParams]):
    """Writes rows to a CSV or JSON Lines file.

    The file is replaced when the run ends, so a run that fails leaves an earlier one as it was. If you stop a run
    that would have ended by itself, the rows so far go to NAME.partial.csv instead.
    """

    name = "write_file"
    family = "Results"
    icon = "content-save-outline"
    params_model = WriteFileParams
    inputs = (Port("rows", "Any stream."),)

    def __init__(self, params: WriteFileParams, site: Site) -> None:
        super().__init__(params, site)
        self._path = path = site.path(params.path or f"{site.name}.csv")
        if path.suffix.lower() not in _SUFFIXES:
            raise BoxError(f'cannot tell the format of "{path.name}"; end the name in .csv or .jsonl', "path")
        if path.exists() and not path.is_file():
            raise BoxError(f"cannot write {path}: it is not a file", "path")
        if not (nearest := next(folder for folder in path.absolute().parents if folder.exists())).is_dir():
            raise BoxError(f"cannot write {path}: {nearest} is not a folder", "path")
        self._is_csv = path.suffix.lower() == ".csv"
        self._draft: Replacement | None = None
        self._written = 0
        self.writes.append(path)

    def open(self) -> None:
        with self._explained():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._draft = Replacement(self._path)
            if self._is_csv:
                self._draft.file.write(writers.csv_header(self.site.inputs["rows"].schema, self.params.guard_formulas))

    def process(self, arrived: Batches) -> Batches:
        assert self._draft is not None
        rows = arrived["rows"].rows
        with self._explained():
            self._draft.file.write(
                writers.csv_lines(rows, self.params.guard_formulas) if self._is_csv else writers.json_lines(rows)
            )
        self._written += rows.num_rows
        return {}

    def finish(self) -> Batches:
        assert self._draft is not None
        with self._explained():
            self._draft.seal()
        return {}

    def close(self, ending: Ending) -> None:
        if self._draft is None:
            return
        path, draft = self._path, self._draft
        cut_short = ending is Ending.STOPPED and not draft.file.closed
        try:
            if cut_short and not (self.site.inputs["rows"].endless and self._written):
                names = (path.with_suffix(f".partial{number or ''}{path.suffix}") for number in itertools.count())
                self._path = next(name for name in names if not name.exists())
                self.notes["stopped"] = f"The run was stopped, so {path.name} was not written."
            if ending is not Ending.FAILED:
                with self._explained():
                    draft.publish(self._path.resolve())
        finally:
            draft.discard()

    def summary(self) -> str:
        return f"wrote {count(self._written, 'row')} to {self._path}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BoxError(f"cannot write {self._path}: {error.strerror}", "path") from None
