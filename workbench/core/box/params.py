"""A box's parameters, declared once. Validation, the form and the reference page all come from the declaration."""

import builtins
import functools
import json
import operator
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import pydantic

from workbench.core.base.addresses import file_in, with_variables
from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.figures import parse_duration, parse_months
from workbench.core.rows.windows import AUTO, MAX_WINDOW, Extent, clock_span

Role = Literal["column", "offered", "input file", "output file", "sql", "address", "secret address", "password"]
Contents = Literal["table", "model", "folder", "picture"]

SORT_FIELD, QUIET_FIELD = "sort_by_time", "wait_for_quiet"

_SHORTEST, _LONGEST = 0.001, 100 * 366 * 86_400


class Params(pydantic.BaseModel):
    """Subclass this, and give each field a `param(...)`.

    Types are int, float, bool, str, Literal, list[str], list[float] and dict[str, Any]. A parameter that takes a
    number or a duration is `int | str` or `float | str`.
    """

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )


P = TypeVar("P", bound=Params)


@dataclass(frozen=True)
class _Hints:
    unit: str
    null: str
    role: Role | None
    or_file: Role | None
    holds: Contents
    box_type: type | None
    settings_of: str
    lines: bool
    rare: bool
    live: bool
    or_duration: bool
    or_auto: bool
    least: float | None
    above: float | None
    most: float | None


def param(
    default: Any,
    help: str,
    *,
    unit: str = "",
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    null: str = "",
    role: Role | None = None,
    or_file: Role | None = None,
    holds: Contents = "table",
    box_type: type | None = None,
    settings_of: str = "",
    lines: bool = False,
    rare: bool = False,
    live: bool = False,
    or_duration: bool = False,
) -> Any:
    """Declare a parameter. A default of `...` makes it required.

    `null` says what null means. `role` picks the form's editor; a box puts `offered` values in its `choices`.
    A path `holds` some kind of file. With `box_type`, the value names a box of that type, and another parameter may
    hold the `settings_of` that one.
    An `address` may name variables, and is a secret if it holds a password. A `secret address` or a `password` is
    always one; see `secrets.py`. A database's address that names a file has the role `or_file` instead.
    Text may have several `lines`. The form folds `rare` parameters away until one is set. A `live` one can
    change without restarting its box.
    """
    or_auto = default == AUTO
    hints = _Hints(
        unit,
        null,
        role,
        or_file,
        holds,
        box_type,
        settings_of,
        lines,
        rare,
        live,
        or_duration,
        or_auto,
        least,
        above,
        most,
    )
    field = pydantic.Field(default, description=help)
    field.metadata += [hints, pydantic.AfterValidator(functools.partial(_within_limits, hints))]
    return field


def _within_limits(hints: _Hints, value: Any) -> Any:
    if hints.or_auto and value == AUTO:
        return value
    if isinstance(value, str) and hints.or_duration:
        seconds = parse_duration(value)
        fits = seconds is not None and (_SHORTEST <= seconds <= _LONGEST or seconds == hints.least == 0)
        fits = fits or (hints.unit == "rows" and parse_months(value) > 0)
    else:
        limits = ((hints.least, operator.ge), (hints.above, operator.gt), (hints.most, operator.le))
        fits = value is None or all(limit is None or holds(value, limit) for limit, holds in limits)
    if not fits:
        raise ValueError
    return value


def window_param(default: Extent | None, help: str, null: str = "everything so far") -> Any:
    """A default of AUTO leaves the choice to `extents_for`."""
    return param(default, help, unit="rows", least=1, most=MAX_WINDOW, null=null, or_duration=True)


def slide_param(default: Extent | None, help: str, null: str = "") -> Any:
    return window_param(default, help, null)


LastWindow = Literal["rest", "full"]


def last_window_param() -> Any:
    help = "The last of windows of rows that do not overlap has the rest of the rows, or reaches back to be full."
    return param("rest", help, rare=True)


def duration_param(default: str | None, help: str, *, least: float = 0, null: str = "", live: bool = False) -> Any:
    """Read it with `seconds_in`."""
    return param(default, help, unit="seconds", least=least, most=_LONGEST, null=null, live=live, or_duration=True)


def seconds_in(value: float | str) -> float:
    return (parse_duration(value) or 0.0) if isinstance(value, str) else value


def weight_param() -> Any:
    """The `weight` parameter of a box that has a `sensitivity`."""
    help = "How much its accuracy matters beside that of other boxes, when the flow sheds load."
    return param(1.0, help, above=0, most=10**9, null="never shed its rows", rare=True, live=True)


def seed_param() -> Any:
    return param(1, "The same seed gives the same random choices.", least=0, most=2**63 - 1)


def quiet_param() -> Any:
    """The QUIET_FIELD of a box that may merge its inputs by time."""
    return param(False, "With no order set, hold rows for a quiet live input, to keep the order of time.", rare=True)


def sort_param() -> Any:
    """The SORT_FIELD of a box that may go by time without having a window."""
    return param(True, "To go by time, first put an input that ends in order. If not, rows may be late.", rare=True)


@functools.cache
def with_engine_params(model: type[P]) -> type[P]:
    """Add those that the engine sees to: `start_from` to every box with an input, and SORT_FIELD if it has a window."""
    help = 'With a history box before it: "the past", "the last 500 rows", "a sample of 500 rows" or a range.'
    fields: dict[str, Any] = {SORT_FIELD: (bool, sort_param())} if _extents_of(model) else {}
    fields["start_from"] = (str | None, param(None, help, null="now", role="offered", rare=True))
    fields = {name: field for name, field in fields.items() if name not in model.model_fields}
    return pydantic.create_model(model.__name__, __base__=model, **fields) if fields else model


def durations_in(params: Params) -> list[str]:
    """The parameters that could count rows, and are set to a duration."""
    return [name for name in _extents_of(type(params)) if clock_span(getattr(params, name))]


def _extents_of(model: type[Params]) -> list[str]:
    hints = ((name, it) for name, field in model.model_fields.items() for it in field.metadata)
    return [name for name, it in hints if isinstance(it, _Hints) and it.or_duration and it.unit == "rows"]


def at_most_one(params: Params, *names: str) -> None:
    """Refuse parameters that stand in for each other, if more than one is set."""
    given = [name for name in names if getattr(params, name) is not None]
    if len(given) > 1:
        raise BoxError(f"set {given[0]} or {given[1]}, not both", given[1])


@dataclass(frozen=True)
class Parameter:
    """One declared parameter, as plain data."""

    name: str
    type: builtins.type
    default: Any
    required: bool
    nullable: bool
    choices: tuple[str, ...]
    help: str
    unit: str
    null: str
    role: Role | None
    or_file: Role | None
    holds: Contents
    box_type: builtins.type | None
    settings_of: str
    lines: bool
    rare: bool
    live: bool
    or_duration: bool
    holds_numbers: bool
    least: float | None
    above: float | None
    most: float | None

    @property
    def is_file(self) -> bool:
        return self.role in ("input file", "output file")

    def names_a_file(self, written: Any) -> bool:
        is_database = self.or_file is not None and isinstance(written, str) and file_in(written) is not None
        return bool(written) and (self.is_file or is_database)

    @property
    def may_be_secret(self) -> bool:
        return self.type is str and self.role in ("address", "secret address", "password")

    @property
    def allowed(self) -> str:
        """What it accepts, in words."""
        names = {
            int: "a whole number",
            float: "a number",
            bool: "true or false",
            str: "text",
            list: "a list of numbers" if self.holds_numbers else "a list of names",
            dict: "pairs such as name=value",
        }
        words = f"one of {', '.join(self.choices)}" if self.choices else names[self.type]
        if self.unit:
            words += f" of {self.unit}"
        most = self.most if self.most is not None and self.most < 2**53 and self.most != _LONGEST else None
        if self.least is not None:
            least = f"{self.least:,.9f}".rstrip("0").rstrip(".")
            words += f", at least {least}" if most is None else f" from {least} to {most:,}"
        elif self.above is not None:
            words += f" above {self.above:,}" + ("" if most is None else f" and at most {most:,}")
        if self.or_duration:
            months = ", months" if self.name in ("window", "slide") else ""
            words += f', or a duration such as "10 min" (ms, s, min, h, days, weeks{months})'
        if self.default == AUTO and not self.choices and self.type is not str:
            words += f', or "{AUTO}"'
        return words + (f", or null ({self.null})" if self.nullable else "")

    def parse(self, text: str) -> Any:
        """The value meant by text typed on the command line or in a form. Validation comes later."""
        if text == "null" and self.nullable:
            return None
        if self.type is str:
            return text
        if self.type is list and not text.startswith("["):
            quoted = re.findall(r'\s*(?:"([^"]*)"\s*|([^,]*))(?:,|$)', text)
            names = [name for inside, bare in quoted if (name := inside or bare.strip())]
            return [_literal(name) for name in names] if self.holds_numbers else names
        if self.type is dict and not text.startswith("{") and all("=" in pair for pair in text.split(",")):
            return {old.strip(): new.strip() for old, _, new in (pair.partition("=") for pair in text.split(","))}
        if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", text) and self.type in (int, float):
            text = text.replace(",", "")
        if (match := re.fullmatch(r"([0-9]*\.?[0-9]+) ?%", text)) and self.type is float:
            return float(f"{match[1]}e-2")
        return _literal(text.lower() if self.type is bool else text)


def _literal(text: str) -> Any:
    """The value that JSON would mean by this text, or else the text."""
    try:
        value = json.loads("0" + text if text.startswith(".") else text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value


@functools.cache
def describe(model: type[Params]) -> dict[str, Parameter]:
    """The parameters of a model: its own first, then those it inherits, and last those that the engine adds."""
    order = [name for base in model.__mro__ for name in getattr(base, "__annotations__", ())]
    described = {}
    for name in sorted(
        model.model_fields, key=lambda name: (name == "start_from", name == SORT_FIELD, order.index(name))
    ):
        field = model.model_fields[name]
        union = typing.get_origin(field.annotation) in (typing.Union, types.UnionType)
        annotation = typing.get_args(field.annotation)[0] if union else field.annotation
        choices = typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()
        hints = next(entry for entry in field.metadata if isinstance(entry, _Hints))
        described[name] = Parameter(
            name=name,
            type=str if choices else typing.cast(type, typing.get_origin(annotation) or annotation),
            default=None if field.is_required() else field.default,
            required=field.is_required(),
            nullable=union and types.NoneType in typing.get_args(field.annotation),
            choices=choices,
            help=field.description or "",
            unit=hints.unit,
            null=hints.null,
            role=hints.role,
            or_file=hints.or_file,
            holds=hints.holds,
            box_type=hints.box_type,
            settings_of=hints.settings_of,
            lines=hints.lines,
            rare=hints.rare,
            holds_numbers=annotation == list[float],
            live=hints.live,
            or_duration=hints.or_duration,
            least=hints.least,
            above=hints.above,
            most=hints.most,
        )
    return described


def validate(model: type[P], using: Mapping[str, Any]) -> P:
    """The checked parameters, or a BoxError about the first that is wrong."""
    declared = describe(model)
    values = {}
    for name, value in using.items():
        if name not in declared:
            raise BoxError(f'unknown parameter "{name}"{suggest(name, declared)}', name)
        if declared[name].role == "address" and isinstance(value, str) and "${" in value:
            value = declared[name].parse(with_variables(value, name))
        if declared[name].type is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        elif declared[name].type is list and isinstance(value, str | int | float):
            value = [value]
        values[name] = value
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        parameter = declared[str(error.errors()[0]["loc"][0])]
        if parameter.name not in using:
            raise BoxError(f"{parameter.name} is not set", parameter.name) from None
        if parameter.may_be_secret:
            raise BoxError(f"{parameter.name} must be {parameter.allowed}", parameter.name) from None
        given = json.dumps(using[parameter.name], ensure_ascii=False, default=repr)[:60]
        raise BoxError(f"{parameter.name} must be {parameter.allowed}, not {given}", parameter.name) from None
