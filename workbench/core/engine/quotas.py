"""K-ASSIGN, from the disk-aware paper: k tickets shared out among boxes, as near as can be to their weights.

The paper gives each ticket in turn to the box that brings the squared distance from the targets down most, which is
the box furthest below its target. So each target is rounded down, and the rest go to the largest remainders.
"""

from collections.abc import Mapping


class Quotas:
    """`tickets` has each box's quota."""

    def __init__(self) -> None:
        self.tickets: dict[int, int] = {}

    def update(self, k: int, weights: Mapping[int, float]) -> None:
        """The quotas stay as they are, unless moving one ticket would bring them nearer to their targets."""
        total = sum(weights.values())
        targets = {box: k * weight / total for box, weight in weights.items()}
        if self._are_nearest(k, targets):
            return
        self.tickets = {box: int(target) for box, target in targets.items()}
        neediest = sorted(targets, key=lambda box: self.tickets[box] - targets[box])
        for box in neediest[: k - sum(self.tickets.values())]:
            self.tickets[box] += 1

    def _are_nearest(self, k: int, targets: Mapping[int, float]) -> bool:
        if self.tickets.keys() != targets.keys() or (targets and sum(self.tickets.values()) != k):
            return False
        lacks = {box: target - self.tickets[box] for box, target in targets.items()}
        least = min((lack for box, lack in lacks.items() if self.tickets[box]), default=0.0)
        return max(lacks.values(), default=0.0) - least <= 1
