"""Model types that are made of boxes.

To the analyst an instance is one box. The compiler puts the boxes of its type in its place, so they are scheduled, shed
and edited like any others, and give just what they would on the canvas.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import pydantic

from workbench.core.base.errors import BoxError, FlowError, Problem, suggest
from workbench.core.box.box import Box, Catalog, Port
from workbench.core.box.model_types import WITHIN, Placeholder, faulty_type
from workbench.core.box.params import SORT_FIELD, Params, describe
from workbench.core.flow.flow import MAX_BOXES, BoxSpec, Composite, Flow, Pin
from workbench.core.history.past import FIELD

MAX_INSTANCES = 100

End = tuple[str, str]
"""A box, and one of its ports or parameters."""


class Instance(Placeholder):
    """Declares the ports and parameters. One is constructed only if it could not be expanded, to say why."""

    composite: ClassVar[Composite]
    size: ClassVar[tuple[int, int]] = (0, 0)
    """The instances and the boxes in one, however deep, with itself."""


def model_type(name: str, composite: Composite, catalog: Catalog) -> type[Placeholder]:
    """`catalog` has the types that it is made of."""
    try:
        declared = {
            "inputs": tuple(_ports(composite, composite.inputs, "inputs", catalog)),
            "outputs": tuple(
                _ports(composite, {port: [it] for port, it in composite.outputs.items()}, "outputs", catalog)
            ),
            "params_model": pydantic.create_model("Settings", __base__=Params, **dict(_fields(composite, catalog))),
        }
        _check_boxes(composite, catalog)
    except BoxError as error:
        return faulty_type(name, str(error))
    help = composite.notes.strip() or f"A model type made of {', '.join(composite.boxes)}."
    instances, boxes = _size(composite.boxes, catalog)
    own = {"name": name, "composite": composite, "size": (instances + 1, boxes), "__doc__": help}
    return type(name, (Instance,), own | declared)


def _size(boxes: Mapping[str, BoxSpec], catalog: Catalog) -> tuple[int, int]:
    sizes = [kind.size if issubclass(kind := catalog.get(it.run, Box), Instance) else (0, 1) for it in boxes.values()]
    return sum(instances for instances, _ in sizes), sum(inner for _, inner in sizes)


def _kind_of(box: str, composite: Composite, catalog: Catalog) -> type[Box[Any]]:
    if box not in composite.boxes:
        raise BoxError(f'there is no box named "{box}"{suggest(box, composite.boxes)}')
    if (run := composite.boxes[box].run) not in catalog:
        raise BoxError(f'{box} is an unknown box, "{run}"{suggest(run, catalog)}')
    if fault := getattr(catalog[run], "fault", ""):
        raise BoxError(fault)
    return catalog[run]


def _port(spelt: str, composite: Composite, side: str, catalog: Catalog) -> tuple[str, Port]:
    box, _, name = spelt.partition(".")
    ports = {port.name: port for port in getattr(_kind_of(box, composite, catalog), side)}
    if (name := name or next(iter(ports), "")) not in ports:
        raise BoxError(f'{box} has no such port among its {side}: "{name}"{suggest(name, ports)}')
    return box, ports[name]


def _ports(composite: Composite, ends: Mapping[str, list[str]], side: str, catalog: Catalog) -> Iterator[Port]:
    for name, spellings in ends.items():
        if not name or "." in name or " " in name:
            raise BoxError(f'"{name}" cannot name a port')
        ports = [_port(spelt, composite, side, catalog)[1] for spelt in spellings]
        yield replace(ports[0], name=name, required=False, rare=False, many=all(port.many for port in ports))


def _fields(composite: Composite, catalog: Catalog) -> Iterator[tuple[str, Any]]:
    for name, spellings in composite.parameters.items():
        if not name.isidentifier() or name.startswith(("_", "model_")) or hasattr(Params, name) or name == FIELD:
            raise BoxError(f'"{name}" cannot name a parameter')
        for box, _, inner in (spelt.partition(".") for spelt in reversed(spellings)):
            if inner not in (known := _kind_of(box, composite, catalog).params_model.model_fields):
                raise BoxError(f'{box} has no parameter "{inner}"{suggest(inner, known)}')
        declared = copy.copy(known[inner])
        default = composite.boxes[box].using.get(inner, declared.default)
        hints = [replace(it, rare=False, settings_of="") if hasattr(it, "rare") else it for it in declared.metadata]
        (made := pydantic.Field(default, description=declared.description)).metadata += hints
        yield name, (declared.annotation, made)


def _check_boxes(composite: Composite, catalog: Catalog) -> None:
    """Paths belong to the instance, which is what is moved, relinked and packed."""
    for box, spec in composite.boxes.items():
        for name, parameter in describe(_kind_of(box, composite, catalog).params_model).items():
            if parameter.names_a_file(spec.using.get(name)):
                raise BoxError(f"{box} has a {name} of its own; make that a parameter, and set it on the instance")
        for stream in (stream for streams in spec.wiring(catalog).values() for stream in streams):
            _port(stream, composite, "outputs", catalog)


@dataclass
class Expansion:
    """A `flow` without instances, and what stands in it for the ports and parameters of those that there were."""

    flow: Flow
    owners: dict[str, str] = field(default_factory=dict)
    inputs: dict[End, list[End]] = field(default_factory=dict)
    outputs: dict[End, list[End]] = field(default_factory=dict)
    parameters: dict[End, list[End]] = field(default_factory=dict)

    def owner(self, box: str) -> str:
        return self.owners.get(box, box)

    def part(self, box: str) -> str:
        """A box's name within the instance that owns it."""
        return box.removeprefix(self.owner(box) + WITHIN)

    def blame(self, problem: Problem) -> Problem:
        if problem.box not in self.owners:
            return problem
        fields = (name for (_, name), ends in self.parameters.items() if (problem.box, problem.field) in ends)
        return Problem(self.owners[problem.box], f"in {self.part(problem.box)}, {problem.message}", next(fields, None))


def expand(flow: Flow, catalog: Catalog) -> Expansion:
    """An instance that is wired or set wrongly stays as it is, for the compiler to complain of."""
    expansion, (instances, boxes) = Expansion(flow), _size(flow.boxes, catalog)
    if instances > MAX_INSTANCES or (instances and boxes > MAX_BOXES):
        raise FlowError(f"a flow has at most {MAX_INSTANCES} instances, and {MAX_BOXES:,} boxes with the boxes in them")
    while ready := [name for name in expansion.flow.boxes if _can_expand(name, expansion.flow, catalog)]:
        for name in ready:
            _replace(name, expansion, catalog)
    return expansion


def _can_expand(name: str, flow: Flow, catalog: Catalog) -> bool:
    kind, spec = catalog.get(flow.boxes[name].run), flow.boxes[name]
    if kind is None or not issubclass(kind, Instance) or spec.unknown:
        return False
    wiring, ports = spec.wiring(catalog), {port.name for port in kind.inputs}
    read = {arrow.output for arrow in flow.arrows(catalog) if arrow.source == name}
    is_known = wiring.keys() <= ports and spec.using.keys() <= kind.params_model.model_fields.keys()
    return is_known and bool(wiring or not ports) and read <= kind.composite.outputs.keys()


def _replace(name: str, expansion: Expansion, catalog: Catalog) -> None:
    flow = expansion.flow
    kind, spec = catalog[flow.boxes[name].run], flow.boxes[name]
    assert issubclass(kind, Instance)
    composite, names = kind.composite, dict[str, str]()
    for box in composite.boxes:
        names[box] = flow.free_name(name + WITHIN + box)

    def end(spelt: str, side: str) -> End:
        box, port = _port(spelt, composite, side, catalog)
        return names[box], port.name

    inputs = {port: [end(it, "inputs") for it in ends] for port, ends in composite.inputs.items()}
    outputs = {port: [end(it, "outputs")] for port, it in composite.outputs.items()}
    parameters = {
        key: [(names[box], inner) for box, _, inner in (it.partition(".") for it in ends)]
        for key, ends in composite.parameters.items()
    } | {FIELD: list(dict.fromkeys((box, FIELD) for port in spec.wiring(catalog) for box, _ in inputs[port]))}
    sorters = [box for box, it in composite.boxes.items() if SORT_FIELD in catalog[it.run].params_model.model_fields]
    parameters.setdefault(SORT_FIELD, [(names[box], SORT_FIELD) for box in sorters])
    inner = {names[box]: it.after_renaming(names, catalog) for box, it in composite.boxes.items()}
    for port, streams in spec.wiring(catalog).items():
        for box, own in inputs[port]:
            wiring = inner[box].wiring(catalog)
            takes_many = any(it.many and it.name == own for it in catalog[inner[box].run].inputs)
            inner[box] = replace(
                inner[box], on=wiring | {own: [*(wiring.get(own, ()) if takes_many else ()), *streams]}
            )
    for key, value in spec.using.items():
        for box, own in parameters[key]:
            inner[box] = replace(inner[box], using={**inner[box].using, own: value})

    def led_inside(stream: str) -> str:
        source, output = flow.resolve(stream, catalog)
        return ".".join(outputs[output][0]) if source == name else stream

    boxes = {}
    for box, it in flow.boxes.items():
        for each, own_spec in (inner if box == name else {box: it}).items():
            wiring = {port: list(map(led_inside, streams)) for port, streams in own_spec.wiring(catalog).items()}
            boxes[each] = own_spec.rewired(wiring, catalog)
    pins = tuple(pin_without(pin, name, names) for pin in flow.pins)
    expansion.flow = _without_idle(replace(flow, boxes=boxes, pins=pins), set(inner), catalog)
    owner = expansion.owners.pop(name, name)
    expansion.owners |= {box: owner for box in inner if box in expansion.flow.boxes}
    for known, own_ends in zip(
        (expansion.inputs, expansion.outputs, expansion.parameters), (inputs, outputs, parameters), strict=True
    ):
        for outer, ends in known.items():
            known[outer] = [
                new for box, own in ends for new in (own_ends.get(own, []) if box == name else [(box, own)])
            ]
        known |= {(name, own): ends for own, ends in own_ends.items() if owner == name}


def pin_within(pin: Pin, instance: str, parts: Mapping[str, str]) -> Pin:
    """A pin once some boxes have become the `parts` of an instance, whose views are titled "part: view"."""
    return pin._replace(box=instance, view=f"{parts[pin.box]}: {pin.view}") if pin.box in parts else pin


def pin_without(pin: Pin, instance: str, boxes: Mapping[str, str]) -> Pin:
    """A pin once the parts of an instance have become `boxes`."""
    if pin.box != instance:
        return pin
    for part, box in boxes.items():
        for start in (f"{part}: ", part + WITHIN):
            if pin.view.startswith(start):
                return pin._replace(box=box, view=pin.view.removeprefix(start))
    return pin._replace(box=list(boxes.values())[-1]) if boxes else pin


def _without_idle(flow: Flow, inner: set[str], catalog: Catalog) -> Flow:
    """Tasks that the instance is not given rows for, unless something outside it reads them, or they are all."""
    graph, kept = flow.graph(catalog), flow
    for name in (name for name in graph.in_order() if name in inner and graph.downstream(name) <= inner):
        wiring = kept.boxes[name].wiring(catalog)
        if any(port.required and not wiring.get(port.name) for port in catalog[flow.boxes[name].run].inputs):
            kept = kept.without_box(name, catalog)
    return kept if inner & kept.boxes.keys() else flow
