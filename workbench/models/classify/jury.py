"""What a block ensemble asks of its members: their votes on some rows, and a fair error for the newest."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from workbench.core.base.kernels import Codes, Floats, Floats2, Ints, inlined, kernel, load_kernels
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Learner

FOLDS = 5


@inlined
def add_vote(votes: Floats, weight: float, probabilities: Floats, actual: int) -> float:
    """Add a member's probabilities to a row's votes, and return its squared error, or 0 if the row has no label."""
    for label in range(len(votes)):
        votes[label] = min(votes[label] + weight * probabilities[label], 1.0)
    return (1 - probabilities[actual]) ** 2 if actual >= 0 else 0.0


@kernel
def _add_votes(votes: Floats2, weight: float, probabilities: Floats2, labels: Codes, misses: float) -> float:
    for row in range(len(labels)):
        misses += add_vote(votes[row], weight, probabilities[row], labels[row])
    return misses


@functools.lru_cache(2)
def folds_of(rows: int) -> list[tuple[Ints, Ints]]:
    """The rows of each fold, and the others."""
    fold = np.arange(rows) % FOLDS
    return [(np.flatnonzero(fold == each), np.flatnonzero(fold != each)) for each in range(min(FOLDS, rows))]


class Jury:
    """It asks learners of any kind in turn. It has no state that a checkpoint needs."""

    nbytes = 0

    def __init__(self, encoder: Encoder) -> None:
        load_kernels(type(self).__module__, __name__)
        self.encoder = encoder

    def vote(self, members: Sequence[Learner], weights: Floats, examples: Examples, misses: Floats) -> Floats2:
        """Also adds each member's squared errors to its `misses`. The members must have finished learning."""
        votes, is_scored = self.encoder.no_answers(len(examples)), (examples.labels >= 0).any()
        for at, member in enumerate(members):
            if is_scored or weights[at]:
                misses[at] = _add_votes(votes, weights[at], member.predict(examples), examples.labels, misses[at])
        return votes

    def forget(self) -> None:
        """The codes of categories have changed."""

    def cross_validate(self, newest: Learner, block: Examples, trained: Callable[[Examples], Learner]) -> float:
        """The newest member has seen the block, so its error is taken from models that saw only the other folds."""
        squares = 0.0
        for probabilities, labels in self._held_out(newest, block, trained):
            squares = _add_votes(probabilities, 0.0, probabilities, labels, squares)
        return squares / len(block)

    def _held_out(
        self, newest: Learner, block: Examples, trained: Callable[[Examples], Learner]
    ) -> Iterator[tuple[Floats2, Codes]]:
        for held_out, others in folds_of(len(block)):
            test = block.take(held_out)
            yield trained(block.take(others)).predict(test), test.labels
