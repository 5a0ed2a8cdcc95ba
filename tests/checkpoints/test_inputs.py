"""Sources that have grown, changed or gone on without the run."""

import gzip
import json
import os
import shutil
import time
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.checkpoints import trees
from tests.checkpoints.feed_scenes import add, live, rewrite
from tests.harness import box, plan_of, run, send
from tests.streams.test_feeds import kafka  # noqa: F401
from workbench.conformance.crashes import Story
from workbench.core.box.box import Ending
from workbench.core.checkpoints import checkpointer
from workbench.core.checkpoints.store import CannotResume
from workbench.streams.files.readings import Fingerprint


def save(path, numbers):
    """Every seventh line of a text file is faulty."""
    if path.suffix == ".parquet":
        return pq.write_table(pa.table({"n": numbers, "word": [f"w{n % 3}" for n in numbers]}), path)
    text = "n,word\n" + "".join(f"{n},w{n % 3}{',oops' * (n % 7 == 6)}\n" for n in numbers)
    return path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def summing(path, **more):
    return {
        "in": box("read_file", path=path),
        "sums": box("aggregate", "in", window=10, slide=4),
        "out": box("write_file", "sums", path="out.csv"),
        "bad": box("write_file", "in.rejected", path="bad.jsonl"),
        **more,
    }


def weekly(folder, flow, **options):
    return Story(lambda: plan_of(flow, folder=folder), folder / "saved").run(**options)


def assert_as_unbroken(folder, flow):
    found = {name: (folder / name).read_bytes() for name in ("out.csv", "bad.jsonl")}
    run(flow, folder=folder)
    assert found == {name: (folder / name).read_bytes() for name in found}


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.parquet"])
def test_appended_rows_carry_on_from_the_last_run_and_a_rewritten_file_is_named(name, tmp_path):
    for rows in (50, 50, 111):
        save(tmp_path / name, range(rows))
        weekly(tmp_path, summing(name))
    save(tmp_path / name, range(200))
    weekly(tmp_path, summing(name), batch_rows=10, saves_at=130, crashes_at=160)
    last = weekly(tmp_path, summing(name))
    assert last.engine.began > 0 and last.box("in").position == 200
    assert_as_unbroken(tmp_path, summing(name))
    before = (tmp_path / "out.csv").read_bytes()
    for numbers, fault in ([0, 1, 99, *range(3, 300)], "rewritten: its first 200 rows"), (range(150), "cut short"):
        save(tmp_path / name, numbers)
        with pytest.raises(CannotResume, match=f"in: {name} has been {fault}.*start afresh"):
            weekly(tmp_path, summing(name))
    assert (tmp_path / "out.csv").read_bytes() == before


def test_new_files_in_a_pattern_carry_on_and_old_ones_may_be_deleted(tmp_path):
    for week in range(1, 4):
        save(tmp_path / f"week{week}.csv", range(100 * week, 100 * week + 31))
        weekly(tmp_path, summing("week*.csv"))
    assert_as_unbroken(tmp_path, summing("week*.csv"))
    (tmp_path / "week1.csv").unlink()
    save(tmp_path / "week0.csv", range(5))
    last = weekly(tmp_path, summing("week*.csv"))
    assert last.box("in").position == 98 and "week0.csv came after" in last.box("in").notes["late"]


def test_a_renamed_file_is_not_read_again_but_a_look_alike_is(tmp_path):
    save(tmp_path / "a.csv", range(100, 105))
    save(tmp_path / "b.csv", range(200, 204))
    weekly(tmp_path, flow := summing("?.csv"))
    (tmp_path / "a.csv").rename(tmp_path / "c.csv")
    assert weekly(tmp_path, flow).box("in").position == 9
    save(tmp_path / "d.csv", range(107, 112))
    old, new = ((tmp_path / name).stat() for name in ("c.csv", "d.csv"))
    os.utime(tmp_path / "d.csv", ns=(old.st_atime_ns, old.st_mtime_ns))
    (tmp_path / "c.csv").unlink()
    assert old.st_size == new.st_size and weekly(tmp_path, flow).box("in").position == 14


def test_rows_added_to_an_earlier_file_are_said_to_be_out_of_turn(tmp_path):
    save(tmp_path / "b.csv", range(200, 204))
    for rows in (5, 8):
        save(tmp_path / "a.csv", range(rows))
        last = weekly(tmp_path, summing("?.csv")).box("in")
    assert last.position == 12 and "Rows of a.csv came after" in last.notes["late"]


@pytest.mark.parametrize(("field", "fault"), [("digest", "b.csv has been rewritten"), ("is_whole", "a.csv has gone")])
def test_zeroing_what_tells_of_a_changed_folder_is_noticed(field, fault, tmp_path, tmp_path_factory):
    flow = {"it": box("read_file", path="?.csv")}
    for name in ("a.csv", "b.csv"):
        save(tmp_path / name, range(5))
    weekly(tmp_path, flow)
    (tmp_path / "a.csv").unlink()
    save(tmp_path / "b.csv", range(8))
    assert weekly(shutil.copytree(tmp_path, tmp_path_factory.mktemp("sound") / "copy"), flow).box("it").position == 13
    trees.rewrite(tmp_path, trees.changing(f"file reading: {field}", trees.zeroed))
    with pytest.raises(CannotResume, match=fault):
        weekly(tmp_path, flow)


def test_other_columns_are_named(tmp_path):
    save(tmp_path / "in.csv", range(20))
    weekly(tmp_path, summing("in.csv"))
    (tmp_path / "in.csv").write_text("n,word,more\n0,w0,1\n")
    with pytest.raises(CannotResume, match=r"in: its stream now has more \(number\)"):
        weekly(tmp_path, summing("in.csv"))


def test_a_resumed_run_keeps_its_columns_when_the_file_that_showed_them_has_gone(tmp_path):
    flow = {"it": box("read_file", path="?.csv"), "out": box("write_file", "it", path="out/it.jsonl")}
    (tmp_path / "a.csv").write_text("id,at,more\nC1,2024-01-01 10:00,1.5\n")
    weekly(tmp_path, flow)
    (tmp_path / "a.csv").unlink()
    (tmp_path / "b.csv").write_text("at,id\n2024-01-02,2\n")
    weekly(tmp_path, flow)
    assert (tmp_path / "out/it.jsonl").read_text().endswith('{"id":"2" ,"at":"2024-01-02T00:00:00","more":null}\n')


def test_an_added_stray_is_missing_but_an_added_code_is_refused(tmp_path):
    flow, rows = {"it": box("read_file", path="in.csv")}, "n,area\n" + "1,90210\n" * 30
    for content in (rows, rows + "2,unknown\n"):
        (tmp_path / "in.csv").write_text(content)
        last = weekly(tmp_path, flow).box("it")
    assert last.summary() == "read 31 rows; 1 value did not fit"
    (tmp_path / "in.csv").write_text(content + "3,02134\n")
    with pytest.raises(CannotResume, match=r"had area \(number\), and now has area \(text\).*start afresh"):
        weekly(tmp_path, flow)


def test_a_run_of_the_first_edition_keeps_the_types_that_it_had(tmp_path, monkeypatch):
    """Its checkpoint is made to say what the first release would have: numbers, text, and no late column."""

    def as_released(head, states):
        head["boxes"]["it"]["columns"] = ["id (number)", "day (date)", "clock (text)", "month (text)", "an end"]

    flow, row = {"it": box("read_file", path="?.csv")}, "1,01/02/2024,10:00,2019-04\n"
    (tmp_path / "a.csv").write_text("id,day,clock,month\n" + row * 30 + f"C{row}" + row.replace("01", "25", 1))
    with monkeypatch.context() as then:
        then.setattr(checkpointer, "EDITION", 1)
        weekly(tmp_path, flow, crashes_at=0)
    rewrite(tmp_path, as_released)
    (tmp_path / "b.csv").write_text(f"late,id,day,clock,month\nx,{row}")
    last = weekly(tmp_path, flow)
    assert last["it"].to_pylist()[-1] == {"id": 1, "day": date(2024, 2, 1), "clock": "10:00", "month": "2019-04"}
    assert last.box("it").rejected == 1 and "late" in last.box("it").notes["extra"]


def test_a_followed_file_keeps_its_types_and_lists_the_strays_that_were_read_ahead(tmp_path):
    flow = {"it": box("read_file", path="in", follow=True)}
    add(tmp_path, [(name, "day,clock,zip\n" + "2024-01-02,10:00,90210\n" * 30) for name in "ab"])
    with live(tmp_path, flow, batch_rows=10) as first:
        first.until_rows("it", 60)
        first.engine.shut_intake()
        add(tmp_path, [(name, "2024-01-02,11:00,90210\n" * 20 + "2024-01-02,12:00,02134\n") for name in "ab"])
        time.sleep(0.1)  # so that both are taken from the inbox together
        first.engine.shut_intake(False)
        first.until_rows("it", 61)
        first.save_last()
    with live(tmp_path, flow) as second:
        second.until(lambda: second.box("it").position == 102)
        assert second["it"].to_pylist()[-1]["clock"] == datetime(2024, 1, 2, 12)
        listed = [tuple(row.values()) for row in second.box("it").views()[0].rows.to_pylist()]
        assert listed == [(81, "a", 52, "zip", "02134"), (102, "b", 52, "zip", "02134")]


def test_a_source_that_ended_first_and_has_grown_takes_the_run_back_to_its_end(tmp_path):
    flow = summing("in.csv", other=box("read_file", path="other.csv"), both=box("union", ["in", "other"]))
    flow["sums"] = box("aggregate", "both", window=10, slide=4)
    save(tmp_path / "other.csv", range(1000, 1200))
    for rows in (30, 90):
        save(tmp_path / "in.csv", range(rows))
        weekly(tmp_path, flow, batch_rows=10, saves_at=150)
    assert_as_unbroken(tmp_path, flow)


@given(st.lists(st.none() | st.lists(st.text(max_size=2), max_size=2), min_size=1, max_size=8), st.data())
def test_a_fingerprint_depends_on_the_values_and_not_on_their_batches(lists, data):
    def digest(values, cut):
        sizes = [each and len(each) for each in values]
        columns = [pa.array(values, pa.list_(pa.string())), pa.array([it or None for it in sizes], pa.float64())]
        rows, fingerprint = pa.record_batch(columns, ["a", "b"]), Fingerprint()
        fingerprint.add(rows[:cut])
        fingerprint.add(rows[cut:])
        return fingerprint.digest

    other = data.draw(st.permutations(lists))
    assert (digest(lists, 0) == digest(other, data.draw(st.integers(0, 8)))) == (lists == other)


def logged(source):
    return {"in": source, "out": box("write_file", "in", path="out.csv")}


def until_written(flow, folder, last):
    flow.until(lambda: (folder / "out.csv").exists() and (folder / "out.csv").read_text().endswith(f"{last}\n"))


def test_a_followed_log_goes_on_in_mid_line_and_through_a_rotation_while_the_run_was_down(tmp_path):
    def append(name, text):
        with (tmp_path / name).open("ab") as file:
            file.write(text.encode("utf-16-le"))

    flow = logged(box("read_file", path="app.log", follow=True, encoding="utf-16-le"))
    append("app.log", "n,word\n1,a\n2,b\n3,")
    with live(tmp_path, flow) as first:
        until_written(first, tmp_path, "2,b")
        first.save()
        append("app.log", "c\n4,d\n")
        until_written(first, tmp_path, "4,d")
    append("app.log", "5,e\n")
    (tmp_path / "app.log").rename(tmp_path / "app.log.1")
    append("app.log", "n,word\n6,f\n")
    with live(tmp_path, flow, Ending.STOPPED) as second:
        until_written(second, tmp_path, "6,f")
    assert (tmp_path / "out.csv").read_text() == "n,word\n1,a\n2,b\n3,c\n4,d\n5,e\n6,f\n"


@pytest.mark.parametrize(
    ("moved_to", "called", "is_read"),
    [
        ("in/a.log.1", "a.log", True),
        ("in/a-2024-01-02.txt", "a.log", False),
        ("in/private.txt", "a.log", False),
        ("in/private.txt", "private.txt", False),
        ("private.log", "../private.log", False),
        ("private.log", "{folder}/private.log", False),
    ],
)
def test_a_checkpoint_leads_to_no_file_but_those_followed_and_their_rotations(moved_to, called, is_read, tmp_path):
    def rename(places):
        return places | {"keys": [called.format(folder=tmp_path)]}

    flow = {"it": box("read_file", path="in/*.log", follow=True)}
    add(tmp_path, [("a.log", "n,m\n1,1\n")])
    with live(tmp_path, flow) as first:
        first.until_rows("it", 1)
        first.save()
    add(tmp_path, [("a.log", "2,2\n"), ("b.log", "n,m\n3,3\n")])
    (tmp_path / "in/a.log").rename(tmp_path / moved_to)
    if not is_read:
        trees.rewrite(tmp_path, trees.changing("read file: followed", rename))
    with live(tmp_path, flow) as second:
        second.until(lambda: second.batches["it"] and 3 in second.column("it", "n"))
        assert second.column("it", "n") == ([2, 3] if is_read else [3])
        assert ("replaced" in second.box("it").notes) != is_read


def test_rows_from_tcp_that_were_written_after_the_checkpoint_are_kept(tmp_path):
    flow = logged(box("read_tcp", port=0))
    with live(tmp_path, flow) as first:
        send(first, "in", b"n,word\n1,a\n")
        until_written(first, tmp_path, "1,a")
        first.save()
        send(first, "in", b"2,b\n")
        until_written(first, tmp_path, "2,b")
    with (tmp_path / "out.csv").open("a") as file:
        file.write("3,to")
    with live(tmp_path, flow, Ending.STOPPED) as second:
        send(second, "in", b"4,d\n")
        until_written(second, tmp_path, "4,d")
    assert (tmp_path / "out.csv").read_text() == "n,word\n1,a\n2,b\n4,d\n"


@pytest.mark.parametrize("using", [{}, {"group": "resumers"}])
@pytest.mark.slow
def test_kafka_gives_each_row_once_across_a_crash(using, kafka, tmp_path):  # noqa: F811
    def produce(numbers):
        for n in numbers:
            producer.produce(topic, json.dumps({"n": n}), partition=0)
        producer.flush(10)

    producer, topic = pytest.importorskip("confluent_kafka").Producer({"bootstrap.servers": kafka}), f"t{len(using)}"
    flow = logged(box("read_kafka", servers=kafka, topic=topic, fields="the first", **using))
    produce(range(10))
    with live(tmp_path, flow) as first:
        until_written(first, tmp_path, 9)
        first.save()
        produce(range(10, 20))
        until_written(first, tmp_path, 19)
    produce(range(20, 30))
    with live(tmp_path, flow, Ending.STOPPED) as second:
        until_written(second, tmp_path, 29)
    assert (tmp_path / "out.csv").read_text().split() == ["n", *map(str, range(30))]
