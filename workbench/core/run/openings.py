"""Giving views the rows and the models that lie behind them, for the analyst to open."""

import time
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.core.box.reasons import Behind, Explainer, Explains
from workbench.core.box.views import ByKey, Ranking, Table, View
from workbench.core.engine.engine import Engine
from workbench.core.engine.node import Node
from workbench.core.rows.batch import Kind, Stream
from workbench.core.run.recent import RecentRows

_LEAST_SECONDS, _REST = 1.0, 50
"""A model that is learning is copied again only after so many seconds, and so many times as long as a copy took."""

Output = tuple[str, str]
"""A box and its port."""


class _Copy(NamedTuple):
    state: tuple[int, int, bool]
    due: float
    explainer: Explainer | None


class Openings:
    """It does nothing for a box that nobody looks at."""

    def __init__(self, engine: Engine, recent: RecentRows) -> None:
        self._engine, self._latest = engine, recent.latest
        self._copies: dict[str, _Copy] = {}
        self._made: dict[tuple[str, str], tuple[list[Any], View]] = {}
        self._used: set[Hashable] = set()

    def let_go(self) -> None:
        """Of all that has not been asked for since the last call, which would keep old rows alive."""
        self._copies = {name: it for name, it in self._copies.items() if name in self._used}
        self._made = {key: it for key, it in self._made.items() if key in self._used}
        self._used = set()

    def forget(self, box: str) -> None:
        self._copies.pop(box, None)

    def added_to(self, node: Node, views: list[View], *, is_last: bool) -> list[View]:
        """The views with what lies behind them, and a learner's ranking of its columns."""
        opened = []
        for view in views:
            parts: list[Any] = [view]
            opened.append(self._kept(node, self._opened(node, view, parts, is_last), parts))
        if (explainer := self._explainer(node.name, is_last)) is not None:
            opened.append(self._kept(node, Ranking("Columns", explainer), [explainer]))
        return opened

    def _opened(self, node: Node, view: Any, parts: list[Any], is_last: bool) -> Any:
        """What it adds to the view, it also adds to `parts`."""
        if isinstance(view, ByKey):
            return replace(view, views=tuple(self._opened(node, it, parts, is_last) for it in view.views))
        if (behind := getattr(view, "behind", None)) is not None:
            behind = self._filled(node, behind, is_last)
            parts += [behind.rows, behind.explainer]
            return replace(view, behind=behind)
        if isinstance(view, Table) and view.output:
            parts.append(explainer := self._explainer_of(node.box.streams[view.output], is_last))
            return view if explainer is None else replace(view, explainer=explainer)
        return view

    def _kept(self, node: Node, view: View, parts: list[Any]) -> View:
        """A view that is made of the same parts stays the same object, so that the window does not draw it again."""
        known = self._made.get(key := (node.name, view.title))
        self._used.add(key)
        if known is None or list(map(id, known[0])) != list(map(id, parts)):
            known = self._made[key] = (parts, view)
        return known[1]

    def _filled(self, node: Node, behind: Behind, is_last: bool) -> Behind:
        output = self._find(node, behind.stream)
        if output is None or (kept := self._latest(*output)) is None or set(behind.key) - set(kept.rows.schema.names):
            return behind
        explainer = self._explainer_of(self._engine.plan.stream(*output), is_last)
        return replace(behind, rows=kept.table(), earlier=kept.earlier, explainer=explainer)

    def _find(self, node: Node, wanted: str | Kind) -> Output | None:
        """Among a box's first output and all the streams that lead to it, the nearest first."""
        plan = self._engine.plan
        outputs = [(node.name, port) for port in list(node.box.streams)[:1]] + [*plan.wiring[node.name].values()]
        for output in outputs:
            stream = plan.stream(*output)
            if stream.kind is wanted if isinstance(wanted, Kind) else stream.name == wanted:
                return output
            outputs += [it for it in plan.wiring[output[0]].values() if it not in outputs]
        return None

    def _explainer_of(self, stream: Stream, is_last: bool) -> Explainer | None:
        return self._explainer(stream.of, is_last) if stream.kind is Kind.PREDICTIONS else None

    def _explainer(self, name: str, is_last: bool) -> Explainer | None:
        engine, node = self._engine, self._engine.nodes.get(name)
        if node is None or not isinstance(node.box, Explains):
            return None
        if name in engine.halted or node.predecessor is not None or node in engine.abandoned:
            return None
        state, began = (node.meter.rows_in, node.meter.rows_out, node.is_finished), time.perf_counter()
        copy = self._copies.get(name)
        self._used.add(name)
        if copy is None or (copy.state != state and (is_last or node.is_finished or began >= copy.due)):
            worked = time.thread_time()
            outputs = [*engine.plan.wiring[name].values(), (name, node.box.outputs[0].name)]
            explainer = node.box.explainer([kept.table() for it in outputs if (kept := self._latest(*it))])
            rest = max(_LEAST_SECONDS if explainer else 0.0, _REST * (time.thread_time() - worked))
            copy = self._copies[name] = _Copy(state, began + rest, explainer)
        return copy.explainer
