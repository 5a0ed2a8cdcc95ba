"""Naive Bayes models that learn no more, as tables of log-likelihoods in which they all vote at once.

Bins do not depend on the data, so one look-up of a number serves every member. The last axis of each table has a lane
for each seat and class, along which vector instructions run.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from workbench.core.base.intrinsics import LANES, Lanes, lanes_of, put_lanes, where
from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Floats3, Index, Ints, inlined, kernel
from workbench.core.box.box import total_bytes
from workbench.models.classify import bayes_bins
from workbench.models.classify.bayes_bins import KEY_BITS, entry_for
from workbench.models.classify.bayes_learner import BayesLearner
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.jury import Folds, Jury, add_vote
from workbench.models.classify.learner import Learner
from workbench.models.classify.naive_bayes import Counts

_CENTRE, _SHARPNESS, _NORMALISER, _FIGURES = range(4)
_UNDERFLOW = -746.0
"""Below this, the exponential is 0."""


class _Tables(NamedTuple):
    priors: Floats
    by_category: Floats2
    by_bin: Floats2
    gaussians: Floats3
    """By column and figure. The sharpness is 0 for a member that does not take the column as Gaussian."""
    keys: Ints
    lines: Codes
    """The key of each line of `by_bin`, and their hash table, as in `Bins`."""


@kernel
def _seat(tables: _Tables, lane: int, classes: int, counts: Counts, owners: Ints, fit: Floats3) -> None:
    """Write a member into the lanes from `lane` on. `fit` has the centres and sharpnesses of its Gaussians."""
    bins, known = counts.bins, len(counts.rows)
    for label in range(classes):
        own = Index(lane + label)
        tables.priors[own] = np.log(counts.rows[label]) if label < known else -np.inf
        for line in range(len(tables.by_bin)):
            tables.by_bin[line, own] = 0.0
        for value in range(len(tables.by_category)):
            share = 1.0
            if label < known and value < len(counts.value_total) and counts.value_total[value] > 0:
                distinct = counts.distinct[owners[value]]
                if distinct > 1:
                    share = (counts.with_value[label, value] + 1) / (
                        counts.with_column[label, owners[value]] + distinct
                    )
            tables.by_category[value, own] = np.log(share)
        for column in range(len(tables.gaussians)):
            sharpness = fit[_SHARPNESS, label, column] if label < known else 0.0
            tables.gaussians[column, _CENTRE, own] = fit[_CENTRE, label, column] if sharpness else 0.0
            tables.gaussians[column, _SHARPNESS, own] = sharpness
            tables.gaussians[column, _NORMALISER, own] = np.log(sharpness) if sharpness else 0.0
    for line in range(len(bins.is_binned), len(bins.keys)):
        column = bins.keys[line] >> KEY_BITS
        if bins.is_binned[column] and 0 < bins.totals[line] < bins.totals[column]:
            shared = tables.lines[entry_for(tables.keys, tables.lines, bins.keys[line])]
            usual = bins.totals[line] / bins.totals[column]
            for label in range(known):
                tables.by_bin[shared, lane + label] = np.log(bayes_bins.share(bins, Index(line), column, label, usual))


@inlined
def _scores(tables: _Tables, is_gaussian: Codes, numbers: Floats, lines: Codes, categories: Codes, first: int) -> Lanes:
    """One row's log-likelihoods, in the lanes from `first`."""
    scores = lanes_of(tables.priors, first)
    for place in range(len(categories)):
        if 0 <= categories[place] < len(tables.by_category):
            scores += lanes_of(tables.by_category[Index(categories[place])], first)
    for column in range(len(numbers)):
        scores += lanes_of(tables.by_bin[Index(lines[column])], first)
        if is_gaussian[column] and not np.isnan(numbers[column]):
            figures = tables.gaussians[column]
            apart = (numbers[column] - lanes_of(figures[_CENTRE], first)) * lanes_of(figures[_SHARPNESS], first)
            scores += lanes_of(figures[_NORMALISER], first) - 0.5 * where(apart * apart < 1e290, apart * apart, 1e290)
    return scores


@inlined
def _to_probabilities(scores: Floats) -> None:
    top, total = -np.inf, 0.0
    for label in range(len(scores)):
        top = scores[label] if scores[label] > top else top
    for label in range(len(scores)):
        behind = scores[label] - top
        scores[label] = 1.0 if behind == 0 else np.exp(behind) if behind > _UNDERFLOW else 0.0
        total += scores[label]
    for label in range(len(scores)):
        scores[label] /= total


@kernel
def _vote(
    tables: _Tables,
    is_gaussian: Codes,
    seats: Ints,
    weights: Floats,
    rows: tuple[Floats2, Codes2, Codes],
    misses: Floats,
    votes: Floats2,
) -> None:
    (numbers, categories, labels), by_seat = rows, np.empty((len(seats), votes.shape[1]))
    scores, lines = by_seat.reshape(by_seat.size), np.empty(numbers.shape[1], np.int32)
    for row in range(len(votes)):
        for column in range(len(lines)):
            lines[column] = bayes_bins.look_up(tables.keys, tables.lines, column, numbers[row, column])
        for first in range(0, len(scores), LANES):
            put_lanes(scores, first, _scores(tables, is_gaussian, numbers[row], lines, categories[row], first))
        for member in range(len(seats)):
            own = by_seat[Index(seats[member])]
            _to_probabilities(own)
            misses[member] += add_vote(votes[row], weights[member], own, labels[row])


class BayesJury(Jury):
    """A member keeps its seat while it stays, so only a new one has to be written into the tables."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.forget()

    def forget(self) -> None:
        self._seats: dict[Learner, int] = {}
        self._tables: _Tables | None = None
        self._classes = 0
        self._owners: Ints = np.empty(0, np.int64)

    def vote(self, members: Sequence[Learner], weights: Floats, examples: Examples, misses: Floats) -> Floats2:
        votes, tables = self.encoder.no_answers(len(examples)), self._tables_of(cast(Sequence[BayesLearner], members))
        is_gaussian = np.asarray(tables.gaussians[:, _SHARPNESS].any(axis=1), np.int32)
        seats = np.array([self._seats[it] for it in members], np.int64)
        _vote(
            tables, is_gaussian, seats, weights, (examples.numbers, examples.categories, examples.labels), misses, votes
        )
        return votes

    def _held_out(
        self, newest: Learner, block: Examples, folds: Folds, trained: Callable[[Examples], Learner]
    ) -> Iterator[Floats2]:
        return cast(BayesLearner, newest).held_out(block, folds)

    def _tables_of(self, members: Sequence[BayesLearner]) -> _Tables:
        tables, (classes, _) = self._tables, self.encoder.sizes
        if tables is None or (classes, len(members) * classes) != (self._classes, len(tables.priors)):
            tables = self._empty(len(members))
        if not (new := [it for it in members if it not in self._seats]):
            return tables
        keys = _keys_with(tables, new)
        if len(keys) > 2 * sum(len(it.counts.bins.keys) for it in members) + 1:  # most are of members that have left
            tables, new = self._empty(len(members)), list(members)
            keys = _keys_with(tables, new)
        if len(keys) > len(tables.keys):
            by_bin = _lengthened(tables.by_bin, len(keys))
            tables = tables._replace(by_bin=by_bin, keys=keys, lines=bayes_bins.hashed(keys, 1))
        if len(self._owners) < len(self.encoder.categories):
            self._owners = np.append(self._owners, self.encoder.owners(len(self._owners)))
            tables = tables._replace(by_category=_lengthened(tables.by_category, len(self._owners)))
        self._seats = {it: self._seats[it] for it in members if it in self._seats}
        for member, seat in zip(new, sorted(set(range(len(members))) - set(self._seats.values())), strict=True):
            self._seats[member], fit = seat, member.gaussians()
            _seat(tables, seat * classes, classes, member.counts, self._owners, fit)
        self._tables, self.nbytes = tables, total_bytes(*tables)
        return tables

    def _empty(self, seats: int) -> _Tables:
        """The first line of the bins stands for none."""
        self._seats, self._classes, self._owners = {}, len(self.encoder.classes), np.empty(0, np.int64)
        lanes, keys = seats * self._classes, np.full(1, -1)
        gaussians = np.zeros((len(self.encoder.number_columns), _FIGURES, lanes))
        by_category, by_bin = np.zeros((0, lanes)), np.zeros((1, lanes))
        return _Tables(np.zeros(lanes), by_category, by_bin, gaussians, keys, bayes_bins.hashed(keys, 1))


def _keys_with(tables: _Tables, members: Sequence[BayesLearner]) -> Ints:
    own = np.concatenate([bins.keys[len(bins.is_binned) :] for bins in (it.counts.bins for it in members)])
    new = _unlisted(tables, own)
    return np.append(tables.keys, np.unique(new)) if len(new) else tables.keys


@kernel
def _unlisted(tables: _Tables, keys: Ints) -> Ints:
    """It uses up `keys`."""
    found = 0
    for key in keys:
        if not tables.lines[entry_for(tables.keys, tables.lines, key)]:
            keys[found], found = key, found + 1
    return keys[:found]


def _lengthened(table: Floats2, lines: int) -> Floats2:
    return np.concatenate([table, np.zeros((lines - len(table), table.shape[1]))])
