"""The select box."""

from collections import Counter
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.figures import count
from workbench.core.box.box import Batches, Box, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.roles import KeepsOrder, ReadsColumns, Sheddable
from workbench.core.rows.batch import Batch, Kind, Stream, no_rows
from workbench.core.rows.columns import is_time, require, table_stream
from workbench.streams.reading.options import ValueOptions
from workbench.streams.reading.tables.retype import Retyper
from workbench.streams.reading.values.dates import Calendar
from workbench.streams.reading.values.infer import Findings

_TYPES = ("text", "number", "date")
_REASON = pa.schema({"row": pa.int64(), "reason": pa.string(), "text": pa.string()})


class SelectParams(Params):
    columns: list[str] | None = param(None, "The columns to keep, in this order.", null="all", role="column")
    ignore: list[str] = param([], "Columns to leave out.", role="column")
    rename: dict[str, str] = param({}, "New names, as in old=new. The other parameters use the old names.")
    retype: dict[str, str] = param({}, "New types, as in zip=text. A type is text, number or date.")
    decimal: Literal[".", ","] = param(".", "The decimal mark in text that becomes a number.", rare=True)
    date_order: Literal["day first", "month first", "year first"] | None = param(
        None, "How to read 01/02/03 when it becomes a date.", null="reject it", rare=True
    )
    date_format: str | None = param(None, "How dates are spelt, as in %d%m%Y.", null="the usual ways", rare=True)


class Select(ReadsColumns, KeepsOrder, Sheddable, Box[SelectParams]):
    """Chooses, orders, renames and retypes columns.

    A number that becomes text is a category to the models. A number that becomes a date counts seconds since 1970.
    A row with a value that does not fit its new type goes to `rejected`.
    """

    name = "select"
    family = "Reshape"
    icon = "table-column"
    params_model = SelectParams
    inputs = (Port("rows", "Any stream."),)
    outputs = (
        Port("rows", "The same rows, with the chosen columns.", (Kind.ROWS, Kind.BASKETS)),
        Port("rejected", "row, reason and text of each row that could not be retyped.", (Kind.ROWS,)),
    )
    sampled_port = "rows"

    def __init__(self, params: SelectParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        for field in ("columns", "ignore", "rename", "retype"):
            require(stream, getattr(params, field) or (), field)
        self._kept = [
            name for name in dict.fromkeys(params.columns or stream.schema.names) if name not in params.ignore
        ]
        if not self._kept:
            raise BoxError(f"no columns of {stream.name} are left", "columns")
        self._names = [params.rename.get(name, name) for name in self._kept]
        name, times = Counter(self._names).most_common(1)[0]
        if times > 1 or not all(map(str.strip, self._names)):
            raise BoxError(f'two columns would be called "{name}"' if times > 1 else "a new name is empty", "rename")
        for wanted in params.retype.values():
            if wanted not in _TYPES:
                raise BoxError(f'unknown type "{wanted}"{suggest(wanted, _TYPES)}', "retype")
        asked = {f"{each}_columns": [name for name, to in params.retype.items() if to == each] for each in _TYPES}
        options = ValueOptions.model_validate(
            asked | params.model_dump(include={"decimal", "date_order", "date_format"})
        )
        quotes_rows = params.retype and "rejected" in site.wired
        self.columns_read = {"rows": self._kept if quotes_rows else list(params.retype)}
        self.columns_passed = {("rows", "rows"): self._kept}
        empty = no_rows(stream.schema).select(self._kept)
        self._retyper = Retyper(empty, options, Calendar(), Findings())
        fields = {
            old: column.with_name(new)
            for old, new, column in zip(self._kept, self._names, self._retyper.schema, strict=True)
        }
        time = fields[stream.time].name if stream.time in fields and is_time(fields[stream.time].type) else None
        selected = table_stream(pa.schema(fields.values()), time, stream.draws)
        bookkeeping = tuple(fields[name].name for name in stream.bookkeeping if name in fields and not params.columns)
        self.streams = {
            "rows": replace(selected, bookkeeping=bookkeeping, hidden_time=stream.hidden_time),
            "rejected": Stream(_REASON),
        }

    def column_behind(self, column: str) -> str | None:
        old = dict(zip(self._names, self._kept, strict=True)).get(column) if column else column
        return None if old in self.params.retype else old

    def process(self, arrived: Batches) -> Batches:
        batch = arrived["rows"]
        parsed = self._retyper.apply(batch.rows.select(self._kept), 0)
        rows = pa.record_batch(parsed.rows.columns, schema=self.streams["rows"].schema)
        if not parsed.rejections:
            return {"rows": batch.part(0).derived(rows)}
        places, _, reasons, texts = map(list, zip(*parsed.rejections, strict=True))
        at = batch.position[places]
        self.notes.setdefault("rejected", f"The first row rejected was row {at[0]:,}: {reasons[0]}.")
        self.rejected += len(at)
        rejected = Batch(pa.record_batch([at, reasons, texts], schema=_REASON), at)
        return {"rows": batch.part(0).derived(rows, np.delete(np.arange(len(batch)), places)), "rejected": rejected}

    def summary(self) -> str:
        return f"kept {count(len(self._kept), 'column')}" + (
            f"; rejected {count(self.rejected, 'row')}" if self.rejected else ""
        )
