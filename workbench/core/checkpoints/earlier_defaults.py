"""A run that resumes keeps the defaults that it was started with.

Each checkpoint names its run's *edition* of the defaults. A flow is given the earlier values as if it had set them, so
no box needs to know of editions.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.core.flow.flow import BoxSpec, Composite, Flow

EDITION = 2

REPLACED: dict[int, dict[str, dict[str, Any]]] = {1: {}}
"""For each earlier edition and type of box: the settings, as JSON, that give the behaviour which the next changed."""


def settings_of(run: str, edition: int) -> dict[str, Any]:
    """The settings by which a box of this type behaves as it did by default in an edition."""
    newest_first = range(EDITION - 1, edition - 1, -1)
    return {name: value for each in newest_first for name, value in REPLACED[each].get(run, {}).items()}


def as_in(edition: int, flow: Flow) -> Flow:
    def settled(boxes: Mapping[str, BoxSpec]) -> dict[str, BoxSpec]:
        return {name: replace(it, using=settings_of(it.run, edition) | dict(it.using)) for name, it in boxes.items()}

    model_types = {
        name: replace(it, boxes=settled(it.boxes)) if isinstance(it, Composite) else it
        for name, it in flow.model_types.items()
    }
    return replace(flow, boxes=settled(flow.boxes), model_types=model_types)
