"""The per-row part of conditions and aggregates: a stack machine over floats, in which NaN is null.

A partial match is a line of floats, whose registers hold totals and the slots of kept rows. Slot 0 is a row of nulls.
A text is the number of its place in `RowArrays.texts`. A whole number that no float can hold is the nearest float, and
its difference from that on a second stack.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Bytes, Floats, Floats2, Ints, Ints2, inlined
from workbench.core.rows.columns import EXACT_LIMIT

STATE, START, TRAIL, REGISTERS = range(4)
"""The columns of a partial match."""

PARTITION, BEFORE, ORDINAL, TIME, READING, ORDER, CLOSED_AT, PARENT, FACTS = range(9)
"""The columns of `facts`. CLOSED_AT is the ordinal of the row that closes this one, or 0 if it opens nothing."""

TERM, TOTAL, CLOSES, INSIDE, NULL, TRUTH, NOT, IS_NULL, NEGATE, ABS, SQRT, LN, SCALE, IF, REST = range(15)
ADD, SUBTRACT, MULTIPLY, DIVIDE, MODULO, POWER, LEAST, GREATEST, COALESCE, AND, OR, COMPARE, DISTINCT = range(15, 28)
"""An instruction is one of these and two operands. From ADD on, they take two values."""

LOW_BITS = 4096
"""REST reads a term that has a whole number modulo this, which is over twice as much as rounding can change it."""

BELOW, EQUAL, ABOVE = 1, 2, 4
"""COMPARE's first operand is the sum of the outcomes that make it true. Its second says whether they are texts."""

KEEP_FIRST, KEEP_LAST, KEEP_MIN, KEEP_MAX, KEEP_SUM, KEEP_COUNT, KEEP_VARIABLE = range(7)
"""An update is a variable or -1 for any, one of these, a register, an offset or a term, and whether that is text."""

THIS_ROW = -1


class RowArrays(NamedTuple):
    """The kept rows. `values` has a column for each term: a part of a condition that DuckDB has worked out."""

    facts: Ints2
    values: Floats2
    text_starts: Ints
    texts: Bytes


class Bytecode(NamedTuple):
    """A variable needs its term in `tests` to be true, if it has one, and then its stretch of `code`.

    The first `keyed` columns of a partial match are all that conditions can see of it. `blank` is one without rows.
    """

    tests: Ints
    code_starts: Ints
    code: Ints2
    updates: Ints2
    blank: Floats
    stack: Floats
    rests: Floats
    keyed: int


@inlined
def order_of(rows: RowArrays, one: float, other: float, is_text: int) -> int:
    if not is_text:
        return BELOW if one < other else ABOVE if one > other else EQUAL
    a, b = rows.text_starts[int(one)], rows.text_starts[int(other)]
    a_length, b_length = rows.text_starts[int(one) + 1] - a, rows.text_starts[int(other) + 1] - b
    for at in range(min(a_length, b_length)):
        if rows.texts[a + at] != rows.texts[b + at]:
            return BELOW if rows.texts[a + at] < rows.texts[b + at] else ABOVE
    return BELOW if a_length < b_length else ABOVE if a_length > b_length else EQUAL


@inlined
def take_row(updates: Ints2, rows: RowArrays, lines: Floats2, line: int, variable: int, slot: int) -> None:
    """Update a partial match's registers for one more row."""
    for update in range(len(updates)):
        if updates[update, 0] >= 0 and updates[update, 0] != variable:
            continue
        kind, register, operand = updates[update, 1], updates[update, 2], updates[update, 3]
        if kind == KEEP_LAST:
            for back in range(operand):
                lines[line, register + back] = lines[line, register + back + 1]
            lines[line, register + operand] = slot
        elif kind == KEEP_FIRST:
            if lines[line, register] == 0:  # the next register counts the rows passed over
                if lines[line, register + 1] == operand:
                    lines[line, register] = slot
                else:
                    lines[line, register + 1] += 1
        elif kind == KEEP_VARIABLE:
            lines[line, register] = variable
        elif kind == KEEP_COUNT:
            lines[line, register] += operand < 0 or not math.isnan(rows.values[slot, operand])
        elif not math.isnan(rows.values[slot, operand]):
            value, held = rows.values[slot, operand], lines[line, register]
            if kind == KEEP_SUM:
                lines[line, register] = value if math.isnan(held) else held + value
            elif held == 0 or order_of(rows, value, rows.values[int(held), operand], updates[update, 4]) == (
                BELOW if kind == KEEP_MIN else ABOVE
            ):
                lines[line, register] = slot


@inlined
def combined(rows: RowArrays, operation: int, first: int, is_text: int, a: float, b: float) -> float:
    if operation <= POWER:
        if operation == ADD:
            return a + b
        if operation == SUBTRACT:
            return a - b
        if operation == MULTIPLY:
            return a * b
        if operation == DIVIDE:
            return a / b
        return np.fmod(a, b) if operation == MODULO else math.nan if math.isnan(a) or math.isnan(b) else a**b
    if operation == AND:
        return 0.0 if a == 0 or b == 0 else a * b
    if operation == OR:
        return 1.0 if a == 1 or b == 1 else a + b
    if math.isnan(a) or math.isnan(b):
        if operation == DISTINCT:
            return 1.0 if math.isnan(a) != math.isnan(b) else 0.0
        return math.nan if operation == COMPARE else b if math.isnan(a) else a
    order = order_of(rows, a, b, is_text)
    if operation >= COMPARE:
        return 1.0 if order & first else 0.0
    return b if (operation == LEAST and order == ABOVE) or (operation == GREATEST and order == BELOW) else a


@inlined
def exactly(
    operation: int, first: int, a: float, a_rest: float, b: float, b_rest: float, rough: float
) -> tuple[float, float]:
    """The result and its rest, where `combined` has given a `rough` one of numbers that may be too large for it."""
    if operation >= COMPARE and a == b:
        return 1.0 if first & (BELOW if a_rest < b_rest else ABOVE if a_rest > b_rest else EQUAL) else 0.0, 0.0
    if operation in (LEAST, GREATEST) and a == b:
        return a, min(a_rest, b_rest) if operation == LEAST else max(a_rest, b_rest)
    if LEAST <= operation <= COALESCE:
        return rough, a_rest if rough == a else b_rest
    fits = abs(a) < 2.0**63 and abs(b) < 2.0**63 and abs(rough) < 2.0**63 - LOW_BITS and a % 1 == 0 and b % 1 == 0
    if not fits or operation > MODULO or operation == DIVIDE:
        return rough, 0.0
    x, y = int(a) + int(a_rest), int(b) + int(b_rest)
    if operation == MODULO:
        whole = abs(x) % abs(y) * (-1 if x < 0 else 1)
    else:
        whole = x + y if operation == ADD else x - y if operation == SUBTRACT else x * y
    return float(whole), float(whole - int(float(whole)))


@inlined
def holds(program: Bytecode, rows: RowArrays, lines: Floats2, line: int, variable: int, slot: int) -> bool:
    """Whether the variable's code is true of a partial match that has just taken the row."""
    stack, rests, top = program.stack, program.rests, 0
    stack[0] = 1.0
    for at in range(program.code_starts[variable], program.code_starts[variable + 1]):
        operation, first, second = program.code[at, 0], program.code[at, 1], program.code[at, 2]
        if operation <= NULL:
            top += 1
            rests[top] = 0.0
            if operation == TERM:
                stack[top] = rows.values[slot if first == THIS_ROW else int(lines[line, first]), second]
            elif operation == TOTAL:
                stack[top] = lines[line, first]
            elif operation == NULL:
                stack[top] = math.nan
            else:
                opener, now = int(lines[line, first]), rows.facts[slot, ORDINAL]
                closed_at = rows.facts[opener, CLOSED_AT]
                stack[top] = closed_at == now if operation == CLOSES else closed_at > now and opener != slot
        elif operation >= ADD:
            top -= 1
            a, b = stack[top], stack[top + 1]
            stack[top] = rough = combined(rows, operation, first, second, a, b)
            if abs(a) >= EXACT_LIMIT or abs(b) >= EXACT_LIMIT or abs(rough) >= EXACT_LIMIT:
                stack[top], rests[top] = exactly(operation, first, a, rests[top], b, rests[top + 1], rough)
        elif operation == REST:
            if abs(stack[top]) >= EXACT_LIMIT:
                low = rows.values[slot if first == THIS_ROW else int(lines[line, first]), second]
                rests[top] = (low - stack[top] % LOW_BITS + LOW_BITS / 2) % LOW_BITS - LOW_BITS / 2
        elif operation == IF:
            top -= 2
            chosen = top + 1 if stack[top] == 1 else top + 2
            stack[top], rests[top] = stack[chosen], rests[chosen]
        elif operation in (NEGATE, ABS):
            if operation == NEGATE or stack[top] < 0:
                stack[top], rests[top] = -stack[top], -rests[top]
        else:
            rests[top] = 0.0
            if operation == TRUTH:
                stack[top] = 1.0 if abs(stack[top]) > 0 else stack[top]
            elif operation == NOT:
                stack[top] = 1 - stack[top]
            elif operation == IS_NULL:
                stack[top] = math.isnan(stack[top])
            elif operation == SCALE:
                stack[top] /= first
            else:
                stack[top] = np.sqrt(stack[top]) if operation == SQRT else np.log(stack[top])
    return stack[top] == 1
