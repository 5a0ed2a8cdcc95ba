"""The history box, from run to run, and boxes that start from its past."""

import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cases.flows import shopping, table
from tests.core.engine.test_edits import NUMBERS, Live
from tests.harness import box, endless, problems, run, running, send, sized
from workbench.core.base.errors import RunError
from workbench.core.flow.flow_file import from_json, save_flow

KEPT = {"rows": NUMBERS, "kept": box("history", "rows")}
FILE = {"rows": box("read_file", path="in.csv"), "kept": box("history", "rows")}
PAST = {"start_from": "the past"}


def archived(folder, column="n"):
    return pq.read_table(folder / "kept.history" / "archive").sort_by("row")[column].to_pylist()


def run_on(folder, values, key=None, **options):
    (folder / "in.csv").write_text("\n".join(map(str, ["n", *values])))
    outcome = run(
        FILE | {"kept": box("history", "rows", key=key), "late": box("filter", "kept", **PAST)},
        folder=folder,
        **options,
    )
    positions = [position for batch in outcome.batches["late"] for position in batch.position.tolist()]
    assert positions == sorted(set(positions))
    return outcome


def test_a_file_that_is_read_again_or_has_grown_is_stored_once(tmp_path):
    for rows, batch_rows in ((3, 9), (500, 77), (500, 500), (40, 1), (900, 200)):
        assert run_on(tmp_path, range(rows), batch_rows=batch_rows).column("late", "n") == list(range(rows))
    assert archived(tmp_path) == list(range(900))


def test_another_file_goes_on_after_the_first_which_is_still_known_when_it_comes_back(tmp_path):
    run_on(tmp_path, [0, 1, 2])
    assert run_on(tmp_path, [0, 7, 8]).column("late", "n") == [0, 1, 2, 0, 7, 8]
    run_on(tmp_path, [0, 1, 2, 3]), run_on(tmp_path, [0, 1, 2, 3, 4]), run_on(tmp_path, [0, 7, 8])
    assert archived(tmp_path) == [0, 1, 2, 0, 7, 8, 3, 4]


def test_with_an_empty_key_a_file_is_new_from_the_first_row_that_differs(tmp_path):
    run_on(tmp_path, range(400))
    changed = [*range(300), -1, *range(301, 400)]
    assert "row 301" in run_on(tmp_path, changed, key=[]).box("kept").notes["changed"]
    assert "changed" not in run_on(tmp_path, changed, key=[]).box("kept").notes
    assert archived(tmp_path) == [*range(400), *changed[300:]]


def test_rows_with_missing_values_and_lists_are_known_again(tmp_path):
    rows = table(300).append_column("items", shopping(300)["items"]).append_column("nan", [[np.nan] * 300])
    for _ in range(2):
        outcome = run(
            {"rows": rows, "tall": box("verticalize", "rows", columns=["x", "nan"])}
            | {"kept": box("history", "rows"), "also": box("history", "tall")},
            folder=tmp_path,
            batch_rows=70,
        )
    assert [outcome.box(name).summary().split("; ")[1] for name in ("kept", "also")] == ["0 are new"] * 2


def test_a_history_added_in_mid_run_is_completed_by_the_next_run(tmp_path):
    live = Live({"rows": NUMBERS, "end": box("sink", "rows")}, folder=tmp_path, rate=5000)
    live.steps(30), live.edit(kept=KEPT["kept"]), live.finish()
    assert 0 < len(archived(tmp_path)) < 2000
    run(KEPT, folder=tmp_path)
    assert archived(tmp_path) == list(range(1, 2001))


def test_a_feed_goes_on_from_run_to_run_even_if_it_repeats_itself(tmp_path):
    boxes = {"rows": box("read_tcp", port=0), "kept": box("history", "rows"), "late": box("filter", "kept", **PAST)}
    (tmp_path / "like.jsonl").write_text('{"n": 1}\n')
    for times in (1, 2):
        with running(boxes, folder=tmp_path) as flow:
            send(flow, "rows", b'{"n": 1}\n{"n": 2}\n')
            assert flow.until_rows("late", 2 * times)["n"].to_pylist() == [1, 2] * times
            with pytest.raises(RunError, match="another run is using"):
                run({"rows": box("read_tcp", port=0, example="like.jsonl"), "kept": KEPT["kept"]}, folder=tmp_path)
    assert archived(tmp_path, "row") == [1, 2, 3, 4]


def test_a_killed_run_keeps_what_it_had_written_and_the_next_completes_it(tmp_path):
    boxes = {"rows": box("generate_blobs", rows=120_000, rate=50_000), "kept": box("history", "rows")}
    save_flow(from_json({"mmdl": 1, "boxes": boxes}, tmp_path), tmp_path / "flow.json")
    process = subprocess.Popen([sys.executable, "-m", "workbench", "run", tmp_path / "flow.json"])
    while process.poll() is None and not any(tmp_path.glob("kept.history/archive/*")):
        time.sleep(0.05)
    time.sleep(0.1)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    outcome = run(boxes, folder=tmp_path)
    assert archived(tmp_path, "x1") == outcome.column("rows", "x1") and outcome.box("kept")._stored < 120_000 - 32_768


def test_a_history_of_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "history_v1.zip", tmp_path)
    assert run_on(tmp_path, [-1]).column("late", "n") == [*range(400), -1]
    run_on(tmp_path, range(401))
    assert archived(tmp_path) == [*range(400), -1, 400]


def test_a_folder_that_is_not_this_stream_s_history_is_refused(tmp_path):
    run(KEPT, folder=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    for using, rows, reason in (
        ({}, pa.table({"m": [1]}), "keeps n (number), which the input lacks, and lacks the input's m (number)"),
        ({"path": "."}, NUMBERS, "holds other files"),
        ({"path": "notes.txt"}, NUMBERS, "is a file"),
        ({"quota": "lots"}, NUMBERS, "at least 1MB"),
    ):
        assert reason in problems({"rows": rows, "kept": box("history", "rows", **using)}, folder=tmp_path)[0]


def test_a_box_is_told_why_it_cannot_start_from_the_past(tmp_path):
    assert "put a history box after rows" in problems({"rows": NUMBERS, "it": box("filter", "rows", **PAST)})[0]
    boxes = KEPT | {"bags": box("baskets", "kept"), "it": box("swim", "bags", **PAST)}
    assert "cannot pass through bags" in problems(boxes, folder=tmp_path)[0]
    for between in ("aggregate", "sample", "split", "standardize", "naive_bayes"):
        boxes = {"rows": table(9), "kept": KEPT["kept"], "mind": box(between, "kept"), "plain": box("filter", "mind")}
        (problem,) = problems(boxes | {"it": box("filter", "plain", **PAST)}, folder=tmp_path)
        assert "mind remembers earlier rows; set start_from on that box" in problem


def test_rows_from_before_and_after_a_history_are_not_merged_by_number_unasked(tmp_path):
    boxes = {"rows": table(9), "kept": KEPT["kept"], "it": box("naive_bayes", {"learn": "kept", "classify": "rows"})}
    assert "both before and after kept" in problems(boxes, folder=tmp_path)[0]
    boxes |= {"other": table(9), "it": box("union", {"rows": ["kept", "other"]})}
    assert "kept numbers its own on" in run(boxes, folder=tmp_path).box("it").notes["in step"]


def test_the_analyst_is_told_when_kept_rows_are_not_past_and_when_an_input_is_new(tmp_path):
    assert "new" not in run_on(tmp_path, [0, 1, 2]).box("kept").notes
    second = run_on(tmp_path, [7, 8])
    assert "new" in second.box("kept").notes and second.box("late").notes["started"].endswith("3 rows of the past.")
    again = run_on(tmp_path, [0, 1, 2])
    assert "new" not in again.box("kept").notes and "kept keeps more" in again.box("late").notes["started"]


@pytest.mark.parametrize("seed", range(sized(8, 25)))
def test_new_boxes_catch_up_with_no_gap_and_no_repeat_whatever_the_backlog(tmp_path, seed):
    draw = random.Random(seed)
    boxes = KEPT | {"odd": box("filter", "kept", where="n % 2 = 1"), "sums": box("compute", "odd", formula="n + 1")}
    options = {"k": draw.choice([0, 1000]), "memory": draw.choice([1, 10**9]), "rate": draw.choice([3000, 1e5])}
    live = Live(boxes | {"other": NUMBERS, "end": box("sink", "other")}, folder=tmp_path, **options)
    for name in draw.sample(["kept", "odd", "sums"], 3):
        live.steps(draw.choice([0, 3, 40, 150]))
        assert live.edit(**{f"after {name}": box("filter", name, **PAST)}) >= set(boxes)
    plain = run(boxes, folder=tmp_path / "plain")
    live.finish()
    for name in ("kept", "odd", "sums"):
        assert live[f"after {name}"] == plain[name]
        assert live.box(f"after {name}").notes["started"].startswith("Started from")


def test_a_model_that_starts_from_the_past_is_as_if_it_had_been_there_all_along(tmp_path):
    boxes = {"rows": shopping(2000), "kept": box("history", "rows")}
    miner = {"support": 0.1, "window": 700, "slide": 150}
    live = Live(boxes, folder=tmp_path, rate=5000)
    live.steps(40), live.edit(sets=box("swim", "kept", **miner), score=box("evaluate", "sets", slide=150))
    live.steps(40), live.batches.clear()
    assert live.edit(sets=box("swim", "kept", **miner, **PAST)) == set(boxes), "what follows it starts afresh too"
    plain = run(boxes | {"sets": box("swim", "kept", **miner), "score": live.boxes["score"]}, folder=tmp_path / "plain")
    for name in ("sets", "score"):
        assert live.finish()[name][-len(plain[name]) :] == plain[name]


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("the last 100 rows", lambda past, cut: past == list(range(cut - 99, cut + 1))),
        ("rows 10 to 20", lambda past, cut: past == list(range(10, 21))),
        ("a sample of 99 rows", lambda past, cut: len(set(past)) == 99 and 0.4 < np.mean(past) / cut < 0.6),
    ],
)
def test_part_of_the_past_is_followed_by_all_the_live_rows(tmp_path, text, fits):
    live = Live(KEPT | {"rows": endless(NUMBERS)}, folder=tmp_path, rate=5000)
    while (cut := live.engine.nodes["kept"].meter.rows_in) < 1000 or live.engine.scheduler.head():
        live.steps(1)
    live.edit(late=box("filter", "kept", start_from=text))
    seen = live.finish().column("late", "n")
    assert fits(seen[: cut - 2000], cut) and seen[cut - 2000 :] == list(range(cut + 1, 2001))


def test_live_branches_go_on_during_a_catch_up_which_an_edit_can_call_off(tmp_path):
    live = Live(KEPT | {"now": box("filter", "kept")}, folder=tmp_path, rate=2000, batch_rows=10)
    live.steps(150), live.edit(late=box("filter", "now", **PAST))
    while not len(live["late"]):
        live.steps(1)
    before = live.engine.nodes["now"].meter.rows_in
    live.steps(60)
    assert live.engine.nodes["now"].meter.rows_in > before and 0 < live.engine.progress()["late"] < 1
    live.edit(late=None)
    assert live.finish().column("now", "n") == list(range(1, 2001)) and not live.engine.failures


def test_a_past_that_cannot_be_read_fails_only_the_box_that_wanted_it(tmp_path):
    run_on(tmp_path, range(100))
    (path,) = tmp_path.glob("kept.history/archive/*")
    path.write_bytes(bytes(100) + path.read_bytes()[100:])
    (tmp_path / "in.csv").write_text("n\n5")
    with pytest.raises(RunError, match="late: cannot read"):
        run(FILE | {"late": box("filter", "kept", **PAST), "save": box("write_file", "kept")}, folder=tmp_path)
    assert (tmp_path / "save.csv").read_text() == "n\n5\n"
