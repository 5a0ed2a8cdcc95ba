"""Timing a whole process: the workbench's, MOA's or any other."""

import csv
import io
import json
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

CACHE = Path(__file__).resolve().parent / ".cache"
CAPYMOA = "capymoa==0.15.1"
MOA_BAGGING = "meta.AccuracyWeightedEnsemble -l bayes.NaiveBayes -n 15 -c 500"
MOA_FOREST = "meta.AdaptiveRandomForest -s 10"

_STARTER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - began, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


class Timing(NamedTuple):
    """`seconds` leaves out starting the process, and `whole` does not."""

    rows: int
    seconds: float
    whole: float
    result: str
    peak: int
    """The process's most resident bytes."""

    @property
    def rate(self) -> float:
        return self.rows / self.seconds


class Ran(NamedTuple):
    seconds: float
    output: str
    peak: int


def timed(command: list[str]) -> Ran:
    """A small process starts it, since Linux counts the memory of the one that starts a program towards its peak."""
    ran = subprocess.run([sys.executable, "-S", "-c", _STARTER, *command], capture_output=True, text=True, cwd=CACHE)
    if ran.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{ran.stderr[-2000:]}")
    seconds, peak = ran.stderr.split()[-2:]
    return Ran(float(seconds), ran.stdout, int(peak) * (1 if sys.platform == "darwin" else 1024))


def moa_jar() -> Path:
    jar = CACHE / "moa.jar"
    if not jar.exists():
        with tempfile.TemporaryDirectory() as folder:
            timed([sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, CAPYMOA])
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                jar.write_bytes(wheel.read("capymoa/jar/moa.jar"))
    return jar


def moa(task: str) -> Ran:
    """Without -S, MOA looks at its task once a second, which would round every time up."""
    return timed(["java", "-cp", moa_jar().name, "moa.DoTask", f"{task} -S"])


def agrawal(rows: int) -> Path:
    """Six numeric and three nominal columns, from MOA's own generator."""
    path = CACHE / f"agrawal-{rows}.arff"
    if not path.exists():
        moa(f"WriteStreamToARFFFile -s generators.AgrawalGenerator -f {path.name} -m {rows}")
    return path


def as_arff(table: pa.Table, path: Path) -> Path:
    """For MOA, with each category and class as a number."""
    header, columns = ["@relation rows"], []
    for at, column in enumerate(table.combine_chunks().columns):
        if column.type == pa.float64() and at < table.num_columns - 1:
            header.append(f"@attribute c{at} numeric")
        else:
            coded = column.chunk(0).cast(pa.string()).dictionary_encode()
            header.append(f"@attribute c{at} {{{','.join(map(str, range(max(1, len(coded.dictionary)))))}}}")
            column = coded.indices
        columns.append(column.cast(pa.string()).fill_null("?"))
    path.write_text("\n".join([*header, "@data", *pc.binary_join_element_wise(*columns, ",").to_pylist(), ""]))
    return path


def _prequential(learner: str, path: Path, rows: int) -> Ran:
    return moa(
        f"EvaluatePrequential -l ({learner}) -s (ArffFileStream -f {path.name}) "
        f"-e BasicClassificationPerformanceEvaluator -f {rows} -i {rows}"
    )


def _percent_right(ran: Ran) -> float:
    *_, last = csv.DictReader(io.StringIO(ran.output.strip()))
    return float(last["classifications correct (percent)"])


def moa_accuracy(learner: str, path: Path) -> float:
    return _percent_right(_prequential(learner, path, 10**9))


def moa_classifier(learner: str, path: Path, rows: int) -> Timing:
    start_up, ran = _prequential(learner, path, 1).seconds, _prequential(learner, path, rows)
    return Timing(rows, ran.seconds - start_up, ran.seconds, f"{_percent_right(ran):.2f}% right", ran.peak)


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


def spread(values: Sequence[float], form: str = ".2f", unit: str = "") -> str:
    """The median, and the range."""
    return f"{statistics.median(values):{form}}{unit} ({min(values):{form}} to {max(values):{form}})"
