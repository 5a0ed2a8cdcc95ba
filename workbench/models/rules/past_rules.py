"""The rules of past windows, and what in a new report is news against them."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats, Ints
from workbench.core.base.state import Field, stateful
from workbench.core.rows.batch import no_rows
from workbench.core.rows.columns import SIDES, text_scalar
from workbench.models.patterns.query import USUAL_SUPPORT
from workbench.models.rules.chance import contrast, critical_score, excess
from workbench.models.rules.reports import RuleCounts, Thresholds, WindowReport, set_keys

MAX_REMEMBERED = 2_000_000
CHANGES = ("new", "changed", "gone")
NAMING = ("rule", *SIDES)
MEASURES = ("support", "confidence", "lift")

_LEAST_TICK = 0.1
"""What a report adds to the clock at least while its window only grows, or such a clock would all but stop."""
_MANY_RULES = 30
_FAR = 50.0
"""No margin counts for more standard deviations than this."""
_ENTRY = np.dtype(
    [(name, bool) for name in ("is_told", "is_present", "has_gone", "wavers")]
    + [(name, float) for name in ("since", "sightings", "margin", "both", "antecedent", "baskets", *MEASURES)]
)
"""A rule `is_told` from its news until it has gone, and keeps the counts and measures that it was last told with.
It has been present, or absent, `since` a reading of the clock. `margin` is its usual height above the thresholds.
"""


class News(NamedTuple):
    """For each row: its place in CHANGES, its NAMING, its place in the report or -1, and its MEASURES before."""

    changes: Ints
    names: pa.RecordBatch
    places: Ints
    before: dict[str, Floats]


@stateful("past rules")
class PastRules:
    """Its clock counts windows' worth of new rows, so that overlapping reports are not taken for fresh evidence."""

    _entries: Annotated[NDArray[Any], Field("entries", shape=("known rules",))]
    _clock: Annotated[float, Field("clock", least=0)]
    _start: Annotated[int, Field("start")]
    _end: Annotated[int, Field("end")]
    """The rows that the last report covered."""
    evicted: Annotated[int, Field("evicted")]

    def __init__(self, schema: pa.Schema) -> None:
        self._names = no_rows(pa.schema([*map(schema.field, NAMING), ("key", pa.string())]))
        self._entries = np.zeros(0, _ENTRY)
        self._clock, self._start, self._end = 0.0, 0, 0
        self.evicted = 0

    @property
    def nbytes(self) -> int:
        return self._names.nbytes + self._entries.nbytes

    @property
    def _naming(self) -> Annotated[pa.RecordBatch, Field("names", shape=("known rules",))]:
        return self._names.select(NAMING)

    @_naming.setter
    def _naming(self, names: pa.RecordBatch) -> None:
        self._names = names.append_column("key", _keys_of(names))

    def add(self, report: WindowReport, thresholds: Thresholds, significance: float, patience: int) -> News:
        is_first, (start, end, _) = not self._end, report.window[0].tolist()
        fresh = min(1.0, max(0, end - self._end) / (end - start + 1))
        if start == self._start and end > self._end:
            fresh = max(fresh, _LEAST_TICK)
        self._clock, self._start, self._end = self._clock + fresh, start, end
        at, counts = self._enter(report.rows), report.counts()
        known, places = self._entries, np.full(len(self._entries), -1)
        places[at] = np.arange(len(at))
        is_present, margins = places >= 0, np.zeros(len(known))
        support = thresholds.support or _chosen_support(report)
        margins[at] = _margins(report, counts, thresholds, support)
        known["since"][is_present != known["is_present"]] = self._clock
        known["is_present"] = is_present
        known["sightings"][at] += 1
        known["margin"][at] += (margins - known["margin"])[at] * np.maximum(
            1 / known["sightings"][at], fresh / patience
        )

        # The level is shared among the rules, or a large report would always have news.
        critical = critical_score(significance / max(1, int((is_present | known["is_told"]).sum())))
        lasted = 1 + self._clock - known["since"]
        has_lasted = lasted > patience - 1e-9
        is_clear = np.maximum(margins, known["margin"] * np.sqrt(lasted)) > critical
        if thresholds.support is None:  # a rule may be absent only because the miner has raised its support
            is_clear &= is_present | (known["support"] >= support)
        is_new = is_present & ~known["is_told"] & (is_clear | has_lasted | is_first)
        is_gone = ~is_present & known["is_told"] & (is_clear & ~known["wavers"] | has_lasted)
        is_changed = np.zeros(len(known), bool)
        is_changed[at] = known["is_told"][at] & (_shifts(known[at], counts, report.baskets) > critical)

        groups = [at[is_new[at]], at[is_changed[at]], np.flatnonzero(is_gone)]
        told = np.concatenate(groups)
        news = News(
            np.repeat(np.arange(len(CHANGES)), list(map(len, groups))),
            self._names.select(NAMING).take(told),
            places[told],
            {name: np.where(is_new[told], np.nan, known[name][told]) for name in MEASURES},
        )
        self._tell(told[places[told] >= 0], places, report, counts)
        # One that is soon back may be hovering at a threshold unknown here, such as a filter's.
        known["wavers"] = (known["wavers"] | is_new & known["has_gone"]) & ~has_lasted
        known["has_gone"] = (known["has_gone"] | is_gone) & ~is_new
        known["is_told"][is_gone], known["sightings"][is_gone] = False, 0
        self._forget(~is_present & has_lasted)
        return news

    def _enter(self, rules: pa.RecordBatch) -> Ints:
        """The entry of each rule, which is made if it has none."""
        keys = _keys_of(rules)
        at = pc.index_in(keys, self._names.column("key")).fill_null(-1).to_numpy().astype(np.int64)
        unknown = np.flatnonzero(at < 0)
        at[unknown] = len(self._entries) + np.arange(len(unknown))
        self._names = pa.concat_batches([self._names, rules.select(NAMING).append_column("key", keys).take(unknown)])
        self._entries = np.append(self._entries, np.zeros(len(unknown), _ENTRY))
        return at

    def _tell(self, told: Ints, places: Ints, report: WindowReport, counts: RuleCounts) -> None:
        values = {"both": counts.both, "antecedent": counts.antecedent} | {n: report.numbers(n) for n in MEASURES}
        for name, column in values.items():
            self._entries[name][told] = column[places[told]]
        self._entries["baskets"][told], self._entries["is_told"][told] = report.baskets, True

    def _forget(self, is_stale: NDArray[np.bool_]) -> None:
        """Past the limit, those absent for longest go too."""
        kept = np.flatnonzero(~is_stale)
        if (over := len(kept) - MAX_REMEMBERED) > 0:
            entries = self._entries[kept]
            kept = np.sort(kept[np.lexsort((entries["since"], entries["is_present"]))[over:]])
            self.evicted += over
        if len(kept) < len(self._entries):
            self._names, self._entries = self._names.take(kept), self._entries[kept]


def _keys_of(rules: pa.RecordBatch) -> pa.Array:
    return pc.binary_join_element_wise(*(set_keys(rules.column(side)) for side in SIDES), text_scalar("\0\1\0"))


def _chosen_support(report: WindowReport) -> float:
    """The miner goes above the usual support only when rules abound, and the rarest of them is then close to it."""
    rarest = float(report.numbers("support").min(initial=1.0))
    return rarest if len(report.rows) >= _MANY_RULES else min(rarest, USUAL_SUPPORT)


def _margins(report: WindowReport, counts: RuleCounts, thresholds: Thresholds, support: float) -> Floats:
    """How far each rule is above the nearest threshold. A least lift is a least confidence, given the consequent."""
    confidence = np.maximum(thresholds.confidence, thresholds.lift * counts.consequent / report.baskets)
    margins = [
        excess(counts.both, report.baskets, support),
        excess(counts.both, counts.antecedent, confidence),
    ]
    if thresholds.chi_square is not None:
        margins.append(np.sqrt(report.numbers("chi_square")) - np.sqrt(thresholds.chi_square))
    return np.clip(np.min(margins, axis=0), 0, _FAR)


def _shifts(told: NDArray[np.void], counts: RuleCounts, baskets: int) -> Floats:
    """How far each rule has moved, in confidence or in support."""
    confidence = contrast(counts.both, counts.antecedent, told["both"], told["antecedent"])
    return np.maximum(np.abs(confidence), np.abs(contrast(counts.both, baskets, told["both"], told["baskets"])))
