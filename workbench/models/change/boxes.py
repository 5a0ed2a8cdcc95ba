"""This family's boxes, in the order of the palette."""

from typing import Any

from workbench.core.box import Box
from workbench.models.change.watchers import Adwin, Cusum, TwoWindows

BOXES: tuple[type[Box[Any]], ...] = (Cusum, TwoWindows, Adwin)
