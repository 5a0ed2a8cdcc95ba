"""Reading and writing flow files."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from workbench.core.base.errors import FlowError, Problem, suggest
from workbench.core.base.figures import exact_size, parse_size
from workbench.core.base.files import guess_encoding, save
from workbench.core.flow.flow import (
    MAX_BOXES,
    MAX_COORDINATE,
    MAX_K,
    MAX_PINS,
    MAX_RESPONSE_MS,
    BoxSpec,
    Composite,
    Flow,
    Note,
    Pin,
    Policy,
    Terms,
    check_box_name,
)

FORMAT_VERSION = 1
FLOW_KEYS = (
    "mmdl",
    "name",
    "from_archive",
    "k",
    "policy",
    "respond_within_ms",
    "memory",
    "shed",
    "notes",
    "aggregates",
    "model_types",
    "boxes",
    "canvas",
    "canvas_notes",
    "pins",
)
BOX_KEYS = ("run", "on", "using")
TYPE_KEYS = ("notes", "inputs", "outputs", "parameters", "boxes", "canvas")
MAX_BYTES, MAX_DEFINED_CHARACTERS = 10_000_000, 1_000_000


def parse_json(text: str, folder: Path) -> Flow:
    return from_json(json.loads(text, object_pairs_hook=_unique_keys), folder)


def load_flow(path: str | Path, *, shown_as: str = "", parse: Callable[[str, Path], Flow] = parse_json) -> Flow:
    """Read a flow file. This runs nothing, and accepts boxes and keys that it does not know."""
    path, name = Path(path), shown_as or path
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if data.startswith(b"PK\x03\x04"):
            raise FlowError("it is a zip archive; unpack it, and use the flow.json in it")
        if len(data) > MAX_BYTES:
            raise FlowError(f"a flow file is at most {MAX_BYTES // 10**6} MB")
        return parse(data.decode(guess_encoding(data)), path.absolute().parent)
    except OSError as error:
        raise FlowError(f"cannot open {name}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise FlowError(f"{name}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise FlowError(f"{name}: nested too deeply to be a flow") from None
    except ValueError:
        raise FlowError(f"{name}: not a flow file") from None
    except FlowError as error:
        raise FlowError(f"{name}: {error}") from None


def looks_like_flow(path: Path) -> bool:
    """Whether a file is a flow and not JSON data, to judge by its start."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(1 << 16)
    except OSError:
        return False
    return re.match(r'(?s)\s*\{.*"mmdl"\s*:', start.decode(guess_encoding(start), "replace")) is not None


def save_flow(flow: Flow, path: Path) -> None:
    """Write a flow, all or nothing. Its paths are written as they stand: see `Flow.moved_to`."""
    save(to_text(flow).encode(), path)


def from_json(document: Any, folder: Path) -> Flow:
    if not isinstance(document, dict):
        raise FlowError('not a flow: expected an object with "mmdl" and "boxes"')
    for key in ("mmdl", "boxes"):
        if key not in document:
            near = [other for other in document if other not in FLOW_KEYS and "did you" in suggest(other, [key])]
            raise FlowError(f'not a flow: "{key}" is missing' + (f' (it has "{near[0]}")' if near else ""))
    version = document["mmdl"]
    _expect(_is_number(version) and version >= 1 and version == int(version), '"mmdl" must be the format version, 1')
    _expect(version <= FORMAT_VERSION, f"it has format version {version}, so it needs a newer workbench")
    try:
        json.dumps(document, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, TypeError) as error:
        raise FlowError(f"it holds a value that JSON cannot: {error}") from None
    for key in ("name", "notes"):
        _expect(isinstance(document.get(key, ""), str), f'"{key}" must be text')
    _expect(isinstance(document.get("from_archive", False), bool), '"from_archive" must be true or false')
    aggregates, types = document.get("aggregates", {}), document.get("model_types", {})
    _expect(_maps_to(aggregates, _is_text), '"aggregates" must be an object that maps names to their text')
    _expect(isinstance(types, dict), '"model_types" must be an object that maps names to model types')
    _check_size([*aggregates.values(), *types.values()])
    notes = document.get("canvas_notes", [])
    is_listed = isinstance(notes, list) and len(notes) <= MAX_BOXES and all(map(_is_note, notes))
    _expect(is_listed, f'"canvas_notes" must be a list of up to {MAX_BOXES:,} like {{"text": "…", "at": [x, y]}}')
    return Flow(
        boxes=_boxes(document),
        name=document.get("name", ""),
        terms=_terms(document),
        notes=document.get("notes", ""),
        canvas=_canvas(document),
        unknown={key: value for key, value in document.items() if key not in FLOW_KEYS},
        folder=folder,
        canvas_notes=tuple(Note(note["text"], tuple(note["at"])) for note in notes),
        aggregates=aggregates,
        model_types={name: it if isinstance(it, str) else _composite(name, it) for name, it in types.items()},
        from_archive=document.get("from_archive", False),
        pins=_pins(document),
    )


def to_json(flow: Flow) -> dict[str, Any]:
    """What is usual or empty is left out, but for k and the boxes."""
    terms = flow.terms._asdict() | {"memory": flow.terms.memory and exact_size(flow.terms.memory)}
    entries = {
        "name": flow.name,
        "from_archive": flow.from_archive,
        **{key: it for key, it in terms.items() if key == "k" or it != getattr(Terms(), key)},
        "notes": flow.notes,
        "aggregates": flow.aggregates,
        "model_types": {name: it if isinstance(it, str) else _type_json(it) for name, it in flow.model_types.items()},
        "boxes": _statements(flow.boxes),
        "canvas": flow.canvas,
        "canvas_notes": [note._asdict() for note in flow.canvas_notes],
        "pins": [{key: it for key, it in pin._asdict().items() if it} for pin in flow.pins],
    }
    return (
        {"mmdl": FORMAT_VERSION}
        | {key: it for key, it in entries.items() if it or key in ("k", "boxes")}
        | dict(flow.unknown)
    )


def to_text(flow: Flow) -> str:
    """The file's text, a line for each box, so that a diff shows which boxes changed."""

    def dump(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False)

    def block(value: Any, path: tuple[str, ...]) -> str:
        indent, is_type = "  " * len(path), path[:1] == ("model_types",) and isinstance(value, dict)
        if path in (("canvas_notes",), ("pins",)):
            return "[\n" + ",\n".join(f"    {dump(each)}" for each in value) + "\n  ]"
        is_spread = path in ((), ("aggregates",), ("boxes",), ("canvas",))
        if not value or not (is_spread or (is_type and path[2:] in ((), ("boxes",)))):
            return dump(value)
        lines = (f"{indent}  {dump(key)}: {block(it, (*path, key))}" for key, it in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"

    return block(to_json(flow), ()) + "\n"


def _statements(boxes: Mapping[str, BoxSpec]) -> dict[str, Any]:
    return {
        name: {
            "run": spec.run,
            **{key: it for key, it in (("on", spec.on), ("using", spec.using)) if it},
            **spec.unknown,
        }
        for name, spec in boxes.items()
    }


def _type_json(composite: Composite) -> dict[str, Any]:
    entries = {key: getattr(composite, key) for key in TYPE_KEYS} | {"boxes": _statements(composite.boxes)}
    return {key: it for key, it in entries.items() if it or key == "boxes"}


def _check_size(definitions: list[Any]) -> None:
    """Every definition is read when a flow is opened, whether it is used or not."""
    boxes = [it["boxes"] for it in definitions if isinstance(it, dict) and isinstance(it.get("boxes"), dict)]
    fits = max(len(definitions), sum(map(len, boxes))) <= MAX_BOXES
    _expect(fits, f"a flow has at most {MAX_BOXES:,} aggregates and model types, and as many boxes in those")
    fits = sum(map(len, filter(_is_text, definitions))) <= MAX_DEFINED_CHARACTERS
    _expect(fits, f"its aggregates and model types have over {MAX_DEFINED_CHARACTERS:,} characters")


def _composite(name: str, document: Any) -> Composite:
    def is_list(value: Any) -> bool:
        return isinstance(value, list) and bool(value) and all(map(_is_text, value))

    try:
        _expect(isinstance(document, dict) and "boxes" in document, 'it must be its text, or an object with "boxes"')
        for key in document:
            _expect(key in TYPE_KEYS, f'unknown key "{key}"{suggest(key, TYPE_KEYS)}')
        inputs, outputs, parameters = (document.get(key, {}) for key in ("inputs", "outputs", "parameters"))
        _expect(_maps_to(inputs, is_list), '"inputs" must map names to lists such as ["box.port"]')
        _expect(_maps_to(outputs, _is_text), '"outputs" must map names to streams')
        _expect(_maps_to(parameters, is_list), '"parameters" must map names to lists such as ["box.parameter"]')
        _expect(_is_text(notes := document.get("notes", "")), '"notes" must be text')
        return Composite(_boxes(document), inputs, outputs, parameters, _canvas(document), notes)
    except FlowError as error:
        raise FlowError(f'model type "{name}": {error}') from None


def _boxes(document: dict[str, Any]) -> dict[str, BoxSpec]:
    _expect(isinstance(boxes := document["boxes"], dict), '"boxes" must be an object that maps names to boxes')
    _expect(len(boxes) <= MAX_BOXES, f"a flow has at most {MAX_BOXES:,} boxes")
    names = list(boxes)
    for index, name in enumerate(names):
        check_box_name(name, names[:index])
    return {name: _box(name, spec) for name, spec in boxes.items()}


def _canvas(document: dict[str, Any]) -> dict[str, tuple[float, float]]:
    _expect(_maps_to(canvas := document.get("canvas", {}), _is_point), '"canvas" must map box names to [x, y]')
    return {name: (x, y) for name, (x, y) in canvas.items()}


def _pins(document: dict[str, Any]) -> tuple[Pin, ...]:
    """A pin may name a box that the flow lacks, as when the box's statement has been edited by hand."""
    pins = document.get("pins", [])
    is_listed = isinstance(pins, list) and len(pins) <= MAX_PINS and all(isinstance(pin, dict) for pin in pins)
    _expect(is_listed, f'"pins" must be a list of up to {MAX_PINS} like {{"box": "…", "view": "…"}}')
    for number, pin in enumerate(pins, 1):
        for key, value in pin.items():
            _expect(key in Pin._fields, f'pin {number}: unknown key "{key}"{suggest(key, Pin._fields)}')
            if key == "beside":
                _expect(isinstance(value, bool), f'pin {number}: "beside" must be true or false')
            elif key == "chosen":
                is_names = isinstance(value, list | tuple) and all(map(_is_text, value))
                _expect(is_names, f'pin {number}: "chosen" must be a list of names')
            else:
                _expect(_is_text(value), f'pin {number}: "{key}" must be text')
        _expect(bool(pin.get("box") or pin.get("view")), f'pin {number}: it needs a "box" or a "view"')
    return tuple(Pin(**pin | {"chosen": tuple(pin.get("chosen", ()))}) for pin in pins)


def _terms(document: dict[str, Any]) -> Terms:
    k, policy, within = document.get("k", 0), document.get("policy", Policy.POOL), document.get("respond_within_ms")
    _expect(_is_number(k) and k == int(k) and 0 <= k <= MAX_K, f"k must be a whole number from 0 to {MAX_K:,}")
    _expect(policy in list(Policy), f'"policy" must be {" or ".join(Policy)}')
    fits = within is None or (_is_number(within) and within == int(within) and 1 <= within <= MAX_RESPONSE_MS)
    _expect(fits, f'"respond_within_ms" must be a whole number from 1 to {MAX_RESPONSE_MS:,}')
    memory, shed = document.get("memory"), document.get("shed", False)
    budget = parse_size(memory) if isinstance(memory, str) else None
    _expect(memory is None or bool(budget), '"memory" must be a size such as "64MB"')
    _expect(isinstance(shed, bool), '"shed" must be true or false')
    return Terms(int(k), Policy(policy), within and int(within), budget, shed)


def _box(name: str, spec: Any) -> BoxSpec:
    def is_streams(value: Any) -> bool:
        return isinstance(value, str) or (isinstance(value, list) and all(isinstance(each, str) for each in value))

    _expect(isinstance(spec, dict) and isinstance(spec.get("run"), str), 'needs "run", the name of a box to run', name)
    on, using = spec.get("on"), spec.get("using", {})
    wired = on is None or is_streams(on) or (isinstance(on, dict) and all(map(is_streams, on.values())))
    _expect(wired, '"on" must be a stream, or an object that maps ports to streams', name)
    _expect(isinstance(using, dict), '"using" must be an object that maps parameters to values', name)
    return BoxSpec(spec["run"], on or None, using, {key: value for key, value in spec.items() if key not in BOX_KEYS})


def _expect(holds: bool, message: str, box: str | None = None) -> None:
    if not holds:
        raise FlowError(Problem(box, message))


def _maps_to(value: Any, fits: Callable[[Any], bool]) -> bool:
    return isinstance(value, dict) and all(map(fits, value.values()))


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_point(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and all(_is_number(each) and abs(each) <= MAX_COORDINATE for each in value)


def _is_note(value: Any) -> bool:
    has_keys = isinstance(value, dict) and value.keys() == {"text", "at"}
    return has_keys and isinstance(value["text"], str) and _is_point(value["at"])


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        _expect(times == 1, f'"{key}" is given twice in one object')
    return dict(pairs)
