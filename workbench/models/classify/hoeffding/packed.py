"""Hoeffding trees as checkpoints and model files have them: without spare nodes, and with the roots first."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes, Codes2, Floats2, Floats3, Floats4, Index, Ints, kernel, load_kernels
from workbench.core.base.state import Field, insist, record
from workbench.models.classify.examples import MAX_CLASSES, Encoder, Examples
from workbench.models.classify.hoeffding import growth
from workbench.models.classify.hoeffding.growth import RECORDS, RankedRows, Trees
from workbench.models.classify.hoeffding.histograms import Histograms
from workbench.models.classify.hoeffding.leanings import OWN_RANKS
from workbench.models.classify.hoeffding.leaves import COUNT, MARKS, MEAN, MOMENTS, NO_TALLY, SEEN, Leaves
from workbench.models.classify.hoeffding.nodes import (
    CHILD,
    COLUMN,
    FIGURES,
    KINDS,
    LEAF,
    LINKS,
    NONE,
    RIVAL,
    SIBLING,
    TreeNodes,
    breadth_first,
)
from workbench.models.classify.learner import Predict
from workbench.models.classify.ranks import Ranks

_TO_NODES = [CHILD, SIBLING, RIVAL]
_OF_LEAVES, _OF_TALLIES = ("marks", "classes", "distinct", "anchors"), ("moments", "counts", "in_bin")

Arrays = Sequence[NDArray[Any]]


def by_leaf(leaves: Leaves) -> Arrays:
    return [leaves.marks, leaves.classes, leaves.distinct, leaves.histograms.anchors]


def by_tally(leaves: Leaves) -> Arrays:
    return [leaves.moments, leaves.counts, leaves.histograms.counts]


def leaves_of(of_leaves: Arrays, tallies: Codes2, of_tallies: Arrays, offsets: Ints) -> Leaves:
    (marks, classes, distinct, anchors), (moments, counts, in_bin) = of_leaves, of_tallies
    return Leaves(marks, classes, tallies, distinct, moments, counts, offsets, Histograms(anchors, in_bin))


def _upgraded(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """Version 1 had no histograms. In version 2 a leaf had room for every class, and kept `distinct` with the first."""
    leaves, _, labels = np.shape(fields["classes"])
    if version == 1:
        return fields | {"anchors": np.zeros((leaves, 0, 1, 2)), "in_bin": np.zeros((leaves, 0, 1, labels))}
    leaf, label = np.nonzero(fields["classes"][:, SEEN])
    numbers = fields["moments"].shape[1] - (len(fields["offsets"]) - 1)
    moments, distinct = fields["moments"][leaf, :, label], fields["moments"][:, numbers:, 0, MEAN].copy()
    moments[:, numbers:, MEAN] = 0
    counts, in_bin = (np.ascontiguousarray(fields[name][leaf, ..., label]) for name in ("counts", "in_bin"))
    return fields | {"distinct": distinct, "moments": moments, "counts": counts, "in_bin": in_bin}


@record("hoeffding", version=3, upgrade=_upgraded)
class PackedTrees(NamedTuple):
    """The arrays of `Trees`, with the tallies in order of leaf and class. As a trained model, all its trees vote."""

    marks: Annotated[Floats2, Field("marks", shape=("leaves", None))]
    classes: Annotated[Floats3, Field("classes", shape=("leaves", 2, "labels"), least=0)]
    distinct: Annotated[Floats2, Field("distinct", shape=("leaves", "category columns"), least=0)]
    anchors: Annotated[Floats4, Field("anchors", shape=("leaves", "binnable", "lines", 2))]
    moments: Annotated[Floats3, Field("moments", shape=("tallies", "columns", MOMENTS))]
    counts: Annotated[Floats2, Field("counts", shape=("tallies", None), least=0)]
    in_bin: Annotated[Floats3, Field("in_bin", shape=("tallies", "binnable", "lines"), least=0)]
    links: Annotated[Codes2, Field("links", shape=("nodes", LINKS), least=NONE)]
    figures: Annotated[Floats2, Field("figures", shape=("nodes", FIGURES))]
    records: Annotated[Floats2, Field("records", shape=(None, RECORDS), least=0, most=2**53)]
    offsets: Annotated[Ints, Field("offsets", shape=(None,))]
    ranks: Annotated[Codes | None, Field("ranks", shape=(None,), least=NONE)] = None
    """The table of `Ranks`, in a model file. A checkpoint has the whole of that elsewhere."""

    def unpacked(self, encoder: Encoder) -> Trees:
        """Raises Misfit."""
        self._check_leaves(encoder)
        self._check_links()
        links, roots = self.links, np.arange(len(self.records), dtype=np.int32)
        order, slots = breadth_first(links, roots, True)
        insist(len(order) == len(links), "links")
        sizes = np.bincount(slots[links[order, LEAF] != NONE])
        is_seen, tallies = self.classes[:, SEEN] > 0, np.full(self.classes.shape[::2], NO_TALLY, np.int32)
        tallies[is_seen] = 1 + np.arange(len(self.moments))
        of_tallies = [np.insert(getattr(self, name), NO_TALLY, 0, axis=0) for name in _OF_TALLIES]
        leaves = leaves_of([getattr(self, name) for name in _OF_LEAVES], tallies, of_tallies, self.offsets)
        stock = np.array([[len(it), 0] for it in (links, leaves.marks, leaves.moments)], np.int32)
        spare = np.zeros((stock.max(), KINDS), np.int32)
        return Trees(TreeNodes(links, self.figures, stock, spare, roots, sizes), leaves, self.records)

    def predictor(self, encoder: Encoder) -> Predict:
        load_kernels(__name__)
        trees, ranks, classes = self.unpacked(encoder), Ranks(encoder, OWN_RANKS), len(encoder.classes)
        insist(self.classes.shape[2] >= classes, "classes")
        assert self.ranks is not None
        ranks.adopt(self.ranks, np.diff(self.offsets))

        def predict(examples: Examples) -> Floats2:
            votes = np.zeros((len(examples), self.classes.shape[2]))
            _vote_all(trees, RankedRows(examples.numbers, ranks.of(examples.categories), examples.labels), votes)
            growth.normalize(votes)
            return votes[:, :classes]

        return predict

    def _check_leaves(self, encoder: Encoder) -> None:
        columns, widths = len(encoder.columns), np.diff(self.offsets)
        insist(len(widths) == len(encoder.category_columns) and self.offsets[0] == 0, "offsets")
        insist((widths >= 0) & (widths <= OWN_RANKS + MAX_CLASSES), "offsets")
        insist(self.marks.shape[1] == MARKS + columns, "marks")
        insist(1 <= self.classes.shape[2] <= max(1, len(encoder.classes)), "classes")
        insist(self.moments[..., COUNT] >= 0, "moments")
        insist(len(self.moments) == (self.classes[:, SEEN] > 0).sum(), "moments")
        _, binnable, lines, _ = self.anchors.shape
        insist(not binnable or (binnable == len(encoder.number_columns) and lines > 2), "anchors")
        insist(self.counts.shape[1] == self.offsets[-1], "counts")

    def _check_links(self) -> None:
        """Each node but a root has one link to it, so no walk from a root can go round in a circle."""
        links, roots = self.links, len(self.records)
        targets, is_leaf = links[:, _TO_NODES], links[:, COLUMN] == NONE
        insist(0 < roots <= len(links), "records")
        insist(np.array_equal(np.sort(targets[targets != NONE]), np.arange(roots, len(links))), "links")
        insist(np.array_equal(np.sort(links[is_leaf, LEAF]), np.arange(len(self.marks))), "links")
        insist((is_leaf == (links[:, CHILD] == NONE)) & (is_leaf == (links[:, LEAF] != NONE)), "links")
        insist(links[:, COLUMN] < self.moments.shape[1], "links")


def packed(trees: Trees, order: Ints) -> PackedTrees:
    """With the nodes in `order`, and no links to any others."""
    links, places = trees.nodes.links[order], np.full(len(trees.nodes.links) + 1, NONE, np.int32)
    places[order] = np.arange(len(order))
    links[:, _TO_NODES] = places[links[:, _TO_NODES]]
    used = links[is_leaf := links[:, LEAF] != NONE, LEAF]
    links[is_leaf, LEAF] = np.arange(len(used))
    leaves, tallies = trees.leaves, trees.leaves.tallies[used]
    arrays = [it[used] for it in by_leaf(leaves)] + [it[tallies[tallies != NO_TALLY]] for it in by_tally(leaves)]
    return PackedTrees._make([*arrays, links, trees.nodes.figures[order], trees.records, leaves.offsets, None])


def joined(trees: Sequence[PackedTrees]) -> PackedTrees:
    """Single trees that have met the same classes and categories, in shared arrays."""
    nodes, leaves, all_links = len(trees), 0, []
    for number, tree in enumerate(trees):
        links = tree.links.copy()
        places = np.array([number, *range(nodes, nodes + len(links) - 1), NONE], np.int32)
        links[:, _TO_NODES] = places[links[:, _TO_NODES]]
        links[links[:, LEAF] != NONE, LEAF] += leaves
        nodes, leaves = nodes + len(links) - 1, leaves + len(tree.marks)
        all_links.append(links)

    def roots_first(arrays: list[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate([*(each[:1] for each in arrays), *(each[1:] for each in arrays)])

    names = (*_OF_LEAVES, *_OF_TALLIES, "records")
    stacked = {name: np.concatenate([getattr(tree, name) for tree in trees]) for name in names}
    return trees[0]._replace(links=roots_first(all_links), figures=roots_first([it.figures for it in trees]), **stacked)


@kernel
def _vote_all(trees: Trees, rows: RankedRows, votes: Floats2) -> None:
    work = growth.workspace(votes.shape[1], rows.numbers.shape[1])
    for row in range(len(votes)):
        for slot, root in enumerate(trees.nodes.roots):
            growth.vote(trees, slot, growth.visit(trees, root, rows, Index(row), 0.0, work), work, votes[row])
