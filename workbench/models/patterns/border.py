"""The frequent itemsets of a whole stream and their border, after section 5.1 of the disk-aware paper.

The candidates are the sets whose subsets are all frequent. They follow from the frequent sets, so only their counts are
stored. Known ones are counted in the baskets that arrive, and new ones in the past as well.
"""

import math
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Codes2, Ints, load_kernels
from workbench.core.box.box import total_bytes
from workbench.models.patterns import counting, levels, recount
from workbench.models.patterns.answers import Answer, Search, Work, as_sets, with_accepted
from workbench.models.patterns.baskets import MAX_ITEMSETS, Baskets, TooManyItemsets, coded, places_in
from workbench.models.patterns.counting import count_paths, count_sets
from workbench.models.patterns.query import Pattern, Terms
from workbench.models.patterns.sampling import SURE, PastBaskets, Sampler
from workbench.models.patterns.singles import Singles

_LAPSED = 0.9
"""A frequent set is let go below this share of the least count, so one that hovers there is not reread each time."""
_MOST_FROM_SCRATCH = 1_000_000
_SUSPECT = 50_000


class _Level(NamedTuple):
    """The frequent `paths` of one length, and the counts and standard errors of all the candidates of that length."""

    paths: NDArray[Any]
    counts: NDArray[Any]
    doubt: NDArray[Any]


class _Lattice(NamedTuple):
    names: pa.StringArray = levels.NO_NAMES
    frequent_items: Codes = np.zeros(0, np.int32)
    longer: tuple[_Level, ...] = ()
    pruned: tuple[Codes, ...] = ()


class Border:
    def __init__(self, quota: int) -> None:
        load_kernels(Baskets.__module__, counting.__name__, levels.__name__, recount.__name__)
        self.past, self.singles = PastBaskets(quota), Singles()
        self.is_from_scratch = False
        self._lattice, self._search = _Lattice(), Search()
        self._accepted: dict[Pattern, tuple[int, bool]] = {}
        self._flood: tuple[Terms, int] | None = None

    @property
    def nbytes(self) -> int:
        names, items, longer, _ = self._lattice
        return total_bytes(self.singles, names, items, *chain(*longer))

    @property
    def sets_held(self) -> int:
        return len(self.singles.names) + sum(len(level.counts) for level in self._lattice.longer)

    def advance(self, baskets: pa.ListArray, terms: Terms, *, is_exact: bool) -> Work[Answer]:
        """Count the next baskets, and answer for all so far. Place them in `past` next, even after TooManyItemsets."""
        total, old, self._lattice = self.past.total + len(baskets), self._lattice, _Lattice()

        def mine(least: int) -> Work[Answer]:
            self._lattice, self.is_from_scratch = _Lattice(), False
            try:
                if self._flood is None or self._flood[0] != terms or total >= 2 * self._flood[1]:
                    return (yield from self._regrow(old, baskets, least, terms, is_exact))
            except TooManyItemsets:
                if terms.report == "all":
                    raise
                self._flood = (terms, total)
            return (yield from self._from_scratch(baskets, least, terms))

        try:
            if self.singles.floor >= terms.least_count(total):
                yield from self._find_items_again(terms, is_exact)
            self.singles.add(baskets, terms.support)
            accepted = yield from self._count_accepted(baskets, terms, is_exact)
            return with_accepted((yield from self._search.answer(terms, total, mine)), accepted)
        finally:
            self.past.rest()

    def _find_items_again(self, terms: Terms, is_exact: bool) -> Work[None]:
        """The support is now so low that an item which was forgotten may be frequent."""
        if is_exact:
            self.past.require_whole()
        self.singles = singles = Singles()
        for baskets in self.past.everything(lambda baskets: baskets):
            singles.add(baskets, terms.support)
            yield
        if self.past.history.dropped:
            scale = self.past.total / max(1, self.past.history.rows)
            singles.counts, singles.slack = (
                np.rint(scale * it).astype(np.int64) for it in (singles.counts, singles.slack)
            )
            singles.doubt[:], singles.floor = 1, int(scale * singles.floor)

    def _count_accepted(self, baskets: pa.ListArray, terms: Terms, is_exact: bool) -> Work[Answer]:
        if new := [pattern for pattern in terms.accepted if pattern not in self._accepted]:
            if is_exact:
                self.past.require_whole()
            sets, counts = as_sets(new), np.zeros(len(new))
            for part in self.past.everything(lambda baskets: count_sets(baskets, sets)):
                counts += part * (self.past.total / self.past.history.rows)
                yield
            self._accepted |= {it: (round(n), self.past.history.dropped > 0) for it, n in zip(new, counts, strict=True)}
        sets, before = as_sets(terms.accepted), [self._accepted[pattern] for pattern in terms.accepted]
        totals, estimated = np.array(before, np.int64).reshape(-1, 2).T
        found = Answer(sets, totals + count_sets(baskets, sets), estimated > 0)
        self._accepted = dict(zip(terms.accepted, zip(found.counts, found.estimated, strict=True), strict=True))
        return found

    def _regrow(self, old: _Lattice, baskets: pa.ListArray, least: int, terms: Terms, is_exact: bool) -> Work[Answer]:
        singles, lapsed = self.singles, math.ceil(_LAPSED * least)
        may_be = singles.counts + singles.slack + SURE * singles.doubt >= lapsed
        names = levels.sorted_without(singles.names.filter(pa.array(may_be)), terms.left_out)
        recent, old_place = coded(baskets, names), places_in(names, old.names)
        sampler = Sampler(self.past, names, least, is_exact=is_exact)

        def settle(paths: Codes2, counts: Ints, doubt: Ints, is_new: NDArray[np.bool_]) -> Work[None]:
            asked = np.flatnonzero(is_new | sampler.is_unsettled(counts, doubt))
            counts[asked], doubt[asked] = yield from sampler.count(
                paths[asked], count_paths(recent, len(names), paths[asked])
            )

        paths, at = np.arange(len(names), dtype=np.int32)[:, None], places_in(names, singles.names)
        counts, doubt = singles.counts[at], singles.doubt[at]
        is_new = (singles.slack[at] > 0) & (counts + singles.slack[at] >= least)
        yield from settle(paths, counts, doubt, is_new)
        singles.counts[at], singles.doubt[at], singles.slack[at[is_new]] = counts, doubt, 0
        kept = (counts >= least) | ((counts >= lapsed) & np.isin(old_place, old.frequent_items))
        found, longer = [(paths[kept], counts[kept], doubt[kept] > 0)], []
        pruned, old_below = tuple(levels.as_paths(terms.pruned, names)), old.frequent_items[:, None]
        for was in chain(old.longer, repeat(None)):
            if len(found) == terms.depth or not len(paths := levels.candidates(found[-1][0], pruned)):
                break
            if len(paths) > _SUSPECT >= len(found[-1][0]) and not pruned:
                recount.search(recent, len(names), least, terms.depth, "all")  # depth first, it meets a flood sooner
            counts, doubt = count_paths(recent, len(names), paths), np.zeros(len(paths), np.int64)
            rows, old_paths = np.full(len(paths), -1), np.zeros((0, paths.shape[1]), np.int32)
            if was is not None:
                rows = levels.find(levels.candidates(old_below, old.pruned), old_place[paths])
                counts += np.append(was.counts.astype(np.int64), 0)[rows]
                doubt += np.append(was.doubt.astype(np.int64), 0)[rows]
                old_below = old_paths = was.paths.astype(np.int32)
            yield from settle(paths, counts, doubt, rows < 0)
            near = np.flatnonzero(counts >= lapsed)
            near = near[(counts[near] >= least) | (levels.find(old_paths, old_place[paths[near]]) >= 0)]
            found.append((paths[near], counts[near], doubt[near] > 0))
            longer.append(_Level(levels.narrow(paths[near]), levels.narrow(counts), levels.narrow(doubt)))
            if sum(int((counts >= least).sum()) for _, counts, _ in found) > MAX_ITEMSETS:
                raise TooManyItemsets
        self._lattice = _Lattice(names, found[0][0].ravel(), tuple(longer), pruned)
        return levels.answer(names, found, least, terms)

    def _from_scratch(self, baskets: pa.ListArray, least: int, terms: Terms) -> Work[Answer]:
        """Closed and maximal sets can be found without their subsets, but only with all the baskets in memory."""
        if self.past.total > _MOST_FROM_SCRATCH or self.past.history.dropped:
            raise TooManyItemsets("raise support, or set max_length")
        self.is_from_scratch, everything = True, Baskets(is_open_ended=True)
        for part in chain(self.past.everything(lambda baskets: baskets), [baskets]):
            everything.add(part)
            yield
        return Answer.exact(*recount.frequent(everything, 0, self.past.total + len(baskets), least, terms))
