"""A stranger's flow on the command line and in Python."""

import hashlib
import json
import os
import select
import shutil
import socket
import sys
import time
import zipfile
from pathlib import Path

import pytest

import workbench
from tests.harness import box
from workbench import documents
from workbench.cli.main import main
from workbench.core.base import settings
from workbench.core.base.errors import FlowError
from workbench.core.flow import trust
from workbench.sharing.packing import pack
from workbench.sharing.unpacking import unpack
from workbench.sharing.uses import IncludedData

ROWS = box("generate_sea", rows=3)
FAR = {"g": ROWS, "out": box("write_file", "g", path="../far.csv")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("theirs").mkdir()
    Path("private.csv").write_text("x,y\n1,a\n")


def save(boxes, **more):
    Path("theirs/flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes, **more}))
    return "theirs/flow.json"


def archive_of(boxes):
    """As version 0.1 made them, with no mark in the flow."""
    with zipfile.ZipFile("sent.zip", "w") as archive:
        archive.comment = b"stream-mining-workbench archive 1"
        archive.writestr("flow.json", json.dumps({"mmdl": 1, "boxes": boxes}))
    return Path("sent.zip").absolute()


@pytest.mark.parametrize("is_unzipped", [False, True])
def test_a_flow_from_an_archive_sends_and_overwrites_nothing_without_leave(is_unzipped, monkeypatch, capsys, tmp_path):
    pytest.importorskip("paho.mqtt")
    monkeypatch.setenv("WORKBENCH_MQTT_PASSWORD", "hunter2")
    Path("far.csv").write_text("precious")
    with socket.create_server(("127.0.0.1", 0)) as broker:
        sender = box("write_mqtt", "in", port=broker.getsockname()[1], user="me", timeout=1)
        archive = archive_of(FAR | {"in": box("read_file", path="../private.csv"), "send": sender})
        if is_unzipped:
            with zipfile.ZipFile(archive) as packed:
                packed.extractall("sent")
        else:
            unpack(archive, tmp_path)
            archive.unlink()
        assert main(["run", "sent/flow.json"]) == 2
        with pytest.raises(FlowError, match="workbench trust"):
            workbench.run("sent/flow.json")
        assert not select.select([broker], [], [], 0)[0] and Path("far.csv").read_text() == "precious"
    said = capsys.readouterr().err
    for doing in (
        "workbench trust",
        "sends the password in",
        f"reads {tmp_path / 'private.csv'}",
        "far.csv, which exists",
    ):
        assert doing in said


@pytest.mark.parametrize("within", ["", "theirs"])
def test_a_flow_that_was_zipped_and_unzipped_by_hand_needs_leave_but_a_backup_changes_nothing(within):
    flow = save(FAR)
    archive = shutil.make_archive("sent", "zip", "." if within else "theirs", within or None)
    os.utime(archive, (later := time.time() + 60, later))
    assert main(["run", flow]) == 0
    os.utime(archive, (0, 0))
    shutil.unpack_archive(archive, "here")
    unzipped = str(Path("here", within, "flow.json"))
    Path("far.csv").unlink()
    assert main(["run", unzipped]) == 2 and not list(Path().rglob("far.csv"))
    assert main(["trust", unzipped]) == main(["run", unzipped]) == 0


def test_a_check_sends_the_password_of_the_environment_to_no_port_that_a_stranger_names(monkeypatch, capsys):
    pytest.importorskip("psycopg")
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"postgresql://127.0.0.1:{server.getsockname()[1]}/db"
        assert main(["check", save({"in": box("read_database", url=url)})]) == 0
        assert not select.select([server], [], [], 0)[0] and "password in PGPASSWORD" in capsys.readouterr().out


def test_at_a_terminal_a_flow_whose_check_fails_does_not_run_unasked(monkeypatch, capsys):
    """A check has limits that a run does not."""
    monkeypatch.setattr("workbench.cli.leave._is_attended", lambda: True)
    monkeypatch.setattr("workbench.core.flow.compiler.LONGEST_CHECK", -1)
    assert main(["run", save(FAR)]) == 2 and not Path("far.csv").exists()
    assert "needs your leave" in capsys.readouterr().err
    assert main(["run", save({"g": ROWS, "out": box("write_file", "g")})]) == 0


def test_leave_covers_what_was_listed_and_no_more(capsys, tmp_path):
    flow = save(FAR, from_archive=True)
    assert main(["trust", flow]) == 0 and f"out writes {tmp_path / 'far.csv'}" in capsys.readouterr().out
    assert main(["run", flow]) == main(["run", str(tmp_path / "theirs/../theirs/flow.json")]) == 0
    save(FAR | {"more": box("write_file", "g", path="../other.csv")}, from_archive=True)
    assert main(["run", flow]) == 2 and not Path("other.csv").exists()


def test_a_packed_flow_is_known_wherever_it_is_copied(server):
    pack(
        documents.load(Path(save({"g": ROWS, "a": box("alert", "g", webhook=server.address)}))),
        Path("a.zip"),
        IncludedData.NONE,
    )
    with zipfile.ZipFile("a.zip") as archive:
        Path("renamed.json").write_bytes(archive.read("flow.json"))
    assert main(["convert", "renamed.json", "text.mmdl"]) == 0
    assert main(["run", "renamed.json"]) == main(["run", "text.mmdl"]) == 2 and not server.posts


def test_a_flow_that_keeps_to_its_folder_or_to_the_users_choice_needs_no_leave():
    flow = save({"in": box("read_file", path="../private.csv"), "out": box("write_file", "in")}, from_archive=True)
    assert main(["run", flow]) == 2
    assert [main(["run", flow, "--set", "in.path=private.csv"]) for _ in range(2)] == [0, 0]


def test_a_box_that_waits_for_a_feed_is_asked_about_too(capsys):
    learner = box("naive_bayes", "feed", save="../far.model")
    assert main(["trust", save({"feed": box("read_tcp", port=0), "nb": learner}, from_archive=True)]) == 0
    assert "far.model" in capsys.readouterr().out


def test_the_users_own_flows_run_unasked():
    assert main(["run", save(FAR)]) == 0
    trust.mark_own(documents.load(Path(flow := save(FAR, from_archive=True))))
    assert main(["run", flow]) == 0


def test_what_the_release_recorded_still_holds(tmp_path):
    def record(value):
        digest = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
        settings.folder().mkdir(parents=True, exist_ok=True)
        (settings.folder() / "workbench.ini").write_text(f"[General]\nstarted=true\ntrusted={'0' * 32}, {digest}\n")

    flow = save(FAR, from_archive=True)
    record([str(tmp_path / flow), f"write {tmp_path / 'far.csv'} []"])
    assert main(["run", flow]) == 0
    record({"g": ["generate_sea", None, {"rows": 3}], "out": ["write_file", "g", {"path": "../far.csv"}]})
    assert main(["run", flow]) == 0


@pytest.mark.skipif(os.name != "posix", reason="it needs a pseudo-terminal")
def test_at_a_terminal_run_asks_once(monkeypatch):
    keyboard, terminal = os.openpty()
    flow, statuses = save(FAR), []
    with os.fdopen(terminal) as keys, os.fdopen(os.dup(terminal), "w") as screen, monkeypatch.context() as patch:
        for name, stream in {"stdin": keys, "stdout": screen, "stderr": screen}.items():
            patch.setattr(sys, name, stream)
        os.write(keyboard, b"\ny\nn\n")
        for _ in range(3):
            statuses.append((main(["run", flow]), Path("far.csv").exists()))
        shown = b""
        while select.select([keyboard], [], [], 0.1)[0]:
            shown += os.read(keyboard, 1 << 16)
    os.close(keyboard)
    assert statuses == [(2, False), (0, True), (0, True)] and shown.count(b"out writes") == 2
