"""The text of an alert."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.figures import count
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import as_text, holds_fields, require, text_scalar

_SHOWN_COLUMNS = 6
_LONGEST = 1000


def with_suppressed(text: str, rows: int) -> str:
    return f"{text} ({count(rows, 'earlier row')} had matched in the cool-down of the alert before)" if rows else text


class Wording:
    """In a template, {name} stands for that column's value. Without one, the text lists the first few columns."""

    def __init__(self, template: str | None, stream: Stream, first: list[str]) -> None:
        if template is None:
            own = [it.name for it in stream.schema if not holds_fields(it)]
            names = list(dict.fromkeys([*first, *own]))[:_SHOWN_COLUMNS]
            self._parts = [
                part for at, name in enumerate(names) for part in (f", {name} = " if at else f"{name} = ", name)
            ]
        else:
            self._parts = re.split(r"\{([^{}]+)\}", template)
            require(stream, self._parts[1::2], "message")

    def of(self, rows: pa.RecordBatch) -> pa.Array:
        missing = text_scalar("missing")
        parts = [
            as_text(rows.column(part)).fill_null(missing) if at % 2 else pa.repeat(text_scalar(part), len(rows))
            for at, part in enumerate(self._parts)
        ]
        return pc.utf8_slice_codeunits(pc.binary_join_element_wise(*parts, text_scalar("")), 0, _LONGEST)
