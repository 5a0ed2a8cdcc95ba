"""Which cluster is which from one report to the next, and what became of the rest.

The points behind the new clusters are given to the old ones too, and the weight that two clusters share says how they
are related, as in MONIC (Spiliopoulou and others, 2006).
"""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats, Ints, kernel
from workbench.core.base.state import Field, after_restore, insist, record, stateful
from workbench.models.cluster.methods import clustering
from workbench.models.cluster.methods.clustering import NOISE, Clustering

_KINDRED = 0.25
"""Two clusters are related if they share this much of the weight of either."""

_NEW = -1


@record("cluster event")
class Event(NamedTuple):
    """`other` is the cluster that it merged into or split from."""

    event: Annotated[Literal["birth", "death", "merge", "split"], Field("event")]
    cluster: Annotated[int, Field("cluster")]
    other: Annotated[int | None, Field("other")] = None


@stateful("cluster lineage")
class Lineage:
    """`numbers` has the number of each cluster of the `current` clustering.

    If it `reuses` numbers, a newcomer takes one that is free, so that k clusters need only k of them.
    """

    current: Annotated[Clustering | None, Field("current")]
    numbers: Annotated[Ints, Field("numbers", shape=(None,))]
    _unused: Annotated[int, Field("unused", below=2**62)]
    """The lowest number that has never been given."""

    def __init__(self, *, reuses: bool) -> None:
        self._reuses = reuses
        self.current, self.numbers, self._unused = None, np.empty(0, np.int64), 0

    @after_restore
    def _check(self) -> None:
        insist(len(self.numbers) == (len(self.current.centres) if self.current else 0), "numbers")

    def follow(self, new: Clustering) -> list[Event]:
        """Number the clusters that replace the current ones, and say what has happened."""
        old, self.current = self.current, new
        if old is None:
            self.numbers = self._fresh(len(new.centres))
            return [Event("birth", number) for number in self.numbers[new.weights > 0].tolist()]
        were = old.holders(new.evidence.means)
        if _is_unchanged(were, new.members, old.weights, len(new.centres)):
            return []
        before, numbers = self.numbers, np.full(len(new.centres), _NEW)
        heirs: dict[int, int] = {}
        parents: dict[int, int] = {}
        survivors: set[int] = set()
        for shared, was, now in _overlaps(were, new.members, new.evidence.weights):
            if has_heir := shared >= _KINDRED * old.weights[was] > 0:
                heirs.setdefault(was, now)
            if has_parent := shared >= _KINDRED * new.weights[now] and old.weights[was] > 0:
                parents.setdefault(now, was)
            if (has_heir or has_parent) and was not in survivors and numbers[now] == _NEW:
                numbers[now] = before[was]
                survivors.add(was)
        gone = [was for was in range(len(before)) if was not in survivors]
        come = np.flatnonzero(numbers == _NEW).tolist()
        self._number_newcomers(old, gone, new, come, numbers)
        self.numbers = numbers
        ends = [
            Event("merge", int(before[was]), int(numbers[heirs[was]]))
            if was in heirs
            else Event("death", int(before[was]))
            for was in gone
            if old.weights[was] > 0
        ]
        beginnings = [
            Event("split", int(numbers[now]), int(before[parents[now]]))
            if now in parents
            else Event("birth", int(numbers[now]))
            for now in come
            if new.weights[now] > 0
        ]
        return [*sorted(ends, key=lambda each: each.cluster), *sorted(beginnings, key=lambda each: each.cluster)]

    def replace(self, new: Clustering, numbers: Ints) -> list[Event]:
        """For a method that numbers its own clusters, which never merge or split."""
        before, self.numbers, self.current = self.numbers, numbers, new
        deaths = [Event("death", number) for number in np.setdiff1d(before, numbers).tolist()]
        return deaths + [Event("birth", number) for number in np.setdiff1d(numbers, before).tolist()]

    def _number_newcomers(
        self, old: Clustering, gone: list[int], new: Clustering, come: list[int], numbers: Ints
    ) -> None:
        """Numbers that have just come free go to the nearest newcomers first."""
        if self._reuses and gone and come:
            gaps = np.array([(new.centres[come] - old.centres[was]) ** 2 @ new.scales for was in gone])
            for _ in range(min(gaps.shape)):
                was, now = np.unravel_index(gaps.argmin(), gaps.shape)
                numbers[come[now]] = self.numbers[gone[was]]
                gaps[was, :] = gaps[:, now] = np.inf
        rest = np.flatnonzero(numbers == _NEW)
        free = np.setdiff1d(np.arange(len(numbers)), numbers) if self._reuses else self._fresh(len(rest))
        numbers[rest] = free[: len(rest)]

    def _fresh(self, count: int) -> Ints:
        self._unused += count
        return np.arange(self._unused - count, self._unused)


@kernel
def _is_unchanged(were: Ints, are: Ints, old_weights: Floats, clusters: int) -> bool:
    """The usual case, told quickly: each cluster has points, and those that it would have had before."""
    unseen, is_seen = clusters, np.zeros(clusters, np.bool_)
    for point in range(len(are)):
        if were[point] != are[point]:
            return False
        if are[point] != clustering.NOISE and not is_seen[are[point]] and old_weights[are[point]] > 0:
            unseen, is_seen[are[point]] = unseen - 1, True
    return unseen == 0 and len(old_weights) == clusters


def _overlaps(were: Ints, are: Ints, weights: Floats) -> Iterator[tuple[float, int, int]]:
    """The weight that each old cluster shares with each new one, the greatest first."""
    known = (were != NOISE) & (are != NOISE)
    pairs, places = np.unique(were[known] << 32 | are[known], return_inverse=True)
    shared = np.bincount(places, weights[known], len(pairs))
    order = np.argsort(-shared, kind="stable")
    return zip(shared[order].tolist(), (pairs[order] >> 32).tolist(), (pairs[order] & 0xFFFFFFFF).tolist(), strict=True)
