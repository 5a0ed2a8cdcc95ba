"""The way that a row takes through a Hoeffding tree's nodes."""

import numpy as np

from workbench.core.base.kernels import Index
from workbench.models.classify.hoeffding import nodes


def test_a_row_without_a_branch_takes_the_newest_of_the_heaviest_as_in_released_models():
    links, figures = np.full((4, nodes.LINKS), nodes.NONE, np.int32), np.zeros((4, nodes.FIGURES))
    links[0, [nodes.COLUMN, nodes.CHILD]] = 0, 1
    links[1:, nodes.SIBLING], links[1:, nodes.VALUE] = [2, 3, nodes.NONE], [3, 0, 2]  # the newest is first
    figures[1:, nodes.TRAFFIC] = 1, 5, 5
    tree = nodes.TreeNodes(links, figures, None, None, None, None)
    assert nodes.child_for(tree, Index(0), np.empty((1, 0)), np.array([[1]], np.int32), Index(0)) == (2, 1)
