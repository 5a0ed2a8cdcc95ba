"""The prune_rules box."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Box, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.views import View
from workbench.core.rows.batch import Batch, Kind
from workbench.models.patterns.preview import PREVIEW_TITLE
from workbench.models.rules import trie
from workbench.models.rules.chance import critical_score
from workbench.models.rules.pruning import prune
from workbench.models.rules.reports import (
    FollowsKeys,
    WindowReport,
    framed,
    own_columns,
    refuse_clashes,
    reports_in,
    thresholds_of,
)
from workbench.models.rules.views import rule_views, summary_tree

_ADDED = [pa.field("chi_square", pa.float64()), pa.field("follows", pa.string())]


class PruneParams(Params):
    significance: float = param(
        0.05, "The level of the chi-square test. A lower one drops more rules.", above=0, most=1, live=True
    )


@stateful("prune rules")
class PruneRules(FollowsKeys, Box[PruneParams]):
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

    _latest: Annotated[pa.RecordBatch | None, Field("latest", shape=("kept rules",), schema=lambda self: self._shown)]
    _leaders: Annotated[Ints, Field("leaders", shape=("kept rules",), least=-1, below="kept rules")]
    """For each of the latest rules, the one that it follows, or -1."""
    _reports: Annotated[int, Field("reports")]
    _taken: Annotated[int, Field("taken")]
    _views: Annotated[list[View], UNSAVED]
    _previewed: Annotated[Batch | None, UNSAVED]

    def __init__(self, params: PruneParams, site: Site) -> None:
        super().__init__(params, site)
        rules = site.inputs["rules"]
        thresholds = replace(thresholds_of(rules), chi_square=critical_score(params.significance) ** 2)
        refuse_clashes(rules, _ADDED)
        self._passed = [column.name for column in own_columns(rules)]
        self._shown = pa.schema([*own_columns(rules), *_ADDED])
        self.streams["rules"] = framed(rules, list(self._shown), about=thresholds)
        self._latest, self._leaders, self._views = None, np.zeros(0, np.int64), []
        self._previewed = None
        self._reports = self._taken = 0

    def open(self) -> None:
        load_kernels(trie.__name__)

    def process(self, arrived: Batches) -> Iterator[Batches]:
        return map(self._report, reports_in(arrived["rules"]))

    def state_bytes(self) -> int:
        return 0 if self._latest is None else self._latest.nbytes + self._leaders.nbytes

    def views(self) -> list[View]:
        stream = self.site.inputs["rules"]
        if self._latest is not None and not self._views:
            self._views = [*rule_views("Last report", self._latest), summary_tree(self._latest, self._leaders)]
        elif self._latest is None and (rules := thresholds_of(stream).preview.of(stream)) is not self._previewed:
            self._previewed = rules
            if rules is not None:
                kept, leaders = self._prune(WindowReport(rules.rows, rules.windows))
                rows = kept.rows.select(self._shown.names)
                self._views = [*rule_views(PREVIEW_TITLE, rows), summary_tree(rows, leaders)]
        return self._views

    def summary(self) -> str:
        if self._latest is None:
            return "no report yet"
        kept = f"{len(self._latest):,} of {count(self._taken, 'rule')}"
        leading = count(int((self._leaders < 0).sum()), "sets", "set")
        return f"{count(self._reports, 'report')}; the last keeps {kept}, of which {leading} a direction"

    def _prune(self, report: WindowReport) -> tuple[Batch, Ints]:
        kept, chi_squares, leaders = prune(report, critical_score(self.params.significance))
        columns = {name: report.rows.column(name).take(kept) for name in self._passed}
        columns |= {"chi_square": chi_squares, "follows": columns["rule"].take(pa.array(leaders, mask=leaders < 0))}
        return report.batch(self.streams["rules"].schema, columns), leaders

    def _report(self, report: WindowReport) -> Batches:
        batch, self._leaders = self._prune(report)
        self._latest, self._views, self._previewed = batch.rows.select(self._shown.names), [], None
        self._reports, self._taken = self._reports + 1, len(report.rows)
        return {"rules": batch}
