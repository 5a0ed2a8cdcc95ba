"""The rules for queries, row patterns, and the model types that are written in SQL."""

import numpy as np

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, USERS_BOXES, Sections, copied, rule, section

copied(BOXES, "match", "match", "_matcher _taken _position _latest")
copied(BOXES, "sql", "sql", "_tables _database _plan")
copied(BOXES, "table", "typed table", "_sent")
copied(USERS_BOXES, "_pipelines", "sql model", "_database _pipelines _timelines _last")
copied(CLASSES, "streams.sequences.kept_rows:KeptRows", "kept rows", "_cells _facts")
copied(CLASSES, "streams.sql.plans:RowByRow", "query plan", "")
copied(CLASSES, "streams.sql.reporters:Own", "user reporter", "_task")


@rule(CLASSES, "streams.sql.plans:Whole")
def _whole_stream_plan(old: Old) -> Sections:
    return section("query plan") + section("whole stream plan", old, "_rows")


@rule(CLASSES, "streams.sql.windowed:Windowed")
def _windowed_plan(old: Old) -> Sections:
    return section("query plan") + section("windowed plan", old, "_reporter _timeline _seen _held _numbers _last")


@rule(CLASSES, "streams.sql.database:Database")
def _database(old: Old) -> Sections:
    return section("aggregate database", tables=[list(zip(*it, strict=True)) for it in old.columns.values()])


@rule(CLASSES, "streams.sql.pipelines:Pipeline")
def _pipeline(old: Old) -> Sections:
    """Its tasks have one partition each, so their marks decide nothing."""
    for part in (part for task in old.tasks for part in task._parts.values()):
        part.mark = 0
    return section("task pipeline", old, "tasks _time")


@rule(CLASSES, "streams.sql.task:Task")
def _task(old: Old) -> Sections:
    parts = list(old._parts.values())
    numbers = {part: number for number, part in enumerate(parts)}
    columns = {
        name: [getattr(it, name) for it in parts] for name in ("tables", "has_begun", "unreported", "last", "returned")
    }
    partitions = section(
        "task partitions",
        keys=list(old._parts),
        windows=[it.window for it in parts],
        marks=[it.mark or 0 for it in parts],
        times=[time for time, _ in old._timed],
        owners=[numbers[part] for _, part in old._timed],
        touched=list(old._touched),
        current=numbers.get(old._current),
        **columns,
    )
    return section("running task", old, "_now", partitions=partitions)


@rule(CLASSES, "streams.sql.reporters:Standard")
def _standard_reporter(old: Old) -> Sections:
    state, known = old._state, max(1, len(old._keys._codes))
    heads, _, sizes, in_front, unreported, last = state.parts[:known].T
    nodes, following, touched = [], state.links[:, 0].tolist(), state.touched[: state.progress[2]]
    if old._rule.rows or old._rule.span:
        if sum(np.abs(sizes).tolist()) > len(following):
            raise ValueError("windows with more rows than there are")
        for node, size in zip(heads.tolist(), sizes.tolist(), strict=True):
            for _ in range(size):
                nodes.append(node)
                node = following[node]
    queues = section(
        "window queues",
        sizes=sizes,
        in_front=in_front,
        unreported=unreported,
        last=last,
        backs=state.backs[:known],
        times=state.links[nodes, 2],
        values=state.values[nodes],
        touched=touched[unreported[touched] > 0],
    )
    return section("standard reporter", old, "_keys _now", queues=queues)


@rule(CLASSES, "streams.sequences.matcher:Matcher")
def _matcher(old: Old) -> Sections:
    space = old._space
    partitions, (_, swept, _, _, _, _, late) = space.partitions[: len(old._keys._codes)], space.counters
    if sum(np.abs(partitions[:, 1]).tolist()) > len(space.lines):
        raise ValueError("partitions with more lines than there are")
    lines = space.lines[[line for first, count in partitions[:, :2].tolist() for line in range(first, first + count)]]
    live = {0}
    for trail in lines[:, 2].astype(np.int64).tolist():
        while trail not in live:
            live.add(trail)
            trail = int(space.trails[trail, 0])
    trails = space.trails[kept := sorted(live)]
    trails[:, 0], lines[:, 2] = np.searchsorted(kept, trails[:, 0]), np.searchsorted(kept, lines[:, 2])
    saved = section("search space", partitions=partitions[:, 1:], lines=lines, trails=trails, swept=swept, late=late)
    return section("pattern matcher", old, "_keys rows matches strays", space=saved)
