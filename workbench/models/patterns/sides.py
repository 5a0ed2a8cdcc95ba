"""The two sides of a contrast: their names, and how one stream is split into them."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Site
from workbench.core.rows.columns import as_share, as_text, require, text_scalar

PORTS = ("left", "right")
MORE_IN = pa.field("more_in", pa.string())


@stateful("contrast sides")
class Sides:
    """`streams` has the stream of each side, by its port. With a column to `split` by, both are the left input."""

    _met: Annotated[list[str], Field("met")]
    """If no sides are given: the values of that column, in the order in which they came."""

    def __init__(self, split: str | None, sides: Sequence[str], site: Site) -> None:
        if split is None and "right" not in site.inputs:
            raise BoxError("wire baskets to right, or set split to a column that tells two sides apart", "split")
        if split is not None and "right" in site.inputs:
            raise BoxError("split is for one stream; unset it, or unwire right", "split")
        if len(set(sides)) != len(sides) or len(sides) > 2 or (len(sides) == 1 and split is None):
            raise BoxError(
                f"sides needs {'two values that differ, or one' if split else 'two names that differ'}", "sides"
            )
        self.streams = {port: site.inputs.get(port, site.inputs["left"]) for port in PORTS}
        if split is not None:
            require(self.streams["left"], [split], "split")
            if pa.types.is_list(self.streams["left"].schema.field(split).type):
                raise BoxError(f'column "{split}" has lists, which cannot tell two sides apart', "split")
        self._split, self._given = split, list(sides) if sides or split else _names_of_inputs(site)
        self._met, self.has_left_out = [], False

    @after_restore
    def _check(self) -> None:
        insist(len(set(self._met)) == len(self._met) <= 2, "met")

    @property
    def names(self) -> list[str]:
        values = self._given or self._met or ["left"]
        return values if len(values) == 2 else [values[0], f"not {values[0]}"]

    def of(self, arrived: Batches) -> Batches:
        """The baskets of each side."""
        if self._split is None:
            return arrived
        batch = arrived["left"].part(0)
        values = as_text(batch.rows.column(self._split))
        if not self._given:
            self._meet(values)
        left, right = (np.asarray(pc.equal(values, text_scalar(it)).fill_null(False)) for it in self.names)
        if len(self._given) == 1:
            right = ~left & np.asarray(values.is_valid())
        self.has_left_out |= not (left | right).all()
        return {port: batch.keep(mask) for port, mask in zip(PORTS, (left, right), strict=True)}

    def _meet(self, values: pa.Array) -> None:
        met = list(dict.fromkeys([*self._met, *values.drop_null().unique()[:3].to_pylist()]))
        if len(met) > 2:
            raise BoxError(
                f'"{self._split}" has more than two values, such as {listing(met[:3])}; '
                "set sides to two of them, or to one to compare with the rest",
                "sides",
            )
        self._met = met

    def more_in(self, differences: pa.Array) -> pa.Array:
        return pa.array(self.names, pa.string()).take((np.asarray(differences) < 0).astype(np.int64))

    def named(self, contrasts: pa.RecordBatch) -> pa.RecordBatch:
        """A report as the analyst reads it. An estimate has no counts."""
        left, right = self.names
        names = {"support_left": f"in {left}", "support_right": f"in {right}"}
        names |= {"count_left": f"count in {left}", "count_right": f"count in {right}"}
        shares = ("support_left", "support_right", "difference")
        fields = [
            (as_share(it) if it.name in shares else it).with_name(names.get(it.name, it.name))
            for it in contrasts.schema
        ]
        rows = pa.record_batch(contrasts.columns, schema=pa.schema(fields))
        return rows.add_column(1, "more in", self.more_in(contrasts.column("difference")))


def _names_of_inputs(site: Site) -> list[str]:
    """Those of their sources, or of their streams, if they differ."""
    choices = ([site.sources[port] for port in PORTS], [site.inputs[port].name for port in PORTS], list(PORTS))
    return next(names for names in choices if names[0] != names[1])
