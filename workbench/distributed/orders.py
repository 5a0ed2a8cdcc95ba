"""What the coordinator can tell a worker to do. Each public method is an order, and runs on the engine's thread."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from workbench.catalog import catalog_of
from workbench.core.base.errors import Problem, RunError
from workbench.core.box.box import Catalog, Ending
from workbench.core.box.roles import Recovers, as_role
from workbench.core.box.source import Source
from workbench.core.checkpoints import resuming
from workbench.core.checkpoints.checkpointer import extents_of
from workbench.core.checkpoints.cuts import Cut
from workbench.core.checkpoints.resuming import Start
from workbench.core.checkpoints.store import key_of
from workbench.core.engine.node import Node
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.flow import Flow
from workbench.core.flow.revision import Progress, Revision, revise
from workbench.core.history.keeper import Keeper
from workbench.core.history.spill import Disk
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import State
from workbench.distributed.links import Links
from workbench.distributed.part_engine import PartEngine
from workbench.distributed.stand_ins import Description, Maker, StandIn
from workbench.plugins.boxes import box_type
from workbench.plugins.declaration import Declaration
from workbench.plugins.origins import Origin

Plugins = Mapping[str, tuple[Declaration, Origin]]
Bulk = dict[str, bytes]


class Settings(NamedTuple):
    batch_rows: int
    kept_rows: int
    spill: int
    forecasts: bool


class Survey(NamedTuple):
    """What a worker could run: the sources that it can read, and the boxes whose folders it has."""

    sources: dict[str, Description]
    problems: dict[str, Problem]
    has_folder: bool


class Drained(NamedTuple):
    is_drained: bool
    is_settled: bool
    sent: dict[str, int]
    received: dict[str, int]


class Standing(NamedTuple):
    progress: Progress
    frontiers: dict[str, dict[str, int]]


class Orders:
    def __init__(
        self,
        here: str,
        links: Links,
        clock: Callable[[], float],
        wake: Callable[[], None],
        report: Callable[[State, tuple[str, ...] | None], Any],
    ) -> None:
        self.engine: PartEngine | None = None
        self.is_running = self.is_draining = self.is_closed = self.forecasts = False
        self.ending: list[Node] = []
        self.unknown: set[str] = set()
        """Its sources that began without columns."""
        self._here, self._links, self._clock, self._wake, self._report = here, links, clock, wake, report
        self._maker, self._plugins = Maker(), dict[tuple[str, str], Any]()
        self._monitor: Monitor | None = None
        self._restored: list[Node] = []

    @property
    def running(self) -> tuple[PartEngine, Monitor]:
        assert self.engine is not None and self._monitor is not None
        return self.engine, self._monitor

    def survey(self, flow: Flow, plugins: Plugins) -> Survey:
        plan = self._surveyed = compile_flow(flow, self._catalog(flow, plugins))
        is_kept = any(issubclass(plan.catalog.get(it.run, Source), Keeper) for it in plan.flow.boxes.values())
        sources = {
            name: Description.of(box, with_beginning=is_kept)
            for name, box in plan.boxes.items()
            if isinstance(box, Source)
        }
        return Survey(sources, {it.box: it for it in plan.problems if it.box}, flow.folder.is_dir())

    def has_grown(self, name: str, state: bytes) -> bool:
        source = self._surveyed.boxes[name]
        assert isinstance(source, Source)
        return resuming.has_more(source, state)

    def open(
        self,
        flow: Flow,
        plugins: Plugins,
        sources: Mapping[str, Description],
        workers: Mapping[str, str],
        peers: list[str],
        start: Start | None,
        settings: Settings,
    ) -> dict[str, Description]:
        """Returns the sources that have their columns from the checkpoint."""
        self._describe(sources, workers)
        plan = compile_flow(flow, self._catalog(flow, plugins), make=self._maker).checked()
        self._start, self._settings, self.forecasts = start, settings, settings.forecasts
        options = {"batch_rows": settings.batch_rows, "disk": Disk(settings.spill), "clock": self._clock}
        engine = PartEngine(plan, self._links, self._here, workers, peers, wake=self._wake, origin=start, **options)
        self.engine = engine
        list(engine.open())
        if start is not None and start.lasts:
            engine.at_end = self.ending.append
        self._restored = start.restore_sources(engine) if start else []
        return {
            node.name: Description.of(node.box, is_silent=not node.box.streams)
            for node in self._restored
            if isinstance(node.box, Source) and (node.box.streams or node.is_finished) and node.name in self.unknown
        }

    def restore(self, learnt: Mapping[str, Description]) -> None:
        assert self.engine is not None
        if self._start is not None and (head := self._start.head) is not None:
            ended = {name for name, entry in head.boxes.items() if entry.has_ended}
            self.engine.hear_standing({}, ended)
            self.learn(learnt)
            self._restored += self._start.restore_others(self.engine)
            self.engine.hear_standing({}, ended)

    def go_on(self) -> None:
        assert self.engine is not None
        resuming.go_on(self._restored)
        self._monitor = Monitor(self.engine, self._settings.kept_rows)
        self._monitor.sample(last=True)

    def begin(self) -> Any:
        self.running[0].restart_clock()
        self.is_running = True
        return self._report(State.RUNNING, ())

    def learn(self, learnt: Mapping[str, Description]) -> None:
        assert self.engine is not None
        learn(self.engine.plan, learnt)
        self.engine.hear_standing({}, {name for name, it in learnt.items() if it.is_silent})
        self.engine.settle()

    def fail(self, problems: list[Problem]) -> None:
        for problem in problems:
            self.running[0].hear_failure(problem)

    def drain(self) -> Drained:
        engine, received = self.running[0], dict(self._links.received)
        self.is_draining = True
        engine.shut_intake()
        return Drained(engine.is_drained, engine.is_settled, dict(self._links.sent), received)

    def release(self, ending: list[str]) -> None:
        """After `drain`. These sources may end."""
        engine, self.is_draining = self.running[0], False
        engine.shut_intake(False)
        for node in [node for node in self.ending if node.name in ending]:
            self.ending.remove(node)
            if engine.nodes.get(node.name) is node and node.name not in engine.halted:
                engine.end_source(node)

    def save(self, names: list[str] | None = None) -> tuple[Cut, Bulk, Any]:
        """Once all is drained. With `names`, those boxes are about to move, and take their curves with them."""
        engine, monitor = self.running
        cut, bulk = Cut(engine.now if self.is_running else engine.began, engine.rows, engine.has_begun), Bulk()

        def keep(data: bytes) -> str:
            bulk[key := key_of(data)] = data
            return key

        for node in (node for node in engine.nodes.values() if names is None or node.name in names):
            cut.add(node, keep)
        return cut, bulk, monitor.histories_of(names or ())

    def standing(self) -> Standing:
        engine = self.running[0]
        return Standing(engine.standing(), {name: dict(node.frontiers) for name, node in engine.nodes.items()})

    def move(self, workers: Mapping[str, str], start: Start, histories: Any, standing: Standing) -> None:
        engine, monitor = self.running
        before = engine.nodes
        engine.hear_standing(standing.frontiers, standing.progress.ended)
        for name, worker in workers.items():
            if (node := engine.move(name, worker)) is not None:
                start.put_back(node)
                as_role(node.box, Recovers).go_on()
        monitor.after_edit(before, histories)

    def revise(
        self,
        flow: Flow,
        plugins: Plugins,
        sources: Mapping[str, Description],
        workers: Mapping[str, str],
        standing: Standing,
    ) -> None:
        engine = self.running[0]
        self._describe(sources, workers)
        engine.hear_standing(standing.frontiers, standing.progress.ended)
        revision = revise(engine.plan, flow, self._catalog(flow, plugins), standing.progress)
        self._revision: tuple[Revision, Mapping[str, str]] = (revision, workers)

    def apply(self) -> None:
        (engine, monitor), (revision, workers) = self.running, self._revision
        before = engine.nodes
        engine.place(workers)
        engine.apply(revision)
        monitor.after_edit(before)

    def in_full(self, with_views: bool) -> Any:
        return self._report(State.RUNNING, None if with_views else ())

    def close(self, ending: Ending) -> tuple[Any, dict[str, int]]:
        """Returns its last status, if it had begun, and its boxes' extents."""
        self.is_closed = True
        if self.engine is not None:
            with suppress(RunError):
                self.engine.close(ending)
        if self._monitor is None or ending is Ending.SUSPENDED:
            return None, {}
        self._monitor.sample(last=True)
        state = State.FAILED if self.running[0].failures or ending is Ending.FAILED else State(ending)
        return self._report(state, None), extents_of(self.running[0])

    def _describe(self, sources: Mapping[str, Description], workers: Mapping[str, str]) -> None:
        self._maker.elsewhere = {name: it for name, it in sources.items() if workers[name] != self._here}
        self.unknown |= {name for name, it in sources.items() if not it.streams and workers[name] == self._here}

    def _catalog(self, flow: Flow, plugins: Plugins) -> Catalog:
        """A plug-in keeps its class while it is unchanged, or every edit would restart its boxes."""
        keys = {name: (name, repr(each)) for name, each in plugins.items()}
        self._plugins |= {key: box_type(*plugins[name]) for name, key in keys.items() if key not in self._plugins}
        return catalog_of(flow, {name: self._plugins[key] for name, key in keys.items()})


def learn(plan: Plan, learnt: Mapping[str, Description]) -> None:
    for name, description in learnt.items():
        if isinstance(box := plan.boxes.get(name), StandIn) and not box.streams:
            box.streams = dict(description.streams)
            plan.silent |= {name} if description.is_silent else set()
