"""Naive Bayes models that learn no more, as tables of log-likelihoods in which they all vote at once.

Bins do not depend on the data, so one look-up of a number serves every member. The last axis of each table has a lane
for each seat and class, along which vector instructions run.
"""

from typing import NamedTuple, cast

import numpy as np

from workbench.core.base.intrinsics import LANES, Lanes, lanes_of, put_lanes, where
from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Floats3, Index, Ints, inlined, kernel
from workbench.core.box.box import total_bytes
from workbench.models.classify import bayes_bins
from workbench.models.classify.bayes_bins import KEY_BITS, Likelihoods, entry_for
from workbench.models.classify.bayes_learner import BayesLearner, BayesModel
from workbench.models.classify.examples import Encoder
from workbench.models.classify.jury import (
    FOLDS,
    MEMBERS,
    Bench,
    Hearing,
    Jury,
    Train,
    add_vote,
    check_size,
    close_block,
    spare_seat,
)
from workbench.models.classify.learner import NO_ROWS, Learner
from workbench.models.classify.naive_bayes import (
    Counts,
    Fit,
    History,
    count,
    fit_gaussians,
    fit_normalisers,
    list_gaussians,
    predict,
)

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
    owners: Ints
    """The column of each category."""
    is_gaussian: Codes
    """For each column: whether any seat takes it so."""


@kernel
def _seat(tables: _Tables, lane: int, classes: int, counts: Counts, fit: Floats3) -> None:
    """Write a member into the lanes from `lane` on. `fit` has the centres and sharpnesses of its Gaussians."""
    bins, known, owners = counts.bins, len(counts.rows), tables.owners
    for label in range(classes):
        own = Index(lane + label)
        tables.priors[own] = np.log(counts.rows[label]) if label < known else -np.inf
        for column in range(len(tables.gaussians)):
            is_binned = len(bins.is_binned) and bins.is_binned[column]
            sharpness = fit[_SHARPNESS, label, column] if label < known and not is_binned else 0.0
            tables.gaussians[column, _CENTRE, own] = fit[_CENTRE, label, column] if sharpness else 0.0
            tables.gaussians[column, _SHARPNESS, own] = sharpness
            tables.gaussians[column, _NORMALISER, own] = np.log(sharpness) if sharpness else 0.0
    for table in (tables.by_bin, tables.by_category):
        for line in range(len(table)):
            table[line, lane : lane + classes].fill(0)
    for value in range(min(len(counts.value_total), len(owners))):
        if counts.value_total[value] > 0 and counts.distinct[owners[value]] > 1:
            for label in range(known):
                rows = counts.with_column[label, owners[value]] + counts.distinct[owners[value]]
                tables.by_category[value, lane + label] = np.log((counts.with_value[label, value] + 1) / rows)
    for line in range(len(bins.is_binned), len(bins.keys)):
        column = bins.keys[line] >> KEY_BITS
        if bins.is_binned[column] and 0 < bins.totals[line] < bins.totals[column]:
            shared = tables.lines[entry_for(tables.keys, tables.lines, bins.keys[line])]
            usual = bins.totals[line] / bins.totals[column]
            for label in range(known):
                tables.by_bin[shared, lane + label] = np.log(bayes_bins.share(bins, Index(line), column, label, usual))
    for column in range(len(tables.gaussians)):
        tables.is_gaussian[column] = False
        for sharpness in tables.gaussians[column, _SHARPNESS]:
            tables.is_gaussian[column] |= sharpness != 0


@inlined
def _scores(tables: _Tables, rows: History, row: Index, first: int) -> Lanes:
    """One row's log-likelihoods, in the lanes from `first`."""
    numbers, lines, categories, scores = rows[0][row], rows[1][row], rows[2][row], lanes_of(tables.priors, first)
    for place in range(len(categories)):
        if 0 <= categories[place] < len(tables.by_category):
            scores += lanes_of(tables.by_category[Index(categories[place])], first)
    for column in range(len(numbers)):
        if len(lines):
            scores += lanes_of(tables.by_bin[Index(lines[column])], first)
        if tables.is_gaussian[column] and not np.isnan(numbers[column]):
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


@inlined
def _vote(bench: Bench, places: Ints, scores: Floats, actual: int, votes: Floats) -> None:
    """`places` has the seat in the tables for each of the bench."""
    for at in range(bench.tallies[MEMBERS]):
        seat = Index(bench.ranked[at])
        lane = Index(places[seat] * len(votes))
        own = scores[lane : lane + Index(len(votes))]
        _to_probabilities(own)
        bench.misses[seat] += add_vote(votes, bench.weights[seat], own, actual)


@inlined
def _vote_on_two(bench: Bench, places: Ints, scores: Floats, actual: int, votes: Floats) -> None:
    """As `_vote`, to the last bit, but without its loops over classes."""
    first = second = 0.0
    for at in range(bench.tallies[MEMBERS]):
        seat = Index(bench.ranked[at])
        lead = scores[Index(2 * places[seat])] - scores[Index(2 * places[seat] + 1)]
        odds = np.exp(-abs(lead)) if -abs(lead) > _UNDERFLOW else 0.0
        one, other = where(lead > 0, 1.0, odds) / (1 + odds), where(lead > 0, odds, 1.0) / (1 + odds)
        first, second = first + bench.weights[seat] * one, second + bench.weights[seat] * other
        bench.misses[seat] += (1 - where(actual == 0, one, other)) ** 2 if actual >= 0 else 0.0
    votes[0], votes[1] = min(first, 1.0), min(second, 1.0)


@inlined
def _train(counts: Counts, fit: Fit, rows: History, block: Ints, held_out: int) -> None:
    """Afresh, on the rows of the `block` but for one fold."""
    for line in (counts.rows, counts.value_total, counts.distinct, counts.bins.totals):
        line.fill(0)
    for table in (counts.with_value, counts.with_column, counts.n, counts.mean, counts.squares, counts.bins.counts):
        table.fill(0)
    for at in range(len(block)):
        if at % FOLDS != held_out:
            count(counts, rows, block[at], 1.0)
    list_gaussians(counts, fit, True)
    fit_gaussians(counts, fit, len(counts.rows))


@inlined
def _held_out_misses(counts: Counts, fit: Fit, rows: History, held_out: Ints, work: Likelihoods, out: Floats2) -> float:
    """`work` and the one line of `out` are for rough work."""
    (numbers, lines, categories, labels), misses = rows, 0.0
    list_gaussians(counts, fit, False)
    fit_normalisers(counts, fit)
    for row in held_out:
        out.fill(0)
        predict(
            counts, fit, (numbers[row : row + 1], lines[row : row + 1], categories[row : row + 1]), Index(0), work, out
        )
        misses += (1 - out[0, labels[row]]) ** 2
    return misses


@kernel
def _hear(
    tables: _Tables, counts: Counts, bench: Bench, places: Ints, rows: History, stops: Ints, votes: Floats2
) -> None:
    """As `Jury.hear`, with `votes` for the last rows. Every model is built in `counts`."""
    labels, classes, columns = rows[3], votes.shape[1], rows[0].shape[1]
    scores, priors, gaussian = np.empty(len(tables.priors)), np.empty((2, classes)), np.empty((2, classes, columns))
    fit = Fit(gaussian[0], gaussian[1], priors[0], priors[1], np.empty(columns + 1, np.int64))
    work, out = bayes_bins.room_for_likelihoods(classes, columns), np.empty((1, classes))
    labelled, first, heard = np.empty(stops[0] if len(stops) else 0, np.int64), 0, len(labels) - len(votes)
    for closing in range(len(stops) + 1):
        stop, found = stops[closing] if closing < len(stops) else len(labels), 0
        for row in range(max(first, heard), stop):
            for lane in range(0, len(scores), LANES):
                put_lanes(scores, lane, _scores(tables, rows, Index(row), lane))
            if classes == 2:
                _vote_on_two(bench, places, scores, labels[row], votes[Index(row - heard)])
            else:
                _vote(bench, places, scores, labels[row], votes[Index(row - heard)])
        for row in range(first, stop if closing < len(stops) else first):
            labelled[found], found = row, found + (labels[row] >= 0)
        if found:
            block, seat = labelled[:found], spare_seat(bench)
            for fold in range(FOLDS + 1):
                _train(counts, fit, rows, block, fold)
                if len(counts.bins.is_binned):
                    bayes_bins.choose(counts.bins, fit.centre, fit.sharpness)
                if fold < FOLDS:
                    bench.misses[seat] += _held_out_misses(counts, fit, rows, block[fold::FOLDS], work, out)
            _seat(tables, places[seat] * classes, classes, counts, gaussian)
            close_block(bench, counts.rows, first, stop)
        first = stop


class BayesJury(Jury):
    """One kernel hears all the blocks, and only the members that are left after it are made as learners."""

    hears_many_blocks = True

    def __init__(self, encoder: Encoder, pattern: BayesLearner) -> None:
        super().__init__(encoder)
        self._binnable = len(pattern.counts.bins.is_binned)
        self.forget()

    def forget(self) -> None:
        self._places: dict[Learner, int] = {}
        """The seat of each member in the tables."""
        self._seats = self._classes = 0

    def hear(self, hearing: Hearing, bench: Bench, learners: dict[int, Learner], train: Train) -> Floats2:
        rows, heard, stops = hearing
        votes = self.encoder.no_answers(len(rows) - heard)
        if not len(self.encoder.classes):
            return votes
        self._seat_all(cast(list[BayesLearner], list(learners.values())), len(bench.ranked))
        lines = self._make_room(rows.numbers)
        taken = [self._places[it] for it in learners.values()]
        places = np.array([*taken, *sorted(set(range(self._seats)) - set(taken))], np.int64)
        _hear(
            self._tables, self._counts, bench, places, (rows.numbers, lines, rows.categories, rows.labels), stops, votes
        )
        if len(stops):
            for seat in bench.seats:
                if (number := int(bench.trained_on[seat])) >= 0:
                    learners[seat] = train(hearing.block(*bench.spans[number]), number)
                    cast(BayesLearner, learners[seat]).gaussians()  # it chooses its bins
            self._places = {learners[seat]: int(places[seat]) for seat in bench.seats}
        return votes

    def _seat_all(self, members: list[BayesLearner], seats: int) -> None:
        """In new tables, unless the old ones will do."""
        classes, own_keys = len(self.encoder.classes), [it.counts.bins.keys[self._binnable :] for it in members]
        if seats <= self._seats and classes == self._classes:
            most_keys = 2 * sum(map(len, own_keys)) + self._binnable  # past that, most are of members that have left
            if len(self._tables.keys) <= most_keys and all(it in self._places for it in members):
                return
        self._seats, self._classes, self._places = seats, classes, {it: at for at, it in enumerate(members)}
        keys = np.append(np.zeros(self._binnable, np.int64), np.unique(np.concatenate([NO_ROWS, *own_keys])))
        lanes, columns = seats * classes, len(self.encoder.number_columns)
        none, gaussians = np.zeros((0, lanes)), np.zeros((columns, _FIGURES, lanes))
        unhashed, is_gaussian = np.empty(0, np.int32), np.zeros(columns, np.int32)
        self._widen(_Tables(np.zeros(lanes), none, none, gaussians, NO_ROWS, unhashed, NO_ROWS, is_gaussian), keys)
        for place, member in enumerate(members):
            fit = member.gaussians()
            _seat(self._tables, place * classes, classes, member.counts, fit)

    def _make_room(self, numbers: Floats2) -> Codes2:
        """For new bins and categories. Returns the line of each number."""
        tables, lines = self._tables, np.empty((len(numbers), self._binnable), np.int32)
        keys = bayes_bins.with_bins_for(tables.keys, tables.lines, numbers, lines) if lines.size else tables.keys
        if (len(keys), len(self.encoder.categories)) != (len(tables.keys), len(tables.owners)):
            self._widen(tables, keys)
        return lines

    def _widen(self, tables: _Tables, keys: Ints) -> None:
        model = BayesModel.empty(self.encoder, self._binnable, len(keys))._replace(bin_keys=keys[None])
        check_size(total_bytes(*model) * (self._seats - 1))
        self._counts, owners = model.of_slot(0), np.append(tables.owners, self.encoder.owners(len(tables.owners)))
        self._tables = tables._replace(
            by_category=_lengthened(tables.by_category, len(owners)),
            by_bin=_lengthened(tables.by_bin, len(keys)),
            keys=keys,
            lines=self._counts.bins.table,
            owners=owners,
        )
        self.nbytes = total_bytes(*self._tables, *model)


def _lengthened(table: Floats2, lines: int) -> Floats2:
    return np.concatenate([table, np.zeros((lines - len(table), table.shape[1]))])
