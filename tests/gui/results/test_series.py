from PySide6.QtCore import QPointF

from tests.gui.results.test_rules import add_after_selection, drop, gestures  # noqa: F401
from workbench import examples
from workbench.sharing.drawings import draw


def test_a_dropped_fleet_shows_its_faulty_machines_in_four_gestures(new_analyst, gestures):  # noqa: F811
    analyst = new_analyst()
    drop(analyst.window.tabs, examples.SHIPPED / "assets" / "pumps.csv")
    add_after_selection(analyst, "incidents")
    analyst.run()
    results = analyst.tab.results
    analyst.wait(lambda: results.pane and results.pane.grid.rows.length == 12)
    keys, rows = results.pane, results.pane.grid.rows
    assert len(gestures) == 4
    assert {rows.value(row, 0) for row in range(12) if rows.value(row, 1)} == {"P03", "P05", "P07", "P10"}
    assert [rows.value(row, 1) for row in range(5)] == [1, 1, 1, 1, 0]

    frozen = [rows.value(row, 0) for row in range(12)].index("P05")
    analyst.qtbot.mouseClick(
        keys.grid.viewport(), analyst.left, pos=keys.grid.visualRect(rows.index(frozen, 0)).center()
    )
    series = keys.pane
    ((x, y, words),) = series.view.marks
    assert series.view.spell(x).startswith("2026-03-20")
    analyst.wait(lambda: series.view.points[0, 0] - 3e5 < series.plot.viewRange()[0][0] < x)
    series.plot.pointer = QPointF(x, y)
    series.plot.pointed.emit()
    assert words.replace(" ", "&nbsp;") in series.legend.label.text()
    assert b"incident" in draw(series.view, "svg")
