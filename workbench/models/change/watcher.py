"""The box of the detector family: it gives a detector its values, and reports and draws the changes."""

import math
from collections.abc import Hashable
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from workbench.core.base.figures import cell, count
from workbench.core.base.kernels import Floats, Ints, load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box.box import Batches, Box, Port, Site, total_bytes
from workbench.core.box.by import ByParams, apart_from_keys, by_param, key_memory_param, slots_for
from workbench.core.box.keyed import beside_keys, with_keys
from workbench.core.box.marks import Changes, told_apart
from workbench.core.box.params import param, sort_param
from workbench.core.box.roles import ITS_TIME, GoesByTime, KeepsOrder, ReadsColumns
from workbench.core.box.trace import Trace
from workbench.core.box.views import Curves, Line, Table, View
from workbench.core.box.watched import Watched, series_ports
from workbench.core.rows import hashes
from workbench.core.rows.batch import Batch, Stream, concatenate, no_rows
from workbench.core.rows.columns import as_text, followed_by, is_time
from workbench.core.rows.slots import Slots, labels_of
from workbench.core.rows.timeline import time_column
from workbench.models.change import key_histories
from workbench.models.change.detector import Detector
from workbench.models.change.key_histories import KeyHistories
from workbench.models.series import pictures

_FLAGS_A_POINT, _MOST_DRAWN, _MOST_LISTED = 50, 6, 200
_NAMES_A_KEY = 64
"""More than a detector knows at once."""


class WatcherParams(ByParams):
    """Each box declares `column` again, to have it first in its form."""

    column: str | None
    by: list[str] | None = by_param(guessed=True)
    key_memory: str = key_memory_param("4GB")
    independent: bool = param(
        False, "Take rows to be independent, so that every turn of a cycle or a trend is a change.", rare=True
    )
    sort_by_time: bool = sort_param()


P = TypeVar("P", bound=WatcherParams)


def _upgrade(fields: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:
        return fields | {"places": []}
    if version == 3:
        return fields | {"directions": []}
    return {name: it for name, it in fields.items() if name != "correlation"} | {"slots": None, "histories": None}


@stateful("watcher", version=4, upgrade=_upgrade)
class Watcher(ReadsColumns, GoesByTime, KeepsOrder, Box[P]):
    """A subclass supplies its `Detector`."""

    family = "Watch"
    inputs = (Port("rows", "Any stream, such as a model's predictions."),)
    outputs = (Port("changes", "row, any keys, direction, before, after and any time, for each change."),)
    cure: ClassVar[str | None] = "two_windows can watch categories"

    _slots: Annotated[Slots | None, Field("slots")]
    _histories: Annotated[KeyHistories | None, Field("histories")]
    """It has these two if it has keys, and otherwise `_traces`."""
    detector: Annotated[Detector, Field("detector")]
    _values: Annotated[int, Field("values")]
    _lacking: Annotated[int, Field("lacking")]
    _changes: Annotated[int, Field("changes")]
    _newest_first: Annotated[pa.RecordBatch, Field("latest")]
    _places: Annotated[list[int], Field("places")]
    _directions: Annotated[list[str], Field("directions")]
    """Of the changes that are marked, newest first. A place is not a `row` if the rows were put in order of time."""
    _traces: Annotated[dict[str, Trace], Field("traces", make=lambda _: Trace())]
    _known: Annotated[dict[float, str], Field("known")]
    """The names of the detector's known categories, and maybe of some earlier ones, by their hashes."""
    _drawn: Annotated[dict[float, str], Field("drawn")]
    """Likewise, of the first few categories, whose shares are drawn."""

    def __init__(self, params: P, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        self.watched = watched = Watched(apart_from_keys(stream, params.by), params.column, self.cure)
        self.guesses |= {"column": watched.name} if params.column is None else {}
        self.detector, self._time = self.make_detector(), time_column(stream)
        self.timed_ports = series_ports(stream)
        own = {"row": pa.int64(), "direction": pa.string(), "before": pa.float64(), "after": pa.float64()}
        own |= {"category": pa.string()} if watched.of_categories else {}
        self._schema = followed_by(list(pa.schema(own)), [stream.schema.field(self._time)] if self._time else [])
        changes = Stream(
            self._schema,
            about=Changes(site.name),
            bookkeeping=("row",),
            time=self._schema.names[-1] if self._time else None,
            hidden_time=stream.hidden_time,
        )
        slots = slots_for(self, self.detector.nbytes + key_histories.BYTES_A_KEY, [watched.name])
        self.columns_read = {"rows": [*watched.columns, *slots.names, ITS_TIME]}
        self._slots = self._histories = None
        if slots.names:
            is_timed = self._time is not None and is_time(stream.schema.field(self._time).type)
            self._slots, self._histories = slots, KeyHistories(stream, self._time if is_timed else None)
            changes = with_keys(changes, list(slots.values.schema))
        self.streams["changes"] = changes
        self._traces, self._known, self._drawn, self._places, self._directions = {}, {}, {}, [], []
        self._values = self._lacking = self._changes = 0
        self._newest_first = no_rows(changes.schema)

    def make_detector(self) -> Detector:
        raise NotImplementedError

    @sizes
    def _sizes(self) -> dict[str, int]:
        room = 1 if self._slots is None else self._slots.room
        return {"series": room, "points": pictures.points_for(room)}

    @after_restore
    def _check(self) -> None:
        insist(self.detector.room == self._sizes()["series"], "detector")
        insist(not self.watched.of_categories or self._known.keys() >= set(self._all_known().tolist()), "known")
        insist(len(self._drawn) <= _MOST_DRAWN, "drawn")
        insist(not any(self._newest_first[name].null_count for name in self._schema.names[:4]), "latest")
        self._places = self._places or self._newest_first["row"].to_pylist()
        self._directions = self._directions or self._newest_first["direction"].to_pylist()
        insist(len(self._places) == len(self._directions), "places")

    def open(self) -> None:
        self.detector.load()
        if self.watched.of_categories:
            load_kernels(hashes.__name__)
        if self._slots is not None and self._histories:
            self._slots.load()
            self._histories.load()

    def process(self, arrived: Batches) -> Batches:
        batch = arrived["rows"].part(0)
        if self._slots is None:
            parts = [self._watch(batch, np.zeros(len(batch), np.int64))]
        else:
            parts = [self._watch(*it) for it in self._slots.assign(batch, self._rearrange)]
            self.notes |= self._slots.note()
        found = [it for it in parts if it is not None]
        return {"changes": concatenate(found)} if found else {}

    def state_bytes(self) -> int:
        by_key = [it for it in (self._slots, self._histories) if it is not None]
        return total_bytes(self.detector, *self._traces.values(), *by_key)

    def views(self) -> list[View]:
        latest = Table("Latest", self._newest_first, is_result=True)
        if self._slots is not None and self._histories:
            name, is_drawn = self.watched.name.removeprefix("the "), not self.watched.of_categories
            return [self._histories.view(self._slots, name, is_drawn=is_drawn), latest]
        are_shares, lines = self.watched.of_categories, dict[Hashable, Line]()
        for name, trace in self._traces.items():
            label = name if are_shares or trace.stretch == 1 else f"{name} (mean of each {trace.stretch:,})"
            band = None if are_shares or self.watched.is_errors else trace.band()
            lines[name] = Line(label, trace.means(), len(lines), band=band)
        unit, scale = ("%", 100.0) if are_shares else ("", 1.0)
        marks = tuple(zip(self._places, self._directions, strict=True))[::-1]
        axis = "row, in order of time" if "sorted" in self.notes else "row"
        curves = Curves("Over time", axis, lines, unit, scale, from_zero=are_shares, changes=marks)
        return [curves, latest]

    def summary(self) -> str:
        changes = count(self._changes, "change") if self._changes else "no change"
        summary = f"{changes} in {self.watched.name} over {count(self._values, 'row')}"
        if self._slots is not None and self._histories:
            changed = f"{self._histories.changed_keys:,} of " if self._changes else ""
            summary += f", in {changed}{count(len(self._slots), 'key')} of {', '.join(self._slots.names)}"
        if len(self._newest_first):
            return f"{summary}; {self._last_change()}"
        if (self._histories.most_values if self._histories else self._values) < (fewest := self.detector.fewest_values):
            return f"{summary}, which is too few to tell: it needs {fewest:,}"
        return summary

    def _last_change(self) -> str:
        stream, newest = self.streams["changes"], self._newest_first[:1]
        (last,) = newest.select([name for name in self._schema.names if name != stream.time]).to_pylist()
        what = f"for {labels_of(newest.select(stream.keys))[0]}, " if stream.keys else ""
        what += f"the share of {last['category'] or 'rare values'} " if "category" in last else ""
        gap = abs(last["after"] - last["before"])
        decimals = 2 - math.floor(math.log10(gap)) if 0 < gap < math.inf else 2
        before, after = (cell(round(last[level], decimals) + 0.0) for level in ("before", "after"))
        return f"the last at row {last['row']:,}, {what}from {before} to {after}"

    def _rearrange(self, kept: Ints, room: int) -> None:
        assert self._histories is not None
        self.detector.rearrange(kept, room)
        self._histories.rearrange(kept, room)

    def _watch(self, batch: Batch, slots: Ints) -> Batch | None:
        detector, values = self.detector, self.watched.values(batch.rows)
        at = detector.watch(values, slots)
        categories = [self._name_categories(batch, slots, values)] if self.watched.of_categories else []
        self._changes += len(at)
        self._tally(values)
        if self._histories:
            self._histories.add(batch, slots, values, at, detector)
        else:
            self._draw(batch, values)
        if not len(at):
            return None
        columns = [batch.row_numbers[at], np.where(detector.rises, "up", "down"), detector.before, detector.after]
        times = [batch.rows.column(self._time).take(at)] if self._time else []
        rows = pa.record_batch([*map(pa.array, columns), *categories, *times], schema=self._schema)
        if self._slots is not None:
            rows = beside_keys(rows, batch.rows.select(self._slots.names).take(at), self.streams["changes"])
        self._newest_first = pa.concat_batches([rows[-_MOST_LISTED:][::-1], self._newest_first])[:_MOST_LISTED]
        places = np.append(np.array(self._places[::-1], np.int64), batch.position[at])
        directions, kept = [*self._directions[::-1], *rows["direction"].to_pylist()], told_apart(places)[::-1]
        self._places, self._directions = places[kept].tolist(), [directions[it] for it in kept.tolist()]
        return batch.derived(rows, at)

    def _all_known(self) -> Floats:
        return self.detector.known_categories(np.arange(self.detector.room))

    def _name_categories(self, batch: Batch, slots: Ints, values: Floats) -> pa.Array:
        """The category of each change just found. It must see every batch, to learn the names."""
        keys, places = np.unique(values, return_index=True)
        changed, known = self.detector.categories, self.detector.known_categories(np.unique(slots))
        self._known |= self._names(batch, values, places[np.isin(keys, np.append(changed, known))])
        names = pa.array(map(self._known.get, changed.tolist()), pa.string())
        if len(self._known) > _NAMES_A_KEY * self.detector.room:
            self._known = {key: self._known[key] for key in self._all_known().tolist()}
        return names

    def _names(self, batch: Batch, values: Floats, rows: Ints) -> dict[float, str]:
        texts = as_text(batch.rows.column(self.watched.name).take(rows)).to_pylist()
        return dict(zip(values[rows].tolist(), texts, strict=True))

    def _series(self, batch: Batch, values: Floats) -> dict[str, Floats]:
        """What the curves show, by name: the values, or the shares of the first few categories."""
        if not self.watched.of_categories:
            return {self.watched.name.removeprefix("the ") if self.watched.is_errors else self.watched.name: values}
        if room := _MOST_DRAWN - len(self._drawn):
            is_new = ~np.isin(values, list(self._drawn)) & ~np.isnan(values)
            firsts = np.flatnonzero(is_new)[np.sort(np.unique(values[is_new], return_index=True)[1])[:room]]
            self._drawn |= self._names(batch, values, firsts)
        return {name: np.where(np.isnan(values), np.nan, values == key) for key, name in self._drawn.items()}

    def _tally(self, values: Floats) -> None:
        known = values[~np.isnan(values)]
        self._values, self._lacking = self._values + len(known), self._lacking + len(values) - len(known)
        if self._lacking:
            lack = "a prediction or an actual value" if self.watched.is_errors else "a value"
            self.notes["missing"] = f"Passed over {count(self._lacking, 'row')} without {lack}."

    def _draw(self, batch: Batch, values: Floats) -> None:
        for name, series in self._series(batch, values).items():
            if name not in self._traces:
                self._traces[name] = Trace(
                    _FLAGS_A_POINT if self.watched.is_errors or self.watched.of_categories else 1
                )
            self._traces[name].extend(batch.position, series)
