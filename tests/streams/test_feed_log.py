"""The log of a source that cannot ask for its rows again."""

import errno
import os
import socket
import threading

import pytest

from tests.checkpoints.feed_scenes import live
from tests.harness import box
from workbench.core.base.errors import RunError
from workbench.core.box.box import Ending
from workbench.core.checkpoints import checkpointer
from workbench.core.flow.flow_file import from_json
from workbench.streams.sources import log as logs
from workbench.streams.sources.log import Log
from workbench.streams.sources.pieces import Piece

BOXES = {"in": box("read_tcp", port=0, arrival="at"), "out": box("write_file", "in", path="out.csv", append=True)}


def acknowledged(flow, data):
    """Whether the box ends the connection in good order. The flow takes no step."""
    with socket.create_connection(("127.0.0.1", flow.box("in").port), 30) as client:
        try:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            return client.recv(1) == b""
        except OSError:
            return False


def lines(numbers):
    return b"".join(b'{"n": %d}\n' % n for n in numbers)


def until_written(flow, rows):
    nodes = flow.engine.nodes
    flow.until(lambda: flow.tend() or ("out" in nodes and nodes["out"].meter.rows_in >= rows))


def written(folder):
    return [int(line.partition(",")[0]) for line in (folder / "out.csv").read_text().splitlines()[1:]]


def log_files(folder):
    return sorted(folder.glob("saved/logs/*/*.log"))


def test_rows_since_the_checkpoint_come_again_once_with_their_times_of_arrival(tmp_path):
    with live(tmp_path, BOXES) as flow:
        assert acknowledged(flow, lines(range(3)))
        until_written(flow, 3)
        flow.save()
        assert acknowledged(flow, lines(range(3, 6)))
        until_written(flow, 6)
        assert acknowledged(flow, lines(range(6, 9)))
        stamps = flow.column("in", "at")
    with live(tmp_path, BOXES, Ending.STOPPED) as flow:
        assert acknowledged(flow, lines([9]))
        until_written(flow, 10)
        assert flow.column("in", "at")[:3] == stamps[3:] and flow.column("in", "n")[0] == 3
    assert written(tmp_path) == list(range(10))


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_rows_survive_a_crash_before_any_checkpoint_has_their_columns(tmp_path, has_checkpoint):
    with live(tmp_path, BOXES) as flow:
        assert acknowledged(flow, lines(range(3)))
    for path in () if has_checkpoint else tmp_path.glob("saved/*.checkpoint"):
        path.unlink()
    for ending in (Ending.SUSPENDED, Ending.STOPPED):
        with live(tmp_path, BOXES, ending) as flow:
            until_written(flow, 3)
    assert written(tmp_path) == [0, 1, 2]


def test_a_pipe_is_logged_and_the_line_that_a_crash_cut_is_rejected(tmp_path):
    boxes = BOXES | {"in": box("read_file", path="pipe")}
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDWR), "wb", 0) as pipe:
        with live(tmp_path, boxes) as flow:
            pipe.write(b"n,t\n1,a\n2,b\n3,")
            until_written(flow, 2)
        with live(tmp_path, boxes, Ending.STOPPED) as flow:
            pipe.write(b"t,n\nd,4\n")
            until_written(flow, 3)
            assert flow.column("in.rejected", "text") == ["3,"]
    assert written(tmp_path) == [1, 2, 4]


def test_a_pipe_that_failed_on_the_wrong_input_can_be_resumed_on_the_right_one(tmp_path):
    def given(data, rows):
        with live(tmp_path, BOXES | {"in": box("read_file", path="pipe")}) as flow:
            pipe.write(data)
            until_written(flow, rows)
            flow.save_last()

    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDWR), "wb", 0) as pipe:
        given(b"n,day\n1,13/01/2024\n", 1)
        with pytest.raises(RunError, match="day"):
            given(b"n,day\n9,01/14/2024\n", 2)
        given(b"n,day\n2,15/01/2024\n", 2)
    assert written(tmp_path) == [1, 2]


def test_the_logs_of_two_feeds_are_replayed_in_step(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.streams.sources.inbox.HEARTBEAT_SECONDS", 1e-6)
    (tmp_path / "like.jsonl").write_text('{"n": 1}\n')
    feed = box("read_tcp", port=0, example="like.jsonl")
    boxes = {"in": feed, "other": feed, "both": box("union", {"rows": ["in", "other"]})}
    with live(tmp_path, boxes) as flow:
        ports = [flow.box(name).port for name in ("other", "in")]
        for n in range(6):
            flow.box("in").port = ports[n % 2]
            assert acknowledged(flow, lines([n]))
    with live(tmp_path, boxes) as flow:
        assert flow.until_rows("both", 6)["n"].to_pylist() == list(range(6))


def test_a_feed_that_an_edit_replaces_hands_on_the_rows_that_it_has_not_given(tmp_path):
    with live(tmp_path, BOXES) as flow:
        assert acknowledged(flow, lines([0]))
        until_written(flow, 1)
        assert acknowledged(flow, lines([1]))
        edited = {"in": box("read_tcp", port=0, arrival="then")}
        flow.engine.apply(flow.engine.revise(from_json({"mmdl": 1, "boxes": edited}, tmp_path)))
        flow.batches.clear()
        assert flow.until_rows("in", 1)["n"].to_pylist() == [1]


def test_the_log_stays_within_its_quota_by_asking_for_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "_LOGS_IN_QUOTA", checkpointer.DEFAULT_QUOTA // 4000)
    monkeypatch.setattr("workbench.streams.feeds.tcp._PIECE_BYTES", 200)
    sizes = []
    with live(tmp_path, BOXES, Ending.STOPPED) as flow:
        log = flow.box("in").log
        flow.engine.listeners.append(lambda *_: sizes.append(log.nbytes))
        (sender := threading.Thread(target=acknowledged, args=(flow, lines(range(1000))))).start()
        until_written(flow, 1000)
        sender.join()
    assert max(sizes) <= 4000 and sum(it.stat().st_size for it in log_files(tmp_path)) <= 4000 < log.end / 3
    assert written(tmp_path) == list(range(1000))


def test_a_full_disk_fails_the_run_and_acknowledges_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(RunError, match=r"in: cannot log its rows in .*No space"), live(tmp_path, BOXES) as flow:
        assert acknowledged(flow, lines([0]))
        until_written(flow, 1)
        with monkeypatch.context() as patch:
            patch.setattr(flow.box("in").log._file, "write", full)
            assert not acknowledged(flow, lines([1]))
            flow.until(lambda: False)
    with live(tmp_path, BOXES, Ending.STOPPED) as flow:
        assert acknowledged(flow, lines([2]))
        until_written(flow, 2)
    assert written(tmp_path) == [0, 2]


def logged(folder, start=0, add=()):
    log, losses = Log(folder, 10**6), []
    found = [piece.data for piece in log.open(start, lambda: losses.append(True))]
    for data in add:
        log.add(Piece("origin", data), 1)
    log.close()
    return found, bool(losses)


@pytest.mark.parametrize("tail", [lambda it: it[:-1], lambda it: it[:-33], lambda it: it[:-1] + bytes(1)])
def test_a_torn_last_record_is_passed_over(tmp_path, tail):
    logged(tmp_path, add=[b"a", b"b"])
    (path,) = tmp_path.glob("*.log")
    path.write_bytes(tail(path.read_bytes()))
    assert logged(tmp_path, add=[b"c"]) == ([b"a"], False)
    assert logged(tmp_path) == ([b"a", b"c"], False)


def test_damage_costs_only_its_record_and_is_told(tmp_path):
    logged(tmp_path, add=[b"first", b"second"])
    logged(tmp_path, add=[b"third"])
    path = min(tmp_path.glob("*.log"))
    path.write_bytes(path.read_bytes().replace(b"first", b"worst"))
    assert logged(tmp_path) == ([b"second", b"third"], True)
    path.unlink()
    assert logged(tmp_path) == ([b"third"], True)


def test_a_receipt_follows_the_flush_to_the_disk(tmp_path, monkeypatch):
    events, log = [], Log(tmp_path, 10**6)
    log.open(0, list)
    log.add(Piece("origin", b"first"), 1)
    monkeypatch.setattr("os.fsync", lambda _: events.append(b"row" in next(tmp_path.glob("*.log")).read_bytes()))
    log.add(Piece("origin", b"row", receipt=lambda: events.append("receipt")), 1)
    log.close()
    assert events[events.index("receipt") - 1] is True


def test_the_checkpoint_before_a_damaged_one_still_has_its_log(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_LARGEST_FILE", 1)
    with live(tmp_path, BOXES) as flow:
        for n in range(4):
            assert acknowledged(flow, lines([n]))
            until_written(flow, n + 1)
            flow.save()
    assert not any(lines([1]) in it.read_bytes() for it in log_files(tmp_path))
    max(tmp_path.glob("saved/*.checkpoint")).write_bytes(b"damaged")
    with live(tmp_path, BOXES, Ending.STOPPED) as flow:
        until_written(flow, 4)
    assert written(tmp_path) == [0, 1, 2, 3]
