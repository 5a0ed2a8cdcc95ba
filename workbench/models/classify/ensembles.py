"""Accuracy-weighted bagging, from section III-A of the Stream Mill paper, and Oza and Russell's online bagging."""

from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Ints, load_kernels
from workbench.core.base.state import AS_OPENED, UNSAVED, Field, after_restore, insist, record, stateful
from workbench.core.box.box import total_bytes
from workbench.core.box.thinning import extremes
from workbench.core.rows import draws
from workbench.core.rows.pool import ShardedList
from workbench.models.classify.bayes_jury import BayesJury
from workbench.models.classify.bayes_learner import BayesLearner
from workbench.models.classify.example_tail import ExampleTail
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.jury import CLOSED, Bench, Hearing, Jury, check_size
from workbench.models.classify.learner import NO_ROWS, Learner, Predict, TrainedModel, forget
from workbench.models.classify.poisson import poisson

_MOST_POINTS = 100

NewMember = Callable[[int], Learner]
"""It takes a number that tells this member's random choices from the others'."""


@record("vote")
class Vote(NamedTuple):
    """A trained ensemble. The model file has each of its members as a model of its own."""

    weights: Annotated[Floats, Field("weights", shape=(None,))]
    members: Sequence[TrainedModel] = ()

    def predictor(self, encoder: Encoder) -> Predict:
        insist(len(self.weights) == len(self.members), "weights")
        voters = [
            (weight, member.predictor(encoder)) for weight, member in zip(self.weights, self.members, strict=True)
        ]
        return lambda ask: shares(sum((weight * it(ask) for weight, it in voters), encoder.no_answers(len(ask))))


@stateful("block member")
class BlockMember:
    """A learner that was trained on one block, and how well it has done since."""

    block: Annotated[int, Field("block")]
    learner: Annotated[Learner, Field("learner", make=lambda self: self._new_member(self.block))]
    error: Annotated[float, Field("error")]
    """Its mean squared error on the newest block."""
    misses: Annotated[float, Field("misses")]
    """Its summed error so far on the next."""
    weight: Annotated[float, Field("weight")]
    weights: Annotated[list[tuple[int, float]], Field("weights")]
    """The row and its weight after each block since it joined, thinned as they grow."""

    def __init__(self, new_member: NewMember, block: int = 0) -> None:
        self._new_member, self.block = new_member, block
        self.error = self.misses = self.weight = 0.0
        self.weights = []

    def note_weights(self, rows: list[int], weights: list[float]) -> None:
        for point in zip(rows, weights, strict=True):
            if len(self.weights) >= _MOST_POINTS:
                noted_rows, noted = np.array(self.weights).T
                self.weights = [self.weights[at] for at in extremes(noted_rows, noted, 8)]
            self.weights.append(point)

    @after_restore
    def _check(self) -> None:
        insist(len(self.weights), "weights")


@stateful("block ensemble")
class BlockEnsemble(Learner):
    """Until the first block is full, a starter that learns row by row answers for it."""

    members: Annotated[list[BlockMember], Field("members", make=lambda self: BlockMember(self._new_member))]
    _starter: Annotated[Learner | None, Field("starter", make=lambda self: self._new_member(0))]
    _waiting: Annotated[ExampleTail, Field("waiting")]
    """The rows of the block that is gathering."""
    _blocks: Annotated[int, Field("blocks")]
    _jury: Annotated[Jury, UNSAVED]

    def __init__(self, encoder: Encoder, new_member: NewMember, size: int, block: int) -> None:
        super().__init__(encoder)
        self._new_member, self._size, self._block = new_member, size, block
        self.members, self._starter = [], new_member(0)
        self.can_move = self._starter.can_move
        self._jury = BayesJury(encoder, self._starter) if isinstance(self._starter, BayesLearner) else Jury(encoder)
        self._waiting, self._blocks = ExampleTail(encoder), 0

    @after_restore
    def _check(self) -> None:
        insist(len(self.members) <= self._size and bool(self.members) == (self._starter is None), "members")
        insist(len(self._waiting) < self._block, "waiting")

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._learners, self._waiting, self._jury)

    @property
    def notes(self) -> dict[str, str]:
        return self._learners[0].notes

    @property
    def _learners(self) -> list[Learner]:
        return [member.learner for member in self.members] + ([self._starter] if self._starter else [])

    def forget(self, kept: NDArray[np.bool_]) -> None:
        for learner in self._learners:
            learner.forget(kept)
        self._waiting.evict(kept)
        self._jury.forget()

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        out = np.zeros((len(ask), len(self.encoder.classes)))
        first = answered = 0
        while first < len(learn):
            stop = first + self._block - len(self._waiting)
            is_interrupted = ask is not learn and answered < len(ask) and after[answered] < len(learn)
            if self.members and self._jury.hears_many_blocks and not is_interrupted:
                stop = len(learn)
            part = learn[first:stop]
            until = int(np.searchsorted(after, first + len(part)))
            asked = part if ask is learn else ask[answered:until]
            out[answered:until] = self._absorb(part, asked, after[answered:until] - first)
            first, answered = first + len(part), until
        if answered < len(ask):
            rest = ask[answered:]
            out[answered:] = self._starter.predict(rest) if self._starter else self._vote(rest.unlabelled())
        return out

    def conclude(self) -> None:
        """A few leftover rows would be a poor judge of the members, so under half a block is not used."""
        if (rows := len(self._waiting)) and (not self.members or 2 * rows >= self._block):
            self._hear(Hearing(self._waiting.kept(), rows, np.array([rows])))
            self._waiting.forget(self._waiting.stop)

    def saved(self) -> Vote:
        voters = [member for member in self.members if member.weight]
        return _vote_of([member.learner for member in voters], [member.weight for member in voters])

    def _absorb(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        """If there are no members, or other rows are asked, those to learn must fit in the current block."""
        answers = None
        if self._starter:
            answers = self._starter.run(learn, ask, after)
        elif ask is not learn:
            answers = self._vote(ask.unlabelled())
        waiting = self._waiting
        stops = np.arange(self._block, len(waiting) + len(learn) + 1, self._block)
        if not len(stops):
            votes = self._vote(learn)
            waiting.append(learn)
        else:
            rows = Examples.joined([waiting.kept(), learn])
            votes = self._hear(Hearing(rows, len(waiting), stops))
            waiting.begin_at(waiting.first + int(stops[-1]))
            waiting.append(rows[stops[-1] :])
        return votes if answers is None else answers

    def _vote(self, rows: Examples) -> Floats2:
        """The members are also scored on the rows that have labels."""
        if not self.members or not len(rows):
            return self.encoder.no_answers(len(rows))
        return self._hear(Hearing(rows, 0, NO_ROWS))

    def _hear(self, hearing: Hearing) -> Floats2:
        """If a block closes, the rows must begin with those that are waiting."""
        members, learners = self.members, {seat: it.learner for seat, it in enumerate(self.members)}
        bench = Bench.of([(it.error, it.misses, it.weight) for it in members], self._size, len(hearing.stops))
        votes = self._jury.hear(hearing, bench, learners, self._trained)
        closed, self.members = int(bench.tallies[CLOSED]), []
        ends, history = (self._waiting.first + bench.spans[:closed, 1]).tolist(), bench.history[:closed].T.tolist()
        figures = [it.tolist() for it in (bench.trained_on, bench.errors, bench.misses, bench.weights)]
        for seat in bench.seats:
            since, *standing = (it[seat] for it in figures)
            member = members[seat] if since < 0 else BlockMember(self._new_member, self._blocks + since + 1)
            if since >= 0:
                member.learner, member.weights = learners[seat], [(ends[since], 0.0)]
            member.error, member.misses, member.weight = standing
            member.note_weights(ends[max(since, 0) :], history[seat][max(since, 0) :])
            self.members.append(member)
        if closed:
            self._blocks, self._starter = self._blocks + closed, None
        return votes

    def _trained(self, examples: Examples, block: int) -> Learner:
        learner = self._new_member(self._blocks + block + 1)
        learner.learn(examples)
        learner.conclude()
        return learner


@stateful("online ensemble")
class OnlineEnsemble(Learner):
    """Each member learns each row a Poisson(1) number of times, and they all have the same say."""

    members: Annotated[ShardedList[Learner], Field("members")]
    _seen: Annotated[int, Field("seen")]
    learnt: Annotated[Ints, Field("learnt", shape=AS_OPENED)]
    right: Annotated[Ints, Field("right", shape=AS_OPENED)]
    tried: Annotated[Ints, Field("tried", shape=AS_OPENED)]
    """For each member: the rows that it has learnt, predicted rightly, and been tested on."""
    _nbytes: Annotated[int, UNSAVED]
    _notes: Annotated[dict[str, str], UNSAVED]

    def __init__(self, encoder: Encoder, new_member: NewMember, size: int, seed: int) -> None:
        super().__init__(encoder)
        load_kernels(draws.__name__)
        members = list(map(new_member, range(size)))
        self.can_move = members[0].can_move
        self.members, self._seed, self._seen = ShardedList(members, encoder, can_move=self.can_move), seed, 0
        self.learnt, self.right, self.tried = np.zeros((3, size), np.int64)
        self._take_stock()

    @after_restore
    def _take_stock(self) -> None:
        members = self.members.gathered()
        self._nbytes, self._notes = total_bytes(*members), members[0].notes

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def notes(self) -> dict[str, str]:
        return self._notes

    def run(self, learn: Examples, ask: Examples, after: Ints) -> Floats2:
        chances = draws.uniform(self._seed, 0, self._seen, len(learn), len(self.members))
        turns = self.members.each(_take_turn, learn, ask, after, chances, version=self.encoder.version)
        votes, learnt, right, sizes, notes = zip(*turns, strict=True)
        self.learnt += learnt
        self.right += right
        if votes[0].size:
            self.tried += (ask.labels >= 0).sum()
        self._seen, self._nbytes, self._notes = self._seen + len(learn), sum(sizes), notes[0]
        check_size(self.nbytes)
        return shares(sum(votes, self.encoder.no_answers(len(ask))))

    def conclude(self) -> None:
        self._notes = self.members.each(_conclude, version=self.encoder.version)[0]

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self.members.each(forget, kept, version=self.encoder.version)

    def saved(self) -> Vote:
        return _vote_of(self.members.gathered(), [1.0] * len(self.members))


def _take_turn(
    member: Learner, number: int, learn: Examples, ask: Examples, after: Ints, chances: Floats2
) -> tuple[Floats2, int, int, int, dict[str, str]]:
    """Its votes, how many rows it has learnt and got right, its size and its notes."""
    times = poisson(chances[:, number], 1.0)
    rows = learn.take(np.repeat(np.arange(len(learn)), times))
    votes = member.run(rows, ask, np.append(0, np.cumsum(times))[after])
    right = int(((votes.argmax(axis=1) == ask.labels) & votes.any(axis=1)).sum()) if votes.size else 0
    return votes, len(rows), right, member.nbytes, member.notes


def _conclude(member: Learner, _: int) -> dict[str, str]:
    member.conclude()
    return member.notes


def shares(votes: Floats2) -> Floats2:
    """Summed class by class, since numpy's own order would depend on how many classes have been met."""
    totals = sum(votes.T, np.zeros(len(votes)))[:, None]
    return np.divide(votes, totals, votes, where=totals > 0)


def _vote_of(members: Sequence[Learner], weights: Sequence[float]) -> Vote:
    return Vote(np.array(weights), [member.saved() for member in members])
