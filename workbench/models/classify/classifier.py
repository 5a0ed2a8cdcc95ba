"""What every classifier box shares: its ports, wide or vertical input, the order of rows, and its predictions."""

from collections import Counter
from itertools import compress
from typing import ClassVar, Literal, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.batch import Batch, Kind, Stream, concatenate
from workbench.core.box import Batches, Box, Order, Output, Port, Site, in_steps
from workbench.core.columns import as_text, choose, choose_target, is_blank, is_number, is_time, require, type_name
from workbench.core.errors import BoxError
from workbench.core.figures import count, listing
from workbench.core.kernels import Floats2, Ints
from workbench.core.params import Params, param, weight_param
from workbench.core.timeline import time_column, time_type, with_hidden_time
from workbench.core.vertical import Verticalized, as_wide
from workbench.core.vocabulary import MISSING
from workbench.models.classify.examples import MAX_CLASSES, Encoder, Examples

PREDICTIONS = pa.schema(
    {"row": pa.int64(), "prediction": pa.string(), "confidence": pa.float64(), "actual": pa.string()}
)

_TABLES = (Kind.ROWS, Kind.VERTICAL, Kind.CLUSTERS)
_NO_ROWS: Ints = np.empty(0, np.int64)


class Learner:
    """A classification method, apart from any box."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        """Learn all of `learn`, predicting each row of `ask` on the way, once `after[row]` of them are learnt.

        Returns a probability for each class that the encoder knows, or all zeros for a row that comes before any model.
        """
        raise NotImplementedError

    def conclude(self) -> None:
        """Training is over: make what use can be made of rows that are waiting for a slide or a block to fill."""

    def forget(self, kept: NDArray[np.bool_]) -> None:
        """Take the categories that are not `kept` to have been missing values, and renumber the others."""
        raise NotImplementedError

    def learn(self, examples: Examples) -> None:
        self.run(examples, self.encoder.nothing, _NO_ROWS)

    def predict(self, examples: Examples) -> Floats2:
        return self.run(self.encoder.nothing, examples, np.zeros(len(examples), np.int64))


class ClassifierParams(Params):
    target: str | None = param(None, "The column to predict.", null="the last", role="column")
    columns: list[str] | None = param(None, "The columns to predict from.", null="all", role="column")
    ignore: list[str] = param([], "Columns to leave out.", role="column")
    order: Literal["row", "learn_first", "arrival"] | None = param(
        None,
        "How rows of learn and classify take turns. By default, a learn stream that ends and has another source is "
        "read first, and live streams of two sources go by arrival. Otherwise they go by row, classify first on a tie.",
        null="automatic",
    )
    weight: float | None = weight_param()


P = TypeVar("P", bound=ClassifierParams)


class Classifier(Box[P]):
    """A subclass supplies its `Learner`, for itself and as a member of an ensemble."""

    family = "Classify"
    inputs = (
        Port("learn", "Labelled rows, wide or vertical.", _TABLES),
        Port(
            "classify", "Rows to predict. If unwired, each learn row is predicted before it is learnt.", _TABLES, False
        ),
    )
    outputs: ClassVar[tuple[Port, ...]] = (
        Port("predictions", "row, prediction, confidence and actual.", (Kind.PREDICTIONS,)),
    )
    sampled_port, sensitivity = "learn", 0.5

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        learn = _as_table(site.inputs["learn"])
        form = site.inputs["learn"].about
        labelled_by = form.target.name if isinstance(form, Verticalized) and form.target is not None else None
        target = choose_target(learn, params.target or labelled_by, params.ignore)
        columns = [learn.schema.field(name) for name in choose(learn, params.columns, params.ignore, target)]
        self.encoder = Encoder(columns, target, evicts=learn.is_open_ended)
        asked = site.inputs.get("classify", site.inputs["learn"])
        self._time = time_column(asked)
        self.streams["predictions"] = Stream(PREDICTIONS, Kind.PREDICTIONS, of=site.name, hidden_time=time_type(asked))
        self.notes["target"] = f'Predicts "{target}" from {count(len(columns), "column")}.'
        if not params.columns and (
            dates := [c.name for c in learn.schema if is_time(c.type) and c.name not in (target, *params.ignore)]
        ):
            self.notes["dates"] = f"Left out, being dates: {listing(dates)}."
        if "classify" in site.inputs:
            _check_alike(columns, learn, _as_table(site.inputs["classify"]))
            order = params.order or _usual_order(site)
            if order == "learn_first" and learn.endless:
                raise BoxError(f"order cannot be learn_first, because {learn.name} never ends", "order")
            self.order = (
                Order("port", ("learn", "classify")) if order == "learn_first" else Order(order, ("classify", "learn"))
            )
        self.learnt = self._predicted = self._evicted = 0

    def new_learner(self) -> Learner:
        raise NotImplementedError

    @classmethod
    def new_member(cls, encoder: Encoder) -> Learner:
        """A learner with default settings that forgets nothing, for an ensemble to train on one block."""
        raise NotImplementedError

    def open(self) -> None:
        self.learner = self.new_learner()

    def process(self, arrived: Batches) -> Output:
        wide = self.widened(arrived)
        classes = len(self.encoder.classes)
        if not classes and "learn" in wide:
            classes = len(wide["learn"].rows.column(self.encoder.target).unique())
        work = self.passes_per_row() * (min(classes, MAX_CLASSES) + 1) * (len(self.encoder.columns) + 4)
        return in_steps(self.take, wide, work)

    def passes_per_row(self) -> int:
        """About how many times each row meets each class and column."""
        return 1

    def before_learning(self, batch: Batch) -> None:
        """These rows are the next that the learner will be given."""

    def widened(self, arrived: Batches) -> Batches:
        forms = {port: self.site.inputs[port].about for port in arrived}
        return {
            port: form.to_wide(arrived[port]) if isinstance(form, Verticalized) else arrived[port]
            for port, form in forms.items()
        }

    def take(self, wide: Batches) -> Batches:
        """Learn from and classify wide rows, which are in order of position."""
        outputs: list[Batch] = []
        while "learn" in wide and (room := self.encoder.room(wide["learn"].rows)) < len(wide["learn"]):
            learn, now, later = wide["learn"], {}, {}
            now["learn"], later["learn"] = learn.part(0, room), learn.part(room)
            if "classify" in wide:
                now["classify"], later["classify"] = wide["classify"].split(int(learn.position[room]) + 1)
            outputs += self._take(now).values()
            self._evict()
            wide = later
        outputs += self._take(wide).values()
        return {"predictions": concatenate(outputs)} if outputs else {}

    def _evict(self) -> None:
        kept = self.encoder.recent()
        column = Counter(compress(self.encoder.categories.columns, ~kept)).most_common(1)[0][0]
        self.learner.forget(kept)
        self.encoder.evict(kept)
        self._evicted += int((~kept).sum())
        self.notes["evicted"] = (
            f"Out of room for categories: evicted the {self._evicted:,} seen longest ago, most of them in "
            f'"{column}". If it identifies rows, add it to ignore.'
        )

    def _take(self, wide: Batches) -> Batches:
        taught, asked = wide.get("learn"), wide.get("classify" if "classify" in self.site.inputs else "learn")
        learn = self.encoder.nothing if taught is None else self.encoder.encode(taught.rows, learn=True)
        self.learnt += len(learn)
        if taught is not None:
            self.before_learning(taught)
        if asked is None:
            self.learner.learn(learn)
            return {}
        if "classify" not in self.site.inputs:
            probabilities = self.learner.run(learn, learn, np.arange(len(learn)))
        else:
            if self.order.by == "port" and not self._predicted:
                self.learner.conclude()
            after = np.searchsorted(_NO_ROWS if taught is None else taught.position, asked.position)
            probabilities = self.learner.run(learn, self.encoder.encode(asked.rows, learn=False), after)
        self._predicted += len(asked)
        return {"predictions": self._predictions(asked, probabilities)}

    def state_bytes(self) -> int:
        return self.encoder.nbytes + self.learner.nbytes

    def summary(self) -> str:
        classes = self.encoder.classes.texts
        learnt = f"learnt {count(self.learnt, 'row')} of {count(len(classes), 'class', 'classes')}"
        return f"{learnt} ({listing(classes, 4)}) and predicted {self._predicted:,}" if classes else learnt

    def _predictions(self, asked: Batch, probabilities: Floats2) -> Batch:
        best, confidence = np.full(len(asked), MISSING, np.int32), np.zeros(len(asked))
        for label, probability in enumerate(probabilities.T):  # a tie goes to the class seen first
            np.putmask(best, probability > confidence, label)
            np.maximum(confidence, probability, out=confidence)
        target = self.encoder.target
        actual = (
            as_text(asked.rows.column(target))
            if target in asked.rows.schema.names
            else pa.nulls(len(asked), pa.string())
        )
        columns = [asked.position, self.encoder.classes.decode(best), pa.array(confidence, mask=best < 0), actual]
        return with_hidden_time(asked.part(0), self._time).derived(pa.record_batch(columns, schema=PREDICTIONS))


def _usual_order(site: Site) -> Literal["row", "learn_first", "arrival"]:
    learn, classify = site.inputs["learn"], site.inputs["classify"]
    if site.has_one_source:
        return "row"
    if not learn.is_open_ended:
        return "learn_first"
    return "arrival" if learn.live or classify.live else "row"


def _as_table(stream: Stream) -> Stream:
    if stream.kind is Kind.VERTICAL and stream.about is None:
        raise BoxError(f"{stream.name} was made from baskets, which have no class to predict")
    return as_wide(stream)


def _check_alike(columns: list[pa.Field], learn: Stream, classify: Stream) -> None:
    require(classify, (column.name for column in columns), "columns")
    for column in columns:
        other = classify.schema.field(column.name)
        is_either_blank = is_blank(column) or is_blank(other)
        if pa.types.is_list(other.type) or (is_number(other.type) != is_number(column.type) and not is_either_blank):
            raise BoxError(
                f'column "{column.name}" is {type_name(column.type)} in {learn.name} but {type_name(other.type)} in '
                f"{classify.name}; to read it as text in both, use text_columns"
            )
