"""Which inputs of a box must come in order of time, and whether they are known to."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import listing
from workbench.core.box.box import Box
from workbench.core.box.marks import Changes
from workbench.core.box.params import SORT_FIELD, durations_in
from workbench.core.box.per_key import PerKey
from workbench.core.box.roles import ITS_TIME, GoesByTime, KeepsOrder, NumbersRows, ReadsUpstream, Shuffles, as_role
from workbench.core.box.source import Source
from workbench.core.rows.batch import Stream
from workbench.core.rows.timeline import time_column, time_type

if TYPE_CHECKING:
    from workbench.core.flow.compiler import Plan


class TimeOrder(NamedTuple):
    """Ports whose rows are put in order together, unless they are `known` to be in order.

    `columns` has the column that each goes by, or None for its hidden time.
    """

    columns: Mapping[str, str | None]
    streams: Mapping[str, Stream]
    known: bool
    is_random: bool = False
    """The rows go by a draw for each position instead."""


def time_orders(name: str, plan: "Plan") -> list[TimeOrder]:
    """For a box that has just been built and wired. This also says in its notes what will be sorted."""
    box, wiring = plan.boxes[name], plan.wiring[name]
    inputs, timed = box.site.inputs, _timed_ports(box, plan)
    groups: dict[str, dict[str, str | None]] = {}
    for port in (port for port in timed if not inputs[port].is_open_ended):
        # Rows that take turns by number stay in step only if they are numbered together.
        groups.setdefault("" if box.order.by == "time" else box.site.sources[port], {})[port] = timed[port]
    orders = []
    for source, columns in groups.items():
        known = all(
            port not in plan.routes[name] and _is_in_order(plan, *wiring[port], column or ITS_TIME)
            for port, column in columns.items()
        )
        orders.append(TimeOrder(columns, {port: inputs[port] for port in columns}, known))
        untimed = [it for port, it in inputs.items() if box.site.sources[port] == source and time_type(it) is None]
        if not known and untimed and box.order.by == "row" and not isinstance(box, GoesByTime):
            raise BoxError(f"its inputs must be sorted by time together, but {untimed[0].name} has no time; keep it")
    if unsorted := [it.name for order in orders if not order.known for it in order.streams.values()]:
        box.notes["sorted"] = f"Puts {listing(unsorted)} in order of time first, so its results come at the end."
    if not orders and (shuffled := as_role(box, Shuffles).shuffled_port):
        orders.append(TimeOrder({shuffled: None}, {shuffled: inputs[shuffled]}, known=False, is_random=True))
    return [*orders, *_borrowed(name, plan)]


def _timed_ports(box: Box[Any], plan: "Plan") -> Mapping[str, str | None]:
    order = box.order
    if not getattr(box.params, SORT_FIELD, False):
        return {}
    if isinstance(box, GoesByTime):
        return box.timed_ports
    # Changes that were found in order of time have their places in that order, so the other rows must take it too.
    changes = {port: it.about.box for port, it in box.site.inputs.items() if isinstance(it.about, Changes)}
    placed = [port for port, by in changes.items() if any(not it.known for it in plan.time_orders.get(by, ()))]
    placed = placed if order.by == "row" and len(changes) < len(box.site.inputs) else []
    if order.by != "time" and not durations_in(box.params) and not placed:
        return {}
    ports = order.read_first if order.by == "port" else box.site.inputs
    streams = {port: box.site.inputs[port] for port in ports if port not in (*order.loaded, *placed)}
    return {port: time_column(stream) for port, stream in streams.items() if time_type(stream) is not None}


def _borrowed(name: str, plan: "Plan") -> list[TimeOrder]:
    """A box that looks at the input of one before it is given that input in the same order."""
    found = {
        port: TimeOrder({port: order.columns[its]}, {port: order.streams[its]}, order.known)
        for port in as_role(plan.boxes[name], ReadsUpstream).extra_inputs
        for other in sorted(plan.graph.upstream(name))
        for order in plan.time_orders.get(other, ())
        for its in order.columns
        if not order.is_random and plan.wiring[other][its] == plan.wiring[name][port]
    }
    return list(found.values())


def _is_in_order(plan: "Plan", name: str, output: str, column: str) -> bool:
    """Whether a column of a box's output, or ITS_TIME, is known never to fall."""
    box = plan.boxes[name]
    column = column or time_column(box.streams[output]) or ITS_TIME
    if isinstance(box, Source):
        return bool(column) and output == box.outputs[0].name and box.is_in_order(column)
    numbering, inputs = as_role(box, NumbersRows), box.site.inputs
    port = numbering.numbering_port or list(inputs)[-1]
    is_passed_on = isinstance(box, KeepsOrder) and column in inputs[port].schema.names
    if column == box.streams[output].time == "window_start_time" and len(inputs) == 1 and not is_passed_on:
        return not isinstance(box, PerKey)  # a key's window ends only when its own next row comes
    if isinstance(box, KeepsOrder):
        if column == box.sorted_by:
            return True
        behind = box.column_behind(column)
    else:
        behind = None if column or numbering.renumbers else ITS_TIME
    if behind is None or behind not in (ITS_TIME, *inputs[port].schema.names):
        return False
    for order in (order for order in plan.time_orders.get(name, ()) if port in order.columns and not order.known):
        return order.columns[port] == (behind or time_column(inputs[port]))
    return port not in plan.routes[name] and _is_in_order(plan, *plan.wiring[name][port], behind)
