"""Tables whose rows open on a click, and the drawer that shows the rows behind a figure."""

from typing import Any

import numpy as np
import pyarrow as pa
from PySide6.QtCore import QModelIndex, Qt
from PySide6.QtGui import QGuiApplication

from workbench.core.base.figures import count, listing
from workbench.core.box.reasons import DESCRIPTION, Behind, Pick
from workbench.core.box.views import Table
from workbench.core.rows.columns import SIDES, holds_rules
from workbench.gui.results.drawer import Drawer
from workbench.gui.results.export import export_button
from workbench.gui.results.table import TablePane
from workbench.gui.results.why import WhyDrawer
from workbench.gui.widgets import theme


def can_open(view: Any) -> bool:
    return view is not None and view.behind is not None and view.behind.rows is not None


def baskets_of(rule: dict[str, Any]) -> Pick:
    items = [item for side in SIDES for item in rule[side]]
    return Pick(f"Baskets with {listing(items, 6)}", items=items)


def rows_of_cluster(number: int, description: str | None) -> Pick:
    words = "Noise" if number < 0 else f"Cluster {number}"
    return Pick(f"{words}: {description}" if description else words, {"cluster": str(number)})


class RowsDrawer(Drawer[tuple[Table, str]]):
    """The rows as they were at the click, so that they hold still while the run goes on."""

    def __init__(self) -> None:
        super().__init__()
        self.table: OpeningTablePane | None = None
        self.export = export_button(lambda: self.table.offers() if self.table else [])
        self.head.insertWidget(1, self.export, 0, Qt.AlignmentFlag.AlignTop)

    def show_rows(self, behind: Behind, pick: Pick) -> None:
        if self.table is None:
            self.table = OpeningTablePane()
            self.column.addWidget(self.table, 1)
        self.open(pick.words, lambda: _found(behind, pick))

    def shares(self) -> tuple[int, int]:
        return 1, 2

    def clear(self) -> None:
        self.remark.show()
        if self.table is not None:
            self.table.start_afresh(is_running=False)

    def fill(self, found: tuple[Table, str]) -> None:
        assert self.table is not None
        self.table.show_view(found[0])
        self.remark.setText(found[1])
        self.remark.setVisible(bool(found[1]))


def _found(behind: Behind, pick: Pick) -> tuple[Table, str]:
    rows, remark = behind.picked(pick), ""
    if pick.counted is not None and len(rows) < pick.counted:
        remark = f"The last {len(rows):,} of {count(pick.counted, 'row')}; the window has not kept the others."
    elif pick.counted is None and behind.earlier and behind.rows is not None:
        remark = f"From the last {count(len(behind.rows), 'row')}, which are all that the window keeps."
    if behind.explainer is not None:  # the latest come first, since the model has changed least since those
        rows = rows.take(np.arange(len(rows))[::-1])
    return Table("Rows", rows, explainer=behind.explainer), remark


class OpeningTablePane(TablePane):
    """A click on a prediction says why. One on a rule or a cluster opens its rows."""

    def __init__(self) -> None:
        super().__init__()
        self.why, self.behind = WhyDrawer(), RowsDrawer()
        grids = self.grid.parentWidget()
        assert grids is not None
        self.behind.attach(self, grids, Qt.Orientation.Vertical)
        self.why.attach(self, self.behind.halves, Qt.Orientation.Horizontal)
        self.hint = theme.label(role=theme.MUTED, wraps=False, points=-1)
        self.column.addWidget(self.hint)
        self.grid.clicked.connect(self._open)
        self.grid.activated.connect(self._open)

    def start_afresh(self, *, is_running: bool) -> None:
        super().start_afresh(is_running=is_running)
        self.why.shut()
        self.behind.shut()

    def draw(self, view: Table) -> None:
        super().draw(view)
        hint = "Click a row to see the rows behind it." if can_open(view) else ""
        self.hint.setText("Click a row to see why." if view.explainer else hint)
        self.hint.setVisible(bool(self.hint.text()))

    def _open(self, index: QModelIndex) -> None:
        """With a key held, the analyst is choosing rows to copy."""
        view, model = self.view, self.grid.rows
        if view is None or QGuiApplication.keyboardModifiers() or len(self.grid.selectionModel().selectedRows()) > 1:
            return
        row = model.rows.slice(index.row() if model.order is None else int(model.order[index.row()]), 1)
        if view.explainer is not None:
            self.why.explain(view.explainer, row)
        elif view.behind is not None and can_open(view):
            self.behind.show_rows(view.behind, _pick_of(row))


def _pick_of(row: pa.Table) -> Pick:
    (values,) = row.to_pylist()
    if holds_rules(row.schema):
        return baskets_of(values)
    return rows_of_cluster(values["cluster"], values.get(DESCRIPTION))
