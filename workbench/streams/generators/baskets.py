"""Market baskets in the manner of IBM's Quest generator."""

from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Codes, Floats, Floats2, Ints2, inlined, kernel
from workbench.core.base.state import UNSAVED
from workbench.core.box.box import Port, Site
from workbench.core.box.params import param
from workbench.core.rows import draws
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.columns import ITEMS
from workbench.streams.generators.generator import Generator, GeneratorParams, names

_ROW, _PATTERN_ITEMS, _PATTERN_SHAPES = range(3)


class GenerateBasketsParams(GeneratorParams):
    items: int = param(1000, "How many different items there are.", least=1, most=500_000)
    basket_size: float = param(10, "About how many items a basket has.", least=1, most=50)
    patterns: int = param(200, "How many sets of items tend to be bought together.", least=1, most=100_000)
    pattern_size: float = param(4, "About how many items a pattern has.", least=1, most=10)
    drift: int | None = param(None, "The patterns are replaced this often.", unit="rows", least=100, null="never")


@inlined
def _poisson(mean: float, draw: float) -> int:
    count, chance = 0, np.exp(-mean)
    while draw > chance > 0:
        draw -= chance
        count += 1
        chance *= mean / count
    return count


@kernel
def _fill_baskets(
    chance: Floats2, patterns: Ints2, shapes: Floats2, popularity: Floats, basket_size: float, pattern_size: float
) -> tuple[Codes, Codes]:
    """Add patterns, each with some items dropped, until a basket reaches its size or its draws run out."""
    offsets, items = np.zeros(len(chance) + 1, np.int32), np.empty(chance.size, np.int32)
    filled = 0
    for row in range(len(chance)):
        size, used = 1 + _poisson(basket_size - 1, chance[row, 0]), 1
        while filled - offsets[row] < size and used + patterns.shape[1] < chance.shape[1]:
            pattern = np.searchsorted(popularity, chance[row, used] * popularity[-1])
            length = min(patterns.shape[1], 1 + _poisson(pattern_size - 1, shapes[pattern, 1]))
            for place in range(length):
                kept = chance[row, used + 1 + place] > 0.5 * shapes[pattern, 2]
                if kept and not (items[offsets[row] : filled] == patterns[pattern, place]).any():
                    items[filled] = patterns[pattern, place]
                    filled += 1
            used += 1 + length
        offsets[row + 1] = filled
    return offsets, items[:filled]


class GenerateBaskets(Generator[GenerateBasketsParams]):
    """Makes market baskets with patterns hidden in them.

    As in IBM's Quest generator, sizes are Poisson, patterns have exponentially distributed popularity, and each
    pattern loses some of its items on the way into a basket.
    """

    name = "generate_baskets"
    icon = "basket-outline"
    params_model = GenerateBasketsParams
    outputs = (Port("baskets", "One column, items.", (Kind.BASKETS,)),)

    _era: Annotated[int, UNSAVED]
    """The stretch between two drifts for which the next three were drawn."""
    _patterns: Annotated[Ints2, UNSAVED]
    _shapes: Annotated[Floats2, UNSAVED]
    _popularity: Annotated[Floats, UNSAVED]

    def __init__(self, params: GenerateBasketsParams, site: Site) -> None:
        super().__init__(params, site)
        self.streams["baskets"] = Stream(pa.schema({"items": ITEMS}), Kind.BASKETS)
        self._longest = int(2 * params.pattern_size) + 2
        self._era = -1

    def open(self) -> None:
        super().open()
        self._names = pa.array(names("item", self.params.items))

    def make(self, first: int, count: int) -> list[pa.Array]:
        params, parts, stop = self.params, [], first + count
        while first < stop:
            era, into = divmod(first, params.drift or stop)
            rows = min(stop - first, (params.drift or stop) - into)
            if era != self._era:
                self._draw_patterns(era)
            chance = draws.uniform(params.seed, _ROW, first, rows, int(4 * params.basket_size) + self._longest + 2)
            offsets, items = _fill_baskets(
                chance, self._patterns, self._shapes, self._popularity, params.basket_size, params.pattern_size
            )
            parts.append(pa.ListArray.from_arrays(offsets, self._names.take(items)))
            first += rows
        return [pa.concat_arrays(parts)]

    def _draw_patterns(self, era: int) -> None:
        params = self.params
        lines = (era * params.patterns, params.patterns)
        self._era = era
        self._patterns = (draws.uniform(params.seed, _PATTERN_ITEMS, *lines, self._longest) * params.items).astype(
            np.int64
        )
        self._shapes = draws.uniform(params.seed, _PATTERN_SHAPES, *lines, 3)
        self._popularity = np.cumsum(-np.log(self._shapes[:, 0]))
