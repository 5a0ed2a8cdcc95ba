"""What every flow must keep that only its totals, a live edit or shedding can show."""

import shutil
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pyarrow as pa

from tests.cases.flows import shopping
from tests.core.engine.test_edits import Live
from tests.harness import box, plan_of, timed
from workbench.conformance.crashes import Story
from workbench.core.base.state_tree import restored, snapshot
from workbench.core.checkpoints.checkpointer import Checkpointer, Checkpoints
from workbench.core.checkpoints.packing import pack, unpack
from workbench.core.engine.progress import Progress
from workbench.core.engine.shedding import Shedder
from workbench.core.rows.batch import Stream, numbered
from workbench.core.rows.windows import Spans, Windows

ROWS = timed(range(900), n=range(900))


def story_of(flow, folder, **options):
    return Story(lambda: plan_of(flow, folder=folder, **options), folder / "saved")


def edited(flow, folder, rows, **changes):
    """The run that is edited after so many rows and goes on, and the story of one that stops just after the edit."""
    live = Live(flow, folder=folder, rate=1000)
    keeping = Checkpointer(Checkpoints(folder / "first", np.inf), live.engine.plan)
    keeping.begin(live.engine)
    while live.engine.rows < rows:
        assert live.steps(1)
    live.edit(**changes)
    began = keeping.saved_at
    keeping.after_edit()
    while keeping.tend(live.engine) or keeping.saved_at == began:
        assert live.steps(1)
    keeping.end(None)
    shutil.copytree(folder / "first", folder / "saved")
    return live.finish(), story_of(live.boxes, folder)


def stored(value):
    return unpack(pack(snapshot(value))[0])


def test_a_run_that_sheds_has_its_totals_and_its_scaled_counts_again_after_a_resume(tmp_path, monkeypatch):
    def totals(outcome):
        meter, sampler, outputs = attrgetter("meter", "sampler", "outputs")(outcome.engine.nodes["it"])
        return [meter.rows_in, meter.rows_out, meter.seconds, sampler.shed, *outputs.batches.values()]

    def shed_half(self, nodes, *_):
        next(node for node in nodes if node.name == "it").sampler.set_share(0.5)

    monkeypatch.setattr(Shedder, "is_due", lambda *_: True)
    monkeypatch.setattr(Shedder, "update", shed_half)
    flow = {
        "rows": shopping(900),
        "it": box("swim", "rows", support=0.03, window=200, slide=50, weight=1),
        "rules": box("rules", "it", confidence=0.2),
        "pruned": box("prune_rules", "rules", significance=0.9),
        "news": box("new_rules", "rules"),
    }
    story, whole = (story_of(flow, tmp_path / name, shed=True) for name in ("broken", "whole"))
    stopped = totals(story.run(batch_rows=20, tick=1e-4, stops_at=500))
    assert all(stopped) and totals(story.run(crashes_at=0)) == stopped
    resumed, expected = story.run(batch_rows=20), whole.run(batch_rows=20)
    assert [resumed[name] for name in list(flow)[1:]] == [expected[name] for name in list(flow)[1:]]


def test_a_box_that_had_ended_is_not_finished_again(tmp_path):
    flow = {"few": ROWS[:30], "it": box("aggregate", "few"), "many": ROWS, "rest": box("sink", "many")}
    story_of(flow, tmp_path).run(batch_rows=20, stops_at=400)
    assert story_of(flow, tmp_path).run(crashes_at=0).engine.nodes["it"].is_finished


def test_a_box_that_an_edit_restarted_goes_on_numbering_after_its_predecessor(tmp_path):
    flow = {"rows": ROWS, "it": box("union", ["rows", "rows"], order="time")}
    live, story = edited(flow, tmp_path, 400, it=box("union", ["rows", "rows", "rows"], order="time"))
    reached = story.run(crashes_at=0).engine.nodes["it"].outputs.reached["rows"]
    after, whole = (np.concatenate([it.position for it in run.batches["it"]]) for run in (story.run(), live))
    assert after.tolist() == whole[whole > reached].tolist() and reached > 400


def test_weights_outlast_a_checkpoint_in_rows_and_reports_that_wait():
    weighted = replace(numbered(pa.record_batch({"n": range(10)}), 0), weight=np.full(10, 4.0))
    spans = Windows(20, 10, Stream(weighted.rows.schema)).add(weighted)
    assert restored(Spans, stored(spans)).scale.tolist() == [4.0]
    held = restored(Progress, stored(Progress({}, {"rows": [weighted]}, {}, False, {}, {}, 0, 0, 0.0, 0, {}, {}))).held
    assert held["rows"][0].weight.tolist() == [4.0] * 10
