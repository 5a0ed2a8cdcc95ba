"""A history has each row once, however a later input overlaps it, or else refuses before any change."""

import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.harness import box, plan_of, run, running, sized
from workbench.conformance.crashes import Story
from workbench.core.base.errors import RunError
from workbench.core.history import store
from workbench.core.rows.batch import Batch, Stream

PAST = {"start_from": "the past"}


def sale(n):
    return f"{n},{n * 37 % 101}"


def export(folder, lines, name="in.csv"):
    (folder / name).write_text("id,v\n" + "".join(f"{it if isinstance(it, str) else sale(it)}\n" for it in lines))


def kept(folder, column="id"):
    return pq.read_table(folder / "kept.history/archive").sort_by("row")[column].to_pylist()


def files(folder):
    return {path: path.read_bytes() for path in (folder / "kept.history").rglob("*") if path.is_file()}


def flow(where=None, path="in.csv", **using):
    rows = {"rows": box("read_file", path=path), "some": box("filter", "rows", where=where or "true")}
    return rows | {"kept": box("history", "some", **using), "late": box("filter", "kept", **PAST)}


def keep(folder, lines, where=None, batch_rows=128, **using):
    """Returns the ids that a box gets which starts from the past."""
    export(folder, lines)
    outcome = run(flow(where, **using), folder=folder, batch_rows=batch_rows)
    assert len(outcome["kept"]) == len(outcome["some"])
    return outcome.column("late", "id")


@pytest.mark.parametrize("step", [1, 397, 399, 400])
def test_a_rolling_export_is_kept_and_numbered_as_one_long_file(step, tmp_path):
    for first in range(0, 3 * step, step):
        assert keep(tmp_path, range(first, first + 400)) == list(range(first + 400))
    assert kept(tmp_path) == list(range(2 * step + 400)) == [row - 1 for row in kept(tmp_path, "row")]
    keep(tmp_path, range(400))
    keep(tmp_path, range(step + 7, step + 90))
    assert kept(tmp_path) == list(range(2 * step + 400))


@pytest.mark.parametrize("step", [1, 399])
@pytest.mark.parametrize("drops", [False, True])
def test_an_export_with_the_newest_first_is_kept_once(step, drops, tmp_path):
    for last in range(400, 400 + 4 * step, step):
        seen = keep(tmp_path, range(last - 1, last - 401 if drops else -1, -1))
        assert sorted(seen) == sorted(kept(tmp_path)) == list(range(last))


@pytest.mark.parametrize("kinds", [2, 12, 300])
def test_rows_that_are_equal_by_chance_are_all_kept_and_a_true_overlap_is_still_found(kinds, tmp_path):
    draw = random.Random(kinds)
    lines = [f"{draw.choices(range(kinds), [1 / (1 + n) for n in range(kinds)])[0]},1" for _ in range(3000)]
    for first, last in ((0, 1000), (1000, 2000), (1600, 2500), (2500, 3000)):
        assert keep(tmp_path, lines[first:last]) == kept(tmp_path) == [int(it[:-2]) for it in lines[:last]]


@pytest.mark.parametrize("first", [0, 100])
@pytest.mark.parametrize("at", [100, 150, 350, 399])
def test_a_corrected_cell_is_refused_before_any_change_and_replaces_the_old_given_a_key(first, at, tmp_path):
    keep(tmp_path, range(400))
    before, lines = files(tmp_path), [f"{n},-1" if n == at else n for n in range(first, 450)]
    with pytest.raises(RunError, match=f"its row {at - first + 1} is not the one kept.*Set key"):
        keep(tmp_path, lines)
    assert files(tmp_path) == before
    assert keep(tmp_path, lines, key=["id"]) == kept(tmp_path) == list(range(450))
    assert kept(tmp_path, "v")[at] == -1 and kept(tmp_path, "row") == list(range(1, 451))


def test_a_corrected_cell_in_a_tiny_file_and_a_key_that_is_not_one_are_refused(tmp_path):
    keep(tmp_path, range(5))
    with pytest.raises(RunError, match="its row 3 "):
        keep(tmp_path, [0, 1, "2,-1", 3, 4])
    with pytest.raises(RunError, match="the same key"):
        keep(tmp_path, ["7,1", "8,1"], key=["v"])


@pytest.mark.parametrize("first", [0, 132])
def test_a_filter_may_be_loosened_and_tightened(first, tmp_path):
    keep(tmp_path, range(400), "id % 4 = 1")
    keep(tmp_path, range(first, 400), "id % 2 = 1")
    keep(tmp_path, range(first, 500), "id % 10 = 1")
    seen = keep(tmp_path, range(first, 500))
    assert seen == kept(tmp_path) == [n for n in range(500) if n >= first or n % 4 == 1]


def test_a_folder_may_gain_a_file_that_sorts_first_and_lose_one(tmp_path):
    for number in (2, 1, 3, 0):
        export(tmp_path, range(300 * number, 300 * number + 300), f"week{number}.csv")
        run(flow(path="week*.csv"), folder=tmp_path)
    (tmp_path / "week0.csv").unlink()
    assert run(flow(path="week*.csv"), folder=tmp_path).column("late", "id") == kept(tmp_path) == list(range(1200))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(sized(6, 300)))
def test_whatever_becomes_of_an_export_each_row_is_kept_once_or_nothing_changes(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_EPOCH_BYTES", 4000)
    draw, lines, fresh, expected = random.Random(seed), list(range(300)), 300, set()
    for _ in range(6):
        before = files(tmp_path)
        try:
            keep(tmp_path, lines, batch_rows=draw.choice([17, 1000]))
        except RunError as error:
            assert "start_from" in str(error) or "Set key" in str(error)
            assert {
                it: data for it, data in files(tmp_path).items() if it.suffix == ".parquet"
            }.items() <= before.items()
            boxes = {name: it for name, it in flow(key=["id"]).items() if name != "late"}
            run(boxes, folder=tmp_path)
        assert sorted(kept(tmp_path)) == sorted(expected := expected | set(lines))
        for _ in range(draw.randint(1, 2)):
            at, rows = draw.choice([0, len(lines), draw.randrange(len(lines))]), draw.choice([1, 9, 40])
            change = draw.choice(["add", "add", "delete", "delete", "shuffle"])
            if change == "add":
                lines[at:at], fresh = range(fresh, fresh + rows), fresh + rows
            elif change == "delete":
                del lines[at : at + rows]
            else:
                draw.shuffle(lines)


@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.parametrize("order", ["row", "in_turn"])
@pytest.mark.parametrize("kinds", [3, 10_000])
def test_two_growing_files_through_a_union_are_numbered_as_in_one_run(resumes, order, kinds, tmp_path):
    boxes = {name: box("read_file", path=f"{name}.csv") for name in "ab"}
    boxes |= {"both": box("union", ["a", "b"], order=order), "kept": box("history", "both")}
    ids = {name: random.Random(name).choices(range(kinds), k=1000) for name in "ab"}
    for sizes in ((500, 200), (600, 700), (1000, 1000)):
        for name, rows in zip("ab", sizes, strict=True):
            export(tmp_path, ids[name][:rows], f"{name}.csv")
        if resumes:
            Story(lambda: plan_of(boxes, folder=tmp_path), tmp_path / "saved").run(batch_rows=70)
        else:
            run(boxes, folder=tmp_path, batch_rows=70)
    found = [kept(tmp_path, column) for column in ("row", "id")]
    shutil.rmtree(tmp_path / "kept.history")
    run(boxes, folder=tmp_path)
    assert len(found[0]) == 2000 and found == [kept(tmp_path, column) for column in ("row", "id")]


def test_a_run_that_crashes_while_it_holds_rows_goes_on_and_so_does_next_week_s(tmp_path):
    boxes = {name: it for name, it in flow().items() if name != "late"}
    story = Story(lambda: plan_of(boxes, folder=tmp_path), tmp_path / "saved")
    keep(tmp_path, range(400))
    export(tmp_path, range(200, 600))
    story.run(batch_rows=50, saves_at=150, crashes_at=300)
    assert story.run()["kept"]["id"].to_pylist() == list(range(200, 600))
    export(tmp_path, range(200, 700))
    assert story.run()["kept"]["id"].to_pylist() == list(range(200, 700)) and kept(tmp_path) == list(range(700))


@pytest.mark.parametrize("step", ["unlink", "replace"])
def test_a_crash_in_the_middle_of_a_revision_loses_nothing(step, tmp_path, monkeypatch):
    def fails(path, *others, usual=getattr(Path, step), **options):  # noqa: B008
        if path.suffix == ".parquet":
            raise OSError(5, "the power is off")
        return usual(path, *others, **options)

    keep(tmp_path, range(400))
    with monkeypatch.context() as patch, pytest.raises(RunError, match="power"):
        patch.setattr(Path, step, fails)
        keep(tmp_path, range(200, 600))
    assert keep(tmp_path, [1000]) == kept(tmp_path) == [*range(600), 1000]


def test_a_followed_file_that_has_rolled_on_is_known_and_one_that_was_corrected_is_refused(tmp_path):
    boxes = {"rows": box("read_file", path="in.csv", follow=True), "kept": box("history", "rows")}
    keep(tmp_path, range(400))
    export(tmp_path, range(100, 600))
    with running(boxes, folder=tmp_path, batch_rows=50) as live:
        live.until_rows("kept", 500)
    export(tmp_path, [*range(100, 500), "500,-1"])
    with pytest.raises(RunError, match="row 401 of the input"), running(boxes, folder=tmp_path) as live:
        live.until(lambda: live.engine.failures)
    assert kept(tmp_path) == list(range(600))


def test_more_rows_with_one_number_than_an_epoch_holds_are_all_kept(tmp_path):
    rows = pa.table({"id": range(50)})
    history = store.History(tmp_path, Stream(rows.schema), 10**6, epoch_rows=50)
    for _ in range(3):
        history.place(Batch(rows.to_batches()[0], np.ones(50, "int64")))
    history.archive()
    history.close()
    assert len(pq.read_table(tmp_path / "archive")) == 150


def keep_table(folder, **columns):
    pq.write_table(pa.table(columns), folder / "in.parquet")
    return run(flow(path="in.parquet"), folder=folder)["late"]


@pytest.mark.parametrize("first", [0, 30])
def test_an_export_may_gain_a_column_and_reorder_the_others(first, tmp_path):
    keep_table(tmp_path, id=range(50), v=range(50))
    for ids in (range(first, 80), range(first, 80), range(60, 90)):
        past = keep_table(tmp_path, v=ids, shop=[f"s{n}" for n in ids], id=ids)
        assert past["id"].to_pylist() == past["v"].to_pylist() == list(range(ids.stop))
        assert past["shop"].to_pylist() == [None] * first + [f"s{n}" for n in range(first, ids.stop)]


@pytest.mark.parametrize(("odd", "wide"), [("0.5", float), ("C7", str)])
def test_a_column_may_widen_and_a_later_export_be_narrow_again(odd, wide, tmp_path):
    keep(tmp_path, range(50))
    keep(tmp_path, [*range(20, 60), *(f"{n},{odd}" for n in range(60, 90)), *range(90, 120)])
    export(tmp_path, range(100, 150))
    values = run(flow(), folder=tmp_path).column("late", "v")
    assert values == [wide(odd if 60 <= n < 90 else n * 37 % 101) for n in range(150)]


def test_an_empty_column_may_fill_and_a_refused_export_does_not_change_the_columns(tmp_path):
    keep(tmp_path, [f"{n}," for n in range(20)])
    assert keep(tmp_path, [*(f"{n}," for n in range(10, 20)), *range(20, 40)]) == list(range(40))
    with pytest.raises(RunError, match="correction"):
        keep_table(tmp_path, id=range(20, 40), v=[-1 if n == 30 else n * 37 % 101 for n in range(20, 40)], z=range(20))
    assert keep(tmp_path, range(30, 50)) == list(range(50))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("old", "new"), [((0, 3000), (2000, 5000)), ((0, 1375), (1352, 7952))])
def test_a_source_that_repeats_whole_stretches_is_kept_once_where_exports_overlap(old, new, step, data, tmp_path):
    header, *lines = (data / "phishing.csv").read_text().splitlines()
    for first, stop in (old, new):
        (tmp_path / "in.csv").write_text("\n".join([header, *lines[first:stop][::step], ""]))
        run(flow(), folder=tmp_path)
    assert len(kept(tmp_path, "row")) == new[1]
