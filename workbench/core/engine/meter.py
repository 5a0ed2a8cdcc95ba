"""What the engine measures: each box's cost and selectivity, and the flow's response time."""

import copy
import math

import numpy as np

from workbench.core.engine.progress import Progress

_MEMORY = 0.8
"""The share of its old value that a running average keeps at each new batch."""


class Meter:
    """A box's running totals, and its recent cost and selectivity.

    Cost is kept for each power of two of batch size, because much of a small batch's cost is fixed.
    """

    def __init__(self) -> None:
        self.rows_in = 0
        self.rows_out = 0
        self.seconds = 0.0
        self.steps = 0.0
        """How many steps a batch has lately taken."""
        self._by_size: dict[int, tuple[float, float]] = {}
        self._bytes_in = self._bytes_out = self._recent_seconds = 0.0

    @property
    def measured(self) -> bool:
        return self._bytes_in > 0

    @property
    def selectivity(self) -> float:
        """Bytes queued for each byte taken."""
        return self._bytes_out / self._bytes_in

    @property
    def seconds_per_byte(self) -> float:
        return self._recent_seconds / self._bytes_in

    def count_in(self, rows: int) -> None:
        self.rows_in += rows

    def count_out(self, rows: int) -> None:
        self.rows_out += rows

    def charge(self, seconds: float) -> None:
        self.seconds += seconds

    def resume(self, saved: Progress) -> None:
        self.rows_in, self.rows_out, self.seconds = saved.rows_in, saved.rows_out, saved.seconds

    def copy_from(self, other: "Meter") -> None:
        vars(self).update(copy.deepcopy(vars(other)))

    def record(self, rows: int, seconds: float, bytes_in: int, bytes_out: int, steps: int) -> None:
        self.steps = _blend(self.steps or steps, steps)
        size = rows.bit_length()
        old_rows, old_seconds = self._by_size.get(size, (rows, seconds))
        self._by_size[size] = (_blend(old_rows, rows), _blend(old_seconds, seconds))
        self._bytes_in = _blend(self._bytes_in, bytes_in)
        self._bytes_out = _blend(self._bytes_out, bytes_out)
        self._recent_seconds = _blend(self._recent_seconds, seconds)

    def cost(self, rows: int) -> tuple[float, float]:
        """The least and the most that a batch should take, from the nearest size seen.

        One bound supposes that all of that size's cost was fixed, and the other that all of it was per row.
        """
        size = rows.bit_length()
        seen_rows, seconds = self._by_size[min(self._by_size, key=lambda seen: abs(seen - size))]
        scaled = seconds * rows / seen_rows
        return min(seconds, scaled), max(seconds, scaled)

    def likely_cost(self, rows: int) -> float:
        return math.sqrt(math.prod(self.cost(rows)))


def _blend(old: float, new: float) -> float:
    return _MEMORY * old + (1 - _MEMORY) * new


class ResponseTimes:
    """Response times, weighted by rows, in a fixed histogram whose bins are 2% wide."""

    _SHORTEST, _GROWTH, _BINS = 1e-6, 1.02, 1500

    def __init__(self) -> None:
        self._histogram = np.zeros(self._BINS)
        self.rows = 0
        self.total = 0.0
        self.longest = 0.0

    def record(self, seconds: float, rows: int) -> None:
        index = int(math.log(max(seconds, self._SHORTEST) / self._SHORTEST, self._GROWTH))
        self._histogram[min(index, self._BINS - 1)] += rows
        self.rows += rows
        self.total += seconds * rows
        self.longest = max(self.longest, seconds)

    @property
    def mean(self) -> float:
        return self.total / self.rows if self.rows else 0.0

    def add(self, other: "ResponseTimes") -> None:
        self._histogram += other._histogram
        self.rows, self.total, self.longest = (
            self.rows + other.rows,
            self.total + other.total,
            max(self.longest, other.longest),
        )

    def copy(self) -> "ResponseTimes":
        (same := ResponseTimes()).add(self)
        return same

    def in_milliseconds(self) -> dict[str, float]:
        times = {"mean": self.mean, "p50": self.quantile(0.5), "p99": self.quantile(0.99), "max": self.longest}
        return {name: 1000 * seconds for name, seconds in times.items()}

    def mean_since(self, rows: int, total: float) -> float:
        """The mean of the times recorded since `rows` and `total` had these values, or NaN."""
        return (self.total - total) / (self.rows - rows) if self.rows > rows else math.nan

    def quantile(self, share: float) -> float:
        index = int(np.searchsorted(np.cumsum(self._histogram), share * self.rows))
        return min(self.longest, self._SHORTEST * self._GROWTH ** (index + 0.5))
