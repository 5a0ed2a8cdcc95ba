"""By which way the past reaches a box."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Box
from workbench.core.box.roles import NumbersRows, Sheddable, as_role, has_effects
from workbench.core.history.keeper import Keeper
from workbench.core.history.past import FIELD, Past, parse_past, spellings

Outlet = tuple[str, str]
Wiring = Mapping[str, Mapping[str, Outlet]]


class Route(NamedTuple):
    """`outputs` lead from that of a keeper to the one that the box reads."""

    past: Past
    outputs: tuple[Outlet, ...]


def routes_to(name: str, boxes: Mapping[str, Box[Any]], wiring: Wiring) -> dict[str, Route]:
    """One for each of a box's ports that is to have the past. This also fills in the box's `choices`."""
    box, routes = boxes[name], {}
    wanted, ways = (
        getattr(box.params, FIELD, None),
        {port: _way(it, boxes, wiring) for port, it in wiring[name].items()},
    )
    for port, way in ways.items():
        if isinstance(way, str):
            continue
        (keeper, output), *_ = way
        box.choices[FIELD] = spellings(stream := boxes[keeper].streams[output])
        if wanted is not None:
            routes[port] = Route(parse_past(wanted, stream), way)
    if wanted is not None and not routes:
        raise BoxError(f"cannot start from the past: {next(iter(ways.values()))}", FIELD)
    return routes


def ways_to(name: str, boxes: Mapping[str, Box[Any]], wiring: Wiring) -> dict[str, tuple[Outlet, ...]]:
    """For each of a box's ports that could have the past."""
    ways = {port: _way(output, boxes, wiring) for port, output in wiring[name].items()}
    return {port: way for port, way in ways.items() if not isinstance(way, str)}


def _way(output: Outlet, boxes: Mapping[str, Box[Any]], wiring: Wiring) -> tuple[Outlet, ...] | str:
    """Or else why there is none. The past goes through a copy of each box on the way, so none may have a memory."""
    way, obstacle, remembering = [output], "", ""
    while not isinstance(box := boxes[name := way[0][0]], Keeper):
        if not wiring[name]:
            return f"nothing keeps it; put a history box after {obstacle or name}"
        if len(wiring[name]) > 1 or as_role(box, NumbersRows).renumbers or has_effects(box):
            obstacle = obstacle or name
        elif as_role(box, Sheddable).sensitivity or not as_role(box, Sheddable).sampled_port:
            remembering = name
        way.insert(0, next(iter(wiring[name].values())))
    if obstacle:
        return f"it cannot pass through {obstacle}; put the history box after that"
    return f"{remembering} remembers earlier rows; set {FIELD} on that box instead" if remembering else tuple(way)
