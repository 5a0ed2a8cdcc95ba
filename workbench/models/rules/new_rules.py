"""The new_rules box: the Stream Mill Miner paper's MatchWithPastRules."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, stateful
from workbench.core.box.box import Batches, Box, Port, Site
from workbench.core.box.params import Params, param
from workbench.core.box.views import View
from workbench.core.rows.batch import Kind, no_rows
from workbench.models.rules.past_rules import CHANGES, MAX_REMEMBERED, MEASURES, NAMING, PastRules
from workbench.models.rules.reports import (
    FollowsKeys,
    WindowReport,
    framed,
    own_columns,
    refuse_clashes,
    reports_in,
    thresholds_of,
)
from workbench.models.rules.views import rule_table

_CHANGE = pa.field("change", pa.string())
_BEFORE = [pa.field(f"{name}_before", pa.float64()) for name in MEASURES]
_ROWS_SHOWN = 1000


class NewParams(Params):
    significance: float = param(
        0.01, "About how often sampling error alone may make news in a report.", above=0, most=1, live=True
    )
    patience: int = param(
        10,
        "How long a rule near a threshold must stay, or stay away, to be news.",
        unit="windows",
        least=1,
        most=10_000,
        live=True,
    )


@stateful("new rules")
class NewRules(FollowsKeys, Box[NewParams]):
    """Reports only the rules that are new, gone or changed against past windows.

    Every rule of the first report is new. After that, a rule is new or gone at once if it stands, or stood, above the
    thresholds by more than sampling error; the nearer it is to one, the longer it must stay or stay away. It has
    changed if its confidence or support differs by more than sampling error from when it was last reported here.
    """

    name = "new_rules"
    family = "Patterns"
    icon = "new-box"
    params_model = NewParams
    inputs = (Port("rules", "Reports of rules.", (Kind.RULES,), hint="; put a rules box before it"),)
    outputs = (
        Port(
            "rules",
            "change (new, changed or gone), the rule, and support_before, confidence_before and lift_before.",
            (Kind.RULES,),
        ),
    )

    _past: Annotated[PastRules, Field("past")]
    _recent: Annotated[pa.RecordBatch, Field("recent")]
    _reports: Annotated[int, Field("reports")]
    _totals: Annotated[Ints, Field("totals", shape=(len(CHANGES),))]
    _views: Annotated[list[View], UNSAVED]

    def __init__(self, params: NewParams, site: Site) -> None:
        super().__init__(params, site)
        rules = site.inputs["rules"]
        if thresholds_of(rules).is_whole:
            self.notes["whole"] = "A whole input has one report, so every rule is new. To see changes, mine with swim."
        refuse_clashes(rules, [_CHANGE, *_BEFORE])
        self._passed = [column.name for column in own_columns(rules) if column.name not in NAMING]
        self.streams["rules"] = framed(rules, [_CHANGE, *own_columns(rules), *_BEFORE])
        self._past = PastRules(rules.schema)
        self._recent = no_rows(self.streams["rules"].schema)
        self._views = []
        self._reports, self._totals = 0, np.zeros(len(CHANGES), np.int64)

    def process(self, arrived: Batches) -> Iterator[Batches]:
        return map(self._report, reports_in(arrived["rules"]))

    def state_bytes(self) -> int:
        return self._past.nbytes

    def views(self) -> list[View]:
        if self._reports and not self._views:
            self._views = [rule_table("Latest news", self._recent)]
        return self._views

    def summary(self) -> str:
        totals = ", ".join(f"{total:,} {change}" for total, change in zip(self._totals.tolist(), CHANGES, strict=True))
        return f"{count(self._reports, 'report')}; in all {totals}" if self._reports else "no report yet"

    def _report(self, report: WindowReport) -> Batches:
        thresholds = thresholds_of(self.site.inputs["rules"])
        news = self._past.add(report, thresholds, self.params.significance, self.params.patience)
        places = pa.array(news.places, mask=news.places < 0)
        columns = {"change": pa.array(CHANGES, pa.string()).take(news.changes)}
        columns |= {name: news.names.column(name) for name in NAMING}
        columns |= {name: report.rows.column(name).take(places) for name in self._passed}
        columns |= {f"{name}_before": pa.array(each, mask=np.isnan(each)) for name, each in news.before.items()}
        batch = report.batch(self.streams["rules"].schema, columns)
        self._reports += 1
        self._totals += np.bincount(news.changes, minlength=len(CHANGES))
        if len(batch):
            earlier = self._recent.slice(0, max(0, _ROWS_SHOWN - len(batch)))
            self._recent, self._views = pa.concat_batches([batch.rows, earlier]), []
        if evicted := self._past.evicted:
            self.notes["evicted"] = f"Forgot {count(evicted, 'absent rule')} early, to keep to {MAX_REMEMBERED:,}."
        return {"rules": batch}
