"""Counting the rows of one side of a join that have found a partner."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Bytes, Ints
from workbench.core.base.state import Field, record


@record("partnered rows")
@dataclass
class PartneredRows:
    """Rows are numbered from 0. There is a bit for each from `8 * forgotten` on."""

    count: Annotated[int, Field("count")] = 0
    forgotten: Annotated[int, Field("forgotten")] = 0
    bits: Annotated[Bytes, Field("bits", shape=(None,))] = field(default_factory=lambda: np.zeros(0, np.uint8))

    def mark(self, numbers: Ints) -> None:
        if not len(numbers):
            return
        ordered = np.sort(numbers)
        distinct = ordered[np.diff(ordered, prepend=-1) > 0]
        places, masks = (distinct >> 3) - self.forgotten, (1 << (distinct & 7)).astype(np.uint8)
        if places[-1] >= len(self.bits):
            self.bits = np.append(self.bits, np.zeros(places[-1] + 1 - len(self.bits), np.uint8))
        self.count += int(np.count_nonzero((self.bits[places] & masks) == 0))
        np.bitwise_or.at(self.bits, places, masks)

    def forget(self, before: int) -> None:
        if (gone := before // 8 - self.forgotten) > 0:
            self.bits, self.forgotten = self.bits[gone:], before // 8
