import sys

from PySide6.QtWidgets import QDialog, QRadioButton

from tests.harness import box
from tests.sharing.test_colleagues import LACKING
from workbench.gui.window.share_dialogs import Contents


def test_the_window_lists_what_an_archive_and_a_page_will_hold_before_either_is_written(analyst, tmp_path, monkeypatch):
    def read(dialog):
        for button in dialog.findChildren(QRadioButton)[-1:]:
            button.click()
        assert not dialog.go.isEnabled()
        analyst.wait(dialog.go.isEnabled)
        listed.append(dialog.findChild(Contents).toPlainText().splitlines()[1:])
        return QDialog.DialogCode.Rejected

    (tmp_path / "x.csv").write_text("who,n\nAnn,1\nBo,2\n")
    boxes, listed = {"in": box("read_file", path="x.csv"), "some": box("select", "in", ignore="who")}, []
    analyst.open(tmp_path / "f.json", boxes)
    analyst.run()
    monkeypatch.setattr(QDialog, "exec", read)
    analyst.window.file_menu.share.trigger()
    analyst.window.file_menu.page.trigger()
    assert listed == [["in: all rows of x.csv", "    with: n", "    without: who"], ["some", "    Rows: 2 rows of n"]]


def test_the_window_names_all_that_a_flow_lacks_at_once(analyst, tmp_path, monkeypatch):
    for module in ("river", "psycopg"):
        monkeypatch.setitem(sys.modules, module, None)
    analyst.open(tmp_path / "f.json", LACKING)
    assert analyst.problems().keys() == LACKING.keys() - {"local"}
    lacks = ("river extra", "postgres extra", '"their_box"', "gone.csv", "gone.model")
    assert all(it in analyst.tab.banner.text() for it in lacks)
