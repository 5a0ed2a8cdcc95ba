"""The scikit_learn box."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.extras import from_extra
from workbench.core.base.kernels import Codes, Floats2
from workbench.core.base.restorable import Restorable, Saved
from workbench.core.box.box import Site
from workbench.core.box.params import slide_param
from workbench.core.rows.vocabulary import renumbered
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
from workbench.models.classify.windowed import Refitted, Windowed, WindowedParams, model_window

_FEW_ROWS = 100
"""Many estimators refuse a handful of rows. Up to so many, that is no fault."""


class Features:
    """Rows as a full matrix of numbers, on the terms of one window. Columns that never vary there are left out."""

    def __init__(self, window: Examples, *, standardizes: bool) -> None:
        numbers = window.numbers
        self._varied = np.flatnonzero(np.fmin.reduce(numbers) < np.fmax.reduce(numbers))
        self._means = np.nanmean(numbers[:, self._varied], axis=0)
        self._deviations = np.nanstd(numbers[:, self._varied], axis=0) if standardizes else None
        self.codes: list[Codes] = []
        for column in window.categories.T:
            codes, counts = np.unique(column[column >= 0], return_counts=True)
            self.codes.append(np.sort(codes[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]]))

    def of(self, examples: Examples) -> Floats2:
        numbers = examples.numbers[:, self._varied]
        numbers = np.where(np.isnan(numbers), self._means, numbers)
        if self._deviations is not None:
            numbers = (numbers - self._means) / np.maximum(self._deviations, 1e-150)
        pairs = zip(examples.categories.T, self.codes, strict=True)
        return np.hstack([numbers, *((column[:, None] == codes) & (codes >= 0) for column, codes in pairs)])


class Fitted(Refitted, Restorable):
    """With too little to go on, it gives the window's shares of the classes, or its mean.

    A checkpoint has what the model was fitted on, not the model, which is fitted again with the same seed.
    """

    unsaved = ("_model",)

    def __init__(self, encoder: Encoder, estimator: Estimator, seed: int, window: Extent | None, slide: Extent) -> None:
        super().__init__(encoder, window, slide)
        self._estimator, self._seed, self._notes, self._model_bytes = estimator, seed, dict[str, str](), 0
        self._model: Any = None
        self._fitted_on: tuple[Floats2, NDArray[Any]] | None = None
        self._is_late = False
        """Its last fit failed."""
        self._features: Features | None = None
        self._prior = encoder.no_answers(1)[0]

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._model_bytes

    @property
    def notes(self) -> dict[str, str]:
        return self._notes

    def restore(self, saved: Saved) -> None:
        super().restore(saved)
        with self._estimator.blamed({}):
            self._model = self._fitted_on and self._estimator.new(self._seed).fit(*map(np.copy, self._fitted_on))

    def fit(self, examples: Examples) -> None:
        is_numeric, self._model, self._prior = self.encoder.is_numeric, None, self.encoder.no_answers(1)[0]
        self._fitted_on = None
        if not len(examples):
            return
        target = examples.numbers[:, -1] if is_numeric else examples.labels
        self._prior = target.mean(keepdims=True) if is_numeric else np.bincount(target) / len(target)
        inputs = Examples(examples.numbers[:, : len(self.encoder.number_columns)], examples.categories, examples.labels)
        self._features = Features(inputs, standardizes=self._estimator.params.standardize)
        if target.min() == target.max() or not (table := self._features.of(examples)).size:
            return
        is_warming_up = len(examples) <= _FEW_ROWS or (isinstance(self._slide, int) and self.fitted[1] < self._slide)
        try:
            with self._estimator.blamed(self._notes if len(examples) > _FEW_ROWS or self.is_concluded else {}):
                (model := self._estimator.new(self._seed).fit(table.copy(), target)).predict(table[:1])
        except BoxError as error:
            if self.is_concluded or not is_warming_up:
                raise
            self._notes["unfitted"] = f"Answers without a model for now. On {len(examples):,} rows, {error}."
        else:
            self._model, self._fitted_on = model, (table, target.copy())
            self._model_bytes = size_of(model) + table.nbytes + target.nbytes
            self._notes |= {"unfitted": f"Had no model before row {self.fitted[1]:,}."} if self._is_late else {}
        self._is_late = self._model is None

    def conclude(self) -> None:
        self.fitted = (0, 0) if self._is_late else self.fitted
        super().conclude()

    def answer(self, examples: Examples) -> Floats2:
        out, model = self.encoder.no_answers(len(examples)), self._model
        if model is None or self._features is None or not len(examples):
            out[:, : len(self._prior)] = self._prior
            return out
        with self._estimator.blamed(self._notes):
            table = self._features.of(examples)
            if self.encoder.is_numeric:
                out[:, 0] = model.predict(table).ravel()
            elif hasattr(model, "predict_proba"):
                out[:, model.classes_] = np.nan_to_num(model.predict_proba(table))
            else:
                out[np.arange(len(out)), model.predict(table)] = 1
        return out

    def forget(self, kept: NDArray[np.bool_]) -> None:
        super().forget(kept)
        if self._features is not None:
            self._features.codes = [renumbered(codes, kept) for codes in self._features.codes]


class ScikitParams(OutsideParams, WindowedParams):
    estimator: str = estimator_param("LogisticRegression")
    window: Extent | None = model_window(5000)
    slide: Extent = slide_param(1000, "How often it is fitted again.")


class ScikitLearn(Windowed[ScikitParams], Outside[ScikitParams]):
    """Predicts with a scikit-learn classifier or regressor, fitted at every slide.

    A missing number is given the window's mean, and each of a column's 50 commonest categories becomes a column of 0
    and 1. It needs the `scikit-learn` extra.
    """

    name = "scikit_learn"
    icon = "flask-outline"
    params_model = ScikitParams
    unsaved = ("_estimator",)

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
