"""The rules for the miners of itemsets, and for the boxes of association rules."""

import numpy as np
import pyarrow as pa

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

_TERMS = "support report max_length min_length top ignored accepted rejected"

copied(BOXES, "contrast", "contrast", "_windows _sides _unseen _latest _tested _reports_left_out")
copied(BOXES, "new_rules", "new rules", "_past _recent _reports _totals")
copied(CLASSES, "models.patterns.answers:Search", "top search", "_hint")
copied(CLASSES, "models.patterns.baskets:Baskets", "basket tail", "names evicted _room _items _offsets")
copied(CLASSES, "models.patterns.border:_Lattice", "candidates", "names frequent_items longer pruned")
copied(CLASSES, "models.patterns.lossy:Synopsis", "synopsis", "names entries floor")
copied(CLASSES, "models.patterns.lossy:_Entries", "synopsis level", "paths counts slack")
copied(CLASSES, "models.patterns.query:Terms", "mining terms", _TERMS)
copied(CLASSES, "models.patterns.sampling:PastBaskets", "past baskets", "history baskets_read")
copied(CLASSES, "models.rules.derivation:Derivation", "derivation", "itemsets places")
copied(CLASSES, "models.rules.reports:Report", "window report", "rows window")


def _overdue(old: Old) -> str:
    return "" if old._overdue is None else old._overdue.message


def _miner(old: Old, method: Old | Sections) -> Sections:
    attributes = "_terms _windows _unseen _position _latest _reports _reports_left_out"
    return section("miner", old, attributes, method=method, overdue=_overdue(old))


@rule(BOXES, "swim")
def _swim(old: Old) -> Sections:
    return _miner(old, old._sliding)


@rule(BOXES, "itemsets")
def _itemsets(old: Old) -> Sections:
    border, attributes = old._border, "past singles _search _accepted _flood"
    return _miner(old, section("itemset border", border, attributes, pending=old._pending, candidates=border._lattice))


@rule(BOXES, "lossy_counting")
def _lossy_counting(old: Old) -> Sections:
    return _miner(old, section("lossy counter", old, "synopsis _digested _pending _search _accepted _counted"))


@rule(CLASSES, "models.patterns.sliding:Sliding")
def _sliding(old: Old) -> Sections:
    words = 1 if old._lattice is None else old._lattice.index.bits.shape[1]
    return section("sliding miner", old, "baskets _search", words=words)


@rule(CLASSES, "models.patterns.baskets:Pending")
def _pending(old: Old) -> Sections:
    return section("pending baskets", baskets=pa.concat_arrays(old._parts))


@rule(CLASSES, "models.patterns.miner:Unseen")
def _unseen(old: Old) -> Sections:
    return section("unseen items", named=sorted(old._named), unseen=sorted(old._unseen))


@rule(CLASSES, "models.patterns.singles:Singles")
def _singles(old: Old) -> Sections:
    return section("item counts", old, "names counts slack floor _baskets _room", standard_errors=old.doubt)


@rule(CLASSES, "models.patterns.border:_Level")
def _level(old: Old) -> Sections:
    return section("candidate level", old, "paths counts", standard_errors=old.doubt)


@rule(CLASSES, "models.patterns.contrast:_Side")
def _side(old: Old) -> Sections:
    return section("contrast side", old, "turns positions", miner=old.sliding)


@rule(CLASSES, "models.patterns.scores:ItemsetScorer")
def _scorer(old: Old) -> Sections:
    unscored = None
    if old._unscored is not None:
        span, reported, terms = old._unscored
        unscored = section("unscored itemsets", span=span, reported=reported, terms=terms)
    attributes = "_baskets _positions _recounts _due_in _since_change _scored _lowest"
    asked = [(query.terms, query.since) for query in old._asked]
    return section("itemset scorer", old, attributes, unscored=unscored, asked=asked)


@rule(BOXES, "rules")
def _rules(old: Old) -> Sections:
    found = None if old._tables is None else old._tables.found
    attributes = "_reports _reports_left_out _sets _rules _first_start"
    return section("rules", old, attributes, found=found, overdue=_overdue(old))


@rule(BOXES, "prune_rules")
def _prune_rules(old: Old) -> Sections:
    latest, leaders = old._latest or (None, np.zeros(0, np.int64))
    return section("prune rules", old, "_reports _taken", latest=latest, leaders=leaders)


@rule(CLASSES, "models.rules.past_rules:PastRules")
def _past_rules(old: Old) -> Sections:
    return section("past rules", old, "_entries _clock _start _end evicted", names=old._names.drop_columns("key"))
