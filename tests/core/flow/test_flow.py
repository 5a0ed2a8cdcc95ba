import json
import shutil
from pathlib import Path

import pytest

import workbench
from tests.cases.flows import table
from tests.harness import baskets, box, problems
from workbench import examples
from workbench.catalog import CATALOG
from workbench.core.base.errors import FlowError
from workbench.core.flow.flow import Arrow
from workbench.core.flow.flow_file import load_flow, save_flow

FIXTURES = Path(__file__).parents[2] / "fixtures"
VERSION_1 = FIXTURES / "flow_v1.json"


@pytest.mark.parametrize(
    "path", [*FIXTURES.glob("flow_*.json"), *examples.FOLDER.glob("*.json")], ids=lambda path: path.name
)
def test_open_and_save_changes_no_byte(path, tmp_path):
    save_flow(load_flow(path), tmp_path / "copy.json")
    assert (tmp_path / "copy.json").read_bytes() == path.read_bytes()


def test_a_version_one_flow_runs_after_its_folder_has_moved(tmp_path):
    folder = shutil.copytree(FIXTURES, tmp_path / "somewhere else")
    report = workbench.run(folder / VERSION_1.name)
    assert {name for name, status in report["boxes"].items() if not status["rows_in"]} == set()
    assert {spec.run for spec in load_flow(VERSION_1).boxes.values()} >= {
        "read_file",
        "bagging",
        "swim",
        "stream_kmeans",
    }
    assert (
        (folder / "out" / "predictions.csv")
        .read_text()
        .startswith("row,prediction,confidence,actual\n1,,,no\n2,no,1,yes\n")
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_flow_saved_on_windows_reads_the_same(encoding, tmp_path):
    (tmp_path / "flow.json").write_bytes(VERSION_1.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    flow = load_flow(tmp_path / "flow.json")
    assert (flow.boxes, flow.notes) == (load_flow(VERSION_1).boxes, load_flow(VERSION_1).notes)


def test_what_is_unknown_survives_an_edit_and_a_save(tmp_path):
    document = {"mmdl": 1, "k": 0, "colour": [1], "boxes": {"a": {"run": "future", "using": {"x": {"y": 1}}, "pin": 2}}}
    (tmp_path / "flow.json").write_text(json.dumps(document))
    save_flow(load_flow(tmp_path / "flow.json").with_positions({"a": (1, 2)}), tmp_path / "flow.json")
    assert json.loads((tmp_path / "flow.json").read_text()) == document | {"canvas": {"a": [1, 2]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mmdl": 1,\n "boxes": {,}}', "line 2, column 12"),
        ("[]", "not a flow"),
        ('{"mmdl": 1, "boxs": {}}', '"boxes" is missing (it has "boxs")'),
        ('{"mmdl": 2, "boxes": {}}', "needs a newer workbench"),
        ('{"mmdl": true, "boxes": {}}', "format version"),
        ('{"mmdl": 1, "k": 1001, "boxes": {}}', "k must be"),
        ('{"mmdl": 1, "boxes": {"a": {"run": "x"}, "a": {"run": "y"}}}', '"a" is given twice'),
        ('{"mmdl": 1, "boxes": {"a": {"run": "x"}, "A": {"run": "y"}}}', "more than case"),
        ('{"mmdl": 1, "boxes": {"a.b": {"run": "x"}}}', "without dots"),
        ('{"mmdl": 1, "boxes": {"a": {"run": "x", "on": 3}}}', 'a: "on" must be'),
        ('{"mmdl": 1, "boxes": {"a": {"run": "x", "using": {"y": NaN}}}}', "JSON cannot"),
        ('{"mmdl": 1, "boxes": {}, "canvas": {"a": [1]}}', "[x, y]"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_file_is_refused_with_its_cause(text, message, tmp_path):
    (tmp_path / "flow.json").write_text(text)
    with pytest.raises(FlowError) as refusal:
        load_flow(tmp_path / "flow.json")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (box("naive_bays", "rows"), 'unknown box "naive_bays"; did you mean "naive_bayes"?'),
        (box("naive_bayes", "rows", target="Class"), 'no column "Class" in rows; did you mean "class"?'),
        (box("naive_bayes", "rows", windw=5), 'unknown parameter "windw"; did you mean "window"?'),
        (
            box("naive_bayes", "rows", slide=True),
            "slide must be a whole number of rows from 1 to 10,000,000, "
            'or a duration such as "10 min" (ms, s, min, h, days, weeks, months), not true',
        ),
        (
            box("swim", "shop", support=0),
            "support must be a number above 0 and at most 1, or null (chosen for the baskets), not 0",
        ),
        (box("naive_bayes", {"lern": "rows"}), 'naive_bayes has no input port "lern"; did you mean "learn"?'),
        (box("naive_bayes", {"classify": "rows"}), 'nothing is wired to its port "learn"'),
        (box("naive_bayes", "row"), 'no box named "row"; did you mean "rows"?'),
        (box("naive_bayes", "rows.model"), 'rows has no output port "model"; choose from rows'),
        (box("naive_bayes", ["rows", "rows"]), 'port "learn" takes one stream, not 2'),
        (
            box("swim", "rows"),
            'port "baskets" takes baskets, but rows gives rows; '
            "put a baskets box between, or for a file with one basket a line, set its format to baskets",
        ),
        (box("generate_blobs", "rows"), 'generate_blobs takes no input; remove its "on"'),
        (box("generate_blobs", burst=1), "bursts need a rate or a load"),
        (box("read_file"), "path is not set"),
        (box("filter", "it"), "is in a cycle (it → it); remove one of its arrows"),
        ({"run": "filter", "on": "rows", "usng": {}}, 'unknown key "usng"; did you mean "using"?'),
    ],
)
def test_a_mistake_gives_one_problem_on_its_own_box(statement, message):
    assert problems({"rows": table(5), "shop": baskets(["a"]), "it": statement, "after": box("sink", "it")}) == [
        f"it: {message}"
    ]


def test_a_cycle_is_shown_on_each_of_its_boxes():
    found = problems({"a": box("filter", "b"), "b": box("filter", "a"), "after": box("sink", "b")})
    assert found == [f"{name}: is in a cycle (a → b → a); remove one of its arrows" for name in "ab"]


def test_renaming_and_deleting_a_box_keep_the_wiring_whole():
    flow = load_flow(VERSION_1).renamed("bayes", "nb", CATALOG)
    assert {Arrow("nb", "model", "counts", "rows"), Arrow("vertical", "tuples", "nb", "learn")} <= set(
        flow.arrows(CATALOG)
    )
    assert "nb" in flow.canvas and "bayes" not in flow.canvas
    assert not [
        arrow for arrow in flow.without_box("nb", CATALOG).arrows(CATALOG) if "nb" in (arrow.source, arrow.target)
    ]


def test_a_flow_seen_from_another_folder_leads_to_the_same_files():
    flow = load_flow(VERSION_1).moved_to(FIXTURES / "sub", CATALOG)
    assert (flow.boxes["days"].using["path"], flow.boxes["save"].using["path"]) == (
        "../days.csv",
        "../out/predictions.csv",
    )
