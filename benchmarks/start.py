"""How long a window takes to open, and its memory when idle, beside Orange's.

    python benchmarks/start.py [--orange PYTHON] [--rounds N]

PYTHON is that of an environment with Orange3. Needs an X display and xdotool. Every program gets settings of its own,
and one start that is not counted, to fill its caches.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

ORANGE = """
import sys
import Orange.canvas.__main__ as orange

orange.check_for_updates = orange.pull_notifications = orange.send_usage_statistics = lambda: None
sys.argv = ["orange", "--no-welcome", "--no-splash"]
orange.main(sys.argv)
"""
IDLE_SECONDS = 4


def start(command, title, home):
    """The seconds until its window is on screen, and its MiB a little later."""
    folders = {f"XDG_{kind}_HOME": f"{home}/{kind}" for kind in ("CONFIG", "CACHE", "DATA")}
    began = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | folders, cwd=home, stderr=subprocess.DEVNULL) as process:
        try:
            search = ["xdotool", "search", "--all", "--onlyvisible", "--pid", str(process.pid), "--name", title]
            while subprocess.run(search, capture_output=True).returncode:
                if process.poll() is not None:
                    sys.exit(f"{title} ended before it showed a window")
                time.sleep(0.03)
            seconds = time.perf_counter() - began
            time.sleep(IDLE_SECONDS)
            return seconds, psutil.Process(process.pid).memory_info().rss / 2**20
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orange", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    ours = [sys.executable, "-m", "workbench"]
    programs = {"The start screen": (ours, "Workbench"), "A flow": ([*ours, "drift"], "Workbench")}
    programs |= {"Orange": ([options.orange, "-c", ORANGE], "Untitled")} if options.orange else {}
    with tempfile.TemporaryDirectory() as home:
        rounds = [{name: start(*how, home) for name, how in programs.items()} for _ in range(1 + options.rounds)][1:]
    print("| Window | Seconds: median (range) | MiB | Ratios to Orange |\n|---|---|---|---|")
    for name in programs:
        seconds, memory = zip(*(each[name] for each in rounds), strict=True)
        ratios = [
            statistics.median(each[name][n] / each["Orange"][n] for each in rounds) for n in (0, 1) if options.orange
        ]
        print(
            f"| {name} | {statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f}) "
            f"| {statistics.median(memory):.0f} | {'; '.join(f'{ratio:.2f}' for ratio in ratios)} |"
        )


if __name__ == "__main__":
    main()
