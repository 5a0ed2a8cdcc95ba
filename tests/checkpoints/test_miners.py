"""What miners must keep that only a live edit, a failure or a reached limit can show."""

import numpy as np
import pytest

from tests.checkpoints.flows.patterns import WIDE, shifting
from tests.checkpoints.scenes import shown
from tests.checkpoints.test_nodes import edited, story_of
from tests.harness import baskets, box, endless, run
from workbench.core.base.errors import RunError
from workbench.models.patterns import baskets as kept_baskets
from workbench.models.rules import derivation, past_rules

MINERS = {"swim": {"window": 200}, "itemsets": {}, "lossy_counting": {"error": 0.04}}


@pytest.mark.parametrize("miner", MINERS)
def test_a_miner_and_its_score_resume_from_just_after_an_edit(miner, tmp_path):
    def mining(**using):
        return box(miner, "rows", slide=70, **MINERS[miner], **using)

    flow = {"rows": baskets(shifting(900)), "it": mining(support=0.2, max_length=1), "score": box("evaluate", "it")}
    live, story = edited(flow, tmp_path, 400, it=mining(support=0.05))
    resumed = story.run(batch_rows=50)
    for name in ("it", "score"):
        assert 0 < len(resumed[name]) < len(live[name])
        assert resumed[name] == live[name][-len(resumed[name]) :]
        assert shown(resumed.box(name)) == shown(live.box(name))


@pytest.mark.parametrize(("wide", "words"), [(WIDE, "itemsets to count"), (WIDE[:6], "possible rules")])
def test_a_last_report_that_was_left_out_is_still_an_error_after_a_resume(wide, words, tmp_path, monkeypatch):
    monkeypatch.setattr(derivation, "MAX_TRIES", 100)
    flow = {
        "rows": baskets([wide] * 2 + [[]] * 98),
        "some": box("filter", "rows", where="len(items) > 0"),
        "sets": box("swim", "some", support=0.5, slide=2),
        "rules": box("rules", "sets"),
    }
    story_of(flow, tmp_path).run(batch_rows=10, stops_at=50)
    with pytest.raises(RunError, match=words):
        story_of(flow, tmp_path).run()


def test_a_flood_of_rules_in_a_later_window_is_still_an_error_after_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(derivation, "MAX_TRIES", 100)
    flow = {
        "rows": baskets([["tea"]] * 20 + [WIDE[:6]] * 10 + [["tea"]] * 10),
        "sets": box("swim", "rows", support=0.5, window=10, slide=10),
        "rules": box("rules", "sets"),
    }
    story_of(flow, tmp_path).run(batch_rows=5, stops_at=25)
    with pytest.raises(RunError, match="possible rules"):
        story_of(flow, tmp_path).run()


def assert_resumes_with_note(flow, folder, topic):
    """The limit that the note tells of is reached both before the stop and after it."""
    whole, story = run(flow, batch_rows=500), story_of(flow, folder)
    stopped = story.run(batch_rows=500, stops_at=0.8 * whole.engine.rows).box("it").notes[topic]
    resumed = story.run(batch_rows=500)
    assert stopped != whole.box("it").notes[topic]
    assert (resumed["it"], shown(resumed.box("it"))) == (whole["it"], shown(whole.box("it")))


def test_evicted_items_are_counted_across_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(kept_baskets, "MAX_ITEMS", 300)
    rows = endless(baskets(["tea", at] for at in range(5000)))
    assert_resumes_with_note({"rows": rows, "it": box("swim", "rows", window=200, slide=200)}, tmp_path, "evicted")


def test_baskets_beyond_the_quota_are_counted_across_a_resume(tmp_path):
    rows = baskets([*noise, "tea"] for noise in np.random.default_rng(0).integers(10**15, size=(10_000, 24)).tolist())
    assert_resumes_with_note(
        {"rows": rows, "it": box("itemsets", "rows", support=0.01, slide=1000, quota="1MB")}, tmp_path, "dropped"
    )


def test_forgotten_rules_are_counted_across_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(past_rules, "MAX_REMEMBERED", 6)
    flow = {
        "rows": baskets(shifting(2500)),
        "sets": box("swim", "rows", support=0.1, window=150, slide=150),
        "rules": box("rules", "sets"),
        "it": box("new_rules", "rules"),
    }
    assert_resumes_with_note(flow, tmp_path, "evicted")


def test_an_item_whose_count_was_estimated_is_still_marked_after_a_resume(tmp_path):
    lists = [range(at * 50, at * 50 + 50) if at < 90 else ["late"] if at >= 4200 else [] for at in range(7000)]
    story = story_of({"rows": baskets(lists), "it": box("itemsets", "rows", support=0.2, slide=1400)}, tmp_path)
    story.run(batch_rows=700, stops_at=6300)
    assert story.run()["it"]["estimated"].to_pylist() == [True, True]
