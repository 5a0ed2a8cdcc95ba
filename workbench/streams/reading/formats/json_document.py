"""JSON that is not a record a line: one large array, or objects spread over lines. It is rewritten as lines."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.errors import BoxError
from workbench.core.base.figures import count
from workbench.core.base.kernels import Bytes, Ints, Text, kernel
from workbench.core.base.state import Field, record
from workbench.streams.reading.splitting import text
from workbench.streams.reading.splitting.blocks import Block, Cutter, Unfinished, too_long

_QUOTE, _BACKSLASH, _COMMA, _LINE_FEED, _SPACE = b'"\\,\n '
_OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_DEEPEST = 1000
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:\s*\[(?=\s*[\[{\]]))?|[\[\]{}]')


@record("json document")
class Document(NamedTuple):
    """The records start `offset` bytes in. If they are `in_array`, that is the value of `key`, or the whole text."""

    offset: Annotated[int, Field("offset")]
    in_array: Annotated[bool, Field("in_array")]
    key: Annotated[str | None, Field("key")] = None
    others: tuple[str, ...] = ()
    """Other keys that might have held the rows."""


def find_records(start: text.Start, key: str | None) -> Document | None:
    """None if there is a record a line. Otherwise the rows are in `key`, or the longest array of objects or arrays."""
    body = without_preamble(start.text)
    lead = len(start.text[: len(start.text) - len(body)].encode())
    first, _, rest = body.partition("\n")
    is_record = _is_json(first) and not re.match(r"\[\s*[{\[]" if key else r"\[\s*\{", first)
    second = rest.partition("\n")[0]
    is_damaged_record = first.startswith('{"') and "[" not in first and second.startswith("{") and _is_json(second)
    if key in (None, "none") and (is_record or is_damaged_record) and (rest.strip() or start.is_live or key):
        return None
    if body.startswith("["):
        return Document(lead + 1, True)
    arrays = dict(_arrays(body)) if key != "none" else {}
    longest = max(arrays, key=lambda name: len(arrays[name]), default=None)
    if chosen := key if key in arrays else longest if key is None and not _has_sibling(body) else None:
        offset = lead + len(body[: arrays[chosen].start].encode())
        return Document(offset, True, chosen, () if key else tuple(name for name in arrays if name != chosen))
    if key not in (None, "none"):
        raise BoxError(f'the start of {start.name} has no array of rows called "{key}"', "records")
    return Document(lead, False)


def without_preamble(text: str) -> str:
    """From the first line that is not a comment or a code fence."""
    return re.sub(r"\A(?:\s*(?://|#|```)[^\n]*\n)*\s*", "", text)


def _arrays(body: str) -> Iterator[tuple[str, range]]:
    """The key and the extent of each array of rows in the first document, other than those inside another."""
    depth, name, outer, first = 0, "", 0, 0
    for token in _TOKEN.finditer(body):
        if token[2] and not outer:
            name, outer, first = token[1][1:-1], depth, token.end()
        depth += 1 if token[2] or token[0] in "[{" else -1 if token[0] in "]}" else 0
        if outer and depth == outer:
            outer = 0
            if body[first : token.start()].strip():
                yield name, range(first, token.start())
        if not 0 < depth < _DEEPEST:
            return
    if outer:
        yield name, range(first, 2 * len(body))  # it goes on past the start


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _has_sibling(body: str) -> bool:
    """Whether another document follows the first, which is then a record itself."""
    try:
        return bool(body[json.JSONDecoder().raw_decode(body)[1] :].strip())
    except (ValueError, RecursionError):
        return False


class DocumentCutter(Cutter):
    """More documents of the same shape may follow the first."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._to_skip = document.offset
        self._document = document
        self._is_closed = False
        key = re.escape((document.key or "").encode())
        self._next_array = re.compile(rb'"%s"\s*:\s*\[' % key if key else rb"\A\s*\[")

    def progress(self) -> Unfinished:
        return super().progress()._replace(bytes_to_skip=self._to_skip, is_after_array=self._is_closed)

    def go_on_from(self, saved: Unfinished) -> None:
        super().go_on_from(saved)
        self._to_skip, self._is_closed = saved.bytes_to_skip, saved.is_after_array

    def cut(self, data: bytes, *, is_last: bool = False, closes_quotes: bool = False) -> list[Block]:
        skipped, data = data[: self._to_skip], data[self._to_skip :]
        self._to_skip -= len(skipped)
        self.line += skipped.count(b"\n")
        pending, blocks = self.pending + data, []
        while pending.strip():
            if self._is_closed:
                if not (opening := self._next_array.search(pending)):
                    break
                pending, self.line = pending[opening.end() :], self.line + pending.count(b"\n", 0, opening.end())
            lines, above, used, self._is_closed = _as_lines(np.frombuffer(pending, np.uint8))
            if len(above):
                blocks.append(Block(lines.tobytes(), self.line, line_numbers=self.line + above))
            pending, self.line = pending[used:], self.line + pending.count(b"\n", 0, used)
            if not self._is_closed:
                break
        if self._is_closed and self._document.key:  # the document's other keys, and perhaps the start of ours
            passed = len(pending) if is_last else max(0, len(pending) - 1000)
            pending, self.line = pending[passed:], self.line + pending.count(b"\n", 0, passed)
        self.pending = pending
        line = self.line + self.pending.count(b"\n", 0, len(self.pending) - len(self.pending.lstrip(b", \r\n\t")))
        if len(self.pending) > text.MAX_RECORD_BYTES:
            blocks.append(too_long(self.pending, line))
            self.pending = b""
        elif is_last and (self.pending.strip() or (self._document.in_array and not self._is_closed)):
            rest = count(len(self.pending.strip(b", \r\n\t").splitlines()), "line")
            unclosed = f"the JSON is cut short, or a bracket here is never closed, which costs {rest}"
            fault = "it follows the end of the array" if self._is_closed else unclosed
            blocks.append(Block(self.pending.strip(b", \r\n\t"), line, fault=fault, is_last=True))
        return blocks


@kernel
def _as_lines(data: Text) -> tuple[Bytes, Ints, int, bool]:
    """The whole values in `data` as lines, the line ends before each, the bytes used, and whether the array ended."""
    out, above = np.empty(2 * len(data), np.uint8), np.empty(len(data), np.int64)
    size = whole = used = values = depth = line = 0
    in_string = is_escaped = False
    for at in range(len(data)):
        byte = data[at]
        is_outside = not in_string and depth == 0
        is_gap = is_outside and (byte <= _SPACE or byte in (_COMMA, _CLOSE_ARRAY))
        ends = is_gap and size > whole
        if not is_gap:
            if size == whole:
                above[values] = line
            out[size] = _SPACE if byte == _LINE_FEED else byte
            size += 1
            if in_string:
                in_string = byte != _LINE_FEED and (is_escaped or byte != _QUOTE)
                is_escaped = byte == _BACKSLASH and not is_escaped
            elif byte == _QUOTE:
                in_string, is_escaped = True, False
            elif byte in (_OPEN_ARRAY, _OPEN_OBJECT):
                depth += 1
            elif byte in (_CLOSE_ARRAY, _CLOSE_OBJECT):
                depth = max(depth - 1, 0)
                ends = depth == 0
        line += byte == _LINE_FEED
        if ends:
            out[size] = _LINE_FEED
            size, whole, values, used = size + 1, size + 1, values + 1, at + 1
        if is_gap and byte == _CLOSE_ARRAY:
            return out[:whole], above[:values], at + 1, True
    return out[:whole], above[:values], used, False
