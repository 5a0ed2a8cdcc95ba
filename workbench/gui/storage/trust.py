"""Which flows were made on this machine, and what the analyst has let the others do. Only digests are kept."""

import hashlib
import json
from pathlib import Path

from workbench.core.compiler import Plan
from workbench.core.flow import Flow
from workbench.gui.storage.places import remember, remembered

_KEY = "trusted"
_MOST = 2000


def is_own(flow: Flow) -> bool:
    return _digest(_statements(flow)) in remembered(_KEY)


def mark_own(flow: Flow) -> None:
    remember(_KEY, _digest(_statements(flow)), _MOST)


def reach(plan: Plan) -> list[str]:
    """What a run would do beyond its flow's folder. Reading there is listed only beside what could carry it off."""
    folder = plan.flow.folder.resolve()

    def outside(paths: list[Path]) -> list[Path]:
        return [path for path in map(Path.resolve, paths) if not path.is_relative_to(folder)]

    lines, reads = [], []
    for name, box in plan.known.items():
        lines += [f"{name} writes {path}" for path in outside(box.writes)]
        lines += [f"{name} {use}" for use in box.uses if box.is_networked]
        if files := outside(box.reads):
            reads.append(f"{name} reads {files[0]}" + (" and other files" if len(files) > 1 else ""))
    return lines and lines + reads


def is_allowed(flow_path: Path | None, lines: list[str]) -> bool:
    return _digest([str(flow_path), lines]) in remembered(_KEY)


def allow(flow_path: Path | None, lines: list[str]) -> None:
    remember(_KEY, _digest([str(flow_path), lines]), _MOST)


def _statements(flow: Flow) -> object:
    return {name: [spec.run, spec.on, spec.using] for name, spec in flow.boxes.items()}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
