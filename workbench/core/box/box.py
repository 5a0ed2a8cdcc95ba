"""The box contract.

A box is made in two stages. Its constructor checks the parameters against the input streams and describes its outputs
in `streams`; it changes nothing, and is quick unless its `Occasion` allows more. `open` then prepares it for one run.

What a box emits must not depend on how its input is cut into batches. It never sleeps, touches a widget or changes a
batch that it was given. All the methods here are called on one thread.

What it must keep across a resume is declared, as `base/state.py` describes. What only some boxes do, such as
writing files or shedding load, is in `roles.py`.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

import pyarrow as pa

from workbench.core.base.addresses import with_variables
from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import Field, stateful
from workbench.core.box.params import Params, with_engine_params
from workbench.core.box.views import View
from workbench.core.rows.batch import END, Batch, Kind, Stream, concatenate

P = TypeVar("P", bound=Params)

_WORK_PER_STEP = 20_000_000

Batches = dict[str, Batch]
"""A batch for each of some ports."""

Output = Batches | Iterator[Batches]
"""What a box gives back. It yields pieces to spread long work, or a large result, over several engine steps."""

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
class Occasion:
    """What a flow is compiled for. For a run, a source may go through its whole input to learn its columns.

    In a check the sources share so many `seconds` for that, and must compile no kernel. Meanwhile a source
    calls `on_progress` with its name and its share done, if it knows that; to stop it, this raises `Stopped`.
    For a run that resumes, `kept` has each source's columns and the names of their types.
    """

    seconds: float = math.inf
    on_progress: Callable[[str, float | None], None] = lambda name, share: None
    kept: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def is_check(self) -> bool:
        return self.seconds < math.inf


CHECK, RUN = Occasion(seconds=10.0), Occasion()


class Stopped(BaseException):
    """The run was stopped before its first row. This is no fault of a box, so nothing must take it for one."""


Servers = Literal["any", "local", "none"]
"""Those that a box's constructor may connect to. It runs before a stranger's flow has been asked about."""


@dataclass(frozen=True)
class Site:
    """Where a box stands in its flow. `sources` names the source behind each input; `wired`, the outputs in use.

    `first_rows` reads those of the source behind an input, if it ends. Boxes in between may have changed them.
    """

    name: str
    folder: Path
    catalog: Catalog
    inputs: Mapping[str, Stream] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    wired: frozenset[str] = frozenset()
    occasion: Occasion = RUN
    first_rows: Callable[[str], pa.Table | None] = field(default=lambda port: None, compare=False)
    may_connect: Servers = "any"

    @property
    def has_one_source(self) -> bool:
        return len(set(self.sources.values())) == 1

    def usual_order(self) -> Literal["row", "time", "arrival"]:
        """The order in which to take the rows of all the inputs, unless the analyst says otherwise."""
        if self.has_one_source:
            return "row"
        if all(stream.time for stream in self.inputs.values()):
            return "time"
        return "arrival" if any(stream.live for stream in self.inputs.values()) else "row"

    def path(self, written: str) -> Path:
        """The file that a path in the flow means. Either slash separates folders, so flows move between systems."""
        try:
            path = Path(with_variables(written, "path").replace("\\", "/"))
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


def each_piece(output: Output) -> Iterator[Batches]:
    return iter([output]) if isinstance(output, dict) else output


def as_one(pieces: Sequence[Batches]) -> Batches:
    ports = dict.fromkeys(port for piece in pieces for port in piece)
    return {port: concatenate([piece[port] for piece in pieces if port in piece]) for port in ports}


def gathered(pieces: Iterator[Batches], most: int) -> Iterator[Batches]:
    """So many pieces as one. A step must be long to be worth another core, and so must the steps that it leads to."""
    some: list[Batches] = []
    try:
        for piece in pieces:
            some.append(piece)
            if len(some) == most:
                whole, some = as_one(some), []
                yield whole
    except Exception:
        yield as_one(some)  # the rows before a failure still go on
        raise
    if some:
        yield as_one(some)


def in_steps(take: Callable[[Batches], Batches], arrived: Batches, work_per_row: int) -> Output:
    """Apply `take` to a costly batch in parts, so that Stop and k need not wait. Work is in inner-loop rounds."""
    longest = max(arrived.values(), key=len)
    if (steps := min(round(len(longest) * work_per_row / _WORK_PER_STEP), len(longest))) <= 1:
        return take(arrived)
    rows = -(-len(longest) // steps)

    def parts(rest: Batches) -> Iterator[Batches]:
        for position in (*longest.position[rows::rows].tolist(), END):
            halves = {port: batch.split(position) for port, batch in rest.items()}
            rest = {port: later for port, (_, later) in halves.items()}
            yield {port: now for port, (now, _) in halves.items()}

    return map(take, parts(arrived))


class Ending(StrEnum):
    """A run is `flawed` for a box whose own branch was sound, when another branch has failed.

    A box that is `suspended` leaves its files as they are, for a box that goes on from a checkpoint.
    """

    DONE = "done"
    STOPPED = "stopped"
    FLAWED = "flawed"
    FAILED = "failed"
    SUSPENDED = "suspended"


@stateful("box")
class Box(Generic[P]):
    """An operator. The first line of a subclass's docstring is its help in the palette; the rest is its reference."""

    name: ClassVar[str]
    family: ClassVar[str]
    icon: ClassVar[str]
    """The name of a Material Design icon."""
    params_model: ClassVar[type[Params]]
    inputs: ClassVar[tuple[Port, ...]] = ()
    outputs: ClassVar[tuple[Port, ...]] = ()

    rejected: Annotated[int, Field("rejected")]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.inputs and hasattr(cls, "params_model"):
            cls.params_model = with_engine_params(cls.params_model)

    def __init__(self, params: P, site: Site) -> None:
        self.params = params
        self.site = site
        self.streams: dict[str, Stream] = {}
        self.order = Order()
        self.guesses: dict[str, str] = {}
        """What the box decided for parameters that were left for it to guess."""
        self.choices: dict[str, list[str]] = {}
        """Values to offer for parameters, such as the sheets of a workbook."""
        self.notes: dict[str, str] = {}
        """What the analyst should know about guesses made and rows left out, by topic."""
        self.rejected = 0

    @property
    def _saved_notes(self) -> Annotated[dict[str, str], Field("notes")]:
        return self.notes.copy()  # a feed's thread may be adding one

    @_saved_notes.setter
    def _saved_notes(self, notes: dict[str, str]) -> None:
        self.notes |= notes

    @property
    def late(self) -> int:
        """How many rows have come late. A box that counts them begins its note "late" with that number."""
        number = self.notes.get("late", "").partition(" row")[0].replace(",", "")
        return int(number) if number.isdecimal() else 0

    @classmethod
    def help(cls) -> str:
        return (cls.__doc__ or "").strip().splitlines()[0]

    @classmethod
    def warm_up(cls) -> None:
        """Load the box's code while it waits for its input's columns, so that the first row is not held up."""
        package = cls.__module__.rpartition(".")[0]
        load_kernels(*[module for module in list(sys.modules) if module.startswith(package + ".")])

    @classmethod
    def free_parameters(cls) -> set[str]:
        """The parameters that may change between a checkpoint and the run that resumes from it."""
        return set()

    def retune(self, fresh: Self) -> None:
        """Take over the `live` parameters of a box that was built after an edit, and will never be opened."""
        self.params, self.site, self.streams = fresh.params, fresh.site, fresh.streams

    def open(self) -> None:
        """Allocate state, load kernels and open files."""

    def process(self, arrived: Batches) -> Output:
        """Take rows. When several ports have some, take them in the `row` sense of `self.order`."""
        raise NotImplementedError

    def finish(self) -> Output:
        """Emit what is left, once every input has ended."""
        return {}

    def close(self, ending: Ending) -> None:
        """Release files, and publish or discard what was written. Called when the run is over, or its branch fails."""

    def held_from(self, output: str) -> int | None:
        """The lowest position at which the box may yet emit on a port, for rows that it has already taken."""
        return None

    def state_bytes(self) -> int:
        return 0

    def views(self) -> list[View]:
        """What the box shows now, beyond its latest rows. Looking must not change later output."""
        return []

    def summary(self) -> str:
        """The result so far, in a line."""
        return ""
