"""The steps that every kind of Hoeffding tree takes for a row: find its leaf, vote, learn, and perhaps split."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Index, Ints, inlined, kernel
from workbench.models.classify.hoeffding import leaves, nodes, predicting, splitting
from workbench.models.classify.hoeffding.histograms import Found
from workbench.models.classify.hoeffding.leaves import BAYES_LEAD, TRIED_AT, WEIGHT, Leaves
from workbench.models.classify.hoeffding.nodes import COLUMN, LEAF, LEAVES, NODES, NONE, TALLIES, TRAFFIC, TreeNodes
from workbench.models.classify.hoeffding.predicting import Likelihoods

MAX_DEPTH = 60
RIGHT, TRIED, REPLACED, RECORDS = range(4)
"""How many rows a tree of a forest has got RIGHT and TRIED, and how often any tree has REPLACED a branch or itself."""


class Trees(NamedTuple):
    """A tree for each slot."""

    nodes: TreeNodes
    leaves: Leaves
    records: Floats2


class SplitRules(NamedTuple):
    grace: float
    delta: float
    tie: float
    max_leaves: int
    bins: int
    """Of a leaf's histograms. With none, the tree is the textbook's in every way."""
    dispersion: float = 1.0
    """How many times as much the counts vary as rows alone would make them."""


class RankedRows(NamedTuple):
    """Examples, with each category as its rank within its column."""

    numbers: Floats2
    ranks: Codes2
    labels: Codes


class Workspace(NamedTuple):
    """What a visit leaves behind: a score for each class, and up to MAX_DEPTH of the nodes that it passed."""

    likelihoods: Likelihoods
    path: Ints


class Visit(NamedTuple):
    """Where a row ends in a tree, and the classes that the leaf there would choose."""

    node: int
    depth: int
    passed: int
    """How many nodes are in the workspace's path. It ends at any `graft`."""
    graft: int
    """The first node that had no branch for the row's `category`, or NONE. The row took the heaviest branch there."""
    category: int
    commonest: int
    likeliest: int
    is_wrong: bool


@kernel
def workspace(classes: int, columns: int) -> Workspace:
    places, each = np.empty((3, columns), np.int64), np.empty((3, classes))
    found = Found(places[0], places[1], places[2], np.empty(columns))
    likelihoods = Likelihoods(np.empty(classes, np.int64), each[0], each[1], each[2], found)
    return Workspace(likelihoods, np.empty(MAX_DEPTH, np.int64))


@inlined
def has_room(trees: Trees, reserve: int) -> bool:
    return (
        nodes.in_stock(trees.nodes, NODES, len(trees.nodes.links)) >= reserve
        and nodes.in_stock(trees.nodes, LEAVES, len(trees.leaves.marks)) >= reserve
        and nodes.in_stock(trees.nodes, TALLIES, len(trees.leaves.moments)) >= reserve
    )


@inlined
def visit(trees: Trees, top: int, rows: RankedRows, row: Index, weight: float, work: Workspace) -> Visit:
    """Sort a row from the node `top` to a leaf, adding its weight to the traffic on the way, and predict it there."""
    links, node, depth, passed, graft, category = trees.nodes.links, int(np.int64(top)), 0, 0, NONE, NONE
    while True:
        if graft == NONE and depth < MAX_DEPTH:
            work.path[Index(depth)], passed = node, depth + 1
        if links[Index(node), COLUMN] == NONE:
            break
        child, unmet = nodes.child_for(trees.nodes, Index(node), rows.numbers, rows.ranks, row)
        if unmet != NONE and graft == NONE:
            graft, category = node, unmet
        if graft == NONE:
            trees.nodes.figures[Index(child), TRAFFIC] += weight
        node, depth = child, depth + 1
    leaf = Index(links[Index(node), LEAF])
    predicting.bayes(trees.leaves, leaf, rows.numbers, rows.ranks, row, work.likelihoods)
    commonest, likeliest = predicting.choices(trees.leaves, leaf, work.likelihoods.scores)
    chosen = likeliest if trees.leaves.marks[leaf, BAYES_LEAD] >= 0 else commonest
    return Visit(node, depth, passed, graft, category, commonest, likeliest, chosen != rows.labels[row])


@inlined
def vote(trees: Trees, slot: int, end: Visit, work: Workspace, votes: Floats) -> None:
    """A tree's say is its accuracy so far."""
    say = (trees.records[slot, RIGHT] + 1) / (trees.records[slot, TRIED] + 2)
    leaf = Index(trees.nodes.links[Index(end.node), LEAF])
    predicting.add_vote(trees.leaves, leaf, end.likeliest, work.likelihoods.scores, say, votes)


@inlined
def node_to_teach(trees: Trees, slot: int, end: Visit, label: int, weight: float, may_grow: bool) -> int:
    """A new branch if the row's category needs one. Else the node where it ended, whose two choices are scored."""
    if end.graft != NONE and may_grow:
        node = nodes.sprout(trees.nodes, trees.leaves, slot, end.graft, end.category)
        trees.nodes.figures[node, TRAFFIC] = weight
        return node
    leaf = Index(trees.nodes.links[Index(end.node), LEAF])
    trees.leaves.marks[leaf, BAYES_LEAD] += weight * (int(end.likeliest == label) - int(end.commonest == label))
    return end.node


@inlined
def teach(trees: Trees, leaf: Index, rows: RankedRows, row: Index, weight: float, work: Workspace) -> None:
    """The leaf is the one that the row has just visited, or a new one."""
    label = Index(rows.labels[row])
    nodes.open_tally(trees.nodes, trees.leaves, leaf, label)
    leaves.learn(trees.leaves, leaf, rows.numbers, rows.ranks, row, label, weight, work.likelihoods.found)


@inlined
def try_split(trees: Trees, slot: int, node: int, depth: int, rules: SplitRules, work: Workspace) -> None:
    """Once in each grace period."""
    marks, leaf = trees.leaves.marks, Index(trees.nodes.links[Index(node), LEAF])
    if marks[leaf, WEIGHT] - marks[leaf, TRIED_AT] >= rules.grace:
        marks[leaf, TRIED_AT] = marks[leaf, WEIGHT]
        column, cut = splitting.best_split(
            trees.leaves, leaf, rules.delta, rules.tie, rules.dispersion, work.likelihoods.tallies
        )
        if column >= 0 and depth < MAX_DEPTH:
            nodes.split(trees.nodes, trees.leaves, slot, node, column, cut)


@inlined
def train(
    trees: Trees,
    slot: int,
    end: Visit,
    rows: RankedRows,
    row: Index,
    rules: SplitRules,
    may_grow: bool,
    work: Workspace,
) -> None:
    """Learn a labelled row once, where its visit ended."""
    node = node_to_teach(trees, slot, end, rows.labels[row], 1.0, may_grow)
    teach(trees, Index(trees.nodes.links[Index(node), LEAF]), rows, row, 1.0, work)
    if may_grow:
        try_split(trees, slot, node, end.depth, rules, work)


@kernel
def normalize(votes: Floats2) -> None:
    """Turn each row's votes, if it has any, into probabilities."""
    for row in range(len(votes)):
        total = 0.0
        for label in range(votes.shape[1]):
            total += votes[row, label]
        if total > 0:
            for label in range(votes.shape[1]):
                votes[row, label] /= total
