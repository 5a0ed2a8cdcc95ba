"""What a method of mining must do, and the way from its frequent sets to those that the terms ask for."""

from collections.abc import Callable, Generator, Sequence
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, stateful
from workbench.core.rows.columns import ITEMS
from workbench.models.patterns.baskets import CodedBaskets, TooManyItemsets
from workbench.models.patterns.query import MiningTerms, Pattern

SAMPLE_BASKETS = 65_536

T = TypeVar("T")
Work = Generator[None, None, T]
"""It yields wherever the engine may turn to something else, and returns its result."""


class FoundSets(NamedTuple):
    """Each set's items are in the order of their names."""

    items: pa.ListArray
    counts: Ints
    estimated: NDArray[np.bool_]

    @classmethod
    def exact(cls, items: pa.ListArray, counts: Ints) -> "FoundSets":
        return cls(items, counts, np.zeros(len(counts), np.bool_))

    def take(self, places: Ints) -> "FoundSets":
        return FoundSets(self.items.take(places), self.counts[places], self.estimated[places])


NO_SETS = FoundSets.exact(pa.array([], ITEMS), np.zeros(0, np.int64))


class MiningMethod:
    """Takes baskets, numbered from 0, and finds the frequent itemsets of windows of them that never move back."""

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    @property
    def held(self) -> range:
        """The numbers of the baskets that it can still answer for."""
        raise NotImplementedError

    def add(self, baskets: pa.ListArray) -> None:
        raise NotImplementedError

    def digest(self, stop: int, terms: MiningTerms) -> Work[None]:
        """Do whatever is due between windows, given that none will end before basket `stop`."""
        return at_once(None)

    def mine(self, first: int, stop: int, terms: MiningTerms) -> Work[FoundSets]:
        """Raises TooManyItemsets."""
        raise NotImplementedError

    def sample(self, first: int, stop: int, terms: MiningTerms) -> CodedBaskets:
        """Up to about SAMPLE_BASKETS of a window's baskets, without the items that are left out."""
        raise NotImplementedError

    def count(self, first: int, stop: int, sets: pa.ListArray) -> Work[Ints]:
        """In how many of a window's baskets each set is."""
        raise NotImplementedError

    def close(self) -> None:
        """Free what is on disk."""

    def highest_count(self, stop: int, terms: MiningTerms) -> int:
        """The count of the commonest item that is not left out, in the window just mined, which ends at `stop`."""
        raise NotImplementedError


def at_once(result: T) -> Work[T]:
    yield from ()
    return result


def finished(work: Work[T]) -> T:
    while True:
        try:
            next(work)
        except StopIteration as stop:
            return stop.value


def as_sets(patterns: Sequence[Pattern]) -> pa.ListArray:
    return pa.array(patterns, ITEMS)


def keys_of(sets: pa.ListArray) -> pa.StringArray:
    return pc.binary_join(sets, "\0")


def with_accepted(found: FoundSets, accepted: FoundSets) -> FoundSets:
    """The accepted sets, and then the others that were found."""
    if not len(accepted.counts):
        return found
    others = found.take(np.flatnonzero(~np.asarray(pc.is_in(keys_of(found.items), keys_of(accepted.items)))))
    counts, estimated = np.append(accepted.counts, others.counts), np.append(accepted.estimated, others.estimated)
    return FoundSets(pa.concat_arrays([accepted.items, others.items]), counts, estimated)


def allowed(sets: pa.ListArray, terms: MiningTerms) -> NDArray[np.bool_]:
    """Which are of a wanted length, and have no rejected set within them."""
    lengths = pc.list_value_length(sets).to_numpy()
    kept = (lengths >= terms.min_length) & (lengths <= (terms.max_length or lengths))
    if terms.rejected:
        items, owners = sets.flatten().dictionary_encode(), np.repeat(np.arange(len(sets)), lengths)
        for pattern in terms.rejected:
            is_named = np.asarray(pc.is_in(items.dictionary, pa.array(pattern)))[items.indices.to_numpy()]
            kept &= np.bincount(owners[is_named], minlength=len(sets)) < len(pattern)
    return kept


def best(sets: pa.ListArray, scores: NDArray[np.number], top: int) -> Ints:
    """The places of those that score highest. Ties go to the shorter, and then by name."""
    places = np.flatnonzero(scores >= np.sort(scores)[-top:][:1]) if len(scores) else np.empty(0, np.int64)
    near = sets.take(places)
    keys = pa.table({"score": -scores[places], "length": pc.list_value_length(near), "name": keys_of(near)})
    return places[pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()[:top]]


@stateful("top search")
class TopSearch:
    """Asks a miner for no more than the terms need. For `top`, it lowers the least count until enough sets pass."""

    _hint: Annotated[float, Field("hint", least=0, most=2)]
    """A support that let enough pass last time."""

    def __init__(self) -> None:
        self._hint = 1.0

    def answer(self, terms: MiningTerms, baskets: int, mine: Callable[[int], Work[FoundSets]]) -> Work[FoundSets]:
        """`mine` finds the sets with at least a given count. The accepted sets are the caller's to add."""
        least = terms.least_count(baskets)
        is_pushed = terms.top and terms.report != "maximal"  # which sets are maximal depends on the least count
        bar = max(least, int(self._hint * baskets)) if is_pushed else least
        flooded, too_high = 0, baskets + 1 if is_pushed else least + 1
        while True:
            try:
                found = yield from mine(bar)
            except TooManyItemsets:
                if (flooded := bar) + 1 == too_high:
                    raise
            else:
                if terms.min_length > 1 or terms.rejected:
                    found = found.take(np.flatnonzero(allowed(found.items, terms)))
                if not terms.top:
                    return found
                if bar == least or (found.counts >= bar).sum() >= terms.top:
                    found = found.take(best(found.items, found.counts, terms.top))
                    self._hint = 0.9 * found.counts[-1] / baskets if len(found.counts) == terms.top else 0.0
                    return found
                if (too_high := bar) - 1 == flooded:
                    raise TooManyItemsets
            bar = (flooded + too_high) // 2 if flooded else max(least, 2 * bar // 3)
