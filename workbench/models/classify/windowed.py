"""A learner box whose model is of a window of rows or of time."""

from typing import Annotated, Any, TypeVar

import numpy as np

from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Site
from workbench.core.box.params import window_param
from workbench.core.rows.batch import Batch
from workbench.core.rows.windows import Extent, Windows, in_words
from workbench.models.classify.learner import WindowedLearner
from workbench.models.classify.params import PredictorParams
from workbench.models.classify.predictor import Predictor
from workbench.models.classify.slotted.method import RowExtent


def model_window(default: int) -> Any:
    return window_param(
        default,
        "How many recent rows the model is built from. Smaller follows drift sooner. If it is left unset, "
        "a learn stream that is read first is used whole.",
    )


class WindowedParams(PredictorParams):
    window: Extent | None
    slide: Extent


P = TypeVar("P", bound=WindowedParams)


@stateful("windowed learner box")
class Windowed(Predictor[P]):
    learner: WindowedLearner
    _windows: Annotated[Windows, Field("windows")]
    """It is given rows only if the window or the slide is a time."""
    _slides: Annotated[int, Field("slides")]

    def __init__(self, params: P, site: Site, *, is_numeric: bool = False) -> None:
        super().__init__(params, site, is_numeric=is_numeric)
        learns_whole_file = self.order.by == "port" and "window" not in params.model_fields_set
        self.window, learn = None if learns_whole_file else params.window, site.inputs["learn"]
        self._windows = Windows(self.window, params.slide, learn, repeats=False)
        self.notes["window"] = f"The model covers {in_words(self.window)} of {learn.name}."
        if params.save and self.window is not None and not learn.is_open_ended:
            self.notes["window"] += " To save a model of them all, set window to null."
        self._slides = 0

    @after_restore
    def _check_windows(self) -> None:
        insist(self._windows.seen == (self.learner.seen if self._windows.timeline else 0), "windows")
        insist(self.learner.seen == self.learnt - self._forgotten, "learnt")

    def row_extent(self) -> RowExtent:
        """In rows. A learn stream that is read first is learnt to its end, whatever the slide."""
        return RowExtent(int(self.window or 0), 1 if self.order.by == "port" else int(self.params.slide))

    def restart(self, row: int) -> None:
        super().restart(row)
        self._windows = Windows(self.window, self.params.slide, self.site.inputs["learn"], repeats=False)

    def before_learning(self, batch: Batch) -> None:
        if (windows := self._windows).timeline:
            windows.add(batch, is_heard=False)
            if windows.window is not None:
                windows.check_size()
            firsts, ready = windows.schedule(len(batch))
            self.learner.expect(firsts, ready, tested_first=self.is_tested_first)
            self._slides += int(np.count_nonzero(np.diff(ready)))
            self.notes |= windows.notes

    def state_bytes(self) -> int:
        return super().state_bytes() + self._windows.nbytes

    def rows_in_model(self) -> int:
        if isinstance(self.window, str):
            return self._windows.seen - self._windows.oldest
        return min(super().rows_in_model(), self.window or self.learnt)

    def rows_covered(self) -> int:
        """At a guess, for the next batch."""
        return self.window if isinstance(self.window, int) else self.learnt - self._windows.oldest + 1000

    def rows_a_slide(self) -> int:
        return self.params.slide if isinstance(self.params.slide, int) else 1 + self.learnt // (1 + self._slides)
