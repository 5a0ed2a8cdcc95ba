"""The rules for change detectors."""

import numpy as np

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, rule, section


@rule(BOXES, "cusum", "adwin", "two_windows")
def _watcher(old: Old) -> Sections:
    return section(
        "watcher",
        old,
        "detector _values _lacking _changes _traces",
        latest=old._newest_first,
        correlation=None,
        known=vars(old).get("_names", {}),
        drawn=vars(old).get("_drawn", {}),
    )


def _detector(old: Old) -> Sections:
    ranges = section("recent ranges", seen=old._extremes[:1].astype(np.int64), extremes=old._extremes[None, 1:])
    return section("detector", ranges=ranges)


@rule(CLASSES, "models.change.cusum:Cusum")
def _cusum(old: Old) -> Sections:
    return _detector(old) + section("cusum", levels=old._level[None], sums=old._sums[None])


@rule(CLASSES, "models.change.adwin:Adwin")
def _adwin(old: Old) -> Sections:
    sizes = old._used.astype(np.int64)
    windows = section("adwin windows", sizes=sizes[None], waiting=old._newest[None], buckets=old._buckets[: sizes[0]])
    return _detector(old) + section("adwin", windows=windows)


@rule(CLASSES, "models.change.two_windows:TwoWindows")
def _two_windows(old: Old) -> Sections:
    windows = old._windows
    return _detector(old) + section(
        "two windows",
        seen=windows.used[:1],
        recent=windows.recent[None],
        keys=windows.keys[None, :48],
        key_counts=windows.used[1:],
        old_counts=windows.counts[:1],
        old_totals=windows.total,
    )
