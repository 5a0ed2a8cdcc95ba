"""Learners that keep their keys in slots give each key, to the last bit, what a box of its own would."""

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import box, plan_of, run
from workbench.models.classify.by_key import LearnerPerKey
from workbench.models.classify.predictor import Predictor
from workbench.models.classify.slotted.box import SlottedLearner


def fleet(rows, keys=6, seed=0):
    """Keys of very different sizes, each with its own classes and scale, and all that the safeguards look for."""
    draw, at = np.random.default_rng(seed), np.arange(rows)
    key = np.minimum(draw.geometric(0.45, rows), keys)
    label = draw.integers(0, 2 + key % 3)
    wild = np.where(draw.random(rows) < 0.02, 1e6, 1)

    def gappy(values, share=0.05):
        return pa.array(values, mask=draw.random(rows) < share)

    x = draw.normal(label, 1) * 10.0**key
    return pa.table(
        {
            "unit": key,
            "counter": np.where(key % 2, at, at % 7),
            "order_id": gappy(draw.permutation(rows) % np.where(key == 1, 700, rows)),
            "token": gappy([f"t{it}" for it in np.where(key == 2, label, at)]),
            "x": gappy(x * wild),
            "y": gappy(np.where(draw.random(rows) < 0.6, 0, draw.exponential(1 + label))),
            "late": pa.array(draw.normal(size=rows), mask=at < 300),
            "colour": gappy(np.array(list("rgbwk"))[(label + draw.integers(0, 2, rows)) % 5]),
            "flag": draw.random(rows) < 0.3 + 0.1 * label,
            "amount": gappy((x * key + draw.normal(size=rows)) * wild[::-1]),
            "class": gappy(np.array(list("abcdefghij"))[(label + key) % 10]),
        }
    )


BAYES, LINEAR = {"ignore": ["amount"]}, {"target": "amount", "ignore": ["token", "colour", "flag", "class"]}
SETTINGS = [{}, {"window": 40}, {"window": 20, "slide": 7}, {"window": None, "slide": 50}, {"screen": False}]
LEARNERS = [("naive_bayes", BAYES | it) for it in (*SETTINGS, {"textbook": True})]
LEARNERS += [("linear_regression", LINEAR | it) for it in (*SETTINGS, {"safeguards": False})]
TREE = {"ignore": ["token", "colour", "flag", "amount"], "grace": 20, "doubt": 0.1}
LEARNERS += [("hoeffding_tree", TREE | it) for it in ({"max_leaves": 6}, {"textbook": True})]
WIRINGS = {
    "tested first": ("rows", {}),
    "by row": ({"learn": "rows", "classify": "others"}, {"order": "row"}),
    "learning first": ({"learn": "rows", "classify": "others"}, {}),
    "with labels": ({"learn": "rows", "labels": "labels"}, {"key": ["order_id"]}),
}


def outputs(name, on, using, **options):
    rows = fleet(1500)
    sources = {
        "rows": rows,
        "others": fleet(300, keys=7, seed=1),
        "labels": rows.select(["order_id", using.get("target", "class")])[20:],
    }
    boxes = {it: sources[it] for it in ([on] if isinstance(on, str) else on.values())}
    boxes["it"] = box(name, on, by=["unit"], **using)
    boxes |= {"p": box("sink", "it.probabilities")} if name != "linear_regression" else {}
    done = run(boxes, **options)
    return type(done.box("it")), {it.name: done[it.name].to_pylist() for it in done.box("it").streams.values()}


@pytest.mark.parametrize(
    ("name", "using", "wiring"),
    [
        pytest.param(
            name,
            using,
            wiring,
            marks=[pytest.mark.slow] * (wiring != "tested first" or not using.keys() & {"slide", "max_leaves"}),
        )
        for name, using in LEARNERS
        for wiring in WIRINGS
    ],
)
def test_slots_give_what_a_box_for_each_key_does(name, using, wiring, monkeypatch):
    on, more = WIRINGS[wiring]
    kind, found = outputs(name, on, using | more, batch_rows=401)
    monkeypatch.setattr(Predictor, "keyed_base", lambda params, site: LearnerPerKey)
    other, expected = outputs(name, on, using | more)
    assert issubclass(kind, SlottedLearner) and issubclass(other, LearnerPerKey)
    for stream, rows in expected.items():
        assert len(found[stream]) == len(rows)
        assert next((pair for pair in zip(found[stream], rows, strict=True) if pair[0] != pair[1]), None) is None
    assert sum(it["prediction"] is not None for it in found["it"]) > 100


@pytest.mark.parametrize(
    ("name", "using"), [("naive_bayes", BAYES), ("linear_regression", LINEAR), ("hoeffding_tree", TREE)]
)
def test_models_that_grow_past_the_budget_evict_quiet_keys_whatever_the_batches(name, using, monkeypatch):
    monkeypatch.setattr("workbench.core.rows.slots.RECKONED_EVERY", 100)
    rows = fleet(3000).set_column(0, "unit", pa.array(np.arange(3000) // 200 + np.arange(3000) % 3))
    boxes = {"rows": rows, "it": box(name, "rows", by=["unit"], key_memory="300kB", **using)}
    one, other = run(boxes), run(boxes, batch_rows=77)
    assert one["it"].equals(other["it"])
    assert "quiet keys were dropped" in one.box("it").notes["evicted"]
    assert 0 < len(one.box("it").slots) < 17 and one.box("it").state_bytes() < 600_000
    last = rows.filter(pa.array(rows["unit"].to_numpy() == 16))
    alone = run({"rows": last.drop_columns("unit"), "it": box(name, "rows", **using)})
    assert [it["prediction"] for it in one["it"].to_pylist() if it["unit"] == 16] == alone.column("it", "prediction")


@pytest.mark.parametrize(
    ("name", "using"),
    [("naive_bayes", {"delay": 3}), ("naive_bayes", {"positive": "a"}), ("linear_regression", {"target": "amount"})],
)
def test_what_slots_cannot_do_gets_a_box_for_each_key(name, using):
    plan = plan_of({"rows": fleet(9), "it": box(name, "rows", by=["unit"], **using)}).checked()
    assert isinstance(plan.boxes["it"], LearnerPerKey)


def test_the_view_lists_first_the_key_that_is_predicted_worst():
    draw = np.random.default_rng(0)
    unit, x = draw.integers(0, 5, 900), draw.normal(size=900)
    rows = pa.table({"unit": unit, "x": x, "y": unit * x + 7 + draw.normal(0, np.where(unit == 3, 2, 0.01))})
    (view,) = run({"rows": rows, "it": box("linear_regression", "rows", by=["unit"])}).box("it").views()
    units = view.rows["unit"].to_pylist()
    assert view.keys == 5 and units[0] == "3"
    terms = view.views[units.index("2")].table().to_pydict()
    assert terms == {"term": ["(intercept)", "x"], "coefficient": pytest.approx([7, 2], abs=0.01)}
