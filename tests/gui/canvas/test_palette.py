import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import Qt

from workbench.catalog import CATALOG
from workbench.gui.canvas.palette import RUN
from workbench.gui.canvas.titles import TITLES, title

SEARCHES = {
    "read_file": ["csv", "Excel", "load data"],
    "write_file": ["export", "save csv"],
    "verticalize": ["unpivot", "melt"],
    "naive_bayes": ["naïve", "bayes", "classifier", "predict"],
    "bagging": ["weighted bagging", "bootstrap"],
    "adaptive_forest": ["random forest"],
    "boosted_trees": ["xgboost", "gradient boosting"],
    "knn": ["k-NN", "nearest neighbor"],
    "decision_tree": ["C4.5"],
    "itemsets": ["apriori", "FP-growth", "market basket"],
    "rules": ["association"],
    "stream_kmeans": ["cluster", "clustering", "k-means", "kmeans", "k means", "segmentation"],
    "anomaly": ["outliers", "anomaly detection"],
    "adwin": ["drift", "concept drift"],
    "changes": ["change point"],
    "cusum": ["page-hinkley"],
    "aggregate": ["group by", "moving average"],
    "standardize": ["normalize"],
    "evaluate": ["accuracy", "confusion matrix"],
    "generate_sea": ["sea"],
}


def in_sight(palette):
    items = map(palette.item, range(palette.count()))
    view = palette.viewport().rect()
    return [it.data(RUN) for it in items if not it.isHidden() and view.contains(palette.visualItemRect(it).center())]


def test_the_six_methods_head_the_palette_and_the_generators_unfold_on_request(analyst):
    palette = analyst.tab.box_list
    assert analyst.window.width() <= 1366 and analyst.window.height() <= 768
    assert {"verticalize", "naive_bayes", "bagging", "swim", "itemsets", "stream_kmeans"} < set(in_sight(palette)[:9])
    (heading,) = palette.findItems("Generators", Qt.MatchFlag.MatchExactly)
    palette.scrollToItem(heading)
    assert "generate_blobs" not in in_sight(palette)
    analyst.qtbot.mouseClick(palette.viewport(), analyst.left, pos=palette.visualItemRect(heading).center())
    assert "generate_blobs" in in_sight(palette)
    analyst.qtbot.keyClick(palette, analyst.keys.Key_Return)
    assert "generate_blobs" not in in_sight(palette) and not analyst.document.flow.boxes


def test_every_box_is_found_by_its_title_its_name_and_the_words_that_people_use(analyst):
    palette = analyst.tab.box_list
    assert TITLES.keys() == CATALOG.keys()
    wanted = {words: run for run in CATALOG for words in (run, title(run), *SEARCHES.get(run, ()))}
    found = {}
    for words in wanted:
        palette.search.setText(words)
        found[words] = next((it.data(RUN) for it in palette.selectedItems() if it.data(RUN) in in_sight(palette)), None)
    assert found == wanted
