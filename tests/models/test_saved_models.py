import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.cases.flows import table
from tests.core.engine.test_edits import Live
from tests.harness import box, problems, run
from tests.models.test_learners import LEARNERS, each_of
from workbench.core.base.errors import FlowError, RunError
from workbench.core.flow.flow_file import from_json
from workbench.sharing.packing import pack
from workbench.sharing.uses import IncludedData

SAVED = LEARNERS | {"linear_regression": ("linear_regression", {"target": "y"})}
SAVED["boosted numbers"] = ("boosted_trees", {"target": "y", "trees": 10})
FIXTURE = Path(__file__).parents[1] / "fixtures" / "models_v1.zip"


def saving(learner, folder, rows=900):
    """What it predicts for new rows, once trained."""
    model = learner({"learn": "rows", "classify": "new"}, save="m.model")
    return run({"rows": table(rows), "new": table(250, 1), "m": model}, folder=folder)["m"]


def scoring(rows, path="m.model"):
    return {"new": rows, "m": box("saved_model", "new", path=path)}


@each_of(SAVED)
def test_a_saved_model_predicts_in_another_flow_as_it_did_in_its_own(learner, tmp_path):
    expected = saving(learner, tmp_path)
    found = run(scoring(table(250, 1).select([2, 3, 1, 0])), folder=tmp_path, batch_rows=31)["m"]
    assert found["prediction"] == expected["prediction"] and found["actual"] == expected["actual"]
    assert found[found.column_names[2]].to_pylist() == pytest.approx(expected[found.column_names[2]].to_pylist())


def test_a_saved_regression_keeps_the_terms_of_many_columns_with_gaps(tmp_path):
    draw = np.random.default_rng(0)
    rows = pa.table({name: pa.array(draw.normal(size=200), mask=draw.random(200) < 0.2) for name in "abcdefy"})
    model = box("linear_regression", {"learn": "rows", "classify": "new"}, save="m.model")
    expected = run({"rows": rows, "new": rows, "m": model}, folder=tmp_path).column("m", "prediction")
    assert run(scoring(rows), folder=tmp_path).column("m", "prediction") == expected


@pytest.mark.parametrize(("version", "models"), [(1, 9), (2, 3)])
def test_models_of_each_format_predict_as_they_did(version, models, tmp_path):
    shutil.unpack_archive(FIXTURE.with_name(f"models_v{version}.zip"), tmp_path)
    recorded = json.loads((tmp_path / "expected.json").read_text())
    rows = pa.Table.from_pylist(recorded.pop("rows"))
    assert len(recorded) == models
    for name, expected in recorded.items():
        assert run(scoring(rows, name), folder=tmp_path).column("m", "prediction") == pytest.approx(expected), name


def rewritten(original, path, change):
    with zipfile.ZipFile(io.BytesIO(original)) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))


ALTERED = ("naive_bayes", "adaptive_forest", "knn", "bagging", "linear_regression", "boosted_trees")


@each_of({name: SAVED[name] for name in ALTERED})
def test_a_model_with_altered_arrays_is_refused_or_runs_but_never_crashes(learner, tmp_path):
    saving(learner, tmp_path, 400)
    original, draw, refused = (tmp_path / "m.model").read_bytes(), np.random.default_rng(0), 0
    arrays = [name for name in zipfile.ZipFile(tmp_path / "m.model").namelist() if name.endswith(".npy")]

    def spoil(name, data):
        if name != chosen:
            return data
        array, way = np.load(io.BytesIO(data)), draw.integers(3)
        if way and array.size:
            array.flat[draw.integers(array.size)] = draw.choice([-2, -1, 0, 7, 10**9])
        np.save(file := io.BytesIO(), array if way else array.ravel()[1:])
        return file.getvalue()

    for chosen in arrays * (40 // len(arrays)):  # noqa: B007 - spoil reads it
        rewritten(original, tmp_path / "m.model", spoil)
        try:
            run(scoring(table(250, 1)), folder=tmp_path)
        except (RunError, FlowError) as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused


def test_what_is_not_a_model_or_does_not_fit_is_named(tmp_path):
    saving(lambda on, **using: box("knn", on, **using), tmp_path, 50)
    original, path = (tmp_path / "m.model").read_bytes(), tmp_path / "m.model"
    lacking = problems(scoring(table(5).drop_columns("x")), folder=tmp_path)[0]
    assert "the model needs every column" in lacking and 'no column "x"' in lacking
    assert '"x" is number in m.model' in problems(scoring(table(1).set_column(0, "x", [["a"]])), folder=tmp_path)[0]
    rewritten(original, path, lambda _, data: data.replace(b'model": 2', b'model": 3'))
    assert "later version" in problems(scoring(table(5)), folder=tmp_path)[0]
    for content in (b"", b"a,b\n1,2", original[:-30]):
        path.write_bytes(content)
        assert "is not a saved model" in problems(scoring(table(5)), folder=tmp_path)[0]
    np.save(pickled := io.BytesIO(), np.array([print]))
    rewritten(original, path, lambda name, data: pickled.getvalue() if name.endswith("npy") else data)
    with pytest.raises((RunError, FlowError), match="damaged"):
        run(scoring(table(5)), folder=tmp_path)


def test_a_failed_or_empty_run_leaves_the_last_model_alone(tmp_path):
    saving(lambda on, **using: box("knn", on, **using), tmp_path, 50)
    before = (tmp_path / "m.model").read_bytes()
    run({"rows": table(0), "m": box("knn", "rows", save="m.model")}, folder=tmp_path)
    with pytest.raises(RunError):
        many = pa.table({"x": np.ones(1500), "id": np.arange(1500.0)})
        run({"rows": many, "m": box("knn", "rows", save="m.model")}, folder=tmp_path, batch_rows=100)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_flow_that_is_shared_with_samples_has_its_whole_model(tmp_path):
    saving(lambda on, **using: box("knn", on, **using), tmp_path)
    pack(
        from_json({"mmdl": 1, "boxes": scoring(box("generate_sea"))}, tmp_path),
        tmp_path / "flow.zip",
        IncludedData.SAMPLE,
    )
    assert zipfile.ZipFile(tmp_path / "flow.zip").read("data/m.model") == (tmp_path / "m.model").read_bytes()


def test_a_model_of_a_window_says_so(tmp_path):
    notes = (
        run({"rows": table(300), "m": box("knn", "rows", window=99, save="m.model")}, folder=tmp_path).box("m").notes
    )
    assert "set window to null" in notes["window"] and "model of 99 rows" in notes["saved"]
    assert "model of 99 rows" in run(scoring(table(5)), folder=tmp_path).box("m").notes["model"]


def test_a_box_that_an_edit_restarts_does_not_replace_a_whole_model(tmp_path):
    boxes = {"rows": table(2000), "m": box("knn", "rows", save="m.model")}
    run(boxes, folder=tmp_path)
    before, live = (tmp_path / "m.model").read_bytes(), Live(boxes, folder=tmp_path, rate=5000)
    live.steps(40), live.edit(m=box("knn", "rows", save="m.model", neighbours=3)), live.finish()
    assert 0 < live.box("m").learnt < 2000 and (tmp_path / "m.model").read_bytes() == before
