"""The processor time that each kind of chart takes for ten million rows, and to redraw them."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QApplication

from tests.harness import box, run
from workbench.gui.results.chart import ChartPane

ROWS, REDRAWS = 10_000_000, 5
CHARTS = {
    "A line": {"y": "v", "colour": "none"},
    "Twelve lines": {"y": "v", "colour": "sensor"},
    "Bars": {"x": "sensor", "y": "v"},
    "A scatter": {"x": "w", "y": "v", "colour": "none"},
    "A histogram": {"x": "v"},
    "A heat map": {"kind": "heatmap", "x": "w", "y": "v"},
}


def main():
    app, (v, w), at = QApplication([]), np.random.default_rng(0).normal(size=(2, ROWS)), np.arange(ROWS)
    sensors = pa.array([f"s{it}" for it in range(12)]).take(at % 12)
    table = pa.table({"at": pa.array(at * 10**6, pa.timestamp("us")), "v": v, "w": w, "sensor": sensors})
    run({"rows": table[:10], "it": box("chart", "rows")})
    pane = ChartPane()
    pane.resize(1300, 600)
    pane.show()
    for name, using in CHARTS.items():
        began = time.process_time()
        (view,) = run({"rows": table, "it": box("chart", "rows", **using)}).box("it").views()
        seconds = time.process_time() - began
        pane.show_view(view)
        app.processEvents()
        began = time.process_time()
        for _ in range(REDRAWS):
            pane.redraw()
            pane.grab()
        print(f"| {name} | {seconds:.1f} | {1000 * (time.process_time() - began) / REDRAWS:.0f} |", flush=True)
    pane.deleteLater()
    app.sendPostedEvents(None, QEvent.Type.DeferredDelete)


if __name__ == "__main__":
    main()
