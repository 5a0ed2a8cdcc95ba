"""An input that changes under a run, or that yields nothing, fails the run and leaves the earlier output alone."""

import gzip
import json
import os
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

from tests.harness import box, plan_of, run, running
from workbench.conformance.bench import Clock, drive
from workbench.conformance.crashes import Story
from workbench.core.base.errors import FlowError, RunError
from workbench.core.checkpoints.store import CannotResume
from workbench.core.engine.engine import Engine
from workbench.streams.files.contents import Contents
from workbench.streams.reading.splitting import text

NAMES = [
    "in.csv",
    "in.csv.gz",
    "in.jsonl",
    "in.json",
    "in.arff",
    "in.parquet",
    "in.xlsx",
    "in.db",
    "in.xml",
    "in/2.csv",
]


def content(name, numbers, scratch):
    if name.endswith(".xml"):
        return ("<a>" + "".join(f"<n>{n}</n>" for n in numbers) + "</a>").encode()
    if name.endswith(".json"):
        return json.dumps([{"n": n, "m": 1} for n in numbers]).encode()
    if name.endswith(".gz"):
        return gzip.compress(content(name[:-3], numbers, scratch), mtime=0)
    path, rows = scratch / f"made.{name.rpartition('.')[2]}", pa.table({"n": numbers, "m": [1] * len(numbers)})
    run({"rows": rows, "made": box("write_file", "rows", path=str(path))})
    data = path.read_bytes()
    path.unlink()
    return data


def copying(name):
    source = box("read_xml" if name.endswith(".xml") else "read_file", path=name.replace("2", "*"))
    return {"in": source, "out": box("write_file", "in")}


def run_with(change, boxes, folder, rows):
    """The change comes once so many rows have been read. With none, that is between the survey and the reading."""
    engine = Engine(plan_of(boxes, folder=folder), clock=(clock := Clock()), batch_rows=100)
    changes = [change]

    def meddle():
        if changes and engine.rows >= rows:
            changes.pop()()

    meddle()
    drive(engine, clock, until=meddle)
    return (folder / "out.csv").read_text().splitlines()[1:]


def rewrite(path, data):
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", NAMES)
def test_an_input_that_is_emptied_or_rewritten_fails_the_run_and_the_earlier_output_stays(name, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1.csv").write_text("n,m\n" + "0,1\n" * 150)
    (tmp_path / "out.csv").write_text("precious")
    good, alike, longer = (content(name, list(it), tmp_path) for it in (range(100, 400), range(500, 800), range(900)))
    for rows, data in ((0, b""), (0, alike), (100, b""), (100, alike), (100, longer), (100, good[: len(good) // 2])):
        (path := tmp_path / name).write_bytes(good)
        with pytest.raises(
            RunError, match=f"in: {path.name} was (emptied|rewritten|cut short) while it was being read"
        ):
            run_with(lambda path=path, data=data: rewrite(path, data), copying(name), tmp_path, rows)
        assert (tmp_path / "out.csv").read_text() == "precious"
    path.write_bytes(good)
    assert len(run_with(lambda: rewrite(path, good), copying(name), tmp_path, 0)) >= 300


def test_no_row_of_a_file_that_is_rewritten_in_mid_read_reaches_a_history(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 14)
    (path := tmp_path / "in.csv").write_text("n,m\n" + "1,1\n" * 300_000)
    boxes = {"in": box("read_file", path="in.csv"), "kept": box("history", "in")}
    with pytest.raises(RunError, match="rewritten"), running(boxes, folder=tmp_path) as flow:
        flow.until_rows("kept", 1)
        path.write_text("n,m\n" + "2,2\n" * 400_000)
        flow.until(lambda: False)
    assert set(flow.column("kept", "n")) == {1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("start", "added", "rows"),
    [
        ("5,60\n", "word,8\n", ["5,60"]),
        ("5,6", "0\nword,8\n", ["5,60"]),
        ("5,6", "0", []),
        ("5,60", "\nword,8", ["5,60"]),
        ("5,60", "", ["5,60"]),
    ],
)
def test_a_file_that_grows_meanwhile_is_read_in_whole_lines_as_far_as_it_went(encoding, start, added, rows, tmp_path):
    def grow():
        with path.open("ab") as file:
            file.write(added.encode(encoding))

    (path := tmp_path / "in.csv").write_text(f"n,m\n1,20\n3,40\n{start}", encoding)
    boxes = copying("in.csv") | {"in": box("read_file", path="in.csv", encoding=encoding)}
    assert run_with(grow, boxes, tmp_path, 0) == ["1,20", "3,40", *rows]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_may_gain_rows_and_tables_meanwhile_but_its_rows_may_not_change(journal, tmp_path):
    (tmp_path / "in.db").write_bytes(content("in.db", [1, 2], tmp_path))
    with closing(sqlite3.connect(tmp_path / "in.db")) as database:
        database.execute(f"PRAGMA journal_mode = {journal}")
        script = "CREATE TABLE other (a); INSERT INTO made VALUES ('word', 1)"
        assert run_with(lambda: database.executescript(script), copying("in.db"), tmp_path, 0) == ["1,1", "2,1"]
        for script, fault in (("UPDATE made SET m = 2", "rewritten"), ("DELETE FROM made", "emptied")):
            with pytest.raises(RunError, match=fault):
                run_with(lambda script=script: database.executescript(script), copying("in.db"), tmp_path, 0)


@pytest.mark.parametrize(
    "boxes",
    [
        {"in": box("read_file", path="in.csv", number_columns=["word"])},
        {"in": box("read_file", path="in.csv", date_columns=["word"], misfits="reject")},
        {"in": box("read_file", path="in.csv", format="log", pattern="(?P<n>[0-9]+) never")},
        {"all": box("read_file", path="in.csv"), "in": box("select", "all", retype={"word": "number"})},
    ],
)
def test_settings_that_leave_no_row_fail_and_the_earlier_output_stays(boxes, tmp_path):
    (tmp_path / "in.csv").write_text("n,word\n1,tea\n2,jam\n")
    (tmp_path / "out.csv").write_text("precious")
    with pytest.raises((RunError, FlowError), match=r"^in: ") as failure:
        run(boxes | {"out": box("write_file", "in")}, folder=tmp_path)
    assert (tmp_path / "out.csv").read_text() == "precious" and "unknown" not in str(failure.value)


def test_a_filter_that_matches_nothing_a_bare_header_and_a_search_for_rejections_succeed(tmp_path):
    def written(data, between, stream="it"):
        (tmp_path / "in.csv").write_text(data)
        run({"in": box("read_file", path="in.csv"), "it": between, "out": box("write_file", stream)}, folder=tmp_path)
        return (tmp_path / "out.csv").read_text().splitlines()

    assert len(written("n,word\n1,tea\n", box("select", "in", retype={"word": "number"}), "it.rejected")) == 2
    assert written("n,m\n1,2\n", box("filter", "in", where="n > 5")) == ["n,m"]
    assert written("a,b\n", box("filter", "in")) == ["a,b"]


def resume(folder, boxes, **options):
    return Story(lambda: plan_of(boxes, folder=folder), folder / "saved").run(**options)


@pytest.mark.parametrize("name", ["in.csv", "in.arff", "in.db", "in.xml"])
def test_a_rewrite_with_the_same_size_and_time_is_noticed_on_resuming(name, tmp_path):
    (tmp_path / name).write_bytes(content(name, [1, 2, 3], tmp_path))
    resume(tmp_path, copying(name))
    rewrite(tmp_path / name, content(name, [1, 7, 3], tmp_path))
    with pytest.raises(CannotResume, match=f"in: {name} (has been rewritten|no longer begins)"):
        resume(tmp_path, copying(name))


@pytest.mark.parametrize("append", [False, True])
def test_a_half_written_last_line_is_read_whole_once_it_has_been_finished(append, tmp_path):
    boxes = {"in": box("read_file", path="in*.csv"), "other": box("generate_blobs", rows=300)}
    boxes |= {"out": box("write_file", "in", append=append), "kept": box("history", "in")}
    (path := tmp_path / "in1.csv").write_text("n,m\n1,20\n3,40\n")
    for added in ("5", ",6", "", "", "0", "\n7,8", "0\n9,1"):
        path.write_text(path.read_text() + added)
        last = resume(tmp_path, boxes, batch_rows=100)
    assert (tmp_path / "out.csv").read_text() == path.read_text() + "\n" and not last.box("in").rejected
    assert last.box("kept").summary().startswith("keeps 5 rows")
    path.write_text(path.read_text().replace("9,1", "9,2"))
    with pytest.raises(CannotResume, match="rewritten"):
        resume(tmp_path, boxes)
    path.unlink()
    (tmp_path / "in2.csv").write_text("n,m\n11,1")
    resume(tmp_path, boxes)
    assert (tmp_path / "out.csv").read_text().endswith("7,80\n9,1\n11,1\n")


def test_a_file_that_changes_just_after_its_layout_was_guessed_is_guessed_again(tmp_path, monkeypatch):
    path, original = tmp_path / "in.csv", Contents.original

    def copied_after(change):
        path.write_text("n,m\n1,2\n3,4\n")
        monkeypatch.setattr(Contents, "original", lambda *given: (path.write_text(change), original(*given))[1])
        return run_with(lambda: None, copying("in.csv"), tmp_path, 0)

    assert copied_after("a;b;c\n5;6;7\n8;9;10\n") == ["5,6,7", "8,9,10"]
    with pytest.raises(FlowError, match=r"in\.csv is empty"):
        copied_after("")
    assert (tmp_path / "out.csv").read_text().startswith("a,b,c")
