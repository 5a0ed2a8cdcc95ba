"""What someone who is sent a flow can do with it, and is told."""

import difflib
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.harness import box
from workbench import documents
from workbench.catalog import CATALOG, catalog_of
from workbench.cli.main import main
from workbench.core.flow.flow import BoxSpec
from workbench.core.flow.flow_file import to_text
from workbench.lang.writing import reworded

LACKING = {
    "in": box("read_file", path="gone.csv"),
    "model": box("saved_model", "in", path="gone.model"),
    "learn": box("river", "in"),
    "own": box("their_box", "in"),
    "store": box("write_database", "in", url="secret:shop"),
    "local": box("write_database", "in", url="here.db"),
    "out": box("write_file", "in", path="${WORKBENCH_VAR_SITE}.csv"),
}


@pytest.fixture
def flow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def saved(boxes):
        Path("flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
        return "flow.json"

    return saved


def test_an_archive_is_checked_without_a_trace_and_runs_in_one_folder_each_time(flow, tmp_path, capsys):
    Path("in.csv").write_text("n,m\n1,2\n3,4\n")
    boxes = {"in": box("read_file", path="in.csv"), "n": box("select", "in", columns="n")}
    assert main(["pack", flow(boxes | {"out": box("write_file", "n", path="n.csv")}), "sent.zip", "--data", "all"]) == 0
    assert "in: all rows of in.csv\n      with: n\n      without: m" in capsys.readouterr().out
    assert main(["check", "sent.zip"]) == 0 and not Path("sent").exists()
    assert main(["run", "sent.zip"]) == main(["run", "sent.zip"]) == 0
    assert [it.name for it in tmp_path.iterdir() if it.name.startswith((".", "sent")) and it.is_dir()] == ["sent"]
    assert Path("sent/n.csv").read_text() == "n\n1\n3\n"
    assert main(["pack", "flow.json", "sent.zip"]) == 0 and main(["run", "sent.zip"]) == 2
    assert Path("sent (2)/flow.json").exists()


def test_pack_replaces_nothing_but_an_archive(flow):
    Path("in.csv").write_text("n\n1\n")
    own = flow({"in": box("read_file", path="in.csv")})
    assert main(["pack", own, "in.csv"]) == main(["pack", own, own]) == 2
    assert Path("in.csv").read_text() == "n\n1\n"


def test_an_archive_that_reaches_outside_its_folder_runs_only_once_it_is_trusted(flow):
    Path("theirs").mkdir()
    shutil.move(flow({"g": box("generate_blobs", rows=5), "out": box("write_file", "g", path="../far.csv")}), "theirs")
    archive = shutil.make_archive("sent", "zip", "theirs")
    assert main(["run", archive]) == 2 and not Path("far.csv").exists()
    assert main(["trust", archive]) == main(["run", archive]) == 0 and Path("far.csv").exists()


def test_a_released_archive_runs(flow):
    assert main(["run", shutil.copy(Path(__file__).parents[1] / "fixtures/archive_v1.zip", "old.zip")]) == 0


@pytest.mark.parametrize("command", ["check", "run"])
def test_every_extra_plug_in_and_file_that_is_lacking_is_told_at_once(flow, command, capsys, monkeypatch):
    for module in ("river", "psycopg"):
        monkeypatch.setitem(sys.modules, module, None)
    assert main([command, flow(LACKING)]) == 2
    told = capsys.readouterr().err
    lacks = ("gone.csv", "gone.model", "river extra", "postgres extra", "the plug-in", "secret set shop", "_VAR_SITE")
    assert [told.count(it) for it in lacks] == [1] * len(lacks)


def test_a_flow_in_text_opens_without_its_plug_ins_and_names_them_all(flow, capsys):
    Path("flow.mmdl").write_text(
        "CREATE STREAM a AS RUN read_file USING (path = 'gone.csv');\n"
        "CREATE STREAM b AS RUN their_box ON a;\nCREATE STREAM c AS RUN also_theirs ON b;"
    )
    assert main(["check", "flow.mmdl"]) == 2
    told = capsys.readouterr().err
    assert "gone.csv" in told and told.count("install the plug-in") == 2


def changed_lines(before, after):
    return [line for line in difflib.ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"]


def test_a_change_to_one_box_is_one_line_of_a_flow_file():
    flow = documents.load(Path(__file__).parents[1] / "fixtures/flow_v1.json")
    name = next(iter(flow.boxes))
    flow = flow.with_positions(dict.fromkeys(flow.boxes, (0, 0)))
    for other in (flow.with_param(name, "rate", 77), flow.with_positions({name: (5.2, 5)})):
        assert len(changed_lines(to_text(flow), to_text(other))) == 2


def test_a_change_to_one_box_leaves_the_rest_of_someones_text_alone(tmp_path):
    text = "-- mine\nCREATE  STREAM a AS RUN generate_blobs;\n\n-- few\nCREATE STREAM b AS\n  RUN sample ON a;  -- so\n"
    flow = documents.from_text(text, tmp_path)
    now = flow.with_param("b", "every", 3).with_box("c", BoxSpec("histogram", "b"))
    assert reworded(text, flow, now, catalog_of) == (
        "-- mine\nCREATE  STREAM a AS RUN generate_blobs;\n\n-- few\n"
        "CREATE STREAM b AS RUN sample ON a USING (every = 3);  -- so\nCREATE STREAM c AS RUN histogram ON b;\n"
    )
    assert "sample" not in reworded(text, flow, flow.without_box("b", CATALOG), catalog_of)
