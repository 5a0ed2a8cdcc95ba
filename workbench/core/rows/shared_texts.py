"""The text columns of a batch that several boxes read, each turned into codes by whichever box needs that first.

A column is known by the addresses of its buffers, so a slice of it is found too, and a changed copy never is. It is
forgotten with its batch.
"""

import threading
import weakref
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from workbench.core.base.kernels import Codes

FEWEST_ROWS = 4096
"""Fewer are looked up in less time than sharing them takes."""

_Addresses = tuple[int, ...]


class Coded(NamedTuple):
    """Some distinct texts, and the place of each row's among them, or -1 for a null."""

    texts: pa.Array
    places: Codes


class _Column:
    """It holds its values, so that no others can come to have their addresses."""

    def __init__(self, values: pa.Array) -> None:
        self.values, self.lock, self.is_tried = values, threading.Lock(), False
        self.coded: Coded | None = None


_columns: dict[_Addresses, dict[int, _Column]] = {}
"""By their first row too, since batches may be slices of one table."""


def share(rows: pa.RecordBatch) -> None:
    for index, kind in enumerate(rows.schema.types if len(rows) >= FEWEST_ROWS else ()):
        if kind == pa.string():
            addresses = _addresses(values := rows.column(index))
            _columns.setdefault(addresses, {})[values.offset] = _Column(values)
            weakref.finalize(rows, _forget, addresses, values.offset)


def coded(values: pa.Array, code: Callable[[pa.Array], Coded | None]) -> Coded | None:
    """If the values are part of a shared column, and `code` has not declined it."""
    if not _columns or values.type != pa.string():
        return None
    for first, column in _columns.get(_addresses(values), {}).copy().items():
        if 0 <= (start := values.offset - first) <= len(column.values) - len(values):
            with column.lock:
                if not column.is_tried:
                    column.coded, column.is_tried = code(column.values), True
            return column.coded and Coded(column.coded.texts, column.coded.places[start : start + len(values)])
    return None


def _addresses(values: pa.Array) -> _Addresses:
    return tuple(0 if buffer is None else buffer.address for buffer in values.buffers())


def _forget(addresses: _Addresses, first: int) -> None:
    (slices := _columns.get(addresses, {})).pop(first, None)
    if not slices:
        _columns.pop(addresses, None)
