"""Giving a flow's sources files that hold only what it uses, and checking that it works with them as it did."""

import tempfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from workbench.catalog import catalog_of
from workbench.core.base.errors import BoxError, FlowError, Problem
from workbench.core.box.box import CHECK, RUN, Occasion
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.flow import Flow
from workbench.sharing.extracts import FOLLOWING, extract, in_place_of_example, without
from workbench.sharing.progress import Progress
from workbench.sharing.samples import SAMPLE_ROWS, first_lines, first_records
from workbench.sharing.uses import READERS, Blanks, IncludedData, SourceUse, differences, uses_in


def planned(flow: Flow, occasion: Occasion = CHECK) -> Plan:
    """Raises FlowError if a source cannot be read, since then nobody can tell what the flow uses of it."""
    plan = _compiled(flow, occasion)
    with_files = {box for box, parameter, _ in plan.flow.paths(plan.catalog) if parameter.role == "input file"}
    unread = {it for it in with_files - plan.boxes.keys() if issubclass(plan.catalog[plan.flow.boxes[it].run], READERS)}
    if problems := [plan.expansion.blame(problem) for problem in plan.problems if problem.box in unread]:
        raise FlowError(*problems)
    return plan


def narrowed(flow: Flow, data: IncludedData, scratch: Path, progress: Progress) -> tuple[Flow, set[str]]:
    """The flow as it reads from new files in `scratch`, and the sources that have been seen to. Raises FlowError."""
    most = SAMPLE_ROWS if data is IncludedData.SAMPLE else None
    occasion = replace(CHECK if most else RUN, on_progress=lambda name, share: progress(0.0))
    uses = uses_in(plan := planned(flow, occasion))
    if not uses.keys() <= flow.boxes.keys():  # an instance could not give a source within it other settings
        flow = plan.flow
    if most and (followed := [name for name in uses if flow.boxes[name].using.get("follow")]):
        flow = replace(flow, boxes={**flow.boxes, **{it: without(flow.boxes[it], *FOLLOWING) for it in followed}})
        uses = uses_in(plan := planned(flow, occasion))
    files = {name: use for name, use in uses.items() if not use.is_example}
    for name in [name for name, use in files.items() if use.is_whole]:
        if most and (cut := first_records(files[name], flow, _folder_in(scratch))):
            flow = flow.with_param(name, "path", str(cut))
        if not most or cut:
            del files[name]
    if files:
        flow = _with_extracts(flow, plan, files.values(), scratch, most, progress)
    for name, use in uses.items():
        if use.is_example and not use.is_whole:
            flow = flow.with_box(name, in_place_of_example(use, flow.boxes[name]))
        elif use.is_example:
            try:
                example = first_lines(use.files[0], _folder_in(scratch)) if most else use.files[0]
            except BoxError as error:
                raise FlowError(Problem.of(name, error)) from None
            flow = flow.with_param(name, "example", str(example))
    return flow, set(uses)


def _with_extracts(
    flow: Flow, plan: Plan, uses: Collection[SourceUse], scratch: Path, most: int | None, progress: Progress
) -> Flow:
    """A box may name a column that it does not use, or guess by which there are. Then some stay, without values."""
    for blanks in Blanks:
        narrow = _unignored(flow, {it for use in uses for it in use.unused}) if blanks is Blanks.NONE else flow
        for use in uses:
            spec = extract(use, flow, use.kept(blanks, flow), _folder_in(scratch), most, progress)
            narrow = narrow.with_box(use.box.site.name, spec)
        changed = next(differences(plan, _compiled(narrow, CHECK)), None)
        if changed is None:
            break
    if changed is not None and not most:
        why = "it would work otherwise with only the columns that the flow uses; set what it now guesses"
        raise FlowError(plan.expansion.blame(Problem(changed, why)))
    return narrow


def _unignored(flow: Flow, gone: set[str]) -> Flow:
    for name, spec in flow.boxes.items():
        ignored = spec.using.get("ignore")
        ignored = [ignored] if isinstance(ignored, str) else ignored
        if isinstance(ignored, list) and (rest := [it for it in ignored if str(it) not in gone]) != ignored:
            flow = flow.with_param(name, "ignore", rest) if rest else flow.without_param(name, "ignore")
    return flow


def _compiled(flow: Flow, occasion: Occasion) -> Plan:
    return compile_flow(replace(flow, may_connect="none"), catalog_of(flow), occasion=occasion)


def _folder_in(scratch: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch))
