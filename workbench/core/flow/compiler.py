"""From a flow to a checked graph of boxes. It changes nothing."""

import functools
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from workbench.core.base.errors import BoxError, FlowError, Problem, suggest
from workbench.core.base.graph import Graph
from workbench.core.base.trials import trying_first
from workbench.core.box.box import RUN, Box, Catalog, Occasion, Port, Site
from workbench.core.box.model_types import Placeholder
from workbench.core.box.params import Params, validate
from workbench.core.box.per_key import type_to_build
from workbench.core.box.roles import (
    STANDARD_INPUT,
    Connects,
    NumbersRows,
    ReadsUpstream,
    Sheddable,
    TakesAnyColumns,
    as_role,
)
from workbench.core.box.source import Source
from workbench.core.flow.clashes import file_clashes
from workbench.core.flow.composites import Expansion, expand
from workbench.core.flow.flow import Arrow, Flow
from workbench.core.flow.flow_file import BOX_KEYS, FLOW_KEYS
from workbench.core.flow.lacks import lacking_extras, lacking_files, lacking_settings
from workbench.core.flow.time_order import TimeOrder, time_orders
from workbench.core.history.keeper import Keeper
from workbench.core.history.routes import Route, routes_to
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.sampling import marked_stream
from workbench.core.rows.timeline import timed_as

LONGEST_CHECK = 14
"""After this many seconds of work, a check takes up no further box."""

Make = Callable[[type[Box[Any]], Params, Site], Box[Any]]


def _made(kind: type[Box[Any]], params: Params, site: Site) -> Box[Any]:
    return kind(params, site)


@dataclass
class Plan:
    """A compiled flow, good for one run.

    `boxes` holds those that could be built, each after its inputs. `wiring` gives the box and output behind each of
    their ports, including those that a box asked for itself. `inputs` has the streams that reach each box, even one
    that could not be built. `waiting` has the boxes that cannot be built before a live source has seen its columns,
    and `stand_ins` those of them that could be checked without.
    """

    flow: Flow
    catalog: Catalog
    graph: Graph
    expansion: Expansion
    """How the flow as it was written became `flow`, which has the boxes within instances in place of these."""
    boxes: dict[str, Box[Any]] = field(default_factory=dict)
    wiring: dict[str, dict[str, tuple[str, str]]] = field(default_factory=dict)
    inputs: dict[str, dict[str, Stream]] = field(default_factory=dict)
    routes: dict[str, dict[str, Route]] = field(default_factory=dict)
    """The way from a keeper to each port that starts from the past."""
    time_orders: dict[str, list[TimeOrder]] = field(default_factory=dict)
    waiting: dict[str, type[Box[Any]]] = field(default_factory=dict)
    stand_ins: dict[str, Box[Any]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    to_build: list[str] = field(default_factory=list)
    silent: set[str] = field(default_factory=set)
    """Sources that ended without a row, and so without columns, and the boxes that could not do without them."""
    given_up: set[str] = field(default_factory=set)
    marks: bool = False
    """The results of boxes whose input may be shed have a column that says so."""
    make: Make = _made
    occasion: Occasion = RUN

    def stream(self, name: str, output: str) -> Stream:
        """A box's output as its readers see it."""
        stream = _completed(name, output, self)
        return marked_stream(stream) if self.marks and as_role(self.boxes[name], Sheddable).sensitivity else stream

    @functools.cached_property
    def wired_outputs(self) -> dict[str, set[str]]:
        """The outputs of each box that have an arrow."""
        outputs: dict[str, set[str]] = {}
        for arrow in self.flow.arrows(self.catalog):
            outputs.setdefault(arrow.source, set()).add(arrow.output)
        return outputs

    @property
    def known(self) -> dict[str, Box[Any]]:
        """Every box that can say what it would touch."""
        return self.boxes | self.stand_ins

    def checked(self) -> "Plan":
        if self.problems:
            raise FlowError(*map(self.expansion.blame, self.problems))
        return self

    def give_up(self, name: str) -> None:
        """Give up on a box, on the boxes after it, and on those that serve only these."""
        self.given_up |= {name, *self.graph.downstream(name)}
        for other in reversed(self.graph.in_order()):
            if (readers := self.graph.readers(other)) and readers <= self.given_up:
                self.given_up.add(other)
        self.waiting = {other: box for other, box in self.waiting.items() if other not in self.given_up}
        self.to_build = list(self.waiting)

    def build(self) -> None:
        """Build what can now be built. A box has one problem beside what it lacks, and none for a fault upstream."""
        self.waiting, self.stand_ins = {}, {}
        began, worked = time.monotonic(), time.process_time()
        for name in self.to_build:
            taken = time.monotonic() - began
            if self.occasion.is_check and min(taken, time.process_time() - worked) > LONGEST_CHECK:
                self.problems.append(Problem(name, f"the check stopped here, after {LONGEST_CHECK} s of work"))
                break
            try:
                _build(name, self, replace(self.occasion, seconds=max(0.0, self.occasion.seconds - taken)))
            except Exception as error:
                self.problems.append(Problem.of(name, error))
        for name, box in self.boxes.items():
            for output in box.streams:
                _completed(name, output, self)
        self._tell_lacks([name for name in self.to_build if name not in self.boxes and name not in self.silent])
        self.to_build = list(self.waiting)
        self.problems += _clashes(self.known)

    def _tell_lacks(self, unbuilt: list[str]) -> None:
        """Or they would come to light one after another, as each box before them was put right."""
        lacks = [problem for _, problem in lacking_extras(self.flow, self.catalog, unbuilt)]
        if self.problems or lacks:
            lacks += lacking_files(self.flow, self.catalog, unbuilt)
            lacks += lacking_settings(self.flow, self.catalog, unbuilt)
        told = {(problem.box, said) for problem in self.problems for said in (problem.message, problem.field) if said}
        self.problems += [it for it in lacks if not {(it.box, it.message), (it.box, it.field)} & told]


def compile_flow(
    flow: Flow,
    catalog: Catalog,
    running: Mapping[str, Box[Any]] | None = None,
    *,
    silent: Collection[str] = (),
    marks: bool | None = None,
    make: Make = _made,
    occasion: Occasion = RUN,
) -> Plan:
    """For an edit, `running` has the sources that go on, `silent` those without a row, and `marks` is the run's."""
    flow = (expansion := expand(flow, catalog)).flow
    plan = Plan(flow, catalog, flow.graph(catalog), expansion, dict(running or {}), silent=set(silent), make=make)
    plan.occasion = occasion
    plan.marks, plan.wiring = flow.terms.shed if marks is None else marks, {name: {} for name in plan.boxes}
    plan.problems += [Problem(None, f'unknown key "{key}"{suggest(key, FLOW_KEYS)}') for key in flow.unknown]
    if not flow.boxes:
        plan.problems.append(Problem(None, "the flow has no boxes"))
    caught = _report_cycles(plan)
    plan.to_build = [name for name in plan.graph.in_order() if name not in caught and name not in plan.boxes]
    with trying_first() if occasion.is_check else nullcontext():
        plan.build()
    return plan


def refusal(arrow: Arrow, flow: Flow, catalog: Catalog, graph: Graph, kind: Kind | None = None) -> str | None:
    """Why this arrow cannot be drawn, or None. `graph` is the flow's, and `kind` its stream's, where that is known."""
    if arrow.source == arrow.target or arrow.source in graph.downstream(arrow.target):
        return "that would make a cycle"
    source, target = (catalog.get(flow.boxes[name].run) for name in (arrow.source, arrow.target))
    given = next((port.kinds for port in source.outputs if port.name == arrow.output), ()) if source else ()
    port = next((port for port in target.inputs if port.name == arrow.input), None) if target else None
    return _misfit(port, (kind,) if kind else given, arrow.source) if port else None


def _misfit(port: Port, given: tuple[Kind, ...], stream: str) -> str | None:
    if not port.kinds or not given or set(given) & set(port.kinds):
        return None
    return f'port "{port.name}" takes {" or ".join(port.kinds)}, but {stream} gives {" or ".join(given)}{port.hint}'


def _report_cycles(plan: Plan) -> set[str]:
    caught: set[str] = set()
    for group, path in plan.graph.cycles():
        message = f"is in a cycle ({' → '.join([*path, path[0]])}); remove one of its arrows"
        plan.problems += [Problem(name, message) for name in path]
        caught |= group
    return caught


def _build(name: str, plan: Plan, occasion: Occasion) -> None:
    flow, catalog = plan.flow, plan.catalog
    spec = flow.boxes[name]
    if spec.run not in catalog:
        hint = suggest(spec.run, catalog)
        raise BoxError(f'unknown box "{spec.run}"{hint if "did you" in hint else "; install the plug-in that has it"}')
    for key in spec.unknown:
        raise BoxError(f'unknown key "{key}"{suggest(key, BOX_KEYS)}')
    if issubclass(box_type := catalog[spec.run], Placeholder) and box_type.fault:
        raise BoxError(box_type.fault)
    wiring = _wiring(name, flow, catalog)
    heard = {port: output for port, output in wiring.items() if output[0] not in plan.silent}
    if len(heard) < len(wiring) and not (heard and all(port.many for port in box_type.inputs)):
        plan.silent.add(name)
        return
    wiring = heard
    inputs = plan.inputs[name] = {
        port: plan.stream(source, output)
        for port, (source, output) in wiring.items()
        if source in plan.boxes and plan.boxes[source].streams
    }
    for port in box_type.inputs:
        wired_to = [each for each in wiring if each.partition(" ")[0] == port.name]
        if port.required and not wired_to:
            raise BoxError(f'nothing is wired to its port "{port.name}"')
        for stream in (inputs[each] for each in wired_to if each in inputs):
            if misfit := _misfit(port, (stream.kind,), stream.name):
                raise BoxError(misfit)
    params = validate(box_type.params_model, spec.using)
    if len(inputs) < len(wiring):
        if all(source in plan.boxes or source in plan.waiting for source, _ in wiring.values()):
            if issubclass(box_type, TakesAnyColumns):
                unknown = {port: Stream(pa.schema([]), name=source, live=True) for port, (source, _) in wiring.items()}
                plan.stand_ins[name] = box_type(params, Site(name, flow.folder, catalog, unknown))
            plan.waiting[name] = box_type
        return
    wired = frozenset(plan.wired_outputs.get(name, ()))
    sources = {port: _source_behind(source, plan) for port, (source, _) in wiring.items()}
    behind = {port: plan.boxes[source] for port, source in sources.items()}
    first_rows = functools.partial(_first_rows, behind)
    site = Site(name, flow.folder, catalog, inputs, sources, wired, occasion, first_rows, flow.may_connect)
    box = plan.boxes[name] = plan.make(type_to_build(box_type, params, site), params, site)
    plan.wiring[name] = wiring | {
        port: flow.resolve(stream, catalog) for port, stream in as_role(box, ReadsUpstream).extra_inputs.items()
    }
    try:
        _check_in_step(box, plan)
        plan.routes[name] = _borrowed_routes(name, plan) | routes_to(name, plan.boxes, plan.wiring)
        plan.time_orders[name] = time_orders(name, plan)
    except BoxError:
        del plan.boxes[name]
        raise


def _first_rows(behind: Mapping[str, Box[Any]], port: str) -> pa.Table | None:
    return source.first_rows() if isinstance(source := behind[port], Source) else None


def _check_in_step(box: Box[Any], plan: Plan) -> None:
    """A keeper numbers its rows on from earlier runs, which upsets an order that goes by their numbers."""
    sources = {source for port, source in box.site.sources.items() if port not in box.order.loaded}
    if len(sources) < 2 or box.order.by not in ("row", "port"):
        return
    for keeper in sorted(it for it in sources if isinstance(plan.boxes[it], Keeper)):
        if box.order.by == "row":
            box.notes["in step"] = f"Rows take turns by number, and {keeper} numbers its own on from earlier runs."
        if sources & set(plan.boxes[keeper].site.sources.values()) and not getattr(box.params, "order", None):
            raise BoxError(f"it takes rows from both before and after {keeper}; wire all its inputs after that")


def _borrowed_routes(name: str, plan: Plan) -> dict[str, Route]:
    """A box that looks at the input of one before it is given the same past as that."""
    return {
        port: route
        for port in as_role(plan.boxes[name], ReadsUpstream).extra_inputs
        for other in sorted(plan.graph.upstream(name))
        for route in plan.routes.get(other, {}).values()
        if route.outputs[-1] == plan.wiring[name][port]
    }


def _completed(name: str, output: str, plan: Plan) -> Stream:
    """A box's output, with what the compiler knows of it filled in."""
    box = plan.boxes[name]
    if isinstance(box, Source):
        endless, live = box.endless, box.live
    else:
        inputs = box.site.inputs.values()
        endless, live = any(stream.endless for stream in inputs), any(stream.live for stream in inputs)
        box.streams[output] = timed_as(box.streams[output], inputs)
    spelt = name if output == box.outputs[0].name else f"{name}.{output}"
    sides = box.streams[output].sides.union(*(stream.sides for stream in box.site.inputs.values()))
    stream, given = box.streams[output], (it.keys for it in box.site.inputs.values())
    keys = stream.keys or next((it for it in given if it and set(it) <= set(stream.schema.names)), ())
    box.streams[output] = replace(stream, name=spelt, endless=endless, live=live, sides=sides, keys=keys)
    return box.streams[output]


def _wiring(name: str, flow: Flow, catalog: Catalog) -> dict[str, tuple[str, str]]:
    """The box and output behind each wired input port, in the order that the ports are declared."""
    spec = flow.boxes[name]
    ports = {port.name: port for port in catalog[spec.run].inputs}
    written = spec.wiring(catalog)
    for port, streams in written.items():
        if not ports:
            raise BoxError(f'{spec.run} takes no input; remove its "on"')
        if port not in ports:
            raise BoxError(f'{spec.run} has no input port "{port}"{suggest(port, ports)}')
        if len(streams) != 1 and not ports[port].many:
            raise BoxError(f'port "{port}" takes one stream, not {len(streams)}')
    return {
        f"{port} {number}" if ports[port].many else port: _output_meant(stream, name, flow, catalog)
        for port in ports
        for number, stream in enumerate(written.get(port, ()), 1)
    }


def _output_meant(stream: str, reader: str, flow: Flow, catalog: Catalog) -> tuple[str, str]:
    source, output = flow.resolve(stream, catalog)
    if source not in flow.boxes:
        raise BoxError(f'no box named "{source}"{suggest(source, (other for other in flow.boxes if other != reader))}')
    if upstream := catalog.get(flow.boxes[source].run):
        outputs = [port.name for port in upstream.outputs]
        if not outputs:
            raise BoxError(f"{source} has no output to read")
        if output not in outputs:
            raise BoxError(f'{source} has no output port "{output}"{suggest(output, outputs)}')
    return source, output


def _source_behind(name: str, plan: Plan) -> str:
    """The box whose positions a box's output carries: itself if it numbers them, or else that of one of its ports."""
    box = plan.boxes[name]
    sources, numbering = box.site.sources, as_role(box, NumbersRows)
    is_origin = numbering.renumbers or isinstance(box, Keeper) or not sources
    return name if is_origin else sources[numbering.numbering_port or list(sources)[-1]]


def _clashes(boxes: Mapping[str, Box[Any]]) -> Iterator[Problem]:
    yield from file_clashes(boxes)
    piped = [name for name, box in boxes.items() if STANDARD_INPUT in as_role(box, Connects).uses]
    yield from (Problem(name, f"{piped[0]} reads standard input already", "path") for name in piped[1:])
