"""What a learner box makes of its inputs and parameters: its columns, and the order of its rows."""

from typing import Literal

import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count, listing
from workbench.core.box.box import Order, Site
from workbench.core.rows.columns import choose, choose_target, has_digits, is_number, is_time, require, type_name
from workbench.core.rows.timeline import time_column
from workbench.core.rows.vertical import Verticalized
from workbench.models.classify.late_labels import Delay, Matcher
from workbench.models.classify.params import PredictorParams
from workbench.models.classify.predictions import as_table, check_alike


class Wiring:
    """`tables` has the wide form of each input that gives rows. Its methods raise BoxError."""

    def __init__(self, params: PredictorParams, site: Site, *, is_numeric: bool) -> None:
        self._params, self._site, self._is_numeric = params, site, is_numeric
        self.tables = {port: as_table(stream) for port, stream in site.inputs.items() if port != "reset"}
        learn, target = self.tables["learn"], _target(params, site)
        self.target, self.has_numbers_for_labels = target.name, is_number(target.type)
        if is_numeric and not self.has_numbers_for_labels:
            raise BoxError(
                f'column "{self.target}" is {type_name(target.type)}, and this box predicts numbers', "target"
            )
        ignore = [*params.ignore, *(name for name in params.key if name not in (params.columns or ()))]
        self.columns = [learn.schema.field(name) for name in choose(learn, params.columns, ignore, self.target)]

    def notes(self) -> dict[str, str]:
        params, columns = self._params, self.columns
        notes = {"target": f'Predicts "{self.target}" from {count(len(columns), "column")}.'}
        texts = [column.name for column in columns if column.type == pa.string()]
        if texts and self.has_numbers_for_labels and not (self._is_numeric or params.target):
            notes["target"] += f' Each of its numbers is a class; for another, such as "{texts[-1]}", set target.'
        offered = [column for column in self.tables["learn"].schema if column.name not in (self.target, *params.ignore)]
        if not params.columns and (dates := [column.name for column in offered if is_time(column.type)]):
            notes["dates"] = f"Left out, being dates: {listing(dates)}."
        if dates := [column.name for column in columns if is_time(column.type)]:
            notes["dates"] = f"Each date is a category; for a trend, compute epoch() of: {listing(dates)}."
        return notes

    def late_labels(self) -> Delay | Matcher | None:
        params, tables = self._params, self.tables
        ways = [f"{port} wired" for port in ("classify", "labels") if port in tables]
        if params.delay:
            ways.append("delay")
        if len(ways) > 1:
            raise BoxError(f"{ways[0]} and {ways[1]} each say when a row is predicted and learnt; keep one")
        if "labels" not in tables:
            return Delay(params.delay, tables["learn"]) if params.delay else None
        if not params.key:
            raise BoxError("set key, to the columns that match a label to its row", "key")
        for table in tables.values():
            require(table, params.key, "key")
        return Matcher(tables["learn"], tables["labels"], params.key, self.target, params.patience)

    def order(self) -> Order:
        order, sources = self._order_of_rows(), self._site.sources
        if "reset" not in self._site.inputs or order.by == "arrival":
            return order
        if order.by != "row" or sources["reset"] != sources["learn"]:
            raise BoxError("reset needs changes in the source of learn, and the inputs taken by row or arrival")
        return Order("row", (*(order.ports or ["learn"]), "reset"))

    def may_shuffle(self) -> bool:
        """A window, a member's too, asks for the last rows. And reports on the model name the rows that they cover."""
        params, site = self._params, self._site
        windows = (params.model_dump(exclude_unset=True), getattr(params, "settings", {}))
        has_window = any(it.get("window") is not None for it in windows if isinstance(it, dict))
        is_whole = self.order().by == "port" and not has_window and not self.tables["learn"].is_open_ended
        return params.shuffle_training and is_whole and "model" not in site.wired

    def _order_of_rows(self) -> Order:
        chosen, site, learn = self._params.order, self._site, self.tables["learn"]
        if "labels" in self.tables:
            if chosen == "learn_first":
                raise BoxError("order cannot be learn_first with labels wired", "order")
            times = {port: time_column(stream) for port, stream in site.inputs.items()}
            return Order(chosen or site.usual_order(), ("learn", "labels"), times)
        if "classify" not in self.tables:
            return Order()
        check_alike(self.columns, learn.name, self.tables["classify"], "columns")
        if (chosen := chosen or _usual_order(site)) != "learn_first":
            return Order(chosen, ("classify", "learn"))
        if learn.endless:
            raise BoxError(f"order cannot be learn_first, because {learn.name} never ends", "order")
        return Order("port", ("learn", "classify"))


def has_amounts(params: PredictorParams, site: Site) -> bool:
    """Whether the target is of numbers, unless a file has shown them all to be single digits, as classes often are."""
    target = _target(params, site)
    return is_number(target.type) and not has_digits(target)


def _target(params: PredictorParams, site: Site) -> pa.Field:
    if "labels" in site.inputs:
        table = as_table(site.inputs["labels"])
        times = [column.name for column in table.schema if is_time(column.type)]
        return table.schema.field(choose_target(table, params.target, [*params.key, *times]))
    table, form = as_table(site.inputs["learn"]), site.inputs["learn"].about
    labelled_by = form.target.name if isinstance(form, Verticalized) and form.target is not None else None
    return table.schema.field(choose_target(table, params.target or labelled_by, params.ignore))


def _is_holdout(site: Site) -> bool:
    """Whether each of learn and classify has a side of one split to itself. A reset needs them to go by row."""
    learn, classify = site.inputs["learn"].sides, site.inputs["classify"].sides
    splits = {name for name, _ in learn - classify} & {name for name, _ in classify - learn}
    return bool(splits) and "reset" not in site.inputs


def _usual_order(site: Site) -> Literal["row", "learn_first", "arrival"]:
    learn, classify = site.inputs["learn"], site.inputs["classify"]
    if site.sources["learn"] == site.sources["classify"]:
        return "learn_first" if _is_holdout(site) and not learn.is_open_ended else "row"
    if not learn.is_open_ended:
        return "learn_first"
    return "arrival" if learn.live or classify.live else "row"
