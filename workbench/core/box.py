"""The box contract.

A box is made in two stages. Its constructor checks the parameters against the input streams and describes its outputs
in `streams`; it is quick, changes nothing, and runs at every edit of a flow. `open` then prepares it for one run.

What a box emits must not depend on how its input is cut into batches. It never sleeps, touches a widget or changes a
batch that it was given. All its methods are called on one thread.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from workbench.core.batch import END, Batch, Kind, Stream
from workbench.core.errors import BoxError
from workbench.core.params import Params
from workbench.core.views import View

P = TypeVar("P", bound=Params)

_WORK_PER_STEP = 20_000_000

Batches = dict[str, Batch]
"""A batch for each of some ports."""

Output = Batches | Iterator[Batches]
"""What a box gives back. It yields pieces to spread long work, or a large result, over several engine steps."""

Catalog = Mapping[str, type["Box[Any]"]]


@dataclass(frozen=True)
class Port:
    """`kinds` are those that an input accepts or an output may give; empty means any. `hint` follows a refusal."""

    name: str
    help: str
    kinds: tuple[Kind, ...] = ()
    required: bool = True
    hint: str = ""


@dataclass(frozen=True)
class Order:
    """How a box with several inputs takes their rows.

    `row`: by position, with ties in the order of `ports`. `port`: all of each port in turn. `arrival`: as they come.
    """

    by: Literal["row", "port", "arrival"] = "row"
    ports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Site:
    """Where a box stands in its flow. `sources` names the source behind each input; `wired`, the outputs in use."""

    name: str
    folder: Path
    catalog: Catalog
    inputs: Mapping[str, Stream] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    wired: frozenset[str] = frozenset()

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
    DONE = "done"
    STOPPED = "stopped"
    FAILED = "failed"


class Box(Generic[P]):
    """An operator. The first line of a subclass's docstring is its help in the palette; the rest is its reference."""

    name: ClassVar[str]
    family: ClassVar[str]
    icon: ClassVar[str]
    """The name of a Material Design icon."""
    params_model: ClassVar[type[Params]]
    inputs: ClassVar[tuple[Port, ...]] = ()
    outputs: ClassVar[tuple[Port, ...]] = ()

    def __init__(self, params: P, site: Site) -> None:
        self.params = params
        self.site = site
        self.streams: dict[str, Stream] = {}
        self.order = Order()
        self.extra_inputs: dict[str, str] = {}
        """Streams from further upstream that the box also reads, by port. They are not drawn or saved."""
        self.reads: list[Path] = []
        self.writes: list[Path] = []
        self.notes: dict[str, str] = {}
        """What the analyst should know about guesses made and rows left out, by topic."""
        self.rejected = 0

    @classmethod
    def help(cls) -> str:
        return (cls.__doc__ or "").strip().splitlines()[0]

    def open(self) -> None:
        """Allocate state, load kernels and open files."""

    def process(self, arrived: Batches) -> Output:
        """Take rows. When several ports have some, take them in the `row` sense of `self.order`."""
        raise NotImplementedError

    def finish(self) -> Output:
        """Emit what is left, once every input has ended."""
        return {}

    def close(self, ending: Ending) -> None:
        """Release files, and publish or discard what was written. Called once the whole run is over."""

    def held_from(self, output: str) -> int | None:
        """The lowest position at which it may yet emit on a port, for rows that it has already taken."""
        return None

    def state_bytes(self) -> int:
        return 0

    def views(self) -> list[View]:
        """What it shows now, beyond its latest rows. Looking must not change later output."""
        return []

    def summary(self) -> str:
        """The result so far, in a line."""
        return ""


class Source(Box[P]):
    """A box without inputs. The engine asks it for rows, when its pace says or when the flow has room."""

    endless = False

    @property
    def is_spent(self) -> bool:
        """True if it already knows that it has no more rows, so that the end need not wait for its timetable."""
        return False

    def read(self, limit: int) -> Batches | None:
        """Up to `limit` more rows over all outputs, or None at the end."""
        raise NotImplementedError
