"""The box that stands for `anomaly` when its keys have slots, as they do with windows of rows and no `past`."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from workbench.core.base.kernels import Floats, Floats2, Ints, kernel, load_kernels
from workbench.core.base.state import Field, after_restore, insist, sizes, stateful
from workbench.core.box.box import Batches, Site, total_bytes
from workbench.core.box.by import keys_within
from workbench.core.box.keyed import Keyed, beside_keys
from workbench.core.box.roles import GoesByTime, KeepsOrder
from workbench.core.box.views import MOST_KEYS, ByKey, OverTime, View
from workbench.core.box.watched import series_ports
from workbench.core.rows.batch import Batch
from workbench.core.rows.columns import LARGEST, is_time
from workbench.core.rows.ragged import START, USED, Lines, Ragged, make_room
from workbench.core.rows.slots import Slots, rearranged
from workbench.core.rows.timeline import time_column
from workbench.models.anomaly.allowances import Allowances
from workbench.models.anomaly.findings import AnomalyFindings
from workbench.models.anomaly.neighbours import EARLY_TURNS, LEAST_ROWS, NeighbourSample
from workbench.models.series import pictures
from workbench.models.series.pictures import Pictures

_SEEN, _ANOMALIES, _HIGHEST = range(3)
_TURNS_A_STEP = 64


@stateful("slotted anomaly")
class SlottedAnomaly(GoesByTime, KeepsOrder, Keyed):
    slots: Annotated[Slots, Field("slots")]
    _windows: Annotated[Ragged, Field("windows")]
    _method: Annotated[NeighbourSample, Field("method")]
    _allowances: Annotated[Allowances | None, Field("allowances")]
    _tallies: Annotated[Floats2, Field("tallies", shape=("room", _HIGHEST + 1), least=0)]
    _findings: Annotated[AnomalyFindings, Field("findings")]
    _pictures: Annotated[Pictures, Field("pictures")]

    def __init__(self, params: Any, site: Site) -> None:
        super().__init__(params, site)
        stream, judge = site.inputs["rows"], self.pattern.judge
        self.timed_ports, time = series_ports(stream), time_column(stream)
        self._time = time if time and is_time(stream.schema.field(time).type) else None
        self._judge, self._method, self._allowances = judge, judge.method, judge.allowances
        self._windows, self._tallies = Ragged(len(judge.names)), np.zeros((1, _HIGHEST + 1))
        self._findings = AnomalyFindings(judge.names, self.streams["anomalies"].schema)
        self._pictures = pictures.no_pictures(1)
        self._bytes_a_slot = total_bytes(judge, self._tallies, self._windows) + pictures.LEAST_BYTES
        self.slots = Slots(self.key_fields, keys_within(params, self._bytes_a_slot))

    @sizes
    def _sizes(self) -> dict[str, int]:
        room = self.slots.room
        return {"room": room, "series": room, "points": pictures.points_for(room)}

    @after_restore
    def _check(self) -> None:
        rows, used, seen = self._windows.lines.floats, self._windows.used, self._tallies[:, _SEEN]
        insist(rows.shape[1] == len(self._judge.names) and not (np.abs(rows) > LARGEST).any(), "windows")
        insist((np.minimum(seen, self.params.window) <= used) & (used <= seen) & (seen < 2**53), "tallies")

    def open(self) -> None:
        super().open()
        self.slots.load()
        self._judge.load()
        load_kernels(__name__, pictures.__name__)

    def deal(self, arrived: Batches) -> Iterator[Batches]:
        for batch, slots in self.slots.assign_growing(arrived["rows"].part(0), self._keep, self._is_too_large):
            yield from self._take(batch, slots)
        self.notes |= self.slots.note("To keep more, raise key_memory or lower window.")

    def state_bytes(self) -> int:
        return total_bytes(self.slots, self._windows, self._judge, self._tallies, self._findings, *self._pictures)

    def views(self) -> list[View]:
        tallies = self._tallies[: len(self.slots)]
        worst = np.lexsort((-tallies[:, _ANOMALIES], -tallies[:, _HIGHEST]))[:MOST_KEYS]
        seen, anomalies, highest = tallies[worst].T
        rows = pa.record_batch(
            [pa.array(self.slots.labels(worst), pa.string()), anomalies.astype(int), highest, seen.astype(int)],
            [", ".join(self.slots.names), "anomalies", "highest score", "rows"],
        )
        own = (OverTime("Over time", "score", self._time is not None, self._pictures.of(it)) for it in worst.tolist())
        return [ByKey("Over time", rows, tuple(own), len(tallies)), *self._findings.details()]

    def summary(self) -> str:
        keys = self.count_of_keys(len(self.slots))
        if not self._method.have_learnt(np.arange(len(self.slots))).any():
            return f"{keys}; no scores until one has {LEAST_ROWS} rows"
        having = np.flatnonzero(self._tallies[:, _ANOMALIES])
        worst = self.slots.labels(having[np.argsort(-self._tallies[having, _HIGHEST], kind="stable")[:1]])
        return f"{self._findings.summary()} of {keys}" + (f"; the highest for {worst[0]}" if worst else "")

    def _is_too_large(self) -> bool:
        keys = len(self.slots)
        return keys > keys_within(self.params, self._bytes_a_slot + self._windows.reckoned // keys)

    def _keep(self, kept: Ints, room: int) -> None:
        self._tallies, self._pictures = rearranged(self._tallies, kept, room), self._pictures.rearranged(kept, room)
        self._windows.keep(kept, room)
        self._judge.keep(kept, room)

    def _take(self, batch: Batch, slots: Ints) -> Iterator[Batches]:
        """Rows are scored in stretches, each of which ends where a key is due to learn."""
        params, rows = self.params, self._judge.encoded(batch)
        given = done = 0
        scores, parts = list[Floats](), list[Floats2]()
        while done < len(batch):
            arrays = self._windows.lines, self._tallies, slots, rows
            stop, is_due = _append(*arrays, done, params.window, params.slide)
            self._windows.restock()
            own, scored = self._judge.score(slots[done:stop], rows[done:stop])
            is_suspect = own > params.threshold
            scores.append(own)
            parts.append(self._method.blame(slots[done:stop][is_suspect], scored[is_suspect]))
            if is_due:
                self._learn(int(slots[stop - 1]))
            done = stop
            if done == len(batch) or len(scores) >= _TURNS_A_STEP:
                yield self._output(batch.part(given, done), slots[given:done], *map(np.concatenate, (scores, parts)))
                given, scores, parts = done, [], []

    def _learn(self, slot: int) -> None:
        lines = self._windows.lines
        start, used = lines.spans[slot, [START, USED]].tolist()
        if (size := min(used, self.params.window)) >= LEAST_ROWS:
            window = lines.floats[start + used - size : start + used]
            for topic, note in self._judge.learn(slot, window, int(self._tallies[slot, _SEEN])).items():
                self.notes[topic] = f"For {self.slots.labels(np.array([slot]))[0]}: {note}"

    def _output(self, batch: Batch, slots: Ints, scores: Floats, parts: Floats2) -> Batches:
        is_anomaly, keys = scores > self.params.threshold, self.slots.names
        stands_out, is_named = self._judge.standing_out(parts, is_anomaly)
        own = [batch.row_numbers, pa.array(scores, from_pandas=True), is_anomaly, stands_out]
        rows = pa.record_batch(
            [*own, *batch.rows.drop_columns(keys).columns], schema=self.pattern.streams["rows"].schema
        )
        judged = batch.derived(beside_keys(rows, batch.rows.select(keys), self.streams["rows"]))
        anomalies = judged.keep(is_anomaly)
        np.add.at(self._tallies[:, _ANOMALIES], slots[is_anomaly], 1)
        np.fmax.at(self._tallies[:, _HIGHEST], slots, scores)
        self._findings.count(scores, anomalies.rows, is_named.sum(axis=0))
        x = pictures.places(batch, self.site.inputs["rows"], self._time)
        pictures.add(self._pictures, slots, x, np.where(np.isnan(x), np.nan, scores), np.full((len(x), 3), np.nan))
        return {"rows": judged, "anomalies": anomalies}


@kernel
def _append(
    lines: Lines, tallies: Floats2, slots: Ints, rows: Floats2, first: int, window: int, slide: int
) -> tuple[int, bool]:
    """Keep rows until a key is due to learn, or there is no room. Returns where it stopped, and whether one is due."""
    for at in range(first, len(rows)):
        slot = slots[at]
        if make_room(lines, slot, max(0, lines.spans[slot, USED] + 1 - window)) < 0:
            return at, False
        for column in range(rows.shape[1]):
            lines.floats[lines.spans[slot, START] + lines.spans[slot, USED], column] = rows[at, column]
        lines.spans[slot, USED] += 1
        tallies[slot, _SEEN] += 1
        seen = int(tallies[slot, _SEEN])
        if seen % slide == 0 or seen in EARLY_TURNS:
            return at + 1, True
    return len(rows), False
