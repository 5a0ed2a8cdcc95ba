"""Whether a flow is still the one that a checkpoint was saved from."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from workbench.core.base.errors import Problem
from workbench.core.base.figures import listing
from workbench.core.box.box import Box, Catalog, Site
from workbench.core.box.params import validate
from workbench.core.box.source import Source
from workbench.core.checkpoints.earlier_defaults import for_members, settings_of
from workbench.core.checkpoints.store import Head
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import Flow
from workbench.core.flow.withholding import settings_without_secrets
from workbench.core.rows.columns import is_blank, type_name

_UNSET = "as by default"


def outline(plan: Plan) -> dict[str, Any]:
    return outline_for(plan.flow, plan.catalog, marks=plan.marks)


def outline_for(flow: Flow, catalog: Catalog, *, marks: bool) -> dict[str, Any]:
    """All that an expanded flow's outputs depend on, as JSON. So it has no k, pace, note or position."""
    boxes: dict[str, dict[str, Any]] = {}
    for name, spec in flow.boxes.items():
        kind = catalog[spec.run]
        params, free = validate(kind.params_model, spec.using), kind.free_parameters()
        using = params.model_dump(exclude_defaults=True, exclude=free)
        using |= params.model_dump(include=set(settings_of(spec.run, 1, catalog)), exclude=free)
        boxes[name] = {"run": spec.run, "on": {}, "using": settings_without_secrets(spec.run, using, catalog)}
    for arrow in flow.arrows(catalog):
        boxes[arrow.target]["on"].setdefault(arrow.input, []).append(f"{arrow.source}.{arrow.output}")
    for name, parameter, path in flow.paths(catalog):
        if path != "-":
            boxes[name]["using"][parameter.name] = flow.spelling(Site(name, flow.folder, catalog).path(path))
    texts = {**flow.aggregates, **{name: it for name, it in flow.model_types.items() if isinstance(it, str)}}
    definitions = {name: " ".join(text.split()) for name, text in texts.items()}
    return json.loads(json.dumps({"boxes": boxes, "definitions": definitions, "shed": marks}))


def outline_of(head: Head, catalog: Catalog) -> dict[str, Any]:
    """The outline in a checkpoint, with the defaults that have changed since spelt out, as `outline` has them."""

    def settings(run: str, using: dict[str, Any]) -> dict[str, Any]:
        free = catalog[run].free_parameters() if run in catalog else set()
        earlier = {name: it for name, it in settings_of(run, head.edition, catalog).items() if name not in free}
        return earlier | settings_without_secrets(run, using, catalog) | for_members(run, using, head.edition)

    settled = {name: it | {"using": settings(it["run"], it["using"])} for name, it in head.flow["boxes"].items()}
    return head.flow | {"boxes": settled}


def changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Problem]:
    for name in {**then["boxes"], **now["boxes"]}:
        old, new = then["boxes"].get(name), now["boxes"].get(name)
        if old is None or new is None:
            yield Problem(None, f"the box {name} has been {'added' if new else 'removed'}")
        elif old["run"] != new["run"]:
            yield Problem(name, f"it was a {old['run']} box")
        elif old["on"] != new["on"]:
            yield Problem(name, "it has been wired differently")
        else:
            for key in {**old["using"], **new["using"]}:
                was, becomes = (json.dumps(it[key]) if key in it else _UNSET for it in (old["using"], new["using"]))
                if old["using"].get(key, _UNSET) != new["using"].get(key, _UNSET):
                    yield Problem(name, f"{key} was {was[:80]}, and is now {becomes[:80]}", key)
    for name in {**then["definitions"], **now["definitions"]}:
        if then["definitions"].get(name) != now["definitions"].get(name):
            yield Problem(None, f"the definition of {name} has changed")
    if then["shed"] != now["shed"]:
        yield Problem(None, f"shedding has been turned {'on' if now['shed'] else 'off'}")


def columns_of(box: Box[Any]) -> list[str]:
    """A source's columns and whether it ends, which the boxes after it are built for."""
    if not isinstance(box, Source) or not box.streams:
        return []
    schema = box.streams[box.outputs[0].name].schema
    columns = [f"{it.name} ({'empty' if is_blank(it) else type_name(it.type)})" for it in schema]
    return [*columns, "no end" if box.endless else "an end"]


def types_in(columns: list[str]) -> dict[str, str]:
    """From what `columns_of` gave, the name of each column's type."""
    found = (re.fullmatch(r"(?s)(.*) \(([a-z ]+(?: \(.*\))?)\)", column) for column in columns)
    return {match[1]: match[2] for match in found if match}


def other_columns(then: list[str], now: list[str]) -> str:
    if not then or not now or then == now:
        return ""
    was, has = ([it for it in one if it not in set(other)] for one, other in ((then, now), (now, then)))
    if not was and not has:
        return "its columns are in another order"
    changed = [f"{verb} {listing(columns)}" for verb, columns in (("had", was), ("now has", has)) if columns]
    return "its stream " + ", and ".join(changed)
