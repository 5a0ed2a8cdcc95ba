"""The boxes of a `PerKey`. Other cores, or a cluster's workers with little to do, take some of them."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from workbench.core.base.errors import BoxError
from workbench.core.base.state_tree import Tree, restore, snapshot
from workbench.core.box.box import RUN, Box, Ending
from workbench.core.box.params import describe, validate
from workbench.core.rows import pool

R = TypeVar("R")

Work = Callable[[Any, Any], Generator[None, None, R]]
"""Given a box and its argument, it yields wherever it may be paused."""

_GROUPS = 24


class Done(NamedTuple):
    """What came of work on one box, with the notes that this changed."""

    result: Any
    notes: dict[str, str]
    error: tuple[str, str | None] | None = None


class _Recipe:
    """How to make a box. What is sent to a worker leaves out the rest of the flow."""

    def __init__(self, pattern: Box[Any]) -> None:
        self.kind, self.params, self.site = type(pattern), pattern.params, pattern.site

    def __getstate__(self) -> object:
        site, named = self.site, describe(self.kind.params_model).items()
        kinds = {run: site.catalog[run] for run in (getattr(self.params, name) for name, it in named if it.box_type)}
        first_rows = {port: site.first_rows(port) for port in site.inputs}.get
        using = self.params.model_dump(exclude_unset=True)
        return self.kind, using, replace(site, catalog=kinds, occasion=RUN, first_rows=first_rows)

    def __setstate__(self, state: Any) -> None:
        self.kind, using, self.site = state
        self.params = validate(self.kind.params_model, using)

    def made(self) -> Any:
        return self.kind(self.params, self.site)

    def opened(self) -> Any:
        (box := self.made()).open()
        return box


class _Group:
    """Some boxes by their numbers. They travel as their declared state, and are opened when they are next needed."""

    def __init__(self, shared: SimpleNamespace) -> None:
        self.shared, self.boxes, self.states = shared, dict[int, Any](), dict[int, Tree]()

    def __getstate__(self) -> object:
        states = self.states | {number: snapshot(box) for number, box in self.boxes.items()}
        return {"shared": self.shared, "boxes": {}, "states": states}

    def box(self, number: int) -> Any:
        if number not in self.boxes:
            self.boxes[number] = self.shared.recipe.opened()
            if number in self.states:
                restore(self.boxes[number], self.states.pop(number))
        return self.boxes[number]

    def do(self, work: Work[R], number: int, argument: object, is_last: bool) -> Generator[None, None, Done]:
        before = dict((box := self.box(number)).notes)
        try:
            result = yield from work(box, argument)
        except BoxError as error:
            return Done(None, {}, (str(error), error.field))
        if is_last:
            self.boxes.pop(number).close(Ending.DONE)
        return Done(result, {topic: it for topic, it in box.notes.items() if before.get(topic) != it})


class KeyBoxes:
    """A box is made when its number is first used."""

    def __init__(self, pattern: Box[Any], *, can_move: bool) -> None:
        self._shared, self._version, self._can_move = SimpleNamespace(recipe=_Recipe(pattern)), 0, can_move
        self._groups = pool.ShardedList((_Group(self._shared) for _ in range(_GROUPS)), self._shared)

    def each(
        self, work: Work[R], arguments: Mapping[int, Any], *, is_last: bool = False, is_heavy: bool = False
    ) -> Generator[None, None, dict[int, Done]]:
        """For the box of each number, in their order. If the work `is_last`, the boxes are then closed.

        Work that `is_heavy` is mostly in kernels, so threads can share it.
        """
        found: dict[int, Done] = {}
        if self._can_move and (is_heavy or pool.current().is_remote) and arguments:
            for own in self._groups.each(_do_own, work, arguments, is_last, version=self._version):
                found |= own
            return {number: found[number] for number in arguments}
        for number, argument in arguments.items():
            found[number] = yield from self._groups[_group_of(number)].do(work, number, argument, is_last)
            if found[number].error:
                break
        return found

    def ask(self, question: Callable[[Any], R], numbers: Iterable[int]) -> list[R]:
        """The question must be one that can be pickled."""
        return [it.result for it in at_once(self.each(_answer, dict.fromkeys(numbers, question))).values()]

    def retune(self, pattern: Box[Any], numbers: Iterable[int]) -> None:
        recipe = _Recipe(pattern)
        at_once(self.each(_retune, dict.fromkeys(numbers, recipe)))
        self._shared.recipe, self._version = recipe, self._version + 1

    def gathered(self, numbers: Iterable[int]) -> list[Any]:
        """Some may be copies."""
        groups = self._groups.gathered()
        return [groups[_group_of(number)].box(number) for number in numbers]

    def opened(self) -> Any:
        """A box that is not yet among them."""
        return self._shared.recipe.opened()

    def adopt(self, boxes: Iterable[Any]) -> None:
        for number, box in enumerate(boxes):
            self._groups[_group_of(number)].boxes[number] = box

    def close(self, ending: Ending) -> None:
        for group in self._groups.held_here:
            for box in group.boxes.values():
                box.close(ending)


def _group_of(number: int) -> int:
    """A worker holds a run of groups, so the first few keys must be far apart."""
    return number * 13 % _GROUPS


def at_once(work: Generator[None, None, R]) -> R:
    while True:
        try:
            next(work)
        except StopIteration as done:
            return done.value


def _do_own(group: _Group, at: int, work: Work[R], arguments: Mapping[int, Any], is_last: bool) -> dict[int, Done]:
    own = (number for number in arguments if _group_of(number) == at)
    return {number: at_once(group.do(work, number, arguments[number], is_last)) for number in own}


def _answer(box: Any, question: Callable[[Any], R]) -> Generator[None, None, R]:
    yield
    return question(box)


def _retune(box: Any, recipe: _Recipe) -> Generator[None, None, None]:
    yield
    box.retune(recipe.made())
