"""The rotating hyperplane of Hulten, Spencer and Domingos (2001)."""

from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats, Floats2, Ints, kernel
from workbench.core.base.state import AS_OPENED, Field, stateful
from workbench.core.box.box import Port, Site
from workbench.core.box.params import param
from workbench.core.rows import draws
from workbench.core.rows.batch import Kind, Stream
from workbench.streams.generators.drift import checked_concepts, drift_param, drift_width_param, noise_param, stages
from workbench.streams.generators.generator import Generator, GeneratorParams, names

_POINT, _LABEL, _WEIGHTS, _REVERSALS = range(4)
_MOST_CONCEPTS = 1000


class HyperplaneParams(GeneratorParams):
    dimensions: int = param(10, "How many columns: att1, att2, …", least=2, most=1000)
    rotating: int | None = param(None, "How many of the weights move, from the first.", least=0, most=1000, null="all")
    speed: float = param(0.001, "How far each of those weights moves at every row.", least=0, most=1)
    reversal: float = param(0.1, "The chance, at every row, that a weight turns back.", least=0, most=1)
    concepts: list[float] | None = param(
        None, "Which hyperplanes to go through, over and over: numbers from 1.", null="a new one at each drift"
    )
    drift: int | None = drift_param(None)
    drift_width: int = drift_width_param()
    noise: float = noise_param(0.05)


@kernel
def _sides(
    points: Floats2, planes: Floats2, plane: Ints, moved: Floats, steps: Floats, chance: Floats2, reversal: float
) -> Ints:
    """1 for each point on or above its plane. After each, the weights have `moved` on by their `steps`."""
    sides = np.empty(len(points), np.int64)
    for row in range(len(points)):
        height = 0.0
        for column in range(points.shape[1]):
            height += (planes[plane[row], column] + moved[column]) * (points[row, column] - 0.5)
        sides[row] = height >= 0
        for column in range(chance.shape[1]):
            moved[column] += steps[column]
            steps[column] *= 1 - 2 * (chance[row, column] < reversal)
    return sides


@stateful("hyperplane generator")
class GenerateHyperplane(Generator[HyperplaneParams]):
    """Makes points on either side of a hyperplane that rotates.

    After Hulten, Spencer and Domingos (2001), with MOA's columns and its way of moving the weights. Columns are
    uniform from 0 to 1. A row is in `class2` if their weighted sum is at least half the sum of the weights, and
    otherwise in `class1`. Each concept has its own weights, uniform from 0 to 1, to which the rotation so far is added.
    """

    name = "generate_hyperplane"
    icon = "rotate-3d-variant"
    params_model = HyperplaneParams
    outputs = (Port("rows", "att1, att2, … and class.", (Kind.ROWS,)),)

    _moved: Annotated[Floats, Field("moved", shape=AS_OPENED)]
    _steps: Annotated[Floats, Field("steps", shape=AS_OPENED)]

    def __init__(self, params: HyperplaneParams, site: Site) -> None:
        super().__init__(params, site)
        self._rotating = params.dimensions if params.rotating is None else params.rotating
        if self._rotating > params.dimensions:
            raise BoxError(f"rotating must be at most dimensions, which is {params.dimensions}", "rotating")
        self._concepts = None if params.concepts is None else checked_concepts(params.concepts, _MOST_CONCEPTS)
        numbers = [(name, pa.float64()) for name in names("att", params.dimensions)]
        self.streams["rows"] = Stream(pa.schema([*numbers, ("class", pa.string())]))
        self._moved, self._steps = np.zeros(params.dimensions), np.full(params.dimensions, params.speed, np.float64)

    def make(self, first: int, count: int) -> list[pa.Array]:
        """The rotation is a walk, so rows must be asked for in order."""
        params, seed = self.params, self.params.seed
        points = draws.uniform(seed, _POINT, first, count, params.dimensions).round(6)
        lag, flip = draws.uniform(seed, _LABEL, first, count, 2).T
        concept = stages(first, lag, params.drift, params.drift_width)
        if self._concepts is not None:
            concept = self._concepts[concept % len(self._concepts)]
        lowest = int(concept.min())
        planes = draws.uniform(seed, _WEIGHTS, lowest, int(concept.max()) - lowest + 1, params.dimensions)
        chance = draws.uniform(seed, _REVERSALS, first, count, self._rotating)
        sides = _sides(points, planes, concept - lowest, self._moved, self._steps, chance, params.reversal)
        return [*map(pa.array, points.T), pa.array(names("class", 2), pa.string()).take(sides ^ (flip < params.noise))]
