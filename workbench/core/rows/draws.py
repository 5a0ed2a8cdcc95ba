"""Random numbers that depend only on a seed and a row's position, so never on how rows are batched."""

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel


@inlined
def _mix(word: np.uint64) -> np.uint64:
    """One step of SplitMix64."""
    word += np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inlined
def _fraction(row_key: np.uint64, index: int) -> float:
    return (float(_mix(row_key + np.uint64(index)) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def uniform(seed: int, purpose: int, first: int, rows: int, width: int) -> Floats2:
    """`width` draws from (0, 1) for each of the rows `first`, `first + 1`, …. Each `purpose` is independent."""
    draws = np.empty((rows, width))
    key = _mix(_mix(np.uint64(seed)) + np.uint64(purpose))
    for row in range(rows):
        row_key = _mix(key + np.uint64(first + row))
        for index in range(width):
            draws[row, index] = _fraction(row_key, index)
    return draws


@kernel
def for_positions(positions: Ints) -> Floats:
    """A draw from (0, 1) for each. Histories on disk are laid out by these, so they must never change."""
    draws = np.empty(len(positions))
    for row in range(len(positions)):
        draws[row] = _fraction(_mix(np.uint64(positions[row])), 0)
    return draws


@kernel
def normal(seed: int, purpose: int, first: int, rows: int, width: int) -> Floats2:
    """As `uniform`, but standard normal, by Marsaglia's polar method."""
    draws = np.empty((rows, width))
    key = _mix(_mix(np.uint64(seed)) + np.uint64(purpose))
    for row in range(rows):
        row_key = _mix(key + np.uint64(first + row))
        filled = used = 0
        while filled < width:
            x, y = 2 * _fraction(row_key, used) - 1, 2 * _fraction(row_key, used + 1) - 1
            used += 2
            radius = x * x + y * y
            if radius < 1:
                scale = np.sqrt(-2 * np.log(radius) / radius)
                draws[row, filled] = x * scale
                if filled + 1 < width:
                    draws[row, filled + 1] = y * scale
                filled += 2
    return draws
