"""A model type whose tasks are boxes, as the boxes that it is made of."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.core.base.errors import suggest
from workbench.core.box.box import Catalog
from workbench.core.flow.flow import BoxSpec, Composite, Flow
from workbench.core.sql.tokens import ClauseError, source_of
from workbench.lang.cursor import match_name
from workbench.lang.model_types import INSTREAM, OUTSTREAM, ModelType, Step
from workbench.lang.queries import mentions
from workbench.lang.statements import RunQuery

_EXTENTS = ("window", "slide")


def spelt_as_declared(using: Mapping[str, Any], exact: set[str], run: str, catalog: Catalog, task: str = "") -> Any:
    """Parameters under the names that the box declares. A task's window is the parameter `task_window`.

    An unknown name stays as it is, for the compiler to refuse.
    """
    known = catalog[run].params_model.model_fields if run in catalog else {}
    return {
        key if key in exact else match_name(f"{task}_{key}", known) or match_name(key, known) or key: value
        for key, value in using.items()
    }


def assembled(model: ModelType, text: str, catalog: Catalog) -> Composite:
    """The boxes of a model type. Each task and flow becomes an input and an output.

    Tasks that name ports of one kind of box share that box.
    """
    for offset in model.shared.values():
        raise ClauseError("only tasks that are written in SQL have shared tables; boxes pass on what they know", offset)
    return _Assembly(model, text, catalog).composite()


class _Assembly:
    def __init__(self, model: ModelType, text: str, catalog: Catalog) -> None:
        self._model, self._text, self._catalog = model, text, catalog
        self._boxes: dict[str, BoxSpec] = {}
        self._tasks: dict[str, tuple[str, str]] = {}
        self._inputs: dict[str, list[str]] = {}
        self._outputs: dict[str, str] = {}
        self._parameters: dict[str, list[str]] = {}
        self._used: set[str] = set()

    def composite(self) -> Composite:
        for name in self._model.tasks:
            self._add_task(name)
        for name, steps in self._model.flows.items():
            self._add_flow(name, steps)
        order = [*self._model.flows, *self._model.tasks]
        inputs = {name: self._inputs[name] for name in order if name in self._inputs}
        outputs = {name: self._outputs[name] for name in order if name in self._outputs}
        return Composite(self._boxes, inputs, outputs, self._parameters)

    def _add_task(self, name: str) -> None:
        task, catalog = self._model.tasks[name], self._catalog
        if (run := match_name(task.uda, catalog)) is None:
            raise ClauseError(f'no aggregate or box "{task.uda}"{suggest(task.uda, catalog)}', task.offset)
        ports, known = [port.name for port in catalog[run].inputs], catalog[run].params_model.model_fields
        if (port := match_name(task.port or next(iter(ports), ""), ports)) is None:
            raise ClauseError(f'{run} has no input port "{task.port}"{suggest(task.port, ports)}', task.offset)
        partners = (box for other, (box, own) in self._tasks.items() if own != port and self._model.tasks[other].port)
        box = next((box for box in partners if task.port and self._boxes[box].run == run), name)
        self._tasks[name], self._inputs[name] = (box, port), [f"{box}.{port}"]
        if catalog[run].outputs:
            self._outputs[name] = box
        spec = self._boxes.get(box, BoxSpec(run))
        for setting in task.settings:
            if (own := match_name(setting.name, known)) is None:
                fault = f'{run} has no parameter "{setting.name}"{suggest(setting.name, known)}'
                raise ClauseError(fault, setting.offset)
            self._parameters.setdefault(own, []).append(f"{box}.{own}")
            spec = spec if setting.default is None else replace(spec, using={**spec.using, own: setting.default})
        self._boxes[box] = spec
        self._offer_extents(name, name)

    def _offer_extents(self, name: str, task: str) -> None:
        known = self._catalog[self._boxes[box := self._tasks[task][0]].run].params_model.model_fields
        for extent in (it for it in _EXTENTS if it in known and self._model.tasks[task].is_windowed):
            self._parameters.setdefault(f"{name}_{extent}", [f"{box}.{extent}"])

    def _add_flow(self, name: str, steps: list[Step]) -> None:
        """Add the boxes of a flow. The flow's window is that of its first task that has one."""
        made: dict[str, str] = {}
        for stream, query in steps:
            if isinstance(query, RunQuery):
                if query.what in self._used:
                    raise ClauseError(f"{query.what} is run a second time; declare another task", query.offset)
                self._used.add(query.what)
                (box, port), on = self._tasks[query.what], str(query.on)
                using = spelt_as_declared(query.using, query.exact, self._boxes[box].run, self._catalog)
                self._boxes[box] = replace(self._boxes[box], using={**self._boxes[box].using, **using})
                self._offer_extents(name, query.what)
            else:
                read = (match_name(it.name, [INSTREAM, *made]) for it in mentions(query.tokens))
                if (on := next(filter(None, read), "")) == "":
                    raise ClauseError("this query must read INSTREAM or a stream of its flow", query.tokens[0].start)
                box, port = Flow(self._boxes).free_name(stream or "query"), "rows"
                self._boxes[box] = BoxSpec("sql", using={"query": source_of(query.tokens, self._text)})
            if on == INSTREAM:
                self._inputs.setdefault(name, []).append(f"{box}.{port}")
            else:
                spec = self._boxes[box]
                self._boxes[box] = spec.rewired(spec.wiring(self._catalog) | {port: [made[on]]}, self._catalog)
            made[stream] = box
        if OUTSTREAM in made:
            self._outputs[name] = made[OUTSTREAM]
