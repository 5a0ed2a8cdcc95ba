"""A JSON Schema for flow files, made from the boxes' declarations.

It cannot see what depends on other boxes or on data, such as a column's name. `workbench check` does.
"""

import re
from typing import Any

from workbench.core.base.figures import DURATION_PATTERN, MONTHS_PATTERN, SIZE_PATTERN
from workbench.core.box.box import Box, Catalog
from workbench.core.box.params import Parameter, describe
from workbench.core.flow.flow import MAX_BOXES, MAX_COORDINATE, MAX_K, MAX_PINS, MAX_RESPONSE_MS, Policy
from workbench.core.flow.flow_file import FORMAT_VERSION
from workbench.core.rows.windows import AUTO

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_TEXTS: Schema = {"type": "array", "items": _TEXT}
_TYPES = {int: "integer", float: "number", bool: "boolean", str: "string", dict: "object"}


def flow_schema(catalog: Catalog) -> Schema:
    """A box that runs something unknown is valid, since that may be a model type or a plug-in."""
    coordinate = {"type": "number", "minimum": -MAX_COORDINATE, "maximum": MAX_COORDINATE}
    note = _record({"text": _TEXT, "at": _ref("point")}, "text", "at")
    pin = dict.fromkeys(("box", "view", "title", "note"), _TEXT) | {"beside": {"type": "boolean"}, "chosen": _TEXTS}
    flow = {
        "mmdl": {"description": "The format version.", "type": "integer", "minimum": 1, "maximum": FORMAT_VERSION},
        "name": _TEXT,
        "from_archive": {"description": "It was packed for sharing, and needs leave to run.", "type": "boolean"},
        "k": {"type": "integer", "minimum": 0, "maximum": MAX_K},
        "policy": {"enum": list(map(str, Policy))},
        "respond_within_ms": {"type": ["integer", "null"], "minimum": 1, "maximum": MAX_RESPONSE_MS},
        "memory": {"description": "Such as 64MB.", "type": ["string", "null"], "pattern": _either_case(SIZE_PATTERN)},
        "shed": {"type": "boolean"},
        "notes": _TEXT,
        "aggregates": _map_of(_TEXT),
        "model_types": _map_of({"if": _TEXT, "else": _ref("model_type")}),
        "boxes": _ref("boxes"),
        "canvas": _ref("canvas"),
        "canvas_notes": {"type": "array", "maxItems": MAX_BOXES, "items": note},
        "pins": {"description": "The Results tab.", "type": "array", "maxItems": MAX_PINS, "items": _record(pin)},
    }
    model_type = {
        "boxes": _ref("model_boxes"),
        "inputs": _map_of(_TEXTS),
        "outputs": _map_of(_TEXT),
        "parameters": _map_of(_TEXTS),
        "canvas": _ref("canvas"),
        "notes": _TEXT,
    }
    boxes = {"type": "object", "maxProperties": MAX_BOXES, "propertyNames": {"pattern": r"^[^.]*[^.\s][^.]*$"}}
    complete = [_when(name, needs) for name, box in catalog.items() if (needs := _needs(box))]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A flow of Stream Mining Workbench",
        **_record(flow, "mmdl", "boxes"),
        "$defs": {
            "point": {"type": "array", "items": coordinate, "minItems": 2, "maxItems": 2},
            "canvas": _map_of(_ref("point")),
            "streams": {"type": ["string", "array"], "items": _TEXT},
            "boxes": boxes | {"additionalProperties": {**_ref("box"), "allOf": complete}},
            "model_boxes": boxes | {"additionalProperties": _ref("box")},  # an instance supplies what they lack
            "model_type": _record(model_type, "boxes"),
            "box": _statement(catalog),
        },
    }


def _statement(catalog: Catalog) -> Schema:
    known = [{"const": name, "description": box.help()} for name, box in catalog.items()]
    on = {"type": ["string", "array", "object", "null"], "items": _TEXT, "additionalProperties": _ref("streams")}
    keys = {"run": {"anyOf": [*known, _TEXT]}, "on": on, "using": {"type": "object"}}
    return _record(keys, "run") | {"allOf": [_when(name, _takes(box)) for name, box in catalog.items()]}


def _takes(box: type[Box[Any]]) -> Schema:
    ports = {port.name: {"description": port.help} | ({} if port.many else {"maxItems": 1}) for port in box.inputs}
    on: Schema = {"properties": ports, "additionalProperties": False}
    if not box.inputs:
        on |= {"maxItems": 0, "maxLength": 0}
    elif not box.inputs[0].many:
        on |= {"maxItems": 1}
    using = _record({name: _parameter(each) for name, each in describe(box.params_model).items()})
    return {"properties": {"on": on, "using": using}}


def _needs(box: type[Box[Any]]) -> Schema:
    ports = [port.name for port in box.inputs if port.required]
    parameters = [name for name, each in describe(box.params_model).items() if each.required]
    needs: Schema = {}
    if ports:
        is_first_enough = ports == [box.inputs[0].name]
        needs["on"] = {"type": ["string", "array", "object"] if is_first_enough else "object", "required": ports}
    if parameters:
        needs["using"] = {"required": parameters}
    return {"required": list(needs), "properties": needs} if needs else {}


def _parameter(parameter: Parameter) -> Schema:
    schema: Schema = {"description": f"{parameter.help} Takes {parameter.allowed}.".strip()}
    if parameter.type is list:  # one entry may stand alone
        entries = ["number"] if parameter.holds_numbers else ["string"]
        entries += ["number"] if parameter.name == "missing" else []  # a mark may be written as the number that it is
        types, schema["items"] = ["array", *entries], {"type": entries}
    else:
        types = [_TYPES[parameter.type]]
    if parameter.name == "positive":  # a class may be written as the value that it is
        types += ["number", "boolean"]
    if parameter.or_duration:
        pattern = f"(?:{DURATION_PATTERN}|{MONTHS_PATTERN})" if parameter.unit == "rows" else DURATION_PATTERN
        types, schema["pattern"] = [*types, "string"], _either_case(pattern)
        schema["pattern"] += f"|^{AUTO}$" if parameter.default == AUTO else ""
    elif parameter.default == AUTO and parameter.type is int:
        types, schema["pattern"] = [*types, "string"], f"^{AUTO}$"
    schema["type"] = types + ["null"] * parameter.nullable
    if parameter.choices:
        schema["enum"] = [*parameter.choices, *[None] * parameter.nullable]
    limits = {"minimum": parameter.least, "exclusiveMinimum": parameter.above, "maximum": parameter.most}
    schema |= {key: limit for key, limit in limits.items() if limit is not None}
    return schema | ({} if parameter.required else {"default": parameter.default})


def _when(run: str, then: Schema) -> Schema:
    return {"if": {"properties": {"run": {"const": run}}, "required": ["run"]}, "then": then}


def _record(keys: Schema, *required: str) -> Schema:
    record = {"type": "object", "properties": keys, "additionalProperties": False}
    return record | ({"required": list(required)} if required else {})


def _map_of(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _either_case(pattern: str) -> str:
    """A schema's patterns have no flags. This one must have no letters in escapes or in sets."""
    return "^" + re.sub("[A-Za-z]", lambda letter: f"[{letter[0].upper()}{letter[0].lower()}]", pattern) + "$"
