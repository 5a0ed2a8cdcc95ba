import json
import random
import xml.etree.ElementTree as xml
from itertools import combinations

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage
from PySide6.QtWidgets import QApplication, QFileDialog

from tests.harness import box
from workbench.catalog import CATALOG
from workbench.core.flow.flow_file import load_flow, to_text
from workbench.gui.canvas.picker import Picker
from workbench.gui.canvas.titles import title
from workbench.gui.forms.editors import LineEditor
from workbench.gui.results.scatter import ScatterPane

CHAIN = {"a": box("generate_blobs", rows=50), "b": box("filter", "a", where="true"), "c": box("stream_kmeans", "b")}


def arrows(analyst):
    return sorted((arrow.source, arrow.target) for arrow in analyst.document.flow.arrows(CATALOG))


def overlaps(analyst):
    return any(one.collidesWithItem(other) for one, other in combinations(analyst.tab.diagram.boxes.values(), 2))


def drop_file(analyst, path):
    data, view = QMimeData(), analyst.tab.canvas.viewport()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    how = (Qt.DropAction.CopyAction, data, analyst.left, Qt.KeyboardModifier.NoModifier)
    QApplication.sendEvent(view, QDragEnterEvent(QPointF(120, 100), *how))
    before = analyst.document.flow
    QApplication.sendEvent(view, QDropEvent(QPointF(120, 100), *how))
    analyst.wait(lambda: analyst.document.flow is not before and analyst.document.is_checked)


def picker(analyst):
    def shown():
        return [each for each in analyst.window.findChildren(Picker) if each.isVisible()]

    analyst.wait(shown)
    return shown()[0]


def pull(analyst, name):
    """Drag from a box's first output to an empty spot."""
    canvas = analyst.tab.canvas
    start = canvas.mapFromScene(next(iter(canvas.diagram.boxes[name].outputs.values())).scenePos())
    analyst.drag(canvas.viewport(), start, start + QPoint(60, 0))
    return picker(analyst)


def pick(analyst, popup, run):
    (item,) = popup.list.findItems(title(run), Qt.MatchFlag.MatchExactly)
    popup.list.scrollToItem(item)
    analyst.qtbot.mouseClick(popup.list.viewport(), analyst.left, pos=popup.list.visualItemRect(item).center())
    analyst.wait(lambda: analyst.document.is_checked)


@pytest.fixture
def table(tmp_path):
    draw = random.Random(0)
    rows = [f"{draw.gauss(5 * (n % 2), 1):.2f},{draw.gauss(0, 1):.2f},{'ab'[n % 2]}" for n in range(3000)]
    (tmp_path / "sales.2024.csv").write_text("\n".join(["x,y,kind", *rows]))
    return tmp_path / "sales.2024.csv"


def test_a_models_score_over_time_takes_five_gestures(analyst, table):
    drop_file(analyst, table)
    pick(analyst, pull(analyst, "sales"), "naive_bayes")
    analyst.qtbot.mouseClick(analyst.tab.charts.measure, analyst.left)
    analyst.press("run")
    analyst.wait_for("done")
    curve = analyst.tab.charts.precision.view.lines["naive_bayes", "precision"].points
    assert len(curve) > 1 and curve[-1, 1] > 0.95


def test_clusters_on_screen_take_four_gestures(analyst, table):
    drop_file(analyst, table)
    pick(analyst, pull(analyst, "sales"), "stream_kmeans")
    analyst.press("run")
    analyst.wait_for("done")
    pane = analyst.tab.results.pane
    assert isinstance(pane, ScatterPane) and sum(len(item.data) > 0 for item in pane.groups) > 1


def test_rules_after_a_table_bring_the_boxes_that_they_need(analyst, table):
    drop_file(analyst, table)
    popup = pull(analyst, "sales")
    popup.search.setText("rules")
    analyst.qtbot.keyClick(popup.search, Qt.Key.Key_Return)
    assert not analyst.problems() and analyst.tab.diagram.selection() == "baskets"
    assert [spec.run for spec in analyst.document.flow.boxes.values()] == ["read_file", "baskets", "itemsets", "rules"]
    analyst.shortcut("Ctrl+Z")
    assert list(analyst.document.flow.boxes) == ["sales"]


def test_a_search_finds_boxes_by_what_they_give(analyst, table):
    drop_file(analyst, table)
    popup = pull(analyst, "sales")
    popup.search.setText("change")
    finders = ["changes", "cusum", "two_windows", "adwin"]
    assert {popup.list.item(row).text() for row in range(4)} == set(map(title, finders))
    popup.close()


def test_itemsets_to_a_file_take_six_gestures(analyst, tmp_path):
    (tmp_path / "till.txt").write_text("tea,jam\njam\nrye,tea,jam\n")
    drop_file(analyst, tmp_path / "till.txt")
    popup = pull(analyst, "till")
    offered = [popup.list.item(row).text() for row in range(popup.list.count())]
    assert "SWIM" in offered and "Naive Bayes" not in offered and "Read a file" not in offered
    pick(analyst, popup, "swim")
    pick(analyst, pull(analyst, "swim"), "write_file")
    analyst.press("run")
    analyst.wait_for("done")
    assert '"[""jam"",""tea""]",2,' in (tmp_path / "write_file.csv").read_text()


def test_a_flow_is_built_by_keyboard_alone(analyst):
    def choose(key, typed):
        analyst.shortcut(key)
        analyst.type(picker(analyst).search, typed)
        analyst.wait(lambda: analyst.document.is_checked)

    choose("Ctrl+B", "generate cl")
    analyst.shortcut("F2")
    analyst.type(QApplication.focusWidget(), "rows")
    choose("Ctrl+B", "split")
    analyst.shortcut("Return")
    analyst.type(QApplication.focusWidget(), "0.5")
    analyst.shortcut("Esc")
    choose("Ctrl+B", "bayes")
    analyst.shortcut("Left")
    choose("Ctrl+L", "bayes rest classify")
    assert json.loads(to_text(analyst.document.flow))["boxes"] == {
        "rows": {"run": "generate_classes"},
        "split": {"run": "split", "on": "rows", "using": {"fraction": 0.5}},
        "naive_bayes": {
            "run": "naive_bayes",
            "on": {"learn": "split", "classify": "split.rest"},
            "using": {"carry": "all"},
        },
    }


def test_a_double_click_and_the_palette_both_search_the_help(analyst):
    view = analyst.tab.canvas.viewport()
    analyst.qtbot.mouseDClick(view, analyst.left, pos=QPoint(200, 100))
    analyst.qtbot.mouseRelease(view, analyst.left, pos=QPoint(200, 100))
    analyst.type(picker(analyst).search, "frequent itemsets")
    analyst.type(analyst.tab.box_list.search, "cluster")
    assert list(analyst.document.flow.boxes) == ["swim", "stream_kmeans"]


@pytest.mark.parametrize(
    ("run", "expected"), [("sample", [("a", "b"), ("b", "sample"), ("sample", "c")]), ("swim", None)]
)
def test_a_box_dropped_on_an_arrow_goes_into_it_if_it_fits(analyst, tmp_path, run, expected):
    analyst.open(tmp_path / "flow.json", CHAIN)
    analyst.problems()
    before, middle = arrows(analyst), (analyst.point_of("b") + analyst.point_of("c")) / 2
    analyst.add(run, middle.x(), middle.y())
    assert arrows(analyst) == (expected or before)
    assert not overlaps(analyst)
    analyst.document.history.undo()
    assert (arrows(analyst), len(analyst.document.flow.boxes)) == (before, 3)


def test_copies_keep_their_settings_their_own_arrows_and_their_files(analyst, tmp_path, table):
    analyst.open(tmp_path / "flow.json", {**CHAIN, "a": box("read_file", path=table.name)})
    analyst.click("b")
    analyst.shortcut("Ctrl+D")
    assert analyst.document.flow.boxes["b_2"] == analyst.document.flow.boxes["b"]
    analyst.shortcut("Ctrl+A")
    analyst.shortcut("Ctrl+C")
    analyst.shortcut("Ctrl+V")
    assert [arrow for arrow in arrows(analyst) if arrow[0] == "a_2"] == [("a_2", "b_2_2"), ("a_2", "b_3")]
    assert not overlaps(analyst)
    (tmp_path / "other").mkdir()
    analyst.document.history.setClean()
    analyst.open(tmp_path / "other" / "flow.json", {})
    analyst.shortcut("Ctrl+V")
    assert analyst.problems() == {} and analyst.document.flow.boxes["a"].using == {"path": f"../{table.name}"}
    QApplication.clipboard().setText("[1, 2")
    analyst.shortcut("Ctrl+V")
    assert analyst.tab.banner.text() == "Cannot paste that: it is not a flow."


def test_a_dropped_flow_opens_and_is_exported_as_a_picture(analyst, tmp_path, monkeypatch):
    (tmp_path / "theirs.json").write_text(json.dumps({"mmdl": 1, "boxes": {"<b>&": box("filter")}}))
    drop_file(analyst, tmp_path / "theirs.json")
    for name in ("x.png", "x.svg"):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, name=name: (str(tmp_path / name), ""))
        analyst.shortcut("Ctrl+E")
    assert QImage(str(tmp_path / "x.png")).width() > 400
    assert "<b>&" in [text.strip() for text in xml.parse(tmp_path / "x.svg").getroot().itertext()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_random_edits_undo_redo_save_and_load(analyst, tmp_path, seed):
    analyst.open(tmp_path / "flow.json", CHAIN)
    draw, document, canvas = random.Random(seed), analyst.document, analyst.tab.canvas
    states, runs = [to_text(document.flow)], [name for name, it in CATALOG.items() if it.family != "Feeds"]
    for _ in range(60):
        boxes, notes = list(canvas.diagram.boxes), range(len(canvas.diagram.notes))
        canvas.diagram.select(
            *draw.sample(boxes, min(len(boxes), draw.randint(1, 2))), notes=[n for n in notes if draw.random() < 0.3]
        )
        canvas.setFocus()
        key = draw.choice([None, None, "Ctrl+D", "Ctrl+X", "Ctrl+C", "Ctrl+V", "Ctrl+T", "Shift+Down", "note", "set"])
        if key is None:
            analyst.add(draw.choice(runs), draw.randint(50, 600), draw.randint(50, 300))
        elif key == "note":
            analyst.shortcut("Ctrl+Shift+N")
            analyst.qtbot.keyClicks(canvas, draw.choice(["", "why"]))
            analyst.shortcut("Esc")
        elif key == "set":
            fields = [each.line for each in analyst.tab.settings.findChildren(LineEditor) if each.isVisible()]
            for line in draw.sample(fields, min(1, len(fields))):
                analyst.type(line, draw.choice(["", "7", "x1"]))
        else:
            analyst.shortcut(key)
        states += [to_text(document.flow)] if to_text(document.flow) != states[-1] else []
        assert {source for source, _ in arrows(analyst)} <= set(canvas.diagram.boxes) == set(document.flow.canvas)
    for move, expected in ((document.history.undo, states[-2::-1]), (document.history.redo, states[1:])):
        assert [move() or to_text(document.flow) for _ in expected] == expected
    document.save(tmp_path / "flow.json")
    assert to_text(load_flow(tmp_path / "flow.json")) == states[-1]


def test_a_note_is_written_in_place_and_stays_plain_text(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", CHAIN)
    canvas = analyst.tab.canvas
    analyst.click("a")
    analyst.shortcut("Ctrl+Shift+N")
    analyst.qtbot.keyClicks(canvas, "<b>whyy")
    analyst.shortcut("Backspace")
    analyst.shortcut("Ctrl+S")
    assert [note.text for note in load_flow(tmp_path / "flow.json").canvas_notes] == ["<b>why"]
    (before,), (item,) = analyst.document.flow.canvas_notes, canvas.diagram.notes
    grip = canvas.mapFromScene(item.sceneBoundingRect().center())
    analyst.drag(canvas.viewport(), grip, grip + QPoint(0, 40))
    analyst.shortcut("Return")
    analyst.qtbot.keyClicks(canvas, " not")
    analyst.click("b")
    assert analyst.document.flow.canvas_notes == (("<b>why not", (before.at[0], before.at[1] + 40)),)
    for _ in range(2):
        analyst.shortcut("Ctrl+Z")
    assert item.note() == before and len(analyst.document.flow.boxes) == 3


def test_a_rubber_band_selects_and_an_arrow_is_removed_by_keyboard(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", CHAIN)
    analyst.drag(analyst.tab.canvas.viewport(), QPoint(3, 3), analyst.point_of("b"))
    assert analyst.tab.diagram.selected_boxes() == ["a", "b"]
    analyst.click("c")
    analyst.shortcut("Ctrl+L")
    analyst.type(picker(analyst).search, "unwire")
    assert arrows(analyst) == [("a", "b")]


def test_undo_in_a_field_undoes_the_setting_and_a_stray_box_does_not_stop_a_run(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", CHAIN | {"spare": box("swim")})
    analyst.click("a")
    (line := analyst.tab.settings.form.editors["rows"].line).setFocus()
    analyst.type(line, "77")
    analyst.shortcut("Ctrl+Z")
    analyst.run()
    assert (line.text(), analyst.tab.controls.shown.rows, list(analyst.problems())) == ("50", 50, ["spare"])


def test_a_field_explains_its_unit_and_range_while_it_is_edited(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"swim": box("swim")})
    analyst.click("swim")
    analyst.shortcut("Return")
    assert analyst.tab.settings.help.isVisible() and "above 0 and at most 1" in analyst.tab.settings.help.text()
