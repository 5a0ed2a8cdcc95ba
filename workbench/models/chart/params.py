"""The chart box's parameters."""

from typing import Literal

from workbench.core.box.chart import ChartKind
from workbench.core.box.params import Params, param


class ChartParams(Params):
    kind: ChartKind | None = param(None, "What to draw.", null="what suits the columns")
    x: str | None = param(None, "The column along the bottom, or that names the bars.", null="a guess", role="column")
    y: list[str] | None = param(None, "The columns to draw. With none, bars count rows.", null="a guess", role="column")
    colour: str | None = param(
        None,
        'A colour for each value of this column, or "none". In a heat map, the numbers to shade by.',
        null="a guess",
        role="column",
    )
    title: str | None = param(None, "The heading of the picture.", null="what is drawn", live=True)
    measure: Literal["sum", "mean"] | None = param(
        None, "What to show of the rows in a bar or a tile, or at one x of a line.", null="what suits the kind"
    )
    log_x: bool = param(False, "Give x a log scale.", rare=True)
    log_y: bool = param(False, "Give y a log scale.", rare=True)
    path: str | None = param(None, "A PNG or SVG file to write.", null="no file", role="output file", holds="picture")
