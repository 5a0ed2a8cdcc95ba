"""The alerts that a run has raised, and the boxes that may raise them before they know their columns."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from workbench.core.base.errors import Problem
from workbench.core.box.box import Box, Ending
from workbench.core.box.roles import Alerts, Ticks, as_role
from workbench.core.flow.compiler import Plan

KEPT_ALERTS = 200


class RaisedAlert(NamedTuple):
    """`number` counts from 1 in a run."""

    number: int
    seconds: float
    box: str
    text: str


class AlertLog(deque[RaisedAlert]):
    """The latest alerts."""

    def __init__(self) -> None:
        super().__init__(maxlen=KEPT_ALERTS)

    def add(self, seconds: float, box: str, text: str, missed: int = 0) -> None:
        """`missed` alerts came between the last and this one."""
        self.append(RaisedAlert((self[-1].number if self else 0) + missed + 1, seconds, box, text))


class Watchdogs:
    """Stand-ins for alert boxes that wait for their columns, so that a feed that never speaks is noticed.

    `start` and `tick` yield each failure as it happens.
    """

    def __init__(self) -> None:
        self._boxes: dict[str, Box[Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._boxes)

    def start(
        self, plan: Plan, is_local: Callable[[str], bool], prepare: Callable[[Box[Any]], None]
    ) -> Iterator[Problem]:
        """Open one for each alert box that is waiting, and close the rest."""
        self.close(Ending.STOPPED, but_for=plan.waiting)
        for name, box in list(plan.stand_ins.items()):
            if isinstance(box, Alerts) and name in plan.waiting and name not in self._boxes and is_local(name):
                try:
                    prepare(box)
                    box.open()
                except Exception as error:
                    yield Problem.of(name, error)
                else:
                    self._boxes[name] = box

    def tick(self, now: float) -> Iterator[Problem]:
        for name, box in list(self._boxes.items()):
            try:
                as_role(box, Ticks).tick(now)
            except Exception as error:
                yield Problem.of(name, error)

    def close(self, ending: Ending, but_for: Collection[str] = ()) -> None:
        for name in [name for name in self._boxes if name not in but_for]:
            self._boxes.pop(name).close(ending)
