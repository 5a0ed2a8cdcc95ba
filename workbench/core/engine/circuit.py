"""The boxes of a run, wired together: how they are added, opened, halted, replaced and closed.

A box that an edit removes or restarts retires. It is unhooked from its writers, deals with the rows that it has been
sent, and is closed, and only then does its successor open. So each row meets exactly one of the two.
Its readers take all that it sends before anything from their new writers.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

from workbench.core.base.errors import Problem
from workbench.core.box.box import Box, Ending
from workbench.core.box.roles import (
    Alerts,
    AnswersOnce,
    Commits,
    Delivers,
    NumbersRows,
    Sheddable,
    Target,
    WritesFiles,
    as_role,
    has_effects,
)
from workbench.core.box.source import Source
from workbench.core.engine.alerts import Watchdogs
from workbench.core.engine.catch_up import CatchUp
from workbench.core.engine.edges import Edge
from workbench.core.engine.guard import Guard
from workbench.core.engine.intake import Intake
from workbench.core.engine.node import Node
from workbench.core.engine.peers import Peers
from workbench.core.engine.queues import Queues
from workbench.core.engine.unread import Unread, unread_by_box
from workbench.core.flow.compiler import Plan
from workbench.core.flow.revision import Revision
from workbench.core.history.keeper import Keeper
from workbench.core.rows.batch import END


class Prepare(Protocol):
    def __call__(self, box: Box[Any], node: Node | None = None) -> None: ...


class Circuit:
    """`nodes` has the boxes of the plan that could be built, and `working` has those and the ones that are retiring.

    The boxes that are `caught_up` had the past before a checkpoint.
    """

    def __init__(
        self,
        plan: Plan,
        queues: Queues,
        intake: Intake,
        guard: Guard,
        peers: Peers,
        now: float,
        caught_up: set[str],
        *,
        is_watched: bool,
    ) -> None:
        self.plan, self._is_watched = plan, is_watched
        self.nodes: dict[str, Node] = {}
        self.working: list[Node] = []
        self._is_closing = False
        self.opened: list[Node] = []
        self.failures: dict[str | None, Problem] = {}
        self._queues, self._intake, self._guard, self._peers = queues, intake, guard, peers
        self._prepare: Prepare = _leave_as_it_is
        self._watchdogs = Watchdogs()
        self._indexes, self._edits = itertools.count(), 0
        self._written: set[Target] = set()
        self._started_by_edit: set[str] = set()
        self._catch_ups: list[CatchUp] = []
        self._caught_up = caught_up
        self._add_nodes(now)

    @property
    def is_changing(self) -> bool:
        return any(node.is_retiring or node.predecessor for node in self.working)

    @property
    def catching_up(self) -> set[str]:
        return {each.target.name for each in self._catch_ups if not each.is_over}

    @property
    def minds_silence(self) -> bool:
        return any(isinstance(node.box, Alerts) and node.box.minds_silence for node in self.working)

    @property
    def has_alert_boxes(self) -> bool:
        return bool(self._watchdogs) or any(isinstance(node.box, Alerts) for node in self.opened)

    def open(self, prepare: Prepare) -> Iterator[str]:
        """Yields each box's name before it opens. From now on, every box is given to `prepare` before it opens."""
        self._prepare = prepare
        for name, box_type in list(self.plan.waiting.items()):
            if self._peers.is_local(name):
                yield name
                box_type.warm_up()
        for node in sorted(self.nodes.values(), key=lambda node: isinstance(node.box, Source) and node.box.live):
            yield node.name  # live sources are last, so that no row waits for a compiler
            self._open(node)
        self._start_watchdogs()

    def close(self, ending: Ending) -> None:
        """If one box fails to close, the rest replace nothing. An abandoned box is left alone."""
        if self.failures and ending not in (Ending.FAILED, Ending.SUSPENDED):
            ending = Ending.FLAWED
        self._is_closing = True
        for node in sorted(self.opened, key=_turn_to_close):
            if not self._close(node, ending) and ending not in (Ending.FAILED, Ending.SUSPENDED):
                ending = Ending.FLAWED
        self._watchdogs.close(ending)
        for node in self.working:  # they refer to each other, so their rows would wait for a collection
            if node not in self._guard.abandoned:
                node.halt()
        self._catch_ups.clear()
        self._prepare = _leave_as_it_is

    def tick_watchdogs(self, now: float) -> None:
        for problem in self._watchdogs.tick(now):
            self.give_up(problem)
            self._start_watchdogs()

    def fail(self, node: Node, problem: Problem) -> None:
        target = next((each.target for each in self._catch_ups if node in each.players), node)
        if not target.is_retiring:
            self.give_up(problem if target is node else Problem(target.name, problem.message))
            return
        self.failures.setdefault(_blamed(node), problem)
        self.retire_at_once(node, Ending.FAILED)

    def give_up(self, problem: Problem) -> None:
        assert problem.box is not None
        self.failures.setdefault(problem.box, problem)
        self.plan.give_up(problem.box)
        self._halt_given_up()
        self._intake.hold_for(self.plan)

    def settle(self, now: float) -> None:
        """Build and open the boxes whose input columns have just become known."""
        self.plan.build()
        while self.plan.problems:
            self.give_up(self.plan.problems.pop(0))
        self._start(self._add_nodes(now))

    def apply(self, revision: Revision, now: float) -> None:
        self._caught_up = set()
        if any(node.meter.rows_in for node in self.working):  # or they have missed nothing
            self._started_by_edit |= revision.plan.flow.boxes.keys() - revision.kept.keys() - self.plan.waiting.keys()
        old, self.plan, self._edits = dict(self.nodes), revision.plan, self._edits + 1
        halted = {name for name in old if name in self.plan.given_up}
        leaving = [node for name, node in old.items() if name not in revision.kept and name not in halted]
        self.failures = {
            name: it for name, it in self.failures.items() if name in self.plan.given_up or "." in (name or "")
        }
        for node in leaving:
            node.begin_retiring()
            del self.nodes[node.name]
        for name, fresh in revision.kept.items():
            _end_retiring_readers(old[name])
            old[name].edges.drop_all_readers()
            old[name].retune(fresh)
            self._intake.retune(old[name], now)
        for name in halted:
            _end_retiring_readers(old[name])
        self._halt_given_up()
        for node in leaving:
            for edge in node.edges.mark_parting():
                edge.node.inbox.wait_for(edge)
        for node in sorted(leaving, key=lambda node: -node.edges.rank):
            if not self._has_rows_to_pass_on(node):
                self.retire_at_once(node)
        self._watchdogs.close(Ending.STOPPED)
        added = self._add_nodes(now, rewire=True)
        knowing: set[Node] = set()
        for node in added:
            if node.predecessor is not None and node.take_over_sorting(node.predecessor):
                knowing.add(node)
            if not any(self.plan.routes.get(each.name) or each in knowing for each in node.lineage):
                node.box.notes["started"] = (
                    f"Started by an edit, {now:,.0f} s into the run, so it knows nothing from before."
                )
            if node.name in old and node.predecessor is None:
                node.succeed(old[node.name])
        self._start(added)

    def retire(self, node: Node, ending: Ending = Ending.STOPPED) -> None:
        """Take out a node that has done its last work, and open its successor."""
        self._peers.on_retired(node)
        for edge in node.edges.outgoing:
            if edge.is_parting:
                edge.node.part_from(edge)
        self._detach([node])
        self.working.remove(node)
        if node in self.opened:
            self._close(node, ending)
        for catch_up in (each for each in self._catch_ups if node in each.players):
            catch_up.write_note()
        for successor in [each for each in self.working if each.predecessor is node]:
            successor.succeed(node)
            self._open(successor)

    def retire_at_once(self, node: Node, ending: Ending = Ending.STOPPED) -> None:
        """Retire a node that may not have reached the end of its input."""
        _end_retiring_readers(node)
        self.retire(node, ending)

    def relocate(self, node: Node) -> None:
        if node in self.opened:
            self._close(node, Ending.SUSPENDED)
        box = self.plan.boxes[node.name] = type(node.box)(node.box.params, node.box.site)
        box.streams = node.box.streams
        node.relocate(box, is_proxy=not self._peers.is_local(node.name))
        self._intake.remove(node)
        self._intake.add(node, node.arrived)
        self._renew_inlets()
        self._open(node)

    def _has_rows_to_pass_on(self, node: Node) -> bool:
        if node.is_proxy:  # it retires when it hears that its box has
            return not node.is_finished
        if isinstance(node.box, Source) or node.is_finished or (node not in self.opened and node.predecessor is None):
            return False
        if node.merge.is_loading or node.name in self.catching_up:  # it could only answer from part of its rows
            return False
        is_read_again = any(each.is_retiring and isinstance(each.box, Source) for each in node.edges.ancestors)
        if is_read_again and (as_role(node.box, AnswersOnce).is_whole or node.rows_to_sort):  # likewise
            return False
        return node.name in self.plan.flow.boxes or not node.box.outputs or not node.edges.is_leaf

    def _halt_given_up(self) -> None:
        halted = [node for name, node in self.nodes.items() if name in self.plan.given_up]
        self._detach(halted)
        for node in halted:
            if node in self.opened:
                self._close(node, Ending.FAILED)

    def _detach(self, gone: list[Node]) -> None:
        for catch_up in [each for each in self._catch_ups if each.target in gone]:
            self._catch_ups.remove(catch_up)
            catch_up.cancel()
            for player in [each for each in catch_up.players if each in self.working]:
                player.edges.drop_all_readers()
                self.retire(player)
        for node in self.working:
            node.edges.drop_readers(gone)
        for node in gone:
            node.halt()
            self._intake.remove(node)

    def _start(self, nodes: list[Node]) -> None:
        self._start_watchdogs()
        for node in nodes:
            if node.predecessor is None:
                self._open(node)

    def _start_watchdogs(self) -> None:
        for problem in self._watchdogs.start(self.plan, self._peers.is_local, self._prepare):
            self.give_up(problem)

    def _open(self, node: Node) -> None:
        if node.is_proxy or (node.name in self.plan.given_up and not node.is_retiring):
            return
        self.opened.append(node)
        try:
            self._prepare(node.box, node)
            if isinstance(node.box, Commits):
                node.box.safe_below = partial(self._safe_below, node)
            with self._guard.inside(node):
                if node.name in self._started_by_edit and isinstance(node.box, WritesFiles):
                    others = (as_role(each.box, WritesFiles).targets for each in self.working if each is not node)
                    node.box.spare(self._written.union(*others))
                if isinstance(node.box, Keeper):
                    upstream = sorted(node.edges.ancestors, key=lambda each: each.edges.rank)
                    node.box.hear_of([each.box for each in upstream if isinstance(each.box, Source)])
                node.box.open()
        except Exception as error:
            self.fail(node, Problem.of(node.name, error))

    def _safe_below(self, source: Node) -> int:
        def is_behind(node: Node) -> bool:
            if isinstance(node.box, Delivers) and not node.is_proxy:
                return node.box.has_undelivered_rows
            return has_effects(node.box) and (not self._is_closing if node.is_proxy else node in self.opened)

        plan, later = self.plan, [node for node in self.working if source in node.edges.ancestors]
        has_failed = source.name in plan.flow.boxes and plan.graph.downstream(source.name) & plan.given_up
        if has_failed or any(node.merge.holding() or is_behind(node) for node in later):
            return 0
        boxes = (node.box for node in later if not (node.is_proxy or node.is_finished))
        in_step = (it for it in boxes if {*it.site.sources.values()} == {source.name})
        held = (it.held_from(port) for it in in_step if not as_role(it, NumbersRows).renumbers for port in it.streams)
        return min((position for position in held if position is not None), default=END)

    def _close(self, node: Node, ending: Ending) -> bool:
        self.opened.remove(node)
        if node in self._guard.abandoned:
            return True
        try:
            node.box.close(ending)
        except Exception as error:
            self.failures[_blamed(node)] = Problem.of(node.name, error)  # it may say where earlier rows have gone
            return False
        finally:
            if isinstance(node.box, Commits):  # or the box would keep the run alive
                vars(node.box).pop("safe_below", None)
            if node.meter.rows_in:
                self._written |= as_role(node.box, WritesFiles).targets
        return True

    def _add_nodes(self, now: float, *, rewire: bool = False) -> list[Node]:
        """Give a node to each box of the plan that has none."""
        plan, added = self.plan, []
        unread = unread_by_box(plan, plan.boxes.keys() - self.nodes.keys(), is_watched=self._is_watched)
        for rank, name in enumerate(plan.graph.in_order()):
            if name not in plan.boxes or name in plan.given_up:
                continue
            if is_new := name not in self.nodes:
                added.append(self._add_node(name, now, unread[name]))
            node = self.nodes[name]
            node.edges.set_rank(rank)
            if is_new or rewire:
                self._wire(node)
            if is_new and node.inbox.shut:
                for port, route in plan.routes[name].items():
                    way = [(self.nodes[box], output) for box, output in route.outputs]
                    self._catch_ups.append(CatchUp(node, port, way, route.past, self._add_player, self.fail))
        self._renew_inlets()
        return added

    def _add_node(self, name: str, now: float, unread: Unread) -> Node:
        plan, is_proxy = self.plan, not self._peers.is_local(name)
        box = plan.boxes[name]
        is_marked = plan.marks and as_role(box, Sheddable).sensitivity
        node = self.nodes[name] = Node(
            name,
            box,
            next(self._indexes),
            list(plan.wiring[name]),
            self._queues,
            now=now,
            shut=() if is_proxy or name in self._caught_up else plan.routes.get(name, ()),
            marks={port: plan.stream(name, port).schema.field(0) for port in box.streams} if is_marked else None,
            time_orders=plan.time_orders.get(name, ()),
            unread=unread,
            predecessor=next((each for each in reversed(self.working) if each.name == name), None),
            is_proxy=is_proxy,
        )
        self.working.append(node)
        self._peers.on_added(node)
        self._intake.add(node, now)
        return node

    def _add_player(self, target: Node, box: Box[Any], ports: list[str]) -> Node:
        """A node that plays the past counts as retiring from the start: nothing shows it, and it goes when it ends."""
        index = next(self._indexes)
        node = Node(f"{target.name}.{index}", box, index, ports, self._queues, is_retiring=True)
        self.working.append(node)
        self.opened.append(node)
        self._intake.add(node, target.arrived)
        return node

    def _renew_inlets(self) -> None:
        """The graph has changed, and with it the sources behind each proxy and the boxes that wait for columns."""
        for name, node in self.nodes.items():
            if node.is_proxy and not node.is_finished and name not in self.plan.given_up:
                self._intake.add_proxy(node)
        self._intake.hold_for(self.plan)

    def _wire(self, node: Node) -> None:
        wiring, old_writers = self.plan.wiring[node.name], node.edges.writers
        ancestors = [self.nodes[ancestor] for ancestor in self.plan.graph.upstream(node.name)]
        node.edges.set_upstream(ancestors, {port: self.nodes[source] for port, (source, _) in wiring.items()})
        for port, (source, output) in wiring.items():
            writer, before = self.nodes[source], old_writers.get(port)
            writer.edges.add_reader(output, edge := Edge(node, port, self._edits))
            if writer.is_finished and writer is not before:
                writer.send_end(edge)
            elif before is None and isinstance(node.box, Keeper):  # it must know which of its rows have gone by
                node.merge.push(port, None, min(writer.outputs.frontiers[output], END - 1), writer.arrived)


def _end_retiring_readers(node: Node) -> None:
    for edge in node.edges.outgoing:
        if edge.node.is_retiring and not edge.is_parting and not node.is_finished:
            node.send_end(edge)


def _turn_to_close(node: Node) -> tuple[bool, bool]:
    return isinstance(node.box, Commits), not as_role(node.box, WritesFiles).closes_first


def _blamed(node: Node) -> str:
    """The failure of a retiring box is not its successor's."""
    return f"{node.name}.{node.index}" if node.is_retiring else node.name


def _leave_as_it_is(box: Box[Any], node: Node | None = None) -> None:
    pass
