"""From MMDL text to a flow."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core.base.errors import FlowError
from workbench.core.box.box import Catalog
from workbench.core.flow import flow_file
from workbench.core.flow.flow import Composite, Flow
from workbench.core.sql.tokens import ClauseError, source_of
from workbench.lang import aggregates, model_types, streams
from workbench.lang.assembly import assembled
from workbench.lang.cursor import Cursor, is_name, match_name
from workbench.lang.model_types import ModelType
from workbench.lang.streams import StreamStatements

SUFFIX = ".mmdl"
CatalogOf = Callable[[Flow], Catalog]
"""Every box that a flow may use, its own model types among them."""

_PARTS = ("NOTES", "INPUTS", "OUTPUTS", "PARAMETERS", "CANVAS", "BOXES")


class ParsedText(NamedTuple):
    flow: Flow
    offsets: dict[str, int]
    """Where in the text each box is declared."""


def read_text(text: str, folder: Path, catalog_of: CatalogOf) -> ParsedText:
    """The flow that an MMDL text describes. Raises ClauseError."""
    if len(text) > flow_file.MAX_BYTES:
        raise ClauseError(f"a flow is at most {flow_file.MAX_BYTES // 10**6} MB", 0)
    return _FlowParser(text, folder, catalog_of).read()


class _FlowParser:
    def __init__(self, text: str, folder: Path, catalog_of: CatalogOf) -> None:
        self._text, self._catalog_of, self._flow = text, catalog_of, Flow(folder=folder)
        self._streaming, self._keys = StreamStatements(text), dict[str, Any]()
        self._types: dict[str, Callable[[], Composite | str]] = {}
        self._tables_of: dict[str, list[str]] = {}

    def read(self) -> ParsedText:
        cursor = Cursor.of(self._text)
        while cursor:
            if cursor.takes("SET"):
                self._set(cursor)
            elif cursor.sees(*aggregates.OPENINGS):
                self._aggregate(cursor)
            elif cursor.sees(*model_types.OPENINGS):
                self._model_type(cursor)
            elif cursor.sees(*streams.OPENINGS):
                self._streaming.read(cursor)
            elif cursor.takes("CREATE"):
                cursor.fail("STREAM, TABLE, VIEW, MODEL or AGGREGATE")
            elif not cursor.sees(";"):
                cursor.fail("CREATE, AGGREGATE, INSERT INTO, SELECT, RUN or SET")
            if not cursor.takes(";") and cursor.tokens[cursor.at - 1].text != "}":
                cursor.done("a semicolon")
        for name, make in self._types.items():
            self._flow = replace(self._flow, model_types={**self._flow.model_types, name: make()})
        boxes = self._streaming.boxes(self._catalog_of(self._flow), self._tables_of)
        return ParsedText(
            self._checked(flow_file.to_json(replace(self._flow, boxes=boxes)), 0), self._streaming.offsets
        )

    def _checked(self, document: dict[str, Any], offset: int) -> Flow:
        try:
            return flow_file.from_json(document, self._flow.folder)
        except FlowError as error:
            raise ClauseError(str(error), offset) from None

    def _set(self, cursor: Cursor) -> None:
        """Read a SET statement, which may set any key of a flow file."""
        offset, is_exact = cursor.offset, cursor and cursor.tokens[cursor.at].kind == "text"
        key = cursor.text() if is_exact else cursor.name()
        key = key if is_exact else match_name(key, flow_file.FLOW_KEYS) or key
        if key == "boxes" or key in self._keys:
            raise ClauseError("boxes are made by CREATE" if key == "boxes" else f"{key} is set twice", offset)
        cursor.expect("=")
        self._keys[key] = value = cursor.value()
        if key == "canvas" and isinstance(value, dict):
            self._keys[key] = value = {name: tuple(at) if isinstance(at, list) else at for name, at in value.items()}
        self._flow = self._checked(flow_file.to_json(self._flow) | {key: value}, offset)

    def _aggregate(self, cursor: Cursor) -> None:
        first, found = cursor.at, aggregates.read_aggregate(cursor, self._text)
        tokens = cursor.tokens[first : cursor.at]
        if match_name(found.name, self._flow.aggregates):
            raise ClauseError(f"there is already an aggregate {found.name}", tokens[0].start)
        self._flow = replace(
            self._flow, aggregates={**self._flow.aggregates, found.name: source_of(tokens, self._text)}
        )
        words = [token.name for body in found.states.values() for it in body for token in it if is_name(token)]
        nested = [name for word in words for name in self._tables_of.get(match_name(word, self._tables_of) or "", ())]
        self._tables_of[found.name] = [*(it for it in words if not match_name(it, found.tables)), *nested]

    def _model_type(self, cursor: Cursor) -> None:
        first, _ = cursor.at, cursor.expect(*model_types.OPENINGS)
        offset, name = cursor.offset, cursor.name()
        if match_name(name, [*self._types, *self._catalog_of(Flow())]):
            raise ClauseError(f"there is already a box or model type {name}", offset)
        if (body := cursor.inside("{")).sees(*(f"{part} (" for part in _PARTS), "NOTES", "CANVAS {"):
            self._types[name] = self._of_boxes(name, body)
        else:
            model, text = (
                model_types.read_model_type(name, body),
                source_of(cursor.tokens[first : cursor.at], self._text),
            )
            self._types[name], self._tables_of[name] = lambda: self._of_tasks(model, text), list(model.shared)

    def _of_tasks(self, model: ModelType, text: str) -> Composite | str:
        in_sql = [task for task in model.tasks.values() if match_name(task.uda, self._flow.aggregates)]
        if not in_sql:
            return assembled(model, self._text, self._catalog_of(self._flow))
        for task in model.tasks.values():
            if task not in in_sql:
                raise ClauseError(
                    f'no aggregate "{task.uda}"; tasks are either all aggregates or all boxes', task.offset
                )
        return text

    def _of_boxes(self, name: str, body: Cursor) -> Callable[[], Composite | str]:
        offset, parts, inner = body.offset, dict[str, Any](), StreamStatements(self._text)
        while body:
            part = body.expect(*_PARTS).lower()
            if part == "boxes":
                statements = body.inside()
                while statements:
                    inner.read(statements)
                    if not statements.takes(";"):
                        statements.done("a semicolon")
            elif part in ("notes", "canvas"):
                parts[part] = body.value()
            else:
                ends = dict(body.inside().each(_ends))
                parts[part] = (
                    {key: it[0] if len(it) == 1 else it for key, it in ends.items()} if part == "outputs" else ends
                )
            body.takes(",")

        def make() -> Composite | str:
            boxes = flow_file.to_json(Flow(inner.boxes(self._catalog_of(self._flow), {})))["boxes"]
            document = {"mmdl": 1, "boxes": {}, "model_types": {name: parts | {"boxes": boxes}}}
            return self._checked(document, offset).model_types[name]

        return make


def _ends(cursor: Cursor) -> tuple[str, list[str]]:
    def end(cursor: Cursor) -> str:
        return cursor.name() + (f".{cursor.name()}" if cursor.takes(".") else "")

    name = cursor.name()
    cursor.expect("=")
    return name, cursor.inside("[").each(end) if cursor.sees("[") else [end(cursor)]
