"""This family's boxes, in the order of the palette."""

from typing import Any

from workbench.core.box import Box

BOXES: tuple[type[Box[Any]], ...] = ()
