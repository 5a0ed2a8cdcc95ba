"""This family's boxes, in the order of the palette."""

from typing import Any

from workbench.core.box import Box
from workbench.models.anomaly.anomaly import Anomaly
from workbench.models.change.watchers import Adwin, Cusum, TwoWindows
from workbench.models.histograms.count_ones import CountOnes
from workbench.models.histograms.histogram import Histogram

BOXES: tuple[type[Box[Any]], ...] = (Histogram, CountOnes, Cusum, TwoWindows, Adwin, Anomaly)
