"""A second copy of a short past, as numbers, for a miner that reads it again and again.

Decoding the archive and looking up its names takes far longer than counting in it.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Codes, Index, Ints, kernel
from workbench.core.history.disk_stream import allotted
from workbench.core.rows import draws
from workbench.models.patterns.baskets import NO_NAMES, CodedBaskets, places_in, with_codes


class CodedPast:
    """All baskets from the first, in two files of `disk_bytes`. Only the items' `names` are in memory."""

    def __init__(self, folder: Path) -> None:
        self._offsets, self._items = folder / "offsets", folder / "items"
        self._offsets.write_bytes(bytes(8))
        self._items.write_bytes(b"")
        self.names, self.disk_bytes, self._item_count = NO_NAMES, 8, 0

    def add(self, baskets: pa.ListArray) -> None:
        self.names, (offsets, items) = with_codes(baskets, self.names)
        for path, numbers in ((self._offsets, self._item_count + offsets[1:]), (self._items, items)):
            with path.open("ab") as file:
                self.disk_bytes += file.write(numbers.data)
        self._item_count += len(items)

    def samples(self, names: pa.StringArray, epoch_sizes: list[int]) -> "CodedSamples":
        baskets = CodedBaskets(np.fromfile(self._offsets, np.int64), np.fromfile(self._items, np.int32))
        return CodedSamples(baskets, places_in(self.names, names), epoch_sizes)

    def remove(self) -> None:
        self._offsets.unlink()
        self._items.unlink()


class CodedSamples:
    """The very samples that a `DiskStream` over epochs of these sizes would give, with each item as its `place`."""

    def __init__(self, baskets: CodedBaskets, places: Codes, epoch_sizes: list[int]) -> None:
        self._baskets, self._places, self._sizes = baskets, places, np.array(epoch_sizes, np.int64)
        drawn = draws.for_positions(np.arange(1, baskets.size + 1))
        self._draws = np.split(drawn, np.cumsum(self._sizes[:-1]))
        self._edges = [np.append(np.sort(drawn), np.inf) for drawn in self._draws]
        self._taken = np.zeros_like(self._sizes)

    def read(self, share: float) -> CodedBaskets:
        """Those that, with all that were read before, make this share of the past."""
        lows, self._taken = self._taken, np.maximum(self._taken, allotted(self._sizes, share))
        epochs = zip(self._draws, self._edges, lows, self._taken, strict=True)
        is_read = [(edges[low] <= drawn) & (drawn < edges[high]) for drawn, edges, low, high in epochs]
        chosen = np.flatnonzero(np.concatenate(is_read))
        offsets, items = np.zeros(len(chosen) + 1, np.int64), np.empty(len(self._baskets.items), np.int32)
        _gather(self._baskets, chosen, self._places, offsets, items)
        return CodedBaskets(offsets, items[: offsets[-1]].copy())


@kernel
def _gather(baskets: CodedBaskets, chosen: Ints, places: Codes, offsets: Ints, items: Codes) -> None:
    filled = Index(0)
    for index in range(len(chosen)):
        for at in range(Index(baskets.offsets[chosen[index]]), Index(baskets.offsets[chosen[index] + 1])):
            items[filled] = place = places[Index(baskets.items[at])]
            filled += Index(place >= 0)
        offsets[index + 1] = filled
