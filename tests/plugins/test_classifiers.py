"""Classifiers that users write, alone and in ensembles."""

import inspect
import json
import math
from collections import Counter, defaultdict

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tests.cases.flows import table
from tests.core.engine.test_edits import Live
from tests.harness import box, endless, plan_of, problems, run
from tests.plugins.test_boxes import extra
from tests.plugins.test_installed import until
from workbench import Classifier, Flow, FlowError, RunError, check_box, setting
from workbench.catalog import CATALOG
from workbench.cli.main import main
from workbench.conformance import checks
from workbench.core.flow.flow_file import from_json
from workbench.core.run.run import Run
from workbench.core.run.snapshot import State
from workbench.models.classify import examples
from workbench.plugins import discovery


class Counting(Classifier):
    """Naive Bayes on categories."""

    smoothing: float = setting(1, "Added to each count.", above=0, live=True)

    def start(self):
        self.classes, self.counts, self.values = Counter(), Counter(), defaultdict(set)

    def learn(self, row, label):
        self.classes[label] += 1
        for column, value in row.items():
            if isinstance(value, str):
                self.counts.update([(label, column), (label, column, value)])
                self.values[column].add(value)

    def predict(self, row):
        known = [(column, value) for column, value in row.items() if value in self.values.get(column, ())]
        return {
            label: rows * math.prod(self.likelihood(label, *it) for it in known) for label, rows in self.classes.items()
        }

    def likelihood(self, label, column, value):
        total = self.counts[label, column] + self.smoothing * len(self.values[column])
        return (self.counts[label, column, value] + self.smoothing) / total

    def summary(self):
        return f"mostly {self.classes.most_common(1)[0][0]}"


def categories(rows, seed=0):
    """With missing values, late classes and categories, rows without a label, and a concept that changes."""
    rows = table(rows, seed)
    return rows.set_column(0, "x", pa.array(np.sign(rows["x"].fill_null(0).to_numpy()).astype(str))).drop_columns("y")


WAYS = {
    "tested first": ("rows", {}),
    "by row": ({"learn": "rows", "classify": "other"}, {"order": "row"}),
    "learning first": ({"learn": "rows", "classify": "other"}, {}),
    "delayed": ("rows", {"delay": 17}),
    "reset by its errors": ("rows", {"reset_on": "cusum"}),
}


def chances(it, **how):
    boxes = {"rows": categories(700), "other": categories(500, 1), "it": it, "p": box("sink", "it.probabilities")}
    outcome = run(boxes, extra=extra(Counting), **how)
    return {(row["row"], row["label"]): row["probability"] for row in outcome["it.probabilities"].to_pylist()}


@pytest.mark.parametrize(("on", "using"), WAYS.values(), ids=WAYS)
def test_it_equals_the_same_method_built_in_whatever_the_batches(on, using):
    found = chances(box("counting", on, **using))
    assert len(found) > 900 and found == pytest.approx(chances(box("naive_bayes", on, window=None, **using)))
    assert found == chances(box("counting", on, **using), batch_rows=3)


@pytest.mark.parametrize("on", [WAYS["tested first"][0], WAYS["learning first"][0]])
@pytest.mark.parametrize(("using", "settings"), [({"block": 90}, {}), ({"mode": "online"}, {"window": None})])
def test_an_ensemble_of_them_equals_one_of_the_built_in_method(on, using, settings):
    found = chances(it := box("bagging", on, learner="counting", members=3, **using))
    assert len(found) > 900 and found == pytest.approx(
        chances(box("bagging", on, members=3, settings=settings, **using))
    )
    assert found == chances(it, batch_rows=7)


NESTED = {"learner": "bagging", "block": 70, "settings": {"learner": "counting", "mode": "online", "members": 2}}


@pytest.mark.parametrize(
    "using", [{"learner": "counting", "block": 50}, {"learner": "counting", "mode": "online"}, NESTED]
)
def test_an_ensemble_of_them_resumes_exactly(using, tmp_path):
    boxes = {"rows": categories(333), "it": box("bagging", "rows", members=2, **using)}
    checks.resuming_changes_nothing(checks.Subject(lambda *_: plan_of(boxes, extra=extra(Counting)), "it"))


@pytest.mark.slow
def test_check_box_passes_a_sound_one():
    check_box(Counting, categories(300), smoothing=0.5)


@pytest.mark.slow
def test_check_box_catches_one_that_keeps_every_row():
    class Hoarding(Classifier):
        def start(self):
            self.rows = []

        def learn(self, row, label):
            self.rows.append((row, label))

        def predict(self, row):
            return self.rows[-1][1]

    with pytest.raises(AssertionError, match="its memory levels off"):
        check_box(Hoarding, categories(300))


def calls_on(rows, other, **how):
    calls = []

    class Spy(Classifier):
        def learn(self, row, label):
            calls.append((dict(row), label))

        def predict(self, row):
            calls.append(dict(row))
            row.clear()

    on = {"learn": "rows", "classify": "other"} if other else "rows"
    boxes = {"rows": rows, "other": other or rows, "it": box("spy", on, order="row" if other else None)}
    assert set(run(boxes, extra=extra(Spy), **how).column("it", "prediction")) == {None}
    return calls


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_it_is_given_plain_values_even_those_never_learnt_and_never_the_answer(batch_rows):
    rows = pa.table({"word": ["a", None, "c"], "n": [1, 2, None], "class": [7, None, 8]})
    first, second, third = {"word": "a", "n": 1.0}, {"word": None, "n": 2.0}, {"word": "c", "n": None}
    assert calls_on(rows, None, batch_rows=batch_rows) == [(first, "7"), second, third, (third, "8")]
    other = pa.table({"n": [0.5] * 3, "word": ["x", "c", "new"]})
    asked = [{"word": word, "n": 0.5} for word in ("c", "new")]
    assert calls_on(rows, other, batch_rows=batch_rows) == [(first, "7"), *asked, (third, "8")]


def test_evicting_categories_takes_nothing_from_it(monkeypatch):
    rows = pa.table({"word": [f"w{row % 50}" for row in range(200)], "class": ["a", "b"] * 100})
    expected = calls_on(rows, None)
    monkeypatch.setattr(examples, "MAX_CATEGORIES", 20)
    assert calls_on(endless(rows), None) == expected


def answering(answer):
    class Fixed(Classifier):
        window: int = 3

        def learn(self, row, label):
            pass

        def predict(self, row):
            return answer

    return Fixed


FEW = pa.table({"x": [1, 2, 3, 4], "class": ["a", "a", "b", "a"]})


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_label_counts_only_once_it_has_been_learnt(batch_rows):
    fixed = extra(answering({"a": 1, "b": np.float32(3)}))
    outcome = run({"rows": FEW, "it": box("fixed", "rows")}, extra=fixed, batch_rows=batch_rows)
    assert outcome.column("it", "prediction") == [None, "a", "a", "b"]
    assert outcome.column("it", "confidence") == [None, 1, 1, 0.75]
    assert '"b"' in outcome.box("it").notes["unlearnt"]


@pytest.mark.parametrize("answer", [1, ["a"], {1: 1}, {"a": -1}, {"a": math.nan}, {"a": math.inf}, {"a": "high"}])
def test_a_wrong_answer_is_named_with_the_line_of_predict(answer):
    line = inspect.getsourcelines((fixed := answering(answer)).predict)[1]
    with pytest.raises(RunError, match=rf"it: predict must .*, not .*test_classifiers.py, line {line}\)"):
        Flow().feed("rows", FEW).add("it", fixed, on="rows").run()


def test_mistakes_are_found_before_a_run():
    class Half(Classifier):
        def learn(self, row, label):
            pass

    class Clashing(Counting):
        target: str = "x"

    class Watching(Counting):
        column: str = setting(..., "The one to watch.", column="any")

    for kind, message in ((Half, "needs learn and predict"), (Clashing, 'cannot be called "target"')):
        with pytest.raises(FlowError, match=message):
            Flow(boxes=[kind])
    for it, message in [
        (box("watching", "rows", column="z"), 'no column "z"'),
        (box("counting", "rows", save="m.model"), "cannot be saved"),
        (box("bagging", "rows", learner="counting", settings={"smoothing": 0}), "for the members, smoothing"),
        (box("bagging", "rows", learner="counting", settings={"smothing": 1}), 'did you mean "smoothing"'),
    ]:
        assert message in problems({"rows": FEW, "it": it}, extra=extra(Counting, Watching))[0]


def test_a_member_may_have_a_setting_called_window():
    it = box("bagging", "rows", learner="fixed", settings={"window": 5}, block=2)
    assert run({"rows": FEW, "it": it}, extra=extra(answering("a"))).column("it", "prediction")[1:] == ["a"] * 3


def test_a_live_setting_changes_without_a_restart(monkeypatch):
    monkeypatch.setattr(CATALOG, "added", extra(Counting))
    boxes = {"rows": categories(2000), "it": box("counting", "rows", smoothing=1e9)}
    live = Live(boxes | {"it": box("counting", "rows")}, rate=5000)
    live.steps(10), live.edit(it=boxes["it"]), live.finish()
    found, expected = live["it"].to_pylist(), run(boxes)["it"].to_pylist()
    assert found[:20] != expected[:20] and found[-20:] == expected[-20:]


def test_members_that_have_left_an_ensemble_are_freed():
    alive = Counter()

    class Counted(Counting):
        def start(self):
            super().start()
            alive.update(now=1, ever=1)
            alive["most"] = max(alive["most"], alive["now"])

        def __del__(self):
            alive["now"] -= 1

    it = box("bagging", "rows", learner="counted", members=2, block=20)
    run({"rows": categories(400), "it": it}, extra=extra(Counted))
    assert alive["ever"] > 100 and alive["most"] <= 5


INSTALLED = """\
import ctypes, os, pathlib, re, workbench

class Last(workbench.Classifier):
    does: str = "nothing"

    def learn(self, row, label):
        self.last = label
        if self.does == "raise":
            1 / 0

    def predict(self, row):
        pathlib.Path(__file__).with_name(f"{self.does}.{os.getpid()}").touch()
        if self.does == "crash":
            ctypes.string_at(0)
        if self.does == "hang":
            re.match("(a*)*b", "a" * 99)
        return self.last
"""


def test_an_installed_one_is_scored_bagged_in_one_process_and_blamed_by_line(plugins, tmp_path, capfd):
    (file := plugins / "last.py").write_text(INSTALLED)
    (tmp_path / "in.csv").write_text("x,y\n" + "1,a\n" * 10 + "2,b\n" * 10)
    boxes = {
        "in": box("read_file", path="in.csv"),
        "one": box("last", "in"),
        "many": box("bagging", "in", learner="last", settings={"does": "vote"}, mode="online", members=5),
        "raise": box("bagging", "in", learner="last", settings={"does": "raise"}),
        "crash": box("last", "in", does="crash"),
        "scores": box("evaluate", "one"),
    }
    (flow := tmp_path / "flow.json").write_text(json.dumps({"mmdl": 1, "boxes": boxes}))
    assert main(["run", str(flow), "--plugins", str(plugins)]) == 1
    out, err = capfd.readouterr()
    assert "accuracy 90.00% over 20 rows" in out
    assert f"raise: ZeroDivisionError: division by zero ({file}, line 9)" in err
    assert f"crash: its process crashed: Segmentation fault ({file}, line 14)" in err
    (voters,) = plugins.glob("vote.*")
    assert not psutil.pid_exists(int(voters.suffix[1:]))


@pytest.mark.slow
def test_an_installed_ensemble_resumes_exactly(plugins):
    (plugins / "last.py").write_text(INSTALLED)
    discovery.install(discovery.discover([plugins]))
    boxes = {"rows": categories(200), "it": box("bagging", "rows", learner="last", members=2, block=40)}
    checks.resuming_changes_nothing(checks.Subject(lambda *_: plan_of(boxes), "it"))


def test_stop_ends_an_ensemble_whose_member_is_stuck(plugins):
    (plugins / "last.py").write_text(INSTALLED)
    discovery.install(discovery.discover([plugins]))
    boxes = {"in": box("generate_sea"), "it": box("bagging", "in", learner="last", settings={"does": "hang"})}
    running = Run(from_json({"mmdl": 1, "boxes": boxes}, plugins), CATALOG)
    running.start()
    try:
        until(lambda: any(plugins.glob("hang.*")))
        running.stop()
        until(lambda: running.snapshot.state.is_over)
    finally:
        running.stop()
        running.join()
    assert running.snapshot.state is State.STOPPED
    until(lambda: not psutil.pid_exists(int(next(plugins.glob("hang.*")).suffix[1:])))
