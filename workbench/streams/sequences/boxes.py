"""This family's boxes, in the order of the palette."""

from typing import Any

from workbench.core.box import Box
from workbench.streams.sequences.match import Match
from workbench.streams.sequences.read_xml import ReadXml

BOXES: tuple[type[Box[Any]], ...] = (ReadXml, Match)
