"""Resuming a flow that has been edited since its checkpoint.

The run opens the flow as it was, restores that, and applies the difference as a live edit before it reads a row. So the
same boxes keep their state as in a live edit, and one that restarts first reports what it holds and closes its files.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.core.base.errors import BoxError
from workbench.core.box.box import Catalog, Occasion, Site
from workbench.core.box.params import describe
from workbench.core.box.roles import Connects, as_role
from workbench.core.box.source import Source
from workbench.core.checkpoints.likeness import changes, outline_for, outline_of
from workbench.core.checkpoints.store import Head
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.composites import expand
from workbench.core.flow.flow import BoxSpec, Flow

_Outline = Mapping[str, Any]


class Edit(NamedTuple):
    """From the `earlier` plan to this flow. Some of its boxes are `removed`, and some of its sources `replaced`."""

    earlier: Plan
    flow: Flow
    removed: set[str]
    replaced: set[str]


def edit_since(head: Head, flow: Flow, catalog: Catalog, occasion: Occasion) -> Edit | None:
    """None if the flow is as it was, is wrong, or has no box in common with the checkpoint's."""
    expanded, then = expand(flow, catalog).flow, outline_of(head, catalog)
    if any(spec.run not in catalog for spec in expanded.boxes.values()):
        return None
    try:
        now = outline_for(expanded, catalog, marks=flow.terms.shed)
    except BoxError:
        return None
    common = {name for name, it in then["boxes"].items() if it["run"] == now["boxes"].get(name, {}).get("run")}
    if not common or not any(changes(then, now)):
        return None
    specs = {name: BoxSpec(it["run"], it["on"] or None, it["using"]) for name, it in then["boxes"].items()}
    restarted = specs.keys() - common
    for name in common:
        old, new, spec = then["boxes"][name]["using"], now["boxes"][name]["using"], expanded.boxes[name]
        changed = {key for key in (*old, *new) if key not in old or key not in new or old[key] != new[key]}
        using = {key: it for key, it in spec.using.items() if key not in changed}
        specs[name] = replace(specs[name], using=using | {key: old[key] for key in changed & old.keys()})
        if changed - {key for key, it in describe(catalog[spec.run].params_model).items() if it.live}:
            restarted.add(name)
    earlier = replace(expanded, boxes=specs)
    unfit = _redefined(then, now, catalog) | _with_other_files(earlier, expanded, catalog)
    if flow.from_archive:  # to be built, a source may log in to a server for which the flow has no leave
        unfit |= {name for name in restarted if not specs[name].on}
    while True:
        gone = unfit.union(*map(earlier.graph(catalog).downstream, unfit))
        earlier = replace(earlier, boxes={name: it for name, it in earlier.boxes.items() if name not in gone})
        plan = compile_flow(earlier, catalog, marks=then["shed"], occasion=occasion)
        sources = {name for name, box in plan.boxes.items() if isinstance(box, Source)}
        senders = {name for name, box in plan.known.items() if as_role(box, Connects).is_networked} - sources
        # An address may have been changed because nothing answers there.
        if not (unfit := (earlier.boxes.keys() & {it.box for it in plan.problems}) | (senders & restarted)):
            plan.problems.clear()  # the edit will meet any that concern the whole flow
            return Edit(plan, flow, specs.keys() - expanded.boxes.keys(), sources & restarted)


def _redefined(then: _Outline, now: _Outline, catalog: Catalog) -> set[str]:
    """The boxes that go by the flow's own definitions, if any of those has changed."""
    if then["definitions"] == now["definitions"]:
        return set()
    runs = {name: it["run"] for name, it in then["boxes"].items()}
    return {name for name, run in runs.items() if run in then["definitions"] or hasattr(catalog.get(run), "aggregates")}


def _with_other_files(earlier: Flow, flow: Flow, catalog: Catalog) -> set[str]:
    """A checkpoint must not lead a box to a file outside the flow's folder that the flow itself does not name."""
    site = Site("", flow.folder, catalog)
    named = {site.path(path).resolve() for _, _, path in flow.paths(catalog)}
    paths = [(name, site.path(path).resolve()) for name, _, path in earlier.paths(catalog)]
    return {
        name
        for name, path in paths
        if catalog[earlier.boxes[name].run].inputs
        and path not in named
        and not path.is_relative_to(flow.folder.resolve())
    }
