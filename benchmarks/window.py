"""How the window answers: with the engine at full load, with 200 boxes, and with a million rows.

    python benchmarks/window.py [load] [drag] [table] [stop]

Needs a display. With `--rates ROUNDS SECONDS`, for run.py, it gives the shares of their rates that flows keep in it.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from driving import box, flow_of
from PySide6.QtCore import QEventLoop, QPoint, QSettings, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

import workbench.cli  # noqa: F401 (it sets the process up as the command does)
from workbench.catalog import CATALOG
from workbench.core.run.run import Run
from workbench.gui.app import open_window
from workbench.gui.editing.document import FlowDocument

TICK_MS, SECONDS, ROUNDS = 5, 6, 3


def endless(run):
    return box(run, rows=None)


LOADS = {
    "Two classifiers": (
        {"rows": endless("generate_classes"), "bayes": box("naive_bayes", "rows"), "bags": box("bagging", "rows")}
        | {"one": box("evaluate", "bayes"), "two": box("evaluate", "bags")},
        "bayes",
    ),
    "Itemsets": (
        {"rows": endless("generate_baskets"), "swim": box("swim", "rows"), "s": box("evaluate", "swim")},
        "swim",
    ),
    "Clusters": (
        {"rows": endless("generate_blobs"), "k": box("stream_kmeans", "rows"), "s": box("evaluate", "k")},
        "k",
    ),
}


def spin(seconds):
    loop = QEventLoop()
    QTimer.singleShot(int(1000 * seconds), loop.quit)
    loop.exec()


def until(condition):
    while not condition():
        spin(0.005)


def close(window, tab):
    tab.controls.stop_action.trigger()
    until(lambda: not tab.controls.is_running)
    window.tabs.close_tab(tab)


def report(what, seconds, more=""):
    median, p99, worst = 1000 * np.quantile(seconds, [0.5, 0.99, 1])
    print(f"| {what} | {median:.1f} | {p99:.0f} | {worst:.0f} | {more} |", flush=True)


def lateness():
    """For each moment at which a tick was due, how long the event loop took to come round."""
    ticks, timer = [], QTimer(interval=TICK_MS, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    spin(SECONDS)
    timer.stop()
    due = np.arange(ticks[0], ticks[-1], TICK_MS / 1000)
    return np.array(ticks)[np.searchsorted(ticks, due)] - due


def rate_over(seconds, wait, snapshot, name):
    """Of a box's output, which for itemsets comes in finer steps than its input."""
    until(lambda: snapshot().seconds > 0.5)
    before, _, after = snapshot(), wait(seconds), snapshot()
    return (after.boxes[name].rows_out - before.boxes[name].rows_out) / (after.seconds - before.seconds)


def running(window, boxes, shown):
    tab = window.tabs.add(FlowDocument(flow_of(boxes)))
    tab.diagram.select(shown)
    tab.controls.run_action.trigger()
    return tab


def rates(window, rounds, seconds):
    """Each round runs the flow in its tab, and then in the same process with nothing drawn, kept or forecast."""
    ratios = {name: [] for name in LOADS}
    for name, (boxes, shown) in LOADS.items():
        for _ in range(rounds):
            tab = running(window, boxes, shown)
            rate = rate_over(seconds, spin, partial(getattr, tab.controls, "shown"), shown)
            close(window, tab)
            (run := Run(flow_of(boxes), CATALOG)).start()
            ratios[name].append(rate / rate_over(seconds, time.sleep, partial(getattr, run, "snapshot"), shown))
            run.stop()
            run.join()
    print(json.dumps(ratios))


def load(window):
    report("Lateness, idle", lateness())
    for name, (boxes, shown) in LOADS.items():
        late = []
        for _ in range(ROUNDS):
            tab = running(window, boxes, shown)
            until(lambda tab=tab: tab.controls.shown.seconds > 1)
            late.append(lateness())
            close(window, tab)
        report(f"Lateness: {name.lower()}", np.concatenate(late))


def frames(step, count=200):
    """Each is an action, and all the painting that it leads to."""
    seconds = []
    for number in range(count):
        began = time.perf_counter()
        step(number)
        for _ in range(2):
            QApplication.processEvents()
        seconds.append(time.perf_counter() - began)
        spin(0.008)
    return seconds


def drag(window):
    boxes = {
        f"b{n}": box("sample", f"b{n - 1}", fraction=1) if n % 10 else endless("generate_blobs") for n in range(200)
    }
    places = {f"b{n}": [240 * (n % 20), 140 * (n // 20)] for n in range(200)}
    tab = window.tabs.add(FlowDocument(flow_of(boxes, canvas=places)))
    until(lambda: tab.document.is_checked)
    view, left = tab.canvas.viewport(), Qt.MouseButton.LeftButton

    def dragged(what, names):
        tab.diagram.select(*names)
        grip = tab.canvas.mapFromScene(tab.diagram.boxes["b105"].sceneBoundingRect().center())
        QTest.mousePress(view, left, pos=grip)
        report(what, frames(lambda n: QTest.mouseMove(view, grip + QPoint(n % 40, n % 20))))
        QTest.mouseRelease(view, left, pos=grip + QPoint(39, 19))
        assert tab.document.flow.canvas["b105"] != tuple(places["b105"])
        tab.document.history.undo()

    dragged("Dragging one of 200 boxes", ["b105"])
    dragged("Dragging all 200", boxes)
    tab.controls.run_action.trigger()
    until(lambda: tab.controls.shown.seconds > 1)
    dragged("Dragging one, while all run", ["b105"])
    close(window, tab)


def table(window):
    tab = window.tabs.add(FlowDocument(flow_of({"rows": box("generate_classes", rows=1_000_000)})))
    tab.diagram.select("rows")
    tab.controls.run_action.trigger()
    until(lambda: not tab.controls.is_running)
    tab.results.enlarge.toggle()
    pane, took = tab.results.pane, []
    for ask in (partial(pane.grid.sortByColumn, 0, Qt.SortOrder.AscendingOrder), partial(pane.search.setText, "class")):
        began = time.perf_counter()
        ask()
        until(lambda: pane.is_settled)
        took.append(time.perf_counter() - began)
    pane.grid.selectAll()
    seconds = frames(lambda n: pane.grid.verticalScrollBar().setValue(n * 4999))
    report("Scrolling a million rows", seconds, "sorted in {:.2f} s, searched and sorted in {:.2f} s".format(*took))
    window.tabs.close_tab(tab)


def stop(window):
    """From Stop until the run is over and shown so, part of the way through a large file."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "large.csv")).write_text("x,y,class\n" + "1.5,2,a\n3,4.5,b\n" * 2_500_000)
        tab = window.tabs.add(
            FlowDocument(flow_of({"file": box("read_file", path=str(path)), "m": box("bagging", "file")}))
        )
        seconds = []
        for _ in range(10):
            tab.controls.run_action.trigger()
            until(lambda: tab.controls.snapshot.rows > 100_000 and not tab.controls.snapshot.state.is_over)
            began = time.perf_counter()
            tab.controls.stop_action.trigger()
            until(lambda: not tab.controls.is_running)
            seconds.append(time.perf_counter() - began)
        window.tabs.close_tab(tab)
    report("Stopping on five million rows", seconds)


def measure(window):
    try:
        spin(2)
        if sys.argv[1:2] == ["--rates"]:
            rates(window, int(sys.argv[2]), float(sys.argv[3]))
            return
        print("| Milliseconds | Median | p99 | Worst | |\n|---|---|---|---|---|")
        for part in (load, drag, table, stop):
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(window)
    finally:
        window.close_unasked()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as settings:
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, settings)
        sys.exit(open_window(None, lambda window: QTimer.singleShot(0, partial(measure, window))))
