"""The lossy_counting box."""

import math
from fractions import Fraction

import numpy as np
import pyarrow as pa

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import load_kernels
from workbench.core.box.box import Port, Site
from workbench.core.box.params import param, slide_param
from workbench.core.rows.batch import Kind
from workbench.core.rows.windows import MAX_WINDOW, Extent, Windows
from workbench.models.patterns import counting, levels, recount
from workbench.models.patterns.answers import Answer, Search, Work, as_sets, at_once, with_accepted
from workbench.models.patterns.baskets import Baskets, Pending, TooManyItemsets
from workbench.models.patterns.counting import count_sets
from workbench.models.patterns.lossy import Synopsis
from workbench.models.patterns.miner import Miner, baskets_port
from workbench.models.patterns.query import ConstraintParams, Pattern, Report, Terms, report_param, support_param

_BUCKETS = 10
"""How many are taken at once. With one, every subset of any two like baskets would be an entry."""
_LEAST_ERROR = _BUCKETS / MAX_WINDOW
_TOO_MANY = "raise error, or set max_length"


class LossyCountingParams(ConstraintParams):
    support: float = support_param("Every itemset in at least this share of all the baskets so far is reported.")
    error: float | None = param(
        None,
        "ε: the most by which a support may fall short of the truth. A smaller one takes more memory.",
        least=_LEAST_ERROR,
        most=1,
        null="a tenth of support",
        live=True,
    )
    slide: Extent = slide_param(1000, "How often to report.")
    report: Report = report_param()


class LossyCounting(Miner[LossyCountingParams]):
    """Finds the frequent items and itemsets so far in one pass, within a stated error.

    It misses no set with at least `support`, and reports none with less than `support` minus `error`. A count is never
    too high, and is too low by at most `error` times the baskets so far; it is marked `estimated` if it may be low at
    all. For single items, set `max_length` to 1.
    """

    name = "lossy_counting"
    icon = "counter"
    params_model = LossyCountingParams
    inputs = (baskets_port(),)
    outputs = (Port("itemsets", "items, count, support, estimated, window_start and window_end.", (Kind.ITEMSETS,)),)
    estimates = True

    def __init__(self, params: LossyCountingParams, site: Site) -> None:
        super().__init__(params, site, Terms.of(params, params.support, params.report), None, params.slide)
        if self._error() >= Fraction(repr(params.support)):
            field, lowest = ("error", params.error) if params.error else ("support", f"{_LEAST_ERROR:f}")
            raise BoxError(f"support must be above error, which is {lowest}", field)
        self.guesses |= {} if params.error else {"error": f"{float(self._error()):g}"}
        self._pending, self._search = Pending(), Search()
        self.synopsis, self._digested = Synopsis(), 0
        self._accepted: dict[Pattern, tuple[int, int]] = {}
        self._counted = self._terms
        """The terms under which the synopsis was last made."""

    def open(self) -> None:
        load_kernels(Baskets.__module__, counting.__name__, levels.__name__, recount.__name__)

    def state_bytes(self) -> int:
        return self._pending.nbytes + self.synopsis.nbytes

    def summary(self) -> str:
        return super().summary() + f"; counts {count(self.synopsis.sets_held, 'set')}" * bool(self._digested)

    def _error(self) -> Fraction:
        error, support = self.params.error, self.params.support
        return Fraction(repr(error)) if error else max(Fraction(repr(support)) / 10, Fraction(_BUCKETS, MAX_WINDOW))

    def _change_to(self, terms: Terms) -> None:
        was = self._counted
        is_covered = (
            (terms.depth or math.inf) <= (was.depth or math.inf)
            and set(was.left_out) <= set(terms.left_out)
            and all(
                any(set(pattern) >= set(it) for it in (*terms.pruned, *zip(terms.ignored))) for pattern in was.pruned
            )
        )
        if self._digested and not is_covered:
            self.notes["afresh"] = (
                f"Began counting afresh after row {self._position:,}, since the change asks for sets that it had not "
                "been counting. The itemsets box can go back over the past instead."
            )
            self._windows = Windows(None, self.params.slide, self.site.inputs["baskets"])
            self._pending, self.synopsis, self._digested, self._accepted = Pending(), Synopsis(), 0, {}
        super()._change_to(terms)

    def _take(self, baskets: pa.ListArray) -> None:
        self._pending.add(baskets)

    def _digest(self, stop: int) -> Work[None]:
        while stop - self._digested > (size := _BUCKETS * math.ceil(1 / self._error())):
            baskets = self._pending.take(size)
            self._accepted = self._accepted_after(baskets)
            try:
                self.synopsis = self.synopsis.after(baskets, self.synopsis.floor + _BUCKETS, self._terms)
            except TooManyItemsets:
                raise TooManyItemsets(_TOO_MANY, "error") from None
            self._digested, self._counted = self._digested + size, self._terms
            yield

    def _mine(self, first: int, stop: int) -> Work[Answer]:
        """The baskets of an unfinished buffer are counted for each report, and again once it is full."""
        terms, floor = self._terms, self.synopsis.floor
        self._recent = baskets = self._pending.first(stop - self._digested)
        self.notes.pop("forgotten", None)
        if floor > (allowed := math.floor(self._error() * stop)):  # as it may be once the error has been lowered
            self.notes["forgotten"] = f"Sets with a support up to {floor / stop:.3g} were let go, and may be missing."

        def mine(least: int) -> Work[Answer]:
            if self._digested:
                # One more than the floor would take on every subset of every recent basket.
                lowest = least if least > floor else floor + 1 + _BUCKETS
                return at_once(self.synopsis.after(baskets, lowest - 1, terms).answer(terms, least - allowed))
            everything = Baskets(is_open_ended=True)
            everything.add(baskets)
            return at_once(Answer.exact(*recount.frequent(everything, 0, stop, least, terms)))

        found = yield from self._search.answer(terms, stop, mine)
        counts, slack = np.array(list(self._accepted_after(baskets).values()), np.int64).reshape(-1, 2).T
        return with_accepted(found, Answer(as_sets(terms.accepted), counts, slack > 0))

    def _accepted_after(self, baskets: pa.ListArray) -> dict[Pattern, tuple[int, int]]:
        patterns = self._terms.accepted
        before = (self._accepted.get(pattern) or self.synopsis.entry(pattern) for pattern in patterns)
        counted = zip(patterns, before, count_sets(baskets, as_sets(patterns)).tolist(), strict=True)
        return {pattern: (earlier + recent, slack) for pattern, (earlier, slack), recent in counted}

    def _highest_count(self) -> int:
        return self.synopsis.highest_count(self._recent, self._terms)
