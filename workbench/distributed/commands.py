"""What the coordinator can tell a worker to do. Each public method is a command, and runs on the engine's thread."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.catalog import catalog_of
from workbench.core.base.errors import Problem, RunError
from workbench.core.box.box import Catalog, Ending, Occasion
from workbench.core.box.roles import Recovers, WritesFiles, as_role
from workbench.core.box.source import Source
from workbench.core.checkpoints import resuming
from workbench.core.checkpoints.checkpointer import extents_of
from workbench.core.checkpoints.cuts import Cut
from workbench.core.checkpoints.resuming import Growth, Start
from workbench.core.checkpoints.store import key_of
from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.flow import Flow
from workbench.core.flow.revision import BoxStages, Revision, revise
from workbench.core.history.spill import Disk
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import State
from workbench.distributed.exchange import Exchange
from workbench.distributed.links import Links
from workbench.distributed.remote_sources import BoxFactory, RemoteSource, SourceDescription
from workbench.plugins.boxes import box_type
from workbench.plugins.declaration import Declaration
from workbench.plugins.origins import PluginOrigin

Plugins = Mapping[str, tuple[Declaration, PluginOrigin]]
BulkByKey = dict[str, bytes]


class WorkerSettings(NamedTuple):
    batch_rows: int
    kept_rows: int
    spill: int
    forecasts: bool
    is_watched: bool


class Survey(NamedTuple):
    """What a worker could run: the sources that it can read, and the boxes whose folders it has."""

    sources: dict[str, SourceDescription]
    problems: dict[str, Problem]
    has_folder: bool


class Drained(NamedTuple):
    is_drained: bool
    is_settled: bool
    sent: dict[str, int]
    received: dict[str, int]


class BoxPositions(NamedTuple):
    """How far every box has got."""

    stages: BoxStages
    frontiers: dict[str, dict[str, int]]


class Commands:
    def __init__(
        self,
        here: str,
        links: Links,
        clock: Callable[[], float],
        wake: Callable[[], None],
        report: Callable[[State, tuple[str, ...] | None], Any],
        on_progress: Callable[[str, float | None], None],
    ) -> None:
        self._occasion = Occasion(on_progress=on_progress)
        self.engine: Engine | None = None
        self.is_running = self.is_draining = self.is_closed = self.forecasts = False
        self.ending: list[Node] = []
        self.unknown: set[str] = set()
        """This worker's sources that began without columns."""
        self._here, self._links, self._clock, self._wake, self._report = here, links, clock, wake, report
        self._factory, self._plugins = BoxFactory(), dict[tuple[str, str], Any]()
        self._monitor: Monitor | None = None
        self._restored: list[Node] = []

    @property
    def running(self) -> tuple[Engine, Monitor]:
        assert self.engine is not None and self._monitor is not None
        return self.engine, self._monitor

    def survey(self, flow: Flow, plugins: Plugins, kept: Mapping[str, Mapping[str, str]]) -> Survey:
        self._occasion = replace(self._occasion, kept=kept)
        plan = self._surveyed = compile_flow(flow, self._catalog(flow, plugins), occasion=self._occasion)
        is_kept = any(issubclass(plan.catalog.get(it.run, Source), WritesFiles) for it in plan.flow.boxes.values())
        sources = {
            name: SourceDescription.of(box, with_beginning=is_kept)
            for name, box in plan.boxes.items()
            if isinstance(box, Source)
        }
        return Survey(sources, {it.box: it for it in plan.problems if it.box}, flow.folder.is_dir())

    def growth_of(self, name: str, state: bytes) -> Growth:
        source = self._surveyed.boxes[name]
        assert isinstance(source, Source)
        return resuming.growth_since(source, state)

    def open(
        self,
        flow: Flow,
        plugins: Plugins,
        sources: Mapping[str, SourceDescription],
        workers: Mapping[str, str],
        peers: list[str],
        start: Start | None,
        settings: WorkerSettings,
    ) -> dict[str, SourceDescription]:
        """Returns the sources that have their columns from the checkpoint."""
        self._describe(sources, workers)
        plan = compile_flow(flow, self._catalog(flow, plugins), make=self._factory, occasion=self._occasion).checked()
        self._start, self._settings, self.forecasts = start, settings, settings.forecasts
        options = {"batch_rows": settings.batch_rows, "disk": Disk(settings.spill), "clock": self._clock}
        options["is_watched"] = settings.is_watched
        self.exchange = Exchange(
            plan, self._links, self._here, workers, peers, wake=self._wake, origin=start, **options
        )
        engine = self.engine = self.exchange.engine
        list(engine.open())
        if start is not None and start.lasts:
            engine.reader.at_end = self.ending.append
        self._restored = start.restore_sources(engine) if start else []
        return {
            node.name: SourceDescription.of(node.box, is_silent=not node.box.streams)
            for node in self._restored
            if isinstance(node.box, Source) and (node.box.streams or node.is_finished) and node.name in self.unknown
        }

    def restore(self, learnt: Mapping[str, SourceDescription]) -> None:
        assert self.engine is not None
        if self._start is not None and (head := self._start.head) is not None:
            ended = {name for name, entry in head.boxes.items() if entry.has_ended}
            self.exchange.update_proxies({}, ended)
            self.learn(learnt)
            self._restored += self._start.restore_others(self.engine)
            self.exchange.update_proxies({}, ended)
        elif self._start is not None:
            self._start.take_back(self.engine)

    def go_on(self) -> None:
        assert self.engine is not None
        resuming.go_on(self._restored)
        self._monitor = Monitor(self.engine, self._settings.kept_rows, is_local=False)
        self._monitor.sample(last=True)

    def begin(self) -> Any:
        self.running[0].restart_clock()
        self.is_running = True
        return self._report(State.RUNNING, ())

    def learn(self, learnt: Mapping[str, SourceDescription]) -> None:
        assert self.engine is not None
        learn(self.engine.plan, learnt)
        self.exchange.update_proxies({}, {name for name, it in learnt.items() if it.is_silent})
        self.engine.settle()

    def fail(self, problems: list[Problem]) -> None:
        for problem in problems:
            self.running[0].note_failure(problem)

    def drain(self) -> Drained:
        engine, received = self.running[0], dict(self._links.received)
        self.is_draining = True
        engine.shut_intake()
        return Drained(self.exchange.is_drained, engine.is_settled, dict(self._links.sent), received)

    def release(self, ending: list[str]) -> None:
        """Undo `drain`, and let the sources that are `ending` end."""
        engine, self.is_draining = self.running[0], False
        engine.shut_intake(False)
        for node in [node for node in self.ending if node.name in ending]:
            self.ending.remove(node)
            if engine.nodes.get(node.name) is node and node.name not in engine.halted:
                engine.reader.end_source(node)

    def save(self, names: list[str] | None = None) -> tuple[Cut, BulkByKey, Any]:
        """Every worker must be drained. Boxes in `names` are about to move, and take their curves with them."""
        engine, monitor = self.running
        cut, bulk = Cut(engine.now if self.is_running else engine.began, engine.rows, engine.has_begun), BulkByKey()

        def keep(data: bytes) -> str:
            bulk[key := key_of(data)] = data
            return key

        for node in (node for node in engine.nodes.values() if names is None or node.name in names):
            cut.add(node, keep)
        return cut, bulk, monitor.histories_of(names or ())

    def positions(self) -> BoxPositions:
        engine = self.running[0]
        return BoxPositions(
            engine.stages(), {name: dict(node.outputs.frontiers) for name, node in engine.nodes.items()}
        )

    def move(self, workers: Mapping[str, str], start: Start, histories: Any, positions: BoxPositions) -> None:
        engine, monitor = self.running
        before = engine.nodes
        self.exchange.update_proxies(positions.frontiers, positions.stages.ended)
        for name, worker in workers.items():
            if (node := self.exchange.move(name, worker)) is not None:
                start.put_back(node)
                as_role(node.box, Recovers).go_on()
        monitor.after_edit(before, histories)

    def revise(
        self,
        flow: Flow,
        plugins: Plugins,
        sources: Mapping[str, SourceDescription],
        workers: Mapping[str, str],
        positions: BoxPositions,
    ) -> None:
        engine = self.running[0]
        self._describe(sources, workers)
        self.exchange.update_proxies(positions.frontiers, positions.stages.ended)
        revision = revise(engine.plan, flow, self._catalog(flow, plugins), positions.stages)
        self._revision: tuple[Revision, Mapping[str, str]] = (revision, workers)

    def apply(self) -> None:
        (engine, monitor), (revision, workers) = self.running, self._revision
        before = engine.nodes
        self.exchange.place(workers)
        engine.apply(revision)
        monitor.after_edit(before)

    def in_full(self, with_views: bool) -> Any:
        return self._report(State.RUNNING, None if with_views else ())

    def close(self, ending: Ending) -> tuple[Any, dict[str, int]]:
        """Returns the worker's last status, if its run had begun, and its boxes' extents."""
        self.is_closed = True
        if self.engine is not None:
            with suppress(RunError):
                self.engine.close(ending)
        if self._monitor is None or ending is Ending.SUSPENDED:
            return None, {}
        self._monitor.sample(last=True)
        state = State.FAILED if self.running[0].failures or ending is Ending.FAILED else State(ending)
        return self._report(state, None), extents_of(self.running[0])

    def _describe(self, sources: Mapping[str, SourceDescription], workers: Mapping[str, str]) -> None:
        self._factory.elsewhere = {name: it for name, it in sources.items() if workers[name] != self._here}
        self.unknown |= {name for name, it in sources.items() if not it.streams and workers[name] == self._here}

    def _catalog(self, flow: Flow, plugins: Plugins) -> Catalog:
        """A plug-in keeps its class while it is unchanged, or every edit would restart its boxes."""
        keys = {name: (name, repr(each)) for name, each in plugins.items()}
        self._plugins |= {key: box_type(*plugins[name]) for name, key in keys.items() if key not in self._plugins}
        return catalog_of(flow, {name: self._plugins[key] for name, key in keys.items()})


def learn(plan: Plan, learnt: Mapping[str, SourceDescription]) -> None:
    for name, description in learnt.items():
        if isinstance(box := plan.boxes.get(name), RemoteSource) and not box.streams:
            box.streams = dict(description.streams)
            if description.is_silent:
                plan.silent.add(name)
