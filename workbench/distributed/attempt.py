"""A run on one set of workers. Checkpoints, edits and moves all take place while the sources are held and no row is
queued or on its way.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from workbench.core.base.errors import FlowError, Problem
from workbench.core.box.box import Catalog
from workbench.core.box.source import Source
from workbench.core.checkpoints.checkpointer import Keeping, unsavable
from workbench.core.checkpoints.cuts import Cut
from workbench.core.checkpoints.resuming import Growth, Start
from workbench.core.checkpoints.store import Head
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.flow import Flow
from workbench.core.flow.revision import BoxStages, revise
from workbench.distributed import pinning, placement
from workbench.distributed.cluster import Workers
from workbench.distributed.commands import BoxPositions, BulkByKey, Plugins, Survey, WorkerSettings, learn
from workbench.distributed.placement import Costs
from workbench.distributed.remote_sources import BoxFactory, SourceDescription
from workbench.plugins.hosted import PluginBox
from workbench.plugins.origins import PluginOrigin

_WORTH_A_MOVE = 0.85
"""Boxes move if the busiest worker would then have no more than this share of its work."""

_SPARE = 0.3
"""A worker with under this share of the busiest one's work helps it."""

_GUESSED_CROSSING = 0.3
"""Until anything is measured, each box is taken to cost 1, and sending its output this."""


class Attempt:
    """`sites` has the worker of every box of the `plan`, in which every source is a `RemoteSource`."""

    def __init__(self, workers: Workers, flow: Flow, catalog: Catalog, kept: Mapping[str, Mapping[str, str]]) -> None:
        self.workers, self.sites = workers, dict[str, str]()
        self.keeping: Keeping | None = None
        self.spare_workers: tuple[str, ...] = ()
        self.is_changing = False
        """Some workers' statuses are from before a move or an edit, and some from after."""
        self._flow, self._catalog, self._factory = flow, catalog, BoxFactory()
        self._failures: set[Problem] = set()
        self._measured: tuple[dict[str, float], dict[placement.OutputPort, int]] = ({}, {})
        self._links: Mapping[tuple[str, str], float] = {}
        surveys, sources = self._survey(flow, catalog, kept)
        self.plan = compile_flow(flow, catalog, make=self._factory).checked()
        self.sites = self._placed(self.plan, surveys, sources)

    def open(self, keeping: Keeping | None, settings: WorkerSettings) -> None:
        def growth_of(name: str, state: bytes) -> Growth:
            return self.workers.tell_each("growth_of", {self.sites[name]: (name, state)})[self.sites[name]]

        workers, self.keeping = self.workers, keeping
        start = keeping.start(self.plan, growth_of) if keeping else None
        self._links = workers.probe()
        shared = (self._flow, _plugins(self._catalog), self._factory.elsewhere, self.sites)
        commands = {
            worker: (*shared, [it for it in workers.handles if it != worker], self._share(start, worker), settings)
            for worker in workers.handles
        }
        with keeping.explained() if keeping else nullcontext():
            learnt = {name: it for own in workers.tell_each("open", commands).values() for name, it in own.items()}
            self._learn(learnt)
            workers.tell("restore", learnt)
            if keeping is not None:
                keeping.commit_to_start()
            workers.tell("go_on")
        self._save(())
        for worker, status in workers.tell("begin").items():
            workers.handles[worker].status = status

    def relay(self) -> None:
        """Tell every worker of the failures and the columns that any has found."""
        statuses = [handle.status for handle in self.workers.handles.values() if handle.status]
        if problems := [it for each in statuses for it in each.snapshot.problems if it not in self._failures]:
            self._failures.update(problems)
            for problem in (it for it in problems if it.box in self.plan.flow.boxes):
                self.plan.give_up(str(problem.box))
            self.workers.tell("fail", problems)
        unknown = {name for name, box in self.plan.boxes.items() if not box.streams and name not in self.plan.silent}
        if learnt := {name: it for each in statuses for name, it in each.learnt.items() if name in unknown}:
            self._learn(learnt)
            self.workers.tell("learn", learnt)
            if self.keeping is not None:
                self.keeping.make_due()

    def checkpoint(self, gives_up: Callable[[], bool], *, goes_on: bool = True) -> None:
        """Save a checkpoint, and then let the sources end that were waiting for one."""
        ending = [name for handle in self.workers.handles.values() if handle.status for name in handle.status.ending]
        if not self._failures and self._drain(gives_up):
            self._save(ending)
        if goes_on:
            self._release(ending)

    def edit(self, flow: Flow, catalog: Catalog, admit: Callable[[Plan], object], gives_up: Callable[[], bool]) -> None:
        """Raises FlowError, and then nothing has changed."""
        before = self._factory.elsewhere
        try:
            surveys, sources = self._survey(flow, catalog, {})
            self._drain(gives_up)
            positions = self._positions()
            revision = revise(self.plan, flow, catalog, positions.stages)
            if self.keeping is not None and self.keeping.lasts and (problems := unsavable(revision.plan)):
                raise FlowError(*problems)
            admit(revision.plan)
            kept = {name: self.sites[name] for name in revision.kept}
            sites = self._placed(revision.plan, surveys, sources | kept, staying=self.sites)
            self.workers.tell("revise", flow, _plugins(catalog), self._factory.elsewhere, sites, positions)
        except FlowError:
            self._factory.elsewhere = before
            self._release(())
            raise
        self.is_changing = True
        self.workers.tell("apply")
        for name, fresh in revision.kept.items():
            if isinstance(box := revision.plan.boxes[name], Source):
                box.retune(fresh)  # type: ignore[arg-type]
            else:
                revision.plan.boxes[name] = fresh
        self.plan, self.sites, self._flow, self._catalog = revision.plan, sites, flow, catalog
        self._failures = {it for it in self._failures if it.box not in sites or it.box in self.plan.given_up}
        if unsavable(self.plan) and self.keeping is not None:
            self.keeping.forget()
            self.keeping = None
        self.refresh()
        self.checkpoint(gives_up)

    def balance(self, gives_up: Callable[[], bool]) -> None:
        """Move boxes by the costs measured since the last call. A box that has ended or cannot be saved stays."""
        costs, plan = self._costs(), self.plan
        if not any(costs.seconds.values()) or len(self.workers.handles) == 1:
            return
        stuck = {it.box for it in unsavable(plan)} | plan.given_up | plan.waiting.keys() | plan.silent
        fixed = {name: it for name, it in self.sites.items() if name in stuck or pinning.is_pinned(name, plan)}
        sites = placement.place(plan, list(self.workers.handles), fixed, costs)
        now, then = (max(placement.loads(plan, each, costs).values()) for each in (self.sites, sites))
        if then < _WORTH_A_MOVE * now and self.keeping is not None and not self._failures:
            if self._drain(gives_up):
                self._move({name: worker for name, worker in sites.items() if worker != self.sites[name]})
            self._release(())
            self.refresh()
        loads = placement.loads(plan, self.sites, costs)
        self.spare_workers = tuple(it for it in self.workers.handles if loads[it] < _SPARE * max(loads.values()))

    def refresh(self) -> None:
        for worker, status in self.workers.tell("in_full", False).items():
            self.workers.handles[worker].status = status
        self.is_changing = False

    def _survey(
        self, flow: Flow, catalog: Catalog, kept: Mapping[str, Mapping[str, str]]
    ) -> tuple[dict[str, Survey], dict[str, str]]:
        surveys = self.workers.tell("survey", flow, _plugins(catalog), kept)
        sources = pinning.pin_sources(flow, catalog, self.workers.handles, surveys, self.sites)
        self._factory.elsewhere = {name: surveys[worker].sources[name] for name, worker in sources.items()}
        return surveys, sources

    def _placed(
        self, plan: Plan, surveys: dict[str, Survey], known: Mapping[str, str], staying: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """A box that an edit restarts stays with the one that it follows on from, unless it must be elsewhere."""
        workers, leading = list(self.workers.handles), placement.leaders(plan)
        fixed = pinning.pin_others(plan, self.workers.handles, surveys, known)
        for name, spec in plan.flow.boxes.items():
            if name in (staying or ()) and name not in {*known, *leading} and "worker" not in spec.using:
                fixed[name] = (staying or {})[name]
        outputs = {output for own in placement.inputs_of(plan).values() for output in own}
        crossings = {(one, other): _GUESSED_CROSSING for one in workers for other in workers}
        guesses = Costs(dict.fromkeys(plan.flow.boxes, 1.0), dict.fromkeys(outputs, 1), crossings)
        sites = placement.place(plan, workers, fixed, guesses)
        for name in (name for name in leading if plan.routes.get(name)):
            if len({sites[name], *(sites[box] for it in plan.routes[name].values() for box, _ in it.outputs)}) > 1:
                raise FlowError(
                    Problem(name, "on a cluster, its past must all be kept on its own worker", "start_from")
                )
        return sites

    def _share(self, start: Start | None, worker: str) -> Start | None:
        """The part of a start that one worker needs. The first worker gets the count of rows."""
        if start is None or start.head is None or start.fetch is None:
            return start
        head = start.head.model_copy(update={} if worker == next(iter(self.workers.handles)) else {"rows": 0})
        states = {name: state for name, state in start.states.items() if self.sites[name] == worker}
        bulk = {key: start.fetch(key) for name in states for key in head.boxes[name].bulk}
        return replace(start, head=head, states=states, fetch=bulk.__getitem__)

    def _learn(self, learnt: Mapping[str, SourceDescription]) -> None:
        learn(self.plan, learnt)
        self.plan.build()
        self.plan.problems.clear()  # the workers will tell of these

    def _drain(self, gives_up: Callable[[], bool]) -> bool:
        """Wait for two rounds in which no worker has work and nothing is in transit. False if there can be no cut."""
        before = None
        while not gives_up():
            began, replies = time.perf_counter(), self.workers.tell("drain")
            self.relay()
            sent = {(worker, to): count for worker, it in replies.items() for to, count in it.sent.items()}
            come = {(of, worker): count for worker, it in replies.items() for of, count in it.received.items()}
            is_still = all(it.is_drained for it in replies.values()) and sent == come
            if is_still and sent == before:
                return all(it.is_settled for it in replies.values())
            before = sent if is_still else None
            time.sleep(0 if is_still else max(0.0, began + 0.01 - time.perf_counter()))
        return False

    def _release(self, ending: Any) -> None:
        self.workers.tell("release", ending)
        for status in (handle.status for handle in self.workers.handles.values() if handle.status):
            status.ending = [name for name in status.ending if name not in ending]

    def _gather(self, names: list[str] | None) -> tuple[Cut, BulkByKey, dict[Any, Any]]:
        whole, bulk, histories = Cut(0.0, 0, has_begun=False), BulkByKey(), dict[Any, Any]()
        began = time.perf_counter()
        for cut, own_bulk, own_histories in self.workers.tell("save", names).values():
            whole.seconds, whole.rows = max(whole.seconds, cut.seconds), whole.rows + cut.rows
            whole.has_begun |= cut.has_begun
            whole.boxes, whole.states = whole.boxes | cut.boxes, whole.states | cut.states
            bulk, histories = bulk | own_bulk, histories | own_histories
        whole.cost = time.perf_counter() - began
        return whole, bulk, histories

    def _save(self, ending: Any) -> None:
        if self.keeping is None:
            return
        cut, bulk, _ = self._gather(None)
        going = {
            name for name, it in cut.boxes.items() if isinstance(self.plan.boxes[name], Source) and not it.has_ended
        }
        cut.is_final = bool(ending) and going <= set(ending)
        for data in bulk.values():
            self.keeping.store.keep(data)
        self.keeping.save(cut, self.plan)

    def _move(self, sites: dict[str, str]) -> None:
        assert self.keeping is not None
        self._save(())
        (cut, _, histories), positions = self._gather(list(sites)), self._positions()
        head: Head = self.keeping.store.heads[max(self.keeping.store.heads)]
        self.sites, self.is_changing = self.sites | sites, True
        start = Start(head.token, self.keeping.lasts, head, cut.states, self.keeping.store.fetch)
        self.workers.tell_each(
            "move", {it: (sites, self._share(start, it), histories, positions) for it in self.workers.handles}
        )

    def _positions(self) -> BoxPositions:
        own = self.workers.tell("positions").values()
        stages = BoxStages(*(set().union(*each) for each in zip(*(it.stages for it in own), strict=True)))
        return BoxPositions(stages, {name: each for it in own for name, each in it.frontiers.items()})

    def _costs(self) -> Costs:
        statuses = [handle.status for handle in self.workers.handles.values() if handle.status]
        seconds = {name: box.seconds for it in statuses for name, box in it.snapshot.boxes.items()}
        nbytes: dict[placement.OutputPort, int] = {}
        for output, each in (item for it in statuses for item in it.bytes_out.items()):
            nbytes[output] = nbytes.get(output, 0) + each
        (old_seconds, old_bytes), self._measured = self._measured, (seconds, nbytes)
        return Costs(
            {name: max(0.0, each - old_seconds.get(name, 0.0)) for name, each in seconds.items()},
            {output: each - old_bytes.get(output, 0) for output, each in nbytes.items()},
            self._links,
        )


def _plugins(catalog: Catalog) -> Plugins:
    kinds = ((name, kind) for name, kind in catalog.items() if issubclass(kind, PluginBox))
    return {name: (kind.declared, kind.code) for name, kind in kinds if isinstance(kind.code, PluginOrigin)}
