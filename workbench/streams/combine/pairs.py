"""Finding a row's partners among the recent rows of another stream, in time linear in how many there are.

The rows of a side that share a key are chained, from the newest back. Side 0 is the left, and 1 the right.
"""

import numpy as np

from workbench.core.base.kernels import Ints, Ints2, kernel

_MOST_PAIRS = 65_536


@kernel
def link(sides: Ints, codes: Ints, newest: Ints2, counts: Ints) -> Ints2:
    """Chain rows as they come, given how many each side has had.

    For each: its number on its side, the row before it with its key, the newest such row of the other side, and how
    many rows that side has had.
    """
    links = np.empty((4, len(sides)), np.int64)
    for row in range(len(sides)):
        side, code = sides[row], codes[row]
        links[0, row], links[3, row] = counts[side], counts[1 - side]
        links[1, row] = newest[code, side] if code >= 0 else -1
        links[2, row] = newest[code, 1 - side] if code >= 0 else -1
        if code >= 0:
            newest[code, side] = counts[side]
        counts[side] += 1
    return links


@kernel
def partners(
    sides: Ints, heads: Ints, floors: Ints, chains: tuple[Ints, Ints], origins: Ints, first: int, most_each: int
) -> tuple[Ints, Ints, int]:
    """Pairs for the rows from `first` on, as many as make one step: the row, and its partner, oldest first.

    A row's partners are those chained from its head down to its floor. Also returns the next row to ask about.
    """
    found, stop, total = np.zeros(len(sides) - first, np.int64), first, 0
    while stop < len(sides) and total < _MOST_PAIRS:
        chain, origin, partner = chains[1 - sides[stop]], origins[1 - sides[stop]], heads[stop]
        while partner >= floors[stop] and found[stop - first] < most_each:
            found[stop - first] += 1
            partner = chain[partner - origin]
        total += found[stop - first]
        stop += 1
    rows, others, filled = np.empty(total, np.int64), np.empty(total, np.int64), 0
    for row in range(first, stop):
        chain, origin, partner = chains[1 - sides[row]], origins[1 - sides[row]], heads[row]
        for at in range(filled + found[row - first] - 1, filled - 1, -1):
            rows[at], others[at] = row, partner
            partner = chain[partner - origin]
        filled += found[row - first]
    return rows, others, stop
