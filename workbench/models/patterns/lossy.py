"""Lossy Counting of itemsets, after Manku and Motwani."""

import math
from fractions import Fraction
from itertools import chain, zip_longest
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes2, Ints
from workbench.core.base.state import Field, after_restore, insist, record, stateful
from workbench.core.box.box import total_bytes
from workbench.models.patterns import levels, recount
from workbench.models.patterns.answers import FoundSets, MiningMethod, TopSearch, Work, as_sets, at_once, with_accepted
from workbench.models.patterns.baskets import (
    MAX_ITEMSETS,
    NO_NAMES,
    BasketTail,
    Pending,
    TooManyItemsets,
    are_names,
    coded,
    places_in,
    tally,
)
from workbench.models.patterns.counting import count_paths, count_sets
from workbench.models.patterns.levels import MOST_COUNT, Narrow
from workbench.models.patterns.query import MiningTerms, Pattern

BUCKETS = 10
"""How many buckets are taken at once. With one, every subset of any two like baskets would be an entry."""


@record("synopsis level")
class _SynopsisLevel(NamedTuple):
    """Sets of one length. Each was in `counts` baskets since it was taken on, and in at most `slack` before."""

    paths: Annotated[Narrow, Field("paths", shape=("sets", None))]
    counts: Annotated[Narrow, Field("counts", shape=("sets",), most=MOST_COUNT)]
    slack: Annotated[Narrow, Field("slack", shape=("sets",), most=MOST_COUNT)]


@record("synopsis")
class Synopsis(NamedTuple):
    """No set that it lacks has been in more than `floor` baskets."""

    names: Annotated[pa.Array, Field("names")] = NO_NAMES
    entries: Annotated[tuple[_SynopsisLevel, ...], Field("entries")] = ()
    floor: Annotated[int, Field("floor", most=MOST_COUNT)] = 0

    @after_restore
    def _check(self) -> None:
        insist(are_names(self.names), "names")
        for length, level in enumerate(self.entries, 1):
            insist(level.paths.shape[1] == length and (level.paths < len(self.names)).all(), "entries")

    @property
    def nbytes(self) -> int:
        return total_bytes(self.names, *chain(*self.entries))

    @property
    def sets_held(self) -> int:
        return sum(len(level.counts) for level in self.entries)

    def after(self, baskets: pa.ListArray, floor: int, terms: MiningTerms) -> "Synopsis":
        """With these baskets too, and with only the sets that may be in over `floor`, which cannot be lower."""
        names = self._names_after(baskets, floor, terms)
        recent, place = coded(baskets, names), places_in(self.names, names)
        fresh = recount.search(recent, len(names), floor + 1 - self.floor, terms.depth, "all")
        pruned, entries = levels.as_paths(terms.pruned, names), list[_SynopsisLevel]()
        below, held = np.zeros((0, 0), np.int32), 0
        for old, new in zip_longest(self.entries[: terms.depth], fresh.by_length()):
            length = len(entries) + 1
            paths, counts, slack = np.zeros((0, length), np.int32), *np.zeros((2, 0), np.int64)
            if old is not None:
                paths = place[old.paths]
                kept = paths[:, 0] >= 0 if length == 1 else _has_subsets(below, paths)
                paths, slack = paths[kept], old.slack[kept].astype(np.int64)
                counts = old.counts[kept].astype(np.int64) + count_paths(recent, len(names), paths)
            if new is not None:
                places, new_paths = new
                kept = (levels.find(paths, new_paths) < 0) & (length == 1 or _has_subsets(below, new_paths))
                paths, counts = np.concatenate([paths, new_paths[kept]]), np.append(counts, fresh.counts[places[kept]])
                slack = np.append(slack, np.full(kept.sum(), self.floor))
            order = levels.in_order(paths)
            order = order[(counts + slack > floor)[order] & levels.unpruned(paths[order], pruned)]
            if not len(below := paths[order]):
                break
            if (held := held + len(order)) > MAX_ITEMSETS:
                raise TooManyItemsets
            entries.append(
                _SynopsisLevel(levels.narrow(below), levels.narrow(counts[order]), levels.narrow(slack[order]))
            )
        return Synopsis(names, tuple(entries), floor)

    def answer(self, terms: MiningTerms, fewest: int) -> FoundSets:
        """The sets that it has counted at least so many times."""
        held = [
            (it.paths[kept].astype(np.int32), it.counts[kept].astype(np.int64), it.slack[kept] > 0)
            for it in self.entries
            if (kept := it.counts >= max(fewest, 0)).any()
        ]
        nothing = (np.zeros((0, 1), np.int32), np.zeros(0, np.int64), np.zeros(0, np.bool_))
        return levels.answer(self.names, held or [nothing], 0, terms)

    def entry(self, pattern: Pattern) -> tuple[int, int]:
        """A set's count and its slack."""
        if len(pattern) <= len(self.entries):
            level, path = self.entries[len(pattern) - 1], np.array(levels.as_paths([pattern], self.names))
            if (row := levels.find(level.paths.astype(np.int32), path)[0]) >= 0:
                return int(level.counts[row]), int(level.slack[row])
        return 0, self.floor

    def highest_count(self, baskets: pa.ListArray, terms: MiningTerms) -> int:
        names, counts, _ = self._items_after(baskets)
        return int(counts[places_in(names, pa.array(terms.left_out, pa.string())) < 0].max(initial=0))

    def _names_after(self, baskets: pa.ListArray, floor: int, terms: MiningTerms) -> pa.StringArray:
        names, counts, slack = self._items_after(baskets)
        return levels.sorted_without(names.filter(pa.array(counts + slack > floor)), terms.left_out)

    def _items_after(self, baskets: pa.ListArray) -> tuple[pa.StringArray, Ints, Ints]:
        recent, recent_counts = tally(baskets)
        names = pc.unique(pa.concat_arrays([self.names, recent]))
        counts, slack = np.zeros(len(names), np.int64), np.full(len(names), self.floor)
        for paths, old_counts, old_slack in self.entries[:1]:
            counts[paths[:, 0]], slack[paths[:, 0]] = old_counts, old_slack
        counts[places_in(recent, names)] += recent_counts
        return names, counts, slack


@stateful("lossy counter")
class LossyCounter(MiningMethod):
    """Its windows all begin with the first basket. A support is too low by at most `error`, the paper's ε."""

    synopsis: Annotated[Synopsis, Field("synopsis")]
    digested: Annotated[int, Field("digested")]
    """How many baskets the synopsis stands for. The rest are pending."""
    _pending: Annotated[Pending, Field("pending")]
    _search: Annotated[TopSearch, Field("search")]
    _accepted: Annotated[dict[Pattern, tuple[int, int]], Field("accepted", most=MOST_COUNT)]
    """The count and the slack of each accepted set."""
    _counted: Annotated[MiningTerms, Field("counted")]
    """The terms under which the synopsis was last made."""

    def __init__(self, error: Fraction, terms: MiningTerms) -> None:
        self.error, self._counted, self._search = error, terms, TopSearch()
        self.clear()

    @property
    def nbytes(self) -> int:
        return total_bytes(self._pending, self.synopsis)

    @property
    def held(self) -> range:
        return range(self.digested + len(self._pending))

    def clear(self) -> None:
        """Forget every basket, so that the next is number 0."""
        self._pending, self.synopsis, self.digested, self._accepted = Pending(), Synopsis(), 0, {}

    def covers(self, terms: MiningTerms) -> bool:
        """Whether it has been counting every set that these terms need."""
        was, now_pruned = self._counted, (*terms.pruned, *zip(terms.ignored))
        return not self.digested or (
            (terms.depth or math.inf) <= (was.depth or math.inf)
            and set(was.left_out) <= set(terms.left_out)
            and all(any(set(pattern) >= set(it) for it in now_pruned) for pattern in was.pruned)
        )

    def allowed_slack(self, baskets: int) -> int:
        return math.floor(self.error * baskets)

    def add(self, baskets: pa.ListArray) -> None:
        self._pending.add(baskets)

    def digest(self, stop: int, terms: MiningTerms) -> Work[None]:
        while stop - self.digested > (size := BUCKETS * math.ceil(1 / self.error)):
            baskets = self._pending.take(size)
            self._accepted = self._accepted_after(baskets, terms)
            try:
                self.synopsis = self.synopsis.after(baskets, self.synopsis.floor + BUCKETS, terms)
            except TooManyItemsets:
                raise TooManyItemsets("raise error, or set max_length", "error") from None
            self.digested, self._counted = self.digested + size, terms
            yield

    def mine(self, first: int, stop: int, terms: MiningTerms) -> Work[FoundSets]:
        """The baskets of an unfinished buffer are counted for each report, and again once it is full."""
        baskets, floor, allowed = (
            self._pending.first(stop - self.digested),
            self.synopsis.floor,
            self.allowed_slack(stop),
        )

        def with_least(least: int) -> Work[FoundSets]:
            if self.digested:
                # One more than the floor would take on every subset of every recent basket.
                lowest = least if least > floor else floor + 1 + BUCKETS
                return at_once(self.synopsis.after(baskets, lowest - 1, terms).answer(terms, least - allowed))
            everything = BasketTail(is_open_ended=True)
            everything.add(baskets)
            return at_once(FoundSets.exact(*recount.frequent(everything, 0, stop, least, terms)))

        found = yield from self._search.answer(terms, stop, with_least)
        counts, slack = np.array(list(self._accepted_after(baskets, terms).values()), np.int64).reshape(-1, 2).T
        return with_accepted(found, FoundSets(as_sets(terms.accepted), counts, slack > 0))

    def highest_count(self, stop: int, terms: MiningTerms) -> int:
        return self.synopsis.highest_count(self._pending.first(stop - self.digested), terms)

    def _accepted_after(self, baskets: pa.ListArray, terms: MiningTerms) -> dict[Pattern, tuple[int, int]]:
        patterns = terms.accepted
        before = (self._accepted.get(pattern) or self.synopsis.entry(pattern) for pattern in patterns)
        counted = zip(patterns, before, count_sets(baskets, as_sets(patterns)).tolist(), strict=True)
        return {pattern: (earlier + recent, slack) for pattern, (earlier, slack), recent in counted}


def _has_subsets(below: Codes2, paths: Codes2) -> NDArray[np.bool_]:
    """A set that lacks a subset can be in no more baskets than the floor."""
    return np.min(levels.subsets(below, paths), axis=0) >= 0
