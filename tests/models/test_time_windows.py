"""A model over a window of time gives what it gives on just the rows of that window."""

import numpy as np
import pytest

from tests.cases.flows import shopping, table
from tests.harness import box, endless, run, timed, windows_by_hand

SECONDS = np.cumsum(np.random.default_rng(3).choice([0, 1, 2, 90], 400, p=[0.33, 0.33, 0.33, 0.01]))
EXTENTS = [("60 s", "20 s"), ("30 s", "50 s"), ("60 s", 25), (70, "45 s"), (None, "100 s")]


def with_time(rows):
    return timed(SECONDS, **{name: rows[name] for name in rows.column_names})


def reports(outcome, stream, columns):
    return [sorted(map(repr, b.rows.select(columns).to_pylist())) for b in outcome.batches[stream]]


@pytest.mark.parametrize(("window", "slide"), EXTENTS)
def test_swim_and_its_score(window, slide):
    rows = shopping(400)
    it = box("swim", "rows", support=0.2, window=window, slide=slide)
    outcome = run({"rows": with_time(rows), "it": it, "score": box("evaluate", "it", slide=slide)}, batch_rows=150)
    alone = box("swim", "rows", support=0.2, window=None)
    covered = windows_by_hand(SECONDS, window, slide)
    expected = [reports(run({"rows": rows.take(r), "it": alone}), "it", ["items", "count"])[0] for r in covered]
    assert reports(outcome, "it", ["items", "count"]) == expected
    assert outcome.column("score", "precision") == outcome.column("score", "recall") == [1.0] * len(covered)
    assert None not in outcome.column("score", "window_end_time")


@pytest.mark.parametrize("form", ["rows", "vertical"])
@pytest.mark.parametrize(("window", "slide"), [*EXTENTS, ("40 s", 1)])
def test_naive_bayes_predicts_from_the_last_window_that_had_new_rows(window, slide, form):
    rows, step = table(400), int(slide[:-2]) if isinstance(slide, str) else 0
    boxes = {"rows": with_time(rows), "vertical": box("verticalize", "rows")}
    found = run(boxes | {"it": box("naive_bayes", form, window=window, slide=slide)}, batch_rows=64)["it"].to_pylist()
    for asked in range(110, 400, 29):
        stop = int(np.searchsorted(SECONDS, SECONDS[asked] // step * step)) if step else asked - asked % slide
        covered = windows_by_hand(SECONDS[:stop], window, slide)
        taught = rows.take(covered[-1]) if covered and covered[-1][-1] == stop - 1 else rows.slice(0, 0)
        refit = box("naive_bayes", {"learn": "a", "classify": "b"})
        expected = run({"a": taught, "b": rows.slice(asked, 1), "it": refit})["it"].to_pylist()[0]
        assert found[asked]["confidence"] == pytest.approx(expected["confidence"])


@pytest.mark.parametrize(("window", "slide"), EXTENTS)
def test_predictions_are_scored_by_the_time_of_their_rows(window, slide):
    it = box("evaluate", "model", window=window, slide=slide)
    outcome = run({"rows": with_time(table(400)), "model": box("naive_bayes", "rows"), "it": it}, batch_rows=64)
    pairs = [(row["prediction"], row["actual"]) for row in outcome["model"].to_pylist()]
    hits = [
        [pairs[r][0] == pairs[r][1] for r in rows if pairs[r][1]] for rows in windows_by_hand(SECONDS, window, slide)
    ]
    assert outcome.column("it", "accuracy") == pytest.approx([np.mean(each) if each else None for each in hits])


def test_clusters_are_reported_and_scored_by_time():
    boxes = {"rows": with_time(table(400)), "it": box("stream_kmeans", "rows", clusters=2, slide="100 s")}
    outcome = run(boxes | {"out": box("sink", "it.clusters"), "score": box("evaluate", "it", window="100 s")})
    ends = [rows[-1] + 1 for rows in windows_by_hand(SECONDS, None, "100 s")]
    assert outcome.column("score", "window_end") == ends
    assert outcome.column("it.clusters", "window_end")[::2] == [end for end in ends if end >= 200]


def test_a_model_counts_a_late_row_with_the_newest_and_says_so():
    rows = timed([1, 12, 3, 25], items=[["a"], ["b"], ["c"], ["d"]])
    outcome = run(
        {"rows": endless(rows.cast(with_time(shopping(400)).schema)), "it": box("swim", "rows", window="10 s")}
    )
    assert outcome.windows("it") == [(1, 1, 1), (2, 3, 2), (4, 4, 1)]
    assert "1 row came late, by up to 9 s: counted with the newest rows" in outcome.box("it").notes["late"]
