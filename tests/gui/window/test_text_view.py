"""The text of a flow."""

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMessageBox

from tests.harness import box


def write(analyst, text):
    analyst.tab.views.setCurrentWidget(analyst.tab.text)
    analyst.tab.text.code.selectAll()
    analyst.tab.text.code.insertPlainText(text)


def apply(analyst):
    analyst.qtbot.keyClick(analyst.tab.text.code, Qt.Key.Key_Return, Qt.KeyboardModifier.ControlModifier)


def test_typed_text_becomes_the_canvas_and_the_canvas_the_text(analyst):
    write(analyst, "-- mine\nSET k = 40; CREATE STREAM s AS RUN generate_classes; RUN naive_bayes ON s")
    analyst.wait(lambda: list(analyst.tab.diagram.boxes) == ["s", "naive_bayes"])
    assert analyst.tab.controls.steering.terms.k == analyst.document.flow.terms.k == 40
    analyst.document.edit("move", analyst.document.flow.with_positions({"s": (5, 6)}))
    assert "-- mine" in analyst.tab.text.code.text() and "'s': [5, 6]" in analyst.tab.text.code.text()
    analyst.document.rename("s", "sea")
    assert "RUN naive_bayes ON (learn = sea)" in analyst.tab.text.code.text()
    analyst.document.history.undo()
    assert "-- mine" in analyst.tab.text.code.text()


def test_errors_are_marked_and_broken_text_is_kept_until_it_is_discarded(analyst, monkeypatch, tmp_path):
    view = analyst.tab.text
    write(analyst, "CREATE STREAM s AS RUN generate_classes; -- 😀\nRUN naive_bayes ON s USING (windw = 5)")
    analyst.wait(lambda: "Line 2, column 29: naive_bayes: unknown" in view.status.text())
    write(analyst, broken := "-- 😀\n\nRUN swim ON nothing")
    apply(analyst)
    assert "line 3, column 13" in view.banner.text() and view.code.marked_lines == {2}
    analyst.document.rename("s", "sea")
    told = []
    monkeypatch.setattr(QMessageBox, "exec", lambda it: told.append(it.text()))
    analyst.document.path = tmp_path / "a.json"
    assert not analyst.window.tabs.save(analyst.tab) and "cannot be saved" in told[0] and view.code.text() == broken
    view.banner.button.click()
    assert "learn = sea" in view.code.text() and not view.banner.text() and analyst.window.tabs.save(analyst.tab)


def test_a_text_file_is_saved_in_its_own_words_or_only_after_asking(analyst, tmp_path, monkeypatch):
    (path := tmp_path / "a.mmdl").write_text(text := "-- mine\ncreate stream s as run generate_classes\n")
    analyst.window.tabs.take([path], None)
    assert analyst.window.tabs.save(analyst.tab) and path.read_text() == text
    analyst.document.edit("set", analyst.document.flow.with_param("s", "rows", 5))
    assert analyst.window.tabs.save(analyst.tab) and path.read_text().startswith("-- mine\nCREATE STREAM s")
    one = "AGGREGATE one(v REAL) : REAL { ITERATE: { INSERT INTO RETURN VALUES (1) } }"
    analyst.document.edit("define", replace(analyst.document.flow, aggregates={"one": one}))
    for button, is_saved in ((QMessageBox.StandardButton.No, False), (QMessageBox.StandardButton.Yes, True)):
        monkeypatch.setattr(QMessageBox, "exec", lambda _, button=button: button)
        assert analyst.window.tabs.save(analyst.tab) == is_saved == (one in path.read_text())


def test_during_a_run_text_waits_to_be_handed_over(analyst):
    text = """CREATE STREAM s AS RUN generate_classes USING (rows = NULL, rate = 200);
        AGGREGATE f(v REAL) : REAL { ITERATE: { INSERT INTO RETURN VALUES (1) } }; SELECT f(x1) FROM s"""
    write(analyst, text)
    apply(analyst)
    analyst.run("running")
    write(analyst, text.replace("(1)", "(2)"))
    analyst.wait(lambda: "Ctrl+Enter" in analyst.tab.text.status.text())
    assert "(1)" in analyst.document.flow.aggregates["f"]
    apply(analyst)
    analyst.tab.diagram.select("query")
    analyst.wait(
        lambda: any(2 in it.table()["f"].to_pylist() for it in analyst.tab.controls.shown.views.get("query", ()))
    )


def test_a_query_is_typed_over_several_lines(analyst, tmp_path):
    analyst.open(tmp_path / "a.json", {"sea": box("generate_classes", rows=300), "q": box("sql", "sea")})
    analyst.click("q")
    code = analyst.tab.settings.form.editors["query"].code
    code.setFocus()
    code.selectAll()
    code.insertPlainText("SELECT x1\nFROM sea")
    analyst.qtbot.keyClick(code, Qt.Key.Key_Return, Qt.KeyboardModifier.ControlModifier)
    assert analyst.document.flow.boxes["q"].using == {"query": "SELECT x1\nFROM sea"} and not analyst.problems()
