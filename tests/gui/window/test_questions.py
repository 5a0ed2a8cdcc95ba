import numpy as np
import pandas as pd
import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6.QtCore import QPoint, Qt

from tests.gui.results.test_profile import follow, profile_on_show, rentals
from tests.gui.results.test_rules import drop, gestures  # noqa: F401
from tests.models.test_profile import public
from workbench import examples

pytestmark = pytest.mark.slow


def offers(analyst):
    profile_on_show(analyst)
    questions = analyst.tab.questions
    return {button.text(): button for button in questions.buttons if button.isVisible()}


def answer(analyst):
    """Waits for the job's run, and gives the first line of what is on show."""
    analyst.wait_for("done")
    analyst.wait(lambda: analyst.tab.results.pane)
    assert analyst.problems() == {}
    canvas = analyst.tab.canvas
    areas = [canvas.mapFromScene(it.sceneBoundingRect()).boundingRect() for it in canvas.diagram.boxes.values()]
    assert all(canvas.viewport().rect().contains(area) for area in areas)
    assert not any(one.intersects(other) for at, one in enumerate(areas) for other in areas[:at])
    return analyst.tab.results.summary.text().splitlines()[0]


@pytest.fixture
def ask(new_analyst, gestures):  # noqa: F811
    """From the start screen, a drop and a click."""

    def ask(path, words):
        ask.analyst = analyst = new_analyst()
        drop(analyst.window.tabs, path)
        button = offers(analyst)[words]
        analyst.qtbot.mouseClick(button, analyst.left, pos=QPoint(12, button.height() // 2))
        shown = answer(analyst)
        assert len(gestures) == 2
        assert not analyst.tab.questions.isVisible()
        return shown

    return ask


def test_a_prediction_leaves_out_what_would_mislead_it_and_is_one_edit(ask, tmp_path):
    shown = ask(rentals(tmp_path / "rentals.csv"), "Predict rides")
    assert 0.7 < float(shown.partition("R² ")[2].partition(";")[0]) < 0.97
    flow = ask.analyst.document.flow
    assert flow.boxes["model"].using["ignore"] == ["id", "members", "visitors"]
    assert flow.boxes["rentals"].using["missing_in"] == {"warmth": "-200"}
    assert "giving the target away: members, visitors" in flow.canvas_notes[0].text
    ask.analyst.shortcut("Ctrl+Z")
    flow = ask.analyst.document.flow
    assert ([list(it.using) for it in flow.boxes.values()], flow.canvas_notes) == ([["path"]], ())


def test_a_file_that_is_sorted_by_class_is_scored_on_rows_that_were_held_out(ask, tmp_path):
    kind = np.repeat([0, 1, 2], 300)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 2)), columns=["a", "b"])
    frame.assign(kind=np.array(["ash", "elm", "oak"])[kind]).to_csv(tmp_path / "trees.csv", index=False)
    shown = ask(tmp_path / "trees.csv", "Predict kind")
    assert float(shown.split()[1].rstrip("%")) < 45, "the columns are noise, so only the order could do better"


def test_a_fleet_gets_its_incidents(ask):
    shown = ask(examples.SHIPPED / "assets" / "pumps.csv", "Find incidents")
    assert shown.startswith("4 incidents in temperature over 6,048 values, by pump")


@pytest.mark.parametrize("is_public", [True, False], ids=["taxis", "made up"])
def test_a_series_gets_tomorrows_forecast(ask, tmp_path, is_public):
    times = pd.date_range("2025-01-06", periods=48 * 21, freq="30min")
    values = 50 + 20 * np.sin(np.arange(len(times)) * np.pi / 24) + np.random.default_rng(0).normal(size=len(times))
    pd.DataFrame({"time": times, "value": values}).to_csv(tmp_path / "load.csv", index=False)
    shown = ask(public("nyc_taxi.csv") if is_public else tmp_path / "load.csv", "Forecast value")
    assert shown.startswith("1 day ahead of value")
    assert "repeats in a day" in shown
    assert len(ask.analyst.tab.results.pane.view.ahead) == 48


def test_a_date_with_a_column_of_hours_is_forecast_by_the_hour(ask, tmp_path):
    times = pd.date_range("2025-01-06", periods=24 * 30, freq="h")
    rides = (50 + 20 * np.sin(times.hour * np.pi / 12) + np.random.default_rng(0).normal(size=len(times))).round(1)
    pd.DataFrame({"date": times.date, "hr": times.hour, "rides": rides}).to_csv(tmp_path / "hours.csv", index=False)
    assert ask(tmp_path / "hours.csv", "Forecast rides").startswith("1 day ahead of rides over 720 values")


def till(path):
    draw, lines = np.random.default_rng(0), []
    for receipt, at in enumerate(np.sort(draw.integers(0, 40 * 86_400, 900))):
        items = [
            *draw.choice(["bun", "pie", "milk", "egg", "soup"], 1),
            *(["tea", "scone"] if receipt % 4 == 0 else []),
        ]
        lines += [(pd.Timestamp("2025-03-03") + pd.Timedelta(seconds=at), receipt, item) for item in items]
    pd.DataFrame(lines, columns=["time", "receipt", "item"]).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("is_public", [True, False], ids=["bakery", "made up"])
def test_a_tills_lines_get_rules(ask, tmp_path, is_public):
    shown = ask(public("BreadBasket_DMS.csv") if is_public else till(tmp_path / "till.csv"), "What goes together")
    assert f"in all {9531 if is_public else 900:,} baskets" in shown
    rules = next(view for view in ask.analyst.tab.controls.shown.views["rules"] if getattr(view, "output", ""))
    assert ("Toast → Coffee" if is_public else "tea → scone") in rules.table()["rule"].to_pylist()


@pytest.mark.parametrize(("sold", "returned", "baskets"), [(2, -1, 900), (-2, -1, 1200)], ids=["a till", "a stock"])
def test_returns_are_not_taken_for_sales(ask, tmp_path, sold, returned, baskets):
    sales = pd.read_csv(till(tmp_path / "till.csv")).assign(Qty=sold)
    sales.loc[sales["receipt"] == 1, "Qty"] = None
    returns = pd.DataFrame({"time": sales["time"].max(), "receipt": range(1000, 1300), "item": "tea", "Qty": returned})
    pd.concat([sales, returns]).to_csv(tmp_path / "till.csv", index=False)
    assert f"in all {baskets:,} baskets" in ask(tmp_path / "till.csv", "What goes together")
    assert any("returns" in note.text for note in ask.analyst.document.flow.canvas_notes) == (sold > 0)


def test_events_are_counted_by_the_day_before_they_are_forecast(ask, tmp_path):
    assert ask(till(tmp_path / "till.csv"), "Forecast rows per day").startswith("7 days ahead of count over 40 values")


def test_groups_are_found_without_the_identifier_or_the_label(ask, tmp_path):
    draw = np.random.default_rng(0)
    label = draw.integers(0, 12, 900)
    points = np.array([(0, 0), (9, 0), (0, 9)])[label % 3] + draw.normal(size=(900, 2))
    columns = {"n": np.arange(900), "width": points[:, 0], "depth": points[:, 1], "label": label}
    pd.DataFrame(columns).to_csv(tmp_path / "parts.csv", index=False)
    assert ask(tmp_path / "parts.csv", "Find groups").startswith("found 3 clusters over 900 rows of width, depth;")


def test_another_column_is_chosen_from_the_menu_of_a_job(new_analyst, tmp_path):
    analyst = new_analyst()
    drop(analyst.window.tabs, rentals(tmp_path / "rentals.csv"))
    (menu := offers(analyst)["Predict rides"].menu()).popup(QPoint(100, 100))
    (action,) = (it for it in menu.actions() if it.text() == "Predict members")
    analyst.qtbot.mouseClick(menu, Qt.MouseButton.LeftButton, pos=menu.actionGeometry(action).center())
    answer(analyst)
    using = analyst.document.flow.boxes["model"].using
    assert (using["target"], using["ignore"]) == ("members", ["id", "rides"])


def test_the_offer_follows_the_chosen_target_and_waits_for_a_mend(new_analyst, tmp_path):
    analyst = new_analyst()
    drop(analyst.window.tabs, rentals(tmp_path / "rentals.csv"))
    analyst.qtbot.keyClicks(profile_on_show(analyst).target, "v")
    assert "Predict visitors" in offers(analyst)
    follow(analyst, "id", "Leave out of the source")
    assert not any(button.isEnabled() for button in analyst.tab.questions.buttons)
    analyst.qtbot.mouseClick(offers(analyst)["Predict visitors"], analyst.left, pos=QPoint(12, 8))
    answer(analyst)
    assert analyst.document.flow.boxes["model"].using["ignore"] == ["rides"]


@pytest.mark.parametrize("is_dismissed", [True, False], ids=["dismissed", "passed over"])
def test_an_offer_that_is_not_taken_leaves_a_plain_source(new_analyst, tmp_path, is_dismissed):
    analyst = new_analyst()
    drop(analyst.window.tabs, rentals(tmp_path / "rentals.csv"))
    assert list(offers(analyst)) == ["Predict rides", "Find groups"]
    assert analyst.window.focusWidget() is analyst.tab.canvas
    if is_dismissed:
        analyst.qtbot.mouseClick(analyst.tab.questions.dismiss, analyst.left)
    else:
        analyst.add("filter", 600, 60)
        analyst.wire("rentals", "rows", "filter")
    analyst.click("rentals")
    assert offers(analyst) == {}
    assert list(analyst.document.flow.boxes["rentals"].using) == ["path"]
    assert analyst.tab.controls.snapshot is None
