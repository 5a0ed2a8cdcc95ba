"""Choosing a support that gives a readable number of rules, some of them well above chance."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, takewhile
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.core.base.kernels import Floats
from workbench.core.base.state import Field, after_restore, insist, record, stateful
from workbench.models.patterns import levels, recount
from workbench.models.patterns.answers import FoundSets, MiningMethod, Work
from workbench.models.patterns.baskets import CodedBaskets, CodedSets, TooManyItemsets
from workbench.models.patterns.query import USUAL_CONFIDENCE, USUAL_SUPPORT, MiningTerms

NOT_CHOSEN: dict[str, Any] = {"support chooser/1": {"choice": None}}
"""The state of a chooser that has made no choice, for the upgrade of an owner that once had none."""

MOST_SETS = 5000
MOST_SPLITS = 50_000
_MOST_RULES, _ENOUGH_RULES, _FEW_RULES = 500, 30, 10
_CLEAR_LIFT = 1.05
_STANDARD_ERRORS = 4
_LEAST_COUNT = 5
"""A support is not lowered until it means fewer baskets than this."""
_SHORTER = (3, 2, 1)
_WINDOWS_A_CHOICE = 10

_SUPPORTS = sorted(
    {float(f"{it}e-{power}") for power in range(2, 6) for it in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)}
    | {0.12, *(it / 20 for it in range(2, 21))},
    reverse=True,
)


def least_lift(both: NDArray[Any], antecedent: NDArray[Any], consequent: NDArray[Any], baskets: int) -> Floats:
    """A rule's lift, if its count were lower by four standard errors. A count's root has a standard error of a half."""
    return np.maximum(np.sqrt(both) - _STANDARD_ERRORS / 2, 0) ** 2 * baskets / antecedent / consequent


def support_within(samples: Sequence[CodedBaskets], terms: MiningTerms, most: int) -> float:
    """The terms' support, or the lowest round one above it, at which no sample has over so many sets."""

    def fits(support: float) -> bool:
        return all(_sets(sample, replace(terms, support=support), most) is not None for sample in samples)

    if fits(terms.support):
        return terms.support
    return min(takewhile(fits, (it for it in _SUPPORTS if it > terms.support)), default=1.0)


class _Trial(NamedTuple):
    """Terms that give no more rules than can be read, and how many of those are clearly above chance."""

    terms: MiningTerms
    clear: int


def choose(sample: CodedBaskets, terms: MiningTerms) -> MiningTerms:
    """The terms with the support that is nearest to the usual one, and gives enough rules but not too many.

    Some items may go together so closely that any support gives either a flood or next to nothing. Then it limits the
    length of sets too, unless the terms do.
    """
    best = None
    for length in (terms.max_length,) if terms.max_length else (None, *_SHORTER):
        trials = list(_trials(sample, replace(terms, max_length=length)))
        best = max(filter(None, [best, *trials]), key=lambda it: min(it.clear, _ENOUGH_RULES), default=None)
        if best and (best.clear >= _FEW_RULES or None not in trials):
            break
    return best.terms if best else replace(terms, support=1.0)


def _trials(sample: CodedBaskets, terms: MiningTerms) -> Iterator[_Trial | None]:
    """The best first, among equals. None stands for a support that gave too many."""
    if (trial := _trial(sample, terms, USUAL_SUPPORT)) is None:
        higher = (_trial(sample, terms, support) for support in _SUPPORTS if support > USUAL_SUPPORT)
        yield from (*list(takewhile(bool, higher))[-1:], None)
        return
    yield trial
    for support in (it for it in _SUPPORTS if it < USUAL_SUPPORT and it * sample.size >= _LEAST_COUNT):
        if trial is None or trial.clear >= _ENOUGH_RULES:
            return
        yield (trial := _trial(sample, terms, support))


def _trial(sample: CodedBaskets, terms: MiningTerms, support: float) -> _Trial | None:
    sets = _sets(sample, terms := replace(terms, support=support), MOST_SETS)
    if sets is None or _splits(np.diff(sets.offsets)) > MOST_SPLITS:
        return None
    known, rules, clear = [], 0, 0
    for places, paths in sets.by_length():
        order = levels.in_order(paths)
        known.append((paths := paths[order], both := sets.counts[places[order]]))
        sides = [side for size in range(1, len(known)) for side in combinations(range(len(known)), size)]
        counts = [known[len(it) - 1][1][levels.find(known[len(it) - 1][0], paths.take(it, axis=1))] for it in sides]
        for before, after in zip(counts, reversed(counts), strict=True):  # each side is opposite its complement
            is_rule = both >= USUAL_CONFIDENCE * before
            rules += int(is_rule.sum())
            clear += int((least_lift(both, before, after, sample.size)[is_rule] >= _CLEAR_LIFT).sum())
        if rules > _MOST_RULES:
            return None
    return _Trial(terms, clear)


def _sets(sample: CodedBaskets, terms: MiningTerms, most: int) -> CodedSets | None:
    kinds = int(sample.items.max(initial=0)) + 1
    with suppress(TooManyItemsets):
        return recount.search(sample, kinds, terms.least_count(sample.size), terms.max_length, "all", most)
    return None


def _splits(lengths: NDArray[Any]) -> float:
    """About how many rules sets of these lengths could give."""
    return float(np.exp2(np.minimum(lengths, 40).astype(np.float64)).sum())


@record("support choice")
class _Choice(NamedTuple):
    """What was chosen under the `asked` terms, for so many `baskets` before number `stop`, and what came of it."""

    asked: Annotated[MiningTerms, Field("asked")]
    terms: Annotated[MiningTerms, Field("terms")]
    baskets: Annotated[int, Field("baskets")]
    stop: Annotated[int, Field("stop")]
    splits: Annotated[float, Field("splits", least=0)]


@stateful("support chooser")
class SupportChooser:
    """Keeps a choice from one report to the next, so that reports can be compared and a lattice carried on.

    It looks again when the window has doubled, when a report has grown by half or halved, and every ten windows.
    """

    _choice: Annotated[_Choice | None, Field("choice")]

    def __init__(self) -> None:
        self._choice = None

    @after_restore
    def _check(self) -> None:
        if self._choice is not None:
            asked, terms = self._choice[:2]
            insist(terms == replace(asked, support=terms.support, max_length=terms.max_length), "choice")

    @property
    def terms(self) -> MiningTerms | None:
        return self._choice and self._choice.terms

    def mine(self, method: MiningMethod, first: int, stop: int, asked: MiningTerms) -> Work[FoundSets]:
        def attempt(terms: MiningTerms) -> Work[tuple[FoundSets | None, float]]:
            with suppress(TooManyItemsets):
                found = yield from method.mine(first, stop, terms)
                lengths = pc.list_value_length(found.items.slice(len(terms.accepted))).to_numpy()
                return found, _splits(lengths) if terms.report == "all" else len(lengths)
            return None, np.inf

        old, found, splits = self._choice, None, np.inf
        if old and old.asked == asked and stop - first < 2 * old.baskets:
            found, splits = yield from attempt(old.terms)
            is_alike = old.splits / 2 - 100 <= splits <= 1.5 * old.splits + 100
            if found and is_alike and stop < old.stop + _WINDOWS_A_CHOICE * old.baskets:
                return found
        sample = method.sample(first, stop, asked)
        kept = old and found and _trial(sample, old.terms, old.terms.support)
        terms = kept.terms if kept and kept.clear >= _ENOUGH_RULES else choose(sample, asked)
        if not (old and found and terms == old.terms):
            yield
            found, splits = yield from attempt(terms)
        while splits > 4 * MOST_SPLITS and terms.support < 1:  # the sample just missed a flood
            terms = replace(terms, support=min(it for it in _SUPPORTS if it > terms.support))
            found, splits = yield from attempt(terms)
        if found is None:
            raise TooManyItemsets("lower max_length", "max_length")
        self._choice = _Choice(asked, terms, stop - first, stop, splits)
        return found
