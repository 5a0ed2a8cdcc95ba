"""A run that resumes keeps the defaults that it was started with.

Each checkpoint names its run's *edition* of the defaults. A flow is given the earlier values as if it had set them, so
no box needs to know of editions.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.core.box.box import Catalog
from workbench.core.box.params import QUIET_FIELD, SORT_FIELD, describe
from workbench.core.flow.composites import Instance
from workbench.core.flow.flow import BoxSpec, Composite, Flow
from workbench.core.rows.windows import AUTO

EDITION = 2

_READING = {"guess_from": "the start", "misfits": "reject", "marks": "by spelling", "literal": True}
_FEEDS = _READING | {"clock": False, "fields": "the first"}
_CLUSTERING = {"clusters": 5, "fit": "stream"}

REPLACED: dict[int, dict[str, dict[str, Any]]] = {
    1: {
        "read_xml": {"as_written": True},
        "sql": {"frameless": "rows so far"},
        "aggregate": {"lateness": 0},
        "history": {"key": []},
        "join": {"key_guess": "shared"},
        "lookup": {"key_guess": "shared"},
        "baskets": {"key": []},
        "histogram": {"slide": 1000},
        "count_ones": {"window": 10_000, "slide": 100},
        "discretize": {"warm_up": 1000},
        "standardize": {"warm_up": 1000},
        **{run: {"by": [], "independent": True} for run in ("cusum", "adwin", "two_windows")},
        "anomaly": {"by": [], "safeguards": False},
        "swim": {"support": 0.01},
        "itemsets": {"support": 0.01, "slide": 1000},
        "lossy_counting": {"support": 0.01, "slide": 1000},
        "contrast": {"support": 0.01, "window": 10_000},
        **dict.fromkeys(("stream_kmeans", "window_kmeans", "clustream", "birch", "k_median"), _CLUSTERING),
        "k_median_leaf": {"clusters": 5},
        "leader": {"fit": "stream"},
        "dbscan": {"fit": "stream", "part_peaks": False},
        "split": {"holdout": False},
        **{run: {"textbook": True} for run in ("naive_bayes", "hoeffding_tree", "adaptive_forest")},
        "linear_regression": {"safeguards": False},
        "rules": {"sort_by": "confidence"},
        "read_file": _READING | {"clock": False},
        "read_tcp": _FEEDS,
        "read_mqtt": _FEEDS,
        "read_kafka": _FEEDS | {"key": None},
        "write_kafka": {"partitioner": "crc32"},
        "alert": {"cooldown": "1 min", "silence_of": "the stream", "webhook_format": "json"},
    }
}
"""For each earlier edition and type of box: the settings, as JSON, that give the behaviour which the next changed."""

REPLACED_EVERYWHERE: dict[int, dict[str, tuple[Any, Any]]] = {
    1: {
        "window": (AUTO, 1000),
        "last_window": ("rest", "full"),
        QUIET_FIELD: (False, True),
        SORT_FIELD: (True, False),
        "screen": (True, False),
        "shuffle_training": (True, False),
        "rank_certain": (True, False),
    }
}
"""For each earlier edition and parameter: its default now, and the earlier setting of any type that has that default.

Plug-ins and model types have these parameters too. An entry in `REPLACED` takes precedence.
"""


def settings_of(run: str, edition: int, catalog: Catalog) -> dict[str, Any]:
    """The settings by which a box of this type behaves as it did by default in an edition."""
    kind, settings = catalog.get(run, Instance), dict[str, Any]()
    declared = {} if issubclass(kind, Instance) else describe(kind.params_model)
    for each in range(EDITION - 1, edition - 1, -1):
        shared = REPLACED_EVERYWHERE[each].items()
        settings |= {name: old for name, (new, old) in shared if name in declared and declared[name].default == new}
        settings |= REPLACED[each].get(run, {})
    return settings


def for_members(run: str, using: Mapping[str, Any], edition: int) -> dict[str, Any]:
    """What an ensemble's settings become, so that its members keep their own defaults too."""
    if run != "bagging" or not isinstance(given := using.get("settings", {}), Mapping):
        return {}
    member, settings = str(using.get("learner", "naive_bayes")), dict[str, Any]()
    for each in range(EDITION - 1, edition - 1, -1):
        settings |= REPLACED[each].get(member, {})
    settings |= dict(given) | for_members(member, given, edition)
    return {"settings": settings} if settings else {}


def as_in(edition: int, flow: Flow, catalog: Catalog) -> Flow:
    def settled(boxes: Mapping[str, BoxSpec]) -> dict[str, BoxSpec]:
        return {
            name: replace(
                it,
                using=settings_of(it.run, edition, catalog) | dict(it.using) | for_members(it.run, it.using, edition),
            )
            for name, it in boxes.items()
        }

    model_types = {
        name: replace(it, boxes=settled(it.boxes)) if isinstance(it, Composite) else it
        for name, it in flow.model_types.items()
    }
    return replace(flow, boxes=settled(flow.boxes), model_types=model_types)
