"""Kernels over the `buffers` and `starts` of a grid. They read its text a word of eight bytes at a time."""

import functools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.core.base.intrinsics import popcount
from workbench.core.base.kernels import Bytes, Codes, Floats2, Index, Ints, Offsets, Text, inlined, kernel
from workbench.streams.reading.splitting.delimited import ONES, not_digits

_ZERO, _NINE, _MINUS, _SPACE = b"09- "
_POWERS = np.array([float(10**power) for power in range(23)])
"""Those of ten that a float holds exactly."""

_TILE = 256
"""So many records stay in the processor's cache while each of their columns is dealt with."""


@inlined
def _span(offsets: Offsets, starts: Ints, record: int, place: int) -> tuple[int, int]:
    """Where a record's cell starts, and its length. One that it lacks is empty."""
    cell = starts[Index(record)] + place
    if cell >= starts[Index(record + 1)]:
        return 0, 0
    return offsets[Index(cell)], offsets[Index(cell + 1)] - offsets[Index(cell)]


@inlined
def _digits(text: Text, at: int, stop: int, number: int) -> tuple[int, int]:
    """Add digits to a number, up to 18 in all."""
    while at < stop and _ZERO <= text[Index(at)] <= _NINE and number < 10**17:
        at, number = at + 1, 10 * number + text[Index(at)] - _ZERO
    return at, number


@inlined
def _halves(number: float) -> tuple[float, float]:
    scaled = number * (2.0**27 + 1)
    high = scaled - (scaled - number)
    return high, number - high


@inlined
def _quotient(number: int, power: float) -> float:
    """Correctly rounded, or NaN if it is too near a tie to tell. Dekker's product gives the exact remainder."""
    rough = number / power
    if number <= 2**53:
        return rough
    (a, b), (c, d), product = _halves(rough), _halves(power), rough * power
    error = a * c - product + a * d + b * c + b * d
    rest = (float(number) - product - error + (number - int(float(number)))) / power
    return rough + rest if rough + rest * (1 + 1e-9) == rough + rest * (1 - 1e-9) else np.nan


@inlined
def _short_number(word: np.uint64, length: int, decimal: int) -> float:
    """From up to eight characters at the start of a word. It has no branch, so that several are done at a time."""
    is_negative = word & np.uint64(255) == np.uint64(_MINUS)
    word, size = word >> np.uint64(8 * is_negative), length - is_negative
    is_odd = (size < 1) | (length > 8) | (not_digits(word) & np.uint64(1) != 0)
    is_odd |= (size > 1) & (word & np.uint64(0xF0FF) == np.uint64(0x3030))
    shift = np.uint64(64 - 8 * size) & np.uint64(63)
    apart, mark = (word ^ ONES * np.uint64(_ZERO)) << shift, not_digits(word) << shift
    before = mark - np.uint64(mark != 0)
    after = ~(before | mark * np.uint64(255))
    is_odd |= (mark & before != 0) | ((apart ^ ONES * np.uint64(decimal ^ _ZERO)) & ~(after | before) != 0)
    digits = apart & after | (apart & before) << np.uint64(8)
    digits = (digits * np.uint64(10) + (digits >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
    digits = (digits * np.uint64(100) + (digits >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
    number = np.int32(digits * np.uint64(10_000) + (digits >> np.uint64(32)))
    places = popcount(after) >> 3
    power = (10.0 if places & 1 else 1.0) * (100.0 if places & 2 else 1.0) * (1e4 if places & 4 else 1.0)
    return np.nan if is_odd else number / (-power if is_negative else power)


@inlined
def _long_number(text: Text, at: int, stop: int, decimal: int) -> float:
    first = at + (text[Index(at)] == _MINUS)
    point, number = _digits(text, first, stop, 0)
    if not 0 < point - first <= 15 or (point - first > 1 and text[Index(first)] == _ZERO):
        return np.nan
    value = float(number)
    if point < stop:
        end, number = _digits(text, point + 1, stop, number)
        if text[Index(point)] != decimal or end < stop or end - point > len(_POWERS):
            return np.nan
        value = _quotient(number, _POWERS[Index(end - point - 1)])
    return -value if first > at else value


@kernel
def plain_numbers(offsets: Offsets, text: Text, starts: Ints, places: Ints, decimals: Bytes) -> Floats2:
    """For each place, the values of cells such as -12.5, and NaN for any others."""
    words = as_strided(text[:0].view(np.uint64), (len(text) - 7,), (1,))
    values, heads, lengths = (
        np.empty((len(places), len(starts) - 1)),
        np.empty(_TILE, np.uint64),
        np.empty(_TILE, np.int64),
    )
    for tile in range(0, len(starts) - 1, _TILE):
        for column in range(len(places)):
            place, decimal, own, longest = places[column], decimals[column], values[column, tile : tile + _TILE], 0
            for at in range(len(own)):
                first, length = _span(offsets, starts, tile + at, place)
                heads[at], lengths[at], longest = words[Index(first)], length, max(longest, length)
            for at in range(len(own)):
                own[at] = _short_number(heads[at], lengths[at], decimal)
            for at in range(len(own) if longest > 8 else 0):
                first, length = _span(offsets, starts, tile + at, place)
                if length > 8:
                    own[at] = _long_number(text, first, first + length, decimal)
    return values


@functools.lru_cache(64)
def suspects(marks: tuple[str, ...]) -> Bytes:
    """By length and first byte, the cells that may be a mark, or start with a space, an apostrophe or =."""
    found = np.zeros((16, 256), np.uint8)
    found[0] = found[:, [*range(33), *b"'=", 0xC2, 0xE1, 0xE2, 0xE3]] = 1  # the last four start other spaces
    for mark in filter(None, map(str.encode, marks)):
        found[min(len(mark), 15), mark[0]] = 1
    return found.ravel()


@kernel
def gather(offsets: Offsets, text: Text, starts: Ints, place: int, suspect: Bytes) -> tuple[Codes, Bytes, bool]:
    """The cells at one place, and whether they are clean: none is `suspect`, or may end in a space."""
    firsts, ends, size = np.empty(len(starts) - 1, np.int32), np.zeros(len(starts), np.int32), 0
    for record in range(len(firsts)):
        firsts[record], length = _span(offsets, starts, record, place)
        ends[record + 1] = size = size + length
    out, doubts = np.empty(size + 8, np.uint8), 0
    words = as_strided(text[:0].view(np.uint64), (len(text) - 7,), (1,))
    out_words = as_strided(out[:0].view(np.uint64), (size + 1,), (1,))
    for record in range(len(firsts)):
        first, to, length, at = firsts[record], ends[record], ends[record + 1] - ends[record], 0
        while at < length:
            out_words[Index(to + at)] = words[Index(first + at)]
            at += 8
        last = text[Index(max(first + length - 1, 0))]
        is_symbol = last > 127 and text[Index(first + length - 2)] < 0xC3  # as against a letter
        doubts += suspect[Index(256 * min(length, 15) + text[Index(first)])] + (last <= _SPACE) + is_symbol
    return ends, out, doubts == 0
