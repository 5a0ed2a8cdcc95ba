"""Choosing whatever the analyst has left unset of a chart's kind and columns, and checking the rest."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.base.errors import BoxError
from workbench.core.box.by import guess_by, may_be_key
from workbench.core.box.chart import ChartKind
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.columns import holds_fields, is_blank, is_number, is_time, require, type_name
from workbench.core.rows.timeline import time_column
from workbench.models.chart.params import ChartParams
from workbench.models.identifiers import identifies, is_named_like_identifier

MOST_GROUPS = 12
NO_COLOUR = "none"
_OWN_COLUMNS = ("row", "window_start", "window_end")
_NAMES_A_CLASS = re.compile(r"(?i)class|label|target|cluster|group|outcome|result")
_MEASURE = re.compile(r"_(sum|mean|min|max|median|deviation)$")
_NAMES_A_TIME = re.compile(r"(?i)t|time|timestamp|year|step|epoch|seconds?|day|week|month|period")


class Choice(NamedTuple):
    """An `x` of None is the stream's hidden time if it has one, and otherwise the row."""

    kind: ChartKind
    x: str | None
    y: list[str]
    colour: str | None


class _Columns:
    """A stream's columns by what they are good for, the likeliest first. `first` has the first rows of its source."""

    def __init__(self, stream: Stream, first: pa.Table | None) -> None:
        self.stream, self.first = stream, first
        own = [it for it in stream.schema if it.name not in _OWN_COLUMNS and not holds_fields(it) and not is_blank(it)]
        plain = [it for it in own if it.name not in stream.bookkeeping] or own
        dates = [it.name for it in stream.schema if is_time(it.type)]
        self.time = time_column(stream) or (dates[-1 if "window_end" in dates else 0] if dates else None)
        self.time = self.time if stream.time or stream.hidden_time is None else None
        numbers = [it for it in plain if is_number(it.type) and it.name not in (self.time, *stream.keys)]
        self.classes = [it.name for it in numbers if _NAMES_A_CLASS.fullmatch(it.name) and self.has_few(it.name)]
        amounts = [it.name for it in numbers if not may_be_key(it) and not self._numbers_rows(it.name)]
        amounts = [name for name in amounts if name not in self.classes]
        texts = [it.name for it in plain if self.type_of(it.name) == "names"]
        amounts = amounts or [it.name for it in numbers if not texts]
        self.amounts = [name for name in amounts if self.distinct(name) != 1] or amounts
        self.measured = [name for name in self.amounts if (self.distinct(name) or np.inf) > MOST_GROUPS]
        self.texts = list(dict.fromkeys([*stream.keys, *texts]))

    def type_of(self, name: str) -> Literal["time", "number", "names"]:
        given = self.stream.schema.field(name).type
        return "time" if is_time(given) else "number" if is_number(given) else "names"

    def seen(self, name: str) -> pa.Array | None:
        """The first values of a column, unless a box has made it, or has summed up the source's rows."""
        if self.first is None or name not in self.first.schema.names or "window_end" in self.stream.schema.names:
            return None
        values = self.first.column(name).combine_chunks().drop_null()
        return values if len(values) and not pa.types.is_list(values.type) else None

    def distinct(self, name: str) -> int:
        """Or 0 if that is not known."""
        return 0 if (values := self.seen(name)) is None else len(pc.unique(values))

    def has_few(self, name: str) -> bool:
        return self.distinct(name) <= MOST_GROUPS

    def labels_rows(self, name: str) -> bool:
        return (values := self.seen(name)) is not None and self.distinct(name) == len(values)

    def clock(self) -> str | None:
        """A column of numbers that is named like a time, and never falls."""
        for name in self.stream.schema.names:
            values = self.seen(name) if self.type_of(name) == "number" and _NAMES_A_TIME.fullmatch(name) else None
            if values is not None and self.distinct(name) > 2 and (np.diff(values.to_numpy()) >= 0).all():
                return name
        return None

    def _numbers_rows(self, name: str) -> bool:
        """Or receipts, whose number stays for a few rows and then goes up by one."""
        if is_named_like_identifier(_MEASURE.sub("", name)):
            return True
        if (values := self.seen(name)) is None:
            return False
        steps = np.diff(values.to_numpy().astype(np.float64))
        counts_up = (steps >= 0).all() and (steps == 1).sum() >= max(MOST_GROUPS, 0.9 * (steps > 0).sum())
        return identifies(name, values) or bool(counts_up)


def choose(params: ChartParams, stream: Stream, first: pa.Table | None) -> Choice:
    is_plain = params.colour == NO_COLOUR and NO_COLOUR not in stream.schema.names
    given: dict[str, Sequence[str | None]] = {
        "x": [params.x],
        "y": params.y or [],
        "colour": [] if is_plain else [params.colour],
    }
    for field, names in given.items():
        require(stream, [it for it in names if it is not None], field)
    columns, y = _Columns(stream, first), None if params.y is None else list(dict.fromkeys(params.y))
    kind = params.kind or _kind(columns, params.x, y)
    taken = {params.x, params.colour, *(y or ())}
    x = params.x or _x(columns, kind, taken, y)
    if y is None or (not y and kind not in ("bar", "histogram")):
        y = _y(columns, kind, {*taken, x}, x)
    if kind == "histogram" and y == [x]:
        y = []
    colour = _colour(columns, kind, x, y) if params.colour is None else None if is_plain else params.colour
    _check(columns, choice := Choice(kind, x, y, colour))
    return choice


def _kind(columns: _Columns, x: str | None, y: list[str] | None) -> ChartKind:
    stream = columns.stream
    has_text_y = bool(y and columns.type_of(y[0]) == "names" and not _is_flag(stream, y[0]))
    if x is not None:
        across = columns.type_of(x)
        if has_text_y:
            return "heatmap"
        if across == "names":
            return "bar"
        if across == "time" or x in (columns.time, columns.clock(), *_OWN_COLUMNS):
            return "line" if y or (y is None and set(columns.amounts) - {x}) else "histogram"
        if not y:
            return "histogram"
        return "bar" if 0 < columns.distinct(x) <= 2 * MOST_GROUPS and _is_whole(stream, x) else "scatter"
    if has_text_y:
        return "heatmap"
    if stream.kind in (Kind.BASKETS, Kind.ITEMSETS, Kind.RULES) and not y:
        return "bar"
    if stream.kind is Kind.PREDICTIONS and not y and {"prediction", "actual"} <= set(columns.texts):
        return "heatmap"
    if stream.kind is Kind.CLUSTERS and not y and len(columns.amounts) > 1:
        return "scatter"
    is_timed = columns.time is not None or stream.hidden_time is not None
    if not y and not columns.amounts:
        return "histogram" if is_timed else "bar"
    is_summary = "window_end" in stream.schema.names and not stream.charted
    if is_summary and columns.texts and not stream.is_open_ended and not is_timed:
        return "bar"
    if is_timed or is_summary or stream.kind in (Kind.SCORES, Kind.PREDICTIONS) or columns.clock():
        return "line"
    if columns.texts and columns.labels_rows(columns.texts[0]):
        return "bar"
    if y or len(columns.amounts) < 2:
        return "line"
    return "scatter"


def _x(columns: _Columns, kind: ChartKind, taken: set[str | None], y: list[str] | None) -> str | None:
    stream = columns.stream
    amounts = [it for it in (*columns.measured, *columns.amounts) if it not in taken]
    texts = [it for it in columns.texts if it not in taken]
    if kind == "line":
        return columns.time or (columns.clock() if stream.hidden_time is None else None)
    if kind == "histogram":
        return next(iter([*(y or ()), *amounts[-1:], *([columns.time] if columns.time else []), *texts]), None)
    if kind == "bar":
        preferred = [it for it in texts if it in ("rule", "items", "itemset", *stream.keys)]
        recurring = [it for it in texts if columns.distinct(it) != 1 and not columns.labels_rows(it)]
        return next(iter([*preferred, *recurring, *texts, *columns.classes]), columns.time) or next(
            reversed(amounts), None
        )
    if kind == "heatmap" and "prediction" in texts:
        return "prediction"
    if kind == "heatmap" and y and columns.type_of(y[0]) == "names":
        return columns.time or next(iter([*texts, *amounts]), None)
    if len(set(amounts)) > (0 if y else 1):
        return amounts[0]
    return columns.time or next(iter(texts), None)


def _y(columns: _Columns, kind: ChartKind, taken: set[str | None], x: str | None) -> list[str]:
    stream = columns.stream
    amounts, measured, texts = (
        [it for it in names if it not in taken] for names in (columns.amounts, columns.measured, columns.texts)
    )
    if kind == "histogram":
        return []
    if kind == "bar":
        if stream.kind in (Kind.ITEMSETS, Kind.RULES):
            return [it for it in ("lift", "support") if it in amounts][:1]
        is_one_a_bar = "window_end" in stream.schema.names or (x is not None and columns.labels_rows(x))
        return amounts[-1:] if is_one_a_bar else []
    if kind == "line":
        if stream.kind is Kind.PREDICTIONS and {"prediction", "actual"} <= set(amounts):
            return ["actual", "prediction"]
        return list(stream.charted[:1]) or (measured or amounts)[-1:]
    if kind == "heatmap" and x == "prediction" and "actual" in stream.schema.names:
        return ["actual"]
    is_named = kind == "heatmap" and x is not None and columns.type_of(x) == "names"
    return [*(texts if is_named else ()), *measured, *amounts, *texts][:1]


def _colour(columns: _Columns, kind: ChartKind, x: str | None, y: list[str]) -> str | None:
    stream, taken = columns.stream, {x, *y}
    if kind == "heatmap" or len(y) > 1:
        return None
    if kind == "line":
        told_apart = ["model"] if stream.kind is Kind.SCORES and "model" in stream.schema.names else []
        told_apart += columns.texts if "window_end" in stream.schema.names else guess_by(stream, columns.first, y)
        return next((it for it in told_apart if it not in taken), None)
    if kind != "scatter":
        return None
    if stream.kind is Kind.CLUSTERS and "cluster" in stream.schema.names:
        return "cluster"
    classes = [it for it in stream.schema.names if it in (*columns.texts, *columns.classes) and it not in taken]
    named = [it for it in classes if _NAMES_A_CLASS.fullmatch(it)]
    return next(iter(named or [it for it in reversed(classes) if columns.has_few(it)]), None)


def _check(columns: _Columns, choice: Choice) -> None:
    stream, (kind, _, y, colour) = columns.stream, choice
    if not y and kind not in ("bar", "histogram"):
        raise BoxError(f"{stream.name} has no column left to draw as y; set kind to bar to count its rows", "y")
    if len(y) > 1 and kind == "heatmap":
        raise BoxError("a heat map has one column as y", "y")
    if y and kind == "histogram":
        raise BoxError(f'a histogram counts the rows in each range of x; to show "{y[0]}", set kind to bar', "y")
    if len(y) > MOST_GROUPS:
        raise BoxError(f"y can have up to {MOST_GROUPS} columns", "y")
    needs_numbers = {"y": y if kind in ("line", "bar") or len(y) > 1 else []}
    needs_numbers |= {"colour": [colour]} if colour and kind == "heatmap" else {}
    for field, names in needs_numbers.items():
        for column in map(stream.schema.field, names):
            if not (is_number(column.type) or _is_flag(stream, column.name) or is_blank(column)):
                lack = f'column "{column.name}" is {type_name(column.type)}, and here {field} must be numbers'
                raise BoxError(f"{lack}; to count its values, make it the x of a bar chart", field)


def _is_flag(stream: Stream, name: str) -> bool:
    return pa.types.is_boolean(stream.schema.field(name).type)


def _is_whole(stream: Stream, name: str) -> bool:
    return pa.types.is_integer(stream.schema.field(name).type)
