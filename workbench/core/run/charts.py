"""A run's own figures as views, for the window and the exported page alike."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import size
from workbench.core.base.kernels import Floats2
from workbench.core.box.marks import Marks
from workbench.core.box.views import Curves, Line, Table
from workbench.core.run.snapshot import Scores, Snapshot

_APART_FROM_K = ("model state", "process")


def run_charts(snapshot: Snapshot, *, in_full: bool = True) -> tuple[Curves, Curves, Curves, Curves]:
    """Response time, memory, precision and processor use.

    Unless `in_full`, they have only what k governs, and one measure of each model.
    """
    marks = tuple((at, f"k={k}") for at, k in snapshot.k_marks)

    def lines(curves: Mapping[str, Floats2], right: Collection[str] = ()) -> dict[Hashable, Line]:
        return {
            name: Line(name, points, colour, dashed=name == "on disk", right=name in right)
            for colour, (name, points) in enumerate(curves.items())
            if in_full or name not in _APART_FROM_K
        }

    precision: dict[Hashable, Line] = {}
    for colour, (model, scores) in enumerate(snapshot.scores.items()):
        for index, measure in enumerate(scores.charted if in_full else scores.charted[:1]):
            label = measure if len(snapshot.scores) == 1 else f"{model}: {measure}"
            points = scores.curve(scores.by_seconds, measure)
            precision[model, measure] = Line(label, points, colour, dashed=index > 0)
    return (
        Curves("Response time", "seconds", lines(snapshot.response), "ms", 1e3, marks),
        Curves("Memory", "seconds", lines(snapshot.memory, right=("process",)), "MB", 1e-6, marks),
        Curves("Precision", "seconds", precision, marks=marks, changes=_changes_by_seconds(snapshot)),
        Curves("Processor", "seconds", lines(snapshot.processor), "cores", 1.0, marks),
    )


def other_memory(snapshot: Snapshot) -> str:
    """The latest sizes of what k does not govern."""
    curves = {name: snapshot.memory[name] for name in _APART_FROM_K if len(snapshot.memory.get(name, ()))}
    return "  ·  ".join(f"{name} {size(int(points[-1, 1]))}" for name, points in curves.items())


def _changes_by_seconds(snapshot: Snapshot) -> Marks:
    """Models may reach a row at different times. Each change is marked once, for the first model that has it."""
    seconds: dict[tuple[int, str], float] = {}
    for scores in snapshot.scores.values():
        for row, second, detector in scores.changes:
            seconds.setdefault((row, detector), second)
    return tuple((second, detector) for (_, detector), second in seconds.items())


def changes_by_row(models: Iterable[Scores]) -> Marks:
    return tuple(sorted({(row, detector) for scores in models for row, _, detector in scores.changes}))


def measures(snapshot: Snapshot) -> list[str]:
    return list(dict.fromkeys(measure for scores in snapshot.scores.values() for measure in scores.measures))


def _amounts(snapshot: Snapshot) -> set[str]:
    return {measure for scores in snapshot.scores.values() for measure in scores.amounts}


def comparison(snapshot: Snapshot, measure: str) -> Curves:
    """Every model that has this measure, in its colour of the precision chart.

    They go by time if all their rows have times, and otherwise by row.
    """
    lines: dict[Hashable, Line] = {
        model: Line(model, scores.curve(scores.by_row, measure), colour)
        for colour, (model, scores) in enumerate(snapshot.scores.items())
        if measure in scores.measures
    }
    unit, scale = ("", 1.0) if measure in _amounts(snapshot) else ("%", 100.0)
    changes = changes_by_row(scores for scores in snapshot.scores.values() if measure in scores.measures)
    by_row = Curves(measure, "row", lines, unit, scale, changes=changes)
    timed = [
        replace(by_row, lines={model: lines[model]}, changes=changes_by_row([scores])).by_time(scores.knots)
        for model, scores in snapshot.scores.items()
        if model in lines and len(scores.by_row)
    ]
    if not timed or not all(it.is_timed for it in timed):
        return by_row
    changes = tuple(sorted({change for it in timed for change in it.changes}))
    return replace(
        timed[0], lines=lines | {model: it.lines[model] for it in timed for model in it.lines}, changes=changes
    )


def latest_scores(snapshot: Snapshot) -> Table:
    """Shares are in percent. If there are amounts too, the headings say which are which."""
    latest = {
        model: dict(zip(scores.measures, scores.by_row[-1, 1:].tolist(), strict=True))
        for model, scores in snapshot.scores.items()
        if len(scores.by_row)
    }
    columns, amounts = {"model": pa.array(list(latest), pa.string())}, _amounts(snapshot)
    for measure in measures(snapshot):
        values = np.array([row.get(measure, np.nan) for row in latest.values()])
        if measure not in amounts:
            measure, values = f"{measure} (%)" if amounts else measure, (100 * values).round(2)
        columns[measure] = pa.array(values, pa.float64(), from_pandas=True)
    return Table("Latest scores" if amounts else "Latest scores (%)", pa.record_batch(columns))


def operators(snapshot: Snapshot) -> Table:
    """Queue, rate and selectivity as the disk-aware paper defines them: the rate is over the time spent working."""
    boxes = snapshot.boxes.values()
    figures = {
        "busy (%)": [round(100 * box.busy) for box in boxes],
        "queue (rows)": [box.queued.rows for box in boxes],
        "rows/s at work": [round(box.rows_in / box.seconds) if box.seconds else None for box in boxes],
        "selectivity": [float(f"{box.rows_out / box.rows_in:.3g}") if box.rows_in else None for box in boxes],
        "tickets on loan": [round(box.tickets, 1) for box in boxes],
    }
    if any(box.shed for box in boxes):
        figures["taking (%)"] = [round(100 * box.share, 1) for box in boxes]
        figures["shed (rows)"] = [box.shed for box in boxes]
    columns = {name: pa.array(values, pa.float64()) for name, values in figures.items()}
    return Table("Operators", pa.record_batch({"box": pa.array(list(snapshot.boxes), pa.string())} | columns))
