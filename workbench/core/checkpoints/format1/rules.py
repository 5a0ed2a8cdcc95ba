"""How the other modules here say what each old class and box becomes."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from workbench.core.checkpoints.format1.reading import Old


class Sections(dict[str, dict[str, Any]]):
    """The fields under each tag of one record or part. Their values may still be `Old`."""

    def __add__(self, other: Self) -> "Sections":
        return Sections(self | other)


Rule = Callable[[Old], Any]

CLASSES: dict[str, Rule] = {}
BOXES: dict[str, Rule] = {}
"""By the name that a flow runs it under."""
USERS_BOXES: dict[str, Rule] = {}
"""For those that users name, such as plug-ins: by an attribute that tells that kind from the others."""


def rule(table: dict[str, Rule], *names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def section(tag: str, old: Old | None = None, attributes: str = "", /, **fields: Any) -> Sections:
    """Each of the `attributes` of `old` becomes a field of that name, without its leading underscore."""
    return Sections({f"{tag}/1": {name.lstrip("_"): getattr(old, name) for name in attributes.split()} | fields})


def copied(table: dict[str, Rule], name: str, tag: str, attributes: str) -> None:
    """The rule for one whose fields are just some of its attributes."""
    table[name] = lambda old: section(tag, old, attributes)


def tree_of(value: Any) -> Any:
    if isinstance(value, Old):
        return tree_of(CLASSES[value.old_class](value))
    if isinstance(value, Sections):
        return {tag: {name: tree_of(it) for name, it in fields.items()} for tag, fields in value.items()}
    if isinstance(value, dict):
        return {"keys": list(map(tree_of, value)), "values": list(map(tree_of, value.values()))}
    if isinstance(value, list | tuple):
        return list(map(tree_of, value))
    return value.item() if isinstance(value, np.generic) else value
