"""The filter box."""

from dataclasses import replace
from typing import Annotated, Self

from workbench.core.base.figures import count
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.roles import KeepsOrder, ReadsColumns, Sheddable
from workbench.core.sql.bad_rows import REJECTED, REJECTIONS
from workbench.core.sql.expressions import Condition, SqlBox


class FilterParams(Params):
    where: str = param("true", "A SQL condition, such as: price > 10 AND city = 'Oslo'", role="sql", live=True)


@stateful("filter")
class Filter(ReadsColumns, KeepsOrder, Sheddable, SqlBox[FilterParams]):
    """Keeps the rows for which a SQL condition is true.

    The dialect is DuckDB's. Put text in 'single quotes', and column names that have spaces in "double quotes". For
    baskets and itemsets, try `list_contains(items, 'tea')` or `len(items) > 1`. A row whose condition is null, as
    with a missing value, is dropped. One for which it fails, as a cast may, is rejected.
    """

    name = "filter"
    family = "Reshape"
    icon = "filter-outline"
    params_model = FilterParams
    inputs = (Port("rows", "Any stream."),)
    outputs = (Port("rows", "Those that pass, with the same columns."), REJECTED)
    sampled_port = "rows"
    passing_outputs = ("rows",)

    _taken: Annotated[int, Field("taken")]
    _kept: Annotated[int, Field("kept")]

    def __init__(self, params: FilterParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self._condition = Condition(params.where.strip() or "true", stream, "where")
        self.columns_read = {"rows": self._condition.columns_read}
        self._taken = self._kept = 0
        self.streams["rows"] = replace(stream, charted=())
        self.streams["rejected"] = REJECTIONS

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._condition = fresh._condition

    def process(self, arrived: Batches) -> Batches:
        batch = arrived["rows"]
        passes, rejected = self._condition.test(batch, self)
        kept = batch.keep(passes)
        self._taken += len(batch)
        self._kept += len(kept)
        return {"rows": kept, **rejected}

    def summary(self) -> str:
        return f"kept {self._kept:,} of {count(self._taken, 'row')}"
