"""What every format provides: its columns, and a way to parse a block of its records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.state import Field, after_restore, insist, record
from workbench.core.rows.batch import Batch, no_rows
from workbench.streams.reading.splitting.blocks import Block, Cutter
from workbench.streams.reading.splitting.text import Start, shown
from workbench.streams.reading.values.infer import Findings, Inference
from workbench.streams.reading.values.tally import Tallies

MAX_COLUMNS = 10_000
_LONGEST_NAME = 100_000
MAX_DEPTH = 32
REJECTED_SCHEMA = pa.schema({"row": pa.int64(), "line": pa.int64(), "reason": pa.string(), "text": pa.string()})

_BLOCK_CELLS = 4_000_000


@record("rejection")
class Rejection(NamedTuple):
    """A record that could not be read. `place` counts the block's records from 0."""

    place: Annotated[int, Field("place")]
    line: Annotated[int, Field("line")]
    reason: Annotated[str, Field("reason")]
    text: Annotated[str, Field("text")]


@record("misfit cell")
class MisfitCell(NamedTuple):
    """A value that did not fit its column, and is missing from a row that was kept. `place` is as in a rejection."""

    place: Annotated[int, Field("place")]
    line: Annotated[int, Field("line")]
    column: Annotated[str, Field("column")]
    text: Annotated[str, Field("text")]
    origin: Annotated[str, Field("origin")] = ""


@record("parsed rows", version=2, upgrade=lambda fields, _: fields | {"misfits": []})
@dataclass(frozen=True)
class Parsed:
    """A block's good rows, its bad ones in order, and by topic what else the analyst should know."""

    rows: Annotated[pa.RecordBatch, Field("rows")]
    rejections: Annotated[list[Rejection], Field("rejections")] = field(default_factory=list)
    notes: Annotated[dict[str, str], Field("notes")] = field(default_factory=dict)
    origin: Annotated[str, Field("origin")] = ""
    misfits: Annotated[list[MisfitCell], Field("misfits")] = field(default_factory=list)

    @after_restore
    def _check_places(self) -> None:
        insist(np.diff([*(it.place for it in self.rejections), len(self)]) > 0, "rejections")

    def __len__(self) -> int:
        return self.rows.num_rows + len(self.rejections)

    def naming_its_origin(self) -> "Parsed":
        named = [it._replace(reason=f"{it.reason} (in {self.origin})") for it in self.rejections]
        return replace(self, rejections=named) if self.origin else self

    def numbered_after(self, position: int) -> tuple[Batch, Batch]:
        """Rows and rejections as batches. Both count towards position, so `row` is a record's place in the file."""
        positions = np.arange(position + 1, position + 1 + len(self))
        if not self.rejections:
            return Batch(self.rows, positions), Batch(_NONE_REJECTED, positions[:0])
        places, *details = zip(*self.rejections, strict=True)
        at = positions[list(places)]
        rejected = pa.record_batch([at, *map(list, details)], schema=REJECTED_SCHEMA)
        return Batch(self.rows, np.delete(positions, places)), Batch(rejected, at)


_NONE_REJECTED = no_rows(REJECTED_SCHEMA)


@dataclass(kw_only=True)
class Layout:
    """How one text is laid out. Its records start after `skip_lines`."""

    schema: pa.Schema
    skip_lines: int = 0
    findings: Findings = field(default_factory=Findings)
    notes: Mapping[str, str] = field(default_factory=dict)
    """How it differs from the layout that it was adapted from."""

    def cutter(self) -> Cutter:
        return Cutter(self.skip_lines)

    def parts(self, block: Block) -> Iterator[Block]:
        """The block, in pieces small enough to parse at once."""
        return block.in_parts(max(1, _BLOCK_CELLS // len(self.schema)))

    def parse(self, block: Block) -> Parsed:
        """Must be safe to call from several threads at once."""
        raise NotImplementedError

    def tally(self, block: Block) -> Tallies:
        """What the block's columns hold, if their types must be told from that. As safe as `parse`."""
        return {}

    def typed(self, tallies: Tallies, inference: Inference) -> Self:
        """With columns and types that fit all that has been tallied."""
        return replace(self, findings=inference.findings)

    def adapt(self, start: Start) -> "Layout":
        """The layout that gives the same columns from another file or connection of the same kind."""
        return replace(self, skip_lines=0)


@dataclass(kw_only=True)
class Refusal(Layout):
    """For a live connection whose text cannot be read, which must not end the run for the others."""

    reason: str

    def parse(self, block: Block) -> Parsed:
        lines, numbers = block.filled_lines()
        rejections = [Rejection(place, numbers[place], self.reason, shown(line)) for place, line in enumerate(lines)]
        return Parsed(no_rows(self.schema), rejections)


@dataclass(frozen=True)
class Job:
    """A block with all that is needed to parse or to tally it, on any thread."""

    layout: Layout
    block: Block
    origin: str

    def __call__(self) -> Parsed:
        layout, block = self.layout, self.block
        if block.fault:
            parsed = Parsed(no_rows(layout.schema), [Rejection(0, block.first_line, block.fault, shown(block.data))])
        else:
            parsed = layout.parse(block)
        return replace(parsed, notes={**parsed.notes, **layout.notes}, origin=self.origin)

    def tally(self) -> Tallies:
        return {} if self.block.fault else self.layout.tally(self.block)

    def without_kernels(self) -> "Job":
        return replace(self, block=replace(self.block, uses_kernels=False))


def differences(wanted: Sequence[str], found: Sequence[str], source: str) -> dict[str, str]:
    """Notes on a file whose columns are not those of the first."""
    lacking, extra = ([n for n in ours if n not in theirs] for ours, theirs in ((wanted, {*found}), (found, {*wanted})))
    if len(lacking) == len(wanted):
        raise BoxError(f"{source} has none of the columns {listing(wanted)}", "path")
    notes = {"lacking": f"{source} lacks {listing(lacking)}, so its rows have missing values."} if lacking else {}
    return notes | ({"extra": f"Left out columns of {source} that the first lacks: {listing(extra)}."} if extra else {})


def unique_names(names: Sequence[str]) -> list[str]:
    """An unnamed column is called after its place, and a repeated name gets a number."""
    if len(names) > MAX_COLUMNS:
        raise BoxError(f"there are {len(names):,} columns; the most is {MAX_COLUMNS:,}", "path")
    if (longest := max(map(len, names), default=0)) > _LONGEST_NAME:
        raise BoxError(f"a column's name has {longest:,} characters; the most is {_LONGEST_NAME:,}", "path")
    taken, unique = set(names), dict[str, None]()
    for place, name in enumerate(names, 1):
        wanted, number = name or f"column{place}", 1
        candidate = wanted
        while candidate in unique or (candidate != name and candidate in taken):
            number += 1
            candidate = f"{wanted}_{number}"
        unique[candidate] = None
    return list(unique)
