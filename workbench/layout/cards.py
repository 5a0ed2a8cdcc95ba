"""The ports that each box shows on the canvas, and the room that it takes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from workbench.catalog import catalog_of
from workbench.core.flow.flow import Flow

Point = tuple[float, float]

COLUMN, GAP = 240, 30
"""From one column of boxes to the next, and between two boxes in a column."""
HEAD, FOOT = 42, 38
_PORT_STEP, _PORTS_BY_FOOT = 15, 2


class Card(NamedTuple):
    """The `folded` ports come last, and show only while the box is selected.

    They stand beside the card's foot, so that selecting a box never makes it larger.
    """

    inputs: Sequence[str]
    outputs: Sequence[str]
    folded: frozenset[str] = frozenset()

    @property
    def height(self) -> int:
        sides = (self.inputs, self.outputs)
        lines = (max(len(set(side) - self.folded), len(side) - _PORTS_BY_FOOT) for side in sides)
        return HEAD + _PORT_STEP * max(2, *lines) + FOOT

    def depth_of(self, port: str, *, is_output: bool) -> float:
        """How far below the card's top a port is."""
        return HEAD + _PORT_STEP * ((self.outputs if is_output else self.inputs).index(port) + 0.5)


def cards_of(flow: Flow) -> dict[str, Card]:
    """Ports that are wired but not declared are drawn too, so that a wrong arrow can be seen and deleted."""
    catalog, cards = catalog_of(flow), {}
    wired_in, wired_out = defaultdict(list), defaultdict(list)
    for arrow in (arrow for arrow in flow.arrows(catalog) if arrow.source in flow.boxes):
        wired_in[arrow.target].append(arrow.input)
        wired_out[arrow.source].append(arrow.output)
    for name, spec in flow.boxes.items():
        kind = catalog.get(spec.run)
        declared = (kind.inputs, kind.outputs) if kind else ((), ())
        folded = {port.name for side in declared for port in side if port.rare} - {*wired_in[name], *wired_out[name]}
        inputs, outputs = (
            sorted(dict.fromkeys([*(port.name for port in side), *wired[name]]), key=folded.__contains__)
            for side, wired in zip(declared, (wired_in, wired_out), strict=True)
        )
        cards[name] = Card(inputs, outputs, frozenset(folded))
    return cards
