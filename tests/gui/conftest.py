"""A window, and an analyst who works it with mouse and key events."""

import json

import pytest


class Analyst:
    def __init__(self, qtbot, window):
        from PySide6.QtCore import Qt

        self.qtbot, self.window, self.document = qtbot, window, window.document
        self.left, self.keys = Qt.MouseButton.LeftButton, Qt.Key

    def drag(self, widget, start, end):
        self.qtbot.mousePress(widget, self.left, pos=start)
        for point in ((start + end) / 2, end):
            self.qtbot.mouseMove(widget, point)
        self.qtbot.mouseRelease(widget, self.left, pos=end)

    def add(self, run, x, y):
        from PySide6.QtCore import QPoint, Qt

        palette = self.window.box_list
        (item,) = palette.findItems(run, Qt.MatchFlag.MatchExactly)
        end = palette.viewport().mapFromGlobal(self.window.canvas.viewport().mapToGlobal(QPoint(x, y)))
        self.drag(palette.viewport(), palette.visualItemRect(item).center(), end)

    def point_of(self, name):
        canvas = self.window.canvas
        return canvas.mapFromScene(canvas.boxes[name].mapToScene(90, 20))

    def wire(self, source, output, target, port=None):
        canvas = self.window.canvas
        end = (
            self.point_of(target) if port is None else canvas.mapFromScene(canvas.boxes[target].inputs[port].scenePos())
        )
        self.drag(canvas.viewport(), canvas.mapFromScene(canvas.boxes[source].outputs[output].scenePos()), end)

    def click(self, name):
        self.qtbot.mouseClick(self.window.canvas.viewport(), self.left, pos=self.point_of(name))

    def type(self, line, text):
        line.selectAll()
        self.qtbot.keyClick(line, self.keys.Key_Delete)
        self.qtbot.keyClicks(line, text)
        self.qtbot.keyClick(line, self.keys.Key_Return)

    def set(self, name, **using):
        self.click(name)
        for parameter, text in using.items():
            self.type(self.window.settings.form.editors[parameter].line, text)

    def press(self, action):
        controls = self.window.controls
        self.qtbot.mouseClick(controls.widgetForAction(getattr(controls, f"{action}_action")), self.left)

    def wait(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=120_000)

    def wait_for(self, state):
        self.wait(lambda: self.window.controls.snapshot and self.window.controls.snapshot.state == state)

    def problems(self):
        self.wait(lambda: self.document.is_checked)
        return {name: box.problem for name, box in self.window.canvas.boxes.items() if box.problem}

    def open(self, path, boxes):
        path.write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
        self.window.flow_menu.open(path)


@pytest.fixture
def analyst(qtbot, tmp_path, monkeypatch):
    from PySide6.QtCore import QEvent, QSettings
    from PySide6.QtWidgets import QApplication

    from workbench.gui.window import Window

    monkeypatch.chdir(tmp_path)
    QApplication.setOrganizationName("tests")
    QSettings.setDefaultFormat(QSettings.Format.IniFormat)
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path / "settings"))
    window = Window()
    window.show()
    qtbot.waitExposed(window)
    yield Analyst(qtbot, window)
    window.document.history.setClean()
    window.close()
    window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
