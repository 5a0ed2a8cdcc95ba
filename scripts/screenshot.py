"""Make a picture of the real window for docs/: window, the first example with k raised half way, or series."""

import sys
from pathlib import Path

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


example, show = ("fleet", show_fleet) if sys.argv[1:] == ["series"] else (examples.FIRST, show_tour)
sys.exit(open_window(examples.locate(example), show))
