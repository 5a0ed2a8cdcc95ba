"""Predicting and learning a row at a time, in one Hoeffding tree or a forest of them.

After Domingos and Hulten; Bifet and Gavaldà for replacing branches; and Gomes and others for the forest. A branch's
replacement and a forest's background tree are the same thing here: a rival, which learns beside a node until one goes.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Codes2, Codes3, Floats, Floats2, Index, inlined, kernel
from workbench.models.classify.hoeffding import errors, leaves, nodes
from workbench.models.classify.hoeffding.leaves import Leaves
from workbench.models.classify.hoeffding.nodes import Nodes

MAX_DEPTH = 60
RESAMPLING = 6.0
"""How many times a tree of a forest learns a row, on average."""
RIGHT, TRIED, REPLACED = range(3)
_BRANCH_DOUBT = 0.002
_FADE, _MARGIN, _TRIAL = 0.999, 3.0, 3000
"""A rival and its branch are compared on about the last 1,000 rows. It wins by three standard errors at any age."""


class Rules(NamedTuple):
    grace: float
    doubt: float
    tie: float
    max_leaves: int
    column_share: float = 1.0
    warning_doubt: float = 0.0
    drift_doubt: float = 0.0


class Trees(NamedTuple):
    """The root of tree `t` is node `t`. A forest has two `windows` a tree, for warnings and for drift."""

    records: Floats2
    windows: Codes3
    has_had_value: Codes
    """For each column."""


@inlined
def _choose_columns(pool: Leaves, leaf: Index, trees: Trees, share: float, draw: float) -> None:
    """A column that has never had a value takes no part, so that it changes nothing."""
    left, state = 0, np.uint64(draw * 2.0**52)
    for column in range(len(trees.has_had_value)):
        left += trees.has_had_value[column]
    wanted = max(2, int(share * left + 0.5))
    for column in range(len(trees.has_had_value)):
        if trees.has_had_value[column]:
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            is_used = float(state >> np.uint64(40)) * 2.0**-24 * left < wanted
            pool.marks[leaf, leaves.MARKS + column], wanted, left = not is_used, wanted - is_used, left - 1


@inlined
def _vote(pool: Leaves, leaf: Index, scores: Floats, is_wanted: bool) -> tuple[int, int]:
    """The classes that the prior and Naive Bayes choose. If it `is_wanted`, `scores` becomes the better one's vote."""
    commonest = likeliest = 0
    for label in range(1, len(scores)):
        if pool.classes[leaf, leaves.PRIOR, label] > pool.classes[leaf, leaves.PRIOR, commonest]:
            commonest = label
        if scores[label] > scores[likeliest]:
            likeliest = label
    likeliest, top = likeliest if pool.marks[leaf, leaves.WEIGHT] else commonest, scores[likeliest]
    is_bayes = pool.marks[leaf, leaves.BAYES_LEAD] >= 0 and pool.marks[leaf, leaves.WEIGHT] > 0
    for label in range(len(scores) if is_wanted else 0):
        if is_bayes:
            scores[label] = 1.0 if label == likeliest else np.exp(0.5 * (scores[label] - top))
        else:
            scores[label] = pool.classes[leaf, leaves.PRIOR, label]
    return commonest, likeliest


@inlined
def _watch_tree(trees: Trees, tree: int, rules: Rules, is_wrong: bool) -> tuple[bool, bool]:
    """Whether a tree of a forest is to get a new rival, and whether to give way to the one that it has."""
    trees.records[tree, RIGHT] += not is_wrong
    trees.records[tree, TRIED] += 1
    is_warned = has_drifted = False
    for window in range(2):
        if errors.add(trees.windows, 2 * tree + window, is_wrong, rules.drift_doubt if window else rules.warning_doubt):
            is_warned, has_drifted = is_warned or not window, window == 1
            errors.clear(trees.windows, 2 * tree + window)
    if has_drifted:
        trees.records[tree, RIGHT] = trees.records[tree, TRIED] = 0
    return is_warned, has_drifted


@inlined
def _judge_rival(shape: Nodes, rival: int, is_wrong: bool, is_rival_wrong: bool) -> int:
    """1 if it has won, -1 if it has lost, and otherwise 0."""
    figures = shape.figures
    wins = figures[rival, nodes.WINS] = _FADE * figures[rival, nodes.WINS] + (is_wrong and not is_rival_wrong)
    losses = figures[rival, nodes.LOSSES] = _FADE * figures[rival, nodes.LOSSES] + (is_rival_wrong and not is_wrong)
    figures[rival, nodes.AGE] += 1
    if (wins - losses) ** 2 <= _MARGIN**2 * (wins + losses):
        return 0
    return 1 if wins > losses else -(figures[rival, nodes.AGE] > _TRIAL)


@kernel
def test_then_train(
    shape: Nodes,
    pool: Leaves,
    trees: Trees,
    rules: Rules,
    examples: tuple[Floats2, Codes2, Codes],
    weights: Floats2,
    draws: Floats2,
    reserve: int,
    out: Floats2,
) -> int:
    """Returns how many rows it has done, which is not all if under `reserve` nodes or leaves are in stock.

    In a forest, each labelled row has a line of `weights` and `draws`, with one for each tree, and votes are
    left to be added to those of its other trees.
    """
    numbers, ranks, labels = examples
    links, is_forest, learnt = shape.links, len(trees.windows) > 0, 0
    factors, scores = np.empty(out.shape[1]), np.empty(out.shape[1])
    path, tops, wrong = (
        np.empty(MAX_DEPTH + 1, np.int64),
        np.empty(MAX_DEPTH + 2, np.int64),
        np.empty(MAX_DEPTH + 2, np.bool_),
    )
    for row in range(len(labels)):
        label, depth = labels[row], 0
        spare = min(
            nodes.in_stock(shape, nodes.NODES, len(links)), nodes.in_stock(shape, nodes.LEAVES, len(pool.marks))
        )
        if label >= 0 and spare < reserve:
            return row
        for column in range(len(trees.has_had_value) if is_forest and label >= 0 else 0):
            place = column - numbers.shape[1]
            trees.has_had_value[column] |= not np.isnan(numbers[row, column]) if place < 0 else ranks[row, place] >= 0
        for tree in range(len(trees.records)):
            weight = 0.0 if label < 0 else weights[learnt, tree] if is_forest else 1.0
            tops[0], visits, visit = tree, 1, 0
            while visit < visits:  # the tree itself, and then the rivals that it passes
                node, steps, graft, graft_value = tops[visit], 0, nodes.NONE, nodes.NONE
                while True:
                    if graft == nodes.NONE and not visit:
                        path[steps], depth = node, steps + 1
                        if label >= 0 and links[Index(node), nodes.RIVAL] != nodes.NONE:
                            tops[visits], visits = links[node, nodes.RIVAL], visits + 1
                    if links[Index(node), nodes.COLUMN] == nodes.NONE:
                        break
                    child, value = nodes.child_for(shape, Index(node), numbers, ranks, Index(row))
                    if value != nodes.NONE and graft == nodes.NONE:
                        graft, graft_value = node, value
                    if graft == nodes.NONE:
                        shape.figures[Index(child), nodes.WEIGHT] += weight
                    node, steps = child, steps + 1

                leaf = Index(links[Index(node), nodes.LEAF])
                leaves.bayes(pool, leaf, numbers, ranks, Index(row), factors, scores)
                commonest, likeliest = _vote(pool, leaf, scores, not visit)
                wrong[visit] = label != (likeliest if pool.marks[leaf, leaves.BAYES_LEAD] >= 0 else commonest)
                total = 0.0
                for each in range(0 if visit else len(scores)):
                    total += scores[each]
                say = (trees.records[tree, RIGHT] + 1) / (trees.records[tree, TRIED] + 2)
                for each in range(len(scores) if total > 0 else 0):
                    out[row, each] += scores[each] * (say / total)

                may_grow = shape.sizes[tree] < rules.max_leaves * (2 if visit else 1)
                if weight and graft != nodes.NONE and may_grow:
                    node = nodes.sprout(shape, pool, tree, graft, graft_value)
                    leaf, shape.figures[node, nodes.WEIGHT] = Index(links[node, nodes.LEAF]), weight
                elif weight:
                    pool.marks[leaf, leaves.BAYES_LEAD] += weight * (int(likeliest == label) - int(commonest == label))
                if weight:
                    if is_forest and not pool.marks[leaf, leaves.WEIGHT]:
                        _choose_columns(pool, leaf, trees, rules.column_share, draws[learnt, tree] / (1 + visit))
                    leaves.learn(pool, leaf, numbers, ranks, Index(row), Index(label), weight)
                    if pool.marks[leaf, leaves.WEIGHT] - pool.marks[leaf, leaves.TRIED_AT] >= rules.grace and may_grow:
                        pool.marks[leaf, leaves.TRIED_AT] = pool.marks[leaf, leaves.WEIGHT]
                        column, cut = leaves.best_split(pool, leaf, rules.doubt, rules.tie, 1 + is_forest * RESAMPLING)
                        if column >= 0 and steps < MAX_DEPTH:
                            nodes.split(shape, pool, tree, node, column, cut)
                visit += 1

            visit = 0
            for step in range(0 if label < 0 else 1 if is_forest else min(depth, MAX_DEPTH) * (len(shape.windows) > 0)):
                node, verdict, needs_rival = path[step], 0, False
                has_rival = links[node, nodes.RIVAL] != nodes.NONE
                if is_forest:
                    is_warned, has_drifted = _watch_tree(trees, tree, rules, wrong[0])
                    verdict = 1 if has_drifted else -1 if is_warned and has_rival else 0
                    needs_rival = is_warned and not has_drifted
                elif has_rival:
                    visit += 1
                    verdict = _judge_rival(shape, links[node, nodes.RIVAL], wrong[0], wrong[visit])
                else:
                    needs_rival = errors.add(shape.windows, node, wrong[0], _BRANCH_DOUBT) > 0
                    needs_rival &= shape.sizes[tree] < 2 * rules.max_leaves or node == tree
                if verdict and has_rival:
                    nodes.settle(shape, tree, node, verdict > 0)
                if needs_rival or (verdict and not has_rival):
                    links[node, nodes.RIVAL] = nodes.sprout(shape, pool, tree, nodes.NONE, nodes.NONE)
                    if verdict > 0:
                        nodes.settle(shape, tree, node, verdict > 0)
                if verdict > 0:
                    trees.records[tree, REPLACED] += 1
                    break
        learnt += label >= 0
        total = 0.0
        for each in range(out.shape[1]):
            total += out[row, each]
        for each in range(out.shape[1] if total > 0 and not is_forest else 0):
            out[row, each] /= total
    return len(labels)
