"""A run on a cluster, as the window and the command line see it. No row passes through it."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from workbench.core.base.errors import FlowError, Problem, RunError, explain
from workbench.core.box.box import Catalog, Ending
from workbench.core.box.source import Source
from workbench.core.checkpoints.checkpointer import Checkpoints, Keeping, unsavable
from workbench.core.checkpoints.store import CannotResume
from workbench.core.flow.flow import Flow
from workbench.core.history.scratch import Scratch
from workbench.core.run.snapshot import Snapshot, State
from workbench.core.run.steerable import PUBLISH_SECONDS, Steerable
from workbench.distributed.attempt import Attempt
from workbench.distributed.cluster import Workers, connected
from workbench.distributed.combining import MergedAlerts, combined
from workbench.distributed.commands import WorkerSettings
from workbench.distributed.partition import WorkerControls, WorkerStatus
from workbench.distributed.remote_pool import WorkerLost

MOST_KEPT_ROWS = 10_000
"""The rows of each output that are kept for the window. They cross the network at every snapshot."""

_FIRST_BALANCE, _LONGEST_BALANCE = 0.6, 60.0
_MOST_LOSSES = 3
"""Losses in a row, with no progress in between. It may be the flow that brings the workers down."""
_REJOIN_SECONDS = 20.0


class _Stopped(Exception):
    """The run was stopped before its first row."""


class ClusterRun(Steerable):
    def __init__(self, flow: Flow, catalog: Catalog, cluster: str, **options: Any) -> None:
        super().__init__(flow, catalog, **options)
        self._cluster, self._alerts, self._remarks = cluster, MergedAlerts(), list[str]()
        self._attempt: Attempt | None = None
        self._keeping: Keeping | None = None
        self._workers: Workers | None = None
        self._publish: Callable[[Snapshot], None] = lambda snapshot: None
        self._published_at, self._activity, self._is_under_way = 0.0, "", False

    def carry_out(self, publish: Callable[[Snapshot], None]) -> Snapshot:
        self._publish = publish
        try:
            if self.requests.terms.shed:
                raise FlowError("a flow cannot shed load on a cluster; turn that off")
            publish(Snapshot(activity="starting the cluster" if "local:" in self._cluster else "joining the cluster"))
            with ExitStack() as stack:
                return self._keep_attempting(stack.enter_context(connected(self._cluster)), stack)
        except _Stopped:
            return Snapshot(State.STOPPED)
        except FlowError as error:
            if not self.has_begun:
                return Snapshot(State.REFUSED, problems=error.problems, unresumable=isinstance(error, CannotResume))
            return self.failed(*error.problems)
        except RunError as error:
            return self.failed(error.problem)
        except Exception as error:
            return self.failed(Problem(None, explain(error)))

    def _keep_attempting(self, client: Any, stack: ExitStack) -> Snapshot:
        """An attempt, and another from the last checkpoint whenever a worker is lost."""
        losses, reached, lost_at = 0, -1, -math.inf
        while True:
            workers = None
            try:
                workers = self._workers = Workers(client, self._meanwhile, self._controls)
                return self._attempt_on(workers, stack)
            except WorkerLost as loss:
                reason, lost_at = str(loss), time.perf_counter()
                self._is_under_way, self._activity = False, f"{reason}; resuming"
                heads = self._keeping.store.heads if self._keeping else {}
                rows = heads[max(heads)].rows if heads else 0
                losses, reached = losses + 1 if rows <= reached else 1, rows
                if workers is not None:
                    workers.close(Ending.SUSPENDED if heads else Ending.FAILED)
                if losses > _MOST_LOSSES or (self.has_begun and not heads):
                    why = "workers keep being lost at the same place" if heads else "it has no checkpoint"
                    raise RunError(Problem(None, f"{reason}, and the run cannot go on, since {why}")) from None
                if self.has_begun:
                    self._remarks.append(
                        f"{reason.capitalize()}, so the run went back to its checkpoint at row {rows:,}."
                    )
            except BaseException as error:
                if workers is not None:
                    workers.close(Ending.FAILED)
                is_early = (
                    isinstance(error, FlowError) and not isinstance(error, CannotResume) and not self._is_under_way
                )
                if not is_early or time.perf_counter() > lost_at + _REJOIN_SECONDS or self.requests.is_stopping:
                    raise
                self.requests.obey(1.0)  # a worker that is needed may be starting again

    def _attempt_on(self, workers: Workers, stack: ExitStack) -> Snapshot:
        self._activity = self._activity or "setting up the workers"
        asked = Checkpoints(self._keeping.store.folder) if self._keeping else self.options.checkpoints
        kept = asked.kept_columns() if asked else {}
        attempt = self._attempt = Attempt(workers, self.requests.flow, self.requests.catalog, kept)
        if not self.has_begun and self._keeping is None:
            self.admit(attempt.plan)
            self._keeping = self._keep(attempt, stack)
        self.note_sources([box for box in attempt.plan.boxes.values() if isinstance(box, Source)])
        batch_rows, kept_rows, forecasts, _, spill, is_watched = self.options
        settings = WorkerSettings(batch_rows, min(kept_rows, MOST_KEPT_ROWS), spill, forecasts, is_watched)
        attempt.open(self._keeping, settings)
        if not self.has_begun and self._keeping is not None:
            self._remarks += self._keeping.notes
        self.has_begun = self._is_under_way = True
        self._activity = ""
        self._alerts.restart()
        ending = self._loop(attempt)
        self._is_under_way = False
        replies = workers.close(ending)
        if len(replies) < len(workers.handles) and ending is Ending.DONE:
            raise WorkerLost("a worker was lost at the end")
        if self._keeping is not None:
            self._keeping.store.note_extents({name: it for _, own in replies.values() for name, it in own.items()})
        statuses = self._statuses() | {worker: status for worker, (status, _) in replies.items() if status}
        return self._shown(statuses, State(ending))

    def _keep(self, attempt: Attempt, stack: ExitStack) -> Keeping | None:
        """If no checkpoints are asked for, some are kept all the same, for the length of the run."""
        if (asked := self.options.checkpoints) is None:
            if problems := unsavable(attempt.plan):
                self._remarks.append(f"The run will not survive the loss of a worker: {problems[0]}.")
                return None
            stack.callback((scratch := Scratch()).remove)
            asked = Checkpoints(scratch.folder / "checkpoints")
        keeping = Keeping(asked, attempt.plan, lasts=self.options.checkpoints is not None)
        stack.callback(keeping.store.close)
        return keeping

    def _loop(self, attempt: Attempt) -> Ending:
        began, gives_up = time.perf_counter(), self.requests.is_past_deadline
        balance_at = began + _FIRST_BALANCE
        while not self.requests.is_stopping:
            attempt.workers.listen()
            attempt.relay()
            statuses, keeping = self._statuses().values(), attempt.keeping
            if all(each.has_ended for each in statuses):
                return Ending.DONE
            is_due = keeping is not None and keeping.is_due(self.snapshot.seconds) and not self.snapshot.problems
            if self.requests.edits:
                self._apply_edit(attempt)
            elif is_due or any(each.ending for each in statuses):
                attempt.checkpoint(gives_up)
            elif (now := time.perf_counter()) >= balance_at and not self.requests.clock.is_paused:
                attempt.balance(gives_up)
                balance_at = time.perf_counter() + min(max(2 * (now - began), _FIRST_BALANCE), _LONGEST_BALANCE)
            self.requests.answer(lambda: self._shown(attempt.workers.tell("in_full", True), self._state))
        if self.options.checkpoints is not None:
            self._activity = "saving a checkpoint"
            attempt.checkpoint(gives_up, goes_on=False)
        return Ending.STOPPED

    def _apply_edit(self, attempt: Attempt) -> None:
        """If a worker is lost meanwhile, the edit stays in line for the next attempt."""
        try:
            attempt.edit(*self.requests.edits[0], self.admit, self.requests.is_past_deadline)
        except FlowError as error:
            self.requests.refuse_edit(map(attempt.plan.expansion.blame, error.problems))
        else:
            self.requests.accept_edit()
            self.note_sources([box for box in attempt.plan.boxes.values() if isinstance(box, Source)])
        self._published_at = 0.0
        self._meanwhile()

    def _controls(self, worker: str) -> WorkerControls:
        terms, forecast, attempt = self.requests.terms, self.snapshot.forecast, self._attempt
        if terms.respond_within_ms is not None:
            terms = terms._replace(k=forecast.best(terms.respond_within_ms / 1000).k if forecast else 0)
        awaited = frozenset().union(*(each.awaited for each in self._statuses().values()))
        spare_workers = (
            tuple(it for it in attempt.spare_workers if it != worker)
            if attempt and worker not in attempt.spare_workers
            else ()
        )
        lag = max((each.lag for each in self._statuses().values()), default=0.0)
        return WorkerControls(
            terms, self.requests.clock.is_paused, tuple(self.requests.watched), awaited, spare_workers, lag
        )

    def _meanwhile(self) -> None:
        self.requests.obey(0)
        if self.requests.is_stopping and not self.has_begun:
            raise _Stopped
        if time.perf_counter() < self._published_at + PUBLISH_SECONDS or (self._attempt and self._attempt.is_changing):
            return
        self._published_at = time.perf_counter()
        if self._is_under_way and self._attempt is not None:
            late = "".join(f"waiting for worker {name}" for name in self._attempt.workers.late[:1])
            self._publish(replace(self._shown(self._statuses(), self._state), activity=late or self._activity))
        else:
            statuses = (it.status for it in self._workers.handles.values() if it.status) if self._workers else ()
            doing = [it.snapshot.activity for it in statuses if it.snapshot.state is State.PREPARING]
            self._publish(replace(self.snapshot, activity=max(doing, default="") or self._activity))

    @property
    def _state(self) -> State:
        return State.PAUSED if self.requests.clock.is_paused else State.RUNNING

    def _statuses(self) -> dict[str, WorkerStatus]:
        handles = self._attempt.workers.handles if self._attempt else {}
        return {name: handle.status for name, handle in handles.items() if handle.status is not None}

    def _shown(self, statuses: dict[str, WorkerStatus], state: State) -> Snapshot:
        assert self._attempt is not None
        shown, keeping = combined(statuses, self._attempt.plan, state, self._alerts), self._keeping
        saved_at = keeping.saved_at if keeping is not None and keeping.lasts else None
        return replace(shown, remarks=tuple(self._remarks[-20:]), saved_at=saved_at)
