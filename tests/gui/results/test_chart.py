import numpy as np
import pyarrow as pa
import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from tests.gui.results.test_rules import drop, gestures  # noqa: F401
from tests.harness import box
from tests.models.test_chart import SECONDS, chart_of, minutes, words_in
from workbench.core.box.views import Curves, Line
from workbench.gui.canvas.titles import title
from workbench.gui.results import named_bars
from workbench.gui.results.chart import ChartPane
from workbench.gui.results.curves import CurvesPane
from workbench.gui.results.histogram import HistogramPane
from workbench.gui.results.queries import distributions
from workbench.gui.widgets import theme

pytestmark = pytest.mark.filterwarnings("error:Ignored exception")  # or pyqtgraph hides a failure to paint


def shown(qtbot, pane, view, height=300):
    qtbot.addWidget(pane)
    pane.resize(600, height)
    pane.show()
    pane.show_view(view)
    qtbot.waitExposed(pane)
    return pane


def spot(plot, x, y):
    return plot.mapFromScene(plot.plotItem.vb.mapViewToScene(QPointF(x, y)))


def turn_wheel(widget, at, notches):
    how = (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase, False)
    event = QWheelEvent(QPointF(at), QPointF(widget.mapToGlobal(at)), QPoint(), QPoint(0, 120 * notches), *how)
    QApplication.sendEvent(widget, event)


def legend(pane):
    return pane.legend.label.text().replace("&nbsp;", " ")


def pointed(qtbot, pane, x, y):
    for nudge in (QPoint(1, 1), QPoint()):
        qtbot.mouseMove(pane.plot.viewport(), spot(pane.plot, x, y) + nudge)
    return legend(pane)


def test_from_an_empty_canvas_a_value_over_time_takes_three_gestures(analyst, gestures, tmp_path):  # noqa: F811
    rows = (f"{at},{77.5 if n == 1500 else n % 9}" for n, at in enumerate(minutes(np.arange(3000))))
    (tmp_path / "load.csv").write_text("\n".join(["at,load", *rows]))
    drop(analyst.tab.canvas.viewport(), tmp_path / "load.csv")
    analyst.wait(lambda: analyst.document.flow.boxes and analyst.document.is_checked)
    palette, canvas = analyst.tab.box_list, analyst.tab.canvas.viewport()
    start = palette.visualItemRect(palette.findItems(title("chart"), Qt.MatchFlag.MatchExactly)[0]).center()
    assert palette.viewport().rect().contains(start), "it must be in sight without scrolling or typing"
    analyst.drag(
        palette.viewport(), start, palette.viewport().mapFromGlobal(canvas.mapToGlobal(analyst.point_of("load")))
    )
    analyst.wait(lambda: analyst.document.is_checked)
    analyst.run()
    results = analyst.tab.results
    analyst.wait(lambda: isinstance(results.pane, ChartPane) and len(results.pane.view.points) == 3000)
    assert len(gestures) == 3 and results.pane.isVisible() and results.pane.title.text() == "load over time"
    assert "2024-03-01 to 2024-03-03" in results.pane.plot.getAxis("bottom").labelText
    analyst.wait(lambda: "2024-03-02 01:00:" in pointed(analyst.qtbot, results.pane, SECONDS + 90_000, 77))
    assert "load 77.5" in legend(results.pane)


def test_a_title_and_a_colour_are_set_in_the_form(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"g": box("generate_blobs", rows=500), "it": box("chart", "g")})
    analyst.set("it", title="Blobs", colour="blob")
    analyst.run()
    analyst.wait(lambda: analyst.tab.results.pane and analyst.tab.results.pane.title.text() == "Blobs")
    assert legend(analyst.tab.results.pane).startswith("blob:")


def test_the_wheel_shows_more_detail_and_a_double_click_shows_all_again(qtbot):
    chart = chart_of(pa.table({"at": minutes(np.arange(50_000)), "v": 1 + np.arange(50_000.0) % 97}))
    pane = shown(qtbot, ChartPane(), chart)
    whole = pane.plot.viewRange()[0]
    assert len(pane.layer.strokes[0].points) < 3000
    qtbot.waitUntil(lambda: pane.plot.grab().toImage().pixelColor(200, 100).hue() == theme.series_colour(0).hue())
    turn_wheel(pane.plot.viewport(), spot(pane.plot, SECONDS + 10**6, 50), 18)
    qtbot.waitUntil(lambda: set(np.diff(pane.layer.strokes[0].points[:, 0])) == {60})
    zoomed = pane.plot.viewRange()[0]
    pane.show_view(chart_of(pa.table({"at": minutes(np.arange(60_000)), "v": 1 + np.arange(60_000.0) % 97})))
    assert pane.plot.viewRange()[0] == zoomed, "new rows leave the zoom alone"
    pane.show_view(chart)
    qtbot.mouseDClick(pane.plot.viewport(), Qt.MouseButton.LeftButton)
    assert pane.plot.viewRange()[0] == whole
    qtbot.mouseClick(pane.log, Qt.MouseButton.LeftButton, pos=QPoint(8, pane.log.height() // 2))
    assert pane.plot.viewRange()[1] == pytest.approx([-0.1, 2.09], abs=0.02)


@pytest.mark.parametrize(
    ("using", "x", "y", "words"),
    [
        ({"kind": "scatter", "x": "a", "y": "b"}, 2, 30, "b 30"),
        ({"kind": "histogram", "x": "a"}, 2, 1, "rows 2"),
        ({"kind": "bar", "x": "a", "y": "b"}, 2, 9, "sum of b 50"),
        ({"kind": "heatmap", "x": "a", "y": "name", "colour": "b"}, 2, 1, "mean of b 25"),
    ],
)
def test_each_kind_reads_out_what_is_under_the_pointer(qtbot, using, x, y, words):
    chart = chart_of(pa.table({"a": [1, 2, 2, 3], "b": [10, 20, 30, 5], "name": ["p", "q", "q", "p"]}), **using)
    pane = shown(qtbot, ChartPane(), chart)
    qtbot.waitUntil(lambda: words in pointed(qtbot, pane, x, y))


ITEMS = pa.table({"item": [f"a long name for item {at}" for at in range(30) for _ in range(at + 1)]})


@pytest.mark.parametrize("height", [200, 700])
@pytest.mark.parametrize("is_chart", [True, False])
def test_every_bar_that_is_drawn_is_named_and_the_tallest_is_first(qtbot, monkeypatch, is_chart, height):
    written, drawn = [], []

    class Painter(named_bars.QPainter):
        def drawText(self, place, flags, text):
            written.append(text)

        def fillRect(self, place, colour):
            drawn.extend([place] if colour == theme.series_colour(0) else [])

    view = chart_of(ITEMS) if is_chart else distributions("", ITEMS)
    pane = shown(qtbot, ChartPane() if is_chart else HistogramPane(), view, height)
    monkeypatch.setattr(named_bars, "QPainter", Painter)
    pane.named.grab()
    assert written[:2] == ["a long name for item 29", "30"] and written[::2] == list(pane.named.names[: len(drawn)])
    assert 5 < len(drawn) < 25 if height == 200 else len(drawn) == len(pane.named.names)
    for _ in range(10):
        turn_wheel(pane.named.viewport(), QPoint(50, 50), -1)
    assert pane.named.in_sight()[-1] == len(pane.named.names) - 1
    assert set(pane.named.names) <= set(words_in(view))


@pytest.mark.parametrize("kind", [pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.date32()])
def test_the_histogram_of_a_time_column_shows_rows_over_time(qtbot, kind):
    days = np.repeat([20, 0, 3], [5, 7, 1])
    times = pa.chunked_array([minutes(days * 1440), pa.nulls(2, pa.timestamp("us"))]).cast(kind)
    view = distributions("", pa.table({"at": times}))
    pane = shown(qtbot, HistogramPane(), view)
    assert pane.bars.opts["height"].tolist() == [7, 1, 5] and "2 missing" in legend(pane)
    assert pane.bars.opts["x"].tolist() == [SECONDS + 86_400 * (it + 0.5) for it in (0, 3, 20)]
    qtbot.waitUntil(lambda: "2024-03-04: 1 row" in pointed(qtbot, pane, SECONDS + 3.5 * 86_400, 1))
    assert {"rows per day", "2024-03-01 to 2024-03-21"} <= set(words_in(view))


def test_a_curve_is_drawn_with_its_one_dip_and_by_time(qtbot):
    points = np.column_stack((np.arange(1.0, 2001), np.where(np.arange(2000) == 1234, 0.02, 0.9)))
    view = Curves("", "row", {"a": Line("accuracy", points)}).by_time(np.array([[1, SECONDS], [2000, SECONDS + 1999]]))
    pane = shown(qtbot, CurvesPane(), view)
    x, y = pane.curves["a"].getData()
    assert len(x) <= 600 and (x[y.argmin()], y.min()) == (SECONDS + 1234, 2)
    assert pane.plot.viewRange()[0][0] == SECONDS
    qtbot.waitUntil(lambda: "2024-03-01 00:1" in pointed(qtbot, pane, SECONDS + 900, 50))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [0, 1, 300])
@pytest.mark.parametrize("kind", ["line", "bar", "scatter", "histogram", "heatmap"])
def test_any_chart_can_be_zoomed_to_either_extreme_pointed_at_and_exported(qtbot, tmp_path, kind, rows):
    at = np.arange(rows)
    table = pa.table(
        {"at": minutes(at), "a": 1.5 ** (at % 40), "b": at % 9 - 2, "name": pa.array(at % 50).cast(pa.string())}
    )
    for using in ({"x": "at"}, {"x": "a", "log_x": True}, {"x": "name"}):
        view = chart_of(table, kind=kind, y=[] if kind == "histogram" else ["b"], **using)
        pane = shown(qtbot, ChartPane(), view)
        target = pane.named.viewport() if view.has_named_bars else pane.plot.viewport()
        for notches in (0, 20, 100, 100, -100, -200, -200):
            turn_wheel(target, target.rect().center(), notches)
            pane.log.setChecked(notches % 200 == 0)
            pane.redraw()
            qtbot.mouseMove(target, target.rect().center() + QPoint(notches % 7, 1))
            assert not pane.grab().isNull()
        pane.offers()[1].write(tmp_path / "out.svg", None)
        assert view.title in (tmp_path / "out.svg").read_text()
