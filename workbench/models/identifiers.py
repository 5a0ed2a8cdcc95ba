"""Noticing columns that name rows, and so teach a model nothing that carries over."""

import re
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.figures import listing
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows.columns import as_text, is_number, is_time

_ENOUGH, _FEWEST = 500, 12
_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|key|uuid|index|no|nr|number)\W*$)|[a-z]I[dD]$")


@stateful("identifiers")
class Identifiers:
    """Judges some columns by their first rows, and then lets go of those."""

    _rows: Annotated[pa.RecordBatch | None, Field("rows", schema=lambda self: self._schema)]
    _is_done: Annotated[bool, Field("is_done")]

    def __init__(self, columns: Iterable[pa.Field]) -> None:
        self._schema = pa.schema(columns)
        self._columns = self._schema.names
        self._rows = None
        self._is_done = not self._columns

    @after_restore
    def _check(self) -> None:
        insist(self._rows is None or len(self._rows) < _ENOUGH, "rows")

    def watch(self, rows: pa.RecordBatch) -> dict[str, str]:
        """For a box's notes."""
        if self._is_done or not len(rows):
            return {}
        earlier = [] if self._rows is None else [self._rows]
        self._rows = pa.concat_batches([*earlier, rows[: _ENOUGH - sum(map(len, earlier))].select(self._columns)])
        return self.verdict() if len(self._rows) == _ENOUGH else {}

    def verdict(self) -> dict[str, str]:
        rows, self._rows, self._is_done = self._rows, None, True
        found = [] if rows is None else [name for name in self._columns if identifies(name, rows.column(name))]
        return {"identifiers": f"Seem to identify rows, so consider ignore: {listing(found)}."} if found else {}


def identifies(name: str, values: pa.Array) -> bool:
    """Hardly any value comes twice; and it is text, or whole numbers that count up or have a telling name."""
    values = values.drop_null()
    if is_time(values.type) or len(values) < _FEWEST or len(pc.unique(as_text(values))) < 0.98 * len(values):
        return False
    if not is_number(values.type):
        return True
    numbers = values.to_numpy().astype(np.float64)
    return bool((numbers == np.rint(numbers)).all() and ((np.diff(numbers) > 0).all() or _NAME.search(name)))
