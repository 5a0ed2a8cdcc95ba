"""How much each column moves a model's answers, found only by asking the model, so that it serves every learner.

A column is known by its place among the encoder's numbers and then its categories.
"""

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Floats2, Ints
from workbench.models.classify.examples import Examples
from workbench.models.classify.learner import Predict

_CELLS_AT_ONCE, _MOST_CELLS = 500_000, 4_000_000
_FEWEST_ROWS = 8


def effects(predict: Predict, row: Examples, usual: Examples, columns: int, label: int) -> tuple[Floats, float]:
    """Shapley values of one row's answer for `label`, by sampling orders of the columns (Štrumbelj and Kononenko).

    Each usual row is turned into this one a column at a time, in a random order and in its reverse, and each column is
    credited with the change that it brings. Also returns the mean answer for those rows: with the effects, it adds up
    to the row's own. It takes 2 × columns predictions for each usual row, so wide tables use fewer of them.
    """
    walks = 2 * min(len(usual), max(_FEWEST_ROWS, _MOST_CELLS // (2 * columns**2)))
    forwards = np.random.default_rng(0).random((walks // 2, columns)).argsort(axis=1)
    turns = np.stack((forwards, columns - 1 - forwards), axis=1).reshape(walks, columns)
    answers, size = [], max(1, _CELLS_AT_ONCE // columns)
    for first in range(0, steps := walks * (columns + 1), size):
        walk, step = np.divmod(np.arange(first, min(first + size, steps)), columns + 1)
        mixed = _mixed(usual.take(walk // 2), row, turns[walk] < step[:, None])
        answers.append(predict(mixed)[:, label])
    along = np.concatenate(answers).reshape(walks, columns + 1)
    return np.take_along_axis(np.diff(along), turns, axis=1).mean(axis=0), float(along[:, 0].mean())


def influences(predict: Predict, usual: Examples, columns: int) -> Floats:
    """How far the answers move, on average, when one column's values are shuffled among the rows."""
    usual = usual[: max(_FEWEST_ROWS, 10 * _MOST_CELLS // columns**2)]
    answers, moved = predict(usual), np.zeros(columns)
    order: Ints = np.random.default_rng(0).permutation(len(usual))
    shuffled = usual.take(order)
    for column in range(columns):
        others: Floats2 = predict(_mixed(usual, shuffled, np.arange(columns)[None] == column))
        moved[column] = np.nan_to_num(np.abs(others - answers)).sum(axis=1).mean()
    return moved


def _mixed(rows: Examples, others: Examples, is_other: NDArray[np.bool_]) -> Examples:
    """The rows, with the others' values in some cells. Either of the last two may have one line for all."""
    split = is_other.shape[1] - rows.categories.shape[1]
    numbers = rows.numbers.copy()  # a target of numbers comes after them, and stays
    np.copyto(numbers[:, :split], others.numbers[:, :split], where=is_other[:, :split])
    return Examples(numbers, np.where(is_other[:, split:], others.categories, rows.categories), rows.labels)
