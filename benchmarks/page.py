"""The tables and the plot of docs/performance.md. Each table stands between two comments that name it."""

import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from workbench.core.box.views import COLOURS

Lines = list[list[str]]

_BEHIND_LABEL = {"facecolor": "white", "edgecolor": "none", "pad": 0}


def row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def update(page: Path, name: str, head: Sequence[str], lines: Lines, *, is_whole: bool) -> Lines:
    """Unless it `is_whole`, lines that were not measured again stay. Two cells tell a line. Returns them all."""
    before, opening, table, closing, rest = re.split(f"(<!-- /?{name} -->)", page.read_text(encoding="utf-8"))
    old = [] if is_whole else [line[2:-2].split(" | ") for line in table.strip().splitlines()[2:]]
    lines = lines if is_whole else list({tuple(cells[:2]): cells for cells in (*old, *lines)}.values())
    table = "\n".join(["", row(head), "|---" * len(head) + "|", *map(row, lines), "", ""])
    page.write_text(before + opening + table + closing + rest, encoding="utf-8")
    return lines


def plot(races: Lines, picture: Path) -> None:
    """How many times better than the peer, in each of three ways. A bar to the left of 1 is a loss."""
    figure = Figure(figsize=(9, 0.9 + 0.24 * len(races)), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True, width_ratios=(2, 1.2, 1))
    names = [f"{re.sub(', [0-9,]+ rows', '', line[0])} / {line[1]}" for line in races]
    ratios = {
        "Times the rate (| is the aim)": [_numbers(line[2])[0] for line in races],
        "Times as soon done": [theirs / ours for ours, theirs in (_numbers(line[5]) for line in races)],
        "Times less memory": [theirs / ours for ours, theirs in (_numbers(line[6]) for line in races)],
    }
    for axes, (title, values) in zip(panels, ratios.items(), strict=True):
        colours = [COLOURS[0] if value >= 1 else COLOURS[5] for value in values]
        bars = axes.barh(names, [value - 1 for value in values], left=1, color=colours)
        axes.bar_label(bars, [f"{value:.1f}" for value in values], padding=2, fontsize=8, bbox=_BEHIND_LABEL)
        axes.axvline(1, color="black", linewidth=0.6)
        axes.set(xscale="log", xlim=(max(0.01, min(*values, 1) / 3), 3 * max(*values, 1)))
        axes.set_title(title, fontsize=10)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.tick_params(labelsize=8)
    aims = [(_numbers(line[3])[0], name) for line, name in zip(races, names, strict=True) if line[3]]
    if aims:
        panels[0].plot(*zip(*aims, strict=True), "|", color="black", markersize=16, zorder=1)
        panels[0].set_xlim(right=max(panels[0].get_xlim()[1], 1.5 * max(aims)[0]))
    panels[0].invert_yaxis()
    figure.savefig(picture, dpi=90)


def _numbers(cell: str) -> list[float]:
    return [float(number.replace(",", "")) for number in re.findall(r"[0-9][0-9,.]*", cell)]
