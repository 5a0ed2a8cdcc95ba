"""The contract of a box without inputs."""

from collections.abc import Callable
from typing import Self

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Batches, Box, P
from workbench.core.box.pacing import Pace, PacedParams
from workbench.core.box.views import Table


class LastRowGrew(BoxError):
    """Raised on restoring a source whose last row was half written, and has been finished since."""


class Source(Box[P]):
    """A box without inputs. The engine asks it for rows, when its pace says or when the flow has room.

    A source that learns its columns from its first rows leaves `streams` empty until `ready_at` has seen them.
    """

    endless = False
    live = False
    """The source's rows come from outside, when they will."""
    is_fed = False
    """Each run hands the source its rows anew, so a resume expects more without looking."""
    pushes = False
    """The source's rows join the queues as soon as they are ready, whether or not the flow has dealt with the last."""
    asks_for_checkpoint = False
    """A checkpoint must come before its next row, as when that may be half written. The engine clears this."""
    gives_heartbeats = False
    """Whether a box after the source would hear them. The engine sets this."""
    wake: Callable[[], None] = staticmethod(lambda: None)
    """Any thread may call this to wake an idle engine."""

    @classmethod
    def free_parameters(cls) -> set[str]:
        return set(PacedParams.model_fields)

    @property
    def can_replay(self) -> bool:
        """Whether, after a resume, the source gives again the rows that followed the checkpoint."""
        return not self.live

    @property
    def is_logged(self) -> bool:
        """Whether the source does that from a log, which it leaves to any successor."""
        return False

    @property
    def pacing(self) -> PacedParams:
        return self.params if isinstance(self.params, PacedParams) else PacedParams()

    @property
    def can_wait(self) -> bool:
        """A source that cannot wait delivers even when the queues are over their budget, and they spill."""
        return self.pacing.can_wait and not (self.live and self.pushes)

    def retune(self, fresh: Self) -> None:
        self.params = fresh.params

    def beginning(self) -> list[str]:
        """Digests of how the source's rows begin, if another run would give them again.

        Two runs have the same rows, as far as both go, if the digests of one begin those of the other.
        """
        return []

    def is_in_order(self, column: str) -> bool:
        """Whether the values of this column, apart from missing ones, are known never to fall from a row to the next.

        It is asked when a flow is compiled, of a source that ends. Rows that may be out of order are sorted before a
        window of time, so false is always safe, but keeps that window waiting for the end.
        """
        return False

    def timetable(self, batch_rows: int, seed: int) -> Pace:
        return Pace(self.pacing, batch_rows, seed)

    def ready_at(self, now: float) -> float:
        """When the next rows, or the end, came or will come, on the clock that reads `now`. Infinite if unknown."""
        return 0.0

    def take_heartbeat(self) -> int:
        """After a read: if not 0, a time in microseconds since 1970. All that had arrived by then has been given."""
        return 0

    @property
    def replays_from(self) -> int:
        """When its next rows arrived, if an earlier run logged them. Such rows are read in that order. Otherwise 0."""
        return 0

    def wind_down(self) -> bool:
        """Before a stop. Whether it must be read again, to acknowledge the rows that it has given. It takes no more."""
        return False

    def progress(self) -> float | None:
        """The share of its rows that the source has given, if it can tell."""
        return None

    def preview(self) -> list[Table]:
        """The source's first rows, those rejected among them and the values that did not fit, found without a run."""
        return []

    def first_rows(self) -> pa.Table | None:
        """The rows of the preview, for guesses. It changes nothing, even during a run."""
        return None

    @property
    def is_spent(self) -> bool:
        """Whether the source knows that it has no more rows, so that its end need not wait for its timetable."""
        return False

    def check_whole(self) -> None:
        """Called after the last row. Raises BoxError if the rows are not a sound reading of the input."""

    def read(self, limit: int) -> Batches | None:
        """Up to `limit` more rows over all outputs, or None at the end. It must not wait for a live feed."""
        raise NotImplementedError
