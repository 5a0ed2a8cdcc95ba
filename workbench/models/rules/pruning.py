"""Pruning and summarizing rules, after Liu, Hsu and Ma (KDD 1999)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Ints
from workbench.models.rules import trie
from workbench.models.rules.chance import contrast
from workbench.models.rules.reports import RuleCounts, WindowReport, set_keys
from workbench.models.rules.trie import Sets

_RULES_AT_ONCE = 16_384


class Pruned(NamedTuple):
    """The places of the rules `kept`. Each has its least chi-square, and its leader's place among them, or -1."""

    kept: Ints
    chi_squares: Floats
    leaders: Ints


def prune(report: WindowReport, critical: float) -> Pruned:
    """Shorter antecedents are settled first, since a rule is dropped only in favour of one that stays."""
    consequents = set_keys(report.rows.column("consequent")).dictionary_encode().indices.to_numpy().astype(np.int64)
    sets, _ = trie.encoded(report.rows.column("antecedent"), consequents)
    counts, lengths = report.counts(), sets.lengths
    both, before, after = counts
    scores = contrast(both, before, after - both, report.baskets - before)
    directions = np.sign(scores) * (np.abs(scores) > critical)
    for length in np.unique(lengths)[1:]:
        stands = scores > critical
        pairs = _generalizations(
            sets, np.flatnonzero(stands & (lengths == length)), np.flatnonzero(stands & (lengths < length))
        )
        for rule, general in pairs:
            others = (both[general] - both[rule], before[general] - before[rule])
            np.minimum.at(scores, rule, contrast(both[rule], before[rule], *others))
    kept = np.flatnonzero(scores > critical)
    follows = _is_expected(sets, kept, directions)
    return Pruned(
        kept, scores[kept] ** 2, _leaders(sets.take(kept), RuleCounts(*(each[kept] for each in counts)), follows)
    )


def _generalizations(sets: Sets, rules: Ints, among: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Pairs of a rule and one `among` the others that has its consequent and part of its antecedent."""
    if not len(among):
        return
    tree, pairs = trie.trie_of(sets.take(among)), np.empty((0, 2), np.int64)
    for first in range(0, len(rules), _RULES_AT_ONCE):
        part = sets.take(places := rules[first : first + _RULES_AT_ONCE])
        while (found := trie.subsets(tree, part, trie.path_for(part), pairs)) > len(pairs):
            pairs = np.empty((2 * found, 2), np.int64)
        yield places[pairs[:found, 0]], among[pairs[:found, 1]]


def _is_expected(sets: Sets, kept: Ints, directions: Floats) -> Ints:
    """Which kept rules split into one item and the rest, of which one raises the consequent and neither lowers it.

    A part that is not among the rules is taken to do neither.
    """
    rules = sets.take(kept)
    parts = np.empty((len(rules.items), 2), np.int64)
    trie.without_each(trie.trie_of(sets), rules, trie.path_for(rules), parts)
    ways, owners = np.append(directions, 0)[parts], np.repeat(np.arange(len(kept)), rules.lengths)
    return np.unique(owners[(ways.max(axis=1) > 0) & (ways.min(axis=1) >= 0) & (rules.lengths[owners] > 1)])


def _leaders(sets: Sets, counts: RuleCounts, followers: Ints) -> Ints:
    """For each follower, the most confident of the more general rules that set a direction."""
    leaders, confidence = np.full(len(sets.groups), -1), counts.both / counts.antecedent
    for rule, general in _generalizations(sets, followers, np.setdiff1d(np.arange(len(leaders)), followers)):
        order = np.lexsort((general, -confidence[general], rule))
        best = order[np.unique(rule[order], return_index=True)[1]]
        leaders[rule[best]] = general[best]
    return leaders
