"""How far a node's output ports have got."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.core.box.box import Box
from workbench.core.box.roles import NumbersRows, as_role
from workbench.core.engine.merge import Merge
from workbench.core.engine.progress import Progress
from workbench.core.rows.batch import END, Batch


class Outputs:
    """No row will be emitted on a port below its frontier. `batches` counts what each port has emitted.

    A box that numbers its own rows starts again when an edit restarts it. Its positions are then raised by `shifts`,
    so that they go on from those that its predecessor had `reached`.
    """

    def __init__(self, box: Box[Any]) -> None:
        self.frontiers = {port.name: 0 for port in box.outputs}
        self.have_ended = False
        self.batches, self.shifts, self.reached = Counter[str](), Counter[str](), Counter[str]()
        self._box, self._numbering = box, as_role(box, NumbersRows)

    def numbered(self, port: str, batch: Batch) -> Batch:
        if self._numbering.renumbers and len(batch):
            if shift := self.shifts[port]:
                batch = replace(batch, position=batch.position + shift)
            self.reached[port] = batch.last_position
        return batch

    def count(self, port: str) -> None:
        self.batches[port] += 1

    def follow(self, merge: Merge) -> None:
        """After a job, move the frontiers as far as the inputs have got and the rows that the box holds allow."""
        if merge.ended:
            self.end()
            return
        for port in self.frontiers:
            held = self._box.held_from(port)
            taken_to = END if self._numbering.renumbers else self._numbering.number_for(merge.frontier)
            self.frontiers[port] = min(taken_to, END if held is None else held + self.shifts[port])

    def move_past(self, batches: Mapping[str, Batch]) -> None:
        """A source numbers the rows of all its ports as one sequence, so they share a frontier."""
        reached = max([*self.frontiers.values(), *(batch.last_position + 1 for batch in batches.values())])
        self.frontiers = dict.fromkeys(self.frontiers, reached)

    def move_to(self, frontiers: Mapping[str, int]) -> None:
        self.frontiers = dict(frontiers)

    def end(self) -> None:
        self.frontiers, self.have_ended = dict.fromkeys(self.frontiers, END), True

    def continue_from(self, predecessor: "Outputs") -> None:
        if self._numbering.renumbers and predecessor._numbering.renumbers:
            self.shifts, self.reached = predecessor.reached.copy(), predecessor.reached.copy()

    def resume(self, saved: Progress) -> None:
        """A port that the box has gained since the checkpoint has given nothing."""
        self.frontiers = dict.fromkeys(self.frontiers, END if saved.has_ended else 0) | saved.given_to
        self.have_ended = saved.has_ended
        self.batches, self.shifts, self.reached = map(Counter, (saved.batches_out, saved.shifts, saved.reached))
