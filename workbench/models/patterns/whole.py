"""Mining all of an input that ends, exactly, in memory that does not grow with it."""

from collections.abc import Callable, Iterator
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Codes2, Floats, Index, Ints, kernel, load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, stateful
from workbench.core.box.box import total_bytes
from workbench.core.history.held_rows import HeldRows
from workbench.core.rows import draws
from workbench.core.rows.batch import Stream, numbered
from workbench.core.rows.columns import ITEMS
from workbench.core.rows.tail import Tail
from workbench.models.patterns import counting, levels, recount
from workbench.models.patterns.answers import (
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
    CodedBaskets,
    Pending,
    TooManyItemsets,
    coded,
    coded_without,
    places_in,
)
from workbench.models.patterns.counting import count_paths, count_sets
from workbench.models.patterns.query import MiningTerms
from workbench.models.patterns.singles import ItemCounts

_NAMED, _CODED = pa.schema({"items": ITEMS}), pa.schema({"items": pa.list_(pa.int32())})
_PIECE = 65_536
_SAMPLE_ITEMS = 1_000_000
_MOST_IN_MEMORY = 3_000_000
"""Baskets and their frequent items, together, that are mined depth first."""
_MOST_FOR_CLOSED = 1_000_000
"""Baskets that are, if only closed or maximal sets are wanted, since their subsets may be too many to count."""
_PAIRS_A_PASS = 16_000_000


@stateful("whole miner")
class WholeMiner(MiningMethod):
    """It holds the baskets on disk, and a random sample of them in memory. Its only window is all of them.

    One pass finds the items that may be frequent, and another writes the baskets again with only those, as numbers. If
    they then fit in memory they are mined there, and otherwise with a pass for each length of set, as in Apriori.
    """

    _baskets: Annotated[HeldRows, Field("baskets")]
    _sample: Annotated[Pending, UNSAVED]
    """The baskets whose draws are below `_share`."""
    _draws: Annotated[Tail, UNSAVED]
    _share: Annotated[float, UNSAVED]
    _sampled_items: Annotated[int, UNSAVED]
    _seen: Annotated[int, UNSAVED]
    _highest: Annotated[int, UNSAVED]

    def __init__(self) -> None:
        load_kernels(__name__, coded.__module__, *(it.__name__ for it in (counting, levels, recount, draws)))
        self._baskets, self._highest = HeldRows(Stream(_NAMED)), 0
        self._draw_sample()

    @after_restore
    def _draw_sample(self) -> None:
        self._sample, self._draws, self._share = Pending(), Tail(np.float64), 1.0
        self._seen = self._sampled_items = 0
        for baskets in _pieces(self._baskets):
            self._add_to_sample(baskets)

    @property
    def nbytes(self) -> int:
        return total_bytes(self._baskets, self._sample, self._draws)

    @property
    def held(self) -> range:
        return range(self._seen)

    def add(self, baskets: pa.ListArray) -> None:
        self._baskets.add(numbered(pa.record_batch([baskets], schema=_NAMED), self._seen))
        self._add_to_sample(baskets)

    def close(self) -> None:
        self._baskets.clear()

    def sample(self, first: int, stop: int, terms: MiningTerms) -> CodedBaskets:
        return coded_without(self._below(self._share), terms.left_out)

    def thinned(self, baskets: int) -> "WholeMiner":
        """A miner of a random sample of about so many baskets at most, which the caller must close."""
        miner = WholeMiner()
        miner.add(self._below(min(self._share, baskets / max(1, self._seen))))
        return miner

    def mine(self, first: int, stop: int, terms: MiningTerms) -> Work[FoundSets]:
        """The commonest sets come first, and of those the shortest, and then by name."""
        names = yield from self._items_that_may_be_frequent(terms)
        rewritten, counts = HeldRows(Stream(_CODED)), np.zeros(len(names), np.int64)
        try:
            for baskets in _pieces(self._baskets):
                offsets, items = coded(baskets, names)
                counts += np.bincount(items, minlength=len(names))
                lists = pa.ListArray.from_arrays(offsets.astype(np.int32), items)
                rewritten.add(numbered(pa.record_batch([lists], schema=_CODED), 0))
                yield
            found = yield from TopSearch().answer(
                terms, self._seen, lambda least: _frequent(rewritten, names, counts, least, terms)
            )
        finally:
            rewritten.clear()
        sets = as_sets(terms.accepted)
        return with_accepted(found, FoundSets.exact(sets, (yield from self.count(first, stop, sets))))

    def count(self, first: int, stop: int, sets: pa.ListArray) -> Work[Ints]:
        counts = np.zeros(len(sets), np.int64)
        for baskets in _pieces(self._baskets) if len(sets) else ():
            counts += count_sets(baskets, sets)
            yield
        return counts

    def highest_count(self, stop: int, terms: MiningTerms) -> int:
        return self._highest

    def _items_that_may_be_frequent(self, terms: MiningTerms) -> Work[pa.StringArray]:
        singles = ItemCounts()
        for baskets in _pieces(self._baskets):
            singles.add(baskets, terms.support)
            yield
        is_counted = places_in(singles.names, pa.array(terms.left_out, pa.string())) < 0
        self._highest = int(singles.counts[is_counted].max(initial=0))
        may_be = is_counted & (singles.counts + singles.slack >= terms.least_count(self._seen))
        return singles.names.filter(pa.array(may_be)).sort()

    def _add_to_sample(self, baskets: pa.ListArray) -> None:
        """The share halves until the sample fits, so the sample does not depend on the batches."""
        drawn = draws.for_positions(np.arange(self._seen, self._seen + len(baskets)))
        self._seen += len(baskets)
        self._keep(baskets, drawn)
        while self._draws.stop > SAMPLE_BASKETS or (self._sampled_items > _SAMPLE_ITEMS and self._draws.stop > 1):
            baskets, drawn = self._below(self._share), self._draws.kept()
            self._sample, self._draws, self._share, self._sampled_items = (
                Pending(),
                Tail(np.float64),
                self._share / 2,
                0,
            )
            self._keep(baskets, drawn)

    def _keep(self, baskets: pa.ListArray, drawn: Floats) -> None:
        if (is_kept := drawn < self._share).any():
            self._sample.add(kept := baskets.filter(pa.array(is_kept)))
            self._draws.append(drawn[is_kept])
            self._sampled_items += len(kept.flatten())

    def _below(self, share: float) -> pa.ListArray:
        return self._sample.first(self._draws.stop).filter(pa.array(self._draws.kept() < share))


def _pieces(held: HeldRows) -> Iterator[pa.ListArray]:
    return (batch.rows.column(0).slice(at, _PIECE) for batch in held for at in range(0, len(batch), _PIECE))


def _frequent(held: HeldRows, names: pa.StringArray, counts: Ints, least: int, terms: MiningTerms) -> Work[FoundSets]:
    """From baskets whose items are places among the names, and the count of each item."""
    codes = np.flatnonzero(counts >= least)

    def baskets() -> Iterator[CodedBaskets]:
        for lists in _pieces(held):
            offsets = np.append(0, np.cumsum(pc.list_value_length(lists).to_numpy(), dtype=np.int64))
            yield recount.only(CodedBaskets(offsets, lists.flatten().to_numpy()), codes, len(counts))

    names, is_small = names.take(codes), held.rows + counts[codes].sum() <= _MOST_IN_MEMORY
    if any(len(it) > 1 for it in terms.pruned) or not (
        is_small or (terms.report != "all" and held.rows <= _MOST_FOR_CLOSED)
    ):
        found = yield from _level_by_level(baskets, names, counts[codes], least, terms)
    else:
        sets = recount.search(CodedBaskets.joined(baskets()), len(codes), least, terms.max_length, terms.report)
        order = np.concatenate([codes[:0], *(places[levels.in_order(paths)] for places, paths in sets.by_length())])
        found = FoundSets.exact(sets.named(names), sets.counts).take(order)
    return found.take(np.argsort(-found.counts, kind="stable"))


def _level_by_level(
    baskets: Callable[[], Iterator[CodedBaskets]], names: pa.StringArray, counts: Ints, least: int, terms: MiningTerms
) -> Work[FoundSets]:
    found, pruned = [(np.arange(len(names), dtype=np.int32)[:, None], counts)], levels.as_paths(terms.pruned, names)
    while len(found) != terms.depth and len(found[-1][0]) > 1:
        if len(found) == 1:
            paths, counts = yield from _frequent_pairs(baskets, len(names), least)
        else:
            paths = levels.candidates(found[-1][0], pruned)
            counts = np.zeros(len(paths), np.int64)
            for part in baskets() if len(paths) else ():
                counts += count_paths(part, len(names), paths)
                yield
        kept = (counts >= least) & levels.unpruned(paths, pruned)
        found.append((paths[kept], counts[kept]))
        if sum(len(paths) for paths, _ in found) > MAX_ITEMSETS:
            raise TooManyItemsets("raise support, or set max_length")
    return levels.answer(names, [(*it, np.zeros(len(it[0]), np.bool_)) for it in found], least, terms)


def _frequent_pairs(baskets: Callable[[], Iterator[CodedBaskets]], kinds: int, least: int) -> Work[tuple[Codes2, Ints]]:
    """Every pair of frequent items is a candidate, so they are counted in a table, some lines of it at each pass."""
    paths, counts, lines = list[Codes2](), list[Ints](), max(1, _PAIRS_A_PASS // kinds)
    for first in range(0, kinds, lines):
        table = np.zeros((min(lines, kinds - first), kinds), np.int32)
        for part in baskets():
            _count_pairs(part, first, table)
            yield
        lower, higher = np.nonzero(table >= least)
        paths.append(np.column_stack((first + lower, higher)).astype(np.int32))
        counts.append(table[lower, higher].astype(np.int64))
        if sum(map(len, counts)) > MAX_ITEMSETS:
            break
    return np.concatenate(paths), np.concatenate(counts)


@kernel
def _count_pairs(baskets: CodedBaskets, first: int, table: Codes2) -> None:
    """Line `l` of the table has the pairs whose lower item is `first + l`."""
    offsets, items = baskets
    for basket in range(len(offsets) - 1):
        own = items[offsets[basket] : offsets[basket + 1]]
        for lower in own:
            if first <= lower < first + len(table):
                for higher in own:
                    table[Index(lower - first), Index(higher)] += higher > lower
