"""The learner box. It encodes rows, gives them to its method in turn, and saves the model."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Annotated, ClassVar, Self, TypeVar, cast

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.files import Replacement
from workbench.core.base.kernels import Floats2, Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.base.state_tree import restore, snapshot
from workbench.core.box.box import Batches, Box, Ending, Output, Port, Site, as_one, each_piece, in_steps, total_bytes
from workbench.core.box.keyed import GoesByKey, Keyed, standing_for
from workbench.core.box.params import Params
from workbench.core.box.reasons import Explainer, Explains
from workbench.core.box.roles import (
    NoticesRemoval,
    NumbersRows,
    ReadsColumns,
    Recovers,
    Sheddable,
    Shuffles,
    Target,
    WritesFiles,
)
from workbench.core.rows.batch import Batch, Kind
from workbench.core.rows.tail import RowTail
from workbench.models.classify.budget import Budget, absence_note, budget_for, code_of, require_positive
from workbench.models.classify.by_key import LearnerPerKey
from workbench.models.classify.examples import MAX_CLASSES, Encoder, Examples
from workbench.models.classify.explainer import ModelExplainer
from workbench.models.classify.fixed_model import FixedModel
from workbench.models.classify.late_labels import Delay, Matcher
from workbench.models.classify.learner import NO_ROWS, Learner, Predict, TrainedModel
from workbench.models.classify.lessons import Lesson, between_resets
from workbench.models.classify.model_file import SavedCut, Usage, write_model
from workbench.models.classify.params import USUAL_FALSE_ALARMS, PredictorParams
from workbench.models.classify.predictions import (
    LIKELIEST,
    PREDICTED,
    PROBABLE,
    TABLES,
    Decision,
    Predictions,
    log_odds,
    widened,
)
from workbench.models.classify.resets import Watchdog, with_own_answers
from workbench.models.classify.screen import Screen
from workbench.models.classify.slotted.box import SlottedLearner, suits_slots
from workbench.models.classify.slotted.method import SlotLearner
from workbench.models.classify.wild_values import Tamer
from workbench.models.classify.wiring import Wiring
from workbench.models.classify.words import Words
from workbench.models.identifiers import Identifiers, left_out_note

_MANY_CLASSES, _MANY_FRACTIONS = 50, 10

CHECKED = Port(
    "checked", "With labels wired: each prediction again, once its label has come.", (Kind.PREDICTIONS,), rare=True
)


P = TypeVar("P", bound=PredictorParams)


@stateful(
    "learner box", version=2, upgrade=lambda fields, _: fields | dict.fromkeys(("screen", "words", "tamer", "budget"))
)
class Predictor(
    ReadsColumns, Explains, GoesByKey, Sheddable, Shuffles, NumbersRows, WritesFiles, Recovers, NoticesRemoval, Box[P]
):
    """Supplies the ports, encoding, order, late labels, resets and saving. A subclass supplies its `Learner`."""

    family = "Classify"
    inputs = (
        Port("learn", "Labelled rows, wide or vertical.", TABLES),
        Port(
            "classify", "Rows to predict. If unwired, each learn row is predicted before it is learnt.", TABLES, False
        ),
        Port(
            "labels",
            "The key and target of learn rows, if their labels come separately.",
            (Kind.ROWS,),
            False,
            rare=True,
        ),
        Port("reset", "Changes found in the same source. The model starts afresh after each.", (), False, rare=True),
    )
    outputs: ClassVar[tuple[Port, ...]] = (PREDICTED, PROBABLE, CHECKED)
    sampled_port, sensitivity = "learn", 0.5
    params_model: ClassVar[type[Params]] = PredictorParams
    can_be_saved: ClassVar[bool] = True
    for_amounts: ClassVar[str] = "use boosted_trees"

    encoder: Annotated[Encoder, Field("encoder")]
    learner: Annotated[Learner, Field("learner")]
    _watchdog: Annotated[Watchdog | None, Field("watchdog")]
    _late: Annotated[Delay | Matcher | None, Field("late_labels")]
    _unchecked: Annotated[RowTail, Field("unchecked")]
    """With labels wired: the predictions of the rows that may yet get one."""
    _identifiers: Annotated[Identifiers, Field("identifiers")]
    _screen: Annotated[Screen | None, Field("screen")]
    _words: Annotated[Words | None, Field("words")]
    _tamer: Annotated[Tamer | None, Field("tamer")]
    _budget: Annotated[Budget | None, Field("budget")]
    learnt: Annotated[int, Field("learnt")]
    _forgotten: Annotated[int, Field("forgotten")]
    """How many rows had been learnt at the last reset."""
    _predicted: Annotated[int, Field("predicted")]
    _evicted: Annotated[int, Field("evicted")]
    _resets: Annotated[int, Field("resets")]
    _began_late: Annotated[bool, Field("began_late")]
    """An edit started the box, which has missed the rows before that."""
    _to_check: Annotated[Ints, UNSAVED]
    _row_numbers: Annotated[Ints, UNSAVED]
    """With labels wired, for what remains of the lesson: the rows that it learns, and the numbers of those asked."""
    _given: Annotated[pa.RecordBatch, UNSAVED]
    """What remains of the lesson's rows to predict, as they were before they were screened."""

    def __init__(self, params: P, site: Site, *, is_numeric: bool = False) -> None:
        super().__init__(params, site)
        wiring = Wiring(params, site, is_numeric=is_numeric)
        self._tables, self._has_numbers_for_labels = wiring.tables, wiring.has_numbers_for_labels
        names = [wiring.target, *(column.name for column in wiring.columns)]
        self.columns_read = {port: names for port, stream in site.inputs.items() if stream.kind is not Kind.VERTICAL}
        self._late = wiring.late_labels()
        self.order = wiring.order()
        if wiring.may_shuffle():
            self.shuffled_port = "learn"
        self.notes |= wiring.notes()
        self.numbering_port = "classify" if "classify" in self._tables else "learn"
        self.renumbers = "labels" in self._tables
        self.is_tested_first = "classify" not in self._tables and not self._late
        evicts = self._tables["learn"].is_open_ended
        self.encoder = Encoder(wiring.columns, wiring.target, evicts=evicts, is_numeric=is_numeric)
        self.predictions = Predictions(
            self.encoder, site.inputs[self.numbering_port], site, params.carry, ranks_certain=params.rank_certain
        )
        streams = dict(self.predictions.streams)
        streams["checked"] = replace(streams["predictions"], hidden_time=None)
        if carried := self.predictions.carried.names:
            self.columns_passed = {(output, self.numbering_port): carried for output in ("predictions", "checked")}
        if self.renumbers:
            streams["predictions"] = replace(streams["predictions"], scored_as=f"{site.name}.checked")
        self.streams |= {port.name: streams[port.name] for port in self.outputs if port.name in streams}
        if params.save and not self.can_be_saved:
            raise BoxError("this model cannot be saved, since that would take a pickle", "save")
        if params.save:
            self.writes, self.closes_first = [site.path(params.save)], True
        self._target_file: Path | None = None
        self._unchecked = RowTail(self.predictions.schema)
        self._identifiers = Identifiers([] if params.screen else wiring.columns)
        is_screened = params.screen and not params.columns
        self._screen = Screen(wiring.columns, is_for_amounts=is_numeric) if is_screened else None
        require_positive(params.positive, params.false_alarms)
        if is_numeric and params.positive is not None:
            raise BoxError(f'positive names a class, but "{wiring.target}" is predicted as an amount', "positive")
        self._budget = budget_for(params.positive, None)
        self.learnt = self._predicted = self._evicted = self._resets = self._forgotten = 0
        self._began_late = False

    @after_restore
    def _check_counts(self) -> None:
        insist(self._forgotten <= self.learnt, "forgotten")
        if isinstance(late := self._late, Matcher):
            insist(self._unchecked.first <= max(late.oldest, 0) and self._unchecked.stop == late.position, "unchecked")

    @classmethod
    def keyed_base(cls, params: P, site: Site) -> type[Keyed]:
        pattern = cast(Keyed, standing_for(LearnerPerKey, cls)(params, site)).pattern
        return SlottedLearner if "reset" not in site.inputs and suits_slots(pattern) else LearnerPerKey

    def new_slot_learner(self) -> SlotLearner | None:
        """Its method for many keys at once, if it has one for these parameters and columns."""
        return None

    def can_move(self) -> bool:
        return self.learner.can_move

    def new_learner(self) -> Learner:
        raise NotImplementedError

    def spare(self, taken: Collection[Target]) -> None:
        self._began_late = not getattr(self.params, "start_from", None)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._budget = budget_for(self.params.positive, self._budget)
        self.notes.pop("positive", None)

    def open(self) -> None:
        load_kernels(Predictions.__module__, *([Budget.__module__] if self._budget else []))
        self.learner, encoder = self.new_learner(), self.encoder
        self._words = self._tamer = None
        if self.params.screen and not encoder.keeps_asked_texts:  # a user's own classifier gets values as they are
            if any(column.type == pa.string() for column in encoder.fields):
                load_kernels(Words.__module__)
                self._words = Words(encoder.fields, encoder.target, is_for_amounts=encoder.is_numeric)
            if encoder.number_columns and not encoder.is_numeric:
                self._tamer = Tamer(encoder.number_columns)
        self._watchdog = Watchdog(self.params.reset_on) if self.params.reset_on else None
        if isinstance(self._late, Matcher):
            load_kernels(Matcher.__module__)
        for path in self.writes:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                Replacement(path).discard()
                self._target_file = path.resolve()
            except OSError as error:
                raise BoxError(f"cannot write {path}: {error.strerror}", "save") from None

    def process(self, arrived: Batches) -> Output:
        return self._between_resets(arrived) if "reset" in arrived else self._process(arrived)

    def restart(self, row: int) -> None:
        """Forget all that has been learnt, up to this row."""
        self.learner, self._resets = self.new_learner(), self._resets + 1
        self._forgotten = self.learnt
        self.notes["resets"] = f"Started afresh {count(self._resets, 'time')}, last after row {row:,}."

    def _between_resets(self, arrived: Batches) -> Iterator[Batches]:
        for rows, resets in between_resets(arrived):
            if rows:
                yield from each_piece(self._process(rows))
            if resets is not None:
                self.restart(resets.last_position)

    def _process(self, arrived: Batches) -> Output:
        wide = {port: widened(batch, self.site.inputs[port]) for port, batch in arrived.items()}
        classes = len(self.encoder.classes)
        if not classes and "learn" in wide and not self.encoder.is_numeric and "labels" not in self._tables:
            classes = len(wide["learn"].rows.column(self.encoder.target).unique())
        weighed = math.ceil(min(classes, MAX_CLASSES) * self.learner.density)
        work = self.passes_per_row() * (weighed + 1) * (len(self.encoder.columns) + 4)
        if self.is_reporting():
            return self.take_and_report(self._screened(self._lesson(wide)))
        return in_steps(lambda part: self.take(self._screened(self._lesson(part))), wide, work)

    def finish(self) -> Iterator[Batches]:
        if isinstance(self._late, Delay):
            rest = self._screened(Lesson(self._late.rest(), Batch.none_of(self._tables["learn"]), NO_ROWS))
            yield from self.take_and_report(rest) if self.is_reporting() else [self.take(rest)]
        self.learner.conclude()
        self.notes |= self._identifiers.verdict()

    def close(self, ending: Ending) -> None:
        if (target := self._target_file) is None or ending is Ending.SUSPENDED:
            return
        is_partial = ending is Ending.STOPPED or self.is_cut_short or self._began_late
        is_partial = (is_partial and not self._may_save_early) or ending is Ending.FLAWED
        if ending is Ending.FAILED or not self.learnt or (is_partial and target.exists()):
            if "saved early" not in self.notes:
                self.notes["saved"] = f"Saved no model in {target}, since the run did not end with all its rows learnt."
            return
        self._save(target)
        self.notes.pop("saved early", None)
        self.notes["saved"] = f"Saved the model of {count(self.rows_in_model(), 'row')} in {target}."

    def at_checkpoint(self, *, is_final: bool) -> None:
        """A copy is saved, since a learner that has concluded may not go on as it would have."""
        is_wanted = self.learnt and self.recovery and self.recovery.lasts
        if is_wanted and (target := self._target_file) and (self._may_save_early or not target.exists()):
            self.notes["saved early"] = f"Saves its model in {target} at each checkpoint."
            (copy := type(self)(self.params, self.site)).open()
            restore(copy, deepcopy(snapshot(self)))
            copy._save(target)

    @property
    def _may_save_early(self) -> bool:
        """The model of part of an input that ends replaces only one that this run has saved."""
        return self._tables["learn"].is_open_ended or "saved early" in self.notes

    def _save(self, target: Path) -> None:
        with Replacement(target, is_costly=True) as file:
            self.learner.conclude()
            model, words = self.learner.saved(), self._words.models() if self._words else {}
            write_model(file, self.name, self.rows_in_model(), self.encoder, model, self._usage(), words)

    def explainer(self, seen: Sequence[pa.Table]) -> Explainer | None:
        if not self.learnt or (copies := self.copy_of_model()) is None:
            return None
        fixed = FixedModel(*copies, deepcopy(self._words.models()) if self._words else {}, self._usage())
        model, is_final = (
            f"the model after {count(self.learnt, 'row')}",
            self.order.by == "port" and self._predicted > 0,
        )
        explainer = ModelExplainer(fixed, seen, self.predictions.carried_as, model, is_the_same=is_final)
        return explainer if explainer.has_rows else None

    def copy_of_model(self) -> tuple[Encoder, TrainedModel | Predict] | None:
        """The part that predicts, with its codes, unless it cannot be copied."""
        return (self.encoder.copy(), deepcopy(self.learner.saved())) if self.can_be_saved else None

    def held_from(self, output: str) -> int | None:
        if self._late is None:
            return None
        return self._late.position + (output in ("predictions", "probabilities") and self.renumbers)

    def rows_in_model(self) -> int:
        return self.learnt - self._forgotten

    def passes_per_row(self) -> int:
        """About how many times each row meets each class and column."""
        return 1

    def before_learning(self, batch: Batch) -> None:
        """These rows are the next that the learner will be given."""

    def after_learning(self) -> None:
        """A chance to note something for its views."""

    def is_reporting(self) -> bool:
        """Whether it has to stop between rows to give out its model, in `take_and_report`."""
        return False

    def take_and_report(self, lesson: Lesson) -> Iterator[Batches]:
        raise NotImplementedError

    def take(self, lesson: Lesson) -> Batches:
        parts = []
        while (room := self.encoder.room(lesson.learn.rows)) < len(lesson.learn):
            now, lesson = lesson.split(room, with_next=True)
            parts.append(self._take(now))
            self._evict()
        parts.append(self._take(lesson))
        return as_one(parts)

    def state_bytes(self) -> int:
        return total_bytes(
            self.encoder,
            self.learner,
            self._unchecked,
            *filter(None, (self._late, self._screen, self._words, self._budget)),
        )

    def summary(self) -> str:
        learnt, classes = f"learnt {count(self.learnt, 'row')}", self.encoder.classes.texts
        if self.encoder.is_numeric:
            return f"{learnt} and predicted {self._predicted:,}"
        learnt += f" of {count(len(classes), 'class', 'classes')}"
        return f"{learnt} ({listing(classes, 4)}) and predicted {self._predicted:,}" if classes else learnt

    def _lesson(self, wide: Batches) -> Lesson:
        wide = {port: wide[port] if port in wide else Batch.none_of(it) for port, it in self._tables.items()}
        learn = wide["learn"]
        self.notes |= self._identifiers.watch(learn.rows)
        if isinstance(self._late, Matcher):
            self._unchecked.forget(self._late.oldest)
            lesson, self.notes["matched"] = self._late.add(learn, wide["labels"]), self._late.note
            self._to_check = self._late.paired
            self._row_numbers = (learn if self.order.by == "row" else lesson.ask).position
            return lesson
        if self._late:
            return self._late.add(learn)
        if self.is_tested_first:
            return Lesson.tested_first(learn)
        ask = wide["classify"].part(0)  # not the same batch as learn, even if one stream is wired to both
        return Lesson(learn, ask, np.searchsorted(learn.position, ask.position))

    def _screened(self, lesson: Lesson) -> Lesson:
        self._given = lesson.ask.rows
        if self._screen:
            lesson = self._screen.screened(lesson)
            self.notes.pop("identifiers", None)
            if left_out := self._screen.left_out:
                self.notes["identifiers"] = left_out_note(left_out)
        if self._words:
            lesson = self._words.read(lesson)
            self.notes.pop("words", None)
            if texts := list(self._words.models()):
                self.notes["words"] = f"Taken as words, being free text: {listing(texts)}."
        return lesson

    def _evict(self) -> None:
        kept = self.encoder.recent()
        column = Counter(compress(self.encoder.categories.columns, ~kept)).most_common(1)[0][0]
        self.learner.forget(kept)
        self.encoder.evict(kept)
        self._evicted += int((~kept).sum())
        self.notes["evicted"] = (
            f"Out of room for categories: evicted the {self._evicted:,} seen longest ago, most of them in "
            f'"{column}". If it identifies rows, add it to ignore.'
        )

    def _take(self, lesson: Lesson) -> Batches:
        taught, asked, after = lesson
        learn = self.encoder.encode(taught.rows, learn=True) if len(taught) else self.encoder.nothing
        self.learnt += len(learn)
        self.before_learning(taught)
        made: Batches = {}
        if not len(asked):
            self._decided(taught, learn, self.encoder.nothing, NO_ROWS)
        else:
            if self.order.by == "port" and not self._predicted:
                self.learner.conclude()
            ask = learn if asked is taught else self.encoder.encode(asked.rows, learn=False)
            (answers, decision), rows = self._decided(taught, learn, ask, after), asked.row_numbers
            if self.renumbers:
                rows, self._row_numbers = np.split(self._row_numbers, [len(asked)])
            given, self._given = self._given[: len(asked)], self._given[len(asked) :]
            in_full = "probabilities" in self.site.wired
            made = self.predictions.of(asked, given, rows, answers, decision, in_full=in_full)
            self._predicted += len(asked)
        self.notes |= self.learner.notes
        if self._has_numbers_for_labels and _are_measurements(self.encoder.classes.texts):
            self.notes["classes"] = (
                f'"{self.encoder.target}" seems to hold measurements, but each of its values is taken for a class. '
                f"To predict an amount, {self.for_amounts}."
            )
        if len(learn):
            self.after_learning()
        return made | self._checked(taught, made) if self.renumbers else made

    @property
    def _false_alarms(self) -> float:
        return self.params.false_alarms or USUAL_FALSE_ALARMS

    def _decided(self, taught: Batch, learn: Examples, ask: Examples, after: Ints) -> tuple[Floats2, Decision]:
        """A budget is learnt from the model's answer for each learn row, just before it learns that row."""
        if self._tamer:
            self._tamer.tame(learn, ask, after)
            if wild := self._tamer.drawn_in:
                self.notes["wild"] = (
                    f"Capped {count(wild, 'extreme value')}, at three times the column's usual range beyond that range."
                )
        if not (budget := self._budget):
            return self._run(taught, learn, ask, after), LIKELIEST
        own, answers = with_own_answers(partial(self._run, taught), learn, ask, after)
        positive = code_of(budget.positive, classes := self.encoder.classes.texts)
        is_other = (learn.labels >= 0) & (learn.labels != positive)
        cuts = budget.add(log_odds(np.ascontiguousarray(own), positive), is_other, self._false_alarms)
        self.notes["positive"] = (
            f'Predicts "{classes[positive]}" as often as {100 * self._false_alarms:g}% of false alarms allow.'
            if positive >= 0
            else absence_note(budget.positive, classes)
        )
        return answers, Decision(positive, (cuts.running if ask is learn else cuts.settled)[after])

    def _usage(self) -> Usage:
        usage = Usage(left_out=self._screen.left_out if self._screen else [], ranks_certain=self.params.rank_certain)
        usage.limits = self._tamer.limits() if self._tamer else {}
        if self._budget and not np.isnan(cut := self._budget.settled_cut(self._false_alarms)):
            usage.cut = SavedCut(positive=self._budget.positive, false_alarms=self._false_alarms, log_odds=cut)
        return usage

    def _run(self, taught: Batch, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        def restart(done: int) -> Learner:
            self.restart(int(taught.position[done - 1]))
            self._forgotten -= len(taught) - done
            self.before_learning(taught.part(done))
            return self.learner

        if self._watchdog is None:
            return self.learner.run(learn, ask, after)
        return self._watchdog.run(self.learner, learn, ask, after, restart)

    def _checked(self, taught: Batch, made: Batches) -> Batches:
        if made:
            self._unchecked.append(made["predictions"].rows)
        rows, self._to_check = np.split(self._to_check, [len(taught)])
        return {"checked": self.checked(self._unchecked.take(rows), taught)}

    def checked(self, predictions: pa.RecordBatch, taught: Batch) -> Batch:
        """The predictions of these rows, now with their labels."""
        at = predictions.schema.get_field_index("actual")
        return Batch(predictions.set_column(at, "actual", self.predictions.actual(taught)), taught.position)


def _are_measurements(numbers: list[str]) -> bool:
    """Whether a target's different numbers are too many for classes. Fewer will do if they are not whole."""
    return len(numbers) > _MANY_CLASSES or sum("." in text for text in numbers) > _MANY_FRACTIONS
