"""The state of Hoeffding trees and forests."""

import numpy as np
import pyarrow as pa

from tests.cases.flows import on_table
from tests.harness import box

EAGER = {"grace": 10, "doubt": 0.1, "tie": 0.3}


def reversing(*turns):
    """The class follows x and the colour, and is reversed at each turn. Some columns and a colour come late or stop."""
    draw, at = np.random.default_rng(0), np.arange(1500)
    x, colour = draw.normal(size=len(at)), draw.integers(0, np.where(at < 950, 3, 4))
    label = (x > 0) ^ (colour == 1) ^ (np.searchsorted(turns, at) % 2 == 1) ^ (draw.random(len(at)) < 0.05)
    return pa.table(
        {
            "x": pa.array(x, mask=at % 23 == 0),
            "early": pa.array(draw.normal(size=len(at)), mask=at > 500),
            "y": draw.normal(size=len(at)),
            "z": pa.array(draw.normal(size=len(at)), mask=at < 1200),
            "colour": np.array(["red", "green", "blue", "late"])[colour],
            "class": np.where(label, "up", "down"),
        }
    )


def with_shops():
    draw = np.random.default_rng(0)
    shop, visits = draw.integers(0, 400, 1500), draw.poisson(2, 1500)
    label = (shop % 3 == 0) ^ (draw.random(1500) < 0.1 * visits)
    return pa.table({"shop": shop.astype(str), "visits": visits * 1.0, "class": label.astype(str)})


def learning(run, *turns, **using):
    """About a tenth of the rows are predicted, and the checkpoint is at about row 900."""
    return lambda *_: {
        "rows": reversing(*turns),
        "some": box("filter", "rows", where="y > 1.3"),
        "it": box(run, {"learn": "rows", "classify": "some"}, **EAGER | using),
    }


FLOWS = {
    "hoeffding_tree before a new category": learning("hoeffding_tree", grace=60),
    "hoeffding_tree with rivals": learning("hoeffding_tree", 400, 830, adaptive=True, max_leaves=12),
    "hoeffding_tree with pools": lambda *_: {"rows": with_shops(), "it": box("hoeffding_tree", "rows")},
    "hoeffding_tree in bagging": on_table(
        ("it", box("bagging", "rows", learner="hoeffding_tree", settings=EAGER, members=2, block=80))
    ),
    "adaptive_forest with background trees": learning(
        "adaptive_forest", 400, 850, members=3, max_leaves=8, warning=0.9, drift=1e-4
    ),
}

IDLE = {
    "hoeffding: ranks": "only a model file has it",
    "tree pool: classes": "it matters only to a tree that has taken 500 MB",
}
