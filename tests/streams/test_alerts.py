import csv
import json
import time
from email.utils import formatdate
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

from tests.harness import box, plan_of, problems, run, running, send, timed
from workbench.conformance.crashes import Story
from workbench.streams.alerts import payloads
from workbench.streams.feeds import web

HEAT = timed([0, 10, 20, 59, 60, 61, 200], room=list("abaabab"), temp=[50, 51, 20, 52, 53, 54, None])


def alerts(outcome):
    return [alert.text for alert in outcome.engine.alerts]


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_the_cool_down_goes_by_the_rows_own_time_and_counts_what_it_suppresses(batch_rows):
    def fired(**using):
        it = box("alert", "rows", where="temp > 40", message="{room} is at {temp}", **using)
        return alerts(run({"rows": HEAT, "it": it}, batch_rows=batch_rows))

    before = "had matched in the cool-down of the alert before"
    assert fired() == ["a is at 50", f"b is at 53 (2 earlier rows {before})"]
    assert fired(by="room") == ["a is at 50", "b is at 51", f"a is at 54 (1 earlier row {before})"]
    assert len(fired(cooldown=0)) == 5


@pytest.mark.parametrize("days", [[4, 3, 2, 1], [1, 9999, 2, 3], [1, 2, 1, 2]])
def test_rows_out_of_order_are_not_taken_to_be_in_the_cool_down(days):
    assert len(alerts(run({"rows": timed(86_400 * day for day in days), "it": box("alert", "rows")}))) == 4


def test_rows_without_a_time_cool_down_by_the_clock_and_the_text_starts_with_what_was_tested():
    it = box("alert", "rows", where="b >= 0", cooldown="3.5 s")
    found = alerts(run({"rows": pa.table({"a": [None] * 10, "b": range(10)}), "it": it}, pace={"rate": 1}))
    assert [text.partition(" (")[0] for text in found] == [f"b = {b}, a = missing" for b in (0, 4, 8)]


def test_a_silence_fires_once_each_time_and_not_after_the_end():
    boxes = {
        "g": box("generate_blobs", rows=30, rate=10, burst=1, gap=20, gap_deviation=0),
        "it": box("alert", "g", silence=5),
    }
    outcome = run(boxes | {"longer": box("generate_blobs", rows=100, rate=1)})
    assert alerts(outcome) == ["no row has come from g for 5 s"] * 2
    assert [alert.seconds for alert in outcome.engine.alerts] == pytest.approx([6, 27], abs=0.3)


@pytest.mark.parametrize("pace", [None, {"rate": 100}])
def test_every_match_in_a_file_without_times_is_written_whatever_the_speed(pace, tmp_path):
    flow = {"rows": pa.table({"n": range(200)}), "it": box("alert", "rows", where="n % 2 = 0", path="alerts.jsonl")}
    run(flow, folder=tmp_path, pace=pace)
    assert [json.loads(it)["row"] for it in (tmp_path / "alerts.jsonl").read_text().splitlines()] == [*range(1, 200, 2)]


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_file_in_any_order_shows_each_sensor_that_stopped_across_a_crash(batch_rows, tmp_path):
    seconds = {"a": range(0, 200, 10), "b": [0, 10, 20, 90, 100], "c": range(0, 200, 30)}
    rows = timed([it for own in seconds.values() for it in own], sensor=[it for it in seconds for _ in seconds[it]])
    flow = {"rows": rows, "it": box("alert", "rows", by="sensor", silence="30 s", path="alerts.jsonl")}
    story = Story(lambda: plan_of(flow, folder=tmp_path), tmp_path / "saved")
    story.run(batch_rows=3, saves_at=21, crashes_at=27)
    assert alerts(story.run(batch_rows=batch_rows)) == ["no row with sensor = b has come from rows for 30 s"] * 2
    assert [json.loads(it)["row"] for it in (tmp_path / "alerts.jsonl").read_text().splitlines()] == [23, 25]


@pytest.mark.slow
def test_when_one_of_two_sensors_on_a_feed_stops_the_alert_names_it():
    with running({"feed": box("read_tcp", port=0), "it": box("alert", "feed", by="sensor", silence=1.0)}) as flow:
        send(flow, "feed", b'{"sensor": "a"}\n{"sensor": "b"}\n')
        while "no row with sensor = b has come from feed for 1 s" not in alerts(flow):
            assert flow.engine.now < 30
            send(flow, "feed", b'{"sensor": "a"}\n')
            flow.idle(0.05)
    assert flow.box("it").views()[0].rows["row"].to_pylist().count(2) == 1


def test_alerts_that_wait_for_a_webhook_survive_a_crash_and_are_not_sent_after_a_good_end(server, tmp_path):
    flow = {"rows": pa.table({"n": range(20)}), "it": box("alert", "rows", where="n < 5", webhook=server.address)}
    story = Story(lambda: plan_of(flow), tmp_path)
    server.may_answer.clear()
    story.run(batch_rows=2, saves_at=10, crashes_at=16)
    server.may_answer.set()
    story.run()
    flow["rows"] = pa.table({"n": range(30)})
    story.run()
    assert [body["row"] for _, _, body in server.posts] == [1, 1, 2, 3, 4, 5]


def test_a_feed_that_never_sends_a_row_is_silent_too(tmp_path):
    it = box("alert", "feed", silence=0.2, where="n > 1", path="alerts.jsonl")
    with running({"feed": box("read_tcp", port=0), "it": it}, folder=tmp_path) as flow:
        flow.until(lambda: flow.engine.alerts)
        send(flow, "feed", b'{"n": 2}\n')
        flow.until(lambda: "n = 2" in alerts(flow))
    reasons = [json.loads(line)["reason"] for line in (tmp_path / "alerts.jsonl").read_text().splitlines()]
    assert reasons[:2] == ["silence", "condition"]


def test_a_file_is_added_to_run_after_run_and_text_stays_text(tmp_path):
    boxes = {
        "rows": pa.table({"note": ['=1+1, "so"\n']}),
        "it": box("alert", "rows", message="{note}", path="log/a.csv"),
    }
    run(boxes, folder=tmp_path)
    (path := tmp_path / "log/a.csv").write_bytes(path.read_bytes().rstrip(b"\r\n"))
    run(boxes, folder=tmp_path)
    with path.open(newline="", encoding="utf-8-sig") as file:
        assert [(row["text"], row["row"]) for row in csv.DictReader(file)] == [('\'=1+1, "so"\n', "1")] * 2
    path.write_text("other,columns\n")
    assert "cannot append" in problems(boxes, folder=tmp_path)[0]


def test_a_webhook_gets_json_in_order_and_is_tried_again_after_a_passing_fault(server, monkeypatch):
    monkeypatch.setenv("WORKBENCH_WEBHOOK_OPS", f"{server.address}/secret")
    server.statuses = [503]
    it = box("alert", "rows", where="temp > 40", message="é {temp}", webhook="$WORKBENCH_WEBHOOK_OPS")
    outcome = run({"rows": HEAT, "it": it})
    assert [(path, kind, body["text"], body["row"], body["suppressed"]) for path, kind, body in server.posts] == [
        ("/secret", "application/json", *each) for each in (("é 50", 1, 0), ("é 50", 1, 0), ("é 53", 5, 2))
    ]
    assert outcome.box("it").uses == [f"posts alerts to {server.address}"] and not outcome.box("it").notes


@pytest.mark.parametrize(("statuses", "posts"), [([404], 1), ([302], 1), ([500] * 3, 3)])
def test_an_alert_that_cannot_be_delivered_is_reported_and_the_run_goes_on(server, statuses, posts):
    server.statuses = list(statuses)
    outcome = run({"rows": HEAT[:1], "it": box("alert", "rows", webhook=f"{server.address}/secret")})
    why = f"did not reach the webhook: {server.address} answered {statuses[0]}"
    assert len(server.posts) == posts and outcome.box("it").notes["the webhook"] == f"1 alert {why}."
    assert alerts(outcome)[-1] == f"an alert {why}"


def test_a_webhook_is_tried_as_often_as_it_asks_and_not_before(server):
    server.statuses, server.headers = [429] * 5, {"Retry-After": "0"}
    boxes = {"rows": HEAT[:1], "it": box("alert", "rows", webhook=server.address)}
    assert "the webhook" not in run(boxes).box("it").notes and len(server.posts) == 6
    server.statuses, server.headers = [503], {"Retry-After": "600"}
    with running(boxes) as flow:
        flow.until(lambda: len(server.posts) == 7)
        flow.idle(0.1)
    assert len(server.posts) == 7


def test_retry_after_may_be_a_date_or_nonsense(server):
    def seconds(header):
        server.statuses, server.headers = [429], {"Retry-After": header}
        with pytest.raises(web.Transient) as caught:
            web.request(server.address, {}, b"{}")
        return caught.value.seconds

    assert 500 < seconds(formatdate(time.time() + 600, usegmt=True)) <= 600 and seconds(formatdate(0)) == 0
    assert [seconds(it) for it in ("soon", "-1", "nan", "1.5")] == [None, None, None, 1.5]


def test_text_stays_text_in_slack_and_teams(server):
    for format in ("slack", "teams"):
        it = box("alert", "rows", message="{a}", webhook=server.address, webhook_format=format)
        run({"rows": pa.table({"a": ["<!channel> & [*b*](c)"]}), "it": it})
    slack, teams = (body for *_, body in server.posts)
    escaped = "it: &lt;!channel&gt; &amp; [*b*](c)"
    assert (slack["text"], slack["mrkdwn"]) == (escaped, False)
    assert [it["text"] for it in slack["blocks"]] == [{"type": "plain_text", "text": escaped, "emoji": False}]
    (attachment,) = teams["attachments"]
    assert (teams["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert attachment["content"]["body"][0]["inlines"] == [{"type": "TextRun", "text": "it: <!channel> & [*b*](c)"}]


@pytest.mark.parametrize(
    ("place", "format"),
    [
        ("hooks.slack.com/services/T/B/x", "slack"),
        ("hooks.slack.com/triggers/T/1/x", "json"),
        ("a.1.environment.api.powerplatform.com:443/powerautomate/x", "teams"),
        ("example.org/a.webhook.office.com/x", "json"),
    ],
)
def test_the_format_of_a_webhook_is_guessed_from_its_address(place, format):
    assert payloads.format_for(urlsplit(f"https://{place}")) == format


def test_a_webhook_that_hangs_holds_up_neither_the_flow_nor_stop(server):
    server.may_answer.clear()
    boxes = {"g": box("generate_blobs", rows=None), "it": box("alert", "g", cooldown=0, webhook=server.address)}
    with running(boxes, batch_rows=400) as flow:
        flow.until(lambda: server.posts and flow.engine.nodes["it"].meter.rows_in > 3000)
    assert len(server.posts) == 1
    assert (
        flow.box("it")
        .notes["the webhook"]
        .startswith(f"{flow.engine.nodes['it'].meter.rows_in:,} alerts did not reach")
    )


def test_the_desktop_is_given_plain_text(tmp_path, monkeypatch):
    boxes = {"rows": pa.table({"x": ["-u <b>$(id)</b> \\n"]}), "it": box("alert", "rows", message="{x}", desktop=True)}
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "need notify-send" in plan_of(boxes).boxes["it"].notes["the desktop"]
    (tmp_path / "notify-send").write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/said\n')
    (tmp_path / "notify-send").chmod(0o755)
    run(boxes)
    assert (tmp_path / "said").read_text().splitlines()[1:] == [
        "--",
        "Workbench: it",
        "-u &lt;b&gt;$(id)&lt;/b&gt; \\\\n",
    ]


@pytest.mark.parametrize(
    ("using", "words"),
    [
        ({"message": "{Temp}"}, 'did you mean "temp"'),
        ({"where": "temp"}, "must be true or false"),
        ({"cooldown": "soon"}, 'or a duration such as "10 min"'),
        ({"path": "alerts.xlsx"}, "ends in .csv or .jsonl"),
        ({"webhook": "file:///tmp/x"}, "must be an address"),
        ({"webhook": "http://127.0.0.1:port"}, "must be an address"),
        ({"webhook": "$HOME"}, "must start with WORKBENCH_WEBHOOK"),
        ({"webhook": "$WORKBENCH_WEBHOOK_UNSET"}, "is not set"),
    ],
)
def test_a_mistake_is_named(using, words):
    assert words in problems({"rows": HEAT, "it": box("alert", "rows", **using)})[0]
