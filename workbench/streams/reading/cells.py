"""Kernels over the cells of a grid. Each record has those from its entry in `starts` to its entry in `stops`."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from workbench.core.base.kernels import Bytes, Floats2, Index, Ints, Ints2, Offsets, Text, inlined, kernel
from workbench.streams.reading.delimited import HIGH_BITS, ONES

_ZERO, _NINE, _MINUS = b"09-"
_POWERS = np.array([float(10**power) for power in range(23)])
"""Those of ten that a float holds exactly."""

_TILE = 256
"""So many records stay in the processor's cache while each of their columns is dealt with."""

_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
def _plain_number(text: Text, at: int, stop: int, decimal: int) -> float:
    is_negative = text[Index(at)] == _MINUS
    first = at + is_negative
    point, number = _digits(text, first, stop, 0)
    if not 0 < point - first <= 15 or (point - first > 1 and text[Index(first)] == _ZERO):
        return np.nan
    value = float(number)
    if point < stop:
        end, number = _digits(text, point + 1, stop, number)
        if text[Index(point)] != decimal or end < stop or end - point > len(_POWERS):
            return np.nan
        value = _quotient(number, _POWERS[Index(end - point - 1)])
    return -value if is_negative else value


@kernel
def plain_numbers(
    offsets: Offsets, text: Text, starts: Ints, stops: Ints, places: Ints, decimals: Bytes
) -> tuple[Floats2, Ints]:
    """For each place, the values of cells such as -12.5 and NaN for any others, and how many those others are."""
    values, others = np.empty((len(places), len(starts))), np.zeros(len(places), np.int64)
    for tile in range(0, len(starts), _TILE):
        for column in range(len(places)):
            place, decimal, own = places[column], decimals[column], values[column]
            for record in range(tile, min(tile + _TILE, len(starts))):
                cell, value = starts[Index(record)] + place, np.nan
                if cell < stops[Index(record)]:
                    value = _plain_number(text, offsets[Index(cell)], offsets[Index(cell + 1)], decimal)
                own[Index(record)] = value
                if value != value:
                    others[column] += 1
    return values, others


@inlined
def _hashed(key: np.uint64, word: np.uint64) -> np.uint64:
    """With eight more bytes, whose digits all count as 0."""
    apart = word ^ (ONES * np.uint64(_ZERO))  # a digit is now below 10, so adding 0x76 leaves its high bit clear
    digits = (~((apart & ~HIGH_BITS) + ONES * np.uint64(0x76) | apart) & HIGH_BITS) >> np.uint64(7)
    key = (key ^ (word & ~(digits * np.uint64(15)))) * _MIXER
    return key ^ (key >> np.uint64(32))


@kernel
def shapes(offsets: Offsets, text: Text, quoted: Bytes, starts: Ints, stops: Ints, width: int) -> Ints2:
    """The place, first cell and count of each shape at each place. `tally.py` says what a shape is.

    Shapes are told apart by a hash of 64 bits. The text must have eight bytes to spare.
    """
    words = as_strided(text[:0].view(np.uint64), (len(text) - 7,), (1,))
    found, keys, slots = np.empty((256, 3), np.int64), np.empty(256, np.uint64), np.full(1024, -1, np.int32)
    size = 0
    for tile in range(0, len(starts), _TILE):
        if size + _TILE * width > len(keys):
            room = 2 * size + min(_TILE, len(starts)) * width
            found, keys = (
                np.concatenate((found, np.empty((room, 3), np.int64))),
                np.append(keys, np.empty(room, np.uint64)),
            )
            slots = np.full(4 << int(np.log2(len(keys))), -1, np.int32)
            for entry in range(size):
                slots[_slot(slots, keys, keys[entry])] = entry
        for place in range(width):
            salt = _hashed(np.uint64(place) * _MIXER, np.uint64(0))
            for record in range(tile, min(tile + _TILE, len(starts))):
                cell = starts[Index(record)] + place
                if cell >= stops[Index(record)]:
                    continue
                at, stop = np.int64(offsets[Index(cell)]), np.int64(offsets[Index(cell + 1)])
                is_padded = (at < stop) & (text[Index(at)] == _ZERO)
                key = (salt + np.uint64(4 * (stop - at) + 2 * is_padded + quoted[Index(cell)])) * _MIXER
                while stop - at >= 8:
                    key, at = _hashed(key, words[Index(at)]), at + 8
                key = _hashed(key, words[Index(at)] & ((np.uint64(1) << np.uint64(8 * (stop - at))) - np.uint64(1)))
                slot = _slot(slots, keys, key)
                if slots[slot] < 0:
                    slots[slot], keys[size], found[size, 0], found[size, 1], found[size, 2] = size, key, place, cell, 0
                    size += 1
                found[Index(slots[slot]), 2] += 1
    return found[:size]


@inlined
def _slot(slots: Offsets, keys: np.ndarray, key: np.uint64) -> np.uint64:
    """The one that has this key, or else the one to give it."""
    mask = Index(len(slots) - 1)
    slot = key & mask
    while slots[slot] >= 0 and keys[Index(slots[slot])] != key:
        slot = (slot + Index(1)) & mask
    return slot
