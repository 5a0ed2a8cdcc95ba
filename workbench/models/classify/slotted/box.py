"""The box that stands for a learner whose keys have slots."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats2, Ints, load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box.box import Batches, Site, total_bytes
from workbench.core.box.by import keys_within
from workbench.core.box.keyed import beside_keys
from workbench.core.box.params import durations_in
from workbench.core.box.turns import Turns
from workbench.core.box.views import MOST_KEYS, ByKey, View
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import as_text
from workbench.core.rows.slots import Slots, hashed, rearranged
from workbench.core.rows.vocabulary import MISSING, Vocabulary
from workbench.models.classify.by_key import KeyedLearner
from workbench.models.classify.params import PredictorParams
from workbench.models.classify.predictions import LIKELIEST, Predictions
from workbench.models.classify.slotted.method import ASK, LEARN, SlotLearner, Steps
from workbench.models.classify.slotted.preparing import Preparer
from workbench.models.classify.slotted.screen import SlotScreen
from workbench.models.identifiers import is_free_text, left_out_note

_LEARNT, _PREDICTED, _SCORED, _LOSS = range(4)
_FIRST_TEXTS, _MOST_VIEWED = 24, 50
_ODD = 0x2545F4914F6CDD1D


def suits_slots(pattern: Any) -> bool:
    """Of the box that one key would have. Words take 4 MB a key, so the first rows must show no free text."""
    params = pattern.params
    if params.delay or params.reset_on or params.positive is not None or durations_in(params):
        return False
    if pattern.new_slot_learner() is None:
        return False
    texts = [it.name for it in pattern.encoder.fields if params.screen and it.type == pa.string()]
    if not texts or (rows := pattern.site.first_rows("learn")) is None:
        return True
    columns = (rows[it.name] for it in rows.schema if it.name in texts and it.type == pa.string())
    return not any(
        len(it) and is_free_text(it) for it in (it.drop_null().combine_chunks()[:_FIRST_TEXTS] for it in columns)
    )


@stateful("slotted learner")
class SlottedLearner(KeyedLearner):
    """Its `kind` makes the method, in `new_slot_learner`."""

    slots: Annotated[Slots, Field("slots")]
    _classes: Annotated[Vocabulary, Field("classes")]
    _preparer: Annotated[Preparer | None, Field("preparer")]
    _method: Annotated[SlotLearner, Field("method")]
    _screen: Annotated[SlotScreen | None, Field("screen")]
    _tallies: Annotated[Floats2, Field("tallies", shape=("room", 4), least=0)]

    def __init__(self, params: PredictorParams, site: Site) -> None:
        super().__init__(params, site)
        self._encoder, self._predictions = self.pattern.encoder, self.pattern.predictions
        self._classes, self._method = self._encoder.classes, self.pattern.new_slot_learner()
        self._screen = SlotScreen(self._encoder) if params.screen and not params.columns else None
        tamed = len(self._encoder.number_columns) if params.screen else 0
        self._preparer = None if self._encoder.is_numeric else Preparer(tamed)
        self._tallies = np.zeros((1, 4))
        self.slots = Slots(self.key_fields, keys_within(params, self._bytes_a_slot))

    @sizes
    def _sizes(self) -> dict[str, int]:
        return self._encoder.dimensions | {
            "room": self.slots.room,
            "classes": self._preparer.width if self._preparer else 1,
        }

    @after_restore
    def _check_method(self) -> None:
        insist(self._method.fits(len(self.slots), self._sizes()["classes"]), "method")

    def open(self) -> None:
        super().open()
        self.slots.load()
        load_kernels(*(it.__module__ for it in (type(self._method), Predictions, Preparer, SlotScreen, Vocabulary)))

    def deal(self, arrived: Batches) -> Iterator[Batches]:
        if not (arrived := self.in_turn(arrived)):
            return
        turns, done, answered = Turns(arrived, self.slots.values.schema), 0, 0
        steps, numbers, texts = self._encoded(turns)
        asked = turns.ports.get("learn" if self.pattern.is_tested_first else "classify")
        for keys, slots in self.slots.assign_growing(turns.keys, self._keep, self._is_too_large):
            now, done = slice(done, done + len(slots)), done + len(slots)
            own = Steps._make([slots, *(it[now] for it in steps[1:])])
            answers = self._take(own, numbers[now], [it[now] for it in texts])
            if asked is not None and len(rows := np.flatnonzero(own.roles & ASK)):
                batch, answered = asked.part(answered, answered + len(rows)), answered + len(rows)
                yield self._output(batch, keys.rows.take(rows), answers[rows], slots[rows])
        self.notes |= self.slots.note("To keep more, raise key_memory or lower window.")

    def state_bytes(self) -> int:
        return super().state_bytes() + total_bytes(self.slots, self._method, self._tallies, *self._guards)

    def views(self) -> list[View]:
        tallies = self._tallies[: len(self.slots)]
        loss = np.divide(
            tallies[:, _LOSS], tallies[:, _SCORED], out=np.full(len(tallies), -1.0), where=tallies[:, _SCORED] > 0
        )
        slots = np.lexsort((-tallies[:, _LEARNT], -loss))[:MOST_KEYS]
        columns = [pa.array(self.slots.labels(slots), pa.string()), *tallies[slots, :_SCORED].T.astype(np.int64)]
        names = [
            ", ".join(self.slots.names),
            "learnt",
            "predicted",
            "mean error" if self._encoder.is_numeric else "share wrong",
        ]
        rows = pa.record_batch([*columns, pa.array(loss[slots], mask=loss[slots] < 0)], names=names)
        own = tuple(self._method.view(slot, self._classes_of(slot)) for slot in slots[:_MOST_VIEWED].tolist())
        return [ByKey(own[0].title if own else "Keys", rows, own, len(tallies))]

    def summary(self) -> str:
        learnt, predicted = self._tallies[:, :_SCORED].sum(axis=0).astype(np.int64).tolist()
        return f"{self.count_of_keys(len(self.slots))}, which learnt {count(learnt, 'row')} and predicted {predicted:,}"

    @property
    def _guards(self) -> list[SlotScreen | Preparer]:
        return [it for it in (self._screen, self._preparer) if it is not None]

    @property
    def _bytes_a_slot(self) -> int:
        shared = total_bytes(self._tallies, *filter(None, [self._preparer])) // len(self._tallies)
        return self._method.bytes_a_slot + (self._screen.bytes_a_slot if self._screen else 0) + shared

    def _is_too_large(self) -> bool:
        keys, grown = len(self.slots), self._method.reckoned + (self._screen.firsts.reckoned if self._screen else 0)
        return keys > keys_within(self.params, self._bytes_a_slot + grown // keys)

    def _keep(self, kept: Ints, room: int) -> None:
        self._tallies = rearranged(self._tallies, kept, room)
        self._method.keep(kept, room)
        for part in self._guards:
            part.keep(kept, room)

    def _classes_of(self, slot: int) -> list[str]:
        codes = self._preparer.classes_of(np.array([slot]))[0].tolist() if self._preparer else []
        return [self._classes.texts[it] for it in codes if it != MISSING]

    def _encoded(self, turns: Turns) -> tuple[Steps, Ints, list[pa.Array]]:
        """The steps without their slots, their row numbers, and the text of their categories."""
        encoder, parts = self._encoder, []
        for port, batch in turns.ports.items():
            role = ASK if port == "classify" else LEARN + ASK * self.pattern.is_tested_first
            numbers, labels = encoder.numbers_and_labels(batch.rows, learn=port == "learn")
            parts.append((np.full(len(batch), role, np.int32), numbers, labels, batch.row_numbers))
        roles, numbers, labels, rows = (np.concatenate(it).take(turns.order, axis=0) for it in zip(*parts, strict=True))
        categories, texts = np.empty((len(rows), len(encoder.category_columns)), np.int64), []
        for place, name in enumerate(encoder.category_columns):
            values = pa.concat_arrays([as_text(it.rows.column(name)) for it in turns.ports.values()]).take(turns.order)
            hashes = hashed(pa.record_batch([values], names=[name])) + np.array([place]) * _ODD | np.int64(-(2**63))
            categories[:, place] = np.where(values.is_valid(), hashes, 0)
            texts.append(values)
        return Steps(rows[:0], roles, numbers, categories, labels), rows, texts

    def _take(self, steps: Steps, rows: Ints, texts: list[pa.Array]) -> Floats2:
        if self._screen:
            self._screen.screen(steps, rows, texts)
            if left_out := self._screen.left_out(steps.slots[-1:]):
                self.notes["identifiers"] = left_out_note(left_out)
        actual = steps.numbers[:, -1].copy() if self._encoder.is_numeric else steps.labels
        if self._preparer:
            self._preparer.prepare(steps)
        if self.order.by == "port" and steps.roles[0] == ASK and not self._tallies[:, _PREDICTED].any():
            self._method.conclude()
        answers = self._method.run(steps, self._sizes()["classes"])
        if self._encoder.is_numeric:
            loss = np.abs(answers[:, 0] - actual)
        else:
            loss = np.where((actual != MISSING) & answers.any(axis=1), answers.argmax(axis=1) != actual, np.nan)
        added = (steps.roles >= LEARN, steps.roles & ASK, ~np.isnan(loss), np.nan_to_num(loss))
        for tally, values in zip(self._tallies.T, added, strict=True):
            np.add.at(tally, steps.slots, values.astype(np.float64))
        return answers

    def _output(self, asked: Batch, keys: pa.RecordBatch, answers: Floats2, slots: Ints) -> Batches:
        classes, in_full = self._preparer and self._preparer.classes_of(slots), "probabilities" in self.site.wired
        made = self._predictions.of(
            asked, asked.rows, asked.row_numbers, answers, LIKELIEST, in_full=in_full, classes=classes
        )
        own = {"predictions": keys} | ({"probabilities": keys.take(np.nonzero(answers > 0)[0])} if in_full else {})
        return {
            port: replace(it, rows=beside_keys(it.rows, own[port], self.streams[port])) for port, it in made.items()
        }
