"""How a box that starts from the past joins the live stream, with no gap and no repeat.

Its port begins shut. An errand is queued at the keeper, and when its turn comes, all that the keeper has emitted is
the past. That is played to the box through copies of the boxes between. The errand meanwhile follows the keeper's
last rows through the boxes themselves, and then opens the port. Live rows wait there until the past is over.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.core.base.errors import Problem
from workbench.core.base.figures import count
from workbench.core.box.box import Box
from workbench.core.engine.node import FROM_DISK, Node, Parcel, Reader
from workbench.core.history.keeper import Keeper, Recall
from workbench.core.history.past import Past


class CatchUp:
    """`way` has each box and output from the keeper on. `enlist` gives a box a node out of sight, with these ports."""

    def __init__(
        self,
        target: Node,
        port: str,
        way: list[tuple[Node, str]],
        past: Past,
        enlist: Callable[[Node, Box[Any], list[str]], Node],
        fail: Callable[[Node, Problem], None],
    ) -> None:
        self.target, self.helpers, self.is_called_off = target, list[Node](), False
        self._port, self._way, self._past, self._enlist, self._fail = port, way, past, enlist, fail
        self._recall: Recall | None = None
        keeper, _ = way[0]
        self._is_joined = self._leaves_some_out = False
        self.tell()
        keeper.enqueue(keeper.merge.ports[0], self._errand(keeper, self._begin), keeper.stamp)

    @property
    def is_over(self) -> bool:
        return self._is_joined and all(helper.is_finished for helper in self.helpers)

    def tell(self) -> None:
        """Say in the box's notes how it stands."""
        notes, topic = self.target.box.notes, "started" + f" {self._port}" * (len(self.target.merge.ports) > 1)
        if self._recall is None or not self.is_over:
            notes[topic] = "Catching up with the past. Live rows wait meanwhile."
            return
        port = f" on {self._port}" * (len(self.target.merge.ports) > 1)
        notes[topic] = f"Started from {count(self._recall.rows, 'row')} of the past{port}."
        if self._leaves_some_out:
            notes[topic] += (
                f" {self._way[0][0].name} keeps more, but its input is being read again, and the past ends where that "
                "had got to."
            )

    def _errand(self, node: Node, work: Callable[[], None]) -> Parcel:
        def errand() -> None:
            try:
                if not self.is_called_off:
                    work()
            except Exception as error:
                self._fail(self.target, Problem.of(self.target.name, error))

        return Parcel(None, 0, node.arrived, node.arrived, errand)

    def _begin(self) -> None:
        keeper, _ = self._way[0]
        assert isinstance(keeper.box, Keeper)
        self._recall = Recall(keeper.box, keeper.box.recall(self._past, keeper.merge.frontier), self._past.sample)
        self._leaves_some_out = keeper.box.keeps_later_rows(keeper.merge.frontier)
        writer, output = self._enlist(self.target, self._recall, []), "rows"
        self.helpers.append(writer)
        for node, its_output in self._way[1:]:
            box = type(node.box)(node.box.params, node.box.site)
            self.helpers.append(copy := self._enlist(self.target, box, node.merge.ports))
            box.open()
            copy.marks, copy.ancestors, copy.rank = node.marks, self.helpers[:-1], node.rank
            copy.is_unfinished = not keeper.is_finished
            writer.readers[output].append(Reader(copy, copy.merge.ports[0]))
            writer, output = copy, its_output
        writer.readers[output].append(arrow := Reader(self.target, self._port, FROM_DISK, not keeper.is_finished))
        if arrow.is_parting:
            self.target.parting.append(arrow)
            self._follow(0)
        else:  # the past is all that there will be, so the port stays shut
            self._is_joined = True

    def _follow(self, at: int) -> None:
        node, output = self._way[at]
        if at + 1 == len(self._way):
            self.target.shut.remove(self._port)
            self._is_joined = True
            self.tell()
            return
        reader = next(each for each in node.readers[output] if each.node is self._way[at + 1][0])
        reader.send(self._errand(node, partial(self._follow, at + 1)), node.stamp)
