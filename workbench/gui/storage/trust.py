"""Which flows were made on this machine, and what the analyst has let the others do. Only digests are kept."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from workbench.core.box.roles import Connects, ReadsFiles, WritesFiles, as_role
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import Flow
from workbench.core.flow.flow_file import to_json
from workbench.gui.storage.places import remember, remembered

_KEY = "trusted"
_MOST = 2000


def is_own(flow: Flow) -> bool:
    return _digest(_statements(flow)) in remembered(_KEY)


def mark_own(flow: Flow) -> None:
    remember(_KEY, _digest(_statements(flow)), _MOST)


def reach(plan: Plan, flow_path: Path | None) -> tuple[dict[str, str], list[str]]:
    """What a run would do that needs permission, as a sentence for each key, and the keys of what needs none.

    Writing a new file in the flow's own folder needs none; an unsaved flow has no such folder. Reading outside it
    needs permission only beside something that could carry the rows off.
    """

    def is_outside(path: Path) -> bool:
        return flow_path is None or not path.is_relative_to(plan.flow.folder.resolve())

    asked, reads, harmless = {}, {}, []
    carries_off = False
    for name, box in plan.known.items():
        connection = as_role(box, Connects)
        uses = list(connection.uses)
        carries_off |= connection.is_networked
        for path in map(Path.resolve, as_role(box, WritesFiles).writes):
            carries_off |= is_outside(path)
            doing = f"{name} writes {path}{', which exists' if path.exists() else ''}"
            if is_outside(path) or path.exists() or uses:
                asked[f"write {path} {uses}"] = ", and ".join([doing, *uses])
            else:
                harmless.append(f"write {path} {uses}")
        asked |= {use: f"{name} {use}" for use in uses if connection.is_networked}
        if files := list(filter(is_outside, map(Path.resolve, as_role(box, ReadsFiles).reads))):
            reads[f"read {files[0]}"] = f"{name} reads {files[0]}{' and other files' if len(files) > 1 else ''}"
    return asked | (reads if carries_off else {}), harmless


def is_allowed(flow_path: Path | None, keys: Iterable[str]) -> bool:
    return {_digest([str(flow_path), key]) for key in keys} <= set(remembered(_KEY))


def allow(flow_path: Path | None, keys: Iterable[str]) -> None:
    for key in keys:
        remember(_KEY, _digest([str(flow_path), key]), _MOST)


def _statements(flow: Flow) -> object:
    boxes = {name: [spec.run, spec.on, spec.using] for name, spec in flow.boxes.items()}
    return [boxes, to_json(flow)["model_types"]] if flow.model_types else boxes


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
