"""What a model goes by: the reasons for one prediction, and the ranking of its columns."""

import pyarrow as pa

from workbench.core.base import figures
from workbench.core.box.reasons import Explainer, Why
from workbench.core.box.views import Ranking
from workbench.core.rows.columns import ARROW
from workbench.gui.results.bars import Bar, Bars
from workbench.gui.results.drawer import Drawer
from workbench.gui.results.pane import Pane
from workbench.gui.widgets import theme
from workbench.gui.widgets.tasks import BackgroundTask

_MOST_STEPS = 12
_NEGLIGIBLE = 0.005


class WhyDrawer(Drawer[Why]):
    def __init__(self) -> None:
        super().__init__()
        self.answer, self.path, self.bars = theme.label(), theme.label(), Bars()
        for widget in (self.answer, self.path, self.bars):
            self.column.insertWidget(self.column.count() - 1, widget, int(widget is self.bars))

    def explain(self, explainer: Explainer, prediction: pa.Table) -> None:
        said = {name: prediction.column(name)[0].as_py() for name in {"row", "prediction"} & {*prediction.schema.names}}
        row = f"Row {said['row']:,}" if isinstance(said.get("row"), int) else "This row"
        what = figures.cell(said.get("prediction"))[:60]
        self.open(f"{row}: why {what}?" if what else f"{row} had no prediction", lambda: explainer.why(prediction))

    def shares(self) -> tuple[int, int]:
        return 5, 4

    def clear(self) -> None:
        self.answer.clear()
        self.path.hide()
        self.bars.show_bars([])

    def fill(self, found: Why) -> None:
        self.remark.setText(found.model)
        self.answer.setText(found.answer)
        steps = [*found.path[:_MOST_STEPS], *(["…"] if len(found.path) > _MOST_STEPS else [])]
        self.path.setText("Path: " + f" {ARROW} ".join(step[:80] for step in steps))
        self.path.setVisible(bool(steps))
        lines, bars = found.effects.to_pylist(), []
        largest = abs(lines[0]["effect"]) if lines else 0.0
        for line in (it for it in lines if abs(it["effect"]) > _NEGLIGIBLE * largest):
            size = line["effect"]
            figure = f"{100 * abs(size):.1f} points" if found.are_shares else figures.rough(abs(size), largest / 10)
            bars.append(Bar(f"{line['column']} = {line['value']}", size, ("+" if size > 0 else "−") + figure))
        self.bars.show_bars(bars)


class RankingPane(Pane[Ranking]):
    """The last ranking stays on show while a newer model's is worked out."""

    def __init__(self) -> None:
        super().__init__()
        self.remark, self.bars = theme.label(role=theme.MUTED, points=-1), Bars()
        self.column.addWidget(self.remark)
        self.column.addWidget(self.bars, 1)
        self._is_working, self._subject = False, 0

    def start_afresh(self, *, is_running: bool) -> None:
        self.view, self._subject = None, self._subject + 1
        self.remark.setText("Working…")
        self.bars.show_bars([])

    def draw(self, view: Ranking) -> None:
        subject = self._subject

        def show(ranking: pa.Table | str) -> None:
            self._is_working = False
            if subject == self._subject:
                self._show(view, ranking)
            if view is not self.view:
                self.redraw()

        if not self._is_working:
            self._is_working = True
            BackgroundTask(self, lambda _: view.table(), show, show)

    def _show(self, view: Ranking, ranking: pa.Table | str) -> None:
        if isinstance(ranking, str):
            self.remark.setText(f"Cannot tell: {ranking.rstrip('.')}.")
            return
        lines = list(zip(*ranking.to_pydict().values(), strict=True))
        how = "How much each column moves" if any(share for _, share in lines) else "No column moves"
        self.remark.setText(f"{how} the answers of {view.explainer.model}.")
        self.bars.show_bars([Bar(name, share, f"{share:.1%}") for name, share in lines])
