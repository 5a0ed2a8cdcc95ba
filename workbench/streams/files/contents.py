"""What every kind of file provides to read_file, and telling the kinds apart."""

import os
import zipfile
from collections.abc import Callable, Container, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.zips import ZipReader
from workbench.core.box.box import Site
from workbench.streams.files.originals import Original
from workbench.streams.reading.options import Options
from workbench.streams.reading.tables.layout import Parsed
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.reading.values.infer import Findings

_SIGNATURES = {b"PAR1": "parquet", b"SQLite format 3\0": "sqlite", b"\xd0\xcf\x11\xe0": "xlsx"}

Stretch = tuple[Callable[[], Parsed], float | None]
"""A job, and the share of its file that has been read once it is done, if that is known."""

Files = Mapping[str, Path]
"""By name, in the order in which they are read."""

T = TypeVar("T")


class Contents:
    """Made from the start of a first file. Once it has been made to `fit` all the files, it has their columns."""

    schema: pa.Schema

    def __init__(self, options: Options, calendar: Calendar) -> None:
        self.options, self.calendar = options, calendar
        self.findings = Findings()
        self.choices: dict[str, list[str]] = {}
        self.originals: Mapping[str, Original] = {}
        """By name, the files whose `jobs` must leave out what has been added since the run first looked."""

    def original(self, path: Path, on_step: Callable[[], None]) -> Original:
        return Original(path, on_step)

    def fit(self, files: Files, site: Site) -> None:
        raise NotImplementedError

    def is_known_in_order(self, column: str) -> bool:
        """Whether `fit` has seen that a column's times never decrease."""
        return False

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[Stretch]:
        raise NotImplementedError

    def all_jobs(
        self, files: Files, *, start_only: bool = False, done: Container[str] = ()
    ) -> Generator[tuple[Any, float | None], None, None]:
        """Those of each file that is not `done`, with shares of the whole input. Files weigh by their sizes."""
        chosen = list(files.items())[: 1 if start_only else None]
        sizes, first, before = [path.stat().st_size for _, path in chosen], chosen[0][1], 0
        total, kind = max(1, sum(sizes)), binary_format(first)
        for (name, path), size in zip(chosen, sizes, strict=True):
            if path != first and binary_format(path) != kind:
                raise BoxError(f"{path.name} is not the same kind of file as {first.name}", "path")
            for job, share in () if name in done else self.jobs(path, name, start_only=start_only):
                yield job, share and (before + share * size) / total
            before += size


def give_way() -> None:
    """For a thread that works ahead. Otherwise Linux lets it take the engine's core whenever the engine wakes it."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def read_ahead(jobs: Generator[T, None, None]) -> Iterator[T]:
    """The same jobs, each made on another thread while the one before is in use."""
    with closing(jobs), ThreadPoolExecutor(1, "reader", give_way) as reader:
        coming = reader.submit(next, jobs, None)
        while (stretch := coming.result()) is not None:
            coming = reader.submit(next, jobs, None)
            yield stretch


def binary_format(path: Path) -> str | None:
    """Parquet, SQLite or a workbook, by what the file holds rather than by its name."""
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(b"PK\x03\x04"):
        try:
            with ZipReader(path) as archive:
                return "xlsx" if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()) else None
        except zipfile.BadZipFile:
            return "xlsx" if path.suffix.lower() == ".xlsx" else None
    return next((format for signature, format in _SIGNATURES.items() if start.startswith(signature)), None)
