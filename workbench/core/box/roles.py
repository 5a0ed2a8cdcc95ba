"""What only some boxes do. A box opts into a role by naming it among its bases, before `Box` or `Source`.

A role's defaults do nothing, so the rest of the program asks any box through `as_role`, without testing its type.
"""

import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from workbench.core.base.files import portable
from workbench.core.box.box import Box, Catalog, Output

R = TypeVar("R")

STANDARD_INPUT = "reads standard input"

ITS_TIME = ""
"""In place of a column's name: a stream's time, whether that is a column or hidden."""

Target = tuple[Path, str | None]
"""A resolved path, and the table in it if that is all that is written."""


def as_role(box: Box[Any], role: type[R]) -> R:
    """The box itself if it has the role, and otherwise the role's defaults."""
    return box if isinstance(box, role) else role()


class ReadsFiles:
    """The constructor names the files in `reads`, so that no box overwrites them."""

    reads: Sequence[Path] = ()

    def would_read(self, path: Path) -> bool:
        """Whether a file at this resolved path would be read, beyond those in `reads`."""
        return False


class WritesFiles:
    """The constructor names the files in `writes`, so that clashes are found before the run."""

    writes: Sequence[Path] = ()
    table: str | None = None
    """The one table that the box writes, if other boxes may write other tables of the same file."""
    closes_first = False
    """The box's `close` has work that may fail, so it must come before any other box replaces a file."""

    @property
    def targets(self) -> set[Target]:
        return {(path.resolve(), self.table) for path in self.writes}

    def would_write(self, path: Path) -> bool:
        """Whether a file at this resolved path would be written, beyond those in `writes`."""
        return False

    def spare(self, taken: Collection[Target]) -> None:
        """Called before `open` if an edit starts the box, which must then replace no file, nor any target `taken`."""


class Connects:
    """The box touches something outside the flow other than a file, and the analyst is told of it."""

    uses: Sequence[str] = ()
    """What the box touches, as in "listens on 127.0.0.1:9000"."""
    is_networked = False
    """What the box `uses` are addresses, which a flow from elsewhere may not use unasked."""
    link = ""
    """The state of the connection, in a word or two. Any thread may set it.

    While there is none it must be "connecting", or end in "retrying", as in "cut off; retrying". The window, the log,
    the metrics and the health check all go by that.
    """


def is_down(link: str) -> bool:
    """Whether the `link` of a box that `Connects` says that it has no connection."""
    return link == "connecting" or link.endswith("retrying")


class Delivers:
    """The box can tell whether its rows have got to where it sends them, or are still with it.

    Any other box that `has_effects` is taken to have delivered them only once it has closed.
    """

    @property
    def has_undelivered_rows(self) -> bool:
        return False


class Commits:
    """The source tells its broker which rows are safe, so it is closed after all the other boxes."""

    safe_below: Callable[[], int] = staticmethod(lambda: 0)
    """The position below which every output has the source's rows, but for any that are still queued.

    It is 0 if a box after the source has failed, or has rows yet to deliver. The engine sets it before `open`.
    """


class Ticks:
    """The box has work to do as time passes."""

    def tick(self, now: float) -> None:
        """Called about ten times a second, rows or no rows, with the seconds since the run began."""


class HearsHeartbeats:
    """The box waits for time to pass on a live input, and must not wait for ever if no row comes.

    A live source sends a heartbeat four times a second, while it is connected. Heartbeats have their places among the
    rows, and are logged with them, so the box reads no clock and a resume repeats what it did.
    """

    wants_heartbeats = False

    def hear_heartbeat(self, stamp: int) -> Output:
        """The box has had all the rows that had arrived by this time, in microseconds since 1970."""
        return {}


class TakesAnyColumns:
    """The box is checked on a stream without columns until the real ones are known, and is then made again."""


class Alerts(Ticks, TakesAnyColumns):
    """The box keeps watch: it is opened and ticks even while it waits for its input's columns."""

    alert: Callable[[str], None] = staticmethod(lambda text: None)
    """Puts a line before the analyst, in the window or the terminal. The engine sets it before `open`."""

    @property
    def minds_silence(self) -> bool:
        """Whether it would take rows that k holds back for a gap in the stream."""
        return False


class Interruptible:
    """One of the box's steps may take long, and can be cut off."""

    def interrupt(self) -> None:
        """Another thread calls this when Stop will wait no longer for the step that the box is in."""


class NoticesRemoval:
    """The box's `finish` or `close` must know whether the stream has really ended."""

    is_cut_short = False
    """An edit is taking the box out of the flow, so `finish` does not mean that it has had all its rows."""


class Sheddable:
    """The box can make do with a sample of one input, when the flow sheds load."""

    sampled_port: ClassVar[str | None] = None
    sensitivity: ClassVar[float] = 0.0
    """How fast the box's error grows as the sample shrinks, where a count has 1. It needs a `weight_param`, weight.

    With 0 the box treats each row by itself, so its input is sampled only as far as its readers all allow.
    """

    @classmethod
    def free_parameters(cls) -> set[str]:
        return {"weight"} if cls.sensitivity else set()


class NeedsEveryRow:
    """No sample of the inputs in `whole_ports` will do, so nothing is shed anywhere before them."""

    whole_ports: ClassVar[tuple[str, ...]] = ()


class NumbersRows:
    """The box's output rows need not have the positions of its last input, as those of other boxes do."""

    renumbers = False
    """The box numbers its output rows itself. `held_from` must then always give the next number."""
    numbering_port: str | None = None
    """Otherwise, the input whose positions its rows have."""

    def number_for(self, position: int) -> int:
        """The lowest position at which the box would emit a row that came at this position or later."""
        return position


class AnswersOnce:
    """If the box `is_whole`, it gives nothing until its input ends, and then an answer for all of it.

    When an edit starts such a box, its file is read again if no other branch uses that.
    """

    is_whole = False


class GoesByTime:
    """The box says which inputs must be in order. For any other, a duration or an order by time means all of them."""

    timed_ports: Mapping[str, str | None] = {}
    """For each such port, its column of times or numbers, or None for its hidden time."""


class Shuffles:
    """The box takes an input that ends in a random order, which is the same in every run."""

    shuffled_port: str | None = None


class KeepsOrder:
    """The box gives rows in the order of its last input, or of its `numbering_port`, with their values as they were.

    So a window of time after the box can stream a file that is in order. Of other boxes, only the hidden time is
    taken to keep its order.
    """

    sorted_by: str | None = None
    """A column, or ITS_TIME, that is in order whatever the input is."""

    def column_behind(self, column: str) -> str | None:
        """The input's name for a column of the output or for ITS_TIME, or None if the values are not the input's."""
        return column


class ReadsColumns:
    """The box needs only some columns of the inputs in `columns_read`, and may be given missing values in the rest.

    Of those inputs it needs what is listed, what its column parameters name or were guessed to be, its time if a
    parameter is a duration or it goes by time, and what it passes on for a later box.
    """

    columns_read: Mapping[str, Collection[str]] = {}
    """For each input, the other columns that its results or its views depend on. One may be ITS_TIME."""
    passing_outputs: tuple[str, ...] = ()
    """The outputs that end with all the columns of its input, whatever they are called there."""
    columns_passed: Mapping[tuple[str, str], Sequence[str | None]] = {}
    """Instead, for an output and an input: the column that is behind each of the output's last ones, or None."""


class ReadsUpstream:
    """The box also reads streams from further upstream than its arrows."""

    extra_inputs: Mapping[str, str] = {}
    """The streams, by the port that takes each. They are not drawn or saved."""


class NeedsExtra:
    """The box uses a library that is installed on request. `extra` has a module of that, and the extra's name."""

    extra: ClassVar[tuple[str, str]]

    @classmethod
    def needs_extra(cls, using: Mapping[str, Any]) -> bool:
        """With these parameters, as they are written."""
        return True


class RunsNearInput:
    """On a cluster, the box runs where its rows arrive."""


class Claim(NamedTuple):
    """The runs on one folder of checkpoints have written all of an `output` from the extent `start` on.

    That is None if others have written there too. `beginnings` are those of the sources behind the box.
    """

    output: str
    start: int | None
    beginnings: list[list[str]]


class LogRoom(NamedTuple):
    """Where a source may log the rows that it cannot ask for again. If the run `is_afresh`, those there are spent."""

    folder: Path
    quota: int
    is_afresh: bool = False

    def of(self, source: str) -> "LogRoom":
        return self._replace(folder=self.folder / f"{portable(source)[:50]}-{zlib.crc32(source.encode()):08x}")


class Recovery(NamedTuple):
    """What a box is told, before it opens, in a run that saves checkpoints.

    `token` is the same at every resume. If it `is_replayed`, the rows that followed the checkpoint will come again.
    Checkpoints that do not `last` go with the run. `extent` is the box's own, from when the last run closed it.
    """

    token: str
    is_replayed: bool
    lasts: bool
    is_resuming: bool = False
    extent: int | None = None
    claim: Claim | None = None
    log: LogRoom | None = None


class Recovers:
    """The box has effects outside its own state, which a resume must take up or undo.

    A run that resumes calls `open`, then restores the box's state, and then calls `go_on`.
    """

    recovery: Recovery | None = None
    """Set before `open`, in a run that saves checkpoints."""
    empty_extent = 0

    def go_on(self) -> None:
        """Every box has been restored, so this one may undo what it wrote after the checkpoint, or start to listen."""

    def at_checkpoint(self, *, is_final: bool) -> None:
        """The box's state is about to be taken for a checkpoint. This must change none of its later output.

        If that `is_final`, the last source is about to end.
        """

    def when_saved(self) -> Callable[[], None]:
        """Called as a source's state is taken. What it returns is called once that checkpoint is on disk, if ever.

        Every box has then dealt with all the rows that the sources had given. A cluster does not call this.
        """
        return lambda: None

    def extent(self) -> int | None:
        """How much there is now of an output that others may add to, by which to tell that they have."""
        return None

    def take_back(self, extent: int) -> None:
        """The run starts afresh, and will write again what follows this extent. The box is open, and has had no row."""


class MayBeUnsavable:
    """With some parameters, the box cannot be saved in a checkpoint."""

    @classmethod
    def why_unsavable(cls, using: Mapping[str, Any], catalog: Catalog) -> str:
        """The reason, if it is known before the run; otherwise empty."""
        return ""


def why_unsavable(kind: type[Box[Any]], using: Mapping[str, Any], catalog: Catalog) -> str:
    return kind.why_unsavable(using, catalog) if issubclass(kind, MayBeUnsavable) else ""


def has_effects(box: Box[Any]) -> bool:
    """Whether anything outside the flow would notice a second copy of the box."""
    return bool(as_role(box, WritesFiles).writes or as_role(box, Connects).uses) or isinstance(box, Alerts)
