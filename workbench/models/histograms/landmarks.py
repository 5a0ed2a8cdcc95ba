"""A window of rows whose memory does not grow with its length."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.tail import Tail
from workbench.core.rows.windows import Extent, Spans, Windows

LANDMARKS = 1024


@stateful("landmark windows")
class LandmarkWindows(Windows):
    """Notes the position and time of only `LANDMARKS` evenly spaced records of a window, and not of each.

    Which records a report covers is exact. The row at which it is said to start is interpolated, so is exact too unless
    positions have gaps, and the time is that of the landmark before.
    """

    _landmarks: Annotated[Tail, Field("landmarks")]

    def __init__(self, window: int, slide: Extent, stream: Stream, *, ends_full: bool) -> None:
        super().__init__(None, slide, stream)
        self._length, self._stride = window, -(-window // LANDMARKS)
        self._tumbles = not ends_full and window <= self.every
        self._landmarks = Tail(np.int64, 2)

    @after_restore
    def _check_landmarks(self) -> None:
        first, stop = max(self.seen - self._length, 0) // self._stride, -(-self.seen // self._stride)
        insist(self._landmarks.covers(first, stop) and (self._landmarks.kept()[:, 0] >= 0).all(), "landmarks")

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._landmarks.nbytes

    def add(self, batch: Batch, *, is_heard: bool = True) -> Spans:
        noted = slice(-self.seen % self._stride, None, self._stride)
        readings = self.timeline.read(batch)[0] if self.timeline else batch.position
        self._landmarks.forget((self.seen - self._length) // self._stride)
        self._landmarks.append(np.column_stack((batch.position[noted], readings[noted])))
        return self._shortened(super().add(batch, is_heard=is_heard))

    def close_before(self, reading: int) -> Spans:
        return self._shortened(due) if len(due := super().close_before(reading)) else due

    def flush(self) -> Spans:
        earliest = self._reported if self._tumbles else 0
        return self._shortened(super().flush(), earliest)

    def schedule(self, rows: int) -> tuple[Ints, Ints]:
        return np.maximum(np.arange(self.seen - rows, self.seen) + 1 - self._length, 0), super().schedule(rows)[1]

    def _shortened(self, spans: Spans, earliest: int = 0) -> Spans:
        first, landmarks = np.maximum(spans.stop - self._length, earliest), self._landmarks.kept()
        at, beyond = np.divmod(first - self._landmarks.first * self._stride, self._stride)
        (low, readings), high = landmarks[at].T, landmarks[at + (beyond > 0), 0]
        times = spans.times
        if self.timeline and times is not None:
            times = pa.StructArray.from_arrays([self.timeline.times(readings), times.field(1)], ["since", "until"])
        return replace(spans, first=first, start=low + (high - low) * beyond // self._stride, times=times)
