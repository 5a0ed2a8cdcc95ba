"""A window, and an analyst who works it with mouse and key events."""

import json
import os

import pytest


class Analyst:
    def __init__(self, qtbot, window):
        from PySide6.QtCore import Qt

        self.qtbot, self.window = qtbot, window
        self.left, self.keys = Qt.MouseButton.LeftButton, Qt.Key

    @property
    def tab(self):
        return self.window.tabs.tab

    @property
    def document(self):
        return self.tab.document

    def drag(self, widget, start, end):
        self.qtbot.mousePress(widget, self.left, pos=start)
        for point in ((start + end) / 2, end):
            self.qtbot.mouseMove(widget, point)
        self.qtbot.mouseRelease(widget, self.left, pos=end)

    def add(self, run, x, y):
        from PySide6.QtCore import QPoint

        palette = self.tab.box_list
        palette.search.setText(run)
        (item,) = palette.selectedItems()
        palette.scrollToItem(item)
        end = palette.viewport().mapFromGlobal(self.tab.canvas.viewport().mapToGlobal(QPoint(x, y)))
        self.drag(palette.viewport(), palette.visualItemRect(item).center(), end)
        palette.search.clear()

    def point_of(self, name):
        canvas = self.tab.canvas
        return canvas.mapFromScene(canvas.diagram.boxes[name].mapToScene(90, 20))

    def wire(self, source, output, target, port=None):
        canvas = self.tab.canvas
        end = (
            self.point_of(target)
            if port is None
            else canvas.mapFromScene(canvas.diagram.boxes[target].inputs[port].scenePos())
        )
        self.drag(canvas.viewport(), canvas.mapFromScene(canvas.diagram.boxes[source].outputs[output].scenePos()), end)

    def click(self, name):
        self.qtbot.mouseClick(self.tab.canvas.viewport(), self.left, pos=self.point_of(name))

    def type(self, line, text):
        line.selectAll()
        self.qtbot.keyClick(line, self.keys.Key_Delete)
        self.qtbot.keyClicks(line, text)
        self.qtbot.keyClick(line, self.keys.Key_Return)

    def set(self, name, **using):
        self.click(name)
        for parameter, text in using.items():
            self.type(self.tab.settings.form.editors[parameter].line, text)

    def press(self, action):
        controls = self.tab.controls
        self.qtbot.mouseClick(controls.widgetForAction(getattr(controls, f"{action}_action")), self.left)

    def wait(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=120_000)

    def wait_for(self, state):
        self.wait(lambda: self.tab.controls.snapshot and self.tab.controls.snapshot.state == state)

    def problems(self):
        self.wait(lambda: self.document.is_checked)
        return {name: box.face.problem for name, box in self.tab.diagram.boxes.items() if box.face.problem}

    def open(self, path, boxes):
        path.write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
        self.window.tabs.open(path)
        self.qtbot.wait(1)

    def run(self, until="done"):
        before = self.tab.controls.snapshot
        self.press("run")
        self.wait(lambda: self.tab.controls.snapshot is not before)
        self.wait_for(until)

    def shortcut(self, keys):
        """As the keyboard would, to whatever has the focus."""
        from PySide6.QtGui import QKeySequence
        from PySide6.QtWidgets import QApplication

        self.window.activateWindow()
        self.wait(self.window.isActiveWindow)
        stroke = QKeySequence(keys)[0]
        self.qtbot.keyClick(QApplication.focusWidget() or self.window, stroke.key(), stroke.keyboardModifiers())

    def export(self, button, label, path):
        button.menu().aboutToShow.emit()
        next(action for action in button.menu().actions() if action.text().startswith(label)).trigger()
        self.wait(lambda: str(path) in self.window.statusBar().currentMessage())

    def point_at(self, plot, x, y):
        from PySide6.QtCore import QPointF

        self.qtbot.mouseMove(plot.viewport(), plot.mapFromScene(plot.plotItem.vb.mapViewToScene(QPointF(x, y))))

    def choose_tab(self, bar, title):
        index = [bar.tabText(at) for at in range(bar.count())].index(title)
        bar.setCurrentIndex(index)
        self.qtbot.wait(1)


@pytest.fixture
def new_analyst(qtbot, tmp_path, monkeypatch):
    """Each call opens another window on the same machine. A message that no test expects is a failure."""
    from PySide6.QtCore import QEvent, QSettings
    from PySide6.QtWidgets import QApplication, QDialog, QMessageBox

    from workbench.gui.window.main_window import Window

    def open_window():
        windows.append(window := Window())
        window.show()
        qtbot.waitExposed(window)
        return Analyst(qtbot, window)

    windows = []
    monkeypatch.chdir(tmp_path)
    for dialog in (QMessageBox, QDialog):
        monkeypatch.setattr(dialog, "exec", lambda it: pytest.fail(f"unexpected: {getattr(it, 'text', list)()}"))
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path / "settings"))
    monkeypatch.setenv("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME", str(tmp_path / "settings"))
    yield open_window
    for window in windows:
        window.close_unasked()
        window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def analyst(new_analyst, qtbot):
    analyst = new_analyst()
    analyst.window.tabs.new()
    qtbot.wait(1)
    return analyst


@pytest.fixture
def pick_file(monkeypatch):
    """Says what the next file dialogs will answer."""
    from PySide6.QtWidgets import QFileDialog

    def pick(path):
        for dialog in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), ""))

    return pick
