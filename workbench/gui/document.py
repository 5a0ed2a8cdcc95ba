"""The flow being edited: its file, its undo history, and what the compiler says of it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack

from workbench import examples
from workbench.catalog import CATALOG
from workbench.core.batch import Stream
from workbench.core.box import Site, Source
from workbench.core.compiler import compile_flow
from workbench.core.errors import BoxError, Problem
from workbench.core.flow import BoxSpec, Flow
from workbench.core.flow_file import load_flow, save_flow
from workbench.core.views import Table
from workbench.gui.layout import laid_out
from workbench.gui.relinking import Missing, missing_files
from workbench.gui.storage import trust
from workbench.models.evaluate import Evaluate
from workbench.sharing.unpacking import FLOW_NAME, portable
from workbench.streams.files.paths import Paths
from workbench.streams.files.text_files import first_lines
from workbench.streams.reading.options import Options

WAITING = "It starts when its source has shown its columns, by its first rows or by an example file."


@dataclass(frozen=True)
class Findings:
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
    missing: Sequence[Missing] = ()

    def problem(self, box: str | None) -> Problem | None:
        return next((problem for problem in self.problems if problem.box == box), None)


class Document(QObject):
    """Used on the GUI thread only. Checks run on a thread of their own, since they read the start of files.

    k is steering, not editing: it is saved with the flow, but is not undone and does not count as an unsaved change.
    It `is_foreign` if any of it came from another machine.
    """

    changed = Signal()
    checked = Signal()
    _check_done = Signal(int, object)

    def __init__(self, flow: Flow, path: Path | None = None, *, is_foreign: bool = False) -> None:
        super().__init__()
        self.flow, self.path, self.is_foreign = laid_out(flow), path, is_foreign
        self.file_version = _version(path)
        self.findings = Findings()
        self.history = QUndoStack(self)
        self.is_checked = self._is_closed = False
        self._checks = 0
        self._previewed: str | None = None
        self._checker = ThreadPoolExecutor(1, "checker")
        self._check_done.connect(self._accept_findings)

    @classmethod
    def opened(cls, path: Path) -> "Document":
        """An example opens as an unsaved copy in the current folder. Raises FlowError."""
        flow = load_flow(path)
        if path.resolve().parent == examples.FOLDER:
            return cls(flow.moved_to(Path.cwd(), CATALOG, outputs_follow=True))
        return cls(flow, path.absolute(), is_foreign=not trust.is_own(flow))

    @property
    def title(self) -> str:
        """Every unpacked archive has a flow of the same name, so that one goes by its folder."""
        if self.path is None:
            return self.flow.name or "Untitled"
        return f"{self.path.parent.name}/{self.path.name}" if self.path.name == FLOW_NAME else self.path.name

    @property
    def stem(self) -> str:
        """A name for the files that are exported from it."""
        return portable(self.title.removesuffix(f"/{FLOW_NAME}").removesuffix(".json").replace(".", " "))

    @property
    def has_changed_on_disk(self) -> bool:
        return _version(self.path) not in (None, self.file_version)

    def save(self, path: Path) -> None:
        """Raises FlowError."""
        path = path.absolute()
        is_elsewhere = self.path is None or path.parent.resolve() != self.flow.folder.resolve()
        flow = self.flow.moved_to(path.parent, CATALOG, outputs_follow=self.path is None) if is_elsewhere else self.flow
        save_flow(flow, path)
        if not self.is_foreign:
            trust.mark_own(flow)
        self.path, self.file_version = path, _version(path)
        self.history.setClean()
        self._show(flow)

    def edit(self, what: str, flow: Flow) -> None:
        if repr(flow) != repr(self.flow):  # not ==, for which true is 1
            self.history.push(_Edit(self, what, flow))

    def spelling(self, path: Path) -> str:
        """Once the flow is saved, a file nearby is kept as a relative path, so that the two can travel together."""
        return self.flow.spelling(path) if self.path else path.as_posix()

    def set_k(self, k: int) -> None:
        self.flow = replace(self.flow, k=k)

    def unscored_models(self) -> list[str]:
        """The boxes that `evaluate` could measure and does not."""
        flow, kinds = self.flow, set(Evaluate.inputs[0].kinds)
        scored = {arrow.source for arrow in flow.arrows(CATALOG) if flow.boxes[arrow.target].run == Evaluate.name}
        outputs = {name: CATALOG[spec.run].outputs for name, spec in flow.boxes.items() if spec.run in CATALOG}
        return [name for name, ports in outputs.items() if ports and kinds & set(ports[0].kinds) and name not in scored]

    def score_models(self) -> None:
        flow = self.flow
        for model in self.unscored_models():
            flow = flow.with_box(flow.free_name(f"score_{model}"), BoxSpec(Evaluate.name, model))
        self.edit("measure precision", laid_out(flow))

    def recheck(self) -> None:
        """Check the flow again, as when a file that it reads may have changed."""
        self._checks += 1
        self.is_checked = False
        if not self._is_closed:
            self._checker.submit(self._check, self._checks, self.flow, self._previewed)

    def preview(self, box: str | None) -> None:
        """Have the findings include this source's first rows."""
        self._previewed = box
        if box is not None:
            self.recheck()

    def close(self) -> None:
        self._checks, self._is_closed = self._checks + 1, True
        self._checker.shutdown(wait=False, cancel_futures=True)

    def restore(self, flow: Flow) -> None:
        """For undo and redo. The flow may date from before a save to another folder."""
        if flow.folder != self.flow.folder:
            flow = flow.moved_to(self.flow.folder, CATALOG, outputs_follow=True)
        self._show(replace(flow, k=self.flow.k))

    def _show(self, flow: Flow) -> None:
        old, self.flow = self.flow, flow
        if (repr(old.boxes), old.folder, old.unknown) != (repr(flow.boxes), flow.folder, flow.unknown):
            self.recheck()
        self.changed.emit()

    def _check(self, number: int, flow: Flow, previewed: str | None) -> None:
        """On the checker's thread."""
        if number != self._checks:
            return
        plan = compile_flow(flow, CATALOG)
        boxes, source, preview = plan.known, plan.boxes.get(previewed or ""), list[Table]()
        try:
            preview = source.preview() if isinstance(source, Source) else []
        except Exception as error:
            plan.problems.append(Problem.of(previewed, error))
        findings = Findings(
            tuple(plan.problems),
            plan.inputs,
            outputs={name: box.streams for name, box in plan.boxes.items()},
            notes=dict.fromkeys(plan.waiting, (WAITING,))
            | {name: tuple(box.notes.values()) for name, box in boxes.items()},
            guesses={name: box.guesses for name, box in boxes.items()},
            choices={name: box.choices for name, box in boxes.items()},
            preview=preview,
            first_lines=_first_lines(flow, previewed) if previewed in flow.boxes and previewed else (),
            missing=missing_files(flow, plan.problems),
        )
        with suppress(RuntimeError):  # its tab has been closed meanwhile
            self._check_done.emit(number, findings)

    def _accept_findings(self, number: int, findings: Findings) -> None:
        if number == self._checks:
            self.findings, self.is_checked = findings, True
            self.checked.emit()


def _version(path: Path | None) -> list[int] | None:
    """Of a file: what differs once another program has written it."""
    with suppress(OSError):
        if path is not None:
            return [(stat := path.stat()).st_mtime_ns, stat.st_size]
    return None


def _first_lines(flow: Flow, box: str) -> list[str]:
    """They are most needed when the box cannot be built. If they cannot be had, its problem says why."""
    using = flow.boxes[box].using
    with suppress(BoxError, OSError, LookupError, ValueError):
        path = Site(box, flow.folder, CATALOG).path(str(using.get("path") or using["example"]))
        options = Options.model_validate({name: using.get(name) for name in ("encoding", "line_end")})
        return first_lines(Paths(path).found()[0], options)
    return []


class _Edit(QUndoCommand):
    def __init__(self, document: Document, what: str, after: Flow) -> None:
        super().__init__(what)
        self._document, self._before, self._after = document, document.flow, after

    def redo(self) -> None:
        self._document.restore(self._after)

    def undo(self) -> None:
        self._document.restore(self._before)
