"""The boxes that stand for `histogram` and `count_ones` when each key is reported once, for all of the input."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import cell, count
from workbench.core.base.kernels import Floats, Floats2, Ints, kernel, load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box.box import Batches, Ending, Site, total_bytes
from workbench.core.box.by import keys_within
from workbench.core.box.keyed import Keyed, beside_keys
from workbench.core.box.views import MOST_KEYS, ByKey, Table, View
from workbench.core.history.held_rows import HeldRows
from workbench.core.history.sorting import key_of, only_keys
from workbench.core.rows.batch import Batch, Stream
from workbench.core.rows.slots import Slots, rearranged
from workbench.core.rows.windows import Spans
from workbench.models.histograms import equal_width, exact
from workbench.models.histograms.reports import Estimated, drawing

_ROWS, _WEIGHT, _START, _END, _VALUES, _SUM, _LEAST, _GREATEST = range(8)
_KEYS_A_STEP = 4096


@stateful("whole by key")
class _WholeByKey(Keyed):
    slots: Annotated[Slots, Field("slots")]
    _tallies: Annotated[Floats2, Field("tallies", shape=("room", _GREATEST + 1))]

    def __init__(self, params: Any, site: Site) -> None:
        super().__init__(params, site)
        self._tallies = np.zeros((1, _GREATEST + 1))
        self.slots = Slots(self.key_fields, keys_within(params, self._tallies.nbytes + self.bytes_of_a_report()))

    def bytes_of_a_report(self) -> int:
        return 0

    def values_of(self, batch: Batch, slots: Ints) -> Floats:
        raise NotImplementedError

    @sizes
    def _sizes(self) -> dict[str, int]:
        return {"room": self.slots.room}

    @after_restore
    def _check_tallies(self) -> None:
        counted = self._tallies[: len(self.slots), :_SUM]
        insist((counted >= 0).all() and (counted < 2**53).all() and counted[:, _ROWS].all(), "tallies")

    def open(self) -> None:
        super().open()
        self.slots.load()
        load_kernels(__name__)

    def deal(self, arrived: Batches) -> Iterator[Batches]:
        for batch, slots in self.slots.assign(arrived["rows"].part(0), self._keep):
            weights = np.ones(len(batch)) if batch.weight is None else batch.weight
            _tally(self._tallies, slots, batch.position, weights, self.values_of(batch, slots))
        yield {}

    def held_from(self, output: str) -> int | None:
        return 0

    def state_bytes(self) -> int:
        return total_bytes(self.slots, self._tallies)

    def _keep(self, kept: Ints, room: int) -> None:
        if self.slots.evicted:
            raise BoxError(f"there is room for only {count(self.slots.most, 'key')}; raise key_memory", "key_memory")
        self._tallies = rearranged(self._tallies, kept, room)

    def _in_order(self) -> Iterator[tuple[Ints, Spans]]:
        """Some slots at a time, by their last rows, with their windows."""
        tallies = self._tallies[: len(self.slots)]
        order, is_shed = np.argsort(tallies[:, _END], kind="stable"), (tallies[:, _WEIGHT] != tallies[:, _ROWS]).any()
        for first in range(0, len(order), _KEYS_A_STEP):
            own = tallies[slots := order[first : first + _KEYS_A_STEP]]
            rows, start, end = own[:, [_ROWS, _START, _END]].T.astype(np.int64)
            yield slots, Spans(np.zeros_like(rows), rows, start, end, own[:, _WEIGHT] / rows if is_shed else None)

    def _with_keys(self, port: str, batch: Batch, slots: Ints) -> Batch:
        return replace(batch, rows=beside_keys(batch.rows, self.slots.values.take(slots), self.streams[port]))

    def _listed(self, slots: Ints, columns: dict[str, Any]) -> pa.RecordBatch:
        return pa.record_batch({", ".join(self.slots.names): pa.array(self.slots.labels(slots), pa.string())} | columns)


@stateful("whole histograms")
class WholeHistograms(_WholeByKey):
    _held: Annotated[HeldRows, Field("held")]
    _answers: Annotated[list[Estimated], Field("answers")]
    """Those of the keys that are listed, once the input has ended."""

    def __init__(self, params: Any, site: Site) -> None:
        super().__init__(params, site)
        self._held, self._answers = HeldRows(Stream(only_keys(np.empty(0, np.int64), np.empty(0)).rows.schema)), []

    def bytes_of_a_report(self) -> int:
        ranks = 2 * len(self.params.quantiles) + (self.params.buckets if self.params.method != "equal_width" else 0)
        return int(16 * self.params.buckets + 40 * ranks)

    def open(self) -> None:
        super().open()
        load_kernels(exact.__name__, equal_width.__name__)

    def values_of(self, batch: Batch, slots: Ints) -> Floats:
        values: Floats = self.pattern.watched.values(batch.rows)
        self._held.add(only_keys(slots[is_known := ~np.isnan(values)], values[is_known]))
        if not is_known.all():
            lacking = self._tallies[:, _ROWS].sum() - self._tallies[:, _VALUES].sum() + (~is_known).sum()
            self.notes["missing"] = f"Passed over {count(int(lacking), 'row')} without a value."
        return values

    @sizes
    def _estimates(self) -> dict[str, int]:
        return {"estimates": len(self.pattern.estimated)}

    @after_restore
    def _check(self) -> None:
        insist(all(len(it.edges) == len(it.counts) + 1 for it in self._answers), "answers")
        insist(all(((key_of(it) >= 0) & (key_of(it) < len(self.slots))).all() for it in self._held), "held")

    def finish(self) -> Iterator[Batches]:
        box = self.pattern
        reports = yield from exact.exact_reports(self._held.drain(), len(self.slots), self.params, box.shares)
        self._answers = [Estimated.of(reports, slot) for slot in self._fullest().tolist()]
        for slots, spans in self._in_order():
            made = box.emit(spans, own := reports.take(slots))
            owners = {"buckets": slots.repeat(own.lengths), "estimates": slots}
            yield {port: self._with_keys(port, batch, owners[port]) for port, batch in made.items()}

    def close(self, ending: Ending) -> None:
        self._held.clear()

    def state_bytes(self) -> int:
        return super().state_bytes() + self._held.nbytes

    def views(self) -> list[View]:
        slots = self._fullest()
        values, total, least, greatest = self._tallies[slots, _VALUES:].T
        measures = {"least": least, "mean": total / np.maximum(values, 1), "greatest": greatest}
        columns = {name: pa.array(it, mask=values == 0) for name, it in measures.items()}
        name = self.pattern.watched.name
        own = [drawing(name, it) if len(it.counts) else Table("Histogram", pa.table({})) for it in self._answers]
        rows = self._listed(slots, {"values": values.astype(int)} | columns)
        return [ByKey("Histogram", rows, tuple(own), len(self.slots))]

    def summary(self) -> str:
        values = count(int(self._tallies[:, _VALUES].sum()), "value")
        return f"{values} of {self.pattern.watched.name}, in {self.count_of_keys(len(self.slots))}"

    def _fullest(self) -> Ints:
        return np.argsort(-self._tallies[: len(self.slots), _VALUES], kind="stable")[:MOST_KEYS]


@stateful("whole counts")
class WholeCounts(_WholeByKey):
    def values_of(self, batch: Batch, slots: Ints) -> Floats:
        return np.asarray(self.pattern.is_one(batch, self), np.float64)

    def finish(self) -> Iterator[Batches]:
        for slots, spans in self._in_order():
            ones = self._tallies[slots, _SUM]
            scaled = np.rint(ones if spans.scale is None else ones * spans.scale)
            columns = [scaled, ones / spans.stop, *[scaled.astype(np.int64)] * 2]
            report = spans.report(self.pattern.streams["counts"].schema, columns, 1)
            yield {"counts": self._with_keys("counts", report, slots)}

    def views(self) -> list[View]:
        rows, ones = self._tallies[slots := self._worst()][:, [_ROWS, _SUM]].T
        columns = {"share": ones / rows, "count": ones.astype(int), "rows": rows.astype(int)}
        return [ByKey("Keys", self._listed(slots, columns), (), len(self.slots))]

    def summary(self) -> str:
        ones, keys = int(self._tallies[:, _SUM].sum()), self.count_of_keys(len(self.slots))
        summary = f"{count(ones, 'row')} {self.pattern.subject}, in {keys}"
        if not ones:
            return summary
        rows, most = self._tallies[(worst := self._worst()[:1])[0], [_ROWS, _SUM]].tolist()
        return f"{summary}; the most for {self.slots.labels(worst)[0]}, with {cell(round(100 * most / rows, 2))}%"

    def _worst(self) -> Ints:
        rows, ones = self._tallies[: len(self.slots), [_ROWS, _SUM]].T
        return np.lexsort((-rows, -ones / rows))[:MOST_KEYS]


@kernel
def _tally(tallies: Floats2, slots: Ints, positions: Ints, weights: Floats, values: Floats) -> None:
    for at, slot in enumerate(slots):
        own, value = tallies[slot], values[at]
        if not own[_ROWS]:
            own[_START] = positions[at]
        own[_ROWS] += 1
        own[_WEIGHT] += weights[at]
        own[_END] = positions[at]
        if not np.isnan(value):
            own[_LEAST] = min(own[_LEAST], value) if own[_VALUES] else value
            own[_GREATEST] = max(own[_GREATEST], value) if own[_VALUES] else value
            own[_VALUES] += 1
            own[_SUM] += value
