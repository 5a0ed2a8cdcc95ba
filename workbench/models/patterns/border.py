"""The frequent itemsets of a whole stream and their border, after section 5.1 of the disk-aware paper.

The candidates are the sets whose subsets are all frequent. They follow from the frequent sets, so only their counts are
stored. Known ones are counted in the baskets that arrive, and new ones in the past as well.
"""

import math
from itertools import chain, repeat
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Codes2, Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, record, stateful
from workbench.core.box.box import total_bytes
from workbench.models.patterns import coded_past, counting, levels, recount
from workbench.models.patterns.answers import (
    NO_SETS,
    SAMPLE_BASKETS,
    FoundSets,
    MiningMethod,
    TopSearch,
    Work,
    as_sets,
    with_accepted,
)
from workbench.models.patterns.baskets import (
    MAX_ITEMSETS,
    NO_NAMES,
    BasketTail,
    CodedBaskets,
    Pending,
    TooManyItemsets,
    are_names,
    coded,
    coded_without,
    places_in,
)
from workbench.models.patterns.counting import count_paths, count_sets
from workbench.models.patterns.levels import MOST_COUNT, Narrow
from workbench.models.patterns.query import MiningTerms, Pattern
from workbench.models.patterns.sampling import SURE, PastBaskets, Sampler
from workbench.models.patterns.singles import ItemCounts

_LAPSED = 0.9
"""A frequent set is let go below this share of the least count, so one that hovers there is not reread each time."""
_MOST_FROM_SCRATCH = 1_000_000
_SUSPECT = 50_000


@record("candidate level")
class _CandidateLevel(NamedTuple):
    """The frequent `paths` of one length, and the counts and standard errors of all the candidates of that length."""

    paths: Annotated[Narrow, Field("paths", shape=(None, None))]
    counts: Annotated[Narrow, Field("counts", shape=("candidates",), most=MOST_COUNT)]
    standard_errors: Annotated[Narrow, Field("standard_errors", shape=("candidates",), most=MOST_COUNT)]


@record("candidates")
class _Candidates(NamedTuple):
    names: Annotated[pa.Array, Field("names")] = NO_NAMES
    frequent_items: Annotated[Codes, Field("frequent_items", shape=(None,))] = np.zeros(0, np.int32)
    longer: Annotated[tuple[_CandidateLevel, ...], Field("longer")] = ()
    pruned: Annotated[tuple[Codes, ...], Field("pruned", shape=(None, None), least=-1)] = ()

    @after_restore
    def _check(self) -> None:
        insist(are_names(self.names), "names")
        below = self.frequent_items[:, None]
        for level in self.longer:
            paths = levels.candidates(below, self.pruned)
            insist((len(level.counts), level.paths.shape[1]) == paths.shape, "longer")
            below = level.paths.astype(np.int32)


@stateful("itemset border")
class Border(MiningMethod):
    """Its windows all begin with the first basket. If it `is_exact`, new candidates are counted in all of the past."""

    past: Annotated[PastBaskets, Field("past")]
    _pending: Annotated[Pending, Field("pending")]
    singles: Annotated[ItemCounts, Field("singles")]
    _candidates: Annotated[_Candidates, Field("candidates")]
    _search: Annotated[TopSearch, Field("search")]
    _accepted: Annotated[dict[Pattern, tuple[int, bool]], Field("accepted", most=MOST_COUNT)]
    """The count of each accepted set, and whether that is an estimate."""
    _flood: Annotated[tuple[MiningTerms, int] | None, Field("flood")]
    """The terms, and the number of baskets, with which the frequent sets were last too many to hold."""
    is_from_scratch: Annotated[bool, UNSAVED]
    most_sets: Annotated[int, UNSAVED] = MAX_ITEMSETS
    """A flood is slow to count level by level, so an owner that would not use so many can say so."""

    def __init__(self, quota: int, *, is_exact: bool) -> None:
        load_kernels(BasketTail.__module__, counting.__name__, levels.__name__, recount.__name__, coded_past.__name__)
        self.past, self._pending, self.singles = PastBaskets(quota), Pending(), ItemCounts()
        self.is_exact, self.is_from_scratch = is_exact, False
        self._candidates, self._search = _Candidates(), TopSearch()
        self._accepted, self._flood = {}, None

    @property
    def nbytes(self) -> int:
        names, items, longer, _ = self._candidates
        return total_bytes(self.past, self._pending, self.singles, names, items, *chain(*longer))

    @property
    def held(self) -> range:
        return range(self.past.total + len(self._pending))

    @property
    def sets_held(self) -> int:
        return len(self.singles.names) + sum(len(level.counts) for level in self._candidates.longer)

    def add(self, baskets: pa.ListArray) -> None:
        self._pending.add(baskets)

    def mine(self, first: int, stop: int, terms: MiningTerms) -> Work[FoundSets]:
        baskets = self._pending.take(stop - self.past.total)
        try:
            found = yield from self._advance(baskets, terms)
        except TooManyItemsets:
            self.past.place(baskets)
            raise
        self.past.place(baskets)
        return found

    def sample(self, first: int, stop: int, terms: MiningTerms) -> CodedBaskets:
        share, recent = min(1.0, SAMPLE_BASKETS / stop), self._pending.first(stop - self.past.total)
        past = list(self.past.stream().read(share, lambda batch: batch.rows.column("items")))
        self.past.rest()
        return coded_without(pa.concat_arrays([*past, recent[: math.ceil(share * len(recent))]]), terms.left_out)

    def close(self) -> None:
        self.past.close()

    def highest_count(self, stop: int, terms: MiningTerms) -> int:
        is_counted = places_in(self.singles.names, pa.array(terms.left_out, pa.string())) < 0
        return int(np.max(self.singles.counts[is_counted], initial=0))

    def _advance(self, baskets: pa.ListArray, terms: MiningTerms) -> Work[FoundSets]:
        """Count the next baskets, which are not yet in `past`, and answer for all so far."""
        total, old, self._candidates = self.past.total + len(baskets), self._candidates, _Candidates()

        def mine(least: int) -> Work[FoundSets]:
            self._candidates, self.is_from_scratch = _Candidates(), False
            try:
                if self._flood is None or self._flood[0] != terms or total >= 2 * self._flood[1]:
                    return (yield from self._regrow(old, baskets, least, terms))
            except TooManyItemsets:
                if terms.report == "all":
                    raise
                self._flood = (terms, total)
            return (yield from self._from_scratch(baskets, least, terms))

        try:
            if self.singles.floor >= terms.least_count(total):
                yield from self._find_items_again(terms)
            self.singles.add(baskets, terms.support)
            accepted = yield from self._count_accepted(baskets, terms)
            return with_accepted((yield from self._search.answer(terms, total, mine)), accepted)
        finally:
            self.past.rest()

    def _find_items_again(self, terms: MiningTerms) -> Work[None]:
        """The support is now so low that an item which was forgotten may be frequent."""
        if self.is_exact:
            self.past.require_whole()
        self.singles = singles = ItemCounts()
        for baskets in self.past.everything(lambda baskets: baskets):
            singles.add(baskets, terms.support)
            yield
        if self.past.history.dropped:
            scale = self.past.total / max(1, self.past.history.rows)
            singles.counts, singles.slack = (
                np.rint(scale * it).astype(np.int64) for it in (singles.counts, singles.slack)
            )
            singles.standard_errors[:], singles.floor = 1, int(scale * singles.floor)

    def _count_accepted(self, baskets: pa.ListArray, terms: MiningTerms) -> Work[FoundSets]:
        if not terms.accepted:
            self._accepted = {}
            return NO_SETS
        if new := [pattern for pattern in terms.accepted if pattern not in self._accepted]:
            if self.is_exact:
                self.past.require_whole()
            sets, counts = as_sets(new), np.zeros(len(new))
            for part in self.past.everything(lambda baskets: count_sets(baskets, sets)):
                counts += part * (self.past.total / self.past.history.rows)
                yield
            self._accepted |= {it: (round(n), self.past.history.dropped > 0) for it, n in zip(new, counts, strict=True)}
        sets, before = as_sets(terms.accepted), [self._accepted[pattern] for pattern in terms.accepted]
        totals, estimated = np.array(before, np.int64).reshape(-1, 2).T
        found = FoundSets(sets, totals + count_sets(baskets, sets), estimated > 0)
        self._accepted = dict(zip(terms.accepted, zip(found.counts, found.estimated, strict=True), strict=True))
        return found

    def _regrow(self, old: _Candidates, baskets: pa.ListArray, least: int, terms: MiningTerms) -> Work[FoundSets]:
        singles, lapsed = self.singles, math.ceil(_LAPSED * least)
        may_be = singles.counts + singles.slack + SURE * singles.standard_errors >= lapsed
        names = levels.sorted_without(singles.names.filter(pa.array(may_be)), terms.left_out)
        recent, old_place = coded(baskets, names), places_in(names, old.names)
        sampler = Sampler(self.past, names, least, is_exact=self.is_exact)

        def settle(paths: Codes2, counts: Ints, standard_errors: Ints, is_new: NDArray[np.bool_]) -> Work[None]:
            asked = np.flatnonzero(is_new | sampler.is_unsettled(counts, standard_errors))
            if len(asked):
                in_recent = count_paths(recent, len(names), paths[asked])
                counts[asked], standard_errors[asked] = yield from sampler.count(paths[asked], in_recent)

        paths, at = np.arange(len(names), dtype=np.int32)[:, None], places_in(names, singles.names)
        counts, standard_errors = singles.counts[at], singles.standard_errors[at]
        is_new = (singles.slack[at] > 0) & (counts + singles.slack[at] >= least)
        yield from settle(paths, counts, standard_errors, is_new)
        singles.counts[at], singles.standard_errors[at], singles.slack[at[is_new]] = counts, standard_errors, 0
        old_below = old.frequent_items[:, None]
        kept = (counts >= least) | ((counts >= lapsed) & (levels.find(old_below, old_place[:, None]) >= 0))
        found, longer = [(paths[kept], counts[kept], standard_errors[kept] > 0)], []
        pruned = tuple(levels.as_paths(terms.pruned, names))
        for was in chain(old.longer, repeat(None)):
            if len(found) == terms.depth or not len(paths := levels.candidates(found[-1][0], pruned)):
                break
            if len(paths) > _SUSPECT >= len(found[-1][0]) and not pruned:
                recount.search(recent, len(names), least, terms.depth, "all")  # depth first, it meets a flood sooner
            counts, standard_errors = count_paths(recent, len(names), paths), np.zeros(len(paths), np.int64)
            rows, old_paths = np.full(len(paths), -1), np.zeros((0, paths.shape[1]), np.int32)
            if was is not None:
                rows = levels.find(levels.candidates(old_below, old.pruned), old_place[paths])
                counts += np.append(was.counts.astype(np.int64), 0)[rows]
                standard_errors += np.append(was.standard_errors.astype(np.int64), 0)[rows]
                old_below = old_paths = was.paths.astype(np.int32)
            yield from settle(paths, counts, standard_errors, rows < 0)
            near = np.flatnonzero(counts >= lapsed)
            near = near[(counts[near] >= least) | (levels.find(old_paths, old_place[paths[near]]) >= 0)]
            found.append((paths[near], counts[near], standard_errors[near] > 0))
            longer.append(
                _CandidateLevel(levels.narrow(paths[near]), levels.narrow(counts), levels.narrow(standard_errors))
            )
            if sum(int((counts >= least).sum()) for _, counts, _ in found) > self.most_sets:
                raise TooManyItemsets
        self._candidates = _Candidates(names, found[0][0].ravel(), tuple(longer), pruned)
        return levels.answer(names, found, least, terms)

    def _from_scratch(self, baskets: pa.ListArray, least: int, terms: MiningTerms) -> Work[FoundSets]:
        """Closed and maximal sets can be found without their subsets, but only with all the baskets in memory."""
        if self.past.total > _MOST_FROM_SCRATCH or self.past.history.dropped:
            raise TooManyItemsets("raise support, or set max_length")
        self.is_from_scratch, everything = True, BasketTail(is_open_ended=True)
        for part in chain(self.past.everything(lambda baskets: baskets), [baskets]):
            everything.add(part)
            yield
        return FoundSets.exact(*recount.frequent(everything, 0, self.past.total + len(baskets), least, terms))
