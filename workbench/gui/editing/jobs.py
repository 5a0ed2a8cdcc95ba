"""The jobs that suit a source, going by its profile, and the boxes that do each. This needs no Qt."""

import math
import re
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import listing, period
from workbench.core.box.by import guess_by
from workbench.core.box.carry import ALL
from workbench.core.flow.flow import BoxSpec, Flow, Note
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.columns import is_number, is_time
from workbench.core.rows.timeline import SECOND, names_the_calendar, parts_of_day, time_column
from workbench.core.sql.tokens import in_quotes
from workbench.gui.editing.mending import with_marker
from workbench.layout.places import ROW, laid_out
from workbench.models.profile.remarks import Review
from workbench.models.profile.sketch import Sketch, as_numbers
from workbench.streams.reshape.basket_columns import guessed_item, guessed_key, guessed_quantity

_NAMES_A_TARGET = re.compile(r"(?i)\W*(.*[\W_])?(class|label|target|outcome|y)\W*")
_MOST_CLASSES, _FEWEST_ROWS, _FEWEST_TO_SPLIT, _FEWEST_STEPS = 100, 10, 100, 14
_MOST_BOOSTED_CLASSES = 10
"""Boosting grows trees for each class, so past this a forest is far quicker."""
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_PERIODS = {"day": _DAY, "hour": _HOUR, "minute": _MINUTE}
_WHY = {
    "identifier": "identifying rows",
    "constant": "never changing",
    "copy": "copying the target",
    "leak": "giving the target away",
}

Question = Literal["predict", "forecast", "incidents", "together", "groups"]


class Job(NamedTuple):
    """`column` is what is predicted or forecast. For a forecast, None is the number of rows."""

    question: Question
    words: str
    column: str | None = None


class Built(NamedTuple):
    """A flow with a job's boxes, and the one of them that has the answer. That is in its `view`, or else its first."""

    flow: Flow
    answer: str
    view: str


class Jobs:
    """`offered` has the jobs for each question that suits, the likeliest first. `first` are the source's first rows."""

    def __init__(self, stream: Stream, sketch: Sketch, review: Review, first: pa.RecordBatch) -> None:
        self._stream, self._sketch, self._review = replace(stream, schema=sketch.schema), sketch, review
        self._types = dict(zip(sketch.schema.names, sketch.schema.types, strict=True))
        unusable = ("identifier", "constant", "code")
        self._usable = [
            name for name in self._types if not review.has(name, *unusable) and not is_time(self._types[name])
        ]
        self._numbers = [name for name in self._usable if is_number(self._types[name])]
        self._calendar = [name for name in self._numbers if names_the_calendar(name)]
        self._amounts = [name for name in self._numbers if review.coded[name].is_amounts and name not in self._calendar]
        self._time = time_column(self._stream)
        self._step = self._span = 0.0
        self._period = ""
        """If the rows are events and not readings, the unit of time by which to sum them up."""
        self._is_steady = False
        """Each time has about as many rows, so their mean says more than their number."""
        if self._time is not None:
            self._study_times(self._time, first)
        found = [self._together(), self._forecasts(), self._incidents(), self._predictions(), self._groups()]
        if self._period:
            found.insert(1, found.pop(3))
        self.offered: list[list[Job]] = [jobs for jobs in found if jobs and sketch.rows > 1]

    def _study_times(self, time: str, first: pa.RecordBatch) -> None:
        values, counts = self._review.frequencies[time]
        column = self._sketch.columns[self._sketch.schema.get_field_index(time)]
        if len(values) < _FEWEST_STEPS:
            return
        gaps, self._span = np.diff(as_numbers(values)) / SECOND, (column.greatest - column.least) / SECOND
        self._step = float(np.median(gaps)) if column.is_exact else self._span / column.distinct
        times_a_date = math.prod(len(self._review.frequencies[name][0]) or 1 for name in parts_of_day(self._stream))
        is_one_a_time = column.distinct * times_a_date > 0.8 * (self._sketch.rows - column.missing)
        is_regular = np.isclose(gaps, gaps.min() * np.rint(gaps / gaps.min())).all() and gaps.min() > 0.9 * self._step
        has_kinds = len(self._numbers) < len(self._usable)
        is_series = is_one_a_time and (is_regular or not has_kinds)
        if is_series:
            self._step /= times_a_date
        if is_series and not self._amounts:  # small counts, which would otherwise pass for classes
            self._amounts = [name for name in self._numbers if not _NAMES_A_TARGET.fullmatch(name)] or self._numbers
        if not self._amounts or not (is_series or guess_by(self._stream, pa.table(first), self._amounts)):
            units = (unit for unit, seconds in _PERIODS.items() if self._span >= _FEWEST_STEPS * seconds >= self._step)
            self._period = next(units, "")
            self._step = _PERIODS.get(self._period, 0)
            self._is_steady = bool(np.quantile(counts, 0.1) >= 0.8 * counts.max() > 0.8)

    def _predictions(self) -> list[Job]:
        """The likeliest target is named as one, or else is last. Classes in words may have one column after them."""
        coded = self._review.coded
        targets = [
            name
            for name in self._usable
            if name in coded and coded[name].distinct > 1
            if name in self._numbers or coded[name].distinct <= min(_MOST_CLASSES, self._sketch.rows / 2)
        ]
        if not targets or len(self._usable) < 2 or self._sketch.rows < _FEWEST_ROWS or self._has_item_lines():
            return []
        named = [name for name in targets if _NAMES_A_TARGET.fullmatch(name) and (name != "y" or "x" not in coded)]
        worded = [name for name in targets[-2:] if name not in self._numbers and name in self._usable[-2:]]
        best = (named or (worded if len(self._usable) > 4 else []) or targets)[-1]
        return [Job("predict", f"Predict {name}", name) for name in dict.fromkeys([best, *targets])]

    def _is_series(self) -> bool:
        """A table without times is one if it has one column of amounts, and nothing else but the likes of a year."""
        is_lone = self._time is None and len(self._usable) - len(self._calendar) == len(self._amounts) == 1
        return bool(self._step) or (is_lone and self._sketch.rows >= _FEWEST_STEPS)

    def _forecasts(self) -> list[Job]:
        if not self._is_series():
            return []
        amounts = self._amounts[::-1]
        if not self._period:
            return [Job("forecast", f"Forecast {name}", name) for name in amounts]
        measure = "mean" if self._is_steady else "total"
        jobs = [Job("forecast", f"Forecast {measure} {name} per {self._period}", name) for name in amounts]
        counted = Job("forecast", f"Forecast rows per {self._period}")
        return [*jobs, counted] if self._is_steady else [counted, *jobs]

    def _incidents(self) -> list[Job]:
        if not self._is_series():
            return []
        return [Job("incidents", "Find incidents", self._forecasts()[0].column if self._period else None)]

    def _has_item_lines(self) -> bool:
        item = guessed_item(self._stream)
        key = guessed_key(self._stream, item) if item else []
        return bool(key) and not self._review.has(key[0], "identifier", "constant")

    def _flags(self) -> list[str]:
        """The columns that say whether each row has something, as most rows do not."""

        def is_flag(name: str) -> bool:
            values, counts = self._review.frequencies[name]
            found = dict(zip(values[:3].to_pylist(), counts, strict=False))
            return len(found) == 1 or (found.keys() == {0, 1} and found[0] > found[1])

        return [name for name in self._usable if is_flag(name)]

    def _together(self) -> list[Job]:
        is_wide = len(self._flags()) >= max(5, 0.8 * len(self._usable))
        suits = self._stream.kind is Kind.BASKETS or self._has_item_lines() or is_wide
        return [Job("together", "What goes together")] if suits else []

    def _groups(self) -> list[Job]:
        suits = len(self._grouped_by()) > 1 and self._sketch.rows >= 3 * _FEWEST_ROWS
        return [Job("groups", "Find groups")] if suits else []

    def _grouped_by(self) -> list[str]:
        is_plane = {"x", "y"} <= {*self._amounts}
        return [it for it in self._amounts if not _NAMES_A_TARGET.fullmatch(it) or (is_plane and it == "y")]

    def built(self, job: Job, flow: Flow, source: str) -> Built:
        """This may review the sample for another target, so it does not belong on the GUI thread."""
        review = Review(self._sketch, job.column) if job.question == "predict" else self._review
        chain = _Chain(flow, source, review)
        if job.question == "predict":
            self._predict(chain, review)
        elif job.question == "together":
            self._find_rules(chain)
        elif job.question == "groups":
            chain.add("groups", "stream_kmeans", columns=self._grouped_by())
        else:
            self._watch(chain, job)
        return chain.finished()

    def _predict(self, chain: "_Chain", review: Review) -> None:
        """Rows with times are predicted in turn. Others may be in any order, so a part is held out, if it can be."""
        target = review.target
        assert target is not None
        ignore = chain.leave_out([name for name in self._types if name != target])
        is_amounts = review.coded[target].is_amounts
        using: dict[str, Any] = {"target": target, "ignore": ignore, "carry": ALL}
        is_split = self._time is None and (self._sketch.rows >= _FEWEST_TO_SPLIT or review.has(target, "sorted"))
        run = "adaptive_forest" if self._sketch.rows >= _FEWEST_TO_SPLIT else "naive_bayes"
        if is_amounts or (is_split and review.coded[target].distinct <= _MOST_BOOSTED_CLASSES):
            run = "boosted_trees"
            if is_number(self._types[target]):
                using["predicts"] = "number" if is_amounts else "class"
            if self._time is not None and self._sketch.rows > 10_000:
                using["slide"] = 1000
        if is_split:
            split = chain.add("split", "split")
            chain.add("model", run, {"learn": split, "classify": f"{split}.rest"}, **using)
            chain.say("The model learns from 70% of the rows, and is scored on the rest.")
        else:
            chain.add("model", run, **using)
            chain.say("The model predicts each row before it learns from it.")
        chain.add("score", "evaluate")
        if not is_amounts:
            chain.view = "Confusion"
        elif is_split:
            chain.view = "Side by side"

    def _find_rules(self, chain: "_Chain") -> None:
        if self._stream.kind is not Kind.BASKETS and self._has_item_lines():
            self._leave_out_returns(chain)
            chain.add("baskets", "baskets")
        elif self._stream.kind is not Kind.BASKETS:
            flags = set(self._flags())
            others = [
                name for name, (values, _) in self._review.frequencies.items() if len(values) and name not in flags
            ]
            chain.add("baskets", "baskets", ignore=others)
        chain.add("itemsets", "itemsets")
        chain.add("rules", "rules")

    def _leave_out_returns(self, chain: "_Chain") -> None:
        """Baskets of returns would raise every lift. If the total is below 0, those lines are a stock's sales."""
        if (quantity := guessed_quantity(self._stream)) is None:
            return
        column = self._sketch.columns[self._sketch.schema.get_field_index(quantity)]
        if column.least <= 0 < column.total:
            name = in_quotes(quantity)
            chain.add("sold", "filter", where=f"{name} > 0 OR {name} IS NULL")
            chain.say(f"Lines whose {quantity} is 0 or below are taken for returns, and left out.")

    def _watch(self, chain: "_Chain", job: Job) -> None:
        column = job.column
        if self._period:
            measure = "count" if column is None else "mean" if self._is_steady else "sum"
            window, columns = f"1 {self._period}", [column] if column else []
            chain.add(f"per_{self._period}", "aggregate", window=window, measures=[measure], columns=columns)
            column = f"{column}_{measure}" if column else measure
        if job.question == "forecast":
            chain.add("forecast", "forecast", column=column, horizon=self._horizon())
        else:
            chain.add("incidents", "incidents", columns=[column] if column else self._amounts)

    def _horizon(self) -> int | str:
        """A day or a week, if the series is long enough and fine enough for that. Otherwise up to twelve steps."""
        for seconds in (_DAY, 7 * _DAY):
            if self._span >= 4 * seconds and 2 * self._step <= seconds <= 300 * self._step:
                return "1 day" if seconds == _DAY else period(seconds)
        steps = self._span / self._step if self._step else self._sketch.rows
        return int(np.clip(steps // 10, 1, 12))


class _Chain:
    """Adds boxes after a source, each reading the one before. A note on the canvas says what was decided."""

    def __init__(self, flow: Flow, source: str, review: Review) -> None:
        self._flow, self._source, self._last, self._review, self._said = flow, source, source, review, list[str]()
        self.view = ""
        mends = (it.mend for remarks in review.remarks.values() for it in remarks if it.kind == "marker")
        for mend in dict.fromkeys(it for it in mends if it and it.is_sure):
            if flow.boxes[source].run == "read_file":
                self._flow = with_marker(self._flow, source, mend)
                self.say(f"{mend.value} is read as missing in {listing(mend.columns, 3)}.")

    def say(self, sentence: str) -> None:
        self._said.append(sentence)

    def leave_out(self, names: list[str]) -> list[str]:
        """Those of these columns that would surely mislead a model, unless no other would be left."""
        by_kind: dict[str, list[str]] = {}
        for name in names:
            sure = [it.kind for it in self._review.remarks[name] if it.kind in _WHY and it.mend and it.mend.is_sure]
            if sure:
                by_kind.setdefault(sure[0], []).append(name)
        left_out = [name for each in by_kind.values() for name in each]
        if all(name in left_out or is_time(self._review.sample[name].type) for name in names):
            return []
        for kind, each in by_kind.items():
            self.say(f"Left out for {_WHY[kind]}: {listing(each, 4)}.")
        return left_out

    def add(self, name: str, run: str, on: dict[str, str | list[str]] | None = None, **using: Any) -> str:
        name, using = self._flow.free_name(name), {key: value for key, value in using.items() if value}
        self._flow, self._last = self._flow.with_box(name, BoxSpec(run, on or self._last, using)), name
        return name

    def finished(self) -> Built:
        flow = laid_out(self._flow)
        if self._said:
            x, y = flow.canvas[self._source]
            flow = replace(flow, canvas_notes=(*flow.canvas_notes, Note("\n".join(self._said), (x, y + ROW))))
        return Built(flow, self._last, self.view)
