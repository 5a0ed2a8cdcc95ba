"""A flow as plain, immutable data. Each edit returns a new flow. It may be wrong: the compiler says how."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core.base.addresses import file_in
from workbench.core.base.errors import FlowError
from workbench.core.base.graph import Graph
from workbench.core.box.box import Catalog, Servers
from workbench.core.box.params import Parameter, describe

MAX_BOXES = 2_000
MAX_PINS = 50
MAX_K = 1000
MAX_RESPONSE_MS = 3_600_000
MAX_COORDINATE = 1_000_000


class Policy(StrEnum):
    """Whether boxes borrow from one pool of k tickets, or each from a quota of its own."""

    POOL = "pool"
    QUOTAS = "quotas"


class Terms(NamedTuple):
    """How a run is steered. With `respond_within_ms`, the engine chooses k.

    `memory` is the queue budget in bytes, if not the usual one.
    """

    k: int = 0
    policy: Policy = Policy.POOL
    respond_within_ms: int | None = None
    memory: int | None = None
    shed: bool = False


@dataclass(frozen=True)
class BoxSpec:
    """One statement of a flow, as the file has it. `unknown` keeps keys that this version does not know."""

    run: str
    on: str | list[str] | Mapping[str, str | list[str]] | None = None
    using: Mapping[str, Any] = field(default_factory=dict)
    unknown: Mapping[str, Any] = field(default_factory=dict)

    def wiring(self, catalog: Catalog) -> dict[str, list[str]]:
        """The streams on each input port. A bare `on` means the first port, called "" if there is none."""
        if self.on is None:
            return {}
        ports = catalog[self.run].inputs if self.run in catalog else ()
        on = self.on if isinstance(self.on, Mapping) else {ports[0].name if ports else "": self.on}
        return {port: [streams] if isinstance(streams, str) else list(streams) for port, streams in on.items()}

    def rewired(self, wiring: Mapping[str, list[str]], catalog: Catalog) -> "BoxSpec":
        """This box with other inputs, spelt the shortest way that is clear."""
        if wiring == self.wiring(catalog):
            return self
        on = {port: streams[0] if len(streams) == 1 else streams for port, streams in wiring.items() if streams}
        ports = [port.name for port in catalog[self.run].inputs] if self.run in catalog else []
        if list(on) == (ports or [""]) and len(on) == 1:
            return replace(self, on=next(iter(on.values())))
        return replace(self, on=on or None)

    def after_renaming(self, names: Mapping[str, str], catalog: Catalog) -> "BoxSpec":
        """This box once the boxes that it reads have these new names."""

        def renamed(stream: str) -> str:
            box, dot, port = stream.partition(".")
            return names.get(box, box) + dot + port

        return self.rewired({port: list(map(renamed, each)) for port, each in self.wiring(catalog).items()}, catalog)


class Arrow(NamedTuple):
    source: str
    output: str
    target: str
    input: str


class Note(NamedTuple):
    """Text that stands on the canvas."""

    text: str
    at: tuple[float, float]


class Pin(NamedTuple):
    """A view that stands on the Results tab and on the page.

    `view` is the title of one of the box's views, or "" for its first. Without a `box`, it names a chart of the run
    itself. A pin stands `beside` the one before it, or else begins a new row. `chosen` has what is picked within the
    view: the columns of a scatter or a histogram, or one of its keys.
    """

    box: str = ""
    view: str = ""
    title: str = ""
    note: str = ""
    beside: bool = False
    chosen: tuple[str, ...] = ()


@dataclass(frozen=True)
class Composite:
    """A model type that is made of boxes. Its ports and parameters stand for theirs, each spelt `box.name`."""

    boxes: Mapping[str, BoxSpec]
    inputs: Mapping[str, list[str]] = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, list[str]] = field(default_factory=dict)
    canvas: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    notes: str = ""


@dataclass(frozen=True)
class Flow:
    """Boxes and their wiring. Relative paths in it start from `folder`.

    Its own `aggregates`, and those of its `model_types` that are written in SQL, are kept as their text.
    """

    boxes: Mapping[str, BoxSpec] = field(default_factory=dict)
    name: str = ""
    terms: Terms = field(default_factory=Terms)
    notes: str = ""
    canvas: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    unknown: Mapping[str, Any] = field(default_factory=dict)
    folder: Path = field(default_factory=Path.cwd)
    canvas_notes: tuple[Note, ...] = ()
    aggregates: Mapping[str, str] = field(default_factory=dict)
    model_types: Mapping[str, Composite | str] = field(default_factory=dict)
    from_archive: bool = False
    """It was packed for sharing, so a run with nobody to ask takes it for a stranger's."""
    pins: tuple[Pin, ...] = ()
    may_connect: Servers = field(default="any", compare=False, repr=False)
    """This is not saved. See `Stranger.restrained`."""

    def arrows(self, catalog: Catalog) -> Iterator[Arrow]:
        """Every wire as written, with default ports spelt out where the box is known."""
        for target, spec in self.boxes.items():
            for port, streams in spec.wiring(catalog).items():
                for stream in streams:
                    yield Arrow(*self.resolve(stream, catalog), target, port)

    def graph(self, catalog: Catalog) -> Graph:
        return Graph(self.boxes, ((arrow.source, arrow.target) for arrow in self.arrows(catalog)))

    def resolve(self, stream: str, catalog: Catalog) -> tuple[str, str]:
        """The box and output port that `box` or `box.port` means."""
        source, _, output = stream.partition(".")
        box = catalog.get(self.boxes[source].run) if source in self.boxes else None
        return source, output or (box.outputs[0].name if box and box.outputs else "")

    def paths(self, catalog: Catalog) -> Iterator[tuple[str, Parameter, str]]:
        """Each box and parameter that names a file, with the path as written."""
        for name, spec in self.boxes.items():
            if spec.run not in catalog:
                continue
            for parameter in describe(catalog[spec.run].params_model).values():
                path = spec.using.get(parameter.name)
                if parameter.or_file and isinstance(path, str) and (file := file_in(path)):
                    parameter, path = replace(parameter, role=parameter.or_file), file
                if parameter.is_file and isinstance(path, str) and path and path.isprintable():
                    yield name, parameter, path

    def free_name(self, wanted: str) -> str:
        taken = {name.casefold() for name in self.boxes}
        candidates = (wanted if number == 1 else f"{wanted}_{number}" for number in range(1, len(taken) + 2))
        return next(name for name in candidates if name.casefold() not in taken)

    def with_k(self, k: int | None) -> "Flow":
        """A k that is given stands in place of a response time to keep."""
        return self if k is None else replace(self, terms=self.terms._replace(k=k, respond_within_ms=None))

    def with_box(self, name: str, spec: BoxSpec) -> "Flow":
        return replace(self, boxes={**self.boxes, name: spec})

    def with_positions(self, positions: Mapping[str, tuple[float, float]]) -> "Flow":
        return replace(self, canvas={**self.canvas, **{name: rounded(at) for name, at in positions.items()}})

    def pin_rows(self) -> list[list[Pin]]:
        rows: list[list[Pin]] = []
        for pin in self.pins:
            if not (pin.beside and rows):
                rows.append([])
            rows[-1].append(pin)
        return rows

    def with_pin_rows(self, rows: Iterable[Iterable[Pin]]) -> "Flow":
        return replace(self, pins=tuple(pin._replace(beside=at > 0) for row in rows for at, pin in enumerate(row)))

    def with_param(self, box: str, name: str, value: Any) -> "Flow":
        return self.with_box(box, replace(self.boxes[box], using={**self.boxes[box].using, name: value}))

    def without_param(self, box: str, name: str) -> "Flow":
        using = {key: value for key, value in self.boxes[box].using.items() if key != name}
        return self.with_box(box, replace(self.boxes[box], using=using))

    def with_arrow(self, arrow: Arrow, catalog: Catalog) -> "Flow":
        """Wire a port, in place of whatever it had unless it takes many streams."""
        first = self.resolve(arrow.source, catalog)[1] == arrow.output
        stream = arrow.source if first else f"{arrow.source}.{arrow.output}"
        spec = self.boxes[arrow.target]
        wiring = spec.wiring(catalog)
        many = spec.run in catalog and any(port.many and port.name == arrow.input for port in catalog[spec.run].inputs)
        wiring[arrow.input] = list(dict.fromkeys([*(wiring.get(arrow.input, ()) if many else ()), stream]))
        return self.with_box(arrow.target, spec.rewired(wiring, catalog))

    def without_arrow(self, arrow: Arrow, catalog: Catalog) -> "Flow":
        spec = self.boxes[arrow.target]
        wiring = spec.wiring(catalog)
        wiring[arrow.input] = [s for s in wiring.get(arrow.input, ()) if self.resolve(s, catalog) != arrow[:2]]
        return self.with_box(arrow.target, spec.rewired(wiring, catalog))

    def without_box(self, name: str, catalog: Catalog) -> "Flow":
        flow = self
        for arrow in self.arrows(catalog):
            if arrow.source == name:
                flow = flow.without_arrow(arrow, catalog)
        return replace(
            flow.with_pin_rows([pin for pin in row if pin.box != name] for row in flow.pin_rows()),
            boxes={key: spec for key, spec in flow.boxes.items() if key != name},
            canvas={key: at for key, at in flow.canvas.items() if key != name},
        )

    def renamed(self, old: str, new: str, catalog: Catalog) -> "Flow":
        check_box_name(new, [name for name in self.boxes if name != old])
        names = {old: new}
        boxes = {names.get(name, name): spec.after_renaming(names, catalog) for name, spec in self.boxes.items()}
        canvas = {names.get(name, name): at for name, at in self.canvas.items()}
        pins = tuple(pin._replace(box=names.get(pin.box, pin.box)) for pin in self.pins)
        return replace(self, boxes=boxes, canvas=canvas, pins=pins)

    def moved_to(self, folder: Path, catalog: Catalog, *, outputs_follow: bool = False) -> "Flow":
        """The same flow as seen from another folder: its paths still lead to the same files.

        With `outputs_follow`, relative output paths stay as written, and so move with the flow.
        """
        flow = replace(self, folder=folder)
        for name, parameter, path in self.paths(catalog):
            follows = outputs_follow and parameter.role == "output file" and not Path(path).is_absolute()
            if starts_from_flow(path) and not follows:
                flow = flow.with_param(name, parameter.name, flow.spelling(self.folder / path.replace("\\", "/")))
        return flow

    def spelling(self, path: Path) -> str:
        """How this flow should spell a path: from its own folder if the file is near enough to travel with it."""
        path = path.parent.resolve() / path.name
        folder = self.folder.resolve()
        is_near = any(path.is_relative_to(up) and up != up.parent for up in (folder, *folder.parents[:2]))
        return Path(os.path.relpath(path, folder) if is_near else path).as_posix()


def rounded(at: tuple[float, float]) -> tuple[float, float]:
    """A place on the canvas as a flow file may have it."""
    x, y = (round(min(max(each, -MAX_COORDINATE), MAX_COORDINATE)) for each in at)
    return x, y


def starts_from_flow(written: str) -> bool:
    """False for standard input, and for a path that starts from the home folder or a variable."""
    return written != "-" and not written.startswith(("~/", "${"))


def check_box_name(name: str, others: list[str]) -> None:
    if not name.strip() or "." in name or not name.isprintable():
        raise FlowError(f'"{name}" cannot name a box: a name is printable text without dots')
    for other in others:
        if other.casefold() == name.casefold():
            raise FlowError(f'boxes "{other}" and "{name}" need names that differ by more than case')
