"""JSON as feeds send it: with bare values among the objects, and with fields that the first rows lacked.

A bare number is read as {"value": …} and a bare word as {"text": …}, so that the first to come settles no type.
What has no column, or does not fit its own, is kept as JSON in one more column.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from workbench.streams.reading.formats.json_layout import JsonLayout
from workbench.streams.reading.splitting.text import NeedsMore, shown
from workbench.streams.reading.tables.layout import MAX_DEPTH, Job, Layout, Parsed
from workbench.streams.sources.channel import Channel
from workbench.streams.sources.options import LiveOptions
from workbench.streams.sources.pieces import Piece

Path = tuple[str, ...]

_NUMBER = rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?"
_BARE_NUMBER = re.compile(rb"(?m)^[ \t]*(%s)[ \t\r]*$" % _NUMBER)
_BARE_WORDS = re.compile(rb"(?m)^[ \t]*([^\s{\[].*)$")
_BARE_MESSAGE = re.compile(rb'\s*([^\s,;|{\["][^\s,;|]*|"[^"\n]*")\s*')
_BARE_LINES = re.compile(
    rb"\s*(%s|unavailable|unknown)\r?\n((%s|unavailable|unknown|\{.*)\r?\n)*+[^\n]*" % (_NUMBER, _NUMBER)
)
_BARE_EXAMPLE = b'{"value":0,"text":"a"}\n'
_NO_READING = {b"unavailable", b"unknown"}
_BARE_PATHS = {("value",), ("text",)}


def is_loose(layout: Layout | None) -> bool:
    """Whether it reads an object from each line."""
    return isinstance(layout, JsonLayout) and bool(layout.paths) and layout.document is None


def sample_for(first: Piece, channel: Channel, options: LiveOptions, format: str | None) -> bytes | None:
    """The text to guess a layout from, if what a channel has gathered is such JSON. A field that is "unavailable"
    will have numbers. Raises NeedsMore if the columns cannot be told yet.
    """
    gathered = channel.gathered
    if format not in (None, "json", "jsonl") or options.header or options.names or options.delimiter or options.pattern:
        return None
    is_bare = _BARE_MESSAGE.fullmatch(first.data) if first.topic else _BARE_LINES.fullmatch(gathered)
    if not (is_bare or re.match(rb"\s*\{.*\}\s*\n", gathered)):
        return None
    if set(gathered.split()) <= _NO_READING or (options.time and b"{" not in gathered):
        raise NeedsMore(f"{channel.name} has sent only {shown(gathered.split()[0])}", "path")
    lines = gathered[: gathered.rfind(b"\n") + 1]
    objects = _as_objects(lines, takes_words=bool(is_bare or first.topic))
    return (b"" if objects == lines else _BARE_EXAMPLE) + re.sub(rb'(?<!"text"):\s*"unavailable"', b":0", objects)


def parse_loosely(job: Job, *, is_mixed: bool) -> Parsed:
    """The rows end with the column of other fields. Words are rows if they have a column, or the feed `is_mixed`."""
    layout, block, others = job.layout, job.block, None
    if not isinstance(layout, JsonLayout) or block.fault:
        parsed = job()
    else:
        if not block.data.startswith(b"{") or block.data.count(b"\n{") + 1 < block.count_lines():
            takes_words = is_mixed or {*layout.paths} >= _BARE_PATHS
            job = replace(job, block=replace(block, data=_as_objects(block.data, takes_words=takes_words)))
        parsed = job()
        if parsed.notes or parsed.rejections or parsed.misfits:
            parsed, others = _parse_apart(job, layout)
    return replace(parsed, rows=parsed.rows.append_column("", others or pa.nulls(len(parsed.rows), pa.string())))


def _parse_apart(job: Job, layout: JsonLayout) -> tuple[Parsed, pa.Array]:
    lines, known = job.block.data.split(b"\n"), set(layout.paths)
    paths = dict(zip(layout.schema.names, layout.paths, strict=True))
    records: list[dict[Path, Any]] = []
    for at, line in enumerate(lines):
        if line.strip():
            records.append(fields := _fields_in(line))
            if fields and known.isdisjoint(fields):
                lines[at] = b"{}"  # or it would be rejected
    parsed = replace(job, block=replace(job.block, data=b"\n".join(lines)))()
    others = [
        {".".join(path): it for path, it in each.items() if path not in known and it is not None} for each in records
    ]
    for cell in parsed.misfits:
        others[cell.place][f"{cell.column}_text"] = records[cell.place].get(paths[cell.column], cell.text)
    rejected = {it.place for it in parsed.rejections}
    texts = [
        json.dumps(it, ensure_ascii=False, separators=(",", ":")) if it else None
        for at, it in enumerate(others)
        if at not in rejected
    ]
    return replace(parsed, notes={}), pa.array(texts, pa.string())


def _fields_in(line: bytes) -> dict[Path, Any]:
    """Empty if it is no object that can be read."""

    def leaves(value: dict[str, Any], path: Path) -> Iterator[tuple[Path, Any]]:
        if len(path) >= MAX_DEPTH:
            raise ValueError
        for key, inner in value.items():
            yield from leaves(inner, (*path, key)) if isinstance(inner, dict) else [((*path, key), inner)]

    try:
        value = json.loads(line.decode().strip("\ufeff\x1e, \r"), parse_constant=lambda _: None)
        if b"\\ud" in line.lower():
            json.dumps(value, ensure_ascii=False).encode()
        return dict(leaves(value, ())) if isinstance(value, dict) else {}
    except (ValueError, RecursionError):
        return {}


def _as_objects(lines: bytes, *, takes_words: bool) -> bytes:
    lines = _BARE_NUMBER.sub(rb'{"value":\1}', lines)
    return _BARE_WORDS.sub(_as_text, lines) if takes_words else lines


def _as_text(words: re.Match[bytes]) -> bytes:
    try:
        text = words[1].decode().strip()
        return b'{"text":%s}' % json.dumps(json.loads(text) if text[:1] == '"' else text).encode()
    except ValueError:
        return words[0]
