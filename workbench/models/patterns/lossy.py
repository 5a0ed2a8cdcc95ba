"""Lossy Counting of itemsets, after Manku and Motwani."""

from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes2, Ints
from workbench.core.box.box import total_bytes
from workbench.models.patterns import levels, recount
from workbench.models.patterns.answers import Answer
from workbench.models.patterns.baskets import MAX_ITEMSETS, TooManyItemsets, coded, places_in, tally
from workbench.models.patterns.counting import count_paths
from workbench.models.patterns.query import Pattern, Terms


class _Entries(NamedTuple):
    """Sets of one length. Each was in `counts` baskets since it was taken on, and in at most `slack` before."""

    paths: NDArray[Any]
    counts: NDArray[Any]
    slack: NDArray[Any]


class Synopsis(NamedTuple):
    """No set that it lacks has been in more than `floor` baskets."""

    names: pa.StringArray = levels.NO_NAMES
    entries: tuple[_Entries, ...] = ()
    floor: int = 0

    @property
    def nbytes(self) -> int:
        return total_bytes(self.names, *chain(*self.entries))

    @property
    def sets_held(self) -> int:
        return sum(len(level.counts) for level in self.entries)

    def after(self, baskets: pa.ListArray, floor: int, terms: Terms) -> "Synopsis":
        """With these baskets too, and with only the sets that may be in over `floor`, which cannot be lower."""
        names = self._names_after(baskets, floor, terms)
        recent, place = coded(baskets, names), places_in(self.names, names)
        fresh = recount.search(recent, len(names), floor + 1 - self.floor, terms.depth, "all")
        pruned, entries = levels.as_paths(terms.pruned, names), list[_Entries]()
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
            entries.append(_Entries(levels.narrow(below), levels.narrow(counts[order]), levels.narrow(slack[order])))
        return Synopsis(names, tuple(entries), floor)

    def answer(self, terms: Terms, fewest: int) -> Answer:
        """Those that it has counted at least so many times."""
        held = [
            (it.paths[kept].astype(np.int32), it.counts[kept].astype(np.int64), it.slack[kept] > 0)
            for it in self.entries
            if (kept := it.counts >= max(fewest, 0)).any()
        ]
        nothing = (np.zeros((0, 1), np.int32), np.zeros(0, np.int64), np.zeros(0, np.bool_))
        return levels.answer(self.names, held or [nothing], 0, terms)

    def entry(self, pattern: Pattern) -> tuple[int, int]:
        """Its count and its slack."""
        for level in self.entries[len(pattern) - 1 :][:1]:
            if (
                row := levels.find(level.paths.astype(np.int32), np.array(levels.as_paths([pattern], self.names)))[0]
            ) >= 0:
                return int(level.counts[row]), int(level.slack[row])
        return 0, self.floor

    def highest_count(self, baskets: pa.ListArray, terms: Terms) -> int:
        names, counts, _ = self._items_after(baskets)
        return int(counts[places_in(names, pa.array(terms.left_out, pa.string())) < 0].max(initial=0))

    def _names_after(self, baskets: pa.ListArray, floor: int, terms: Terms) -> pa.StringArray:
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


def _has_subsets(below: Codes2, paths: Codes2) -> NDArray[np.bool_]:
    """A set that lacks one can be in no more baskets than the floor."""
    return np.min(levels.subsets(below, paths), axis=0) >= 0
