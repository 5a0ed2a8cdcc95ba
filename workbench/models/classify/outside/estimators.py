"""An estimator that is chosen by name from a library's own list, so that a flow can import nothing else."""

import inspect
import json
import pickle
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar

from workbench.core.base.errors import BoxError, suggest
from workbench.core.box.box import Catalog
from workbench.core.box.params import param, seed_param
from workbench.models.classify.classifier_box import ClassifierBox
from workbench.models.classify.examples import Encoder
from workbench.models.classify.learner import Predict
from workbench.models.classify.params import PredictorParams

MOST_CATEGORIES = 50
"""Of one column, where each becomes a column of its own."""
_WORDS = {"None": None, "True": True, "False": False}
_BARRED = ("verbose", "n_jobs", "nominal_attributes")
"""They would write to the flow's standard output, start processes, or contradict the columns' types."""
_hearing = threading.Lock()
"""Python's handling of warnings is shared by all threads."""


def estimator_param(default: str) -> Any:
    return param(default, "The name of its class. Those that need another estimator are left out.", role="offered")


class OutsideParams(PredictorParams):
    estimator: str
    arguments: dict[str, Any] = param({}, "For its constructor: numbers, text, lists, true, false or null.")
    standardize: bool = param(True, "Give it numbers in deviations from their mean.")
    seed: int = seed_param()


def needs_nothing(estimator: type) -> bool:
    return all(it.default is not it.empty for it in inspect.signature(estimator).parameters.values())


@dataclass(frozen=True)
class Estimator:
    kind: type
    arguments: Mapping[str, Any]
    is_numeric: bool
    params: OutsideParams

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.kind).parameters

    def new(self, seed: int, **ours: Any) -> Any:
        seeds = {name: (self.params.seed ^ seed) % 2**32 for name in ("random_state", "seed") if self.takes(name)}
        return self.kind(**seeds | dict(self.arguments) | ours)

    @contextmanager
    def blamed(self, notes: dict[str, str]) -> Iterator[None]:
        """Its errors become the box's, and its warnings notes."""
        try:
            with _hearing, warnings.catch_warnings(record=True) as heard:
                warnings.simplefilter("always")
                yield
        except Exception as error:
            needs_counts = self.params.standardize and self.kind.__name__.endswith("NB")
            hint = "; if it takes counts, turn standardize off" if needs_counts else ""
            raise BoxError(
                f"{self.kind.__name__} failed: {_first_line(error).rstrip('.')}{hint}", "arguments"
            ) from None
        for warning in heard[:1]:
            notes["warning"] = f"{self.kind.__name__} warned: {_first_line(warning.message)}"


def size_of(model: Any) -> int:
    """Neither library says how large a model is. These bytes are only counted."""
    return len(pickle.dumps(model))


def _first_line(error: Exception | str) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def _meant(value: Any) -> Any:
    """A form gives every value as text."""
    try:
        return _WORDS[value] if value in _WORDS else json.loads(value)
    except (TypeError, ValueError, RecursionError):
        return value


P = TypeVar("P", bound=OutsideParams)


class Outside(ClassifierBox[P]):
    can_be_saved = False

    def copy_of_model(self) -> tuple[Encoder, Predict]:
        learner = deepcopy(self.learner, {id(self.encoder): (encoder := self.encoder.copy())})
        return encoder, learner.predict

    @classmethod
    def estimators(cls) -> Mapping[str, tuple[type, bool]]:
        """By name, with whether each predicts numbers."""
        raise NotImplementedError

    @classmethod
    def chosen(cls, params: OutsideParams) -> Estimator:
        known = cls.estimators()
        if params.estimator not in known:
            raise BoxError(f'no estimator "{params.estimator}"{suggest(params.estimator, known)}', "estimator")
        kind, is_numeric = known[params.estimator]
        allowed = [name for name in inspect.signature(kind).parameters if name not in _BARRED]
        for name in (name for name in params.arguments if name not in allowed):
            raise BoxError(f'{params.estimator} cannot be given "{name}"{suggest(name, allowed)}', "arguments")
        estimator = Estimator(kind, {name: _meant(it) for name, it in params.arguments.items()}, is_numeric, params)
        try:
            with _hearing, warnings.catch_warnings(action="ignore"):
                getattr(estimator.new(0), "_validate_params", lambda: None)()  # scikit-learn's would wait for a fit
        except Exception as error:
            raise BoxError(_first_line(error), "arguments") from None
        return estimator

    @classmethod
    def recipe(cls, params: OutsideParams, catalog: Catalog) -> Estimator:
        if (estimator := cls.chosen(params)).is_numeric:
            raise BoxError(f"{params.estimator} predicts numbers, and an ensemble needs a classifier", "estimator")
        return estimator

    @classmethod
    def member_choices(cls) -> dict[str, list[str]]:
        return {"estimator": [name for name, (_, is_numeric) in cls.estimators().items() if not is_numeric]}
