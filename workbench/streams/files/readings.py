"""How much of each file has been read, so that a resumed run can pass over that and tell if it has been rewritten."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from workbench.core.base.errors import BoxError
from workbench.core.base.state import Field, record
from workbench.core.rows.batch import Batch


@record("file reading", version=2, upgrade=lambda fields, _: fields | {"length": 0, "content": ""})
class Reading(NamedTuple):
    """`stamp` is the file's size and time of change from before it was read. Rejected `records` count too.

    `digest` is that of the records read. `length` and `content` are the length and the digest of the file's `Original`.
    """

    stamp: Annotated[tuple[int, int], Field("stamp", least=None)]
    records: Annotated[int, Field("records")]
    digest: Annotated[str, Field("digest")]
    is_whole: Annotated[bool, Field("is_whole")]
    length: Annotated[int, Field("length")]
    content: Annotated[str, Field("content")]


class Fingerprint:
    """Of values, not bytes, so a workbook that is saved again with more rows still begins as it did.

    It does not depend on how the records come in batches.
    """

    def __init__(self) -> None:
        self.records = 0
        self._hashes: dict[tuple[int, int], Any] = defaultdict(xxhash.xxh3_64)
        self._rows = 0

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64(b"".join(self._hashes[key].digest() for key in sorted(self._hashes))).hexdigest()

    def add(self, rows: pa.RecordBatch, rejected: int = 0) -> None:
        for column, values in enumerate(rows.columns if len(rows) else ()):
            if values.null_count:
                self._hashes[column, -1].update(np.flatnonzero(values.is_null()) + self._rows)
                values = values.drop_null()
            for place, part in enumerate(_parts(values)):
                self._hashes[column, place].update(part)
        self._rows, self.records = self._rows + len(rows), self.records + len(rows) + rejected


def check(name: str, reading: Reading, blocks: Iterable[tuple[Batch, ...]]) -> None:
    """That a file begins as it did. Each block has its rows and its rejections, numbered from the file's start."""
    found = Fingerprint()
    for block in blocks if reading.records else ():
        rows, *rejected = (batch.split(reading.records + 1)[0] for batch in block)
        found.add(rows.rows, sum(map(len, rejected)))
        if found.records == reading.records:
            break
    if found.records < reading.records:
        raise BoxError(f"{name} has been cut short: {reading.records:,} rows were read, and it has {found.records:,}")
    if found.digest != reading.digest:
        raise BoxError(f"{name} has been rewritten: its first {reading.records:,} rows are not those that were read")


def _parts(values: pa.Array) -> Iterator[Any]:
    if not len(values):
        return
    if pa.types.is_list(values.type):
        yield pc.list_value_length(values).to_numpy()
        yield from _parts(values.flatten().drop_null())
    elif pa.types.is_string(values.type):
        _, ends, text = values.buffers()
        ends = np.frombuffer(ends, np.int32)[values.offset :][: len(values) + 1]
        yield np.diff(ends)
        yield b"" if text is None else text[ends[0] : ends[-1]]
    else:
        yield values.to_numpy(zero_copy_only=False).view(np.uint8)
