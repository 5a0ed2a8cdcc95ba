"""The SEA concepts of Street and Kim (2001)."""

import numpy as np
import pyarrow as pa

from workbench.core.box.box import Port, Site
from workbench.core.box.params import param
from workbench.core.rows import draws
from workbench.core.rows.batch import Kind, Stream
from workbench.streams.generators.drift import checked_concepts, drift_param, drift_width_param, noise_param, stages
from workbench.streams.generators.generator import Generator, GeneratorParams, names

_THRESHOLDS = np.array([8, 9, 7, 9.5])


class SeaParams(GeneratorParams):
    concepts: list[float] = param([1, 2, 3, 4], "Which of the four concepts to go through, over and over.")
    drift: int | None = drift_param(25_000)
    drift_width: int = drift_width_param()
    noise: float = noise_param(0.1)


class GenerateSea(Generator[SeaParams]):
    """Makes the SEA stream, whose class boundary jumps.

    After Street and Kim (2001), with MOA's columns. Three numbers are uniform from 0 to 10, and the third is
    irrelevant. A row is in `groupA` if the first two add up to at most a threshold, and otherwise in `groupB`.
    Concepts 1 to 4 have the thresholds 8, 9, 7 and 9.5.
    """

    name = "generate_sea"
    icon = "waves"
    params_model = SeaParams
    outputs = (Port("rows", "attrib1, attrib2, attrib3 and class.", (Kind.ROWS,)),)

    def __init__(self, params: SeaParams, site: Site) -> None:
        super().__init__(params, site)
        self._thresholds = _THRESHOLDS[checked_concepts(params.concepts, len(_THRESHOLDS))]
        numbers = [(name, pa.float64()) for name in names("attrib", 3)]
        self.streams["rows"] = Stream(pa.schema([*numbers, ("class", pa.string())]))

    def make(self, first: int, count: int) -> list[pa.Array]:
        params = self.params
        lag, flip, *chances = draws.uniform(params.seed, 0, first, count, 5).T
        numbers = [(10 * chance).round(6) for chance in chances]
        threshold = self._thresholds[stages(first, lag, params.drift, params.drift_width) % len(self._thresholds)]
        labels = (numbers[0] + numbers[1] > threshold) ^ (flip < params.noise)
        return [*map(pa.array, numbers), pa.array(["groupA", "groupB"], pa.string()).take(labels.astype(np.int8))]
