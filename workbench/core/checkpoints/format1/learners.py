"""The rules for classifiers and regression, and for the scores of predicted classes."""

from typing import Any

import numpy as np

from workbench.core.checkpoints.format1.reading import Old
from workbench.core.checkpoints.format1.rules import BOXES, CLASSES, Sections, copied, rule, section

_IN = "models.classify."

copied(CLASSES, "models.identifiers:Identifiers", "identifiers", "_rows _is_done")
copied(CLASSES, _IN + "c45:Shape", "c45", "links values classes")
copied(CLASSES, _IN + "ensembles:Member", "block member", "block learner error misses weight weights")
copied(CLASSES, _IN + "ensembles:Online", "online ensemble", "members _seen _learnt _right _tried")
copied(CLASSES, _IN + "late_labels:_Waiting", "waiting rows", "rows _weights _times _is_weighted")
copied(CLASSES, _IN + "late_labels:Delay", "label delay", "_waiting _due _clock position")
copied(CLASSES, _IN + "ranks:Ranks", "ranks", "table _seen")
copied(CLASSES, _IN + "resets:Watchdog", "watchdog", "detector")
copied(CLASSES, _IN + "scores:_Counts", "class tallies", "tallies confusion baselines")


@rule(BOXES, "bagging")
def learner_box(old: Old) -> Sections:
    attributes = "encoder learner _watchdog _unchecked _identifiers learnt _forgotten _predicted _evicted _resets"
    return section(
        "learner box", old, attributes, late_labels=old._late, began_late=vars(old).get("_began_late", False)
    )


@rule(BOXES, "decision_tree", "knn", "linear_regression", "scikit_learn")
def _windowed_box(old: Old) -> Sections:
    return learner_box(old) + section("windowed learner box", old, "_windows _slides")


@rule(BOXES, "naive_bayes")
def _bayes_box(old: Old) -> Sections:
    return _windowed_box(old) + section("naive bayes box", old, "_reports")


@rule(BOXES, "saved_model")
def _saved_model_box(old: Old) -> Sections:
    return section("saved model box", old, "predicted", checksums=old.model)


@rule(CLASSES, _IN + "examples:Encoder")
def _encoder(old: Old) -> Sections:
    last_seen = np.zeros(0, np.int64) if old._last_seen is None else old._last_seen[: len(old.categories.texts)]
    return section("encoder", old, "classes categories _rows", last_seen=last_seen)


@rule(CLASSES, _IN + "late_labels:Matcher")
def _matcher(old: Old) -> Sections:
    waiting = old._waiting[: len(old._keys._codes)]
    return section("label matcher", old, "_keys _rows _labels _seen _matched", waiting=waiting)


@rule(CLASSES, _IN + "bayes_model:BayesModel")
def _bayes(old: Old) -> Sections:
    counts = _in_one_slot(old.counts, "rows with_value value_total with_column distinct n mean squares peak_squares")
    return section(
        "bayes learner",
        old,
        "_firsts",
        model=section("bayes", **counts),
        progress=old._progress[None],
        rows=_example_tail(*old._tails) if old._tails else None,
    )


@rule(CLASSES, _IN + "decision_tree:C45")
def _c45(old: Old) -> Sections:
    return _refitted(old) + section("c45 learner", tree=old.shape)


@rule(CLASSES, _IN + "knn:Neighbours")
def _knn(old: Old) -> Sections:
    return _over_window(old) + section("knn learner", old, "_scales _scaled_at")


@rule(CLASSES, _IN + "linear_regression:Regression")
def _regression(old: Old) -> Sections:
    slots = _in_one_slot(old.state, "front back progress coefficients means")
    slots |= {"shifts": old.terms.shifts[None], "has_shift": old._has_shift[None]}
    return _over_window(old) + section("regression learner", old, "_ranks _has_gaps", **slots)


@rule(CLASSES, _IN + "outside.scikit_learn:Fitted")
def _scikit_learn(old: Old) -> Sections:
    training = None
    if old._fitted_on is not None:
        form, (table, target) = (
            section("matrix form", old._features, "_varied _means _deviations codes"),
            old._fitted_on,
        )
        training = section("training set", form=form, table=table, target=target.astype(np.float64))
    return _refitted(old) + section("scikit-learn learner", old, "_prior _is_late _notes", training=training)


@rule(CLASSES, _IN + "ensembles:Ensemble")
def _block_ensemble(old: Old) -> Sections:
    parts, first = [old.encoder.nothing, *old._waiting], old._seen - old._waiting_rows
    tails = (
        section("tail", first=first, entries=np.concatenate([getattr(part, name) for part in parts]))
        for name in ("numbers", "categories", "labels")
    )
    return section("block ensemble", old, "members _starter _blocks", waiting=_example_tail(*tails))


@rule(CLASSES, _IN + "scores:PredictionScorer")
def _prediction_scorer(old: Old) -> Sections:
    attributes = "_windows _classes _window _overall _guesses _auc _so_far"
    return section("prediction scorer", old, attributes, rows=old._tails, latest=old._latest[:2])


def _in_one_slot(old: Old, attributes: str) -> dict[str, Any]:
    return {name: getattr(old, name)[None] for name in attributes.split()}


def _example_tail(*tails: Any) -> Sections:
    return section("example tail", **dict(zip(("numbers", "categories", "labels"), tails, strict=True)))


def _over_window(old: Old) -> Sections:
    return section("rows in window", old, "covered _firsts", ready=old._ready[-1:], rows=_example_tail(*old._tails))


def _refitted(old: Old) -> Sections:
    return _over_window(old) + section("refitted", old, "fitted")
