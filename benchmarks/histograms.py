"""The speed, memory and true error of histogram and count_ones, on values whose level keeps moving.

python benchmarks/histograms.py [--rows N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from driving import box, drive, engine_of

from workbench.core.base.figures import size

SHARES = (0.25, 0.5, 0.75)
CHECKED = 40


def measured(path, it, port):
    engine, batches = engine_of({"rows": box("read_file", path=str(path)), "it": it}), []
    engine.listeners.append(lambda node, own, batch: (node.name, own) == ("it", port) and batches.append(batch.rows))
    node = drive(engine).nodes["it"]
    cost = f"{node.meter.rows_in / node.meter.seconds / 1e6:.1f} | {size(node.box.state_bytes())}"
    return pa.Table.from_batches(batches).to_pylist(), cost


def rank_error(reports, values):
    """The greatest, over evenly spaced reports."""
    return max(
        abs((values[report["window_start"] - 1 : report["window_end"]] <= report[f"p{100 * share:g}"]).mean() - share)
        for report in reports[:: max(1, len(reports) // CHECKED)]
        for share in SHARES
    )


def count_error(reports, ones):
    sums = np.append(0, np.cumsum(ones))
    return max(abs(each["count"] / (sums[each["window_end"]] - sums[each["window_start"] - 1]) - 1) for each in reports)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    rows = parser.parse_args().rows
    values = np.random.default_rng(0).normal(size=rows) + np.sin(np.arange(rows) / 50_000)
    print("| Box | Window | Million rows a second | Memory | Worst error |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table({"x": values, "flag": values > 0}), path := Path(folder, "values.parquet"))
        for method in ("equal_width", "equal_frequency"):
            for window in (10_000, 1_000_000, None):
                it = box("histogram", "rows", column="x", method=method, window=window, slide=1000)
                reports, cost = measured(path, it, "estimates")
                print(
                    f"| {method} | {f'{window:,}' if window else 'all'} | {cost} | {rank_error(reports, values):.2%} |"
                )
        for window in (10_000, 1_000_000):
            reports, cost = measured(path, box("count_ones", "rows", column="flag", window=window), "counts")
            print(f"| count_ones | {window:,} | {cost} | {count_error(reports, values > 0):.2%} |")


if __name__ == "__main__":
    main()
