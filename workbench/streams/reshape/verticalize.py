"""The verticalize box, from section II of the Stream Mill Miner paper."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.box.box import Batches, Box, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.roles import ReadsColumns, Sheddable
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import choose, choose_target, followed_by
from workbench.core.rows.timeline import time_column, time_type, with_hidden_time
from workbench.core.rows.vertical import VERTICAL_SCHEMA, Verticalized


class VerticalizeParams(Params):
    target: str | None = param(None, "The column that becomes each tuple's label.", null="the last", role="column")
    columns: list[str] | None = param(None, "The columns to turn into tuples.", null="all", role="column")
    ignore: list[str] = param([], "Columns to leave out.", role="column")
    all: bool = param(False, 'Add a last column whose value is always "All", so that counting it counts the labels.')


class Verticalize(ReadsColumns, Sheddable, Box[VerticalizeParams]):
    """Turns each row into one tuple for each of its values.

    A tuple has `row`, `col` (from 1), `name`, `val` (a category), `num` (a number) and `label`. A missing value has
    neither `val` nor `num`. A basket gives a tuple for each item, with `col` counting its items.
    """

    name = "verticalize"
    family = "Reshape"
    icon = "table-pivot"
    params_model = VerticalizeParams
    inputs = (Port("rows", "A table or baskets.", (Kind.ROWS, Kind.BASKETS, Kind.CLUSTERS)),)
    outputs = (Port("tuples", "One for each value.", (Kind.VERTICAL,)),)
    sampled_port = "rows"

    def __init__(self, params: VerticalizeParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self._form: Verticalized | None = None
        self._all = followed_by(list(stream.schema), [pa.field("All", pa.string())]).field(-1)
        self.columns_read = {"rows": ["items"]}
        if stream.kind is not Kind.BASKETS:
            target = choose_target(stream, params.target, params.ignore)
            columns = [
                stream.schema.field(name) for name in choose(stream, params.columns, params.ignore, target, dates=True)
            ]
            self._form = Verticalized((*columns, *([self._all] if params.all else [])), stream.schema.field(target))
            self.columns_read = {"rows": [*(column.name for column in columns), target]}
        self._time = time_column(stream)
        self.streams["tuples"] = Stream(VERTICAL_SCHEMA, Kind.VERTICAL, self._form, hidden_time=time_type(stream))

    def process(self, arrived: Batches) -> Batches:
        batch = with_hidden_time(arrived["rows"], self._time)
        if self._form is None:
            return {"tuples": _item_tuples(batch, self.params.all)}
        if self.params.all:
            batch = batch.derived(batch.rows.append_column(self._all, pa.repeat("All", len(batch))))
        return {"tuples": self._form.to_vertical(batch)}


def _item_tuples(batch: Batch, with_all: bool) -> Batch:
    baskets = batch.rows.column("items")
    items = baskets.flatten()
    lengths = pc.list_value_length(baskets).fill_null(0).to_numpy()
    basket = np.repeat(np.arange(len(batch)), lengths + with_all)
    place = np.arange(len(basket)) - np.searchsorted(basket, basket)
    is_all = place == lengths[basket]
    value_at = np.where(is_all, len(items), np.cumsum(~is_all) - 1)
    columns = [
        batch.position[basket],
        (place + 1).astype(np.int32),
        pc.if_else(is_all, "All", "items"),
        pa.concat_arrays([items, pa.array(["All"])]).take(value_at),
        pa.nulls(len(basket), pa.float64()),
        pa.nulls(len(basket), pa.string()),
    ]
    return batch.derived(pa.record_batch(columns, schema=VERTICAL_SCHEMA), basket)
