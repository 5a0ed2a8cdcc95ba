"""The profile box."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Box, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.profiles import Profile
from workbench.core.box.roles import AnswersOnce
from workbench.core.box.views import View
from workbench.core.rows.batch import NOT_VERTICAL, Batch, Stream
from workbench.core.rows.columns import choose_target
from workbench.models.profile.remarks import Review
from workbench.models.profile.report import profile_of, schema_for, size_in_words, stated_error
from workbench.models.profile.sketch import USUAL_SIZE, Sketch

_FIRST_REPORT = 100
_GROWTH = 0.1
"""A review takes far longer than a batch, so the view is made again only when the rows have grown by this share."""


class ProfileParams(Params):
    target: str | None = param(None, "Ranks the other columns by their relevance to this.", null="none", role="column")
    slide: int | None = param(
        None,
        "How often to report on all the rows so far.",
        unit="rows",
        least=1,
        most=10**15,
        null="at the end, and on a feed whenever the rows have doubled",
        rare=True,
    )
    sample: int = param(
        USUAL_SIZE,
        "The most rows to keep, and the most different values of a column to count exactly.",
        least=100,
        most=1_000_000,
        rare=True,
    )


@stateful("profile")
class ProfileColumns(AnswersOnce, Box[ProfileParams]):
    """Describes each column, and points out what would mislead a model.

    It makes one pass, in bounded memory. `relevance` is the share of the `target`'s variation that a column explains by
    itself, from 0 to 1. `remarks` name identifiers, copies of the target, numbers that mean missing, totals and drift.
    The figures are exact, unless a column has more different values than `sample`; a note then states their error.
    """

    name = "profile"
    family = "Results"
    icon = "table-search"
    params_model = ProfileParams
    inputs = (Port("rows", "Any table, or baskets.", NOT_VERTICAL),)
    outputs = (
        Port(
            "columns", "column, type, rows, missing, distinct, min, median, mean, max, commonest, relevance, remarks."
        ),
    )

    _sketch: Annotated[Sketch, Field("sketch")]
    _position: Annotated[int, Field("position")]
    _shown: Annotated[tuple[int, Profile] | None, UNSAVED]
    """The latest profile, and the number of rows that it covers."""

    def __init__(self, params: ProfileParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        if params.target is not None:
            choose_target(stream, params.target, ())
        self.is_whole = params.slide is None and not stream.is_open_ended
        self.streams["columns"] = Stream(schema_for(stream.schema))
        self._sketch, self._position, self._shown = Sketch(stream.schema, params.sample), 0, None

    def open(self) -> None:
        self._sketch.load()

    def process(self, arrived: Batches) -> Iterator[Batches]:
        batch, sketch = arrived["rows"], self._sketch
        while len(batch):
            room = len(batch) if self.is_whole else self._report_after(sketch.rows) - sketch.rows
            now, batch = batch.part(0, room), batch.part(room)
            sketch.add(now.rows)
            self._position = int(now.position[-1])
            if error := stated_error(sketch):
                self.notes["error"] = error
            if self._is_at_report():
                yield self._report()

    def finish(self) -> Batches:
        return self._report() if self._sketch.rows and not self._is_at_report() else {}

    def held_from(self, output: str) -> int | None:
        return self._position

    def state_bytes(self) -> int:
        return self._sketch.nbytes

    def views(self) -> list[View]:
        return [self._profile(_GROWTH)] if self._sketch.rows else []

    def summary(self) -> str:
        return size_in_words(self._sketch)

    def _report_after(self, rows: int) -> int:
        if slide := self.params.slide:
            return (rows // slide + 1) * slide
        return _FIRST_REPORT << (rows // _FIRST_REPORT).bit_length()

    def _is_at_report(self) -> bool:
        return not self.is_whole and self._report_after(self._sketch.rows - 1) == self._sketch.rows

    def _profile(self, growth: float) -> Profile:
        sketch = self._sketch
        if self._shown is None or sketch.rows > (1 + growth) * self._shown[0]:
            self._shown = sketch.rows, profile_of(sketch, Review(sketch, self.params.target), self.site.name)
        return self._shown[1]

    def _report(self) -> Batches:
        rows = self._profile(0).table().combine_chunks().to_batches()[0]
        return {"columns": Batch(rows, np.full(len(rows), self._position))}
