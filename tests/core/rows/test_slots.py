import datetime

import numpy as np
import pyarrow as pa
import pytest

from workbench.core.box.by import guess_by
from workbench.core.rows.batch import Stream, numbered
from workbench.core.rows.slots import Slots, rearranged


def counted(keys, most, size):
    """Each row's number among those of its key, since that was last evicted."""
    rows, held = pa.record_batch(keys), [np.zeros(1, np.int64)]
    slots, numbers = Slots(list(rows.schema), most), []
    for start in range(0, len(rows), size):
        batch = numbered(rows[start : start + size], start)
        for part, found in slots.assign(batch, lambda kept, room: held.append(rearranged(held.pop(), kept, room))):
            assert slots.values.take(found).equals(part.rows)
            for slot in found:
                held[0][slot] += 1
                numbers.append(held[0][slot])
    return numbers, slots


@pytest.mark.parametrize("size", [1, 37, 5000])
@pytest.mark.parametrize("most", [1, 20, 1000])
def test_keys_keep_their_slots_until_the_quietest_are_evicted(most, size):
    draw = np.random.default_rng(0)
    names = draw.choice(
        np.array(["", None, "a", "a long name that differs late 1", "a long name that differs late 2"]), 600
    )
    numbers = draw.choice(np.array([None, *range(12)]), 600)
    expected, counts, evicted = [], {}, 0
    for key in zip(names, numbers, strict=True):
        if key not in counts and len(counts) == most:
            counts, evicted = dict(list(counts.items())[-(-most // 8) :]), evicted - (-most // 8)
        counts[key] = counts.pop(key, 0) + 1
        expected.append(counts[key])
    found, slots = counted({"name": names.tolist(), "number": numbers.tolist()}, most, size)
    assert (found, slots.evicted, bool(slots.note())) == (expected, evicted, most < 1000)


def hours(numbers):
    return [datetime.datetime(2025, 1, 1) + datetime.timedelta(hours=float(it)) for it in numbers]


ROW = np.arange(200)
NOISE = np.random.default_rng(0).normal(size=200)


def texts(numbers):
    return [f"k{it}" for it in numbers]


@pytest.mark.parametrize(
    ("columns", "by"),
    [
        ({"at": hours(ROW // 5), "status": texts(NOISE > 0), "pump": texts(ROW % 5)}, ["pump"]),
        ({"at": hours(ROW * 0), "pump": texts(ROW)}, ["pump"]),
        ({"at": hours(ROW // 6), "pump": texts(ROW % 3), "what": texts(ROW % 2)}, ["pump", "what"]),
        ({"at": hours(ROW // 5), "store_id": ROW % 5, "amount": ROW}, ["store_id"]),
        ({"at": hours(ROW), "sensor": ROW // 500}, ["sensor"]),
        ({"pump": texts(ROW % 5), "x": NOISE + 20 * (ROW % 5)}, ["pump"]),
        ({"pump": texts(ROW % 5)}, []),
        ({"at": hours(24 * ROW), "weekday": texts(ROW % 7), "x": NOISE + 20 * (ROW % 7)}, []),
        ({"at": hours(ROW // 4), "product": texts(ROW * 7 % 61)}, []),
        ({"at": hours(ROW // 4), "order_id": ROW}, []),
        ({"at": hours(ROW), "weather": texts(ROW // 30), "x": NOISE + 20 * (ROW // 30)}, []),
    ],
)
def test_by_is_guessed_only_where_columns_plainly_tell_series_apart(columns, by):
    first = pa.table({"x": NOISE} | columns)
    assert guess_by(Stream(first.schema), first, ["x"]) == by
