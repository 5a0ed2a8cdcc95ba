"""For each slot, an array with as many lines as that slot needs."""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Codes, Floats2, Ints, Ints2, inlined
from workbench.core.base.state import UNSAVED, Field, insist, record, stateful
from workbench.core.rows.slots import rearranged

START, ROOM, USED = range(3)
_TOP, _WANTED = range(2)
_FEWEST = 4


class Lines(NamedTuple):
    """What kernels take. `ints` and `floats` are the same memory, and each line also has a tag."""

    ints: Ints2
    floats: Floats2
    tags: Codes
    spans: Ints2
    """Each slot's START, ROOM and USED."""
    stock: Ints


@inlined
def _move(lines: Lines, source: int, target: int, count: int) -> None:
    for line in range(count):
        lines.tags[target + line] = lines.tags[source + line]
        for column in range(lines.ints.shape[1]):
            lines.ints[target + line, column] = lines.ints[source + line, column]


@inlined
def enlarge(lines: Lines, slot: int, room: int) -> bool:
    """The new lines are zeros. If it fails, the kernel must return, and go on after a `restock`."""
    top = lines.stock[_TOP]
    if top + room > len(lines.tags):
        lines.stock[_WANTED] = room
        return False
    _move(lines, lines.spans[slot, START], top, lines.spans[slot, USED])
    lines.spans[slot, START], lines.spans[slot, ROOM], lines.stock[_TOP] = top, room, top + room
    return True


@inlined
def make_room(lines: Lines, slot: int, spent: int) -> int:
    """For one more line. It may drop the first, which are `spent`. Returns how many, or -1 if `enlarge` fails."""
    start, room, used = lines.spans[slot, START], lines.spans[slot, ROOM], lines.spans[slot, USED]
    if used < room:
        return 0
    if 8 * spent <= room:
        return 0 if enlarge(lines, slot, max(_FEWEST, room + room // 2)) else -1
    _move(lines, start + spent, start, used - spent)
    lines.spans[slot, USED] -= spent
    return spent


@record("ragged lines")
class _Stored(NamedTuple):
    values: Annotated[Ints2, Field("values", shape=("lines", None), least=None)]
    tags: Annotated[Codes, Field("tags", shape=("lines",), least=-1)]
    room: Annotated[Ints, Field("room", shape=("room",), most="lines")]
    used: Annotated[Ints, Field("used", shape=("room",))]


@stateful("ragged")
class Ragged:
    """A slot's room depends on its own rows alone, so `reckoned` may decide what is evicted.

    Its owner gives the size "room", and checks the width after a restore.
    """

    lines: Annotated[Lines, UNSAVED]

    def __init__(self, width: int) -> None:
        self._hold(np.zeros((0, width), np.int64), np.zeros(0, np.int32), np.zeros((1, 3), np.int64), 0)

    @property
    def _stored(self) -> Annotated[_Stored, Field("lines")]:
        places, spans = self._places(), self.lines.spans
        return _Stored(self.lines.ints[places], self.lines.tags[places], spans[:, ROOM].copy(), spans[:, USED].copy())

    @_stored.setter
    def _stored(self, stored: _Stored) -> None:
        ints, tags, room, used = stored
        insist((used <= room).all() and len(tags) == room.sum(), "lines")
        self._hold(ints, tags, np.column_stack((np.cumsum(room) - room, room, used)), len(tags))

    @property
    def nbytes(self) -> int:
        return self.lines.ints.nbytes + self.lines.tags.nbytes + self.lines.spans.nbytes

    @property
    def reckoned(self) -> int:
        """The bytes that the slots have, and half as many again for the stock."""
        return int(self.lines.spans[:, ROOM].sum()) * (12 * self.lines.ints.shape[1] + 6)

    @property
    def used(self) -> Ints:
        return self.lines.spans[:, USED]

    def in_use(self) -> tuple[Ints, Ints]:
        """The place of each line that is used, and its slot."""
        return self._places(USED), np.repeat(np.arange(len(self.used)), self.used)

    def restock(self) -> None:
        if wanted := int(self.lines.stock[_WANTED]):
            self._compact(wanted + int(self.lines.spans[:, ROOM].sum()) // 2 + 64, self.lines.ints.shape[1])

    def keep(self, kept: Ints, room: int) -> None:
        self.lines = self.lines._replace(spans=rearranged(self.lines.spans, kept, room))

    def widen(self, width: int) -> None:
        self._compact(0, width)

    def _places(self, size: int = ROOM) -> Ints:
        starts, sizes = self.lines.spans[:, START], self.lines.spans[:, size]
        return np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)

    def _compact(self, spare: int, width: int) -> None:
        (old, _, old_tags, spans, _), places = self.lines, self._places()
        ints, tags = np.zeros((len(places) + spare, width), np.int64), np.zeros(len(places) + spare, np.int32)
        ints[: len(places), : old.shape[1]], tags[: len(places)] = old.take(places, axis=0), old_tags[places]
        spans[:, START] = np.cumsum(spans[:, ROOM]) - spans[:, ROOM]
        self._hold(ints, tags, spans, len(places))

    def _hold(self, ints: Ints2, tags: Codes, spans: Ints2, top: int) -> None:
        self.lines = Lines(ints, ints.view(np.float64), tags, spans, np.array([top, 0]))
