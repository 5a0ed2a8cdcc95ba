"""How a block ensemble's members vote on rows, and are ranked as each block closes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Codes, Floats, Floats2, Ints, Ints2, inlined, kernel, load_kernels
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Learner

FOLDS = 5
MAX_ENSEMBLE_BYTES = 2_000_000_000
MEMBERS, MOST, CLOSED = range(3)
"""A bench's tallies: its members, how many it may have, and the blocks that have closed since it was set up."""

Train = Callable[[Examples, int], Learner]
"""It takes labelled rows, and which of the bench's blocks they are of."""


class Bench(NamedTuple):
    """The members for the length of one hearing. The first five have an entry for each seat, and one seat is spare."""

    errors: Floats
    misses: Floats
    weights: Floats
    trained_on: Ints
    """Which of the bench's blocks, counted from 0, or -1 for an earlier one."""
    ranked: Ints
    """The members' seats, best first, and then those that are free."""
    spans: Ints2
    """For each block that has closed: its first row, and the row after its last."""
    history: Floats2
    """For each of those blocks and each seat: its weight from then on."""
    tallies: Ints

    @classmethod
    def of(cls, standings: list[tuple[float, float, float]], most: int, blocks: int) -> "Bench":
        """From each member's error, misses and weight, best first, with room for so many `blocks` to close."""
        seats = min(most, len(standings) + blocks) + 1
        figures = np.zeros((3, seats))
        figures.T[: len(standings)] = np.reshape(standings, (-1, 3))
        spans, history = np.zeros((blocks, 2), np.int64), np.zeros((blocks, seats))
        tallies = np.array([len(standings), most, 0], np.int64)
        errors, misses, weights = figures
        return cls(errors, misses, weights, np.full(seats, -1), np.arange(seats), spans, history, tallies)

    @property
    def seats(self) -> list[int]:
        """Those of the members, best first."""
        return self.ranked[: self.tallies[MEMBERS]].tolist()


class Hearing(NamedTuple):
    """Rows, of which the first `heard` have had their votes, and a block closes at each of the `stops`."""

    rows: Examples
    heard: int
    stops: Ints

    def block(self, first: int, stop: int) -> Examples:
        return self.rows.take(first + np.flatnonzero(self.rows.labels[first:stop] >= 0))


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


@inlined
def spare_seat(bench: Bench) -> int:
    return bench.ranked[bench.tallies[MEMBERS]]


@inlined
def _rank(bench: Bench) -> None:
    """Take in the spare seat, and sort by error. On a tie the newest comes first, and the rest keep their order."""
    ranked, members, newest = bench.ranked, bench.tallies[MEMBERS], spare_seat(bench)
    for next_one in range(1, members + 1):
        seat, at = ranked[next_one], next_one
        while at and (
            bench.errors[ranked[at - 1]] > bench.errors[seat]
            or (seat == newest and bench.errors[ranked[at - 1]] == bench.errors[seat])
        ):
            ranked[at], at = ranked[at - 1], at - 1
        ranked[at] = seat
    bench.tallies[MEMBERS] = min(members + 1, bench.tallies[MOST])


@kernel
def close_block(bench: Bench, sizes: Floats, first: int, stop: int) -> None:
    """Weigh the members by their misses, with that of the spare seat, and keep the best.

    `sizes` has the block's rows of each class.
    """
    rows = guessing = total = 0.0
    for size in sizes:
        rows += size
    for size in sizes:
        guessing += size / rows * (1 - size / rows) ** 2
    closed = bench.trained_on[spare_seat(bench)] = bench.tallies[CLOSED]
    for seat in range(len(bench.ranked)):
        bench.errors[seat], bench.misses[seat], bench.weights[seat] = bench.misses[seat] / rows, 0.0, 0.0
    _rank(bench)
    for at in range(bench.tallies[MEMBERS]):
        merit = max(0.0, guessing - bench.errors[bench.ranked[at]])
        if not at and not merit:  # none beats guessing, as in a block of one class, so the least bad speaks alone
            merit = 1.0
        bench.weights[bench.ranked[at]], total = merit, total + merit
    for seat in range(len(bench.ranked)):
        bench.history[closed, seat] = bench.weights[seat] = bench.weights[seat] / total
    bench.spans[closed, 0], bench.spans[closed, 1], bench.tallies[CLOSED] = first, stop, closed + 1


def check_size(nbytes: int) -> None:
    if nbytes > MAX_ENSEMBLE_BYTES:
        raise BoxError(
            "the members take over 2 GB; lower members, or ignore columns, above all those with many categories",
            "members",
        )


class Jury:
    """It asks learners of any kind in turn. It has no state that a checkpoint needs."""

    nbytes = 0
    hears_many_blocks = False
    """Otherwise a block may close only at the last row."""

    def __init__(self, encoder: Encoder) -> None:
        load_kernels(type(self).__module__, __name__)
        self.encoder = encoder

    def hear(self, hearing: Hearing, bench: Bench, learners: dict[int, Learner], train: Train) -> Floats2:
        """The votes on the rows that have had none. `learners` has the members by seat, and is kept up to date.

        A block without labels changes nothing.
        """
        rows = hearing.rows[hearing.heard :]
        votes, is_scored = self.encoder.no_answers(len(rows)), (rows.labels >= 0).any()
        for seat in bench.seats if len(rows) else ():
            if is_scored or bench.weights[seat]:
                own = learners[seat].predict(rows)
                bench.misses[seat] = _add_votes(votes, bench.weights[seat], own, rows.labels, bench.misses[seat])
        if len(hearing.stops) and len(block := hearing.block(0, len(hearing.rows))):
            seat = int(spare_seat(bench))
            learners[seat], bench.misses[seat] = train(block, 0), _held_out_misses(block, train)
            check_size(learners[seat].nbytes * min(len(bench.seats) + 1, bench.tallies[MOST]))
            close_block(bench, np.bincount(block.labels).astype(np.float64), 0, len(hearing.rows))
        return votes

    def forget(self) -> None:
        """The codes of categories have changed."""


def _held_out_misses(block: Examples, train: Train) -> float:
    """The newest member has seen the block, so its error is taken from models that saw only the other folds."""
    misses, folds = 0.0, np.arange(len(block)) % FOLDS
    for fold in range(min(FOLDS, len(block))):
        held_out = block.take(np.flatnonzero(folds == fold))
        own = train(block.take(np.flatnonzero(folds != fold)), 0).predict(held_out)
        misses = _add_votes(own, 0.0, own, held_out.labels, misses)
    return misses
