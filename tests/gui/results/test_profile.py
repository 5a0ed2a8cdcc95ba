import threading

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QPoint

from tests.gui.results.test_rules import drop, gestures  # noqa: F401
from tests.harness import box, run
from workbench.gui.editing import source_profile
from workbench.gui.results.profile import ProfilePane
from workbench.models.profile.sketch import Sketch
from workbench.sharing.page import page


def rentals(path, rows=600):
    draw = np.random.default_rng(0)
    warmth = draw.normal(15, 7, rows).round(1)
    members, visitors = (draw.poisson(np.maximum(warmth, 0) * share + 5) for share in (6, 2))
    columns = {"id": np.arange(rows) + 1, "warmth": np.where(draw.random(rows) < 0.1, -200, warmth)}
    columns |= {"profit": draw.integers(-220, 300, rows), "sky": draw.choice(["<b>dry</b>", "wet"], rows)}
    pd.DataFrame(columns | {"members": members, "visitors": visitors, "rides": members + visitors}).to_csv(
        path, index=False
    )
    return path


def profile_on_show(analyst):
    analyst.wait(lambda: analyst.tab and analyst.tab.presenter.profiles.is_settled)
    analyst.wait(lambda: isinstance(analyst.tab.results.pane, ProfilePane))
    return analyst.tab.results.pane


def lines(analyst):
    return {line["column"]: line for line in profile_on_show(analyst).view.table().to_pylist()}


def links(analyst, column):
    columns = profile_on_show(analyst).list
    row = [it.column for it in columns.portraits].index(column)
    columns.scrollTo(columns.model().index(row, 0))
    return columns.links(row)


def follow(analyst, column, words):
    (link,) = links(analyst, column)
    assert link.text == words
    analyst.qtbot.mouseClick(analyst.tab.results.pane.list.viewport(), analyst.left, pos=link.area.center())


def test_a_drop_shows_a_profile_off_the_gui_thread(new_analyst, gestures, tmp_path, monkeypatch):  # noqa: F811
    threads, add = set(), Sketch.add
    monkeypatch.setattr(Sketch, "add", lambda *given: (threads.add(threading.current_thread()), add(*given)))
    analyst = new_analyst()
    drop(analyst.window.tabs, rentals(tmp_path / "rentals.csv"))
    assert lines(analyst)["id"]["max"] == 600
    assert len(gestures) == 1
    assert list(analyst.document.flow.boxes) == ["rentals"]
    assert analyst.tab.controls.snapshot is None
    assert threads
    assert threading.main_thread() not in threads

    columns = analyst.tab.results.pane.list
    picture = columns.places_in(columns.visualRect(columns.model().index(0, 0))).picture
    assert columns.tip_at(picture.bottomLeft() + QPoint(1, 0)) == "1 to 25: 25 rows"

    analyst.qtbot.mouseClick(analyst.tab.canvas.viewport(), analyst.left, pos=QPoint(5, 5))
    assert analyst.tab.results.pane is None
    rentals(tmp_path / "rentals.csv", 700)
    analyst.click("rentals")
    assert lines(analyst)["id"]["max"] == 700


@pytest.mark.slow
def test_one_click_mends_a_marker_in_its_own_column_of_the_source_and_can_be_undone(new_analyst, tmp_path):
    analyst = new_analyst()
    drop(analyst.window.tabs, rentals(tmp_path / "rentals.csv"))
    before, frame = lines(analyst), pd.read_csv(tmp_path / "rentals.csv")
    assert -200 in frame.profit.to_numpy()
    follow(analyst, "warmth", "Read as missing")
    after = lines(analyst)
    assert after["warmth"]["mean"] == pytest.approx(frame.warmth[frame.warmth != -200].mean())
    assert (after["warmth"]["remarks"], after["profit"]) == (None, before["profit"])
    follow(analyst, "id", "Leave out of the source")
    assert "id" not in lines(analyst)
    analyst.shortcut("Ctrl+Z")
    analyst.shortcut("Ctrl+Z")
    assert lines(analyst) == before


def test_what_gives_a_models_target_away_is_left_out_of_that_model(analyst, tmp_path):
    rentals(tmp_path / "in.csv")
    analyst.open(
        tmp_path / "flow.json", {"in": box("read_file", path="in.csv"), "line": box("linear_regression", "in")}
    )
    analyst.click("in")
    assert list(lines(analyst))[:2] == ["rides", "members"]
    follow(analyst, "members", "Leave both out of line")
    boxes = analyst.document.flow.boxes
    assert (boxes["line"].using, boxes["in"].using) == ({"ignore": ["members", "visitors"]}, {"path": "in.csv"})
    assert links(analyst, "visitors") == []

    target = analyst.tab.results.pane.target
    analyst.qtbot.keyClicks(target, "w")
    assert next(iter(lines(analyst))) == "warmth"
    assert analyst.document.flow.boxes == boxes


@pytest.mark.slow
def test_a_profile_box_is_drawn_in_the_window_and_on_the_page(new_analyst, tmp_path):
    analyst = new_analyst()
    drop(analyst.window.tabs, rentals(tmp_path / "rentals.csv"))
    analyst.wait(lambda: analyst.tab and analyst.document.is_checked and analyst.document.flow.boxes)
    analyst.add("profile", 500, 60)
    analyst.wire("rentals", "rows", "profile")
    analyst.click("profile")
    analyst.run()
    follow(analyst, "warmth", "Read as missing")
    assert analyst.document.flow.boxes["rentals"].using["missing_in"] == {"warmth": "-200"}
    html = page(analyst.document.flow, analyst.tab.controls.shown).decode()
    assert html.count('viewBox="0 0 120 26"') == 7
    assert "A total: members + visitors." in html
    assert "&lt;b&gt;dry" in html
    assert "<b>dry" not in html


def test_a_long_source_is_profiled_in_part_and_says_so(analyst, tmp_path, monkeypatch):
    monkeypatch.setattr(source_profile, "MOST_ENDLESS_ROWS", 300)
    analyst.open(tmp_path / "flow.json", {"in": box("generate_sea", rows=None, rate=1)})
    analyst.click("in")
    assert {line["rows"] for line in lines(analyst).values()} == {300}
    assert analyst.tab.results.summary.text().startswith("The first 300 rows")


def test_a_profile_says_how_many_rows_it_lacks(analyst, tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n" + "1,2\n" * 40 + "1,2,3\n" + "3,4\n" * 40)
    analyst.window.tabs.take([tmp_path / "in.csv"], None)
    profile_on_show(analyst)
    assert analyst.tab.results.summary.text().startswith("80 rows of 2 columns. 1 other row could not be read")


def test_a_feed_is_not_read_for_a_profile(analyst, tmp_path):
    rentals(tmp_path / "in.csv")
    boxes = {"tcp": box("read_tcp", port=0, example="in.csv"), "piped": box("read_file", path="-")}
    analyst.open(tmp_path / "flow.json", boxes)
    assert analyst.problems() == {}
    for name in boxes:
        analyst.click(name)
        assert analyst.tab.presenter.profiles.box is None


def test_a_names_file_that_is_dropped_with_a_table_names_its_columns(analyst, tmp_path):
    (tmp_path / "pay.data").write_text("39,low\n50,high\n")
    (tmp_path / "pay.names").write_text("low, high.\nage: continuous.")
    analyst.window.tabs.take([tmp_path / "pay.names", tmp_path / "pay.data"], None)
    assert list(lines(analyst)) == ["age", "class"]
    assert list(analyst.document.flow.boxes) == ["pay"]


@pytest.mark.slow
@pytest.mark.parametrize("is_one_drop", [False, True])
def test_a_saved_model_that_is_dropped_scores_the_table(analyst, tmp_path, is_one_drop):
    table, model = tmp_path / "pay.csv", tmp_path / "learnt.model"
    table.write_text("age,pay\n" + "20,low\n21,low\n50,high\n51,high\n" * 10)
    run({"in": box("read_file", path=str(table)), "nb": box("naive_bayes", "in", save=str(model))}, folder=tmp_path)
    for paths in [[model, table]] if is_one_drop else [[table], [model]]:
        analyst.window.tabs.take(paths, None)
    analyst.wait(lambda: analyst.document.is_checked)
    analyst.tab.controls.run_action.trigger()
    analyst.wait_for("done")
    shown = next(view for view in analyst.tab.controls.shown.views["learnt"] if getattr(view, "output", "")).table()
    assert shown["prediction"].to_pylist() == ["low", "low", "high", "high"] * 10
    assert "age" in shown.schema.names
