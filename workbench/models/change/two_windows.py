"""Kifer, Ben-David and Gehrke's two windows: the first values since the last change, against the latest.

Values are counted in bins: the deciles of the first window, or categories. So scale and outliers do not matter, and a
value takes constant time, however long the windows are.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, Ints2, inlined, kernel
from workbench.models.change.detector import CATEGORY, Detector

Distance = Literal["jensen_shannon", "total_variation", "kolmogorov_smirnov"]

WINDOW, REFERENCE = 200, 1000

_JENSEN_SHANNON, _TOTAL_VARIATION = 0, 1
_BINS, _OWN_BINS = 64, 48
"""Later categories than the first `_OWN_BINS` share the other bins."""
_QUANTILES, _LEAST_A_QUANTILE = 10, 10
_STEP = 8
_DOUBT, _DOUBT_IN_DEVIATIONS = 1e-6, 4.753
"""The chance that one test of steady values passes the threshold, and the Gaussian quantile that goes with it."""
_OLD, _NEW = 0, 1


class _Windows(NamedTuple):
    recent: Floats
    """A ring, with the bin of each value in `bins`."""
    bins: Ints
    keys: Floats
    """The upper edge of each bin but the last, or the category that owns it."""
    counts: Ints2
    total: Floats
    """Of the reference's values."""
    used: Ints
    """How many values have come since the last change, and how many keys there are."""


class TwoWindows(Detector):
    """The reference grows from `window` values up to `reference`, as values leave the recent window.

    With `of_categories`, each value is a whole number that stands for one, and `before` and `after` are the shares of
    the one whose share moved most. A `threshold` of None is set from the sizes of the windows.
    """

    def __init__(
        self,
        window: int = WINDOW,
        reference: int = REFERENCE,
        distance: Distance = "jensen_shannon",
        threshold: float | None = None,
        *,
        of_categories: bool = False,
    ) -> None:
        self._window, self._of_categories = window, of_categories
        self._terms = (max(window, reference), get_args(Distance).index(distance), threshold or 0.0, of_categories)
        super().__init__()

    @property
    def categories(self) -> Floats:
        """Those that the latest changes are about, or NaN for one that has no bin of its own."""
        return self._found[:, CATEGORY]

    @property
    def known(self) -> Floats:
        """The categories that have bins of their own."""
        return self._windows.keys[: self._windows.used[1]]

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(part.nbytes for part in self._windows)

    def reset(self) -> None:
        super().reset()
        ring, counts = np.zeros(self._window, np.int64), np.zeros((2, _BINS), np.int64)
        self._windows = _Windows(np.zeros(len(ring)), ring, np.zeros(_BINS), counts, np.zeros(1), np.zeros(2, np.int64))

    def _tamed(self, values: Floats) -> Floats:
        return values if self._of_categories else super()._tamed(values)

    def _scan(self, values: Floats, found: Floats2) -> int:
        return _scan(values, self._windows, *self._terms, found)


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
def _bin_of(value: float, keys: Floats, used: Ints, of_categories: bool) -> int:
    if not of_categories:
        below = 0
        for at in range(used[1]):
            below += keys[at] < value
        return below
    for at in range(used[1]):
        if keys[at] == value:
            return at
    if used[1] == _OWN_BINS:
        return _OWN_BINS + int(value) % (_BINS - _OWN_BINS)
    keys[used[1]] = value
    used[1] += 1
    return int(used[1] - 1)


@inlined
def _distance(counts: Ints2, bins: int, old: int, new: int, kind: int) -> float:
    """Jensen-Shannon weighs each window by its size. It is given as a root, scaled to lie between 0 and 1."""
    total = gap = 0.0
    for at in range(bins):
        before, after = counts[_OLD, at] / old, counts[_NEW, at] / new
        if kind == _JENSEN_SHANNON:
            pooled = (counts[_OLD, at] + counts[_NEW, at]) / (old + new)
            total += counts[_OLD, at] * np.log(before / pooled) if before else 0.0
            total += counts[_NEW, at] * np.log(after / pooled) if after else 0.0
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
def _beyond_chance(counts: Ints2, bins: int, old: int, new: int, kind: int) -> float:
    """Jensen-Shannon is a G-test, with Wilson and Hilferty's chi-square quantile. The others are Hoeffding bounds."""
    filled, spread = 0, 1 / old + 1 / new
    for at in range(bins):
        filled += counts[_OLD, at] + counts[_NEW, at] > 0
    if kind == _JENSEN_SHANNON:
        freedom = max(1, filled - 1)
        quantile = freedom * (1 - 2 / (9 * freedom) + _DOUBT_IN_DEVIATIONS * np.sqrt(2 / (9 * freedom))) ** 3
        return np.sqrt(quantile / 2 / _information(old, new))
    return np.sqrt(spread / 2 * ((filled if kind == _TOTAL_VARIATION else 1) * np.log(2) - np.log(_DOUBT)))


@inlined
def _most_moved(counts: Ints2, old: int, new: int) -> int:
    """By the root of its share, which chance moves by about as much for a rare bin as for a common one."""
    moved, most = 0, 0.0
    for at in range(_BINS):
        gap = abs(np.sqrt(counts[_NEW, at] / new) - np.sqrt(counts[_OLD, at] / old))
        if gap > most:
            moved, most = at, gap
    return moved


@kernel
def _scan(
    values: Floats, windows: _Windows, reference: int, kind: int, threshold: float, of_categories: bool, found: Floats2
) -> int:
    recent, bins, keys, counts, total, used = windows
    changes, new = 0, len(recent)
    for at, value in enumerate(values):
        if np.isnan(value):
            continue
        seen, place = used[0], used[0] % new
        used[0] += 1
        if seen < new:
            recent[place] = value
            if of_categories:  # so that it is `known` from its first row
                _bin_of(value, keys, used, True)
            if seen == new - 1:
                used[1] = used[1] if of_categories else _set_edges(np.sort(recent), keys)
                for each in range(new):
                    bins[each] = _bin_of(recent[each], keys, used, of_categories)
                    counts[_NEW, bins[each]] += 1
            continue
        counts[_NEW, bins[place]] -= 1
        if seen - new < reference:
            counts[_OLD, bins[place]] += 1
            total[0] += recent[place]
        recent[place], bins[place] = value, _bin_of(value, keys, used, of_categories)
        counts[_NEW, bins[place]] += 1
        old = min(used[0] - new, reference)
        if old < new or used[0] % _STEP:
            continue
        in_use = _BINS if used[1] == _OWN_BINS else used[1] + 1
        if _distance(counts, in_use, old, new, kind) > (threshold or _beyond_chance(counts, in_use, old, new, kind)):
            if of_categories:
                moved = _most_moved(counts, old, new)
                category = keys[moved] if moved < _OWN_BINS else np.nan
                found[changes] = float(at), counts[_OLD, moved] / old, counts[_NEW, moved] / new, category
            else:
                found[changes] = float(at), total[0] / old, recent.mean(), np.nan
            changes += 1
            counts[:] = 0
            total[0] = 0
            used[:] = 0
    return changes
