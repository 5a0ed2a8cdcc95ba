"""Two Dask workers against one, and the disk-aware paper's Figures 10 to 12 on four.

python benchmarks/workers.py [speed] [figures] [--repeats N] [--picture docs/workers.png]
"""

import argparse
import os
import statistics
from pathlib import Path

import numpy as np
from driving import box, costly, flow_of
from figures import four_streams, generated, with_joins
from matplotlib.figure import Figure
from peers import spread

from workbench.catalog import CATALOG
from workbench.core.box.views import COLOURS
from workbench.distributed import new_run
from workbench.distributed.cluster import connected

KS = (0, 5, 15, 500)
HEAVY = {
    "Four k-NN models on one stream": {
        "rows": box("generate_classes", rows=90_000),
        **{f"knn {k}": box("knn", "rows", window=4000 + k) for k in range(4)},
    },
    "A chain of four costly filters": {
        "f0": box("generate_classes", rows=300_000),
        **{f"f{at + 1}": box("filter", f"f{at}", where=f"{costly(f'(x1 + {at})', 30)} < 98") for at in range(4)},
    },
    "One forest of 20 trees": {
        "rows": box("generate_classes", rows=600_000),
        "forest": box("adaptive_forest", "rows", members=20),
    },
}


def run(boxes, client, k=0, **options):
    last = new_run(flow_of(boxes, k=k), CATALOG, client.scheduler.address, **options).execute()
    assert not last.problems, last.problems
    return last


def speed(repeats):
    print("| Flow | Seconds on one worker | Two workers over one: median (range) |\n|---|---|---|")
    with connected("local:1") as one, connected("local:2") as two:
        for title, boxes in HEAVY.items():
            source = next(iter(boxes))
            for client in (one, two):
                run(boxes | {source: box("generate_classes", rows=30_000)}, client, batch_rows=4096)
            pairs = [[run(boxes, it, batch_rows=4096).seconds for it in (one, two)] for _ in range(repeats)]
            ratios, alone = [one / two for one, two in pairs], statistics.median(one for one, _ in pairs)
            print(f"| {title} | {alone:.1f} | {spread(ratios, unit='×')} |", flush=True)


def medians():
    """Three streams burst, and each is thinned and reduced where it arrives."""
    boxes = {"medians": box("union", [f"{name} leaf" for name in "abcd"], order="arrival")}
    for name, rate in zip("abcd", (50_000, 40_000, 30_000, 12_000), strict=True):
        boxes[name] = box("generate_blobs", rows=100_000, rate=2 * rate, dimensions=30, seed=rate)
        boxes[f"{name} kept"] = box("sample", name, fraction=0.3)
        boxes[f"{name} leaf"] = box("k_median_leaf", f"{name} kept", clusters=20, slide=300)
    return boxes | {"root": box("k_median", "medians", clusters=20)}


def pinned(boxes):
    pins = {name: boxes[name]["using"] | {"worker": str(at)} for at, name in enumerate("abcd", 1)}
    return boxes | {name: boxes[name] | {"using": using} for name, using in pins.items()}


def figures(repeats, picture):
    shapes = {
        "10: 16 filters": four_streams(generated),
        "11: and 4 joins": with_joins(generated),
        "12: k-median": medians(),
    }
    figure = Figure(figsize=(12, 4), layout="constrained")
    print(f"| Figure | Peak queues at k = {', '.join(map(str, KS))} | Mean response |\n|---|---|---|")
    with connected("local:4") as client:
        for (response, queues), (title, boxes) in zip(figure.subplots(2, 3).T, shapes.items(), strict=True):
            run(pinned(boxes), client, batch_rows=1000)
            rounds = [[run(pinned(boxes), client, k, batch_rows=1000) for k in KS] for _ in range(repeats)]
            for colour, k, last in zip(COLOURS, KS, rounds[-1], strict=False):
                response.plot(*last.response["latest"].T, color=colour, label=f"k = {k}", linewidth=1.2)
                queues.plot(*(last.memory["queues"] * [1, 1e-6]).T, color=colour, linewidth=1.2)
            response.set(title=f"Figure {title}", ylabel="Response time (s)", ylim=(0, None))
            queues.set(xlabel="seconds", ylabel="Queues (MB)", ylim=(0, None))
            peaks = np.median([[it.peak_queue_bytes / 1e6 for it in runs] for runs in rounds], axis=0)
            means = np.median([[it.response_ms["mean"] / 1000 for it in runs] for runs in rounds], axis=0)
            cells = (
                ", ".join(f"{each:.1f}" for each in peaks) + " MB",
                ", ".join(f"{each:.2f}" for each in means) + " s",
            )
            print(f"| {title} | {' | '.join(cells)} |", flush=True)
    figure.axes[0].legend(fontsize=8)
    figure.savefig(picture, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=["speed", "figures"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--picture", type=Path, default=Path("workers.png"))
    options = parser.parse_args()
    print(f"Cores: {os.cpu_count()}\n")
    if "speed" in options.only:
        speed(options.repeats)
    if "figures" in options.only:
        figures(options.repeats, options.picture)


if __name__ == "__main__":
    main()
