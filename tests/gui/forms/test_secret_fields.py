"""Secrets in the window."""

import pytest
from PySide6.QtWidgets import QApplication, QDialog

from tests.harness import box
from workbench.core.base import secret_store
from workbench.core.base.secret_store import Secret

HOOK = "https://hooks.invalid/T0KEN"
ROWS = box("generate_sea", rows=3)


def test_a_typed_webhook_goes_to_the_settings_and_replaces_no_other(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"g": ROWS, "alarm": box("alert", "g")})
    for hook, name in ((HOOK, "alarm-webhook"), (f"{HOOK}2", "alarm-webhook-2"), (HOOK, "alarm-webhook")):
        analyst.set("alarm", webhook=hook)
        assert analyst.tab.settings.form.editors["webhook"].line.displayText() == f"secret:{name}"
        assert secret_store.stored()[name] == Secret(hook) and not analyst.problems()
    analyst.shortcut("Ctrl+S")
    assert '"secret:alarm-webhook"' in (tmp_path / "flow.json").read_text()


def test_a_typed_password_is_tied_to_its_broker_and_goes_in_clear_only_if_allowed(analyst, tmp_path, monkeypatch):
    pytest.importorskip("paho.mqtt")
    analyst.open(tmp_path / "flow.json", {"it": box("read_mqtt", host="broker.invalid", user="me", password=None)})
    for answer in (QDialog.DialogCode.Rejected, QDialog.DialogCode.Accepted):
        monkeypatch.setattr(QDialog, "exec", lambda _, answer=answer: answer)
        analyst.set("it", password="hunter2")
        assert ("unencrypted" in str(analyst.problems())) == (answer == QDialog.DialogCode.Rejected)
    assert secret_store.stored() == {"it-password": Secret("hunter2", ("broker.invalid:1883",), True)}
    analyst.set("it", host="other.invalid")
    assert "is not sent to other.invalid:1883" in analyst.problems()["it"]


def test_a_webhook_in_an_older_flow_is_neither_shown_in_the_form_nor_copied(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"g": ROWS, "alarm": box("alert", "g", webhook=HOOK)})
    analyst.click("alarm")
    assert "T0KEN" not in analyst.tab.settings.form.editors["webhook"].line.displayText()
    analyst.shortcut("Ctrl+C")
    copies = [QApplication.clipboard().text()]
    code = analyst.tab.text.code
    code.show_text(analyst.document.text)
    code.selectAll()
    code.copy()
    copied = QApplication.clipboard().mimeData()
    copies += [copied.text(), copied.html() + copied.text()]
    assert all("secret:alarm-webhook" in it and "T0KEN" not in it for it in copies)
    assert secret_store.stored()["alarm-webhook"].value == HOOK
