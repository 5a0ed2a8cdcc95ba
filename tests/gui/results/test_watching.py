import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from tests.harness import box


def read_out(analyst, x, y):
    """The plot may still be finding its size."""
    pane = analyst.tab.results.pane
    analyst.point_at(pane.plot, x, y)
    return pane.legend.label.text().replace("&nbsp;", " ")


def test_changes_are_drawn_and_named_under_the_pointer_and_buckets_are_to_scale(analyst, tmp_path):
    boxes = {"g": box("generate_classes", rows=6000, drift=3000), "nb": box("naive_bayes", "g")}
    boxes |= {"score": box("evaluate", "nb"), "watch": box("cusum", "nb")}
    boxes |= {"far": box("compute", "g", column="x4", formula="x4 + 1e6"), "level": box("adwin", "far")}
    analyst.open(tmp_path / "flow.json", boxes | {"bars": box("histogram", "g", method="equal_frequency")})
    analyst.tab.charts.unfold.click()
    analyst.run()
    results = analyst.tab.results
    analyst.wait(lambda: len(analyst.tab.charts.precision.changes.getData()[0]))
    analyst.click("score")
    row = results.pane.changes.getData()[0][0]
    assert 3000 < row < 3100
    analyst.wait(lambda: "change: watch" in read_out(analyst, row, 50))

    analyst.click("level")
    low, high = results.pane.plot.viewRange()[1]
    assert 1e6 - 10 < low < 1e6 < high < 1e6 + 10

    analyst.click("bars")
    edges, ((ranges, counts),) = results.pane.view.edges, results.pane.view.columns.values()
    analyst.wait(lambda: f"{ranges[0]}: {counts[0]} rows" in read_out(analyst, edges[:2].mean(), 1))
    assert results.pane.plot.viewRange()[0] == pytest.approx(edges[[0, -1]])
