"""A full vocabulary is an error on a stream that ends, and evicts on one that does not."""

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import baskets, box, endless, run
from workbench.core.base.errors import RunError
from workbench.models.classify import examples
from workbench.models.patterns import baskets as kept_baskets


def visits(rows=900):
    """Each visitor comes about five times, and never again."""
    draw = np.random.default_rng(0)
    visitor = np.arange(rows) // 5 + draw.integers(0, 3, rows)
    label = np.where(draw.random(rows) < 0.9, visitor % 2, 2)
    return pa.table({"visitor": [f"v{v}" for v in visitor], "page": [*"ab"] * (rows // 2), "y": label.astype(str)})


@pytest.mark.parametrize(
    "model",
    [box("naive_bayes", "rows", window=30), box("bagging", "rows", members=1, block=10)],
    ids=lambda m: m["run"],
)
def test_evicting_categories_that_the_model_has_forgotten_changes_no_prediction(model, monkeypatch):
    expected = run({"rows": visits(), "m": model})["m"]
    monkeypatch.setattr(examples, "MAX_CATEGORIES", 80)
    with pytest.raises(RunError, match='most of them in "visitor"'):
        run({"rows": visits(), "m": model})
    outcome = run({"rows": endless(visits()), "m": model})
    assert outcome["m"] == expected and '"visitor"' in outcome.box("m").notes["evicted"]


@pytest.mark.parametrize("window", [None, 400])
def test_evicted_categories_leave_the_counts_whatever_the_batches(window, monkeypatch):
    monkeypatch.setattr(examples, "MAX_CATEGORIES", 40)
    boxes = {"rows": endless(visits()), "m": box("naive_bayes", {"learn": "rows", "classify": "rows"}, window=window)}
    whole, cut = (run(boxes, batch_rows=rows) for rows in (10_000, 7))
    assert whole["m"] == cut["m"]
    counts, columns = whole.box("m").learner.counts, np.array(whole.box("m").encoder.categories.columns)
    assert len(columns) <= 40
    for place, name in enumerate(["visitor", "page"]):
        own = counts.with_value[:, columns == name]
        assert (counts.with_column[:, place].tolist(), counts.distinct[place]) == (
            own.sum(1).tolist(),
            own.any(0).sum(),
        )


@pytest.mark.parametrize("batch_rows", [7, 500])
def test_swim_evicts_items_that_have_left_its_window_and_stays_exact(batch_rows, monkeypatch):
    rows = baskets(["tea", f"day{n // 40}", f"once{n}"] for n in range(2000))
    boxes = {
        "rows": endless(rows),
        "swim": box("swim", "rows", support=0.1, window=100, slide=10),
        "e": box("evaluate", "swim"),
    }
    expected = run(boxes)
    monkeypatch.setattr(kept_baskets, "MAX_ITEMS", 300)
    outcome = run(boxes, batch_rows=batch_rows)
    assert (outcome["swim"], outcome["e"]) == (expected["swim"], expected["e"])
    assert "Evicted" in outcome.box("swim").notes["evicted"]
