"""Rows to learn and rows to predict, and how they take turns."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Ints
from workbench.core.rows.batch import Batch


class Lesson(NamedTuple):
    """Each row of `ask` is predicted once `after[row]` of `learn` are learnt. The two may be one and the same batch."""

    learn: Batch
    ask: Batch
    after: Ints

    @classmethod
    def tested_first(cls, rows: Batch) -> "Lesson":
        return cls(rows, rows, np.arange(len(rows)))

    def split(self, learnt: int, *, with_next: bool) -> tuple["Lesson", "Lesson"]:
        """After so many learn rows. `with_next` keeps the other rows that are asked just then in the first part."""
        now, later = self.learn.part(0, learnt), self.learn.part(learnt)
        if self.ask is self.learn:
            return Lesson.tested_first(now), Lesson.tested_first(later)
        asked = int(np.searchsorted(self.after, learnt + with_next))
        return (
            Lesson(now, self.ask.part(0, asked), self.after[:asked]),
            Lesson(later, self.ask.part(asked), self.after[asked:] - learnt),
        )
