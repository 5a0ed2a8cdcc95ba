"""Mining one stretch of baskets from scratch, depth first over lists of occurrences, as LCM does.

It shares no counts and no search with the incremental miner, so `evaluate` uses it as the truth. It finds closed sets
without visiting their subsets, so it also answers when all frequent sets would be too many to hold.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Codes, Index, Ints, kernel
from workbench.models.patterns.answers import NO_SETS, FoundSets, TopSearch, as_sets, at_once, finished, with_accepted
from workbench.models.patterns.baskets import (
    LONGEST_SET,
    MAX_ITEMSETS,
    BasketTail,
    CodedBaskets,
    CodedSets,
    TooManyItemsets,
    coded,
)
from workbench.models.patterns.counting import count_coded
from workbench.models.patterns.query import MiningTerms, ReportKind

_VISITS_A_SET = 10


@kernel
def _enlarged(array: Codes, size: int) -> Codes:
    larger = np.empty(2 * size, np.int32)
    for index in range(len(array)):
        larger[index] = array[index]
    return larger


@kernel
def _search(
    baskets: CodedBaskets, kinds: int, least: int, max_length: int, closed: bool, maximal: bool, most: int
) -> tuple[Codes, Codes, Codes, bool]:
    """The lengths, unsorted items and counts of the sets wanted, and whether the search ended within its limits.

    Items are below `kinds`, and ascend in each basket. A frame of the stack is a set yet to visit: the length of its
    parent, the item added, and where its occurrences lie in `arena`.
    """
    offsets, items = baskets
    arena = np.arange(len(offsets) - 1).astype(np.int32)
    stack = [(0, -1, 0, len(arena))]
    path, on_path, length = np.empty(kinds + 1, np.int32), np.zeros(kinds, np.bool_), 0
    tally, touched, write_at = np.zeros(kinds, np.int64), np.empty(kinds + 1, np.int32), np.full(kinds, -1, np.int64)
    lengths, found, counts = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.int32)
    sets = filled = visits = 0
    most_visits = _VISITS_A_SET * most
    while stack and sets <= most and visits <= most_visits:
        parent_length, added, first, stop = stack.pop()
        visits += 1 if closed or parent_length < LONGEST_SET else most_visits
        while length > parent_length:
            length -= 1
            on_path[path[length]] = False
        if added >= 0:
            path[length], on_path[added] = added, True
            length += 1

        seen, floor = 0, -1 if closed else added
        for basket in arena[first:stop] if closed or length < max_length else arena[:0]:
            at = offsets[basket + 1] - 1
            while at >= offsets[basket] and items[at] > floor:
                touched[seen] = items[at]
                seen += tally[Index(items[at])] == 0
                tally[Index(items[at])] += 1
                at -= 1

        # Items in every occurrence close the set. If one is below the item added, another branch finds that set.
        is_new, is_maximal = True, True
        for item in touched[: seen if closed else 0]:
            if not on_path[item] and tally[item] == stop - first:
                is_new &= item > added
                path[length], on_path[item] = item, True
                length += 1
            is_maximal &= on_path[item] or tally[item] < least
        is_new &= length <= max_length
        if is_new and length and (is_maximal or not maximal):
            if sets == len(counts):
                lengths, counts = _enlarged(lengths, sets + 1), _enlarged(counts, sets + 1)
            if filled + length > len(found):
                found = _enlarged(found, filled + length)
            lengths[sets], counts[sets] = length, stop - first
            for place in range(length):
                found[filled + place] = path[place]
            sets, filled = sets + 1, filled + length

        top = stop
        for item in touched[: seen if is_new and length < max_length else 0]:
            if item > added and not on_path[item] and tally[item] >= least:
                stack.append((length, int(np.int64(item)), top, top + tally[item]))
                write_at[item] = top
                top += tally[item]
        if top > len(arena):
            arena = _enlarged(arena, top)
        for basket in arena[first : stop if top > stop else first]:
            at = offsets[basket + 1] - 1
            while at >= offsets[basket] and items[at] > added:
                if write_at[items[at]] >= 0:
                    arena[write_at[items[at]]] = basket
                    write_at[items[at]] += 1
                at -= 1
        for item in touched[:seen]:
            tally[item], write_at[item] = 0, -1
    return lengths[:sets], found[:filled], counts[:sets], sets <= most and visits <= most_visits


def search(
    baskets: CodedBaskets, kinds: int, least: int, max_length: int | None, report: ReportKind, most: int = MAX_ITEMSETS
) -> CodedSets:
    """The sets come in no order, but each one's items ascend. Raises TooManyItemsets if they are over `most`."""
    totals = np.bincount(baskets.items, minlength=kinds)
    rarest_first = np.argsort(totals, kind="stable")[(totals < least).sum() :].astype(np.int32)
    offsets, items = only(baskets, rarest_first, kinds)
    ranked, limit = CodedBaskets(offsets, _sorted_within(offsets, items)), max_length or len(rarest_first)
    lengths, found, counts, is_whole = _search(
        ranked, len(rarest_first), least, limit, report != "all", report == "maximal", most
    )
    if not is_whole:
        raise TooManyItemsets
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    return CodedSets(offsets, _sorted_within(offsets, rarest_first[found]), counts.astype(np.int64))


def frequent(baskets: BasketTail, first: int, stop: int, least: int, terms: MiningTerms) -> tuple[pa.ListArray, Ints]:
    """The sets in at least so many of baskets `first` to `stop`, and their counts."""
    window, kinds = baskets.between(first, stop), len(baskets.names)
    common = np.flatnonzero(np.bincount(window.items, minlength=kinds) >= least)
    codes, names = baskets.by_name(np.setdiff1d(common, baskets.codes_of(terms.left_out)))
    sets = search(only(window, codes, kinds), len(codes), least, terms.max_length, terms.report)
    return sets.named(names), sets.counts


def counts_of(baskets: BasketTail, first: int, stop: int, sets: pa.ListArray) -> Ints:
    if not len(sets):
        return np.zeros(0, np.int64)
    names = pc.unique(sets.flatten())
    window = only(baskets.between(first, stop), baskets.codes_of(names), len(baskets.names))
    return count_coded(window, len(names), coded(sets, names))


def accepted(baskets: BasketTail, first: int, stop: int, terms: MiningTerms) -> FoundSets:
    if not terms.accepted:
        return NO_SETS
    return FoundSets.exact(sets := as_sets(terms.accepted), counts_of(baskets, first, stop, sets))


def recount(baskets: BasketTail, first: int, stop: int, terms: MiningTerms) -> FoundSets:
    """All that a miner should report."""
    work = TopSearch().answer(
        terms, stop - first, lambda least: at_once(FoundSets.exact(*frequent(baskets, first, stop, least, terms)))
    )
    return with_accepted(finished(work), accepted(baskets, first, stop, terms))


def only(baskets: CodedBaskets, codes: Ints | Codes, kinds: int) -> CodedBaskets:
    """With only the items that have these codes, each as its place among them. A code of -1 stands for none."""
    places = np.full(kinds + 1, -1, np.int32)
    places[codes] = np.arange(len(codes))
    items = places[baskets.items]
    kept = np.flatnonzero(items >= 0)
    return CodedBaskets(np.searchsorted(kept, baskets.offsets), items[kept])


def _sorted_within(offsets: Ints, items: Codes) -> Codes:
    owner = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return (np.sort(owner << 32 | items) & 0xFFFFFFFF).astype(np.int32)
