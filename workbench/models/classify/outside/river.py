"""The river box."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.extras import from_extra
from workbench.core.base.kernels import Floats2
from workbench.core.box.box import Catalog, Site
from workbench.core.box.roles import MayBeUnsavable, NeedsExtra
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import RowByRow
from workbench.models.classify.outside.estimators import (
    MOST_CATEGORIES,
    Estimator,
    Outside,
    OutsideParams,
    estimator_param,
    needs_nothing,
    size_of,
)
from workbench.models.classify.ranks import Ranks

_MODULES = ("tree", "forest", "ensemble", "linear_model", "naive_bayes", "neighbors", "rules", "facto", "dummy")
_COST = 5000


def _river(module: str) -> Any:
    return from_extra(f"river.{module}", "river")


class Taught(RowByRow):
    """Its classes are our codes. A tree or forest of classes is given categories as they are, and numbers unscaled."""

    def __init__(self, encoder: Encoder, estimator: Estimator, seed: int) -> None:
        super().__init__(encoder)
        self._is_tree = estimator.takes("nominal_attributes") and not encoder.is_numeric
        nominal = {"nominal_attributes": encoder.category_columns or None} if self._is_tree else {}
        self._estimator, self._model, self._notes = estimator, estimator.new(seed, **nominal), dict[str, str]()
        if not encoder.is_numeric and not self._model._multiclass:
            self._model = _river("multiclass").OneVsRestClassifier(self._model)
        is_scaled = estimator.params.standardize and not self._is_tree
        self._scaler = _river("preprocessing").StandardScaler() if is_scaled else None
        self._ranks, self._flags = Ranks(encoder, MOST_CATEGORIES), dict[str, float]()
        self._learnt = self._measured_at = self._bytes = 0

    @property
    def nbytes(self) -> int:
        return self._bytes + self._ranks.nbytes

    @property
    def notes(self) -> dict[str, str]:
        return self._notes | self._ranks.notes

    def test_then_train(self, examples: Examples) -> Floats2:
        encoder = self.encoder
        out, ranks = encoder.no_answers(len(examples)), self._ranks.of(examples.categories)
        rows = zip(examples.numbers.tolist(), ranks.tolist(), examples.labels.tolist(), out, strict=True)
        with self._estimator.blamed(self._notes):
            for values, own_ranks, label, answer in rows:
                numbers = {name: x for name, x in zip(encoder.number_columns, values, strict=False) if x == x}
                categories = {name: it for name, it in zip(encoder.category_columns, own_ranks, strict=True) if it >= 0}
                if self._learnt:
                    self._answer(self._features(numbers, categories, learn=False), answer)
                if label >= 0:
                    target = values[-1] if encoder.is_numeric else label
                    self._model.learn_one(self._features(numbers, categories, learn=True), target)
                    self._learnt += 1
            if self._learnt > 1.25 * self._measured_at:
                self._measured_at, self._bytes = self._learnt, size_of(self._model)
        return out

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self._ranks.forget(kept)

    def _features(self, numbers: dict[str, float], categories: dict[str, int], *, learn: bool) -> dict[str, Any]:
        if self._is_tree:
            return {**numbers, **{name: str(rank) for name, rank in categories.items()}}
        if self._scaler is not None:
            if learn:
                self._scaler.learn_one(numbers)
            numbers = self._scaler.transform_one(numbers)
        flags = [f"{name}\0{rank}" for name, rank in categories.items()]
        if learn:
            self._flags |= dict.fromkeys(flags, 0.0)
        return numbers | self._flags | {flag: 1.0 for flag in flags if flag in self._flags}

    def _answer(self, features: dict[str, Any], answer: NDArray[np.float64]) -> None:
        if self.encoder.is_numeric:
            guess = self._model.predict_one(features)
            answer[0] = np.nan if guess is None else guess
            return
        try:
            chances = self._model.predict_proba_one(features)
        except NotImplementedError:
            chances = {self._model.predict_one(features): 1.0}
        for label, chance in chances.items():
            if label is not None and chance > 0:
                answer[label] = min(chance, 1.0)


class RiverParams(OutsideParams):
    estimator: str = estimator_param("HoeffdingAdaptiveTreeClassifier")


class River(NeedsExtra, MayBeUnsavable, Outside[RiverParams]):
    """Predicts with a River classifier or regressor, which learns a row at a time.

    Missing values are left out of its rows. Trees and forests that classify get the columns as they are. For the
    others, each category becomes a column of 0 and 1. It needs the `river` extra.
    """

    name = "river"
    extra = ("river", "river")
    icon = "waves"
    params_model = RiverParams

    def __init__(self, params: RiverParams, site: Site) -> None:
        self._estimator = self.chosen(params)
        super().__init__(params, site, is_numeric=self._estimator.is_numeric)
        self.choices["estimator"] = list(self.estimators())

    @classmethod
    @functools.cache
    def estimators(cls) -> Mapping[str, tuple[type, bool]]:
        base, modules = _river("base"), map(_river, _MODULES)
        return {
            name: (kind, issubclass(kind, base.Regressor))
            for module in modules
            for name in sorted(module.__all__)
            if inspect.isclass(kind := getattr(module, name))
            and issubclass(kind, base.Classifier | base.Regressor)
            and not issubclass(kind, base.MultiTargetRegressor)
            and needs_nothing(kind)
        }

    @classmethod
    def why_unsavable(cls, using: Mapping[str, Any], catalog: Catalog) -> str:
        return "a River model can be stored only as a pickle"

    def new_learner(self) -> Taught:
        return Taught(self.encoder, self._estimator, 0)

    @classmethod
    def new_member(cls, encoder: Encoder, estimator: Estimator, seed: int, *, is_for_block: bool) -> Taught:
        return Taught(encoder, estimator, seed)

    @classmethod
    def member_cost(cls, params: RiverParams, block: int | None) -> int:
        return _COST

    def passes_per_row(self) -> int:
        return _COST
