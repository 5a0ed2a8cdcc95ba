"""Progress and results in a terminal. Users' text is never taken for markup or control codes."""

import re
import shutil
import sys
import time
from collections.abc import Iterable

from workbench.core.base import figures
from workbench.core.base.errors import Problem
from workbench.core.box.profiles import Profile
from workbench.core.box.views import ByKey, Table
from workbench.core.rows.columns import ARROW, holds_rules, is_number, to_show
from workbench.core.run.snapshot import Phase, Snapshot, State

_SHOWN_ROWS, _SHOWN_COLUMNS, _FOLDED_WIDTH = 8, 8, 22
_PROFILED_COLUMNS = 50
_RULE_COLUMNS = ("change", "rule", "confidence", "lift", "support", "count")
_LOG_SECONDS, _LONGEST_LOG_SECONDS = 2.0, 600.0


def plain(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def complain(problems: Iterable[Problem | str]) -> None:
    for problem in problems:
        print(f"error: {plain(str(problem))}", file=sys.stderr, flush=True)


class ProgressLine:
    """One line on standard error that is rewritten in a terminal. In a log, lines come ever less often."""

    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._shown_at = self._began = time.monotonic()
        self._width = 0
        self._told: set[Problem | str] = set()
        self._alerts = 0

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def _erase(self) -> None:
        if self._width:
            print("\r" + " " * self._width, end="\r", file=sys.stderr, flush=True)

    def show(self, snapshot: Snapshot) -> None:
        """Each problem is told once, as soon as it is known, since the other branches may run on for long."""
        if untold := [problem for problem in snapshot.problems if problem not in self._told]:
            self._erase()
            complain(untold)
            self._told.update(untold)
        for remark in (remark for remark in snapshot.remarks if remark not in self._told):
            self.tell(remark)
            self._told.add(remark)
        self._tell_alerts(snapshot)
        is_early = snapshot.state is State.RUNNING and snapshot.seconds < 0.05
        if not snapshot.state.is_over and not is_early and self._is_due:
            self.say(_preparation(snapshot.activity) if snapshot.state is State.PREPARING else status(snapshot))

    def tell(self, line: str) -> None:
        self._erase()
        print(plain(line), file=sys.stderr, flush=True)

    @property
    def _is_due(self) -> bool:
        pause = min(max(_LOG_SECONDS, (self._shown_at - self._began) / 30), _LONGEST_LOG_SECONDS)
        return self._is_live or time.monotonic() - self._shown_at >= pause

    def say(self, line: str) -> None:
        if not self._is_due:
            return
        self._shown_at = time.monotonic()
        if self._is_live:
            line = line[: shutil.get_terminal_size().columns - 1]
            self._width = max(self._width, len(line))
            print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)

    def _tell_alerts(self, snapshot: Snapshot) -> None:
        for alert in (alert for alert in snapshot.alerts if alert.number > self._alerts):
            self._erase()
            if skipped := alert.number - self._alerts - 1:
                print(f"({figures.count(skipped, 'alert')} not shown)", file=sys.stderr)
            print(plain(f"alert: {alert.box}: {alert.text}"), file=sys.stderr, flush=True)
            self._alerts = alert.number


def _preparation(activity: str) -> str:
    line = plain(activity)[:30]
    return f"{line} (slow only the first time)" if "prepar" in activity else line


def status(snapshot: Snapshot) -> str:
    """The figures of a run that is under way, in one line."""
    queued = figures.size(snapshot.memory["queues"][-1, 1])
    response = figures.duration(snapshot.response_ms["mean"] / 1000)
    line = f"{snapshot.seconds:.0f} s: {snapshot.rows:,} rows, {queued} queued, mean response {response}"
    if (on_disk := snapshot.memory.get("on disk")) is not None and on_disk[-1, 1]:
        line += f", {figures.size(on_disk[-1, 1])} on disk"
    if snapshot.why_full:
        line += f", {snapshot.why_full}"
    if snapshot.is_shedding:
        line += ", shedding"
    if left := [box.seconds_left for box in snapshot.boxes.values() if box.seconds_left is not None]:
        line += f", {figures.time_left(max(left))}"
    for word in ("rejected", "late"):
        if rows := sum(getattr(box, word) for box in snapshot.boxes.values()):
            line += f", {rows:,} {word}"
    for what, second in (("row", snapshot.last_row_at), ("checkpoint", snapshot.saved_at)):
        if (age := snapshot.since(second)) is not None and age >= 1:
            line += f", last {what} {age:,.0f} s ago"
    for name, box in snapshot.boxes.items():
        if state := box.phase if box.phase is Phase.FAILED else box.link:
            line += plain(f"; {name}: {state}")
    return f"{line}; {snapshot.activity}" if snapshot.activity else line


def summarise(last: Snapshot, within_ms: int | None) -> None:
    for name, status in last.boxes.items():
        if status.phase in (Phase.FAILED, Phase.HALTED):
            print(plain(f"{name}: {status.phase} after {figures.count(status.rows_in, 'row')}"))
            continue
        print(plain(f"{name}: {status.summary or f'{status.rows_in:,} rows in, {status.rows_out:,} out'}"))
        if status.worker:
            print(plain(f"  Ran on worker {status.worker}."))
        for note in status.notes:
            print(f"  {plain(note)}")
        for view in last.views[name]:
            if isinstance(view, Profile):
                _print_profile(view)
            elif isinstance(view, Table) and view.is_result and view.rows.num_rows:
                _print_table(view)
            elif isinstance(view, ByKey):
                _print_table(Table(view.title, view.rows))
    for name in last.waiting:
        print(plain(f"{name}: did not start, because no row came"))
    if last.state is State.STOPPED:
        print("Stopped." if last.saved_at is None else "Stopped. The same command goes on from the checkpoint.")
    if last.peak_spill_bytes and last.reached_budget:
        print(f"The queues reached their budget, and up to {figures.size(last.peak_spill_bytes)} waited on disk.")
    elif last.reached_budget:
        print("The queues reached their budget, so paced sources had to wait.")
    if last.boxes:
        mean, p99 = (figures.duration(last.response_ms[name] / 1000) for name in ("mean", "p99"))
        rate = last.rows / last.seconds if last.seconds else 0
        rows = figures.count(last.rows, "row")
        print(f"{rows} in {figures.duration(last.seconds)} ({rate:,.0f} rows/s) at k = {last.k}.")
        print(f"Response time: mean {mean}, p99 {p99}. Peak queues: {figures.size(last.peak_queue_bytes)}.")
        if within_ms is not None and last.response_ms["max"] > within_ms:
            print(f"The slowest response took {last.response_ms['max']:,.0f} ms, over the {within_ms:,} ms asked for.")


def _print_profile(view: Profile) -> None:
    for it in view.portraits[:_PROFILED_COLUMNS]:
        relevance = "" if it.relevance is None else f", relevance {it.relevance:.0%}"
        print(plain(f"  {it.column} ({it.type}{relevance}): {it.facts.replace(' · ', '; ')}"))
        for remark in it.remarks:
            print(plain(f"      {remark.words}"))
    if (more := len(view.portraits) - _PROFILED_COLUMNS) > 0:
        print(f"  and {figures.count(more, 'more column')}")


def _print_table(view: Table) -> None:
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    rows = view.rows.slice(0, _SHOWN_ROWS)
    if has_rules := holds_rules(rows.schema):  # their text needs the room
        rows = rows.select([name for name in _RULE_COLUMNS if name in rows.schema.names])
    console, grid = Console(), Grid(box=box.SIMPLE_HEAD, show_edge=False)
    arrow, room, columns = "->" if console.options.ascii_only else ARROW, console.width, list[list[str]]()
    for name, values in zip(rows.schema.names[:_SHOWN_COLUMNS], rows.columns, strict=False):
        shown = (float(f"{it:.3g}") if has_rules and isinstance(it, float) else it for it in to_show(values))
        cells = [plain(figures.cell(it)).replace(ARROW, arrow) for it in shown]
        widest = max(map(cell_len, [plain(name), *cells]))
        least = min(widest, _FOLDED_WIDTH) if not is_number(values.type) else widest
        if (room := room - least - 3) < -1 and columns:  # a number that is cut short would mislead
            break
        grid.add_column(Text(plain(name)), min_width=least, no_wrap=least == widest, overflow="fold")
        columns.append(cells)
    for row in zip(*columns, strict=True):
        grid.add_row(*map(Text, row))
    console.print(grid)
    if more := view.rows.num_rows - rows.num_rows:
        print(f" and {figures.count(more, 'more row')}")
