"""The rules for Hoeffding trees and their forests."""

from typing import Any

import numpy as np

from workbench.core.checkpoints.format1.learners import learner_box
from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

_IN = "models.classify.hoeffding."
_NONE, _CHILD, _SIBLING, _LEAF, _RIVAL = -1, 1, 2, 4, 5

BOXES["hoeffding_tree"] = learner_box
copied(CLASSES, _IN + "forest:Forest", "adaptive forest", "trees _learnt")


@rule(BOXES, "adaptive_forest")
def _forest_box(old: Old) -> Sections:
    return learner_box(old) + section("forest box", old, "_weights")


@rule(CLASSES, _IN + "grove:Grove")
def _tree(old: Old) -> Sections:
    """One class was the plain tree, the adaptive tree and a tree of the forest."""
    order = _breadth_first(old.shape.links.tolist())
    pool = section("tree pool", old, "_ranks", trees=_packed(old, order))
    if old._is_member:
        windows = _adwins(old.trees.windows)
        return section("forest tree", pool=pool, has_had_value=old.trees.has_had_value[None], windows=windows)
    tree = section("hoeffding tree", pool=pool)
    return tree + section("adaptive tree", windows=_adwins(old.shape.windows[order])) if old._replaces else tree


def _breadth_first(links: list[list[int]]) -> list[int]:
    order = [0]
    for parent in order:
        for node in (links[parent][_CHILD], links[parent][_RIVAL]):
            while node != _NONE:
                order.append(node)
                node = links[node][_SIBLING]
                if len(order) > len(links):
                    raise ValueError("the links of a tree go round in a circle")
    return order


def _packed(old: Old, order: list[int]) -> Sections:
    links, places = old.shape.links[order], np.full(len(old.shape.links) + 1, _NONE, np.int32)
    places[order] = np.arange(len(order))
    links[:, [_CHILD, _SIBLING, _RIVAL]] = places[links[:, [_CHILD, _SIBLING, _RIVAL]]]
    used = links[is_leaf := links[:, _LEAF] != _NONE, _LEAF]
    links[is_leaf, _LEAF] = np.arange(len(used))
    leaves = {name: getattr(old.pool, name)[used] for name in ("marks", "classes", "moments", "counts")}
    nodes = {"links": links, "figures": old.shape.figures[order], "records": old.trees.records}
    return section("hoeffding", **leaves, **nodes, offsets=old.pool.offsets, ranks=None)


def _adwins(windows: Any) -> Sections:
    """Each had its number of buckets, then the rows and mistakes that were waiting, and then those of each bucket."""
    sizes, waiting = windows[:, :2, 0].astype(np.int64), windows[:, 1, 1:].astype(np.float64)
    rows, mistakes = windows[:, 2:][np.arange(windows.shape[1] - 2) < sizes[:, :1]].T
    return section("adwin windows", sizes=sizes, waiting=waiting, buckets=np.column_stack((rows, mistakes / rows)))
