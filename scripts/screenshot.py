"""Make docs/window.png from the real window: the bursts example, with k raised half way through."""

import sys
from pathlib import Path

from workbench import examples
from workbench.gui.app import open_window


def run_and_photograph(window):
    def steer():
        snapshot = window.controls.snapshot
        if snapshot.seconds > 8:
            window.controls.number.setValue(200)
        if snapshot.seconds > 15 or snapshot.state.is_over:
            window.grab().save(str(Path(__file__).resolve().parents[1] / "docs" / "window.png"))
            window.controls.updated.disconnect(steer)
            window.close()

    window.canvas.select("ensemble")
    window.controls.updated.connect(steer)
    window.controls.run_action.trigger()


sys.exit(open_window(examples.locate(examples.FIRST), run_and_photograph))
