"""The checks, for the author of a plug-in: the flow around their box is made from their sample rows."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.api import loading, tables
from workbench.api.feeding import FedData
from workbench.conformance import checks
from workbench.core.base.errors import BoxError, FlowError, RunError
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Box, Port, Site
from workbench.core.box.pacing import PacedParams
from workbench.core.box.params import Params
from workbench.core.box.source import Source
from workbench.core.flow.compiler import Plan, compile_flow
from workbench.core.flow.flow import BoxSpec, Flow
from workbench.core.rows.batch import numbered
from workbench.core.rows.columns import is_time, microseconds, table_stream
from workbench.core.rows.timeline import SECOND
from workbench.plugins.bases import Aggregate, Classifier, Transform
from workbench.plugins.encoding import Unsavable

MOST_SAMPLE_ROWS = 2000

_LEAST_ROWS = 333
_DAY = 86_400 * SECOND
_PROMISES: dict[str, Callable[[checks.Subject], object]] = {
    "the same output for every k and batch size": checks.same_for_every_k_and_batch_size,
    "its input is left alone": checks.input_is_left_alone,
    "its memory levels off": partial(checks.memory_levels_off, beyond_its_claim=True),
    "empty input gives empty output": checks.empty_input_gives_empty_output,
    "looking at it changes nothing": checks.looking_changes_nothing,
}


def check_box(box: type[Transform] | type[Aggregate] | type[Classifier], rows: object, /, **using: Any) -> None:
    """Check that a box with these settings keeps the promises of every box. AssertionError lists those it breaks.

    `rows` is anything that `Flow.feed` takes. Up to 2,000 of them are used, over and over, with their dates moved on.
    Raises FlowError if the class or its settings are wrong, and RunError if the box fails.
    """
    __tracebackhide__ = True
    adapted, sample = loading.adapted(box), _sample(rows)
    name = adapted.name

    def plan(count: int, pace: Mapping[str, Any]) -> Plan:
        source = type("Sample", (_Repeating,), {"sample": sample, "count": count})
        boxes = {"the sample, twice": BoxSpec("twice", using=pace), "the sample": BoxSpec("once", "the sample, twice")}
        flow = Flow(boxes | {name: BoxSpec("box", "the sample", using)})
        return compile_flow(flow, {"twice": source, "once": _EveryOther, "box": adapted})

    subject, broken = checks.Subject(plan, name, rows=2 * max(_LEAST_ROWS, len(sample))), []
    for promise, check in _PROMISES.items():
        try:
            check(subject)
        except (AssertionError, BoxError) as error:
            broken.append(f"- {promise}: {error}")
    if broken := broken or _resuming(subject):
        raise AssertionError("\n".join([f"{name} breaks these promises:", *broken]))


def _resuming(subject: checks.Subject) -> list[str]:
    """This check rests on the other promises. A box that cannot be saved at all passes, since a run says so."""
    try:
        checks.resuming_changes_nothing(subject)
    except AssertionError as error:
        return [f"- it resumes from a checkpoint exactly: {error}"]
    except RunError as error:
        if not isinstance(error.__cause__, Unsavable):
            raise
    return []


def _sample(rows: object) -> pa.RecordBatch:
    data, parts, total = FedData(rows, None, live=False), [], 0
    try:
        data.prepare()
        if not data.schema:
            raise FlowError("the sample has no rows")
        for piece in islice(data.pieces(), MOST_SAMPLE_ROWS):
            parts.append(tables.conformed([piece] if isinstance(piece, Mapping) else piece, data.schema, total))
            if (total := total + len(parts[-1])) >= MOST_SAMPLE_ROWS:
                break
    except BoxError as error:
        raise FlowError(f"the sample: {error}") from None
    if not total:
        raise FlowError("the sample has no rows")
    return pa.concat_batches(parts)[:MOST_SAMPLE_ROWS]


@stateful("repeated sample")
class _Repeating(Source[PacedParams]):
    """Gives each row twice, and then all of them again, later by as long as they span, until it has given `count`."""

    params_model = PacedParams
    outputs = (Port("rows", ""),)
    endless = True  # so that the box's windows are at work all along
    sample: pa.RecordBatch
    count: int
    _sent: Annotated[int, Field("sent")]

    def __init__(self, params: PacedParams, site: Site) -> None:
        super().__init__(params, site)
        self._time = next((column.name for column in self.sample.schema if is_time(column.type)), None)
        self.streams["rows"] = table_stream(self.sample.schema, self._time)
        self._sent = 0

    def read(self, limit: int) -> Batches | None:
        rounds, places = np.divmod(np.arange(self._sent, min(self._sent + limit, self.count)) // 2, len(self.sample))
        if not len(places):
            return None
        rows = self.sample.take(places)
        if self._time and (known := self.sample.column(self._time).drop_null()):
            unit = _DAY if pa.types.is_date(known.type) else SECOND
            later = pa.array(rounds * (np.ptp(microseconds(known, 0)) + unit), pa.duration("us"))
            moved = pc.add(rows.column(self._time), later).cast(known.type)
            rows = rows.set_column(rows.schema.get_field_index(self._time), self._time, moved)
        batch, self._sent = numbered(rows, self._sent), self._sent + len(rows)
        return {"rows": batch}


class _EveryOther(Box[Params]):
    """Cheap and selective, so that k has work to bring forward."""

    params_model = Params
    inputs = outputs = (Port("rows", ""),)

    def __init__(self, params: Params, site: Site) -> None:
        super().__init__(params, site)
        self.streams["rows"] = site.inputs["rows"]

    def process(self, arrived: Batches) -> Batches:
        return {"rows": arrived["rows"].keep(arrived["rows"].position % 2 == 0)}
