"""A run at one moment, as plain data that any thread may read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from workbench.core.base import figures
from workbench.core.base.errors import Problem
from workbench.core.base.kernels import Floats2
from workbench.core.box.roles import is_down
from workbench.core.box.views import View
from workbench.core.engine.alerts import RaisedAlert
from workbench.core.flow.flow import Arrow
from workbench.core.run.forecast import Forecast

_BOTTLENECK_SHARE = 0.2
_SATURATED_SHARE = 0.6


class State(StrEnum):
    PREPARING = "preparing"
    RUNNING = "running"
    PAUSED = "paused"
    DONE = "done"
    STOPPED = "stopped"
    FAILED = "failed"
    REFUSED = "refused"

    @property
    def is_over(self) -> bool:
        return self not in (State.PREPARING, State.RUNNING, State.PAUSED)


class Phase(StrEnum):
    """Where a box is in its run. It is `halted` when another box's failure has left it nothing to do."""

    RUNNING = "running"
    IDLE = "idle"
    PAUSED = "paused"
    DONE = "done"
    STOPPED = "stopped"
    FAILED = "failed"
    HALTED = "halted"


class Queued(NamedTuple):
    rows: int = 0
    nbytes: int = 0


@dataclass(frozen=True)
class BoxStatus:
    """`rate` (rows a second) and `busy` (its share of the time) are recent, or those of the whole run once it is over.

    `tickets` are the time steps that the box has on loan. Only a source that knows its end has `progress`, from 0 to 1,
    which is that of the slowest branch after it.
    The box now takes a `share` of its input. It `is_sampled` if it, or a box before it, has `shed` rows.
    On a cluster it has a `worker`. It `is_output` if it writes or sends something. `last_row_at` is the second at
    which it last took a row, or else at which this run began.
    """

    phase: Phase
    rows_in: int
    rows_out: int
    rejected: int
    seconds: float
    rate: float
    busy: float
    queued: Queued
    tickets: float
    state_bytes: int
    summary: str
    notes: tuple[str, ...]
    link: str = ""
    progress: float | None = None
    seconds_left: float | None = None
    share: float = 1.0
    shed: int = 0
    is_sampled: bool = False
    worker: str = ""
    late: int = 0
    last_row_at: float = 0.0
    is_source: bool = False
    is_output: bool = False
    shared_notes: tuple[str, ...] = ()
    """The notes as a page or a log has them."""

    @property
    def is_connected(self) -> bool | None:
        """None if the box has no connection to keep, or has no more use for it."""
        if not self.link or self.phase in (Phase.DONE, Phase.STOPPED):
            return None
        return not is_down(self.link) and self.phase not in (Phase.FAILED, Phase.HALTED)


class Scores(NamedTuple):
    """The history of a model's measures, of which the `charted` go on the precision chart.

    Each array has x, and then a column for each measure. Measures are shares, except for the `amounts`.
    """

    measures: tuple[str, ...]
    charted: tuple[str, ...]
    by_seconds: Floats2
    by_row: Floats2
    amounts: tuple[str, ...] = ()
    changes: tuple[tuple[int, float, str], ...] = ()
    """The changes found in the rows scored so far, each as its row, its second and its detector."""
    knots: Floats2 | None = None
    """Some rows and when they happened, if the rows have times and are in their order."""

    def curve(self, history: Floats2, measure: str) -> Floats2:
        return history[:, [0, 1 + self.measures.index(measure)]]


@dataclass(frozen=True)
class Snapshot:
    """Curves are arrays of (seconds, value), and those of the `processor` are in cores.

    A run that is going on has `problems` if some of its branches failed.
    `waiting` names the boxes that have not started, because their source has given no row to learn its columns from.
    `edits` counts the edits that the run has dealt with, and `refusal` says why it could not apply the last, or
    else `effect` which boxes that started afresh.
    `remarks` say how the run resumed, and `saved_at` is the second of its last checkpoint. A run that was refused
    may be `unresumable`, and so could start afresh.
    """

    state: State = State.PREPARING
    activity: str = ""
    problems: tuple[Problem, ...] = ()
    seconds: float = 0.0
    rows: int = 0
    k: int = 0
    forecast: Forecast | None = None
    time_step: float = 0.0
    budget: int = 0
    peak_queue_bytes: int = 0
    reached_budget: bool = False
    peak_spill_bytes: int = 0
    why_full: str = ""
    is_shedding: bool = False
    alerts: tuple[RaisedAlert, ...] = ()
    remarks: tuple[str, ...] = ()
    saved_at: float | None = None
    unresumable: bool = False
    edits: int = 0
    refusal: tuple[Problem, ...] = ()
    effect: str = ""
    response_ms: Mapping[str, float] = field(default_factory=dict)
    boxes: Mapping[str, BoxStatus] = field(default_factory=dict)
    queues: Mapping[Arrow, Queued] = field(default_factory=dict)
    waiting: tuple[str, ...] = ()
    views: Mapping[str, list[View]] = field(default_factory=dict)
    response: Mapping[str, Floats2] = field(default_factory=dict)
    memory: Mapping[str, Floats2] = field(default_factory=dict)
    processor: Mapping[str, Floats2] = field(default_factory=dict)
    scores: Mapping[str, Scores] = field(default_factory=dict)
    k_marks: tuple[tuple[float, int], ...] = ()

    @property
    def headline(self) -> str:
        if not self.boxes:
            return self.state.capitalize()
        parts = [
            self.state.capitalize(),
            f"{figures.count(self.rows, 'row')} in {figures.duration(self.seconds)}",
            f"mean response {figures.duration(self.response_ms['mean'] / 1000)}",
            f"peak queues {figures.size(self.peak_queue_bytes)}",
        ]
        if rejected := sum(status.rejected for status in self.boxes.values()):
            parts.append(f"{rejected:,} rejected")
        if shed := sorted((status.shed, name) for name, status in self.boxes.items() if status.shed):
            parts.append(f"{shed[-1][0]:,} shed at {shed[-1][1]}" + (", and fewer elsewhere" if len(shed) > 1 else ""))
        if self.peak_spill_bytes:
            parts.append(f"up to {figures.size(self.peak_spill_bytes)} on disk")
        elif self.reached_budget:
            parts.append("sources waited for room in the queues")
        return "  ·  ".join(parts)

    @property
    def last_row_at(self) -> float | None:
        return max((box.last_row_at for box in self.boxes.values() if box.is_source), default=None)

    def since(self, second: float | None) -> float | None:
        return None if second is None else max(0.0, self.seconds - second)

    @property
    def faults(self) -> list[str]:
        """What keeps the run from doing all of its job just now."""
        cut_off = {name: box for name, box in self.boxes.items() if box.is_connected is False and is_down(box.link)}
        links = [f"{name}: {box.link}" for name, box in cut_off.items()]
        return [*map(str, self.problems), *links, *filter(None, [self.why_full])]

    @property
    def has_lost_its_outputs(self) -> bool:
        phases = {box.phase for box in self.boxes.values() if box.is_output}
        return bool(phases) and phases <= {Phase.FAILED, Phase.HALTED} and not self.waiting

    @property
    def is_saturated(self) -> bool:
        """The boxes are at work most of the time."""
        return sum(status.busy for status in self.boxes.values()) > _SATURATED_SHARE

    @property
    def bottleneck(self) -> str | None:
        """The busiest of several boxes, unless even that one is idle most of the time."""
        busiest = max(self.boxes, key=lambda name: self.boxes[name].busy, default="")
        return busiest if len(self.boxes) > 1 and self.boxes[busiest].busy >= _BOTTLENECK_SHARE else None


def report(snapshot: Snapshot) -> dict[str, Any]:
    """The figures of a run, as `workbench run --report` writes them."""
    return {
        "state": "degraded" if snapshot.problems and not snapshot.state.is_over else snapshot.state.value,
        "faults": snapshot.faults,
        "rows": snapshot.rows,
        "seconds": snapshot.seconds,
        "last_row_age_seconds": snapshot.since(snapshot.last_row_at),
        "checkpoint_age_seconds": snapshot.since(snapshot.saved_at),
        "response_ms": dict(snapshot.response_ms),
        "peak_queue_bytes": snapshot.peak_queue_bytes,
        "peak_spill_bytes": snapshot.peak_spill_bytes,
        "boxes": {
            name: {
                "state": box.phase.value,
                "rows_in": box.rows_in,
                "rows_out": box.rows_out,
                "rejected": box.rejected,
                "late": box.late,
                "shed": box.shed,
                "seconds": box.seconds,
                "state_bytes": box.state_bytes,
                "last_row_age_seconds": snapshot.since(box.last_row_at),
                **({"connection": box.link} if box.link else {}),
                **({"worker": box.worker} if box.worker else {}),
            }
            for name, box in snapshot.boxes.items()
        },
    }


def surveying(source: str, share: float | None) -> str:
    """The activity of a run whose source is going through its input, before the first row."""
    return f"surveying {source}" if share is None else f"surveying {source[:14]}: {share:.0%}"
