"""The kernels that split delimited text and survey it. Both take it cell by cell from `_copy_cell`."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from workbench.core.base.intrinsics import popcount
from workbench.core.base.kernels import Bytes, Codes, Index, Ints, Ints2, Text, inlined, kernel

Tokens = tuple[Bytes, Codes, Bytes, Ints, Ints, Ints]
"""The text of all cells, each one's offset in it and whether it was quoted. Then each record's first cell, its first
byte and the lines before it. A record whose quote is not closed has no cells."""

Words = NDArray[np.uint64]
"""A view of text in which entry n holds the eight bytes from n on, the first in its lowest bits."""

ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)

_QUOTE, _BACKSLASH, _LINE_FEED, _RETURN, _SPACE, _TAB, _ZERO = b'"\\\n\r \t0'
_LITERAL, _OPEN = -1, -2
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@inlined
def not_digits(word: np.uint64) -> np.uint64:
    """The lowest bit of each such byte."""
    apart = word ^ ONES * np.uint64(_ZERO)
    return (((apart & ~_HIGH_BITS) + ONES * np.uint64(0x76) | apart) & _HIGH_BITS) >> np.uint64(7)


@inlined
def _before(mark: int, word: np.uint64) -> np.uint64:
    """All the bits of the bytes before the first that is `mark` or a line feed."""
    marks, feeds = word ^ (ONES * np.uint64(mark)), word ^ (ONES * np.uint64(_LINE_FEED))
    hits = (((marks - ONES) & ~marks | (feeds - ONES) & ~feeds) & _HIGH_BITS) >> np.uint64(7)
    return ~hits & (hits - np.uint64(1))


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
        passed = popcount(_before(mark, word)) >> 3
        if passed < 8:
            return length + passed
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


@inlined
def _copy_cell(
    data: Text, words: Words, at: int, delimiter: int, out: Bytes, out_words: Words, size: int
) -> tuple[int, int, int, int, bool]:
    """Copy the next value, by the rules that `records.py` states. Returns where its cell starts and ends, the size of
    `out`, the value's line feeds and whether it was quoted. The end is `_OPEN` if its quote is never closed.
    """
    while _is_blank(data[Index(at)], delimiter):
        at += 1
    if data[Index(at)] == _QUOTE:
        end, grown, feeds = _unquote(data, words, at, delimiter, out, out_words, size)
        if end != _LITERAL:
            return at, end, grown, feeds, True
    length = _copy_to(delimiter, data, words, at, out, out_words, size)
    end = at + length
    while length and _is_blank(data[Index(at + length - 1)], delimiter):
        length -= 1
    return at, end, size + length, 0, False


@kernel
def split(data: Text, delimiter: int) -> Tokens:
    """The text must end in a line feed. That of the cells has eight bytes to spare."""
    lines, most_cells, highest = np.int32(0), np.int32(0), np.uint8(_SPACE if delimiter == _SPACE else _LINE_FEED)
    for index in range(len(data)):
        byte = data[Index(index)]
        lines = np.int32(lines + (byte == np.uint8(_LINE_FEED)))
        most_cells = np.int32(most_cells + ((byte == np.uint8(delimiter)) | (byte <= highest)))
    out, offsets = np.empty(len(data) + 8, np.uint8), np.empty(most_cells + 1, np.int32)
    quoted, records = np.zeros(most_cells, np.uint8), np.zeros((3, lines + 1), np.int64)
    starts, begins, above = records[0], records[1], records[2]
    words = as_strided(data[:0].view(np.uint64), (max(0, len(data) - 7),), (1,))
    out_words = as_strided(out[:0].view(np.uint64), (len(data) + 1,), (1,))
    at = size = cells = record = line = offsets[0] = 0
    while at < len(data):
        at, end, grown, feeds, is_quoted = _copy_cell(data, words, at, delimiter, out, out_words, size)
        if is_quoted:
            quoted[Index(cells)], line = end >= 0, line + feeds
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


@inlined
def _shape(words: Words, at: int, stop: int, key: np.uint64) -> np.uint64:
    """A hash of `key` and some bytes, with each digit as 0."""
    while True:
        word = words[Index(at)]
        word &= ~((not_digits(word) ^ ONES) * np.uint64(15))
        word &= ~np.uint64(0) if stop - at >= 8 else (np.uint64(1) << np.uint64(8 * (stop - at))) - np.uint64(1)
        at, key = at + 8, ((key ^ key >> np.uint64(32)) + word) * _MIXER
        if at >= stop:
            return key


@inlined
def _is_less(data: Text, words: Words, at: int, stop: int, other: int) -> bool:
    """Than the text of the same length at `other`, which comes earlier."""
    while at + 8 <= stop and words[Index(at)] == words[Index(other)]:
        at, other = at + 8, other + 8
    while at < stop and data[Index(at)] == data[Index(other)]:
        at, other = at + 1, other + 1
    return at < stop and data[Index(at)] < data[Index(other)]


@kernel
def survey(data: Text, delimiter: int, least: int, width: int, most_shapes: int) -> tuple[Bytes, Ints2, Ints]:
    """The shapes at each place, as `tally.py` has them. It keeps the text of only the first cell of each.

    Returns that text, and for each shape its place, where its text starts and stops, whether it is quoted and how many
    cells have it. Also, at each place, where the last cell starts if the cells never decrease, and otherwise -1.

    It finds none unless each record has from `least` to `width` cells. Shapes are told apart by a hash of 64 bits.
    """
    out, room = np.empty(len(data) + 8, np.uint8), min(width * most_shapes, len(data))
    words = as_strided(data[:0].view(np.uint64), (max(0, len(data) - 7),), (1,))
    out_words, bits = as_strided(out[:0].view(np.uint64), (len(data) + 1,), (1,)), int(np.log2(room)) + 3
    keys, entries, found = np.zeros(1 << bits, np.uint64), np.empty(1 << bits, np.int32), np.zeros((room, 5), np.int64)
    lasts, known, newest = np.full(width, len(data)), np.zeros(width, np.int64), np.zeros(width, np.int64)
    at = place = size = kept = 0
    while at < len(data):
        first, at, stop, _, is_quoted = _copy_cell(data, words, at, delimiter, out, out_words, kept)
        if at == _OPEN:
            return out, found[:0], lasts
        salt = np.uint64(4 * place + 4 + 2 * is_quoted + (data[Index(first + is_quoted)] == _ZERO))
        key = _shape(out_words, kept, stop, salt * _MIXER)
        slot = key >> np.uint64(64 - bits)
        while keys[slot] != key and keys[slot] != 0:
            slot = (slot + Index(1)) & Index(len(keys) - 1)
        if keys[slot] == 0 and known[place] < most_shapes:
            keys[slot], entries[slot], newest[place] = key, size, size
            found[size, 0], found[size, 1], found[size, 2], found[size, 3] = place, kept, stop, is_quoted
            size, kept, known[place] = size + 1, stop, known[place] + 1
        found[Index(entries[slot] if keys[slot] == key else newest[place]), 4] += 1
        last = lasts[Index(place)]
        if last >= 0:
            lasts[Index(place)] = -1 if last < first and _is_less(data, words, first, at, last) else first
        place += 1
        if data[Index(at)] == _LINE_FEED:
            if place < least and (place > 1 or at > first):
                return out, found[:0], lasts
            place = 0
        elif place == width:
            return out, found[:0], lasts
        at += 1
    return out, found[:size], lasts
