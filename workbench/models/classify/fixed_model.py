"""A model that learns no more, with all that a learner box does to rows before its model sees them."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats2
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Predict, TrainedModel
from workbench.models.classify.model_file import Usage
from workbench.models.classify.screen import with_missing
from workbench.models.classify.words import WordCounts


class FixedModel:
    """`model` is a trained model, or else a function that predicts. Nothing else may change it or the `encoder`."""

    def __init__(
        self, encoder: Encoder, model: TrainedModel | Predict, words: Mapping[str, WordCounts], usage: Usage
    ) -> None:
        self.encoder, self.model, self._words, self._usage = encoder, model, words, usage

    @property
    def columns(self) -> list[str]:
        """Those that rows must have."""
        return [name for name in self.encoder.columns if name not in self._usage.left_out]

    @functools.cached_property
    def predict(self) -> Callable[[Examples], Floats2]:
        """Getting it may compile kernels, and raises Misfit if the model does not fit the encoder."""
        return self.model if callable(self.model) else self.model.predictor(self.encoder)

    def examples(self, rows: pa.RecordBatch) -> Examples:
        rows = with_missing(rows, self.encoder.fields, self._usage.left_out)
        for name, words in self._words.items():
            rows = rows.set_column(rows.schema.get_field_index(name), name, words.suggestions(rows.column(name)))
        examples = self.encoder.encode(rows, learn=False)
        for values, name in zip(examples.numbers.T, self.encoder.number_columns, strict=False):
            values.clip(*self._usage.limits.get(name, (-np.inf, np.inf)), out=values)
        return examples
