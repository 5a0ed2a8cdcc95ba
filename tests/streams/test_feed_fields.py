"""What a feed makes of bare values, later fields, topics and repeats."""

import json

import numpy as np
import pyarrow as pa
import pytest

from tests.checkpoints.feed_scenes import live
from tests.harness import box, problems, running, send
from workbench.streams.feeds.topics import Topic
from workbench.streams.sources import repeats


def fed(*sent, folder=None, others=None, **using):
    """Each is sent once the one before has been read."""
    with running({"in": box("read_tcp", port=0, **using), **(others or {})}, folder=folder) as flow:
        for lines, data in zip(np.cumsum([it.count("\n") for it in sent]), sent, strict=True):
            send(flow, "in", data.encode())
            flow.until(
                lambda lines=lines: flow.engine.rows >= lines or (lines == 1 and "unread" in flow.box("in").notes)
            )
        flow.until(lambda: flow.engine.scheduler.head() is None)
    return flow


def test_later_fields_and_values_of_another_type_are_kept_and_json_is_written_with_them(tmp_path):
    later = '{"n": 2, "at": {"x": [1]}}\n{"only": "é"}\n{broken\n\n{"n": "off"}\n7\n'
    outputs = {name: box("write_file", "in", path=f"out.{name}") for name in ("jsonl", "csv")}
    flow = fed('{"n": 1}\n', later.replace("\n\n", "\n"), folder=tmp_path, others=outputs)
    others = [None, '{"at.x":[1]}', '{"only":"é"}', '{"n_text":"off"}', '{"value":7}']
    assert flow["in"].to_pydict() == {"n": [1, 2, None, None, None], "other_fields": others}
    assert flow.column("in.rejected", "text") == ["{broken"]
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert rows[:3] == [{"n": 1}, {"n": 2, "at.x": [1]}, {"n": None, "only": "é"}]
    assert "only" in (tmp_path / "out.csv").read_text()


def test_a_field_that_is_named_has_its_column_before_it_comes():
    flow = fed('{"n": 1}\n', '{"n": 2, "battery": 87}\n', number_columns=["battery"])
    assert flow["in"].to_pydict() == {"n": [1, 2], "battery": [None, 87], "other_fields": [None, None]}


@pytest.mark.parametrize(
    ("first", "then", "column"), [("unavailable", "21.5", "value"), ('{"t": "unavailable"}', '{"t": 21.5}', "t")]
)
def test_a_first_reading_that_is_unavailable_leaves_a_column_of_numbers(first, then, column):
    assert fed(first + "\n", then + "\n").column("in", column) == [None, 21.5]


def test_a_first_word_of_unavailable_names_no_column():
    flow = fed("unavailable\n", '{"t": 21.5}\n')
    assert flow["in"].column_names == ["t", "other_fields"] and flow.column("in.rejected", "text") == ["unavailable"]


def test_models_pass_over_the_other_fields():
    flow = fed('{"x": 1, "kind": "a"}\n', '{"x": 2, "kind": "b", "y": 0}\n', others={"it": box("naive_bayes", "in")})
    assert flow.box("it").encoder.target == "kind"


@pytest.mark.parametrize(
    ("written", "topic", "columns"),
    [
        ("a/b", "a/b", {}),
        ("a/+", "a/b", {"topic": "a/b"}),
        ("a.b/+site/x/#rest", "a.b/north/x/1/2", {"site": "north", "rest": "1/2"}),
        ("+/+site/#", "a/b", {"topic": "a/b", "site": "b"}),
        ("$share/group/a/+site", "a/north", {"site": "north"}),
    ],
)
def test_wildcards_give_columns(written, topic, columns):
    pattern = Topic(written, has_column=True)
    assert pattern.matches(topic) and not pattern.matches("z") and "site" not in pattern.filter
    assert {name: it[0].as_py() for name, it in pattern.columns(pa.array([topic])).items()} == columns


def test_repeats_are_dropped_by_a_key_through_a_resume(tmp_path):
    boxes = {"in": box("read_tcp", port=0, distinct=["id"])}
    with live(tmp_path, boxes) as flow:
        send(flow, "in", b"id,n\na,1\na,2\n1,2,3\n,3\n,4\nb,5\n")
        assert flow.until_rows("in", 4)["n"].to_pylist() == [1, 3, 4, 5] and flow.column("in.rejected", "row") == [2]
        flow.save_last()
    with live(tmp_path, boxes) as flow:
        send(flow, "in", b"b,6\nc,7\n")
        assert flow.until_rows("in", 1)["n"].to_pylist() == [7]
        assert flow.box("in").summary().endswith("dropped 2 repeats")


def test_the_keys_of_repeats_are_bounded_whatever_the_batches(monkeypatch):
    monkeypatch.setattr(repeats, "MOST_KEYS", 10)
    rows, found = pa.record_batch({"id": np.random.default_rng(1).integers(0, 40, 500)}), []
    for size in (1, 7, 500):
        distinct = repeats.Distinct(["id"])
        found.append(np.concatenate([distinct.repeats_in(rows.slice(at, size)) for at in range(0, 500, size)]).tolist())
        assert len(distinct._keys) <= 20
    ids = rows["id"].to_pylist()
    assert found[0] == found[1] == found[2] and all(ids[at] in ids[:at] for at in np.flatnonzero(found[0]))
    assert all(found[0][at] for at in range(1, 500) if ids[at] == ids[at - 1] and not found[0][at - 1])


def test_a_file_that_is_not_live_has_no_arrival(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    assert "only for a pipe" in problems({"in": box("read_file", path="a.csv", arrival="at")}, folder=tmp_path)[0]
