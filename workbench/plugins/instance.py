"""A plug-in's object at work, in whichever process: it is called here, and what it gives back is checked."""

import numbers
import reprlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.core.rows.keys import Keys, first_appearances
from workbench.plugins.bases import Plugin
from workbench.plugins.blame import blaming
from workbench.plugins.declaration import COLUMN_TYPES, Declaration
from workbench.plugins.decoding import AttributeDecoder
from workbench.plugins.encoding import AttributeEncoder
from workbench.plugins.values import column_of
from workbench.plugins.wire import HostMessage

_TURN_SECONDS = 0.1
"""After this long it hands over the windows that it has summarised, so that results flow."""
_HEAVIEST = 1e300
"""A thousand such weights still have a sum."""


class PluginInstances:
    """The objects that one box has of a plug-in's class, by number. Only a classifier may have several."""

    def __init__(self, box: type[Plugin], declared: Declaration) -> None:
        self._instances: dict[int, PluginInstance] = defaultdict(lambda: PluginInstance(box, declared))

    def serve(
        self, action: str, rows: pa.RecordBatch | None, number: int, dropped: Iterable[int], **facts: Any
    ) -> HostMessage:
        """`dropped` are the numbers of objects that are no longer needed."""
        for each in dropped:
            self._instances.pop(each, None)
        method = getattr(self._instances[number], action)
        return method(**facts) if rows is None else method(rows, **facts)


class PluginInstance:
    """Each public method is a request that a host may pass on."""

    def __init__(self, box: type[Plugin], declared: Declaration) -> None:
        self._box, self._declared = box, declared
        self._types = {name: COLUMN_TYPES[kind] for name, kind in declared.columns.items()}

    def start(self, settings: Mapping[str, Any]) -> HostMessage:
        with blaming(self._declared.place):
            self._object: Any = self._box()
        self.tune(settings)
        self._call("start")
        return HostMessage({})

    def tune(self, settings: Mapping[str, Any]) -> HostMessage:
        with blaming(self._declared.place):
            for name, value in settings.items():
                setattr(self._object, name, value)
        return HostMessage({})

    def snapshot(self) -> HostMessage:
        """Its attributes, but for its settings. They may be of classes from its own file."""
        settings = {*self._declared.settings, *self._declared.extents}
        state = {name: value for name, value in vars(self._object).items() if name not in settings}
        return _reply({}, [pa.array([AttributeEncoder(self._box.__module__).encode(state)], pa.large_binary())])

    def restore(self, rows: pa.RecordBatch) -> HostMessage:
        try:
            vars(self._object).update(
                AttributeDecoder(rows.column(0)[0].as_py(), self._box.__module__).decode(self._object)
            )
        except (ValueError, LookupError, TypeError) as error:
            raise self._declared.place.fault(f"its saved state does not fit it: {error}") from None
        return HostMessage({})

    def summary(self) -> HostMessage:
        return HostMessage({"text": " ".join(str(self._call("summary") or "").split())})

    def transform(self, rows: pa.RecordBatch, names: list[str]) -> HostMessage:
        """Gives the new columns, and then whether to keep each row. `names` are those of the box's output."""
        added = self._checked("add", self._call("add", rows))
        columns = [self._column("add", f'"{it}"', added[it], kind, len(rows)) for it, kind in self._types.items()]
        kept = self._call("keep", pa.record_batch([*columns, *rows.columns], names=names))
        return _reply({}, [*columns, self._column("keep", "result", kept, pa.bool_(), len(rows)).fill_null(False)])

    def summarise(self, rows: pa.RecordBatch, windows: list[tuple[int, int]], by: list[str]) -> HostMessage:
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

    def take_turns(self, rows: pa.RecordBatch, turns: list[int]) -> HostMessage:
        """A turn is a row to learn, or the complement of one to predict. The last column has the labels.

        Gives the weight of each label, for each prediction.
        """
        labels, values, answers = rows.columns[-1].to_pylist(), rows.select(range(rows.num_columns - 1)).to_pylist(), []
        for is_asked, run in groupby(turns, lambda turn: turn < 0):
            if is_asked:
                with blaming(self._declared.places["predict"]):
                    answers += [_copied(self._object.predict(dict(values[~turn]))) for turn in run]
            else:
                with blaming(self._declared.places["learn"]):
                    for turn in run:
                        self._object.learn(values[turn], labels[turn])
        return HostMessage({"answers": list(map(self._weights, answers))})

    def _weights(self, answer: Any) -> dict[str, float]:
        weights = {} if answer is None else {answer: 1.0} if isinstance(answer, str) else answer
        if not isinstance(weights, dict) or not all(isinstance(label, str) for label in weights):
            fault = "must return a label as text, a dictionary from such labels to weights, or None"
        elif not all(isinstance(it, numbers.Real) and 0 <= _plain(it) <= _HEAVIEST for it in weights.values()):
            fault = "must give each label a weight that is a finite number, 0 or more"
        else:
            return {label: float(weight) for label, weight in weights.items()}
        raise self._declared.places["predict"].fault(f"predict {fault}, not {reprlib.repr(answer)}")

    def _call(self, method: str, *arguments: Any) -> Any:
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
        yield from [(0, rows)] if len(rows) else []
        return
    order = pc.sort_indices(rows.select(by), [(pc.field(name), "ascending") for name in by]).to_numpy()
    rows = rows.take(order)
    starts = first_appearances(Keys(nulls_match=True).encode(rows, by), 0).tolist()
    yield from ((int(order[first]), rows[first:stop]) for first, stop in pairwise([*starts, len(rows)]))


def _copied(answer: Any) -> Any:
    """A classifier may return its own counts, which the next row changes."""
    return dict(answer) if isinstance(answer, Mapping) else answer


def _plain(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        return value.as_py()
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _reply(facts: dict[str, Any], columns: list[pa.Array]) -> HostMessage:
    return HostMessage(facts, pa.record_batch(columns, names=list(map(str, range(len(columns))))))
