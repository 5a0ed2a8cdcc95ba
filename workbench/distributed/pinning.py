"""Where the boxes that touch the outside world run. They stay there for as long as their worker does."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from workbench.core.base.errors import FlowError, Problem, suggest
from workbench.core.box.box import Box, Catalog
from workbench.core.box.roles import STANDARD_INPUT, Alerts, Connects, WritesFiles, as_role
from workbench.core.box.source import Source
from workbench.core.flow.compiler import Plan
from workbench.core.flow.composites import expand
from workbench.core.flow.flow import Flow
from workbench.core.history.keeper import Keeper
from workbench.distributed.cluster import WorkerHandle
from workbench.distributed.commands import Survey
from workbench.distributed.placement import leaders


def pin_sources(
    flow: Flow,
    catalog: Catalog,
    handles: Mapping[str, WorkerHandle],
    surveys: Mapping[str, Survey],
    before: Mapping[str, str],
) -> dict[str, str]:
    """Each source stays where it was `before`, or goes to the worker with fewest sources of those that can read it."""
    sites: dict[str, str] = {}
    for name, spec in expand(flow, catalog).flow.boxes.items():
        if not issubclass(catalog.get(spec.run, Box), Source):
            continue
        allowed = _allowed(name, spec.using, handles)
        if not (able := [worker for worker in allowed if name in surveys[worker].sources]):
            problem = surveys[allowed[0]].problems.get(name, Problem(name, "it cannot be built"))
            raise FlowError(Problem(name, f"on worker {allowed[0]}, {problem.message}", problem.field))
        if STANDARD_INPUT in surveys[able[0]].sources[name].facts["uses"]:
            raise FlowError(Problem(name, "a worker has no standard input; read a file or a feed", "path"))
        taken = Counter(sites.values())
        sites[name] = before[name] if before.get(name) in able else min(able, key=lambda worker: taken[worker])
    return sites


def pin_others(
    plan: Plan, handles: Mapping[str, WorkerHandle], surveys: Mapping[str, Survey], known: Mapping[str, str]
) -> dict[str, str]:
    """A writer goes with its first source, unless that worker lacks the flow's folder and another has it."""
    sites, leading = dict(known), leaders(plan)
    for name in (name for name in plan.graph.in_order() if name not in sites and is_pinned(name, plan)):
        allowed = _allowed(name, plan.flow.boxes[name].using, handles)
        able = [worker for worker in allowed if surveys[worker].has_folder] or allowed
        nearest = [
            sites[it]
            for it in (leading.get(name), *plan.graph.in_order())
            if it in plan.graph.upstream(name) and it in sites
        ]
        sites[name] = next((worker for worker in nearest if worker in able), able[0])
    return sites


def is_pinned(name: str, plan: Plan) -> bool:
    """A box that is yet to be built may turn out to write."""
    box, using = plan.known.get(name), plan.flow.boxes[name].using
    if box is None:
        return issubclass(plan.catalog[plan.flow.boxes[name].run], Keeper) or bool(using.get("save"))
    return (
        isinstance(box, Source | Alerts)
        or bool(as_role(box, WritesFiles).writes)
        or as_role(box, Connects).is_networked
    )


def _allowed(name: str, using: Mapping[str, Any], handles: Mapping[str, WorkerHandle]) -> list[str]:
    if not isinstance(pin := using.get("worker"), str):
        return list(handles)
    if found := [worker for worker, handle in handles.items() if pin in (worker, handle.host, handle.address)]:
        return found
    raise FlowError(Problem(name, f'the cluster has no worker "{pin}"{suggest(pin, handles)}', "worker"))
