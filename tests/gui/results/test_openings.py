"""Clicking a result opens what lies behind it."""

import csv
import html
import json

import numpy as np
import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QPoint, QPointF, Qt

from tests.gui.results.test_rules import drop, gestures  # noqa: F401
from tests.gui.window.test_questions import offers
from tests.harness import box
from tests.models.test_reasons import loans
from workbench.cli.main import main
from workbench.sharing.tables import save_table

TILL = "tea,jam\njam,tea,<b>egg\n<b>egg,ham\nrye\nham,rye\n" * 9


def click_tab(analyst, title):
    bar = analyst.tab.results.tabs
    analyst.wait(lambda: title in map(bar.tabText, range(bar.count())))
    place = bar.tabRect([bar.tabText(at) for at in range(bar.count())].index(title)).center()
    assert bar.rect().contains(place)
    analyst.qtbot.mouseClick(bar, analyst.left, pos=place)
    return analyst.tab.results.pane


def choose_job(analyst, words):
    button = offers(analyst)[words]
    analyst.qtbot.mouseClick(button, analyst.left, pos=QPoint(12, button.height() // 2))
    analyst.wait_for("done")


def click_cell(analyst, table, row, column=0, key=Qt.KeyboardModifier.NoModifier):
    analyst.qtbot.wait(1)
    analyst.qtbot.mouseClick(
        table.viewport(), analyst.left, key, table.visualRect(table.model().index(row, column)).center()
    )


def click_point(analyst, plot, x, y):
    for _ in range(2):  # its ranges settle as it is laid out and painted
        analyst.qtbot.wait(1)
        plot.grab()
    place = plot.mapFromScene(plot.plotItem.vb.mapViewToScene(QPointF(x, y)))
    analyst.qtbot.mouseClick(plot.viewport(), analyst.left, pos=place)


def rows_in(analyst, drawer):
    analyst.wait(lambda: drawer.isVisible() and drawer.is_settled and drawer.table.view and drawer.table.is_settled)
    return drawer.table.grid.rows.rows


def rules_pane(analyst, tmp_path, title):
    (tmp_path / "till.csv").write_text(TILL)
    boxes = {"in": box("read_file", path="till.csv"), "sets": box("itemsets", "in"), "rules": box("rules", "sets")}
    analyst.open(tmp_path / "flow.json", boxes)
    analyst.click("rules")
    analyst.run()
    return click_tab(analyst, title)


@pytest.mark.slow
def test_the_misclassified_rows_of_a_class_are_seen_with_their_columns_in_four_gestures(
    new_analyst,
    gestures,  # noqa: F811
    tmp_path,
    pick_file,
):
    save_table(table := loans(noise=0.3), tmp_path / "loans.csv")
    analyst = new_analyst()
    drop(analyst.window.tabs, tmp_path / "loans.csv")
    choose_job(analyst, "Predict class")
    pane = click_tab(analyst, "Confusion")
    header = pane.table.verticalHeader()
    analyst.qtbot.mouseClick(header.viewport(), analyst.left, pos=QPoint(5, header.sectionViewportPosition(0) + 5))
    rows = rows_in(analyst, pane.behind)
    assert len(gestures) == 4

    assert len(rows) == pane.view.counts[0, 1:].sum() > 10
    assert set(rows["actual"].to_pylist()) == {"late"} and "late" not in rows["prediction"].to_pylist()
    own = table.take(rows["row"].to_numpy() - 1)
    assert all(rows[name].to_pylist() == own[name].to_pylist() for name in ("id", "luck", "job", "debt"))
    assert pane.behind.table.grid.viewport().width() > 500 and pane.behind.table.grid.viewport().height() > 100

    click_cell(analyst, pane.table, 1, 0)
    analyst.wait(lambda: pane.behind.heading.text() == "Rows of paid predicted as late")
    rows = rows_in(analyst, pane.behind)
    assert len(rows) == pane.view.counts[1, 0]
    pick_file(path := tmp_path / "mistakes.csv")
    analyst.export(pane.behind.export, "All", path)
    assert [it["id"] for it in csv.DictReader(path.read_text().splitlines())] == rows["id"].to_pylist()

    click_cell(analyst, pane.behind.table.grid, 0)
    analyst.wait(lambda: pane.behind.table.why.bars.bars)
    assert pane.behind.table.why.heading.text() == f"Row {rows['row'][0].as_py():,}: why late?"


@pytest.mark.slow
@pytest.mark.parametrize("is_public", [True, False], ids=["bakery", "made up"])
def test_a_file_of_sales_becomes_a_picture_of_its_rules_in_six_gestures(
    is_public,
    request,
    new_analyst,
    gestures,  # noqa: F811
    tmp_path,
    pick_file,
):
    sales = [f"{at},{item}\n" for at, line in enumerate(TILL.split()) for item in line.split(",")]
    (tmp_path / "sales.csv").write_text("Transaction,Item\n" + "".join(sales))
    analyst = new_analyst()
    drop(
        analyst.window.tabs,
        request.getfixturevalue("data") / "BreadBasket_DMS.csv" if is_public else tmp_path / "sales.csv",
    )
    choose_job(analyst, "What goes together")
    pane, button = click_tab(analyst, "Network"), analyst.tab.results.export
    analyst.wait(lambda: pane.is_settled)
    assert ("Toast → Coffee" if is_public else "tea → jam") in pane.picture.ring.rules["rule"].to_pylist()
    pick_file(path := tmp_path / "rules.svg")

    def choose_picture():
        (action,) = (it for it in menu.actions() if it.text() == "A picture…")
        analyst.qtbot.mouseClick(menu, analyst.left, pos=menu.actionGeometry(action).center())

    (menu := button.menu()).aboutToShow.connect(choose_picture, Qt.ConnectionType.QueuedConnection)
    analyst.qtbot.mouseClick(button, analyst.left)
    analyst.wait(lambda: str(path) in analyst.window.statusBar().currentMessage())
    gestures.append("Save, in the system's file dialog")
    assert len(gestures) == 6
    assert all(f">{html.escape(item, quote=False)}</text>" in path.read_text() for item in pane.picture.ring.items)


def test_a_click_on_an_item_asks_what_goes_with_it_and_one_on_an_arrow_opens_its_baskets(analyst, tmp_path):
    pane = rules_pane(analyst, tmp_path, "Network")
    analyst.wait(lambda: pane.is_settled)

    def click(place):
        analyst.qtbot.mouseClick(pane.picture, analyst.left, pos=QPointF(*pane.picture.placed(place)).toPoint())
        analyst.wait(lambda: pane.is_settled)

    click(pane.picture.ring.places[pane.picture.ring.items.index("tea")])
    assert pane.question.text() == "tea"
    assert [(it.name, it.figure) for it in pane.answers.bars] == [("jam", "100%"), ("<b>egg", "50%")]
    analyst.qtbot.wait(1)
    click(pane.picture.ring.links[1].heads[0][0])
    assert len(rows_in(analyst, pane.behind)) == 9 and pane.behind.heading.text() == "Baskets with tea, <b>egg"

    analyst.type(pane.question, "HAM")
    analyst.wait(lambda: pane.is_settled)
    assert {it.name for it in pane.answers.bars} == {"<b>egg", "rye"}


def test_a_rule_in_the_table_or_the_plot_opens_its_baskets_unless_rows_are_being_chosen(analyst, tmp_path):
    pane = rules_pane(analyst, tmp_path, "Last report")
    click_cell(analyst, pane.grid, 1, key=Qt.KeyboardModifier.ShiftModifier)
    assert not pane.behind.isVisible()
    click_cell(analyst, pane.grid, 0)
    (rule,) = pane.view.rows[:1].to_pylist()
    found = rows_in(analyst, pane.behind)["items"].to_pylist()
    assert len(found) == rule["count"] and all({*rule["antecedent"], *rule["consequent"]} <= set(it) for it in found)

    plot = click_tab(analyst, "Plot")
    assert not pane.behind.isVisibleTo(pane), "it would be taken for part of the next table"
    click_point(analyst, plot.plot, 0.4, 1)
    assert len(rows_in(analyst, plot.behind)) == 18


def test_a_cluster_opens_its_rows_from_the_plot_and_from_the_list(analyst, tmp_path):
    points = np.repeat([[0, 0], [30, 9]], [70, 130], axis=0) + np.random.default_rng(0).normal(size=(200, 2))
    (tmp_path / "in.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in points))
    analyst.open(tmp_path / "flow.json", {"in": box("read_file", path="in.csv"), "it": box("stream_kmeans", "in")})
    analyst.click("it")
    analyst.run()
    pane = click_tab(analyst, "Points")
    click_point(analyst, pane.plot, 0, 0)
    assert rows_in(analyst, pane.behind)["row"].to_pylist() == list(range(1, 71))
    assert ": low x (" in pane.behind.heading.text()

    pane = click_tab(analyst, "Descriptions")
    click_cell(analyst, pane.grid, 0)
    assert rows_in(analyst, pane.behind)["row"].to_pylist() == list(range(71, 201))


@pytest.mark.slow
def test_a_running_tree_says_why_and_ranks_its_columns_and_one_that_carries_nothing_says_what_to_set(analyst, tmp_path):
    save_table(loans(100_000), tmp_path / "loans.csv")
    boxes = {"in": box("read_file", path="loans.csv", rate=3000), "bare": box("naive_bayes", "in")}
    analyst.open(tmp_path / "flow.json", boxes | {"tree": box("hoeffding_tree", "in", carry="all")})
    analyst.click("tree")
    analyst.run(until="running")
    results = analyst.tab.results
    analyst.wait(lambda: analyst.tab.controls.snapshot.rows > 3000 and results.tabs.count() == 3)
    analyst.wait(lambda: len(results.pane.view.parents) > 1)
    analyst.choose_tab(results.tabs, "Columns")
    analyst.wait(lambda: [it.name for it in results.pane.bars.bars] == ["debt", "job", "luck"])

    def why():
        pane = click_tab(analyst, "Predictions")
        analyst.wait(lambda: pane.view and pane.view.explainer and pane.grid.rows.length)
        first = pane.view.explainer
        analyst.wait(lambda: pane.view.explainer is not first)
        click_cell(analyst, pane.grid, pane.grid.rowAt(5))
        analyst.wait(lambda: pane.why.isVisible() and pane.why.is_settled)
        return pane.why

    drawer = why()
    assert "debt" in drawer.path.text() and "may have learnt this row" in drawer.remark.text()
    analyst.click("bare")
    analyst.wait(lambda: results.tabs.tabText(1) == "Counts")
    assert 'set carry to "all"' in why().remark.text()
    analyst.press("stop")
    analyst.wait_for("stopped")


@pytest.mark.slow
def test_the_page_has_the_network_and_the_ranking_but_not_the_rows_behind_them(tmp_path):
    (tmp_path / "till.csv").write_text(TILL + "private\n")
    save_table(loans(300), tmp_path / "loans.csv")
    boxes = {"till": box("read_file", path="till.csv"), "sets": box("itemsets", "till", support=0.1)}
    boxes |= {"rules": box("rules", "sets"), "in": box("read_file", path="loans.csv")}
    boxes |= {"bayes": box("naive_bayes", "in", carry="all"), "score": box("evaluate", "bayes")}
    (tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    assert main(["run", str(tmp_path / "flow.json"), "--html", str(tmp_path / "page.html")]) == 0
    text = (tmp_path / "page.html").read_text()
    assert "Thicker is surer" in text and ">&lt;b&gt;egg</text>" in text and "influence" in text
    assert "private" not in text and "L299" not in text
