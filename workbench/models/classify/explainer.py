"""Why a model predicts as it does, in the analyst's terms."""

import functools
import threading
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import cell, listing, rough
from workbench.core.box.reasons import Why
from workbench.core.rows.columns import as_matrix, as_share, to_show
from workbench.models.classify import influence
from workbench.models.classify.examples import Examples
from workbench.models.classify.fixed_model import FixedModel
from workbench.models.classify.paths import path_of

USUAL_ROWS = 400
"""A row is compared with so many of those that the run has kept, drawn at random."""

_RANKING = pa.schema([("column", pa.string()), as_share(pa.field("influence", pa.float64()))])


class ModelExplainer:
    """`carried` has the output's name for each column that it carries.

    If the model `is_the_same` that made the predictions, it has learnt nothing since.
    """

    def __init__(
        self, fixed: FixedModel, seen: Sequence[pa.Table], carried: Mapping[str, str], model: str, *, is_the_same: bool
    ) -> None:
        self._fixed, self._carried, self.model, self._is_the_same = fixed, carried, model, is_the_same
        self._names = [*fixed.encoder.number_columns, *fixed.encoder.category_columns]
        self._lock, self._ranking = threading.Lock(), None
        self._seen = next((it for it in seen if len(it) and set(fixed.columns) <= set(it.schema.names)), None)

    @property
    def has_rows(self) -> bool:
        return self._seen is not None

    def ranking(self) -> pa.Table:
        with self._lock:
            if self._ranking is None:
                moved = influence.influences(self._fixed.predict, self._usual, len(self._names))
                order = [at for at in np.argsort(-moved, kind="stable") if self._names[at] in self._fixed.columns]
                names = pa.array([self._names[at] for at in order], pa.string())
                self._ranking = pa.table([names, moved[order] / (moved.sum() or 1)], schema=_RANKING)
            return self._ranking

    def why(self, prediction: pa.Table) -> Why:
        fixed, encoder, given = self._fixed, self._fixed.encoder, self._input_of(prediction)
        said = prediction.column("prediction")[0].as_py() if "prediction" in prediction.schema.names else None
        with self._lock:
            (answers,) = fixed.predict(row := fixed.examples(given))
            if not (np.isfinite(answers).all() and (encoder.is_numeric or answers.any())):
                raise BoxError("the model has no answer yet")
            classes = encoder.classes.texts[: len(answers)]
            label = classes.index(said) if said in classes else int(answers.argmax())
            effects, usual = influence.effects(fixed.predict, row, self._usual, len(self._names), label)
        order = [at for at in np.argsort(-np.abs(effects), kind="stable") if self._names[at] in fixed.columns]
        names = [self._names[at] for at in order]
        values = {name: cell(to_show(given.column(name))[0]) or "(missing)" for name in names}
        drawn_in = self._drawn_in(given, row)
        values |= {name: f"{values[name]} (taken as {cell(number)})" for name, number in drawn_in.items()}
        table = pa.record_batch({"column": names, "value": list(values.values()), "effect": effects[order]})
        if encoder.is_numeric:
            gap = float(np.abs(effects).max()) / 10
            answer = f"It predicts {rough(answers[0], gap)}, and {rough(usual, gap)} for the average row."
        else:
            answer = (
                f"It gives {classes[label]} {answers[label]:.0%} for this row, and {usual:.0%} for the average row."
            )
            if answers.max() > answers[label]:
                answer += f" It finds {classes[answers.argmax()]} likelier{'' if self._is_the_same else ' now'}."
        path = tuple(path_of(fixed.model, encoder, row, drawn_in))
        return Why(answer, self._which_model(said), table, not encoder.is_numeric, path)

    def _drawn_in(self, given: pa.RecordBatch, row: Examples) -> dict[str, float]:
        """The numbers that the model takes in place of those that are far outside what it has lately seen."""
        pairs = zip(self._fixed.encoder.number_columns, row.numbers[0].tolist(), strict=False)
        taken = {name: number for name, number in pairs if name in given.schema.names and not np.isnan(number)}
        return {name: number for name, number in taken.items() if number != as_matrix(given, [name])[0, 0]}

    @functools.cached_property
    def _usual(self) -> Examples:
        assert self._seen is not None
        seen = self._seen.select(self._fixed.columns)
        places = np.random.default_rng(0).choice(len(seen), min(len(seen), USUAL_ROWS), replace=False)
        # Arrow's take would first join all the chunks.
        rows = pa.concat_batches([batch for at in places.tolist() for batch in seen.slice(at, 1).to_batches()])
        return self._fixed.examples(rows)

    def _input_of(self, prediction: pa.Table) -> pa.RecordBatch:
        needed = self._fixed.columns
        if lacking := [name for name in needed if self._carried.get(name) not in prediction.schema.names]:
            raise BoxError(f'these rows lack {listing(lacking, 4)}; set carry to "all" on the model, and run it again')
        (rows,) = prediction.select([self._carried[name] for name in needed]).combine_chunks().to_batches()
        return rows.rename_columns(needed)

    def _which_model(self, said: object) -> str:
        if self._is_the_same:
            return f"By {self.model}, which made the prediction."
        then = "There was no model" if said is None else "It was predicted by the model as it stood"
        return f"By {self.model}, which may have learnt this row. {then} when the row came."
