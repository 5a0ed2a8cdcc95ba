"""A Transform as a box."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.params import Params
from workbench.core.rows.batch import no_rows
from workbench.core.rows.columns import followed_by, table_stream
from workbench.plugins.adapter import Adapter


@stateful("plug-in transform")
class Transforming(Adapter):
    outputs = (Port("rows", "The rows that it keeps: its own columns, and then the input's."),)

    _taken: Annotated[int, Field("taken")]
    _kept: Annotated[int, Field("kept")]

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        schema = followed_by(self.made, list(stream.schema))
        names = dict(zip(stream.schema.names, schema.names[len(self.made) :], strict=True))
        if any(old != new for old, new in names.items()):  # readers of its kind would look for the old names
            plain = table_stream(schema, names.get(stream.time), stream.draws)
            bookkeeping = tuple(names.get(name, name) for name in stream.bookkeeping)
            stream = replace(plain, bookkeeping=bookkeeping, hidden_time=stream.hidden_time)
        self.streams["rows"] = replace(stream, schema=schema, charted=())
        self._taken = self._kept = 0

    def process(self, arrived: Batches) -> Iterator[Batches]:
        batch, schema = arrived["rows"], self.streams["rows"].schema
        if not len(batch):
            yield {"rows": batch.derived(no_rows(schema))}
            return
        reply = yield from self.call("transform", "add" if self.made else "keep", batch.rows, names=schema.names)
        assert reply.rows is not None
        *added, kept = reply.rows.columns
        output = batch.derived(pa.record_batch([*added, *batch.rows.columns], schema=schema))
        output = output.keep(kept.to_numpy(zero_copy_only=False)) if kept.false_count else output
        self._taken, self._kept = self._taken + len(batch), self._kept + len(output)
        yield {"rows": output}

    def summary(self) -> str:
        counted = f"kept {self._kept:,} of {count(self._taken, 'row')}"
        return super().summary() or (counted if "keep" in self.declared.places else "")
