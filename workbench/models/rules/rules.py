"""The rules box, after section V of the Stream Mill Miner paper."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.figures import count
from workbench.core.base.kernels import load_kernels
from workbench.core.base.state import UNSAVED, Field, after_restore, stateful
from workbench.core.box.box import Batches, Box, Port, Site, total_bytes
from workbench.core.box.params import Params, param
from workbench.core.box.roles import NoticesRemoval
from workbench.core.box.views import View
from workbench.core.rows.batch import Batch, Kind, Stream
from workbench.models.patterns.miner import EARLY_COUNT
from workbench.models.patterns.preview import PREVIEW_TITLE, Preview
from workbench.models.patterns.query import USUAL_CONFIDENCE, ItemsetQuery
from workbench.models.rules import trie
from workbench.models.rules.derivation import ESTIMATED, RULES, TABLES, Derivation, SortBy, TooManyRules, derive
from workbench.models.rules.reports import FollowsKeys, Thresholds, WindowReport, framed, reports_in, thresholds_of
from workbench.models.rules.views import rule_views

_EXPORTED_AS = {"sets": "Sets", "supports": "Supports", "rule_ids": "Rules"}
_MOST_IDS = 2**62


class RulesParams(Params):
    confidence: float = param(
        USUAL_CONFIDENCE,
        "The least share of the baskets with a rule's antecedent that have its consequent.",
        least=0,
        most=1,
        live=True,
    )
    lift: float | None = param(
        None, "The least ratio of a rule's confidence to its consequent's support.", least=0, null="any", live=True
    )
    antecedent: list[str] = param([], "Items that must all be on the left of a rule.", live=True)
    consequent: list[str] = param([], "Items that must all be on the right of a rule.", live=True)
    sort_by: SortBy = param(
        "lift",
        "What comes first: the highest lift, less a margin for chance, or the highest confidence.",
        live=True,
        rare=True,
    )


@stateful("rules")
class Rules(FollowsKeys, NoticesRemoval, Box[RulesParams]):
    """Turns frequent itemsets into association rules, such as tea, jam → scones.

    Each report of the miner gives one of rules, the strongest first. Conviction is infinite for a rule that never
    fails. The other three outputs are the Sets, Supports and Rules tables of the Stream Mill Miner paper, in which no
    id is used for two windows. A report with over 1,000,000 rules stops the run.
    """

    name = "rules"
    family = "Patterns"
    icon = "arrow-right-bold-box-outline"
    params_model = RulesParams
    inputs = (
        Port(
            "itemsets",
            "From a miner with report: all.",
            (Kind.ITEMSETS,),
            hint="; put a miner, such as itemsets or swim, between",
        ),
    )
    outputs = (
        Port("rules", f"{', '.join(RULES.names)} and the window.", (Kind.RULES,)),
        Port("sets", "sid, item and the window: a row for each item of each itemset.", (Kind.ROWS,), rare=True),
        Port("supports", "sid, supp and the window.", (Kind.ROWS,), rare=True),
        Port("rule_ids", "rid, sida, sidc, sid, conf and the window: each rule by its sets.", (Kind.ROWS,), rare=True),
    )

    _found: Annotated[Derivation | None, Field("found", schema=lambda self: self.site.inputs["itemsets"].schema)]
    _reports: Annotated[int, Field("reports")]
    _reports_left_out: Annotated[int, Field("reports_left_out")]
    _sets: Annotated[int, Field("sets", most=_MOST_IDS)]
    _rules: Annotated[int, Field("rules", most=_MOST_IDS)]
    """These two count the ids that have been given out."""
    _first_start: Annotated[int | None, Field("first_start")]
    _overdue: Annotated[str, Field("overdue")]
    """Why the newest report was left out, if it was. That is an error if no other follows."""
    _views: Annotated[list[View], UNSAVED]
    _preview: Annotated[tuple[Batch, Batch] | None, UNSAVED]
    """The miner's preview, and the rules that were derived from it."""

    def __init__(self, params: RulesParams, site: Site) -> None:
        super().__init__(params, site)
        itemsets = site.inputs["itemsets"]
        for item in (item for item in params.antecedent if item in params.consequent):
            raise BoxError(f'no rule has "{item}" on both sides; require it on one', "consequent")
        query = _query_of(itemsets)
        support = None if query.is_chosen else query.terms.support
        thresholds = Thresholds(support, params.confidence, params.lift or 0.0, query.is_whole, Preview(site.name))
        estimated = [ESTIMATED] if ESTIMATED in itemsets.schema else []
        self.streams["rules"] = framed(itemsets, [*RULES, *estimated], about=thresholds)
        self.streams |= {port: framed(itemsets, list(schema), Kind.ROWS) for port, schema in TABLES.items()}
        self._columns = [column.name for column in (*RULES, *estimated)]
        self._latest: pa.RecordBatch | None = None
        self._found, self._first_start, self._overdue, self._views, self._preview = None, None, "", [], None
        self._reports = self._reports_left_out = self._sets = self._rules = 0

    @after_restore
    def _spell_out_latest(self) -> None:
        if self._found is not None:
            self._show(self._found)

    def open(self) -> None:
        load_kernels(trie.__name__)
        thresholds_of(self.streams["rules"]).preview.offer(self._estimate)

    def retune(self, fresh: Self) -> None:
        super().retune(fresh)
        self._preview = None
        thresholds_of(self.streams["rules"]).preview.offer(self._estimate)

    def process(self, arrived: Batches) -> Iterator[Batches]:
        return map(self._report, reports_in(arrived["itemsets"]))

    def finish(self) -> Batches:
        if self._overdue and not self.is_cut_short:
            raise BoxError(self._overdue, "confidence")
        return {}

    def state_bytes(self) -> int:
        if self._latest is None or self._found is None:
            return 0
        return total_bytes(self._latest, self._found.itemsets.rows, self._found.places)

    def views(self) -> list[View]:
        if (preview := self._estimate()) is not None and not self._views:
            self._views = rule_views(PREVIEW_TITLE, preview.rows.select(self._columns))
        if self._found is not None and not self._views:
            tables = self._tables(self._found)
            linked = {name: partial(tables.table, port) for port, name in _EXPORTED_AS.items()}
            self._views = rule_views("Last report", self._latest, linked)
        return self._views

    def summary(self) -> str:
        query = _query_of(self.site.inputs["itemsets"])
        if self._latest is None or self._found is None:
            return "it reports at the end" if query.is_whole else "no report yet"
        rules, (start, end, baskets) = count(self._latest.num_rows, "rule"), self._found.itemsets.window[0].tolist()
        if query.is_chosen and len(supports := self._found.itemsets.numbers("support")):
            rules += f" down to a support of {100 * supports.min():.3g}%"
        if query.is_whole and self._reports == 1:
            return f"{rules}, in all {count(baskets, 'basket')}"
        rules += "" if start == self._first_start else f", from only rows {start:,} to {end:,}"
        return f"{count(self._reports, 'report')}; the last has {rules}"

    def _derive(self, itemsets: WindowReport) -> Derivation:
        it = self.params
        return derive(itemsets, it.confidence, it.lift or 0.0, it.antecedent, it.consequent, it.sort_by)

    def _estimate(self) -> Batch | None:
        stream = self.site.inputs["itemsets"]
        sets = _query_of(stream).preview.of(stream) if self._found is None else None
        if sets is not None and (self._preview is None or self._preview[0] is not sets):
            with suppress(TooManyRules):
                found = self._derive(WindowReport(sets.rows, sets.windows))
                rules = found.itemsets.batch(self.streams["rules"].schema, found.rules())
                self._preview, self._views = (sets, rules), []
        return self._preview and self._preview[1]

    def _report(self, itemsets: WindowReport) -> Batches:
        start = int(itemsets.window[0, 0])
        self._first_start = self._first_start or start
        try:
            found = self._derive(itemsets)
        except TooManyRules as error:
            # As with swim: in a window that is still filling, a few like baskets make a flood that will pass.
            least_count = _query_of(self.site.inputs["itemsets"]).terms.support * itemsets.baskets
            if start != self._first_start or least_count > EARLY_COUNT:
                raise
            self._overdue, self._reports_left_out = str(error), self._reports_left_out + 1
            self.notes["early"] = f"Left out {count(self._reports_left_out, 'early report')} with too many rules."
            return {}
        self._found, self._overdue, self._preview = found, "", None
        self._reports += 1
        self._sets += len(itemsets.rows)
        self._rules += len(found.places)
        self._explain(found)
        wired = {port: self._tables(found).batch(port) for port in TABLES if port in self.site.wired}
        return {"rules": self._show(found)} | wired

    def _show(self, found: Derivation) -> Batch:
        rules = found.itemsets.batch(self.streams["rules"].schema, found.rules())
        self._latest, self._views = rules.rows.select(self._columns), []
        return rules

    def _tables(self, latest: Derivation) -> "_Tables":
        return _Tables(latest, self.streams, self._sets - len(latest.itemsets.rows), self._rules - len(latest.places))

    def _explain(self, found: Derivation) -> None:
        for topic in ("lacking", "empty"):
            self.notes.pop(topic, None)
        if found.lacking:
            self.notes["lacking"] = (
                "Skipped the rules that need the count of a side that is not among the itemsets. "
                f"A constraint of {self.site.inputs['itemsets'].of}, or a filter after it, can leave such sets out."
            )
        if not len(found.places) and (why := self._why_none(found)):
            self.notes["empty"] = f"No rule to report; {why}" + ("" if why.endswith("?") else ".")

    def _why_none(self, found: Derivation) -> str:
        items, miner = found.itemsets.rows.column("items"), self.site.inputs["itemsets"].of
        if not len(items):
            return f"no itemset came, so see what {miner} says of the highest support"
        required = [*self.params.antecedent, *self.params.consequent]
        known = pc.unique(items.flatten()).to_pylist() if required else []
        for item in (item for item in required if item not in known):
            return f'"{item}" is in no frequent itemset{suggest(item, known)}'
        if found.highest >= self.params.confidence and found.highest:
            return "none that has the confidence has the lift"
        if found.highest:
            return f"the highest confidence is {int(found.highest * 1000) / 1000:g}"
        wanted = "has the required items and both sides of a rule" if required else "has two items"
        return "" if found.lacking else f"no itemset {wanted}, so lower the support of {miner}"


class _Tables(NamedTuple):
    found: Derivation
    streams: dict[str, Stream]
    sets_before: int
    rules_before: int

    def batch(self, port: str) -> Batch:
        found = self.found
        return found.itemsets.batch(self.streams[port].schema, found.table(port, self.sets_before, self.rules_before))

    def table(self, port: str) -> pa.Table:
        return pa.table(self.batch(port).rows)


def _query_of(itemsets: Stream) -> ItemsetQuery:
    """All that this box needs to know of the miner."""
    if not isinstance(query := itemsets.about, ItemsetQuery):
        raise BoxError(f"it needs the reports of one miner, which {itemsets.name} does not give")
    if query.terms.report != "all":
        raise BoxError(
            f"a rule needs the counts of both its sides, which a report of {query.terms.report} sets leaves out; "
            f"set report to all in {itemsets.of}"
        )
    return query
