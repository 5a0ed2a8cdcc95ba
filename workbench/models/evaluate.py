"""The evaluate box."""

from collections.abc import Callable, Iterable
from typing import Self

from workbench.core.batch import Batch, Kind, Stream
from workbench.core.box import Batches, Box, Order, Output, Port, Site
from workbench.core.views import Curves, Line, Series, View
from workbench.core.windows import Windows
from workbench.models.classify.scores import PredictionScorer
from workbench.models.cluster.scores import ClusterScorer
from workbench.models.patterns.scores import ItemsetScorer
from workbench.models.scoring import EvaluateParams, Scorer

_SCORERS: dict[Kind, Callable[[EvaluateParams, Stream], Scorer]] = {
    Kind.PREDICTIONS: PredictionScorer,
    Kind.ITEMSETS: ItemsetScorer,
    Kind.CLUSTERS: ClusterScorer,
}


class Evaluate(Box[EvaluateParams]):
    """Measures how good a model is, and draws it on the precision chart.

    For predictions: `accuracy`, `precision`, `recall` and `f1` (each a plain mean over the classes), `kappa` and
    `overall_accuracy`. For itemsets: `precision` and `recall` against an exact recount of sampled windows, by a
    separate method. For clusters: `silhouette`, and `purity` if the rows have labels.
    """

    name = "evaluate"
    family = "Results"
    icon = "bullseye-arrow"
    params_model = EvaluateParams
    inputs = (Port("results", "A model's first output.", tuple(_SCORERS)),)
    outputs = (Port("scores", "model, the measures, window_start and window_end.", (Kind.SCORES,)),)

    def __init__(self, params: EvaluateParams, site: Site) -> None:
        super().__init__(params, site)
        results = site.inputs["results"]
        self._scorer = scorer = _SCORERS[results.kind](params, results)
        self._history = {measure: Series() for measure in scorer.charted}
        self.extra_inputs = scorer.extra_inputs
        self.order = Order("row", (*scorer.extra_inputs, "results"))
        time = "window_start_time" if "window_start_time" in scorer.schema.names else None
        self.streams["scores"] = Stream(scorer.schema, Kind.SCORES, charted=scorer.charted, of=results.of, time=time)

    def open(self) -> None:
        self._scorer.open()

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._scorer.retune(fresh.site.inputs["results"])

    def process(self, arrived: Batches) -> Output:
        if (windows := self._scorer.windows) is None or windows.timeline is None:
            return self._emit(self._scorer.add(arrived))
        parts = windows.parts(arrived["results"])
        return self._emit(scores for part in parts for scores in self._add(windows, part))

    def finish(self) -> Output:
        return self._emit(self._scorer.finish())

    def held_from(self, output: str) -> int | None:
        return self._scorer.held_from

    def state_bytes(self) -> int:
        return self._scorer.nbytes

    def views(self) -> list[View]:
        lines = {name: Line(name, series.points, at) for at, (name, series) in enumerate(self._history.items())}
        return [Curves("Over time", "row", dict(lines.items())), *self._scorer.views()]

    def summary(self) -> str:
        return self._scorer.summary()

    def _add(self, windows: Windows, results: Batch) -> Iterable[Batch]:
        scores = self._scorer.add({"results": results})
        self.notes |= windows.notes
        return scores

    def _emit(self, scores: Iterable[Batch]) -> Output:
        if isinstance(scores, list) and len(scores) <= 1:
            return self._remembered(scores[0]) if scores else {}
        return map(self._remembered, scores)

    def _remembered(self, scores: Batch) -> Batches:
        for measure, series in self._history.items() if len(scores) else ():
            series.extend(scores.position, scores.rows.column(measure).to_numpy(zero_copy_only=False))
        return {"scores": scores}
