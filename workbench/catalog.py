"""Every box there is, in the order of the palette."""

from workbench.core.box import Catalog
from workbench.models.classify.bagging import Bagging
from workbench.models.classify.naive_bayes import NaiveBayes
from workbench.models.cluster.stream_kmeans import StreamKMeans
from workbench.models.evaluate import Evaluate
from workbench.models.patterns.swim import Swim
from workbench.streams.files.read_file import ReadFile
from workbench.streams.generators.baskets import GenerateBaskets
from workbench.streams.generators.blobs import GenerateBlobs
from workbench.streams.generators.classes import GenerateClasses
from workbench.streams.reshape.filter import Filter
from workbench.streams.reshape.verticalize import Verticalize
from workbench.streams.writing.write_file import WriteFile

_BOXES = (
    ReadFile,
    GenerateClasses,
    GenerateBaskets,
    GenerateBlobs,
    Filter,
    Verticalize,
    NaiveBayes,
    Bagging,
    Swim,
    StreamKMeans,
    Evaluate,
    WriteFile,
)

CATALOG: Catalog = {box.name: box for box in _BOXES}
