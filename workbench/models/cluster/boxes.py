"""This family's boxes, in the order of the palette."""

from typing import Any

from workbench.core.box import Box
from workbench.models.cluster.birch import Birch
from workbench.models.cluster.clustream import CluStream
from workbench.models.cluster.dbscan import Dbscan
from workbench.models.cluster.k_median import KMedian, KMedianLeaf
from workbench.models.cluster.leader import Leader
from workbench.models.cluster.stream_kmeans import StreamKMeans
from workbench.models.cluster.window_kmeans import WindowKMeans

BOXES: tuple[type[Box[Any]], ...] = (StreamKMeans, WindowKMeans, CluStream, Birch, Dbscan, Leader, KMedian, KMedianLeaf)
