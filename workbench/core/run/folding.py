"""Showing the boxes within an instance of a model type as that one box."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from workbench.core.box.roles import is_down
from workbench.core.box.views import Table, View
from workbench.core.flow.composites import Expansion
from workbench.core.flow.flow import Arrow
from workbench.core.run.snapshot import BoxStatus, Phase, Queued, Snapshot

_PHASES = (Phase.FAILED, Phase.RUNNING, Phase.PAUSED, Phase.IDLE, Phase.STOPPED, Phase.HALTED, Phase.DONE)
"""An instance is in the first of these phases that any of its boxes is in."""


def folded(snapshot: Snapshot, expansion: Expansion) -> Snapshot:
    if not expansion.owners:
        return snapshot
    parts: dict[str, dict[str, BoxStatus]] = defaultdict(dict)
    views: dict[str, list[View]] = defaultdict(list)
    for name, status in snapshot.boxes.items():
        parts[expansion.owner(name)][name] = status
    for name, own in reversed(list(snapshot.views.items())):
        views[expansion.owner(name)] += [_view(view, name, expansion) for view in own]
    return replace(
        snapshot,
        problems=tuple(map(expansion.blame, snapshot.problems)),
        boxes={name: own[name] if name in own else _status(name, own, expansion) for name, own in parts.items()},
        queues={outer: queued for arrow, queued in snapshot.queues.items() for outer in _arrows(arrow, expansion)},
        waiting=tuple(dict.fromkeys(map(expansion.owner, snapshot.waiting))),
        views={name: views[name] for name in parts if name in views},
    )


def _status(name: str, parts: dict[str, BoxStatus], expansion: Expansion) -> BoxStatus:
    def at(ends: dict[tuple[str, str], list[tuple[str, str]]]) -> list[BoxStatus]:
        boxes = dict.fromkeys(box for (owner, _), own in ends.items() if owner == name for box, _ in own)
        return [parts[box] for box in boxes if box in parts] or list(parts.values())

    first, last, each = max(at(expansion.inputs), key=lambda it: it.rows_in), at(expansion.outputs)[0], parts.values()
    added = ("rejected", "late", "seconds", "busy", "tickets", "state_bytes", "shed")
    sums: dict[str, Any] = {figure: sum(getattr(it, figure) for it in each) for figure in added}
    return replace(
        first,
        phase=min((it.phase for it in each), key=_PHASES.index),
        rows_out=last.rows_out,
        summary=last.summary,
        queued=Queued(*map(sum, zip(*(it.queued for it in each), strict=True))),
        notes=tuple(f"{expansion.part(box)}: {note}" for box, it in parts.items() for note in it.notes),
        shared_notes=tuple(f"{expansion.part(box)}: {note}" for box, it in parts.items() for note in it.shared_notes),
        worker=", ".join(dict.fromkeys(it.worker for it in each)),
        link=next(iter(sorted((it.link for it in each if it.link), key=is_down, reverse=True)), ""),
        is_output=any(it.is_output for it in each),
        share=min(it.share for it in each),
        is_sampled=any(it.is_sampled for it in each),
        **sums,
    )


def _view(view: View, box: str, expansion: Expansion) -> View:
    if box not in expansion.owners:
        return view
    view = replace(view, title=f"{expansion.part(box)}: {view.title}")
    if not isinstance(view, Table):
        return view
    ports = [port for (_, port), ends in expansion.outputs.items() if (box, view.output) in ends]
    is_last = any(own == box for ends in expansion.outputs.values() for own, _ in ends)
    return replace(view, output=next(iter(ports), ""), is_result=view.is_result and is_last)


def _arrows(arrow: Arrow, expansion: Expansion) -> list[Arrow]:
    """The arrows on the canvas that an arrow of the expanded flow stands for."""
    starts, stops = (
        [outer for outer, ends in known.items() if end in ends] if end[0] in expansion.owners else [end]
        for known, end in ((expansion.outputs, arrow[:2]), (expansion.inputs, arrow[2:]))
    )
    return [Arrow(*start, *stop) for start in starts for stop in stops]
