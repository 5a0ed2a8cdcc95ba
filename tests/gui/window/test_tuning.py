import numpy as np
import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from tests.harness import box, run
from workbench.catalog import CATALOG
from workbench.core.box.params import validate
from workbench.core.flow.flow import BoxSpec, Flow
from workbench.gui.editing import tuning
from workbench.gui.window.tuning_dialog import TuningDialog


def try_values(analyst, name, parameter, values=None):
    analyst.click(name)
    analyst.qtbot.mouseClick(analyst.tab.settings.form.tune, analyst.left)
    dialog = analyst.tab.findChild(TuningDialog)
    dialog.parameter.setCurrentText(parameter)
    if values:
        dialog.values.setText(values)
    analyst.qtbot.mouseClick(dialog.go, analyst.left)
    analyst.wait(dialog.verdict.text)
    return dialog


@pytest.mark.slow
def test_the_best_value_is_kept_as_one_edit_and_the_trial_writes_nothing(analyst, tmp_path):
    def accuracy(window):
        rows = run({"rows": source, "m": box("naive_bayes", "rows", window=window)})["m"].to_pylist()
        return np.mean([row["prediction"] == row["actual"] for row in rows if row["prediction"] is not None])

    source = box("generate_classes", rows=3000)
    boxes = {"rows": source, "bayes": box("naive_bayes", "rows", window=5, save="kept.model")}
    analyst.open(tmp_path / "flow.json", boxes | {"out": box("write_file", "bayes", path="out.csv")})
    before = analyst.document.flow
    dialog = try_values(analyst, "bayes", "window", "20, 2000, 100")
    alone = {window: accuracy(window) for window in (5, 20, 100, 2000)}
    best, shown = max(alone, key=alone.get), dialog.grid.rows.rows.to_pylist()
    assert {int(row["window"]): row["accuracy"] for row in shown} == pytest.approx(alone, abs=1e-3)
    assert shown[0]["window"] == str(best) != "5" and f"window is now {best}" in dialog.verdict.text()
    assert analyst.document.flow == before.with_param("bayes", "window", best)
    assert not [*tmp_path.glob("*.csv"), *tmp_path.glob("*.model")]
    analyst.document.history.undo()
    assert analyst.document.flow == before


@pytest.mark.slow
def test_a_regression_keeps_the_least_error_and_a_clusterer_the_true_number(analyst, tmp_path):
    draw = np.random.default_rng(0)
    x = draw.normal(size=900)
    rows = np.column_stack((x, 3 * x + draw.normal(size=900)))
    np.savetxt(tmp_path / "line.csv", rows, "%.4f", ",", header="x,y", comments="")
    corners = np.array([[0, 0], [9, 0], [0, 9], [9, 9]])[draw.integers(4, size=900)] + draw.normal(size=(900, 2))
    np.savetxt(tmp_path / "four.csv", corners, "%.4f", ",", header="x,y", comments="")
    boxes = {"line": box("read_file", path="line.csv"), "fit": box("linear_regression", "line", window=4)}
    boxes |= {"four": box("read_file", path="four.csv"), "groups": box("stream_kmeans", "four", clusters=2)}
    analyst.open(tmp_path / "flow.json", boxes)
    dialog = try_values(analyst, "fit", "window", "500")
    assert "window is now 500, which has the best rmse" in dialog.verdict.text()
    dialog.reject()
    analyst.wait(lambda: analyst.tab.findChild(TuningDialog) is None)
    assert "clusters is now 4" in try_values(analyst, "groups", "clusters").verdict.text()


@pytest.mark.parametrize(
    ("rows", "values", "reason"),
    [(None, "3", "the rows of rows do not end"), (100, "0", "neighbours must be"), (100, "5", "give from 1 to 11")],
)
def test_a_trial_that_cannot_be_made_says_why_and_changes_nothing(analyst, tmp_path, rows, values, reason):
    analyst.open(tmp_path / "flow.json", {"rows": box("generate_classes", rows=rows), "near": box("knn", "rows")})
    assert reason in try_values(analyst, "near", "neighbours", values).verdict.text()
    assert analyst.document.history.isClean()


def test_every_value_that_is_suggested_is_one_that_the_box_takes():
    flow = Flow({name: BoxSpec(name) for name in CATALOG})
    offered = [(name, it) for name in CATALOG for it in tuning.tunable(flow, name).values()]
    assert len(offered) > 50 and not tuning.tunable(flow, "forecast")
    for name, parameter in offered:
        values = tuning.usual_values(parameter, parameter.default)
        assert len(values) > 1, (name, parameter.name)
        for value in values:
            validate(CATALOG[name].params_model, {parameter.name: value})
