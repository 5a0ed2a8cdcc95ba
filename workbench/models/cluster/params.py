"""The parameters that clusterers share."""

from typing import Any, Literal

from workbench.core.base.errors import BoxError
from workbench.core.box.by import ByParams
from workbench.core.box.params import Params, param, slide_param
from workbench.core.rows.windows import AUTO, Extent
from workbench.models.cluster.methods.counting import DETAIL

MOST_CLUSTERS = 200
LONGEST_RADIUS = 1e140

Clusters = int | Literal["auto"]
Fit = Literal["whole", "stream"]


def columns_param() -> Any:
    return param(None, "The columns to cluster on.", null="all that are numbers", role="column")


def ignore_param() -> Any:
    return param([], "Columns to leave out.", role="column")


class ColumnsParams(Params):
    """A box declares these again, since the form shows inherited parameters last."""

    columns: list[str] | None = columns_param()
    ignore: list[str] = ignore_param()
    screen: bool = param(
        True, "Keep identifiers and stray rows from shaping the clusters. Named columns are always used.", rare=True
    )


def fit_param() -> Any:
    help = "Label every row by one model of the whole input, at its end, or each by the clusters so far."
    return param(None, help, null="whole, if the input ends")


class ClustererParams(ColumnsParams, ByParams):
    fit: Fit | None = fit_param()


def number_in(clusters: Clusters) -> int | None:
    """None if it is to be found."""
    return clusters if isinstance(clusters, int) else None


def clusters_param(*, live: bool = False) -> Any:
    return param(AUTO, "How many clusters to find.", least=1, most=MOST_CLUSTERS, live=live)


def centres_slide_param(default: int) -> Any:
    return slide_param(default, "How often the centres move, and the clusters port reports.")


def half_life_param() -> Any:
    return param(5000, "A row counts half as much after this many more.", unit="rows", least=1, null="never forget")


def scale_param() -> Any:
    return param(True, "Measure each column in its standard deviations, so that units do not matter.")


def radius_param(help: str) -> Any:
    return param(None, help, above=0, most=LONGEST_RADIUS, null="derive it from the rows")


def radius_scale_param() -> Any:
    """Read it with `is_scaled`."""
    help = "Measure each column, and the radius, in standard deviations, so that units do not matter."
    return param(None, help, null="unless radius is set")


def is_scaled(scale: bool | None, radius: float | None) -> bool:
    """Whoever gives a radius means it in the columns' own units, unless they say otherwise."""
    return radius is None if scale is None else scale


def radius_in_words(radius: float, *, scaled: bool) -> str:
    return f"radius {radius:.4g} standard deviations" if scaled else f"radius {radius:.4g}"


def window_slide_param(usual: int) -> Any:
    """Read it with `slide_within`."""
    null = f"{usual:,} rows, or the window if that is shorter or a duration"
    return slide_param(None, "How often the window is clustered, and the clusters port reports.", null)


def slide_within(window: Extent | None, slide: Extent | None, usual: int) -> Extent:
    return slide or (window if isinstance(window, str) else min(window or usual, usual))


def microclusters_param(each: int, least: int) -> Any:
    null = f"{each} a cluster, at least {least}; {DETAIL} if clusters is auto"
    return param(None, "The most microclusters to keep. More give finer detail.", least=10, most=10_000, null=null)


def check_microclusters(microclusters: int | None, clusters: int | None) -> None:
    if microclusters and clusters and microclusters < 2 * clusters:
        cure = f"raise microclusters to at least {2 * clusters}"
        raise BoxError(f"{microclusters} microclusters are too few for {clusters} clusters; {cure}", "microclusters")
