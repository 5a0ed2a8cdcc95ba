from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import gmean
from sklearn import metrics

from tests import test_conformance as conformance
from tests.cases import flows
from tests.harness import Outcome, baskets, box, drive, plan_of, problems, run, timed
from workbench.core.box.box import Box, Port
from workbench.core.box.params import Params
from workbench.core.engine.engine import Engine
from workbench.core.rows.batch import Kind, Stream
from workbench.core.run import charts
from workbench.core.run.monitor import Monitor
from workbench.core.run.snapshot import State


class Model(Box):
    """Passes its rows off as a model's results."""

    params_model = Params
    inputs, outputs = (Port("rows", ""),), (Port("predictions", ""),)

    def __init__(self, params, site):
        super().__init__(params, site)
        rows = site.inputs["rows"]
        self.streams["predictions"] = Stream(rows.schema, Kind.PREDICTIONS, of=site.name, time=rows.time)

    def process(self, arrived):
        return {"predictions": arrived["rows"]}


EXTRA = {"model": Model}


def flow(tables, **using):
    boxes = {f"{name} rows": rows for name, rows in tables.items()}
    boxes |= {name: box("model", f"{name} rows") for name in tables}
    return boxes | {"it": box("evaluate", list(tables), **using), "classes": box("sink", "it.classes")}


def evaluated(rows, batch_rows=37, **using):
    return run(flow(rows if isinstance(rows, dict) else {"m": rows}, **using), extra=EXTRA, batch_rows=batch_rows)


def guesses(rows, classes="abc", confidence=None, skill=0.6, seed=0):
    """Labels come in runs, and some labels and predictions are missing."""
    draw, names = np.random.default_rng(seed), np.array(list(classes))
    actual = names[np.repeat(np.random.default_rng(9).integers(0, len(names), rows), 3)[:rows]]
    predicted = np.where(draw.random(rows) < skill, actual, draw.choice(names, rows))
    silent = draw.random(rows) < 0.04
    return pa.table(
        {
            "prediction": pa.array(predicted, pa.string(), mask=silent),
            "confidence": pa.array((confidence or CONFIDENCES["spread"])(draw, rows), mask=silent),
            "actual": pa.array(actual, pa.string(), mask=np.arange(rows) % 23 == 5),
        }
    )


def estimates(rows, offset=0.0, error=0.5):
    draw = np.random.default_rng(0)
    actual = offset + np.sin(np.arange(rows) / 9) + draw.normal(0, 0.1, rows)
    predicted = pa.array(actual + draw.normal(0, error, rows), mask=np.arange(rows) % 31 == 0)
    return pa.table({"prediction": predicted, "actual": pa.array(actual, mask=np.arange(rows) % 23 == 5)})


CONFIDENCES = {
    "spread": lambda draw, rows: draw.uniform(0.5, 1, rows),
    "tied": lambda draw, rows: draw.choice([0.25, 0.5, 0.75, 1], rows),
    "all but certain": lambda draw, rows: 1 - 10 ** -draw.uniform(1, 18, rows),
    "all but equal": lambda draw, rows: 0.7 + 2.0**-53 * draw.integers(0, 2 ** draw.integers(1, 30, rows)),
}


def scopes(score, rows):
    """The prefix of each set of measures, and the labelled ones of the `rows` that it covers."""
    for prefix, first in (("", score["window_start"] - 1), ("overall_", 0)):
        yield prefix, [row for row in rows[first : score["window_end"]] if row["actual"] is not None]


def with_baselines(table):
    rows, seen, majority, last = table.to_pylist(), Counter(), None, None
    for row in rows:
        if (label := row["actual"]) is not None:
            row |= {"majority": majority, "last_label": last}
            seen[label] += 1
            majority, last = label if seen[label] > seen[majority] else majority, label
    return rows


def auc_of(rows):
    chances = [
        0.5 if not (p := r["prediction"]) else r["confidence"] if p == "b" else 1 - r["confidence"] for r in rows
    ]
    return metrics.roc_auc_score([row["actual"] == "b" for row in rows], chances)


@pytest.mark.parametrize(("window", "slide"), [(60, 45), (20, 70), (None, 110)])
def test_scores_of_classes_are_scikit_learns(window, slide):
    table = guesses(300)
    outcome, rows = evaluated(table, window=window, slide=slide), with_baselines(table)
    for score in outcome["it"].to_pylist():
        lines = [line for line in outcome["it.classes"].to_pylist() if line["window_end"] == score["window_end"]]
        assert [line["class"] for line in lines] == ["a", "b", "c"]
        for prefix, scored in scopes(score, rows):
            actual, predicted = [r["actual"] for r in scored], [r["prediction"] or "none" for r in scored]
            labels = sorted({*actual, *predicted} - {"none"})
            each = metrics.precision_recall_fscore_support(actual, predicted, labels=labels, zero_division=0)
            right = {key: np.mean([r[key] == r["actual"] for r in scored]) for key in ("majority", "last_label")}
            expected = {
                "accuracy": (accuracy := metrics.accuracy_score(actual, predicted)),
                **{name: values.mean() for name, values in zip(("precision", "recall", "f1"), each, strict=False)},
                "kappa": metrics.cohen_kappa_score(actual, predicted),
                "temporal_kappa": (accuracy - right["last_label"]) / (1 - right["last_label"]),
                "g_mean": gmean(each[1][each[3] > 0]),
                "auc": None,
                **{f"{key}_accuracy": share for key, share in right.items()},
            }
            assert {name: score[prefix + name] for name in expected} == pytest.approx(expected)
            for name, values in zip(("precision", "recall", "f1", "rows"), each, strict=True):
                assert [line[prefix + name] for line in lines if line["class"] in labels] == pytest.approx(values)


@pytest.mark.parametrize("kind", CONFIDENCES)
def test_auc_is_exact_in_the_window_and_close_overall(kind):
    table = guesses(900, "ab", CONFIDENCES[kind])
    for score in evaluated(table, window=200, slide=75)["it"].to_pylist():
        (_, recent), (_, every) = scopes(score, table.to_pylist())
        assert score["auc"] == pytest.approx(auc_of(recent), abs=1e-12)
        assert kind == "all but equal" or score["overall_auc"] == pytest.approx(auc_of(every), abs=5e-4)


@pytest.mark.parametrize("batch_rows", [7, 500])
def test_auc_ends_with_the_row_that_brings_a_third_class(batch_rows):
    third = pa.table({"prediction": ["c"], "confidence": [0.9], "actual": ["c"]})
    table = pa.concat_tables([guesses(99, "ab"), third, guesses(100, "ab")])
    scores = evaluated(table, batch_rows, window=30, slide=1)["it"]
    for name in ("auc", "overall_auc"):
        assert scores[name][98].is_valid and scores[name][99:].null_count == 101


def test_a_window_has_its_own_confusion_matrix_and_table_of_classes():
    table = guesses(300)
    views = {view.title: view for view in evaluated(table, window=50).box("it").views()}
    actual, predicted = zip(
        *((r["actual"], r["prediction"] or "~") for r in table[250:].to_pylist() if r["actual"]), strict=True
    )
    assert (
        views["Recent confusion"].counts.tolist()
        == metrics.confusion_matrix(actual, predicted, labels=list("abc~"))[:3].tolist()
    )
    recalls = metrics.recall_score(actual, predicted, labels=list("abc"), average=None)
    assert views["By class"].rows["recall"].to_pylist() == pytest.approx(recalls)


def with_outlier(table):
    actual = np.array(table["actual"])
    actual[40] = 1e30
    return table.set_column(1, "actual", pa.array(actual, from_pandas=True))


@pytest.mark.parametrize(
    ("table", "window", "slide"),
    [
        (estimates(300), None, 70),
        (estimates(300), 20, 70),
        (estimates(300, 1.7e9), 50, 15),
        (with_outlier(estimates(300, 1.7e9)), 50, 15),
    ],
)
def test_scores_of_numbers_are_scikit_learns(table, window, slide):
    rows, past = table.to_pylist(), []
    for row in (row for row in rows if row["actual"] is not None):
        row |= {"running_mean_": np.mean(past), "last_value_": past[-1]} if past else {}
        row[""] = row["prediction"]
        past.append(row["actual"])
    outcome = evaluated(table, window=window, slide=slide)
    for score in outcome["it"].to_pylist():
        for prefix, labelled in scopes(score, rows):
            scored = [row for row in labelled if row[""] is not None]
            actual = [row["actual"] for row in scored]
            assert score[prefix + "r2"] == pytest.approx(metrics.r2_score(actual, [r[""] for r in scored]), rel=1e-9)
            for who in ("", "running_mean_", "last_value_"):
                errors = np.subtract(actual, [row[who] for row in scored])
                expected = [np.abs(errors).mean(), np.sqrt((errors**2).mean())]
                assert [score[f"{prefix}{who}{name}"] for name in ("mae", "rmse")] == pytest.approx(expected, rel=1e-5)
    assert list(outcome.box("it").notes.values()) == [
        "Its output classes is empty, because m predicts numbers.",
        "Not scored, as m gave no prediction: 10 labelled rows.",
    ]


def test_the_r2_of_a_constant_target_is_as_in_scikit_learn():
    table = pa.table({"prediction": [0.1, 0.1, 0.1, 0.2], "actual": [0.1] * 4})
    assert evaluated(table, slide=1).column("it", "r2") == [None, 1, 1, 0]


@pytest.mark.parametrize(
    "check", [conformance.check_same_for_every_k_and_batch_size, conformance.check_memory_levels_off]
)
def test_regression_keeps_the_promises_of_every_box(check, tmp_path):
    def case(rows, _):
        rows = estimates(2 * rows, 1.7e9).append_column("y", [flows.table(2 * rows)["y"].to_numpy()])
        return flows.thinned("rows", rows) | {
            "m": box("model", "rows"),
            "it": box("evaluate", "m", window=50, slide=40),
        }

    check(case, tmp_path, EXTRA)


def test_summaries_say_whom_a_baseline_beats():
    labels = list("aaaabbbbaa")
    poor, good = (pa.table({"prediction": list(said), "actual": labels}) for said in ("bbbbbbbbaa", "aaaabbbbab"))
    assert evaluated(poor).box("it").summary() == (
        "accuracy 60.00% over 10 rows; in the last window, accuracy 60.00% and precision 75.00%; "
        "majority baseline 50.00%; the repeat-the-last-label baseline beats the model, with 70.00%"
    )
    assert evaluated({"poor": poor, "good": good}).box("it").summary() == (
        "accuracy 90.00% over 10 rows for good, 60.00% for poor; "
        "majority baseline 50.00%; the repeat-the-last-label baseline beats poor, with 70.00%"
    )
    rough, fine = (evaluated(estimates(300, error=error)).box("it").summary() for error in (0.5, 0.01))
    assert rough.count("beats") == 1 and "the last-value baseline beats the model" in rough and "beats" not in fine


def test_models_on_different_rows_have_their_own_baselines():
    it = evaluated({"one": guesses(300, "ab"), "two": guesses(200, "abcd")}).box("it")
    curves, table = it.views()[:2]
    names = [
        f"{baseline} baseline of {m}" for m in ("one", "two") for baseline in ("majority", "repeat-the-last-label")
    ]
    assert list(curves.lines) == ["one: accuracy", "two: accuracy", *names]
    assert table.rows["model"].to_pylist() == ["one", "two", *names] and it.summary().count("majority") == 2


@pytest.mark.parametrize("using", [{"window": 40, "slide": 15}, {"window": "30 s", "slide": "10 s"}])
def test_models_score_together_as_they_do_apart_even_if_one_ends_early(using):
    def in_time(table, pace):
        return timed(np.arange(len(table)) ** 2 // pace, **dict(zip(table.column_names, table.columns, strict=True)))

    tables = {"one": in_time(guesses(100), 9), "two": in_time(guesses(300, "ab", seed=1), 100)}
    together = evaluated(tables, **using)
    for stream in ("it", "it.classes"):
        assert together[stream] == evaluated(tables, 1000, **using)[stream]
        assert (np.diff(np.concatenate([batch.position for batch in together.batches[stream]])) >= 0).all()
        for name, table in tables.items():
            own = [row for row in together[stream].to_pylist() if row["model"] == name]
            assert own == evaluated({name: table}, **using)[stream].to_pylist()


def test_miners_and_clusterers_are_scored_together_as_they_are_apart():
    rows = {"bags": flows.shopping(400), "rows": flows.table(400)}
    miners = {"a": box("swim", "bags", window=90, slide=40), "b": box("lossy_counting", "bags", support=0.2, slide=70)}
    clusterers = {"a": box("stream_kmeans", "rows", clusters=2), "b": box("stream_kmeans", "rows", clusters=3)}
    for models in (miners, clusterers):
        scorers = {name: box("evaluate", on, slide=80) for name, on in (("both", ["a", "b"]), ("1", "a"), ("2", "b"))}
        outcome = run(rows | models | scorers, batch_rows=50)
        apart = outcome["1"].to_pylist() + outcome["2"].to_pylist()
        assert sorted(outcome["both"].to_pylist(), key=lambda row: row["model"]) == apart != []
        assert outcome.box("both").views()[1].rows["model"].to_pylist() == ["a", "b"]


@pytest.mark.parametrize("on", ["m", ["m"], {"results": "m"}, {"results": ["m"]}])
def test_one_model_keeps_its_columns_however_it_is_wired(on):
    scores = run(flow({"m": guesses(50)}) | {"it": box("evaluate", on)}, extra=EXTRA)["it"]
    names = [
        "model",
        "accuracy",
        "precision",
        "recall",
        "f1",
        "kappa",
        "overall_accuracy",
        "window_start",
        "window_end",
    ]
    assert scores.column_names[:7] + scores.column_names[-2:] == names and scores["model"].to_pylist() == ["m"]


def test_two_streams_of_one_model_are_told_apart():
    boxes = flow({"m": guesses(50)}) | {"sure": box("filter", "m", where="confidence > 0.8")}
    outcome = run(boxes | {"it": box("evaluate", ["sure", "m"])}, extra=EXTRA)
    assert sorted(outcome.column("it", "model")) == ["m", "sure"]


@pytest.mark.parametrize(
    ("on", "words"),
    [
        (["m", "r"], "m predicts classes but r predicts numbers; give each an evaluate box of its own"),
        (["swim", "m"], "swim finds itemsets but m predicts classes"),
        (["m", "m"], "m is wired to it more than once"),
        (["odd"], "in odd, prediction is number but actual is text"),
        (["bare"], 'bare has no column "actual"'),
        ([], 'nothing is wired to its port "results"'),
    ],
)
def test_what_cannot_be_scored_together_is_refused(on, words):
    odd = pa.table({"prediction": [1.0], "actual": ["a"]})
    boxes = flow({"m": guesses(9), "r": estimates(9), "odd": odd, "bare": odd.drop_columns("actual")})
    boxes |= {"bags": baskets([[1]]), "swim": box("swim", "bags"), "it": box("evaluate", on)}
    (problem,) = problems(boxes, extra=EXTRA)
    assert words in problem


def test_every_model_is_charted_and_errors_are_not_percentages():
    boxes = flow({"a": guesses(300), "b": guesses(300, skill=0.9), "r": estimates(300)})
    boxes |= {"it": box("evaluate", ["a", "b"]), "errors": box("evaluate", "r")}
    outcome = Outcome(engine := Engine(plan_of(boxes, extra=EXTRA), batch_rows=70))
    monitor = Monitor(engine, 0)
    drive(engine)
    snapshot = monitor.snapshot(State.DONE, [])
    accuracy, rmse = outcome.column("it", "accuracy"), outcome.column("errors", "rmse")
    assert {model for model, _ in charts.run_charts(snapshot)[2].lines} == {"a", "b", "r"}
    lines = charts.comparison(snapshot, "accuracy").lines
    assert [lines[model].points[:, 1].tolist() for model in "ab"] == [accuracy[::2], accuracy[1::2]]
    for curves, label in ((charts.comparison(snapshot, "rmse"), "r"), (outcome.box("errors").views()[0], "rmse")):
        assert curves.unit == "" and (curves.lines[label].points[:, 1] * curves.scale).tolist() == rmse
    table = charts.latest_scores(snapshot)
    latest = {row["model"]: row for row in table.rows.to_pylist()}
    assert "%" not in table.title and latest["r"]["rmse"] == rmse[-1]
    assert latest["b"]["accuracy (%)"] == round(100 * accuracy[-1], 2)
