"""The match box."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Ints, load_kernels
from workbench.core.base.state import Field, stateful
from workbench.core.box.box import Batches, Port, Site
from workbench.core.box.params import SORT_FIELD, Params, param, window_param
from workbench.core.box.roles import GoesByTime, NeedsEveryRow
from workbench.core.box.watched import series_ports
from workbench.core.rows.batch import NOT_VERTICAL, Batch, Kind
from workbench.core.rows.columns import BEFORE_ALL_TIME, is_number, is_time, require, table_stream, type_name
from workbench.core.rows.timeline import require_time, sort_keys, time_column, time_type, times_of
from workbench.core.rows.windows import Extent, span_of
from workbench.core.sql import recognize
from workbench.core.sql.expressions import SqlBox
from workbench.core.sql.row_pattern import parse_pattern
from workbench.core.sql.tokens import tokens_of
from workbench.streams.sequences import search
from workbench.streams.sequences.automaton import automaton_of
from workbench.streams.sequences.conditions import Conditions
from workbench.streams.sequences.matcher import FoundRows, PatternMatcher
from workbench.streams.sequences.measures import Measures
from workbench.streams.sequences.references import Scope, Tally, located


class MatchParams(Params):
    by: list[str] = param([], "Rows that agree in these columns are searched by themselves.", role="column")
    pattern: str = param("A", "A regular expression over variables, each a row, such as: TOP DOWN+ UP{2,}")
    define: str = param(
        "", "The variables' conditions, such as: UP AS price > PREV(price), … One without takes any row.", role="sql"
    )
    measures: str = param(
        "FIRST(ROW_NUMBER()) AS first_row, LAST(ROW_NUMBER()) AS last_row",
        "The columns to give, such as: MIN(DOWN.price) AS low, COUNT(*) AS length",
        role="sql",
    )
    within: Extent | None = window_param(
        None, "A match has at most this many rows, or lasts less than this long.", null="no limit"
    )
    skip: str = param(recognize.PAST_LAST_ROW, "Where the search goes on after a match.", role="offered")
    all_rows: bool = param(False, "Give every row of a match, with the measures so far, instead of one.")
    order_by: str | None = param(
        None,
        "The column in whose order each partition's rows come. An input that ends is sorted by it.",
        null="the time of an input that ends, or if within needs it",
        role="column",
        rare=True,
    )
    opens: str = param("kind = 'open'", "For CLOSES and INSIDE: the rows that open something.", role="sql", rare=True)
    closes: str = param("kind = 'close'", "And those that close the latest that is open.", role="sql", rare=True)


@stateful("match")
class Match(GoesByTime, NeedsEveryRow, SqlBox[MatchParams]):
    """Finds runs of rows that fit a pattern, as SQL's MATCH_RECOGNIZE does.

    `pattern` is a regular expression, and `define` says which rows each of its variables can take. Conditions and
    `measures` are SQL, and may use `A.price`, `PREV`, `FIRST`, `LAST`, `COUNT`, `SUM`, `AVG`, `MIN` and `MAX`. Where
    rows open and close things that nest, as those of `read_xml` do, `CLOSES(A)` is true of the row that closes A's, and
    `INSIDE(A)` of those between. A match is given as soon as no later row could change it.
    """

    name = "match"
    family = "Combine"
    icon = "regex"
    params_model = MatchParams
    inputs = (Port("rows", "In the order in which they happened.", NOT_VERTICAL),)
    outputs = (Port("matches", "The columns of by, and the measures.", (Kind.ROWS, Kind.BASKETS)),)
    whole_ports = ("rows",)

    _matcher: Annotated[PatternMatcher | None, Field("matcher")]
    _taken: Annotated[int, Field("taken")]
    _position: Annotated[int, Field("position")]
    _latest: Annotated[int, Field("latest", least=BEFORE_ALL_TIME)]

    def __init__(self, params: MatchParams, site: Site) -> None:
        super().__init__(params, site)
        stream, self._by = site.inputs["rows"], list(dict.fromkeys(params.by))
        require(stream, self._by, "by")
        with located("pattern", params.pattern):
            pattern, variables = parse_pattern(params.pattern)
            self._automaton = automaton_of(pattern, variables)
        targets = [f"to {end} {name}" for name in variables[:10] if name.isidentifier() for end in ("first", "last")]
        self.choices["skip"] = [recognize.PAST_LAST_ROW, recognize.TO_NEXT_ROW, *targets]
        self._conditions = conditions = Conditions(Scope(stream, variables))
        with located("define", params.define):
            for variable, tokens in recognize.definitions(tokens_of(params.define), variables).items():
                conditions.define(variable, tokens)
        self._nesting = [self._test(field) for field in ("opens", "closes") if conditions.is_nested]
        others = [name for name in stream.schema.names if params.all_rows and name not in self._by]
        with located("measures", params.measures):
            self._measures = Measures(tokens_of(params.measures), conditions, self._by, others)
        most_rows = params.within if isinstance(params.within, int) else 0
        self._rules = search.SearchRules(self._skip(), most_rows, span_of(params.within), params.all_rows)
        conditions.terms.prepare()
        self._choose_clock()
        matches = table_stream(self._measures.schema, None, stream.draws)
        self.streams["matches"] = replace(matches, hidden_time=self._time_type)
        self._matcher = None
        self._taken, self._position, self._latest = 0, 0, BEFORE_ALL_TIME

    def _test(self, field: str) -> int:
        with located(field, text := getattr(self.params, field)):
            return self._conditions.test(tokens_of(text), field)

    def _skip(self) -> int:
        with located("skip", self.params.skip):
            tokens = tokens_of(self.params.skip)
            if target := recognize.skip_target(tokens, self._conditions.scope.variables):
                return self._conditions.register(Tally("first" if target[0] == "FIRST" else "last", target[1]), "skip")
        return search.PAST_LAST_ROW if tokens[0].word == "PAST" else search.TO_NEXT_ROW

    def _choose_clock(self) -> None:
        stream, order_by = self.site.inputs["rows"], self.params.order_by
        if order_by is not None:
            require(stream, [order_by], "order_by")
            if is_time(kind := stream.schema.field(order_by).type):
                stream = replace(stream, time=order_by)
            elif not is_number(kind):
                raise BoxError(f'order_by needs numbers or dates, and "{order_by}" is {type_name(kind)}', "order_by")
        self._time = time_column(stream)
        self._time_type = require_time(stream, "within") if self._rules.span else time_type(stream)
        self.timed_ports = series_ports(stream) if getattr(self.params, SORT_FIELD) else {}
        if order_by or self._rules.span:
            self.timed_ports = {"rows": order_by or self._time}

    def open(self) -> None:
        load_kernels(search.__name__)
        self._matcher = PatternMatcher(self._automaton, self._conditions, self._rules, self._by, self._nesting)

    def process(self, arrived: Batches) -> Iterator[Batches]:
        assert self._matcher is not None
        if not len(batch := arrived["rows"]):
            return
        self._conditions.terms.faults.clear()  # a resume finds those of the kept rows again
        own = times_of(batch, self._time) if self._time_type else np.full(len(batch), BEFORE_ALL_TIME)
        readings = np.maximum.accumulate(np.maximum(own, self._latest))
        times, first = np.where(own == BEFORE_ALL_TIME, readings, own), len(self._matcher.rows)
        for found in self._matcher.take(batch, times, readings, self._orders(batch)):
            yield self._output(found, batch.position, readings, first)
        self._taken, self._position, self._latest = self._taken + len(batch), int(batch.position[-1]), int(readings[-1])
        self._write_notes(self._matcher)
        self._count_faults()

    def finish(self) -> Iterator[Batches]:
        self._conditions.terms.faults.clear()
        assert self._matcher is not None
        for found in self._matcher.finish():
            yield self._output(found, np.array([self._position]), np.array([self._latest]), len(self._matcher.rows))
        self._count_faults()

    def held_from(self, output: str) -> int | None:
        """What the end of the stream decides has the position of the last row."""
        return self._position or None

    def state_bytes(self) -> int:
        return self._matcher.nbytes if self._matcher else 0

    def summary(self) -> str:
        matches = self._matcher.matches if self._matcher else 0
        return f"found {count(matches, 'match', 'matches')} in {count(self._taken, 'row')}"

    def _orders(self, batch: Batch) -> Ints:
        """Whole numbers that rise as the rows should."""
        return sort_keys(batch, self.timed_ports["rows"]) if self.timed_ports else np.zeros(len(batch), np.int64)

    def _output(self, found: FoundRows | None, positions: Ints, readings: Ints, first: int) -> Batches:
        """A match has the position and the time of the row that decided it, so both only ever rise."""
        assert self._matcher is not None
        if found is None:
            return {}
        at, rows = found.decided_at - first, self._measures.of(found, self._matcher.rows)
        return {"matches": Batch(rows, positions[at], time=readings[at] if self._time_type else None)}

    def _count_faults(self) -> None:
        if faults := self._conditions.terms.faults:
            self.rejected = min(self.rejected + len(faults), self._taken)
            self.notes.setdefault("rejected", f"What cannot be worked out is missing. The first fault: {faults[0]}.")

    def _write_notes(self, matcher: PatternMatcher) -> None:
        if matcher.late:
            self.notes["late"] = (
                f"{count(matcher.late, 'row')} came out of order, so matches may be wrong or missing. "
                "To wait for late rows, put a reorder box first."
            )
        if matcher.strays:
            self.notes["strays"] = f"{count(matcher.strays, 'row')} closed something when nothing was open."
