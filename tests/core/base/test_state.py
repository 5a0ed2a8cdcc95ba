from collections import deque
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from workbench.core.base import state
from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, Misfit, after_restore, insist, record, sizes, stateful
from workbench.core.base.state_tree import restore, snapshot
from workbench.core.checkpoints.packing import pack, unpack


@pytest.fixture(autouse=True)
def tags_of_its_own(monkeypatch):
    monkeypatch.setattr(state, "TAGGED", dict(state.TAGGED))
    monkeypatch.setattr(state, "_tags", dict(state._tags))


def stored(part):
    return pack(snapshot(part))[0]


def tally_class():
    @record("spot")
    class Spot(NamedTuple):
        place: Annotated[Floats, Field("place", shape=(2,))]

    @stateful("tally")
    class Tally:
        counts: Annotated[Ints, Field("counts", shape=("classes",))]
        latest: Annotated[int, Field("latest", below="classes")]
        mood: Annotated[Literal["calm", "wary"], Field("mood")]
        spots: Annotated[deque[Spot], Field("spots")]
        names: Annotated[dict[str, float | None], Field("names")]
        rows: Annotated[pa.RecordBatch, Field("rows")]

        def __init__(self, is_used=False):
            self.counts, self.latest, self.mood = np.zeros(3, np.int64), 0, "calm"
            self.spots, self.names, self.rows = deque(maxlen=4), {}, pa.record_batch({"x": [1]})
            if is_used:
                self.counts[2], self.latest, self.mood, self.names = 5, 2, "wary", {"a": np.inf, "b": None}
                self.spots.append(Spot(np.ones(2)))

        @sizes
        def _sizes(self):
            return {"classes": 3}

        @after_restore
        def _check(self):
            insist(self.counts[self.latest] or not self.counts.any(), "latest")

    return Tally


def test_a_part_comes_back_as_it_was_with_arrays_of_its_own():
    kind = tally_class()
    restore(fresh := kind(), unpack(data := stored(kind(is_used=True))))
    assert stored(fresh) == data
    assert (fresh.counts.tolist(), fresh.names, fresh.spots.maxlen) == ([0, 0, 5], {"a": np.inf, "b": None}, 4)
    assert fresh.counts.flags.writeable and fresh.counts.flags.aligned


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        ("counts", np.zeros(4, np.int64), r"counts has the shape \(4,\), not \(3,\)"),
        ("counts", np.zeros((3, 1), np.int64), "counts has 2 dimensions"),
        ("counts", np.zeros(3, np.int32), "counts holds int32, not int64"),
        ("counts", np.full(3, -1), "counts is out of range"),
        ("latest", 3, "latest is out of range"),
        ("latest", 2**70, "latest is too large"),
        ("latest", True, "latest is of the wrong type"),
        ("latest", 1, "latest does not fit the rest"),
        ("mood", "cross", "mood is of the wrong type"),
        ("spots", [{"spot/1": {"place": np.ones(3)}}], "spots › place has the shape"),
        ("spots", [{"spot/1": {}}], "spots › place is missing"),
        ("spots", [{"spot/2": {"place": np.ones(2)}}], "saved by a later version"),
        ("spots", [{"tally/1": {}}], "spots is of the wrong type"),
        ("names", {"keys": ["a", "a"], "values": [1.0, 2.0]}, "names has other keys"),
        ("rows", pa.record_batch({"x": ["1"]}), "rows has other columns or types"),
        ("extra", 1, "extra is not one of its fields"),
    ],
)
def test_a_misfit_is_refused_and_its_field_named(field, value, said):
    kind = tally_class()
    tree = snapshot(kind(is_used=True))
    tree["tally/1"][field] = value
    with pytest.raises(Misfit, match=said):
        restore(kind(), tree)


def test_renaming_an_attribute_or_moving_a_class_changes_nothing_that_is_stored():
    @stateful("counter")
    class Counter:
        _seen: Annotated[int, Field("seen")] = 7

    data = stored(Counter())
    del state.TAGGED["counter"]

    @stateful("counter")
    class Moved:
        _total: Annotated[int, Field("seen")] = 0

    restore(moved := Moved(), unpack(data))
    assert moved._total == 7 and stored(moved) == data


def test_earlier_versions_are_upgraded_one_at_a_time():
    def upgrade(fields, version):
        return {"pence": fields["pounds"] * 100} if version == 1 else fields | {"owner": "nobody"}

    @stateful("purse", version=3, upgrade=upgrade)
    class Purse:
        pence: Annotated[int, Field("pence")]
        owner: Annotated[str, Field("owner")]

    restore(purse := Purse(), {"purse/1": {"pounds": 2}})
    assert vars(purse) == {"pence": 200, "owner": "nobody"}
    with pytest.raises(Misfit):
        restore(Purse(), {"purse/1": {}})


def test_two_classes_cannot_share_a_tag():
    with pytest.raises(TypeError, match='both have the tag "tail"'):
        stateful("tail")(type("One", (), {}))
        stateful("tail")(type("Other", (), {}))


def test_bytes_that_are_cut_or_changed_are_read_or_refused():
    kind, draws = tally_class(), np.random.default_rng(0)
    data, refused = stored(kind(is_used=True)), 0
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([draws.integers(256)]) + data[at + 1 :]):
            try:
                restore(kind(), unpack(damaged))
            except Misfit:
                refused += 1
    assert refused > len(data)
