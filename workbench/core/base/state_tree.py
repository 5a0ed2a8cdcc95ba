"""Declared state as a tree of plain values, and back with every field checked.

A leaf is None, a truth, a number, text, bytes, a numpy or Arrow array, a record batch or `Bulk`. Sequences and sets are
lists. A mapping is {"keys": […], "values": […]}. A record or a part is {"TAG/VERSION": {field: tree}}, with an entry
for each of its classes that has a tag.
"""

import dataclasses
import types
import typing
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from workbench.core.base import state
from workbench.core.base.errors import BoxError
from workbench.core.base.state import AS_OPENED, Bulk, Declared, Field, Marker, Misfit, Section, Shape

Tree = Any

PLAIN = frozenset({type(None), bool, int, float, str, bytes})
LEAVES = (np.ndarray, pa.Array, pa.RecordBatch, Bulk)

_SEQUENCES = (list, tuple, set, frozenset, deque)
_STORED_AS: dict[type, set[Any]] = {kind: {kind} for kind in PLAIN}
_STORED_AS |= {float: {float, int}, bytearray: {bytes}, object: set(PLAIN)}
_WHOLE_NUMBERS = range(-(2**63), 2**63)


def snapshot(value: Any) -> Tree:
    """The tree shares its arrays with `value`, so it must be stored before that changes."""
    if type(value) in PLAIN or isinstance(value, LEAVES):
        return value
    if sections := state.sections_of(kind := type(value)):
        return {
            f"{tag.name}/{tag.version}": {it.field.name: snapshot(getattr(value, it.attribute)) for it in fields}
            for tag, fields in sections
        }
    if isinstance(value, np.generic | Enum):
        return value.value if isinstance(value, Enum) else value.item()
    if isinstance(value, dict):
        return {"keys": _each(value), "values": _each(value.values())}
    if kind in _SEQUENCES:
        return _each(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
    if kind is bytearray:
        return bytes(value)
    raise TypeError(f"{kind.__qualname__} declares no state")


def restore(part: object, tree: Tree) -> None:
    """Lay a snapshot over a part that has just been opened. After a Misfit or a BoxError, the part is unusable."""
    _restore_part(part, tree, _Scope(None, None))


def restored(hint: Any, tree: Tree, **sizes: int) -> Any:
    """A value of a type that holds no parts, such as a record. Raises Misfit."""
    return _value(hint, tree, None, _Rules(Field(""), (), _Scope(None, None, sizes), None))


def _each(values: Iterable[Any]) -> list[Tree]:
    values = list(values)
    kinds = set(map(type, values))
    if kinds == {tuple} and set(map(type, chain.from_iterable(values))) <= PLAIN:
        return list(map(list, values))
    return values if kinds <= PLAIN else list(map(snapshot, values))


class _Scope:
    """The named sizes that the fields of one record or part can use."""

    def __init__(self, outer: "_Scope | None", part: object, given: Mapping[str, int] | None = None) -> None:
        self._outer, self._part, self._given = outer, part, given or {}
        self._found: dict[str, int] = {}

    def stated(self, name: str) -> int | None:
        size = (self._given if self._part is None else state.sizes_of(self._part)).get(name)
        return self._outer.stated(name) if size is None and self._outer else size

    def bound(self, size: Any) -> Any:
        if not isinstance(size, str):
            return size
        return self._found[size] if (stated := self.stated(size)) is None else stated

    def length(self, size: Any, found: int) -> int:
        """What a length must be, which may be settled by the one that is `found`."""
        if not isinstance(size, str):
            return found if size is None else size
        return self._found.setdefault(size, found) if (stated := self.stated(size)) is None else stated


class _Rules(NamedTuple):
    """For a value within a field. `shape` is what remains of the field's, and `owner` is the nearest part."""

    field: Field
    shape: Shape
    scope: _Scope
    owner: object


def _restore_part(part: object, tree: Tree, outer: _Scope) -> None:
    scope = _Scope(outer, part)
    for (field, attribute, hint), stored in _stored_fields(state.sections_of(type(part)), tree):
        with _within(field.name):
            opened = getattr(part, attribute, None)
            setattr(part, attribute, _value(hint, stored, opened, _Rules(field, field.shape, scope, part)))
    with _within():
        state.conclude_restore(part)


def _record(kind: type, tree: Tree, opened: Any, outer: _Rules) -> Any:
    scope, values = _Scope(outer.scope, None), {}
    for (field, attribute, hint), stored in _stored_fields(state.sections_of(kind), tree):
        field = dataclasses.replace(
            field, schema=field.schema or outer.field.schema, make=field.make or outer.field.make
        )
        with _within(field.name):
            rules = _Rules(field, field.shape, scope, outer.owner)
            values[attribute] = _value(hint, stored, getattr(opened, attribute, None), rules)
    if type(opened) is not kind:
        made = kind(**values)
    else:
        replace: Any = getattr(kind, "_replace", dataclasses.replace)
        made = replace(opened, **values)
    state.conclude_restore(made)
    return made


def _stored_fields(sections: tuple[Section, ...], tree: Tree) -> Iterator[tuple[Declared, Tree]]:
    stored = _by_tag(tree)
    if not sections or stored.keys() != {it.tag.name for it in sections}:
        raise Misfit(f"is the state of {list(stored)}, not of {[it.tag.name for it in sections]}")
    for tag, declared in sections:
        version, fields = stored[tag.name]
        if version > tag.version:
            raise Misfit("was saved by a later version of the workbench")
        for earlier in range(version, tag.version):
            assert tag.upgrade is not None
            with _within():
                fields = tag.upgrade(fields, earlier)
        for name in sorted(fields.keys() ^ {it.field.name for it in declared}):
            raise Misfit("is not one of its fields" if name in fields else "is missing", name)
        yield from ((it, fields[it.field.name]) for it in declared)


def _by_tag(tree: Tree) -> dict[str, tuple[int, dict[str, Tree]]]:
    """The version and the fields that are stored under each tag."""
    found = {}
    for key, fields in tree.items() if isinstance(tree, dict) else ():
        tag, _, version = key.rpartition("/")
        if not (version.isdecimal() and int(version) and isinstance(fields, dict)):
            return {}
        found[tag] = (int(version), fields)
    return found


def _value(hint: Any, tree: Tree, opened: Any, rules: _Rules) -> Any:
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    if tree is None and _is_part(opened) and rules.field.make is None:
        raise Misfit("is missing")
    hint = next((it for it in options if _could_be(it, tree)), None)
    kind = typing.get_origin(hint) or hint
    if hint is None:
        raise Misfit("is of the wrong type")
    if kind in _STORED_AS:
        return _plain(kind, [tree], rules)[0]
    if kind in (np.ndarray, NDArray):
        return _array(hint, tree, opened, rules)
    if kind in (pa.Array, pa.RecordBatch):
        return _arrow(tree, opened, rules)
    if kind in _SEQUENCES:
        return _sequence(kind, typing.get_args(hint), tree, opened, rules)
    if kind in (dict, Counter, defaultdict):
        return _mapping(kind, typing.get_args(hint), tree, opened, rules)
    if kind in (Literal, Bulk):
        return tree
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(tree)
    if state.is_record(kind):
        return _record(_record_class(kind, tree) or kind, tree, opened, rules)
    if not _is_part(opened) or {it.tag.name for it in state.sections_of(type(opened))} != _by_tag(tree).keys():
        opened = rules.field.make(rules.owner) if rules.field.make else opened
    _restore_part(opened, tree, rules.scope)
    return opened


def _could_be(hint: Any, tree: Tree) -> bool:
    kind = typing.get_origin(hint) or hint
    if kind in _STORED_AS:
        return type(tree) in _STORED_AS[kind]
    if kind is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
        allowed = typing.get_args(hint) or [member.value for member in hint]
        return type(tree) in PLAIN and tree in allowed
    if kind in (*LEAVES, NDArray):
        return isinstance(tree, np.ndarray if kind is NDArray else kind)
    if kind in _SEQUENCES:
        return isinstance(tree, list)
    if kind in (dict, Counter, defaultdict):
        return isinstance(tree, dict) and tree.keys() == {"keys", "values"}
    return _record_class(kind, tree) is not None if state.is_record(kind) else bool(_by_tag(tree))


def _record_class(kind: type, tree: Tree) -> type | None:
    """`kind`, or the subclass of it that the tree is of."""
    classes = [state.TAGGED.get(tag, object) for tag in _by_tag(tree)]
    return max((it for it in classes if issubclass(it, kind)), key=lambda it: len(it.__mro__), default=None)


def _is_part(value: object) -> bool:
    return bool(state.sections_of(type(value))) and not state.is_record(type(value))


def _plain(kind: type, values: list[Any], rules: _Rules) -> list[Any]:
    if not set(map(type, values)) <= _STORED_AS[kind]:
        raise Misfit("is of the wrong type")
    if kind is int and values and not (min(values) in _WHOLE_NUMBERS and max(values) in _WHOLE_NUMBERS):
        raise Misfit("is too large")
    if kind in (int, float):
        _check_bounds(np.array(values, kind), rules)
    return list(map(kind, values)) if kind in (float, bytearray) else values


def _array(hint: Any, array: NDArray[Any], opened: Any, rules: _Rules) -> NDArray[Any]:
    scalar = typing.get_args(hint)[-1]
    scalar = typing.get_args(scalar)[0] if typing.get_origin(scalar) is np.dtype else scalar
    if family := typing.get_origin(scalar):  # of any width, as np.unsignedinteger[Any] is
        if not np.issubdtype(array.dtype, family):
            raise Misfit(f"holds {array.dtype}, which is no {family.__name__}")
    elif array.dtype != (dtype := opened.dtype if scalar is Any else np.dtype(scalar)):
        raise Misfit(f"holds {array.dtype}, not {dtype}")
    shape = rules.shape if isinstance(rules.shape, tuple) else (...,)
    if shape[-1:] == (...,):
        shape = (*shape[:-1], *opened.shape[len(shape) - 1 :])
    _check_shape(array.shape, rules._replace(shape=shape))
    _check_bounds(array, rules)
    return np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED", "WRITEABLE", "OWNDATA"])


def _arrow(rows: Any, opened: Any, rules: _Rules) -> Any:
    def form(value: Any) -> Any:
        return value.schema if isinstance(value, pa.RecordBatch) else value.type

    expected = rules.field.schema(rules.owner) if rules.field.schema else form(opened)
    if expected is not None and not form(rows).equals(expected):
        raise Misfit("has other columns or types")
    if rules.shape:
        _check_shape((len(rows),), rules)
    return rows


def _sequence(kind: type, hints: tuple[Any, ...], trees: list[Tree], opened: Any, rules: _Rules) -> Any:
    counterparts = list(opened) if isinstance(opened, list | tuple | deque) else []
    if kind is tuple and hints[-1] is not ...:
        if len(trees) != len(hints):
            raise Misfit(f"has {len(trees)} entries, not {len(hints)}")
        counterparts += [None] * len(trees)
        return tuple(_value(*each, rules) for each in zip(hints, trees, counterparts, strict=False))
    if rules.shape is AS_OPENED:
        _check_shape((len(trees),), rules._replace(shape=(len(counterparts),)))
    elif isinstance(rules.shape, tuple) and rules.shape:
        _check_shape((len(trees),), rules._replace(shape=rules.shape[:1]))
        rules = rules._replace(shape=rules.shape[1:])
    if len(trees) < len(counterparts) and rules.field.make is None and any(map(_is_part, counterparts)):
        raise Misfit("lacks some of its parts")
    items = _items(hints[0], trees, counterparts, rules)
    return deque(items, getattr(opened, "maxlen", None)) if kind is deque else kind(items)


def _mapping(kind: type, hints: tuple[Any, ...], tree: Tree, opened: Any, rules: _Rules) -> Any:
    keys, values, opened = tree["keys"], tree["values"], {} if opened is None else opened
    if not (isinstance(keys, list) and isinstance(values, list) and len(keys) == len(values)):
        raise Misfit("has unequal numbers of keys and values")
    keys = _items(hints[0], keys, [], rules._replace(field=Field("", least=None), shape=()))
    must_match = rules.shape is AS_OPENED or (rules.field.make is None and any(map(_is_part, opened.values())))
    if len(set(keys)) < len(keys) or (must_match and set(keys) != opened.keys()):
        raise Misfit("has other keys")
    values = _items(int if kind is Counter else hints[1], values, list(map(opened.get, keys)), rules)
    pairs = dict(zip(keys, values, strict=True))
    return defaultdict(opened.default_factory, pairs) if kind is defaultdict else kind(pairs)


def _items(hint: Any, trees: list[Tree], counterparts: list[Any], rules: _Rules) -> list[Any]:
    if hint in _STORED_AS:
        return _plain(hint, trees, rules)
    if hint == tuple[object, ...] and set(map(type, trees)) <= {list}:  # there may be a million keys
        _plain(object, list(chain.from_iterable(trees)), rules)
        return list(map(tuple, trees))
    counterparts = [*counterparts, *[None] * (len(trees) - len(counterparts))]
    return [_value(hint, tree, opened, rules) for tree, opened in zip(trees, counterparts, strict=False)]


def _check_shape(found: tuple[int, ...], rules: _Rules) -> None:
    assert isinstance(rules.shape, tuple)
    if len(found) != len(rules.shape):
        raise Misfit(f"has {len(found)} dimensions, not {len(rules.shape)}")
    if found != (expected := tuple(map(rules.scope.length, rules.shape, found))):
        raise Misfit(f"has the shape {found}, not {expected}")


def _check_bounds(values: NDArray[Any], rules: _Rules) -> None:
    field = rules.field
    usual = 0 if values.dtype.kind == "i" else None
    least = usual if field.least is Marker.USUAL else field.least
    if not values.size or (least, field.most, field.below) == (None, None, None):
        return
    least, most, below = map(rules.scope.bound, (least, field.most, field.below))
    low, high = values.min().item(), values.max().item()
    if not ((least is None or low >= least) and (most is None or high <= most) and (below is None or high < below)):
        raise Misfit("is out of range")


@contextmanager
def _within(*place: str) -> Iterator[None]:
    """Says where a misfit is. A check that trips over what it is given has found one too."""
    try:
        yield
    except Misfit as misfit:
        misfit.place[:0] = place
        raise
    except (BoxError, OSError):
        raise
    except Exception as error:
        raise Misfit(f"cannot be used ({type(error).__name__}: {error})", *place) from error
