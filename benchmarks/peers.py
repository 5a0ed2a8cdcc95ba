"""The workbench beside MOA and pyfim, from file to scores, alternating in one run.

    python benchmarks/peers.py [--repeats N] [bayes] [bagging] [swim]

Needs Java and pyfim. MOA's jar is taken from the capymoa wheel into benchmarks/.cache. SWIM reads T10I4D100K.dat and
retail.dat from the folder named by WORKBENCH_DATA.
"""

import argparse
import csv
import io
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

CACHE = Path(__file__).parent / ".cache"
CAPYMOA = "capymoa==0.15.1"
WINDOW, SLIDE, SUPPORT = 50_000, 1_000, "0.0015"


class Timing(NamedTuple):
    """`seconds` leaves out starting the process, and `whole` does not."""

    rows: int
    seconds: float
    whole: float
    result: str


def timed(command: list[str]) -> tuple[float, str]:
    began = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True, cwd=CACHE).stdout
    return time.perf_counter() - began, output


def moa(task: str) -> tuple[float, str]:
    jar = CACHE / "moa.jar"
    if not jar.exists():
        with tempfile.TemporaryDirectory() as folder:
            timed([sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, CAPYMOA])
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                jar.write_bytes(wheel.read("capymoa/jar/moa.jar"))
    return timed(["java", "-cp", jar.name, "moa.DoTask", task])


def agrawal(rows: int) -> Path:
    """Six numeric and three nominal columns, from MOA's own generator."""
    path = CACHE / f"agrawal-{rows}.arff"
    if not path.exists():
        moa(f"WriteStreamToARFFFile -s generators.AgrawalGenerator -f {path.name} -m {rows}")
    return path


def moa_classifier(learner: str, rows: int) -> Timing:
    def task(limit: int) -> str:
        return (
            f"EvaluatePrequential -l ({learner}) -s (ArffFileStream -f {agrawal(rows).name}) "
            f"-e BasicClassificationPerformanceEvaluator -f {rows} -i {limit}"
        )

    start_up, _ = moa(task(1))
    whole, output = moa(task(rows))
    *_, last = csv.DictReader(io.StringIO(output.strip()))
    return Timing(rows, whole - start_up, whole, f"{float(last['classifications correct (percent)']):.2f}% right")


def workbench(path: Path, boxes: dict[str, Any]) -> tuple[dict[str, Any], float, str]:
    flow, report = CACHE / "flow.json", CACHE / "report.json"
    source = {"run": "read_file", "using": {"path": str(path.resolve())}}
    flow.write_text(json.dumps({"mmdl": 1, "boxes": {"source": source, **boxes}}))
    whole, output = timed([sys.executable, "-m", "workbench", "run", flow.name, "--report", report.name])
    return json.loads(report.read_text()), whole, output


def our_classifier(box: str, using: dict[str, Any], rows: int) -> Timing:
    boxes = {"model": {"run": box, "on": "source", "using": using}, "score": {"run": "evaluate", "on": "model"}}
    report, whole, output = workbench(agrawal(rows), boxes)
    return Timing(report["rows"], report["seconds"], whole, f"{output.split('score: accuracy ')[1].split()[0]} right")


def our_swim(path: Path) -> Timing:
    using = {"window": WINDOW, "slide": SLIDE, "support": float(SUPPORT)}
    report, whole, _ = workbench(path, {"swim": {"run": "swim", "on": "source", "using": using}})
    return Timing(report["rows"], report["seconds"], whole, f"{report['boxes']['swim']['rows_out']:,} sets")


def remine(path: Path) -> Timing:
    """pyfim's eclat on each of the windows that `swim` reports, the short ones at the start included."""
    import fim

    began = time.perf_counter()
    baskets, found = [line.split() for line in path.read_text().splitlines()], 0
    for stop in [*range(SLIDE, len(baskets), SLIDE), len(baskets)]:
        window = baskets[max(0, stop - WINDOW) : stop]
        found += len(fim.eclat([*window, []], supp=-math.ceil(Fraction(SUPPORT) * len(window))))
    seconds = time.perf_counter() - began
    return Timing(len(baskets), seconds, seconds, f"{found:,} sets")


def compare(title: str, ours: Callable[[], Timing], theirs: Callable[[], Timing], repeats: int) -> None:
    ours()  # fills the kernel cache and the file cache
    pairs = [(ours(), theirs()) for _ in range(repeats)]
    ratios = sorted(peer.seconds / own.seconds for own, peer in pairs)
    cells = [title, f"{statistics.median(ratios):.1f}× ({ratios[0]:.1f} to {ratios[-1]:.1f})"]
    for side in zip(*pairs, strict=True):
        rate, whole = statistics.median(t.rows / t.seconds for t in side), statistics.median(t.whole for t in side)
        cells.append(f"{rate:,.0f} rows/s; {whole:.1f} s; {side[0].result}")
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=["bayes", "bagging", "swim"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    print(
        "| Work | Ratio of rates: median (range) | Workbench: rate; whole process; result | Peer |\n|---|---|---|---|"
    )
    if "bayes" in options.only:
        compare(
            "Naive Bayes, 1M rows, against MOA",
            lambda: our_classifier("naive_bayes", {"window": None}, 1_000_000),
            lambda: moa_classifier("bayes.NaiveBayes", 1_000_000),
            options.repeats,
        )
    if "bagging" in options.only:
        compare(
            "Bagging, 300k rows, against MOA",
            lambda: our_classifier("bagging", {"members": 15, "block": 500}, 300_000),
            lambda: moa_classifier("meta.AccuracyWeightedEnsemble -l bayes.NaiveBayes -n 15 -c 500", 300_000),
            options.repeats,
        )
    if "swim" in options.only and "WORKBENCH_DATA" not in os.environ:
        print("SWIM is skipped: WORKBENCH_DATA is not set.", file=sys.stderr)
    elif "swim" in options.only:
        for name in ("T10I4D100K.dat", "retail.dat"):
            path = Path(os.environ["WORKBENCH_DATA"], name)
            compare(
                f"SWIM, {name}, against pyfim", lambda p=path: our_swim(p), lambda p=path: remine(p), options.repeats
            )


if __name__ == "__main__":
    main()
