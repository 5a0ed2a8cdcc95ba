"""All that the workbench needs to know of a plug-in's class, as plain data that can come from another process."""

import inspect
import json
import re
import string
import types
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import date, datetime
from typing import Any, ClassVar, Literal

import pyarrow as pa

from workbench.core.rows.columns import ITEMS, TIME
from workbench.plugins.bases import Aggregate, Classifier, Marked, Plugin, Transform
from workbench.plugins.blame import CodePlace, blaming

SETTING_TYPES: dict[str, Any] = {
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "list[str]": list[str],
    "list[float]": list[float],
}
COLUMN_TYPES = {
    "float": pa.float64(),
    "int": pa.int64(),
    "str": pa.string(),
    "bool": pa.bool_(),
    "datetime": TIME,
    "date": pa.date32(),
    "list": ITEMS,
}

BASES = "workbench.Transform, workbench.Aggregate or workbench.Classifier"

_COLUMN_CLASSES = (float, int, str, bool, datetime, date, list, list[str])
_KINDS = {"aggregate": Aggregate, "transform": Transform, "classifier": Classifier}
_METHODS = {
    "transform": ("add", "keep", "start", "summary"),
    "aggregate": ("summarise", "start", "summary"),
    "classifier": ("learn", "predict", "start", "summary"),
}
_DECLARED = ("name", "needs_every_row", "adds", "gives", "totals")


@dataclass(frozen=True, kw_only=True)
class Setting(Marked):
    """`type` is a key of SETTING_TYPES."""

    type: str
    choices: list[str]
    nullable: bool
    required: bool


@dataclass(frozen=True)
class Declaration:
    """`columns` has a key of COLUMN_TYPES for each that it makes. `places` has "class", and each method it defines."""

    name: str
    kind: str
    """It is a transform, an aggregate or a classifier."""
    settings: dict[str, Setting]
    columns: dict[str, str]
    totals: list[str]
    extents: dict[str, int | str | None]
    needs_every_row: bool
    doc: str
    places: dict[str, CodePlace]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Declaration":
        whole = cls(**data)
        settings = {name: Setting(**each) for name, each in data["settings"].items()}
        return replace(whole, settings=settings, places={name: CodePlace(*at) for name, at in data["places"].items()})

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @property
    def place(self) -> CodePlace:
        return self.places["class"]

    def has_form_of(self, other: "Declaration") -> bool:
        """They differ at most in their code and their help."""
        return replace(self, doc="", places={}) == replace(other, doc="", places={})


def is_box(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, tuple(_KINDS.values()))


def declare(box: type[Plugin]) -> Declaration:
    """Raises a BoxError that names the class's file and line, if it is not a usable box."""
    kind = next(kind for kind, base in _KINDS.items() if issubclass(box, base))
    places = _places(box, _METHODS[kind])
    place, is_aggregate = places["class"], kind == "aggregate"
    with blaming(place):
        hints = typing.get_type_hints(box)
    try:
        name = vars(box).get("name", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", box.__name__).lower())
        settings = _settings(box, hints, _METHODS[kind])
        _expect(isinstance(name, str) and re.fullmatch(r"[^\W\d]\w*", name), "its name must be a word, such as my_box")
        columns = {} if kind == "classifier" else _columns(box, "gives" if is_aggregate else "adds", settings)
        if kind == "classifier":
            _expect("learn" in places and "predict" in places, "a Classifier needs learn and predict")
        elif is_aggregate:
            _expect(columns and "summarise" in places, "an Aggregate needs gives and summarise")
        else:
            _expect(bool(columns) == ("add" in places), "adds and add go together, and it has only one of them")
            _expect(columns or "keep" in places, "a Transform needs add or keep")
        totals = list(getattr(box, "totals", ())) if is_aggregate else []
        _expect(all(columns.get(it) in ("int", "float") for it in totals), "totals must list numbers that it gives")
        extents = {key: getattr(box, key) for key in ("window", "slide") if is_aggregate}
        doc = inspect.cleandoc(box.__doc__ or "") or "A plug-in."
        declared = Declaration(name, kind, settings, columns, totals, extents, bool(box.needs_every_row), doc, places)
        return Declaration.from_json(declared.to_json())
    except (TypeError, ValueError) as error:
        raise place.fault(f"{box.__name__}: {error}") from None


def _places(box: type[Plugin], methods: tuple[str, ...]) -> dict[str, CodePlace]:
    places = {}
    for name in methods:
        method = inspect.unwrap(getattr(box, name, len))
        if hasattr(box, name) and getattr(method, "__module__", None) != Plugin.__module__:
            code = getattr(method, "__code__", None)
            places[name] = CodePlace(code.co_filename, code.co_firstlineno) if code else CodePlace(box.__module__)
    place = next(iter(places.values()), CodePlace(box.__module__))
    with suppress(OSError, TypeError):  # it was typed at a prompt
        place = CodePlace(inspect.getfile(box), inspect.getsourcelines(box)[1])
    return places | {"class": place}


def _settings(box: type[Plugin], hints: Mapping[str, Any], methods: tuple[str, ...]) -> dict[str, Setting]:
    for name in dir(box):
        if isinstance(getattr(box, name, None), Marked):
            _expect(name in hints, f'setting "{name}" needs a type, as in {name}: float = …')
            _expect(name not in (*_DECLARED, *methods), f'a setting cannot be called "{name}"')
    skipped = (*_DECLARED, *(("window", "slide") if issubclass(box, Aggregate) else ()))
    return {
        name: _setting(name, hint, getattr(box, name, ...))
        for name, hint in hints.items()
        if not name.startswith("_") and name not in skipped and ClassVar not in (hint, typing.get_origin(hint))
    }


def _setting(name: str, hint: Any, value: Any) -> Setting:
    marked = value if isinstance(value, Marked) else Marked(value)
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    hint, *others = [option for option in options if option is not types.NoneType] or [None]
    choices = list(typing.get_args(hint)) if typing.get_origin(hint) is Literal else []
    hint = str if choices and all(isinstance(choice, str) for choice in choices) else hint
    kind = next((key for key, known in SETTING_TYPES.items() if known == hint and not others), "")
    cure = "if it is state, start its name with _"
    _expect(kind, f'setting "{name}" must be {", ".join(SETTING_TYPES)} or a Literal of texts; {cure}')
    limits = [limit for limit in (marked.least, marked.above, marked.most) if limit is not None]
    are_numbers = kind in ("int", "float") and all(type(limit) in (int, float) for limit in limits)
    _expect(not limits or are_numbers, f'setting "{name}" has limits, so it and they must be numbers')
    _expect(isinstance(marked.help, str) and isinstance(marked.unit, str), f'the help of "{name}" must be text')
    _expect(marked.column in (None, "any", "number"), f'column, of setting "{name}", must be "any" or "number"')
    _expect(not marked.column or "str" in kind, f'setting "{name}" names columns, so it must be str or list[str]')
    required = marked.default is ...
    default = None if required else marked.default
    marked = replace(marked, default=float(default) if kind == "float" and type(default) is int else default)
    return Setting(**vars(marked), type=kind, choices=choices, nullable=types.NoneType in options, required=required)


def _columns(box: type[Plugin], attribute: str, settings: Mapping[str, Setting]) -> dict[str, str]:
    columns = getattr(box, attribute)
    _expect(isinstance(columns, Mapping), f'{attribute} must map names to types, as in {{"total": float}}')
    for name, kind in columns.items():
        _expect(isinstance(name, str) and name.strip(), f"each column in {attribute} needs a name")
        _expect(kind in _COLUMN_CLASSES, f'the type of column "{name}" must be one of {", ".join(COLUMN_TYPES)}')
        for _, field, _, _ in string.Formatter().parse(name):
            _expect(field is None or field in settings, f'column "{name}" refers to "{field}", which is not a setting')
    return {name: kind.__name__ for name, kind in columns.items()}


def _expect(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)
