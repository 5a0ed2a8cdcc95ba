"""The baskets box."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Box, Ending, Output, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.roles import KeepsOrder, NumbersRows, ReadsColumns
from workbench.core.rows.batch import Batch, Kind, Stream, numbered
from workbench.core.rows.columns import ITEMS, choose, followed_by, require
from workbench.streams.reshape.basket_columns import Trial, guessed_item, guessed_key
from workbench.streams.reshape.keyed_baskets import KeyedBaskets
from workbench.streams.reshape.wide_baskets import WideBaskets

_ENDLESS_WITHIN = 1000
_BY_ROW = "Each row is a basket. If each is one item of a basket, set key and item."


class BasketsParams(Params):
    key: list[str] | None = param(
        None, "The column or columns that say which basket a row is of.", null="guess", role="column"
    )
    item: str | None = param(
        None, "The column of items.", null="guess with key, or else each row is a basket", role="column"
    )
    within: int | None = param(
        None,
        "A basket is complete when this many rows have come without its key. Use 1 if its rows are adjacent.",
        unit="rows",
        least=1,
        most=10**9,
        null=f"at the end, or {_ENDLESS_WITHIN:,} if endless",
    )
    columns: list[str] | None = param(None, "Without item: the columns to take items from.", null="all", role="column")
    ignore: list[str] = param([], "Without item: columns to leave out.", role="column")
    values: Literal["flags", "categories", "items"] | None = param(
        None, "Without item: whether a value gives its column's name, column=value, or itself.", null="guess"
    )


@stateful("baskets", version=2, upgrade=lambda fields, _: fields | {"trial": None})
class MakeBaskets(ReadsColumns, KeepsOrder, NumbersRows, Box[BasketsParams]):
    """Turns a table into baskets.

    With `key` and `item`, each row is one item of a basket, and a basket's rows need not be adjacent. They are guessed
    from names such as InvoiceNo and Description, if some key has two items. Otherwise, or with `key: []`, each row is a
    basket: a column of 0 and 1, yes and no, or t and missing gives its name, as do those of a table of quantities,
    where it is above 0. Columns such as Item1 and Item2 give their values, and any other gives `column=value`. Baskets
    are numbered from 1, and hold each item once. Rows that are baskets already stay so.
    """

    name = "baskets"
    family = "Reshape"
    icon = "basket-outline"
    params_model = BasketsParams
    inputs = (
        Port(
            "rows",
            "A line for each item, or for each basket.",
            (Kind.ROWS, Kind.CLUSTERS, Kind.BASKETS),
            hint="; it needs a table",
        ),
    )
    outputs = (
        Port("baskets", "items, with the key and the time of the first row.", (Kind.BASKETS,)),
        Port("rejected", "Rows that have no key, with the input's columns.", (Kind.ROWS,)),
    )
    renumbers = True

    _maker: Annotated[KeyedBaskets | WideBaskets, Field("maker")]
    _trial: Annotated[Trial | None, Field("trial")]
    _made: Annotated[int, Field("made")]
    _taken: Annotated[int, Field("taken")]

    def __init__(self, params: BasketsParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        require(stream, params.key or (), "key")
        require(stream, [] if params.item is None else [params.item], "item")
        self._guessed = ""
        key, item = self._key_and_item(stream)
        self._key = key
        passed = list(dict.fromkeys([*key, *filter(None, [stream.time])]))
        self._is_by_last_row, self._trial = item is not None and (params.within or 1) > 1, None
        if item is None:
            self._maker = self._wide(stream, passed, key)
            self.notes["item"] = _BY_ROW
        else:
            if stream.kind == Kind.BASKETS:
                raise BoxError(f"{stream.name} has baskets already; leave item unset", "item")
            if not key:
                raise BoxError("set key to the column that says which basket an item is in", "key")
            within = params.within or (_ENDLESS_WITHIN if stream.endless else None)
            if within and not params.within:
                self.notes["within"] = (
                    f"A basket is complete once {within:,} rows have come without its key; set within."
                )
            self._maker = KeyedBaskets(stream.schema, key, item, passed, within)
            self._trial = None if params.item else Trial(stream, key, item, self._wide(stream, passed, key))
        schema = followed_by([pa.field("items", ITEMS)], [stream.schema.field(name) for name in passed])
        time = stream.time and schema.names[1 + passed.index(stream.time)]
        self.streams = {
            "baskets": Stream(schema, Kind.BASKETS, time=time),
            "rejected": replace(stream, kind=Kind.ROWS, about=None),
        }
        wide = self._trial.wide if self._trial else self._maker
        items = (wide.columns or ["items"]) if isinstance(wide, WideBaskets) else []
        self.columns_read = {"rows": [*key, *filter(None, [item]), *items]}
        self.columns_passed, self.passing_outputs = {("baskets", "rows"): passed}, ("rejected",) if item else ()
        self._made = self._taken = 0

    def _key_and_item(self, stream: Stream) -> tuple[list[str], str | None]:
        params = self.params
        is_by_row = params.columns or params.ignore or params.values or stream.kind == Kind.BASKETS
        item = params.item or (None if is_by_row else guessed_item(stream))
        if params.key is not None or item is None or not (key := guessed_key(stream, item)):
            return params.key or [], params.item
        self.guesses |= {"key": listing(key), "item": item}
        self._guessed = f" by {listing(key)}, with items from {item}"
        return key, item

    def _wide(self, stream: Stream, passed: list[str], key: list[str]) -> WideBaskets:
        params, is_made = self.params, stream.kind == Kind.BASKETS and not self.params.columns
        columns = [] if is_made else choose(stream, params.columns, [*params.ignore, *key])
        return WideBaskets(stream, columns, passed, params.values, self.notes)

    @property
    def _in_use(self) -> KeyedBaskets | WideBaskets:
        return self._trial.wide if self._trial and self._trial.has_failed else self._maker

    def process(self, arrived: Batches) -> Output:
        self._taken += len(arrived["rows"])
        return self._take(self._trial.add(arrived["rows"]) if self._trial else arrived["rows"])

    def finish(self) -> Iterator[Batches]:
        yield self._take(self._trial.add(None) if self._trial else None)
        yield from map(self._numbered, self._in_use.finish())

    def close(self, ending: Ending) -> None:
        self._in_use.clear()

    def _take(self, batch: Batch | None) -> Batches:
        if batch is None:
            return {}
        if self._in_use is not self._maker:
            self.notes["item"] = f"No {listing(self._key)} has two items. {_BY_ROW}"
        keys = [batch.rows.column(name) for name in self._key if isinstance(self._in_use, KeyedBaskets)]
        rejected = {}
        if any(key.null_count for key in keys):
            lacks_key = np.any([key.is_null().to_numpy(zero_copy_only=False) for key in keys], axis=0)
            rejected["rejected"] = numbered(batch.keep(lacks_key).rows, self.rejected)
            self.rejected += int(lacks_key.sum())
            self.notes["rejected"] = "Rows without a key were rejected."
            batch = batch.keep(~lacks_key)
        return rejected | self._numbered(self._in_use.add(batch))

    def column_behind(self, column: str) -> str | None:
        """Baskets that end `within` some rows come in the order of their last rows, with the time of their first."""
        return None if self._is_by_last_row else column

    def held_from(self, output: str) -> int | None:
        return 1 + (self._made if output == "baskets" else self.rejected)

    def state_bytes(self) -> int:
        return self._in_use.nbytes + (self._trial.prefix.nbytes if self._trial else 0)

    def summary(self) -> str:
        is_waiting = self._in_use.is_waiting or (self._trial and self._trial.prefix.held)
        still_open = "; more are not yet complete" if is_waiting else ""
        guessed = self._guessed if self._in_use is self._maker else ""
        return f"made {count(self._made, 'basket')} of {count(self._taken, 'row')}{guessed}{still_open}"

    def _numbered(self, columns: list[pa.Array]) -> dict[str, Batch]:
        if not columns:
            return {}
        self._made += len(columns[0])
        return {
            "baskets": numbered(
                pa.record_batch(columns, schema=self.streams["baskets"].schema), self._made - len(columns[0])
            )
        }
