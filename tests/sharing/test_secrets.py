"""Secrets stay out of all that is made from a flow, and go only where they are for."""

import io
import json
import os
import zipfile
from pathlib import Path

import pytest

from tests.harness import box, plan_of, problems
from workbench import documents
from workbench.catalog import catalog_of
from workbench.cli.main import main
from workbench.core.base import secret_store
from workbench.core.flow.flow_file import from_json, to_text
from workbench.core.flow.withholding import without_secrets
from workbench.sharing.packing import pack
from workbench.sharing.uses import IncludedData

TOKEN = "T0KEN"
ROWS = box("read_file", path="in.csv")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("x\n1\n")


@pytest.fixture
def set_secret(monkeypatch):
    def set_it(name, value, *options):
        monkeypatch.setattr("sys.stdin", io.StringIO(f"{value}\n"))
        return main(["secret", "set", name, *options])

    return set_it


def save(boxes, **more):
    Path("flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes, **more}))


def mqtt(**using):
    pytest.importorskip("paho.mqtt")
    return {"it": box("read_mqtt", user="me", **using)}


def test_a_webhook_that_is_written_in_a_flow_runs_and_is_in_nothing_made_from_it(server, capsys):
    hook = f"{server.address}/{TOKEN}"
    save({"in": ROWS, "alarm": box("alert", "in", webhook=hook)}, notes=f"It posts to {hook}.")
    server.statuses = [404]
    records = ["--html", "o/page.html", "--report", "o/report.json", "--log", "o/log", "--checkpoint", "o/saved"]
    assert main(["check", "flow.json"]) == main(["run", "flow.json", *records]) == 0
    assert [path for path, *_ in server.posts] == [f"/{TOKEN}"]
    made = [path.read_bytes() for path in Path("o").rglob("*") if path.is_file()]
    for data in IncludedData:
        pack(documents.load(Path("flow.json")), Path("out.zip"), data)
        with zipfile.ZipFile("out.zip") as archive:
            made += map(archive.read, archive.namelist())
            archive.extractall(data)
    assert not any(TOKEN.encode() in each for each in made) and TOKEN not in "".join(capsys.readouterr())
    assert main(["trust", "all/flow.json"]) == main(["run", "all/flow.json"]) == 0
    assert len(server.posts) == 2, "its owner's copy still has the address"
    secret_store.path().unlink()
    assert main(["check", "all/flow.json"]) == 2 and "workbench secret set alarm-webhook" in capsys.readouterr().err


def test_a_resume_takes_a_new_webhook(server, capsys):
    for token in ("old", "new"):
        save({"in": ROWS, "alarm": box("alert", "in", webhook=f"{server.address}/{token}")})
        assert main(["run", "flow.json", "--checkpoint", "saved"]) == 0


@pytest.mark.parametrize(
    "spec",
    [
        box("alert", "in", webhook=[f"https://example.org/{TOKEN}"]),
        box("alert", "in", webhok=f"https://example.org/{TOKEN}"),
        box("alert", "in", webhook=f"https://me:{TOKEN}@example.org"),
        box("a_plug_in", "in", url=f"postgresql://me:{TOKEN}@example.org/db", api_password=TOKEN),
        box("write_mqtt", "in", user="me", password=TOKEN),
    ],
)
@pytest.mark.parametrize("is_within", [False, True])
def test_a_secret_in_a_faulty_box_or_a_model_type_is_withheld_too(spec, is_within, capsys):
    inside = {"model_types": {"kind": {"boxes": {"in": box("generate_sea"), "it": spec}}}}
    save({"one": box("kind")}, **inside) if is_within else save({"in": ROWS, "it": spec})
    assert main(["check", "flow.json"]) == 2 and TOKEN not in "".join(capsys.readouterr())
    flow = documents.load(Path("flow.json"))
    assert TOKEN not in to_text(without_secrets(flow, catalog_of(flow)))


def test_a_mistake_in_the_text_does_not_quote_a_secret(capsys):
    Path("flow.mmdl").write_text(f"RUN alert USING (webhook 'https://example.org/{TOKEN}');")
    assert main(["check", "flow.mmdl"]) == 2 and TOKEN not in capsys.readouterr().err


def test_a_service_sets_a_secret_without_the_window_and_a_redirect_is_not_followed(server, set_secret, capsys):
    assert set_secret("ops", f"{server.address}/{TOKEN}") == 0
    assert os.name != "posix" or secret_store.path().stat().st_mode & 0o777 == 0o600
    save({"in": ROWS, "alarm": box("alert", "in", webhook="secret:ops")})
    server.statuses = [307]
    assert main(["run", "flow.json"]) == main(["secret", "list"]) == 0
    assert [path for path, *_ in server.posts] == [f"/{TOKEN}"]
    said = "".join(capsys.readouterr())
    assert "ops: an address" in said and TOKEN not in said
    assert [main(["secret", "remove", "ops"]) for _ in range(2)] == [0, 2]
    assert set_secret("untied", "hunter2") == set_secret("portless", "hunter2", "--for", "broker") == 2


def test_a_password_goes_only_to_its_own_server_and_in_clear_only_with_leave(set_secret):
    set_secret("pw", TOKEN, "--for", "broker.invalid:1883")
    set_secret("hook", f"http://hooks.invalid/{TOKEN}")
    own = {"password": "secret:pw", "host": "Broker.invalid"}
    assert not problems(mqtt(**own, tls=True))
    for boxes, why in [
        (mqtt(**own), "would go unencrypted to broker.invalid:1883"),
        (mqtt(**own, tls=True, port=1), "is for broker.invalid:1883, so it is not sent to broker.invalid:1"),
        (mqtt(password="secret:pw"), "not sent to 127.0.0.1:1883"),
        (mqtt(password="secret:hook"), "is an address"),
        ({"g": box("generate_sea"), "it": box("alert", "g", webhook="secret:pw")}, "is a password"),
        ({"g": box("generate_sea"), "it": box("alert", "g", webhook="secret:hook")}, "would go unencrypted"),
    ]:
        assert why in (said := str(problems(boxes))) and TOKEN not in said
    set_secret("pw", TOKEN, "--for", "broker.invalid:1883", "--in-clear")
    assert (
        'sends the secret "pw" to mqtt://Broker.invalid:1883/workbench, unencrypted'
        in plan_of(mqtt(**own)).boxes["it"].uses
    )


def test_one_more_broker_in_the_list_gets_no_password(set_secret):
    pytest.importorskip("confluent_kafka")
    set_secret("pw", TOKEN, "--for", "a.invalid:9092,b.invalid:9092")
    using = {"user": "me", "password": "secret:pw", "tls": True}
    assert not problems({"it": box("read_kafka", servers="b.invalid:9092", **using)})
    assert "is not sent" in str(problems({"it": box("read_kafka", servers="a.invalid:9092, c.invalid:9092", **using)}))


def test_paths_and_addresses_take_the_variables_that_are_offered_to_flows(monkeypatch, tmp_path):
    for name, value in {"DATA": tmp_path, "SITE": "north", "HOST": "127.0.0.2", "PORT": 1}.items():
        monkeypatch.setenv(f"WORKBENCH_VAR_{name}", str(value))
    out = box("write_file", "in", path="${WORKBENCH_VAR_SITE}.csv")
    save({"in": box("read_file", path="${WORKBENCH_VAR_DATA}/in.csv"), "out": out})
    assert main(["run", "flow.json"]) == 0 and Path("north.csv").exists()
    flow = documents.load(Path("flow.json"))
    assert flow.moved_to(tmp_path / "other", catalog_of(flow)).boxes == flow.boxes
    listener = box("read_tcp", host="${WORKBENCH_VAR_HOST}", port="${WORKBENCH_VAR_PORT}")
    assert plan_of({"it": listener}).boxes["it"].uses == ["listens on 127.0.0.2:1"]
    assert "WORKBENCH_VAR_NONE is not set" in str(problems({"it": box("read_file", path="${WORKBENCH_VAR_NONE}")}))


@pytest.mark.parametrize(
    "spec",
    [
        box("write_file", "g", path="${WORKBENCH_MQTT_PASSWORD}.csv"),
        box("read_file", path="${WORKBENCH_MQTT_PASSWORD}"),
        box("read_tcp", host="${WORKBENCH_MQTT_PASSWORD}.invalid"),
        box("alert", "g", webhook="https://hooks.invalid/${WORKBENCH_MQTT_PASSWORD}"),
    ],
)
def test_a_variable_is_no_way_to_a_secret(spec, monkeypatch):
    monkeypatch.setenv("WORKBENCH_MQTT_PASSWORD", TOKEN)
    said = str(problems({"g": box("generate_sea"), "it": spec}))
    assert "only variables whose names start with WORKBENCH_VAR_" in said and TOKEN not in said


def test_no_box_reads_the_file_of_secrets(set_secret):
    set_secret("ops", f"https://hooks.invalid/{TOKEN}")
    assert "private" in str(problems({"it": box("read_file", path=str(secret_store.path().with_name("s*.json")))}))


def test_a_flow_without_secrets_is_left_as_it_is():
    boxes = {
        "g": box("generate_sea"),
        "a": box("alert", "g", webhook="$WORKBENCH_WEBHOOK"),
        "t": box("read_tcp", port=1),
    }
    flow = from_json({"mmdl": 1, "boxes": boxes}, Path())
    assert without_secrets(flow, catalog_of(flow), keep=True) == flow and not secret_store.stored()
