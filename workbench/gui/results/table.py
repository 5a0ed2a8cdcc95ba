"""A table that can be searched and sorted while it grows, and seen as histograms."""

import time
from typing import NamedTuple

import pyarrow as pa
from PySide6.QtCore import QSignalBlocker, Qt, QTimer
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QStackedWidget

from workbench.core.base import figures
from workbench.core.base.kernels import Ints
from workbench.core.box.views import Histogram, Table
from workbench.core.rows.columns import holds_rules
from workbench.gui.results import item_filter
from workbench.gui.results.export import Offer, as_data, as_database
from workbench.gui.results.histogram import HistogramPane
from workbench.gui.results.pane import Pane
from workbench.gui.results.queries import RowQuery, answer, distributions
from workbench.gui.widgets import theme
from workbench.gui.widgets.grid import RowGrid
from workbench.gui.widgets.tasks import BackgroundTask
from workbench.sharing.tables import InParts

_REST = 3
"""While rows keep coming, a query is answered again only after this many times as long as it took."""


class _QueryResult(NamedTuple):
    view: Table
    query: RowQuery
    order: Ints | None = None
    histogram: Histogram | None = None
    items: list[str] | None = None


def _every_row(view: Table, query: RowQuery | None = None) -> InParts:
    """All of an output, or the rows that have a query's words, read from the disk a part at a time."""

    def found(part: pa.RecordBatch) -> pa.RecordBatch:
        return part.take(answer(pa.Table.from_batches([part]), RowQuery(query.words), items)) if query else part

    assert view.every_row is not None
    items = item_filter.items_in(view.table()) if query and holds_rules(view.rows.schema) else None
    return InParts(view.rows.schema, map(found, view.every_row()), len(view.rows) + view.earlier)


class TablePane(Pane[Table]):
    """A table with a search field. It follows an output, unless the analyst has scrolled away from where it ends.

    An answer of many rows, such as a ranking, is followed to its first row.
    """

    def __init__(self, *, bars: bool = False) -> None:
        super().__init__()
        self.grid = RowGrid(bars=bars)
        self.search = QLineEdit(placeholderText="Search", clearButtonEnabled=True)
        self.completer = item_filter.ItemCompleter(self)
        self.count = theme.label(role=theme.MUTED, wraps=False, points=-1)
        self.as_histogram = theme.tool_button("chart-histogram", "Show each column as a histogram")
        self.as_histogram.setCheckable(True)
        self.histogram: HistogramPane | None = None
        self._shown: _QueryResult | None = None
        self._is_working = self._follows = False
        self._rested = QTimer(self, singleShot=True)
        self._rested.timeout.connect(self._refresh)
        self._stack = QStackedWidget()
        self._stack.addWidget(self.grid)
        if not bars:
            self.column.addLayout(row := QHBoxLayout())
            for widget in (self.search, self.count, self.as_histogram):
                row.addWidget(widget, int(widget is self.search))
        self.column.addWidget(self._stack, 1)
        header = self.grid.horizontalHeader()
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorClearable(True)
        self.grid.setSortingEnabled(True)
        for signal in (header.sortIndicatorChanged, self.search.textChanged, self.as_histogram.toggled):
            signal.connect(self._ask_again)

    @property
    def is_settled(self) -> bool:
        """Whether what is on show answers the latest query on the latest rows."""
        shown = self._shown
        if shown is None or shown.view is not self.view:
            return self.view is None
        return self._is_as_asked(shown)

    def start_afresh(self, *, is_running: bool) -> None:
        self.view, self._shown, self._follows = None, None, is_running
        self.search.clear()
        self.completer.forget()
        self.as_histogram.setChecked(False)
        with QSignalBlocker(header := self.grid.horizontalHeader()):
            header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self.grid.show_rows(pa.table({}))

    def draw(self, view: Table) -> None:
        if (has_rules := holds_rules(view.rows.schema)) != (self.search.completer() is not None):
            self.search.setCompleter(self.completer if has_rules else None)  # type: ignore[arg-type]
            self.search.setPlaceholderText(item_filter.PROMPT if has_rules else "Search")
            self.search.setToolTip(theme.tip(item_filter.HELP if has_rules else ""))
        if not self._rested.isActive():
            self._refresh()

    def show_as_pinned(self, chosen: tuple[str, ...]) -> None:
        self.search.hide()
        self.as_histogram.hide()

    def why_not_pinned(self) -> str:
        if self.as_histogram.isChecked():
            return "A pin would show the table's rows. To pin a histogram, wire a chart box and pin that."
        if self.search.text().strip():
            return "A pin would show the rows that the search leaves out. Clear it, or wire a filter box and pin that."
        return ""

    def offers(self) -> list[Offer]:
        if self._shown is None:
            return []
        view, query, order, histogram, _ = self._shown
        if histogram is not None and self.histogram is not None:
            return self.histogram.offers()
        kept, is_on_disk = len(view.rows), bool(view.earlier and view.every_row)
        if is_on_disk:
            offers = [as_data(view.title, lambda: _every_row(view), f"All {kept + view.earlier:,} rows…")]
        else:
            label = f"{'The last' if view.earlier else 'All'} {figures.count(kept, 'row')}…"
            offers = [as_data(view.title, view.table, label)]
        if is_on_disk and query.words:
            offers.append(as_data(view.title, lambda: _every_row(view, query), "All those that the search finds…"))
        if order is not None:
            label = f"The {figures.count(len(order), 'row')} found" if query.words else "The same, as sorted"
            label += f", of the last {kept:,}…" if view.earlier else "…"
            offers.append(as_data(view.title, lambda: view.table().take(order), label))
        return offers + ([as_database(view.title, view.linked)] if view.linked else [])

    def _query(self) -> RowQuery:
        header = self.grid.horizontalHeader()
        column = header.sortIndicatorSection()
        is_descending = column >= 0 and header.sortIndicatorOrder() == Qt.SortOrder.DescendingOrder
        return RowQuery(tuple(self.search.text().split()), column, is_descending)

    def _is_as_asked(self, found: _QueryResult) -> bool:
        return found.query == self._query() and (found.histogram is not None) == self.as_histogram.isChecked()

    def _ask_again(self) -> None:
        self._rested.stop()
        self._refresh()

    def _refresh(self) -> None:
        view, query, wants_histogram = self.view, self._query(), self.as_histogram.isChecked()
        if view is None or self.is_settled:
            return
        if query == RowQuery() and not wants_histogram:
            self._show(_QueryResult(view, query))
        elif not self._is_working:

            def work(_: object) -> _QueryResult:
                items = item_filter.items_in(view.table()) if holds_rules(view.rows.schema) else None
                order = answer(view.table(), query, items)
                histogram = distributions(view.title, view.table().take(order)) if wants_histogram else None
                return _QueryResult(view, query, order, histogram, items)

            self._is_working, self._began = True, time.perf_counter()
            BackgroundTask(self, work, self._accept, self._fail)

    def _accept(self, found: _QueryResult) -> None:
        self._is_working = False
        if self.view is not None and found.view.title == self.view.title and self._is_as_asked(found):
            self._show(found)
            self._rested.start(round(1000 * _REST * (time.perf_counter() - self._began)))
        else:
            self._refresh()

    def _fail(self, reason: str) -> None:
        self._is_working = False
        self.count.setText("cannot do that")
        self.count.setToolTip(theme.tip(reason))

    def _show(self, found: _QueryResult) -> None:
        before, self._shown, view, bar = self._shown, found, found.view, self.grid.verticalScrollBar()
        if before is None or before.query != found.query:
            place, follows = 0, self._follows and found.query.column < 0
        else:
            dropped = view.earlier - before.view.earlier if found.order is None else 0
            place = bar.value() - dropped
            is_at_end = bar.value() in (bar.maximum(), self._end_of(before))
            follows = is_at_end and found.query.column < 0 and (self._follows or bar.value() > 0)
        self.grid.show_rows(view.table(), found.order)
        self.grid.updateGeometries()
        bar.setValue(self._end_of(found) if follows and view.output else place)
        self._show_count(found)
        if found.items is not None:
            self.completer.offer(found.items)
        if found.histogram is not None:
            if self.histogram is None:
                self._stack.addWidget(histogram := HistogramPane())
                self.histogram = histogram
            self.histogram.show_view(found.histogram)
        self._stack.setCurrentIndex(int(found.histogram is not None))

    def _end_of(self, found: _QueryResult) -> int:
        """The scroll position at which the latest answer begins, or the last rows are in sight."""
        first = len(found.view.rows) - found.view.latest
        if found.order is not None:
            first = int(found.order.searchsorted(first))
        return max(0, min(first, self.grid.verticalScrollBar().maximum()))

    def _show_count(self, found: _QueryResult) -> None:
        kept, earlier = len(found.view.rows), found.view.earlier
        whole = f"the last {kept:,}" if earlier else figures.count(kept, "row")
        self.count.setText(
            f"{len(found.order):,} of {whole}" if found.order is not None and found.query.words else whole
        )
        advice = "An export has them all." if found.view.every_row else "To keep them all, wire a write_file."
        self.count.setToolTip(f"Of {kept + earlier:,} rows. {advice}" if earlier else "")
