"""Points around centres that move."""

import numpy as np
import pyarrow as pa

from workbench.core.box.box import Port, Site
from workbench.core.box.params import param
from workbench.core.rows import draws
from workbench.core.rows.batch import Kind, Stream
from workbench.streams.generators.generator import Generator, GeneratorParams, names

_BLOB, _SCATTER, _STARTS, _HEADINGS = range(4)
_CANDIDATES = 20


class BlobsParams(GeneratorParams):
    blobs: int = param(5, "How many blobs there are.", least=1, most=200)
    dimensions: int = param(2, "How many columns: x1, x2, …", least=1, most=1000)
    spread: float = param(0.03, "A blob's standard deviation. Centres stay between 0 and 1.", least=0, most=1000)
    speed: float = param(0.002, "How far a centre moves in 1,000 rows.", least=0, most=1000)


class GenerateBlobs(Generator[BlobsParams]):
    """Makes points in blobs that move.

    Each centre starts well apart from the others, travels in a straight line and bounces off the sides of the unit
    cube, so blobs sometimes pass through each other. The last column, `blob`, says which one a point came from.
    """

    name = "generate_blobs"
    icon = "scatter-plot-outline"
    params_model = BlobsParams
    outputs = (Port("rows", "x1, x2, … and blob.", (Kind.ROWS,)),)

    def __init__(self, params: BlobsParams, site: Site) -> None:
        super().__init__(params, site)
        numbers = [(name, pa.float64()) for name in names("x", params.dimensions)]
        self.streams["rows"] = Stream(pa.schema([*numbers, ("blob", pa.string())]))

    def open(self) -> None:
        super().open()
        params = self.params
        candidates = draws.uniform(params.seed, _STARTS, 0, _CANDIDATES * params.blobs, params.dimensions)
        clearance, chosen = np.full(len(candidates), np.inf), []
        for _ in range(params.blobs):
            chosen.append(int(clearance.argmax()))
            clearance = np.minimum(clearance, ((candidates - candidates[chosen[-1]]) ** 2).sum(axis=1))
        self._starts = candidates[chosen]
        headings = draws.normal(params.seed, _HEADINGS, 0, params.blobs, params.dimensions)
        self._steps = headings / np.linalg.norm(headings, axis=1, keepdims=True) * params.speed / 1000

    def make(self, first: int, count: int) -> list[pa.Array]:
        params = self.params
        blob = (draws.uniform(params.seed, _BLOB, first, count, 1)[:, 0] * params.blobs).astype(np.int64)
        travelled = self._starts[blob] + self._steps[blob] * np.arange(first, first + count)[:, None]
        centres = 1 - np.abs(1 - travelled % 2)
        points = centres + params.spread * draws.normal(params.seed, _SCATTER, first, count, params.dimensions)
        return [*map(pa.array, points.round(6).T), pa.array(names("blob", params.blobs), pa.string()).take(blob)]
