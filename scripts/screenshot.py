"""Make docs/window.png from the real window: the bursts example, with k raised half way through."""

from pathlib import Path

from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication

from workbench import examples
from workbench.gui.window import Window


def steer():
    snapshot = window.controls.snapshot
    if snapshot.seconds > 8:
        window.controls.number.setValue(200)
    if snapshot.seconds > 15 or snapshot.state.is_over:
        window.grab().save(str(Path(__file__).resolve().parents[1] / "docs" / "window.png"))
        window.controls.updated.disconnect(steer)
        window.close()


app = QApplication([])
app.setStyle("Fusion")
window = Window()
window.document.open(examples.locate(examples.FIRST))
window.show()
window.canvas.select("ensemble")
window.controls.updated.connect(steer)
window.closed.connect(app.quit)
window.controls.run_action.trigger()
app.exec()
window.deleteLater()
app.sendPostedEvents(None, QEvent.Type.DeferredDelete)
