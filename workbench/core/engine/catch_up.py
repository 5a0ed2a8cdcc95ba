"""How a box that starts from the past joins the live stream, with no gap and no repeat.

The box's port begins shut. A callback is queued at the keeper, and when its turn comes, all that the keeper has emitted
is the past. That is played to the box through copies of the boxes between. Another callback meanwhile follows the
keeper's last rows through the boxes themselves, and then opens the port. Live rows wait there until the past is over.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.core.base.errors import Problem
from workbench.core.base.figures import count
from workbench.core.box.box import Box
from workbench.core.engine.edges import FROM_DISK, Edge
from workbench.core.engine.messages import EdgeMessage
from workbench.core.engine.node import Node
from workbench.core.history.keeper import Keeper, Recall
from workbench.core.history.past import Past


class CatchUp:
    """`way` has each node and output from the keeper to the `target`.

    The `players` are the hidden nodes that play the past. `add_player` makes one for a box with these input ports.
    """

    def __init__(
        self,
        target: Node,
        port: str,
        way: list[tuple[Node, str]],
        past: Past,
        add_player: Callable[[Node, Box[Any], list[str]], Node],
        fail: Callable[[Node, Problem], None],
    ) -> None:
        self.target, self.players = target, list[Node]()
        self._port, self._way, self._past, self._add_player, self._fail = port, way, past, add_player, fail
        self._recall: Recall | None = None
        keeper, _ = way[0]
        self._is_joined = self._is_cancelled = self._leaves_some_out = False
        self.write_note()
        keeper.enqueue(keeper.merge.ports[0], self._calling(keeper, self._begin), keeper.stamp)

    @property
    def is_over(self) -> bool:
        return self._is_joined and all(player.is_finished for player in self.players)

    def cancel(self) -> None:
        self._is_cancelled = True

    def write_note(self) -> None:
        """Say in the target's notes how far it has got."""
        topic, port = (f"started {self._port}", f" on {self._port}") if self.target.is_merge else ("started", "")
        notes = self.target.box.notes
        if self._recall is None or not self.is_over:
            notes[topic] = "Catching up with the past. Live rows wait meanwhile."
            return
        notes[topic] = f"Started from {count(self._recall.rows, 'row')} of the past{port}."
        if self._leaves_some_out:
            notes[topic] += (
                f" {self._way[0][0].name} keeps more, but its input is being read again, and the past ends where that "
                "had got to."
            )

    def _calling(self, node: Node, work: Callable[[], None]) -> EdgeMessage:
        return EdgeMessage(None, 0, node.arrived, node.arrived, self._guarded(work))

    def _guarded(self, work: Callable[[], None]) -> Callable[[], None]:
        def callback() -> None:
            try:
                if not self._is_cancelled:
                    work()
            except Exception as error:
                self._fail(self.target, Problem.of(self.target.name, error))

        return callback

    def _begin(self) -> None:
        def play() -> None:
            recall.play(kept.recall(self._past, frontier), self._past.sample)
            self._leaves_some_out = kept.keeps_later_rows(frontier)

        keeper, _ = self._way[0]
        assert isinstance(keeper.box, Keeper)
        kept, frontier = keeper.box, keeper.merge.frontier
        recall = self._recall = Recall(kept)
        writer, output = self._add_player(self.target, self._recall, []), "rows"
        self.players.append(writer)
        for node, its_output in self._way[1:]:
            box = type(node.box)(node.box.params, node.box.site)
            self.players.append(copy := self._add_player(self.target, box, node.merge.ports))
            box.open()
            copy.imitate(node, self.players[:-1], may_finish=keeper.is_finished)
            writer.edges.add_reader(output, Edge(copy, copy.merge.ports[0]))
            writer, output = copy, its_output
        writer.edges.add_reader(output, edge := Edge(self.target, self._port, FROM_DISK, not keeper.is_finished))
        if edge.is_parting:
            self.target.inbox.wait_for(edge)
            self._follow(0)
        else:  # the past is all that there will be, so the port stays shut
            self._is_joined = True
        kept.when_placed(self._guarded(play))

    def _follow(self, at: int) -> None:
        node, output = self._way[at]
        if at + 1 == len(self._way):
            self.target.inbox.open_port(self._port)
            self._is_joined = True
            self.write_note()
            return
        edge = next(each for each in node.edges.readers[output] if each.node is self._way[at + 1][0])
        edge.node.receive(edge, self._calling(node, partial(self._follow, at + 1)), node.stamp)
