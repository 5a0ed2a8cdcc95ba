"""The checks. Each raises AssertionError if the box breaks its promise."""

import functools
import gc
import shutil
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa

from workbench.conformance.bench import Clock, Recording, drive
from workbench.conformance.crashes import Story
from workbench.conformance.one_key import with_one_key
from workbench.core.base.figures import listing
from workbench.core.box.roles import ITS_TIME, WritesFiles, as_role
from workbench.core.box.source import Source
from workbench.core.engine.engine import DEFAULT_BATCH_ROWS, Engine
from workbench.core.engine.unread import Unread
from workbench.core.flow.compiler import Plan
from workbench.core.flow.needs import everything_in, needed_at
from workbench.core.rows.batch import Batch

Everything = dict[str, list[Any]]


@dataclass(frozen=True)
class Subject:
    """`plan` compiles a flow around the box, for about so many rows, whose sources have these pacing parameters.

    `written` gives what matters of a file that the box wrote.
    """

    plan: Callable[[int, Mapping[str, Any]], Plan]
    box: str
    written: Callable[[Path], Any] = Path.read_bytes
    rows: int = 333
    single_rows: int | None = None
    """Fewer for the run that takes them one at a time, which is by far the slowest."""


def same_for_every_k_and_batch_size(subject: Subject) -> bool:
    """Returns whether k had any bearing on the schedule, without which only the batch size was put to the test."""
    expected, k_was_tried = _everything(subject, _run(subject)), True
    _expect(_has_output(expected), "it gave no rows, so there was nothing to compare")
    few = expected if subject.single_rows is None else _everything(subject, _run(subject, rows=subject.single_rows))
    single = _everything(subject, _run(subject, rows=subject.single_rows, batch_rows=1, has_backlog=True))
    _expect_same(single, few, "in batches of 1 at k = 0", "in one batch")
    for k, batch_rows in ((1000, 7), (3, 50), (0, 200)):
        run = _run(subject, k=k, batch_rows=batch_rows, has_backlog=True)
        _expect_same(_everything(subject, run), expected, f"in batches of {batch_rows} at k = {k}", "in one batch")
        if k == 1000 and not isinstance(run.box(subject.box), Source):
            fifo = _run(subject, batch_rows=batch_rows, has_backlog=True)
            k_was_tried = run.engine.response.mean != fifo.engine.response.mean
    return k_was_tried


def input_is_left_alone(subject: Subject) -> None:
    def fingerprint(batch: Batch) -> tuple[bytes, ...]:
        return batch.rows.serialize().to_pybytes(), batch.position.tobytes(), batch.windows.tobytes()

    engine, seen = Engine(subject.plan(subject.rows, {}), batch_rows=50), []
    engine.listeners.append(lambda node, port, batch: seen.append((batch, fingerprint(batch))))
    drive(engine)
    _expect(seen, "no rows flowed")
    is_intact = all(fingerprint(batch) == before for batch, before in seen)
    _expect(is_intact, "it changed rows that it had been given or had passed on, which other boxes share")


def memory_levels_off(subject: Subject, *, beyond_its_claim: bool = False) -> None:
    """Measures what Python, numpy and Arrow really hold, as well as what the box says that it does.

    `beyond_its_claim` looks only at the difference, for when all that it claims is a window that has its own cap.
    """
    engine = Engine(subject.plan(48_000, {}), batch_rows=2000)
    box, sources = engine.nodes[subject.box].box, [it for it in engine.nodes.values() if isinstance(it.box, Source)]
    held: dict[int, int] = {}
    claimed: dict[bool, int] = {}
    was_tracing = tracemalloc.is_tracing()

    def measure() -> None:
        rows, claim = max(source.meter.rows_in for source in sources), box.state_bytes()
        claimed[rows > 24_000] = max(claimed.get(rows > 24_000, 0), claim)
        if due := [mark for mark in (16_000, 46_000) if rows >= mark and mark not in held]:
            gc.collect()
            # Each call of a kernel on a named tuple leaves new strings in this cache, until its 4,096 places are full.
            (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
            held[due[0]] = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - claim * beyond_its_claim
        elif rows >= 4000 and not tracemalloc.is_tracing():
            tracemalloc.start()

    try:
        drive(engine, after_step=measure, until=lambda: 46_000 in held)
    finally:
        if not was_tracing:
            tracemalloc.stop()
    growth = held[46_000] - held[16_000]
    _expect(growth < 50_000, f"it grew by {growth:,} bytes while its source gave 30,000 rows")
    _expect(beyond_its_claim or claimed[True] <= 1.25 * claimed[False], "the size that it reports keeps growing")


def empty_input_gives_empty_output(subject: Subject) -> None:
    run = _run(subject, rows=0)
    box = run.box(subject.box)
    _expect(not any(len(run[stream.name]) for stream in box.streams.values()), "it gave rows without being given any")
    _expect(isinstance(box.summary(), str) and isinstance(box.views(), list), "without rows it cannot be shown")


def looking_changes_nothing(subject: Subject) -> None:
    expected = _everything(subject, _run(subject, batch_rows=20))
    watched = Recording(Engine(subject.plan(subject.rows, {}), batch_rows=20))
    box = watched.box(subject.box)
    drive(watched.engine, after_step=lambda: (box.views(), box.summary(), box.state_bytes()))
    _expect_same(_everything(subject, watched), expected, "when it is looked at", "when it is not")


def unread_columns_change_nothing(subject: Subject) -> bool:
    """The box is asked for all of its outputs, for none, and for some single columns. Returns whether it spared any."""

    def run_without(unread: Unread) -> tuple[Recording, object]:
        run = Recording(Engine(subject.plan(subject.rows, {}), batch_rows=100))
        for node in run.engine.nodes.values():
            node.unread = unread if node.name == subject.box else {}
        drive(run.engine)
        box = run.box(subject.box)
        return run, (box.summary(), box.notes, box.rejected, repr([view.table().to_pylist() for view in box.views()]))

    def given_in(run: Recording, wanted: Mapping[str, Collection[str]]) -> Everything:
        found = _everything(subject, run)
        for port, stream in box.streams.items():
            names, batches = wanted.get(port, ()), run.batches[stream.name]
            found[f"row of {port}"] = [{it: row[it] for it in row if it in names} for row in found[f"row of {port}"]]
            times = (batch.time.tolist() for batch in batches if batch.time is not None and ITS_TIME in names)
            found[f"time of {port}"] = [] if stream.hidden_time is None else list(chain(*times))
        return found

    plan = subject.plan(subject.rows, {})
    box = plan.boxes[subject.box]
    whole = {port: everything_in(stream) for port, stream in box.streams.items()}
    demands = [whole, {}, *({port: {name}} for port in whole for name in sorted(whole[port]))]
    run_once = functools.cache(lambda unread: run_without(dict(unread)))
    for wanted in demands:
        unread = {
            port: frozenset(stream.schema.names) - needed_at(plan, subject.box, port, wanted)
            for port, stream in box.site.inputs.items()
        }
        if any(unread.values()):
            how = f"without {listing(sorted(frozenset().union(*unread.values())))}"
            (expected, shown), (found, shown_now) = run_once(()), run_once(tuple(unread.items()))
            _expect_same(given_in(found, wanted), given_in(expected, wanted), how, "with every column")
            _expect(shown_now == shown, f"it shows something else {how}")
    return run_once.cache_info().currsize > 0


def resuming_changes_nothing(subject: Subject) -> None:
    """The run crashes twice, each time some steps after a checkpoint, and is run once more after it has ended."""
    expected = _everything(subject, whole := _run(subject, batch_rows=50))
    summary, rows = whole.box(subject.box).summary(), whole.engine.rows
    for path in as_role(whole.box(subject.box), WritesFiles).writes:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        story = Story(lambda: subject.plan(subject.rows, {}), Path(folder))
        story.run(batch_rows=29, saves_at=0.3 * rows, crashes_at=0.5 * rows)
        story.run(batch_rows=50, saves_at=0.7 * rows, crashes_at=0.85 * rows)
        for how in ("after two crashes", "when a finished run is resumed"):
            run = story.run(batch_rows=50)
            _expect_same(_everything(subject, run), expected, how, "in an unbroken run")
    box = run.box(subject.box)
    _expect(isinstance(box.views(), list), "after a resume it cannot be shown")
    _expect(
        as_role(box, WritesFiles).writes or box.summary() == summary,
        f'it says "{box.summary()}" after a resume, not "{summary}"',
    )


def by_equals_separate_runs(subject: Subject, *, but_for: Collection[str] = ()) -> None:
    """For a flow whose sources have the key columns. A key is alone when they give only its rows, without those.

    The columns `but_for` may differ.
    """
    together = _run(subject, batch_rows=100)
    streams, plan = together.box(subject.box).streams, subject.plan(subject.rows, {})
    _expect(all(it.keys for it in streams.values()), "an output does not name its key columns")
    names = list(next(iter(streams.values())).keys)
    keys = {tuple(it.values()) for stream in streams.values() for it in together[stream.name].select(names).to_pylist()}
    _expect(len(keys) > 1, "fewer than two keys had any output")
    for key in sorted(keys, key=repr):
        alone = Recording(Engine(with_one_key(plan, dict(zip(names, key, strict=True)))))
        drive(alone.engine)
        for stream in streams.values():
            rows, lone = (it[stream.name].drop_columns(list(but_for)).to_pylist() for it in (together, alone))
            own = [row for row in rows if tuple(map(row.pop, names)) == key]
            found, expected = ({f"row of {stream.name}": it} for it in (own, lone))
            _expect_same(found, expected, f"for the key {key}", "when that is alone")


def _run(
    subject: Subject,
    *,
    rows: int | None = None,
    k: int = 0,
    batch_rows: int = DEFAULT_BATCH_ROWS,
    has_backlog: bool = False,
) -> Recording:
    clock = Clock(tick=1e-4 if has_backlog else 0.0)
    plan = subject.plan(subject.rows if rows is None else rows, {"rate": 1e6} if has_backlog else {})
    run = Recording(Engine(plan, k=k, batch_rows=batch_rows, clock=clock))
    drive(run.engine, clock)
    return run


def _everything(subject: Subject, run: Recording) -> Everything:
    box = run.box(subject.box)
    everything: Everything = {"file": list(map(subject.written, as_role(box, WritesFiles).writes))}
    for port, stream in box.streams.items():
        batches = run.batches[stream.name]
        everything[f"row of {port}"] = run[stream.name].to_pylist()
        everything[f"position of {port}"] = [position for batch in batches for position in batch.position.tolist()]
        everything[f"window of {port}"] = run.windows(stream.name)
    return everything


def _has_output(everything: Everything) -> bool:
    return any(everything["file"]) or any(entries for what, entries in everything.items() if what.startswith("row"))


def _expect_same(found: Everything, expected: Everything, how: str, otherwise: str) -> None:
    for what in (what for what in expected if found[what] != expected[what]):
        for number, (one, other) in enumerate(zip_longest(found[what], expected[what], fillvalue="missing"), 1):
            if one != other:
                which = what.partition(" ")[0]
                raise AssertionError(f"output {which} {number} is {one!s:.300} {how}, but {other!s:.300} {otherwise}")


def _expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)
