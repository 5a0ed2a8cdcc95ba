"""Cuts, the folder, and what is refused."""

import errno
import gc
import json
import os
import random
import re
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from scripts import crashes
from tests.cases.flows import shopping, table
from tests.checkpoints.feed_scenes import rewrite
from tests.harness import Clock, box, plan_of, run, sized
from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.conformance.crashes import Story
from workbench.core.base import files
from workbench.core.base.errors import FlowError, RunError
from workbench.core.box.box import Ending, Port
from workbench.core.box.pacing import PacedParams
from workbench.core.box.source import Source
from workbench.core.checkpoints.checkpointer import Checkpointer, Checkpoints
from workbench.core.checkpoints.store import FORMAT_VERSION, CannotResume, Store
from workbench.core.engine.engine import Engine
from workbench.core.flow.compiler import compile_flow
from workbench.core.history import store as history
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import table_stream

LEARNING = {"rows": table(300), "bayes": box("naive_bayes", "rows"), "out": box("write_file", "bayes")}


def story(folder, flow=LEARNING, **options):
    return Story(lambda: plan_of(flow, folder=folder, **options), folder / "saved")


def saved(folder):
    return sorted((folder / "saved").glob("*.checkpoint"))


@pytest.mark.parametrize("k", [0, 1000])
def test_a_cut_through_a_backlog_is_consistent_and_holds_no_source_up(k, tmp_path):
    flow = {
        "a": table(1500),
        "b": table(900),
        "thin": box("thin", "a"),
        "both": box("union", ["thin", "b", "a"]),
        "sums": box("aggregate", "both", window=20, slide=7),
        "bayes": box("naive_bayes", {"learn": "b", "classify": "thin"}),
    }
    whole, broken = run(flow), story(tmp_path, flow, pace={"rate": 3000})
    for moment in (500, 1100, 1700):
        last = broken.run(k=k, batch_rows=9, tick=1e-4, saves_at=moment - 300, crashes_at=moment + 300)
        assert last.engine.peak_queue_bytes > 5000
    last = broken.run()
    assert last.engine.rows - sum(len(it) for it in last.batches["a"][-1:] + last.batches["b"][-1:]) >= 200
    assert last["sums"] == whole["sums"] and last["bayes"] == whole["bayes"]


def test_a_box_that_has_had_the_past_is_not_given_it_again(tmp_path):
    flow = {"rows": table(300), "kept": box("history", "rows"), "n": box("aggregate", "kept", start_from="the past")}
    for folder in (tmp_path, tmp_path / "whole"):
        run({"rows": table(400)[300:], "kept": flow["kept"]}, folder=folder)
    broken = story(tmp_path, flow)
    broken.run(batch_rows=10, crashes_at=20)
    broken.run(batch_rows=10, saves_at=150, crashes_at=200)
    assert broken.run()["n"] == run(flow, folder=tmp_path / "whole")["n"]


def test_a_past_on_disk_is_stored_once_for_all_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_EPOCH_WRITES", 2)
    flow = {"baskets": shopping(900), "sets": box("itemsets", "baskets", slide=50, support=0.1, exact=True)}
    broken = story(tmp_path, flow)
    broken.run(batch_rows=50, saves_at=400, crashes_at=500)
    before = {path: path.stat().st_ino for path in (tmp_path / "saved").glob("*.bulk")}
    assert broken.run()["sets"] == run(flow)["sets"]
    assert (
        len(before) > 2
        and before.items() < {it: it.stat().st_ino for it in (tmp_path / "saved").glob("*.bulk")}.items()
    )


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data.replace(b"bayes", b"Bayes")])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, tmp_path):
    run(LEARNING, folder=tmp_path / "whole")
    story(tmp_path).run(batch_rows=10, saves_at=100)
    earlier, last = saved(tmp_path)
    last.write_bytes(damage(last.read_bytes()))
    keeping = Checkpointer(Checkpoints(tmp_path / "saved"), plan_of(LEARNING, folder=tmp_path))
    keeping.end(None)
    assert keeping.notes == ["Resumed after 100 rows.", f"{last.name} is damaged, so the one before it is used."]
    story(tmp_path).run()
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole/out.csv").read_bytes() and not earlier.exists()
    for path in saved(tmp_path):
        path.write_bytes(b"")
    with pytest.raises(CannotResume, match=r"every checkpoint in .* is damaged"):
        story(tmp_path).run()


@pytest.mark.parametrize(
    "change",
    [lambda head: head.update(token="../other"), lambda head: head["boxes"]["out"].update(bulk=["../other"])],
)
def test_a_checkpoint_whose_token_or_bulk_would_lead_to_other_files_is_damaged(change, tmp_path, monkeypatch):
    story(tmp_path).run(crashes_at=0)
    rewrite(tmp_path, lambda head, states: change(head))
    monkeypatch.setattr(Store, "fetch", lambda store, key: pytest.fail(f"{key} was read"))
    with pytest.raises(CannotResume, match=r"every checkpoint in .* is damaged"):
        story(tmp_path).run()


def test_a_checkpoint_of_a_later_version_is_left_alone(tmp_path):
    story(tmp_path).run()
    with zipfile.ZipFile(saved(tmp_path)[-1], "w") as archive:
        archive.writestr("checkpoint.json", json.dumps({"workbench checkpoint": FORMAT_VERSION + 1}))
    with pytest.raises(FlowError, match="saved by a later version"):
        story(tmp_path).run()


@pytest.mark.parametrize(
    ("flow", "named"),
    [
        ({"other": box("generate_sea")}, "the box other has been added, so the run cannot resume"),
        (LEARNING | {"bayes": box("naive_bayes", "rows", target="none")}, 'bayes: no column "none"'),
    ],
)
def test_another_flow_or_a_wrong_edit_is_named_before_anything_is_overwritten(flow, named, tmp_path):
    story(tmp_path).run(batch_rows=10, stops_at=100)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(FlowError, match=re.escape(named)):
        story(tmp_path, flow).run()
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_k_pace_and_defaults_that_are_spelt_out_are_no_change(tmp_path):
    story(tmp_path).run(batch_rows=10, stops_at=100)
    flow = LEARNING | {"out": box("write_file", "bayes.predictions", append=False)}
    assert story(tmp_path, flow, pace={"rate": 50}, k=9).run().engine.began > 0


def test_a_second_run_on_the_folder_is_refused(tmp_path):
    store = Store(tmp_path / "saved")
    with pytest.raises(FlowError, match="another run is using the checkpoints in"):
        story(tmp_path).run()
    store.close()
    assert not (tmp_path / "out.csv").exists()


def test_a_full_disk_under_the_checkpoints_is_named_and_the_run_can_resume(tmp_path, monkeypatch):
    def sync(file):
        if "2.checkpoint" in file.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run(LEARNING, folder=tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left on device; the run can be res"):
        patch.setattr(files, "sync", sync)
        story(tmp_path).run(batch_rows=10, saves_at=100)
    story(tmp_path).run()
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole/out.csv").read_bytes()


def test_a_quota_that_is_too_small_is_named(tmp_path):
    plan = plan_of(LEARNING, folder=tmp_path)
    keeping = Checkpointer(Checkpoints(tmp_path / "saved", quota=1000), plan)
    list((engine := Engine(plan, origin=keeping.origin)).open())
    with pytest.raises(RunError, match=r"cannot save a checkpoint in .*, and the quota is 1.0 kB"):
        keeping.begin(engine)
    engine.close(Ending.FAILED)
    keeping.end(engine)


@pytest.mark.slow
def test_a_process_that_is_killed_at_any_moment_leaves_the_outputs_of_an_unbroken_one(tmp_path):
    differing, kills, _ = crashes.trial("baskets", tmp_path, 2, random.Random(1), rows=6000, seconds=0.8)
    assert (differing, kills) == ([], 2)


@pytest.mark.parametrize("example", examples.examples())
@pytest.mark.slow
def test_each_example_resumes_to_the_same_files(example, tmp_path):
    def story_in(folder):
        flow = documents.load(crashes.with_writers(example, tmp_path / folder, rows=400, seconds=0.001))
        return Story(lambda: compile_flow(flow, catalog_of(flow)), tmp_path / folder / "saved")

    rows, broken = story_in("whole").run(batch_rows=100).engine.rows, story_in("broken")
    broken.run(batch_rows=100, saves_at=rows / 3, crashes_at=rows / 2)
    broken.run(batch_rows=100)
    assert crashes.outputs(tmp_path / "broken") == crashes.outputs(tmp_path / "whole")


class Sensor(Source):
    """It stands for 2,000 rows a second, of which it gives one in 40,000. So 30 days pass position 2^32."""

    params_model = PacedParams
    outputs = (Port("rows", ""),)

    def __init__(self, params, site):
        super().__init__(params, site)
        columns = {"time": pa.timestamp("us"), "x": pa.float64(), "y": pa.float64(), "kind": pa.string()}
        self.streams["rows"], self.endless, self.sent = table_stream(pa.schema(columns), "time"), True, 0

    def ready_at(self, now):
        return 20.0 * (self.sent + 540)

    def read(self, limit):
        numbers, self.sent = np.arange(self.sent, self.sent + 540) + 1, self.sent + 540
        x, y = np.random.default_rng(self.sent).normal(numbers % 3 * 4, size=(2, 540))
        columns = [pa.array(numbers * 20_000_000).cast(pa.timestamp("us")), x, y, (numbers % 3).astype(str)]
        return {"rows": Batch(pa.record_batch(columns, schema=self.streams["rows"].schema), numbers * 40_000)}


@pytest.mark.slow
def test_thirty_days_take_no_more_memory_or_disk_than_fifteen(tmp_path):
    flow = {
        "rows": box("sensor"),
        "kept": box("history", "rows", quota="1MB"),
        "bayes": box("naive_bayes", "kept", window=2000),
        "score": box("evaluate", "bayes", window=1000),
        "hourly": box("aggregate", "rows", window="1 h", slide="1 h", by="kind"),
        "groups": box("clustream", "rows", clusters=3, fit="stream"),
        "change": box("cusum", "rows", column="x"),
        "out": box("write_file", "bayes", path="out/it.csv", roll="1 day", keep=3),
    }
    plan, clock, held = plan_of(flow, folder=tmp_path, extra={"sensor": Sensor}), Clock(), {}
    keeping = Checkpointer(Checkpoints(tmp_path / "saved", 86_400 / sized(1, 8)), plan)
    list((engine := Engine(plan, clock=clock, origin=keeping.origin)).open())
    keeping.begin(engine)
    for day in (12, 15, 30):
        while clock.time < day * 86_400:
            clock.time += engine.step()
            keeping.tend(engine)
        tracemalloc.start()
        gc.collect()
        disk = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
        held[day] = (tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes(), disk)
    tracemalloc.stop()
    keeping.save_at_stop(engine)
    engine.close(Ending.STOPPED)
    keeping.end(engine)
    assert held[30][0] < held[15][0] + 500_000 and held[30][1] < 1.2 * held[15][1]
    last_line = max((tmp_path / "out").iterdir()).read_text().splitlines()[-1]
    assert int(last_line.partition(",")[0]) == engine.rows * 40_000 > 2**32
