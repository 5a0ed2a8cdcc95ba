"""Which itemsets are wanted: the parameters that all miners share, and what they come to."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Annotated, Any, Literal

from workbench.core.base.errors import BoxError
from workbench.core.base.state import Field, after_restore, insist, record
from workbench.core.box.params import Params, param
from workbench.core.rows.windows import AT_END, Extent
from workbench.models.patterns.baskets import MAX_ITEMSETS
from workbench.models.patterns.preview import Preview

ReportKind = Literal["all", "closed", "maximal"]
Pattern = tuple[str, ...]
"""Items in the order of their names."""

USUAL_SUPPORT, USUAL_CONFIDENCE = 0.01, 0.5

_AND = " + "
_MOST_PATTERNS = 1000
_LONGEST = 10**6


def support_param(help: str) -> Any:
    return param(None, help, above=0, most=1, null="chosen for the baskets", live=True)


def report_param() -> Any:
    help = "Closed sets have no superset with the same count. Maximal sets have no frequent superset."
    return param("all", help, live=True)


class ConstraintParams(Params):
    max_length: int | None = param(None, "The most items in a set.", least=1, most=_LONGEST, null="no limit", live=True)
    min_length: int = param(1, "The fewest items in a set.", least=1, most=_LONGEST, rare=True, live=True)
    top: int | None = param(
        None, "Report only this many sets, the commonest.", least=1, most=MAX_ITEMSETS, null="all", live=True
    )
    ignore_items: list[str] = param([], "Items to leave out of every basket.", live=True)
    accept: list[str] = param([], 'Sets to report however rare they are, each as "tea + jam".', rare=True, live=True)
    reject: list[str] = param([], "Sets never to report, alone or within a larger one.", rare=True, live=True)


@record("mining terms")
@dataclass(frozen=True)
class MiningTerms:
    """All that can change while a miner runs. Closed and maximal are judged without the `ignored`, before the rest."""

    support: Annotated[float, Field("support", most=1)]
    report: Annotated[ReportKind, Field("report")] = "all"
    max_length: Annotated[int | None, Field("max_length", least=1, most=_LONGEST)] = None
    min_length: Annotated[int, Field("min_length", least=1)] = 1
    top: Annotated[int | None, Field("top", least=1)] = None
    ignored: Annotated[tuple[str, ...], Field("ignored")] = ()
    accepted: Annotated[tuple[Pattern, ...], Field("accepted")] = ()
    rejected: Annotated[tuple[Pattern, ...], Field("rejected")] = ()

    @after_restore
    def _check(self) -> None:
        insist(self.support > 0, "support")
        insist(all(self.accepted), "accepted")
        insist(all(self.rejected), "rejected")

    @classmethod
    def of(cls, params: ConstraintParams, support: float | None, report: ReportKind = "all") -> "MiningTerms":
        """Without a support, they have the usual one."""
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
        support = support or USUAL_SUPPORT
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
class ItemsetQuery:
    """What a miner's output is about. A change of `terms` leaves it equal, so the boxes that read it need not restart.

    The terms hold for reports that end after row `since`, which a running miner sets as it takes them over. If the
    support `is_chosen`, each report may have another. A miner of a whole input gives earlier reports in the stream
    `so_far`, if that is wired or a scorer has said that it `is_scored`.
    """

    baskets: str
    slide: Extent
    terms: MiningTerms = field(compare=False)
    is_chosen: bool = field(compare=False)
    preview: Preview = field(compare=False)
    so_far: str = field(compare=False)
    since: int = field(default=0, compare=False)
    is_scored: bool = field(default=False, compare=False)

    @property
    def is_whole(self) -> bool:
        return self.slide == AT_END


def _patterns(texts: list[str], name: str) -> tuple[Pattern, ...]:
    if len(texts) > _MOST_PATTERNS:
        raise BoxError(f"{name} may have at most {_MOST_PATTERNS:,} sets", name)
    patterns = [tuple(sorted({item.strip() for item in f" {text} ".split(_AND)})) for text in texts]
    for text, pattern in zip(texts, patterns, strict=True):
        if "" in pattern:
            raise BoxError(f'"{text}" lacks an item; write a set as "tea + jam"', name)
    return tuple(dict.fromkeys(patterns))
