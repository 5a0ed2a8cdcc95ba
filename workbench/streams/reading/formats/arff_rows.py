"""The kernel that finds the cells of ARFF rows."""

import numpy as np

from workbench.core.base.kernels import Bytes, Codes, Ints, Text, inlined, kernel

_DOUBLE, _SINGLE, _BACKSLASH, _COMMA, _COMMENT, _OPEN, _CLOSE = b"\"'\\,%{}"
_LINE_FEED, _RETURN, _TAB, _SPACE, _ZERO, _NINE, _N, _R, _T = b"\n\r\t 09nrt"


@inlined
def _past_blanks(data: Text, at: int) -> int:
    while data[at] in (_SPACE, _TAB, _RETURN):
        at += 1
    return at


@inlined
def _copy_value(data: Text, at: int, out: Bytes, size: int, is_sparse: bool, at_blanks: bool) -> tuple[int, int]:
    """Returns the place of what follows it, which is -1 if its quote is not closed, and the new size of `out`."""
    quote, first = data[at], size
    if quote not in (_SINGLE, _DOUBLE):
        while data[at] not in (_COMMA, _LINE_FEED, _COMMENT) and not (is_sparse and data[at] == _CLOSE):
            if at_blanks and data[at] <= _SPACE:
                return _past_blanks(data, at + 1), size
            out[size] = data[at]
            at, size = at + 1, size + 1
        while size > first and out[size - 1] <= _SPACE:
            size -= 1
        return at, size
    at += 1
    while data[at] != quote:
        is_escaped = data[at] == _BACKSLASH
        at += is_escaped
        byte = data[at]
        if byte == _LINE_FEED:
            return -1, size
        out[size] = byte
        if is_escaped and byte in (_N, _R, _T):
            out[size] = _LINE_FEED if byte == _N else _RETURN if byte == _R else _TAB
        at, size = at + 1, size + 1
    return _past_blanks(data, at + 1), size


@kernel
def split(data: Text, width: int, tries_blanks: bool) -> tuple[Bytes, Codes, Bytes, Ints, Ints, Ints, Ints]:
    """As `delimited.split`, and then each cell's place in a sparse row, or -1. A row's weight is passed over.

    A row that commas leave short is split again, at blanks too.
    """
    lines = marks = 0
    for at in range(len(data)):
        lines += data[at] == _LINE_FEED
        marks += data[at] <= _SPACE or data[at] in (_COMMA, _OPEN, _SINGLE, _DOUBLE)
    out, offsets, quoted = np.empty(len(data), np.uint8), np.zeros(marks + 1, np.int32), np.zeros(marks, np.uint8)
    starts, begins, places = np.zeros(lines + 1, np.int64), np.zeros(lines + 1, np.int64), np.empty(marks, np.int64)
    size = cells = record = 0
    at_blanks = False
    while record < lines:
        at = _past_blanks(data, begins[record])
        is_sparse = data[at] == _OPEN
        is_whole = False
        if is_sparse:
            at = _past_blanks(data, at + 1)
            places[cells], offsets[cells + 1] = width, size
            cells, is_whole = cells + 1, data[at] == _CLOSE
        while not is_whole:
            at, place = _past_blanks(data, at), -1
            while is_sparse and _ZERO <= data[at] <= _NINE and place < width:
                at, place = at + 1, 10 * max(place, 0) + data[at] - _ZERO
            if is_sparse and not (0 <= place < width and data[at] in (_SPACE, _TAB)):
                break
            at = _past_blanks(data, at)
            if not is_sparse and data[at] == _OPEN and cells - starts[record] == width:
                is_whole = True
                break
            places[cells], quoted[cells] = place, data[at] in (_SINGLE, _DOUBLE)
            at, size = _copy_value(data, at, out, size, is_sparse, at_blanks)
            cells += 1
            offsets[cells] = size
            if at_blanks and at >= 0 and data[at] not in (_COMMA, _LINE_FEED, _COMMENT):
                continue
            if at < 0 or data[at] != _COMMA:
                is_whole = at >= 0 and (data[at] == _CLOSE if is_sparse else data[at] in (_LINE_FEED, _COMMENT))
                break
            at += 1
        is_short = not is_whole or cells - starts[record] < width
        at_blanks = tries_blanks and is_short and not (is_sparse or at_blanks)
        if at_blanks or not is_whole:
            cells = starts[record]
            size = offsets[cells]
        if at_blanks:
            continue
        at = max(at, begins[record])
        while data[at] != _LINE_FEED:
            at += 1
        starts[record + 1], begins[record + 1] = cells, at + 1
        record += 1
    return out[:size], offsets[: cells + 1], quoted[:cells], starts, begins, np.arange(lines), places[:cells]
