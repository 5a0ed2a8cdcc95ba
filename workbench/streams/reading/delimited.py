"""Kernels that find the records and cells of delimited text, which must end in a line feed.

Quotes work as in RFC 4180, with spaces allowed around them. One that is never closed costs only its own line, and one
that closes in the middle of a cell is ordinary text. As a delimiter, a space stands for any run of spaces and tabs.
"""

import numpy as np

from workbench.core.base.kernels import Bytes, Codes, Index, Ints, Offsets, Text, inlined, kernel

_QUOTE, _LINE_FEED, _RETURN, _SPACE, _TAB, _ZERO, _NINE = b'"\n\r \t09'
_LITERAL, _OPEN, _UNSEEN = -1, -2, -3


@inlined
def _is_blank(byte: int, delimiter: int) -> bool:
    return byte in (_SPACE, _RETURN) or (byte == _TAB and delimiter != _TAB)


@inlined
def _ends_cell(byte: int, delimiter: int) -> bool:
    return byte in (delimiter, _LINE_FEED) or (delimiter == _SPACE and byte in (_TAB, _RETURN))


@inlined
def _closing_quote(data: Text, at: int, delimiter: int) -> int:
    """Of the value that opens just before `at`."""
    spans_lines = False
    while at < len(data):
        if data[Index(at)] != _QUOTE:
            spans_lines |= data[Index(at)] == _LINE_FEED
        elif data[at + 1] == _QUOTE:
            at += 1
        else:
            after = at + 1
            while _is_blank(data[after], delimiter) and not _ends_cell(data[after], delimiter):
                after += 1
            return at if _ends_cell(data[after], delimiter) else _OPEN if spans_lines else _LITERAL
        at += 1
    return _UNSEEN


@kernel
def last_record_end(data: Text, delimiter: int, gives_up: bool) -> tuple[int, bool]:
    """Just past the last whole record, and whether every quoted value up to there exactly fills its cell."""
    at = end = 0
    is_tidy = was_tidy = True
    while at < len(data):
        while data[Index(at)] != _QUOTE and data[Index(at)] != _LINE_FEED:
            at += 1
        cell = at
        while cell and _is_blank(data[cell - 1], delimiter) and not _ends_cell(data[cell - 1], delimiter):
            cell -= 1
        if data[at] == _QUOTE and (not cell or _ends_cell(data[cell - 1], delimiter)):
            close = _closing_quote(data, at + 1, delimiter)
            if close == _UNSEEN and not gives_up:
                break
            is_tidy = is_tidy and close >= 0 and at == cell and _ends_cell(data[close + 1], delimiter)
            at = max(at, close)
            while close < _LITERAL and data[at] != _LINE_FEED:
                at += 1
        if data[at] == _LINE_FEED:
            end, was_tidy = at + 1, is_tidy
        at += 1
    return end, was_tidy


@kernel
def split(data: Text, delimiter: int) -> tuple[Bytes, Codes, Bytes, Ints, Ints, Ints]:
    """The text of all cells, each one's offset in it and whether it was quoted; then, for each record, its first cell,
    its first byte and the lines before it. A record whose quote is not closed has no cells.
    """
    lines = marks = 0
    for at in range(len(data)):
        lines += data[at] == _LINE_FEED
        marks += _ends_cell(data[at], delimiter)
    out, offsets, quoted = np.empty(len(data), np.uint8), np.zeros(marks + 1, np.int32), np.zeros(marks, np.uint8)
    starts, begins, above = np.zeros(lines + 1, np.int64), np.zeros(lines + 1, np.int64), np.zeros(lines + 1, np.int64)
    at = size = cells = records = line = 0
    while at < len(data):
        while _is_blank(data[at], delimiter):
            at += 1
        close = _closing_quote(data, at + 1, delimiter) if data[at] == _QUOTE else _LITERAL
        quoted[cells], stop = close >= 0, delimiter
        if close < _LITERAL:
            cells, stop = starts[records], _LINE_FEED
            size = offsets[cells]
        elif close >= 0:
            at += 1
            while at < close:
                out[size] = data[at]
                size, line = size + 1, line + (data[at] == _LINE_FEED)
                at += 2 if data[at] == _QUOTE else 1
        while not _ends_cell(data[at], stop):
            out[size] = data[at]
            size, at = size + (close == _LITERAL), at + 1
        if close == _LITERAL:
            while size > offsets[cells] and _is_blank(out[size - 1], delimiter):
                size -= 1
        is_trailing_gap = (
            delimiter == _SPACE and close == _LITERAL and size == offsets[cells] and cells > starts[records]
        )
        if close >= _LITERAL and not is_trailing_gap:
            cells += 1
            offsets[cells] = size
        at += 1
        if data[at - 1] == _LINE_FEED:
            records, line = records + 1, line + 1
            starts[records], begins[records], above[records] = cells, at, line
    return (
        out[:size],
        offsets[: cells + 1],
        quoted[:cells],
        starts[: records + 1],
        begins[: records + 1],
        above[:records],
    )


@kernel
def is_clean(offsets: Offsets, data: Text, suspects: Bytes) -> bool:
    """Whether no cell is empty, may have a space at either end, or is marked in `suspects` by first byte and length."""
    for cell in range(len(offsets) - 1):
        start, stop = offsets[cell], offsets[cell + 1]
        if start == stop or data[stop - 1] <= _SPACE or suspects[16 * np.int64(data[start]) + min(stop - start, 15)]:
            return False
        if data[stop - 1] > 127 and stop - start > 1 and (data[stop - 2] < 0xC3):  # a symbol or space, not a letter
            return False
    return True


@kernel
def has_padded_number(data: Text, delimiter: int, is_number: Bytes) -> bool:
    """Whether tidy text has a cell such as 007 in any of the marked columns."""
    first, second, third = data[:-2], data[1:-1], data[2:]
    mark, hits = np.uint8(delimiter), np.uint8(data[0] == _ZERO)
    for at in range(
        len(third)
    ):  # branchless, so that a block with no such cell at all is dismissed many bytes at a time
        is_edge = (first[at] == mark) | (first[at] <= np.uint8(_QUOTE))
        hits |= np.uint8(
            is_edge & (second[at] == np.uint8(_ZERO)) & (np.uint8(third[at] - np.uint8(_ZERO)) < np.uint8(10))
        )
    column, is_quoted, is_start = 0, False, True
    for at in range(len(data) if hits else 0):
        byte = data[at]
        if byte == _QUOTE:
            is_quoted = not is_quoted
        elif byte in (delimiter, _LINE_FEED) and not is_quoted:
            column, is_start = 0 if byte == _LINE_FEED else column + 1, True
        elif is_start and byte != _SPACE:
            is_start = False
            if byte == _ZERO and column < len(is_number) and is_number[column] and _ZERO <= data[at + 1] <= _NINE:
                return True
    return False
