"""Taking rows from a source, or from a box on another engine, and noting when they end."""

from collections.abc import Callable

from workbench.core.box.box import Batches
from workbench.core.box.source import Source
from workbench.core.engine.circuit import Circuit
from workbench.core.engine.guard import Guard
from workbench.core.engine.intake import Inlet, Intake, Read
from workbench.core.engine.node import BoxFailed, Node
from workbench.core.engine.peers import Peers
from workbench.core.engine.queues import Queues
from workbench.core.engine.shedding import Shedder
from workbench.core.engine.stepping import Stepper


class Reader:
    """`Intake` says which source may deliver, and this has it do so. `head` is the node that FIFO would step next."""

    def __init__(
        self,
        circuit: Circuit,
        intake: Intake,
        stepper: Stepper,
        queues: Queues,
        shedder: Shedder,
        guard: Guard,
        peers: Peers,
        now: Callable[[], float],
        rows: int,
    ) -> None:
        self._circuit, self._intake, self._stepper, self._queues = circuit, intake, stepper, queues
        self._shedder, self._guard, self._peers, self._now = shedder, guard, peers, now
        self.rows, self.arrivals = rows, 0
        self.listeners: list[Callable[[Node, float, float, Batches], None]] = []
        """Told when each read from a source was due, how long it took, and what it gave."""
        self.at_end: Callable[[Node], None] | None = None
        """Told of a source that has no more rows, or asks for a checkpoint. It must see that `end_source` is called."""

    def poll(self, inlet: Inlet, now: float) -> None:
        had_columns = bool(inlet.source.streams)
        try:
            inlet.poll(now)
        except Exception as error:
            raise BoxFailed(inlet.node, error) from error
        if inlet.source.streams and not had_columns:
            self._circuit.settle(now)

    def take(self, inlet: Inlet, head: Node | None) -> None:
        if inlet.node.is_proxy:
            self._receive(inlet)
        else:
            self.read(inlet, head)

    def read(self, inlet: Inlet, head: Node | None) -> None:
        node, pace, source, began = inlet.node, inlet.pace, inlet.source, self._now()
        if held := inlet.gathers_for:
            pace.gather(min(began, inlet.ends_at))
        try:
            with self._guard.inside(node):
                output = None if inlet.due(began) > inlet.ends_at else source.read(pace.rows)
        except Exception as error:
            raise BoxFailed(node, error) from error
        seconds, due = self._stepper.charge(node, began), min(inlet.due(began), began)
        self.arrivals += 1
        node.note_arrival(self.arrivals, due, inlet.is_paced)
        if output is not None:
            rows = sum(map(len, output.values()))
            if not node.is_retiring:
                self.rows += rows
            node.meter.count_in(rows)
            node.outputs.move_past(output)
            queued = self._stepper.emit(node, output, due, source.take_heartbeat())
            self._intake.measured(inlet, rows, sum(queued.values()))
            inlet.last_read = Read(began, seconds, rows, queued, pace.span(rows) or held + pace.tick, held > 0)
            for listener in self.listeners:
                listener(node, due, seconds, output)
            lag = max(self._peers.lag, began - (due if head is None else head.next_message.due))
            pace.delivered(rows, lag - inlet.hold)
            if source.pacing.load is not None and not self._shedder.is_active:
                seconds += sum(nbytes * node.cost_onward(port) for port, nbytes in queued.items())
                pace.measured(rows, seconds, self._stepper.last_active)
            self.poll(inlet, self._stepper.last_active)
            inlet.rest(began)
        if source.asks_for_checkpoint:
            (self.at_end or self.end_source)(node)
        elif node.name not in self._circuit.plan.given_up and (output is None or source.is_spent):
            try:
                source.check_whole()
                node.check_yield(node.meter.rows_in)
            except Exception as error:
                raise BoxFailed(node, error) from error
            self._intake.remove(node)
            (self.end_source if self.at_end is None or node.is_retiring else self.at_end)(node)
        self._stepper.keep_budget()
        self._stepper.reached_budget |= inlet.is_paced and source.can_wait and self._queues.is_crowded

    def _receive(self, inlet: Inlet) -> None:
        delivery = self._peers.receive(proxy := inlet.node)
        self.arrivals += 1
        proxy.note_arrival(self.arrivals, delivery.arrived, inlet.is_paced)
        if delivery.has_retired:
            self._circuit.retire_at_once(proxy)
            return
        proxy.outputs.move_to(delivery.frontiers)
        proxy.send(delivery.batches, delivery.due)
        for listener in self.listeners:
            listener(proxy, delivery.sent, 0.0, delivery.batches)
        if delivery.is_last:
            self.update_proxy(proxy, None, has_ended=True)
            if proxy.is_retiring:
                self._circuit.retire(proxy)
        else:
            self.poll(inlet, self._now())
        self._stepper.keep_budget()

    def forget_source(self, node: Node) -> None:
        self._intake.remove(node)
        if not node.box.streams:
            self._circuit.plan.silent.add(node.name)

    def end_source(self, node: Node) -> None:
        """Or let it go on, if it only asked for a checkpoint."""
        if isinstance(node.box, Source) and node.box.asks_for_checkpoint:
            node.box.asks_for_checkpoint = False
            return
        self.arrivals += 1
        node.note_arrival(self.arrivals, node.arrived, node.is_paced)
        node.outputs.end()
        self.forget_source(node)
        self._stepper.emit(node, {}, node.arrived)
        if not node.box.streams:
            self._circuit.settle(self._now())
        if node.is_retiring:
            self._circuit.retire(node)

    def update_proxy(self, proxy: Node, frontiers: dict[str, int] | None, *, has_ended: bool) -> None:
        """Say how far a remote box has got. A proxy that nothing here reads gets no deliveries to tell it."""
        if has_ended:
            proxy.outputs.end()
            self._intake.remove(proxy)
        elif frontiers is not None:
            proxy.outputs.move_to(frontiers)
