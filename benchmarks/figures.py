"""The disk-aware paper's Figures 9 to 11 on one machine: a burst at each k, with the forecast beside what was measured.

    WORKBENCH_DATA=FOLDER python benchmarks/figures.py [--repeats N] [--picture docs/figures.png]

The forecast for every k comes from replaying a run at k = 0. Without WORKBENCH_DATA, only generated data is used.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from driving import box, costly, drive, engine_of
from matplotlib.figure import Figure

from workbench.core.box.views import COLOURS
from workbench.core.flow.flow import Policy
from workbench.core.run.monitor import Monitor
from workbench.core.run.replay import Recorder, replay
from workbench.core.run.snapshot import State

KS = (0, 2, 5, 15, 500)
ROWS = 25_192


def generated(**pace):
    return box("generate_classes", rows=ROWS, numbers=30, **pace), "x1 + x2", "c1"


def nsl_kdd(**pace):
    path = str(Path(os.environ["WORKBENCH_DATA"], "nsl_kdd_train20.txt"))
    return box("read_file", path=path, **pace), "column5 + column23 + 1000 * column33", "column2"


def chain(name, data, rate, rounds):
    """A cheap filter that keeps about a seventh, and three costly ones that keep most."""
    source, value, _ = data(rate=rate)
    boxes = {name: source, f"{name}1": box("filter", name, where=f"hash({value}) % 7 = 0")}
    for at, kept in ((2, 90), (3, 80), (4, 70)):
        boxes[f"{name}{at}"] = box("filter", f"{name}{at - 1}", where=f"{costly(f'({value} + {at})', rounds)} < {kept}")
    return boxes


def one_stream(data):
    return chain("a", data, 50_000, 600)


def four_streams(data):
    """Three burst, and one is steady."""
    rates = {"a": 50_000, "b": 40_000, "c": 30_000, "d": 12_000}
    return {name: spec for stream, rate in rates.items() for name, spec in chain(stream, data, rate, 200).items()}


def with_joins(data):
    """Four, at different heights."""
    boxes, key = four_streams(data), data()[2]
    for left, right, reader in (("a1", "b1", "a2"), ("c2", "d2", "c3"), ("b3", "d3", "b4"), ("a3", "c3", "a4")):
        sides = {"left": left, "right": right}
        boxes[f"{left}+{right}"] = box("join", sides, key=key, window=2, order="arrival")
        boxes[reader] = boxes[reader] | {"on": f"{left}+{right}"}
    return boxes


def measure(boxes, k):
    """Mean response, peak queues, the last snapshot, and the load for a replay."""
    engine, loads = engine_of(boxes, k=k, batch_rows=1000), []
    monitor, recorder = Monitor(engine, 0), Recorder(engine)
    drive(engine, monitor.sample, lambda: loads.append(recorder.recent()))
    return engine.response.mean, engine.peak_queue_bytes, monitor.snapshot(State.DONE, []), loads[0]


def predict(load, k):
    steps = replay(load, k, Policy.POOL)
    try:
        while True:
            next(steps)
    except StopIteration as done:
        return done.value.mean_response, done.value.peak_queue_bytes


def draw(axes, title, runs, measured, predicted):
    for colour, k, (_, _, snapshot, _) in zip(COLOURS, KS, runs, strict=False):
        for at, (points, scale) in enumerate(((snapshot.response["latest"], 1), (snapshot.memory["queues"], 1e-6))):
            axes[at].plot(points[:, 0], scale * points[:, 1], color=colour, label=f"k = {k}", linewidth=1.2)
    for at, scale in enumerate((1, 1e-6)):
        axes[2 + at].plot(list(map(str, KS)), scale * measured[:, at], "o-", color=COLOURS[0], label="measured")
        axes[2 + at].plot(list(map(str, KS)), scale * predicted[:, at], "s--", color=COLOURS[5], label="forecast")
    for each in axes:
        each.set_ylim(bottom=0)
    axes[0].set_ylabel(title)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--picture", type=Path, default=Path("figures.png"))
    options = parser.parse_args()
    sets = {"generated": generated} | ({"NSL-KDD": nsl_kdd} if "WORKBENCH_DATA" in os.environ else {})
    shapes = {"4 filters": one_stream, "16 filters": four_streams, "16 filters, 4 joins": with_joins}
    figure = Figure(figsize=(12, 1.9 * len(sets) * len(shapes)), layout="constrained")
    grid = figure.subplots(len(sets) * len(shapes), 4)
    print("| Flow | Data | Queues, k = 500 over k = 0: measured; forecast | Response | Worst misses |")
    print("|---|---|---|---|---|")
    for axes, (shape, name) in zip(grid, ((shape, name) for shape in shapes for name in sets), strict=True):
        boxes = shapes[shape](sets[name])
        rounds = [[measure(boxes, k) for k in KS] for _ in range(options.repeats)]
        measured = np.median([[run[:2] for run in runs] for runs in rounds], axis=0)
        predicted = np.median([[predict(runs[0][3], k) for k in KS] for runs in rounds], axis=0)
        draw(axes, f"{shape}\n{name}", rounds[-1], measured, predicted)
        ratios = ["; ".join(f"{each[-1, at] / each[0, at]:.2f}" for each in (measured, predicted)) for at in (1, 0)]
        response, queues = np.abs(predicted / measured - 1).max(axis=0)
        print(f"| {shape} | {name} | {' | '.join(ratios)} | {queues:.0%}; {response:.0%} |", flush=True)
    titles = ("Response time (s)", "Queues (MB)", "Mean response (s)", "Peak queues (MB)")
    for top, bottom, title, x in zip(grid[0], grid[-1], titles, ("seconds", "seconds", "k", "k"), strict=True):
        top.set_title(title)
        bottom.set_xlabel(x)
    for at in (1, 3):
        grid[0][at].legend(fontsize=8)
    figure.savefig(options.picture, dpi=80)


if __name__ == "__main__":
    main()
