import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness import box, plan_of, problems, run, running
from tests.models.test_profile import public
from workbench.core.flow.flow import BoxSpec, Flow
from workbench.documents import load
from workbench.sharing.packing import pack
from workbench.sharing.unpacking import unpack
from workbench.sharing.uses import IncludedData

ROWS = "39,clerk,low\n50,smith,high\n999,clerk,low\n"
PROSE = """1. Title: Trades

2. Number of Instances: 3

7. Attribute Information:

    1. age       in years, at the
                 2 visits
    2. line of work: what they do
    3. class

8. Missing Attribute Values: none
"""


@pytest.mark.parametrize(
    "text",
    [
        "age\nline of work\nclass\n",
        '\ufeffage,"line of work",class',
        "name,type\nage,continuous\nline of work,symbolic\nclass,symbolic",
        "| A comment: with a colon\nlow, high.\n\nage: continuous.\nline of work: clerk, smith.\n",
        "class.\nage: continuous.\nline of work: clerk,\n smith.\nclass: low, high.",
        "@relation r\n@attribute age real\n@ATTRIBUTE 'line of work' string\n@attribute class{low,high}",
        "1 age\n2 line of work\n3 class",
        PROSE,
    ],
)
def test_names_come_from_a_second_file(tmp_path, text):
    (tmp_path / "in.data").write_text(ROWS)
    (tmp_path / "in.names").write_text(text, "utf-8")
    outcome = run({"in": box("read_file", path="in.data", names_from="in.names")}, folder=tmp_path)
    assert outcome["in"].to_pylist()[0] == {"age": 39, "line of work": "clerk", "class": "low"}
    assert tmp_path / "in.names" in outcome.box("in").reads


def test_columns_past_the_last_name_keep_their_numbers():
    using = {"path": public("nsl_kdd_train20.txt"), "names_from": public("nsl_kdd_field_names.csv")}
    source = plan_of({"in": box("read_file", **using)}).checked().boxes["in"]
    names = source.streams["rows"].schema.names
    assert (names[0], names[-3:]) == ("duration", ["dst_host_srv_rerror_rate", "column42", "column43"])
    assert "only the first 41 columns named" in source.notes["layout"]
    assert source.first_rows().schema.names == names


@pytest.mark.parametrize(
    ("using", "words"),
    [
        ({"names_from": "gone.names"}, "no file gone.names"),
        ({"names_from": "four.names"}, "4 columns are named, but the rows of in.data have 3"),
        ({"names_from": "empty.names"}, "has no names"),
        ({"names_from": "four.names", "names": ["a"]}, "not both"),
        ({"names_from": "four.names", "header": True}, "names its own columns"),
        ({"ignore": ["column9"]}, 'no column "column9"'),
        ({"ignore": ["column1", "column2", "column3"]}, "no columns of in.data are left"),
        ({"missing_in": {"column2": "1"}}, "not of numbers"),
        ({"missing_in": {"column1": "none"}}, '"none" is not a number'),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, using, words):
    for name, text in {"in.data": ROWS, "four.names": "a,b,c,d", "empty.names": "\n"}.items():
        (tmp_path / name).write_text(text)
    (problem,) = problems({"in": box("read_file", path="in.data", **using)}, folder=tmp_path)
    assert words in problem


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_a_source_leaves_columns_out_and_takes_a_number_for_missing_in_one_column(tmp_path, name):
    (tmp_path / "in.csv").write_text("id,age,cost\n1,999,999\n2,-1,5\n3,40,7\n")
    pq.write_table(pa.table({"id": [1, 2, 3], "age": [999, -1, 40], "cost": [999, 5, 7]}), tmp_path / "in.parquet")
    outcome = run({"in": box("read_file", path=name, ignore=["id"], missing_in={"age": "999 -1"})}, folder=tmp_path)
    assert outcome["in"].to_pydict() == {"age": [None, None, 40], "cost": [999, 5, 7]}


@pytest.mark.parametrize("data", [IncludedData.SAMPLE, IncludedData.ALL])
def test_an_archive_has_the_names_and_not_the_columns_that_the_source_leaves_out(tmp_path, data):
    (tmp_path / "in.data").write_text(ROWS)
    (tmp_path / "in.names").write_text("age,work,class")
    using = {"path": "in.data", "names_from": "in.names", "ignore": ["work"]}
    pack(Flow({"in": BoxSpec("read_file", using=using)}, folder=tmp_path), tmp_path / "out.zip", data)
    (tmp_path / "there").mkdir()
    flow = load(unpack(tmp_path / "out.zip", tmp_path / "there"))
    assert not any(b"smith" in it.read_bytes() for it in flow.folder.rglob("*") if it.is_file())
    rows = run({"in": box("read_file", **flow.boxes["in"].using)}, folder=flow.folder)["in"]
    assert rows.to_pydict() == {"age": [39, 50, 999], "class": ["low", "high", "low"]}


def test_a_followed_file_takes_names_markers_and_columns_to_leave_out(tmp_path):
    (tmp_path / "in.data").write_text(ROWS)
    (tmp_path / "in.names").write_text("age,work,class")
    using = {"names_from": "in.names", "ignore": ["work"], "missing_in": {"age": "999"}}
    with running({"in": box("read_file", path="in.data", follow=True, **using)}, folder=tmp_path) as flow:
        assert flow.until_rows("in", 3).to_pydict() == {"age": [39, 50, None], "class": ["low", "high", "low"]}
