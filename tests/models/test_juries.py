"""Naive Bayes members that vote in one kernel, against the same members asked one at a time."""

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import box, run
from workbench.models.classify import ensembles
from workbench.models.classify.jury import Jury


def drifting_rows(seed, rows=900):
    """Bins, Gaussians, a constant and gaps. Classes and categories keep appearing, and the numbers move away."""
    draw, at = np.random.default_rng(seed), np.arange(rows)
    label = draw.integers(0, 2 + at // 300)

    def with_gaps(values):
        return pa.array(values, mask=draw.random(rows) < 0.1)

    return pa.table(
        {
            "smooth": with_gaps(draw.normal(label, 1)),
            "counts": with_gaps(draw.poisson(1 + 2 * label).astype(float)),
            "moving": with_gaps(draw.lognormal(label + at / 20, 1)),
            "constant": np.ones(rows),
            "word": with_gaps((label + draw.integers(0, 2 + at // 100)).astype(str)),
            "class": with_gaps(label.astype(str)),
        }
    )


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize(("seed", "block"), [(0, 60), (1, 60), (2, 25)])
def test_votes_are_those_of_the_members_asked_in_turn(seed, block, textbook, monkeypatch):
    model = box("bagging", "rows", block=block, members=4, settings={"textbook": textbook})
    flow = {"rows": drifting_rows(seed), "model": model}
    together = run(flow, batch_rows=77)["model"]
    monkeypatch.setattr(ensembles, "BayesJury", lambda encoder, _: Jury(encoder))
    in_turn = run(flow)["model"]
    assert together["prediction"].equals(in_turn["prediction"])
    assert together["confidence"].to_pylist()[60:] == pytest.approx(in_turn["confidence"].to_pylist()[60:], rel=1e-9)


@pytest.mark.parametrize("block", [2, 7, 60])
def test_members_and_their_weights_are_the_same_however_many_blocks_come_at_once(block):
    flow = {"rows": drifting_rows(0, 400), "model": box("bagging", "rows", block=block, members=4)}
    at_once, in_parts = run(flow), run(flow, batch_rows=13)
    assert at_once["model"].equals(in_parts["model"]) and not np.isnan(at_once["model"]["confidence"][100:]).any()
    for one, other in zip(*(it.box("model").learner.members for it in (at_once, in_parts)), strict=True):
        assert (one.block, one.error, one.misses, one.weights) == (
            other.block,
            other.error,
            other.misses,
            other.weights,
        )
