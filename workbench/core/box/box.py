"""The box contract.

A box is made in two stages. Its constructor checks the parameters against the input streams and describes its outputs
in `streams`; it is quick, changes nothing, and runs at every edit of a flow. `open` then prepares it for one run.

What a box emits must not depend on how its input is cut into batches. It never sleeps, touches a widget or changes a
batch that it was given. All its methods but `interrupt` are called on one thread.

A run that resumes calls `open`, then `restore` with what `snapshot` gave, and then `go_on`.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import load_kernels
from workbench.core.base.restorable import Recovery, Restorable, Saved
from workbench.core.box.pacing import Pace, PacedParams
from workbench.core.box.params import Params, with_start_from
from workbench.core.box.views import Table, View
from workbench.core.rows.batch import END, Batch, Kind, Stream

P = TypeVar("P", bound=Params)

STANDARD_INPUT = "reads standard input"

_WORK_PER_STEP = 20_000_000

Batches = dict[str, Batch]
"""A batch for each of some ports."""

Output = Batches | Iterator[Batches]
"""What a box gives back. It yields pieces to spread long work, or a large result, over several engine steps."""

Target = tuple[Path, str | None]
"""A resolved path, and the table in it if that is all that is written."""

Catalog = Mapping[str, type["Box[Any]"]]


@dataclass(frozen=True)
class Port:
    """`kinds` are those that an input accepts or an output may give; empty means any. `hint` follows a refusal.

    An input that takes `many` streams gives them to its box as the ports "NAME 1", "NAME 2" and so on. The canvas
    folds a `rare` port away unless it is wired or its box is selected.
    """

    name: str
    help: str
    kinds: tuple[Kind, ...] = ()
    required: bool = True
    hint: str = ""
    many: bool = False
    rare: bool = False


@dataclass(frozen=True)
class Order:
    """How a box with several inputs takes their rows.

    `row`: by position, with ties in the order of `ports`. `port`: all of each port in turn. `arrival`: as they come.
    `time`: as `row`, but each row's position is replaced by the latest time so far in its port's column of `times`,
    or in the hidden time where that is None.

    Whatever the rest do, the ports that are `loaded` are read first, each in full.
    """

    by: Literal["row", "port", "arrival", "time"] = "row"
    ports: tuple[str, ...] = ()
    times: Mapping[str, str | None] = field(default_factory=dict)
    loaded: tuple[str, ...] = ()

    @property
    def read_first(self) -> tuple[str, ...]:
        return (*self.loaded, *(self.ports[:-1] if self.by == "port" else ()))


@dataclass(frozen=True)
class Site:
    """Where a box stands in its flow. `sources` names the source behind each input; `wired`, the outputs in use."""

    name: str
    folder: Path
    catalog: Catalog
    inputs: Mapping[str, Stream] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    wired: frozenset[str] = frozenset()

    @property
    def has_one_source(self) -> bool:
        return len(set(self.sources.values())) == 1

    def usual_order(self) -> Literal["row", "time", "arrival"]:
        """In which to take the rows of all its inputs, unless the analyst says otherwise."""
        if self.has_one_source:
            return "row"
        if all(stream.time for stream in self.inputs.values()):
            return "time"
        return "arrival" if any(stream.live for stream in self.inputs.values()) else "row"

    def path(self, written: str) -> Path:
        """The file that a path in the flow means. Either slash separates folders, so flows move between systems."""
        try:
            path = Path(written.replace("\\", "/"))
            path = self.folder / (path.expanduser() if path.parts[:1] == ("~",) else path)
            path.resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise BoxError(f'"{written}" is not a usable path: {error}', "path") from None
        return path


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


def total_bytes(*parts: Sized) -> int:
    return sum(part.nbytes for part in parts)


def in_steps(take: Callable[[Batches], Batches], arrived: Batches, work_per_row: int) -> Output:
    """Apply `take` to a costly batch in parts, so that Stop and k need not wait. Work is in inner-loop rounds."""
    rows = max(1, _WORK_PER_STEP // work_per_row)
    longest = max(arrived.values(), key=len)
    if len(longest) <= rows:
        return take(arrived)

    def parts(rest: Batches) -> Iterator[Batches]:
        for position in (*longest.position[rows::rows].tolist(), END):
            halves = {port: batch.split(position) for port, batch in rest.items()}
            rest = {port: later for port, (_, later) in halves.items()}
            yield {port: now for port, (now, _) in halves.items()}

    return map(take, parts(arrived))


class Ending(StrEnum):
    """A run is `flawed` for a box whose own branch was sound, when another branch has failed.

    One that is `suspended` leaves its files as they are, for a box that goes on from a checkpoint.
    """

    DONE = "done"
    STOPPED = "stopped"
    FLAWED = "flawed"
    FAILED = "failed"
    SUSPENDED = "suspended"


class Box(Restorable, Generic[P]):
    """An operator. The first line of a subclass's docstring is its help in the palette; the rest is its reference."""

    name: ClassVar[str]
    family: ClassVar[str]
    icon: ClassVar[str]
    """The name of a Material Design icon."""
    params_model: ClassVar[type[Params]]
    inputs: ClassVar[tuple[Port, ...]] = ()
    outputs: ClassVar[tuple[Port, ...]] = ()
    needs_columns: ClassVar[bool] = True
    """If false, it is checked on a stream without columns until the real ones are known, and then made again."""
    closes_first = False
    """Its `close` has work that may fail, so it must come before any other box replaces a file."""
    is_networked = False
    """What it `uses` are addresses, which a flow from elsewhere may not use unasked."""
    keeps_watch = False
    """Without `needs_columns`: its stand-in is opened and ticks while it waits for them."""
    alert: Callable[[str], None] = staticmethod(lambda text: None)
    """Puts a line before the analyst, in the window or the terminal."""
    renumbers = False
    """It numbers its output rows itself. `held_from` must then always give the next number."""
    numbering_port: str | None = None
    """Otherwise its rows have the positions of this input, or by default of the last."""
    sampled_port: ClassVar[str | None] = None
    """The input of which it can make do with a sample, when the flow sheds load."""
    whole_ports: ClassVar[tuple[str, ...]] = ()
    """Inputs of which no sample will do, so that nothing is shed anywhere before them."""
    sensitivity: ClassVar[float] = 0.0
    """How fast its error grows as that sample shrinks, where a count has 1. It needs a `weight_param` called weight.

    With 0 it treats each row by itself, so its input is sampled only as far as its readers all allow.
    """

    follows_its_stream: ClassVar[bool] = False
    """On a cluster, it runs where its rows arrive."""
    recovery: Recovery | None = None
    unsaved: ClassVar[tuple[str, ...]] = (
        *("params", "site", "streams", "order", "extra_inputs", "reads", "writes", "table", "uses", "link", "guesses"),
        *("choices", "notes", "is_cut_short", "alert", "wake", "recovery", "closes_first", "is_networked"),
    )

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.inputs and hasattr(cls, "params_model"):
            cls.params_model = with_start_from(cls.params_model)

    def __init__(self, params: P, site: Site) -> None:
        self.params = params
        self.site = site
        self.streams: dict[str, Stream] = {}
        self.order = Order()
        self.extra_inputs: dict[str, str] = {}
        """Streams from further upstream that the box also reads, by port. They are not drawn or saved."""
        self.reads: list[Path] = []
        self.writes: list[Path] = []
        self.table: str | None = None
        """The one table that it writes, if other boxes may write other tables of the same file."""
        self.uses: list[str] = []
        """What it touches other than files, as in "listens on 127.0.0.1:9000"."""
        self.link = ""
        """The state of its connection, in a word or two."""
        self.guesses: dict[str, str] = {}
        """What it decided for parameters that were left for it to guess."""
        self.choices: dict[str, list[str]] = {}
        """Values to offer for parameters, such as the sheets of a workbook."""
        self.notes: dict[str, str] = {}
        """What the analyst should know about guesses made and rows left out, by topic."""
        self.rejected = 0
        self.is_cut_short = False
        """An edit is taking it out of the flow, so `finish` does not mean that it has had all its rows."""

    @property
    def targets(self) -> set[Target]:
        return {(path.resolve(), self.table) for path in self.writes}

    @classmethod
    def help(cls) -> str:
        return (cls.__doc__ or "").strip().splitlines()[0]

    @classmethod
    def warm_up(cls) -> None:
        """Load its code while it waits to learn its input's columns, so that the first row need not wait for that."""
        package = cls.__module__.rpartition(".")[0]
        load_kernels(*[module for module in list(sys.modules) if module.startswith(package + ".")])

    @classmethod
    def free_parameters(cls) -> set[str]:
        """Those that may change between a checkpoint and the run that resumes from it."""
        return {"weight"} if cls.sensitivity else set()

    @classmethod
    def why_unsavable(cls, using: Mapping[str, Any], catalog: Catalog) -> str:
        """With these parameters, if that is known beforehand."""
        return ""

    def would_read(self, path: Path) -> bool:
        """Whether a file at this resolved path would be read, beyond those in `reads`."""
        return False

    def would_write(self, path: Path) -> bool:
        return False

    def spare(self, taken: Collection[Target]) -> None:
        """Before `open`, if an edit starts it. Lacking the earlier rows, it must replace no file, nor any `taken`."""

    def retune(self, fresh: Self) -> None:
        """Take over the `live` parameters of a box that was built after an edit, and will never be opened."""
        self.params, self.site, self.streams = fresh.params, fresh.site, fresh.streams

    def open(self) -> None:
        """Allocate state, load kernels and open files."""

    def snapshot(self) -> Saved:
        return super().snapshot() | {"told": self.notes.copy()}

    def restore(self, saved: Saved) -> None:
        self.notes |= saved.pop("told")
        super().restore(saved)

    def go_on(self) -> None:
        """Every box has been restored, so it may now undo what it wrote after the checkpoint, or start to listen."""

    def extent(self) -> int | None:
        """How much there is now of an output that others may add to, by which to tell that they have."""
        return None

    def process(self, arrived: Batches) -> Output:
        """Take rows. When several ports have some, take them in the `row` sense of `self.order`."""
        raise NotImplementedError

    def finish(self) -> Output:
        """Emit what is left, once every input has ended."""
        return {}

    def tick(self, now: float) -> None:
        """Called about ten times a second, rows or no rows, with the seconds since the run began."""

    def interrupt(self) -> None:
        """Another thread calls this when Stop will wait no longer for the step that it is in."""

    def close(self, ending: Ending) -> None:
        """Release files, and publish or discard what was written. Called when the run is over, or its branch fails."""

    def held_from(self, output: str) -> int | None:
        """The lowest position at which it may yet emit on a port, for rows that it has already taken."""
        return None

    def number_for(self, position: int) -> int:
        """The lowest position at which it would emit a row that came at this one or later."""
        return position

    def state_bytes(self) -> int:
        return 0

    def views(self) -> list[View]:
        """What it shows now, beyond its latest rows. Looking must not change later output."""
        return []

    def summary(self) -> str:
        """The result so far, in a line."""
        return ""


class Source(Box[P]):
    """A box without inputs. The engine asks it for rows, when its pace says or when the flow has room.

    One that learns its columns from its first rows leaves `streams` empty until `ready_at` has seen them.
    """

    endless = False
    live = False
    """Its rows come from outside, when they will."""
    pushes = False
    """Its rows join the queues as soon as they are ready, whether or not the flow has dealt with the last."""
    wake: Callable[[], None] = staticmethod(lambda: None)
    """Any thread may call this to rouse an idle engine."""

    unsaved: ClassVar[tuple[str, ...]] = ("endless", "live", "pushes")

    @classmethod
    def free_parameters(cls) -> set[str]:
        return set(PacedParams.model_fields)

    @property
    def can_replay(self) -> bool:
        """After a resume, it gives again the rows that followed the checkpoint."""
        return not self.live

    @property
    def pacing(self) -> PacedParams:
        return self.params if isinstance(self.params, PacedParams) else PacedParams()

    @property
    def can_wait(self) -> bool:
        """If not, it delivers even when the queues are over their budget, and they spill."""
        return self.pacing.can_wait and not (self.live and self.pushes)

    def retune(self, fresh: Self) -> None:
        self.params = fresh.params

    def beginning(self) -> list[str]:
        """Digests of how its rows begin, if another run would give them again.

        Two runs have the same rows, as far as both go, if the digests of one begin those of the other.
        """
        return []

    def timetable(self, batch_rows: int, seed: int) -> Pace:
        return Pace(self.pacing, batch_rows, seed)

    def ready_at(self, now: float) -> float:
        """When its next rows, or its end, came or will come, on the clock that reads `now`. Infinite if unknown."""
        return 0.0

    def progress(self) -> float | None:
        """The share of its rows that it has given, if it can tell."""
        return None

    def preview(self) -> list[Table]:
        """Its first rows and those rejected among them, found without a run."""
        return []

    @property
    def is_spent(self) -> bool:
        """True if it already knows that it has no more rows, so that the end need not wait for its timetable."""
        return False

    def read(self, limit: int) -> Batches | None:
        """Up to `limit` more rows over all outputs, or None at the end. It must not wait for a live feed."""
        raise NotImplementedError
