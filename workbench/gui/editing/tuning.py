"""Trying several values of a model's parameter side by side, in a flow of its own. None of it needs Qt."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from workbench.catalog import catalog_of
from workbench.core.base.errors import BoxError, FlowError
from workbench.core.box.params import SORT_FIELD, Parameter, describe, validate
from workbench.core.box.roles import has_effects
from workbench.core.box.views import Table
from workbench.core.flow.compiler import Plan
from workbench.core.flow.flow import BoxSpec, Flow, Terms
from workbench.core.rows.batch import Kind
from workbench.core.run.snapshot import Snapshot
from workbench.models.evaluate import Evaluate

MOST_VALUES = 12

_CHANGE_THE_QUESTION = ("predicts", "positive", "false_alarms", "horizon", "delay", "order", "fit", "scale")
"""Scores under different values of these cannot be compared."""
_NOT_THE_METHOD = ("seed", "coverage", "weight", "patience", "reset_on", "wait_for_quiet", "rank_certain", SORT_FIELD)
_MEASURES = ("accuracy", "rmse", "silhouette")
_ENOUGH_ROWS = 0.9
"""A value can win only if its model was scored on this share of the rows that any was."""


def tunable(flow: Flow, box: str) -> dict[str, Parameter]:
    """The parameters of a learner or a clusterer that are worth trying, the usual ones first."""
    kind = catalog_of(flow).get(flow.boxes[box].run)
    if kind is None or not kind.outputs or not {Kind.PREDICTIONS, Kind.CLUSTERS} & set(kind.outputs[0].kinds):
        return {}
    return {
        it.name: it
        for it in sorted(describe(kind.params_model).values(), key=lambda it: it.rare)
        if (it.choices or it.type in (int, float, bool)) and it.name not in _CHANGE_THE_QUESTION + _NOT_THE_METHOD
    }


def spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def usual_values(parameter: Parameter, present: Any, guess: str = "") -> list[Any]:
    """Every choice, or numbers from a quarter to four times the present one, or the one that was guessed."""
    if parameter.choices or parameter.type is bool:
        return list(parameter.choices or (False, True))
    middle = next((it for it in (present, parameter.parse(guess), parameter.default) if type(it) in (int, float)), None)
    least, most = parameter.least or 0, math.inf if parameter.most is None else parameter.most
    if middle:
        numbers = [middle * it for it in (0.25, 0.5, 1, 2, 4)]
    else:
        numbers = [max(1, least) * it for it in (2, 3, 4, 5, 6, 8, 12)]
    numbers = [round(it) if parameter.type is int else float(f"{it:.3g}") for it in numbers]
    return list(dict.fromkeys(it for it in numbers if least <= it <= most and it != parameter.above))


class Outcome(NamedTuple):
    """A row for each value, the best first. `best` is that one's place among the values, unless none has a score."""

    rows: pa.Table
    measure: str
    best: int | None


class Trial:
    """A `flow` with a copy of the box for each of the `values`, the boxes that those read, and one that scores them.

    The value that the box has comes first, and wins a tie. Raises FlowError.
    """

    def __init__(self, flow: Flow, box: str, name: str, values: Sequence[Any]) -> None:
        catalog, spec = catalog_of(flow), flow.boxes[box]
        self.name, model = name, catalog[spec.run].params_model
        declared = describe(model)
        self.values = list({spelt(it): it for it in (spec.using.get(name, declared[name].default), *values)}.values())
        if not 2 <= len(self.values) <= MOST_VALUES:
            raise FlowError(f"give from 1 to {MOST_VALUES - 1} values beside the present one, with commas between them")
        read = flow.graph(catalog).upstream(box)
        trial = replace(flow, boxes={it: own for it, own in flow.boxes.items() if it in read}, terms=Terms(), pins=())
        self._copies = []
        for value in self.values:
            using = with_value(flow, box, name, value).boxes[box].using
            using = {key: it for key, it in using.items() if key not in declared or declared[key].role != "output file"}
            try:
                validate(model, using)
            except BoxError as error:
                raise FlowError(str(error)) from None
            self._copies.append(trial.free_name(f"{box} with {spelt(value)}".replace(".", ",")))
            trial = trial.with_box(self._copies[-1], replace(spec, using=using))
        self.scorer = trial.free_name("scores")
        self.flow = trial.with_box(self.scorer, BoxSpec(Evaluate.name, self._copies, {"by": []}))

    def outcome(self, snapshot: Snapshot) -> Outcome | None:
        """By F1 if a class is rare, and otherwise by accuracy, RMSE or silhouette."""
        views = snapshot.views.get(self.scorer, ())
        table = next((it.table() for it in views if isinstance(it, Table) and it.title == "Side by side"), None)
        names = table.schema.names if table else []
        measure = "f1" if "false_alarms" in names else next((it for it in _MEASURES if it in names), None)
        if table is None or measure is None:
            return None
        lines = table.to_pylist()[: len(self.values)]
        enough = _ENOUGH_ROWS * max(line.get("rows") or 0 for line in lines)
        sign = 1 if measure == "rmse" else -1
        costs = [
            math.inf if it[measure] is None or (it.get("rows") or 0) < enough else sign * it[measure] for it in lines
        ]
        order = sorted(range(len(lines)), key=costs.__getitem__)
        rows = table.take(order).select([measure, *(it for it in names[1:] if it != measure)])
        rows = rows.add_column(0, self.name, pa.array([spelt(self.values[at]) for at in order]))
        return Outcome(rows, measure, order[0] if costs[order[0]] < math.inf else None)


def with_value(flow: Flow, box: str, name: str, value: Any) -> Flow:
    """An ensemble that gets other members loses the settings of its last."""
    declared = describe(catalog_of(flow)[flow.boxes[box].run].params_model)
    if value == flow.boxes[box].using.get(name, declared[name].default):
        return flow
    for other in (it.name for it in declared.values() if it.settings_of == name):
        flow = flow.without_param(box, other)
    return flow.with_param(box, name, value)


def check_repeatable(plan: Plan) -> None:
    """A trial must come to an end, and leave no trace outside the window. Raises FlowError."""
    for name, box in plan.known.items():
        if has_effects(box):
            raise FlowError(f"{name} writes or connects to something, so it is not run for a trial; try a file instead")
        if any(stream.is_open_ended for stream in box.streams.values()):
            raise FlowError(f"the rows of {name} do not end; to compare on those, copy the box with Ctrl+D")
