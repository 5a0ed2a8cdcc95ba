"""A learner's answers as rows."""

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats2, Ints
from workbench.core.box.box import Batches, Port, Site
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.core.rows.columns import as_matrix, as_text, is_blank, is_number, require, type_name
from workbench.core.rows.timeline import time_column, time_type, with_hidden_time
from workbench.core.rows.vertical import Verticalized, as_wide
from workbench.core.rows.vocabulary import MISSING
from workbench.models.classify.examples import Encoder

TABLES = (Kind.ROWS, Kind.VERTICAL, Kind.CLUSTERS)
PREDICTED = Port("predictions", "row, prediction, confidence and actual.", (Kind.PREDICTIONS,))
PROBABLE = Port("probabilities", "row, label and probability, for each class that has any.", (Kind.ROWS,), rare=True)

_CLASSES = pa.schema({"row": pa.int64(), "prediction": pa.string(), "confidence": pa.float64(), "actual": pa.string()})
_NUMBERS = pa.schema({"row": pa.int64(), "prediction": pa.float64(), "actual": pa.float64()})
_PROBABILITIES = pa.schema({"row": pa.int64(), "label": pa.string(), "probability": pa.float64()})


class Predictions:
    def __init__(self, encoder: Encoder, asked: Stream, site: Site) -> None:
        self._encoder, self._time = encoder, time_column(asked)
        self.schema = _NUMBERS if encoder.is_numeric else _CLASSES
        self.streams = {
            "predictions": Stream(self.schema, Kind.PREDICTIONS, of=site.name, hidden_time=time_type(asked)),
            "probabilities": Stream(_PROBABILITIES, hidden_time=time_type(asked)),
        }

    def of(self, asked: Batch, rows: Ints, answers: Floats2, *, in_full: bool) -> Batches:
        """`rows` are the numbers to give them. `in_full` adds the probabilities."""
        asked = with_hidden_time(asked.part(0), self._time)
        if self._encoder.is_numeric:
            columns = [pa.array(answers[:, 0], from_pandas=True)]
        else:
            best, confidence = np.full(len(asked), MISSING, np.int32), np.zeros(len(asked))
            for label, probability in enumerate(answers.T):  # a tie goes to the class seen first
                np.putmask(best, probability > confidence, label)
                np.maximum(confidence, probability, out=confidence)
            columns = [self._encoder.classes.decode(best), pa.array(confidence, mask=best < 0)]
        made = {"predictions": asked.derived(pa.record_batch([rows, *columns, self.actual(asked)], schema=self.schema))}
        if in_full:
            row, code = np.nonzero(answers * (not self._encoder.is_numeric) > 0)
            columns = [rows[row], self._encoder.classes.decode(code.astype(np.int32)), answers[row, code]]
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
    require(asked, (column.name for column in columns), field)
    for column in columns:
        other = asked.schema.field(column.name)
        is_either_blank = is_blank(column) or is_blank(other)
        if pa.types.is_list(other.type) or (is_number(other.type) != is_number(column.type) and not is_either_blank):
            raise BoxError(
                f'column "{column.name}" is {type_name(column.type)} in {origin} but {type_name(other.type)} in '
                f"{asked.name}; to read it as text in both, use text_columns"
            )
