"""How long a newcomer waits for the compiler, on the first example.

    python benchmarks/first_run.py [--look SECONDS] [--rounds N]

Each round starts with no kernels and no settings: once in a fresh clone of the last commit, which the start script
installs, and once as installed here. It needs a display.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import spread

WORKBENCH = [sys.executable, "-m", "workbench"]
BRIEFLY = ["run", "tour", "--set", "sensors.rows=20000"]
BRIEFLY += [part for name in ("load", "burst", "seconds") for part in ("--set", f"sensors.{name}=null")]


def press_run_after(look):
    """Prints the seconds from Run until every box has had rows."""
    from PySide6.QtCore import QTimer

    from workbench import examples
    from workbench.gui.app import open_window

    def press(window):
        def follow():
            boxes = controls.snapshot.boxes.values()
            if boxes and all(it.rows_in or it.rows_out for it in boxes):
                controls.updated.disconnect(follow)
                print(time.perf_counter() - began, flush=True)
                window.close_unasked()

        controls, began = window.tabs.tab.controls, time.perf_counter()
        controls.updated.connect(follow)
        controls.run_action.trigger()

    open_window(
        examples.locate(examples.FIRST),
        lambda it: QTimer.singleShot(int(1000 * look), lambda: press(it)),
        prepares=True,
    )


def in_new_home(*commands):
    """The seconds that each takes, with what it prints."""
    with tempfile.TemporaryDirectory() as home:
        folders = {f"XDG_{kind}_HOME": f"{home}/{kind}" for kind in ("CONFIG", "CACHE", "DATA")}
        environment = os.environ | folders | {"NUMBA_CACHE_DIR": f"{home}/kernels"}
        for command in commands:
            began = time.perf_counter()
            done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
            yield time.perf_counter() - began, done.stdout


def wait_in_clone(look):
    """The start script installs, and the window then opens at once, as it would without an argument."""
    with tempfile.TemporaryDirectory() as clone:
        subprocess.run(["git", "clone", "--quiet", Path(__file__).resolve().parents[1], clone], check=True)
        python = Path(clone, ".venv", "Scripts" if os.name == "nt" else "bin", "python")
        install = [sys.executable, Path(clone, "scripts", "start.py"), "--version"]
        window = [python, Path(clone, "benchmarks", "first_run.py"), "--window", "--look", str(look)]
        (installing, _), (_, printed) = in_new_home(install, window)
        return installing, float(printed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--look", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--window", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.window:
        press_run_after(options.look)
        return
    installs, waits = zip(*(wait_in_clone(options.look) for _ in range(options.rounds)), strict=True)
    print(f"In a fresh clone, seconds to install: {spread(installs)}; from Run to results: {spread(waits)}", flush=True)
    window = [sys.executable, __file__, "--window", "--look", str(options.look)]
    waits = [float(printed) for _ in range(options.rounds) for _, printed in in_new_home(window)]
    print(f"Seconds from Run to results, after a look of {options.look:g} s: {spread(waits)}", flush=True)
    prepared, first, second = (it for it, _ in in_new_home([*WORKBENCH, "prepare"], *[WORKBENCH + BRIEFLY] * 2))
    print(f"prepare takes {prepared:.0f} s. A first run then takes {first:.2f} s, and a second {second:.2f} s.")


if __name__ == "__main__":
    main()
