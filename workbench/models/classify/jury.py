"""What a block ensemble asks of its members: their votes on some rows, and a fair error for the newest."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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


class Folds(NamedTuple):
    """`order` has the rows of each fold in turn, at its slice of `parts`. `is_held_out` is by fold and row."""

    order: Ints
    parts: list[slice]
    is_held_out: NDArray[np.bool_]


@functools.lru_cache(2)
def folds_of(rows: int) -> Folds:
    is_held_out = np.arange(rows) % FOLDS == np.arange(min(FOLDS, rows))[:, None]
    parts = list(starmap(slice, pairwise([0, *is_held_out.sum(axis=1).cumsum().tolist()])))
    return Folds(np.nonzero(is_held_out)[1], parts, is_held_out)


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
        folds = folds_of(len(block))
        probabilities = np.concatenate(list(self._held_out(newest, block, folds, trained)))
        return _add_votes(probabilities, 0.0, probabilities, block.labels.take(folds.order), 0.0) / len(block)

    def _held_out(
        self, newest: Learner, block: Examples, folds: Folds, trained: Callable[[Examples], Learner]
    ) -> Iterator[Floats2]:
        for is_held_out in folds.is_held_out:
            yield trained(block.take(np.flatnonzero(~is_held_out))).predict(block.take(np.flatnonzero(is_held_out)))
