"""One snapshot from those of all the workers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.core.base.kernels import Floats2
from workbench.core.engine.alerts import AlertLog, RaisedAlert
from workbench.core.engine.meter import ResponseTimes
from workbench.core.flow.compiler import Plan
from workbench.core.run.folding import folded
from workbench.core.run.forecast import Forecast
from workbench.core.run.replay import Outcome
from workbench.core.run.snapshot import Snapshot, State
from workbench.distributed.partition import WorkerStatus


class MergedAlerts:
    """Each worker numbers its own alerts, so they are numbered again as they come."""

    def __init__(self) -> None:
        self.latest = AlertLog()
        self._seen: dict[str, int] = {}

    def add(self, worker: str, alerts: Iterable[RaisedAlert]) -> None:
        for number, seconds, box, text in alerts:
            if (missed := number - self._seen.get(worker, 0) - 1) >= 0:
                self.latest.add(seconds, box, text, missed)
                self._seen[worker] = number

    def restart(self) -> None:
        """The workers of a new attempt count from 1 again."""
        self._seen.clear()


def combined(statuses: Mapping[str, WorkerStatus], plan: Plan, state: State, alerts: MergedAlerts) -> Snapshot:
    """Memory, its peaks and processor use are summed over the workers."""
    parts, response = [each.snapshot for each in statuses.values()], ResponseTimes()
    for worker, status in statuses.items():
        alerts.add(worker, status.snapshot.alerts)
        response.add(status.response)
    boxes = {
        name: replace(box, worker=worker) for worker, it in statuses.items() for name, box in it.snapshot.boxes.items()
    }
    problems = {problem.box: problem for part in parts for problem in part.problems}
    order = [name for name in plan.graph.in_order() if name in boxes]
    views = {name: own for part in parts for name, own in part.views.items()}
    whole = replace(
        parts[0],
        state=State.FAILED if problems and state.is_over else state,
        problems=tuple(problems.values()),
        seconds=max(part.seconds for part in parts),
        rows=sum(part.rows for part in parts),
        forecast=_forecast([part.forecast for part in parts if part.forecast]),
        time_step=max(part.time_step for part in parts),
        peak_queue_bytes=sum(part.peak_queue_bytes for part in parts),
        peak_spill_bytes=sum(part.peak_spill_bytes for part in parts),
        reached_budget=any(part.reached_budget for part in parts),
        why_full=next((part.why_full for part in parts if part.why_full), ""),
        alerts=tuple(alerts.latest),
        response_ms=response.in_milliseconds(),
        boxes={name: boxes[name] for name in order},
        queues={arrow: queued for part in parts for arrow, queued in part.queues.items()},
        waiting=tuple(name for name in plan.flow.boxes if name not in boxes and name not in plan.given_up),
        views={name: views[name] for name in order if name in views},
        response=_curves([part.response for part in parts], adds=False),
        memory=_curves([part.memory for part in parts], adds=True),
        processor=_curves([part.processor for part in parts], adds=True),
        scores=dict(sorted((it for part in parts for it in part.scores.items()), key=lambda it: it[0])),
    )
    return folded(whole, plan.expansion)


def _curves(parts: Sequence[Mapping[str, Floats2]], *, adds: bool) -> dict[str, Floats2]:
    """The sum of the workers' curves, or else their maximum, at the times of the curve that reaches furthest."""
    found = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        curves = [part[name] for part in parts if len(part.get(name, ()))]
        if not curves:
            found[name] = np.empty((0, 2))
            continue
        times = max(curves, key=lambda curve: (round(curve[-1, 0]), len(curve)))[:, 0]
        beyond = None if adds else np.nan
        values = np.array([np.interp(times, curve[:, 0], curve[:, 1], beyond) for curve in curves])
        found[name] = np.column_stack((times, values.sum(axis=0) if adds else np.fmax.reduce(values)))
    return found


def _forecast(forecasts: Sequence[Forecast]) -> Forecast | None:
    """Each worker replays its own load. A row is taken to wait on all of them in turn."""
    ks = [{it.k for it in each.outcomes} for each in forecasts]
    outcomes = zip(*([it for it in each.outcomes if all(it.k in own for own in ks)] for each in forecasts), strict=True)
    summed = (Outcome(own[0].k, *np.sum(own, axis=0)[1:].tolist()) for own in outcomes)
    return (
        Forecast(tuple(it._replace(peak_queue_bytes=int(it.peak_queue_bytes)) for it in summed)) if forecasts else None
    )
