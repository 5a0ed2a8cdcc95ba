"""What all generators share."""

from typing import Annotated, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base import figures
from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import Field, after_restore, stateful
from workbench.core.box.box import Batches, Site
from workbench.core.box.pacing import PacedParams, check_pace
from workbench.core.box.params import param, seed_param
from workbench.core.box.source import Source
from workbench.core.rows import draws
from workbench.core.rows.batch import Batch
from workbench.streams.conventions import digest

VALUES_AT_ONCE = 2_000_000
"""About the most that a generator works out for one batch."""


class GeneratorParams(PacedParams):
    rows: int | None = param(100_000, "How many rows to make.", least=0, null="until stopped")
    seed: int = seed_param()


P = TypeVar("P", bound=GeneratorParams)


@stateful("generator")
class Generator(Source[P]):
    """A subclass describes its one output and implements `make`."""

    family = "Sources"

    _made: Annotated[int, Field("made")]

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        check_pace(params)
        self.endless = params.rows is None and params.seconds is None
        self._made = 0

    def open(self) -> None:
        load_kernels(draws.__name__, type(self).__module__)

    @classmethod
    def free_parameters(cls) -> set[str]:
        return super().free_parameters() | {"rows"}

    @after_restore
    def _check_rows(self) -> None:
        if self.params.rows is not None and self._made > self.params.rows:
            raise BoxError(f"rows is {self.params.rows:,}, and it had made {self._made:,}", "rows")

    def make(self, first: int, count: int) -> list[pa.Array]:
        """The columns of `count` rows, counted from 0."""
        raise NotImplementedError

    def beginning(self) -> list[str]:
        return [digest(self.name, self.params.model_dump(exclude={"rows", *PacedParams.model_fields}))]

    def most_rows(self) -> int:
        return VALUES_AT_ONCE // max(32, len(self.streams[self.outputs[0].name].schema))

    @property
    def is_spent(self) -> bool:
        return self._made == self.params.rows

    def progress(self) -> float | None:
        return self._made / self.params.rows if self.params.rows else None

    def read(self, limit: int) -> Batches | None:
        first, total = self._made, self.params.rows
        count = min(limit, max(1, self.most_rows()), limit if total is None else total - first)
        if not count:
            return None
        self._made += count
        port = self.outputs[0].name
        rows = pa.record_batch(self.make(first, count), schema=self.streams[port].schema)
        return {port: Batch(rows, np.arange(first + 1, first + count + 1))}

    def summary(self) -> str:
        return f"made {figures.count(self._made, 'row')}"


def names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(1, count + 1)]
