"""Which columns of each stream a flow needs, worked out backwards from those that are wanted of it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from workbench.core.base.figures import parse_duration, parse_months
from workbench.core.box.box import Box
from workbench.core.box.params import describe
from workbench.core.box.roles import ITS_TIME, GoesByTime, ReadsColumns, as_role
from workbench.core.flow.compiler import Plan
from workbench.core.rows.batch import Stream
from workbench.core.rows.timeline import time_column

Wanted = Mapping[tuple[str, str], Collection[str]]
"""Some columns of each of some outputs, by box and port. ITS_TIME stands for a hidden time."""


class Needs(NamedTuple):
    """The columns needed at each input and of each output, by box and port."""

    inputs: dict[tuple[str, str], set[str]]
    outputs: dict[tuple[str, str], set[str]]


def everything_in(stream: Stream) -> set[str]:
    return {*stream.schema.names, ITS_TIME}


def results_of(plan: Plan) -> Wanted:
    """What a flow is for, beside its boxes' views and effects: the first output of each box that nothing reads."""
    last = {name: box for name, box in plan.boxes.items() if box.streams and not plan.wired_outputs.get(name)}
    return {
        (name, box.outputs[0].name): plan.stream(name, box.outputs[0].name).schema.names for name, box in last.items()
    }


def needs_of(plan: Plan, wanted: Wanted) -> Needs:
    """What the boxes need for their own views and effects, and to give what is `wanted`."""
    needs = Needs({}, defaultdict(set, {output: set(columns) for output, columns in wanted.items()}))
    for arrow in plan.flow.arrows(plan.catalog):
        writer = plan.boxes.get(arrow.source)
        if arrow.target not in plan.boxes and writer and arrow.output in writer.streams:
            needs.outputs[arrow.source, arrow.output] |= everything_in(plan.stream(arrow.source, arrow.output))
    for name in (name for name in reversed(plan.graph.in_order()) if name in plan.boxes):
        given = {output: needs.outputs[name, output] for output in plan.boxes[name].streams}
        for port, output in plan.wiring[name].items():
            needs.inputs[name, port] = needed_at(plan, name, port, given)
            needs.outputs[output] |= needs.inputs[name, port]
    return needs


def needs_if_watched(plan: Plan, name: str, port: str) -> set[str]:
    """What an input needs if any output may be looked at or gain a reader, and any live parameter may change.

    Rows that wait to be sorted stay whole, since an edit hands them to the box's successor.
    """
    box, stream = plan.boxes[name], plan.boxes[name].site.inputs[port]
    may_read_more = any(it.live and it.role in ("column", "sql") for it in describe(box.params_model).values())
    if may_read_more or any(port in order.columns and not order.known for order in plan.time_orders.get(name, ())):
        return everything_in(stream)
    given = {output: everything_in(plan.stream(name, output)) for output in box.streams}
    return needed_at(plan, name, port, given) | {time_column(stream) or ITS_TIME}


def needed_at(plan: Plan, name: str, port: str, given: Mapping[str, Collection[str]]) -> set[str]:
    """What one input needs, if the box must give these columns of each output."""
    box, stream = plan.boxes[name], plan.stream(*plan.wiring[name][port])
    role = as_role(box, ReadsColumns)
    if port not in role.columns_read:
        return everything_in(stream)
    needed = {*role.columns_read[port], *stream.keys, *_named(box, stream), *_times(plan, name, port)}
    for output, columns in given.items():
        made = plan.stream(name, output)
        passed = stream.schema.names if output in role.passing_outputs else ()
        pairs = zip(made.schema.names[::-1], role.columns_passed.get((output, port), passed)[::-1], strict=False)
        needed.update(old for new, old in pairs if old is not None and new in columns)
        if ITS_TIME in columns and made.hidden_time is not None:
            needed.add(ITS_TIME)
    if ITS_TIME in needed and (time := time_column(stream)):
        needed.add(time)
    return needed & everything_in(stream)


def _named(box: Box[Any], stream: Stream) -> Iterator[str]:
    """The columns that its column parameters are set to, or were guessed to be. What it carries, it only passes on."""
    for parameter in describe(box.params_model).values():
        if parameter.role == "column" and parameter.name not in ("ignore", "carry"):
            value, guess = getattr(box.params, parameter.name), f", {box.guesses.get(parameter.name, '')}, "
            yield from [value] if isinstance(value, str) else value or ()
            yield from (name for name in stream.schema.names if f", {name}, " in guess)


def _times(plan: Plan, name: str, port: str) -> Iterator[str]:
    """What an input is put in order by, and its time if a parameter is a duration."""
    box = plan.boxes[name]
    orders = [as_role(box, GoesByTime).timed_ports, box.order.times if box.order.by == "time" else {}]
    orders += [order.columns for order in plan.time_orders.get(name, ()) if not order.is_random]
    yield from (order[port] or ITS_TIME for order in orders if port in order)
    values = [each for _, value in box.params for each in (value.values() if isinstance(value, dict) else [value])]
    if any(isinstance(it, str) and (parse_duration(it) is not None or parse_months(it)) for it in values):
        yield ITS_TIME
