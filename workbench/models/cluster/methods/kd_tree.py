"""A k-d tree, for questions about neighbours. They take time in n log n for few columns, and up to n² for many."""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Floats2, Ints, inlined, kernel

_LEAF_POINTS = 16
_DEEPEST = 64


class KdTree(NamedTuple):
    """Node n has the children 2n + 1 and 2n + 2, and the `points` from `firsts[n]` to `stops[n]`.

    Those lie between `lows[n]` and `highs[n]`. `rows` says where each point was in the array that was given.
    """

    points: Floats2
    rows: Ints
    firsts: Ints
    stops: Ints
    lows: Floats2
    highs: Floats2


def tree_of(points: Floats2) -> KdTree:
    nodes, width = 2 ** (len(points) // _LEAF_POINTS).bit_length() - 1 or 1, points.shape[1]
    firsts, stops = np.zeros(nodes, np.int64), np.full(nodes, len(points))
    bounds = np.full((nodes, width), np.inf), np.full((nodes, width), -np.inf)
    tree = KdTree(points.copy(), np.arange(len(points)), firsts, stops, *bounds)
    _build(tree)
    return tree


@inlined
def _swap(tree: KdTree, one: int, other: int) -> None:
    tree.rows[one], tree.rows[other] = tree.rows[other], tree.rows[one]
    for column in range(tree.points.shape[1]):
        tree.points[one, column], tree.points[other, column] = tree.points[other, column], tree.points[one, column]


@inlined
def _part(tree: KdTree, first: int, last: int, middle: int, column: int) -> None:
    """Hoare's selection: nothing before `middle` is greater in this column than anything from there on."""
    while first < last:
        pivot, left, right = tree.points[middle, column], first, last
        while left <= right:
            while tree.points[left, column] < pivot:
                left += 1
            while tree.points[right, column] > pivot:
                right -= 1
            if left <= right:
                _swap(tree, left, right)
                left, right = left + 1, right - 1
        first, last = (left if right < middle else first), (right if middle < left else last)


@kernel
def _build(tree: KdTree) -> None:
    for node in range(len(tree.firsts)):
        first, stop, widest = tree.firsts[node], tree.stops[node], 0
        for column in range(tree.points.shape[1]):
            for point in range(first, stop):
                tree.lows[node, column] = min(tree.lows[node, column], tree.points[point, column])
                tree.highs[node, column] = max(tree.highs[node, column], tree.points[point, column])
            if tree.highs[node, column] - tree.lows[node, column] > tree.highs[node, widest] - tree.lows[node, widest]:
                widest = column
        if 2 * node + 1 < len(tree.firsts):
            middle = (first + stop) // 2
            _part(tree, first, stop - 1, middle, widest)
            tree.firsts[2 * node + 1], tree.stops[2 * node + 1] = first, middle
            tree.firsts[2 * node + 2], tree.stops[2 * node + 2] = middle, stop


@inlined
def _gap_to_node(tree: KdTree, node: int, places: Floats2, place: int) -> float:
    total = 0.0
    for column in range(places.shape[1]):
        value = places[place, column]
        total += max(tree.lows[node, column] - value, value - tree.highs[node, column], 0.0) ** 2
    return total


@inlined
def _gap_to_point(tree: KdTree, point: int, places: Floats2, place: int) -> float:
    total = 0.0
    for column in range(places.shape[1]):
        total += (places[place, column] - tree.points[point, column]) ** 2
    return total


@inlined
def _replace_greatest(heap: Floats, gap: float) -> None:
    at = 0
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        child += child + 1 < len(heap) and heap[child + 1] > heap[child]
        if heap[child] <= gap:
            break
        heap[at], at = heap[child], child
    heap[at] = gap


@kernel
def neighbours(tree: KdTree, places: Floats2, rank: int) -> tuple[Floats, Ints]:
    """Each place's squared distance to the point that is `rank`th nearest, or infinity, and for rank 1, its row."""
    gaps, rows = np.empty(len(places)), np.full(len(places), -1)
    heap, stack, bounds = np.empty(rank), np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST)
    for place in range(len(places)):
        for at in range(rank):
            heap[at] = np.inf
        stack[0], bounds[0], top = 0, 0.0, 1
        while top:
            top -= 1
            node = stack[top]
            if bounds[top] >= heap[0]:
                continue
            if 2 * node + 1 >= len(tree.firsts):
                for point in range(tree.firsts[node], tree.stops[node]):
                    gap = _gap_to_point(tree, point, places, place)
                    if gap < heap[0]:
                        _replace_greatest(heap, gap)
                        rows[place] = tree.rows[point]
                continue
            left = _gap_to_node(tree, 2 * node + 1, places, place)
            right = _gap_to_node(tree, 2 * node + 2, places, place)
            stack[top], bounds[top] = 2 * node + 1 + (left <= right), max(left, right)
            stack[top + 1], bounds[top + 1] = 2 * node + 1 + (left > right), min(left, right)
            top += 2
        gaps[place] = heap[0]
    return gaps, rows


@kernel
def components(tree: KdTree, reach: float) -> Ints:
    """Number the groups of points that chains of squared distances up to `reach` join, in order of their first rows.

    Each point is found once, and a node whose points have all been found is never entered again.
    """
    count, groups = len(tree.rows), 0
    owners, points = np.full(count, -1), np.empty(count, np.int64)
    unfound, queue, stack = np.empty_like(tree.firsts), np.empty(count, np.int64), np.empty(_DEEPEST, np.int64)
    for node in range(len(unfound)):
        unfound[node] = tree.stops[node] - tree.firsts[node]
    for point in range(count):
        points[tree.rows[point]] = point
    for row in range(count):
        if owners[row] >= 0:
            continue
        queue[0], waiting = points[row], 1  # it finds itself, as its own neighbour
        while waiting:
            waiting -= 1
            place, stack[0], top = queue[waiting], 0, 1
            while top:
                top -= 1
                node = stack[top]
                if not unfound[node] or _gap_to_node(tree, node, tree.points, place) > reach:
                    continue
                if 2 * node + 1 < len(unfound):
                    stack[top], stack[top + 1], top = 2 * node + 1, 2 * node + 2, top + 2
                    continue
                found = 0
                for point in range(tree.firsts[node], tree.stops[node]):
                    if owners[tree.rows[point]] < 0 and _gap_to_point(tree, point, tree.points, place) <= reach:
                        owners[tree.rows[point]], queue[waiting] = groups, point
                        waiting, found = waiting + 1, found + 1
                while found and node >= 0:
                    unfound[node] -= found
                    node = (node - 1) // 2
        groups += 1
    return owners
