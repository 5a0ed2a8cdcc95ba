"""A Hoeffding tree as it is shown."""

import functools

from workbench.core.base.kernels import Floats
from workbench.core.box.views import View
from workbench.models.classify.hoeffding.leanings import OWN_RANKS
from workbench.models.classify.hoeffding.leaves import PRIOR
from workbench.models.classify.hoeffding.nodes import CHILD, COLUMN, CUT, LEAF, NONE, SIBLING, VALUE
from workbench.models.classify.hoeffding.pool import SLOT, TreePool
from workbench.models.classify.tree_view import Branch, tree_view


def view_of(title: str, pool: TreePool, slot: int = SLOT, classes: list[str] | None = None) -> View:
    """`classes` names those of a slot that has its own."""
    encoder, (nodes, leaves, _), names = pool.encoder, pool.trees, functools.cache(pool.ranks.names)

    def branch(parent: int, child: int) -> Branch:
        column, value = int(nodes.links[parent, COLUMN]), int(nodes.links[child, VALUE])
        if (place := column - len(encoder.number_columns)) < 0:
            return Branch.above(child, encoder.number_columns[column], nodes.figures[parent, CUT], value > 0)
        if value >= OWN_RANKS:
            others = f"(others, leaning to {encoder.classes.texts[value - OWN_RANKS]})"
            return Branch.equal(child, encoder.category_columns[place], others)
        return Branch.equal(child, encoder.category_columns[place], names(place).get(value))

    def branches(node: int) -> list[Branch]:
        newest_first, child = [], int(nodes.links[node, CHILD])
        while child != NONE:
            newest_first.append(branch(node, child))
            child = int(nodes.links[child, SIBLING])
        return newest_first[::-1]

    def at_leaf(node: int) -> Floats | None:
        return None if nodes.links[node, LEAF] == NONE else leaves.classes[nodes.links[node, LEAF], PRIOR]

    return tree_view(title, int(nodes.roots[slot]), branches, at_leaf, classes or encoder.classes.texts)
