"""Resuming a flow that has been edited."""

import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.checkpoints.feed_scenes import live
from tests.harness import box, endless, plan_of, run, send
from workbench.conformance.crashes import Story

N = np.arange(400)
ROWS = endless(pa.table({"n": N * 1.0, "x": N * 37 % 100 * 1.0, "kind": np.where(N * 37 % 100 > 50, "hi", "lo")}))
FLOW = {
    "rows": ROWS,
    "bayes": box("naive_bayes", "rows"),
    "hot": box("alert", "rows", where="x > 90", cooldown=0, path="alerts.csv"),
    "out": box("write_file", "bayes", path="out.csv"),
    "sums": box("aggregate", "rows", window=30, measures=["count"]),
    "counts": box("write_file", "sums", path="counts.parquet", roll="5 rows"),
}


def resumed(folder, change, flow=FLOW, ending="crashes_at", **terms):
    """The flow is saved after 200 rows, and the edit is made after 260 or at that checkpoint."""
    flows = [flow]
    story = Story(lambda: plan_of(flows[-1], folder=folder, **(terms if flows[1:] else {})), folder / "saved")
    story.run(batch_rows=10, saves_at=200, **{ending: 260 if ending == "crashes_at" else 200})
    flows.append({name: it for name, it in (flow | change).items() if it is not None})
    return story, story.run(batch_rows=10)


def column(path, name):
    return pyarrow.csv.read_csv(path)[name].to_pylist()


def counts(folder):
    return [it for path in sorted(folder.glob("counts*.parquet")) for it in pq.read_table(path)["count"].to_pylist()]


@pytest.mark.parametrize("ending", ["crashes_at", "stops_at"])
def test_a_new_threshold_keeps_all_that_was_learnt_and_every_row_is_written_once(ending, tmp_path):
    change = {"hot": box("alert", "rows", where="x > 97", cooldown=0, path="alerts.csv")}
    story, _ = resumed(tmp_path, change, ending=ending)
    assert story.notes[1] == "The flow has been edited since. Every box keeps its state."
    run(FLOW, folder=tmp_path / "whole")
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole/out.csv").read_bytes()
    assert column(tmp_path / "alerts.csv", "row") == [n + 1 for n in N if n * 37 % 100 > (90 if n < 200 else 97)]
    story.run()
    assert len(story.notes) == 1


def test_a_box_that_restarts_first_reports_what_it_held(tmp_path):
    story, last = resumed(tmp_path, {"sums": box("aggregate", "rows", window=50, measures=["count"])})
    assert "Starting afresh: sums. The other boxes keep" in story.notes[1] and last.box("bayes").learnt == 400
    assert counts(tmp_path) == [30] * 6 + [20] + [50] * 4


def test_a_writer_that_restarts_closes_its_file_and_the_next_takes_the_rest(tmp_path):
    resumed(tmp_path, {"counts": box("write_file", "sums", path="counts.parquet", roll="3 rows")})
    assert counts(tmp_path) == [30] * 13 + [10]


def test_rows_with_new_columns_go_to_a_new_file(tmp_path):
    resumed(tmp_path, {"out": box("write_file", "rows", path="out.csv")})
    assert column(tmp_path / "out.csv", "row") == list(range(1, 201))
    assert column(tmp_path / "out_2.csv", "n") == list(range(200, 400))


def test_boxes_may_be_added_and_removed_and_a_removed_writer_keeps_all_that_it_wrote(tmp_path):
    story, last = resumed(tmp_path, {"out": None, "tree": box("naive_bayes", "rows")})
    assert "Starting afresh: tree." in story.notes[1] and last.box("tree").learnt == 200
    assert column(tmp_path / "out.csv", "row") == list(range(1, 251))


def test_a_source_may_be_replaced_even_if_its_file_has_gone(tmp_path):
    (tmp_path / "b.csv").write_text("m\n7\n8\n")
    (tmp_path / "a.csv").write_text("n\n1\n")
    flow = FLOW | {"file": box("read_file", path="a.csv"), "end": box("sink", "file")}
    flows = [flow]
    story = Story(lambda: plan_of(flows[-1], folder=tmp_path), tmp_path / "saved")
    story.run(batch_rows=10, stops_at=200)
    (tmp_path / "a.csv").unlink()
    flows.append(flow | {"file": box("read_file", path="b.csv")})
    last = story.run()
    assert "Starting afresh: file, end." in story.notes[1] and last.box("bayes").learnt == 400
    assert last.batches["file"][-1].rows["m"].to_pylist() == [7, 8]


@pytest.mark.slow
def test_a_feed_that_is_changed_after_a_crash_gives_each_logged_row_once(tmp_path):
    def flow(**using):
        return {"in": box("read_tcp", port=0, **using), "out": box("write_file", "in", path="out.csv", append=True)}

    def feed(running, numbers):
        send(running, "in", "".join(f'{{"n": {n}}}\n' for n in numbers).encode())
        path = tmp_path / "out.csv"
        running.until(lambda: path.exists() and f"\n{numbers[-1]}," in path.read_text())

    with live(tmp_path, flow()) as first:
        feed(first, range(10))
        first.save()  # this completes the checkpoint that has the first rows still in the source
        feed(first, range(10, 20))
    with live(tmp_path, flow(format="jsonl")) as second:
        feed(second, range(20, 30))
    assert column(tmp_path / "out.csv", "n") == list(range(30))


def test_a_checkpoint_cannot_lead_a_writer_out_of_the_folder(tmp_path):
    story = Story(lambda: plan_of(FLOW, folder=tmp_path / "flow"), tmp_path / "saved")
    story.run(batch_rows=10, stops_at=200)
    path = max((tmp_path / "saved").glob("*.checkpoint"))
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    head = json.loads(entries["checkpoint.json"])
    head["flow"]["boxes"]["hot"]["using"]["path"] = "../elsewhere.csv"
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (entries | {"checkpoint.json": json.dumps(head)}).items():
            archive.writestr(name, data)
    story.run()
    assert "Starting afresh: hot." in story.notes[1] and not (tmp_path / "elsewhere.csv").exists()


@pytest.mark.parametrize("learner", ["naive_bayes", "decision_tree"])
def test_a_model_is_saved_at_each_checkpoint_and_that_changes_no_prediction(learner, tmp_path):
    flow = {"rows": ROWS, "it": box(learner, "rows", save="it.model", window=150, slide=70)}
    story = Story(lambda: plan_of(flow, folder=tmp_path), tmp_path / "saved")
    story.run(batch_rows=10, saves_at=200, crashes_at=260)
    run(flow | {"rows": ROWS[:200]}, folder=tmp_path / "part")
    using = {"rows": ROWS, "it": box("saved_model", "rows", path="it.model")}
    assert run(using, folder=tmp_path)["it"] == run(using, folder=tmp_path / "part")["it"]
    assert story.run()["it"] == run(flow, folder=tmp_path / "whole")["it"]
