"""The names on an axis or in a legend: numbering them as they come, and putting them in order to be shown."""

import re
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, insist, stateful
from workbench.core.box.chart import OTHERS
from workbench.core.rows.columns import as_text, text_scalar
from workbench.models.chart.cells import MOST_NAMES

MISSING = "(missing)"
_LONGEST, _BYTES_A_NAME = 200, 150
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_MONTHS = "january february march april may june july august september october november december"
_CALENDAR = {it: at for at, name in enumerate(f"{_DAYS} {_MONTHS}".split()) for it in (name, name[:3])}
_STARTS_WITH_NUMBER = re.compile(r"[\[(<>≤≥ ]*(-?\d{1,15}(?:\.\d+)?)(?:$|, | to |\s*[-–+]\s*\d*$)")


@stateful("chart names")
class Names:
    """Numbers count from 0 in order of first appearance. Once it is full, each new name has MOST_NAMES."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    @property
    def known(self) -> Annotated[list[str], Field("names")]:
        return list(self._numbers)

    @known.setter
    def known(self, names: list[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(names)}
        insist(len(self._numbers) == len(names) <= MOST_NAMES, "names")

    @property
    def nbytes(self) -> int:
        return _BYTES_A_NAME * len(self._numbers)

    def numbers(self, values: pa.Array) -> Floats:
        texts = pc.utf8_slice_codeunits(as_text(values), 0, _LONGEST).fill_null(text_scalar(MISSING))
        distinct, known = texts.dictionary_encode(), self._numbers
        numbers = [
            known.setdefault(name, len(known)) if len(known) < MOST_NAMES else known.get(name, MOST_NAMES)
            for name in distinct.dictionary.to_pylist()
        ]
        return np.array(numbers, np.float64)[distinct.indices.to_numpy()]


def arranged(
    names: Sequence[str], numbers: Ints, sizes: Floats, most: int, *, by_size: bool = False
) -> tuple[tuple[str, ...], Ints]:
    """The names to show, and the place among them of each of the `numbers`. `sizes` has the size of each name.

    Numbers past the last name, and all but the largest names if there are more than `most`, become OTHERS. Days,
    months and numbers keep their own order. Other names go `by_size` or else by the alphabet.
    """
    present = np.flatnonzero(np.bincount(numbers, minlength=len(names))[: len(names)])
    has_others = len(present) > most or bool((numbers >= len(names)).any())
    shown = present[np.argsort(-sizes[present], kind="stable")][: most - has_others].tolist()
    if (ranks := _own_order([names[it] for it in shown])) is not None:
        shown = [shown[at] for at in np.argsort(ranks, kind="stable")]
    elif not by_size:
        shown.sort(key=lambda it: (names[it] == MISSING, re.sub(r"\d+", lambda n: n[0].zfill(20), names[it].lower())))
    places = np.full(len(names) + 1, len(shown))
    places[shown] = np.arange(len(shown))
    return (*(names[it] for it in shown), *([OTHERS] if has_others else [])), places[np.minimum(numbers, len(names))]


def _own_order(names: Sequence[str]) -> list[float] | None:
    ranks = []
    for name in names:
        if name == MISSING:
            ranks.append(np.inf)
        elif name.lower() in _CALENDAR:
            ranks.append(_CALENDAR[name.lower()])
        elif len(names) <= 60 and (number := _STARTS_WITH_NUMBER.match(name)):
            ranks.append(float(number[1]))
        else:
            return None
    return ranks
