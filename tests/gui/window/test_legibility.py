"""Help is at hand, and nothing on screen is cut short unmarked."""

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import box
from workbench.gui.display import missing_libraries

if advice := missing_libraries(x11=False):
    pytest.skip(advice, allow_module_level=True)

from PySide6.QtCore import QUrl

from workbench.core.box.views import Curves, Line
from workbench.core.flow.flow import Flow
from workbench.gui.editing.document import FlowDocument
from workbench.gui.widgets.grid import RowGrid


def test_f1_opens_the_manual_at_the_selected_box_and_its_links_lead_on(analyst, tmp_path):
    analyst.open(tmp_path / "a.json", {"points": box("generate_blobs")})
    analyst.click("points")
    analyst.shortcut("F1")
    text = analyst.window.help_menu.manual.text
    assert text.toPlainText().startswith("generate_blobs\nMakes points") and "read_file" not in text.toPlainText()
    text.anchorClicked.emit(QUrl("steering.md#editing-a-running-flow"))
    assert text.textCursor().block().text() == "Editing a running flow" and text.verticalScrollBar().value() > 0
    analyst.window.help_menu.manual.back.click()
    assert text.toPlainText().startswith("generate_blobs")


def test_a_long_title_ends_in_an_ellipsis_and_the_palette_fits_its_names(analyst):
    tabs = analyst.window.tabs
    tabs.add(FlowDocument(Flow(name="Late parcels, by depot and by the weather of the day")))
    analyst.qtbot.wait(1)
    assert tabs.tabText(tabs.currentIndex()).endswith("…") and "of the day" in tabs.tabToolTip(tabs.currentIndex())
    assert analyst.tab.box_list.viewport().width() >= analyst.tab.box_list.sizeHintForColumn(0)


def test_a_column_widens_for_a_longer_number_and_can_be_narrowed_again(qtbot):
    qtbot.addWidget(grid := RowGrid())
    grid.show()
    grid.show_rows(pa.table({"x": [0.5]}))
    grid.show_rows(pa.table({"x": [0.000123456]}))
    qtbot.waitUntil(lambda: grid.columnWidth(0) - 12 >= grid.fontMetrics().horizontalAdvance("0.000123456"))
    grid.setColumnWidth(0, 30)
    grid.viewport().repaint()
    qtbot.wait(1)
    assert grid.columnWidth(0) == 30


def test_a_legend_names_the_model_of_each_colour(analyst):
    chart, points = analyst.tab.charts.precision, np.ones((2, 2))
    lines = [Line("birch: purity", points, 0), Line("birch: silhouette", points, 0), Line("birch: rand", points, 1)]
    chart.show_view(Curves("", "x", dict(enumerate(lines))))
    legend = chart.legend.label.text().replace("&nbsp;", " ")
    assert "birch: purity" in legend and "birch: rand" in legend and "birch: silhouette" not in legend
