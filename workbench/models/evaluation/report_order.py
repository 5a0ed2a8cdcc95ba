"""Making one stream of the reports on several models, in an order that does not depend on batching."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches
from workbench.core.rows.batch import Batch, concatenate
from workbench.models.scoring import Report


@stateful("report order")
class ReportOrder:
    """Reports go in the order of the rows that completed them, and on a tie in the order of their models.

    None is held back for another model, which may never have another row. So a window may end before one that has gone
    already, and then takes that one's position, since positions never fall.
    """

    reached: Annotated[int, Field("reached")]

    def __init__(self) -> None:
        self.reached = 0

    def merge(self, reports: Sequence[tuple[Report, Ints]]) -> Batches:
        """Each report comes with the positions of the rows that completed its windows."""
        if not any(len(completed) for _, completed in reports):
            return {}
        turns = np.concatenate([completed for _, completed in reports])
        order = np.argsort(turns, kind="stable")
        scores = concatenate([report.scores for report, _ in reports])
        windows = scores.windows[order]
        ends = windows[:, 1] = np.maximum.accumulate(np.maximum(windows[:, 1], self.reached))
        self.reached = int(ends[-1])

        def placed(batch: Batch, rows: Ints, position: Ints) -> Batch:
            return replace(batch.derived(batch.rows.take(rows), rows), position=position, windows=windows)

        merged = {"scores": placed(scores, order, ends)}
        if classes := [report.classes for report, _ in reports if report.classes is not None]:
            each = np.concatenate([report.classes_each for report, _ in reports])
            rows = np.argsort(np.repeat(turns, each), kind="stable")
            merged["classes"] = placed(concatenate(classes), rows, np.repeat(ends, each[order]))
        return merged
