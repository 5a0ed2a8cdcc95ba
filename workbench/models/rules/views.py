"""How a report of rules is shown."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Ints
from workbench.core.box.network import Network
from workbench.core.box.reasons import Behind
from workbench.core.box.views import RulePlot, Table, Tree, View
from workbench.core.rows.batch import Kind
from workbench.core.rows.columns import SIDES

Linked = Mapping[str, Callable[[], pa.Table]]

_FIRST = ("change", "rule", "confidence", "lift", "support", "window_end")
_LEADERS, _FOLLOWERS = 500, 5000
_BASKETS = Behind(Kind.BASKETS)


def rule_table(title: str, rows: pa.RecordBatch, linked: Linked | None = None) -> Table:
    """With what an analyst reads first on the left, where a narrow table shows it."""
    names = rows.schema.names
    shown = [*(name for name in _FIRST if name in names), *(name for name in names if name not in _FIRST + SIDES)]
    return Table(title, rows.select([*shown, *SIDES]), is_result=True, linked=linked, behind=_BASKETS)


def rule_views(title: str, rows: pa.RecordBatch, linked: Linked | None = None) -> list[View]:
    drawn = rows.select(["rule", "support", "confidence", "lift", *SIDES])
    return [rule_table(title, rows, linked), RulePlot("Plot", drawn, _BASKETS), Network("Network", drawn, _BASKETS)]


def summary_tree(rows: pa.RecordBatch, leaders: Ints) -> Tree:
    """The rules that set a direction, those with most followers first, and under each its followers."""
    followers = np.bincount(leaders[leaders >= 0], minlength=len(rows))
    leading = np.flatnonzero(leaders < 0)
    leading = leading[np.argsort(-followers[leading], kind="stable")[:_LEADERS]]
    shown = np.append(leading, np.flatnonzero(np.isin(leaders, leading))[:_FOLLOWERS])
    node_of = np.full(len(rows) + 1, -1)
    node_of[shown] = np.arange(len(shown))
    nodes = rows.select(["rule", "confidence", "lift"]).take(shown)
    counts = pa.array(followers[shown], mask=leaders[shown] >= 0)
    return Tree("Summary", nodes.add_column(1, "followers", counts), node_of[leaders[shown]])
