"""Features of each row from the rows before it: `lag`, any of DuckDB's aggregates, and several windows in one query.

Sums and their like run as they do alone. For the rest, each row is given its frame's values as a list, which DuckDB
aggregates. So those take time in the size of the frame, and their results cannot depend on batches.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.kernels import Ints
from workbench.core.base.state import Field, after_restore, insist, stateful, within
from workbench.core.box.box import total_bytes
from workbench.core.rows.keys import Keys
from workbench.core.rows.windows import MAX_WINDOW
from workbench.core.sql.expressions import aggregate_functions
from workbench.core.sql.tokens import ClauseError
from workbench.lang.cursor import joined
from workbench.lang.queries import Frame
from workbench.streams.sql.reporters import FUNCTIONS, Made, StandardReporter, number_for
from workbench.streams.sql.rewriting import Call
from workbench.streams.sql.task import MOST_PARTITIONS

WIDEST_FRAME = 10_000

_OF_LISTS = {"first_value": "{}[1]", "last_value": "{}[-1]"}


def is_running(call: Call) -> bool:
    """Whether it can be kept up as rows come and go, without a look at its whole frame."""
    return call.name in FUNCTIONS and len(call.arguments) == 1 and call.arguments[0][0].word != "DISTINCT"


def spelling(call: Call, result: str) -> str:
    """The SQL that makes a call's value from the column that its reporter gives."""
    more = "".join(f", {joined(it)}" for it in call.arguments[1:])
    if is_running(call) or call.name == "row_number":
        return result
    if call.name == "lag":
        otherwise = joined(call.arguments[2]) if len(call.arguments) > 2 else "NULL"
        return f"(CASE WHEN len({result}) > {_lag(call)} THEN {result}[1] ELSE {otherwise} END)"
    if call.name not in (known := {*aggregate_functions(), *_OF_LISTS}) or not call.arguments:
        raise ClauseError(f"{call.name} cannot have a window on a stream{suggest(call.name, known)}", call.offset)
    if call.arguments[0][0].word == "DISTINCT":
        result = f"list_sort(list_distinct({result}))"
    return (
        _OF_LISTS[call.name].format(result)
        if call.name in _OF_LISTS
        else f"list_aggregate({result}, '{call.name}'{more})"
    )


def _lag(call: Call) -> int:
    rows = joined(call.arguments[1]).strip() if len(call.arguments) > 1 else "1"
    if not 0 < len(call.arguments) < 4 or not rows.isdecimal() or int(rows) >= WIDEST_FRAME:
        raise ClauseError(f"write lag(value), or lag(value, rows) with fewer than {WIDEST_FRAME:,} rows", call.offset)
    return int(rows)


@stateful("frames")
class Frames:
    """Gives each row the values of its key's last `rows`, or of those less than `span` older, as a list."""

    _keys: Annotated[Keys, Field("keys")]
    _codes: Annotated[Ints, Field("codes", shape=("kept",))]
    _times: Annotated[Ints, Field("times", shape=("kept",), least=None)]
    _values: Annotated[pa.Array, Field("values", shape=("kept",))]

    def __init__(self, rows: int, span: int) -> None:
        self._rows, self._span, self._keys = rows, span, Keys(nulls_match=True)
        self._codes, self._times, self._values = np.zeros(0, np.int64), np.zeros(0, np.int64), pa.nulls(0)

    @after_restore
    def _check(self) -> None:
        insist(within(self._codes, 0, len(self._keys)), "codes")

    @property
    def nbytes(self) -> int:
        return total_bytes(self._keys, self._codes, self._times, self._values)

    def expect(self, kind: pa.DataType) -> pa.Array:
        self._values = pa.array([], kind)
        return pa.array([], pa.list_(kind))

    def add(self, keys: pa.RecordBatch, times: Ints, values: pa.Array) -> pa.Array:
        new, old = self._keys.encode(keys, keys.schema.names), len(self._codes)
        codes, times = np.append(self._codes, new), np.append(self._times, times)
        values, has_new = pa.concat_arrays([self._values, values]), np.zeros(len(self._keys), np.bool_)
        has_new[new] = True
        order = np.flatnonzero(has_new[codes])
        order = order[np.argsort(codes[order], kind="stable")]
        firsts, owners = self._firsts(codes[order], times[order]), codes[order]
        places = np.flatnonzero(order >= old)
        places = places[np.argsort(order[places])]
        sizes = places + 1 - firsts[places]
        if sizes.max() > WIDEST_FRAME:
            raise BoxError(f"a window of lag, median or the like has over {WIDEST_FRAME:,} rows", "query")
        ends = np.cumsum(sizes)
        listed = values.take(order[np.arange(ends[-1]) + np.repeat(places + 1 - ends, sizes)])
        kept = times > times[-1] - self._span if self._span else np.ones(len(codes), np.bool_)
        kept[order] &= np.arange(len(order)) >= firsts[np.searchsorted(owners, owners, "right") - 1]
        self._keep(codes[kept], times[kept], values.filter(pa.array(kept)))
        return pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), listed)

    def _firsts(self, codes: Ints, times: Ints) -> Ints:
        """Where each frame begins, among rows that are sorted by key."""
        if not self._span:
            return np.maximum(np.searchsorted(codes, codes), np.arange(len(codes)) + 1 - self._rows)
        moments = np.unique(times)
        ranks, oldest = np.searchsorted(moments, times), np.searchsorted(moments, times - self._span, "right")
        return np.searchsorted(codes * len(moments) + ranks, codes * len(moments) + oldest)

    def _keep(self, codes: Ints, times: Ints, values: pa.Array) -> None:
        if len(self._keys) > 2 * len(codes) + 100:
            codes = self._keys.keep(np.bincount(codes, minlength=len(self._keys)) > 0)[codes]
        if len(codes) > MAX_WINDOW or len(self._keys) > MOST_PARTITIONS:
            raise BoxError(f"its windows have over {MAX_WINDOW:,} rows or {MOST_PARTITIONS:,} partitions", "query")
        self._codes, self._times, self._values = codes, times, values


@stateful("feature reporter")
class FeatureReporter:
    """Reports at every row. `arguments` has the SQL of each call's value, followed by that of its own keys."""

    _parts: Annotated[list[StandardReporter | Frames], Field("parts")]

    def __init__(self, calls: Sequence[Call]) -> None:
        self._parts, self.arguments, self._places = [], list[str](), list[range]()
        for call in calls:
            part, value = _part_for(call)
            self._parts.append(part)
            self._places.append(range(len(self.arguments), len(self.arguments) + 1 + len(call.keys)))
            self.arguments += [value, *call.keys]
        self._no_results: list[pa.Array] = []

    @property
    def nbytes(self) -> int:
        return total_bytes(*self._parts)

    def expect(self, types: Sequence[pa.DataType]) -> None:
        """The types of the arguments."""
        self._no_results = [
            part.expect(types[places[0]]) if isinstance(part, Frames) else part.finish(False).columns[0]
            for part, places in zip(self._parts, self._places, strict=True)
        ]

    def add(self, keys: pa.RecordBatch, times: Ints, arguments: Sequence[pa.Array], seen: int) -> Made:
        columns, places = [], np.arange(len(times))
        for part, (first, *rest) in zip(self._parts, self._places, strict=True):
            own = keys
            for at in rest:
                own = own.append_column(str(at), arguments[at])
            if isinstance(part, Frames):
                columns.append(part.add(own, times, arguments[first]))
            else:
                columns += part.add(own, times, [arguments[first]], seen).columns
        return Made(places, seen + places, columns)

    def finish(self, tumbles: bool) -> Made:
        return Made(self.awaited(), self.awaited(), self._no_results)

    def awaited(self) -> Ints:
        return np.zeros(0, np.int64)


def _part_for(call: Call) -> tuple[StandardReporter | Frames, str]:
    frame = call.frame or Frame()
    if frame.slide is not None:
        raise ClauseError(
            f"with SLIDE, a query has one window, and only {', '.join(FUNCTIONS[:7])} and the like", call.offset
        )
    if call.name == "row_number":
        return StandardReporter(["count"], Frame(), 0), "1"
    if is_running(call):
        return StandardReporter([call.name], frame, call.span), number_for(call)
    value = joined([it for at, it in enumerate(call.arguments[0]) if at or it.word != "DISTINCT"])
    if call.name == "lag":
        return Frames(_lag(call) + 1, 0), value
    if frame.window is None or (isinstance(frame.window, int) and frame.window > WIDEST_FRAME):
        cure = f"give it up to ROWS {WIDEST_FRAME - 1} PRECEDING, or a RANGE"
        raise ClauseError(f"{call.name} keeps the rows of its window, so {cure}", call.offset)
    return Frames(frame.window if isinstance(frame.window, int) else 0, call.span), value
