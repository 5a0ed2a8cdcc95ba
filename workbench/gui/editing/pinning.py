"""Edits of the Results tab. Each returns a new flow, and none needs Qt. Pins are named by their place in the flow."""

from dataclasses import replace
from typing import Literal

from workbench.core.base.errors import FlowError
from workbench.core.flow.flow import MAX_PINS, BoxSpec, Flow, Pin
from workbench.layout.places import laid_out

Side = Literal["left", "right", "above", "below"]


def place_of(flow: Flow, pin: Pin) -> int | None:
    """The place of the pin that shows the same as this one."""
    wanted = (pin.box, pin.view, pin.chosen)
    return next((at for at, it in enumerate(flow.pins) if (it.box, it.view, it.chosen) == wanted), None)


def with_pin(flow: Flow, pin: Pin) -> Flow:
    """A new pin goes last, two to a row. Raises FlowError."""
    if len(flow.pins) >= MAX_PINS:
        raise FlowError(f"The Results tab holds at most {MAX_PINS} views.")
    rows = flow.pin_rows()
    return replace(flow, pins=(*flow.pins, pin._replace(beside=bool(rows) and len(rows[-1]) == 1)))


def with_profile(flow: Flow, source: str, target: str | None) -> tuple[Flow, str]:
    """The flow with a box that profiles a source, and its name. A page can have only the views that a run gives."""
    wanted = BoxSpec("profile", source, {"target": target} if target else {})
    name = next((name for name, spec in flow.boxes.items() if spec == wanted), flow.free_name("profile"))
    return laid_out(flow.with_box(name, wanted)), name


def with_pin_changed(flow: Flow, at: int, pin: Pin) -> Flow:
    return replace(flow, pins=(*flow.pins[:at], pin, *flow.pins[at + 1 :]))


def without_pin(flow: Flow, at: int) -> Flow:
    return _arranged(flow, [[it for it in row if it != at] for row in _places(flow)])


def with_pin_moved(flow: Flow, at: int, side: Side, target: int) -> Flow:
    """The flow with a pin put beside another, or in a row of its own above or below that one's row."""
    rows = _places(flow)
    number = next(number for number, row in enumerate(rows) if target in row)
    place = rows[number].index(target)
    rows = [[-1 if it == at else it for it in row] for row in rows]
    if side in ("left", "right"):
        rows[number].insert(place + (side == "right"), at)
    else:
        rows.insert(number + (side == "below"), [at])
    return _arranged(flow, [[it for it in row if it >= 0] for row in rows])


def _places(flow: Flow) -> list[list[int]]:
    places = iter(range(len(flow.pins)))
    return [[next(places) for _ in row] for row in flow.pin_rows()]


def _arranged(flow: Flow, rows: list[list[int]]) -> Flow:
    return flow.with_pin_rows([flow.pins[at] for at in row] for row in rows)
