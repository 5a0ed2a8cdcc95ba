"""Cutting a box's work into steps, and gathering short ones."""

import numpy as np
import pyarrow as pa
import pytest

from workbench.core.box.box import each_piece, gathered, in_steps
from workbench.core.rows.batch import numbered


def rows(first, stop):
    return {"rows": numbered(pa.record_batch({"x": np.arange(first, stop)}), first)}


@pytest.mark.parametrize("work", [1, 25_000, 70_000, 10**9])
def test_a_costly_batch_is_cut_into_steps_of_like_size(work):
    sizes = [len(it["rows"]) for it in each_piece(in_steps(dict, rows(0, 1000), work))]
    assert sum(sizes) == 1000 and max(sizes) <= 1.1 * min(sizes)
    assert (len(sizes) > 1) == (work > 25_000)


def test_pieces_that_were_gathered_before_a_failure_are_passed_on():
    def pieces():
        yield from (rows(at, at + 1) for at in range(5))
        raise ValueError

    found = []
    with pytest.raises(ValueError):
        for piece in gathered(pieces(), 3):
            found.append(piece["rows"].rows["x"].to_pylist())
    assert found == [[0, 1, 2], [3, 4]]
