"""Changes, as marks on the curves of a run."""

from dataclasses import dataclass

import numpy as np

from workbench.core.base.kernels import Ints

_MOST_MARKS = 2048

Marks = tuple[tuple[float, str], ...]


@dataclass(frozen=True)
class Changes:
    """What a stream is `about` if each of its rows is a change that this box has found."""

    box: str


def told_apart(rows: Ints) -> Ints:
    """The places of those rows of changes that are worth a mark, however many there are. The rows ascend.

    They are the first in each stretch of about a thousandth of the rows so far, so no part of a curve is falsely quiet.
    Stretches only ever merge, so it makes no difference how often this is applied.
    """
    stretches = rows >> (int(rows.max(initial=0)) // _MOST_MARKS).bit_length()
    return np.flatnonzero(np.diff(stretches, prepend=-1))
