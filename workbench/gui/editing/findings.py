"""What checking a flow shows. A check reads files, so it does not belong on the GUI thread."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from workbench.catalog import catalog_of
from workbench.core.base.errors import BoxError, FlowError, Problem
from workbench.core.base.trials import trying_first
from workbench.core.box.box import CHECK, Site
from workbench.core.box.source import Source
from workbench.core.box.views import Table
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.composites import End
from workbench.core.flow.flow import Flow
from workbench.core.flow.lacks import lacking_extras, unknown_boxes
from workbench.core.rows.batch import Stream
from workbench.gui.editing.relinking import MissingFile, missing_files
from workbench.streams.files.paths import Paths
from workbench.streams.files.text_files import first_lines
from workbench.streams.reading.options import Options

T = TypeVar("T")
WAITING = "It starts when its source has shown its columns, by its first rows or by an example file."


@dataclass(frozen=True)
class FlowFindings:
    """What compiling a flow showed. `inputs` and `outputs` go from box to port to stream.

    `preview` and `first_lines` are those of the box that is being previewed. `missing` has the input files that
    are not where the flow says.
    """

    problems: tuple[Problem, ...] = ()
    inputs: Mapping[str, Mapping[str, Stream]] = field(default_factory=dict)
    outputs: Mapping[str, Mapping[str, Stream]] = field(default_factory=dict)
    notes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    guesses: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    choices: Mapping[str, Mapping[str, list[str]]] = field(default_factory=dict)
    preview: Sequence[Table] = ()
    first_lines: Sequence[str] = ()
    missing: Sequence[MissingFile] = ()
    uninstalled: Sequence[str] = ()
    """The extras and plug-ins that the flow needs, in words."""

    def problem(self, box: str | None) -> Problem | None:
        return next((problem for problem in self.problems if problem.box == box), None)


@trying_first()
def check(flow: Flow, previewed: str | None) -> FlowFindings:
    try:
        plan = compile_flow(flow, catalog_of(flow), occasion=CHECK)
    except FlowError as error:
        return FlowFindings(error.problems)
    expansion, source, preview = plan.expansion, plan.boxes.get(previewed or ""), list[Table]()
    try:
        preview = source.preview() if isinstance(source, Source) else []
    except Exception as error:
        plan.problems.append(Problem.of(previewed, error))
    notes: dict[str, tuple[str, ...]] = dict.fromkeys(map(expansion.owner, plan.waiting), (WAITING,)) | dict.fromkeys(
        plan.known, ()
    )
    for name, box in plan.known.items():
        notes[expansion.owner(name)] = (*notes.get(expansion.owner(name), ()), *box.notes.values())
    return FlowFindings(
        problems := tuple(map(expansion.blame, plan.problems)),
        _with_instances(plan.inputs, expansion.inputs),
        outputs=_with_instances({name: box.streams for name, box in plan.boxes.items()}, expansion.outputs),
        notes=notes,
        guesses=_with_instances({name: box.guesses for name, box in plan.known.items()}, expansion.parameters),
        choices=_with_instances({name: box.choices for name, box in plan.known.items()}, expansion.parameters),
        preview=preview,
        first_lines=_first_lines(flow, previewed) if previewed in flow.boxes and previewed else (),
        missing=missing_files(flow, problems),
        uninstalled=_uninstalled(flow, plan),
    )


def _uninstalled(flow: Flow, plan: Plan) -> list[str]:
    faulty = {problem.box for problem in plan.problems if problem.box in plan.flow.boxes and problem.box}
    extras = sorted({extra for extra, _ in lacking_extras(plan.flow, plan.catalog, faulty)})
    plugins = (f'a plug-in with the box "{kind}"' for kind in unknown_boxes(flow, plan.catalog))
    return [*(f"the {extra} extra" for extra in extras), *plugins]


def _with_instances(found: Mapping[str, Mapping[str, T]], ends: Mapping[End, list[End]]) -> dict[str, Mapping[str, T]]:
    """The findings by box, with instances added. An instance's port or parameter takes those of its first end."""
    whole = dict(found)
    for (instance, name), inner in ends.items():
        for box, own in [(box, own) for box, own in inner if own in found.get(box, {})][:1]:
            whole[instance] = {**whole.get(instance, {}), name: found[box][own]}
    return whole


def _first_lines(flow: Flow, box: str) -> list[str]:
    """The first lines of a source's file, even if the box cannot be built. If there are none, its problem says why."""
    using = flow.boxes[box].using
    with suppress(BoxError, OSError, LookupError, ValueError):
        path = Site(box, flow.folder, catalog_of(flow)).path(str(using.get("path") or using["example"]))
        options = Options.model_validate({name: using.get(name) for name in ("encoding", "line_end")})
        return first_lines(Paths(path).found()[0], options)
    return []
