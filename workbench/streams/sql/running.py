"""SQL's own aggregates over a window of each partition.

A window is a queue of two stacks. Each row in its front has the moments of itself and the later rows there, and the
rows behind share one running total. So a row costs O(1), nothing is subtracted, and no result depends on the batches.
"""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats2, Floats3, Ints, Ints2, inlined, kernel
from workbench.core.base.state import Field, record

COUNT, SUM, SQUARES, LEAST, MOST = range(5)
HEAD, TAIL, SIZE, IN_FRONT, UNREPORTED, LAST = range(6)
NEXT, PREVIOUS, TIME = range(3)
FREE, SLIDE, TOUCHED = range(3)


class Rule(NamedTuple):
    """A window has so many `rows`, or a `span` of time. A report comes after `every` rows, or each `step` of time."""

    rows: int
    span: int
    every: int
    step: int


class WindowQueues(NamedTuple):
    """Free places for rows are chained by NEXT. `touched` lists the partitions with rows in this slide of time."""

    parts: Ints2
    backs: Floats3
    links: Ints2
    values: Floats2
    fronts: Floats3
    touched: Ints
    progress: Ints


@record("window queues")
class SavedQueues(NamedTuple):
    """The queues without their links. `times` and `values` have the rows of one window after another, oldest first."""

    sizes: Annotated[Ints, Field("sizes", shape=("partitions",))]
    in_front: Annotated[Ints, Field("in_front", shape=("partitions",))]
    unreported: Annotated[Ints, Field("unreported", shape=("partitions",))]
    last: Annotated[Ints, Field("last", shape=("partitions",))]
    backs: Annotated[Floats3, Field("backs", shape=("partitions", ...))]
    times: Annotated[Ints, Field("times", shape=("queued rows",), least=None)]
    values: Annotated[Floats2, Field("values", shape=("queued rows", ...))]
    touched: Annotated[Ints, Field("touched", shape=(None,))]


class Reports(NamedTuple):
    """For each: the row in hand at which it is due and the number of its partition's last row; and its moments."""

    rows: Ints2
    moments: Floats3


@inlined
def _merge(
    into: Floats3, at: int, column: int, count: float, total: float, squares: float, least: float, most: float
) -> None:
    had = into[at, column, COUNT]
    if not had:
        into[at, column, SQUARES], into[at, column, LEAST], into[at, column, MOST] = squares, least, most
    elif count:
        gap = total / count - into[at, column, SUM] / had
        into[at, column, SQUARES] += squares + gap * gap * had * count / (had + count)
        into[at, column, LEAST] = min(into[at, column, LEAST], least)
        into[at, column, MOST] = max(into[at, column, MOST], most)
    into[at, column, COUNT], into[at, column, SUM] = had + count, into[at, column, SUM] + total


@inlined
def _add_moments(into: Floats3, at: int, other: Floats3, of: int) -> None:
    for column in range(into.shape[1]):
        own = other[of, column]
        _merge(into, at, column, own[COUNT], own[SUM], own[SQUARES], own[LEAST], own[MOST])


@inlined
def _add_values(into: Floats3, at: int, values: Floats2, row: int) -> None:
    for column in range(into.shape[1]):
        x = values[row, column]
        if not np.isnan(x):
            _merge(into, at, column, 1.0, x, 0.0, x, x)


@inlined
def _clear(moments: Floats3, at: int) -> None:
    for column in range(moments.shape[1]):
        moments[at, column, COUNT] = moments[at, column, SUM] = 0.0


@inlined
def _fill_front(state: WindowQueues, node: int, rows: int) -> None:
    """Work out the moments of a front of so many rows, whose newest is `node`."""
    for done in range(rows):
        _clear(state.fronts, node)
        _add_values(state.fronts, node, state.values, node)
        if done:
            _add_moments(state.fronts, node, state.fronts, state.links[node, NEXT])
        node = state.links[node, PREVIOUS]


@inlined
def _expire(state: WindowQueues, part: int, keep: int, until: int) -> None:
    """Leave at most so many rows, and none from before that time."""
    parts, links = state.parts, state.links
    while parts[part, SIZE] and (parts[part, SIZE] > keep or links[parts[part, HEAD], TIME] < until):
        if not parts[part, IN_FRONT]:
            _fill_front(state, parts[part, TAIL], parts[part, SIZE])
            parts[part, IN_FRONT] = parts[part, SIZE]
            _clear(state.backs, part)
        gone = parts[part, HEAD]
        parts[part, HEAD], links[gone, NEXT], state.progress[FREE] = links[gone, NEXT], state.progress[FREE], gone
        parts[part, SIZE] -= 1
        parts[part, IN_FRONT] -= 1


@inlined
def _report(state: WindowQueues, part: int, row: int, out: Reports, made: int) -> int:
    if not state.parts[part, SIZE] or not state.parts[part, UNREPORTED]:
        state.parts[part, UNREPORTED] = 0
        return made
    out.rows[made, 0], out.rows[made, 1], state.parts[part, UNREPORTED] = row, state.parts[part, LAST], 0
    _clear(out.moments, made)
    if state.parts[part, IN_FRONT]:
        _add_moments(out.moments, made, state.fronts, state.parts[part, HEAD])
    _add_moments(out.moments, made, state.backs, part)
    return made + 1


@kernel
def nodes_in_order(parts: Ints2, links: Ints2) -> Ints:
    """The places of the rows of one window after another, oldest first."""
    nodes, filled = np.empty(parts[:, SIZE].sum(), np.int64), 0
    for part in range(len(parts)):
        node = parts[part, HEAD]
        for _ in range(parts[part, SIZE]):
            nodes[filled], node = node, links[node, NEXT]
            filled += 1
    return nodes


@kernel
def fill_fronts(state: WindowQueues) -> None:
    """For windows whose rows are in consecutive places."""
    for part in range(len(state.parts)):
        rows = state.parts[part, IN_FRONT]
        _fill_front(state, state.parts[part, HEAD] + rows - 1, rows)


@kernel
def end_slide(state: WindowQueues, rule: Rule, which: Ints, until: int, row: int, out: Reports, made: int) -> int:
    for part in which:
        if rule.span:
            _expire(state, part, state.parts[part, SIZE], until - rule.span)
        made = _report(state, part, row, out, made)
    return made


@kernel
def drop_reported(state: WindowQueues, which: Ints) -> None:
    for part in which:
        _expire(state, part, state.parts[part, UNREPORTED], -(2**63) + 1)


@kernel
def sweep(state: WindowQueues, rule: Rule, parts: int, now: int) -> None:
    for part in range(parts):
        _expire(state, part, state.parts[part, SIZE], now + 1 - rule.span)


@kernel
def run(state: WindowQueues, rule: Rule, keys: Ints, times: Ints, values: Floats2, seen: int, out: Reports) -> int:
    """There must be a free place for each row. Returns how many reports it has made."""
    parts, links, progress, made = state.parts, state.links, state.progress, 0
    for row in range(len(keys)):
        part = keys[row]
        if rule.step and times[row] // rule.step != progress[SLIDE]:
            until = (progress[SLIDE] + 1) * rule.step
            made = end_slide(state, rule, state.touched[: progress[TOUCHED]], until, row, out, made)
            progress[SLIDE], progress[TOUCHED] = times[row] // rule.step, 0
        if rule.span:
            _expire(state, part, parts[part, SIZE], times[row] + 1 - rule.span)
            if not parts[part, SIZE] and not rule.step:
                parts[part, UNREPORTED] = 0
        if rule.rows or rule.span:
            node, progress[FREE] = progress[FREE], links[progress[FREE], NEXT]
            if parts[part, SIZE]:
                links[parts[part, TAIL], NEXT] = node
            else:
                parts[part, HEAD] = node
            links[node, PREVIOUS], links[node, TIME], parts[part, TAIL] = parts[part, TAIL], times[row], node
            for column in range(values.shape[1]):
                state.values[node, column] = values[row, column]
        _add_values(state.backs, part, values, row)
        parts[part, SIZE] += 1
        if rule.rows:
            _expire(state, part, rule.rows, -(2**63) + 1)
        if rule.step and not parts[part, UNREPORTED]:
            state.touched[progress[TOUCHED]] = part
            progress[TOUCHED] += 1
        parts[part, UNREPORTED] += 1
        parts[part, LAST] = seen + row
        if parts[part, UNREPORTED] == rule.every:
            made = _report(state, part, row, out, made)
    return made
