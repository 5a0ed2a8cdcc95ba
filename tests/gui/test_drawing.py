import json
import random
import xml.etree.ElementTree as xml

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QImage
from PySide6.QtWidgets import QApplication, QFileDialog

from tests.harness import box
from workbench.catalog import CATALOG
from workbench.core.flow_file import to_text
from workbench.gui.picker import Picker
from workbench.gui.results import ScatterPane

CONTROL = Qt.KeyboardModifier.ControlModifier
CHAIN = {"a": box("generate_blobs", rows=50), "b": box("filter", "a", where="true"), "c": box("stream_kmeans", "b")}


def arrows(analyst):
    return sorted((arrow.source, arrow.target) for arrow in analyst.document.flow.arrows(CATALOG))


def drop_file(analyst, path):
    data, view = QMimeData(), analyst.window.canvas.viewport()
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
    canvas = analyst.window.canvas
    start = canvas.mapFromScene(next(iter(canvas.boxes[name].outputs.values())).scenePos())
    analyst.drag(canvas.viewport(), start, start + QPoint(60, 0))
    return picker(analyst)


def pick(analyst, popup, run):
    (item,) = popup.list.findItems(run, Qt.MatchFlag.MatchExactly)
    popup.list.scrollToItem(item)
    analyst.qtbot.mouseClick(popup.list.viewport(), analyst.left, pos=popup.list.visualItemRect(item).center())
    analyst.wait(lambda: analyst.document.is_checked)


def press(analyst, key, modifier=CONTROL):
    """As the keyboard would, to whatever has the focus."""
    analyst.window.activateWindow()
    analyst.wait(analyst.window.isActiveWindow)
    analyst.qtbot.keyClick(QApplication.focusWidget(), key, modifier)


@pytest.fixture
def table(tmp_path):
    draw = random.Random(0)
    rows = [f"{draw.gauss(5 * (n % 2), 1):.2f},{draw.gauss(0, 1):.2f},{'ab'[n % 2]}" for n in range(3000)]
    (tmp_path / "sales.2024.csv").write_text("\n".join(["x,y,kind", *rows]))
    return tmp_path / "sales.2024.csv"


def test_accuracy_over_time_takes_five_gestures(analyst, table):
    drop_file(analyst, table)
    pick(analyst, pull(analyst, "sales"), "naive_bayes")
    analyst.qtbot.mouseClick(analyst.window.charts.measure, analyst.left)
    analyst.press("run")
    analyst.wait_for("done")
    curve = analyst.window.controls.shown.precision["naive_bayes", "accuracy"]
    assert len(curve) > 1 and curve[-1, 1] > 0.95


def test_clusters_on_screen_take_four_gestures(analyst, table):
    drop_file(analyst, table)
    pick(analyst, pull(analyst, "sales"), "stream_kmeans")
    analyst.press("run")
    analyst.wait_for("done")
    pane = analyst.window.results.stack.currentWidget()
    assert isinstance(pane, ScatterPane) and len({brush.color().name() for brush in pane.points.data["brush"]}) > 1


def test_itemsets_to_a_file_take_six_gestures(analyst, tmp_path):
    (tmp_path / "till.txt").write_text("tea,jam\njam\nrye,tea,jam\n")
    drop_file(analyst, tmp_path / "till.txt")
    popup = pull(analyst, "till")
    offered = [popup.list.item(row).text() for row in range(popup.list.count())]
    assert "naive_bayes" not in offered and "read_file" not in offered
    pick(analyst, popup, "swim")
    pick(analyst, pull(analyst, "swim"), "write_file")
    analyst.press("run")
    analyst.wait_for("done")
    assert '"[""jam"",""tea""]",2,' in (tmp_path / "write_file.csv").read_text()


def test_a_flow_is_built_by_keyboard_alone(analyst):
    plain = Qt.KeyboardModifier.NoModifier

    def choose(key, typed):
        press(analyst, key)
        analyst.type(picker(analyst).search, typed)
        analyst.wait(lambda: analyst.document.is_checked)

    choose(Qt.Key.Key_B, "generate cl")
    press(analyst, Qt.Key.Key_F2, plain)
    analyst.type(QApplication.focusWidget(), "rows")
    choose(Qt.Key.Key_B, "split")
    press(analyst, Qt.Key.Key_Return, plain)
    analyst.type(QApplication.focusWidget(), "0.5")
    press(analyst, Qt.Key.Key_Escape, plain)
    choose(Qt.Key.Key_B, "bayes")
    press(analyst, Qt.Key.Key_Left, plain)
    choose(Qt.Key.Key_L, "bayes rest classify")
    assert json.loads(to_text(analyst.document.flow))["boxes"] == {
        "rows": {"run": "generate_classes"},
        "split": {"run": "split", "on": "rows", "using": {"fraction": 0.5}},
        "naive_bayes": {"run": "naive_bayes", "on": {"learn": "split", "classify": "split.rest"}},
    }


def test_a_double_click_and_the_palette_both_search_the_help(analyst):
    view = analyst.window.canvas.viewport()
    analyst.qtbot.mouseDClick(view, analyst.left, pos=QPoint(200, 100))
    analyst.qtbot.mouseRelease(view, analyst.left, pos=QPoint(200, 100))
    analyst.type(picker(analyst).search, "frequent itemsets")
    analyst.type(analyst.window.box_list.search, "cluster")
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
    analyst.document.history.undo()
    assert (arrows(analyst), len(analyst.document.flow.boxes)) == (before, 3)


def test_copies_keep_their_settings_their_own_arrows_and_their_files(analyst, tmp_path, table):
    analyst.open(tmp_path / "flow.json", {**CHAIN, "a": box("read_file", path=table.name)})
    analyst.click("b")
    press(analyst, Qt.Key.Key_D)
    assert analyst.document.flow.boxes["b_2"] == analyst.document.flow.boxes["b"]
    press(analyst, Qt.Key.Key_A)
    press(analyst, Qt.Key.Key_C)
    press(analyst, Qt.Key.Key_V)
    assert [arrow for arrow in arrows(analyst) if arrow[0] == "a_2"] == [("a_2", "b_2_2"), ("a_2", "b_3")]
    (tmp_path / "other").mkdir()
    analyst.document.history.setClean()
    analyst.open(tmp_path / "other" / "flow.json", {})
    press(analyst, Qt.Key.Key_V)
    assert analyst.problems() == {} and analyst.document.flow.boxes["a"].using == {"path": f"../{table.name}"}
    QApplication.clipboard().setText("[1, 2")
    press(analyst, Qt.Key.Key_V)
    assert analyst.window.banner.text() == "Cannot paste that: it is not a flow."


def test_a_dropped_flow_opens_and_is_exported_as_a_picture(analyst, tmp_path, monkeypatch):
    (tmp_path / "theirs.json").write_text(json.dumps({"mmdl": 1, "boxes": {"<b>&": box("filter")}}))
    drop_file(analyst, tmp_path / "theirs.json")
    for name in ("x.png", "x.svg"):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, name=name: (str(tmp_path / name), ""))
        press(analyst, Qt.Key.Key_E)
    assert QImage(str(tmp_path / "x.png")).width() > 400
    assert "<b>&" in [text.strip() for text in xml.parse(tmp_path / "x.svg").getroot().itertext()]


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_undo_redo_save_and_load(analyst, tmp_path, seed):
    draw, document, canvas = random.Random(seed), analyst.document, analyst.window.canvas
    analyst.open(tmp_path / "flow.json", CHAIN)
    states, runs = [to_text(document.flow)], [name for name, it in CATALOG.items() if it.family != "Feeds"]
    for _ in range(40):
        canvas.select(*draw.sample(list(canvas.boxes), min(len(canvas.boxes), draw.randint(1, 2))))
        key = draw.choice([None, None, Qt.Key.Key_D, Qt.Key.Key_X, Qt.Key.Key_C, Qt.Key.Key_V, Qt.Key.Key_T])
        if key is None:
            analyst.add(draw.choice(runs), draw.randint(50, 600), draw.randint(50, 300))
        else:
            press(analyst, key)
        states += [to_text(document.flow)] if to_text(document.flow) != states[-1] else []
        assert {source for source, _ in arrows(analyst)} <= set(canvas.boxes) == set(document.flow.canvas)
    for move, expected in ((document.history.undo, states[-2::-1]), (document.history.redo, states[1:])):
        assert [move() or to_text(document.flow) for _ in expected] == expected
    document.save(tmp_path / "flow.json")
    document.open(tmp_path / "flow.json")
    assert to_text(document.flow) == states[-1]
