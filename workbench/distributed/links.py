"""What one worker sends another: numbered, so that nothing is lost, repeated or reordered when a call is retried."""

import pickle
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

NodeId = tuple[str, int]
"""The name of a box, and a number that rises each time an edit restarts it."""

WINDOW = 16_000_000
"""A box waits once it has sent another worker so many bytes that have not been taken in there."""

_LEAST_CHARGE = WINDOW // 256
_BYTES_A_CALL = 4_000_000


class Emission(NamedTuple):
    """What one step of a box gave. `age` and `lag` say how long ago its rows were due, and their arrival was."""

    node: NodeId
    batches: dict[str, list[Any]]
    frontiers: dict[str, int]
    age: float
    lag: float
    is_last: bool = False
    has_retired: bool = False

    @property
    def charge(self) -> int:
        return max(_LEAST_CHARGE, sum(len(part) for parts in self.batches.values() for part in parts))


class Credit(NamedTuple):
    """Tells a sender that an emission has been taken in, which makes room in its window."""

    node: NodeId
    charge: int


class Received(NamedTuple):
    """`since` is when the emission was sent, on this machine's clock."""

    sender: str
    since: float
    emission: Emission


class Links:
    """One worker's ends of its links. The engine's thread sends and takes, and the transport's does the rest."""

    def __init__(self, notify: Callable[[str], None], wake: Callable[[], None]) -> None:
        self.sent: Counter[str] = Counter()
        self.received: Counter[str] = Counter()
        self._inboxes: dict[NodeId, deque[Received]] = defaultdict(deque)
        self._outboxes: dict[str, deque[tuple[float, bytes]]] = defaultdict(deque)
        self._confirmed: Counter[str] = Counter()
        self._out: Counter[tuple[NodeId, str]] = Counter()
        self._notify, self._wake = notify, wake
        self._lock = threading.Lock()

    def send(self, peer: str, message: Emission | Credit) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            self._outboxes[peer].append((time.perf_counter(), data))
            self.sent[peer] += 1
            if isinstance(message, Emission):
                self._out[message.node, peer] += message.charge
        self._notify(peer)

    def is_full(self, node: NodeId, peer: str) -> bool:
        return self._out[node, peer] >= WINDOW

    def inbox(self, node: NodeId) -> deque[Received]:
        with self._lock:
            return self._inboxes[node]

    def take(self, node: NodeId) -> Received:
        received = self._inboxes[node].popleft()
        self.send(received.sender, Credit(node, received.emission.charge))
        return received

    def unconfirmed(self, peer: str) -> tuple[int, list[float], list[bytes]]:
        """The number of the first unconfirmed message, how long each has waited, and the messages."""
        waits, messages, nbytes, now = [], [], 0, time.perf_counter()
        with self._lock:
            for since, data in self._outboxes[peer]:
                if nbytes >= _BYTES_A_CALL:
                    break
                waits.append(now - since)
                messages.append(data)
                nbytes += len(data)
            return self._confirmed[peer], waits, messages

    def longest_wait(self) -> float:
        with self._lock:
            now = time.perf_counter()
            return max((now - outbox[0][0] for outbox in self._outboxes.values() if outbox), default=0.0)

    def confirm(self, peer: str, received: int) -> None:
        with self._lock:
            while self._confirmed[peer] < received:
                self._outboxes[peer].popleft()
                self._confirmed[peer] += 1

    def receive(self, peer: str, first: int, waits: list[float], messages: list[bytes]) -> int:
        """Returns how many messages have come from that peer in all."""
        now = time.perf_counter()
        for number, (waited, data) in enumerate(zip(waits, messages, strict=True), first):
            if number == self.received[peer]:
                message = pickle.loads(data)
                with self._lock:
                    if isinstance(message, Credit):
                        self._out[message.node, peer] -= message.charge
                    else:
                        self._inboxes[message.node].append(Received(peer, now - waited, message))
                    self.received[peer] += 1
        self._wake()
        return self.received[peer]
