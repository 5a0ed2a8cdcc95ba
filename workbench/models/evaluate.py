"""The evaluate box."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Self

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Box, Order, Output, Port, Site, each_piece, total_bytes
from workbench.core.box.keyed import NO_POSITIONS, GoesByKey
from workbench.core.box.roles import AnswersOnce, ReadsColumns, ReadsUpstream
from workbench.core.box.views import View
from workbench.core.rows.batch import END, Batch, Kind, Scored, Stream
from workbench.core.rows.columns import is_number, type_name
from workbench.core.rows.windows import AUTO
from workbench.models.classify.scores import PredictionScorer
from workbench.models.cluster.scores import ClusterScorer
from workbench.models.evaluation.regression import RegressionScorer
from workbench.models.evaluation.report_order import ReportOrder
from workbench.models.evaluation.scoreboard import Scoreboard
from workbench.models.patterns.scores import ItemsetScorer
from workbench.models.scoring import EvaluateParams, Report, Scorer, window_of


@stateful("evaluate")
class Evaluate(ReadsColumns, GoesByKey, AnswersOnce, ReadsUpstream, Box[EvaluateParams]):
    """Measures how good models are, side by side, and draws them on the precision chart.

    For classifiers: `accuracy`, `precision`, `recall`, `f1`, `kappa`, `temporal_kappa`, `g_mean` and `auc`, beside the
    majority and repeat-the-last-label baselines. For regression: `mae`, `rmse` and `r2`, beside the running mean and
    the last value, or for a forecast the seasonal naive one. Each is over the window, and with `overall_` before its
    name, over all rows so far. For itemsets: `precision` and `recall` against an exact recount of sampled windows, by a
    separate method. For clusters: `squared_error` and `silhouette`, and `purity` and `adjusted_rand` if the rows have
    labels.

    When a class is rare, the summary leads with its precision and recall, and their trade-off is drawn.
    """

    name = "evaluate"
    family = "Results"
    icon = "bullseye-arrow"
    params_model = EvaluateParams
    inputs = (
        Port(
            "results",
            "The first outputs of one or more models of a kind.",
            (Kind.PREDICTIONS, Kind.ITEMSETS, Kind.CLUSTERS),
            many=True,
        ),
    )
    outputs = (
        Port("scores", "model, the measures, window_start and window_end.", (Kind.SCORES,)),
        Port(
            "classes", "For classifiers, the precision, recall, f1 and rows of each class.", (Kind.SCORES,), rare=True
        ),
    )

    _scorers: Annotated[dict[str, Scorer], Field("scorers")]
    _board: Annotated[Scoreboard, Field("board")]
    _report_order: Annotated[ReportOrder, Field("report_order")]

    def __init__(self, params: EvaluateParams, site: Site) -> None:
        super().__init__(params, site)
        self._scorers = {port: _scorer_for(params, stream) for port, stream in _labelled(site).items()}
        scorers = list(self._scorers.values())
        first = scorers[0]
        for other in scorers[1:]:
            _check_alike(first, other)
        for name in ("positive", "false_alarms"):
            if getattr(params, name) is not None and not isinstance(first, PredictionScorer):
                raise BoxError(f"{name} is for classifiers, but {first.model} {first.subject}", name)
        self.is_whole = any(scorer.is_whole for scorer in scorers)
        if params.window == AUTO and first.windows:
            self.guesses["window"] = "the whole input" if self.is_whole else f"{window_of(params):,} rows"
        self.columns_read = {
            port: it.columns_read or site.inputs[port].schema.names for port, it in self._scorers.items()
        }
        self._board, self._report_order = Scoreboard(scorers), ReportOrder()
        self._ports = {
            port: {"results": port} | {name: port.replace("results", name) for name in scorer.extra_inputs}
            for port, scorer in self._scorers.items()
        }
        """For each scorer, the box's ports by its own names for them."""
        self.extra_inputs = {
            self._ports[port][name]: stream
            for port, scorer in self._scorers.items()
            for name, stream in scorer.extra_inputs.items()
        }
        is_live = not site.has_one_source and any(stream.live for stream in site.inputs.values())
        by_arrival = is_live and not self.extra_inputs  # a recount needs its baskets before the report
        self.order = Order("arrival" if by_arrival else "row", (*self.extra_inputs, *site.inputs))
        time = "window_start_time" if "window_start_time" in first.schema.names else None
        about = Scored(tuple(scorer.model for scorer in scorers), first.amounts)
        charted = tuple(dict.fromkeys(measure for scorer in scorers for measure in scorer.charted))
        of = ", ".join(about.models)
        self.streams["scores"] = Stream(first.schema, Kind.SCORES, about, charted=charted, of=of, time=time)
        self.streams["classes"] = Stream(first.class_schema, Kind.SCORES, of=of, time=time)
        self._heed_wiring()

    @classmethod
    def keys_for(cls, params: EvaluateParams, site: Site) -> Sequence[str]:
        """Predictions can be scored together, but one key's clusters or itemsets have nothing to do with another's."""
        keyed = (it for it in site.inputs.values() if it.kind is not Kind.PREDICTIONS)
        own = [name for it in keyed for name in it.keys if name in it.bookkeeping]
        return list(dict.fromkeys((*own, *(params.by or ()))))

    def releases(self, arrived: Batches) -> Ints:
        windows = ((self._scorers[port].windows, batch) for port, batch in arrived.items())
        return np.concatenate([NO_POSITIONS, *(it.turning_points(batch) for it, batch in windows if it)])

    def concern(self) -> float:
        return self._board.concern()

    def open(self) -> None:
        for scorer in self._scorers.values():
            scorer.open()

    def retune(self, fresh: Self) -> None:
        """Its streams stay, since its models keep the names that they have in the rows so far."""
        self.params, self.site = fresh.params, fresh.site
        self._heed_wiring()
        for port, scorer in self._scorers.items():
            scorer.retune(fresh.site.inputs[port])
            if isinstance(scorer, PredictionScorer):
                scorer.heed(self.params)

    def process(self, arrived: Batches) -> Output:
        cuts = {at for port, scorer in self._scorers.items() if port in arrived for at in scorer.cuts(arrived[port])}
        return self._in_parts(arrived, sorted(cuts)) if cuts else self._take(arrived)

    def finish(self) -> Output:
        return self._emit([(scorer, scorer.finish(), None) for scorer in self._scorers.values()])

    def held_from(self, output: str) -> int | None:
        held = [scorer.held_from for scorer in self._scorers.values() if scorer.held_from is not None]
        return max(min(held), self._report_order.reached) if held else None

    def state_bytes(self) -> int:
        return total_bytes(*self._scorers.values())

    def views(self) -> list[View]:
        return self._board.views()

    def summary(self) -> str:
        return self._board.summary()

    def _heed_wiring(self) -> None:
        self.notes.pop("classes", None)
        for scorer in self._scorers.values():
            scorer.reports_classes = "classes" in self.site.wired
            if scorer.reports_classes and not isinstance(scorer, PredictionScorer):
                self.notes["classes"] = f"Its output classes is empty, because {scorer.model} {scorer.subject}."

    def _in_parts(self, rest: Batches, cuts: list[int]) -> Iterator[Batches]:
        for position in (*cuts, END):
            halves = {port: batch.split(position) for port, batch in rest.items()}
            rest = {port: later for port, (_, later) in halves.items()}
            yield from each_piece(self._take({port: now for port, (now, _) in halves.items() if not now.is_empty}))

    def _take(self, arrived: Batches) -> Output:
        work: list[tuple[Scorer, Iterable[Report], Batch | None]] = []
        for port, scorer in self._scorers.items():
            if own := {name: arrived[each] for name, each in self._ports[port].items() if each in arrived}:
                work.append((scorer, scorer.add(own), own.get("results")))
                self.notes |= scorer.notes | (scorer.windows.notes if scorer.windows else {})
        return self._emit(work)

    def _emit(self, work: list[tuple[Scorer, Iterable[Report], Batch | None]]) -> Output:
        """`work` has each scorer's reports, and the results that completed them."""
        steps = self._steps(work)
        if all(isinstance(reports, list) and len(reports) <= 1 for _, reports, _ in work):
            return next(filter(None, steps), {})
        return steps

    def _steps(self, work: list[tuple[Scorer, Iterable[Report], Batch | None]]) -> Iterator[Batches]:
        gathered: list[tuple[Report, Ints]] = []
        for scorer, reports, results in work:
            for report in reports:
                self._board.note(scorer, report.scores)
                if len(self._scorers) == 1:
                    yield {"scores": report.scores} | ({} if report.classes is None else {"classes": report.classes})
                else:
                    gathered.append((report, scorer.completed_at(report, results)))
                    yield {}
        if gathered:
            yield self._report_order.merge(gathered)


def _labelled(site: Site) -> dict[str, Stream]:
    """Each input, with a name of its own for its model: that of its stream, if two come from one model."""
    for name, times in Counter(stream.name for stream in site.inputs.values()).items():
        if times > 1:
            raise BoxError(f"{name} is wired to it more than once")
    names = Counter(name for stream in site.inputs.values() for name in {stream.of, stream.name})
    return {
        port: stream if stream.of and names[stream.of] == 1 else replace(stream, of=stream.name)
        for port, stream in site.inputs.items()
    }


def _scorer_for(params: EvaluateParams, stream: Stream) -> Scorer:
    if stream.kind is not Kind.PREDICTIONS:
        return ItemsetScorer(params, stream) if stream.kind is Kind.ITEMSETS else ClusterScorer(params, stream)
    for name in ("prediction", "actual"):
        if name not in stream.schema.names:
            raise BoxError(f'{stream.name} has no column "{name}", so it cannot be scored')
    predicted, actual = (stream.schema.field(name).type for name in ("prediction", "actual"))
    if type_name(predicted) != type_name(actual):
        raise BoxError(f"in {stream.name}, prediction is {type_name(predicted)} but actual is {type_name(actual)}")
    return RegressionScorer(params, stream) if is_number(actual) else PredictionScorer(params, stream)


def _check_alike(one: Scorer, other: Scorer) -> None:
    cure = "give each an evaluate box of its own"
    if one.subject != other.subject:
        raise BoxError(f"{one.model} {one.subject} but {other.model} {other.subject}; {cure}")
    if one.schema != other.schema:
        clocks = [
            type_name(each.schema.types[-1]) if "window_end_time" in each.schema.names else "rows"
            for each in (one, other)
        ]
        raise BoxError(
            f"the windows of {one.model} go by {clocks[0]} but those of {other.model} by {clocks[1]}; {cure}"
        )
