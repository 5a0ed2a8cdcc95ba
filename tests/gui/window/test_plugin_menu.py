import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog

from tests.harness import box
from tests.plugins.test_classifiers import INSTALLED
from tests.plugins.test_installed import COUNT
from workbench.catalog import CATALOG
from workbench.gui.widgets import dialogs


def test_a_chosen_folder_fills_the_palette_and_mends_the_open_flow_until_it_is_given_up(
    analyst, new_analyst, plugins, tmp_path, monkeypatch
):
    told = []
    monkeypatch.setattr(dialogs, "tell", lambda _, text: told.append(text))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(plugins))
    (plugins / "count.py").write_text(COUNT)
    (plugins / "broken.py").write_text("1 / 0")
    (tmp_path / "in.csv").write_text("x,y\n1,a\n2,b\n")
    analyst.open(tmp_path / "flow.json", {"in": box("read_file", path="in.csv"), "it": box("count", "in")})
    assert 'unknown box "count"' in analyst.problems()["it"]
    analyst.click("it")

    analyst.window.plugin_menu.choose.trigger()
    analyst.wait(lambda: told)
    assert f"{plugins / 'broken.py'}, line 1" in told[0] and not analyst.problems()
    assert analyst.tab.box_list.findItems("count", Qt.MatchFlag.MatchExactly)
    assert "window" in analyst.tab.settings.form.editors and analyst.document.history.isClean()
    analyst.run()
    assert analyst.tab.controls.snapshot.boxes["it"].summary == "1 report"

    assert str(plugins) in new_analyst().window.plugin_menu.forget.text()
    analyst.window.plugin_menu.forget.trigger()
    analyst.wait(lambda: "count" not in CATALOG)
    assert 'unknown box "count"' in analyst.problems()["it"]
    assert not analyst.tab.box_list.findItems("count", Qt.MatchFlag.MatchExactly)


def test_a_classifier_is_in_the_palette_has_a_learners_form_and_is_offered_to_bagging(
    analyst, plugins, tmp_path, monkeypatch
):
    monkeypatch.setattr(dialogs, "tell", lambda *_: None)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(plugins))
    (plugins / "last.py").write_text(INSTALLED)
    boxes = {"rows": box("generate_sea"), "one": box("last", "rows"), "many": box("bagging", "rows")}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.window.plugin_menu.choose.trigger()
    analyst.wait(lambda: not analyst.problems())
    assert analyst.tab.box_list.findItems("last", Qt.MatchFlag.MatchExactly)
    analyst.click("one")
    assert {"does", "target"} <= analyst.tab.settings.form.editors.keys()

    analyst.click("many")
    editors = analyst.tab.settings.form.editors
    editors["learner"].combo.activated.emit(editors["learner"].combo.findText("last"))
    assert list(editors["settings"].editors) == ["does"] and not analyst.problems()
