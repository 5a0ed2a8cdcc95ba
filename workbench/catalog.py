"""Every box there is, in the order of the palette."""

import functools
import json
from pathlib import Path
from typing import Any

from workbench.core import flow_file
from workbench.core.box import Box, Catalog
from workbench.core.composites import faulty_type, model_type
from workbench.core.flow import Flow
from workbench.core.graph import Graph
from workbench.models.change import boxes as change
from workbench.models.classify.bagging import Bagging
from workbench.models.classify.decision_tree import DecisionTree
from workbench.models.classify.hoeffding.boxes import AdaptiveForest, HoeffdingTree
from workbench.models.classify.knn import Knn
from workbench.models.classify.linear_regression import LinearRegression
from workbench.models.classify.naive_bayes import NaiveBayes
from workbench.models.classify.outside.river import River
from workbench.models.classify.outside.scikit_learn import ScikitLearn
from workbench.models.classify.saved_model import SavedModel
from workbench.models.cluster import boxes as cluster
from workbench.models.evaluate import Evaluate
from workbench.models.patterns.contrast import Contrast
from workbench.models.patterns.itemsets import Itemsets
from workbench.models.patterns.lossy_counting import LossyCounting
from workbench.models.patterns.swim import Swim
from workbench.models.rules.new_rules import NewRules
from workbench.models.rules.prune_rules import PruneRules
from workbench.models.rules.rules import Rules
from workbench.streams.alerts.alert import Alert
from workbench.streams.combine.aggregate import Aggregate
from workbench.streams.combine.join import Join
from workbench.streams.combine.lookup import Lookup
from workbench.streams.combine.reorder import Reorder
from workbench.streams.feeds.kafka import ReadKafka, WriteKafka
from workbench.streams.feeds.mqtt import ReadMqtt, WriteMqtt
from workbench.streams.feeds.tcp import ReadTcp
from workbench.streams.files.read_file import ReadFile
from workbench.streams.generators.agrawal import GenerateAgrawal
from workbench.streams.generators.baskets import GenerateBaskets
from workbench.streams.generators.blobs import GenerateBlobs
from workbench.streams.generators.classes import GenerateClasses
from workbench.streams.generators.hyperplane import GenerateHyperplane
from workbench.streams.generators.sea import GenerateSea
from workbench.streams.keeping.history import History
from workbench.streams.reshape.baskets import Baskets
from workbench.streams.reshape.compute import Compute
from workbench.streams.reshape.discretize import Discretize
from workbench.streams.reshape.filter import Filter
from workbench.streams.reshape.sample import Sample, Split
from workbench.streams.reshape.select import Select
from workbench.streams.reshape.standardize import Standardize
from workbench.streams.reshape.union import Union
from workbench.streams.reshape.verticalize import Verticalize
from workbench.streams.sequences.match import Match
from workbench.streams.sequences.read_xml import ReadXml
from workbench.streams.sql.model import sql_model_type
from workbench.streams.sql.query import Sql
from workbench.streams.sql.table import Table
from workbench.streams.writing.write_file import WriteFile

_BOXES: tuple[type[Box[Any]], ...] = (
    ReadFile,
    ReadXml,
    GenerateClasses,
    GenerateSea,
    GenerateAgrawal,
    GenerateHyperplane,
    GenerateBaskets,
    GenerateBlobs,
    Table,
    Select,
    Filter,
    Compute,
    Sample,
    Split,
    Union,
    Discretize,
    Standardize,
    Baskets,
    Verticalize,
    History,
    Sql,
    Aggregate,
    Join,
    Lookup,
    Reorder,
    Match,
    NaiveBayes,
    DecisionTree,
    HoeffdingTree,
    AdaptiveForest,
    Knn,
    Bagging,
    LinearRegression,
    ScikitLearn,
    River,
    SavedModel,
    Swim,
    Itemsets,
    LossyCounting,
    Contrast,
    Rules,
    PruneRules,
    NewRules,
    *cluster.BOXES,
    *change.BOXES,
    Evaluate,
    WriteFile,
    Alert,
    ReadTcp,
    ReadMqtt,
    ReadKafka,
    WriteMqtt,
    WriteKafka,
)

CATALOG: Catalog = {box.name: box for box in _BOXES}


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
    own |= {Sql.name: _knowing(aggregates, "", "")} if aggregates else {}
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
    if name:
        return sql_model_type(name, text, dict(aggregates))
    return type(
        Sql.__name__, (Sql,), {"aggregates": dict(aggregates), "__doc__": Sql.__doc__, "__module__": Sql.__module__}
    )
