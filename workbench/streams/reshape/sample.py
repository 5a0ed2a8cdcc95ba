"""The sample and split boxes."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Floats, Ints, load_kernels
from workbench.core.base.state import Field, after_restore, insist, stateful
from workbench.core.box.box import Batches, Box, Port, Site, total_bytes
from workbench.core.box.params import Params, at_most_one, param, seed_param
from workbench.core.box.roles import KeepsOrder, ReadsColumns
from workbench.core.rows import draws
from workbench.core.rows.batch import Batch, Kind, Stream, are_consecutive, concatenate
from workbench.core.sql.expressions import Condition, SqlBox

_PURPOSE = 7000


@stateful("record draws")
class _RecordDraws:
    """Numbers the records that reach a box from 0, and draws for each. The cells of a vertical row are one record."""

    seen: Annotated[int, Field("seen")]

    def __init__(self, stream: Stream, seed: int) -> None:
        self._is_vertical = stream.kind is Kind.VERTICAL
        self._seed, self._purpose = seed, _PURPOSE + stream.draws
        self.seen = 0

    def number(self, batch: Batch) -> Ints:
        begins = np.diff(batch.position, prepend=-1) != 0 if self._is_vertical else np.ones(len(batch), np.bool_)
        numbers = self.seen - 1 + np.cumsum(begins)
        self.seen += int(begins.sum())
        return numbers

    def draw(self, numbers: Ints) -> Floats:
        first = int(numbers[0]) if len(numbers) else self.seen
        return draws.uniform(self._seed, self._purpose, first, self.seen - first, 1)[numbers - first, 0]


class SampleParams(Params):
    fraction: float | None = param(
        None, "The chance of each row to be kept.", least=0, most=1, null="0.1, by default", live=True
    )
    every: int | None = param(
        None, "Instead, keep the first of every so many.", unit="rows", least=1, most=10**15, null="no", live=True
    )
    rows: int | None = param(
        None, "Instead, keep exactly this many, given out at the end.", least=1, most=10_000_000, null="no"
    )
    seed: int = seed_param()


@stateful("sample")
class SampleRows(ReadsColumns, KeepsOrder, Box[SampleParams]):
    """Keeps a random share of the rows, every nth, or a fixed number.

    The same seed keeps the same rows, in their order.
    """

    name = "sample"
    family = "Reshape"
    icon = "dice-5-outline"
    params_model = SampleParams
    inputs = (Port("rows", "Any stream."),)
    outputs = (Port("rows", "Those kept, with the same columns."),)

    _records: Annotated[_RecordDraws, Field("records")]
    _kept: Annotated[int, Field("kept")]
    _held: Annotated[list[Batch], Field("held", schema=lambda self: self.streams["rows"].schema)]
    _lots: Annotated[list[Floats], Field("lots", shape=(None, None), least=0)]
    """A random draw for each held row."""
    _highest_lot: Annotated[float, Field("highest_lot", least=0, most=1)]

    def __init__(self, params: SampleParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        at_most_one(params, "fraction", "every", "rows")
        if params.rows is not None and (stream.endless or stream.kind is Kind.VERTICAL):
            raise BoxError(
                f"a fixed number needs whole rows and an end, which {stream.name} lacks; set fraction", "rows"
            )
        self._records = _RecordDraws(stream, params.seed)
        self.columns_read, self.passing_outputs = {"rows": ()}, ("rows",)
        self._kept = 0
        self._held = []
        self._lots = []
        self._highest_lot = 1.0
        self.streams["rows"] = replace(stream, charted=(), draws=stream.draws + 1)

    def open(self) -> None:
        load_kernels(draws.__name__)

    @after_restore
    def _check(self) -> None:
        fits = all(self.params.rows and batch.fits(self.streams["rows"]) for batch in self._held)
        insist(fits and are_consecutive(self._held), "held")
        insist(list(map(len, self._lots)) == list(map(len, self._held)), "lots")
        insist(all(lots.max() <= self._highest_lot for lots in self._lots), "lots")

    def process(self, arrived: Batches) -> Batches:
        batch, params = arrived["rows"], self.params
        numbers = self._records.number(batch)
        if params.rows is not None:
            self._hold(batch, self._records.draw(numbers), params.rows)
            return {}
        share = 0.1 if params.fraction is None else params.fraction
        keep = numbers % params.every == 0 if params.every else self._records.draw(numbers) < share
        self._kept += int((np.diff(numbers[keep], prepend=-1) != 0).sum())
        return {"rows": batch.keep(keep)}

    def finish(self) -> Batches:
        if not self._held or self.params.rows is None:
            return {}
        self._thin(self.params.rows)
        self._kept = len(self._held[0])
        self._lots.clear()
        return {"rows": self._held.pop()}

    def held_from(self, output: str) -> int | None:
        return int(self._held[0].position[0]) if self._held else None

    def state_bytes(self) -> int:
        return total_bytes(*self._held)

    def summary(self) -> str:
        return f"kept {self._kept:,} of {count(self._records.seen, 'row')}"

    def _hold(self, batch: Batch, lots: Floats, rows: int) -> None:
        """The sample is the rows with the lowest lots."""
        if (may_win := lots <= self._highest_lot).any():
            self._held.append(batch.part(0).keep(may_win))
            self._lots.append(lots[may_win])
        if sum(map(len, self._lots)) > 2 * rows or len(self._lots) > 500:
            self._thin(rows)

    def _thin(self, rows: int) -> None:
        lots = np.concatenate(self._lots)
        if len(lots) > rows:
            self._highest_lot = float(np.partition(lots, rows - 1)[rows - 1])
        wins = lots <= self._highest_lot
        self._held, self._lots = [concatenate(self._held).keep(wins)], [lots[wins]]


class SplitParams(Params):
    fraction: float | None = param(
        None, "The chance of each row to go to rows.", least=0, most=1, null="0.7, by default"
    )
    first: int | None = param(
        None, "Instead, this many go to rows, and the later ones to rest.", unit="rows", least=0, most=10**15, null="no"
    )
    where: str | None = param(None, "Instead, those for which this SQL condition is true.", null="no", role="sql")
    seed: int = seed_param()
    holdout: bool = param(
        True, "If the input ends, a learner that is given both outputs learns all of one before the other.", rare=True
    )


@stateful("split")
class Split(ReadsColumns, KeepsOrder, SqlBox[SplitParams]):
    """Sends each row one of two ways: at random, by its place, or by a condition.

    Every row goes to exactly one output. Wire `rows` to a classifier's `learn` and `rest` to its `classify` to test
    it on rows that it has not seen. If the input ends, it is trained first and then tested.
    """

    name = "split"
    family = "Reshape"
    icon = "call-split"
    params_model = SplitParams
    inputs = (Port("rows", "Any stream."),)
    outputs = (Port("rows", "Those chosen."), Port("rest", "All the others."))

    _records: Annotated[_RecordDraws, Field("records")]
    _chosen: Annotated[int, Field("chosen")]
    _others: Annotated[int, Field("others")]

    def __init__(self, params: SplitParams, site: Site) -> None:
        super().__init__(params, site)
        stream = site.inputs["rows"]
        at_most_one(params, "fraction", "first", "where")
        self._condition = None if params.where is None else Condition(params.where, stream, "where")
        self._records = _RecordDraws(stream, params.seed)
        self.columns_read = {"rows": self._condition.columns_read if self._condition else ()}
        self.passing_outputs = ("rows", "rest")
        self._chosen = self._others = 0
        for port in ("rows", "rest"):
            sides = frozenset([(site.name, port)] if params.holdout else [])
            self.streams[port] = replace(stream, charted=(), draws=stream.draws + 1, sides=sides)

    def open(self) -> None:
        load_kernels(draws.__name__)

    def process(self, arrived: Batches) -> Batches:
        batch, params = arrived["rows"], self.params
        numbers = self._records.number(batch)
        if self._condition is not None:
            chosen = self._condition.test(batch, self)[0]
        elif params.first is not None:
            chosen = numbers < params.first
        else:
            chosen = self._records.draw(numbers) < (0.7 if params.fraction is None else params.fraction)
        self._chosen, self._others = self._chosen + int(chosen.sum()), self._others + int((~chosen).sum())
        return {"rows": batch.keep(chosen), "rest": batch.keep(~chosen)}

    def summary(self) -> str:
        return f"{self._chosen:,} to rows, {self._others:,} to rest"
