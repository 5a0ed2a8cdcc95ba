"""Kifer, Ben-David and Gehrke's two windows: the first values since the last change, against the latest.

Values are counted in bins: the deciles of the first window, or categories. So scale and outliers do not matter, and a
value takes constant time, however long the windows are.
"""

from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Floats4, Index, Ints, Ints2, inlined, kernel
from workbench.core.base.state import UNSAVED, Field, after_restore, stateful
from workbench.core.rows.slots import rearranged
from workbench.models.change import wandering
from workbench.models.change.detector import EVIDENCE, Detector
from workbench.models.change.wandering import Rule

Distance = Literal["jensen_shannon", "total_variation", "kolmogorov_smirnov"]

WINDOW, REFERENCE = 200, 1000

_JENSEN_SHANNON, _TOTAL_VARIATION = 0, 1
_BINS, _OWN_BINS = 64, 48
"""Later categories than the first `_OWN_BINS` share the other bins."""
_QUANTILES, _LEAST_A_QUANTILE = 10, 10
_STEP = 8
_DELTA, _DELTA_IN_DEVIATIONS = 1e-6, 4.753
"""The chance that one test of steady values passes the threshold, and the Gaussian quantile that goes with it."""

Bytes2 = Annotated[NDArray[np.uint8], "uint8", 2]


class _Test(NamedTuple):
    reference: int
    distance: int
    threshold: float
    of_categories: bool


class _WindowPairs(NamedTuple):
    """The fields of `TwoWindows`, for its kernels."""

    seen: Ints
    recent: Floats2
    keys: Floats2
    key_counts: Ints
    old_counts: Ints2
    old_totals: Floats
    bins: Bytes2
    new_counts: Ints2


@stateful("two windows")
class TwoWindows(Detector):
    """The reference, or old window, grows from `window` values up to `reference`, as values leave the recent one.

    With `of_categories`, `before` and `after` are the shares of the category whose share moved most. A `threshold` of
    None is set from the sizes of the windows.
    """

    _tracks = 2

    _seen: Annotated[Ints, Field("seen", shape=("slots", ...), most=2**62)]
    """Since the last change."""
    _recent: Annotated[Floats2, Field("recent", shape=("slots", ...))]
    """A ring."""
    _keys: Annotated[Floats2, Field("keys", shape=("slots", ...))]
    """The upper edge of each bin but the last, or the category that owns it."""
    _key_counts: Annotated[Ints, Field("key_counts", shape=("slots", ...), most=_OWN_BINS)]
    _old_counts: Annotated[Ints2, Field("old_counts", shape=("slots", ...))]
    _old_totals: Annotated[Floats, Field("old_totals", shape=("slots", ...))]
    _bins: Annotated[Bytes2, UNSAVED]
    """Of each recent value, once the ring is full."""
    _new_counts: Annotated[Ints2, UNSAVED]

    def __init__(
        self,
        window: int = WINDOW,
        reference: int = REFERENCE,
        distance: Distance = "jensen_shannon",
        threshold: float | None = None,
        *,
        of_categories: bool = False,
        independent: bool = False,
    ) -> None:
        self._window, self.of_categories = window, of_categories
        kind = get_args(Distance).index(distance)
        self._test = _Test(max(window, reference), kind, float(threshold or 0), of_categories)
        self._seen, self._key_counts = np.zeros((2, 1), np.int64)
        self._recent, self._bins = np.zeros((1, window)), np.zeros((1, window), np.uint8)
        self._keys, self._old_totals = np.zeros((1, _OWN_BINS)), np.zeros(1)
        self._old_counts, self._new_counts = np.zeros((2, 1, _BINS), np.int64)
        super().__init__(EVIDENCE, independent=independent)
        self._rule = self._rule._replace(is_slow=not threshold)

    @property
    def fewest_values(self) -> int:
        return 2 * self._window

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(array.nbytes for array in self._pairs)

    @property
    def _pairs(self) -> _WindowPairs:
        old, new = (self._old_counts, self._old_totals), (self._bins, self._new_counts)
        return _WindowPairs(self._seen, self._recent, self._keys, self._key_counts, *old, *new)

    def known_categories(self, slots: Ints) -> Floats:
        """The categories that have bins of their own."""
        return self._keys[slots][np.arange(_OWN_BINS) < self._key_counts[slots, None]]

    def rearrange(self, kept: Ints, room: int) -> None:
        super().rearrange(kept, room)
        pairs = _WindowPairs._make(rearranged(array, kept, room) for array in self._pairs)
        self._seen, self._recent, self._keys, self._key_counts = pairs[:4]
        self._old_counts, self._old_totals, self._bins, self._new_counts = pairs[4:]

    @after_restore
    def _recount(self) -> None:
        self._bins, self._new_counts = np.zeros(self._recent.shape, np.uint8), np.zeros_like(self._old_counts)
        _count_full_rings(self._pairs, self.of_categories)

    def _scan(self, slots: Ints, values: Floats, found: Floats2) -> int:
        return _scan(self._pairs, self._moves, slots, values, self._test, self._rule, found)


@inlined
def _set_edges(ordered: Floats, keys: Floats) -> int:
    """A repeated value at a quantile gets a bin to itself, so that a move away from it shows on either side."""
    parts, used = max(2, min(_QUANTILES, len(ordered) // _LEAST_A_QUANTILE)), 0
    for part in range(1, parts):
        rank = part * len(ordered) // parts - 1
        edge = ordered[rank]
        if not used or edge > keys[used - 1]:
            if edge == ordered[rank + 1] or edge == ordered[rank - 1]:
                keys[used] = np.nextafter(edge, -np.inf)
                used += 1
            keys[used] = edge
            used += 1
    return used


@inlined
def _bin_of(pairs: _WindowPairs, slot: Index, value: float, of_categories: bool) -> int:
    """A new category gets a bin of its own, if one is left."""
    keys, used = pairs.keys[slot], pairs.key_counts[slot]
    if not of_categories:
        below = 0
        for at in range(used):
            below += keys[at] < value
        return below
    for at in range(used):
        if keys[at] == value:
            return at
    if used == _OWN_BINS:
        return _OWN_BINS + int(value) % (_BINS - _OWN_BINS)
    keys[used], pairs.key_counts[slot] = value, used + 1
    return int(used)


@inlined
def _distance(olds: Ints, news: Ints, bins: int, old: int, new: int, kind: int) -> float:
    """Jensen-Shannon weighs each window by its size. It is given as a root, scaled to lie between 0 and 1."""
    total = gap = 0.0
    for at in range(bins):
        before, after = olds[at] / old, news[at] / new
        if kind == _JENSEN_SHANNON:
            pooled = (olds[at] + news[at]) / (old + new)
            total += olds[at] * np.log(before / pooled) if before else 0.0
            total += news[at] * np.log(after / pooled) if after else 0.0
        elif kind == _TOTAL_VARIATION:
            total += abs(after - before) / 2
        else:
            gap += after - before
            total = max(total, abs(gap))
    return np.sqrt(max(total, 0.0) / _information(old, new)) if kind == _JENSEN_SHANNON else total


@inlined
def _information(old: int, new: int) -> float:
    """In knowing which window each value is from."""
    return old * np.log((old + new) / old) + new * np.log((old + new) / new)


@inlined
def _beyond_chance(olds: Ints, news: Ints, bins: int, old: int, new: int, kind: int) -> float:
    """Jensen-Shannon is a G-test, with Wilson and Hilferty's chi-square quantile. The others are Hoeffding bounds."""
    filled, spread = 0, 1 / old + 1 / new
    for at in range(bins):
        filled += olds[at] + news[at] > 0
    if kind == _JENSEN_SHANNON:
        freedom = max(1, filled - 1)
        quantile = freedom * (1 - 2 / (9 * freedom) + _DELTA_IN_DEVIATIONS * np.sqrt(2 / (9 * freedom))) ** 3
        return np.sqrt(quantile / 2 / _information(old, new))
    return np.sqrt(spread / 2 * ((filled if kind == _TOTAL_VARIATION else 1) * np.log(2) - np.log(_DELTA)))


@inlined
def _most_moved(olds: Ints, news: Ints, old: int, new: int) -> int:
    """By the root of its share, which chance moves by about as much for a rare bin as for a common one."""
    moved, most = 0, 0.0
    for at in range(_BINS):
        gap = abs(np.sqrt(news[at] / new) - np.sqrt(olds[at] / old))
        if gap > most:
            moved, most = at, gap
    return moved


@inlined
def _count_ring(pairs: _WindowPairs, slot: Index, of_categories: bool) -> None:
    for at in range(pairs.recent.shape[1]):
        pairs.bins[slot, at] = _bin_of(pairs, slot, pairs.recent[slot, at], of_categories)
        pairs.new_counts[slot, pairs.bins[slot, at]] += 1


@inlined
def _slide(pairs: _WindowPairs, slot: Index, value: float, test: _Test) -> None:
    """The oldest value of a full ring makes way, and joins the reference unless that is full too."""
    recent, bins = pairs.recent[slot], pairs.bins[slot]
    place = pairs.seen[slot] % len(recent)
    pairs.new_counts[slot, bins[place]] -= 1
    if pairs.seen[slot] - len(recent) < test.reference:
        pairs.old_counts[slot, bins[place]] += 1
        pairs.old_totals[slot] += recent[place]
    recent[place], bins[place] = value, _bin_of(pairs, slot, value, test.of_categories)
    pairs.new_counts[slot, bins[place]] += 1


@inlined
def _have_parted(pairs: _WindowPairs, slot: Index, old: int, new: int, test: _Test) -> bool:
    olds, news = pairs.old_counts[slot], pairs.new_counts[slot]
    bins = _BINS if pairs.key_counts[slot] == _OWN_BINS else pairs.key_counts[slot] + 1
    threshold = test.threshold or _beyond_chance(olds, news, bins, old, new, test.distance)
    return _distance(olds, news, bins, old, new, test.distance) > threshold


@inlined
def _change(pairs: _WindowPairs, slot: Index, old: int, new: int, of_categories: bool) -> tuple[float, float, float]:
    """The levels before and after, and the category that they are of."""
    if not of_categories:
        return pairs.old_totals[slot] / old, pairs.recent[slot].mean(), np.nan
    olds, news = pairs.old_counts[slot], pairs.new_counts[slot]
    moved = _most_moved(olds, news, old, new)
    return olds[moved] / old, news[moved] / new, pairs.keys[slot, moved] if moved < _OWN_BINS else np.nan


@inlined
def _clear(pairs: _WindowPairs, slot: Index) -> None:
    pairs.seen[slot] = pairs.key_counts[slot] = pairs.old_totals[slot] = 0
    for at in range(_BINS):
        pairs.old_counts[slot, at] = pairs.new_counts[slot, at] = 0


@kernel
def _count_full_rings(pairs: _WindowPairs, of_categories: bool) -> None:
    for slot in range(len(pairs.seen)):
        if pairs.seen[slot] >= pairs.recent.shape[1]:
            _count_ring(pairs, Index(slot), of_categories)


@inlined
def _add(pairs: _WindowPairs, slot: Index, value: float, test: _Test) -> int:
    """Returns how many values the reference then has."""
    new = pairs.recent.shape[1]
    if pairs.seen[slot] >= new:
        _slide(pairs, slot, value, test)
    else:
        pairs.recent[slot, pairs.seen[slot]] = value
        if test.of_categories:  # so that it is known from its first row
            _bin_of(pairs, slot, value, True)
    pairs.seen[slot] += 1
    return int(min(pairs.seen[slot] - new, test.reference))


@kernel
def _scan(
    pairs: _WindowPairs, moves: Floats4, slots: Ints, values: Floats, test: _Test, rule: Rule, found: Floats2
) -> int:
    changes, new = 0, pairs.recent.shape[1]
    for at, value in enumerate(values):
        if np.isnan(value):
            continue
        slot, before, after, category = Index(slots[at]), np.nan, np.nan, np.nan
        old = _add(pairs, slot, value, test)
        if not old:
            if not test.of_categories:
                pairs.key_counts[slot] = _set_edges(np.sort(pairs.recent[slot]), pairs.keys[slot])
            _count_ring(pairs, slot, test.of_categories)
        has_changed = old >= new and not pairs.seen[slot] % _STEP and _have_parted(pairs, slot, old, new, test)
        if has_changed:
            before, after, category = _change(pairs, slot, old, new, test.of_categories)
        shown, before, after = wandering.judge(moves, slot, value, rule, has_changed, before, after)
        if has_changed or shown:
            _clear(pairs, slot)
        if shown:
            found[changes] = float(at), before, after, category
            changes += 1
    return changes
