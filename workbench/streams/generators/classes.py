"""Labelled rows whose concept drifts."""

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats2, Ints, Ints2, kernel
from workbench.core.box.box import Port, Site
from workbench.core.box.params import param
from workbench.core.rows import draws
from workbench.core.rows.batch import Kind, Stream
from workbench.streams.generators.drift import drift_param, drift_width_param, stages
from workbench.streams.generators.generator import VALUES_AT_ONCE, Generator, GeneratorParams, names

_ROW, _CENTRES, _FAVOURITES = range(3)
_VALUES = ("a", "b", "c", "d")
_FAVOURED = 0.5
_CENTRE_SPREAD = 0.7


class ClassesParams(GeneratorParams):
    classes: int = param(3, "How many classes there are.", least=2, most=100)
    numbers: int = param(4, "How many numeric columns: x1, x2, …", least=0, most=1000)
    categories: int = param(2, "How many category columns: c1, c2, …", least=0, most=1000)
    drift: int | None = drift_param(25_000)
    drift_width: int = drift_width_param()
    noise: float = param(0.02, "The share of rows whose class is drawn again at random.", least=0, most=1)


@kernel
def _shape_rows(
    chance: Floats2, concept: Ints, centres: Floats2, favourites: Ints2, classes: int, noise: float
) -> tuple[Floats2, Ints2, Ints]:
    """Turn uniform draws into rows. Line `concept * classes + class` of the two tables describes a class."""
    rows, width, categories = len(chance), centres.shape[1], favourites.shape[1]
    numbers, values, labels = np.empty((width, rows)), np.empty((categories, rows), np.int64), np.empty(rows, np.int64)
    for row in range(rows):
        label = int(chance[row, 1] * classes)
        line = concept[row] * classes + label
        for column in range(width):
            # The three 17-bit parts of one draw add up to a bell curve of variance 1.
            bits = int(chance[row, 3 + column] * 2.0**51)
            bell = ((bits & 0x1FFFF) + (bits >> 17 & 0x1FFFF) + (bits >> 34)) / 2.0**16 - 3
            numbers[column, row] = np.rint((centres[line, column] + bell) * 1e4) / 1e4
        for column in range(categories):
            draw = chance[row, 3 + width + column]
            other = int((draw - _FAVOURED) / (1 - _FAVOURED) * len(_VALUES))
            values[column, row] = favourites[line, column] if draw < _FAVOURED else other
        labels[row] = int(chance[row, 2] / noise * classes) if chance[row, 2] < noise else label
    return numbers, values, labels


class GenerateClasses(Generator[ClassesParams]):
    """Makes labelled rows whose concept drifts.

    Under each concept, every class has its own centre in the numeric columns and its own favourite value in each
    category column. The last column is `class`.
    """

    name = "generate_classes"
    icon = "shape-outline"
    params_model = ClassesParams
    outputs = (Port("rows", "x1, x2, …, c1, c2, … and class.", (Kind.ROWS,)),)

    def __init__(self, params: ClassesParams, site: Site) -> None:
        super().__init__(params, site)
        numbers = [(name, pa.float64()) for name in names("x", params.numbers)]
        texts = [(name, pa.string()) for name in (*names("c", params.categories), "class")]
        self.streams["rows"] = Stream(pa.schema(numbers + texts))

    def most_rows(self) -> int:
        """Each concept in a batch needs its own table of centres."""
        params = self.params
        concepts = VALUES_AT_ONCE // (params.classes * max(1, params.numbers + params.categories))
        return min(super().most_rows(), concepts * (params.drift or VALUES_AT_ONCE))

    def make(self, first: int, count: int) -> list[pa.Array]:
        params, seed = self.params, self.params.seed
        chance = draws.uniform(seed, _ROW, first, count, 3 + params.numbers + params.categories)
        concept = stages(first, chance[:, 0], params.drift, params.drift_width)
        oldest = int(concept.min())
        lines = (oldest * params.classes, (int(concept.max()) - oldest + 1) * params.classes)
        centres = _CENTRE_SPREAD * draws.normal(seed, _CENTRES, *lines, params.numbers)
        favourites = (draws.uniform(seed, _FAVOURITES, *lines, params.categories) * len(_VALUES)).astype(np.int64)
        numbers, values, labels = _shape_rows(
            chance, concept - oldest, centres, favourites, params.classes, params.noise
        )
        return [
            *map(pa.array, numbers),
            *(pa.array(_VALUES, pa.string()).take(column) for column in values),
            pa.array(names("class", params.classes), pa.string()).take(labels),
        ]
