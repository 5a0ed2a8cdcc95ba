import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from tests.harness import box
from workbench.gui.running.setup import RunChoices, SetupDialog

FLOW = {"rows": box("generate_sea", rows=None, rate=2000), "bayes": box("naive_bayes", "rows")}


def test_run_goes_on_from_stop_and_a_changed_flow_can_start_afresh(analyst, new_analyst, tmp_path, monkeypatch):
    def tick_checkpoints(dialog):
        dialog.remote.click()
        dialog.accept()
        assert "address" in dialog.complaint.text() and not dialog.result()
        dialog.here.click()
        dialog.saves.click()
        return True

    def run_and_stop():
        analyst.run("running")
        analyst.wait(lambda: controls.snapshot.boxes["bayes"].rows_in > begins_after + 200)
        analyst.press("stop")
        analyst.wait_for("stopped")
        return controls.snapshot

    analyst.open(tmp_path / "flow.json", FLOW)
    controls, begins_after = analyst.tab.controls, 0
    monkeypatch.setattr(SetupDialog, "exec", tick_checkpoints)
    controls.setup.choose.trigger()
    begins_after = run_and_stop().rows
    assert run_and_stop().remarks == (f"Resumed after {begins_after:,} rows.",)
    analyst.set("bayes", window="77")
    begins_after = 0
    assert "Starting afresh: bayes." in run_and_stop().remarks[1]
    for path in (tmp_path / "flow.checkpoints").glob("*.checkpoint"):
        path.write_bytes(b"damaged")
    analyst.run("refused")
    assert controls.snapshot.unresumable
    controls.setup.afresh.trigger()
    analyst.wait_for("running")
    assert not controls.snapshot.remarks
    (other := new_analyst()).window.tabs.open(tmp_path / "flow.json")
    assert other.tab.controls.setup.choice == RunChoices("flow.checkpoints")
