import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.harness import box
from workbench.catalog import CATALOG
from workbench.gui.display import missing_libraries

if advice := missing_libraries(x11=False):
    pytest.skip(advice, allow_module_level=True)

from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QFileDialog, QLabel

from workbench.core.box.params import describe
from workbench.core.box.views import Curves, Line
from workbench.core.engine.engine import Engine
from workbench.gui.widgets import theme


def curves(*lines):
    return Curves("", "x", dict(enumerate(lines)))


def has_data(chart):
    return chart.curves and all(np.isfinite(curve.getData()[1]).sum() > 2 for curve in chart.curves.values())


def test_an_analyst_draws_a_flow_runs_it_moves_k_and_sees_all_four_charts(analyst, monkeypatch):
    tab, stepped, step = analyst.tab, set(), Engine.step
    monkeypatch.setattr(
        Engine, "step", lambda self: stepped.add((threading.current_thread().name, self.scheduler.k)) or step(self)
    )
    analyst.add("generate_classes", 110, 80)
    analyst.add("verticalize", 330, 200)
    analyst.add("naive_bayes", 560, 80)
    analyst.wire("generate_classes", "rows", "verticalize", "rows")
    analyst.wire("verticalize", "tuples", "naive_bayes")
    analyst.set("generate_classes", rows="until stopped", rate="20,000")
    analyst.qtbot.mouseClick(tab.charts.measure, analyst.left)
    assert analyst.problems() == {} and not tab.charts.measure.isVisible()

    analyst.press("run")
    analyst.wait_for("running")
    slider = tab.controls.steering.slider
    analyst.drag(slider, QPoint(6, slider.height() // 2), QPoint(slider.width() * 3 // 4, slider.height() // 2))
    k = tab.controls.steering.number.value()
    charts = (tab.charts.response, tab.charts.memory, tab.charts.precision, tab.charts.processor)
    analyst.wait(lambda: all(has_data(chart) and f"k={k}" in dict(chart.marks.keys()).values() for chart in charts))
    assert k > 100 and ("engine", k) in stepped and {thread for thread, _ in stepped} <= {"engine", "task_0"}
    assert set(tab.charts.memory.curves) - {"on disk"} == {"queues"} and "process" in analyst.window.sizes.text()
    assert list(tab.charts.precision.curves) == [("naive_bayes", "precision")]
    assert list(tab.charts.processor.curves) == ["engine"] and tab.charts.processor.curves["engine"].getData()[1].any()
    tab.charts.in_full.click()
    assert {"queues", "model state", "process"} <= set(tab.charts.memory.curves)
    assert list(tab.charts.processor.curves) == ["engine", "process"]
    assert list(tab.charts.precision.curves) == [("naive_bayes", "precision"), ("naive_bayes", "accuracy")]

    analyst.click("naive_bayes")
    analyst.wait(lambda: tab.results.tabs.count())
    model = tab.results.pane.grid.model()
    assert model.headerData(1, Qt.Orientation.Horizontal) == "prediction" and model.index(
        model.rowCount() - 1, 1
    ).data().startswith("class")

    analyst.press("pause")
    analyst.wait_for("paused")
    paused = tab.controls.snapshot
    analyst.wait(lambda: tab.controls.snapshot is not paused)
    assert (tab.controls.snapshot.rows, tab.controls.snapshot.seconds) == (paused.rows, paused.seconds)
    analyst.press("run")
    analyst.wait(lambda: tab.controls.snapshot.rows > paused.rows)
    analyst.press("stop")
    analyst.wait_for("stopped")
    assert tab.controls.run_action.isEnabled() and not tab.controls.stop_action.isEnabled()


def test_itemsets_and_clusters_show_their_results_and_get_a_curve_each(analyst, tmp_path):
    boxes = {"shop": box("generate_baskets", rows=4000), "swim": box("swim", "shop")}
    analyst.open(
        tmp_path / "flow.json", boxes | {"dots": box("generate_blobs", rows=4000), "k": box("stream_kmeans", "dots")}
    )
    tab = analyst.tab
    analyst.qtbot.mouseClick(tab.charts.measure, analyst.left)
    analyst.press("run")
    analyst.wait_for("done")
    assert set(tab.charts.precision.curves) == {("swim", "precision"), ("k", "purity")}
    tab.charts.in_full.click()
    assert set(tab.charts.precision.curves) == {
        ("swim", "precision"),
        ("swim", "recall"),
        ("k", "purity"),
        ("k", "silhouette"),
    }
    analyst.click("swim")
    assert tab.results.pane.grid.model().index(0, 0).data().startswith("item")
    analyst.click("k")
    assert len({item.opts["brush"].color().name() for item in tab.results.pane.groups if len(item.data)}) == 5


def test_a_cycle_a_wrong_port_and_a_missing_column_are_shown_on_their_boxes_and_nothing_runs(analyst, tmp_path):
    boxes = {
        "g": box("generate_classes"),
        "a": box("filter", "b"),
        "b": box("filter", "a"),
        "out": box("write_file", "g"),
    }
    boxes |= {
        "port": box("naive_bayes", {"lern": "g"}),
        "kind": box("swim", "g"),
        "column": box("bagging", "g", target="Class"),
    }
    analyst.open(tmp_path / "flow.json", boxes)
    problems = analyst.problems()
    expected = {"a": "cycle", "b": "cycle", "port": '"lern"', "kind": "takes baskets", "column": 'no column "Class"'}
    assert problems.keys() == expected.keys() and all(expected[name] in problems[name] for name in expected)
    analyst.press("run")
    analyst.wait_for("refused")
    assert analyst.tab.banner.text().startswith("Cannot run") and not list(tmp_path.glob("*out*"))
    analyst.set("column", target="class")
    assert "column" not in analyst.problems()


def test_an_arrow_that_cannot_work_is_refused_with_the_reason(analyst, tmp_path):
    analyst.open(
        tmp_path / "flow.json",
        {"g": box("generate_blobs"), "a": box("filter", "g"), "b": box("filter", "a"), "swim": box("swim")},
    )
    analyst.problems()
    before = analyst.document.flow
    analyst.wire("b", "rows", "a", "rows")
    assert "cycle" in analyst.tab.banner.text()
    analyst.wire("b", "rows", "swim")
    assert "takes baskets" in analyst.tab.banner.text() and analyst.document.flow == before


def test_a_box_that_fails_in_the_run_is_marked(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"g": box("generate_blobs"), "bad": box("filter", "g", where="blob::INT > 0")})
    analyst.press("run")
    analyst.wait_for("failed")
    assert "blob" in analyst.problems()["bad"]


def test_a_drawn_flow_is_saved_and_runs_from_another_folder(analyst, tmp_path, monkeypatch):
    here = tmp_path / "here"
    here.mkdir()
    (here / "data.csv").write_text("x,y\n1,a\n2,b\n")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(here / "data.csv"), ""))
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(here / "mine"), ""))
    analyst.add("read_file", 110, 80)
    analyst.qtbot.mouseClick(analyst.tab.settings.form.editors["path"].button, analyst.left)
    analyst.add("write_file", 400, 80)
    analyst.type(analyst.tab.settings.form.name, "copy")
    analyst.wire("read_file", "rows", "copy")
    analyst.set("copy", path="copy.jsonl")
    analyst.drag(analyst.tab.canvas.viewport(), analyst.point_of("copy"), analyst.point_of("copy") + QPoint(30, 70))
    drawn = analyst.document.flow.canvas
    assert drawn["copy"][1] == drawn["read_file"][1] + 70 and analyst.window.tabs.save(analyst.tab)

    there = here.rename(tmp_path / "there")
    saved = (there / "mine.json").read_bytes()
    analyst.window.tabs.open(there / "mine.json")
    analyst.press("run")
    analyst.wait_for("done")
    assert json.loads((there / "copy.jsonl").read_text().splitlines()[1]) == {"x": 2, "y": "b"}
    assert analyst.document.flow.canvas == drawn
    assert analyst.window.tabs.save(analyst.tab) and (there / "mine.json").read_bytes() == saved


def test_a_deleted_box_comes_back_whole_however_often_it_is_undone(analyst, tmp_path):
    analyst.open(
        tmp_path / "flow.json",
        {"a": box("generate_blobs"), "b": box("filter", "a", where="x1 > 0"), "c": box("filter", "b")},
    )
    before = analyst.document.flow
    analyst.click("b")
    analyst.qtbot.keyClick(analyst.tab.canvas, Qt.Key.Key_Delete)
    assert list(analyst.tab.diagram.boxes) == ["a", "c"] and analyst.document.flow.boxes["c"].on is None
    for _ in range(20):
        analyst.document.history.redo()
        analyst.document.history.undo()
    analyst.shortcut("Ctrl+S")
    analyst.shortcut("Ctrl+W")
    analyst.window.tabs.open(tmp_path / "flow.json")
    assert analyst.document.flow == before and len(analyst.tab.diagram.arrows_of["b"]) == 2


def test_every_box_has_a_form_with_all_its_parameters_and_looking_changes_nothing(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {name: box(name) for name in CATALOG} | {"odd": box("future", "swim", x=1)})
    for name, box_type in CATALOG.items():
        analyst.tab.diagram.select(name)
        editors = analyst.tab.settings.form.editors
        assert editors.keys() == describe(box_type.params_model).keys() and "target" not in list(editors)[1:]
    analyst.tab.diagram.select("odd")
    assert "unknown box" in analyst.problems()["odd"] and analyst.document.history.isClean()


def test_columns_are_offered_from_upstream_and_a_bad_value_is_explained_in_place(analyst, tmp_path):
    analyst.open(
        tmp_path / "flow.json",
        {"g": box("generate_blobs"), "v": box("verticalize", "g"), "nb": box("naive_bayes", "v")},
    )
    analyst.problems()
    analyst.click("nb")
    menu = analyst.tab.settings.form.editors["ignore"].menu
    menu.aboutToShow.emit()
    assert [action.text() for action in menu.actions()] == ["x1", "x2", "blob"]
    menu.actions()[1].trigger()
    analyst.set("nb", window="soon")
    assert analyst.document.flow.boxes["nb"].using == {"ignore": ["x2"], "window": "soon"}
    problem = analyst.problems()["nb"]
    assert problem in [label.text() for label in analyst.tab.settings.findChildren(QLabel) if label.isVisible()]


def test_users_text_is_never_taken_for_markup(analyst, tmp_path):
    boxes = {"g": box("generate_classes", rows=2000), "<b>x": box("naive_bayes", "g"), "<i>y": box("bagging", "g")}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.tab.charts.measure.click()
    analyst.press("run")
    analyst.wait_for("done")
    analyst.set("<b>x", target="<h1>big")
    analyst.problems()
    marked_up = [
        label.text() for label in analyst.window.findChildren(QLabel) if label.textFormat() != Qt.TextFormat.PlainText
    ]
    assert any("&lt;b&gt;x" in text for text in marked_up)
    assert not any(
        tag in text for text in (*marked_up, analyst.tab.diagram.boxes["<b>x"].toolTip()) for tag in ("<b>x", "<h1>")
    )


def test_a_curve_keeps_the_colour_that_its_legend_gives_it(analyst):
    chart, points = analyst.tab.charts.precision, np.array([[0, 0.5], [1, 0.6]])
    for colour in (0, 1):
        chart.show_view(curves(Line("a", points, colour)))
        assert chart.curves[0].opts["pen"].color().name() == theme.SERIES[colour]


def test_results_outlive_an_edit_and_a_refused_run_and_say_that_they_are_old(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"g": box("generate_classes", rows=2000), "nb": box("naive_bayes", "g")})
    analyst.press("run")
    analyst.wait_for("done")
    analyst.set("g", rows="many")
    assert "has changed" in analyst.tab.banner.text()
    analyst.press("run")
    analyst.wait_for("refused")
    analyst.click("nb")
    assert analyst.tab.results.summary.text().startswith("Before your change: learnt 2,000")
    analyst.tab.charts.unfold.click()
    assert analyst.tab.charts.memory.curves


@pytest.mark.parametrize(("count", "scrolls"), [(4, False), (30, True)])
def test_a_long_legend_grows_and_then_scrolls_instead_of_being_cut_off(analyst, count, scrolls):
    analyst.tab.charts.unfold.click()
    analyst.qtbot.wait(1)
    chart, points = analyst.tab.charts.precision, np.array([[0, 0.5], [1, 0.6]])
    chart.show_view(curves(*(Line(f"naive_bayes_{index}: precision", points, index) for index in range(count))))
    analyst.qtbot.wait(50)
    label = chart.legend.widget()
    assert label.height() >= label.heightForWidth(label.width())
    assert (chart.legend.verticalScrollBar().maximum() > 0) == scrolls


def test_a_curve_with_gaps_has_finite_axes(analyst):
    chart = analyst.tab.charts.precision
    chart.show_view(curves(Line("a", np.column_stack([np.arange(6), [np.nan, 0.5, 0.6, np.nan, 0.7, 0.8]]))))
    assert np.isfinite(chart.plot.viewRange()).all() and len(chart.curves[0].getPath().toSubpathPolygons()) == 2


CLOSE_IN_MID_RUN = """
import sys
from PySide6.QtCore import QTimer
from workbench.cli.main import main
from workbench.gui.window.main_window import Window

def show_and_run(window, show=Window.show):
    tab = window.tabs.tab

    def close_when_busy():
        snapshot = tab.controls.snapshot
        if snapshot and snapshot.state == sys.argv[1] and (snapshot.scores or sys.argv[1] == "preparing"):
            print("closing")
            QTimer.singleShot(0, window.close)
    show(window)
    tab.controls.updated.connect(close_when_busy)
    tab.controls.run_action.trigger()
    tab.diagram.select("ensemble")

Window.show = show_and_run
sys.exit(main(["bursts"]))
"""


@pytest.mark.parametrize("state", ["preparing", "running"])
@pytest.mark.slow
def test_closing_the_window_in_mid_run_exits_with_status_zero(state, tmp_path):
    environment = os.environ | {"XDG_CONFIG_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", CLOSE_IN_MID_RUN, state], env=environment, capture_output=True, text=True, timeout=180
    )
    assert (done.returncode, "closing" in done.stdout, "Traceback" in done.stderr) == (0, True, False), done.stderr
