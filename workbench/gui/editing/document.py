"""The flow being edited: its file, its undo history, and what the compiler says of it."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack

from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.core.base.files import portable, save
from workbench.core.box.box import Catalog
from workbench.core.flow import trust
from workbench.core.flow.flow import BoxSpec, Flow, Terms
from workbench.core.flow.flow_file import save_flow
from workbench.gui.editing.findings import FlowFindings, check
from workbench.gui.editing.relinking import new_places
from workbench.lang.writing import reworded, write_text
from workbench.layout.places import laid_out
from workbench.models.evaluate import Evaluate
from workbench.sharing.unpacking import FLOW_NAME
from workbench.streams.sql.query import Sql

_WORDINGS = 30


class Version(NamedTuple):
    """A flow as it once stood.

    Each box has an identity, which outlasts a change of name. `moves` counts the saves to other folders before it.
    """

    flow: Flow
    identities: Mapping[str, object]
    moves: int


class FlowDocument(QObject):
    """An open flow. Use it on the GUI thread only. Its checks have their own thread, since they read files.

    k and the other terms are steering, not editing: saved with the flow, but not undone, and no unsaved change.
    `is_foreign` says that some of the flow came from another machine. `draft_error` says why the text that is being
    typed is not yet the flow.
    """

    changed = Signal()
    checked = Signal()
    rank_wanted = Signal(str, object)
    """Emitted by a view of a profile with its box, and the target that the analyst has chosen there, or None."""
    _check_done = Signal(int, object)

    def __init__(self, flow: Flow, path: Path | None = None, *, is_foreign: bool = False) -> None:
        super().__init__()
        self.flow, self.path, self.is_foreign = laid_out(flow), path, is_foreign
        self.file_version = _version(path)
        self.untitled, self.draft_error = "Untitled", ""
        self._typed: deque[tuple[str, Flow]] = deque(maxlen=_WORDINGS)
        """The texts that the flow has had, the newest first, each with the flow that it describes."""
        self._identities: Mapping[str, object] = {name: object() for name in flow.boxes}
        self._moves: list[tuple[Path, bool]] = []
        """Each folder that the flow was saved to, and whether its outputs followed."""
        self._located: tuple[Path, ...] = ()
        self.findings = FlowFindings()
        self.history = QUndoStack(self)
        self.is_checked = self._is_closed = False
        self._checks = 0
        self._previewed: str | None = None
        self._checker = ThreadPoolExecutor(1, "checker")
        self._check_done.connect(self._accept_findings)

    @classmethod
    def opened(cls, path: Path) -> "FlowDocument":
        """Open a flow file. An example opens as an unsaved copy in the current folder. Raises FlowError."""
        flow, text = documents.load_with_text(path)
        if path.resolve().parent == examples.FOLDER:
            document = cls(flow.moved_to(Path.cwd(), catalog_of(flow), outputs_follow=True))
        else:
            document = cls(flow, path.absolute(), is_foreign=not trust.is_own(flow))
        if text is not None:
            document._typed.appendleft((text, laid_out(flow)))
        return document

    @property
    def catalog(self) -> Catalog:
        return catalog_of(self.flow)

    @property
    def stranger(self) -> trust.Stranger | None:
        return trust.Stranger(self.path, self._located) if self.is_foreign else None

    def restrained(self, flow: Flow) -> Flow:
        """A version of the flow, as it may be compiled."""
        return self.stranger.restrained(flow, self.catalog) if self.stranger else flow

    @property
    def text(self) -> str:
        """The flow as MMDL: the analyst's own text, for as long as that describes the flow."""
        return self._own_words(self.flow) or write_text(self.flow, catalog_of)

    @property
    def has_lost_words(self) -> bool:
        """Whether the flow's text is written afresh, where it once had comments or a layout of its own."""
        if not self._typed or self._own_words(self.flow):
            return False
        text, then = self._typed[0]
        return text != write_text(then, catalog_of)

    def edit_text(self, text: str, flow: Flow, *, part_of: object) -> None:
        """Make the flow that a typed text describes. Boxes that the text gives no place stay where they are."""
        places = {name: at for name, at in self.flow.canvas.items() if name in flow.boxes}
        placed = laid_out(replace(flow, canvas=places | dict(flow.canvas)))
        self._typed.appendleft((text, laid_out(flow)))
        self.edit("edit the text", placed, part_of=part_of)

    def take_new_boxes(self) -> None:
        """Check and redraw the flow after plug-ins have come or gone."""
        self.recheck()
        self.changed.emit()

    @property
    def title(self) -> str:
        """The title of the flow's tab. Every unpacked archive's flow has the same name, so its folder is added."""
        if self.path is None:
            return self.flow.name or self.untitled
        return f"{self.path.parent.name}/{self.path.name}" if self.path.name == FLOW_NAME else self.path.name

    @property
    def stem(self) -> str:
        """A name for the files that are exported from the flow."""
        return portable(
            self.title.removesuffix(f"/{FLOW_NAME}").removesuffix(".json").removesuffix(".mmdl").replace(".", " ")
        )

    @property
    def version(self) -> Version:
        return Version(self.flow, self._identities, len(self._moves))

    def names_in(self, version: Version) -> dict[str, str]:
        """The name that each of the flow's boxes had in an earlier version, for those that were in it."""
        then = {identity: name for name, identity in version.identities.items()}
        return {name: then[identity] for name, identity in self._identities.items() if identity in then}

    def changed_since(self, version: Version) -> set[str]:
        """The boxes added or altered since a version, with "" if any has gone. Names and folders do not count."""
        names, old, flow = self.names_in(version), self._moved(version), self.flow
        now, catalog = {then: name for name, then in names.items()}, self.catalog
        is_redefined = (old.aggregates, old.model_types) != (flow.aggregates, flow.model_types)
        same = {
            name
            for name, then in names.items()
            if old.boxes[then].after_renaming(now, catalog) == flow.boxes[name]
            and not (is_redefined and flow.boxes[name].run in (Sql.name, *old.model_types, *flow.model_types))
        }
        return (flow.boxes.keys() - same) | ({""} if len(names) < len(old.boxes) else set())

    @property
    def has_changed_on_disk(self) -> bool:
        return _version(self.path) not in (None, self.file_version)

    def save(self, path: Path) -> None:
        """Write the flow to a file, which becomes the document's path. Raises FlowError."""
        path = path.absolute()
        is_elsewhere = self.path is None or path.parent.resolve() != self.flow.folder.resolve()
        flow = (
            self.flow.moved_to(path.parent, self.catalog, outputs_follow=self.path is None)
            if is_elsewhere
            else self.flow
        )
        if documents.is_text(path):
            text = self._own_words(flow) or write_text(flow, catalog_of)
            save(text.encode(), path)
            self._typed.appendleft((text, flow))
        else:
            save_flow(flow, path)
        if is_elsewhere:
            self._moves.append((path.parent, self.path is None))
        if not self.is_foreign:
            trust.mark_own(flow)
        self.path, self.file_version = path, _version(path)
        self.history.setClean()
        self._show(flow)

    def edit(self, what: str, flow: Flow, *, part_of: object = None) -> None:
        """Replace the flow. Edits in a row that are `part_of` one thing, as keystrokes are, are undone together."""
        if repr(flow) != repr(self.flow):  # not ==, for which true is 1
            identities = {name: self._identities.get(name) or object() for name in flow.boxes}
            self.history.push(_Edit(self, what, Version(flow, identities, len(self._moves)), part_of))

    def rename(self, old: str, new: str) -> None:
        """Rename a box, as an edit that can be undone. Raises FlowError."""
        if new != old:
            identities = {new if name == old else name: identity for name, identity in self._identities.items()}
            renamed = Version(self.flow.renamed(old, new, self.catalog), identities, len(self._moves))
            self.history.push(_Edit(self, "rename", renamed, None))

    def relink(self, chosen: Path) -> None:
        """Point the first missing file at the chosen path, and any others that moved along with it."""
        flow = self.flow
        for missing, path in new_places(self.findings.missing, chosen).items():
            if missing.box in flow.boxes:
                flow = flow.with_param(missing.box, missing.parameter, self.spelling(path))
                self._located += (path,)
        self.edit("relink", flow)
        self.recheck()

    def spelling(self, path: Path) -> str:
        """A path as the flow stores it: relative if the flow is saved and the file is near, so both can be moved."""
        return self.flow.spelling(path) if self.path else path.as_posix()

    def set_terms(self, terms: Terms) -> None:
        self.flow = replace(self.flow, terms=terms)

    def unscored_models(self) -> list[str]:
        """The boxes that `evaluate` could measure and does not."""
        flow, catalog, kinds = self.flow, self.catalog, set(Evaluate.inputs[0].kinds)
        scored = {arrow.source for arrow in flow.arrows(catalog) if flow.boxes[arrow.target].run == Evaluate.name}
        outputs = {name: catalog[spec.run].outputs for name, spec in flow.boxes.items() if spec.run in catalog}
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
            self._checker.submit(self._check, self._checks, self.restrained(self.flow), self._previewed)

    def preview(self, box: str | None) -> None:
        """Have the findings include this source's first rows."""
        self._previewed = box
        if box is not None:
            self.recheck()

    def close(self) -> None:
        self._checks, self._is_closed = self._checks + 1, True
        self._checker.shutdown(wait=False, cancel_futures=True)

    def restore(self, version: Version) -> None:
        """Go to a version of the flow, for undo and redo."""
        self._identities = version.identities
        self._show(replace(self._moved(version), terms=self.flow.terms))

    def _own_words(self, flow: Flow) -> str | None:
        return next(filter(None, (reworded(text, then, flow, catalog_of) for text, then in self._typed)), None)

    def _moved(self, version: Version) -> Flow:
        flow = version.flow
        for folder, outputs_follow in self._moves[version.moves :]:
            flow = flow.moved_to(folder, catalog_of(flow), outputs_follow=outputs_follow)
        return flow

    def _show(self, flow: Flow) -> None:
        old, self.flow = self.flow, flow
        if len({repr((it.boxes, it.folder, it.unknown, it.aggregates, it.model_types)) for it in (old, flow)}) > 1:
            self.recheck()
        self.changed.emit()

    def _check(self, number: int, flow: Flow, previewed: str | None) -> None:
        """Check a flow, on the checker's thread, unless a newer check has been asked for."""
        if number != self._checks:
            return
        findings = check(flow, previewed)
        with suppress(RuntimeError):  # its tab has been closed meanwhile
            self._check_done.emit(number, findings)

    def _accept_findings(self, number: int, findings: FlowFindings) -> None:
        if number == self._checks:
            self.findings, self.is_checked = findings, True
            self.checked.emit()


def _version(path: Path | None) -> list[int] | None:
    """A file's time and size, which differ once another program has written it."""
    with suppress(OSError):
        if path is not None:
            return [(stat := path.stat()).st_mtime_ns, stat.st_size]
    return None


class _Edit(QUndoCommand):
    def __init__(self, document: FlowDocument, what: str, after: Version, part_of: object) -> None:
        super().__init__(what)
        self._document, self._before, self._after, self._part_of = document, document.version, after, part_of

    def id(self) -> int:
        return -1 if self._part_of is None else 1

    def mergeWith(self, other: QUndoCommand) -> bool:
        if not isinstance(other, _Edit) or other._part_of is not self._part_of:
            return False
        self._after = other._after
        self.setObsolete(self._after.flow == self._before.flow)
        return True

    def redo(self) -> None:
        self._document.restore(self._after)

    def undo(self) -> None:
        self._document.restore(self._before)
