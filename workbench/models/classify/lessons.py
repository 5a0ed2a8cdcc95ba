"""Rows to learn and rows to predict, and how they take turns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Ints
from workbench.core.box.box import Batches
from workbench.core.rows.batch import END, Batch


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


def between_resets(arrived: Batches) -> Iterator[tuple[Batches, Batch | None]]:
    """The rows up to each position that has resets, with those resets, and last the rows that follow."""
    rest = {port: batch for port, batch in arrived.items() if port != "reset"}
    resets = arrived.get("reset")
    for row in (*([] if resets is None else np.unique(resets.position).tolist()), None):
        halves = {port: batch.split(END if row is None else row + 1) for port, batch in rest.items()}
        rest = {port: later for port, (_, later) in halves.items()}
        now = {port: batch for port, (batch, _) in halves.items() if len(batch)}
        yield now, None if row is None or resets is None else resets.keep(resets.position == row)
