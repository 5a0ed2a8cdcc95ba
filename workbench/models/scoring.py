"""What the evaluate box needs from each family of models."""

from collections.abc import Iterable, Sequence
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats2, Ints
from workbench.core.base.state import UNSAVED
from workbench.core.box.box import Batches
from workbench.core.box.by import ByParams
from workbench.core.box.params import LastWindow, last_window_param, param, slide_param, window_param
from workbench.core.box.views import Confusion
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import text_scalar
from workbench.core.rows.windows import AUTO, Extent, Spans, Windows
from workbench.models.classify.params import false_alarms_param, positive_param

_OF_A_CLASS = {"precision": pa.float64(), "recall": pa.float64(), "f1": pa.float64(), "rows": pa.int64()}
BY_CLASS = pa.schema(
    {"model": pa.string(), "class": pa.string()}
    | {scope + name: kind for scope in ("", "overall_") for name, kind in _OF_A_CLASS.items()}
)


class EvaluateParams(ByParams):
    window: Extent | None = window_param(
        AUTO,
        "How many recent rows each score covers: by default 1,000, or all the clustered rows of an input that ends. "
        "Itemsets use the miner's window.",
    )
    slide: Extent | None = slide_param(
        None,
        "How often to score. By default, a tenth of a window of rows for predictions, about every tenth report for "
        "itemsets (each one, just after a change), and otherwise the window.",
        null="automatic",
    )
    positive: str | int | float | bool | None = positive_param(
        "The class that precision, recall and f1 are of.", "the mean of the classes"
    )
    false_alarms: float | None = false_alarms_param("score the predictions as they are")
    by: list[str] | None = param(
        None,
        "Score each value of these columns apart.",
        null="predictions together, clusters by their keys",
        role="column",
    )
    last_window: LastWindow = last_window_param()
    target: str | None = param(
        None, "For clusters, the column with each row's true group.", null="the last text column, if any", role="column"
    )


def window_of(params: EvaluateParams) -> Extent | None:
    return 1000 if params.window == AUTO else params.window


def prediction_windows(params: EvaluateParams, stream: Stream) -> Windows:
    window = window_of(params)
    usual = window if isinstance(window, str) else max(1, (window or 10_000) // 10)
    return Windows(window, params.slide or usual, stream, ends_full=params.last_window == "full")


class Report(NamedTuple):
    """A line of `scores` for each window, which ends before record `stop`, and `classes_each` lines of `classes`."""

    scores: Batch
    stop: Ints
    classes: Batch | None = None
    classes_each: Ints = np.empty(0, np.int64)


class Standing(NamedTuple):
    """A model's scores over all its rows so far, and those of each baseline on the same rows."""

    rows: int
    scores: dict[str, float]
    baselines: dict[str, dict[str, float]]


class RareClass(NamedTuple):
    """How a classifier has done on one class, over all its rows so far. `share` is that of the rows which have it."""

    label: str
    share: float
    precision: float
    recall: float
    f1: float
    false_alarms: float


class Scorer:
    """Turns a model's results into a line of `measures` for each window, of which `charted` are shares to draw.

    Each subclass declares all its own state, its `windows` included.
    """

    subject: str
    """What its models do, for a message."""
    compared: ClassVar[str] = ""
    """The measure by which models and baselines are ranked."""
    baselines: tuple[tuple[str, str], ...] = ()
    """The name of each, and its column for that measure."""
    windows: Windows | None = None
    amounts: tuple[str, ...] = ()
    """The measures that are errors in the target's unit, and not shares."""
    reports_classes = False
    is_whole = False
    """It reports once, on all the rows of an input that ends."""
    notes: Annotated[dict[str, str], UNSAVED]
    """The box copies these into its own notes, which are saved."""

    def __init__(self, model: str, measures: Sequence[str], charted: Sequence[str], bounds: Sequence[pa.Field]) -> None:
        self.model, self._label = model, text_scalar(model)
        self.charted = tuple(charted)
        self.drawn = self.charted
        """On the box's own curves."""
        self.schema = pa.schema([("model", pa.string()), *((name, pa.float64()) for name in measures), *bounds])
        self._no_report = Report(Batch.none_of(Stream(self.schema)), np.empty(0, np.int64))
        self.class_schema = pa.schema([*BY_CLASS, *bounds])
        self.extra_inputs: dict[str, str] = {}
        self.columns_read: list[str] | None = None
        """Unless it reads all those of its results."""
        self.notes = {}

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    @property
    def held_from(self) -> int | None:
        raise NotImplementedError

    def open(self) -> None:
        """Load kernels."""

    def retune(self, stream: Stream) -> None:
        """The model's output, as it is after an edit."""

    def cuts(self, results: Batch) -> list[int]:
        """The positions before which to cut a batch, lest it complete a flood of reports at once."""
        return [part.first_position for part in list(self.windows.parts(results))[1:]] if self.windows else []

    def add(self, arrived: Batches) -> Iterable[Report]:
        """A list is one step's work. An iterator does a step's work for each report that it yields."""
        raise NotImplementedError

    def finish(self) -> Iterable[Report]:
        raise NotImplementedError

    def summary(self) -> str:
        raise NotImplementedError

    def standing(self) -> Standing | None:
        return None

    def rare_class(self) -> RareClass | None:
        return None

    def trade_off(self) -> Floats2 | None:
        """The recall and precision that each cut would have given the `rare_class`."""
        return None

    def warning(self) -> str:
        """Why its scores mean little, if they do."""
        return ""

    def latest(self) -> dict[str, float]:
        """For a model without a `standing`: the scores of its last window, if it has more than are drawn."""
        return {}

    def confusions(self) -> list[Confusion]:
        return []

    def by_class(self) -> pa.RecordBatch | None:
        return None

    def completed_at(self, report: Report, results: Batch | None) -> Ints:
        """The position of the row that completed each window, given the `results` last added, or None at the end."""
        if results is None or self.windows is None or self.windows.every:
            return report.scores.position
        return results.position[report.stop - (self.windows.seen - len(results))]

    def report(self, spans: Spans, scores: Floats2) -> Report:
        """NaN marks a score that is not defined, and is written as null."""
        if not len(spans):
            return self._no_report
        values, rows = pa.array(scores.ravel("F"), pa.float64(), from_pandas=True), len(spans)
        columns = [pa.repeat(self._label, rows), *(values.slice(at * rows, rows) for at in range(scores.shape[1]))]
        return Report(spans.report(self.schema, columns, 1), spans.stop)


def percent(share: float) -> str:
    return "not defined" if share != share else f"{share:.2%}"


def amount(number: float) -> str:
    """In about four digits."""
    return "not defined" if number != number else f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"
