"""The naive_bayes box, and its model as the Stream Mill Miner paper's table of counts."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.keyed import NO_POSITIONS
from workbench.core.box.params import param, slide_param
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.windows import Extent, Spans, Windows
from workbench.models.classify.bayes_learner import BayesLearner
from workbench.models.classify.classifier_box import ClassifierBox
from workbench.models.classify.examples import Encoder
from workbench.models.classify.lessons import Lesson
from workbench.models.classify.slotted.bayes import SlotBayes
from workbench.models.classify.windowed import Windowed, WindowedParams, model_window

_COUNTS = pa.schema(
    {
        "col": pa.int32(),
        "name": pa.string(),
        "val": pa.string(),
        "label": pa.string(),
        "count": pa.int64(),
        "mean": pa.float64(),
        "deviation": pa.float64(),
    }
)
_MODEL = Port("model", "A count for each column, value and label.", (Kind.ROWS,))


class NaiveBayesParams(WindowedParams):
    window: Extent | None = model_window(5000)
    slide: Extent = slide_param(1, "How often the model is brought up to date, and the model port reports.")
    textbook: bool = param(False, "Take every column of numbers as Gaussian, however badly that fits.", rare=True)


@stateful("naive bayes box")
class NaiveBayes(Windowed[NaiveBayesParams], ClassifierBox[NaiveBayesParams]):
    """Predicts a class with Naive Bayes over a sliding window.

    Categories are counted, with Laplace smoothing. Each column of numbers is taken as Gaussian or counted in bins,
    whichever tells the classes better. Missing values are passed over. The `model` port gives the table of counts
    after every slide, so raise `slide` when you wire it.
    """

    name = "naive_bayes"
    icon = "chart-bell-curve"
    params_model = NaiveBayesParams
    outputs = (ClassifierBox.outputs[0], _MODEL, *ClassifierBox.outputs[1:])
    learner: BayesLearner
    _reports: Annotated[Windows, Field("reports")]

    def __init__(self, params: NaiveBayesParams, site: Site) -> None:
        super().__init__(params, site)
        self._reports = Windows(self.window, params.slide, site.inputs["learn"], repeats=False)
        self._schema = pa.schema([*_COUNTS, *self._reports.columns])
        self.streams["model"] = Stream(self._schema, time=self._reports.time)

    @after_restore
    def _check_reports(self) -> None:
        insist(self._reports.seen == self.learnt, "reports")

    def new_learner(self) -> BayesLearner:
        return BayesLearner(self.encoder, self.window, self.params.slide, has_bins=not self.params.textbook)

    def new_slot_learner(self) -> SlotBayes | None:
        has_bins = not self.params.textbook
        return None if self.is_reporting() else SlotBayes(self.encoder, self.row_extent(), has_bins=has_bins)

    @classmethod
    def new_member(cls, encoder: Encoder, params: NaiveBayesParams, seed: int, *, is_for_block: bool) -> BayesLearner:
        extents = (None, 1) if is_for_block else (params.window, params.slide)
        return BayesLearner(encoder, *extents, has_bins=not params.textbook)

    def before_learning(self, batch: Batch) -> None:
        if self._reports.seen < self.learnt:  # the model port may yet be wired
            self._reports.add(batch, is_heard=False)
        super().before_learning(batch)

    def finish(self) -> Iterator[Batches]:
        yield from super().finish()
        if len(last := self._reports.flush()) and self.is_reporting():
            yield self._report(last)

    def held_from(self, output: str) -> int | None:
        held = self._reports.held_from if output == "model" else None
        return super().held_from(output) if held is None else held

    def state_bytes(self) -> int:
        return super().state_bytes() + self._reports.nbytes

    def views(self) -> list[View]:
        return [Table("Counts", self._counts())]

    def releases(self, arrived: Batches) -> Ints:
        if not self.is_reporting() or (learn := arrived.get("learn")) is None:
            return NO_POSITIONS
        return learn.position if self.params.delay and self._reports.timeline else self._reports.turning_points(learn)

    def is_reporting(self) -> bool:
        return "model" in self.site.wired

    def take_and_report(self, lesson: Lesson) -> Iterator[Batches]:
        seen = self._reports.seen
        due = self._reports.add(lesson.learn)
        shown_by = due.stop + isinstance(self.params.slide, str)  # only a later row shows that a slide of time is over
        for index, rows in enumerate(np.diff(shown_by, prepend=seen).tolist()):
            part, lesson = lesson.split(rows, with_next=False)
            yield self.take(part) | self._report(due[index])
        yield self.take(lesson)

    def _report(self, span: Spans) -> Batches:
        counts = self._counts()
        counts = counts.set_column(4, "count", pa.array(span.scaled(counts.column("count").to_numpy())))
        return {"model": span.report(self._schema, counts.columns, counts.num_rows)}

    def _counts(self) -> pa.RecordBatch:
        """By column, then category and label in order of first appearance. A number has a mean and a deviation."""
        encoder, counts = self.encoder, self.learner.counts
        place = {name: index for index, name in enumerate(encoder.columns)}
        value, value_label = np.nonzero(counts.with_value.T)
        number, number_label = np.nonzero(counts.n.T)
        cell = (number_label, number)
        owners = np.array([place[name] for name in (*encoder.number_columns, *encoder.categories.columns)], np.int32)
        column = owners[np.append(number, len(encoder.number_columns) + value)]
        blank = pa.nulls(len(value), pa.float64())
        columns = [
            column + 1,
            pa.array(encoder.columns, pa.string()).take(column),
            encoder.categories.decode(np.append(np.full(len(number), -1), value).astype(np.int32)),
            encoder.classes.decode(np.append(number_label, value_label).astype(np.int32)),
            np.append(counts.n[cell], counts.with_value[value_label, value]).astype(np.int64),
            pa.concat_arrays([pa.array(counts.mean[cell]), blank]),
            pa.concat_arrays([pa.array(np.sqrt(counts.squares[cell] / counts.n[cell])), blank]),
        ]
        return pa.record_batch(columns, schema=_COUNTS).take(np.argsort(column, kind="stable"))
