"""The workbench beside its peers, each in a process of its own, in turns. For run.py."""

import json
import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from driving import box, rows_of
from entrants import CLUSTERS, JUDGED_ROWS, WIDTH
from peers import (
    CACHE,
    MOA_BAGGING,
    MOA_FOREST,
    Timing,
    agrawal,
    as_arff,
    moa_classifier,
    moa_jar,
    our_classifier,
    spread,
    timed,
    workbench,
)
from sklearn.metrics import adjusted_rand_score

HEAD = ("Work", "Peer", "Ratio of rates (range)", "Aim", "Rows/s", "Whole process, s", "Peak MB", "Result")

_HERE = Path(__file__).resolve().parent
_WHOLE_FILE = 10**6

Entrant = Callable[[], Timing]


class Entry(NamedTuple):
    work: str
    run: Entrant
    aim: int | None = None


class Race(NamedTuple):
    """Each of `ours` is a line of the table, against the same runs of the peer."""

    peer: str
    theirs: Entrant
    ours: list[Entry]


def entrant(*arguments: object) -> Timing:
    whole, output, peak = timed([sys.executable, str(_HERE / "entrants.py"), *map(str, arguments)])
    rows, seconds, result = json.loads(output)
    return Timing(rows, seconds, whole, result, peak)


def as_csv(arff: Path) -> Path:
    if not (path := arff.with_suffix(".csv")).exists():
        header, rows = arff.read_text().split("@data")
        names = [line.split()[1] for line in header.splitlines() if line.startswith("@attribute")]
        path.write_text(",".join(names) + "\n" + (rows.strip() + "\n").replace(",\n", "\n"))
    return path


def as_parquet(arff: Path) -> Path:
    if not (path := arff.with_suffix(".parquet")).exists():
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(as_csv(arff)), path)
    return path


def against_moa(learner: str, rows: int, name: str, using: dict, *lines: tuple[str, Callable, int]) -> Race:
    path = agrawal(rows)
    ours = [
        Entry(f"{work}, {rows:,} rows", partial(our_classifier, name, using, to(path)), aim) for work, to, aim in lines
    ]
    return Race("MOA", partial(moa_classifier, learner, path, rows), ours)


def against_river(rows: int, name: str, work: str) -> Race:
    ours = Entry(f"{work}, {rows:,} rows", partial(our_classifier, name, {}, as_csv(path := agrawal(rows))))
    return Race("River", partial(entrant, "river", name, path), [ours])


def intrusions(scale: float) -> list[Race]:
    """The file is read several times over, or the race would be won before Java had warmed up."""
    lines = Path(os.environ["WORKBENCH_DATA"], "nsl_kdd_train20.txt").read_text().splitlines()
    lines = [line.rpartition(",")[0] for line in lines]  # the last column is not the class, but a measure of difficulty
    races = []
    for work, name, learner, times in (
        ("Naive Bayes", "naive_bayes", "bayes.NaiveBayes", 8),
        ("Hoeffding tree", "hoeffding_tree", "trees.HoeffdingTree", 8),
        ("Forest of 10", "adaptive_forest", MOA_FOREST, 2),
    ):
        rows = int(len(lines) * times * scale)
        (path := CACHE / f"intrusions-{rows}.csv").write_text("\n".join([*islice(cycle(lines), rows), ""]))
        arff = as_arff(pyarrow.table(rows_of({"rows": box("read_file", path=str(path))})), path.with_suffix(".arff"))
        ours = Entry(f"{work} on intrusions, {rows:,} rows", partial(our_classifier, name, {}, path), 8)
        races.append(Race("MOA", partial(moa_classifier, learner, arff, rows), [ours]))
    return races


def bayes(scale: float) -> list[Race]:
    lines = ("Naive Bayes from CSV", as_csv, 5), ("Naive Bayes from Parquet", as_parquet, 8)
    return [against_moa("bayes.NaiveBayes", int(1_000_000 * scale), "naive_bayes", {"window": None}, *lines)]


def bagging(scale: float) -> list[Race]:
    using = {"members": 15, "block": 500}
    return [against_moa(MOA_BAGGING, int(200_000 * scale), "bagging", using, ("Bagging", as_csv, 25))]


def tree(scale: float) -> list[Race]:
    name, work = "hoeffding_tree", "Hoeffding tree"
    moa = against_moa("trees.HoeffdingTree", int(1_000_000 * scale), name, {}, (work, as_csv, 6))
    return [moa, against_river(int(40_000 * scale), name, work)]


def forest(scale: float) -> list[Race]:
    name, work = "adaptive_forest", "Forest of 10"
    moa = against_moa(MOA_FOREST, int(50_000 * scale), name, {}, (work, as_csv, 10))
    return [moa, against_river(int(2000 * scale), name, work)]


def baskets(name: str, scale: float) -> Path:
    lines = Path(os.environ["WORKBENCH_DATA"], name).read_text().splitlines(keepends=True)
    (path := CACHE / name).write_text("".join(lines[: int(len(lines) * scale)]))
    return path


def our_itemsets(path: Path, support: float, window: int | None, slide: int) -> Timing:
    report, ran = workbench(path, {"swim": box("swim", "source", support=support, window=window, slide=slide)})
    found = f"{report['boxes']['swim']['rows_out']:,} sets"
    return Timing(report["rows"], report["seconds"], ran.seconds, found, ran.peak)


def swim(scale: float) -> list[Race]:
    races = []
    for name in ("T10I4D100K.dat", "retail.dat"):
        terms = (baskets(name, scale), 0.0015, 50_000, 1000)
        ours = Entry(f"SWIM, {name}", partial(our_itemsets, *terms), 20)
        races.append(Race("pyfim", partial(entrant, "pyfim", *terms), [ours]))
    return races


def itemsets(scale: float) -> list[Race]:
    """One report on a whole file, where nothing can be carried over from an earlier window."""
    path, support = baskets("mushroom.dat", 1), 0.2
    ours = [Entry("All of mushroom.dat at once", partial(our_itemsets, path, support, None, _WHOLE_FILE))]
    return [
        Race("pyfim", partial(entrant, "pyfim", path, support, _WHOLE_FILE, _WHOLE_FILE), ours),
        Race("mlxtend", partial(entrant, "mlxtend", path, support), ours),
    ]


def on_blobs(rows: int, run: Callable[[Path], Timing]) -> Entrant:
    """`run` gives the labels of the last rows as its result."""
    blobs = rows_of({"blobs": box("generate_blobs", rows=rows, dimensions=WIDTH, blobs=CLUSTERS)})
    np.column_stack(blobs.columns[:WIDTH]).astype("<f8").tofile(path := CACHE / f"blobs-{rows}.bin")
    truth = blobs.columns[-1][-JUDGED_ROWS:].to_pylist()

    def judged() -> Timing:
        timing = run(path)
        return timing._replace(result=f"ARI {adjusted_rand_score(truth, timing.result):.2f}")

    return judged


def moa_clustream(path: Path) -> Timing:
    classes, options = os.pathsep.join([".", moa_jar().name]), f"-h 5000 -m 100 -k {CLUSTERS}"
    whole, output, peak = timed(["java", "-cp", classes, "TimeCluStream", path.name, str(WIDTH), options])
    seconds, *centres = map(json.loads, output.splitlines())
    points = np.fromfile(path).reshape(-1, WIDTH)
    labels = ((points[-JUDGED_ROWS:, None] - np.array(centres)) ** 2).sum(axis=2).argmin(axis=1)
    return Timing(len(points), seconds, whole, labels, peak)


def clustering(work: str, name: str, rows: int, peer: str, theirs: Callable[[Path], Timing], aim: int | None) -> Race:
    ours = Entry(f"{work}, {rows:,} rows", on_blobs(rows, partial(entrant, "clusterer", name)), aim)
    return Race(peer, on_blobs(rows, theirs), [ours])


def clustream(scale: float) -> list[Race]:
    timed(["javac", "-proc:none", "-cp", moa_jar().name, "-d", ".", str(_HERE / "TimeCluStream.java")])
    return [clustering("CluStream", "clustream", int(40_000 * scale), "MOA", moa_clustream, 100)]


def clusters(scale: float) -> list[Race]:
    return [
        clustering(work, name, int(rows * scale), "scikit-learn", partial(entrant, "scikit_learn", theirs), None)
        for work, name, rows, theirs in (
            ("BIRCH", "birch", 100_000, "Birch"),
            ("Streaming k-means", "stream_kmeans", 300_000, "MiniBatchKMeans"),
        )
    ]


RACES = {it.__name__: it for it in (intrusions, bayes, bagging, tree, forest, swim, itemsets, clustream, clusters)}
NEED_DATA = ("intrusions", "swim", "itemsets")


def measure(name: str, repeats: int, scale: float) -> list[list[str]]:
    """Lines of the table. In a cell with two figures, ours is the first."""
    lines = []
    for race in RACES[name](scale):
        for entry in race.ours:
            entry.run()  # fills the kernel cache and the file cache
        rounds = [[*(entry.run() for entry in race.ours), race.theirs()] for _ in range(repeats)]
        *ours, theirs = zip(*rounds, strict=True)
        for entry, own in zip(race.ours, ours, strict=True):
            ratios = [one.rate / other.rate for one, other in zip(own, theirs, strict=True)]
            figures = [
                "; ".join(format(statistics.median(map(figure, side)), form) for side in (own, theirs))
                for figure, form in ((lambda it: it.rate, ",.0f"), (lambda it: it.whole, ".1f"), (_megabytes, ",.0f"))
            ]
            aim, results = f"{entry.aim}×" if entry.aim else "", dict.fromkeys((own[0].result, theirs[0].result))
            result = "; ".join(results) + ", both" * (len(results) == 1)
            lines.append([entry.work, race.peer, spread(ratios, ".1f", "×"), aim, *figures, result])
    return lines


def _megabytes(timing: Timing) -> float:
    return timing.peak / 1e6
