"""Carrying out a profile's mend, as a change to a source or to the models after it. This needs no Qt."""

from contextlib import suppress
from typing import NamedTuple

from workbench.catalog import catalog_of
from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.box.params import describe
from workbench.core.box.profiles import Mend
from workbench.core.flow.flow import Flow
from workbench.core.rows.columns import choose_target
from workbench.core.rows.vertical import as_wide
from workbench.gui.editing.findings import FlowFindings

_MODELS = ("Classify", "Cluster", "Watch")


class Mending(NamedTuple):
    """The mended flow, and the words for a button. If the mend `is_done` already, they say that."""

    words: str
    flow: Flow
    is_done: bool


def mending(flow: Flow, findings: FlowFindings, box: str, mend: Mend) -> Mending | None:
    """For the profile of `box`, which is a source or a profile box. None if the flow has no place for the mend.

    Columns are left out of the models that read the same rows, and of the source only if there are none.
    """
    if box not in flow.boxes:
        return None
    graph = flow.graph(catalog_of(flow))
    origin = next(iter(graph.writers(box)), box)
    if mend.action in ("ignore", "reset"):
        after = graph.downstream(origin)
        models = [name for name in flow.boxes if name in after and _is_model(flow, findings, name, mend)]
        if mend.action == "reset":
            return _resetting(flow, [name for name in models if _takes(flow, name, "reset_on")])
        if models:
            return _ignoring(flow, [name for name in models if _may_ignore(flow, findings, name, mend)], mend, "")
    sources = [name for name in {origin, *graph.upstream(origin)} if _has_read(flow, findings, name, mend)]
    if len(sources) != 1:
        return None
    (source,) = sources
    if mend.action == "ignore":
        return _ignoring(flow, sources, mend, "the source")
    if mend.action == "text":
        return _worded(flow, with_names(flow, source, "text_columns", mend.columns), "Read as text", "Now text")
    where = f" in {len(mend.columns)} columns" if len(mend.columns) > 1 else ""
    return _worded(flow, with_marker(flow, source, mend), f"Read as missing{where}", "Now missing")


def with_names(flow: Flow, box: str, parameter: str, names: tuple[str, ...]) -> Flow:
    given = flow.boxes[box].using.get(parameter) or []
    given = given if isinstance(given, list) else [given]
    new = [name for name in names if name not in given]
    return flow.with_param(box, parameter, [*given, *new]) if new else flow


def with_marker(flow: Flow, source: str, mend: Mend) -> Flow:
    given = flow.boxes[source].using.get("missing_in")
    marks = dict(given) if isinstance(given, dict) else {}
    for column in mend.columns:
        marks[column] = " ".join(dict.fromkeys([*str(marks.get(column, "")).split(), mend.value]))
    return flow.with_param(source, "missing_in", marks)


def _takes(flow: Flow, box: str, parameter: str) -> bool:
    kind = catalog_of(flow).get(flow.boxes[box].run)
    return kind is not None and parameter in describe(kind.params_model)


def _is_model(flow: Flow, findings: FlowFindings, box: str, mend: Mend) -> bool:
    """Whether it is a model that is given these columns."""
    given = {name for stream in findings.inputs.get(box, {}).values() for name in stream.schema.names}
    has_columns = _takes(flow, box, "ignore") and given.issuperset(mend.columns)
    return has_columns and catalog_of(flow)[flow.boxes[box].run].family in _MODELS


def _may_ignore(flow: Flow, findings: FlowFindings, model: str, mend: Mend) -> bool:
    return target_of(flow, findings, model) not in mend.columns


def target_of(flow: Flow, findings: FlowFindings, box: str) -> str | None:
    """What a learner predicts. None for any other box."""
    using, stream = flow.boxes[box].using, findings.inputs.get(box, {}).get("learn")
    if stream is None or findings.problem(box) or not _takes(flow, box, "target"):
        return None
    ignore = using.get("ignore") or []
    with suppress(BoxError):
        return choose_target(as_wide(stream), using.get("target"), [ignore] if isinstance(ignore, str) else ignore)
    return None


def _has_read(flow: Flow, findings: FlowFindings, box: str, mend: Mend) -> bool:
    """Whether it is a source that reads these columns from text or a file."""
    return _takes(flow, box, "missing_in") and set(findings.choices.get(box, {}).get("ignore", ())) >= {*mend.columns}


def _ignoring(flow: Flow, boxes: list[str], mend: Mend, where: str) -> Mending | None:
    if not boxes:
        return None
    mended = flow
    for box in boxes:
        mended = with_names(mended, box, "ignore", mend.columns)
    where = where or (listing(boxes) if len(boxes) == 1 else count(len(boxes), "model"))
    what = f" all {len(mend.columns)}" if len(mend.columns) > 2 else " both" if len(mend.columns) == 2 else ""
    return _worded(flow, mended, f"Leave{what} out of {where}", f"Left out of {where}")


def _resetting(flow: Flow, learners: list[str]) -> Mending | None:
    if not learners:
        return None
    mended = flow
    for name in learners:
        mended = mended.with_param(name, "reset_on", flow.boxes[name].using.get("reset_on") or "adwin")
    return _worded(flow, mended, "Relearn when errors rise", "Relearnt when errors rise")


def _worded(flow: Flow, mended: Flow, to_do: str, done: str) -> Mending:
    return Mending(done, flow, True) if mended == flow else Mending(to_do, mended, False)
