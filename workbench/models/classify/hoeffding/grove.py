"""The arrays that Hoeffding trees live in: making room in them, and saving and showing what is there."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats2, Ints, load_kernels
from workbench.core.box.box import total_bytes
from workbench.core.box.views import Tree
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.hoeffding import errors, growth, leaves, nodes
from workbench.models.classify.hoeffding.growth import MAX_DEPTH, Rules, Trees
from workbench.models.classify.hoeffding.leaves import Leaves
from workbench.models.classify.hoeffding.nodes import CHILD, COLUMN, LEAF, NONE, RIVAL, SIBLING, Nodes
from workbench.models.classify.learner import Predict, RowByRow, Saved, insist
from workbench.models.classify.ranks import Ranks
from workbench.models.classify.tree_view import Branch, tree_view

MOST_CATEGORIES = 256
"""Of one column."""
_MOST_BYTES = 2_000_000_000
_NO_DRAWS = np.zeros((0, 1))


def _padded(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    larger = np.zeros((*shape, *array.shape[len(shape) :]), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


class Grove(RowByRow):
    """One tree, which may replace its branches or be a member of a forest. A saved forest has all its trees in one."""

    def __init__(self, encoder: Encoder, rules: Rules, *, replaces: bool = False, is_member: bool = False) -> None:
        super().__init__(encoder)
        load_kernels(growth.__name__)
        self._rules, self._replaces, self._is_member = rules, replaces, is_member
        self._ranks, columns = Ranks(encoder, MOST_CATEGORIES), len(encoder.columns)
        self.trees = Trees(
            np.zeros((1, 3)),
            np.zeros((2 * is_member, errors.ROOM, 2), np.int32),
            np.zeros(columns, np.int32),
        )
        self.shape = Nodes(
            np.full((1, 6), NONE, np.int32),
            np.zeros((1, 5)),
            np.zeros((int(replaces), errors.ROOM, 2), np.int32),
            np.array([[1, 0]] * 2, np.int32),
            np.zeros((1, 2), np.int32),
            np.zeros(1, np.int32),
            np.ones(1, np.int64),
        )
        self.shape.links[:, LEAF] = 0
        shapes = ((leaves.MARKS + columns,), (2, 1), (columns, 1, 5), (0, 1))
        self.pool = Leaves._make([*(np.zeros((1, *it)) for it in shapes), np.append(0, self._ranks.sizes)])

    @property
    def nbytes(self) -> int:
        return total_bytes(*self.shape, *self.pool, *self.trees, self._ranks)

    @property
    def notes(self) -> dict[str, str]:
        is_full = self.shape.sizes.max() >= self._rules.max_leaves
        return self._ranks.notes | ({"full": "A tree has reached max_leaves, and stopped growing."} if is_full else {})

    def test_then_train(self, examples: Examples) -> Floats2:
        return self.vote_then_train(examples, _NO_DRAWS, _NO_DRAWS)

    def vote_then_train(self, examples: Examples, *chances: Floats2) -> Floats2:
        """A member has `chances` for each labelled row: how often to learn it, and a draw to choose columns by."""
        ranks = self._ranks.of(examples.categories)
        self._widen()
        out, done = np.zeros((len(examples), self.pool.classes.shape[2])), 0
        widest = 2 + int(np.diff(self.pool.offsets).max(initial=2))
        reserve = widest * (MAX_DEPTH + 2 if self._replaces else 1 + self._is_member)
        while True:
            rest = (examples.numbers[done:], ranks[done:], examples.labels[done:])
            weights, choices = (each[np.count_nonzero(examples.labels[:done] >= 0) :] for each in chances)
            state = (self.shape, self.pool, self.trees, self._rules)
            if (done := done + growth.test_then_train(*state, rest, weights, choices, reserve, out[done:])) == len(out):
                return out[:, : len(self.encoder.classes)]
            self._restock(reserve)

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self._ranks.forget(kept)

    def children(self, node: int) -> list[int]:
        links, found = self.shape.links, []
        child = int(links[node, CHILD])
        while child != NONE:
            found.append(child)
            child = int(links[child, SIBLING])
        return found

    def view(self, title: str, root: int) -> Tree:
        encoder, (links, figures), names = self.encoder, self.shape[:2], dict[int, dict[int, str]]()

        def branches(node: int) -> list[Branch]:
            place = (column := int(links[node, COLUMN])) - len(encoder.number_columns)
            if place >= 0 and place not in names:
                names[place] = self._ranks.names(place)
            return [
                Branch.above(child, encoder.number_columns[column], figures[node, nodes.CUT], value > 0)
                if place < 0
                else Branch.equal(child, encoder.category_columns[place], names[place].get(value))
                for child in reversed(self.children(node))
                for value in [int(links[child, nodes.VALUE])]
            ]

        def classes(node: int) -> NDArray[np.float64] | None:
            return None if links[node, LEAF] == NONE else self.pool.classes[links[node, LEAF], leaves.PRIOR]

        return tree_view(title, root, branches, classes, encoder.classes.texts)

    def saved(self) -> Saved:
        """Without rivals, and with each node before its children and its next sibling."""
        self._ranks.of(self.encoder.nothing.categories)
        self._widen()
        order = list(range(len(self.trees.records)))
        for node in order:
            order += self.children(node)
        links, places = self.shape.links[order], np.full(len(self.shape.links) + 1, NONE, np.int32)
        places[order] = np.arange(len(order))
        links[:, [CHILD, SIBLING]], links[:, RIVAL] = places[links[:, [CHILD, SIBLING]]], NONE
        used = links[is_leaf := links[:, LEAF] != NONE, LEAF]
        links[is_leaf, LEAF] = np.arange(len(used))
        arrays = {name: array[used] for name, array in self.pool._asdict().items() if name != "offsets"}
        arrays |= {"links": links, "figures": self.shape.figures[order], "records": self.trees.records}
        return Saved("hoeffding", arrays | {"offsets": self.pool.offsets, "ranks": self._ranks.table})

    @classmethod
    def restored(cls, encoder: Encoder, saved: Saved) -> Predict:
        records, links = saved.array("records", np.float64, None, 3), saved.array("links", np.int32, None, 6)
        columns, classes, members = len(encoder.columns), max(1, len(encoder.classes)), len(records)
        offsets = saved.array("offsets", np.int64, len(encoder.category_columns) + 1)
        insist(offsets[0] == 0 and (np.diff(offsets) >= 0).all() and 0 < members <= len(links), "offsets")
        marks = saved.array("marks", np.float64, None, leaves.MARKS + columns)
        grove = cls(encoder, Rules(1.0, 1.0, 1.0, 1))
        shapes = {"classes": (2, classes), "moments": (columns, classes, 5), "counts": (int(offsets[-1]), classes)}
        arrays = {name: saved.array(name, np.float64, len(marks), *shape) for name, shape in shapes.items()}
        is_leaf, chain, own = links[:, COLUMN] == NONE, links[:, [CHILD, SIBLING]], np.arange(len(links))[:, None]
        is_sound = np.where(is_leaf, links[:, LEAF] % max(1, len(marks)) == links[:, LEAF], links[:, CHILD] != NONE)
        is_sound &= ((chain == NONE) | ((own < chain) & (chain < len(links)))).all(axis=1)
        insist(len(marks) > 0 and (is_sound & (links[:, COLUMN] >= NONE) & (links[:, COLUMN] < columns)).all(), "links")
        grove._ranks.restore(saved, np.diff(offsets))
        grove.pool, grove.trees = Leaves(marks, **arrays, offsets=offsets), grove.trees._replace(records=records)
        figures = saved.array("figures", np.float64, len(links), 5)
        grove.shape = grove.shape._replace(links=links, figures=figures, sizes=np.ones(members, np.int64))
        return grove.predict

    def _widen(self) -> None:
        """Make room for classes and categories that have appeared."""
        pool, classes = self.pool, max(1, len(self.encoder.classes))
        widths, wanted = np.diff(pool.offsets), self._ranks.sizes
        if classes == pool.classes.shape[2] and (wanted <= widths).all():
            return
        grown = np.where(wanted > widths, np.minimum(np.maximum(wanted, widths * 3 // 2), MOST_CATEGORIES), widths)
        offsets: Ints = np.append(0, np.cumsum(grown))
        self._check_size(len(pool.marks), int(offsets[-1]), classes)
        counts = np.zeros((len(pool.marks), offsets[-1], classes))
        moved = np.arange(pool.offsets[-1]) + np.repeat((offsets - pool.offsets)[:-1], widths)
        counts[:, moved, : pool.counts.shape[2]] = pool.counts
        wider = (_padded(it, *it.shape[:2], classes) for it in (pool.classes, pool.moments))
        self.pool = Leaves._make([pool.marks, *wider, counts, offsets])

    def _restock(self, reserve: int) -> None:
        shape, pool = self.shape, self.pool
        in_use = (shape.stock[:, nodes.USED] - shape.stock[:, nodes.RETURNED]).tolist()
        for_nodes, for_leaves = (
            size if size - used >= reserve else used + reserve + used // 3 + 8
            for size, used in zip((len(shape.links), len(pool.marks)), in_use, strict=True)
        )
        self._check_size(for_leaves, *pool.counts.shape[1:])
        if for_leaves > len(pool.marks):
            self.pool = Leaves._make([*(_padded(it, for_leaves) for it in pool[:-1]), pool.offsets])
        self.shape = shape._replace(
            **{name: _padded(getattr(shape, name), for_nodes) for name in ("links", "figures", "queue")},
            windows=_padded(shape.windows, for_nodes * self._replaces),
            spare=_padded(shape.spare, max(for_nodes, for_leaves)),
        )

    def _check_size(self, count: int, categories: int, classes: int) -> None:
        check_size(8 * count * classes * (categories + 5 * len(self.encoder.columns)))


def check_size(nbytes: int) -> None:
    if nbytes > _MOST_BYTES:
        raise BoxError(
            "the leaves take over 2 GB; lower max_leaves, or ignore columns with many categories", "max_leaves"
        )
