import socket
from datetime import date

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QPoint

from tests.harness import box
from workbench.gui.forms.preview import Preview


def test_the_preview_shows_guesses_and_settles_what_is_ambiguous(analyst, tmp_path):
    (tmp_path / "x.csv").write_text("Report\n\nday;zip;n\n" + "01/02/2024;10001;1,5\n" * 30 + "01/02/2024;10001;oops\n")
    analyst.open(tmp_path / "flow.json", {"file": box("read_file", path="x.csv")})
    analyst.click("file")
    analyst.qtbot.mouseClick(analyst.tab.settings.form.preview, analyst.left)
    preview = analyst.window.findChild(Preview)
    analyst.wait(lambda: "date_order" in preview.problem.text())
    assert "day;zip;n" in preview.text.toPlainText() and not preview.form.editors["records"].isVisible()

    order = preview.form.editors["date_order"].combo
    assert order.isVisible()
    analyst.qtbot.keyClicks(order, "m")
    analyst.wait(lambda: len(preview.rows.model().rows))
    assert preview.rows.model().rows.to_pylist()[0] == {
        "day\ndate": date(2024, 1, 2),
        "zip\nnumber": 10001,
        "n\nnumber": 1.5,
    }
    assert ";" in preview.form.editors["delimiter"].line.placeholderText()
    assert preview.misfits.model().rows["line"].to_pylist() == [34]

    header = preview.rows.horizontalHeader()
    analyst.qtbot.mouseClick(header.viewport(), analyst.left, pos=QPoint(header.sectionPosition(1) + 20, 5))
    preview.types.actions()[0].trigger()
    preview.types.close()
    analyst.wait(lambda: "zip\ntext" in preview.rows.model().rows.schema.names)
    preview.reject()
    assert analyst.document.flow.boxes["file"].using == {
        "path": "x.csv",
        "date_order": "month first",
        "text_columns": ["zip"],
    }


def test_union_takes_as_many_arrows_as_are_drawn(analyst, tmp_path):
    analyst.open(
        tmp_path / "flow.json", {name: box("generate_blobs", rows=5) for name in "ab"} | {"both": box("union")}
    )
    for name in "ab":
        analyst.wire(name, "rows", "both", "rows")
    analyst.press("run")
    analyst.wait_for("done")
    assert analyst.tab.controls.snapshot.boxes["both"].rows_out == 10


def test_a_feed_shows_its_state_and_its_first_row(analyst, tmp_path):
    analyst.open(
        tmp_path / "flow.json", {"in": box("read_tcp", port=0), "twice": box("compute", "in", formula="2 * n")}
    )
    analyst.document.is_foreign = False
    analyst.click("twice")
    analyst.press("run")
    boxes, results = analyst.tab.diagram.boxes, analyst.tab.results
    analyst.wait(lambda: boxes["in"].face.link.startswith("listening on"))
    assert boxes["twice"].face.count == "waiting for rows"
    with socket.create_connection(("127.0.0.1", int(boxes["in"].face.link.split()[-1]))) as client:
        client.sendall(b'{"n": 21}\n')
        analyst.wait(lambda: boxes["twice"].face.count == "1 row" and results.tabs.count())
        assert results.pane.grid.model().rows.to_pylist() == [{"computed": 42, "n": 21, "other_fields": None}]
        client.sendall(b"oops\n")
        analyst.wait(lambda: boxes["in"].face.count == "1 rejected of 2")


@pytest.mark.slow
def test_a_file_of_five_million_rows_is_previewed_run_and_stopped(analyst, tmp_path):
    (tmp_path / "x.csv").write_text("x,class\n" + "1,a\n2,b\n" * 2_500_000)
    analyst.open(
        tmp_path / "flow.json", {"file": box("read_file", path="x.csv"), "m": box("bagging", "file", block=50)}
    )
    analyst.click("file")
    analyst.qtbot.mouseClick(analyst.tab.settings.form.preview, analyst.left)
    preview = analyst.window.findChild(Preview)
    analyst.wait(lambda: preview.rows.rows.length == 200)
    preview.reject()
    analyst.run("running")
    analyst.wait(lambda: analyst.tab.diagram.boxes["file"].face.left)
    analyst.press("stop")
    analyst.wait_for("stopped")
    assert 0 < analyst.tab.controls.shown.rows < 5_000_000
