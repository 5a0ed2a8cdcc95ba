"""How many times each member of an online ensemble learns each row."""

import numpy as np

from workbench.core.base.kernels import Floats2, Ints2


def poisson(uniform: Floats2, mean: float) -> Ints2:
    chances = np.exp(-mean) * np.cumprod(np.append(1, mean / np.arange(1, 8 * mean + 16)))
    return np.searchsorted(np.cumsum(chances), uniform)
