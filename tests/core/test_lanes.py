"""What a kernel does with lanes, beside what their Python bodies say."""

import numpy as np
import pytest

from workbench.core.base.intrinsics import LANES, all_lanes, lanes_of, put_lanes, where
from workbench.core.base.kernels import Floats, Floats2, kernel


@kernel
def mixed(one: Floats, other: Floats, out: Floats2, length: int) -> None:
    running = all_lanes(0.5)
    for first in range(0, length, LANES):
        a, b = lanes_of(one, first), lanes_of(other, first)
        running += a * 2.0 - 1.0 / (b * b + 1.0)
        put_lanes(out[0, :length], first, running)
        put_lanes(out[1, :length], first, where(a > b, a, where(a < b, b, -1.0)))
        put_lanes(out[2, :length], first, where(a == a, b, where(length > 9, 7.0, 8.0)))


in_python = mixed.__wrapped__


@pytest.mark.parametrize("length", [0, 1, 7, 8, 9, 22])
def test_lanes_give_the_same_bits_as_numpy_and_stay_within_their_line(length):
    one, other = np.random.default_rng(length).normal(size=(2, 30)).round(0)
    one[::5] = np.nan
    found, expected = np.full((2, 3, 32), 99.0)
    mixed(one[:length], other[: length // 2], found, length)
    in_python(one[:length], other[: length // 2], expected, length)
    np.testing.assert_array_equal(found, expected)
    assert (found[:, length:] == 99).all() and (found[1:, :length] != 99).all()
