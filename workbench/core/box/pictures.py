"""What every picture file shares. Matplotlib is slow to import, so import this only to use it."""

import io
import threading
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv, to_rgb
from matplotlib.figure import Figure

from workbench.core.base.figures import shortened
from workbench.core.box.axis import spell_days, time_ticks
from workbench.core.box.views import COLOURS

MUTED = "#5c6672"
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "workbench",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "legend.frameon": False,
}
USUAL_INCHES = (4.8, 3.2)
_lock = threading.Lock()


def rendered(paint: Callable[[Axes], None], format: str, inches: tuple[float, float] = USUAL_INCHES) -> bytes:
    """The bytes of a PNG or SVG file, which are the same whenever it is made. It needs no display."""
    with _lock, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        figure = Figure(figsize=inches, layout="constrained")
        paint(figure.add_subplot())
        buffer = io.BytesIO()
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(buffer, format=format, dpi=250, metadata=blank if format == "svg" else None)
    return buffer.getvalue()


def printable(text: str, most: int = 60) -> str:
    """The start of a text, without the control characters that XML cannot hold."""
    return "".join(filter(str.isprintable, shortened(text, most)))


def label_times(axes: Axes, side: str, span: tuple[float, float], ticks: int) -> None:
    """For an axis of seconds since 1970, once all is drawn. `span` has the first and the last time of the data."""
    own = getattr(axes, f"{side}axis")
    labels = time_ticks(min(own.get_view_interval()), max(own.get_view_interval()), ticks)
    own.set_ticks(list(labels), list(labels.values()))
    own.set_label_text(spell_days(*span), color=MUTED)


def group_colour(group: int) -> tuple[float, float, float]:
    """The colour of a group. Past the last, the colours come again, darker and then lighter, as in the window."""
    turn, place = divmod(group, len(COLOURS))
    hue, saturation, value = rgb_to_hsv(to_rgb(COLOURS[place])) * (1, 1, (1, 1 / 1.5, 1 / 0.7)[turn % 3])
    return tuple(hsv_to_rgb((hue, max(0, saturation - max(0, value - 1)), min(value, 1))))
