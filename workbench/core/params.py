"""A box's parameters, declared once. Validation, the form and the reference page all come from the declaration."""

import builtins
import functools
import json
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import pydantic

from workbench.core.errors import BoxError, suggest
from workbench.core.windows import MAX_WINDOW

Role = Literal["column", "offered", "input file", "output file", "sql"]


class Params(pydantic.BaseModel):
    """Subclass this, and give each field a `param(...)`.

    Types are int, float, bool, str, Literal, list[str], list[float] and dict[str, str].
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
    box_type: type | None
    rare: bool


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
    box_type: type | None = None,
    rare: bool = False,
) -> Any:
    """Declare a parameter. A default of `...` makes it required.

    `null` says what null means. `role` picks the form's editor; a box puts `offered` values in its `choices`.
    With `box_type`, the value names a box of that type.
    The form folds `rare` parameters away until one is set.
    """
    field = pydantic.Field(default, description=help, ge=least, gt=above, le=most)
    field.metadata.append(_Hints(unit, null, role, box_type, rare))
    return field


def window_param(default: int | None, help: str) -> Any:
    return param(default, help, unit="rows", least=1, most=MAX_WINDOW, null="everything so far")


def slide_param(default: int | None, help: str, null: str = "") -> Any:
    return param(default, help, unit="rows", least=1, most=MAX_WINDOW, null=null)


def seed_param() -> Any:
    return param(1, "The same seed gives the same random choices.", least=0, most=2**63 - 1)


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
    box_type: builtins.type | None
    rare: bool
    holds_numbers: bool
    least: float | None
    above: float | None
    most: float | None

    @property
    def is_file(self) -> bool:
        return self.role in ("input file", "output file")

    @property
    def allowed(self) -> str:
        """What it accepts, in words."""
        names = {
            int: "a whole number",
            float: "a number",
            bool: "true or false",
            str: "text",
            list: "a list of numbers" if self.holds_numbers else "a list of names",
            dict: "pairs such as old=new",
        }
        words = f"one of {', '.join(self.choices)}" if self.choices else names[self.type]
        if self.unit:
            words += f" of {self.unit}"
        most = self.most if self.most is not None and self.most < 2**53 else None
        if self.least is not None:
            least = f"{self.least:,.9f}".rstrip("0").rstrip(".")
            words += f", at least {least}" if most is None else f" from {least} to {most:,}"
        elif self.above is not None:
            words += f" above {self.above:,}" + ("" if most is None else f" and at most {most:,}")
        return words + (f", or null ({self.null})" if self.nullable else "")

    def parse(self, text: str) -> Any:
        """The value meant by text typed on the command line or in a form. Validation comes later."""
        if text == "null" and self.nullable:
            return None
        if self.type is str:
            return text
        if self.type is list and not text.startswith("["):
            names = [name.strip() for name in text.split(",") if name.strip()]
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
    """The parameters of a model: its own first, then those it inherits."""
    order = [name for base in model.__mro__ for name in getattr(base, "__annotations__", ())]
    described = {}
    for name in sorted(model.model_fields, key=order.index):
        field = model.model_fields[name]
        union = typing.get_origin(field.annotation) in (typing.Union, types.UnionType)
        annotation = typing.get_args(field.annotation)[0] if union else field.annotation
        choices = typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()
        hints = next(entry for entry in field.metadata if isinstance(entry, _Hints))
        limits = {
            key: getattr(entry, key) for entry in field.metadata for key in ("ge", "gt", "le") if hasattr(entry, key)
        }
        described[name] = Parameter(
            name=name,
            type=str if choices else typing.cast(type, typing.get_origin(annotation) or annotation),
            default=None if field.is_required() else field.default,
            required=field.is_required(),
            nullable=union,
            choices=choices,
            help=field.description or "",
            unit=hints.unit,
            null=hints.null,
            role=hints.role,
            box_type=hints.box_type,
            rare=hints.rare,
            holds_numbers=annotation == list[float],
            least=limits.get("ge"),
            above=limits.get("gt"),
            most=limits.get("le"),
        )
    return described


def validate(model: type[P], using: Mapping[str, Any]) -> P:
    """The checked parameters, or a BoxError about the first that is wrong."""
    declared = describe(model)
    values = {}
    for name, value in using.items():
        if name not in declared:
            raise BoxError(f'unknown parameter "{name}"{suggest(name, declared)}', name)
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
        given = json.dumps(using[parameter.name], ensure_ascii=False, default=repr)[:60]
        raise BoxError(f"{parameter.name} must be {parameter.allowed}, not {given}", parameter.name) from None
