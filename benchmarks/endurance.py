"""Memory over a long run at full rate, and how long Stop takes in the middle of a heavy step.

python benchmarks/endurance.py [--minutes N]
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from driving import box, costly, flow_of

from workbench.catalog import CATALOG
from workbench.core.flow.flow_file import save_flow
from workbench.core.run.run import Run

LONG = {
    "rows": box("generate_classes", rows=None),
    "bayes": box("naive_bayes", "rows"),
    "score": box("evaluate", "bayes"),
    "by key": box("aggregate", "rows", by="x1", columns="x2", measures=["count", "median"], window=20_000),
    "some": box("filter", "rows", where="x1 > 1"),
    "pairs": box("join", {"left": "rows", "right": "some"}, key="x2", window=5000),
    "rare": box("alert", "pairs", where="x1 > 3", by="x3", cooldown=5),
    "baskets": box("generate_baskets", rows=None),
    "sets": box("swim", "baskets"),
    "points": box("generate_blobs", rows=None),
    "groups": box("stream_kmeans", "points"),
}
HEAVY = {
    "swim, mining closed sets at a very low support": {
        "rows": box("generate_baskets", rows=None),
        "it": box("swim", "rows", support=0.0001, window=100_000, slide=100_000, report="closed"),
    },
    "filter, with a condition that takes a millisecond a row": {
        "rows": box("generate_classes", rows=None),
        "it": box("filter", "rows", where=f"{costly('x1', 4000)} < 50"),
    },
    "bagging, 100 members": {"rows": box("generate_classes", rows=None), "it": box("bagging", "rows", members=100)},
}


def memory(minutes):
    run, process, samples = Run(flow_of(LONG), CATALOG, kept_rows=10_000, forecasts=True), psutil.Process(), []
    run.start()
    while run.snapshot.seconds < 60 * minutes and not run.snapshot.state.is_over:
        time.sleep(1)
        samples.append((run.snapshot.seconds // 60, process.memory_info().rss / 1e6))
    run.stop()
    run.join()
    assert not run.snapshot.problems, run.snapshot.problems
    by_minute = [np.median([size for minute, size in samples if minute == each]) for each in range(minutes)]
    print(f"{run.snapshot.rows:,} rows. MB in each minute: {', '.join(f'{size:.0f}' for size in by_minute)}.\n")


def stop(boxes, folder):
    """From Ctrl-C to the end of the process, and whether the box was then in a long step."""
    save_flow(flow_of(boxes), path := Path(folder, "flow.json"))
    command = [sys.executable, "-m", "workbench", "run", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        time.sleep(7)
        began = time.perf_counter()
        process.send_signal(signal.SIGINT)
        said = process.communicate()[0]
    assert process.returncode == 0, process.returncode
    return time.perf_counter() - began, "long step" in said


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=5)
    if minutes := parser.parse_args().minutes:
        memory(minutes)
    print("| Box | From Ctrl-C to exit: worst of three | Left in mid-step |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for title, boxes in HEAVY.items():
            seconds, abandoned = zip(*(stop(boxes, folder) for _ in range(3)), strict=True)
            print(f"| {title} | {max(seconds):.2f} s | {sum(abandoned)} of 3 |", flush=True)


if __name__ == "__main__":
    main()
