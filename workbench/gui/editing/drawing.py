"""Edits that change several things in a flow at once. Each returns a new flow, and none needs Qt."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from workbench.catalog import catalog_of
from workbench.core.base.errors import FlowError
from workbench.core.base.graph import Graph
from workbench.core.box.carry import ALL, carries
from workbench.core.flow import flow_file
from workbench.core.flow.compiler import refusal
from workbench.core.flow.flow import MAX_BOXES, MAX_PINS, Arrow, BoxSpec, Flow, Terms, rounded
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.timeline import time_column
from workbench.layout.cards import COLUMN, Point
from workbench.layout.places import NEAR_X, NEAR_Y, ROW, laid_out

_FOR_SERIES = ("chart", "incidents", "changes", "forecast")

Outputs = Mapping[str, Mapping[str, Stream]]
"""The streams of each box that has been checked, by port."""

_TO_RULES = ("baskets", "itemsets", "rules")


class ArrowEnd(NamedTuple):
    """A port, as one end of an arrow yet to be drawn."""

    box: str
    port: str
    is_output: bool

    def arrow_to(self, box: str, port: str) -> Arrow:
        return Arrow(self.box, self.port, box, port) if self.is_output else Arrow(box, port, self.box, self.port)


def why_not(arrow: Arrow, flow: Flow, graph: Graph, outputs: Outputs) -> str | None:
    stream = outputs.get(arrow.source, {}).get(arrow.output)
    return refusal(arrow, flow, catalog_of(flow), graph, stream.kind if stream else None)


def arrows_that_fit(
    end: ArrowEnd, boxes: Iterable[str], flow: Flow, outputs: Outputs, *, is_any: bool = False
) -> Iterator[Arrow]:
    """The arrows that could join `end` to these boxes. Rare ports count only if `is_any` is set."""
    catalog = catalog_of(flow)
    graph = flow.graph(catalog)
    for box in boxes:
        declared = catalog.get(flow.boxes[box].run)
        ports = (declared.inputs if end.is_output else declared.outputs) if declared else ()
        arrows = (end.arrow_to(box, port.name) for port in ports if is_any or not port.rare)
        yield from (arrow for arrow in arrows if not why_not(arrow, flow, graph, outputs))


def kinds_that_fit(end: ArrowEnd, flow: Flow, outputs: Outputs) -> list[str]:
    """The kinds of box that could be added at the other end. Nobody adds a source for its rejected rows.

    Those made for just this kind of stream come first, and then those for a series if the rows have times.
    """
    name = flow.free_name("new")
    pair, catalog = replace(flow, boxes={end.box: replace(flow.boxes[end.box], on=None)}), catalog_of(flow)
    firsts = {
        run: next(arrows_that_fit(end, [name], pair.with_box(name, BoxSpec(run)), outputs), None) for run in catalog
    }
    fitting = [
        run
        for run, arrow in firsts.items()
        if arrow and (end.is_output or arrow.output == catalog[run].outputs[0].name)
    ]
    stream = outputs.get(end.box, {}).get(end.port) if end.is_output else None
    if stream is not None and time_column(stream):
        fitting.sort(key=lambda run: run not in _FOR_SERIES)
    return sorted(fitting, key=lambda run: end.is_output and Kind.ROWS in (catalog[run].inputs[0].kinds or Kind))


def detours(end: ArrowEnd, flow: Flow, outputs: Outputs) -> dict[str, tuple[str, ...]]:
    """The pattern boxes that do not fit after `end`, each with the boxes that would lead up to it."""
    catalog, fitting = catalog_of(flow), kinds_that_fit(end, flow, outputs)
    ways: dict[str, tuple[str, ...]] = dict.fromkeys(fitting, ())
    way: tuple[str, ...] = ()
    if not end.is_output:
        return {}
    for step in _TO_RULES:
        if step in fitting:
            flow, way = with_new_box(flow, BoxSpec(step), (0, 0), end, outputs), (*way, step)
            fitting = kinds_that_fit(end := last_output(flow), flow, outputs)
            ways |= {run: way for run in fitting if run not in ways and catalog[run].family == "Patterns"}
    return {run: way for run, way in ways.items() if way}


def with_new_chain(flow: Flow, runs: Iterable[str], at: Point | None, end: ArrowEnd, outputs: Outputs) -> Flow:
    """The flow with a chain of new boxes. Each reads the one before it, and the first reads `end`."""
    for run in runs:
        flow = with_new_box(flow, BoxSpec(run), at, end, outputs)
        at, end = None, last_output(flow)
    return flow


def last_output(flow: Flow) -> ArrowEnd:
    name, spec = list(flow.boxes.items())[-1]
    return ArrowEnd(name, catalog_of(flow)[spec.run].outputs[0].name, True)


def with_new_box(
    flow: Flow, spec: BoxSpec, at: Point | None, end: ArrowEnd | None, outputs: Outputs, name: str = ""
) -> Flow:
    """The flow with a new last box, which is wired to `end` if it fits, and laid out if it has no place."""
    name, declared = flow.free_name(name or spec.run), catalog_of(flow).get(spec.run)
    if declared and carries(declared.params_model):
        spec = replace(spec, using={"carry": ALL, **spec.using})
    flow = flow.with_box(name, spec)
    if end is not None and (arrow := next(arrows_that_fit(end, [name], flow, outputs), None)):
        flow = flow.with_arrow(arrow, catalog_of(flow))
    return laid_out(flow) if at is None else flow.with_positions({name: at})


def spliced(flow: Flow, box: str, arrow: Arrow, outputs: Outputs) -> Flow | None:
    """The flow with a box put into an arrow, or None if the box is wired already or does not fit there."""
    catalog = catalog_of(flow)
    declared = catalog.get(flow.boxes[box].run)
    if not declared or not declared.outputs or any(box in (each.source, each.target) for each in flow.arrows(catalog)):
        return None
    before = next(arrows_that_fit(ArrowEnd(arrow.source, arrow.output, True), [box], flow, outputs), None)
    after = Arrow(box, declared.outputs[0].name, arrow.target, arrow.input)
    if before is None or why_not(after, flow, flow.graph(catalog), {}):
        return None
    target = flow.boxes[arrow.target]
    wiring = target.wiring(catalog)
    wiring[arrow.input] = [box if flow.resolve(each, catalog) == arrow[:2] else each for each in wiring[arrow.input]]
    return flow.with_box(arrow.target, target.rewired(wiring, catalog)).with_arrow(before, catalog)


def with_room_for(flow: Flow, box: str) -> Flow:
    """The flow with a box moved clear of what it reads, and the boxes after it moved right as far as is needed."""
    graph, (x, y) = flow.graph(catalog_of(flow)), flow.canvas[box]
    x = max([x, *(flow.canvas[writer][0] + COLUMN for writer in graph.writers(box))])
    shift = max([0, *(x + COLUMN - flow.canvas[reader][0] for reader in graph.readers(box))])
    after = {name: (flow.canvas[name][0] + shift, flow.canvas[name][1]) for name in graph.downstream(box) if shift}
    return flow.with_positions(after | {box: (x, y)})


def wired_boxes(flow: Flow) -> set[str]:
    return {name for arrow in flow.arrows(catalog_of(flow)) for name in (arrow.source, arrow.target)}


def without_strays(flow: Flow) -> Flow:
    """The flow without boxes that need an input and have no arrow at all, which need not hold up the rest."""
    wired, catalog = wired_boxes(flow), catalog_of(flow)
    kept = {
        name: spec
        for name, spec in flow.boxes.items()
        if name in wired or spec.run not in catalog or not catalog[spec.run].inputs
    }
    return replace(flow, boxes=kept or flow.boxes)


def part_of(flow: Flow, boxes: Collection[str], notes: Collection[int]) -> Flow:
    """A flow of these boxes and notes, with the definitions that they use. The boxes still name what they read."""
    part = replace(
        flow,
        boxes={name: spec for name, spec in flow.boxes.items() if name in boxes},
        canvas={name: at for name, at in flow.canvas.items() if name in boxes},
        canvas_notes=tuple(flow.canvas_notes[index] for index in notes),
        pins=(),
    )
    return without_unused_definitions(replace(part, name="", terms=Terms(), notes="", unknown={}))


def without_unused_definitions(flow: Flow) -> Flow:
    """The flow without unused model types and aggregates. An aggregate is used if a used text has its name."""
    definitions, used = {**flow.aggregates, **flow.model_types}, set[str]()
    waiting: list[BoxSpec | str] = list(flow.boxes.values())
    while waiting:
        if isinstance(it := waiting.pop(), str):
            found = {name for name in flow.aggregates if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", it)}
        else:
            found = {it.run} & flow.model_types.keys()
            waiting += [value for value in it.using.values() if isinstance(value, str)]
        for definition in map(definitions.__getitem__, found - used):
            waiting += [definition] if isinstance(definition, str) else definition.boxes.values()
        used |= found
    return replace(
        flow,
        aggregates={name: it for name, it in flow.aggregates.items() if name in used},
        model_types={name: it for name, it in flow.model_types.items() if name in used},
    )


def detached(part: Flow) -> Flow:
    """A part of a flow with only the arrows between its own boxes, and paths that find their files from any folder."""
    for arrow in list(part.arrows(catalog := catalog_of(part))):
        part = part if arrow.source in part.boxes else part.without_arrow(arrow, catalog)
    return part.moved_to(Path(part.folder.absolute().anchor), catalog_of(part), outputs_follow=True)


def parsed(text: str, folder: Path) -> Flow:
    """The flow in a text from the clipboard. Raises FlowError."""
    if len(text) > flow_file.MAX_BYTES:
        raise FlowError("it is too long to be a flow")
    try:
        return flow_file.from_json(json.loads(text), folder)
    except (ValueError, RecursionError):
        raise FlowError("it is not a flow") from None


def pasted(flow: Flow, part: Flow) -> Flow:
    return joined(flow, laid_out(part.moved_to(flow.folder, catalog_of(part), outputs_follow=True)))


def tidied(flow: Flow) -> Flow:
    return laid_out(replace(flow, canvas={}))


def _drop_to_clear(places: list[Point], taken: set[Point]) -> float:
    """How far down new boxes and notes must move so that they cover none that are there."""
    if not any(abs(x - at) < NEAR_X and abs(y - up) < NEAR_Y for x, y in places for at, up in taken):
        return 0
    left, right = min(x for x, _ in places) - NEAR_X, max(x for x, _ in places) + NEAR_X
    return max(y for x, y in taken if left < x < right) + ROW - min(y for _, y in places)


def joined(flow: Flow, part: Flow) -> Flow:
    """The flow with a part's boxes, notes and pins added last, renamed and moved where they clash. Raises FlowError."""
    if max(len(flow.boxes) + len(part.boxes), len(flow.canvas_notes) + len(part.canvas_notes)) > MAX_BOXES:
        raise FlowError(f"a flow has at most {MAX_BOXES:,} boxes, and as many notes")
    for kind, own, new in (
        ("aggregate", flow.aggregates, part.aggregates),
        ("model type", flow.model_types, part.model_types),
    ):
        for name in new:
            if name in own and own[name] != new[name]:
                raise FlowError(f"this flow has another {kind} called {name}")
    flow = replace(
        flow, aggregates={**flow.aggregates, **part.aggregates}, model_types={**flow.model_types, **part.model_types}
    )
    names: dict[str, str] = {}
    for name, spec in part.boxes.items():
        names[name] = flow.free_name(name)
        flow = flow.with_box(names[name], spec)
    for name, spec in part.boxes.items():
        flow = flow.with_box(names[name], spec.after_renaming(names, catalog_of(flow)))
    taken = {*flow.canvas.values(), *(note.at for note in flow.canvas_notes)}
    places = [*(part.canvas[name] for name in part.boxes), *(note.at for note in part.canvas_notes)]
    drop = _drop_to_clear(places, taken)
    places = [(x, y + drop) for x, y in places]
    notes = (n._replace(at=rounded(at)) for n, at in zip(part.canvas_notes, places[len(names) :], strict=True))
    flow = flow.with_positions(dict(zip(names.values(), places, strict=False)))
    pins = (*flow.pins, *(pin._replace(box=names.get(pin.box, pin.box)) for pin in part.pins))
    return replace(flow, canvas_notes=(*flow.canvas_notes, *notes), pins=tuple(dict.fromkeys(pins))[:MAX_PINS])
