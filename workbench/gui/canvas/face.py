"""What a box says of itself on the canvas."""

from dataclasses import dataclass

from workbench.core.base import figures
from workbench.core.run.snapshot import BoxStatus, Phase, Snapshot

_PHASES = {
    Phase.RUNNING: ("play-circle", "accent", "Running"),
    Phase.IDLE: ("timer-sand", "muted", "Waiting for rows"),
    Phase.PAUSED: ("pause-circle-outline", "muted", "Paused"),
    Phase.DONE: ("check-circle-outline", "muted", "Done"),
    Phase.STOPPED: ("stop-circle-outline", "muted", "Stopped before its end"),
    Phase.FAILED: ("alert-circle", "error", "Failed"),
    Phase.HALTED: ("cancel", "muted", "Halted, because another box of its branch failed"),
}


@dataclass(frozen=True)
class Face:
    """What a box shows. `icon` is its state, in the theme's colour called `tone`. A `link` replaces its kind."""

    icon: str = ""
    tone: str = "muted"
    tip: str = ""
    problem: str = ""
    link: str = ""
    count: str = ""
    left: str = ""
    rate: str = ""
    busy: float | None = None
    progress: float | None = None
    warns: bool = False
    is_bottleneck: bool = False
    worker: str = ""


def face_of(name: str, snapshot: Snapshot, problem: str, *, has_output: bool, is_bottleneck: bool) -> Face:
    status, is_running = snapshot.boxes.get(name), not snapshot.state.is_over
    if problem:
        icon, tone, _ = _PHASES[Phase.FAILED]
        return Face(icon, tone, problem, problem)
    if status is None:
        waits = name in snapshot.waiting and is_running
        return Face(*_PHASES[Phase.IDLE], count="waiting for rows") if waits else Face()
    icon, tone, tip = _PHASES[status.phase]
    if status.phase in (Phase.HALTED, Phase.FAILED):
        return Face(icon, tone, tip, count=_count(status, has_output), rate=status.phase)
    left = (
        "" if status.seconds_left is None or status.rejected or status.shed else figures.time_left(status.seconds_left)
    )
    if is_bottleneck:
        tip += ". It is the bottleneck: the box that takes most of the time."
    if status.worker:
        tip += f". On worker {status.worker}."
    return Face(
        icon,
        tone,
        tip,
        link=_sampled(status) or (status.link if is_running else ""),
        count=f"{figures.brief(status.rows_in)} rows" if left else _count(status, has_output),
        left=left and f"{status.progress:.0%}, {left}",
        rate=f"{figures.brief(status.rate)} rows/s",
        busy=round(status.busy, 2),
        progress=status.progress and round(status.progress, 3),
        warns=bool(status.rejected or status.shed),
        is_bottleneck=is_bottleneck,
        worker=status.worker,
    )


def _sampled(status: BoxStatus) -> str:
    if status.share < 0.995:
        return f"≈ takes {100 * status.share:.2g}%"
    return "≈ from a sample" if status.is_sampled else ""


def _count(status: BoxStatus, has_output: bool) -> str:
    if status.shed:
        return f"{figures.brief(status.shed)} shed of {figures.brief(status.rows_in)}"
    if status.rejected:
        return f"{status.rejected:,} rejected of {status.rows_in:,}"
    is_plain = status.rows_in == status.rows_out or not has_output
    return figures.count(status.rows_in, "row") if is_plain else f"{status.rows_in:,} → {status.rows_out:,}"
