"""The arrays that Hoeffding trees live in, which grow as nodes, classes and categories are needed."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats2, Ints
from workbench.core.base.state import UNSAVED, Field, insist, stateful
from workbench.core.box.box import total_bytes
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.hoeffding.growth import RECORDS, RankedRows, SplitRules, Trees
from workbench.models.classify.hoeffding.leanings import OWN_RANKS, Leanings
from workbench.models.classify.hoeffding.leaves import BAYES_LEAD, MARKS, MOMENTS, PRIOR, SEEN
from workbench.models.classify.hoeffding.nodes import (
    FIGURES,
    LEAF,
    LINKS,
    NONE,
    RETURNED,
    USED,
    TreeNodes,
    breadth_first,
)
from workbench.models.classify.hoeffding.packed import PackedTrees, arrays_of, leaves_of, packed
from workbench.models.classify.ranks import Ranks

SLOT = 0
"""A pool has a tree for each slot. Without keys, there is just this one."""
_MOST_BYTES = 2_000_000_000
_GROWTH_BYTES = 500_000_000
"""Trees stop growing once their leaves take so much for numbers. Rivals, categories and later classes take more."""

Grow = Callable[[RankedRows, int, int, Floats2], int]
"""`grow(rows, first, reserve, votes)` votes on and learns the rows from `first`. It returns the row where it stopped,
which is early if fewer than `reserve` nodes or leaves are in stock."""


def padded(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    larger = np.zeros((*shape, *array.shape[len(shape) :]), array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


def check_size(nbytes: int) -> None:
    if nbytes > _MOST_BYTES:
        raise BoxError(
            "the leaves take over 2 GB; lower max_leaves, or ignore columns with many categories", "max_leaves"
        )


@stateful("tree pool", version=2, upgrade=lambda fields, _: fields | {"leanings": None, "classes": 0})
class TreePool:
    """Kernels cannot enlarge an array, so they stop when stock is low, and go on once the pool has made more."""

    ranks: Annotated[Ranks, Field("ranks")]
    _leanings: Annotated[Leanings | None, Field("leanings")]
    _classes: Annotated[int, Field("classes", most="known classes")]
    """How many the rows so far have had. The encoder may be ahead, by the rest of a batch."""
    trees: Annotated[Trees, UNSAVED]

    def __init__(self, encoder: Encoder, rules: SplitRules, trees: int = 1) -> None:
        """It is one of so many `trees`, which share the limit on memory."""
        self._classes, self._budget = 0, _GROWTH_BYTES // trees
        self.encoder, self._rules, self.ranks = encoder, rules, Ranks(encoder, OWN_RANKS)
        self._leanings = Leanings(encoder) if rules.bins else None
        links, columns = np.full((1, LINKS), NONE, np.int32), len(encoder.columns)
        links[0, LEAF] = 0
        stock, spare = np.array([[1, 0], [1, 0]], np.int32), np.zeros((1, 2), np.int32)
        nodes = TreeNodes(links, np.zeros((1, FIGURES)), stock, spare, np.zeros(1, np.int32), np.ones(1, np.int64))
        bins = (len(encoder.number_columns) if rules.bins else 0, rules.bins + 1)
        shapes = ((MARKS + columns,), (2, 1), (columns, 1, MOMENTS), (0, 1), (*bins, 2), (*bins, 1))
        leaves = leaves_of([np.zeros((1, *shape)) for shape in shapes], np.append(0, self.ranks.sizes))
        self.trees = Trees(nodes, leaves, np.zeros((1, RECORDS)))

    @property
    def rules(self) -> SplitRules:
        rules, numbers = self._rules, len(self.encoder.number_columns)
        if not (rules.bins and numbers):
            return rules
        a_leaf = 8 * numbers * ((rules.bins + 1) * (self._classes + 2) + MOMENTS * self._classes)
        return rules._replace(max_leaves=min(rules.max_leaves, self._budget // a_leaf))

    @property
    def nbytes(self) -> int:
        nodes, leaves, records = self.trees
        leanings = self._leanings.nbytes if self._leanings else 0
        return total_bytes(*nodes, *arrays_of(leaves), leaves.offsets, records, self.ranks) + leanings

    @property
    def notes(self) -> dict[str, str]:
        notes = {} if self._leanings else self.ranks.notes
        if self.trees.nodes.sizes.max() < self.rules.max_leaves:
            return notes
        limit = "max_leaves" if self.rules == self._rules else f"its share of {_GROWTH_BYTES // 10**6} MB"
        return notes | {"full": f"A tree has reached {limit}, and stopped growing."}

    @property
    def _stored(self) -> Annotated[PackedTrees, Field("trees")]:
        return packed(self.trees, self.nodes_in_use())

    @_stored.setter
    def _stored(self, stored: PackedTrees) -> None:
        insist(len(stored.records) == len(self.trees.records), "records")
        self.trees = stored.unpacked(self.encoder)

    def nodes_in_use(self, *, with_rivals: bool = True) -> Ints:
        """In the order in which they are stored."""
        return breadth_first(self.trees.nodes.links, self.trees.nodes.roots, with_rivals)[0]

    def votes(self, examples: Examples, grow: Grow, splits_a_row: int) -> Floats2:
        """Run `grow` over all the examples. One row may cause so many splits, and plant as many rivals."""
        rows = RankedRows(examples.numbers, self.ranks.of(examples.categories), examples.labels)
        if self._leanings:
            self._leanings.pool(rows.ranks, examples, self.ranks.sizes)
        self._widen()
        votes, done = np.zeros((len(examples), self.trees.leaves.classes.shape[2])), 0
        reserve = splits_a_row * (2 + int(np.diff(self.trees.leaves.offsets).max(initial=2)))
        while done < len(votes):
            self._classes = max(self._classes, int(rows.labels[done]) + 1)
            stop = done + (int((rows.labels[done:] >= self._classes).argmax()) or len(votes) - done)
            while (done := grow(rows, done, reserve, votes[:stop])) < stop:
                self._restock(reserve)
        return votes[:, : len(self.encoder.classes)]

    def saved(self) -> PackedTrees:
        """As a trained model, which has no use for rivals."""
        self.ranks.of(self.encoder.nothing.categories)
        self._widen()
        table = self._leanings.filled(self.ranks.table) if self._leanings else self.ranks.table
        return packed(self.trees, self.nodes_in_use(with_rivals=False))._replace(ranks=table)

    def conclude(self) -> None:
        """A leaf that has only inherited its commonest class answers by its prior, as a file may be sorted by class."""
        if self.rules.bins:
            marks, classes = self.trees.leaves[:2]
            is_inherited = classes[np.arange(len(classes)), SEEN, classes[:, PRIOR].argmax(axis=1)] == 0
            marks[is_inherited, BAYES_LEAD] = -1

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self.ranks.forget(kept)
        if self._leanings:
            self._leanings.forget(kept)

    def _widen(self) -> None:
        """Make room for classes and categories that have appeared."""
        leaves, classes = self.trees.leaves, max(1, len(self.encoder.classes))
        widths, wanted = np.diff(leaves.offsets), self.ranks.sizes
        if self._leanings:
            wanted = np.where(wanted == OWN_RANKS, OWN_RANKS + classes, wanted)
        if classes == leaves.classes.shape[2] and (wanted <= widths).all():
            return
        grown = np.where(wanted > widths, np.maximum(wanted, np.minimum(widths * 3 // 2, OWN_RANKS)), widths)
        offsets: Ints = np.append(0, np.cumsum(grown))
        self._check_size(len(leaves.marks), int(offsets[-1]), classes)
        counts = np.zeros((len(leaves.marks), offsets[-1], classes))
        moved = np.arange(leaves.offsets[-1]) + np.repeat((offsets - leaves.offsets)[:-1], widths)
        counts[:, moved, : leaves.counts.shape[2]] = leaves.counts
        wider, (anchors, in_bin) = (padded(it, *it.shape[:2], classes) for it in leaves[1:3]), leaves.histograms
        arrays = [leaves.marks, *wider, counts, anchors, padded(in_bin, *in_bin.shape[:3], classes)]
        self.trees = self.trees._replace(leaves=leaves_of(arrays, offsets))

    def _restock(self, reserve: int) -> None:
        nodes, leaves, records = self.trees
        in_use = (nodes.stock[:, USED] - nodes.stock[:, RETURNED]).tolist()
        for_nodes, for_leaves = (
            size if size - used >= reserve else used + reserve + used // 3 + 8
            for size, used in zip((len(nodes.links), len(leaves.marks)), in_use, strict=True)
        )
        self._check_size(for_leaves, *leaves.counts.shape[1:])
        if for_leaves > len(leaves.marks):
            leaves = leaves_of([padded(it, for_leaves) for it in arrays_of(leaves)], leaves.offsets)
        nodes = nodes._replace(
            links=padded(nodes.links, for_nodes),
            figures=padded(nodes.figures, for_nodes),
            spare=padded(nodes.spare, max(for_nodes, for_leaves)),
        )
        self.trees = Trees(nodes, leaves, records)

    def _check_size(self, leaves: int, categories: int, classes: int) -> None:
        bins = math.prod(self.trees.leaves.histograms.anchors.shape[1:3])
        check_size(8 * leaves * classes * (categories + bins + MOMENTS * len(self.encoder.columns)))
