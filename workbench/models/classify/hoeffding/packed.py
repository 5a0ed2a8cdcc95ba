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
from workbench.models.classify.hoeffding.leaves import COUNT, MARKS, MOMENTS, Leaves
from workbench.models.classify.hoeffding.nodes import (
    CHILD,
    COLUMN,
    FIGURES,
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
_OF_LEAVES = ("marks", "classes", "moments", "counts", "anchors", "in_bin")


def arrays_of(leaves: Leaves) -> list[NDArray[Any]]:
    """Those that have a line for each leaf."""
    return [leaves.marks, leaves.classes, leaves.moments, leaves.counts, *leaves.histograms]


def leaves_of(arrays: Sequence[NDArray[Any]], offsets: Ints) -> Leaves:
    marks, classes, moments, counts, anchors, in_bin = arrays
    return Leaves(marks, classes, moments, counts, offsets, Histograms(anchors, in_bin))


def _without_histograms(fields: dict[str, Any], _: int) -> dict[str, Any]:
    leaves, _, labels = np.shape(fields["classes"])
    return fields | {"anchors": np.zeros((leaves, 0, 1, 2)), "in_bin": np.zeros((leaves, 0, 1, labels))}


@record("hoeffding", version=2, upgrade=_without_histograms)
class PackedTrees(NamedTuple):
    """The arrays of `Trees`. As a trained model, it predicts by the votes of all its trees."""

    marks: Annotated[Floats2, Field("marks", shape=("leaves", None))]
    classes: Annotated[Floats3, Field("classes", shape=("leaves", 2, "labels"), least=0)]
    moments: Annotated[Floats4, Field("moments", shape=("leaves", "columns", "labels", MOMENTS))]
    counts: Annotated[Floats3, Field("counts", shape=("leaves", None, "labels"), least=0)]
    anchors: Annotated[Floats4, Field("anchors", shape=("leaves", "binnable", "lines", 2))]
    in_bin: Annotated[Floats4, Field("in_bin", shape=("leaves", "binnable", "lines", "labels"), least=0)]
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
        stock = np.array([[len(links), 0], [len(self.marks), 0]], np.int32)
        nodes = TreeNodes(links, self.figures, stock, np.zeros((len(links), 2), np.int32), roots, sizes)
        return Trees(nodes, leaves_of([getattr(self, name) for name in _OF_LEAVES], self.offsets), self.records)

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
    leaves, figures = [array[used] for array in arrays_of(trees.leaves)], trees.nodes.figures[order]
    return PackedTrees._make([*leaves, links, figures, trees.records, trees.leaves.offsets, None])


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

    names = (*_OF_LEAVES, "records")
    stacked = {name: np.concatenate([getattr(tree, name) for tree in trees]) for name in names}
    return trees[0]._replace(links=roots_first(all_links), figures=roots_first([it.figures for it in trees]), **stacked)


@kernel
def _vote_all(trees: Trees, rows: RankedRows, votes: Floats2) -> None:
    work = growth.workspace(votes.shape[1])
    for row in range(len(votes)):
        for slot, root in enumerate(trees.nodes.roots):
            growth.vote(trees, slot, growth.visit(trees, root, rows, Index(row), 0.0, work), work, votes[row])
