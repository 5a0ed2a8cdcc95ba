"""What the engine needs of a box that keeps a history, and the source that plays its past back."""

from collections.abc import Generator
from typing import Any

from workbench.core.box.box import Batches, Box, Ending, P, Port, Site
from workbench.core.box.params import Params
from workbench.core.box.source import Source
from workbench.core.history.disk_stream import DiskStream
from workbench.core.history.past import Past
from workbench.core.rows.batch import Batch


class Keeper(Box[P]):
    """Passes its one input on, under row numbers that go on from those of earlier runs."""

    def hear_of(self, sources: list[Source[Any]]) -> None:
        """Before `open`: where its rows come from."""

    def recall(self, past: Past, frontier: int) -> DiskStream:
        """Of the rows before all that it has yet to emit. Its input has reached `frontier`."""
        raise NotImplementedError

    def keeps_later_rows(self, frontier: int) -> bool:
        """Beyond those that it would `recall`, as when an input is read a second time."""
        return False


class Recall(Source[Params]):
    name = "recall"
    params_model = Params
    outputs = (Port("rows", ""),)

    def __init__(self, keeper: Keeper[Any], stream: DiskStream, sample: int | None) -> None:
        super().__init__(Params(), Site(keeper.site.name, keeper.site.folder, keeper.site.catalog))
        (self.streams["rows"],) = keeper.streams.values()
        self._stream, self._wanted = stream, min(stream.rows, sample or stream.rows)
        self._epochs: Generator[Batch, None, None] = stream.read(self._wanted / max(1, stream.rows), lambda it: it)
        self._in_hand: Batch | None = None
        self.rows = 0

    def progress(self) -> float:
        return min(1.0, self.rows / max(1, self._wanted))

    def read(self, limit: int) -> Batches | None:
        if not self._in_hand and (epoch := next(self._epochs, None)) is not None:
            self._in_hand = epoch
        elif not self._in_hand:
            return None
        last = self._in_hand.position[:limit][-1:]
        given, self._in_hand = self._in_hand.split(int(last.sum()) + 1)  # rows that share a number stay together
        self.rows += len(given)
        return {"rows": given}

    def close(self, ending: Ending) -> None:
        self._epochs.close()
        self._stream.close()
