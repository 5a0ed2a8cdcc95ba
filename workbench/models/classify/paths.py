"""The way that a row takes through a tree, in words."""

from collections.abc import Collection

import numpy as np

from workbench.models.classify import c45
from workbench.models.classify.c45 import C45Tree
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.hoeffding.nodes import CHILD, COLUMN, CUT, NONE, SIBLING, TRAFFIC, VALUE
from workbench.models.classify.hoeffding.packed import PackedTrees
from workbench.models.classify.tree_view import Branch


def path_of(model: object, encoder: Encoder, row: Examples, drawn_in: Collection[str] = ()) -> list[str]:
    """Nothing, unless the model is one tree. The tests of numbers that were `drawn_in` say so."""
    steps = []
    if isinstance(model, C45Tree):
        steps = _through_c45(model, encoder, row)
    elif isinstance(model, PackedTrees) and len(model.records) == 1:
        steps = _through_hoeffding(model, encoder, row)
    return [f"{it} (as taken)" if it.rsplit(" ", 2)[0] in drawn_in else it for it in steps]


def _through_c45(tree: C45Tree, encoder: Encoder, row: Examples) -> list[str]:
    steps, node, numbers = list[str](), 0, len(encoder.number_columns)
    while tree.links[node, c45.COLUMN] != c45.LEAF:
        column, first, stop = tree.links[node].tolist()
        if column >= numbers:
            found = np.flatnonzero(tree.values[first:stop] == row.categories[0, column - numbers]).tolist()
        else:
            found = [] if np.isnan(x := row.numbers[0, column]) else [int(x > tree.values[first])]
        if not found:
            return [*steps, _astray(encoder, column, "every branch")]
        steps.append(_test(encoder, row, column, tree.values[first]))
        node = first + found[0]
    return steps


def _through_hoeffding(tree: PackedTrees, encoder: Encoder, row: Examples) -> list[str]:
    assert tree.ranks is not None
    steps, node, numbers, links = [], 0, len(encoder.number_columns), tree.links
    while (column := int(links[node, COLUMN])) != NONE:
        children, cut = [int(links[node, CHILD])], tree.figures[node, CUT]
        while links[children[-1], SIBLING] != NONE:
            children.append(int(links[children[-1], SIBLING]))
        if column >= numbers:
            value = int(tree.ranks[row.categories[0, column - numbers]])
        else:
            value = NONE if np.isnan(x := row.numbers[0, column]) else int(x > cut)
        own = [child for child in children if links[child, VALUE] == value]
        steps.append(_test(encoder, row, column, cut) if own else _astray(encoder, column, "the busiest branch"))
        node = own[0] if own else children[int(tree.figures[children, TRAFFIC].argmax())]
    return steps


def _test(encoder: Encoder, row: Examples, column: int, cut: float) -> str:
    if (place := column - len(encoder.number_columns)) < 0:
        return Branch.above(0, encoder.number_columns[column], cut, row.numbers[0, column] > cut).test
    return Branch.equal(0, encoder.category_columns[place], encoder.categories.texts[row.categories[0, place]]).test


def _astray(encoder: Encoder, column: int, way: str) -> str:
    return f"{[*encoder.number_columns, *encoder.category_columns][column]} is missing or new, so {way}"
