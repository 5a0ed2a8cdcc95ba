"""This family's boxes, in the order of the palette."""

from typing import Any

from workbench.core.box import Box
from workbench.streams.sequences.match import Match

BOXES: tuple[type[Box[Any]], ...] = (Match,)
