"""The prune_rules box."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.box.box import Batches, Box, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.views import View
from workbench.core.rows.batch import Kind
from workbench.models.rules import trie
from workbench.models.rules.chance import critical_score
from workbench.models.rules.pruning import prune
from workbench.models.rules.reports import Report, framed, own_columns, refuse_clashes, reports_in, thresholds_of
from workbench.models.rules.views import rule_views, summary_tree

_ADDED = [pa.field("chi_square", pa.float64()), pa.field("follows", pa.string())]


class PruneParams(Params):
    significance: float = param(
        0.05, "The level of the chi-square test. A lower one drops more rules.", above=0, most=1, live=True
    )


class PruneRules(Box[PruneParams]):
    """Drops the rules that are no better than a more general one, and summarizes the rest.

    A rule stays if a chi-square test finds its consequent commoner in its baskets than in all others, and than in the
    other baskets of each more general rule that stays. Those whose effect could not be expected from their parts set a
    direction. Each of the rest names one of them in `follows`.
    """

    name = "prune_rules"
    family = "Patterns"
    icon = "content-cut"
    params_model = PruneParams
    inputs = (Port("rules", "Reports of rules.", (Kind.RULES,), hint="; put a rules box before it"),)
    outputs = (Port("rules", "Those that stay, with chi_square and follows.", (Kind.RULES,)),)

    def __init__(self, params: PruneParams, site: Site) -> None:
        super().__init__(params, site)
        rules = site.inputs["rules"]
        thresholds = replace(thresholds_of(rules), chi_square=critical_score(params.significance) ** 2)
        refuse_clashes(rules, _ADDED)
        self._passed = [column.name for column in own_columns(rules)]
        self.streams["rules"] = framed(rules, [*own_columns(rules), *_ADDED], about=thresholds)
        self._latest: tuple[pa.RecordBatch, Ints] | None = None
        self._views: list[View] = []
        self._reports = self._taken = 0

    def open(self) -> None:
        load_kernels(trie.__name__)

    def process(self, arrived: Batches) -> Iterator[Batches]:
        return map(self._report, reports_in(arrived["rules"]))

    def state_bytes(self) -> int:
        return sum(part.nbytes for part in self._latest or ())

    def views(self) -> list[View]:
        if self._latest is not None and not self._views:
            self._views = [*rule_views(self._latest[0]), summary_tree(*self._latest)]
        return self._views

    def summary(self) -> str:
        if self._latest is None:
            return "no report yet"
        rows, leaders = self._latest
        kept = f"{len(rows):,} of {count(self._taken, 'rule')}"
        leading = count(int((leaders < 0).sum()), "sets", "set")
        return f"{count(self._reports, 'report')}; the last keeps {kept}, of which {leading} a direction"

    def _report(self, report: Report) -> Batches:
        kept, chi_squares, leaders = prune(report, critical_score(self.params.significance))
        columns = {name: report.rows.column(name).take(kept) for name in self._passed}
        columns |= {"chi_square": chi_squares, "follows": columns["rule"].take(pa.array(leaders, mask=leaders < 0))}
        batch = report.batch(self.streams["rules"].schema, columns)
        self._latest, self._views = (batch.rows.select(list(columns)), leaders), []
        self._reports, self._taken = self._reports + 1, len(report.rows)
        return {"rules": batch}
