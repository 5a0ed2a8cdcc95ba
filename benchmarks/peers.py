"""The workbench beside MOA, River and pyfim, from file to scores, alternating in one run.

    python benchmarks/peers.py [--repeats N] [bayes] [bagging] [tree] [forest] [swim]

Needs Java, River and pyfim. MOA's jar is taken from the capymoa wheel into benchmarks/.cache. SWIM reads
T10I4D100K.dat and retail.dat from the folder named by WORKBENCH_DATA.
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
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

CACHE = Path(__file__).parent / ".cache"
CAPYMOA = "capymoa==0.15.1"
WINDOW, SLIDE, SUPPORT = 50_000, 1_000, "0.0015"


class Race(NamedTuple):
    title: str
    box: str
    using: dict[str, Any]
    moa: str
    rows: int
    river_rows: int = 0


MOA_FOREST = "meta.AdaptiveRandomForest -s 10"
MOA_BAGGING = "meta.AccuracyWeightedEnsemble -l bayes.NaiveBayes -n 15 -c 500"
CLASSIFIERS = {
    "bayes": Race("Naive Bayes", "naive_bayes", {"window": None}, "bayes.NaiveBayes", 1_000_000),
    "bagging": Race("Bagging", "bagging", {"members": 15, "block": 500}, MOA_BAGGING, 300_000),
    "tree": Race("Hoeffding tree", "hoeffding_tree", {}, "trees.HoeffdingTree", 1_000_000, 200_000),
    "forest": Race("Forest of 10", "adaptive_forest", {}, MOA_FOREST, 100_000, 20_000),
}


class Timing(NamedTuple):
    """`seconds` leaves out starting the process, and `whole` does not."""

    rows: int
    seconds: float
    whole: float
    result: str
    peak: int = 0
    """The process's most resident bytes."""


class Ran(NamedTuple):
    seconds: float
    output: str
    peak: int


def timed(command: list[str]) -> Ran:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, cwd=CACHE)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()[-2000:]}")
        return Ran(seconds, output.read(), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def moa_jar() -> Path:
    jar = CACHE / "moa.jar"
    if not jar.exists():
        with tempfile.TemporaryDirectory() as folder:
            timed([sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, CAPYMOA])
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                jar.write_bytes(wheel.read("capymoa/jar/moa.jar"))
    return jar


def moa(task: str) -> Ran:
    return timed(["java", "-cp", moa_jar().name, "moa.DoTask", task])


def agrawal(rows: int) -> Path:
    """Six numeric and three nominal columns, from MOA's own generator."""
    path = CACHE / f"agrawal-{rows}.arff"
    if not path.exists():
        moa(f"WriteStreamToARFFFile -s generators.AgrawalGenerator -f {path.name} -m {rows}")
    return path


def moa_classifier(learner: str, path: Path, rows: int) -> Timing:
    def task(limit: int) -> str:
        return (
            f"EvaluatePrequential -l ({learner}) -s (ArffFileStream -f {path.name}) "
            f"-e BasicClassificationPerformanceEvaluator -f {rows} -i {limit}"
        )

    start_up, (whole, output, peak) = moa(task(1)).seconds, moa(task(rows))
    *_, last = csv.DictReader(io.StringIO(output.strip()))
    return Timing(rows, whole - start_up, whole, f"{float(last['classifications correct (percent)']):.2f}% right", peak)


def river_classifier(model: str, path: Path) -> Timing:
    whole, output, peak = timed([sys.executable, str(Path(__file__).with_name("river_peer.py")), model, path.name])
    rows, seconds, accuracy = json.loads(output)
    return Timing(rows, seconds, whole, f"{accuracy:.2%} right", peak)


def workbench(path: Path, boxes: dict[str, Any]) -> tuple[dict[str, Any], Ran]:
    flow, report = CACHE / "flow.json", CACHE / "report.json"
    source = {"run": "read_file", "using": {"path": str(path.resolve())}}
    flow.write_text(json.dumps({"mmdl": 1, "boxes": {"source": source, **boxes}}))
    ran = timed([sys.executable, "-m", "workbench", "run", flow.name, "--report", report.name])
    return json.loads(report.read_text()), ran


def our_classifier(box: str, using: dict[str, Any], path: Path) -> Timing:
    boxes = {"model": {"run": box, "on": "source", "using": using}, "score": {"run": "evaluate", "on": "model"}}
    report, (whole, output, peak) = workbench(path, boxes)
    right = output.split("score: accuracy ")[1].split()[0]
    return Timing(report["rows"], report["seconds"], whole, f"{right} right", peak)


def our_swim(path: Path) -> Timing:
    using = {"window": WINDOW, "slide": SLIDE, "support": float(SUPPORT)}
    report, ran = workbench(path, {"swim": {"run": "swim", "on": "source", "using": using}})
    return Timing(report["rows"], report["seconds"], ran.seconds, f"{report['boxes']['swim']['rows_out']:,} sets")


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
        peak = f"{statistics.median(t.peak for t in side) / 1e6:,.0f} MB; " * bool(side[0].peak)
        cells.append(f"{rate:,.0f} rows/s; {whole:.1f} s; {peak}{side[0].result}")
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=[*CLASSIFIERS, "swim"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    print("| Work | Ratio of rates: median (range) | Workbench: rate; whole process; peak memory; result | Peer |")
    print("|---|---|---|---|")
    for it in (CLASSIFIERS[name] for name in options.only if name in CLASSIFIERS):
        ours = partial(our_classifier, it.box, it.using, path := agrawal(it.rows))
        theirs = partial(moa_classifier, it.moa, path, it.rows)
        compare(f"{it.title}, {it.rows:,} rows, against MOA", ours, theirs, options.repeats)
        if it.river_rows:
            ours = partial(our_classifier, it.box, it.using, path := agrawal(it.river_rows))
            theirs = partial(river_classifier, it.box, path)
            compare(f"{it.title}, {it.river_rows:,} rows, against River", ours, theirs, options.repeats)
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
