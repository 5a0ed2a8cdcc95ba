"""From boxes to an instance of a model type that is made of them, and back. None of it needs Qt."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.catalog import CATALOG, catalog_of
from workbench.core.base.errors import FlowError
from workbench.core.box.params import describe
from workbench.core.flow.composites import pin_within, pin_without
from workbench.core.flow.flow import Arrow, BoxSpec, Composite, Flow
from workbench.core.history.past import FIELD
from workbench.layout.places import NEAR_X, laid_out

SIDES = ("inputs", "outputs", "parameters")


class InterfaceItem(NamedTuple):
    """A port or parameter of a box, which the model type could have under a `name`. It must if it `is_needed`."""

    side: str
    box: str
    own: str
    name: str
    is_chosen: bool
    is_needed: bool
    is_named: bool = False
    """Whether the type that was opened gave it its name."""


class OpenedInstance(NamedTuple):
    """An `instance` of a type, which now stands on the canvas as boxes. `names` has each one's name within the type."""

    instance: str
    spec: BoxSpec
    names: Mapping[str, str]
    read: Collection[str]
    """The outputs that were wired."""
    moved: Mapping[tuple[float, float], tuple[float, float]]
    """For each place to which a box was moved to make way, the place where it stood."""


def interface_items(flow: Flow, boxes: Collection[str], opened: OpenedInstance | None = None) -> list[InterfaceItem]:
    """The ports and parameters that a type made of these boxes could have. Raises FlowError if none can be made."""
    catalog = catalog_of(flow)
    graph = flow.graph(catalog)
    for box in boxes:
        if flow.boxes[box].run not in catalog:
            raise FlowError(f"{box} is an unknown box")
    after, before = (set[str]().union(*map(reach, boxes)) for reach in (graph.downstream, graph.upstream))
    if between := (after & before) - set(boxes):
        raise FlowError(f"{min(between)} lies between them, so it must be selected too")
    found = [it for box in graph.in_order() if box in boxes for it in _interface_items_of(box, flow, boxes)]
    found.sort(key=lambda it: (SIDES.index(it.side), not it.is_needed and it.side != "parameters"))
    return list(_named(found if opened is None else _as_before(found, flow, opened), flow))


def _interface_items_of(box: str, flow: Flow, boxes: Collection[str]) -> Iterator[InterfaceItem]:
    catalog, spec = catalog_of(flow), flow.boxes[box]
    kind, arrows = catalog[spec.run], list(flow.arrows(catalog))
    for port in kind.inputs:
        sources = {arrow.source for arrow in arrows if (arrow.target, arrow.input) == (box, port.name)}
        is_needed = bool(sources - set(boxes))
        if is_needed or port.many or not sources:
            yield InterfaceItem(
                "inputs", box, port.name, port.name, is_needed or (port.required and not sources), is_needed
            )
    is_last = not any(arrow.source == box for arrow in arrows)
    for port in kind.outputs:
        is_needed = any(arrow[:2] == (box, port.name) and arrow.target not in boxes for arrow in arrows)
        yield InterfaceItem(
            "outputs", box, port.name, port.name, is_needed or (is_last and port is kind.outputs[0]), is_needed
        )
    for name, parameter in describe(kind.params_model).items():
        is_needed = (parameter.is_file and parameter.required) or parameter.names_a_file(spec.using.get(name))
        if name != FIELD:
            yield InterfaceItem("parameters", box, name, name, is_needed or name in spec.using, is_needed)


def _as_before(found: list[InterfaceItem], flow: Flow, opened: OpenedInstance) -> Iterator[InterfaceItem]:
    """The items as the opened type had them. An end may have many names.

    The type's own items come first, in their order, since the first port is the usual one.
    """
    composite, now = _composite(flow, opened.spec.run), {then: name for name, then in opened.names.items()}
    catalog, known, boxes = catalog_of(flow), {it[:3]: it for it in found}, {it.box for it in found}
    former = []
    for side in SIDES:
        for name, ends in getattr(composite, side).items():
            for box, _, own in (end.partition(".") for end in ([ends] if isinstance(ends, str) else ends)):
                if now.get(box) in boxes:
                    own = own or getattr(catalog[composite.boxes[box].run], side)[0].name
                    former.append(InterfaceItem(side, now[box], own, name, True, False, is_named=True))
    used = {"inputs": opened.spec.wiring(catalog), "outputs": opened.read, "parameters": opened.spec.using}
    for it in former:
        first = min(
            (other for other in former if other[:3] == it[:3]), key=lambda other: other.name not in used[it.side]
        )
        yield it._replace(is_needed=it[:3] in known and known[it[:3]].is_needed and it is first)
    taken = {it[:3] for it in former}
    yield from (it._replace(is_chosen=it.is_needed) for it in found if it[:3] not in taken)


def _named(found: Iterable[InterfaceItem], flow: Flow) -> Iterator[InterfaceItem]:
    """Name the items. Each keeps its name unless another needs it. Inputs that read the same streams share one."""
    catalog, found = catalog_of(flow), list(found)
    times = Counter((it.side, it.name) for it in found if it.is_chosen)
    reading: dict[tuple[str, ...], str] = {}
    for it in found:
        is_shared = times[it.side, it.name] > it.is_chosen and not it.is_named
        name = "".join(c if c.isalnum() else "_" for c in f"{it.box}_{it.own}") if is_shared else it.name
        if it.side == "inputs" and it.is_needed and not it.is_named:
            name = reading.setdefault(tuple(flow.boxes[it.box].wiring(catalog)[it.own]), name)
        yield it._replace(name=name)


def grouped(
    flow: Flow,
    boxes: Collection[str],
    name: str,
    notes: str,
    chosen: Iterable[InterfaceItem],
    opened: OpenedInstance | None = None,
) -> tuple[Flow, str]:
    """The flow with one instance in place of the boxes, and the instance's name.

    The type that was `opened` may be replaced. Raises FlowError.
    """
    former = _composite(flow, name) if opened and name == opened.spec.run else None
    if not name.strip() or not name.isprintable() or "." in name:
        raise FlowError("a model type needs a name, without dots")
    if former is None and name.casefold() in {it.casefold() for it in (*CATALOG, *flow.model_types)}:
        raise FlowError(f"there is already a box or model type called {name}")
    catalog, ends = catalog_of(flow), {side: dict[str, list[InterfaceItem]]() for side in SIDES}
    for item in chosen:
        ends[item.side].setdefault(item.name, []).append(item)
    for port in ends["outputs"]:
        if len(ends["outputs"][port]) > 1:
            raise FlowError(f"two outputs are called {port}")
    inner, using = _cut_loose(flow, boxes, ends["parameters"], opened if former else None)
    composite = _as_type(inner, ends, notes, opened.names if opened else {})
    outer = replace(flow, boxes={box: it for box, it in flow.boxes.items() if box not in boxes})
    instance = outer.free_name(opened.instance if opened else name.lower())
    outer = replace(outer, model_types={**flow.model_types, name: composite})
    if fault := getattr(catalog_of(outer)[name], "fault", ""):
        raise FlowError(fault)
    wiring = {port: _streams(port, own, flow, boxes) for port, own in ends["inputs"].items()}
    spec = BoxSpec(name, using=using).rewired(wiring, catalog_of(outer))
    ports = {(own[0].box, own[0].own): port for port, own in ends["outputs"].items() if own[0].is_needed}

    def led_outside(stream: str) -> str:
        port = ports.get(flow.resolve(stream, catalog))
        return stream if port is None else instance if port == next(iter(ends["outputs"])) else f"{instance}.{port}"

    first, made = next(box for box in flow.boxes if box in boxes), {}
    for box, it in flow.boxes.items():
        if box == first:
            made[instance] = spec
        elif box not in boxes:
            made[box] = it.rewired(
                {port: list(map(led_outside, own)) for port, own in it.wiring(catalog).items()}, catalog
            )
    canvas = {box: opened.moved.get(at, at) if opened else at for box, at in flow.canvas.items() if box not in boxes}
    canvas[instance] = min(flow.canvas[box] for box in boxes)
    parts = dict(zip(inner.boxes, composite.boxes, strict=True))
    pins = tuple(pin_within(pin, instance, parts) for pin in flow.pins)
    return replace(outer, boxes=made, canvas=canvas, pins=pins), instance


def _cut_loose(
    flow: Flow, boxes: Collection[str], parameters: Mapping[str, list[InterfaceItem]], opened: OpenedInstance | None
) -> tuple[Flow, dict[str, Any]]:
    """The boxes alone, and what stays the instance's own: its files, and what it had set before it was opened."""
    catalog, using = catalog_of(flow), dict[str, Any]()
    inner = flow
    for arrow in flow.arrows(catalog):
        inner = inner.without_arrow(arrow, catalog) if arrow.target in boxes and arrow.source not in boxes else inner
    inner = replace(inner, boxes={box: it for box, it in inner.boxes.items() if box in boxes})
    former = _composite(flow, opened.spec.run).boxes if opened else {}
    for name, own in parameters.items():
        values = [flow.boxes[it.box].using[it.own] for it in own if it.own in flow.boxes[it.box].using]
        if any(value != values[0] for value in values):
            raise FlowError(f"the parameters that are called {name} have different values")
        if any(it.is_needed for it in own) or (opened and name in opened.spec.using):
            if values:
                using[name] = values[0]
            for it in own:
                usual = former.get(opened.names.get(it.box, "") if opened else "", BoxSpec("")).using
                inner = (
                    inner.with_param(it.box, it.own, usual[it.own])
                    if it.own in usual
                    else inner.without_param(it.box, it.own)
                )
    return inner, using | {key: it for key, it in (opened.spec.using if opened else {}).items() if key == FIELD}


def _as_type(
    inner: Flow, ends: Mapping[str, Mapping[str, list[InterfaceItem]]], notes: str, former: Mapping[str, str]
) -> Composite:
    """The model type of a flow's boxes, which get back their `former` names."""
    names, catalog = {box: former.get(box, box) for box in inner.boxes}, catalog_of(inner)
    if len({name.casefold() for name in names.values()}) < len(names):
        names = {box: box for box in names}
    inputs, outputs, parameters = (
        {name: [f"{names[it.box]}.{it.own}" for it in own] for name, own in ends[side].items()} for side in SIDES
    )
    left, top = min(inner.canvas[box] for box in names)
    return Composite(
        {names[box]: spec.after_renaming(names, catalog) for box, spec in inner.boxes.items()},
        inputs,
        {name: end for name, (end,) in outputs.items()},
        parameters,
        {names[box]: (inner.canvas[box][0] - left, inner.canvas[box][1] - top) for box in names},
        notes,
    )


def _streams(port: str, own: list[InterfaceItem], flow: Flow, boxes: Collection[str]) -> list[str]:
    """The streams from outside that an input of the instance is to read."""
    wired = (flow.boxes[it.box].wiring(catalog_of(flow)).get(it.own, ()) if it.is_needed else () for it in own)
    streams, *others = ([stream for stream in each if stream.partition(".")[0] not in boxes] for each in wired)
    if any(other != streams for other in others):
        raise FlowError(f"the inputs that are called {port} read different streams")
    return streams


def _composite(flow: Flow, name: str) -> Composite:
    found = flow.model_types[name]
    assert isinstance(found, Composite)
    return found


def ungrouped(flow: Flow, instance: str) -> tuple[Flow, OpenedInstance]:
    """The flow with the boxes of an instance's type in its place, set and wired as they would run."""
    catalog, spec = catalog_of(flow), flow.boxes[instance]
    composite, made, names = _composite(flow, spec.run), flow, dict[str, str]()
    for box, it in composite.boxes.items():
        names[box] = made.free_name(box)
        made = made.with_box(names[box], it)
    for box, it in composite.boxes.items():
        made = made.with_box(names[box], it.after_renaming(names, catalog))

    def inside(end: str) -> str:
        box, dot, own = end.partition(".")
        return names[box] + dot + own

    for key, value in spec.using.items():
        for box, _, own in (inside(end).partition(".") for end in composite.parameters.get(key, ())):
            made = made.with_param(box, own, value)
    for arrow in flow.arrows(catalog):
        for box, _, own in (
            inside(end).partition(".") for end in composite.inputs.get(arrow.input, ()) if arrow.target == instance
        ):
            made = made.with_arrow(Arrow(*arrow[:2], box, own or catalog[made.boxes[box].run].inputs[0].name), catalog)
        if arrow.source == instance and arrow.output in composite.outputs:
            source = made.resolve(inside(composite.outputs[arrow.output]), catalog)
            wiring = (reader := made.boxes[arrow.target]).wiring(catalog)
            stream = source[0] if made.resolve(source[0], catalog) == source else ".".join(source)
            wiring[arrow.input] = [
                stream if flow.resolve(it, catalog) == arrow[:2] else it for it in wiring[arrow.input]
            ]
            made = made.with_box(arrow.target, reader.rewired(wiring, catalog))
    places = laid_out(replace(flow, boxes=composite.boxes, canvas=composite.canvas)).canvas
    made = _with_boxes_at(made, instance, {names[box]: places[box] for box in names})
    read = {arrow.output for arrow in flow.arrows(catalog) if arrow.source == instance}
    moved = {made.canvas[box]: at for box, at in flow.canvas.items()}
    made = replace(made, pins=tuple(pin_without(pin, instance, names) for pin in flow.pins))
    return made.without_box(instance, catalog), OpenedInstance(
        instance, spec, {name: box for box, name in names.items()}, read, moved
    )


def _with_boxes_at(flow: Flow, instance: str, places: Mapping[str, tuple[float, float]]) -> Flow:
    """The flow with new boxes placed from where the instance is. Boxes right of, above or below it make way."""
    (x, y), (left, top) = flow.canvas[instance], min(places.values())
    wide = max(at[0] for at in places.values()) - left
    up, down = (pick(at[1] for at in places.values()) - top for pick in (min, max))
    aside = {
        box: (at[0] + wide, at[1]) if at[0] >= x + NEAR_X else (at[0], at[1] + (down if at[1] > y else up))
        for box, at in flow.canvas.items()
        if at[0] > x - NEAR_X
    }
    return flow.with_positions(aside | {box: (x + at[0] - left, y + at[1] - top) for box, at in places.items()})
