"""What every file format provides: its columns, and a way to parse a block of its records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.batch import Batch, Kind
from workbench.core.errors import BoxError
from workbench.streams.files.text import Block

MAX_COLUMNS = 10_000
REJECTED_SCHEMA = pa.schema({"row": pa.int64(), "line": pa.int64(), "reason": pa.string(), "text": pa.string()})


class Rejection(NamedTuple):
    """A record that could not be read. `place` counts the block's records from 0."""

    place: int
    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class Parsed:
    """A block's good rows and, in order, its bad ones."""

    rows: pa.RecordBatch
    rejections: Sequence[Rejection] = ()

    def __len__(self) -> int:
        return self.rows.num_rows + len(self.rejections)

    def numbered_after(self, position: int) -> tuple[Batch, Batch]:
        """Rows and rejections as batches. Both count towards position, so `row` is a record's place in the file."""
        positions = np.arange(position + 1, position + 1 + len(self))
        places = np.array([rejection.place for rejection in self.rejections], np.int64)
        details = [[rejection[index] for rejection in self.rejections] for index in (1, 2, 3)]
        rejected = pa.record_batch([positions[places], *details], schema=REJECTED_SCHEMA)
        return Batch(self.rows, np.delete(positions, places)), Batch(rejected, positions[places])


@dataclass
class Layout:
    """How one file is laid out. Records start after `skip_lines`; `guesses` says what was decided, for the analyst."""

    schema: pa.Schema
    skip_lines: int = 0
    quoted_after: str | None = None
    kind: Kind = Kind.ROWS
    guesses: list[str] = field(default_factory=list)

    def parse(self, block: Block) -> Parsed:
        """Must be safe to call from several threads at once."""
        raise NotImplementedError


def unique_names(names: Sequence[str]) -> list[str]:
    """An unnamed column is called after its place, and a repeated name gets a number."""
    if len(names) > MAX_COLUMNS:
        raise BoxError(f"the file has {len(names):,} columns; the most is {MAX_COLUMNS:,}", "path")
    taken, unique = set(names), dict[str, None]()
    for place, name in enumerate(names, 1):
        wanted, number = name or f"column{place}", 1
        candidate = wanted
        while candidate in unique or (candidate != name and candidate in taken):
            number += 1
            candidate = f"{wanted}_{number}"
        unique[candidate] = None
    return list(unique)


def is_unicode(text: str) -> bool:
    """False if decoding with surrogateescape met bytes that were not text."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def reject(place: int, line: int, reason: str, text: str) -> Rejection:
    return Rejection(place, line, reason, text.encode(errors="surrogateescape").decode(errors="backslashreplace"))


NOT_TEXT = "it has bytes that are not text in the file's encoding; set encoding"
