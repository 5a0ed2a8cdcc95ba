"""The kernel that finds the cells of delimited text. `records.py` states the rules, and follows them without it."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from workbench.core.base.intrinsics import popcount
from workbench.core.base.kernels import Bytes, Codes, Index, Ints, Text, inlined, kernel

Tokens = tuple[Bytes, Codes, Bytes, Ints, Ints, Ints]
"""The text of all cells, each one's offset in it and whether it was quoted. Then each record's first cell, its first
byte and the lines before it. A record whose quote is not closed has no cells."""

Words = NDArray[np.uint64]
"""A view of text in which entry n holds the eight bytes from n on, the first in its lowest bits."""

ONES, HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)

_QUOTE, _BACKSLASH, _LINE_FEED, _RETURN, _SPACE, _TAB = b'"\\\n\r \t'
_LITERAL, _OPEN = -1, -2


@inlined
def _is_blank(byte: int, delimiter: int) -> bool:
    return byte <= _SPACE and (byte in (_SPACE, _RETURN) or (byte == _TAB and delimiter != _TAB))


@inlined
def _ends_cell(byte: int, delimiter: int) -> bool:
    return byte in (delimiter, _LINE_FEED) or (delimiter == _SPACE and byte in (_TAB, _RETURN))


@inlined
def _copy_to(mark: int, data: Text, words: Words, at: int, out: Bytes, out_words: Words, size: int) -> int:
    """Copy up to and including the next `mark` or line feed, and count the bytes before that."""
    length = 0
    while mark != _SPACE and at + length < len(words):
        word = out_words[Index(size + length)] = words[Index(at + length)]
        marks, feeds = word ^ (ONES * np.uint64(mark)), word ^ (ONES * np.uint64(_LINE_FEED))
        hits = ((marks - ONES) & ~marks | (feeds - ONES) & ~feeds) & HIGH_BITS
        if hits != 0:
            return length + (popcount(~hits & (hits - np.uint64(1))) >> 3)
        length += 8
    while True:
        byte = out[Index(size + length)] = data[Index(at + length)]
        if _ends_cell(byte, mark):
            return length
        length += 1


@inlined
def _end_after_quote(data: Text, at: int, delimiter: int) -> int:
    """Where the cell ends, if the quote at `at` closes it."""
    at += 1
    while not _ends_cell(data[Index(at)], delimiter):
        if not _is_blank(data[Index(at)], delimiter):
            return _LITERAL
        at += 1
    return at


@inlined
def _unescape(data: Text, at: int, delimiter: int, out: Bytes, size: int) -> tuple[int, int]:
    """Copy a value with backslashes before its inner quotes. Returns where its cell ends, and the size of `out`."""
    at += 1
    while data[at] != _QUOTE:
        if data[at] == _LINE_FEED:
            return _OPEN, size
        if data[at] == _BACKSLASH and data[at + 1] in (_QUOTE, _BACKSLASH):
            at += 1
        out[size] = data[at]
        at, size = at + 1, size + 1
    return _end_after_quote(data, at, delimiter), size


@inlined
def _unquote(
    data: Text, words: Words, at: int, delimiter: int, out: Bytes, out_words: Words, size: int
) -> tuple[int, int, int]:
    """Copy the value that opens at `at`. Returns where its cell ends, the size of `out` and the value's line feeds."""
    close, grown, lines, end = at, size, 0, _OPEN
    while close + 1 < len(data):
        length = _copy_to(_QUOTE, data, words, close + 1, out, out_words, grown)
        close, grown = close + 1 + length, grown + length
        if data[Index(close)] == _LINE_FEED:
            lines += 1
        elif data[Index(close + 1)] == _QUOTE:
            close += 1
        else:
            end = _end_after_quote(data, close, delimiter)
            break
        grown += 1
    if end >= 0:
        return end, grown, lines
    end, grown = _unescape(data, at, delimiter, out, size)
    return end if end >= 0 else _OPEN if lines else _LITERAL, grown, 0


@kernel
def split(data: Text, delimiter: int, lines: int, most_cells: int) -> Tokens:
    """The text, which has so many `lines`, must end in a line feed. That of the cells has eight bytes to spare."""
    out, offsets = np.empty(len(data) + 8, np.uint8), np.empty(most_cells + 1, np.int32)
    quoted, records = np.zeros(most_cells, np.uint8), np.zeros((3, lines + 1), np.int64)
    starts, begins, above = records[0], records[1], records[2]
    words = as_strided(data[:0].view(np.uint64), (max(0, len(data) - 7),), (1,))
    out_words = as_strided(out[:0].view(np.uint64), (len(data) + 1,), (1,))
    at = size = cells = record = line = offsets[0] = 0
    while at < len(data):
        while _is_blank(data[Index(at)], delimiter):
            at += 1
        end, grown = _LITERAL, size
        if data[Index(at)] == _QUOTE:
            end, grown, feeds = _unquote(data, words, at, delimiter, out, out_words, size)
            quoted[Index(cells)], line = end >= 0, line + feeds
        if end == _LITERAL:
            length = _copy_to(delimiter, data, words, at, out, out_words, size)
            end = at + length
            while length and _is_blank(data[Index(at + length - 1)], delimiter):
                length -= 1
            grown = size + length
        if end == _OPEN:
            quoted[starts[record] : cells] = 0
            cells, end = starts[record], at
            size = offsets[cells]
            while data[end] != _LINE_FEED:
                end += 1
        elif delimiter != _SPACE or end > at or cells == starts[record]:  # spaces at a line's end part no cells
            cells, size = cells + 1, grown
            offsets[Index(cells)] = size
        at = end + 1
        if data[Index(end)] == _LINE_FEED:
            record, line = record + 1, line + 1
            starts[Index(record)], begins[Index(record)], above[Index(record)] = cells, at, line
    return out, offsets[: cells + 1], quoted[:cells], starts[: record + 1], begins[: record + 1], above[:record]
