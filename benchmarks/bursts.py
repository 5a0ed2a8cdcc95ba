"""What k buys, as ratios to k = 0 in the same round.

    WORKBENCH_DATA=FOLDER python benchmarks/bursts.py [--repeats N] [--only NAME] [K ...]

Files come in bursts at twice the flow's capacity, or at a steady 2,000 rows a second. Without WORKBENCH_DATA, only
flows/bursts.json is run.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from driving import box, drive, engine_of
from peers import spread

BURSTS = {"load": 2, "burst": 1, "gap": 2, "gap_deviation": 0, "seconds": 6}
LONG_FILE = 200_000_000
STEADY = {"rate": 2000, "seconds": 4}


def flows(scratch):
    yield "bursts.json", json.loads(Path(__file__).parents[1].joinpath("flows/bursts.json").read_text())["boxes"]
    if not (folder := os.environ.get("WORKBENCH_DATA")):
        return

    def file(name, pace):
        """Its rows many times over, so that they last."""
        if not (path := Path(scratch, name)).exists():
            head, mark, rows = Path(folder, name).read_bytes().rpartition(b"@data")
            path.write_bytes(head + mark + rows * (LONG_FILE // len(rows)))
        return {"rows": box("read_file", path=str(path), **pace)}

    def model(run, on="rows"):
        return {run: box(run, {"learn": on}), f"score_{run}": box("evaluate", run)}

    bayes = {"vertical": box("verticalize", "rows"), **model("naive_bayes", "vertical")}
    three = model("naive_bayes") | model("bagging") | model("hoeffding_tree")
    yield "verticalize, Naive Bayes", file("electricity.arff", BURSTS) | bayes
    yield "bagging", file("electricity.arff", BURSTS) | model("bagging")
    yield "SWIM", file("retail.dat", BURSTS) | {"swim": box("swim", "rows")}
    yield "three models", file("electricity.arff", BURSTS) | three
    yield "steady", file("electricity.arff", STEADY) | bayes | model("bagging")


def measure(boxes, k):
    """Peak queue bytes, mean response in milliseconds, and the processor's milliseconds for 1,000 rows."""
    engine, times = engine_of(boxes, k=k), []
    engine.reader.listeners.append(lambda *_: times or times.append(time.process_time()))
    drive(engine)
    return engine.peak_queue_bytes, 1000 * engine.response.mean, 1e6 * (time.process_time() - times[0]) / engine.rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("k", type=int, nargs="*", default=[100, 300, 1000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="part of a flow's name")
    options = parser.parse_args()
    print("| Flow | k | Peak queues | Ratio: median (range) | Mean response | Ratio | Work for 1,000 rows | Ratio |")
    print("|---" * 8 + "|")
    scratch = tempfile.TemporaryDirectory()
    for name, boxes in (each for each in flows(scratch.name) if options.only in each[0]):
        measure({key: _briefly(spec) for key, spec in boxes.items()}, 0)
        rounds = [{k: measure(boxes, k) for k in (0, *options.k)} for _ in range(options.repeats)]
        for k in (0, *options.k):
            peak, response, work = (statistics.median(each[k][at] for each in rounds) for at in range(3))
            peaks, responses, works = (spread([each[k][at] / each[0][at] for each in rounds]) for at in range(3))
            cells = (name, k, f"{peak / 1e6:.1f} MB", peaks, f"{response:.0f} ms", responses, f"{work:.1f} ms", works)
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def _briefly(spec):
    """A first short run loads the kernels."""
    return spec | {"using": spec["using"] | {"seconds": 1}} if "seconds" in spec.get("using", ()) else spec


if __name__ == "__main__":
    main()
