"""Make docs/window.png from the real window: the first example, with k raised half way through."""

import sys
from pathlib import Path

from workbench import examples
from workbench.gui.app import open_window


def run_and_photograph(window):
    def steer():
        snapshot = tab.controls.snapshot
        if snapshot.seconds > 9:
            tab.controls.steering.number.setValue(500)
        if (
            snapshot.seconds > 17 and any(arrow.gauge[1] for arrow in tab.diagram.arrows.values())
        ) or snapshot.seconds > 19:
            window.grab().save(str(Path(__file__).resolve().parents[1] / "docs" / "window.png"))
            tab.controls.updated.disconnect(steer)
            window.close()

    tab = window.tabs.tab
    tab.diagram.select("groups")
    tab.controls.updated.connect(steer)
    tab.controls.run_action.trigger()


sys.exit(open_window(examples.locate(examples.FIRST), run_and_photograph))
