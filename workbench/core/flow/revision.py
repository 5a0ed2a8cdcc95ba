"""What an edit means for a running flow: which boxes go on as they are, and which start afresh."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workbench.core.base.errors import FlowError, Problem
from workbench.core.box.box import Box, Catalog, Site
from workbench.core.box.params import describe
from workbench.core.box.roles import AnswersOnce, as_role
from workbench.core.box.source import Source
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.composites import expand
from workbench.core.flow.flow import Flow
from workbench.core.history.keeper import Keeper
from workbench.core.rows.batch import Stream


@dataclass(frozen=True)
class Revision:
    """The plan has the running boxes that are `kept`. Each maps to the box as it would be built now, to `retune` by."""

    plan: Plan
    kept: Mapping[str, Box[Any]]
    were_waiting: Collection[str]

    def in_words(self) -> str:
        plan = self.plan
        fresh = [*plan.boxes, *(name for name in plan.waiting if name not in self.were_waiting)]
        fresh = [name for name in fresh if name not in self.kept and name not in plan.given_up]
        if not (names := list(dict.fromkeys(map(plan.expansion.owner, fresh)))):
            return "Every box keeps its state."
        return f"Starting afresh: {', '.join(names)}.{' The other boxes keep their state.' if self.kept else ''}"


class BoxStages(NamedTuple):
    """Names of boxes. A box has `begun` once it has emitted rows, and is `loading` while it reads a port first.

    A box that is `catching_up` has yet to be sent all of the past.
    """

    begun: set[str]
    loading: set[str]
    ended: set[str]
    failed: set[str]
    catching_up: set[str]


def revise(old: Plan, written: Flow, catalog: Catalog, stages: BoxStages) -> Revision:
    """Changes nothing, and raises FlowError if the edit cannot apply."""

    def compiled(sources: Mapping[str, Box[Any]]) -> Plan:
        silent = old.silent & set(sources)
        return compile_flow(written, catalog, sources, silent=silent, marks=old.marks, make=old.make).checked()

    flow = expand(written, catalog).flow
    changes = {name: _changes(old, flow, name, catalog) for name in flow.boxes}
    same = {name for name in flow.boxes if _is_as_it_was(old, flow, name, changes)}
    tunable = {name for name, changed in changes.items() if changed is not None and name not in old.given_up}
    sources = {name: box for name in tunable if isinstance(box := old.boxes.get(name), Source)}
    same |= sources.keys()  # a source's pace does not change its rows
    tunable -= stages.ended - same  # no row is left for a change to apply to
    plan = compiled({name: box for name, box in sources.items() if not changes[name]})
    going_on = {name: it for name, box in sources.items() if _ends_alike(box, it := plan.boxes[name])}
    while True:
        if any((plan.boxes[name] is box) != (name in going_on) for name, box in sources.items()):
            plan = compiled({name: sources[name] for name in going_on})
        for name in stages.failed & set(changes):
            if same >= {name, *plan.graph.upstream(name)}:
                plan.give_up(name)
        kept = {name: box for name, box in going_on.items() if name not in plan.given_up}
        for name, box in plan.boxes.items():
            loaded = {each for port in box.order.read_first for each in _behind(plan, name, port)}
            if name in stages.catching_up:
                loaded = plan.graph.upstream(name)
            may = name in tunable and name not in plan.given_up and box.inputs and loaded <= same & kept.keys()
            may = may and (name not in stages.catching_up or old.wiring[name] == plan.wiring[name])
            if may and _can_go_on(old, plan, name, kept, stages.ended):
                kept[name] = box
        if not (again := _to_read_again(plan, kept, stages)):
            plan.boxes |= {name: old.boxes[name] for name in kept}
            return Revision(plan, kept, set(old.waiting))
        going_on = {name: box for name, box in going_on.items() if name not in again}


def _ends_alike(running: Source[Any], fresh: Box[Any]) -> bool:
    """Boxes are built for a stream that ends, or for one that does not."""
    return isinstance(fresh, Source) and fresh.endless == running.endless


def _changes(old: Plan, flow: Flow, name: str, catalog: Catalog) -> set[str] | None:
    """The live parameters that have changed, or None if anything else has but its inputs."""
    before, now = old.flow.boxes.get(name), flow.boxes[name]
    if before is None or before.run != now.run or now.run not in old.catalog or now.unknown:
        return None
    if catalog.get(now.run) is not old.catalog[now.run]:  # what it is defined by has changed
        return None
    declared = describe(old.catalog[now.run].params_model)
    one, other = (_settled(each, name, old) for each in (old.flow, flow))
    changed = {
        key for key in (*one, *other) if key not in one or key not in other or repr(one[key]) != repr(other[key])
    }
    return changed if all(key in declared and declared[key].live for key in changed) else None


def _settled(flow: Flow, name: str, old: Plan) -> dict[str, Any]:
    """Parameters, with paths that do not depend on where the flow has been saved."""
    site, one = Site(name, flow.folder, old.catalog), replace(flow, boxes={name: flow.boxes[name]})
    paths = {each.name: site.path(path).resolve() for _, each, path in one.paths(old.catalog) if path != "-"}
    return {**flow.boxes[name].using, **paths}


def _is_as_it_was(old: Plan, flow: Flow, name: str, changes: Mapping[str, set[str] | None]) -> bool:
    return changes[name] == set() and old.flow.boxes[name].wiring(old.catalog) == flow.boxes[name].wiring(old.catalog)


def _can_go_on(old: Plan, plan: Plan, name: str, kept: Collection[str], ended: Collection[str]) -> bool:
    """A box can go on if its inputs look as they did, and their rows go on being numbered where they left off."""
    before, now = old.boxes.get(name), plan.boxes[name]
    if (
        before is None
        or type(before) is not type(now)
        or (before.order, before.site.sources) != (now.order, now.site.sources)
    ):
        return False
    if old.wiring[name].keys() != plan.wiring[name].keys() or before.streams.keys() != now.streams.keys():
        return False
    if _sorting(old, name) != _sorting(plan, name):
        return False
    if any(_shape(stream) != _shape(before.site.inputs[port]) for port, stream in now.site.inputs.items()):
        return False
    if any(stream.schema != before.streams[port].schema for port, stream in now.streams.items()):
        return False
    if any(isinstance(plan.boxes[it], Source | Keeper) and it not in kept for it in now.site.sources.values()):
        return False
    if any(plan.routes.get(other) and other not in kept for other in plan.graph.upstream(name)):
        return False
    for port, (writer, _) in old.wiring[name].items():
        if writer in ended and (plan.wiring[name][port] != old.wiring[name][port] or writer not in kept):
            return False
    # Rows on their way between two boxes that change places would pass one of them twice, or never.
    was, becomes = old.graph, plan.graph
    return not (was.upstream(name) & becomes.downstream(name) or was.downstream(name) & becomes.upstream(name))


def _sorting(plan: Plan, name: str) -> list[object]:
    return [(order.columns, order.known, order.is_random) for order in plan.time_orders.get(name, ())]


def _shape(stream: Stream) -> Stream:
    return replace(stream, name="", draws=0, sides=frozenset(), charted=())


def _behind(plan: Plan, name: str, port: str) -> set[str]:
    writer, _ = plan.wiring[name][port]
    return {writer, *plan.graph.upstream(writer)}


def _to_read_again(plan: Plan, kept: Collection[str], stages: BoxStages) -> set[str]:
    """The sources of rows that have gone by, and that a new box cannot do without, or would rather have."""
    again: set[str] = set()
    for name in (name for name in plan.boxes if name not in kept and name not in plan.given_up):
        for port, (writer, _) in plan.wiring[name].items():
            if port in plan.routes.get(name, ()):
                continue
            behind = _behind(plan, name, port).intersection(kept)
            needs_all = port in plan.boxes[name].order.read_first or name in stages.loading
            is_needed = (writer in kept and writer in stages.ended) or (needs_all and behind & stages.begun)
            if not is_needed and not (as_role(plan.boxes[name], AnswersOnce).is_whole and behind & stages.begun):
                continue
            sources = {each: it for each in behind if isinstance(it := plan.boxes[each], Source)}
            its_own = {name, *plan.graph.upstream(name), *plan.graph.downstream(name)}
            if not any(it.live or plan.graph.downstream(each) - its_own for each, it in sources.items()):
                again.update(sources)
            elif is_needed:
                raise FlowError(Problem(name, f"needs rows of {writer} that have gone by, so this takes a new run"))
    return again
