"""The store: placement, the archive, extraction, and what a crash can cost."""

import datetime
from contextlib import closing

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness import timed
from workbench.core.base.errors import BoxError
from workbench.core.history import journal
from workbench.core.history.past import Past, parse_past
from workbench.core.history.scratch import Scratch
from workbench.core.history.store import History
from workbench.core.rows.batch import Batch, Stream, concatenate

NOISE = Stream(pa.schema({"x": pa.float64()}))


def noise(first, stop):
    return Batch(pa.record_batch({"x": np.sin(np.arange(first, stop))}), np.arange(first, stop))


def filled(folder, rows, quota=10**9, **options):
    history = History(folder, NOISE, quota, **{"epoch_rows": 1024, "is_durable": False} | options)
    for first in range(1, rows + 1, 700):
        history.place(noise(first, min(first + 700, rows + 1)))
    return history


def numbers(history, past=None, share=1, **options):
    with closing(history.extract(past or Past(), **options)) as stream:
        return [number for batch in stream.read(share, lambda batch: batch.position.tolist()) for number in batch]


def test_the_archive_is_plain_parquet_whose_row_groups_are_the_bins(tmp_path):
    history = filled(tmp_path, 2048, least_bin=32)
    footer = pq.read_metadata(history.epochs[0].path)
    assert [footer.row_group(at).num_rows for at in range(footer.num_row_groups)] == [32, 32, 64, 128, 256, 512]
    table = pq.read_table(tmp_path / "archive").sort_by("row")
    assert table.to_pydict() == {"row": list(range(1, 2049)), "x": noise(1, 2049).rows["x"].to_pylist()}


def test_ranges_come_back_whole_and_in_order(tmp_path):
    history = filled(tmp_path, 5000)
    assert numbers(history) == list(range(1, 5001))
    assert numbers(history, Past(first=1000, last=4100)) == list(range(1000, 4101))
    assert numbers(history, Past(rows=1500), before=4500) == list(range(3000, 4500))
    assert numbers(history, Past(rows=9999), before=3) == [1, 2]
    assert numbers(history, Past(first=6000)) == numbers(history, before=1) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the last 10 s", range(2991, 3001)),
        ("1970-01-01 00:10 to 1970-01-01T00:40:01", range(600, 2401)),
        ("1970-01-01 00:49:58", range(2998, 3001)),
        ("Row 2,999", range(2999, 3001)),
        ("last 2 rows", range(2999, 3001)),
    ],
)
def test_a_range_is_spelt_in_rows_or_in_time(tmp_path, text, expected):
    (rows,) = timed(range(1, 3001)).to_batches()
    history = History(tmp_path, stream := Stream(rows.schema, time="time"), 10**9, epoch_rows=1024)
    history.place(Batch(rows, np.arange(1, 3001)))
    assert numbers(history, parse_past(text, stream)) == list(expected)


def test_a_date_is_in_the_zone_of_the_stream_and_a_wrong_spelling_is_explained():
    stream = Stream(pa.schema({"t": pa.timestamp("us", "Europe/Oslo")}))
    midnight = datetime.datetime(2023, 12, 31, 23, tzinfo=datetime.UTC).timestamp() * 10**6
    assert parse_past("2024-01-01", stream).since == parse_past("2023-12-31 23:00Z", stream).since == midnight
    for text, reason in (("yesterday", "must be like"), ("rows 5 to 4", "ends before"), ("2024-13-01", "not a date")):
        with pytest.raises(BoxError, match=reason):
            parse_past(text, stream)
    with pytest.raises(BoxError, match="no time column"):
        parse_past("the last 1 h", NOISE)


def test_ever_larger_samples_are_even_and_never_repeat_a_row(tmp_path):
    stream, taken = filled(tmp_path, 100_000).extract(Past()), []
    for share in (0.002, 1 / 32, 0.1, 0.5, 1):
        taken += concatenate(list(stream.read(share, lambda batch: batch))).position.tolist()
        assert len(set(taken)) == len(taken) == stream.taken == pytest.approx(share * 100_000, rel=0.01)
        assert np.abs(np.sort(taken) / 100_000 - np.linspace(0, 1, len(taken))).max() < 0.05
        assert np.mean(np.array(taken) % 1024 < 512) == pytest.approx(0.5, abs=2 / len(taken) ** 0.5)
    stream.close()


def test_a_sample_keeps_the_tuples_of_a_row_together(tmp_path):
    history = History(tmp_path, NOISE, 10**9, epoch_rows=1000)
    history.place(Batch(noise(0, 9000).rows, np.arange(9000) // 3 + 1))
    assert set(np.unique(numbers(history, share=0.13), return_counts=True)[1]) == {3}


def test_a_sample_reads_no_more_from_ten_times_the_history(tmp_path):
    def bytes_for(rows):
        history = filled(tmp_path / str(rows), rows)
        history.archive()
        numbers(history, share=1 / rows)
        before = psutil.Process().io_counters().read_chars
        assert len(numbers(history, share=2000 / rows)) == 2000
        return psutil.Process().io_counters().read_chars - before, history.nbytes

    (small, _), (large, whole) = bytes_for(32_768), bytes_for(327_680)
    assert 16_000 < large < min(1.5 * small, whole / 20)


def test_the_quota_drops_the_oldest_but_not_from_under_a_reader(tmp_path):
    history = filled(tmp_path, 30_000, quota=200_000)
    assert 150_000 < sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 200_000
    kept, stream = numbers(history), history.extract(Past())
    assert kept == list(range(history.dropped + 1, 30_001))
    history.place(noise(30_001, 60_000))
    assert concatenate(list(stream.read(1, lambda batch: batch))).position.tolist() == kept
    stream.close()
    history.tend()
    assert history.nbytes <= 200_000


def test_a_torn_write_costs_only_itself_wherever_it_is_torn(tmp_path):
    history, ends = History(tmp_path / "whole", NOISE, 10**9), []
    for first in (1, 11, 21):
        history.place(noise(first, first + 10))
        ends.append(history.nbytes)
    data = (tmp_path / "whole" / "journal").read_bytes()
    flipped = data[: ends[1] - 9] + b"!" + data[ends[1] - 8 :]
    torn = [(data[:cut], range(1, 21)) for cut in range(ends[1] + 1, ends[2], 23)]
    cases = [*torn, (data + bytes(500), range(1, 31)), (flipped, [*range(1, 11), *range(21, 31)])]
    for number, (left, expected) in enumerate(cases):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "journal").write_bytes(left)
        history = History(folder, NOISE, 10**9, is_durable=False)
        history.place(noise(31, 33))
        assert (numbers(history), history.losses) == ([*expected, 31, 32], ["a write that was torn"])


@pytest.mark.parametrize("victim", ["pathlib.Path.replace", f"{journal.__name__}.Journal.clear"])
def test_a_crash_while_archiving_loses_and_repeats_nothing(tmp_path, monkeypatch, victim):
    history = filled(tmp_path, 1500)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(victim, lambda *_: 1 / 0)
        history.archive()
    assert numbers(History(tmp_path, NOISE, 10**9)) == list(range(1, 1501))


def test_a_damaged_epoch_is_named(tmp_path):
    first, second, _ = (epoch.path for epoch in filled(tmp_path, 3072).epochs)
    first.write_bytes(first.read_bytes()[:-100])
    history = History(tmp_path, NOISE, 10**9)
    assert numbers(history) == list(range(1025, 3073)) and "rows 1 to 1,024" in history.losses[0]
    second.write_bytes(second.read_bytes()[:3000] + b"????" + second.read_bytes()[3004:])
    with pytest.raises(BoxError, match=f"{second.name}.*delete it"):
        numbers(history)


def test_a_scratch_folder_outlives_only_a_killed_run_and_only_until_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.core.history.scratch.spill_folder", lambda: str(tmp_path))
    monkeypatch.setattr("workbench.core.history.scratch._UNLOCKED_SECONDS", -5)
    (tmp_path / "workbench-history-left" / "archive").mkdir(parents=True)
    one, other = Scratch(), Scratch()
    assert set(tmp_path.iterdir()) == {one.folder, other.folder}
    one.remove(), other.remove()
    assert not any(tmp_path.iterdir())
