"""The rules of one report of itemsets, and the Sets, Supports and Rules tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Floats, Ints, Ints2
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, record
from workbench.core.rows.columns import ARROW, ITEMS, as_text, text_scalar
from workbench.models.patterns.support import least_lift
from workbench.models.rules import trie
from workbench.models.rules.reports import WindowReport, set_keys

SortBy = Literal["lift", "confidence"]

MAX_RULES = 1_000_000
MAX_TRIES = 20_000_000

RULES = pa.schema(
    {"rule": pa.string(), "antecedent": ITEMS, "consequent": ITEMS, "count": pa.int64()}
    | dict.fromkeys(("support", "confidence", "lift", "leverage", "conviction"), pa.float64())
)
ESTIMATED = pa.field("estimated", pa.bool_())
TABLES = {
    "sets": pa.schema({"sid": pa.int64(), "item": pa.string()}),
    "supports": pa.schema({"sid": pa.int64(), "supp": pa.float64()}),
    "rule_ids": pa.schema(dict.fromkeys(("rid", "sida", "sidc", "sid"), pa.int64()) | {"conf": pa.float64()}),
}


class TooManyRules(BoxError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"a window has over {what}; raise confidence, require an item in consequent, "
            "or raise the miner's support or set its max_length",
            "confidence",
        )


@record("derivation")
@dataclass(frozen=True)
class Derivation:
    """`places` has a line for each rule, in order: its set, antecedent and consequent among `itemsets`.

    `lacking` counts the splits that had a side missing, and `highest` is the best confidence of the others.
    """

    itemsets: Annotated[WindowReport, Field("itemsets")]
    places: Annotated[Ints2, Field("places", shape=(None, 3))]
    lacking: Annotated[int, UNSAVED] = 0
    highest: Annotated[float, UNSAVED] = 0.0

    @after_restore
    def _check(self) -> None:
        insist(self.places < len(self.itemsets.rows), "places")

    def rules(self) -> dict[str, Any]:
        rows, baskets, seen = self.itemsets.rows, self.itemsets.baskets, self.itemsets.seen()
        whole, left, right = map(np.ascontiguousarray, self.places.T)
        both = seen[whole]  # an estimate may put it above a subset's count, which is then raised to match
        before, after = np.maximum(both, seen[left]), np.maximum(both, seen[right])
        items, texts, misses = rows.column("items"), as_text(rows.column("items")), baskets * (before - both)
        columns = {
            "rule": pc.binary_join_element_wise(texts.take(left), texts.take(right), text_scalar(f" {ARROW} ")),
            "antecedent": items.take(left),
            "consequent": items.take(right),
            "count": rows.column("count").take(whole),
            "support": rows.column("support").take(whole),
            "confidence": both / before,
            "lift": both * baskets / (before * after),
            "leverage": (both * baskets - before * after) / float(baskets) ** 2,
            "conviction": np.divide(before * (baskets - after), misses, np.full(len(both), np.inf), where=misses > 0),
        }
        if ESTIMATED in rows.schema:
            is_estimate = rows.column("estimated").fill_null(False).to_numpy(zero_copy_only=False)
            columns["estimated"] = is_estimate[whole] | is_estimate[left] | is_estimate[right]
        return columns

    def table(self, name: str, sets_before: int, rules_before: int) -> dict[str, Any]:
        """One of TABLES. Its ids go on from those of earlier reports."""
        rows, first = self.itemsets.rows, sets_before + 1
        if name == "sets":
            items = rows.column("items")
            return {"sid": first + pc.list_parent_indices(items).to_numpy(), "item": items.flatten()}
        if name == "supports":
            return {"sid": first + np.arange(len(rows)), "supp": rows.column("support")}
        whole, left, right = self.places.T
        ids = {"rid": rules_before + 1 + np.arange(len(whole)), "sida": first + left, "sidc": first + right}
        return ids | {"sid": first + whole, "conf": _confidences(self.itemsets.seen(), self.places)}


def derive(
    report: WindowReport,
    confidence: float,
    lift: float,
    antecedent: Sequence[str],
    consequent: Sequence[str],
    sort_by: SortBy,
) -> Derivation:
    """The result does not depend on the order of the report's rows. Raises TooManyRules."""
    keys = pa.record_batch({"support": report.rows.column("support"), "items": set_keys(report.rows.column("items"))})
    order = pc.sort_indices(keys, [("support", "descending"), ("items", "ascending")])
    report = report._replace(rows=report.rows.take(order))
    sets, names = trie.encoded(report.rows.column("items"))
    sides = np.zeros(len(names), np.uint8)
    for side, required in ((trie.ANTECEDENT, antecedent), (trie.CONSEQUENT, consequent)):
        sides[np.asarray(pc.is_in(names, pa.array(required, pa.string())))] = side
    required_in = np.diff(np.append(0, np.cumsum(sides[sets.items] > 0))[sets.offsets])
    seen = report.seen()
    wholes = np.flatnonzero((required_in == len({*antecedent, *consequent})) & (seen > 0))
    room = int(min(MAX_RULES, np.exp2(np.minimum(sets.lengths[wholes], 30)).sum())) + 1
    places = np.empty((room, 3), np.int64)
    limits = (float(report.baskets), float(confidence), float(lift), MAX_TRIES + 1)
    found, tried, lacking, highest = trie.splits(
        trie.trie_of(sets), sets, wholes, seen, sides, limits, trie.path_for(sets), places
    )
    if found > MAX_RULES or tried > MAX_TRIES:
        raise TooManyRules(f"{MAX_RULES:,} rules" if found > MAX_RULES else f"{MAX_TRIES:,} possible rules to try")
    order = np.argsort(-_confidences(seen, places[:found]), kind="stable")
    places = places[order]
    if sort_by == "lift":
        places = places[_strongest_first(seen, places, sets.lengths, report.baskets)]
    return Derivation(report, places, lacking, highest)


def _strongest_first(seen: Floats, places: Ints2, lengths: Ints, baskets: int) -> Ints:
    """Rules whose lift is surely above 1, by the least that it may be, and then the others by their evidence.

    Ties go to the shorter rule.
    """
    both = seen[places[:, 0]]
    before, after = np.maximum(both, seen[places[:, 1]]), np.maximum(both, seen[places[:, 2]])
    lift = least_lift(both, before, after, baskets)
    evidence = (both * baskets - before * after) / baskets / np.sqrt(both)
    return np.lexsort((lengths[places[:, 0]], -np.where(lift > 1, baskets + lift, evidence)))


def _confidences(seen: Floats, places: Ints2) -> Floats:
    both = seen[places[:, 0]]
    return both / np.maximum(both, seen[places[:, 1]])
