"""Accuracy-weighted bagging, from section III-A of the Stream Mill Miner paper."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.box import Site, total_bytes
from workbench.core.errors import BoxError, suggest
from workbench.core.kernels import Codes, Floats2, Ints, kernel, load_kernels
from workbench.core.params import param
from workbench.core.views import Table, View
from workbench.core.vocabulary import renumbered
from workbench.core.windows import MAX_WINDOW
from workbench.models.classify.classifier import Classifier, ClassifierParams, Learner
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.naive_bayes import NaiveBayes

MAX_ENSEMBLE_BYTES = 2_000_000_000

_FOLDS = 5
_ROWS_PER_CALL = 150
"""Calling a member costs about as much as predicting this many rows."""


class BaggingParams(ClassifierParams):
    learner: str = param("naive_bayes", "The classifier box that the members are.", box_type=Classifier)
    members: int = param(15, "How many members to keep.", least=1, most=1000)
    block: int = param(
        500, "Each block of this many rows trains one new member.", unit="rows", least=2, most=MAX_WINDOW
    )


@dataclass
class Member:
    """`error` is its mean squared error on the newest block, and `misses` its summed error so far on the next."""

    learner: Learner
    block: int
    error: float
    misses: float = 0.0
    weight: float = 0.0


@kernel
def _add_vote(votes: Floats2, weight: float, probabilities: Floats2, labels: Codes, misses: float) -> float:
    """Add a member's probabilities to the votes, and return `misses` plus its squared error on the labelled rows."""
    for row in range(len(labels)):
        if labels[row] >= 0:
            misses += (1 - probabilities[row, labels[row]]) ** 2
        for label in range(votes.shape[1]):
            votes[row, label] = min(votes[row, label] + weight * probabilities[row, label], 1.0)
    return misses


class Ensemble(Learner):
    """Until the first block is full, a starter that learns row by row answers for it."""

    def __init__(self, encoder: Encoder, new_member: Callable[[Encoder], Learner], size: int, block: int) -> None:
        super().__init__(encoder)
        load_kernels(__name__)
        self.members: list[Member] = []
        self._new_member = new_member
        self._size = size
        self._block = block
        self._blocks = 0
        self._starter: Learner | None = new_member(encoder)
        self._waiting: list[Examples] = []
        self._waiting_rows = 0

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._learners, *self._waiting)

    @property
    def _learners(self) -> list[Learner]:
        return [member.learner for member in self.members] + ([self._starter] if self._starter else [])

    def forget(self, kept: NDArray[np.bool_]) -> None:
        for learner in self._learners:
            learner.forget(kept)
        for examples in self._waiting:
            examples.categories[:] = renumbered(examples.categories, kept)

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        out = np.zeros((len(ask), len(self.encoder.classes)))
        first = answered = 0
        while first < len(learn):
            stop = min(len(learn), first + self._block - self._waiting_rows)
            until = int(np.searchsorted(after, stop))
            part = learn[first:stop]
            asked = part if ask is learn else ask[answered:until]
            out[answered:until] = self._absorb(part, asked, after[answered:until] - first)
            if self._waiting_rows == self._block:
                self._close_block()
            first, answered = stop, until
        if answered < len(ask):
            rest = ask[answered:]
            out[answered:] = self._starter.predict(rest) if self._starter else self._vote(rest, score=False)
        return out

    def conclude(self) -> None:
        """A few leftover rows would be a poor judge of the members, so under half a block is not used."""
        if not self.members or 2 * self._waiting_rows >= self._block:
            self._close_block()

    def _close_block(self) -> None:
        """Weigh every member on the block that has gathered, train one more on it, and keep the best."""
        block = Examples.joined([self.encoder.nothing, *self._waiting])
        self._waiting, self._waiting_rows = [], 0
        block = block.take(np.flatnonzero(block.labels >= 0))
        if not len(block):
            return
        for member in self.members:
            member.error, member.misses = member.misses / len(block), 0.0
        self._blocks += 1
        self._starter = None
        newest = Member(self._trained(block), self._blocks, self._cross_validate(block))
        self.members = sorted([newest, *self.members], key=lambda member: member.error)[: self._size]
        if newest.learner.nbytes * len(self.members) > MAX_ENSEMBLE_BYTES:
            raise BoxError(
                "the members take over 2 GB; lower members, or ignore columns with many categories", "members"
            )
        shares = np.bincount(block.labels) / len(block)
        guessing = float((shares * (1 - shares) ** 2).sum())
        merits = [max(0.0, guessing - member.error) for member in self.members]
        if not merits[0]:  # none beats guessing, as in a block of one class, so the least bad speaks alone
            merits[0] = 1.0
        for member, merit in zip(self.members, merits, strict=True):
            member.weight = merit / sum(merits)

    def _absorb(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        """Take rows that fit in the current block."""
        self._waiting.append(Examples.joined([learn]))  # a copy, which lets go of the rest of the batch
        self._waiting_rows += len(learn)
        if self._starter:
            return self._starter.run(learn, ask, after)
        votes = self._vote(learn, score=True)
        return votes if ask is learn else self._vote(ask, score=False)

    def _vote(self, examples: Examples, *, score: bool) -> Floats2:
        votes = np.zeros((len(examples), len(self.encoder.classes)))
        for member in self.members:
            if score or member.weight:
                probabilities = member.learner.predict(examples)
                misses = _add_vote(votes, member.weight, probabilities, examples.labels, member.misses)
                if score:
                    member.misses = misses
        return votes

    def _trained(self, examples: Examples) -> Learner:
        learner = self._new_member(self.encoder)
        learner.learn(examples)
        learner.conclude()
        return learner

    def _cross_validate(self, block: Examples) -> float:
        """The newest member has seen the block, so its error is taken from models that saw only the other folds."""
        fold, squares = np.arange(len(block)) % _FOLDS, 0.0
        for held_out in range(min(_FOLDS, len(block))):
            test = block.take((fold == held_out).nonzero()[0])
            probabilities = self._trained(block.take((fold != held_out).nonzero()[0])).predict(test)
            squares = _add_vote(probabilities, 0.0, probabilities, test.labels, squares)
        return squares / len(block)


class Bagging(Classifier[BaggingParams]):
    """Predicts a class with an ensemble that follows drift.

    Each block of rows trains one new member. A member's weight is how far its mean squared error on the newest block
    is below that of guessing. The best members stay, and their probabilities are averaged by weight.
    """

    name = "bagging"
    icon = "account-group-outline"
    params_model = BaggingParams
    learner: Ensemble

    def __init__(self, params: BaggingParams, site: Site) -> None:
        super().__init__(params, site)
        classifiers = {name: box for name, box in site.catalog.items() if issubclass(box, Classifier)}
        if params.learner not in classifiers:
            raise BoxError(
                f'learner "{params.learner}" is not a classifier{suggest(params.learner, classifiers)}', "learner"
            )
        self._member_type = classifiers[params.learner]
        if self.order.by == "port":
            self.notes["order"] = (
                f"The last block of {site.inputs['learn'].name} judges the members: do not sort it by class."
            )

    def new_learner(self) -> Ensemble:
        return Ensemble(self.encoder, self._member_type.new_member, self.params.members, self.params.block)

    @classmethod
    def new_member(cls, encoder: Encoder) -> Ensemble:
        defaults = BaggingParams()
        return Ensemble(encoder, NaiveBayes.new_member, defaults.members, defaults.block)

    def passes_per_row(self) -> int:
        return (self.params.members + 2 * _FOLDS) * (1 + _ROWS_PER_CALL // self.params.block)

    def views(self) -> list[View]:
        members = self.learner.members
        columns = {
            "trained on block": pa.array([member.block for member in members], pa.int64()),
            "weight": pa.array([member.weight for member in members], pa.float64()),
            "squared error": pa.array([member.error for member in members], pa.float64()),
        }
        return [Table("Members", pa.record_batch(columns))]
