"""One node's part in load shedding."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from workbench.core.box.box import Box
from workbench.core.box.roles import Sheddable, as_role
from workbench.core.engine.progress import Progress
from workbench.core.rows.batch import Batch
from workbench.core.rows.sampling import marked, thinned


class InputSampler:
    """Lets through a `share` of the rows for the box's sampled `port`, and counts those that it has `shed`.

    `marks` has the column that tells of the share, for each output that has such a column.
    """

    def __init__(self, box: Box[Any], marks: Mapping[str, pa.Field]) -> None:
        role = as_role(box, Sheddable)
        self.port, self.sensitivity, self.marks = role.sampled_port, role.sensitivity, marks
        self.share, self.shed = 1.0, 0

    def set_share(self, share: float) -> None:
        self.share = share

    def sample(self, batch: Batch) -> Batch:
        sample = thinned(batch, self.share)
        self.shed += len(batch) - len(sample)
        return sample

    def marked(self, port: str, batch: Batch, upstream: Iterable["InputSampler"]) -> Batch:
        shares = [each.share for each in upstream if each.sensitivity]
        return marked(batch, self.marks[port], min(shares, default=1.0 if len(batch.windows) else self.share))

    def resume(self, saved: Progress) -> None:
        self.shed = saved.shed
