"""Make a picture of the real window for docs/: window, the first example with k raised half way, or series.

dropped, profile and question show a dropped file, its profile and the answer to a job.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from PySide6.QtCore import QTimer

from workbench import examples
from workbench.gui.app import open_window


def photograph(window, name):
    window.grab().save(str(Path(__file__).resolve().parents[1] / "docs" / f"{name}.png"))
    window.close()


def show_fleet(window):
    def wait():
        if tab.controls.snapshot.state.name == "DONE":
            tab.controls.updated.disconnect(wait)
            QTimer.singleShot(1500, lambda: photograph(window, "series"))

    tab = window.tabs.tab
    tab.diagram.select("faults")
    tab.results.enlarge.click()
    tab.controls.updated.connect(wait)
    tab.controls.run_action.trigger()


def show_tour(window):
    def steer():
        snapshot = tab.controls.snapshot
        if snapshot.seconds > 9:
            tab.controls.steering.number.setValue(500)
        if (
            snapshot.seconds > 17 and any(arrow.gauge[1] for arrow in tab.diagram.arrows.values())
        ) or snapshot.seconds > 19:
            tab.controls.updated.disconnect(steer)
            photograph(window, "window")

    tab = window.tabs.tab
    tab.diagram.select("groups")
    tab.controls.updated.connect(steer)
    tab.controls.run_action.trigger()


def write_rentals(path):
    """Made up, with an identifier, a marker for missing values, and a total."""
    draw, hours = np.random.default_rng(0), np.arange(24 * 120)
    daytime = np.sin((hours % 24 - 8) * np.pi / 12)
    warmth = 14 + 5 * daytime + draw.normal(0, 4, 120).repeat(24) + draw.normal(0, 1, len(hours))
    sky = draw.choice(["clear", "cloud", "rain"], len(hours), p=[0.55, 0.3, 0.15])
    demand = np.exp(daytime + warmth / 25) * np.where(sky == "rain", 0.4, 1)
    members, visitors = draw.poisson(30 * demand), draw.poisson(6 * demand)
    columns = {
        "id": hours + 1,
        "time": np.datetime64("2026-03-02T00:00:00") + 3600 * hours,
        "warmth": np.where(draw.random(len(hours)) < 0.04, -200, warmth.round(1)),
        "hour": hours % 24,
        "sky": sky,
        "wind": draw.gamma(3, 4, len(hours)).round(),
    }
    csv.write_csv(pa.table(columns | {"members": members, "visitors": visitors, "rides": members + visitors}), path)
    return path


def drop_file(window, name):
    """Yields what it waits for."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(examples.SHIPPED / "assets" / "pumps.csv", folder)
        path = Path("pumps.csv") if name == "dropped" else write_rentals(Path("rentals.csv"))
        for earlier in window.tabs.flows:
            window.tabs.close_tab(earlier)
        tab = window.tabs.new()
        window.tabs.take([path], None)
        tab.canvas.fit()
        profiles = tab.presenter.profiles
        yield lambda: profiles.found
        if name == "profile":
            tab.document.rank_wanted.emit(path.stem, "rides")
            yield lambda: profiles.found.view.target
            tab.results.enlarge.click()
        elif name == "question":
            next(it for it in tab.questions.buttons if it.text() == "Predict rides").click()
            yield lambda: tab.controls.snapshot and tab.controls.snapshot.state.is_over
        yield from [lambda: True] * 10
        tab.document.history.setClean()
        photograph(window, name)


def show_drop(window):
    def go_on():
        nonlocal is_ready
        if is_ready():
            is_ready = next(steps, bool)

    steps = drop_file(window, wanted)
    is_ready = next(steps)
    timer = QTimer(window, interval=100)
    timer.timeout.connect(go_on)
    timer.start()


wanted = next(iter(sys.argv[1:]), "window")
if wanted in ("dropped", "profile", "question"):
    sys.exit(open_window(None, show_drop))
example, show = ("fleet", show_fleet) if wanted == "series" else (examples.FIRST, show_tour)
sys.exit(open_window(examples.locate(example), show))
