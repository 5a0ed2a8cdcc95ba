"""A query with aggregates: its rows are worked out first, then the aggregates, then the items that use them."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.kernels import Ints
from workbench.core.base.state import UNSAVED, Field, after_restore, insist, stateful, within
from workbench.core.rows.batch import Batch, Stream, no_rows
from workbench.core.rows.timeline import Timeline
from workbench.core.rows.windows import span_of
from workbench.core.sql.bad_rows import BadValue
from workbench.core.sql.expressions import text_of, tree_of, walk
from workbench.core.sql.tokens import ClauseError, Token, between_commas, in_quotes
from workbench.lang.cursor import Tokens, is_name, joined
from workbench.lang.queries import Frame, clauses
from workbench.streams.sql.database import AggregateDatabase
from workbench.streams.sql.features import FeatureReporter, is_running, spelling
from workbench.streams.sql.plans import QueryPlan, RowByRowPlan
from workbench.streams.sql.reporters import Made, Reporter, StandardReporter, UserReporter, number_for
from workbench.streams.sql.rewriting import STREAM, Bound, Call, calls
from workbench.streams.sql.statement import FIELD, Statement
from workbench.streams.sql.task import RunningTask

_SLOT, _KEY, _ARGUMENT, _COLUMN, _RESULT, _KEEP = (f"__{it}" for it in ("slot", "key", "arg", "col", "result", "keep"))


def timeline_for(frame: Frame | None, stream: Stream, field: str) -> Timeline | None:
    span, step = map(span_of, frame or Frame())
    return Timeline(stream, field, math.gcd(span, step), aligned=step) if span or step else None


@stateful("windowed plan")
class WindowedPlan(QueryPlan):
    _reporter: Annotated[Reporter, Field("reporter")]
    _timeline: Annotated[Timeline | None, Field("timeline")]
    _seen: Annotated[int, Field("seen")]
    _held: Annotated[pa.RecordBatch, Field("held", shape=("held",))]
    """The rows that a later result may go with, and next their numbers."""
    _numbers: Annotated[Ints, Field("numbers", shape=("held",))]
    _last: Annotated[Batch, Field("last", schema=lambda self: None)]
    """The newest row. What is given at the end has its position and time."""
    notes: Annotated[Mapping[str, str], UNSAVED]
    left_out: Annotated[list[str], UNSAVED]
    """A reason for each result that could not be worked out. The box empties it."""

    def __init__(
        self, query: Bound, stream: Stream, database: AggregateDatabase, time: str | None, *, ends_full: bool
    ) -> None:
        parts, self._aggregates, self._stream = clauses(query.tokens), database.aggregates, stream
        for clause in parts.keys() - {"SELECT", "FROM", "WHERE", "GROUP BY", "HAVING"}:
            raise ClauseError(f"{clause} cannot go with a window; put it in a query of its own", parts[clause][0].start)
        self._calls, self._carried = list[Call](), list[str]()
        self._aliases: dict[str, str] = {}
        early, late = list[str](), list[str]()
        for item in between_commas(parts["SELECT"]):
            results = self._with_results(item)
            early += [f"NULL AS {_SLOT}{len(late) + at}" for at in range(len(results))] or [joined(item)]
            late += results
        keep = self._expression(parts["HAVING"], self._aliases) if "HAVING" in parts else "true"
        call, groups = self._calls[0], list(map(joined, between_commas(parts.get("GROUP BY", ()))))
        self._reporter, arguments = self._reporter_for(stream, database)
        self.has_features = isinstance(self._reporter, FeatureReporter)
        named = (
            (_KEY, groups if self.has_features else [*groups, *call.keys]),
            (_ARGUMENT, arguments),
            (_COLUMN, self._carried),
        )
        early += [f"{text} AS {prefix}{at}" for prefix, texts in named for at, text in enumerate(texts)]
        self._early, self._timeline = (
            RowByRowPlan(query, stream, ", ".join(early)),
            timeline_for(next((it.frame for it in self._calls if it.span), call.frame), stream, FIELD),
        )
        ordered = [it for it in self._calls if it.order]
        for other in (it for it in ordered if it.order.casefold() != (time or "").casefold()):
            by_time = f', or order by "{time}"' if time else ""
            raise ClauseError(f"rows are taken in the stream's order, so leave out ORDER BY{by_time}", other.offset)
        self.is_timed = self._timeline is not None or bool(ordered)
        window, slide = call.frame or Frame()
        self._step, self.wants_heartbeats = span_of(slide), bool(self._timeline and self._timeline.wants_heartbeats)
        self._tumbles = not ends_full and isinstance(window, int) and isinstance(slide, int) and window <= slide
        self._late = Statement(f"SELECT {', '.join(late)}, {keep} AS {_KEEP} FROM {STREAM}")
        self.statements = [*self._early.statements, self._late]
        if reason := self._late.why_it_waits(STREAM) or self._early.statements[0].why_it_waits(STREAM):
            raise ClauseError(
                f"{reason} cannot go with {'a window, unless it has the same OVER' if call.frame else call.name}",
                call.offset,
            )
        self._seen, self._last = 0, Batch(no_rows(stream.schema), np.zeros(0, np.int64))
        self._numbers, self.left_out = np.zeros(0, np.int64), []

    @after_restore
    def _check(self) -> None:
        numbers, awaited, last = self._numbers, self._reporter.awaited(), self._last
        insist(
            within(numbers, 0, self._seen) and (np.diff(numbers) >= 0).all() and np.isin(awaited, numbers).all(),
            "numbers",
        )
        insist(len(last) == min(self._seen, 1), "last")
        insist(last.time is not None or self._stream.hidden_time is None or not len(last), "last")
        self.held_from = last.last_position if len(awaited) else None

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self._reporter.nbytes + self._held.nbytes

    def schema(self) -> pa.Schema:
        try:
            self._held = no_rows(self._early.schema())
        except BoxError as error:
            if not isinstance(self._reporter, UserReporter) and (
                found := re.search(r"'\*\((.+), INTEGER_LITERAL", str(error))
            ):
                raise BoxError(f"{FIELD}: a window's aggregates take numbers, not {found[1]}", FIELD) from None
            raise
        if isinstance(self._reporter, FeatureReporter):
            self._reporter.expect(_named(self._held, _ARGUMENT).schema.types)
        return self._result(self._reporter.finish(self._tumbles), self._held, self._last).rows.schema

    def select(self, batch: Batch) -> Batch:
        return self._early.select(batch)

    def process(self, batch: Batch) -> Batch | None:
        if not len(batch):
            return None
        times = np.zeros(len(batch), np.int64)
        if self._timeline is not None:
            times, self.notes = self._timeline.advance(batch), self._timeline.note("counted with the newest rows")
        keys, arguments = (_named(batch.rows, prefix) for prefix in (_KEY, _ARGUMENT))
        made = self._reporter.add(keys, times, arguments.columns, self._seen)
        self._numbers = np.append(self._numbers, self._seen + np.arange(len(batch)))
        rows, self._seen = pa.concat_batches([self._held, batch.rows]), self._seen + len(batch)
        result, awaited = self._result(made, rows, batch), np.sort(self._reporter.awaited())
        self._held, self._numbers = rows.take(np.searchsorted(self._numbers, awaited)), awaited
        self._last = batch.keep(np.arange(len(batch)) == len(batch) - 1)
        self.held_from = self._last.last_position if len(awaited) else None
        return result

    def hear(self, stamp: int) -> Batch | None:
        assert self._timeline is not None
        edge = (self._timeline.latest // self._step + 1) * self._step
        if self._timeline.hear(stamp) < edge or self.held_from is None:
            return None
        self._timeline.close_at(edge)
        self.held_from = None
        return self._result(self._reporter.finish(False), self._held, self._last)

    def finish(self) -> Iterator[Batch]:
        yield self._result(self._reporter.finish(self._tumbles), self._held, self._last)

    def _result(self, made: Made, rows: pa.RecordBatch, due: Batch) -> Batch:
        rows = rows.take(np.searchsorted(self._numbers, made.rows))
        carried = _named(rows, _COLUMN)
        names = [*carried.schema.names, *(f"{_RESULT}{at}" for at in range(len(made.columns)))]
        late = self._run_late(pa.record_batch([*carried.columns, *made.columns], names=names))
        columns, names = list[pa.Array](), list[str]()
        for name, values in zip(rows.schema.names, rows.columns, strict=True):
            if name.startswith(_SLOT):
                name, values = late.schema.names[at := int(name.removeprefix(_SLOT))], late.column(at)
            if not name.startswith((_KEY, _ARGUMENT, _COLUMN)):
                columns, names = [*columns, values], [*names, name]
        result = due.derived(pa.record_batch(columns, names=names), made.due)
        kept = late.column(_KEEP).cast(pa.bool_()).fill_null(False)
        return result if kept.true_count == len(kept) else result.keep(kept.to_numpy(zero_copy_only=False))

    def _run_late(self, results: pa.RecordBatch) -> pa.RecordBatch:
        """A result that cannot be worked out is all missing, and so is not kept."""
        self._late.give({STREAM: results})
        try:
            return self._late.run()
        except BadValue:
            faults = self._late.faults_in(STREAM, results)
        self.left_out += faults.reasons.to_pylist()
        self._late.give({STREAM: results.filter(pa.array(~faults.is_bad))})
        return self._late.run().take(pa.array(np.cumsum(~faults.is_bad) - 1, mask=faults.is_bad))

    def _with_results(self, item: Tokens) -> list[str]:
        """What the late query selects for an item. There is nothing if it has no aggregate."""
        if not (found := list(calls(item, self._aggregates))):
            return []
        call, ends_in_name = found[-1], is_name(item[-1]) and item[-1].word not in ("END", "NULL")
        has_alias = ends_in_name and (item[-2].word == "AS" or len(item) == call.stop + 1)
        alias, item = (item[-1].name, item[: -2 if item[-2].word == "AS" else -1]) if has_alias else ("", item)
        results = self._aggregates[call.name].results.names if call.name in self._aggregates else [""]
        is_alone = (call.first, call.stop) == (0, len(item))
        if len(results) > 1 and (alias or not is_alone):
            raise ClauseError(f"{call.name} returns several columns, so it must stand alone", call.offset)
        if len(results) > 1:
            self._calls.append(call)
            self._aliases |= {name.casefold(): f"{_RESULT}{at}" for at, name in enumerate(results)}
            return [f"{_RESULT}{at} AS {in_quotes(name)}" for at, name in enumerate(results)]
        words = [it.name for argument in call.arguments for it in argument if is_name(it)][-1:]
        usual = results[0] or "_".join([call.name, *words])
        text = self._aliases[(alias or usual).casefold()] = self._expression(item, {})
        return [f"{text} AS {in_quotes(alias or usual)}"]

    def _expression(self, tokens: Tokens, aliases: Mapping[str, str]) -> str:
        """With its aggregates and its columns taken from the rows that the late query is given."""
        parts: list[Token | str] = list(tokens)
        found, before = list(calls(tokens, self._aggregates)), len(self._calls)
        self._calls += found
        for at, call in reversed(list(enumerate(found, before))):
            is_own = call.name in self._aggregates
            parts[call.first : call.stop] = [f"{_RESULT}0" if is_own else spelling(call, f"{_RESULT}{at}")]
        try:
            tree = tree_of(joined(parts))
        except ClauseError as error:
            raise ClauseError(str(error), tokens[0].start) from None
        for node in list(walk(tree)):
            if node.get("class") == "SUBQUERY":
                raise ClauseError("a subquery cannot share an expression with a window", tokens[0].start)
            if node.get("class") != "COLUMN_REF" or node["column_names"][0].startswith(_RESULT):
                continue
            if text := aliases.get(".".join(node["column_names"]).casefold()):
                node.clear()
                node.update(tree_of(text))
            else:
                self._carried.append(".".join(map(in_quotes, node["column_names"])))
                node["column_names"] = [f"{_COLUMN}{len(self._carried) - 1}"]
        return f"({text_of(tree)})"

    def _reporter_for(self, stream: Stream, database: AggregateDatabase) -> tuple[Reporter, list[str]]:
        first, *others = self._calls
        are_alike = len({(it.frame, it.span, *it.keys) for it in self._calls}) == 1 and all(
            map(is_running, self._calls)
        )
        if not any(it.name in self._aggregates for it in self._calls):
            if are_alike:
                names = [it.name for it in self._calls]
                return StandardReporter(names, first.frame or Frame(), first.span), list(map(number_for, self._calls))
            return (features := FeatureReporter(self._calls)), features.arguments
        for call in others:
            is_same = (call.name, list(map(joined, call.arguments))) == (first.name, list(map(joined, first.arguments)))
            if (call.frame, call.keys) != (first.frame, first.keys) or not is_same:
                raise ClauseError(
                    "with one of the flow's own aggregates, a query has one window and no other", call.offset
                )
        task = RunningTask(aggregate := self._aggregates[first.name], first.frame, database)
        if len(first.arguments) != len(aggregate.parameters):
            raise ClauseError(f"{first.name} takes ({', '.join(aggregate.parameters.names)})", first.offset)
        if task.is_blocking and stream.is_open_ended:
            raise ClauseError(waits_for_ever(f"{first.name}, having TERMINATE,", stream), first.offset)
        return UserReporter(task), list(map(joined, first.arguments))


def waits_for_ever(what: str, stream: Stream) -> str:
    fix = "give each aggregate a window, as in OVER (PARTITION BY key ROWS 999 PRECEDING SLIDE 1000)"
    return f"{what} waits for the end of {stream.name}, which may never come; {fix}"


def _named(rows: pa.RecordBatch, prefix: str) -> pa.RecordBatch:
    return rows.select([at for at, name in enumerate(rows.schema.names) if name.startswith(prefix)])
