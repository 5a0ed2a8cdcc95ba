"""The chart box."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Self

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.files import Replacement, check_writable
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Box, Ending, Port, Site
from workbench.core.box.chart import Chart
from workbench.core.box.roles import ITS_TIME, AnswersOnce, NoticesRemoval, ReadsColumns, Target, Ticks, WritesFiles
from workbench.core.box.views import View
from workbench.core.rows.batch import NOT_VERTICAL
from workbench.models.chart import cells
from workbench.models.chart.choice import NO_COLOUR, choose
from workbench.models.chart.gathering import Gathering
from workbench.models.chart.params import ChartParams

_SECONDS_BETWEEN_PICTURES = 30.0


@stateful("chart")
class ChartBox(AnswersOnce, ReadsColumns, WritesFiles, Ticks, NoticesRemoval, Box[ChartParams]):
    """Draws any stream as a line, bars, a scatter, a histogram or a heat map.

    It chooses whatever is left unset to suit the columns. It takes any number of rows, in any order, in bounded memory,
    and loses no spike. With a `path`, it writes its picture when the run ends, and twice a minute for an endless or
    live source.
    """

    name = "chart"
    family = "Results"
    icon = "chart-line"
    params_model = ChartParams
    inputs = (Port("rows", "Any stream.", NOT_VERTICAL),)

    _gathering: Annotated[Gathering, Field("gathering")]
    _shown: Annotated[tuple[int, Chart] | None, UNSAVED]
    """The latest view, and the rows that it has."""
    _written: Annotated[tuple[int, float], UNSAVED]
    """The rows in the latest picture, and when it was written."""

    def __init__(self, params: ChartParams, site: Site) -> None:
        super().__init__(params, site)
        self._stream = stream = site.inputs["rows"]
        self._choice = kind, x, y, colour = choose(params, stream, site.first_rows("rows"))
        self._gathering = Gathering(self._choice, params, stream)
        self.is_whole = not stream.is_open_ended
        self._shown, self._written = None, (0, 0.0)
        chosen = {"kind": kind, "x": x or ("row" if stream.hidden_time is None else "time"), "y": ", ".join(y)}
        chosen["colour"] = colour or NO_COLOUR
        self.guesses |= {name: it for name, it in chosen.items() if it and getattr(params, name) is None}
        self.choices["colour"] = [NO_COLOUR]
        self.columns_read = {"rows": [ITS_TIME if x is None else x, *y, *([colour] if colour else [])]}
        if params.path is not None:
            self.writes = [_checked(site.path(params.path))]

    @classmethod
    def free_parameters(cls) -> set[str]:
        return {"title", "path"}

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._shown = None

    def spare(self, taken: Collection[Target]) -> None:
        for asked in self.writes:
            path, number = asked, 1
            while path.exists() or (path.resolve(), None) in taken:
                path = asked.with_stem(f"{asked.stem}_{(number := number + 1)}")
            if path != asked:
                self.writes, self.notes["spared"] = [path], f"So as not to replace {asked.name}, it writes {path.name}."

    def open(self) -> None:
        load_kernels(cells.__name__)

    def process(self, arrived: Batches) -> Batches:
        if len(batch := arrived["rows"]):
            self._gathering.add(batch.part(0))
        if lacking := self._gathering.lacking:
            why = "missing, or not above 0 on a log scale" if self.params.log_x or self.params.log_y else "missing"
            self.notes["missing"] = f"Left out {count(lacking, 'point')} with a value that is {why}."
        return {}

    def tick(self, now: float) -> None:
        rows, then = self._written
        is_due = self._gathering.rows > rows and now >= then + _SECONDS_BETWEEN_PICTURES
        if is_due and self.writes and self._stream.is_open_ended:
            self._written = (self._gathering.rows, now)
            self._write(self.writes[0])

    def close(self, ending: Ending) -> None:
        if not self.writes or ending in (Ending.FAILED, Ending.SUSPENDED):
            return
        is_partial = (ending is Ending.STOPPED or self.is_cut_short) and not self._stream.is_open_ended
        if is_partial or ending is Ending.FLAWED:
            self._write(self.writes[0].with_stem(f"{self.writes[0].stem}.partial"))
        else:
            self._write(self.writes[0])

    def _write(self, path: Path) -> None:
        from workbench.models.chart.picture import picture

        data = picture(self._chart(), path.suffix.lower().removeprefix("."))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with Replacement(path) as file:
                file.write(data)
        except OSError as error:
            raise BoxError(f"cannot write {path}: {error.strerror}", "path") from None
        self.notes["written"] = f"Wrote {path}."

    def _chart(self) -> Chart:
        if self._shown is None or self._shown[0] != self._gathering.rows:
            chart = self._gathering.chart()
            self._shown = (self._gathering.rows, replace(chart, title=self.params.title or chart.title))
        return self._shown[1]

    def state_bytes(self) -> int:
        return self._gathering.nbytes

    def views(self) -> list[View]:
        return [self._chart()]

    def summary(self) -> str:
        kind = {"heatmap": "heat map", "histogram": "histogram"}.get(self._choice.kind, f"{self._choice.kind} chart")
        return f"{kind} of {count(self._gathering.rows, 'row')}"


def _checked(path: Path) -> Path:
    if path.suffix.lower() not in (".png", ".svg"):
        raise BoxError(f'cannot tell the format of "{path.name}"; end the name in .png or .svg', "path")
    check_writable(path)
    return path
