"""Deciding when to name a rare class, from a budget of false alarms.

A row's score is the log odds of that class. It raises an alarm if it is above a *cut*: a quantile of the scores
of recent rows of other classes. Each such row earns `share` of an alarm, and each false alarm spends one. The quantile
follows that credit, and there is no alarm without a whole one in hand, so the budget holds however the scores drift.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.core.base.errors import BoxError, suggest
from workbench.core.base.kernels import Floats, Floats2, Index, inlined, kernel
from workbench.core.base.state import Field, after_restore, insist, stateful

SUREST = 800.0
"""These log odds are beyond those of any probability that is not 0 or 1."""

_RESERVE, _MOST_CREDIT = 8.0, 33.0
"""With the reserve to spare, alarms are raised as fast as they are earned. With the most, twice as fast."""
_ALARMS_REMEMBERED, _FEWEST_SCORES, _MOST_SCORES = 100, 1000, 20_000

Label = str | int | float | bool


class Cuts(NamedTuple):
    """Before each of some rows, and after the last. Both are NaN until a row of another class has been scored."""

    running: Floats
    """For a row whose label is about to be told."""
    settled: Floats
    """For rows that the budget will not hear of. It is a standard error on the safe side of the share."""


@inlined
def _replace(ordered: Floats, at: int, before: int, score: float) -> None:
    """Take out the entry `at`, and put `score` just ahead of the entry `before`."""
    place = before - 1 if before > at else before
    for each in range(Index(at), Index(place)):
        ordered[each] = ordered[each + Index(1)]
    for each in range(at, place, -1):
        ordered[Index(each)] = ordered[Index(each - 1)]
    ordered[place] = score


@kernel
def _follow(scores: Floats, others: Floats, ordered: Floats, seen: int, share: float, credit: Floats) -> Floats2:
    """`scores` is NaN but for rows of other classes. `others` has `seen` earlier scores of such rows, and then these.

    `ordered` has those earlier ones in order, and then infinities up to the number that are remembered.
    """
    cuts = np.full((2, len(scores) + 1), np.nan)
    for row in range(len(scores) + 1):
        known = min(seen, len(ordered))
        if known:
            expected = share * known
            allowed = min(int(expected * np.sqrt(max(credit[0] - 1, 0.0) / _RESERVE)), known - 1)
            cuts[0, row] = ordered[known - 1 - allowed] if credit[0] >= 1 else SUREST
            cuts[1, row] = ordered[known - 1 - int(max(expected - np.sqrt(expected), 0.0))]
        if row < len(scores) and not np.isnan(scores[row]):
            is_alarm = scores[row] > (cuts[0, row] if known else 0.0)
            credit[0] = min(credit[0] + share - is_alarm, _MOST_CREDIT)
            oldest = int(np.searchsorted(ordered, others[seen - known])) if known == len(ordered) else known
            _replace(ordered, oldest, int(np.searchsorted(ordered, scores[row])), scores[row])
            seen += 1
    return cuts


@stateful("alarm budget")
class Budget:
    """Remembers enough scores for 100 false alarms. A row takes time in step with those, about a microsecond."""

    positive: Annotated[str, Field("positive")]
    _others: Annotated[Floats, Field("others", shape=(None,), least=-SUREST, most=SUREST)]
    _credit: Annotated[Floats, Field("credit", shape=(1,), least=-1, most=_MOST_CREDIT)]

    def __init__(self, positive: str = "") -> None:
        self.positive, self._others, self._credit = positive, np.empty(0), np.zeros(1)

    @after_restore
    def _check(self) -> None:
        insist(~np.isnan(self._others), "others")
        insist(~np.isnan(self._credit), "credit")

    @property
    def nbytes(self) -> int:
        return self._others.nbytes

    def add(self, scores: Floats, is_other: NDArray[np.bool_], share: float) -> Cuts:
        """A score is NaN if there was no answer. `is_other` marks the rows that are known not to be positive."""
        size = int(np.clip(_ALARMS_REMEMBERED / share, _FEWEST_SCORES, _MOST_SCORES))
        scores, earlier = np.where(is_other, scores, np.nan), self._others[-size:]
        others, ordered = np.append(earlier, scores[~np.isnan(scores)]), np.full(size, np.inf)
        ordered[: len(earlier)] = np.sort(earlier)
        self._others = others[-size:].copy()
        return Cuts(*_follow(scores, others, ordered, len(earlier), float(share), self._credit))

    def settled_cut(self, share: float) -> float:
        return float(self.add(np.empty(0), np.empty(0, np.bool_), share).settled[0])


def budget_for(positive: Label | None, kept: Budget | None) -> Budget | None:
    """The budget that is `kept`, unless an edit has named another class."""
    if positive is None:
        return None
    return kept if kept and kept.positive == as_label(positive) else Budget(as_label(positive))


def as_label(positive: Label) -> str:
    return positive if isinstance(positive, str) else str(positive).lower().removesuffix(".0")


def code_of(positive: Label, classes: Sequence[str]) -> int:
    """The code of the class that is meant, which may be in quotes in its file, or -1."""
    bare = as_label(positive).strip("'")
    return next((code for code, text in enumerate(classes) if text.strip("'") == bare), -1)


def absence_note(positive: Label, classes: Sequence[str]) -> str:
    return f'No row has had the positive class "{as_label(positive)}"{suggest(as_label(positive), sorted(classes))}'


def require_positive(positive: Label | None, false_alarms: float | None) -> None:
    if false_alarms and positive is None:
        raise BoxError("set positive, to the class that false_alarms is about", "positive")
