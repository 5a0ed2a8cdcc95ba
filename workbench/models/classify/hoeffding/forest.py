"""The adaptive random forest of Gomes and others. Its trees are independent, so workers can share them out.

Each tree learns each row a random number of times, and each leaf uses a random share of the columns. Two ADWINs watch a
tree's mistakes. A warning starts a background tree, which is its root's rival, and a drift puts that in its place.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.kernels import Codes2, Floats, Floats2, Index, inlined, kernel, load_kernels
from workbench.core.base.state import AS_OPENED, UNSAVED, Field, after_restore, stateful
from workbench.core.box.box import total_bytes
from workbench.core.rows import draws
from workbench.core.rows.pool import ShardedList
from workbench.models.change import adwin
from workbench.models.change.adwin import Adwins, PackedAdwins
from workbench.models.classify.ensembles import shares
from workbench.models.classify.examples import Encoder, Examples
from workbench.models.classify.hoeffding import growth, nodes
from workbench.models.classify.hoeffding.growth import (
    REPLACED,
    RIGHT,
    TRIED,
    RankedRows,
    SplitRules,
    Trees,
    Visit,
    Workspace,
)
from workbench.models.classify.hoeffding.leaves import MARKS, WEIGHT
from workbench.models.classify.hoeffding.nodes import LEAF, NONE, RIVAL
from workbench.models.classify.hoeffding.packed import PackedTrees, joined
from workbench.models.classify.hoeffding.pool import SLOT, TreePool, check_size
from workbench.models.classify.learner import RowByRow
from workbench.models.classify.poisson import poisson

_RESAMPLING = 6.0
"""How many times a tree learns a row, on average."""
_FOR_WEIGHTS, _FOR_COLUMNS = range(2)
_WARNING, _DRIFT, _WINDOWS = range(3)


class ForestRules(NamedTuple):
    column_share: float
    warning_delta: float
    drift_delta: float


class TreeReport(NamedTuple):
    """What the forest knows of a tree, which may be with another worker."""

    record: Floats
    leaves: int
    has_rival: bool
    density: float
    nbytes: int
    notes: dict[str, str]


class _Chances(NamedTuple):
    """For each row: how many times a tree learns it, and a draw by which any new leaf chooses its columns."""

    weights: Floats
    draws: Floats


class _TreeState(NamedTuple):
    """What a tree of the forest has beyond any other, for its kernel."""

    windows: Adwins
    has_had_value: Codes2
    rules: ForestRules


@stateful("forest tree")
class ForestTree:
    pool: Annotated[TreePool, Field("pool")]
    _has_had_value: Annotated[Codes2, Field("has_had_value", shape=AS_OPENED, most=1)]
    """By slot and column."""
    _windows: Annotated[Adwins, UNSAVED]

    def __init__(self, encoder: Encoder, split_rules: SplitRules, rules: ForestRules, members: int) -> None:
        self.pool, self._rules = TreePool(encoder, split_rules._replace(dispersion=1 + _RESAMPLING), members), rules
        self._has_had_value = np.zeros((1, len(encoder.columns)), np.int32)
        self._windows = adwin.empty(_WINDOWS, of_flags=True)

    @property
    def _stored(self) -> Annotated[PackedAdwins, Field("windows")]:
        return adwin.packed(self._windows)

    @_stored.setter
    def _stored(self, stored: PackedAdwins) -> None:
        self._windows = adwin.unpacked(stored, _WINDOWS, of_flags=True)

    def vote_then_train(self, examples: Examples, chances: _Chances) -> Floats2:
        pool, own = self.pool, _TreeState(self._windows, self._has_had_value, self._rules)
        return pool.votes(examples, lambda *step: _grow(pool.trees, own, SLOT, pool.rules, chances, *step), 2)

    def report(self) -> TreeReport:
        shape, _, records = self.pool.trees
        has_rival = bool(shape.links[shape.roots[SLOT], RIVAL] != NONE)
        nbytes = total_bytes(self.pool, self._has_had_value, *self._windows)
        leaves, pool = int(shape.sizes[SLOT]), self.pool
        return TreeReport(records[SLOT].copy(), leaves, has_rival, pool.density, nbytes, pool.notes)


@stateful("adaptive forest")
class AdaptiveForest(RowByRow):
    trees: Annotated[ShardedList[ForestTree], Field("trees")]
    _learnt: Annotated[int, Field("learnt")]
    reports: Annotated[list[TreeReport], UNSAVED]

    def __init__(self, encoder: Encoder, split_rules: SplitRules, rules: ForestRules, members: int, seed: int) -> None:
        super().__init__(encoder)
        load_kernels(draws.__name__, __name__)
        self.trees = ShardedList((ForestTree(encoder, split_rules, rules, members) for _ in range(members)), encoder)
        self._seed, self._learnt = seed, 0
        self._gather_reports()

    @after_restore
    def _gather_reports(self) -> None:
        self.reports = [tree.report() for tree in self.trees.gathered()]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.reports)

    @property
    def density(self) -> float:
        return max(each.density for each in self.reports)

    @property
    def notes(self) -> dict[str, str]:
        return {topic: note for each in self.reports for topic, note in each.notes.items()}

    def test_then_train(self, examples: Examples) -> Floats2:
        rows, members = int((examples.labels >= 0).sum()), len(self.trees)
        uniform = (draws.uniform(self._seed, use, self._learnt, rows, members) for use in (_FOR_WEIGHTS, _FOR_COLUMNS))
        results = self.trees.each(_take_turn, examples, *uniform, version=self.encoder.version)
        self.reports, self._learnt = [report for _, report in results], self._learnt + rows
        check_size(self.nbytes)
        return shares(sum((votes for votes, _ in results), self.encoder.no_answers(len(examples))))

    def forget(self, kept: NDArray[np.bool_]) -> None:
        self.trees.each(_forget, kept, version=self.encoder.version)

    def saved(self) -> PackedTrees:
        return joined([tree.pool.saved() for tree in self.trees.gathered()])


def _take_turn(
    tree: ForestTree, number: int, examples: Examples, for_weights: Floats2, for_columns: Floats2
) -> tuple[Floats2, TreeReport]:
    """The draws have a line for each labelled row, and a column for each tree."""
    chances, is_labelled = _Chances(*np.zeros((2, len(examples)))), examples.labels >= 0
    chances.weights[is_labelled] = poisson(for_weights[:, number], _RESAMPLING)
    chances.draws[is_labelled] = for_columns[:, number]
    return tree.vote_then_train(examples, chances), tree.report()


def _forget(tree: ForestTree, _: int, kept: NDArray[np.bool_]) -> None:
    tree.pool.forget(kept)


@inlined
def _note_values(has_had_value: Codes2, slot: int, rows: RankedRows, row: Index) -> None:
    numbers = rows.numbers.shape[1]
    for column in range(numbers):
        has_had_value[slot, column] |= not np.isnan(rows.numbers[row, column])
    for place in range(rows.ranks.shape[1]):
        has_had_value[slot, Index(numbers + place)] |= rows.ranks[row, place] >= 0


@inlined
def _choose_columns(marks: Floats, own: _TreeState, slot: int, draw: float) -> None:
    """For the leaf with these marks. A column that has never had a value takes no part, so that it changes nothing."""
    has_had_value, left, state = own.has_had_value[slot], 0, np.uint64(draw * 2.0**52)
    for column in range(len(has_had_value)):
        left += has_had_value[column]
    wanted = max(2, int(own.rules.column_share * left + 0.5))
    for column in range(len(has_had_value)):
        if has_had_value[column]:
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            is_used = float(state >> np.uint64(40)) * 2.0**-24 * left < wanted
            marks[MARKS + column], wanted, left = not is_used, wanted - is_used, left - 1


@inlined
def _train(
    trees: Trees,
    own: _TreeState,
    slot: int,
    end: Visit,
    rows: RankedRows,
    row: Index,
    weight: float,
    draw: float,
    rules: SplitRules,
    may_grow: bool,
    work: Workspace,
) -> None:
    """As `growth.train`, but with a weight, and a leaf chooses its columns at its first row."""
    node = growth.node_to_teach(trees, slot, end, rows.labels[row], weight, may_grow)
    leaf = Index(trees.nodes.links[Index(node), LEAF])
    if not trees.leaves.marks[leaf, WEIGHT]:
        _choose_columns(trees.leaves.marks[leaf], own, slot, draw)
    growth.teach(trees, leaf, rows, row, weight, work)
    if may_grow:
        growth.try_split(trees, slot, node, end.depth, rules, work)


@inlined
def _has_changed(windows: Adwins, window: int, is_wrong: bool, delta: float) -> bool:
    """Either way. The window then starts afresh."""
    has_changed = adwin.add_flag(windows, Index(window), is_wrong, delta) != 0
    if has_changed:
        adwin.clear(windows, window)
    return has_changed


@inlined
def _adapt(trees: Trees, own: _TreeState, slot: int, is_wrong: bool) -> None:
    shape, root, record = trees.nodes, trees.nodes.roots[slot], trees.records[slot]
    record[RIGHT] += not is_wrong
    record[TRIED] += 1
    is_warned = _has_changed(own.windows, _WINDOWS * slot + _WARNING, is_wrong, own.rules.warning_delta)
    if _has_changed(own.windows, _WINDOWS * slot + _DRIFT, is_wrong, own.rules.drift_delta):
        if shape.links[root, RIVAL] == NONE:
            nodes.plant_rival(shape, trees.leaves, slot, root)
        nodes.swap_with_rival(shape, root)
        nodes.drop_rival(shape, trees.leaves, slot, root)
        record[RIGHT], record[TRIED], record[REPLACED] = 0, 0, record[REPLACED] + 1
    elif is_warned:
        if shape.links[root, RIVAL] != NONE:
            nodes.drop_rival(shape, trees.leaves, slot, root)
        nodes.plant_rival(shape, trees.leaves, slot, root)


@kernel
def _grow(
    trees: Trees,
    own: _TreeState,
    slot: int,
    rules: SplitRules,
    chances: _Chances,
    rows: RankedRows,
    first: int,
    reserve: int,
    votes: Floats2,
) -> int:
    work = growth.workspace(votes.shape[1], rows.numbers.shape[1])
    root, sizes = trees.nodes.roots[slot], trees.nodes.sizes
    for at in range(first, len(votes)):
        row = Index(at)
        is_labelled, weight, draw = rows.labels[row] >= 0, chances.weights[row], chances.draws[row]
        if is_labelled and not growth.has_room(trees, reserve):
            return at
        end = growth.visit(trees, root, rows, row, weight, work)
        growth.vote(trees, slot, end, work, votes[row])
        if not is_labelled:
            continue
        _note_values(own.has_had_value, slot, rows, row)
        if weight:
            _train(trees, own, slot, end, rows, row, weight, draw, rules, sizes[slot] < rules.max_leaves, work)
            background = trees.nodes.links[root, RIVAL]
            if background != NONE:
                its_end = growth.visit(trees, background, rows, row, weight, work)
                _train(
                    trees,
                    own,
                    slot,
                    its_end,
                    rows,
                    row,
                    weight,
                    draw / 2,
                    rules,
                    sizes[slot] < 2 * rules.max_leaves,
                    work,
                )
        _adapt(trees, own, slot, end.is_wrong)
    return len(votes)
