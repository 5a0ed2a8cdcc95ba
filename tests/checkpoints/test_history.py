"""What a history box must keep that only a feed, an edit or a later run can show."""

import pyarrow as pa
import pytest

from tests.checkpoints.scenes import written
from tests.checkpoints.test_nodes import story_of
from tests.harness import Sending, box
from workbench.core.base.state import Bulk, Misfit
from workbench.core.base.state_tree import restore, snapshot
from workbench.core.history.past import Past
from workbench.core.history.store import History
from workbench.core.rows.batch import END, Stream, numbered
from workbench.streams.keeping.ledger import Ledger

ROWS = pa.table({"n": range(100)})
KEPT = {"rows": ROWS, "kept": box("history", "rows")}


def test_a_feed_that_cannot_replay_is_numbered_on_from_the_last_row_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(Sending, "can_replay", False)
    story_of(KEPT, tmp_path).run(batch_rows=10, saves_at=50, crashes_at=80)
    story_of(KEPT, tmp_path).run()
    kept = written(tmp_path / "kept.history")
    assert [it["row"] for it in kept] == list(range(1, len(kept) + 1)) and len(kept) > len(ROWS)
    assert len(Ledger.load(tmp_path / "kept.history").origins) == 1


def test_all_that_was_emitted_is_still_the_past_once_the_input_has_ended(tmp_path):
    story_of(KEPT, tmp_path).run()
    past = story_of(KEPT, tmp_path).run().box("kept").recall(Past(), END)
    past.close()
    assert past.rows == len(ROWS)


@pytest.mark.parametrize(
    "damage",
    [
        lambda epochs: epochs.update(keys=["../outside.parquet"]),
        lambda epochs: epochs.update(keys=[epochs["keys"][0].replace("-100.", "-101.")]),
        lambda epochs: epochs.update(values=[Bulk(lambda: b"PAR1")]),
    ],
)
def test_an_epoch_that_is_not_what_its_name_says_is_refused(damage, tmp_path):
    saved, fresh = (History(tmp_path / name, Stream(ROWS.schema), 10**6) for name in ("saved", "fresh"))
    saved.place(numbered(ROWS.to_batches()[0], 0))
    saved.archive()
    damage((tree := snapshot(saved))["history store/1"]["epochs"])
    with pytest.raises(Misfit, match="epochs"):
        restore(fresh, tree)
    saved.close()
    fresh.close()
    assert not list(tmp_path.rglob("outside*"))
