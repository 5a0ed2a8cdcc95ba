"""A Classifier as a method of the learner box, and so also as the member of an ensemble."""

import weakref
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats2, Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful
from workbench.core.box.box import Catalog, Site
from workbench.core.box.params import Params
from workbench.models.classify.classifier_box import ClassifierBox
from workbench.models.classify.ensembles import shares
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Learner
from workbench.plugins.forms import check_columns
from workbench.plugins.hosted import EDITED, HostedPlugin, PluginBox

_COST, _MEMBER_COST = 1000, 100
"""A guess at `passes_per_row` for code in Python. A member's is lower, since each step costs a request for each."""
_NEVER = np.iinfo(np.int64).max


@stateful("plug-in learner")
class PluginLearner(Learner):
    """One object of the plug-in's class. It is given values, never codes, and is asked only once it has learnt.

    The encoder may already know classes from later rows of the batch, so only those that the object has learnt count.
    """

    can_move = False

    _has_learnt: Annotated[NDArray[np.bool_], Field("has_learnt", shape=(None,))]
    """For each class."""
    _notes: Annotated[dict[str, str], Field("notes")]
    _plugin: Annotated[HostedPlugin, UNSAVED]
    _number: Annotated[int, UNSAVED]

    def __init__(self, encoder: Encoder, plugin: HostedPlugin) -> None:
        super().__init__(encoder)
        encoder.keeps_asked_texts = True
        self._plugin, self._number, self._tuned = plugin, plugin.start(), plugin.params
        weakref.finalize(self, plugin.drop, self._number)
        self._has_learnt, self._notes = np.zeros(0, np.bool_), {}

    @property
    def _attributes(self) -> Annotated[bytes, Field("attributes")]:
        return self._plugin.attributes(self._number)

    @_attributes.setter
    def _attributes(self, attributes: bytes) -> None:
        self._plugin.restore(self._number, attributes)

    @property
    def _digest(self) -> Annotated[str, Field("digest")]:
        return self._plugin.digest

    @_digest.setter
    def _digest(self, digest: str) -> None:
        if digest != self._plugin.digest:
            self._notes |= EDITED

    @after_restore
    def _check(self) -> None:
        insist(len(self._has_learnt) <= len(self.encoder.classes), "has_learnt")

    @property
    def nbytes(self) -> int:
        return self._plugin.bytes_each()

    @property
    def notes(self) -> dict[str, str]:
        return self._notes

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        labelled, out = np.flatnonzero(learn.labels >= 0), self.encoder.no_answers(len(ask))
        known_after = np.full(len(self.encoder.classes), _NEVER)  # how many of these rows each class waits for
        np.minimum.at(known_after, learn.labels[labelled], labelled + 1)
        known_after[np.flatnonzero(self._has_learnt)] = 0
        asked = np.flatnonzero(after >= known_after.min(initial=_NEVER))
        if not len(labelled) and not len(asked):
            return out
        rows, first_asked = (learn, 0) if ask is learn else (Examples.joined([learn, ask.unlabelled()]), len(learn))
        order = np.argsort(np.append(after[asked], labelled), kind="stable")
        answers = self._take_turns(rows, np.append(~(first_asked + asked), labelled)[order])
        self._has_learnt = known_after < _NEVER
        codes = {label: code for code, label in enumerate(self.encoder.classes.texts)}
        for row, weights in zip(asked.tolist(), answers, strict=True):
            for label, weight in weights.items():
                if label in codes and known_after[codes[label]] <= after[row]:
                    out[row, codes[label]] = weight
                elif weight:
                    self._notes.setdefault("unlearnt", f'Passed over "{label}", which predict gave but had not learnt.')
        return shares(out)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        """It holds no codes."""

    def summary(self) -> str:
        if "summary" not in self._plugin.declared.places or not self._has_learnt.any():
            return ""
        return str(self._plugin.ask(self._number, "summary", "summary").result().facts["text"])

    def _take_turns(self, examples: Examples, turns: Ints) -> Any:
        plugin, encoder = self._plugin, self.encoder
        if plugin.params is not self._tuned:
            live = {name: it for name, it in plugin.settings().items() if it != getattr(self._tuned, name)}
            plugin.ask(self._number, "tune", "learn", settings=live).result()
            self._tuned = plugin.params
        numbers = (pa.array(column, from_pandas=True) for column in examples.numbers.T)
        columns = dict(zip(encoder.number_columns, numbers, strict=True))
        columns |= zip(encoder.category_columns, map(encoder.texts_of, examples.categories.T), strict=True)
        values = [*map(columns.get, encoder.columns), encoder.classes.decode(examples.labels)]
        rows = pa.record_batch(values, [*encoder.columns, encoder.target])
        return plugin.ask(self._number, "take_turns", "learn", rows, turns=turns.tolist()).result().facts["answers"]


@stateful("plug-in classifier")
class Classifying(PluginBox, ClassifierBox[Any]):
    can_be_saved = False
    learner: PluginLearner
    host: HostedPlugin

    _line: Annotated[str, Field("summary")]

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        check_columns(self.declared, params, replace(site.inputs["learn"], schema=pa.schema(self.encoder.fields)))
        self.host, self._line = self.recipe(params, site.catalog), ""

    @classmethod
    def recipe(cls, params: Params, catalog: Catalog) -> HostedPlugin:
        return HostedPlugin(cls, params)

    @classmethod
    def host_of(cls, recipe: HostedPlugin) -> HostedPlugin:
        return recipe

    @classmethod
    def new_member(cls, encoder: Encoder, recipe: HostedPlugin, seed: int, *, is_for_block: bool) -> PluginLearner:
        return PluginLearner(encoder, recipe)

    @classmethod
    def member_cost(cls, params: Params, block: int | None) -> int:
        return _MEMBER_COST

    def new_learner(self) -> PluginLearner:
        return PluginLearner(self.encoder, self.host)

    def passes_per_row(self) -> int:
        return _COST

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self.host.params = self.params

    def restart(self, row: int) -> None:
        super().restart(row)
        self._line = ""

    def after_learning(self) -> None:
        self._line = self.learner.summary()

    def summary(self) -> str:
        return f"{super().summary()}; {self._line}" if self._line else super().summary()
