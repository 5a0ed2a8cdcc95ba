"""Telling a series that changes from one that only wanders, as a cycle, a trend or a random walk does.

A detector's own test takes values to be independent. To check that, values are averaged in blocks of 1, 2, 4 and so on.
At each of those scales, a *move* is the mean of the last two blocks less that of the four before, much as in Allan's
variance. If at any scale moves are larger than the jitter from one value to the next explains, the series wanders. The
detector's test then counts for nothing, and a change is a move that is far larger than is usual at its scale. Such
a move also counts while the detector has too few values for its test. A value takes constant time on average.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Floats4, Index, inlined

NONE, TESTED, MOVED = range(3)
"""What a value shows: no change, one by the detector's test, or one by a move, after which the test must start anew."""

_SCALES, _LEAST_SCALE = 12, 2
"""A change lasts for two blocks of at least the `_LEAST_SCALE`."""
_OLD, _NEW, _LAG = 4, 2, 3
_RING = _OLD + _NEW

_BLOCKS, _SKIPPED, _JITTER, _HALF, _USUAL, _USUAL_OF, _EXCESS, _EXCESS_OF = range(_RING, _RING + 8)
"""Of a scale, after its latest means, the newest first:

- its blocks since the last change, and how many of those are not to be learnt from;
- the variance that recent steps between values imply, and that of the last block alone;
- the mean square of its moves, and their mean ratio to those of independent values, each with its count.
"""
_SQUARES, _RATIOS = _EXCESS_OF + 1, _EXCESS_OF + 1 + _LAG
"""Then its last few moves, which are not yet learnt from, since they may turn out to be the start of a change."""
_SINCE, _REST = _USUAL, _EXCESS
"""The first scale has no moves. It counts the values since the last change, and those before a move can be the next."""

_MEMORY, _MEMORY_AT_CHANGE, _FADING = 256, 3, 0.25
_CLIP, _MOST_EXCESS = 25.0, 5.0
_GROWTH, _PRIOR = 2.0, 3.0
"""Until a scale has moves of its own, it is taken to have those of a random walk on the scale below."""
_TOLERATED, _DOUBT = 1.5, 4.0
"""An excess must pass the first by the second over the root of its count."""
_CLEAR = 220.0
"""A step whose square, in deviations, times the values since the last change is less might as well be a slope."""
_SETTLED, _NEARBY = 16, 3


class Rule(NamedTuple):
    """`evidence` is the log likelihood ratio that a move needs. The detector's own test needs `fewest` values.

    A test that `is_slow` understates a step, and may find it only once it passes for wandering, so moves always count.
    """

    evidence: float
    fewest: int
    is_slow: bool = False


def no_moves(tracks: int) -> Floats4:
    """For one slot. The first track is of the values, and a second is of their steps' sizes, which show the spread."""
    return np.zeros((1, tracks, _SCALES, _RATIOS + _LAG))


@inlined
def _wanders(scales: Floats2) -> bool:
    for scale in range(1, _SCALES):
        count = scales[scale, _EXCESS_OF]
        if count > 2 and scales[scale, _EXCESS] > _TOLERATED + _DOUBT / np.sqrt(count):
            return True
    return False


@inlined
def _ends(own: Floats) -> tuple[float, float]:
    """The means before and after a scale's latest move."""
    olds, total = int(min(own[_BLOCKS], _RING)) - _NEW, 0.0
    for at in range(_NEW + 1, _NEW + olds):
        total += own[at] - own[_NEW]
    return own[_NEW] + total / olds, (own[0] + own[1]) / 2


@inlined
def _is_step(own: Floats, before: float, after: float) -> bool:
    """Whether the blocks on both sides lie near their own level, but for the one in which the step may have come."""
    near = abs(after - before) * 0.4
    for at in range(_NEW + 1, int(min(own[_BLOCKS], _RING))):
        if abs(own[at] - before) > near:
            return False
    return bool(abs(own[0] - after) < near / 2)


@inlined
def _is_clear(scales: Floats2, before: float, after: float) -> bool:
    return bool(scales[0, _SINCE] * (after - before) ** 2 > _CLEAR * scales[3, _JITTER])


@inlined
def _learn(own: Floats, square: float, ratio: float) -> None:
    turn = int(own[_BLOCKS]) % _LAG
    if own[_BLOCKS] >= max(2 * _NEW, own[_SKIPPED]) + _LAG:
        own[_USUAL_OF] = min(own[_USUAL_OF] + 1, _MEMORY)
        own[_USUAL] += (own[_SQUARES + turn] - own[_USUAL]) / own[_USUAL_OF]
        if own[_RATIOS + turn] >= 0:
            own[_EXCESS_OF] = min(own[_EXCESS_OF] + 1, _MEMORY)
            own[_EXCESS] += (own[_RATIOS + turn] - own[_EXCESS]) / own[_EXCESS_OF]
    own[_SQUARES + turn], own[_RATIOS + turn] = square, ratio


@inlined
def _add(scales: Floats2, value: float, evidence: float) -> tuple[int, int]:
    """To one track. Returns a scale at which the value ends a step, and one with half the evidence for it, or 0."""
    mean, jitter = value, (value - scales[0, 0]) ** 2 / 2 if scales[0, _BLOCKS] else 0.0
    found, suspected, prior, length = 0, 0, 0.0, 1.0
    for scale in range(_SCALES):
        own = scales[scale]
        for at in range(_RING - 1, 0, -1):
            own[at] = own[at - 1]
        own[0] = mean
        own[_BLOCKS] += 1
        own[_JITTER] += (jitter - own[_JITTER]) * max(_FADING, 1 / own[_BLOCKS])
        usual = own[_USUAL]
        if scale > 1:
            usual += (prior - usual) * _PRIOR / (_PRIOR + own[_USUAL_OF])
        if scale and own[_BLOCKS] >= 2 * _NEW:
            before, after = _ends(own)
            square = (after - before) ** 2
            chance = own[_JITTER] * (1 / _NEW + 1 / (min(own[_BLOCKS], _RING) - _NEW)) / length
            expected = max(usual, chance)
            if square > evidence * expected and _is_step(own, before, after):
                suspected = scale
                if square > 2 * evidence * expected and scale >= _LEAST_SCALE:
                    found = found or scale
            _learn(own, min(square, _CLIP * expected), min(square / chance, _MOST_EXCESS) if chance else -1.0)
        if int(own[_BLOCKS]) & 1:
            own[_HALF] = jitter
            break
        mean, jitter, prior, length = (own[0] + own[1]) / 2, (jitter + own[_HALF]) / 2, _GROWTH * usual, 2 * length
    return found, suspected


@inlined
def _spare(scales: Floats2, suspected: int) -> None:
    """Learn nothing from a clear step among independent values, lest a slow test's finding be put down to wandering."""
    own = scales[_LEAST_SCALE]
    before, after = _ends(scales[suspected])
    if own[_EXCESS_OF] >= _SETTLED and _is_clear(scales, before, after) and not _wanders(scales):
        for scale in range(min(suspected + _NEARBY + 1, _SCALES)):
            scales[scale, _SKIPPED] = scales[scale, _BLOCKS] + _RING


@inlined
def _has_just_moved(scales: Floats2) -> bool:
    """Beyond chance, at the longest scale that has had time to show a slope by itself."""
    scale = 1
    while scale + 1 < _SCALES and scales[scale + 1, _BLOCKS] >= 2 * _RING:
        scale += 1
    own = scales[scale]
    return bool(max(own[_RATIOS], own[_RATIOS + 1], own[_RATIOS + 2]) == _MOST_EXCESS)


@inlined
def _restart(scales: Floats2) -> None:
    """A change may bring a new spread too, so the usual moves of a wandering series are soon learnt again."""
    memory = _MEMORY_AT_CHANGE if _wanders(scales) else _MEMORY
    for scale in range(_SCALES):
        scales[scale, _BLOCKS] = scales[scale, _SKIPPED] = 0
        scales[scale, _USUAL_OF] = min(scales[scale, _USUAL_OF], memory)


@inlined
def judge(
    moves: Floats4, slot: Index, value: float, rule: Rule, has_changed: bool, before: float, after: float
) -> tuple[int, float, float]:
    """Takes a value with what the detector's test made of it. Returns what it shows, and the means before and after."""
    if not moves.shape[1]:
        return TESTED if has_changed else NONE, before, after
    levels, of_spread = moves[slot, 0], 0
    first = levels[0]
    if moves.shape[1] > 1 and first[_BLOCKS]:
        of_spread = _add(moves[slot, 1], abs(value - first[0]), rule.evidence)[0]
    of_level, suspected = _add(levels, value, rule.evidence)
    first[_SINCE] += 1
    if suspected:
        _spare(levels, suspected)
    if has_changed and not _wanders(levels):
        shown = TESTED
    elif (
        (of_level or of_spread)
        and first[_SINCE] > first[_REST]
        and (rule.is_slow or first[_SINCE] <= rule.fewest or _wanders(levels))
    ):
        shown = MOVED
        before, after = _ends(levels[of_level or of_spread])
    else:
        return NONE, before, after
    if shown == MOVED or _is_clear(levels, before, after) or (rule.is_slow and _has_just_moved(levels)):
        _restart(levels)
        first[_SINCE] = first[_REST] = 0
    else:  # the blocks go on, so that a few such changes in a row show as a slope
        first[_SINCE], first[_REST] = 0, first[_SINCE]
    if moves.shape[1] > 1:
        _restart(moves[slot, 1])
    return shown, before, after
