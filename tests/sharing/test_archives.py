import json
import shutil
import stat
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import workbench
from tests.harness import box, run
from workbench.core.base.errors import FlowError
from workbench.core.flow.flow_file import from_json, load_flow
from workbench.sharing.packing import pack
from workbench.sharing.tables import save_table
from workbench.sharing.unpacking import is_archive, unpack
from workbench.sharing.uses import IncludedData

ROWS = pa.table({"n": np.arange(3000.0), "t": [f"two\nlines {n}" if n % 100 == 0 else f"t{n}" for n in range(3000)]})


@pytest.fixture
def home(tmp_path):
    for name in ("home", "away"):
        (tmp_path / name).mkdir()
    return tmp_path / "home"


def sent(home, boxes, data):
    """The flow as whoever gets the archive has it."""
    pack(from_json({"mmdl": 1, "boxes": boxes}, home), archive := home.parent / "sent.zip", data)
    path = unpack(archive, home.parent / "away")
    assert str(home.parent) not in path.read_text()
    return json.loads(path.read_text())["boxes"], path.parent


@pytest.mark.parametrize("ending", ["csv", "jsonl", "arff", "parquet", "xlsx", "sqlite"])
@pytest.mark.parametrize(("data", "rows"), [(IncludedData.SAMPLE, 1000), (IncludedData.ALL, 3000)])
def test_the_data_in_an_archive_reads_as_it_did_at_home(home, ending, data, rows):
    save_table(ROWS, home / f"x.{ending}")
    boxes, folder = sent(home, {"in": box("read_file", path=str(home / f"x.{ending}"), rate=1e9)}, data)
    shutil.rmtree(home)
    assert run(boxes, folder=folder)["in"] == ROWS.slice(0, rows) and boxes["in"]["using"]["rate"] == 1e9
    assert boxes["in"]["using"]["path"].endswith(ending) or ending in ("xlsx", "sqlite")


def test_a_sample_whose_dates_would_be_ambiguous_is_sent_with_its_types(home):
    (home / "x.csv").write_text("day;n\n" + "01/02/2024;1,5\n" * 1500 + "25/02/2024;2\n")
    at_home = {"in": box("read_file", path="x.csv", delimiter=";", time="day")}
    boxes, folder = sent(home, at_home, IncludedData.SAMPLE)
    assert run(boxes, folder=folder)["in"] == run(at_home, folder=home)["in"].slice(0, 1000)
    assert boxes["in"]["using"] == {"path": "data/x.parquet", "time": ["day"]}


def test_a_sample_holds_nothing_but_the_sample(home):
    (home / "x.json").write_text(json.dumps({"rows": [{"n": 1}], "staff": [{"name": "secret"}]}))
    (home / "like.csv").write_text("n\n" + "1\n" * 2000 + "secret\n")
    boxes = {"in": box("read_file", path="x.json", records="rows"), "feed": box("read_tcp", example="like.csv")}
    _, folder = sent(home, boxes | {"later": box("read_file", path="secret/*.csv", follow=True)}, IncludedData.SAMPLE)
    files = list(folder.glob("**/*.*"))
    assert len(files) == 3 and not any(b"secret" in file.read_bytes() for file in files)


def test_namesakes_patterns_and_outputs_each_get_a_place_of_their_own(home):
    for number, name in enumerate(["a/x.csv", "b/x.csv", "logs[1]/1.csv", "logs[1]/2.csv", "logs[1]/secret.txt"]):
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(f"n\n{number}\n")
    paths = {"a": "a/x.csv", "again": "b/../a/x.csv", "b": "b/x.csv", "logs": "logs[1]/*.csv"}
    boxes = {name: box("read_file", path=path) for name, path in paths.items()}
    boxes |= {"far": box("write_file", "a", path="../out.csv"), "near": box("write_file", "b", path="out.csv")}
    boxes, folder = sent(home, boxes, IncludedData.ALL)
    outcome = run(boxes, folder=folder)
    assert [outcome.column(name, "n") for name in paths] == [[0], [0], [1], [2, 3]]
    assert sorted(path.name for path in folder.glob("*.csv")) == ["out.csv", "out_2.csv"]
    assert len(list(folder.glob("data/**/*.*"))) == 4


def test_outputs_lose_their_folders_and_take_no_name_that_is_in_use(home):
    paths = {"a": "north/x.csv", "b": "south/x.csv", "c": "north/plain.csv", "d": "north/flow.json"}
    boxes = {"in": box("generate_sea", rows=3), "plain": box("write_file", "in")}
    boxes, _ = sent(home, boxes | {it: box("write_file", "in", path=paths[it]) for it in paths}, IncludedData.NONE)
    assert [boxes[it]["using"]["path"] for it in paths] == ["x.csv", "x_2.csv", "plain_2.csv", "flow_2.json"]


def test_an_archive_without_data_keeps_the_settings_and_needs_no_files(home):
    boxes, folder = sent(home, {"in": box("read_file", path="gone.csv", skip=2)}, IncludedData.NONE)
    assert boxes["in"]["using"] == {"path": "data/gone.csv", "skip": 2} and len(list(folder.iterdir())) == 1
    with pytest.raises(FlowError, match="in: no file"):
        sent(home, {"in": box("read_file", path="gone.csv")}, IncludedData.ALL)


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = stat.S_IFLNK << 16
    return member


@pytest.mark.parametrize(
    ("member", "content", "message"),
    [
        *(
            (name, b"x", "not a plain name")
            for name in ("../x", "data/../../x", "/x", "data\\..\\x", "C:x", "data/nul")
        ),
        (link("data/x"), b"..", "a link"),
        ("data/zeros", 101_000_000, "would unpack to 101.0 MB"),
        ("flow.json", b"{", "flow.json, line 1"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(tmp_path, member, content, message):
    with zipfile.ZipFile(tmp_path / "x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for each, data in ({"flow.json": b'{"mmdl": 1, "boxes": {}}'} | {member: content}).items():
            archive.writestr(each, bytes(data))
    with pytest.raises(FlowError, match=message):
        unpack(tmp_path / "x.zip", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["x.zip"]


def test_a_damaged_or_newer_archive_says_so(home):
    (home / "x.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(5000)))
    pack(
        from_json({"mmdl": 1, "boxes": {"in": box("read_file", path="x.csv")}}, home), home / "x.zip", IncludedData.ALL
    )
    whole = (home / "x.zip").read_bytes()
    for data, message in ((whole[:3000] + b"oops" + whole[3004:], "damaged"), (whole[:-1] + b"2", "a newer workbench")):
        (home / "x.zip").write_bytes(data)
        with pytest.raises(FlowError, match=message):
            unpack(home / "x.zip", home)
    with pytest.raises(FlowError, match="zip archive; unpack it"):
        load_flow(home / "x.zip")


def test_an_archive_of_version_one_opens_twice_without_overwriting_and_when_zipped_again(tmp_path):
    first, second = (unpack(Path(__file__).parents[1] / "fixtures" / "archive_v1.zip", tmp_path) for _ in range(2))
    again = Path(shutil.make_archive(tmp_path / "again", "zip", tmp_path, first.parent.name))
    assert first != second and is_archive(again) and not is_archive(first)
    assert workbench.run(unpack(again, tmp_path))["boxes"]["days"]["rows_out"] == 6


def test_cancelled_work_leaves_the_earlier_file(home):
    def cancel(share):
        raise KeyboardInterrupt

    save_table(ROWS, home / "x.csv")
    (home / "x.zip").write_text("earlier")
    before = {path: path.read_bytes() for path in home.iterdir()}
    flow = from_json({"mmdl": 1, "boxes": {"in": box("read_file", path="x.csv")}}, home)
    for work in (
        lambda: pack(flow, home / "x.zip", IncludedData.ALL, cancel),
        lambda: save_table(ROWS, home / "x.csv", cancel),
    ):
        with pytest.raises(KeyboardInterrupt):
            work()
    assert {path: path.read_bytes() for path in home.iterdir()} == before
