import csv
import gc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication, QDialog, QTreeWidget

from tests.harness import box, failing
from workbench.core.box.views import Table
from workbench.core.flow.flow import Arrow
from workbench.core.flow.flow_file import load_flow
from workbench.gui.results.queries import RowQuery, answer, distributions
from workbench.gui.widgets import theme

MODELS = {"g": box("generate_classes", rows=3000), "nb": box("naive_bayes", "g"), "bag": box("bagging", "g")}
MODELS |= {"one": box("evaluate", "nb"), "two": box("evaluate", "bag")}


def test_a_running_flow_shows_rates_queues_progress_and_its_bottleneck(analyst, tmp_path):
    source = box("generate_classes", rows=None, seconds=600, rate=1_000_000)
    analyst.open(tmp_path / "flow.json", {"g": source, "slow": box("bagging", "g", members=50, block=200)})
    tab = analyst.tab
    analyst.run("running")
    boxes, arrow = tab.diagram.boxes, tab.diagram.arrows[Arrow("g", "rows", "slow", "learn")]
    analyst.wait(lambda: boxes["slow"].face.is_bottleneck and arrow.gauge[1] > 0.2 and " left" in boxes["g"].face.left)
    analyst.wait(lambda: boxes["slow"].face.rate.endswith("k rows/s"))  # once its first batch is done
    assert not boxes["g"].face.is_bottleneck

    middle = tab.canvas.mapFromScene(arrow.path().pointAtPercent(0.5))
    analyst.qtbot.mouseClick(tab.canvas.viewport(), analyst.left, pos=middle)
    analyst.wait(lambda: tab.results.pane)
    assert tab.results.title.text() == "Rows from g to slow" and "class" in tab.results.pane.view.rows.schema.names
    analyst.choose_tab(tab.charts.tabs, "Operators")
    source, slow = tab.charts.operators.view.rows.to_pylist()
    assert slow["queue (rows)"] > 10_000 and source["rows/s at work"] > slow["rows/s at work"] > 0


def test_a_failed_box_is_marked_while_the_other_branch_goes_on(analyst, tmp_path):
    boxes = {"g": box("generate_blobs", rows=None, rate=1000), "bad": failing("g")}
    analyst.open(tmp_path / "flow.json", boxes | {"after": box("sample", "bad"), "good": box("sample", "g")})
    analyst.run("running")
    analyst.wait(analyst.problems)
    rows = analyst.tab.controls.snapshot.boxes["good"].rows_in
    analyst.wait(lambda: analyst.tab.controls.snapshot.boxes["good"].rows_in > rows)
    assert list(analyst.problems()) == ["bad"] and analyst.tab.diagram.boxes["after"].face.rate == "halted"
    assert analyst.tab.banner.text().startswith("A branch failed; the rest go on. bad: ")


def test_a_million_rows_are_sorted_searched_copied_and_exported(analyst, tmp_path, pick_file):
    analyst.open(tmp_path / "flow.json", {"g": box("generate_blobs", rows=1_000_000)})
    analyst.run()
    analyst.click("g")
    pane = analyst.tab.results.pane
    rows, header = pane.view.rows, pane.grid.horizontalHeader()
    assert pane.count.text() == "1,000,000 rows"
    for _ in range(2):
        analyst.qtbot.mouseClick(header.viewport(), analyst.left, pos=QPoint(20, 5))
    analyst.qtbot.keyClicks(pane.search, "BLOB3")
    analyst.wait(lambda: pane.is_settled)
    found = np.sort(rows["x1"].to_numpy()[rows["blob"].to_numpy() == "blob3"])[::-1]
    assert (pane.grid.rows.length, pane.grid.rows.value(0, 0)) == (len(found), found[0])

    analyst.qtbot.mouseClick(pane.grid.viewport(), analyst.left, pos=QPoint(20, 5))
    analyst.shortcut("Ctrl+C")
    assert QApplication.clipboard().text().startswith(f"x1\tx2\tblob\n{found[0]}\t")
    for label, name, length in (("All 1,000,000", "all.csv", 10**6), (f"The {len(found):,}", "some.csv", len(found))):
        pick_file(tmp_path / name)
        analyst.export(analyst.tab.results.export, label, tmp_path / name)
        assert (tmp_path / name).read_text().count("\n") == 1 + length

    analyst.qtbot.mouseClick(pane.as_histogram, analyst.left)
    analyst.wait(lambda: pane.is_settled)
    assert pane.histogram.isVisible() and pane.histogram.view.columns["blob"][1].tolist() == [len(found)]


def test_rows_are_freed_without_a_collection_when_a_run_is_repeated_or_its_tab_closed(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"g": box("generate_blobs", rows=300_000), "f": box("filter", "g")})
    analyst.click("f")
    gc.collect()
    gc.disable()
    try:
        held = [pa.total_allocated_bytes()]
        for _ in range(3):
            analyst.run()
            held.append(pa.total_allocated_bytes())
        analyst.shortcut("Ctrl+W")
        assert held[3] - held[0] < 1.2 * (held[1] - held[0]) > 10**6
        assert pa.total_allocated_bytes() - held[0] < 0.2 * (held[1] - held[0])
    finally:
        gc.enable()


def test_results_follow_a_box_through_changes_of_name(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", MODELS | {"g": box("generate_classes", rows=None, rate=2000)})
    analyst.run("running")
    for old, new in (("nb", "model"), ("g", "nb")):
        analyst.click(old)
        analyst.type(analyst.tab.settings.form.name, new)
    for name, column in (("model", "prediction"), ("nb", "x1")):
        analyst.click(name)
        analyst.wait(lambda: analyst.tab.results.pane)
        assert column in analyst.tab.results.pane.view.rows.schema.names and not analyst.tab.banner.text()
    analyst.wait(lambda: all(arrow.gauge for arrow in analyst.tab.diagram.arrows.values()))


def test_numbers_are_found_as_they_are_shown_and_any_date_can_be_shown(analyst):
    table = pa.table({"x": [0.1234567, 1e-7, 0.12345], "day": pa.array([0, 1, 3_000_000], pa.date32())})
    analyst.tab.results.show_views([Table("Rows", table)])
    rows = analyst.tab.results.pane.grid.rows
    assert [answer(table, RowQuery((rows.index(row, 0).data(),))).tolist() for row in (0, 1)] == [[0], [1]]
    assert rows.index(2, 1).data().startswith("10183-") and distributions("", table).columns["day"][1].sum() == 3


def test_a_growing_table_is_followed_at_its_end_and_holds_still_elsewhere(analyst):
    def show(first, stop):
        view = Table("Rows", pa.table({"n": np.arange(first, stop)}), output="rows", earlier=first)
        analyst.tab.results.show_views([view], is_running=True)
        grid = analyst.tab.results.pane.grid
        return grid, grid.rows.value(grid.rowAt(0), 0)

    show(0, 2)
    analyst.qtbot.wait(1)
    grid, top = show(0, 500)
    assert top > 450
    grid.verticalScrollBar().setValue(300)
    assert show(100, 900)[1] == 300


@given(
    st.lists(st.tuples(st.none() | st.integers(0, 30), st.none() | st.text("aB.*", max_size=3)), max_size=30),
    st.lists(st.text("Ab.*1", min_size=1, max_size=2), max_size=2),
    st.integers(-1, 1),
    st.booleans(),
)
def test_search_and_sort_agree_with_brute_force(rows, words, column, descending):
    table = pa.table([[n for n, _ in rows], [t for _, t in rows]], pa.schema({"n": pa.int64(), "t": pa.string()}))
    table = pa.concat_tables([table.slice(0, 5), table.slice(min(5, len(rows)))])
    texts = [[str(cell).lower() for cell in row if cell is not None] for row in rows]
    places = [at for at, row in enumerate(texts) if all(any(word.lower() in cell for cell in row) for word in words)]
    if column >= 0:
        known = [at for at in places if rows[at][column] is not None]
        places = sorted(known, key=lambda at: rows[at][column], reverse=descending) + sorted({*places} - {*known})
    assert answer(table, RowQuery(tuple(words), column, descending)).tolist() == places


@given(st.lists(st.none() | st.floats(), max_size=60) | st.lists(st.floats(-1e3, 1e3), min_size=30, max_size=60))
def test_a_histogram_counts_every_row_once(values):
    ((labels, counts),) = distributions("", pa.table({"x": pa.array(values, pa.float64())})).columns.values()
    assert counts.sum() == len(values) and len(labels) == len(counts) < 30


def test_every_kind_of_view_is_drawn_and_exported(analyst, tmp_path, pick_file):
    boxes = {"cut": box("discretize", "g"), "k": box("stream_kmeans", "g")}
    analyst.open(tmp_path / "flow.json", MODELS | boxes | {"bags": box("baskets", "cut"), "swim": box("swim", "bags")})
    analyst.run()
    results = analyst.tab.results
    wanted = [("one", "Over time"), ("one", "Confusion"), ("cut", "Ranges"), ("k", "Points")]
    for name, title in [*wanted, ("swim", "Commonest, as a tree")]:
        analyst.click(name)
        analyst.choose_tab(results.tabs, title)
        assert not results.pane.grab().toImage().allGray()
        pick_file(path := tmp_path / f"{title}.csv")
        analyst.export(results.export, "Its data", path)
        with path.open() as file:
            assert len(list(csv.DictReader(file))) == len(results.pane.view.table()) > 3
    root = results.pane.tree.topLevelItem(0)
    root.setExpanded(True)
    assert root.child(0).text(0).startswith("+ ")
    analyst.click("k")
    pick_file(tmp_path / "k.png")
    analyst.export(results.export, "A picture", tmp_path / "k.png")
    assert QImage(str(tmp_path / "k.png")).width() > 1000

    view = results.pane.view
    analyst.point_at(results.pane.plot, *view.points[view.points[:, 0].argmax(), :2])
    assert f"x1&nbsp;{view.points[:, 0].max():.6g}" in results.pane.legend.label.text()


def test_models_are_compared_with_each_other_and_with_the_last_run(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", MODELS)
    charts = analyst.tab.charts
    charts.unfold.click()
    analyst.run()
    analyst.choose_tab(charts.tabs, "Compare models")
    first = charts.compared.view.lines["nb"].points
    assert list(charts.compared.curves) == ["nb", "bag"] and not charts.under.isEnabled()
    analyst.set("nb", window="20")
    analyst.run()
    analyst.qtbot.mouseClick(charts.under, analyst.left)
    now = charts.compared.view.lines["nb"].points
    assert np.allclose(charts.compared.last_curves["nb"].getData()[1], 100 * first[:, 1]) and now[9, 1] < first[9, 1]
    analyst.point_at(charts.compared.plot, 1000, 50)
    read_out = charts.compared.legend.label.text().replace("&nbsp;", " ")
    assert f"nb {100 * now[9, 1]:.1f} (last run {100 * first[9, 1]:.1f})" in read_out


def test_the_results_of_a_flow_that_is_still_running_export_as_a_page(analyst, tmp_path, pick_file, monkeypatch):
    analyst.open(tmp_path / "flow.json", MODELS | {"g": box("generate_classes", rows=None, rate=5000)})
    analyst.run("running")
    analyst.wait(lambda: analyst.tab.controls.shown.rows > 1000)
    pick_file(tmp_path / "page")
    monkeypatch.setattr(QDialog, "exec", lambda dialog: QDialog.DialogCode.Accepted)
    analyst.shortcut("Ctrl+Shift+E")
    analyst.wait((tmp_path / "page.html").exists)
    assert (tmp_path / "page.html").read_text().count("Confusion") == 2 and analyst.tab.controls.is_running


def test_an_open_window_follows_the_systems_theme(analyst, tmp_path, monkeypatch):
    analyst.open(tmp_path / "flow.json", MODELS)
    analyst.tab.charts.unfold.click()
    analyst.run()
    analyst.click("nb")
    hints = QApplication.styleHints()
    for scheme, is_dark in ((Qt.ColorScheme.Dark, True), (Qt.ColorScheme.Light, False)):
        monkeypatch.setattr(type(hints), "colorScheme", lambda _, scheme=scheme: scheme)
        hints.colorSchemeChanged.emit(scheme)
        analyst.qtbot.wait(1)
        for part in (analyst.tab.canvas, analyst.tab.charts.memory, analyst.tab.results, analyst.tab.settings):
            image = part.grab().toImage().convertToFormat(QImage.Format.Format_Grayscale8)
            is_light = np.frombuffer(image.constBits(), np.uint8) > 128
            assert is_light.mean() < 0.12 if is_dark else is_light.mean() > 0.88


@pytest.mark.parametrize("colours", [theme.LIGHT, theme.DARK])
def test_text_has_the_contrast_that_wcag_asks_for(colours):
    def luminance(colour):
        parts = np.array([int(colour[at : at + 2], 16) for at in (1, 3, 5)]) / 255
        return np.where(parts > 0.04045, ((parts + 0.055) / 1.055) ** 2.4, parts / 12.92) @ (0.2126, 0.7152, 0.0722)

    pairs = [(ink, "card") for ink in ("accent", "warning")] + [("error", "error_ground")]
    for pair in [*pairs, *((ink, ground) for ink in ("text", "muted", "error") for ground in ("card", "window"))]:
        low, high = sorted(luminance(getattr(colours, name)) + 0.05 for name in pair)
        assert high / low >= 4.5, pair


def test_the_window_fits_a_small_screen_whatever_is_selected(analyst, tmp_path):
    name = "a very long name " * 20
    analyst.open(tmp_path / "flow.json", MODELS | {name: box("read_file", path=f"{'x' * 200}.csv")})
    for selected in (name, "one"):
        analyst.tab.diagram.select(selected)
        analyst.problems()
        analyst.qtbot.wait(1)
        assert analyst.window.minimumSizeHint().width() <= 1346 and analyst.window.minimumSizeHint().height() <= 700


def test_the_window_says_what_k_costs_and_buys_and_saves_its_terms(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"g": box("generate_blobs", rows=None, rate=100), "f": box("filter", "g")})
    steering = analyst.tab.controls.steering
    steering.number.setValue(1000)
    analyst.run("running")
    analyst.wait(lambda: "Forecast for k = 1000: work -" in steering.words.text())
    assert "ms later" in steering.words.text()
    steering.keeps.click()
    steering.within.setValue(1)
    steering.quotas.trigger()
    analyst.wait(lambda: steering.number.value() == analyst.tab.controls.shown.k == 0)
    analyst.shortcut("Ctrl+S")
    assert load_flow(tmp_path / "flow.json").terms[1:] == ("quotas", 1, None, False) and not steering.slider.isEnabled()


def test_an_ensembles_form_has_its_members_own_settings(analyst, tmp_path):
    bags = {"run": "bagging", "on": "rows", "using": {"learner": "knn"}}
    analyst.open(tmp_path / "flow.json", {"rows": {"run": "generate_sea"}, "bags": bags})
    assert not analyst.problems()
    analyst.click("bags")
    form = analyst.tab.settings.form
    members = form.editors["settings"]
    assert [name for name, editor in members.editors.items() if editor.isVisibleTo(form)] == ["neighbours"]
    analyst.type(members.editors["neighbours"].line, "3")
    assert analyst.document.flow.boxes["bags"].using["settings"] == {"neighbours": 3}
    learner = form.editors["learner"].combo
    learner.activated.emit(learner.findText("hoeffding_tree"))
    assert analyst.document.flow.boxes["bags"].using == {"learner": "hoeffding_tree"} and "adaptive" in members.editors


def test_a_rare_port_shows_while_its_box_is_selected_and_once_it_is_wired(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"rows": {"run": "generate_sea"}, "tree": {"run": "knn", "on": "rows"}})
    boxes = lambda: analyst.tab.diagram.boxes  # noqa: E731
    assert not boxes()["tree"].inputs["labels"].isVisible()
    analyst.click("tree")
    canvas = analyst.tab.canvas
    analyst.drag(
        canvas.viewport(), canvas.mapFromScene(boxes()["tree"].inputs["labels"].scenePos()), analyst.point_of("rows")
    )
    analyst.click("rows")
    assert boxes()["tree"].inputs["labels"].isVisible() and not boxes()["tree"].outputs["checked"].isVisible()


def test_a_decision_tree_opens_its_first_levels(analyst, tmp_path):
    rows = {"run": "generate_sea", "using": {"rows": 3000}}
    analyst.open(tmp_path / "flow.json", {"rows": rows, "tree": {"run": "decision_tree", "on": "rows"}})
    analyst.run()
    analyst.click("tree")
    analyst.wait(lambda: [it for it in analyst.window.findChildren(QTreeWidget) if it.isVisible()])
    (tree,) = [it for it in analyst.window.findChildren(QTreeWidget) if it.isVisible()]
    assert tree.topLevelItem(0).isExpanded() and "≤" in tree.topLevelItem(0).child(0).text(0)
