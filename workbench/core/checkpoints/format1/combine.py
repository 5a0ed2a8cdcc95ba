"""The rules for the boxes that group, join, reorder and watch rows."""

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

copied(
    BOXES,
    "alert",
    "alert",
    "_keys _states _room _fired _suppressed _latest _quiet_since _has_news _is_armed _mark",
)
copied(BOXES, "join", "join", "_keys _sides _pairs _late")
copied(BOXES, "lookup", "lookup", "_keys _table _taken _missed _repeats _example")
copied(CLASSES, "streams.combine.join:_Side", "join side", "rows codes times readings latest")


@rule(BOXES, "aggregate")
def _aggregate(old: Old) -> Sections:
    entries = old._panes._entries
    head, tail, _, pane, pane_began = entries.cursor.tolist()
    panes = section(
        "panes",
        statistics=entries.statistics[head:tail],
        groups=entries.labels[head:tail, 0],
        first_records=entries.labels[head:tail, 1],
        pane=pane,
        pane_began=max(pane_began - head, 0),
    )
    return section("aggregate", old, "_windows _keys _key_rows _kept _latest _reports", panes=panes)


@rule(BOXES, "reorder")
def _reorder(old: Old) -> Sections:
    runs = [
        (run.position[0], section("batch", run, "rows windows weight time", position=run.position - run.position[0]))
        for run in old._runs
    ]
    return section("reorder", old, "_latest _passed _behind _too_late _most_behind", runs=runs)
