"""The naive_bayes box, and its model as the Stream Mill Miner paper's table of counts."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from workbench.core.batch import Batch, Kind, Stream
from workbench.core.box import Batches, Output, Port, Site
from workbench.core.kernels import Ints
from workbench.core.params import slide_param, window_param
from workbench.core.views import Table, View
from workbench.core.windows import Extent, Spans, Windows, in_words
from workbench.models.classify.bayes_model import BayesModel
from workbench.models.classify.classifier import Classifier, ClassifierParams
from workbench.models.classify.examples import Encoder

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


class NaiveBayesParams(ClassifierParams):
    window: Extent | None = window_param(
        5000,
        "How many recent rows the model is built from. Smaller follows drift sooner. If it is left unset, "
        "a learn stream that is read first is used whole.",
    )
    slide: Extent = slide_param(1, "How often the model is brought up to date, and the model port reports.")


class NaiveBayes(Classifier[NaiveBayesParams]):
    """Predicts a class with Naive Bayes over a sliding window.

    Categories are counted, with Laplace smoothing, and numbers are taken as Gaussian. Missing values are passed over.
    The `model` port gives the table of counts after every slide, so raise `slide` when you wire it.
    """

    name = "naive_bayes"
    icon = "chart-bell-curve"
    params_model = NaiveBayesParams
    outputs = (*Classifier.outputs, Port("model", "A count for each column, value and label.", (Kind.ROWS,)))
    learner: BayesModel

    def __init__(self, params: NaiveBayesParams, site: Site) -> None:
        super().__init__(params, site)
        learns_whole_file = self.order.by == "port" and "window" not in params.model_fields_set
        window, learn = None if learns_whole_file else params.window, site.inputs["learn"]
        self._reports, self._windows = (Windows(window, params.slide, learn, repeats=False) for _ in range(2))
        self._schema = pa.schema([*_COUNTS, *self._reports.columns])
        self.streams["model"] = Stream(self._schema, time=self._reports.time)
        self.notes["window"] = f"The model covers {in_words(window)} of {learn.name}."

    def new_learner(self) -> BayesModel:
        return BayesModel(self.encoder, self._windows.window, self.params.slide)

    def before_learning(self, batch: Batch) -> None:
        if self._reports.seen < self.learnt:  # the model port may yet be wired
            self._reports.add(batch, is_heard=False)
        if (windows := self._windows).timeline:
            windows.add(batch, is_heard=False)
            if windows.window is not None:
                windows.check_size()
            self.learner.expect(*windows.schedule(len(batch)), tested_first="classify" not in self.site.inputs)
            self.notes |= windows.notes

    @classmethod
    def new_member(cls, encoder: Encoder) -> BayesModel:
        return BayesModel(encoder)

    def process(self, arrived: Batches) -> Output:
        if "model" in self.site.wired and "learn" in arrived:
            return self._take_and_report(self.widened(arrived))
        return super().process(arrived)

    def finish(self) -> Batches:
        self.learner.conclude()
        last = self._reports.flush()
        return self._report(last) if len(last) and "model" in self.site.wired else {}

    def held_from(self, output: str) -> int | None:
        return self._reports.held_from if output == "model" else None

    def state_bytes(self) -> int:
        return super().state_bytes() + self._reports.nbytes + self._windows.nbytes

    def views(self) -> list[View]:
        return [Table("Counts", self._counts())]

    def _take_and_report(self, wide: Batches) -> Iterator[Batches]:
        seen = self._reports.seen
        due = self._reports.add(wide["learn"])
        shown_by = due.stop + isinstance(self.params.slide, str)  # only a later row shows that a slide of time is over
        for index, part in enumerate(_cut_at(wide, shown_by - seen)):
            yield self.take(part) | (self._report(due[index]) if index < len(due) else {})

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


def _cut_at(wide: Batches, learn_rows: Ints) -> Iterator[Batches]:
    """Wide rows in parts, the first of which each end just after one of the given numbers of learn rows."""
    learn, classify, done = wide["learn"], wide.get("classify"), 0
    for stop in (*learn_rows.tolist(), len(learn)):
        part = {"learn": learn.part(done, stop)}
        if classify is not None and stop > done:
            part["classify"], classify = classify.split(int(learn.position[stop - 1]) + 1)
        done = stop
        yield part
    if classify is not None:
        yield {"classify": classify}
