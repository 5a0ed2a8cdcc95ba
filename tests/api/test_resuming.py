"""Going on from a checkpoint, in Python."""

import pyarrow as pa
import pytest

import workbench
from workbench import Flow

ROWS = [{"x": float(n * 37 % 101), "kind": "hi" if n * 37 % 101 > 50 else "lo"} for n in range(300)]


def learning(data):
    return Flow().feed("rows", data).add("bayes", "naive_bayes", on="rows")


@pytest.mark.parametrize("second", [ROWS[100:], ROWS, iter(ROWS[100:])], ids=["next", "grown", "iterator"])
def test_the_next_rows_or_a_grown_table_carry_on_from_the_last_call(second, tmp_path):
    first, rest = (learning(it).run(checkpoint=tmp_path, batch_rows=64) for it in (ROWS[:100], second))
    assert pa.concat_tables([first["bayes"], rest["bayes"]]).to_pylist() == learning(ROWS).run()["bayes"].to_pylist()
    assert rest.remarks[0].startswith("Resumed after 100 rows")


def test_the_same_table_again_is_not_learnt_twice_and_the_flow_may_change(tmp_path):
    learning(ROWS).run(checkpoint=tmp_path)
    again = learning(ROWS).add("big", "filter", on="rows", where="x > 50").run("big", checkpoint=tmp_path)
    assert again.report["boxes"]["bayes"]["rows_in"] == 300 and not len(again["big"])
    assert "Starting afresh: big, the results of big." in again.remarks[1]


def test_rows_that_a_caller_left_in_a_stream_come_from_the_next(tmp_path):
    flow, rows = Flow().add("sea", "generate_sea", rows=500), []
    for _ in range(3):
        stream = flow.stream(batch_rows=20, checkpoint=tmp_path)
        rows += next(stream)[1].to_pylist()
        stream.close()
    rows += [row for _, table in flow.stream(checkpoint=tmp_path) for row in table.to_pylist()]
    assert rows == flow.run()["sea"].to_pylist()


def test_run_takes_a_checkpoint_folder(tmp_path):
    for rows in (50, 80):
        boxes = {"sea": {"run": "generate_sea", "using": {"rows": rows}}}
        report = workbench.run({"mmdl": 1, "boxes": boxes}, checkpoint=tmp_path)
    assert report["rows"] == 80 and report["checkpoint_age_seconds"] is not None
