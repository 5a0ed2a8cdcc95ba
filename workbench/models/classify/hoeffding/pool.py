"""The arrays that Hoeffding trees live in, which grow as nodes, classes and categories are needed."""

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
    KINDS,
    LEAF,
    LEAVES,
    LINKS,
    NONE,
    RETURNED,
    TALLIES,
    USED,
    TreeNodes,
    breadth_first,
)
from workbench.models.classify.hoeffding.packed import Arrays, PackedTrees, by_leaf, by_tally, leaves_of, packed
from workbench.models.classify.ranks import Ranks

SLOT = 0
"""A pool has a tree for each slot. Without keys, there is just this one."""
_MOST_BYTES = 2_000_000_000
_GROWTH_BYTES = 500_000_000
"""Trees stop growing once their leaves would take so much for numbers, if each met every class."""
_LEAST_DENSITY = 0.1

Grow = Callable[[RankedRows, int, int, Floats2], int]
"""`grow(rows, first, reserve, votes)` votes on and learns the rows from `first`. It returns the row where it stopped,
which is early if fewer than `reserve` nodes, leaves or tallies are in stock."""


def padded(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    if array.shape[: len(shape)] == shape:
        return array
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
        stock, spare = np.array([[1, 0]] * KINDS, np.int32), np.zeros((1, KINDS), np.int32)
        nodes = TreeNodes(links, np.zeros((1, FIGURES)), stock, spare, np.zeros(1, np.int32), np.ones(1, np.int64))
        bins = (len(encoder.number_columns) if rules.bins else 0, rules.bins + 1)
        shapes = (
            (MARKS + columns,),
            (2, 1),
            (len(encoder.category_columns),),
            (*bins, 2),
            (columns, MOMENTS),
            (0,),
            bins,
        )
        arrays = [np.zeros((1, *shape)) for shape in shapes]
        leaves = leaves_of(arrays[:4], np.zeros((1, 1), np.int32), arrays[4:], np.append(0, self.ranks.sizes))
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
        return total_bytes(*nodes, *leaves[:-1], *leaves.histograms, records, self.ranks) + leanings

    @property
    def density(self) -> float:
        """About the share of the classes that a leaf has seen."""
        in_use = self._in_use()
        return max(_LEAST_DENSITY, min(1.0, in_use[TALLIES] / (in_use[LEAVES] * max(1, self._classes))))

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
        counts, (marks, priors, *others) = leaves.counts, by_leaf(leaves)
        if (grown > widths).any():
            check_size(self.nbytes + 8 * len(counts) * int(offsets[-1]) - counts.nbytes)
            counts = np.zeros((len(counts), offsets[-1]))
            for start, before, width in zip(offsets, leaves.offsets, widths, strict=False):
                counts[:, start : start + width] = leaves.counts[:, before : before + width]
        of_leaves = [marks, padded(priors, len(marks), 2, classes), *others]
        wider = leaves_of(of_leaves, padded(leaves.tallies, len(marks), classes), by_tally(leaves), offsets)
        self.trees = self.trees._replace(leaves=wider._replace(counts=counts))

    def _in_use(self) -> list[int]:
        stock = self.trees.nodes.stock
        return (stock[:, USED] - stock[:, RETURNED]).tolist()

    def _restock(self, reserve: int) -> None:
        nodes, leaves, records = self.trees
        kinds: list[Arrays] = [[nodes.links, nodes.figures], [*by_leaf(leaves), leaves.tallies], by_tally(leaves)]
        sizes = [
            len(arrays[0]) if len(arrays[0]) - used >= reserve else used + reserve + used // 2 + 8
            for arrays, used in zip(kinds, self._in_use(), strict=True)
        ]
        check_size(sum(size * it[:1].nbytes for arrays, size in zip(kinds, sizes, strict=True) for it in arrays))
        (links, figures), (*of_leaves, tallies), of_tallies = (
            [padded(it, size) for it in arrays] for arrays, size in zip(kinds, sizes, strict=True)
        )
        nodes = nodes._replace(links=links, figures=figures, spare=padded(nodes.spare, max(sizes)))
        self.trees = Trees(nodes, leaves_of(of_leaves, tallies, of_tallies, leaves.offsets), records)
