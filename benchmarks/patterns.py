"""The disk-aware paper's Figures 13 and 14, the cost of a sample of the past, and whole files beside pyfim.

    python benchmarks/patterns.py DATA_FOLDER [figures] [samples] [whole] [--repeats N] [--picture docs/patterns.png]

Needs pyfim, which also makes the recounts.
"""

import argparse
import math
import statistics
import tempfile
import time
from contextlib import closing
from fractions import Fraction
from functools import cache
from itertools import product
from pathlib import Path

import fim
import numpy as np
import psutil
import pyarrow as pa
from driving import box, drive, engine_of, flow_of
from matplotlib.figure import Figure

from workbench.core.box.views import COLOURS
from workbench.core.history.past import Past
from workbench.core.history.store import History
from workbench.core.rows.batch import Stream, numbered

SUPPORT, SLIDE, RECOVERY = 0.01, 1000, 10_000
FILES = ("T10I4D100K.dat", "retail.dat")
HALVINGS = (10_000, 60_000)
WHOLE = (("retail.dat", 0.005), ("retail.dat", 0.0002), ("mushroom.dat", 0.2), ("mushroom.dat", 0.1))
ONCE = {"itemsets": {}, "swim": {"window": None, "slide": 10**6}}


def read(path):
    return [line.split() for line in path.read_text().splitlines()]


def eclat(baskets, support):
    """The empty basket makes pyfim report the sets that are in all the others."""
    return fim.eclat([*baskets, []], supp=-math.ceil(Fraction(str(support)) * len(baskets)))


read_once = cache(read)


@cache
def truth(path, stop, support):
    return {tuple(sorted(items)) for items, _ in eclat(read_once(path)[:stop], support)}


def watch(path, miner, halve_at=None):
    """Columns of figures, with a line for each report."""
    source, lines = box("read_file", path=str(path)), []
    engine = engine_of({"file": source, "it": box(miner, "file", support=SUPPORT, slide=SLIDE)}, batch_rows=SLIDE)
    node, reports = engine.nodes["it"], []
    engine.listeners.append(lambda sender, _, batch: sender is node and reports.append(batch))

    def after_step():
        if len(reports) > len(lines):
            stop, it = int(reports[-1].windows[0, 1]), node.box
            held = it.method if miner == "itemsets" else it.method.synopsis
            read_back = held.past.baskets_read if miner == "itemsets" else 0
            lines.append((stop, node.meter.seconds, held.sets_held, held.nbytes, it.state_bytes(), read_back))
            if stop == halve_at:
                halved = box(miner, "file", support=SUPPORT / 2, slide=SLIDE)
                engine.apply(engine.revise(flow_of({"file": source, "it": halved})))

    drive(engine, after_step, after_step)
    found = dict(zip(("stop", "seconds", "sets", "bytes", "state", "read"), np.array(lines).T, strict=True))
    found["rate"] = np.diff(found["stop"], prepend=0) / np.diff(found["seconds"], prepend=0)
    scores = []
    for stop, report in zip(found["stop"].astype(int).tolist(), reports, strict=True):
        true = truth(path, stop, SUPPORT / 2 if stop > (halve_at or stop) else SUPPORT)
        sets = set(map(tuple, report.rows.column("items").to_pylist()))
        scores.append((len(sets & true) / len(sets), len(sets & true) / len(true)))
    return found | dict(zip(("precision", "recall"), np.array(scores).T, strict=True))


def median_of(repeats, *arguments):
    runs = [watch(*arguments) for _ in range(repeats + 1)][1:]
    return {name: np.median([run[name] for run in runs], axis=0) for name in runs[0]}


def figures(data, repeats, picture):
    figure = Figure(figsize=(13, 5), layout="constrained")
    for axes, name in zip(figure.subplots(len(FILES), 5), FILES, strict=True):
        steady = {miner: median_of(repeats, data / name, miner) for miner in ("itemsets", "lossy_counting")}
        for colour, (miner, run) in zip(COLOURS, steady.items(), strict=False):
            settled = run["stop"] > 20_000  # by then Lossy Counting has emptied its buffer twice
            sets, held, state = (np.median(run[each][settled]) for each in ("sets", "bytes", "state"))
            print(
                f"{name}, {miner}: lowest precision {run['precision'].min():.3f}, recall {run['recall'].min():.3f}; "
                f"{sets:,.0f} sets in {held:,.0f} bytes, {state:,.0f} with waiting baskets; "
                f"{run['stop'][-1] / run['seconds'][-1]:,.0f} baskets/s; read back {run['read'][-1]:,.0f} in all"
            )
            for at, each in enumerate(("precision", "sets", "state")):
                axes[at].plot(run["stop"] / 1000, run[each] / (1, 1e3, 1e6)[at], color=colour, label=miner)
        for colour, halve_at in zip(COLOURS[2:], HALVINGS, strict=False):
            run, at = median_of(repeats, data / name, "itemsets", halve_at), halve_at // SLIDE
            after, later = slice(at, at + RECOVERY // SLIDE), slice(at + RECOVERY // SLIDE, None)
            print(
                f"  halved at {halve_at:,}: precision and recall {run['precision'][at]:.3f}, {run['recall'][at]:.3f} "
                f"at once, at least {min(run['precision'][at:].min(), run['recall'][at:].min()):.3f} from then on; "
                f"read {(run['read'][at] - run['read'][at - 1]) / halve_at:.0%} of the past for that report; "
                f"rate {np.median(run['rate'][at - 5 : at]):,.0f} before, {run['rate'][after].min():,.0f} at worst, "
                f"{np.median(run['rate'][later]):,.0f} after"
            )
            axes[3].plot(run["stop"] / 1000, run["rate"] / 1000, color=colour, label=f"halved at {halve_at:,}")
            for each, style in (("precision", "-"), ("recall", ":")):
                axes[4].plot(run["stop"] / 1000, run[each], style, color=colour, label=each * (halve_at == HALVINGS[0]))
        titles = ("Precision", "Sets held (thousands)", "Memory (MB)", "Thousand baskets a second", "Around a halving")
        for each, title, lowest in zip(axes, titles, (0.8, 0, 0, 0, 0.8), strict=True):
            each.set(title=title, xlabel="thousand baskets", ylim=(lowest, 1.01 if lowest else None))
        axes[0].set_ylabel(name)
        for at in (0, 3, 4):
            axes[at].legend(fontsize=8)
    figure.savefig(picture, dpi=80)


def samples():
    """Bytes that the process really read from files, as the system counts them."""
    draw = np.random.default_rng(0)
    for rows in (1_000_000, 10_000_000):
        schema = pa.schema(dict.fromkeys("abcd", pa.float64()))
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(History(Path(folder), Stream(schema), 10**10, is_durable=False)) as history,
        ):
            for first in range(0, rows, 50_000):
                history.place(numbered(pa.record_batch(list(draw.random((4, 50_000))), schema=schema), first))
            history.archive()
            cells = []
            for wanted in (1000, 10_000, 100_000):
                before = psutil.Process().io_counters().read_chars
                with closing(history.extract(Past())) as stream:
                    got = sum(stream.read(wanted / rows, len))
                cells.append(f"{got:,} rows, {(psutil.Process().io_counters().read_chars - before) / 1e6:.2f} MB")
            print(f"Samples of {rows:,} rows ({history.nbytes / 1e6:.0f} MB): {'; '.join(cells)}")


def long_past(baskets=4_000_000, slide=100_000):
    source = box("generate_baskets", rows=baskets + slide)
    engine = engine_of({"all": source, "it": box("itemsets", "all", support=SUPPORT, slide=slide)}, batch_rows=10_000)
    before = []

    def halve():
        if (past := engine.nodes["it"].box.method.past).total == baskets and not before:
            before.append(past.baskets_read)
            halved = box("itemsets", "all", support=SUPPORT / 2, slide=slide)
            engine.apply(engine.revise(flow_of({"all": source, "it": halved})))

    read_back = drive(engine, halve).nodes["it"].box.method.past.baskets_read - before[0]
    print(f"Halving the support after {baskets:,} generated baskets read {read_back / baskets:.0%} of them.")


def whole(data, repeats):
    for (run, once), (name, support) in product(ONCE.items(), WHOLE):
        miner, ours, theirs = box(run, "file", support=support, **once), [], []
        for _ in range(repeats + 1):
            began = time.perf_counter()
            meter = drive(engine_of({"file": box("read_file", path=str(data / name)), "it": miner})).nodes["it"].meter
            ours.append((time.perf_counter() - began, meter.seconds))
            began, baskets = time.perf_counter(), read(data / name)
            mining, found = time.perf_counter(), len(eclat(baskets, support))
            theirs.append((time.perf_counter() - began, time.perf_counter() - mining))
            assert found == meter.rows_out
        from_file, mining = np.median(np.divide(ours, theirs)[1:], axis=0)
        seconds = statistics.median(each for each, _ in ours[1:])
        print(
            f"{run}, {name} at {support}: {found:,} sets, {seconds:.2f} s; "
            f"{from_file:.2f}× pyfim's time, {mining:.2f}× mining"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("only", nargs="*", default=["figures", "samples", "whole"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--picture", type=Path, default=Path("patterns.png"))
    options = parser.parse_args()
    if "whole" in options.only:
        whole(options.data, options.repeats)
    if "samples" in options.only:
        samples()
        long_past()
    if "figures" in options.only:
        figures(options.data, options.repeats, options.picture)


if __name__ == "__main__":
    main()
