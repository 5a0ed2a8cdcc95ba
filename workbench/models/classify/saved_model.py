"""The saved_model box."""

import zipfile
from collections.abc import Callable

from workbench.core.base import restorable
from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.box.box import Batches, Box, Output, Port, Site, in_steps
from workbench.core.box.params import Params, param
from workbench.core.box.roles import ReadsFiles
from workbench.models.classify import ensembles
from workbench.models.classify.bayes_model import BayesModel
from workbench.models.classify.decision_tree import C45
from workbench.models.classify.examples import Encoder
from workbench.models.classify.hoeffding.grove import Grove
from workbench.models.classify.knn import Neighbours
from workbench.models.classify.learner import Predict, Saved, insist
from workbench.models.classify.linear_regression import Regression
from workbench.models.classify.model_file import read_head, read_model, refusing_damage
from workbench.models.classify.predictions import (
    PREDICTED,
    PROBABLE,
    TABLES,
    Predictions,
    as_table,
    check_alike,
    widened,
)


def _restored(encoder: Encoder, saved: Saved) -> Predict:
    insist(saved.kind in _KINDS and encoder.is_numeric == (saved.kind == "linear"), f'the kind "{saved.kind}"')
    return _KINDS[saved.kind](encoder, saved)


_KINDS: dict[str, Callable[[Encoder, Saved], Predict]] = {
    "bayes": BayesModel.restored,
    "c45": C45.restored,
    "hoeffding": Grove.restored,
    "neighbours": Neighbours.restored,
    "linear": Regression.restored,
    "vote": lambda encoder, saved: ensembles.restored(encoder, saved, _restored),
}


class SavedModelParams(Params):
    path: str = param(..., "A file that a learner's save has made.", role="input file", holds="model")


class SavedModel(ReadsFiles, Box[SavedModelParams]):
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

    def __init__(self, params: SavedModelParams, site: Site) -> None:
        super().__init__(params, site)
        self.reads = [path := site.path(params.path)]
        self._head = head = read_head(path)
        check_alike(head.fields, path.name, as_table(site.inputs["rows"]), "path")
        self._encoder = Encoder(head.fields, head.target, is_numeric=head.is_numeric)
        self._predictions, self._predicted = Predictions(self._encoder, site.inputs["rows"], site), 0
        self.streams = dict(self._predictions.streams)
        self.notes["model"] = f'Predicts "{head.target}" by {head.box}, with a model of {count(head.rows, "row")}.'

    def open(self) -> None:
        saved = read_model(self.reads[0], self._head, self._encoder)
        with refusing_damage(self.reads[0]):
            self._predict = _restored(self._encoder, saved)
        self._bytes = saved.nbytes
        with zipfile.ZipFile(self.reads[0]) as archive:
            self._digest = [entry.CRC for entry in archive.infolist()]

    def snapshot(self) -> restorable.Saved:
        return {"model": self._digest, "predicted": self._predicted}

    def restore(self, saved: restorable.Saved) -> None:
        self._predicted = saved["predicted"]
        if saved["model"] != self._digest:
            raise BoxError(f"{self.reads[0].name} holds another model now", "path")

    def process(self, arrived: Batches) -> Output:
        rows = {"rows": widened(arrived["rows"], self.site.inputs["rows"])}
        return in_steps(self._take, rows, 1 + min(self._bytes // 16, 100_000))

    def state_bytes(self) -> int:
        return self._bytes + self._encoder.nbytes

    def summary(self) -> str:
        return f"predicted {count(self._predicted, 'row')}"

    def _take(self, wide: Batches) -> Batches:
        answers = self._predict(self._encoder.encode((asked := wide["rows"]).rows, learn=False))
        self._predicted += len(asked)
        return self._predictions.of(asked, asked.position, answers, in_full="probabilities" in self.site.wired)
