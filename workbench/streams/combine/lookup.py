"""The lookup box."""

from dataclasses import replace
from typing import Annotated, Literal

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import cell, count, listing
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Order, Port, Site, total_bytes
from workbench.core.box.params import Params, param
from workbench.core.box.roles import KeepsOrder, NeedsEveryRow, NoticesRemoval, NumbersRows, ReadsColumns, Sheddable
from workbench.core.rows.batch import NOT_VERTICAL, Batch, Kind
from workbench.core.rows.columns import followed_by, require, table_stream, to_show
from workbench.core.rows.keys import Keys, first_appearances
from workbench.core.rows.tail import RowTail
from workbench.streams.combine.matching import KeyGuess, key_columns, key_guess_param

MAX_KEYS = 5_000_000


class LookupParams(Params):
    key: list[str] | None = param(None, "The columns to match on.", null="guess", role="column")
    table_key: list[str] | None = param(None, "Their names in the table.", null="the same", role="offered")
    columns: list[str] | None = param(None, "The table's columns to add.", null="all others", role="offered")
    unmatched: Literal["keep", "drop"] = param(
        "keep", "What becomes of a row whose key is not in the table.", live=True
    )
    key_guess: KeyGuess = key_guess_param()


@stateful("lookup")
class Lookup(ReadsColumns, KeepsOrder, Sheddable, NeedsEveryRow, NoticesRemoval, NumbersRows, Box[LookupParams]):
    """Adds to each row the columns that a table has for its key.

    The table is read first, and whole. If it has a key twice, the first is used, and the box says so. Keys are compared
    as text, so the number 7 matches "7" but not "007". A missing key matches nothing. The table's columns come first,
    so the last column is still the default target.
    """

    name = "lookup"
    family = "Combine"
    icon = "table-search"
    params_model = LookupParams
    inputs = (
        Port("rows", "The stream.", NOT_VERTICAL),
        Port("table", "A stream that ends, such as a file.", NOT_VERTICAL),
    )
    outputs = (Port("rows", "The table's columns and the stream's.", (Kind.ROWS, Kind.BASKETS)),)
    sampled_port = numbering_port = "rows"
    whole_ports = ("table",)

    _keys: Annotated[Keys, Field("keys")]
    _table: Annotated[RowTail, Field("table")]
    """The added columns of each key."""
    _taken: Annotated[int, Field("taken")]
    _missed: Annotated[int, Field("missed")]
    _repeats: Annotated[int, Field("repeats")]
    _example: Annotated[str, Field("example")]
    """The first key that the table repeats."""

    def __init__(self, params: LookupParams, site: Site) -> None:
        super().__init__(params, site)
        stream, table = site.inputs["rows"], site.inputs["table"]
        if table.endless:
            raise BoxError(f"{table.name} never ends, so it cannot be a table; use join, with match set to latest")
        self.choices = dict.fromkeys(("table_key", "columns"), table.schema.names)
        self._match = key = key_columns(stream, table, params.key, params.table_key, "table_key", params.key_guess)
        self._key, self._table_key, self.guesses["key"] = key.ours, key.theirs, str(key)
        require(table, params.columns or (), "columns")
        others = [name for name in table.schema.names if name not in self._table_key]
        self._added = list(dict.fromkeys(params.columns or others))
        added = [table.schema.field(name) for name in self._added]
        schema = followed_by(added, list(stream.schema))
        names = dict(zip(stream.schema.names, schema.names[len(added) :], strict=True))
        self.streams["rows"] = replace(
            table_stream(schema, names.get(stream.time or ""), stream.draws),
            bookkeeping=tuple(names[name] for name in stream.bookkeeping),
            hidden_time=stream.hidden_time,
        )
        self._old_names = {new: old for old, new in names.items()}
        self.columns_read = {"rows": self._key, "table": self._table_key}
        self.columns_passed = {
            ("rows", "rows"): stream.schema.names,
            ("rows", "table"): [*self._added, *[None] * len(stream.schema)],
        }
        self.order = Order("port", ("table", "rows"))
        self._keys, self._table = Keys(nulls_match=False), RowTail(pa.schema(added))
        self._taken = self._missed = self._repeats = 0
        self._example = ""

    @after_restore
    def _check(self) -> None:
        insist((self._table.first, self._table.stop) == (0, len(self._keys) if self._added else 0), "table")

    def column_behind(self, column: str) -> str | None:
        return self._old_names.get(column) if column else column

    def process(self, arrived: Batches) -> Batches:
        for port, batch in arrived.items():
            self._match.check_spelling(int(port == "table"), batch.rows)
        if "table" in arrived:
            self._learn(arrived["table"].rows)
        return {"rows": self._extended(arrived["rows"])} if "rows" in arrived else {}

    def finish(self) -> Batches:
        has_ended = not (self.site.inputs["rows"].is_open_ended or self.is_cut_short)
        if self._match.texts and has_ended and len(self._keys) and 0 < self._taken == self._missed:
            raise self._match.found_nothing()
        return {}

    def state_bytes(self) -> int:
        return total_bytes(self._keys, self._table)

    def summary(self) -> str:
        return (
            f"found {self._taken - self._missed:,} of {count(self._taken, 'row')} among {count(len(self._keys), 'key')}"
        )

    def _learn(self, rows: pa.RecordBatch) -> None:
        known, codes = len(self._keys), self._keys.encode(rows, self._table_key)
        if len(self._keys) > MAX_KEYS:
            raise BoxError(f"the table has over {MAX_KEYS:,} keys; filter it first")
        firsts, is_repeat = first_appearances(codes, known), codes >= 0
        is_repeat[firsts] = False
        if self._added:
            self._table.append(rows.select(self._added).take(firsts))
        if is_repeat.any():
            self._example = self._example or _key_at(rows, self._table_key, int(is_repeat.argmax()))
            self._repeats += int(is_repeat.sum())
            self.notes["repeats"] = (
                f"Left out {count(self._repeats, 'row')} of the table that repeat a key, such as {self._example}."
            )

    def _extended(self, batch: Batch) -> Batch:
        codes = self._keys.encode(batch.rows, self._key, learn=False)
        if (is_missed := codes < 0).any() and not self._missed:
            example = _key_at(batch.rows, self._key, int(is_missed.argmax()))
            self.notes["missed"] = f"The first key that is not in the table is {example}."
        self._taken, self._missed = self._taken + len(batch), self._missed + int(is_missed.sum())
        if self.params.unmatched == "drop":
            batch, codes = batch.keep(~is_missed), codes[~is_missed]
        added = self._table.take(codes).columns if self._added else []
        return batch.derived(pa.record_batch([*added, *batch.rows.columns], schema=self.streams["rows"].schema))


def _key_at(rows: pa.RecordBatch, names: list[str], row: int) -> str:
    return '"' + listing([cell(to_show(rows.column(name).slice(row, 1))[0]) for name in names]) + '"'
