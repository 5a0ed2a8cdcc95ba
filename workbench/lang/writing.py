"""From a flow to MMDL text that reads back as the same flow."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from textwrap import indent
from typing import Any

from workbench.core.box.box import Catalog
from workbench.core.flow import flow_file
from workbench.core.flow.flow import BoxSpec, Composite, Flow
from workbench.core.sql.tokens import ClauseError, in_quotes, text_literal
from workbench.lang.cursor import Cursor, match_name
from workbench.lang.reading import CatalogOf, read_text

_RESERVED = {"AS", "ON", "WITH", "USING", "RUN", "SELECT", "KEEPING", "TYPE", "AND"}
_WIDTH = 100
_LAST = ("canvas", "canvas_notes", "pins")
_DEFINITIONS = ("aggregates", "model_types")


def write_text(flow: Flow, catalog_of: CatalogOf) -> str:
    """A flow as MMDL. Queries, tables and definitions get their own syntax, unless they would not read back."""
    catalog, wanted = catalog_of(flow), json.dumps(flow_file.to_json(flow))
    for has_queries, has_definitions in ((True, True), (False, True), (False, False)):
        text = "\n".join(_FlowPrinter(flow, catalog, has_queries, has_definitions).lines()).strip() + "\n"
        with suppress(ClauseError):
            if json.dumps(flow_file.to_json(read_text(text, flow.folder, catalog_of).flow)) == wanted:
                break
    return text


def reworded(text: str, then: Flow, now: Flow, catalog_of: CatalogOf) -> str | None:
    """Someone's own text of a flow, brought up to date, if only its SET statements and boxes need to change."""
    before, after = flow_file.to_json(then), flow_file.to_json(now)
    changed = [key for key in before | after if json.dumps(before.get(key)) != json.dumps(after.get(key))]
    if not set(changed) <= set(flow_file.FLOW_KEYS) - set(_DEFINITIONS):
        return None
    if "boxes" in changed:
        changed.remove("boxes")
        if (with_boxes := _with_boxes(text, then, now, catalog_of)) is None:
            return None
        text = with_boxes
    for key in changed:
        cursor, statement = Cursor.of(text), f"SET {key} = {_value(after[key])};" if key in after else ""
        cursor.until(f"SET {key.upper()} =", f"SET '{key.upper()}' =", f'SET "{key.upper()}" =')
        if cursor:
            start, last = cursor.offset, cursor.until(";")[-1]
            text = text[:start] + statement + text[cursor.offset + 1 if cursor else last.stop :]
        elif statement:
            is_ended = not cursor.tokens or cursor.tokens[-1].text == ";"
            stop = len(text) if is_ended else cursor.tokens[-1].stop
            text = f"{text[:stop]}{'' if is_ended else ';'}{text[stop:]}".rstrip("\n") + f"\n{statement}\n"
    return text


def _with_boxes(text: str, then: Flow, now: Flow, catalog_of: CatalogOf) -> str | None:
    """The text with a new statement for each box that has changed, if it then reads back as it should."""
    printer = _FlowPrinter(now, catalog_of(now), has_queries=True, has_definitions=True)
    with suppress(ClauseError):
        offsets, tokens = read_text(text, now.folder, catalog_of).offsets, Cursor.of(text).tokens
        ends = [token.stop for token in tokens if token.text == ";" and not token.depth]
        changed = (name for name in offsets if repr(then.boxes.get(name)) != repr(now.boxes.get(name)))
        for name in sorted(changed, key=offsets.__getitem__, reverse=True):
            after = max((end for end in ends if end <= offsets[name]), default=0)
            start = next(token.start for token in tokens if token.start >= after)
            stop = next((end for end in ends if end > offsets[name]), tokens[-1].stop)
            text = text[:start] + "\n".join(printer.statements(now.boxes, {name})) + text[stop:]
        if added := now.boxes.keys() - then.boxes.keys():
            text = "\n".join([text.rstrip("\n"), *printer.statements(now.boxes, added), ""])
        read, wanted = (flow_file.to_json(it) for it in (read_text(text, now.folder, catalog_of).flow, now))
        if all(json.dumps(read.get(key)) == json.dumps(wanted.get(key)) for key in ("boxes", *_DEFINITIONS)):
            return text
    return None


def _value(value: Any) -> str:
    if isinstance(value, str):
        return text_literal(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_value(key)}: {_value(it)}" for key, it in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value).upper()


def _name(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) and name.upper() not in _RESERVED else in_quotes(name)


def _known(name: str, known: Collection[str]) -> str:
    """A name as it is written. An unknown one is in quotes, so that it is not corrected or refused."""
    return _name(name) if name in known else in_quotes(name) if name and "." not in name else _value(name)


def _end(spelt: str) -> str:
    return ".".join(map(_name, spelt.split(".", 1)))


class _FlowPrinter:
    def __init__(self, flow: Flow, catalog: Catalog, has_queries: bool, has_definitions: bool) -> None:
        self._flow, self._catalog, self._has_queries = flow, catalog, has_queries
        self._elsewhere = {"mmdl", "boxes", *_LAST}
        if has_definitions:
            self._elsewhere |= set(_DEFINITIONS)

    def lines(self) -> Iterator[str]:
        flow, document = self._flow, flow_file.to_json(self._flow)
        for key, value in document.items():
            if key not in self._elsewhere and (key, value) != ("k", 0):
                yield f"SET {key if key in flow_file.FLOW_KEYS else _value(key)} = {_value(value)};"
        if "aggregates" in self._elsewhere:
            yield from (f"\n{text};" for text in flow.aggregates.values())
            for name, it in flow.model_types.items():
                yield f"\n{it if isinstance(it, str) else self._composite(name, it)};"
        yield ""
        yield from self.statements(flow.boxes)
        yield ""
        yield from (f"SET {key} = {_value(document[key])};" for key in _LAST if key in document)

    def _composite(self, name: str, composite: Composite) -> str:
        def ends(spellings: str | list[str]) -> str:
            spellings = [spellings] if isinstance(spellings, str) else spellings
            return _end(spellings[0]) if len(spellings) == 1 else f"[{', '.join(map(_end, spellings))}]"

        parts = [f"  NOTES {_value(composite.notes)}"] if composite.notes else []
        for part in ("inputs", "outputs", "parameters"):
            pairs = [f"{_name(key)} = {ends(it)}" for key, it in getattr(composite, part).items()]
            if pairs:
                parts.append(f"  {part.upper()} ({', '.join(pairs)})")
        statements = (it if "\n" in it else indent(it, "    ") for it in self.statements(composite.boxes))
        parts.append("\n".join(["  BOXES (", *statements, "  )"]))
        if composite.canvas:
            parts.append(f"  CANVAS {_value(composite.canvas)}")
        return f"CREATE MODEL TYPE {_name(name)} {{\n" + ",\n".join(parts) + "\n}"

    def statements(self, boxes: Mapping[str, BoxSpec], only: Collection[str] | None = None) -> Iterator[str]:
        for name, spec in ((name, spec) for name, spec in boxes.items() if only is None or name in only):
            own, using = _name(name), spec.using
            is_plain = self._has_queries and not spec.unknown and all(isinstance(it, str) for it in using.values())
            if is_plain and spec.run == "table" and list(using) == ["columns", "values"]:
                yield f"CREATE TABLE {own} ({using['columns']});"
                if using["values"]:
                    yield f"INSERT INTO {own} VALUES {using['values']};"
            elif is_plain and spec.run == "sql" and list(using) == ["query"] and _names_its_stream(spec):
                yield f"CREATE STREAM {own} AS\n  {using['query']};"
            else:
                yield self._run(own, spec, boxes)

    def _run(self, name: str, spec: BoxSpec, boxes: Collection[str]) -> str:
        def streams(on: str | list[str]) -> str:
            if not isinstance(on, str):
                return f"[{', '.join(map(streams, on))}]"
            is_plain = on.partition(".")[0] in boxes and not on.endswith(".")
            return _end(on) if is_plain else _value(on)

        kind = self._catalog.get(spec.run)
        ports, declared = (
            [it.name for it in kind.inputs] if kind else [],
            kind.params_model.model_fields if kind else {},
        )
        head = f"CREATE STREAM {name} AS RUN {_known(spec.run, self._catalog)}"
        if isinstance(spec.on, Mapping):
            head += f" ON ({', '.join(f'{_known(port, ports)} = {streams(it)}' for port, it in spec.on.items())})"
        elif spec.on:
            head += f" ON {streams(spec.on)}"
        tail = ", ".join(f"{_known(key, declared)} = {_value(it)}" for key, it in spec.using.items())
        if tail:
            tail = f"USING ({tail})"
        if spec.unknown:
            tail += f" KEEPING {_value(spec.unknown)}"
        if not tail:
            return f"{head};"
        gap = " " if len(head + tail) < _WIDTH else "\n  "
        return f"{head}{gap}{tail.strip()};"


def _names_its_stream(spec: BoxSpec) -> bool:
    stream = spec.on.get("rows") if isinstance(spec.on, Mapping) else spec.on
    words = re.findall(r'"([^"]+)"|(\w+)', spec.using["query"])
    return isinstance(stream, str) and bool(match_name(stream.partition(".")[0], [a or b for a, b in words]))
