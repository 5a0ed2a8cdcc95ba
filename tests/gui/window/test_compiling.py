import threading

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from tests.harness import box
from workbench.catalog import CATALOG
from workbench.gui.window import compiling
from workbench.preparation.compilers import Progress


class IdleCompilers:
    """Notes what is asked of it, and starts no process."""

    progress, is_closed = Progress(1, 4, True, True), False

    def want(self, boxes, *, processes_for_others):
        self.wanted, self.for_others = list(boxes), processes_for_others

    def close(self):
        self.is_closed = True


def test_the_canvas_is_compiled_first_and_a_run_that_waits_shows_the_progress(analyst, tmp_path, monkeypatch):
    compilers, compiled = IdleCompilers(), threading.Event()
    monkeypatch.setattr(compiling, "Compilers", lambda processes: compilers)
    monkeypatch.setattr(CATALOG["select"], "open", lambda self: compiled.wait(120))
    analyst.window.statusBar().addPermanentWidget(bar := compiling.CompilingBar(analyst.window.tabs))
    analyst.open(
        tmp_path / "flow.json", {"in": box("generate_blobs", rows=None, rate=100), "some": box("select", "in")}
    )
    analyst.wait(lambda: compilers.wanted == ["generate_blobs", "select"])
    assert compilers.for_others > 0 and bar.isVisible() and bar.words.text().endswith("canvas, once: 1 of 4 parts")
    analyst.press("run")
    analyst.wait(lambda: bar.words.text().startswith("Run is waiting"))
    assert compilers.for_others == 0 and (bar.bar.value(), bar.bar.maximum()) == (1, 4)
    compiled.set()
    analyst.wait(lambda: compilers.wanted == [])
    analyst.press("stop")
    compilers.progress = Progress(9, 9, False, False)
    analyst.wait(lambda: compilers.for_others > 0 and not bar.isVisible())
    bar.shut()
    assert compilers.is_closed
