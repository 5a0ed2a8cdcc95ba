"""Choosing the checkpoint to go on from, and putting an engine back where that was taken."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from workbench.core.base.errors import FlowError, Problem, explain
from workbench.core.base.state import Misfit, insist
from workbench.core.base.state_tree import restore, restored
from workbench.core.box.box import Box, Ending
from workbench.core.box.roles import LogRoom, Recovers, Recovery, WritesFiles, as_role
from workbench.core.box.source import LastRowGrew, Source
from workbench.core.checkpoints.claims import Claims
from workbench.core.checkpoints.edited import Edit
from workbench.core.checkpoints.likeness import changes, columns_of, other_columns, outline, outline_of
from workbench.core.checkpoints.packing import Fetch, unpack
from workbench.core.checkpoints.store import CannotResume, Damaged, Head, Store
from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node
from workbench.core.engine.progress import Progress
from workbench.core.flow.compiler import Plan

_MOST_TOLD = 5


class Growth(Enum):
    NONE = auto()
    ROWS = auto()
    LAST_ROW = auto()
    """The last row that was read has become longer."""


@dataclass
class Start:
    """Where an engine's boxes start from. Without a `head`, that is the beginning. `states` empties as they do.

    A run that starts afresh has the claims of the `discarded` runs. One whose flow was edited has that `edit`.
    """

    token: str
    lasts: bool
    head: Head | None = None
    states: dict[str, bytes] = field(default_factory=dict)
    fetch: Fetch | None = None
    extents: Mapping[str, int] = field(default_factory=dict)
    claims: Claims = field(default_factory=Claims)
    discarded: Claims | None = None
    edit: Edit | None = None
    logs: LogRoom | None = None

    @property
    def seconds(self) -> float:
        return self.head.seconds if self.head else 0.0

    @property
    def rows(self) -> int:
        return self.head.rows if self.head else 0

    @property
    def caught_up(self) -> set[str]:
        """The boxes that have had the past, if they wanted it."""
        return set(self.head.boxes) if self.head and self.head.has_begun else set()

    def tell(self, node: Node) -> None:
        sources = (it.box for it in node.lineage if isinstance(it.box, Source))
        is_replayed, is_resuming = all(it.can_replay for it in sources), node.name in self.states
        if (edit := self.edit) and (node.name in edit.removed or any(_loses_rows(it, edit) for it in node.lineage)):
            is_replayed = False
        extent = self.extents.get(node.name) if is_resuming else None
        claim = self.claims.renew(node) if self.lasts else None
        log = self.logs.of(node.name) if self.logs and isinstance(node.box, Source) else None
        recovery = Recovery(self.token, is_replayed, self.lasts, is_resuming, extent, claim, log)
        as_role(node.box, Recovers).recovery = recovery

    def restore_sources(self, engine: Engine) -> list[Node]:
        """Restore an open engine's sources, changing no file. Returns the nodes to `go_on`, or raises CannotResume."""
        if self.head is None:
            return []
        if engine.failures:
            raise FlowError(*engine.failures.values())
        nodes = [it for it in engine.nodes.values() if it.name in self.states and isinstance(it.box, Source)]
        replaced = self.edit.replaced if self.edit else ()
        for node in nodes:
            if node.name in replaced and node.box.streams:  # only its columns are wanted
                del self.states[node.name]
                continue
            with _refusing(node.name):
                self.put_back(node)
            if node.is_finished:
                engine.reader.forget_source(node)
        return [node for node in nodes if node.name not in replaced]

    def restore_others(self, engine: Engine) -> list[Node]:
        """Restore the other boxes, some of which can be built only now that a source has its columns back."""
        if self.head is not None:
            engine.settle()
        nodes = [it for it in engine.nodes.values() if it.name in self.states]
        for node in nodes:
            with _refusing(node.name):
                self.put_back(node)
        return nodes

    def take_back(self, engine: Engine) -> None:
        """If the run starts afresh, take out what the discarded runs added to its outputs. Raises FlowError."""
        if self.discarded is not None:
            if engine.failures:
                raise FlowError(*engine.failures.values())
            self.discarded.take_back(engine.nodes.values(), self.claims)

    def put_back(self, node: Node) -> None:
        assert self.head is not None
        entry = self.head.boxes[node.name]
        if change := other_columns(entry.columns, columns_of(node.box)):
            raise CannotResume(Problem(node.name, change))
        node.resume(_restore(node.box, self.states.pop(node.name), self.fetch, entry.bulk))


def _loses_rows(node: Node, edit: Edit) -> bool:
    """Whether an edit replaces a source by one that will not replay its log."""
    if node.name not in edit.replaced:
        return False
    successor = edit.flow.boxes.get(node.name)
    return not (isinstance(node.box, Source) and node.box.is_logged and successor and successor.run == node.box.name)


def go_on(nodes: list[Node]) -> None:
    for node in sorted(nodes, key=lambda node: bool(as_role(node.box, WritesFiles).writes)):
        with _refusing(node.name):
            as_role(node.box, Recovers).go_on()


def growth_since(source: Source[Any], state: bytes) -> Growth:
    """What has been added to a source since it was in this state. A copy is asked."""
    copy = type(source)(source.params, source.site)
    as_role(copy, Recovers).recovery = Recovery("", is_replayed=True, lasts=True, is_resuming=True)
    with _refusing(source.site.name):
        try:
            copy.open()
            _restore(copy, state)
            as_role(copy, Recovers).go_on()
            return Growth.NONE if copy.read(1) is None else Growth.ROWS
        except LastRowGrew:
            return Growth.LAST_ROW
        finally:
            copy.close(Ending.STOPPED)


def choose(
    store: Store, plan: Plan, growth_of: Callable[[str, bytes], Growth], edit: Edit | None
) -> tuple[int | None, list[str]]:
    """The newest checkpoint, or else one from before the end of a source that has grown. Also what to say of it."""
    if not store.heads:
        return None, []
    newest = store.heads[number := max(store.heads)]
    then, now = outline_of(newest, plan.catalog), outline(plan)
    if edit is not None:  # its plan lacks the boxes that could not be brought back
        then = now | {"boxes": {name: it for name, it in then["boxes"].items() if name in now["boxes"]}}
    if found := list(changes(then, now)):
        raise CannotResume(*found[:_MOST_TOLD])
    notes = [f"{name} is damaged, so the one before it is used." for name in store.damaged if name > f"{number:09}"]
    going_on = [name for name in newest.sources if edit is None or name not in edit.replaced]
    sources = {name: box for name in going_on if isinstance(box := plan.boxes.get(name), Source)}
    for name, source in sources.items():
        if change := other_columns(newest.boxes[name].columns, columns_of(source)):
            raise CannotResume(Problem(name, change))
    asked = [name for name in sources if newest.boxes[name].has_ended or store.before_last_row(name)]
    states = store.states(number) if asked else {}
    for name in asked:
        source, has_ended = sources[name], newest.boxes[name].has_ended
        growth = Growth.ROWS if source.live or source.is_fed else growth_of(name, states[name])
        is_timed = source.live or source.pacing.seconds is not None
        has_more = growth is Growth.ROWS and has_ended and (newest.is_final or not is_timed)
        if not (has_more or growth is Growth.LAST_ROW):
            continue
        earlier = [
            at
            for at, head in store.heads.items()
            if outline_of(head, plan.catalog) == outline_of(newest, plan.catalog)
            and (not head.boxes[name].has_ended if has_more else at in store.before_last_row(name))
            and all(box.can_replay or head.boxes[it].rows == newest.boxes[it].rows for it, box in sources.items())
        ]
        if earlier:
            number = min(number, earlier[-1])
        elif has_more:
            notes.append(f"{name} had ended, so its new rows are not read.")
    return number, notes


def _restore(box: Box[Any], state: bytes, fetch: Fetch | None = None, bulk: Collection[str] = ()) -> Progress:
    """Returns the node's part of the state."""
    tree = unpack(state, fetch, bulk)
    insist(isinstance(tree, dict) and tree.keys() == {"box", "node"}, "the whole")
    restore(box, tree["box"])
    return restored(Progress, tree["node"])


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except FlowError:
        raise
    except Misfit as error:
        raise Damaged.state_of(name, error) from error
    except Exception as error:
        raise CannotResume(Problem(name, explain(error), getattr(error, "field", None))) from error
