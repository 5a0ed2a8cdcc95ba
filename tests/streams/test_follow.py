import gzip
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.harness import box, problems, running
from workbench.core.base.errors import RunError
from workbench.streams.sources import live


def add(path, text):
    with path.open("a") as file:
        file.write(text)


def following(folder, path="x.csv", **using):
    boxes = {"file": box("read_file", path=path, follow=True, **using), "f": box("filter", "file")}
    return running(boxes, folder=folder)


@pytest.mark.parametrize(("start", "before"), [("beginning", [1, 2]), ("end", [])])
def test_a_growing_file_is_followed_through_half_written_lines(tmp_path, start, before):
    add(path := tmp_path / "x.csv", "Title\n\nn,t\n1,a\n2,b\n3")
    with following(tmp_path, start=start) as flow:
        flow.idle(0.2)
        assert flow.column("f", "n") == before
        for piece in ('4,"two\n', 'lines"\n5', ",e\n"):
            add(path, piece)
            flow.idle(0.05)
        rows = flow.until_rows("f", len(before) + 2)
        assert (rows["n"].to_pylist(), rows["t"][-2].as_py()) == ([*before, 34, 5], "two\nlines")
        assert flow.box("file").rejected == 0


def test_rotation_by_renaming_loses_and_repeats_nothing(tmp_path):
    add(path := tmp_path / "x.csv", "n,t\n1,a\n")
    with following(tmp_path) as flow, path.open("a", buffering=1) as writer:
        flow.until_rows("f", 1)
        path.rename(tmp_path / "x.csv.1")
        writer.write("2,b\n")
        add(path, "t,n\nc,3\n")
        flow.until_rows("f", 3)
        writer.write("4,d\n")
        assert flow.until_rows("f", 4).to_pydict() == {"n": [1, 2, 3, 4], "t": [*"abcd"]}


@pytest.mark.parametrize("rewritten", [[7], [7, 8], [7, 8, 9]])
def test_a_file_that_is_emptied_and_written_again_is_read_afresh(tmp_path, rewritten):
    add(path := tmp_path / "x.csv", "n,t\n1,a\n2,a\n")
    with following(tmp_path) as flow:
        flow.until_rows("f", 2)
        path.write_text("n,t\n" + "".join(f"{n},a\n" for n in rewritten))
        assert flow.until_rows("f", 2 + len(rewritten))["n"].to_pylist() == [1, 2, *rewritten]


def test_an_empty_folder_is_watched_for_files(tmp_path):
    with following(tmp_path, ".", origin="file") as flow:
        flow.idle(0.15)
        assert flow.box("file").link == "waiting for a file" and "f" not in flow.engine.nodes
        add(tmp_path / "a.jsonl", '{"n": 1}\n')
        flow.until_rows("f", 1)
        (tmp_path / "a.jsonl").rename(tmp_path / "old.jsonl")
        (tmp_path / "older.gz").write_bytes(gzip.compress(b'{"n": 1}\n'))
        add(tmp_path / "b.jsonl", '{"n": 2}\n')
        flow.until_rows("f", 2)
        flow.idle(0.1)
        assert flow["f"].to_pydict() == {"file": ["a.jsonl", "b.jsonl"], "n": [1, 2]}


def test_rotation_by_copying_repeats_nothing_and_rejects_a_line_cut_short(tmp_path):
    add(path := tmp_path / "x.csv", "n,t\n1,a\n2,b")
    with following(tmp_path, ".") as flow:
        flow.until_rows("f", 1)
        (tmp_path / "x.csv.1").write_bytes(path.read_bytes())
        path.write_text("n,t\n5,e\n")
        flow.until_rows("f", 2)
        flow.idle(0.1)
        assert (flow.column("f", "n"), flow.column("file.rejected", "text")) == ([1, 5], ["2,b"])


def test_a_followed_file_is_laid_out_as_if_it_were_not(tmp_path):
    add(tmp_path / "x.csv", "basket\ntea,jam\njam\n")
    with following(tmp_path, format="baskets", header=True) as flow:
        assert flow.until_rows("f", 2)["items"].to_pylist() == [["tea", "jam"], ["jam"]]


def test_a_pipe_that_cannot_be_read_fails_the_run(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (
        pytest.raises(RunError, match="no JSON record"),
        running({"file": box("read_file", path="pipe")}, folder=tmp_path) as flow,
    ):
        add(tmp_path / "pipe", '{"a": 1,')
        flow.until(lambda: False)


def test_stopping_a_pipe_does_not_replace_a_whole_output_by_a_part(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    add(tmp_path / "out.csv", "precious")
    boxes = {"file": box("read_file", path="pipe"), "out": box("write_file", "file")}
    with ExitStack() as stack, running(boxes, folder=tmp_path) as flow:
        stack.enter_context((tmp_path / "pipe").open("w", buffering=1)).write("n\n1\n")
        flow.until(lambda: (tmp_path / "out.earlier.csv").exists())
    assert [(tmp_path / name).read_text() for name in ("out.csv", "out.partial.csv")] == ["precious", "n\n1\n"]


def test_a_quote_left_open_does_not_hold_up_a_feed_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_QUOTE_PATIENCE", 0.05)
    add(path := tmp_path / "x.csv", "n,t\n1,a\n")
    with following(tmp_path) as flow:
        add(path, '2,"b\n')
        flow.until(lambda: add(path, "3,c\n") or flow.box("file").rejected, seconds=5)
        assert flow.until_rows("f", 2)["n"].to_pylist()[:2] == [1, 3]
        assert flow.column("file.rejected", "line") == [3]


def test_a_named_pipe_is_read_to_its_end(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with running({"file": box("read_file", path="pipe")}, folder=tmp_path) as flow:
        add(tmp_path / "pipe", "n;t\n1,5;a\n2;b")
        flow.until(lambda: False)
        assert flow["file"].to_pydict() == {"n": [1.5, 2], "t": ["a", "b"]}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input(tmp_path, pack):
    boxes = {
        "in": box("read_file", path="-"),
        "f": box("filter", "in", where="n % 2 = 0"),
        "out": box("write_file", "f"),
    }
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    sent = pack(b"n,t\n" + b"".join(b"%d,a\n" % n for n in range(300_000)) + b"oops\n")
    done = subprocess.run(
        [sys.executable, "-m", "workbench", "run", tmp_path / "flow.json"], input=sent, capture_output=True
    )
    assert b"read 300,001 rows: 300,000 passed, 1 rejected" in done.stdout, done.stderr
    assert (tmp_path / "out.csv").read_text().split()[1:] == [f"{n},a" for n in range(0, 300_000, 2)]


@pytest.mark.parametrize("path", [".", "*.csv", "out.csv"])
def test_a_flow_cannot_write_what_it_is_waiting_to_follow(tmp_path, path):
    boxes = {
        "file": box("read_file", path=path, follow=True),
        "rows": box("generate_blobs"),
        "out": box("write_file", "rows"),
    }
    (problem,) = problems(boxes, folder=tmp_path)
    assert "because file reads it" in problem


def test_a_half_written_first_line_is_waited_for(tmp_path):
    add(path := tmp_path / "x.csv", "n,")
    with following(tmp_path) as flow:
        flow.until(lambda: "unread" in flow.box("file").notes)
        assert "line 1 has no line end" in flow.box("file").notes["unread"]
        add(path, "t\n1,a\n")
        assert flow.until_rows("f", 1).to_pydict() == {"n": [1], "t": ["a"]}
