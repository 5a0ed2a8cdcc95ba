"""What every kind of file provides to read_file, and telling the kinds apart."""

import os
import zipfile
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from workbench.streams.reading.channel import Job
from workbench.streams.reading.infer import Findings

_SIGNATURES = {b"PAR1": "parquet", b"SQLite format 3\0": "sqlite", b"\xd0\xcf\x11\xe0": "xlsx"}

Stretch = tuple[Job, float | None]
"""A job, and the share of its file that has been read once it is done, if that is known."""


class Contents:
    """Made from the start of a first file, whose columns it then reads from that file or any other."""

    schema: pa.Schema

    def __init__(self) -> None:
        self.findings = Findings()
        self.choices: dict[str, list[str]] = {}

    def jobs(self, path: Path, name: str, *, start_only: bool = False) -> Iterator[Stretch]:
        raise NotImplementedError


def give_way() -> None:
    """For a thread that works ahead. Otherwise Linux lets it take the engine's core whenever the engine wakes it."""
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def read_ahead(jobs: Generator[Stretch, None, None]) -> Iterator[Stretch]:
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
            with zipfile.ZipFile(path) as archive:
                return "xlsx" if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()) else None
        except zipfile.BadZipFile:
            return "xlsx" if path.suffix.lower() == ".xlsx" else None
    return next((format for signature, format in _SIGNATURES.items() if start.startswith(signature)), None)
