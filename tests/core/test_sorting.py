"""Holding rows on disk and sorting them there, against numpy."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from workbench.core.base.errors import BoxError
from workbench.core.base.state import Bulk, Misfit
from workbench.core.history import spill
from workbench.core.history.held_rows import HeldRows
from workbench.core.history.sorting import ExternalSort, aligned, key_of, only_keys
from workbench.core.rows.batch import Batch, Stream, concatenate, numbered

pytestmark = pytest.mark.usefixtures("small_budget")


def cut(batch, rows):
    return [batch.part(at, at + rows) for at in range(0, len(batch), rows)]


@pytest.mark.parametrize(("keys", "distinct", "rows"), [(1, 3, 3000), (1, 10**6, 3000), (2, 20, 3000), (2, 5, 40)])
def test_the_sort_is_stable_in_memory_and_on_disk(keys, distinct, rows):
    columns = np.random.default_rng(distinct).integers(-distinct, distinct, (keys, rows))
    whole = numbered(pa.record_batch([*columns, list(map(str, range(rows)))], names=["a", "b", "c"][: keys + 1]), 0)
    with ExternalSort(keys) as sort:
        for batch in cut(whole, 300):
            sort.add(batch)
        found = concatenate(list(sort.merged()))
    expected = np.lexsort(columns[::-1])
    assert (found.position - 1).tolist() == expected.tolist() and found.rows == whole.rows.take(expected)


def test_aligned_streams_can_keep_each_key_in_one_stretch():
    streams = [cut(only_keys(np.sort(np.random.default_rng(seed).integers(0, 30, 200))), 7) for seed in range(3)]
    stretches = [np.concatenate(list(map(key_of, it.values()))) for it in aligned(streams, 1, whole_ties=True)]
    assert sum(map(len, stretches)) == 600 and len(stretches) > 10
    assert all(one.max() < other.min() for one, other in pairwise(stretches))


def test_held_rows_come_back_whole_from_the_disk_and_from_a_checkpoint():
    rows, at = pa.record_batch({"n": np.arange(5000)}), np.arange(5000)
    whole, stream = Batch(rows, at, weight=at / 2, time=-at, source_row=at[::-1].copy()), Stream(rows.schema)
    held, copy = HeldRows(stream), HeldRows(stream)
    for batch in cut(whole, 100):
        held.add(batch)
        assert held.nbytes <= 20_000
    copy.saved = held.saved
    with pytest.raises(Misfit):
        HeldRows(Stream(pa.schema({"n": pa.string()}))).saved = [Bulk(held.saved[0].read)]
    for found in (concatenate(list(each.drain())) for each in (held, copy)):
        assert found.rows == rows
        assert all(
            (getattr(found, it) == getattr(whole, it)).all() for it in ("position", "weight", "time", "source_row")
        )


def test_a_full_disk_is_named(monkeypatch):
    monkeypatch.setattr(spill, "_KEPT_FREE", 10**18)
    with pytest.raises(BoxError, match=r"must hold its rows on disk until the input ends, but .* free"):
        HeldRows(Stream(pa.schema({"0": pa.int64()}))).add(only_keys(np.arange(5000)))
