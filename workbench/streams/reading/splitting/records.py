"""The rules of delimited text, as patterns that need no kernel. A check splits by them, and a run by `delimited.py`.

Quotes work as in RFC 4180, with spaces allowed around them. A value on one line that cannot be read so may have
backslashes before its inner quotes. A quote that is never closed costs only its own line, and one that closes in the
middle of a cell is ordinary text. As a delimiter, a space stands for any run of spaces and tabs.
"""

import functools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.streams.reading.splitting.delimited import Tokens

_LINE_FEED = ord("\n")
_INSIDE = rb'(?:[^"]++|"")*+'
_NEVER_CLOSED = re.compile(rb'[ \t\r]*"%s\Z' % _INSIDE)
_UNPAIRED = re.compile(rb'"(?<!"")(?:"")*+(?!")')
_TAIL_BYTES = 1 << 13


class _Rules(NamedTuple):
    """`quoted` finds a cell that opens a quote. Its groups are a value, a value with backslashes, and a faulty line.

    `settled` matches up to the last quote that cannot open a value, after which none is open whatever came before.
    """

    marks: bytes
    blanks: str
    quoted: re.Pattern[bytes]
    settled: re.Pattern[bytes]


@functools.cache
def _rules(delimiter: str) -> _Rules:
    marks = b" \t\r\n" if delimiter == " " else delimiter.encode() + b"\n"
    blanks = " \r" if delimiter == "\t" else " \r\t"
    ends, gap = re.escape(marks), b"" if delimiter == " " else b"[%s]*+" % blanks.encode()
    close = rb'"%s(?=[%s])' % (gap, ends)
    values = rb'(%s)%s|((?:[^"\\\n]++|\\.)*+)%s|(?!(?:[^"\n]++|"")*+")([^\n]*)' % (_INSIDE, close, close)
    quoted, settled = rb'(?<![^%s])%s"(?:%s)' % (ends, gap, values), rb'(?s).*"(?<=[^"\\\s%s]")(?!")' % ends
    return _Rules(marks, blanks, re.compile(quoted), re.compile(settled))


def whole_records(data: bytes, delimiter: str) -> int:
    """How many bytes hold records that no later text can change."""
    rules, end = _rules(delimiter), data.rfind(b"\n") + 1

    def settled(before: int) -> int:
        return match.end() if (match := rules.settled.match(data, 0, max(0, before))) else 0

    if b'"' not in data or not _UNPAIRED.search(data, near := settled(end), end):
        return end
    for start in (settled(data.rfind(b"\n", 0, max(0, near - _TAIL_BYTES))), 0):
        whole, at, stop = 0, start, end
        for cell in rules.quoted.finditer(data, start, end):
            if cell[1] is None and _NEVER_CLOSED.match(data, cell.start(), end):
                stop = cell.start()
                break
            whole, at = data.rfind(b"\n", at, cell.start()) + 1 or whole, cell.end()
        if (whole := data.rfind(b"\n", at, stop) + 1 or whole) or not start:
            break
    return whole


def split(data: bytes, delimiter: str) -> Tokens:
    """The text must end in a line feed. Each quoted cell is first replaced by one quote, which then stands for it."""
    rules = _rules(delimiter)
    pieces = rules.quoted.split(data) if b'"' in data else [data]
    bare = np.frombuffer(b'"'.join(pieces[::4]), np.uint8)
    ends = np.flatnonzero(functools.reduce(np.logical_or, (bare == mark for mark in rules.marks)))
    holders = np.searchsorted(ends, np.cumsum([len(it) + 1 for it in pieces[:-1:4]], dtype=np.int64) - 1)
    is_last = bare[ends] == _LINE_FEED
    record_of, quoted = np.cumsum(is_last) - is_last, np.zeros(len(ends), np.uint8)
    cells = pa.Array.from_buffers(
        pa.string(), len(ends), [None, pa.py_buffer(np.append(0, ends + 1).astype(np.int32)), pa.py_buffer(bare)]
    )
    cells = pc.ascii_trim(pc.binary_slice(cells.view(pa.binary()), 0, -1).view(pa.string()), rules.blanks)
    is_kept, feeds = np.ones(len(ends), np.bool_), np.zeros(record_of[-1] + 1, np.int64)
    if len(holders):
        usual, escaped, faulty = (pa.array(pieces[group::4], pa.binary()) for group in (1, 2, 3))
        values = pc.replace_substring(usual, '""', '"'), pc.replace_substring_regex(escaped, r'\\(["\\])', r"\1")
        quoted[holders] = 1
        cells = pc.replace_with_mask(cells, pa.array(quoted > 0), pc.coalesce(*values, faulty).view(pa.string()))
        np.add.at(feeds, record_of[holders], pc.count_substring(usual, "\n").fill_null(0).to_numpy())
        is_kept = ~np.isin(record_of, record_of[holders[faulty.is_valid().to_numpy(zero_copy_only=False)]])
    if delimiter == " ":
        is_filled = np.diff(ends, prepend=-1) > 1
        is_kept &= is_filled | (is_last & (np.bincount(record_of, is_filled) == 0)[record_of])
    cells = cells.filter(pa.array(is_kept))
    _, offsets, text = cells.buffers()
    starts = np.append(0, np.cumsum(np.bincount(record_of[is_kept], minlength=len(feeds))))
    above = np.append(0, np.cumsum(feeds + 1))
    begins = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == _LINE_FEED) + 1)[above]
    offsets = np.frombuffer(offsets, np.int32, len(cells) + 1)
    return np.frombuffer(text or b"", np.uint8).copy(), offsets, quoted[is_kept], starts, begins, above[:-1]
