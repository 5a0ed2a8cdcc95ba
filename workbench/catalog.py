"""Every box there is, in the order of the palette."""

import functools
import json
from collections.abc import Iterator, MutableMapping
from importlib import import_module
from pathlib import Path
from typing import Any

from workbench.core.base.graph import Graph
from workbench.core.box.box import Box, Catalog
from workbench.core.box.model_types import faulty_type
from workbench.core.flow import flow_file
from workbench.core.flow.composites import model_type
from workbench.core.flow.flow import Flow

_HOMES = {
    "read_file": "streams.files.read_file:ReadFile",
    "read_database": "streams.databases.read_database:ReadDatabase",
    "read_xml": "streams.sequences.read_xml:ReadXml",
    "generate_classes": "streams.generators.classes:GenerateClasses",
    "generate_sea": "streams.generators.sea:GenerateSea",
    "generate_agrawal": "streams.generators.agrawal:GenerateAgrawal",
    "generate_hyperplane": "streams.generators.hyperplane:GenerateHyperplane",
    "generate_baskets": "streams.generators.baskets:GenerateBaskets",
    "generate_blobs": "streams.generators.blobs:GenerateBlobs",
    "table": "streams.sql.table:TypedTable",
    "select": "streams.reshape.select:Select",
    "filter": "streams.reshape.filter:Filter",
    "compute": "streams.reshape.compute:Compute",
    "sample": "streams.reshape.sample:SampleRows",
    "split": "streams.reshape.sample:Split",
    "union": "streams.reshape.union:Union",
    "discretize": "streams.reshape.discretize:Discretize",
    "standardize": "streams.reshape.standardize:Standardize",
    "baskets": "streams.reshape.baskets:MakeBaskets",
    "verticalize": "streams.reshape.verticalize:Verticalize",
    "history": "streams.keeping.history:KeepHistory",
    "sql": "streams.sql.query:Sql",
    "aggregate": "streams.combine.aggregate:AggregateGroups",
    "join": "streams.combine.join:Join",
    "lookup": "streams.combine.lookup:Lookup",
    "reorder": "streams.combine.reorder:Reorder",
    "match": "streams.sequences.match:Match",
    "naive_bayes": "models.classify.bayes_box:NaiveBayes",
    "decision_tree": "models.classify.decision_tree:DecisionTree",
    "hoeffding_tree": "models.classify.hoeffding.boxes:HoeffdingTreeBox",
    "adaptive_forest": "models.classify.hoeffding.boxes:AdaptiveForestBox",
    "knn": "models.classify.knn:Knn",
    "bagging": "models.classify.bagging:Bagging",
    "boosted_trees": "models.classify.boosting.box:BoostedTrees",
    "linear_regression": "models.classify.linear_regression:LinearRegression",
    "scikit_learn": "models.classify.outside.scikit_learn:ScikitLearn",
    "river": "models.classify.outside.river:River",
    "saved_model": "models.classify.saved_model:SavedModel",
    "swim": "models.patterns.swim:Swim",
    "itemsets": "models.patterns.itemsets:Itemsets",
    "lossy_counting": "models.patterns.lossy_counting:LossyCounting",
    "contrast": "models.patterns.contrast:Contrast",
    "rules": "models.rules.rules:Rules",
    "prune_rules": "models.rules.prune_rules:PruneRules",
    "new_rules": "models.rules.new_rules:NewRules",
    "stream_kmeans": "models.cluster.stream_kmeans:StreamKMeansBox",
    "window_kmeans": "models.cluster.window_kmeans:WindowKMeansBox",
    "clustream": "models.cluster.clustream:CluStreamBox",
    "birch": "models.cluster.birch:BirchBox",
    "dbscan": "models.cluster.dbscan:DbscanBox",
    "leader": "models.cluster.leader:LeaderBox",
    "k_median": "models.cluster.k_median:KMedianBox",
    "k_median_leaf": "models.cluster.k_median:KMedianLeafBox",
    "histogram": "models.histograms.histogram:HistogramBox",
    "count_ones": "models.histograms.count_ones:CountOnes",
    "incidents": "models.series.incidents:Incidents",
    "changes": "models.series.changes:FindChanges",
    "forecast": "models.series.forecast:Forecast",
    "cusum": "models.change.watchers:CusumWatcher",
    "two_windows": "models.change.watchers:TwoWindowsWatcher",
    "adwin": "models.change.watchers:AdwinWatcher",
    "anomaly": "models.anomaly.anomaly:Anomaly",
    "chart": "models.chart.box:ChartBox",
    "profile": "models.profile.box:ProfileColumns",
    "evaluate": "models.evaluate:Evaluate",
    "write_file": "streams.writing.write_file:WriteFile",
    "write_database": "streams.databases.write_database:WriteDatabase",
    "alert": "streams.alerts.alert:SendAlerts",
    "read_tcp": "streams.feeds.tcp:ReadTcp",
    "read_mqtt": "streams.feeds.mqtt:ReadMqtt",
    "read_kafka": "streams.feeds.kafka.reading:ReadKafka",
    "write_mqtt": "streams.feeds.mqtt:WriteMqtt",
    "write_kafka": "streams.feeds.kafka.writing:WriteKafka",
}


class _Catalog(MutableMapping[str, type[Box[Any]]]):
    """A built-in box is imported when it is first looked up, so a run pays only for the boxes that it has."""

    def __init__(self) -> None:
        self.added: dict[str, type[Box[Any]]] = {}
        """The boxes that are not built in."""

    def __getitem__(self, name: str) -> type[Box[Any]]:
        return self.added.get(name) or _built_in(name)

    def __setitem__(self, name: str, box: type[Box[Any]]) -> None:
        self.added[name] = box

    def __delitem__(self, name: str) -> None:
        del self.added[name]

    def __contains__(self, name: object) -> bool:
        return name in _HOMES or name in self.added

    def __iter__(self) -> Iterator[str]:
        return iter({**_HOMES, **self.added})

    def __len__(self) -> int:
        return len(_HOMES.keys() | self.added)


@functools.cache
def _built_in(name: str) -> type[Box[Any]]:
    module, _, box = _HOMES[name].partition(":")
    return getattr(import_module(f"workbench.{module}"), box)


CATALOG = _Catalog()


def catalog_of(flow: Flow, more: Catalog | None = None) -> Catalog:
    """With the flow's own model types, which may use `more` boxes, and a sql box that knows its aggregates."""
    if not flow.aggregates and not flow.model_types:
        return {**CATALOG, **more} if more else CATALOG
    own = flow_file.to_json(Flow(aggregates=flow.aggregates, model_types=flow.model_types))
    boxes: dict[str, Any] = {**CATALOG, **(more or {})}
    return _with_definitions(json.dumps(own), tuple(boxes.items()))


@functools.lru_cache(64)
def _with_definitions(document: str, boxes: tuple[tuple[str, Any], ...]) -> Catalog:
    flow, own = flow_file.parse_json(document, Path()), dict(boxes)
    aggregates = tuple(flow.aggregates.items())
    types = {name: it for name, it in flow.model_types.items() if name not in own}
    own |= {"sql": _knowing(aggregates, "", "")} if aggregates else {}
    uses = [(spec.run, name) for name, it in types.items() if not isinstance(it, str) for spec in it.boxes.values()]
    graph = Graph(types, uses)
    caught = {name for group, _ in graph.cycles() for name in group}
    for name in graph.in_order():
        if name in caught:
            own[name] = faulty_type(name, "there is an instance of itself")
        else:
            it = types[name]
            own[name] = _knowing(aggregates, name, it) if isinstance(it, str) else model_type(name, it, own)
    return own


@functools.lru_cache(64)
def _knowing(aggregates: tuple[tuple[str, str], ...], name: str, text: str) -> type[Box[Any]]:
    """The same class for the same text, so that an edit elsewhere does not restart its boxes."""
    from workbench.streams.sql.model import sql_model_type
    from workbench.streams.sql.query import Sql

    if name:
        return sql_model_type(name, text, dict(aggregates))
    return type(
        Sql.__name__, (Sql,), {"aggregates": dict(aggregates), "__doc__": Sql.__doc__, "__module__": Sql.__module__}
    )
