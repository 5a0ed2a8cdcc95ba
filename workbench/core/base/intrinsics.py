"""Functions that a kernel runs as a few machine instructions, which numba would not choose by itself.

Each Python body says what the function means, and `numba_private.py` gives numba the instructions.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LANES = 8
Lanes = NDArray[np.float64]
"""LANES numbers. A kernel keeps them in a vector register, and has + - * / < > and == for them, and `where`."""


def popcount(word: np.uint64) -> int:
    """The number of bits set. In a kernel this is one instruction."""
    return int(word).bit_count()


def add_after(table: NDArray[np.int64], line: np.uint64, place: np.uint64, change: int) -> None:
    """Add to the entries after a place, in a line of eight. In a kernel this is done to them all at once."""
    table[line, place + 1 :] += change


def all_lanes(number: float) -> Lanes:
    return np.full(LANES, number)


def lanes_of(line: NDArray[np.float64], first: int) -> Lanes:
    """The entries from `first` on, and 0 past the end. The line's entries must be next to each other in memory."""
    return np.append(line[first:], np.zeros(LANES))[:LANES]


def put_lanes(line: NDArray[np.float64], first: int, lanes: Lanes) -> None:
    """The reverse of `lanes_of`."""
    line[first : first + LANES] = lanes[: max(0, len(line) - first)]


def where(is_so: Any, one: Any, other: Any) -> Any:
    """For lanes or single numbers."""
    return np.where(is_so, one, other)
