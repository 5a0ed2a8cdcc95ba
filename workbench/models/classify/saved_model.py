"""The saved_model box."""

import zipfile
from collections.abc import Sequence
from copy import deepcopy
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Box, Output, Port, Site, in_steps
from workbench.core.box.carry import carry_param
from workbench.core.box.params import Params, param
from workbench.core.box.reasons import Explainer, Explains
from workbench.core.box.roles import ReadsColumns, ReadsFiles
from workbench.core.rows.batch import Kind
from workbench.models.classify.bayes_learner import BayesModel
from workbench.models.classify.boosting.model import BoostedModel
from workbench.models.classify.budget import code_of
from workbench.models.classify.c45 import C45Tree
from workbench.models.classify.ensembles import Vote
from workbench.models.classify.examples import Encoder
from workbench.models.classify.explainer import ModelExplainer
from workbench.models.classify.fixed_model import FixedModel
from workbench.models.classify.hoeffding.packed import PackedTrees
from workbench.models.classify.knn import KnnModel
from workbench.models.classify.model_file import read_head, read_model, read_words, refusing_damage
from workbench.models.classify.predictions import (
    LIKELIEST,
    PREDICTED,
    PROBABLE,
    TABLES,
    Decision,
    Predictions,
    as_table,
    check_alike,
    widened,
)
from workbench.models.classify.regression_learner import LinearModel

_CLASSIFIERS = (BayesModel, BoostedModel, C45Tree, KnnModel, PackedTrees, Vote)
_REGRESSORS = (BoostedModel, LinearModel)


class SavedModelParams(Params):
    path: str = param(..., "A file that a learner's save has made.", role="input file", holds="model")
    carry: list[str] = carry_param()


@stateful("saved model box")
class SavedModel(ReadsColumns, Explains, ReadsFiles, Box[SavedModelParams]):
    """Predicts with a model that was trained and saved in another flow.

    The rows need the columns that it was trained on, in any order. If they have its target too, `evaluate` can score
    it. It does not learn. A model file holds only names and numbers, so opening one runs nothing.
    """

    name = "saved_model"
    family = "Classify"
    icon = "content-save-check-outline"
    params_model = SavedModelParams
    inputs = (Port("rows", "Rows to predict, wide or vertical.", TABLES),)
    outputs = (PREDICTED, PROBABLE)

    _predicted: Annotated[int, Field("predicted")]

    def __init__(self, params: SavedModelParams, site: Site) -> None:
        super().__init__(params, site)
        self.reads = [path := site.path(params.path)]
        self._head = head = read_head(path)
        check_alike(
            [it for it in head.fields if it.name not in head.usage.left_out],
            path.name,
            as_table(site.inputs["rows"]),
            "path",
        )
        self._encoder = Encoder(head.fields, head.target, is_numeric=head.is_numeric)
        self._predictions = Predictions(
            self._encoder, site.inputs["rows"], site, params.carry, ranks_certain=head.usage.ranks_certain
        )
        if site.inputs["rows"].kind is not Kind.VERTICAL:
            self.columns_read = {"rows": [head.target, *(column.name for column in head.fields)]}
        if carried := self._predictions.carried.names:
            self.columns_passed = {("predictions", "rows"): carried}
        self._predicted = 0
        self.streams = dict(self._predictions.streams)
        self.notes["model"] = f'Predicts "{head.target}" by {head.box}, with a model of {count(head.rows, "row")}.'
        if head.usage.left_out:
            self.notes["identifiers"] = f"Left out, as they seemed to identify rows: {listing(head.usage.left_out)}."
        if cut := head.usage.cut:
            share = f"{100 * cut.false_alarms:g}%"
            self.notes["positive"] = f'Predicts "{cut.positive}" as was set for {share} of false alarms.'

    def open(self) -> None:
        load_kernels(Predictions.__module__)
        path, kinds = self.reads[0], _REGRESSORS if self._head.is_numeric else _CLASSIFIERS
        model, self._bytes = read_model(path, self._head, self._encoder, kinds)
        self._words = read_words(path, self._head)
        load_kernels(*{type(each).__module__ for each in self._words.values()})
        with refusing_damage(path), zipfile.ZipFile(path) as archive:
            self._fixed = FixedModel(self._encoder, model, self._words, self._head.usage)
            self._predict = self._fixed.predict
            self._checksums = [entry.CRC for entry in archive.infolist()]

    @property
    def _model_in_use(self) -> Annotated[list[int], Field("checksums")]:
        return self._checksums

    @_model_in_use.setter
    def _model_in_use(self, checksums: list[int]) -> None:
        if checksums != self._checksums:
            raise BoxError(f"{self.reads[0].name} holds another model now", "path")

    def process(self, arrived: Batches) -> Output:
        rows = {"rows": widened(arrived["rows"], self.site.inputs["rows"])}
        return in_steps(self._take, rows, 1 + min(self._bytes // 16, 100_000))

    def state_bytes(self) -> int:
        return self._bytes + self._encoder.nbytes + sum(each.counts.nbytes for each in self._words.values())

    def summary(self) -> str:
        return f"predicted {count(self._predicted, 'row')}"

    def explainer(self, seen: Sequence[pa.Table]) -> Explainer | None:
        fixed = FixedModel(self._encoder.copy(), deepcopy(self._fixed.model), self._words, self._head.usage)
        explainer = ModelExplainer(fixed, seen, self._predictions.carried_as, "the saved model", is_the_same=True)
        return explainer if explainer.has_rows else None

    def _take(self, wide: Batches) -> Batches:
        asked, head = wide["rows"], self._head
        answers = self._predict(self._fixed.examples(asked.rows))
        self._predicted += len(asked)
        decision, in_full = LIKELIEST, "probabilities" in self.site.wired
        if saved := head.usage.cut:
            decision = Decision(code_of(saved.positive, head.classes), np.full(len(asked), saved.log_odds))
        return self._predictions.of(asked, asked.rows, asked.row_numbers, answers, decision, in_full=in_full)
