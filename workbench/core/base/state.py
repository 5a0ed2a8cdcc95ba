"""Declared state: how a class says what a checkpoint or a saved model keeps of it.

    @stateful("counter")
    class Counter:
        _counts: Annotated[Ints, Field("counts", shape=("classes",))]
        _latest: Annotated[int, Field("latest", below="classes")]

Only the tag, its version and the fields' names are stored, so classes may move and attributes may be renamed. A field's
annotation is its type. It may be a number, text, bytes, an enum, a `Literal`, a numpy or Arrow array, a record batch,
`Bulk`, `object` (any plain value), a record, a part, or a list, tuple, set, deque, dict or union of these.

A *record* is a value: a named tuple or a dataclass, which is built anew from its fields. A *part* is an object with
settings as well as state. It is restored in place, into the one that its owner was built with, so settings are never
stored. A property whose return annotation has a `Field` is a field too, for state that is stored in another form.

Fields are restored in the order of their declaration, a base class's first and properties last. Each is checked before
it is set. Kernels check no bounds, so whatever else they rely on must be checked in an `after_restore` method.
"""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

C = TypeVar("C", bound=type)
F = TypeVar("F", bound=Callable[..., Any])


class Marker(Enum):
    UNSAVED = "unsaved"
    AS_OPENED = "as opened"
    USUAL = "usual"


UNSAVED = Marker.UNSAVED
"""Annotates an attribute that rows change, but that is rebuilt on restore or that no later output depends on."""
AS_OPENED = Marker.AS_OPENED
"""The shape of an array that always has the shape that its owner was built with."""

Size = int | str
"""A number, or the name of one. A name means what a `sizes` method of the class or of an owner says. Failing that, it
means the first length that is found for it in the same object."""
Shape = tuple[Size | types.EllipsisType | None, ...] | Marker


@dataclass(frozen=True, eq=False)
class Field:
    """A stored name, and the limits on what is restored under it.

    `shape` is required of a numpy array. None in it is any length, and a last `...` is the rest of the opened array's
    shape. A list takes the first entry for its own length, and leaves the rest to its items.
    The bounds hold for every number in the field, outside records and parts. Whole
    numbers must not be negative unless `least` says otherwise; None is no bound.

    Arrow data must have the schema or type that `schema(owner)` gives, which by default is that of the opened value.
    `make(owner)` builds a part for which the opened owner has no counterpart. Without it, the stored parts must match
    the opened ones, one for one. Both reach into the records that the field holds.
    """

    name: str
    shape: Shape = ()
    least: Size | float | Marker | None = Marker.USUAL
    most: Size | float | None = None
    below: Size | None = None
    schema: Callable[[Any], Any] | None = None
    make: Callable[[Any], Any] | None = None


@dataclass(eq=False)
class Bulk:
    """Bytes that never change, and so are stored once for all the checkpoints that have them, under `key`."""

    read: Callable[[], bytes]
    key: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process may not be able to read them where they are."""
        return Bulk, (functools.partial(bytes, self.read()),)


class Misfit(ValueError):
    """Stored state is not what its class declares. `place` has the fields that lead to the fault."""

    def __init__(self, fault: str, *place: str) -> None:
        super().__init__(fault)
        self.fault, self.place = fault, list(place)

    def __str__(self) -> str:
        return f"{' › '.join(self.place) or 'it'} {self.fault}"


Upgrade = Callable[[dict[str, Any], int], dict[str, Any]]
"""From the stored fields of an earlier version, and that version, to those of the next."""


class Tag(NamedTuple):
    name: str
    version: int
    upgrade: Upgrade | None
    is_record: bool


class Declared(NamedTuple):
    field: Field
    attribute: str
    hint: Any


class Section(NamedTuple):
    """The fields that one class declares, apart from those of its bases."""

    tag: Tag
    fields: tuple[Declared, ...]


TAGGED: dict[str, type] = {}
"""Each class that declares state, by its tag."""

_tags: dict[type, Tag] = {}
_SIZES, _AFTER_RESTORE = "gives_sizes", "runs_after_restore"


def _by_class(function: F) -> F:
    return typing.cast(F, functools.lru_cache(1024)(function))


def stateful(tag: str, *, version: int = 1, upgrade: Upgrade | None = None) -> Callable[[C], C]:
    """Mark the class of a part. Any change to its fields needs the next `version`, and an `upgrade`."""
    return functools.partial(_register, Tag(tag, version, upgrade, is_record=False))


def record(tag: str, *, version: int = 1, upgrade: Upgrade | None = None) -> Callable[[C], C]:
    """Mark the class of a record. An attribute without a `Field` is a setting, and is taken from the opened record."""
    return functools.partial(_register, Tag(tag, version, upgrade, is_record=True))


def sizes(method: F) -> F:
    """Mark a method of a part that returns sizes by name, for its own fields and for everything within them.

    It is asked again for each field, so a size may come from a field that was restored earlier.
    """
    setattr(method, _SIZES, True)
    return method


def after_restore(method: F) -> F:
    """Mark a method that checks the fields against each other, and rebuilds what is derived from them.

    Those of a base class run first. They may raise BoxError, and must change no output file.
    """
    setattr(method, _AFTER_RESTORE, True)
    return method


def insist(holds: object, name: str) -> None:
    """For `after_restore`. If `holds` is an array, all of it must hold."""
    if not np.all(np.asarray(holds)):
        raise Misfit("does not fit the rest", name)


def within(values: Any, least: float, below: float) -> bool:
    return bool(np.all((least <= np.asarray(values)) & (np.asarray(values) < below)))


def is_record(kind: object) -> bool:
    return isinstance(kind, type) and kind in _tags and _tags[kind].is_record


@_by_class
def sections_of(kind: type) -> tuple[Section, ...]:
    """Its bases' sections and then its own. There are none if it declares no state."""
    sections = []
    for each in reversed(kind.__mro__):
        fields = tuple(_declared_by(each))
        if each in _tags:
            sections.append(Section(_tags[each], fields))
        elif fields:
            raise TypeError(f"{each.__qualname__} has fields, so it needs a tag")
    return tuple(sections)


def sizes_of(part: object) -> Mapping[str, int]:
    return {name: size for method in _marked(type(part), _SIZES) for name, size in method(part).items()}


def conclude_restore(restored: object) -> None:
    for method in _marked(type(restored), _AFTER_RESTORE):
        method(restored)


def _register(tag: Tag, kind: C) -> C:
    if TAGGED.setdefault(tag.name, kind) is not kind:
        raise TypeError(f'{kind.__qualname__} and {TAGGED[tag.name].__qualname__} both have the tag "{tag.name}"')
    _tags[kind] = tag
    return kind


@_by_class
def _marked(kind: type, mark: str) -> list[Callable[..., Any]]:
    members = (it for each in reversed(kind.__mro__) for it in vars(each).values())
    return [it for it in members if inspect.isfunction(it) and hasattr(it, mark)]


def _declared_by(kind: type) -> Iterator[Declared]:
    getters = {name: it.fget for name, it in vars(kind).items() if isinstance(it, property) and it.fget}
    hints = inspect.get_annotations(kind) | {
        name: inspect.get_annotations(it).get("return") for name, it in getters.items()
    }
    for attribute, hint in hints.items():
        extras = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
        if field := next((it for it in extras if isinstance(it, Field)), None):
            holder = types.SimpleNamespace(__annotations__={attribute: hint})
            yield Declared(
                field, attribute, typing.get_type_hints(holder, vars(sys.modules[kind.__module__]))[attribute]
            )
