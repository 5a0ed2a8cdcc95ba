"""Tables as the analyst reads and exports them."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from tests.harness import box
from tests.sharing.test_page import Page
from workbench import examples
from workbench.cli.main import main
from workbench.core.base.figures import percentage
from workbench.core.rows.shown import cell_texts

PUMPS = box("read_file", path=str(examples.SHIPPED / "assets" / "pumps.csv"))


def table_of(analyst, name, title=None):
    analyst.tab.diagram.select(name)
    if title:
        analyst.choose_tab(analyst.tab.results.tabs, title)
    analyst.wait(lambda: analyst.tab.results.pane.is_settled)
    return analyst.tab.results.pane


def first_row(grid):
    """By heading, from left to right."""
    columns = map(grid.horizontalHeader().logicalIndex, range(grid.rows.columnCount()))
    return {grid.rows.rows.field(at).name: grid.rows.text(grid.rowAt(0), at) for at in columns}


def page_texts(tmp_path):
    assert main(["run", str(tmp_path / "flow.json"), "--html", str(tmp_path / "page.html")]) == 0
    return Page((tmp_path / "page.html").read_text()).texts


@pytest.mark.slow
def test_a_ranking_opens_at_its_top_with_columns_that_fit_and_so_does_its_page(analyst, tmp_path):
    names = [f"WHITE HANGING HEART TEA LIGHT HOLDER NO {n}" for n in range(30_000)]
    pa.csv.write_csv(pa.table({"name": names, "sold": np.arange(30_000)}), tmp_path / "sales.csv")
    query = "SELECT name, sum(sold) AS total FROM sales GROUP BY name ORDER BY total DESC"
    boxes = {"sales": box("read_file", path="sales.csv"), "best": box("sql", "sales", query=query)}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.click("best")
    analyst.run()
    grid = table_of(analyst, "best").grid
    assert first_row(grid) == {"name": names[-1], "total": "29999"}
    analyst.tab.results.show_views(())
    analyst.tab.results.show_views(analyst.tab.controls.shown.views["best"], is_running=True)
    assert first_row(grid)["total"] == "29999", "while other boxes still run, too"
    analyst.wait(lambda: grid.columnWidth(0) > grid.fontMetrics().horizontalAdvance(names[-1]) + 12)
    texts = page_texts(tmp_path)
    assert names[-1] in texts and names[0] not in texts and "the first 100 of 30,000 rows" in texts


@pytest.mark.slow
def test_an_export_has_all_of_a_million_and_a_half_rows(analyst, tmp_path, pick_file):
    rows = pa.table({"n": np.arange(1_500_000), "kind": pa.array(["odd", "even", "other"] * 500_000)})
    pa.csv.write_csv(rows, tmp_path / "in.csv")
    analyst.open(tmp_path / "flow.json", {"in": box("read_file", path="in.csv")})
    analyst.run()
    pane = table_of(analyst, "in")
    assert len(pane.view.rows) == 1_000_000
    pick_file(tmp_path / "all.csv")
    analyst.export(analyst.tab.results.export, "All 1,500,000 rows", tmp_path / "all.csv")
    assert pa.csv.read_csv(tmp_path / "all.csv").equals(rows)

    analyst.qtbot.keyClicks(pane.search, "even")
    analyst.wait(lambda: pane.is_settled)
    pick_file(tmp_path / "found.csv")
    analyst.export(analyst.tab.results.export, "All those that the search finds", tmp_path / "found.csv")
    assert np.array_equal(pa.csv.read_csv(tmp_path / "found.csv")["n"], np.arange(1, 1_500_000, 3))


def test_shares_read_as_percentages_and_items_as_words_but_the_analysts_own_numbers_stay(analyst, tmp_path):
    (tmp_path / "in.txt").write_text("tea;milk\n" * 30 + "tea\n" * 10 + "jam\n" * 40)
    (tmp_path / "own.csv").write_text("support,confidence\n0.125,0.625\n")
    boxes = {"in": box("read_file", path="in.txt", format="baskets", delimiter=";"), "sets": box("swim", "in")}
    boxes |= {"rules": box("rules", "sets"), "own": box("read_file", path="own.csv"), "kept": box("filter", "own")}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.run()
    pane = table_of(analyst, "sets")
    analyst.qtbot.keyClicks(pane.search, "37.5% tea")
    analyst.wait(lambda: pane.is_settled)
    row = first_row(pane.grid)
    assert sorted(row["items"].split(", ")) == ["milk", "tea"] and row["support"] == "37.5%"
    assert pane.view.table()["support"].to_pylist().count(0.375) == 2, "an export has the share itself"
    assert first_row(table_of(analyst, "rules").grid)["support"] == "37.5%"
    assert first_row(table_of(analyst, "kept").grid) == {"support": "0.125", "confidence": "0.625"}
    assert {"37.5%", "100.0%", row["items"], "0.125", "0.625"} <= set(page_texts(tmp_path))


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0.0%"), (1, "100.0%"), (0.1234, "12.3%"), (0.00042, "0.042%"), (0.9996, "99.96%"), (-0.25, "-25.0%")],
)
def test_a_small_share_is_not_shown_as_none_nor_a_large_one_as_all(share, text):
    assert percentage(share) == text


@pytest.mark.slow
def test_windows_lead_with_their_dates(analyst, tmp_path):
    analyst.open(tmp_path / "flow.json", {"pumps": PUMPS, "days": box("aggregate", "pumps", window="1 day")})
    analyst.run()
    assert list(first_row(table_of(analyst, "days", "Groups").grid).items())[:2] == [
        ("window_start_time", "2026-03-02"),
        ("window_end_time", "2026-03-03"),
    ]
    assert "2026-03-02" in page_texts(tmp_path)


def test_a_time_is_never_shown_in_less_detail_than_it_has():
    seconds = np.arange(100) * 86_400
    seconds[50:52] += (60, 61)
    texts = [text for (text,) in cell_texts(pa.table({"at": pa.array(seconds, pa.timestamp("s"))}))]
    assert texts[49:53] == ["1970-02-19", "1970-02-20 00:01", "1970-02-21 00:01:01", "1970-02-22"]


def test_a_dozen_models_make_one_table_and_one_list_of_matrices(analyst, tmp_path):
    models = {f"m{n}": box("naive_bayes", "rows", window=20 + n) for n in range(12)}
    boxes = {"rows": box("generate_classes", rows=300), **models, "score": box("evaluate", list(models))}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.run()
    results = analyst.tab.results
    side_by_side = table_of(analyst, "score", "Side by side").view.rows.to_pylist()
    assert results.tabs.count() <= 6 and [row["model"] for row in side_by_side[:12]] == list(models)
    analyst.choose_tab(results.tabs, "Confusion")
    results.pane.grid.selectRow(7)
    counts = results.pane.pane.view.counts
    assert results.pane.count.text() == "12 models"
    assert np.trace(counts) / counts.sum() == pytest.approx(side_by_side[7]["accuracy"])
