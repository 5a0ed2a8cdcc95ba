"""Starting afresh neither doubles nor loses the rows of an output that is added to."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.harness import box, plan_of, run
from workbench.conformance.crashes import Story
from workbench.core.base.errors import FlowError

ADDERS = [
    {"path": "out.csv", "append": True},
    {"path": "out.db", "append": True},
    {"path": "out.csv", "roll": "70 rows"},
    {"path": "out.parquet", "roll": "70 rows"},
]
adders = pytest.mark.parametrize("using", ADDERS, ids=lambda using: " ".join(map(str, using.values())))


def flow(folder, numbers, using):
    (folder / "in.csv").write_text("n,m\n" + "".join(f"{n},1\n" for n in numbers))
    return {"in": box("read_file", path="in.csv"), "out": box("write_file", "in", **using)}


def go(folder, numbers, using, **options):
    boxes = flow(folder, numbers, using)
    return Story(lambda: plan_of(boxes, folder=folder), folder / "saved").run(batch_rows=50, **options)


def written(folder, using):
    path = using["path"].replace(".", "-part*.") if "roll" in using else using["path"]
    table = {"table": "out"} if path.endswith(".db") else {}
    return run({"it": box("read_file", path=path, **table)}, folder=folder).column("it", "n")


@adders
@pytest.mark.parametrize(
    "last",
    [
        {},
        *(pytest.param(it, marks=pytest.mark.slow) for it in ({"stops_at": 250}, {"saves_at": 220, "crashes_at": 290})),
    ],
    ids=str,
)
def test_only_the_rows_of_the_discarded_runs_are_written_anew(using, last, tmp_path):
    run(flow(tmp_path, [-2, -1], using), folder=tmp_path)
    go(tmp_path, range(200), using)
    go(tmp_path, range(300), using, **last)
    for numbers in (range(300), [0, 1000, *range(2, 310)]):
        go(tmp_path, numbers, using, afresh=True)
        assert written(tmp_path, using) == [-2, -1, *numbers]
    assert not list(tmp_path.glob("*discarded*"))


@adders
def test_rows_that_were_taken_out_and_did_not_come_again_are_kept_aside(using, tmp_path):
    go(tmp_path, range(400), using)
    note = go(tmp_path, range(210), using, afresh=True).box("out").notes["discarded"]
    assert written(tmp_path, using) == list(range(210))
    if using["path"] == "out.db":
        with closing(sqlite3.connect(tmp_path / "out.db")) as database:
            assert database.execute("SELECT count(*) FROM out_discarded").fetchone() == (400,)
    else:
        (aside,) = tmp_path.glob("*discarded*")
        assert str(aside) in note and len(run({"it": box("read_file", path=str(aside))})["it"]) == 400


@adders
def test_another_input_or_rows_from_elsewhere_are_refused_until_the_analyst_chooses(using, tmp_path):
    go(tmp_path, range(200), using)
    with pytest.raises(FlowError, match=r"out: earlier runs have added rows.*begins differently"):
        go(tmp_path, range(200, 300), using, afresh=True)
    run(flow(tmp_path, [-1], using), folder=tmp_path)
    with pytest.raises(FlowError, match="no telling which"):
        go(tmp_path, range(200), using, afresh=True)
    shutil.rmtree(tmp_path / "saved")
    go(tmp_path, range(200, 300), using, afresh=True)
    assert written(tmp_path, using) == [*range(200), -1, *range(200, 300)]


def test_with_damaged_checkpoints_an_output_that_has_rows_must_be_moved_away(tmp_path):
    go(tmp_path, range(200), ADDERS[0])
    for path in tmp_path.glob("saved/*.checkpoint"):
        path.write_bytes(b"?")
    with pytest.raises(FlowError, match="move the output away"):
        go(tmp_path, range(200), ADDERS[0], afresh=True)
    (tmp_path / "out.csv").unlink()
    go(tmp_path, range(200), ADDERS[0], afresh=True)
    assert written(tmp_path, ADDERS[0]) == list(range(200))


def test_alerts_are_not_doubled_and_a_generator_with_another_seed_adds_its_rows(tmp_path):
    def lines(name, boxes):
        Story(lambda: plan_of(boxes, folder=tmp_path), tmp_path / f"saved {name}").run(afresh=True)
        return len((tmp_path / name).read_text().splitlines())

    watched = flow(tmp_path, range(5), {}) | {"out": box("alert", "in", path="alerts.csv", by=["n"])}
    assert [lines("alerts.csv", watched) for _ in range(2)] == [6, 6]
    made = [{"in": box("generate_blobs", rows=9, seed=seed)} for seed in (1, 1, 2)]
    assert [lines("out.csv", it | {"out": box("write_file", "in", append=True)}) for it in made] == [10, 10, 19]
