"""When one concept gives way to the next, for the generators of labelled rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import cell
from workbench.core.base.kernels import Floats, Ints
from workbench.core.box.params import param


def drift_param(default: int | None) -> Any:
    return param(default, "A new concept begins this often.", unit="rows", least=1, most=10**15, null="never")


def drift_width_param() -> Any:
    return param(0, "The old concept fades out over this stretch; 0 is abrupt.", unit="rows", least=0, most=10**15)


def noise_param(default: float) -> Any:
    return param(default, "The share of rows that get the other class.", least=0, most=1)


def stages(first: int, chance: Floats, drift: int | None, width: int) -> Ints:
    """How many drifts each row from `first` on has been through, given a uniform draw for each.

    Over the `width` rows after a drift, the share of rows that are still a stage behind falls evenly from 1 to 0.
    """
    stage, into = np.divmod(np.arange(first, first + len(chance)), drift or 2**62)
    return stage - ((stage > 0) & (chance * width > into))


def checked_concepts(concepts: Sequence[float], most: int) -> Ints:
    """The `concepts` parameter, counted from 0."""
    if not concepts:
        raise BoxError(f"concepts is empty; give at least one number from 1 to {most:,}", "concepts")
    for concept in concepts:
        if not (1 <= concept <= most and concept == int(concept)):
            raise BoxError(f"concepts must be whole numbers from 1 to {most:,}, not {cell(concept)}", "concepts")
    return np.array(concepts, np.int64) - 1
