"""Quinlan's C4.5, release 8, pruned by replacing subtrees.

A table has a line for each column, numbers first and then categories by their codes, with NaN for a missing value.
"""

import functools
from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Codes2, Floats, Floats2, Ints, inlined, kernel, load_kernels
from workbench.core.base.state import Field, insist, record, within
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.learner import Predict

LEAF = -1
COLUMN, FIRST, STOP = range(3)
_TINY, _LIGHTEST = 1e-6, 1e-4
"""A row with missing values is shared among branches, until its share is `_LIGHTEST`."""


@record("c45")
class C45Tree(NamedTuple):
    """A node tests a COLUMN, and its children, FIRST to STOP, come after it. The `value` of each is its cut or code."""

    links: Annotated[Codes2, Field("links", shape=("nodes", 3), least=LEAF)]
    values: Annotated[Floats, Field("values", shape=("nodes",))]
    classes: Annotated[Floats2, Field("classes", shape=("nodes", None), least=0)]

    def check(self, encoder: Encoder) -> None:
        links, inner = self.links, np.flatnonzero(self.links[:, COLUMN] != LEAF)
        column, first, stop = links[inner].astype(np.int64).T
        insist(len(links) > 0 and self.classes.shape[1] <= len(encoder.classes), "classes")
        insist((column < len(encoder.columns)) & (inner < first) & (first + 2 <= stop), "links")
        insist(np.sort(stop) <= np.append(np.sort(first)[1:], len(links)), "links")
        for children in self.category_branches(encoder):
            insist(within(np.nan_to_num(self.values[children]), 0, max(1, len(encoder.categories))), "values")

    def category_branches(self, encoder: Encoder) -> list[slice]:
        """The children of each node that tests a category."""
        nodes = self.links[self.links[:, COLUMN] >= len(encoder.number_columns)]
        return [slice(first, stop) for _, first, stop in nodes.tolist()]

    def answer(self, encoder: Encoder, examples: Examples) -> Floats2:
        predict(self, examples.numbers, examples.categories, out := encoder.no_answers(len(examples)))
        return out

    def predictor(self, encoder: Encoder) -> Predict:
        self.check(encoder)
        load_kernels(__name__)
        return functools.partial(self.answer, encoder)


@inlined
def _xlogx(x: float) -> float:
    return x * np.log2(x) if x > _TINY else 0.0


@inlined
def _best_cut(
    x: Floats, order: Codes, labels: Codes, weights: Floats, counts: Floats2, known: float, least: float
) -> tuple[float, float, int]:
    """The least entropy left, times the weight, with the cost of naming the cut; the weight below it; and its place.

    `order` has the rows with a value, and `counts[0]` their classes.
    """
    lowest, lowest_left, place, cuts, left, terms = np.inf, 0.0, -1, 0, 0.0, 0.0
    for label in range(counts.shape[1]):
        counts[1, label], counts[2, label] = 0.0, _xlogx(counts[0, label])
        terms += counts[2, label]
    for at in range(len(order) - 1):
        row = order[at]
        label = labels[row]
        left += weights[row]
        counts[1, label] += weights[row]
        is_cut = x[order[at + 1]] > x[row] and min(left, known - left) >= least - _TINY
        cuts += is_cut
        # Within a run of one class the entropy is concave, so only its ends, and the first and last cut, can be best.
        is_alone = is_cut and at + 2 < len(order) and x[order[at - 1]] < x[row] and x[order[at + 2]] > x[order[at + 1]]
        if labels[order[at + 1]] == label and (not is_cut or (is_alone and cuts > 1 and known - left >= least + 1)):
            continue
        term = _xlogx(counts[1, label]) + _xlogx(counts[0, label] - counts[1, label])
        terms, counts[2, label] = terms + term - counts[2, label], term
        if is_cut:
            entropy = _xlogx(left) + _xlogx(known - left) - terms
            if entropy < lowest - _TINY:
                lowest, lowest_left, place = entropy, left, at
    return lowest + np.log2(max(cuts, 1)), lowest_left, place


@inlined
def _by_category(
    x: Floats, order: Codes, labels: Codes, weights: Floats, counts: Floats2, least: float
) -> tuple[float, float]:
    """The entropy left, times the weight, and the sum of x log x over the branches' weights."""
    entropy, sizes, large, first = 0.0, 0.0, 0, 0
    for label in range(counts.shape[1]):
        counts[1, label] = 0.0
    for at in range(len(order)):
        counts[1, labels[order[at]]] += weights[order[at]]
        if at + 1 == len(order) or x[order[at + 1]] != x[order[at]]:
            size = 0.0
            for each in range(first, at + 1):
                label = labels[order[each]]
                size, entropy, counts[1, label] = size + counts[1, label], entropy - _xlogx(counts[1, label]), 0.0
            sizes, large, first = sizes + _xlogx(size), large + (size >= least - _TINY), at + 1
    return entropy + sizes if large > 1 else np.inf, sizes


@kernel
def choose(
    table: Floats2, numbers: int, orders: Codes2, labels: Codes, weights: Floats, classes: Floats, least: float
) -> tuple[int, int]:
    """Of the splits with at least the average gain, that with the best gain ratio: its column, and its cut's place.

    `orders` has the node's rows in the order of each column, and `classes` their weights.
    """
    total, present, counts = 0.0, 0, np.empty((3, len(classes)))
    for label in range(len(classes)):
        total, present = total + classes[label], present + (classes[label] > 0)
    if present < 2 or total < 2 * least:
        return LEAF, 0
    gains, ratios, places = np.zeros(len(table)), np.zeros(len(table)), np.zeros(len(table), np.int64)
    summed, offered = 0.0, 0
    for column in range(len(table)):
        x, stop, known, terms = table[column], 0, 0.0, 0.0
        for label in range(len(classes)):
            counts[0, label] = 0.0
        while stop < orders.shape[1] and not np.isnan(x[orders[column, stop]]):
            counts[0, labels[orders[column, stop]]] += weights[orders[column, stop]]
            stop += 1
        for label in range(len(classes)):
            known, terms = known + counts[0, label], terms + _xlogx(counts[0, label])
        if column < numbers:
            side = max(least, min(25.0, 0.1 * known / len(classes)))
            entropy, left, places[column] = _best_cut(x, orders[column, :stop], labels, weights, counts, known, side)
            sizes = _xlogx(left) + _xlogx(known - left)
        else:
            entropy, sizes = _by_category(x, orders[column, :stop], labels, weights, counts, least)
        gain = (_xlogx(known) - terms - entropy) / total
        if gain > (_TINY if column < numbers else -1):
            gains[column], ratios[column] = gain, gain * total / (_xlogx(total) - sizes - _xlogx(total - known))
            summed, offered = summed + gain, offered + 1
    chosen, best = LEAF, 0.0
    for column in range(len(table)):
        if offered and gains[column] >= summed / offered - 1e-3 and ratios[column] > best + _TINY:
            chosen, best = column, ratios[column]
    return chosen, places[max(chosen, 0)]


@kernel
def branch(
    x: Floats, low: float, high: float, orders: Codes2, own: Floats, weights: Floats, marks: Ints
) -> tuple[Codes2, Floats]:
    """The rows with x from `low` to `high`, and a share of those without it. `own` has the weights of `orders[0]`."""
    inside = known = 0.0
    for at in range(len(own)):
        known += own[at] * (not np.isnan(x[orders[0, at]]))
        inside += own[at] * (low <= x[orders[0, at]] <= high)
    size = 0
    for at in range(len(own)):
        row = orders[0, at]
        weights[row] = own[at] * (inside / known if np.isnan(x[row]) else 1.0 * (low <= x[row] <= high))
        marks[row] = weights[row] > _LIGHTEST
        size += marks[row]
    kept, kept_weights = np.empty((len(orders), size), np.int32), np.empty(size)
    for column in range(len(orders)):
        filled = 0
        for row in orders[column]:
            if marks[row]:
                kept[column, filled] = row
                filled += 1
    for at in range(size):
        kept_weights[at] = weights[kept[0, at]]
    return kept, kept_weights


def grow(table: Floats2, numbers: int, labels: Codes, least: float) -> C45Tree:
    kinds, orders = int(labels.max(initial=0)) + 1, np.argsort(table, axis=1, kind="stable").astype(np.int32)
    ascending, weights, marks = np.sort(table[:numbers]), np.ones(len(labels)), np.zeros(len(labels), np.int64)
    links, values, classes = [[LEAF, 0, 0]], [0.0], {}
    stack = [(0, np.zeros(len(labels)), 0.0, 0.0, orders, np.ones(len(labels)))]
    while stack:
        node, x, low, high, orders, own = stack.pop()
        orders, own = branch(x, low, high, orders, own, weights, marks)
        classes[node] = np.bincount(labels[orders[0]], own, kinds).astype(np.float64)
        column, place = choose(table, numbers, orders, labels, weights, classes[node], least)
        if column == LEAF:
            continue
        x = table[column]
        if column < numbers:  # the cut is the highest value of any row that is not above the middle of the gap
            below, above = x[orders[column, place : place + 2]].tolist()
            cut = float(ascending[column, np.searchsorted(ascending[column], below / 2 + above / 2, "right") - 1])
            cut = below if cut >= above else cut
            ranges = [(cut, -np.inf, cut), (cut, above, np.inf)]
        else:
            ranges = [(code, code, code) for code in np.unique(x[orders[0]]).tolist() if code == code]
        links[node] = [column, len(links), len(links) + len(ranges)]
        for value, low, high in ranges:
            stack.append((len(links), x, low, high, orders, own))
            links.append([LEAF, 0, 0])
            values.append(value)
    return C45Tree(np.array(links, np.int32), np.array(values), np.array([classes[node] for node in range(len(links))]))


@inlined
def _at_most(rows: float, wrong: float, confidence: float, z: float) -> float:
    """The upper confidence limit on the mistakes of a leaf."""
    if wrong + 0.5 >= rows and wrong >= 1:
        return rows
    rate, flawless = (max(wrong, 1.0) + 0.5) / rows, rows * (1 - confidence ** (1 / rows))
    spread = z * np.sqrt(max(rate * (1 - rate), 0.0) / rows + z * z / (4 * rows * rows))
    upper = rows * min(1.0, (rate + z * z / (2 * rows) + spread) / (1 + z * z / rows))
    return upper if wrong >= 1 else flawless + wrong * (upper - flawless)


@kernel
def prune(tree: C45Tree, confidence: float, z: float) -> None:
    """Make a leaf of each node whose subtree is no better: on these rows, or, unless z is 0, pessimistically."""
    mistakes, feared = np.zeros(len(tree.links)), np.zeros(len(tree.links))
    for node in range(len(tree.links) - 1, -1, -1):
        rows = most = below = feared_below = 0.0
        for weight in tree.classes[node]:
            rows, most = rows + weight, max(most, weight)
        for child in range(tree.links[node, FIRST], tree.links[node, STOP]):
            below, feared_below = below + mistakes[child], feared_below + feared[child]
        mistakes[node], feared[node] = rows - most, _at_most(max(rows, _TINY), rows - most, confidence, z)
        if tree.links[node, COLUMN] != LEAF:
            if below >= mistakes[node] - 1e-3 or (z > 0 and feared[node] <= feared_below + 0.1):
                tree.links[node, COLUMN] = LEAF
            else:
                mistakes[node], feared[node] = below, feared_below


@kernel
def predict(tree: C45Tree, numbers: Floats2, categories: Codes2, out: Floats2) -> None:
    """A row that lacks a value, or has a category that is new to the node, goes down every branch in part."""
    links, totals = tree.links, np.zeros(len(tree.links))
    for node in range(len(links)):
        for weight in tree.classes[node]:
            totals[node] += weight
    if not totals[0] > 0:
        return
    stack, shares = np.empty(len(links), np.int64), np.empty(len(links))
    for row in range(len(out)):
        stack[0], shares[0], waiting = 0, 1.0, 1
        while waiting:
            waiting -= 1
            node, share = stack[waiting], shares[waiting]
            column, first, stop = links[node, COLUMN], links[node, FIRST], links[node, STOP]
            if column == LEAF:
                for label in range(tree.classes.shape[1]):
                    out[row, label] = min(1.0, out[row, label] + share * tree.classes[node, label] / totals[node])
                continue
            found, summed = -1, 0.0
            if column >= numbers.shape[1]:
                for child in range(first, stop):
                    found = child if tree.values[child] == categories[row, column - numbers.shape[1]] else found
            elif not np.isnan(numbers[row, column]):
                found = first + (numbers[row, column] > tree.values[first])
            first, stop = (first, stop) if found < 0 else (found, found + 1)
            for child in range(first, stop):
                summed += totals[child]
            for child in range(first, stop):
                stack[waiting], shares[waiting] = child, share * (totals[child] / summed)
                waiting += 1
