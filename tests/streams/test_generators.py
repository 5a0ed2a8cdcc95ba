from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from tests.harness import box, problems, run
from workbench.core.rows import draws
from workbench.streams.generators.agrawal import IN_GROUP_A, People

GENERATORS = [
    "generate_classes",
    "generate_baskets",
    "generate_blobs",
    "generate_sea",
    "generate_agrawal",
    "generate_hyperplane",
]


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


def test_sea_goes_through_its_thresholds_with_the_noise_asked_for():
    clean, noisy = (generate("generate_sea", rows=10_000, drift=2000, noise=noise) for noise in (0, 0.1))
    total = np.add(clean["attrib1"], clean["attrib2"])
    assert (
        clean["class"].to_pylist() == np.where(total <= np.repeat([8, 9, 7, 9.5, 8], 2000), "groupA", "groupB").tolist()
    )
    assert np.mean(np.array(clean["class"]) != np.array(noisy["class"])) == pytest.approx(0.1, abs=0.01)


def test_a_gradual_drift_mixes_two_concepts_evenly():
    rows = generate("generate_sea", rows=40_000, concepts=[3, 4], drift=20_000, drift_width=10_000, noise=0)
    total, is_new = np.add(rows["attrib1"], rows["attrib2"]), np.array(rows["class"]) == "groupA"
    disputed = (total > 7) & (total <= 9.5)
    shares = [is_new[at : at + 5000][disputed[at : at + 5000]].mean() for at in range(15_000, 35_000, 5000)]
    assert shares == pytest.approx([0, 0.25, 0.75, 1], abs=0.04)


def test_agrawal_labels_a_row_before_it_is_perturbed():
    exact, moved = (generate("generate_agrawal", rows=5000, concepts=[1], perturbation=share) for share in (0, 0.1))
    age = np.array(exact["age"])
    assert moved["class"].to_pylist() == np.where((age < 40) | (age >= 60), "groupA", "groupB").tolist()
    assert moved.select(["elevel", "car", "zipcode"]) == exact.select(["elevel", "car", "zipcode"])
    for name, least, most in (("salary", 20e3, 150e3), ("age", 20, 80), ("loan", 0, 5e5)):
        assert (np.min(moved[name]), np.max(moved[name])) == (least, most)
        assert np.abs(np.subtract(moved[name], exact[name])).max() == pytest.approx(0.1 * (most - least), rel=0.01)


def normal_of(rows):
    model = LogisticRegression(C=1e4).fit(x := np.column_stack(rows.columns[:-1]) - 0.5, y := np.array(rows["class"]))
    assert model.score(x, y) > 0.95 and abs(model.intercept_[0]) < 0.05 * np.linalg.norm(model.coef_)
    return model.coef_[0] / np.linalg.norm(model.coef_)


def test_a_hyperplane_rotates_at_its_speed():
    rows = generate("generate_hyperplane", rows=40_000, dimensions=2, rotating=1, speed=5e-5, reversal=0, noise=0)
    first, second = draws.uniform(1, 2, 0, 1, 2)[0]
    for at in (1000, 39_000):
        weights = np.array([first + 5e-5 * at, second])
        assert normal_of(rows[at - 1000 : at + 1000]) == pytest.approx(weights / np.linalg.norm(weights), abs=0.02)


def test_a_hyperplane_comes_back_only_if_its_concepts_say_so():
    for concepts, comes_back in (([1, 2], True), (None, False)):
        rows = generate("generate_hyperplane", rows=6000, speed=0, noise=0, drift=2000, concepts=concepts)
        one, two, three = (normal_of(rows[at : at + 2000]) for at in (0, 2000, 4000))
        assert one @ two < 0.98 and (one @ three > 0.98) == comes_back


@pytest.mark.parametrize(
    ("name", "using", "words"),
    [
        ("generate_sea", {"concepts": [1, 5]}, "whole numbers from 1 to 4, not 5"),
        ("generate_agrawal", {"concepts": [1.5]}, "whole numbers from 1 to 10, not 1.5"),
        ("generate_agrawal", {"concepts": []}, "concepts is empty"),
        ("generate_hyperplane", {"rotating": 11}, "at most dimensions, which is 10"),
    ],
)
def test_concepts_that_do_not_exist_are_refused(name, using, words):
    assert words in problems({"g": box(name, **using)})[0]


@pytest.mark.parametrize("function", range(10))
def test_agrawals_functions_give_moas_labels(function):
    columns = np.loadtxt(Path(__file__).parents[1] / "fixtures/agrawal_moa.csv", delimiter=",").T
    assert IN_GROUP_A[function](People(*columns[:9])).tolist() == columns[9 + function].astype(bool).tolist()
