"""Bifet and Gavaldà's ADWIN, for a model's mistakes: a window that is cut when its two ends have different rates.

A window is a line of buckets, oldest first, each with its rows and its mistakes. Entry 0 has the number of buckets, and
entry 1 the rows that are not yet in one.
"""

import numpy as np

from workbench.core.base.kernels import Codes3, inlined

ROOM = 66
_STEP, _ALIKE, _FIRST = 32, 4, 2
"""A new bucket has `_STEP` rows. When over `_ALIKE` are of one size, the oldest two merge."""
_ROWS, _WRONG = 0, 1


@inlined
def clear(windows: Codes3, at: int) -> None:
    windows[at, 0, 0] = windows[at, 1, _ROWS] = windows[at, 1, _WRONG] = 0


@inlined
def _remove(windows: Codes3, at: int, bucket: int) -> None:
    windows[at, 0, 0] -= 1
    for later in range(bucket, _FIRST + windows[at, 0, 0]):
        windows[at, later, _ROWS] = windows[at, later + 1, _ROWS]
        windows[at, later, _WRONG] = windows[at, later + 1, _WRONG]


@inlined
def _close_bucket(windows: Codes3, at: int) -> None:
    if _FIRST + windows[at, 0, 0] == ROOM:
        _remove(windows, at, _FIRST)
    newest = _FIRST + windows[at, 0, 0]
    windows[at, newest, _ROWS], windows[at, newest, _WRONG] = _STEP, windows[at, 1, _WRONG]
    windows[at, 0, 0] += 1
    windows[at, 1, _ROWS] = windows[at, 1, _WRONG] = 0
    while newest - _ALIKE >= _FIRST and windows[at, newest - _ALIKE, _ROWS] == windows[at, newest, _ROWS]:
        newest -= _ALIKE
        windows[at, newest, _ROWS] *= 2
        windows[at, newest, _WRONG] += windows[at, newest + 1, _WRONG]
        _remove(windows, at, newest + 1)


@inlined
def _change(windows: Codes3, at: int, doubt: float) -> float:
    """The newer rate less the older, at the first cut where they differ by more than chance, or else 0."""
    stop, rows, wrong = _FIRST + windows[at, 0, 0], 0.0, 0.0
    for bucket in range(_FIRST, stop):
        rows, wrong = rows + windows[at, bucket, _ROWS], wrong + windows[at, bucket, _WRONG]
    variance, margin = wrong / rows * (1 - wrong / rows), np.log(2 * np.log(rows) / doubt)
    older = older_wrong = 0.0
    for bucket in range(_FIRST, stop - 1):
        older, older_wrong = older + windows[at, bucket, _ROWS], older_wrong + windows[at, bucket, _WRONG]
        gap, spread = (wrong - older_wrong) / (rows - older) - older_wrong / older, 1 / older + 1 / (rows - older)
        if abs(gap) > np.sqrt(2 * spread * variance * margin) + 2 / 3 * spread * margin:
            return gap
    return 0.0


@inlined
def add(windows: Codes3, at: int, is_wrong: bool, doubt: float) -> float:
    """How much the rate of mistakes has just been found to have risen: below 0 if it fell, and usually 0."""
    windows[at, 1, _ROWS] += 1
    windows[at, 1, _WRONG] += is_wrong
    found = 0.0
    if windows[at, 1, _ROWS] == _STEP:
        _close_bucket(windows, at)
        while True:
            gap = _change(windows, at, doubt)
            if not gap:
                break
            found = found if found else gap
            _remove(windows, at, _FIRST)
    return found
