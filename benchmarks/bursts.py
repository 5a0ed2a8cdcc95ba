"""What k buys on flows/bursts.json, as ratios to k = 0 in the same run.

python benchmarks/bursts.py [--repeats N] [K ...]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from peers import spread


def measure(k: int) -> tuple[float, float]:
    """Peak queue bytes and mean response time in milliseconds."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        command = [sys.executable, "-m", "workbench", "run", "bursts", "--k", str(k), "--report", str(path)]
        subprocess.run(command, check=True, capture_output=True)
        report = json.loads(path.read_text())
    return report["peak_queue_bytes"], report["response_ms"]["mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("k", type=int, nargs="*", default=[10, 500])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    rounds = [{k: measure(k) for k in (0, *options.k)} for _ in range(options.repeats)]
    print(
        "| k | Peak queues | Ratio to k = 0: median (range) | Mean response | Ratio to k = 0 |\n|---|---|---|---|---|"
    )
    for k in (0, *options.k):
        peak, response = (statistics.median(each[k][figure] for each in rounds) for figure in (0, 1))
        peaks, responses = (spread([each[k][figure] / each[0][figure] for each in rounds]) for figure in (0, 1))
        print(f"| {k} | {peak / 1e6:.1f} MB | {peaks} | {response:.0f} ms | {responses} |")


if __name__ == "__main__":
    main()
