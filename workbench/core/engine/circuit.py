"""The boxes of a run, wired together: how they are added, opened, halted, replaced and closed.

A box that an edit removes or restarts retires. It is unhooked from its writers, deals with the rows that it has been
sent, and is closed, and only then does its successor open. So each row meets exactly one of the two.
Its readers take all that it sends before anything from their new writers.
"""

import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from workbench.core.base.errors import Problem
from workbench.core.box.box import Box, Ending
from workbench.core.box.roles import Alerts, NoticesRemoval, Sheddable, Target, Ticks, WritesFiles, as_role
from workbench.core.box.source import Source
from workbench.core.engine.catch_up import CatchUp
from workbench.core.engine.intake import Intake
from workbench.core.engine.merge import Merge
from workbench.core.engine.node import Node, Parcel, Reader
from workbench.core.engine.queues import Queues
from workbench.core.flow.compiler import Plan
from workbench.core.flow.revision import Revision
from workbench.core.history.keeper import Keeper
from workbench.core.rows.batch import END


class Circuit:
    """`nodes` has the boxes of the plan that could be built, and `working` those and the ones that are retiring.

    Each box opens within `opening`, which is told its node too, unless it is a sentry. Those that are
    `caught_up` had the past before a checkpoint.
    """

    def __init__(self, plan: Plan, queues: Queues, intake: Intake, now: float, caught_up: set[str]) -> None:
        self.opening: Callable[[Box[Any], Node | None], AbstractContextManager[object]] = _unguarded
        self.plan = plan
        self.nodes: dict[str, Node] = {}
        self.working: list[Node] = []
        self.opened: list[Node] = []
        self.sentries: dict[str, Box[Any]] = {}
        """Stand-ins that keep watch for boxes whose columns are not known yet."""
        self.failures: dict[str | None, Problem] = {}
        self._queues, self._intake = queues, intake
        self._indexes, self._edits = itertools.count(), 0
        self._written: set[Target] = set()
        self._by_edit: set[str] = set()
        self._catch_ups: list[CatchUp] = []
        self._caught_up = caught_up
        self._add_nodes(now)

    @property
    def is_changing(self) -> bool:
        return any(node.is_retiring or node.awaits for node in self.working)

    @property
    def catching_up(self) -> set[str]:
        return {each.target.name for each in self._catch_ups if not each.is_over}

    def is_here(self, name: str) -> bool:
        """Whether that box runs on this engine."""
        return True

    def open(self) -> Iterator[str]:
        for name, box_type in list(self.plan.waiting.items()):
            if self.is_here(name):
                yield name
                box_type.warm_up()
        for node in sorted(self.nodes.values(), key=lambda node: isinstance(node.box, Source) and node.box.live):
            yield node.name  # live sources are last, so that no row waits for a compiler
            self._open(node)
        self._post_sentries()

    def close(self, ending: Ending, busy: Node | None) -> None:
        """If one box fails to, the rest are told that the run has failed. One that is still `busy` is left alone."""
        ending = Ending.FLAWED if self.failures and ending not in (Ending.FAILED, Ending.SUSPENDED) else ending
        for node in sorted(self.opened, key=lambda node: not as_role(node.box, WritesFiles).closes_first):
            if not self._close(node, ending):
                ending = Ending.FAILED
        self._dismiss_sentries(ending)
        for node in self.working:  # they refer to each other, so their rows would wait for a collection
            if node is not busy:
                node.halt()
        self._catch_ups.clear()
        self.opening = _unguarded

    def tick_sentries(self, now: float) -> None:
        for name, box in list(self.sentries.items()):
            try:
                as_role(box, Ticks).tick(now)
            except Exception as error:
                self.give_up(Problem.of(name, error))
                self._post_sentries()

    def fail(self, node: Node, problem: Problem) -> None:
        target = next((each.target for each in self._catch_ups if node in each.helpers), node)
        if not target.is_retiring:
            self.give_up(problem if target is node else Problem(target.name, problem.message))
            return
        self.failures.setdefault(_blamed(node), problem)
        self._end_readers(node)
        self.retire(node, Ending.FAILED)

    def settle(self, now: float) -> None:
        """Build and open the boxes whose input columns have just become known."""
        self.plan.build()
        while self.plan.problems:
            self.give_up(self.plan.problems.pop(0))
        self._start(self._add_nodes(now))

    def apply(self, revision: Revision, now: float) -> None:
        self._caught_up = set()
        self._by_edit |= revision.plan.flow.boxes.keys() - revision.kept.keys() - self.plan.waiting.keys()
        old, self.plan, self._edits = dict(self.nodes), revision.plan, self._edits + 1
        halted = {name for name in old if name in self.plan.given_up}
        leaving = [node for name, node in old.items() if name not in revision.kept and name not in halted]
        self.failures = {
            name: it for name, it in self.failures.items() if name in self.plan.given_up or "." in (name or "")
        }
        for node in leaving:
            node.is_retiring = as_role(node.box, NoticesRemoval).is_cut_short = True
            del self.nodes[node.name]
        for name, fresh in revision.kept.items():
            self._end_readers(old[name])
            old[name].readers = {port: [] for port in old[name].readers}
            old[name].retune(fresh)
            self._intake.retune(old[name], now)
        for name in halted:
            self._end_readers(old[name])
        self._halt_given_up()
        for node in leaving:
            for readers in node.readers.values():
                readers[:] = [reader._replace(is_parting=not reader.node.is_retiring) for reader in readers]
            for reader in node.all_readers:
                if reader.is_parting:
                    reader.node.parting.append(reader)
        for node in sorted(leaving, key=lambda node: -node.rank):
            if not self._has_rows_to_pass_on(node):
                self._end_readers(node)
                self.retire(node)
        self._dismiss_sentries(Ending.STOPPED)
        added = self._add_nodes(now, rewire=True)
        for node in added:
            if not any(self.plan.routes.get(each.name) for each in (node, *node.ancestors)):
                node.box.notes["started"] = (
                    f"Started by an edit, {now:,.0f} s into the run, so it knows nothing from before."
                )
            if node.name in old and node.awaits is None:
                node.succeed(old[node.name])
        self._start(added)

    def retire(self, node: Node, ending: Ending = Ending.STOPPED) -> None:
        """It has done its last work."""
        for reader in node.all_readers:
            if reader.is_parting:
                reader.node.part_from(reader)
        self._detach([node])
        self.working.remove(node)
        if node in self.opened:
            self._close(node, ending)
        for catch_up in (each for each in self._catch_ups if node in each.helpers):
            catch_up.tell()
        for successor in [each for each in self.working if each.awaits is node]:
            successor.succeed(node)
            self._open(successor)

    def _has_rows_to_pass_on(self, node: Node) -> bool:
        if isinstance(node.box, Source) or node.is_finished or (node not in self.opened and node.awaits is None):
            return False
        if node.merge.is_loading or node.name in self.catching_up:  # it could only answer from part of its rows
            return False
        return node.name in self.plan.flow.boxes or not node.box.outputs or not node.is_last

    def _end_readers(self, node: Node) -> None:
        for reader in node.all_readers:
            if reader.node.is_retiring and not reader.is_parting and not node.is_finished:
                reader.send(Parcel(None, END, node.arrived, node.arrived), node.stamp)

    def give_up(self, problem: Problem) -> None:
        assert problem.box is not None
        self.failures.setdefault(problem.box, problem)
        self.plan.give_up(problem.box)
        self._halt_given_up()
        self._intake.hold_for(self.plan)

    def _halt_given_up(self) -> None:
        halted = [node for name, node in self.nodes.items() if name in self.plan.given_up]
        self._detach(halted)
        for node in halted:
            if node in self.opened:
                self._close(node, Ending.FAILED)

    def _detach(self, gone: list[Node]) -> None:
        for catch_up in [each for each in self._catch_ups if each.target in gone]:
            self._catch_ups.remove(catch_up)
            catch_up.is_called_off = True
            for helper in [each for each in catch_up.helpers if each in self.working]:
                helper.readers = {port: [] for port in helper.readers}
                self.retire(helper)
        for node in self.working:
            for readers in node.readers.values():
                readers[:] = [reader for reader in readers if reader.node not in gone]
        for node in gone:
            node.halt()
            self._intake.remove(node)

    def _start(self, nodes: list[Node]) -> None:
        self._post_sentries()
        for node in nodes:
            if node.awaits is None:
                self._open(node)

    def _dismiss_sentries(self, ending: Ending, but_for: Collection[str] = ()) -> None:
        for name in [name for name in self.sentries if name not in but_for]:
            self.sentries.pop(name).close(ending)

    def _post_sentries(self) -> None:
        self._dismiss_sentries(Ending.STOPPED, but_for=self.plan.waiting)
        for name, box in list(self.plan.stand_ins.items()):
            if (
                isinstance(box, Alerts)
                and name in self.plan.waiting
                and name not in self.sentries
                and self.is_here(name)
            ):
                try:
                    with self.opening(box, None):
                        box.open()
                except Exception as error:
                    self.give_up(Problem.of(name, error))
                else:
                    self.sentries[name] = box

    def _open(self, node: Node) -> None:
        if node.name in self.plan.given_up and not node.is_retiring:
            return
        self.opened.append(node)
        try:
            with self.opening(node.box, node):
                if node.name in self._by_edit:
                    as_role(node.box, WritesFiles).spare(
                        self._written.union(
                            *(as_role(each.box, WritesFiles).targets for each in self.working if each is not node)
                        )
                    )
                if isinstance(node.box, Keeper):
                    sources = sorted(node.ancestors, key=lambda each: each.rank)
                    node.box.hear_of([each.box for each in sources if isinstance(each.box, Source)])
                node.box.open()
        except Exception as error:
            self.fail(node, Problem.of(node.name, error))

    def _close(self, node: Node, ending: Ending) -> bool:
        self.opened.remove(node)
        try:
            node.box.close(ending)
        except Exception as error:
            self.failures[_blamed(node)] = Problem.of(node.name, error)  # it may say where earlier rows have gone
            return False
        finally:
            self._written |= as_role(node.box, WritesFiles).targets if node.meter.rows_in else set()
        return True

    def _add_nodes(self, now: float, *, rewire: bool = False) -> list[Node]:
        """Give a node to each box of the plan that has none."""
        plan, added = self.plan, []
        for rank, name in enumerate(plan.graph.in_order()):
            if name not in plan.boxes or name in plan.given_up:
                continue
            if is_new := name not in self.nodes:
                added.append(self._new_node(name, now))
            node = self.nodes[name]
            node.rank = rank
            if is_new or rewire:
                self._hook(node)
            for port, route in plan.routes.get(name, {}).items() if is_new and node.shut else ():
                way = [(self.nodes[box], output) for box, output in route.outputs]
                self._catch_ups.append(CatchUp(node, port, way, route.past, self._enlist, self.fail))
        self._intake.hold_for(plan)
        return added

    def _new_node(self, name: str, now: float) -> Node:
        box = self.plan.boxes[name]
        merge = Merge(box.order, list(self.plan.wiring[name]), self._queues)
        node = self.nodes[name] = self._node(name, box, next(self._indexes), merge)
        node.awaits = next((each for each in reversed(self.working) if each.name == name), None)
        node.shut, node.arrived = set(() if name in self._caught_up else self.plan.routes.get(name, ())), now
        if self.plan.marks and as_role(box, Sheddable).sensitivity:
            node.marks = {port: self.plan.stream(name, port).schema.field(0) for port in box.streams}
        self.working.append(node)
        self._admit(node, now)
        return node

    def _node(self, name: str, box: Box[Any], index: int, merge: Merge) -> Node:
        return Node(name, box, index, merge, self._queues)

    def _admit(self, node: Node, now: float) -> None:
        self._intake.add(node, now)

    def _enlist(self, target: Node, box: Box[Any], ports: list[str]) -> Node:
        """It counts as retiring from the start: nothing shows it, and it goes when its rows have ended."""
        index, merge = next(self._indexes), Merge(box.order, ports, self._queues)
        node = Node(f"{target.name}.{index}", box, index, merge, self._queues, is_retiring=True)
        self.working.append(node)
        self.opened.append(node)
        self._intake.add(node, target.arrived)
        return node

    def _hook(self, node: Node) -> None:
        node.ancestors = [self.nodes[ancestor] for ancestor in self.plan.graph.upstream(node.name)]
        for port, (source, output) in self.plan.wiring[node.name].items():
            writer, before = self.nodes[source], node.writers.get(port)
            writer.readers[output].append(reader := Reader(node, port, self._edits))
            node.writers[port] = writer
            if writer.is_finished and writer is not before:
                reader.send(Parcel(None, END, writer.arrived, writer.arrived), writer.stamp)
            elif before is None and isinstance(node.box, Keeper):  # it must know which of its rows have gone by
                node.merge.push(port, None, min(writer.frontiers[output], END - 1), writer.arrived)


def _blamed(node: Node) -> str:
    """The failure of a retiring box is not its successor's."""
    return f"{node.name}.{node.index}" if node.is_retiring else node.name


def _unguarded(box: Box[Any], node: Node | None) -> AbstractContextManager[object]:
    return nullcontext()
