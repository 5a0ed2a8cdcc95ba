"""A network of rules, as a picture."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import ConnectionStyle, FancyArrowPatch
from matplotlib.path import Path

from workbench.core.base.kernels import Floats
from workbench.core.box.network import Network, short_name
from workbench.core.box.pictures import printable
from workbench.core.box.views import RulePlot

INCHES = (7.2, 4.6)

_FRAME = {"boxstyle": "round,pad=0.6", "facecolor": "white", "edgecolor": "black", "linewidth": 0.8}


class _Through(ConnectionStyle.Arc3):
    """A curve with a given control point. Only an arrow that has a connection style stops at a frame."""

    def __init__(self, control: Floats, axes: Axes) -> None:
        super().__init__()
        self._control, self._axes = control, axes

    def connect(self, posA: Any, posB: Any) -> Path:
        return Path(
            [posA, self._axes.transData.transform(self._control), posB], [Path.MOVETO, Path.CURVE3, Path.CURVE3]
        )


def paint_network(view: Network, axes: Axes) -> None:
    ring, plot = view.ring, RulePlot("", view.ring.rules)
    frames = [
        axes.text(x, y, printable(short_name(item)), ha="center", va="center", weight="bold", bbox=_FRAME, zorder=4)
        for item, (x, y) in zip(ring.items, ring.places[: ring.hubs].tolist(), strict=False)
    ]
    for link, shade in zip(reversed(ring.links), reversed(plot.shades()), strict=True):
        for curve in link.tails:
            axes.plot(*curve.T, color=shade, linewidth=link.width, solid_capstyle="butt", zorder=1)
        for end, curve in zip(link.ends, link.heads, strict=True):
            bend = 2 * curve[len(curve) // 2] - (curve[0] + curve[-1]) / 2
            arrow = FancyArrowPatch(
                tuple(curve[0]), tuple(curve[-1]), arrowstyle="-|>", connectionstyle=_Through(bend, axes), shrinkA=0
            )
            arrow.set(mutation_scale=7 + 2 * link.width, zorder=1)
            arrow.set(color=shade, linewidth=link.width, capstyle="butt", joinstyle="miter")
            if end < ring.hubs and (frame := frames[end].get_bbox_patch()):
                arrow.set_patchB(frame)
            axes.add_patch(arrow)
        if link.is_joint:
            across, up = link.heads[0][0]
            axes.scatter(across, up, s=(2 * link.width + 2) ** 2, color=shade, linewidths=0, zorder=2)
    axes.scatter(ring.places[ring.hubs :, 0], ring.places[ring.hubs :, 1], s=14, color="black", zorder=3)
    for item, (x, y) in zip(ring.items[ring.hubs :], ring.places[ring.hubs :].tolist(), strict=True):
        axes.annotate(
            printable(short_name(item)),
            (x, y),
            xytext=(6 * np.sign(x), 0),
            textcoords="offset points",
            horizontalalignment="left" if x > 0 else "right",
            verticalalignment="center",
            fontweight="bold" if item in view.asked else "normal",
        )
    axes.set(xlim=(-1.05, 1.05), ylim=(-1.02, 1.02))
    axes.set_axis_off()
    axes.set_title(printable(view.caption, 80))
    if bands := plot.bands():
        key = [Line2D([], [], color=shade, linewidth=3, label=f"lift {label}") for label, shade, _ in bands]
        title = "Arrows lead from a rule's left side to its right. Thicker is surer."
        axes.figure.legend(handles=key, loc="outside lower left", ncols=len(key), title=title, alignment="left")
    if isinstance(axes.figure, Figure):  # a frame learns its size only when it is drawn, which is after the arrows
        axes.figure.draw_without_rendering()
