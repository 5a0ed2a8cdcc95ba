"""What the engine needs of a box that keeps a history, and the source that plays its past back."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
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

    def when_placed(self, work: Callable[[], None]) -> None:
        """Do this as soon as it is known where the past ends, and before another row is emitted."""
        work()

    def recall(self, past: Past, frontier: int) -> DiskStream:
        """Of the rows before all that it has yet to emit. Its input has reached `frontier`."""
        raise NotImplementedError

    def keeps_later_rows(self, frontier: int) -> bool:
        """Beyond those that it would `recall`, as when an input is read a second time."""
        return False


class Recall(Source[Params]):
    """It has no rows until it is told what to `play`."""

    name = "recall"
    params_model = Params
    outputs = (Port("rows", ""),)

    def __init__(self, keeper: Keeper[Any]) -> None:
        super().__init__(Params(), Site(keeper.site.name, keeper.site.folder, keeper.site.catalog))
        (self.streams["rows"],) = keeper.streams.values()
        self._opened = ExitStack()
        self._in_hand: Batch | None = None
        self._epochs: Iterator[Batch] | None = None
        self.rows = self._wanted = 0

    def play(self, stream: DiskStream, sample: int | None) -> None:
        self._wanted = min(stream.rows, sample or stream.rows)
        self._opened.callback(stream.close)
        self._epochs = self._opened.enter_context(
            closing(stream.read(self._wanted / max(1, stream.rows), lambda it: it))
        )

    def ready_at(self, now: float) -> float:
        return math.inf if self._epochs is None else 0.0

    def progress(self) -> float:
        return min(1.0, self.rows / max(1, self._wanted))

    def read(self, limit: int) -> Batches | None:
        assert self._epochs is not None
        if not self._in_hand and (epoch := next(self._epochs, None)) is not None:
            self._in_hand = epoch
        elif not self._in_hand:
            return None
        last = self._in_hand.position[:limit][-1:]
        given, self._in_hand = self._in_hand.split(int(last.sum()) + 1)  # rows that share a number stay together
        self.rows += len(given)
        return {"rows": given}

    def close(self, ending: Ending) -> None:
        self._opened.close()
