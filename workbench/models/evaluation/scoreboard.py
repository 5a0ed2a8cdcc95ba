"""What the evaluate box shows of its models, beside each other and beside the baselines."""

import math
from collections.abc import Hashable, Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import Floats2
from workbench.core.base.state import Field, stateful
from workbench.core.box.views import ByKey, Confusion, Curves, Line, Series, Table, View
from workbench.core.rows.batch import Batch
from workbench.models.scoring import Scorer, Standing, amount, percent

_ALIKE = 0.01
_MOST_NAMED = 12
_OF_RARE = ("precision", "recall", "f1", "false_alarms")


def _are_alike(one: Standing, other: Standing) -> bool:
    """Models that were scored on much the same rows are shown with one set of baselines."""
    return abs(one.rows - other.rows) <= 1 + _ALIKE * one.rows and all(
        math.isclose(score, other.baselines[name][measure], rel_tol=_ALIKE)
        for name, scores in one.baselines.items()
        for measure, score in scores.items()
        if not math.isnan(score)
    )


@stateful("scoreboard")
class Scoreboard:
    """Draws, tabulates and sums up the scores of scorers of one kind."""

    _histories: Annotated[list[Series], Field("histories")]
    """In the order of the scorers."""

    def __init__(self, scorers: Sequence[Scorer]) -> None:
        self._scorers, self._first = scorers, scorers[0]
        self._is_race = len(scorers) > 1
        self._measure = self._first.compared or self._first.charted[0]
        self._is_error = self._measure in self._first.amounts
        drawn = [*(name for scorer in scorers for name in scorer.drawn), *dict(self._first.baselines).values()]
        self._kept = list(dict.fromkeys(drawn))
        self._histories = [Series(width=len(self._kept)) for _ in scorers]

    def note(self, scorer: Scorer, scores: Batch) -> None:
        if len(scores):
            values = [scores.rows.column(name).to_numpy(zero_copy_only=False) for name in self._kept]
            self._history(scorer.model).extend(scores.position, np.column_stack(values))

    def summary(self) -> str:
        if not (groups := self._groups()):
            return "; ".join(self._labelled(each, each.summary()) for each in self._scorers)
        warnings = "".join(f"{warning} " for each in self._scorers if (warning := each.warning()))
        rare, standings = self._rare_classes(), []
        for group in groups:
            verdicts = [] if rare else self._verdicts(group)  # a baseline can be accurate by missing every rare row
            standings.append("; ".join([self._ranking(group) if self._is_race else self._first.summary(), *verdicts]))
        return warnings + "; ".join([*rare, ". ".join(standings)])

    def concern(self) -> float:
        """How badly the first model has done."""
        score = standing.scores[self._measure] if (standing := self._first.standing()) and standing.rows else np.nan
        return -np.inf if np.isnan(score) else -self._merit(score)

    def views(self) -> list[View]:
        views: list[View] = [self._curves()]
        views += self._confusions() if self._is_race else self._first.confusions()
        if self._is_race or self._first.baselines:
            views.insert(1 if self._is_race else len(views), Table("Side by side", self._table(), self._is_race))
        if classes := [rows for scorer in self._scorers if (rows := scorer.by_class()) is not None]:
            views.append(Table("By class", pa.concat_batches(classes)))
        return [*self._trade_offs(), *views]

    def _confusions(self) -> list[ByKey]:
        """However many models there are, each kind of matrix makes one view, with a list of the models."""
        matrices: dict[str, dict[str, Confusion]] = {}
        for scorer in self._scorers:
            for view in scorer.confusions():
                matrices.setdefault(view.title, {})[scorer.model] = view
        views = []
        for title, own in matrices.items():
            accuracy = [np.trace(view.counts) / max(1, view.counts.sum()) for view in own.values()]
            rows = pa.record_batch({"model": list(own), "accuracy": accuracy})
            views.append(ByKey(title, rows, tuple(own.values()), len(own), "model"))
        return views

    def _rare_classes(self) -> list[str]:
        """How each model has done on its rare class, the best first."""
        found = [(each, rare) for each in self._scorers if (rare := each.rare_class())]
        return [
            self._labelled(
                scorer,
                f'precision {percent(rare.precision)} and recall {percent(rare.recall)} for "{rare.label}" '
                f"({rare.share:.1%} of rows), with {percent(rare.false_alarms)} false alarms",
            )
            for scorer, rare in sorted(found, key=lambda each: -np.nan_to_num(each[1].f1))
        ]

    def _trade_offs(self) -> list[Curves]:
        lines: dict[Hashable, Line] = {}
        marks = []
        for place, scorer in enumerate(self._scorers):
            if (rare := scorer.rare_class()) and (points := scorer.trade_off()) is not None:
                label = self._labelled(scorer, f'precision for "{rare.label}"')
                lines[label] = Line(label, points * [100, 1], place)
                marks.append((round(100 * rare.recall, 1), scorer.model))
        return (
            [Curves("Precision and recall", "recall (%)", lines, marks=tuple(sorted(marks)), has_latest=False)]
            if lines
            else []
        )

    def _history(self, model: str) -> Series:
        return self._histories[[scorer.model for scorer in self._scorers].index(model)]

    def _labelled(self, scorer: Scorer, text: str) -> str:
        return f"{scorer.model}: {text}" if self._is_race else text

    def _groups(self) -> list[dict[str, Standing]]:
        """The models that have baselines and have been scored, by the rows that they were scored on."""
        groups: list[dict[str, Standing]] = []
        for scorer in self._scorers:
            if (standing := scorer.standing()) and standing.rows:
                group = next((each for each in groups if _are_alike(next(iter(each.values())), standing)), None)
                if group is None:
                    groups.append(group := {})
                group[scorer.model] = standing
        return groups

    def _merit(self, score: float) -> float:
        return -score if self._is_error else score

    def _text(self, score: float) -> str:
        return amount(score) if self._is_error else percent(score)

    def _ranking(self, group: dict[str, Standing]) -> str:
        """The models' scores in words, the best first."""
        parts, rows = [], -2
        for model, standing in sorted(group.items(), key=lambda each: -self._merit(each[1].scores[self._measure])):
            over = ""
            if abs(standing.rows - rows) > 1:  # in a run, one model is often a row ahead
                rows, over = standing.rows, f" over {count(standing.rows, 'row')}"
            parts.append(f"{self._text(standing.scores[self._measure])}{over} for {model}")
        return f"{self._measure.upper() if self._is_error else self._measure} {', '.join(parts)}"

    def _verdicts(self, group: dict[str, Standing]) -> list[str]:
        verdicts, measure = [], self._measure
        for name, scores in next(iter(group.values())).baselines.items():
            beaten = [
                model
                for model, standing in group.items()
                if self._merit(standing.baselines[name][measure]) > self._merit(standing.scores[measure])
            ]
            whom = listing(beaten, _MOST_NAMED) if self._is_race else "the model"
            score = ("RMSE " if self._is_error else "") + self._text(scores[measure])
            verdicts.append(f"the {name} beats {whom}, with {score}" if beaten else f"{name} {score}")
        return verdicts

    def _baseline_owners(self) -> list[tuple[str, str, Standing]]:
        """A model to stand for each group, and what to add to the names of its baselines."""
        firsts = [next(iter(group.items())) for group in self._groups()]
        return [(model, f" of {model}" if len(firsts) > 1 else "", standing) for model, standing in firsts]

    def _points(self, model: str, measure: str) -> Floats2:
        return self._history(model).points[:, [0, 1 + self._kept.index(measure)]]

    def _curves(self) -> Curves:
        lines: dict[Hashable, Line] = {}
        for place, scorer in enumerate(self._scorers):
            raced = [self._measure] if self._first.compared else scorer.charted
            for index, measure in enumerate(raced if self._is_race else scorer.drawn):
                label = self._labelled(scorer, measure)
                colour, is_dashed = (place, index > 0) if self._is_race else (index, False)
                lines[label] = Line(label, self._points(scorer.model, measure), colour, is_dashed)
        for model, suffix, _ in self._baseline_owners():
            for name, measure in self._first.baselines:
                lines[name + suffix] = Line(name + suffix, self._points(model, measure), len(lines), dashed=True)
        return Curves("Over time", "row", lines, "", 1.0) if self._is_error else Curves("Over time", "row", lines)

    def _table(self) -> pa.RecordBatch:
        """The scores over all rows so far, or for itemsets and clusters, in the last window."""
        entries: list[tuple[str, dict[str, float]]] = []
        rares = [rare for scorer in self._scorers if (rare := scorer.rare_class())]
        for place, scorer in enumerate(self._scorers):
            if standing := scorer.standing():
                lead = (
                    {name: getattr(rares[place], name) for name in _OF_RARE} if len(rares) == len(self._scorers) else {}
                )
                entries.append((scorer.model, lead | standing.scores | lead | {"rows": standing.rows}))
            else:
                latest = self._history(scorer.model).points[-1:, 1:].ravel().tolist()
                entries.append((scorer.model, scorer.latest() or dict(zip(self._kept, latest, strict=False))))
        for _, suffix, standing in self._baseline_owners():
            entries += [(name + suffix, each | {"rows": standing.rows}) for name, each in standing.baselines.items()]
        columns = {"model": pa.array([name for name, _ in entries], pa.string())}
        for measure in entries[0][1] or self._kept:
            values = [scores.get(measure) for _, scores in entries]
            columns[measure] = pa.array(values, pa.int64() if measure == "rows" else pa.float64(), from_pandas=True)
        return pa.record_batch(columns)
