"""From a flow to a checked graph of boxes. Reads no more than the start of a file, and changes nothing."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import networkx as nx

from workbench.core.batch import Kind, Stream
from workbench.core.box import Box, Catalog, Port, Site, Source
from workbench.core.errors import BoxError, FlowError, Problem, explain, suggest
from workbench.core.flow import Arrow, Flow
from workbench.core.flow_file import BOX_KEYS, FLOW_KEYS
from workbench.core.params import validate


@dataclass
class Plan:
    """A compiled flow, good for one run.

    `boxes` holds those that could be built, in topological order. Each edge of `graph` has an `arrow`, and is `drawn`
    unless a box asked for it itself. `inputs` has the streams that reach each box, even one that could not be built.
    """

    graph: nx.MultiDiGraph = field(default_factory=nx.MultiDiGraph)
    boxes: dict[str, Box[Any]] = field(default_factory=dict)
    inputs: dict[str, dict[str, Stream]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def checked(self) -> "Plan":
        if self.problems:
            raise FlowError(*self.problems)
        return self


def compile_flow(flow: Flow, catalog: Catalog) -> Plan:
    """Build every box that can be built. A box has at most one problem, and none for a fault upstream of it."""
    plan = Plan()
    plan.problems += [Problem(None, f'unknown key "{key}"{suggest(key, FLOW_KEYS)}') for key in flow.unknown]
    if not flow.boxes:
        plan.problems.append(Problem(None, "the flow has no boxes"))
    plan.graph.add_nodes_from(flow.boxes)
    for arrow in flow.arrows(catalog):
        if arrow.source in flow.boxes:
            plan.graph.add_edge(arrow.source, arrow.target, arrow=arrow, drawn=True)
    in_cycles = _report_cycles(plan)
    place = {name: index for index, name in enumerate(flow.boxes)}
    acyclic = plan.graph.subgraph(flow.boxes.keys() - in_cycles)
    for name in list(nx.lexicographical_topological_sort(acyclic, key=place.get)):
        try:
            _build(name, flow, catalog, plan)
        except Exception as error:
            plan.problems.append(Problem(name, explain(error), getattr(error, "field", None)))
    _report_file_clashes(plan)
    return plan


def refusal(arrow: Arrow, flow: Flow, catalog: Catalog, kind: Kind | None = None) -> str | None:
    """Why this arrow cannot be drawn, or None. `kind` is that of its stream, where it is known."""
    graph = nx.DiGraph([(other.source, other.target) for other in flow.arrows(catalog)])
    graph.add_nodes_from((arrow.source, arrow.target))
    if nx.has_path(graph, arrow.target, arrow.source):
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
    for group in nx.strongly_connected_components(plan.graph):
        start = min(group)
        if len(group) > 1 or plan.graph.has_edge(start, start):
            path = [edge[0] for edge in nx.find_cycle(plan.graph.subgraph(group), start)]
            message = f"is in a cycle ({' → '.join([*path, path[0]])}); remove one of its arrows"
            plan.problems += [Problem(name, message) for name in path]
            caught |= group
    return caught


def _build(name: str, flow: Flow, catalog: Catalog, plan: Plan) -> None:
    spec = flow.boxes[name]
    if spec.run not in catalog:
        raise BoxError(f'unknown box "{spec.run}"{suggest(spec.run, catalog)}')
    for key in spec.unknown:
        raise BoxError(f'unknown key "{key}"{suggest(key, BOX_KEYS)}')
    box_type = catalog[spec.run]
    wiring = _wiring(name, flow, catalog)
    inputs = plan.inputs[name] = {
        port: plan.boxes[source].streams[output] for port, (source, output) in wiring.items() if source in plan.boxes
    }
    for port in box_type.inputs:
        if port.required and port.name not in wiring:
            raise BoxError(f'nothing is wired to its port "{port.name}"')
        if port.name in inputs and (misfit := _misfit(port, (inputs[port.name].kind,), inputs[port.name].name)):
            raise BoxError(misfit)
    params = validate(box_type.params_model, spec.using)
    if len(inputs) < len(wiring):
        return
    wired = frozenset(arrow.output for _, _, arrow in plan.graph.out_edges(name, data="arrow"))
    sources = {port: _source_behind(source, plan) for port, (source, _) in wiring.items()}
    box = box_type(params, Site(name, flow.folder, catalog, inputs, sources, wired))
    endless = box.endless if isinstance(box, Source) else any(stream.endless for stream in inputs.values())
    for index, port in enumerate(box_type.outputs):
        spelt = f"{name}.{port.name}" if index else name
        box.streams[port.name] = replace(box.streams[port.name], name=spelt, endless=endless)
    for extra, stream in box.extra_inputs.items():
        arrow = Arrow(*flow.resolve(stream, catalog), name, extra)
        plan.graph.add_edge(arrow.source, name, arrow=arrow, drawn=False)
    plan.boxes[name] = box


def _wiring(name: str, flow: Flow, catalog: Catalog) -> dict[str, tuple[str, str]]:
    """The box and output behind each wired input port, in the order that the ports are declared."""
    spec = flow.boxes[name]
    ports = [port.name for port in catalog[spec.run].inputs]
    wiring = {}
    for port, streams in spec.wiring(catalog).items():
        if not ports:
            raise BoxError(f'{spec.run} takes no input; remove its "on"')
        if port not in ports:
            raise BoxError(f'{spec.run} has no input port "{port}"{suggest(port, ports)}')
        if len(streams) != 1:
            raise BoxError(f'port "{port}" takes one stream, not {len(streams)}')
        source, output = wiring[port] = flow.resolve(streams[0], catalog)
        if source not in flow.boxes:
            raise BoxError(
                f'no box named "{source}"{suggest(source, (other for other in flow.boxes if other != name))}'
            )
        if upstream := catalog.get(flow.boxes[source].run):
            outputs = [port.name for port in upstream.outputs]
            if not outputs:
                raise BoxError(f"{source} has no output to read")
            if output not in outputs:
                raise BoxError(f'{source} has no output port "{output}"{suggest(output, outputs)}')
    return {port: wiring[port] for port in ports if port in wiring}


def _source_behind(name: str, plan: Plan) -> str:
    """The source whose positions a box's output carries: that of its last wired port."""
    return next(reversed(list(plan.boxes[name].site.sources.values())), name)


def _report_file_clashes(plan: Plan) -> None:
    used: dict[Path, str] = {
        path.resolve(): f"{name} reads it" for name, box in plan.boxes.items() for path in box.reads
    }
    for name, box in plan.boxes.items():
        for path in box.writes:
            if use := used.get(path.resolve()):
                plan.problems.append(Problem(name, f"cannot write {path}, because {use}", "path"))
            used[path.resolve()] = f"{name} writes it too"
