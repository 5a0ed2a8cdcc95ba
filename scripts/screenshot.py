"""Make a picture of the real window for docs/: window, the first example with k raised half way, or series.

dropped, profile and question show a dropped file, its profile and the answer to a job. mistakes and network show
the rows behind a confusion matrix, and rules. charts shows a chart of a dropped file, and results some pinned views.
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
from workbench.gui.editing.drawing import ArrowEnd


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


def write_loans(path):
    """Made up: debts, arrears and a short time in a job make a loan likelier to be late."""
    draw, rows = np.random.default_rng(0), 6000
    income, debt = draw.lognormal(10.6, 0.4, rows).round(-2), draw.gamma(2, 7000, rows).round(-2)
    years, arrears = draw.poisson(draw.gamma(2, 3, rows)), draw.poisson(0.4, rows)
    home = draw.choice(["owns", "rents"], rows)
    risk = 4 * debt / income + 0.9 * arrears - 0.15 * years + 0.6 * (home == "rents") + draw.normal(0, 0.5, rows)
    columns = {"loan": [f"L{10_000 + at}" for at in range(rows)], "income": income, "debt": debt, "years in job": years}
    csv.write_csv(
        pa.table(columns | {"arrears": arrears, "home": home, "outcome": np.where(risk > 2, "late", "paid")}), path
    )
    return path


def write_sales(path):
    """Made up: each customer comes for one thing, and may take what goes with it."""
    goes_with = dict.fromkeys(
        ("croissant", "brownie", "muffin", "toast", "bagel", "cinnamon bun", "flapjack"), "coffee"
    )
    goes_with |= dict.fromkeys(("scone", "shortbread", "lemon cake", "crumpet", "teacake", "fruit loaf"), "tea")
    goes_with |= {"soup": "roll", "salad": "juice", "jam": "scone", "postcard": "stamp"}
    draw, lines = np.random.default_rng(0), []
    chances = dict(zip(goes_with, draw.uniform(0.55, 0.95, len(goes_with)), strict=True))
    for receipt, item in enumerate(draw.choice(list(goes_with), 4000).tolist()):
        lines.append({"Transaction": receipt, "Item": item})
        if draw.random() < chances[item]:
            lines.append({"Transaction": receipt, "Item": goes_with[item]})
    csv.write_csv(pa.Table.from_pylist(lines), path)
    return path


MADE_UP = {"mistakes": ("loans", write_loans), "network": ("sales", write_sales)}
JOBS = {"question": "Predict rides", "mistakes": "Predict outcome", "network": "What goes together"}
JOBS |= {"results": "Forecast temperature"}


def open_mistake(matrix):
    matrix.table.clicked.emit(matrix.table.model().index(1, 0))
    yield lambda: matrix.behind.is_settled
    rows = matrix.behind.table
    rows.grid.selectRow(1)
    rows.grid.clicked.emit(rows.grid.rows.index(1, 0))
    yield lambda: rows.why.is_settled


def pin_forecast(tab):
    tabs = tab.results.tabs
    for title in ("Forecast", "Ahead", "Over time"):
        tabs.setCurrentIndex([tabs.tabText(at) for at in range(tabs.count())].index(title))
        tab.results.pin.click()
    tab.show_or_leave(tab.board)
    titles = ("Tomorrow's temperatures", "Hour by hour", "The last three weeks")
    for tile, title in zip(tab.board.tiles, titles, strict=True):
        tile.heading.setPlainText(title)
    tab.board.tiles[0].note.setPlainText("Nine readings in ten should fall within the band.")


def drop_file(window, name):
    """Yields what it waits for."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(examples.SHIPPED / "assets" / "pumps.csv", folder)
        stem, write = MADE_UP.get(name, ("rentals", write_rentals))
        path = Path("pumps.csv") if name in ("dropped", "charts", "results") else write(Path(f"{stem}.csv"))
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
        elif name in JOBS:
            next(it for it in tab.questions.buttons if it.text() == JOBS[name]).click()
            yield lambda: tab.controls.snapshot and tab.controls.snapshot.state.is_over and tab.results.pane
        if name == "mistakes":
            yield from open_mistake(tab.results.pane)
        elif name == "network":
            tabs = tab.results.tabs
            tabs.setCurrentIndex([tabs.tabText(at) for at in range(tabs.count())].index("Network"))
            tab.results.enlarge.click()
        elif name == "charts":
            tab.edit_menu.add_box("chart", None, ArrowEnd(path.stem, "rows", True))
            yield lambda: tab.document.is_checked
            tab.controls.run_action.trigger()
            yield lambda: tab.controls.snapshot and tab.controls.snapshot.state.is_over
        elif name == "results":
            pin_forecast(tab)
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
if wanted in ("dropped", "profile", "charts", *JOBS):
    sys.exit(open_window(None, show_drop))
example, show = ("fleet", show_fleet) if wanted == "series" else (examples.FIRST, show_tour)
sys.exit(open_window(examples.locate(example), show))
