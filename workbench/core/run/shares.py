"""Marks the columns of a view that hold shares, so that they are shown as percentages."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from workbench.core.box.views import ByKey, Table, Tree, View
from workbench.core.rows.batch import Kind, Stream
from workbench.core.rows.columns import as_share

Rows = TypeVar("Rows", pa.Table, pa.RecordBatch)

_OF_KIND = {
    Kind.ITEMSETS: "support",
    Kind.RULES: "(support|confidence)(_before)?",
    Kind.SCORES: r"(\w+_)?(accuracy|precision|recall|f1|g_mean|purity|false_alarms)",
}
"""Only the kind of a stream tells a rule's `support` from a column of the analyst's that has that name."""


def with_shares(rows: Rows, streams: Collection[Stream]) -> Rows:
    """Rows that were made by the box that gives these streams. Nothing is copied."""
    patterns: list[str] = [re.escape(name) for stream in streams for name in stream.shares]
    patterns += [_OF_KIND[stream.kind] for stream in streams if stream.kind in _OF_KIND]
    for at, column in enumerate(rows.schema if patterns else ()):
        if pa.types.is_floating(column.type) and re.fullmatch("|".join(patterns), column.name):
            rows = rows.set_column(at, as_share(column), rows.column(at))
    return rows


def view_with_shares(view: View, streams: Collection[Stream]) -> View:
    if isinstance(view, ByKey):
        view = replace(view, views=tuple(view_with_shares(own, streams) for own in view.views))
    if isinstance(view, Table | Tree | ByKey):
        return replace(view, rows=with_shares(view.rows, streams))
    return view
