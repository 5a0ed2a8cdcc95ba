"""The view of a profile: its table, with a picture, a line of facts and remarks for each column."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints
from workbench.core.box.views import Table


class Mend(NamedTuple):
    """What would put a remark right. Only the window carries one out, and only when it is asked to.

    `ignore` leaves the columns out, `missing` takes `value` in them for missing, `text` reads them as text, and
    `reset` has learners start afresh when their errors rise. One that `is_sure` could hardly be the wrong thing to do.
    """

    action: Literal["ignore", "missing", "text", "reset"]
    columns: tuple[str, ...]
    value: str = ""
    is_sure: bool = False


class Remark(NamedTuple):
    kind: Literal["identifier", "code", "constant", "marker", "total", "copy", "leak", "drift", "sorted"]
    words: str
    mend: Mend | None = None


class Portrait(NamedTuple):
    """One column. `bars` count its rows in ranges from low to high, or else by value, the commonest first.

    `labels` name the bars. Ranges leave out values that lie far from the rest, and any markers of missing ones.
    """

    column: str
    type: str
    facts: str
    bars: Ints
    labels: tuple[str, ...]
    is_ranges: bool
    relevance: float | None
    remarks: tuple[Remark, ...]

    @property
    def colour(self) -> int:
        return 0 if self.is_ranges else 2

    def shapes(self, width: float, height: float) -> list[tuple[float, float, float]]:
        """The left edge, width and height of each bar in a picture of this size. A bar with any rows can be seen."""
        step = width / max(len(self.bars), 4)
        gap, tallest = min(step / 4, 1 if self.is_ranges else 3), self.bars.max(initial=1)
        heights = (max(1.0, height * rows / tallest) if rows else 0.0 for rows in self.bars.tolist())
        return [(at * step, step - gap, each) for at, each in enumerate(heights)]

    def about_bar(self, at: int) -> str:
        return f"{self.labels[at]}: {count(int(self.bars[at]), 'row')}"


@dataclass(frozen=True)
class Profile(Table):
    """`portraits` go with the rows. `box` is the profile box, or the source that was profiled without one."""

    portraits: tuple[Portrait, ...] = ()
    box: str = ""
    target: str | None = None
