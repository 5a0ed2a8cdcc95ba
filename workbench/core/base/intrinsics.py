"""Functions that a kernel runs as a few machine instructions, which numba would not choose by itself.

Each Python body says what the function means, and `numba_private.py` gives numba the instructions.
"""

import numpy as np
from numpy.typing import NDArray


def popcount(word: np.uint64) -> int:
    """The number of bits set. In a kernel this is one instruction."""
    return int(word).bit_count()


def add_after(table: NDArray[np.int64], line: np.uint64, place: np.uint64, change: int) -> None:
    """Add to the entries after a place, in a line of eight. In a kernel this is done to them all at once."""
    table[line, place + 1 :] += change
