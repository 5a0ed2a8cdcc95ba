"""The rules for histograms."""

import numpy as np

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rows import kept, windows
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

_IN = "models.histograms."

copied(BOXES, "histogram", "histogram", "_windows _buckets _lacking")


def _moving(old: Old, method: Sections) -> Sections:
    first = old._first if old._has_window else old.stop
    values = section("tail", first=first, entries=kept(old._values)[first - old._values.first :])
    return section("moving histogram", values=values, method=method)


@rule(CLASSES, _IN + "equal_width:EqualWidth")
def _equal_width(old: Old) -> Sections:
    return _moving(old, section("equal width", cells=old._cells[None], grids=old._grid[None]))


@rule(CLASSES, _IN + "equal_frequency:EqualFrequency")
def _equal_frequency(old: Old) -> Sections:
    table = {name: getattr(old._table, name)[None] for name in ("edges", "ties", "counts", "tallies", "extremes")}
    samples = np.array([[old._sample.values, old._sample.ties]])[:, :, : old._table.tallies[1]]
    return _moving(old, section("equal frequency", samples=samples, **table))


@rule(CLASSES, _IN + "exponential:ExponentialHistogram")
def _exponential(old: Old) -> Sections:
    rings = [np.roll(ring, -start)[:held] for ring, (start, held) in zip(old._records, old._rings, strict=True)]
    held, expired = old._rings[None, :, 1], old._tallies[2:]
    buckets = section("exponential buckets", held=held, records=np.concatenate(rings), expired=expired)
    return section("exponential histogram", buckets=buckets)


@rule(CLASSES, _IN + "landmarks:LandmarkWindows")
def _landmarks(old: Old) -> Sections:
    return Sections(windows(old) + section("landmark windows", old, "_landmarks"))


@rule(BOXES, "count_ones")
def _count_ones(old: Old) -> Sections:
    return section("count ones", old, "_windows _histogram _shares", summary=old._latest)
