"""Guessing, of a table with a row for each item, which columns say the basket and the item."""

import re
from collections.abc import Sequence
from typing import Annotated

import pyarrow as pa

from workbench.core.base.state import Field, stateful
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.columns import as_text, is_number, is_time
from workbench.core.rows.keys import key_texts
from workbench.streams.reshape.prefix import Prefix
from workbench.streams.reshape.wide_baskets import WideBaskets

_TRIAL_ROWS = 100_000
_NUMBER = "(id|no|nr|num|number|code|key)"
_BASKET = f"(transaction|trans|txn|invoice|order|basket|receipt|ticket|bill|cart|session|visit)s?{_NUMBER}?|tid|saleid"
_SHOPPER = f"(customer|user|client|shopper){_NUMBER}?|member{_NUMBER}"
_THING = "(item|product|article|goods|sku)s?"
_ITEM = (f"{_THING}(name|title|description|desc)", _THING, "description", f"({_THING}|stock){_NUMBER}")
"""The most readable first."""
_QUANTITY = "(quantity|qty|units)(sold|ordered)?"


def guessed_item(stream: Stream) -> str | None:
    """A column that is named as one, or else the only text beside a column that is named as a basket's."""
    columns = [column for column in stream.schema if not is_time(column.type) and not pa.types.is_list(column.type)]
    texts, names = [it.name for it in columns if it.type == pa.string()], [it.name for it in columns]
    basket = _named(names, _BASKET)
    alone = next((name for name in texts if name != basket), None) if basket and len(names) == 2 else None
    return _named(texts, *_ITEM) or _named(names, *_ITEM) or alone


def guessed_key(stream: Stream, item: str) -> list[str]:
    """A column that is named as a basket's, or else a shopper with the time, or else the only other column."""
    names = [column.name for column in stream.schema if column.name != item and not is_time(column.type)]
    if basket := _named(names, _BASKET):
        return [basket]
    if shopper := _named(names, _SHOPPER):
        return [shopper, *[column.name for column in stream.schema if is_time(column.type)][:1]]
    return names if len(names) == 1 and _named(names, f".*{_NUMBER}") else []


def guessed_quantity(stream: Stream) -> str | None:
    """A column of numbers that is named as how many of its item a row is for."""
    return _named([column.name for column in stream.schema if is_number(column.type)], _QUANTITY)


def _named(names: Sequence[str], *patterns: str) -> str | None:
    found = (name for it in patterns for name in names if re.fullmatch(it, re.sub(r"[\W_]", "", name.casefold())))
    return next(found, None)


@stateful("basket trial")
class Trial:
    """Holds the first rows, to test a guess. If no key has two items there, each row is a basket after all."""

    prefix: Annotated[Prefix, Field("prefix")]
    wide: Annotated[WideBaskets, Field("wide")]
    has_failed: Annotated[bool, Field("has_failed")]

    def __init__(self, stream: Stream, key: list[str], item: str, wide: WideBaskets) -> None:
        self._key, self._item, self.wide, self.has_failed = key, item, wide, False
        self.prefix = Prefix(None if stream.is_open_ended else _TRIAL_ROWS, stream)

    def add(self, batch: Batch | None) -> Batch | None:
        """The rows that can now be dealt with. None stands for the end."""
        if not self.prefix.is_over and (batch := self.prefix.add(batch)) is not None:
            rows = batch.rows[: self.prefix.rows]
            lines = pa.table({"key": key_texts(rows, self._key), "item": as_text(rows.column(self._item))}).drop_null()
            self.has_failed = len(lines.group_by(["key", "item"]).aggregate([])) == len(lines["key"].unique())
        return batch
