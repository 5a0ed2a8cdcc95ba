import numpy as np
import pytest
from sklearn.decomposition import PCA

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QPointF
from PySide6.QtGui import QImage

from tests.harness import box, run
from workbench.sharing.drawings import draw

BLOBS = box("generate_blobs", rows=3000, dimensions=6, blobs=4)


def scatter_of(name, **using):
    return run({"g": BLOBS, "it": box(name, "g", **using)}).box("it").views()[0]


@pytest.mark.parametrize("scale", [False, True])
def test_a_projection_is_scikit_learns_and_keeps_its_bearings(scale):
    view = scatter_of("birch", clusters=4, scale=scale, half_life=None)
    rows = np.column_stack(run({"g": BLOBS})["g"].columns[:-1])
    plane = view.plane()
    theirs = PCA(2).fit_transform(view.points / (rows.std(axis=0) if scale else 1))
    assert np.abs(view.projected(plane).points) == pytest.approx(np.abs(theirs), abs=1e-3)
    turned = plane @ np.array([[0.6, 0.8], [0.8, -0.6]])
    assert view.plane(turned) == pytest.approx(turned, abs=1e-3)


def test_a_picture_has_a_projection_with_microclusters_unless_columns_are_chosen():
    view = scatter_of("clustream", clusters=4, fit="stream")
    whole, chosen = (draw(view, "svg", columns).decode() for columns in ((), ("x3", "x5")))
    assert ">projection 1<" in whole and ">microclusters<" in whole and ">x5<" in chosen and "projection" not in chosen


def test_the_window_draws_microclusters_noise_and_a_projection(analyst, tmp_path, pick_file):
    boxes = {
        "g": BLOBS,
        "tree": box("birch", "g", clusters=4, fit="stream"),
        "dense": box("dbscan", "g", radius=0.07, fit="stream"),
    }
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.run()
    analyst.click("tree")
    pane = analyst.tab.results.pane
    assert len(pane.microclusters.data) == len(pane.view.microclusters) > 4 == len(pane.centres.data)
    assert pane.centres.data["x"].tolist() == pane.view.centres[:, 0].tolist()

    pane.projection.click()
    assert pane.centres.data["x"] == pytest.approx(pane.view.projected(pane.view.plane()).centres[:, 0])
    pick_file(picture := tmp_path / "projection.png")
    analyst.export(analyst.tab.results.export, "A picture", picture)
    assert QImage(str(picture)).width() > 1000

    analyst.click("dense")
    noise = pane.shown.points[pane.view.groups < 0]
    assert not len(pane.microclusters.data) and len(pane.outliers.data) == len(noise) > 0
    assert sum(len(item.data) for item in pane.groups) == 2000 - len(noise)
    pane.plot.pointer = QPointF(*noise[0])
    pane.plot.pointed.emit()
    assert "noise" in pane.legend.label.text()
