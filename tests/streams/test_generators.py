import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from tests.harness import box, run
from workbench.core import draws

GENERATORS = ["generate_classes", "generate_baskets", "generate_blobs"]


def generate(name, **using):
    return run({"g": box(name, **using)})["g"]


@pytest.mark.parametrize("name", GENERATORS)
def test_rows_depend_on_the_seed_and_not_on_the_pace(name):
    rows = generate(name, rows=500)
    assert rows == generate(name, rows=500, rate=900, burst=0.1) == generate(name, rows=900)[:500]
    assert rows != generate(name, rows=500, seed=2)


def test_draws_have_their_distributions_and_are_independent():
    uniform, normal = draws.uniform(1, 0, 0, 100_000, 3), draws.normal(1, 1, 0, 100_000, 3)
    assert np.quantile(uniform, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.005)
    assert np.quantile(normal, [0.025, 0.5, 0.8413]) == pytest.approx([-1.96, 0, 1], abs=0.02)
    assert np.corrcoef(np.column_stack([uniform[1:], normal[1:], uniform[:-1]]).T) == pytest.approx(
        np.eye(9), abs=0.015
    )


def test_a_model_of_one_concept_fails_on_the_next():
    rows = generate("generate_classes", rows=8000, drift=4000, numbers=8)
    x, y = np.column_stack(rows.columns[:8]), np.array(rows["class"])
    model = GaussianNB().fit(x[:2000], y[:2000])
    assert model.score(x[2000:4000], y[2000:4000]) > 0.75 > 0.55 > model.score(x[4000:], y[4000:])


def test_baskets_have_about_the_size_asked_for_and_hide_patterns():
    outcome = run({"g": box("generate_baskets", rows=5000), "swim": box("swim", "g", slide=5000)})
    lists = outcome.column("g", "items")
    assert 9 < np.mean([len(items) for items in lists]) < 13
    assert all(len(set(items)) == len(items) for items in lists)
    assert max(map(len, outcome.column("swim", "items"))) >= 4


def test_a_blob_moves_at_its_speed():
    rows = generate("generate_blobs", rows=1001, blobs=1, spread=0, speed=0.001)
    assert np.hypot(*(rows[name][-1].as_py() - rows[name][0].as_py() for name in ("x1", "x2"))) == pytest.approx(
        0.001, abs=1e-5
    )


def test_a_batch_stays_small_when_every_row_has_a_concept_of_its_own():
    outcome = run({"g": box("generate_classes", rows=50, drift=1, classes=100, numbers=1000)})
    assert outcome["g"].num_rows == 50 and max(map(len, outcome.batches["g"])) < 25
