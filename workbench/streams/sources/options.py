"""The parameters of every source that may be live."""

from workbench.core.box.params import param
from workbench.streams.reading.options import Options


class LiveOptions(Options):
    arrival: str | None = param(
        None, "Adds a column of this name with the time that each live row arrived.", null="no such column", rare=True
    )
    clock: bool = param(
        True, "Live rows without dates go by their arrival, and windows of time close while no rows come.", rare=True
    )
    distinct: list[str] = param(
        [], "Drop a live row that has the same values in these columns as a recent one.", role="column", rare=True
    )
