"""Which flows were made on this machine, and what the analyst has let the others do. Only digests are kept."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from workbench.core.base import settings
from workbench.core.base.errors import BoxError, FlowError
from workbench.core.box.box import Catalog, Site
from workbench.core.box.roles import Connects, ReadsFiles, WritesFiles, as_role
from workbench.core.box.secrets import UNENCRYPTED
from workbench.core.flow.compiler import Plan
from workbench.core.flow.composites import expand
from workbench.core.flow.flow import Flow
from workbench.core.flow.flow_file import to_json

QUESTION = "This flow was not made in the workbench on this machine. Run it only if you expect it to do all of this:"


def is_own(flow: Flow) -> bool:
    return _digest(_statements(flow)) in _recorded() | _recorded_by_release()


def mark_own(flow: Flow) -> None:
    with suppress(FlowError):  # it will then be asked about
        _record([_digest(_statements(flow))])


class Stranger(NamedTuple):
    """A flow from elsewhere: the `path` of its file or archive, and the paths that the analyst has `chosen` for it."""

    path: Path | None
    chosen: tuple[Path, ...] = ()
    was_not_asked: bool = False
    """Somebody was there to ask, but the check that would list what it does failed. The run's own might not."""

    def is_held_back(self, flow: Flow) -> bool:
        """Whether a run that asks nobody needs leave. Only a flow from an archive is surely not the user's own."""
        return flow.from_archive or self.was_not_asked

    def wants(self, plan: Plan) -> dict[str, str]:
        """All that needs leave, as a sentence for each key, unless there is leave for all of it."""
        asked, harmless = self.reach(plan)
        if not is_allowed(self.path, asked):
            return asked
        with suppress(FlowError):
            allow(self.path, harmless)  # so that it may replace what it has itself written
        return {}

    def restrained(self, flow: Flow, catalog: Catalog) -> Flow:
        """The flow, such that compiling it sends nothing to a server that it has no leave for."""
        with suppress(FlowError):  # it will not compile either
            if is_allowed(self.path, _logins(expand(flow, catalog).flow)):
                return flow
        return replace(flow, may_connect="none" if flow.from_archive else "local")

    def admit(self, plan: Plan) -> nullcontext[None]:
        """The `admit` of a run that has nobody to ask."""
        if self.is_held_back(plan.flow) and (asked := self.wants(plan)):
            origin = "came from an archive" if plan.flow.from_archive else "could not be checked beforehand"
            advice = f"to give it, run: workbench trust {shlex.quote(str(self.path))}"
            raise FlowError(f"this flow {origin}, and needs your leave for this; {advice}", *asked.values())
        return nullcontext()

    def reach(self, plan: Plan) -> tuple[dict[str, str], list[str]]:
        """What a run would do that needs leave, as a sentence for each key, and the keys of what needs none.

        Writing a new file in the flow's own folder needs none; an unsaved flow has no such folder. Reading outside it
        needs leave if the flow came from an archive, or beside something that could carry the rows off.
        """

        def is_outside(path: Path) -> bool:
            return self.path is None or not path.is_relative_to(plan.flow.folder.resolve())

        asked, reads, harmless = {}, {}, []
        carries_off, picked, named = False, {path.resolve() for path in self.chosen}, _named_paths(plan)
        for name in plan.flow.boxes:
            box = plan.known.get(name)
            connection = as_role(box, Connects) if box else Connects()
            uses, inputs = list(connection.uses), named.get((name, "input file"), [])
            carries_off |= connection.is_networked
            outputs = as_role(box, WritesFiles).writes if box else named.get((name, "output file"), [])
            for path in map(Path.resolve, outputs):
                carries_off |= is_outside(path)
                doing = f"{name} writes {path}{', which exists' if path.exists() else ''}"
                if uses or (path not in picked and (is_outside(path) or path.exists())):
                    asked[f"write {path} {uses}"] = ", and ".join([doing, *uses])
                else:
                    harmless.append(f"write {path} {uses}")
            asked |= {use: f"{name} {use}" for use in uses if connection.is_networked}
            found = (as_role(box, ReadsFiles).reads if box else ()) or inputs  # files to follow may be yet to come
            if files := list(filter(is_outside, map(Path.resolve, found))):
                if picked.intersection(inputs):
                    harmless.append(f"read {files[0]}")
                else:
                    more = " and other files" if len(files) > 1 else ""
                    reads[f"read {files[0]}"] = f"{name} reads {files[0]}{more}"
        harmless += _logins(plan.flow)
        return asked | (reads if carries_off or plan.flow.from_archive else {}), harmless


def is_allowed(flow_path: Path | None, keys: Iterable[str]) -> bool:
    recorded, released = _recorded(), _recorded_by_release()
    return all(
        _leave(flow_path, key) in recorded or _digest([str(flow_path), key.removesuffix(UNENCRYPTED)]) in released
        for key in keys
    )


def allow(flow_path: Path | None, keys: Iterable[str]) -> None:
    """Raises FlowError."""
    _record(_leave(flow_path, key) for key in keys)


def _logins(flow: Flow) -> list[str]:
    """A key for each box that might connect as it is compiled. These are recorded once the whole flow has leave."""
    return [
        f"connect {it.run} {[it.using['url'], it.using.get('password')]}"
        for it in flow.boxes.values()
        if "url" in it.using
    ]


def _named_paths(plan: Plan) -> dict[tuple[str, str | None], list[Path]]:
    """By box and role. They are all that is known of a box that waits for its input's columns."""
    paths: dict[tuple[str, str | None], list[Path]] = {}
    for name, parameter, written in plan.flow.paths(plan.catalog):
        with suppress(BoxError):  # the box will refuse it too
            if written != "-":
                path = Site(name, plan.flow.folder, plan.catalog).path(written).resolve()
                paths.setdefault((name, parameter.role), []).append(path)
    return paths


def _recorded() -> set[str]:
    return set(_text_of(settings.TRUSTED).split())


def _recorded_by_release() -> set[str]:
    """Version 0.1 kept them among the window's settings."""
    line = re.search(r"(?m)^trusted=(.*)", _text_of("workbench.ini"))
    return set(re.findall(r"[0-9a-f]{32}", line[1])) if line else set()


def _text_of(name: str) -> str:
    try:
        return (settings.folder() / name).read_text("latin-1")
    except OSError:
        return ""


def _record(digests: Iterable[str]) -> None:
    """Lines are only ever added, so processes need no lock."""
    if new := set(digests) - _recorded():
        try:
            settings.folder().mkdir(parents=True, exist_ok=True)
            with (settings.folder() / settings.TRUSTED).open("a") as file:
                file.write("".join(f"\n{digest}" for digest in new))
        except OSError as error:
            raise FlowError(f"cannot record your leave in {settings.folder()}: {error.strerror}") from None


def _leave(flow_path: Path | None, key: str) -> str:
    return _digest([str(flow_path and flow_path.resolve()), key])


def _statements(flow: Flow) -> object:
    boxes = {name: [spec.run, spec.on, spec.using] for name, spec in flow.boxes.items()}
    return [boxes, to_json(flow)["model_types"]] if flow.model_types else boxes


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
