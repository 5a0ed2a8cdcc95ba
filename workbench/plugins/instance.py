"""A plug-in's object at work, in whichever process: it is called here, and what it gives back is checked."""

import reprlib
import time
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.rows.keys import Keys, first_appearances
from workbench.plugins.bases import Plugin
from workbench.plugins.blame import blaming
from workbench.plugins.declaration import COLUMN_TYPES, Declaration
from workbench.plugins.decoding import Decoder
from workbench.plugins.encoding import Encoder
from workbench.plugins.values import column_of
from workbench.plugins.wire import Message

_TURN_SECONDS = 0.1
"""After this long it hands over the windows that it has summarised, so that results flow."""


class Instance:
    """Each public method is a request that a host may pass on."""

    def __init__(self, box: type[Plugin], declared: Declaration) -> None:
        self._box, self._declared = box, declared
        self._types = {name: COLUMN_TYPES[kind] for name, kind in declared.columns.items()}

    def start(self, settings: Mapping[str, Any]) -> Message:
        with blaming(self._declared.place):
            self._object = self._box()
        self.tune(settings)
        self._call("start")
        return Message({})

    def tune(self, settings: Mapping[str, Any]) -> Message:
        with blaming(self._declared.place):
            for name, value in settings.items():
                setattr(self._object, name, value)
        return Message({})

    def snapshot(self) -> Message:
        """Its attributes, but for its settings. They may be of classes from its own file."""
        settings = {*self._declared.settings, *self._declared.extents}
        state = {name: value for name, value in vars(self._object).items() if name not in settings}
        return _reply({}, [pa.array([Encoder(self._box.__module__).encode(state)], pa.large_binary())])

    def restore(self, rows: pa.RecordBatch) -> Message:
        try:
            vars(self._object).update(Decoder(rows.column(0)[0].as_py(), self._box.__module__).decode(self._object))
        except (ValueError, LookupError, TypeError) as error:
            raise self._declared.place.fault(f"its saved state does not fit it: {error}") from None
        return Message({})

    def summary(self) -> Message:
        return Message({"text": " ".join(str(self._call("summary") or "").split())})

    def transform(self, rows: pa.RecordBatch, names: list[str]) -> Message:
        """Gives the new columns, and then whether to keep each row. `names` are those of the box's output."""
        added = self._checked("add", self._call("add", rows))
        columns = [self._column("add", f'"{it}"', added[it], kind, len(rows)) for it, kind in self._types.items()]
        kept = self._call("keep", pa.record_batch([*columns, *rows.columns], names=names))
        return _reply({}, [*columns, self._column("keep", "result", kept, pa.bool_(), len(rows)).fill_null(False)])

    def summarise(self, rows: pa.RecordBatch, windows: list[tuple[int, int]], by: list[str]) -> Message:
        """Gives the keys and results of each group, for as many of the windows as it has time for."""
        until, sizes, firsts, results = time.perf_counter() + _TURN_SECONDS, [], [], []
        for first, stop in windows:
            groups = list(_groups(rows[first:stop], by))
            sizes.append(len(groups))
            firsts += [first + at for at, _ in groups]
            results += [dict(self._checked("summarise", self._call("summarise", group))) for _, group in groups]
            if time.perf_counter() > until:
                break
        columns = [rows.column(name).take(pa.array(firsts, pa.int64())) for name in by]
        for name, kind in self._types.items():
            values = [_plain(result[name]) for result in results]
            columns.append(self._column("summarise", f'"{name}"', values, kind, len(values)))
        return _reply({"sizes": sizes}, columns)

    def _call(self, method: str, *arguments: pa.RecordBatch) -> Any:
        with blaming(self._declared.places.get(method, self._declared.place)):
            return getattr(self._object, method)(*arguments)

    def _checked(self, method: str, result: Any) -> Mapping[str, Any]:
        if isinstance(result, Mapping) and result.keys() == self._types.keys():
            return result
        given = f"one with {list(result)}" if isinstance(result, Mapping) else reprlib.repr(result)
        message = f"{method} must return a dictionary with the keys {list(self._types)}, not {given}"
        raise self._declared.places[method].fault(message)

    def _column(self, method: str, what: str, values: Any, kind: pa.DataType, rows: int) -> pa.Array:
        place = self._declared.places.get(method, self._declared.place)
        with blaming(place):
            values = list(values) if isinstance(values, Iterator) else values
        try:
            column = column_of(values, kind)
        except ValueError as error:
            raise place.fault(f"the {what} of {method} {error}") from None
        if len(column) != rows:
            raise place.fault(f"the {what} of {method} has a length of {len(column):,}, for {rows:,} rows")
        return column


def _groups(rows: pa.RecordBatch, by: list[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The place of each one's first row, and its rows. They are sorted by key."""
    if not by or not len(rows):
        yield from [(0, rows)] * bool(len(rows))
        return
    order = pc.sort_indices(rows.select(by), [(pc.field(name), "ascending") for name in by]).to_numpy()
    rows = rows.take(order)
    starts = first_appearances(Keys(nulls_match=True).encode(rows, by), 0).tolist()
    yield from ((int(order[first]), rows[first:stop]) for first, stop in pairwise([*starts, len(rows)]))


def _plain(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        return value.as_py()
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _reply(facts: dict[str, Any], columns: list[pa.Array]) -> Message:
    return Message(facts, pa.record_batch(columns, names=list(map(str, range(len(columns))))))
