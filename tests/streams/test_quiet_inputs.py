"""A live input that has nothing to give holds up no other."""

import datetime

import pytest

from tests.harness import box, running, send

START = datetime.datetime(2026, 1, 1)


def lines(numbers, name, step=1):
    return "".join(
        f'{{"time": "{START + datetime.timedelta(seconds=n * step)}", "id": "t{n}", "{name}": "{"ab"[n % 2]}"}}\n'
        for n in numbers
    )


def beside_a_feed(folder, it):
    (folder / "busy.jsonl").write_text(lines(range(10_000), "shop"))
    sources = {
        "busy": box("read_file", path="busy.jsonl", follow=True, time="time"),
        "quiet": box("read_tcp", port=0, time="time"),
    }
    return running(sources | {"it": it}, folder=folder, batch_rows=1000)


@pytest.mark.parametrize(
    ("it", "port", "first", "then"),
    [
        (box("naive_bayes", {"learn": "busy", "labels": "quiet"}, key="id"), "it.checked", 50, 51),
        (box("union", ["busy", "quiet"]), "it", 10_050, 10_051),
        (box("join", {"left": "busy", "right": "quiet"}, key="id", window="1 h"), "it", 50, 51),
    ],
)
def test_ten_thousand_rows_do_not_wait_for_the_fifty_first_of_a_quiet_feed(it, port, first, then, tmp_path):
    with beside_a_feed(tmp_path, it) as flow:
        send(flow, "quiet", lines(range(0, 4000, 80), "fraud").encode())
        flow.until(lambda: "it" in flow.engine.nodes and flow.engine.nodes["it"].meter.rows_in == 10_050)
        assert len(flow[port]) == first and (port == "it" or len(flow["it"]) == 10_000)
        if it["run"] == "union":
            assert flow.column("it", "time") == sorted(flow.column("it", "time"))
        send(flow, "quiet", lines([9990], "fraud").encode())
        assert len(flow.until_rows(port, then)) == then


@pytest.mark.parametrize("using", [{}, {"order": "time"}, {"order": "arrival"}])
def test_one_time_far_ahead_neither_holds_up_a_join_nor_empties_it(using, tmp_path):
    it = box("join", {"left": "busy", "right": "quiet"}, key="id", window="3 h", **using)
    with beside_a_feed(tmp_path, it) as flow:
        send(
            flow, "quiet", (lines([0, 10], "fraud") + lines([3 * 10**9], "fraud") + lines([20, 9000], "fraud")).encode()
        )
        assert sorted(flow.until_rows("it", 4)["id"].to_pylist()) == ["t0", "t10", "t20", "t9000"]


@pytest.mark.parametrize("using", [{"order": "time"}, {"wait_for_quiet": True}])
def test_rows_wait_if_that_is_asked_for(using, tmp_path):
    with beside_a_feed(tmp_path, box("union", ["busy", "quiet"], **using)) as flow:
        send(flow, "quiet", lines([99], "fraud").encode())
        flow.until_rows("it", 101)
        flow.idle(0.6)
        assert len(flow["it"]) == 101
