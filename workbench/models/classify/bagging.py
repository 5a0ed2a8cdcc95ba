"""The bagging box."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError, suggest
from workbench.core.box.box import Catalog, Site
from workbench.core.box.params import describe, param, seed_param, validate
from workbench.core.box.roles import MayBeUnsavable, why_unsavable
from workbench.core.box.views import Curves, Line, Table, View
from workbench.core.rows.windows import MAX_WINDOW
from workbench.models.classify.classifier_box import ClassifierBox, MethodHost
from workbench.models.classify.ensembles import BlockEnsemble, OnlineEnsemble
from workbench.models.classify.examples import Encoder
from workbench.models.classify.jury import FOLDS
from workbench.models.classify.learner import Learner, Predict, TrainedModel
from workbench.models.classify.params import PredictorParams
from workbench.models.classify.windowed import Windowed

_MOST_CURVES = 8
_ROWS_PER_CALL = 150
"""Calling a member costs about as much as predicting this many rows."""


class BaggingParams(PredictorParams):
    learner: str = param("naive_bayes", "The classifier box that the members are.", box_type=ClassifierBox)
    settings: dict[str, Any] = param({}, "The members' own parameters.", settings_of="learner")
    mode: Literal["blocks", "online"] = param(
        "blocks", "Train a new member on each block, or let all members learn each row a random number of times."
    )
    members: int = param(15, "How many members to keep.", least=1, most=1000)
    block: int = param(
        500, "Each block of this many rows trains one new member.", unit="rows", least=2, most=MAX_WINDOW
    )
    seed: int = seed_param()


@dataclass(frozen=True)
class MemberFactory:
    """Makes the members. Unlike a closure, it can be sent to a worker."""

    encoder: Encoder
    member: type[ClassifierBox[Any]]
    settings: Any
    seed: int
    is_for_block: bool

    def __call__(self, number: int) -> Learner:
        return self.member.new_member(self.encoder, self.settings, self.seed + number, is_for_block=self.is_for_block)


class Bagging(MayBeUnsavable, ClassifierBox[BaggingParams]):
    """Predicts a class with an ensemble of any classifier.

    By `blocks`, it follows drift. Each block of rows trains one new member. A member's weight is how far its mean
    squared error on the newest block is below that of guessing. The best members stay, and their probabilities are
    averaged by weight. `online`, all members learn from the whole stream, and follow drift only if they do so alone.
    """

    name = "bagging"
    icon = "account-group-outline"
    params_model = BaggingParams
    learner: BlockEnsemble | OnlineEnsemble

    def __init__(self, params: BaggingParams, site: Site) -> None:
        super().__init__(params, site)
        self._recipe = self.recipe(params, site.catalog)
        self.host = self.host_of(self._recipe)
        member, settings = _member(params, site.catalog)
        self._can_be_copied = member.can_be_saved
        if params.save and not member.can_be_saved:
            raise BoxError(f"an ensemble of {params.learner} cannot be saved, since that would take a pickle", "save")
        is_by_blocks = params.mode == "blocks"
        self.choices["settings"] = [
            name for name in member.own_parameters() if not is_by_blocks or name not in _extents(member)
        ]
        self.choices |= {f"settings {name}": offered for name, offered in member.member_choices().items()}
        self._cost = member.member_cost(settings, params.block if is_by_blocks else None)
        if self.order.by == "port" and is_by_blocks and not self.shuffled_port:
            self.notes["order"] = (
                f"The last block of {site.inputs['learn'].name} judges the members: do not sort it by class."
            )

    def copy_of_model(self) -> tuple[Encoder, TrainedModel | Predict] | None:
        return super().copy_of_model() if self._can_be_copied else None

    def new_learner(self) -> Learner:
        learns_whole_file = self.order.by == "port" and "window" not in self.params.settings
        return self.new_member(self.encoder, self._recipe, 0, is_for_block=learns_whole_file)

    @classmethod
    def recipe(cls, params: BaggingParams, catalog: Catalog) -> Any:
        member, settings = _member(params, catalog)
        try:
            return params, member, member.recipe(settings, catalog)
        except BoxError as error:
            raise BoxError(f"for the members, {error}", "settings") from None

    @classmethod
    def host_of(cls, recipe: Any) -> MethodHost | None:
        _, member, its_recipe = recipe
        return member.host_of(its_recipe)

    @classmethod
    def new_member(cls, encoder: Encoder, recipe: Any, seed: int, *, is_for_block: bool) -> Learner:
        params, member, settings = recipe
        seed = (params.seed + 1009 * seed) % 2**62
        new = MemberFactory(encoder, member, settings, seed, is_for_block or params.mode == "blocks")
        if params.mode == "online":
            return OnlineEnsemble(encoder, new, params.members, seed)
        return BlockEnsemble(encoder, new, params.members, params.block)

    @classmethod
    def why_unsavable(cls, using: Mapping[str, Any], catalog: Catalog) -> str:
        member = catalog.get(using.get("learner", ""))
        return why_unsavable(member, using.get("settings", {}), catalog) if member else ""

    def views(self) -> list[View]:
        ensemble = self.learner
        return _views_online(ensemble) if isinstance(ensemble, OnlineEnsemble) else _views_by_blocks(ensemble)

    def passes_per_row(self) -> int:
        params = self.params
        if params.mode == "online":
            return self._cost * 2 * params.members
        return self._cost * (params.members + 2 * FOLDS) * (1 + _ROWS_PER_CALL // params.block)


def _extents(member: type) -> tuple[str, ...]:
    """A plug-in's settings of these names are its own affair."""
    return ("window", "slide") if issubclass(member, Windowed) else ()


def _member(params: BaggingParams, catalog: Catalog) -> tuple[type[ClassifierBox[Any]], Any]:
    classifiers = {name: box for name, box in catalog.items() if issubclass(box, ClassifierBox)}
    if (member := classifiers.get(params.learner)) is None:
        raise BoxError(
            f'learner "{params.learner}" is not a classifier{suggest(params.learner, classifiers)}', "learner"
        )
    declared, own = describe(member.params_model), member.own_parameters()
    for name in sorted(params.settings.keys() - own):
        raise BoxError(f'a member that is a {params.learner} has no setting "{name}"{suggest(name, own)}', "settings")
    using = {name: declared[name].parse(it) if isinstance(it, str) else it for name, it in params.settings.items()}
    for name in (name for name in _extents(member) if name in using):
        if params.mode == "blocks":
            raise BoxError(f"by blocks, a member has its whole block and no {name}; set block instead", "settings")
        if isinstance(using[name], str):
            raise BoxError(f"a member's {name} must be a number of rows", "settings")
    try:
        return member, validate(member.params_model, using)
    except BoxError as error:
        raise BoxError(f"for the members, {error}", "settings") from None


def _views_by_blocks(ensemble: BlockEnsemble) -> list[View]:
    members = ensemble.members
    columns = {
        "trained on block": pa.array([member.block for member in members], pa.int64()),
        "weight": pa.array([member.weight for member in members], pa.float64()),
        "squared error": pa.array([member.error for member in members], pa.float64()),
    }
    lines = [Line(f"block {it.block}:", np.array(it.weights), it.block) for it in members[:_MOST_CURVES]]
    return [Table("Members", pa.record_batch(columns)), Curves("Weights", "row", {it.label: it for it in lines})]


def _views_online(ensemble: OnlineEnsemble) -> list[View]:
    columns = {
        "member": np.arange(1, len(ensemble.members) + 1),
        "weight": np.full(len(ensemble.members), 1 / len(ensemble.members)),
        "rows learnt": ensemble.learnt.copy(),
        "accuracy": pa.array(ensemble.right / np.maximum(ensemble.tried, 1), mask=ensemble.tried == 0),
    }
    return [Table("Members", pa.record_batch(columns))]
