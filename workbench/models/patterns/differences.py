"""The itemsets whose support differs between the windows of two streams."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows.tail import Tail
from workbench.models.patterns import fisher
from workbench.models.patterns.answers import FoundSets, MiningMethod, Work, as_sets, best, keys_of
from workbench.models.patterns.query import MiningTerms
from workbench.models.patterns.sliding import SlidingMiner


@stateful("contrast side")
class ContrastSide:
    """One stream's recent baskets. `turns` has the place of each among those of both sides."""

    miner: Annotated[SlidingMiner, Field("miner")]
    turns: Annotated[Tail, Field("turns")]
    positions: Annotated[Tail, Field("positions")]

    def __init__(self, window: int | None, *, is_open_ended: bool) -> None:
        self.miner = SlidingMiner(window, is_open_ended=is_open_ended)
        self.turns, self.positions = Tail(np.int64), Tail(np.int64)
        self._window = window

    @property
    def nbytes(self) -> int:
        return total_bytes(self.miner, self.turns, self.positions)

    @after_restore
    def _check(self) -> None:
        turns, positions, held = self.turns, self.positions, self.miner.held
        insist(held.start <= turns.first and held.stop == turns.stop and (np.diff(turns.kept()) > 0).all(), "turns")
        insist((positions.first, positions.stop) == (turns.first, turns.stop), "positions")

    def add(self, baskets: pa.ListArray, turns: Ints, positions: Ints) -> None:
        self.miner.add(baskets)
        self.turns.append(turns)
        self.positions.append(positions)

    def move(self, first_turn: int, stop_turn: int) -> range:
        """The numbers of this side's baskets in a window over both."""
        first, stop = (self.turns.first + np.searchsorted(self.turns.kept(), [first_turn, stop_turn])).tolist()
        first = max(first, stop - (self._window or stop))
        self.turns.forget(first)
        self.positions.forget(first)
        return range(first, stop)


class Differences(NamedTuple):
    """`measures` has both supports, their difference, the p-value, and both counts."""

    sets: pa.ListArray
    measures: list[Floats | Ints]
    tested: int


def differences(
    sides: Sequence[tuple[MiningMethod, range]], terms: MiningTerms, significance: float, least_difference: float
) -> Work[Differences]:
    """Between a window of each side: the accepted sets, and then the `top` others. Raises TooManyItemsets."""
    sizes, mined = [len(window) for _, window in sides], list[FoundSets]()
    for miner, window in sides:
        mined.append((yield from miner.mine(window.start, window.stop, replace(terms, top=None))))
    only_right = pc.invert(pc.is_in(keys_of(mined[1].items), keys_of(mined[0].items)))
    sets = pa.concat_arrays([mined[0].items, mined[1].items.filter(only_right)])
    left, right = (yield from _counts(sets, mined[0], *sides[0])), (yield from _counts(sets, mined[1], *sides[1]))
    chances = fisher.holm(fisher.p_values(left, sizes[0], right, sizes[1]))
    gaps = left * sizes[1] - right * sizes[0]
    least_gap = -(-Fraction(repr(least_difference)) * sizes[0] * sizes[1] // 1)
    is_accepted = np.asarray(pc.is_in(keys_of(sets), keys_of(as_sets(terms.accepted))))
    places = np.flatnonzero((chances <= significance) & (np.abs(gaps) >= max(1, least_gap)))
    places = places[best(sets.take(places), np.abs(gaps[places]), terms.top or len(sets))]
    places = np.append(np.flatnonzero(is_accepted), places[~is_accepted[places]])
    measures = (left / sizes[0], right / sizes[1], gaps / (sizes[0] * sizes[1]), chances, left, right)
    return Differences(sets.take(places), [each[places] for each in measures], len(sets))


def _counts(sets: pa.ListArray, mined: FoundSets, miner: MiningMethod, window: range) -> Work[Ints]:
    places = pc.index_in(keys_of(sets), keys_of(mined.items)).fill_null(-1).to_numpy()
    counts, missing = np.append(mined.counts, 0)[places], np.flatnonzero(places < 0)
    counts[missing] = yield from miner.count(window.start, window.stop, sets.take(missing))
    return counts
