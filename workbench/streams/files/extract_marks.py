"""What an archive's extract of a source adds to Parquet, so that it reads just as the source did.

Its columns keep their marks, such as that of single digits. The records that the source rejected are listed in the
file's metadata, since they count towards the numbers of the rows after them.
"""

import json
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pydantic

from workbench.core.base.errors import BoxError
from workbench.core.rows.columns import blank, has_digits, is_blank, is_number, of_digits
from workbench.streams.reading.tables.layout import Parsed, Rejection

_KEY = b"stream-mining-workbench rejections"
_Count = Annotated[int, pydantic.Field(ge=0, lt=2**62)]


class Rejected(NamedTuple):
    rows_before: _Count
    line: _Count
    reason: str
    text: str


def as_metadata(rejected: Sequence[Rejected]) -> dict[bytes, str]:
    return {_KEY: json.dumps(rejected)}


def rejected_in(path: Path) -> list[Rejected] | None:
    """None if the file is no extract."""
    import pyarrow.parquet

    if (listed := (pyarrow.parquet.read_metadata(path).metadata or {}).get(_KEY)) is None:
        return None
    try:
        return sorted(pydantic.TypeAdapter(list[Rejected]).validate_json(listed), key=lambda it: it.rows_before)
    except pydantic.ValidationError:
        raise BoxError(f"{path.name} is damaged: its list of rejected rows cannot be read", "path") from None


def marked_as_in(path: Path, schema: pa.Schema) -> pa.Schema:
    import pyarrow.parquet

    def marked(column: pa.Field) -> pa.Field:
        own = stored.get(column.name, column)
        if is_blank(own) and column.type == pa.string():
            return blank(column.name)
        return of_digits(column) if has_digits(own) and is_number(column.type) else column.remove_metadata()

    stored = {column.name: column for column in pyarrow.parquet.read_schema(path)}
    return pa.schema(map(marked, schema))


def with_rejected(parsed: Parsed, first: int, rejected: Sequence[Rejected]) -> Parsed:
    """Put back those that came before each of these rows, which start at `first`. Without rows, that is the rest."""
    start, stop = (bisect_left(rejected, at, key=lambda it: it.rows_before) for at in (first, first + len(parsed)))
    own = rejected[start : stop if len(parsed) else None]
    if not own:
        return parsed
    added = [Rejection(min(it.rows_before - first, len(parsed)) + at, *it[1:]) for at, it in enumerate(own)]
    places = np.delete(np.arange(len(parsed) + len(added)), [it.place for it in added]).tolist()
    return replace(
        parsed,
        rejections=sorted([*added, *(it._replace(place=places[it.place]) for it in parsed.rejections)]),
        misfits=[it._replace(place=places[it.place]) for it in parsed.misfits],
    )
