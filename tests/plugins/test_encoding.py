import datetime
import functools
import json
import random
import threading
from collections import Counter, defaultdict, deque

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.plugins.decoding import AttributeDecoder
from workbench.plugins.encoding import HEAD, AttributeEncoder, Unsavable

LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.datetimes() | st.dates()


class Holder:
    def __init__(self, held):
        self.held = held


def through(value):
    return AttributeDecoder(AttributeEncoder(__name__).encode({"it": value}), __name__).decode()["it"]


def containers(inner):
    listed = st.lists(inner, max_size=3)
    return (
        listed | listed.map(tuple) | listed.map(deque) | st.dictionaries(LEAVES | st.tuples(LEAVES), inner, max_size=3)
    )


@given(st.recursive(LEAVES, containers))
def test_plain_data_comes_back_as_it_was(value):
    assert repr(through(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        ["kept"],
        {"each": ["same", 0]},
        "\udc80",
        Counter("aab"),
        defaultdict(list, a=[1]),
        deque([1, 2], maxlen=2),
        {3},
        datetime.timedelta(1, 2, 3),
        np.float32(1.5),
        np.array(7),
        np.arange(6).reshape(2, 3).T,
        np.zeros((0, 3), np.int32),
        np.zeros(2, [("a", "i8"), ("b", "f8", (2,))]),
        np.array(["a", None], object),
        pa.array([["a"], None, []])[1:],
        pa.chunked_array([[1], [2]]),
        pa.table({"t": pa.array([0], pa.timestamp("us", "Europe/Oslo"))}),
        pa.scalar("a"),
        pa.field("a", pa.int8(), metadata={"blank": ""}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_kinds_keep_their_type_and_value(value):
    found = through(value)
    assert type(found) is type(value) and str(found) == str(value)


def test_what_was_shared_still_is():
    holder, chance = Holder(np.arange(4)), random.Random(1)
    one, other, view, copied_chance = through([holder, holder, holder.held[1:3], chance])
    view[:] = 9
    assert one is other and one.held.tolist() == [0, 9, 9, 3] and copied_chance.random() == chance.random()


def test_what_cannot_be_saved_is_named_with_its_place():
    with pytest.raises(Unsavable, match=r"because it.held holds a _thread.lock"):
        through(Holder([threading.Lock()]))


@pytest.mark.parametrize(
    "tie", [lambda rows: rows.append, lambda rows: lambda: rows, lambda rows: functools.partial(len, rows)]
)
def test_a_function_that_would_be_left_with_the_old_container_is_refused(tie):
    rows = [1]
    AttributeEncoder(__name__).encode({"rows": rows, "function": tie([1])})
    with pytest.raises(Unsavable, match="tied to a container in its state"):
        AttributeEncoder(__name__).encode({"rows": rows, "function": tie(rows)})


@pytest.mark.parametrize(
    "name",
    [
        "subprocess:Popen",
        "workbench.core.rows.tail:Tail",
        f"{__name__}:Counter",
        f"{__name__}:through",
        "workbench.core.base.files:save",
    ],
)
def test_a_state_can_name_only_the_classes_of_its_own_module(name):
    tree = json.dumps({"it": ["object", name, {}]}).encode()
    with pytest.raises(ValueError, match="unknown class"):
        AttributeDecoder(HEAD.pack(len(tree)) + tree, __name__).decode()


class Tallies:
    def start(self):
        self.counts = defaultdict(lambda: [defaultdict(lambda: 1)])
        self.others = defaultdict(Tallies)
        return self


def test_a_defaultdict_keeps_its_default():
    tallies = Tallies().start()
    tallies.counts["a"][0]["x"] += 1
    tallies.others["b"].seen = 3
    found = AttributeDecoder(AttributeEncoder(__name__).encode(vars(tallies)), __name__).decode(Tallies().start())
    counts, others = found["counts"], found["others"]
    assert (counts["a"][0]["x"], counts["a"][0]["y"], counts["b"][0]["x"]) == (2, 1, 1)
    assert others["b"].seen == 3 and type(others["c"]) is Tallies


def test_a_default_that_start_would_not_make_again_is_refused():
    with pytest.raises(Unsavable, match="nor a lambda written in start"):
        through(defaultdict(lambda: 1))
