"""This family's boxes, in the order of the palette."""

from typing import Any

from workbench.core.box import Box
from workbench.models.cluster.stream_kmeans import StreamKMeans

BOXES: tuple[type[Box[Any]], ...] = (StreamKMeans,)
