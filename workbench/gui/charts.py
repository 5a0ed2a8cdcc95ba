"""The three live charts under the canvas."""

from PySide6.QtWidgets import QHBoxLayout, QPushButton, QWidget

from workbench.core.monitor import Snapshot
from workbench.gui import theme
from workbench.gui.plot import CurvePlot, Line


class Charts(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.response = CurvePlot("Response time", "ms", 1e3, "seconds")
        self.memory = CurvePlot("Memory", "MB", 1e-6, "seconds")
        self.precision = CurvePlot("Precision", "%", 100, "seconds")
        self.measure = QPushButton(theme.icon("bullseye-arrow"), "Measure precision")
        self.measure.setToolTip("Add an evaluate box to each model that has none")
        self.precision.column.insertWidget(1, self.measure)
        row = QHBoxLayout(self)
        row.setContentsMargins(4, 0, 4, 0)
        for chart in (self.response, self.memory, self.precision):
            row.addWidget(chart, 1)

    def show_snapshot(self, snapshot: Snapshot) -> None:
        for chart, curves in ((self.response, snapshot.response), (self.memory, snapshot.memory)):
            chart.show_lines(
                {
                    name: Line(name, points, index, right=name == "process")
                    for index, (name, points) in enumerate(curves.items())
                },
                snapshot.seconds,
            )
        models = list(dict.fromkeys(model for model, _ in snapshot.precision))
        lines = {}
        for model in models:
            measures = [measure for owner, measure in snapshot.precision if owner == model]
            for index, measure in enumerate(measures):
                name = measure if index or len(models) == 1 else f"{model}: {measure}"
                lines[model, measure] = Line(
                    name, snapshot.precision[model, measure], models.index(model), dashed=index > 0
                )
        self.precision.show_lines(lines, snapshot.seconds)
        for chart in (self.response, self.memory, self.precision):
            chart.show_marks(snapshot.k_marks)
