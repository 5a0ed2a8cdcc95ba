"""The rules for what many boxes share: batches, tails, codes, windows and curves."""

from typing import Any

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import CLASSES, Sections, copied, rule, section

copied(CLASSES, "core.batch:Batch", "batch", "rows position windows weight time")
copied(CLASSES, "core.crew:Team", "sharded list", "_members")
copied(CLASSES, "core.tail:RowTail", "row tail", "stop _chunks")
copied(CLASSES, "core.timeline:Timeline", "timeline", "latest _latest_instant late untimed _most_behind _origin")
copied(CLASSES, "core.trace:Trace", "trace", "stretch _seen _sums _highest _ends")
copied(CLASSES, "core.views:Series", "series", "points")
copied(CLASSES, "core.vocabulary:Vocabulary", "vocabulary", "texts columns")
copied(CLASSES, "core.windows:Spans", "spans", "first stop start end scale times")
copied(CLASSES, "core.windows:_Weights", "window weights", "_records _extra _total")


def kept(tail: Old) -> Any:
    return tail._buffer[tail.first - tail._origin : tail.stop - tail._origin]


@rule(CLASSES, "core.tail:Tail")
def _tail(old: Old) -> Sections:
    return section("tail", old, "first", entries=kept(old))


@rule(CLASSES, "core.keys:Keys")
def _keys(old: Old) -> Sections:
    return section("keys", keys=list(old._codes))


@rule(CLASSES, "core.windows:Windows")
def windows(old: Old) -> Sections:
    counts = "seen oldest _reported _last_position _slide_began"
    return section("windows", old, f"timeline {counts} _positions _records _marks _weights")
