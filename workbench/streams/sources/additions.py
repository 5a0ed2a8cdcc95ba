"""The columns that a live source adds to those of its text."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.rows.batch import Stream
from workbench.core.rows.columns import followed_by, is_time, other_fields, require
from workbench.streams.sources.options import LiveOptions

OfOrigins = Callable[[pa.Array], dict[str, pa.Array]]
"""Columns that are made from each row's file, client or topic."""


class Additions:
    """Those of the origins come first, and the arrival and any other fields last. All give way to the text's names.

    `parsed` is the schema of rows as they are parsed. If the text `is_loose`, they end with their other fields.
    """

    def __init__(self, read: pa.Schema, options: LiveOptions, of_origins: OfOrigins, *, is_loose: bool) -> None:
        if options.arrival in read.names:
            raise BoxError(f'there is already a column "{options.arrival}"', "arrival")
        self.is_loose, self._options, self._of_origins = is_loose, options, of_origins
        self.parsed = read.append(pa.field("", pa.string())) if is_loose else read
        self._time = pa.timestamp("us", options.timezone or "UTC")
        first = [pa.field(name, it.type) for name, it in of_origins(pa.array([], pa.string())).items()]
        last = [pa.field(options.arrival, self._time)] if options.arrival else []
        last += [other_fields()] if is_loose else []
        added = list(followed_by(list(read), first + last))[len(read) :]
        self.schema = pa.schema([*added[: len(first)], *read, *added[len(first) :]])
        own, sent = ([it.name for it in fields if is_time(it.type)] for fields in (read, added[: len(first)]))
        self._dates, self._adds_dates = own or sent, bool(sent or options.arrival)
        self._bookkeeping = tuple(it.name for it in added[len(first) :])

    def apply(self, rows: pa.RecordBatch, origins: pa.Array, stamps: Ints | None) -> pa.RecordBatch:
        """A preview has neither stamps nor other fields."""
        read = len(self.parsed) - self.is_loose
        columns = [*self._of_origins(origins).values(), *rows.columns[:read]]
        if self._options.arrival:
            columns.append(pa.nulls(len(rows), self._time) if stamps is None else pa.array(stamps, self._time))
        if self.is_loose:
            columns += rows.columns[read:] or [pa.nulls(len(rows), pa.string())]
        return pa.record_batch(columns, schema=self.schema)

    def described(self, stream: Stream) -> Stream:
        """Rows that have no dates of their own go by their arrival."""
        require(stream, self._options.distinct, "distinct")
        stream = replace(stream, bookkeeping=self._bookkeeping)
        if stream.time is None and len(self._dates) == 1 and self._adds_dates:
            return replace(stream, time=self._dates[0])
        if stream.time is None and not self._dates and self._options.clock:
            return replace(stream, hidden_time=self._time, by_arrival=True)
        return stream
