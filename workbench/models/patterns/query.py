"""Which itemsets are wanted: the parameters that all miners share, and what they come to."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

from workbench.core.base.errors import BoxError
from workbench.core.box.params import Params, param
from workbench.core.rows.windows import Extent
from workbench.models.patterns.baskets import MAX_ITEMSETS

Report = Literal["all", "closed", "maximal"]
Pattern = tuple[str, ...]
"""Items in the order of their names."""

_AND = " + "
_MOST_PATTERNS = 1000


def support_param(help: str) -> Any:
    return param(0.01, help, above=0, most=1, live=True)


def report_param() -> Any:
    help = "Closed sets have no superset with the same count. Maximal sets have no frequent superset."
    return param("all", help, live=True)


class ConstraintParams(Params):
    max_length: int | None = param(None, "The most items in a set.", least=1, most=10**6, null="no limit", live=True)
    min_length: int = param(1, "The fewest items in a set.", least=1, most=10**6, rare=True, live=True)
    top: int | None = param(
        None, "Report only this many sets, the commonest.", least=1, most=MAX_ITEMSETS, null="all", live=True
    )
    ignore_items: list[str] = param([], "Items to leave out of every basket.", live=True)
    accept: list[str] = param([], 'Sets to report however rare they are, each as "tea + jam".', rare=True, live=True)
    reject: list[str] = param([], "Sets never to report, alone or within a larger one.", rare=True, live=True)


@dataclass(frozen=True)
class Terms:
    """All that can change while a miner runs. Closed and maximal are judged without the `ignored`, before the rest."""

    support: float
    report: Report = "all"
    max_length: int | None = None
    min_length: int = 1
    top: int | None = None
    ignored: tuple[str, ...] = ()
    accepted: tuple[Pattern, ...] = ()
    rejected: tuple[Pattern, ...] = ()

    @classmethod
    def of(cls, params: ConstraintParams, support: float, report: Report = "all") -> "Terms":
        if params.min_length > (params.max_length or params.min_length):
            raise BoxError(f"min_length is above max_length, which is {params.max_length}", "min_length")
        accepted, rejected = _patterns(params.accept, "accept"), _patterns(params.reject, "reject")
        ignored = tuple(sorted(set(params.ignore_items)))
        for wanted in map(set, accepted):
            if barred := next(filter(wanted.issuperset, (*zip(ignored), *rejected)), None):
                why = "rejected" if barred in rejected else "ignored"
                raise BoxError(
                    f'"{_AND.join(sorted(wanted))}" is accepted, but "{_AND.join(barred)}" is {why}', "accept"
                )
        return cls(support, report, params.max_length, params.min_length, params.top, ignored, accepted, rejected)

    def least_count(self, baskets: int) -> int:
        """In exact arithmetic on the support as it was written, so that 0.07 of 100 is 7."""
        return max(1, math.ceil(Fraction(repr(self.support)) * baskets))

    @property
    def depth(self) -> int | None:
        """The longest sets to count. Whether one is closed or maximal depends on the sets one item longer."""
        return self.max_length and self.max_length + (self.report != "all")

    @property
    def pruned(self) -> tuple[Pattern, ...]:
        """Sets that need no counting, and nor do any that have them."""
        return self.rejected if self.report == "all" else ()

    @property
    def left_out(self) -> list[str]:
        """Items that need no counting."""
        return [*self.ignored, *(pattern[0] for pattern in self.pruned if len(pattern) == 1)]

    @property
    def items(self) -> set[str]:
        return {*self.ignored, *(item for pattern in (*self.accepted, *self.rejected) for item in pattern)}


@dataclass(unsafe_hash=True)
class Query:
    """What a miner's output is about. A change of `terms` leaves it equal, so the boxes that read it need not restart.

    The terms hold for reports that end after row `since`, which a running miner sets as it takes them over.
    """

    baskets: str
    slide: Extent
    terms: Terms = field(compare=False)
    since: int = field(default=0, compare=False)


def _patterns(texts: list[str], name: str) -> tuple[Pattern, ...]:
    if len(texts) > _MOST_PATTERNS:
        raise BoxError(f"{name} may have at most {_MOST_PATTERNS:,} sets", name)
    patterns = [tuple(sorted({item.strip() for item in f" {text} ".split(_AND)})) for text in texts]
    for text, pattern in zip(texts, patterns, strict=True):
        if "" in pattern:
            raise BoxError(f'"{text}" lacks an item; write a set as "tea + jam"', name)
    return tuple(dict.fromkeys(patterns))
