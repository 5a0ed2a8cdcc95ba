"""Watching an engine: chart histories, each box's latest rows, and the snapshots that other threads read."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import psutil
import pyarrow as pa

from workbench.core.batch import Batch, Stream
from workbench.core.engine import Engine
from workbench.core.errors import Problem
from workbench.core.kernels import Floats2
from workbench.core.node import Node
from workbench.core.views import Series, Table, View

RECENT_ROWS = 200
MAX_K_MARKS = 200
_ONE_DRAG_SECONDS = 0.25
_IDLE_SECONDS = 0.2
"""After this long with nothing to do, the response time curve gets a gap."""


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


@dataclass(frozen=True)
class BoxStatus:
    rows_in: int
    rows_out: int
    rejected: int
    seconds: float
    state_bytes: int
    summary: str
    notes: tuple[str, ...]
    link: str = ""


@dataclass(frozen=True)
class Snapshot:
    """A run at one moment. Curves are arrays of (seconds, value); `precision` is keyed by model and measure.

    `waiting` names the boxes that have not started, because their source has given no row to learn its columns from.
    """

    state: State = State.PREPARING
    activity: str = ""
    problems: tuple[Problem, ...] = ()
    seconds: float = 0.0
    rows: int = 0
    time_step: float = 0.0
    peak_queue_bytes: int = 0
    reached_budget: bool = False
    response_ms: Mapping[str, float] = field(default_factory=dict)
    boxes: Mapping[str, BoxStatus] = field(default_factory=dict)
    waiting: tuple[str, ...] = ()
    views: Mapping[str, list[View]] = field(default_factory=dict)
    response: Mapping[str, Floats2] = field(default_factory=dict)
    memory: Mapping[str, Floats2] = field(default_factory=dict)
    precision: Mapping[tuple[str, str], Floats2] = field(default_factory=dict)
    k_marks: tuple[tuple[float, int], ...] = ()


class Monitor:
    """Lives on the engine's thread."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._process = psutil.Process()
        self._response, self._mean_response = Series(), Series()
        self._responses_before_k = (0, 0.0)
        self._memory = {name: Series() for name in ("queues", "model state", "process")}
        self._labels: dict[str, str] = {}
        self._precision: dict[tuple[str, str], Series] = {}
        self._find_scores()
        self._scored_at: dict[str, float] = {}
        self._recent: dict[tuple[str, str], pa.RecordBatch] = {}
        self._k_marks: deque[tuple[float, int]] = deque(maxlen=MAX_K_MARKS)
        self._sampled_at = -1.0
        self._responses_sampled = (0, 0.0)
        self._highest_queue = self._unbroken_samples = 0
        engine.listeners.append(self._note)

    def mark_k(self, k: int) -> None:
        """Changes that follow each other closely, as in one drag of the slider, leave one mark."""
        now = self._engine.now
        if self._k_marks and now - self._k_marks[-1][0] < _ONE_DRAG_SECONDS:
            self._k_marks.pop()
        self._k_marks.append((now, k))
        self._responses_before_k = (self._engine.response.rows, self._engine.response.total)

    def sample(self, *, last: bool = False) -> None:
        """Add a point to the charts if one is due. They come fast at first, so that a short run draws a curve too."""
        engine, now = self._engine, self._engine.now
        self._highest_queue = max(self._highest_queue, engine.queue_bytes)
        if now - self._sampled_at < min(0.05, max(0.002, now / 50)) and not last:
            return
        self._sampled_at = now
        if engine.response.rows > self._responses_sampled[0]:
            self._response.extend(now, engine.response.mean_since(*self._responses_sampled))
            self._mean_response.extend(now, engine.response.mean_since(*self._responses_before_k))
            self._responses_sampled = (engine.response.rows, engine.response.total)
            self._unbroken_samples += 1
        elif self._unbroken_samples > 1 and now - engine.last_active > _IDLE_SECONDS:
            self._response.extend(now, np.nan)
            self._unbroken_samples = 0
        self._memory["queues"].extend(now, self._highest_queue)
        self._memory["model state"].extend(now, sum(node.box.state_bytes() for node in engine.nodes.values()))
        self._memory["process"].extend(now, self._process.memory_info().rss)
        self._highest_queue = 0

    def snapshot(self, state: State, viewed: list[str]) -> Snapshot:
        engine, response = self._engine, self._engine.response
        times = {"mean": response.mean, "p50": response.quantile(0.5), "p99": response.quantile(0.99)}
        return Snapshot(
            state=state,
            seconds=engine.last_active if state is State.DONE else engine.now,
            rows=engine.rows,
            time_step=engine.scheduler.time_step,
            peak_queue_bytes=engine.peak_queue_bytes,
            reached_budget=engine.reached_budget,
            response_ms={name: 1000 * seconds for name, seconds in (times | {"max": response.longest}).items()},
            boxes={name: _status(node) for name, node in engine.nodes.items()},
            waiting=tuple(name for name in engine.plan.flow.boxes if name not in engine.nodes),
            views={name: self._views(engine.nodes[name]) for name in viewed if name in engine.nodes},
            response={"latest": self._response.points, "mean at this k": self._mean_response.points},
            memory={name: series.points for name, series in self._memory.items()},
            precision={name: series.points for name, series in self._precision.items()},
            k_marks=tuple(self._k_marks),
        )

    def _find_scores(self) -> None:
        """Give a curve to each charted column that has none."""
        streams = [stream for node in self._engine.nodes.values() for stream in node.box.streams.values()]
        scores = [stream for stream in streams if stream.charted and stream.name not in self._labels]
        times_scored = Counter(stream.of for stream in scores)
        self._labels |= {s.name: s.of if times_scored[s.of] == 1 else f"{s.of} ({s.name})" for s in scores}
        self._precision |= {(self._labels[s.name], measure): Series() for s in scores for measure in s.charted}

    def _views(self, node: Node) -> list[View]:
        """Its results and drawings first, then each output's latest rows, then the tables of its model."""
        own = node.box.views()
        details: list[View] = [view for view in own if isinstance(view, Table) and not view.is_result]
        latest: list[View] = [
            Table(f"Latest {port}", rows.slice(max(0, rows.num_rows - RECENT_ROWS)))
            for port in node.readers
            if (rows := self._recent.get((node.name, port))) is not None
        ]
        return [view for view in own if not isinstance(view, Table) or view.is_result] + latest + details

    def _note(self, node: Node, port: str, batch: Batch) -> None:
        rows = batch.rows
        if rows.num_rows < RECENT_ROWS and (earlier := self._recent.get((node.name, port))) is not None:
            rows = pa.concat_batches([earlier.slice(max(0, earlier.num_rows + rows.num_rows - RECENT_ROWS)), rows])
        self._recent[node.name, port] = rows
        if node.box.streams[port].charted and len(batch):
            self._chart(node.box.streams[port], batch.rows)

    def _chart(self, stream: Stream, rows: pa.RecordBatch) -> None:
        """Scores that come in one batch are spread over the time since the batch before."""
        now = self._engine.now
        times = np.linspace(self._scored_at.get(stream.name, 0.0), now, rows.num_rows + 1)[1:]
        self._scored_at[stream.name] = now
        if stream.name not in self._labels:
            self._find_scores()
        label = self._labels[stream.name]
        for measure in stream.charted:
            self._precision[label, measure].extend(times, rows.column(measure).to_numpy(zero_copy_only=False))


def _status(node: Node) -> BoxStatus:
    box, meter = node.box, node.meter
    notes = tuple(box.notes.copy().values())  # a reader's thread may be adding one
    return BoxStatus(
        meter.rows_in, meter.rows_out, box.rejected, meter.seconds, box.state_bytes(), box.summary(), notes, box.link
    )
