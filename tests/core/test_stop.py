"""Stop does not wait for a box, however long its step."""

import threading

import pytest

from tests.harness import Sink, box, plan_of
from workbench.core.box import Ending
from workbench.core.run import Run
from workbench.core.snapshot import State


@pytest.mark.parametrize("where", ["open", "process"])
def test_a_box_that_is_deep_in_a_step_is_left_behind_and_the_others_close_in_good_order(where, tmp_path):
    entered, release, closed, endings = threading.Event(), threading.Event(), threading.Event(), []

    class Heavy(Sink):
        def close(self, ending):
            endings.append(ending)
            closed.set()

        def views(self):
            endings.append("looked at")

    setattr(Heavy, where, lambda *_: entered.set() or (release.wait(60) and {}))
    boxes = {"g": box("generate_blobs", rows=None), "out": box("write_file", "g", path="out.parquet")}
    plan = plan_of(boxes | {"it": box("heavy", "g")}, folder=tmp_path, extra={"heavy": Heavy})
    (run := Run(plan.flow, plan.catalog)).start()
    assert entered.wait(60)
    run.stop()
    run.join()
    assert run.snapshot.state is State.STOPPED and not endings and not release.is_set()
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"] * (where == "process")
    assert where == "open" or "in the middle of a long step" in run.snapshot.boxes["it"].notes[0]
    last = run.snapshot
    release.set()
    assert closed.wait(60) and endings == [Ending.FAILED] and run.snapshot is last
