"""What every method that follows series is given, and what it must do."""

from typing import Annotated, Any, NamedTuple

from workbench.core.base.kernels import Floats, Ints, load_kernels
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.slots import rearranged
from workbench.models.series.grid import PERIOD, SHORTER, Grids, no_grids


class Readings(NamedTuple):
    """A line for each watched column of each row. A series is one column of one key."""

    series: Ints
    values: Floats
    """NaN is passed over."""
    times: Floats
    """Seconds on the wall clock or, without times, the number of the row among those of its key."""
    rows: Floats
    instants: Floats
    """As the row's time is written: microseconds since 1970."""
    is_timed: bool

    @property
    def x(self) -> Floats:
        """Where each is drawn."""
        return self.times if self.is_timed else self.rows


@stateful("series method")
class SeriesMethod:
    """Its arrays have a line for each series, which is all 0 until the first value. It starts with room for one."""

    grids: Annotated[Grids, Field("grids")]
    own: Any
    """A subclass declares this as a record of its own arrays."""

    def __init__(self, cells: int = 2048) -> None:
        self.grids = no_grids(cells)

    @property
    def nbytes(self) -> int:
        return total_bytes(*self.grids, *self.own)

    def load(self) -> None:
        load_kernels(type(self).__module__)

    def rearrange(self, kept: Ints, room: int) -> None:
        records: tuple[Any, Any] = (self.grids, self.own)
        self.grids, self.own = (type(it)(*(rearranged(array, kept, room) for array in it)) for it in records)

    def cycles(self, series: int) -> list[float]:
        """The periods that are held now, in the unit of the times."""
        return [it for it in self.grids.clocks[series, [SHORTER, PERIOD]].tolist() if it]
