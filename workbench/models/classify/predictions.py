"""A learner's answers as rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.intrinsics import where
from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Ints, inlined, kernel
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.carry import Carried
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import as_matrix, as_text, is_blank, is_number, require, type_name
from workbench.core.rows.timeline import time_column, time_type, with_hidden_time
from workbench.core.rows.vertical import Verticalized, as_wide
from workbench.core.rows.vocabulary import MISSING
from workbench.models.classify.budget import SUREST
from workbench.models.classify.examples import Encoder

TABLES = (Kind.ROWS, Kind.VERTICAL, Kind.CLUSTERS)
PREDICTED = Port("predictions", "row, prediction, confidence, actual and what is carried.", (Kind.PREDICTIONS,))
PROBABLE = Port("probabilities", "row, label and probability, for each class that has any.", (Kind.ROWS,), rare=True)

_CLASSES = pa.schema({"row": pa.int64(), "prediction": pa.string(), "confidence": pa.float64(), "actual": pa.string()})
_NUMBERS = pa.schema({"row": pa.int64(), "prediction": pa.float64(), "actual": pa.float64()})
_PROBABILITIES = pa.schema({"row": pa.int64(), "label": pa.string(), "probability": pa.float64()})


_FAINT = 1e-10
_LOG_FAINT = float(np.log(_FAINT))


class Decision(NamedTuple):
    """The class `positive` is predicted just where its log odds are above the row's cut, unless that is NaN."""

    positive: int
    cuts: Floats


LIKELIEST = Decision(-1, np.empty(0))


@inlined
def _rest(answers: Floats2, row: int, label: int) -> float:
    """The probability of the other classes, which is exact even where that of `label` rounds to 1."""
    rest = 0.0
    for other in range(answers.shape[1]):
        rest += where(other != label, answers[row, other], 0.0)
    return rest


@inlined
def _log_odds(answers: Floats2, row: int, label: int) -> float:
    rest = _rest(answers, row, label)
    own = answers[row, label] if label >= 0 else 0.0
    return min(max(np.log(own) - np.log(rest), -SUREST), SUREST) if own + rest > 0 else np.nan


@inlined
def _spread(faint: float) -> float:
    """Probabilities below 1e-10 keep their order, but stay large enough to change 1 when they are taken from it."""
    return _FAINT * (_LOG_FAINT / np.log(faint)) ** 3


@kernel
def log_odds(answers: Floats2, label: int) -> Floats:
    """NaN for a row without an answer. The `label` is -1 for a class that has not been met."""
    odds = np.empty(len(answers))
    for row in range(len(answers)):
        odds[row] = _log_odds(answers, row, label)
    return odds


@kernel
def _decide(answers: Floats2, positive: int, cuts: Floats, ranks_certain: bool) -> tuple[Codes, Floats]:
    """Each row's class and confidence. A tie goes to the class seen first."""
    chosen, confidences = np.empty(len(answers), np.int32), np.zeros(len(answers))
    for row in range(len(answers)):
        odds = np.nan
        if positive >= 0 and not np.isnan(cuts[row]):
            odds = _log_odds(answers, row, positive)
        best, most, barred = MISSING, 0.0, -1
        if not np.isnan(odds):
            most, barred = -1.0, positive
        for label in range(answers.shape[1]):
            chance = where(label != barred, answers[row, label], -1.0)
            if chance > most:
                best, most = label, chance
        if barred >= 0 and odds > cuts[row]:
            best, most = positive, answers[row, positive]
        if ranks_certain and most < _FAINT:
            most = _spread(most)
        elif ranks_certain and most > 1 - _FAINT:
            most = 1 - _spread(min(_rest(answers, row, best), _FAINT))
        chosen[row], confidences[row] = best, most
    return chosen, confidences


class Predictions:
    def __init__(
        self, encoder: Encoder, asked: Stream, site: Site, carry: Sequence[str], *, ranks_certain: bool
    ) -> None:
        self._encoder, self._time, self._ranks_certain = encoder, time_column(asked), ranks_certain
        self.carried = Carried(carry, as_table(asked), shown=[encoder.target])
        own = _NUMBERS if encoder.is_numeric else _CLASSES
        predictions = self.carried.after(Stream(own, Kind.PREDICTIONS, of=site.name, hidden_time=time_type(asked)))
        self.schema, self.carried_as = predictions.schema, self.carried.names_in(predictions)
        self.streams = {
            "predictions": replace(predictions, shares=() if encoder.is_numeric else ("confidence",)),
            "probabilities": Stream(_PROBABILITIES, hidden_time=time_type(asked), shares=("probability",)),
        }

    def of(
        self,
        asked: Batch,
        given: pa.RecordBatch,
        rows: Ints,
        answers: Floats2,
        decision: Decision,
        *,
        in_full: bool,
        classes: Codes2 | None = None,
    ) -> Batches:
        """`given` has the rows as they came, and `rows` the numbers to give them. `in_full` adds the probabilities.

        If the rows' models number their classes each in its own way, `classes` has the encoder's code for each answer.
        """
        asked = with_hidden_time(asked.part(0), self._time)
        best, confidence = np.empty(0, np.int32), np.empty(0)
        if self._encoder.is_numeric:
            columns = [pa.array(answers[:, 0], from_pandas=True)]
        else:
            best, confidence = _decide(np.ascontiguousarray(answers), *decision, self._ranks_certain)
            codes = best if classes is None else np.where(best < 0, best, classes[np.arange(len(best)), best])
            columns = [self._encoder.classes.decode(codes), pa.array(confidence, mask=best < 0)]
        columns = [rows, *columns, self.actual(asked), *self.carried.columns(given)]
        made = {"predictions": asked.derived(pa.record_batch(columns, schema=self.schema))}
        if in_full:
            row, code = np.nonzero(answers * (not self._encoder.is_numeric) > 0)
            chances = np.where(code == best[row], confidence[row], answers[row, code])
            codes = code.astype(np.int32) if classes is None else classes[row, code]
            columns = [rows[row], self._encoder.classes.decode(codes), chances]
            made["probabilities"] = asked.derived(pa.record_batch(columns, schema=_PROBABILITIES), row)
        return made

    def actual(self, batch: Batch) -> pa.Array:
        if (target := self._encoder.target) not in batch.rows.schema.names:
            return pa.nulls(len(batch), self.schema.field("actual").type)
        if self._encoder.is_numeric:
            return pa.array(as_matrix(batch.rows, [target])[:, 0], from_pandas=True)
        return as_text(batch.rows.column(target))


def as_table(stream: Stream) -> Stream:
    if stream.kind is Kind.VERTICAL and stream.about is None:
        raise BoxError(f"{stream.name} was made from baskets, which have no class to predict")
    return as_wide(stream)


def require_labels(predictions: Stream) -> None:
    if predictions.scored_as:
        raise BoxError(f"{predictions.name} gives its predictions before their labels; wire {predictions.scored_as}")


def widened(batch: Batch, stream: Stream) -> Batch:
    return stream.about.to_wide(batch) if isinstance(stream.about, Verticalized) else batch


def check_alike(columns: list[pa.Field], origin: str, asked: Stream, field: str) -> None:
    try:
        require(asked, (column.name for column in columns), field)
    except BoxError as error:
        raise BoxError(
            f"the model needs every column that it learnt from in {origin}, but there is {error}", field
        ) from None
    for column in columns:
        other = asked.schema.field(column.name)
        is_either_blank = is_blank(column) or is_blank(other)
        if pa.types.is_list(other.type) or (is_number(other.type) != is_number(column.type) and not is_either_blank):
            raise BoxError(
                f'column "{column.name}" is {type_name(column.type)} in {origin} but {type_name(other.type)} in '
                f"{asked.name}; to read it as text in both, use text_columns"
            )
