"""The scikit_learn box."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.extras import from_extra
from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, record, stateful, within
from workbench.core.box.box import Site
from workbench.core.box.params import slide_param
from workbench.core.box.roles import NeedsExtra
from workbench.core.rows.vocabulary import MISSING, renumbered
from workbench.core.rows.windows import Extent
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.outside.estimators import (
    MOST_CATEGORIES,
    Estimator,
    Outside,
    OutsideParams,
    estimator_param,
    needs_nothing,
    size_of,
)
from workbench.models.classify.over_window import Refitted
from workbench.models.classify.windowed import Windowed, WindowedParams, model_window

_FEW_ROWS = 100
"""Many estimators refuse a handful of rows. Up to so many, that is no fault."""


@record("matrix form")
@dataclass(frozen=True)
class MatrixForm:
    """Rows as a full matrix of numbers, on the terms of one window. Columns that never vary there are left out."""

    varied: Annotated[Ints, Field("varied", shape=("varied",), below="number columns")]
    means: Annotated[Floats, Field("means", shape=("varied",), least=-1e141, most=1e141)]
    deviations: Annotated[Floats | None, Field("deviations", shape=("varied",), least=0)]
    codes: Annotated[list[Codes], Field("codes", ("category columns", None), least=MISSING, below="known categories")]
    """The categories of each column that become columns of their own."""

    @classmethod
    def for_window(cls, numbers: Floats2, categories: Codes2, *, standardizes: bool) -> "MatrixForm":
        varied, commonest = np.flatnonzero(np.fmin.reduce(numbers) < np.fmax.reduce(numbers)), []
        for column in categories.T:
            codes, counts = np.unique(column[column >= 0], return_counts=True)
            commonest.append(np.sort(codes[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]]))
        deviations = np.nanstd(numbers[:, varied], axis=0) if standardizes else None
        return cls(varied, np.nanmean(numbers[:, varied], axis=0), deviations, commonest)

    def of(self, examples: Examples) -> Floats2:
        numbers = examples.numbers[:, self.varied]
        numbers = np.where(np.isnan(numbers), self.means, numbers)
        if self.deviations is not None:
            numbers = (numbers - self.means) / np.maximum(self.deviations, 1e-150)
        pairs = zip(examples.categories.T, self.codes, strict=True)
        return np.hstack([numbers, *((column[:, None] == codes) & (codes >= 0) for column, codes in pairs)])


@record("training set")
class TrainingSet(NamedTuple):
    form: Annotated[MatrixForm, Field("form")]
    table: Annotated[Floats2, Field("table", shape=("rows", None))]
    target: Annotated[Floats, Field("target", shape=("rows",))]
    """Amounts, or the codes of classes."""


@stateful("scikit-learn learner")
class Fitted(Refitted):
    """With too little to go on, it gives the window's shares of the classes, or its mean.

    A checkpoint has what the model was fitted on, not the model, which is fitted again with the same seed.
    """

    _training: Annotated[TrainingSet | None, Field("training")]
    _prior: Annotated[Floats, Field("prior", shape=(None,))]
    _is_late: Annotated[bool, Field("is_late")]
    """Its last fit failed."""
    _notes: Annotated[dict[str, str], Field("notes")]
    _model: Annotated[Any, UNSAVED]
    _model_bytes: Annotated[int, UNSAVED]

    def __init__(self, encoder: Encoder, estimator: Estimator, seed: int, window: Extent | None, slide: Extent) -> None:
        super().__init__(encoder, window, slide)
        self._estimator, self._seed = estimator, seed
        self._training, self._model, self._model_bytes = None, None, 0
        self._prior, self._is_late, self._notes = encoder.no_answers(1)[0], False, {}

    @after_restore
    def _fit_again(self) -> None:
        insist(len(self._prior) <= self.encoder.no_answers(0).shape[1], "prior")
        if (training := self._training) is not None:
            insist(training.table.shape[1] == training.form.of(self.encoder.nothing).shape[1], "training")
            insist(self.encoder.is_numeric or within(training.target, 0, len(self.encoder.classes)), "training")
            self._fit_on(training, {})

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._model_bytes

    @property
    def notes(self) -> dict[str, str]:
        return self._notes

    def fit(self, examples: Examples) -> None:
        is_numeric, self._prior = self.encoder.is_numeric, self.encoder.no_answers(1)[0]
        self._training = self._model = None
        if not len(examples):
            return
        target = examples.numbers[:, -1] if is_numeric else examples.labels
        self._prior = target.mean(keepdims=True) if is_numeric else np.bincount(target) / len(target)
        numbers = examples.numbers[:, : len(self.encoder.number_columns)]
        form = MatrixForm.for_window(numbers, examples.categories, standardizes=self._estimator.params.standardize)
        if target.min() == target.max() or not (table := form.of(examples)).size:
            return
        is_warming_up = len(examples) <= _FEW_ROWS or (isinstance(self._slide, int) and self.fitted[1] < self._slide)
        notes = self._notes if len(examples) > _FEW_ROWS or self.is_concluded else {}
        try:
            self._fit_on(TrainingSet(form, table, target.astype(np.float64)), notes)
        except BoxError as error:
            if self.is_concluded or not is_warming_up:
                raise
            self._notes["unfitted"] = f"Answers without a model for now. On {len(examples):,} rows, {error}."
        else:
            if self._is_late:
                self._notes["unfitted"] = f"Had no model before row {self.fitted[1]:,}."
        self._is_late = self._model is None

    def conclude(self) -> None:
        self.fitted = (0, 0) if self._is_late else self.fitted
        super().conclude()

    def answer(self, examples: Examples) -> Floats2:
        out, model = self.encoder.no_answers(len(examples)), self._model
        if self._training is None or not len(examples):
            out[:, : len(self._prior)] = self._prior
            return out
        with self._estimator.blamed(self._notes):
            table = self._training.form.of(examples)
            if self.encoder.is_numeric:
                out[:, 0] = model.predict(table).ravel()
            elif hasattr(model, "predict_proba"):
                out[:, model.classes_] = np.nan_to_num(model.predict_proba(table))
            else:
                out[np.arange(len(out)), model.predict(table)] = 1
        return out

    def forget(self, kept: NDArray[np.bool_]) -> None:
        super().forget(kept)
        if self._training is not None:
            for codes in self._training.form.codes:
                codes[:] = renumbered(codes, kept)

    def _fit_on(self, training: TrainingSet, notes: dict[str, str]) -> None:
        _, table, target = training
        with self._estimator.blamed(notes):
            given = target.astype(np.float64 if self.encoder.is_numeric else np.int32)
            (model := self._estimator.new(self._seed).fit(table.copy(), given)).predict(table[:1])
        self._model, self._training = model, training
        self._model_bytes = size_of(model) + table.nbytes + target.nbytes


class ScikitParams(OutsideParams, WindowedParams):
    estimator: str = estimator_param("LogisticRegression")
    window: Extent | None = model_window(5000)
    slide: Extent = slide_param(1000, "How often it is fitted again.")


class ScikitLearn(NeedsExtra, Windowed[ScikitParams], Outside[ScikitParams]):
    """Predicts with a scikit-learn classifier or regressor, fitted at every slide.

    A missing number is given the window's mean, and each of a column's 50 commonest categories becomes a column of 0
    and 1. It needs the `scikit-learn` extra.
    """

    name = "scikit_learn"
    extra = ("sklearn.utils", "scikit-learn")
    icon = "flask-outline"
    params_model = ScikitParams

    def __init__(self, params: ScikitParams, site: Site) -> None:
        self._estimator = self.chosen(params)
        super().__init__(params, site, is_numeric=self._estimator.is_numeric)
        self.choices["estimator"] = list(self.estimators())

    @classmethod
    @functools.cache
    def estimators(cls) -> Mapping[str, tuple[type, bool]]:
        listed = from_extra("sklearn.utils", "scikit-learn").all_estimators
        return {
            name: (kind, role == "regressor")
            for role in ("classifier", "regressor")
            for name, kind in listed(role)
            if needs_nothing(kind) and not name.startswith(("MultiTask", "SelfTraining", "Isotonic", "CCA", "PLSCanon"))
        }

    def new_learner(self) -> Fitted:
        return Fitted(self.encoder, self._estimator, 0, self.window, self.params.slide)

    @classmethod
    def new_member(cls, encoder: Encoder, estimator: Estimator, seed: int, *, is_for_block: bool) -> Fitted:
        params = estimator.params
        assert isinstance(params, ScikitParams)
        return Fitted(encoder, estimator, seed, None if is_for_block else params.window, params.slide)

    @classmethod
    def member_cost(cls, params: ScikitParams, block: int | None) -> int:
        return 300

    def passes_per_row(self) -> int:
        return 1 + 500_000 // self.rows_a_slide()
