import csv
import sqlite3
from contextlib import closing

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QEvent, QMimeData, QObject, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage
from PySide6.QtWidgets import QApplication

from tests.harness import box
from workbench.core.rows.columns import ARROW
from workbench.gui.canvas.picker import Picker
from workbench.gui.canvas.titles import title


class Gestures(QObject):
    """Counts the clicks, shortcuts and drops that reach the application."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def eventFilter(self, watched, event):
        is_click = event.type() == QEvent.Type.MouseButtonPress and event.spontaneous()
        if is_click or event.type() in (QEvent.Type.Shortcut, QEvent.Type.Drop):
            self.seen.append(event.type())
        return False


@pytest.fixture
def gestures(qapp):
    qapp.installEventFilter(counter := Gestures())
    yield counter.seen
    qapp.removeEventFilter(counter)


def drop(widget, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    how = (Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    QApplication.sendEvent(widget, QDragEnterEvent(QPointF(widget.rect().center()), *how))
    QApplication.sendEvent(widget, QDropEvent(QPointF(widget.rect().center()), *how))


def add_after_selection(analyst, run):
    """It must be in sight without scrolling or typing."""
    analyst.wait(lambda: analyst.tab and analyst.document.flow.boxes and analyst.document.is_checked)
    analyst.shortcut("Ctrl+B")
    choices = next(picker for picker in analyst.window.findChildren(Picker) if picker.isVisible()).list
    (item,) = choices.findItems(title(run), Qt.MatchFlag.MatchExactly)
    place = choices.visualItemRect(item).center()
    assert choices.viewport().rect().contains(place)
    analyst.qtbot.mouseClick(choices.viewport(), analyst.left, pos=place)


def shown(analyst):
    results = analyst.tab.results
    analyst.wait(lambda: results.pane and results.pane.is_settled)
    rows = results.pane.grid.rows
    return [rows.value(row, 0) for row in range(rows.length)]


def rules_of(analyst, tmp_path, text, **swim):
    (tmp_path / "in.txt").write_text(text)
    boxes = {"in": box("read_file", path="in.txt", format="baskets", delimiter=";"), "swim": box("swim", "in", **swim)}
    analyst.open(tmp_path / "flow.json", boxes | {"rules": box("rules", "swim")})
    analyst.click("rules")
    analyst.run()
    return shown(analyst)


@pytest.mark.parametrize("is_public", [True, False], ids=["groceries", "made up"])
def test_a_basket_file_becomes_a_file_of_rules_in_nine_gestures(
    is_public, request, new_analyst, gestures, pick_file, tmp_path
):
    (tmp_path / "till.csv").write_text("tea,jam\njam,tea,egg\negg,ham\nrye\nham,rye\n" * 9)
    analyst = new_analyst()
    drop(analyst.window.tabs, request.getfixturevalue("data") / "groceries.csv" if is_public else tmp_path / "till.csv")
    add_after_selection(analyst, "swim")
    add_after_selection(analyst, "rules")
    analyst.run()
    rules, button = shown(analyst), analyst.tab.results.export
    pick_file(path := tmp_path / "rules.csv")

    def choose_first():
        analyst.qtbot.mouseClick(menu, analyst.left, pos=menu.actionGeometry(menu.actions()[0]).center())

    (menu := button.menu()).aboutToShow.connect(choose_first, Qt.ConnectionType.QueuedConnection)
    analyst.qtbot.mouseClick(button, analyst.left)
    analyst.wait(lambda: str(path) in analyst.window.statusBar().currentMessage())
    gestures.append("Save, in the system's file dialog")
    assert len(gestures) == 9
    assert [row["rule"] for row in csv.DictReader(path.read_text("utf-8").splitlines())] == rules
    assert len(rules) == (30 if is_public else 16)


def test_one_basket_of_40_items_gives_1560_rules_on_screen_and_in_each_export(analyst, tmp_path, pick_file):
    names = [f"item {'long ' * 20 * (number == 39)}{number}" for number in range(40)]
    assert len(set(rules_of(analyst, tmp_path, ";".join(names), max_length=2))) == 1560
    results, grid = analyst.tab.results, analyst.tab.results.pane.grid
    assert results.pane.count.text() == "1,560 rows"
    grid.scrollToBottom()
    lines = grid.rowHeight(1559) // grid.fontMetrics().height()
    assert lines * grid.columnWidth(0) >= grid.fontMetrics().horizontalAdvance(grid.rows.value(1559, 0)) > 500
    assert grid.columnViewportPosition(3) <= grid.viewport().width(), "its confidence and lift are in sight"

    pick_file(path := tmp_path / "rules.csv")
    analyst.export(results.export, "All 1,560 rows", path)
    assert len(path.read_text("utf-8").splitlines()) == 1 + 1560
    pick_file(path := tmp_path / "rules.sqlite")
    analyst.export(results.export, "The Sets, Supports and Rules tables", path)
    with closing(sqlite3.connect(path)) as database:
        sizes = [len(database.execute(f"SELECT * FROM {name}").fetchall()) for name in ("Sets", "Supports", "Rules")]
    assert sizes == [40 + 2 * 780, 820, 1560]


def test_the_table_is_filtered_by_whole_items(analyst, tmp_path):
    assert len(rules_of(analyst, tmp_path, "tea;jam\nsteak;green tea\nsalt, fine;jam\n")) == 6
    pane = analyst.tab.results.pane
    assert pane.search.placeholderText() == "Filter by item"
    for typed, expected in {
        "TEA": {"tea → jam", "jam → tea"},
        "jam, tea": {"tea → jam", "jam → tea"},
        "tea ->": {"tea → jam"},
        f"{ARROW} green tea": {"steak → green tea"},
        "jam -> salt, fine": {"jam → salt, fine"},
        "salt": set(),
    }.items():
        pane.search.setText(typed)
        assert set(shown(analyst)) == expected, typed
    pane.search.clear()
    analyst.window.activateWindow()
    pane.search.setFocus()
    analyst.wait(pane.search.hasFocus)
    analyst.qtbot.keyClicks(pane.search, "steak, gre")
    popup = pane.completer.popup()
    analyst.wait(popup.isVisible)
    for key in (Qt.Key.Key_Down, Qt.Key.Key_Return):
        analyst.qtbot.keyClick(popup, key)
    assert pane.search.text() == "steak, green tea" and len(shown(analyst)) == 2
    pane.completer.offer(["green tea", "grey tea"])
    assert not popup.isVisible(), "the items of a later report opened it again"
    analyst.click("swim")
    analyst.wait(lambda: pane.search.placeholderText() == "Search")


def test_the_plot_names_the_rule_under_the_pointer_and_is_exported(analyst, tmp_path, pick_file):
    rules_of(analyst, tmp_path, "<i>tea;jam\n<i>tea;jam\njam\negg\n")
    results = analyst.tab.results
    analyst.choose_tab(results.tabs, "Plot")
    pane = results.pane
    pane.grab()
    assert "lift" in pane.legend.label.text() and "1.33" in pane.legend.label.text()
    analyst.point_at(pane.plot, 0.5, 2 / 3)
    assert "jam → &lt;i&gt;tea" in pane.legend.label.text()
    pick_file(path := tmp_path / "plot.png")
    analyst.export(results.export, "A picture", path)
    assert QImage(str(path)).width() > 500
