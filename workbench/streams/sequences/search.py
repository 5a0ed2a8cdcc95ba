"""Running the automaton: all the partial matches of a partition take each row together, as in Pike's regex machine.

A partition's partial matches are consecutive lines of an arena, by first row and then by preference. Taking a row
writes a new list at the arena's top and leaves the old one alone, so a step that runs out of room can be done again.
A line whose state is DONE is a whole match, which waits while a preferred one may yet succeed.

Of two lines in one state with the same keyed registers, the less preferred can never win, and is dropped.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats2, Ints, Ints2, inlined, kernel
from workbench.core.rows.timeline import NO_KEY
from workbench.streams.sequences import interpreter as vm
from workbench.streams.sequences.automaton import Automaton
from workbench.streams.sequences.interpreter import Bytecode, RowArrays

MAX_PARTIAL_MATCHES = 100_000
MAX_NESTING = 10_000
STILL_OPEN = 2**62
DONE = -1

OFFSET, LINES, LATEST, SEEN, OPENER, DEPTH, LAST_ORDER, CUT_AT, COLUMNS = range(9)
"""The columns of the table of partitions. CUT_AT is the latest deadline that other partitions' rows have passed."""

NEXT, SWEPT, TOP, FOUND, TRAILS, WORK, LATE, COUNTERS = range(8)
"""Counters: the slots to take and to expire next, the lines and trails in use, matches, work done and late rows."""

PAST_LAST_ROW, TO_NEXT_ROW = -1, -2
"""`SearchRules.skip` is one of these, or the register of the row from which to go on."""

CAUGHT_UP, FULL, TIRED, TOO_MANY, STUCK = range(5)
"""Why `advance` returned."""

WORK_PER_STEP = 2_000_000


class SearchRules(NamedTuple):
    """A match has at most `most_rows`, and lasts under `span` microseconds. 0 is no limit."""

    skip: int
    most_rows: int
    span: int
    keeps_trails: bool


class Space(NamedTuple):
    """`table` is a hash table of the list being written. `found` gets each match, and `found_at` the deciding slot.

    A trail is a row of a match: the trail before it, its slot and its variable. Trail 0 is none.
    """

    partitions: Ints2
    lines: Floats2
    table: Ints
    found: Floats2
    found_at: Ints
    trails: Ints2
    counters: Ints


@kernel
def link(facts: Ints2, partitions: Ints2, first: int) -> None:
    """Number the new rows in their partitions, and chain each to the one before."""
    for slot in range(first, len(facts)):
        partition = facts[slot, vm.PARTITION]
        partitions[partition, SEEN] += 1
        facts[slot, vm.ORDINAL], facts[slot, vm.BEFORE] = partitions[partition, SEEN], partitions[partition, LATEST]
        partitions[partition, LATEST] = slot


@kernel
def nest(rows: RowArrays, partitions: Ints2, first: int, opens: int, closes: int) -> int:
    """Pair the new rows for which these terms are true. Returns how many closed nothing, or -1 if it is too deep."""
    facts, strays = rows.facts, 0
    for slot in range(first, len(facts)):
        partition = facts[slot, vm.PARTITION]
        if rows.values[slot, closes] == 1:
            opener = partitions[partition, OPENER]
            if opener:
                facts[opener, vm.CLOSED_AT] = facts[slot, vm.ORDINAL]
                partitions[partition, OPENER] = facts[opener, vm.PARENT]
                partitions[partition, DEPTH] -= 1
            else:
                strays += 1
        if rows.values[slot, opens] == 1:
            facts[slot, vm.CLOSED_AT], facts[slot, vm.PARENT] = STILL_OPEN, partitions[partition, OPENER]
            partitions[partition, OPENER] = slot
            partitions[partition, DEPTH] += 1
            if partitions[partition, DEPTH] > MAX_NESTING:
                return -1
    return strays


@inlined
def copy_line(source: Floats2, line: int, target: Floats2, to: int) -> None:
    for column in range(source.shape[1]):
        target[to, column] = source[line, column]


@inlined
def is_new(space: Space, keyed: int, first: int, line: int, by_start: bool) -> bool:
    """Whether no line from `first` on has the same future as this one, which is then entered in the table."""
    lines, mask = space.lines, len(space.table) - 1
    code = int(lines[line, vm.STATE]) + (int(lines[line, vm.START]) << 12 if by_start else 0)
    for column in range(vm.REGISTERS, keyed):
        code = (code ^ (code >> 29)) * 0x2545F4914F6CDD1D + int(np.float64(lines[line, column]).view(np.int64))
    at = ((code ^ (code >> 32)) * 0x2545F4914F6CDD1D >> 32) & mask
    while first <= space.table[at] < line:
        other = space.table[at]
        is_same = lines[other, vm.STATE] == lines[line, vm.STATE]
        is_same &= not by_start or lines[other, vm.START] == lines[line, vm.START]
        for column in range(vm.REGISTERS, keyed):
            a, b = lines[other, column], lines[line, column]
            is_same &= a == b or (a != a and b != b)
        if is_same:
            return False
        at = (at + 1) & mask
    space.table[at] = line
    return True


@inlined
def step(automaton: Automaton, program: Bytecode, rules: SearchRules, rows: RowArrays, space: Space, slot: int) -> int:
    """Give a row to its partition's partial matches, and last to a new one."""
    lines, counters, facts = space.lines, space.counters, rows.facts
    partition = facts[slot, vm.PARTITION]
    old_stop = space.partitions[partition, OFFSET] + space.partitions[partition, LINES]
    first = top = counters[TOP]
    # An earlier start outdoes a later one only if its match would cover it, and has no less time left.
    by_start = rules.skip != PAST_LAST_ROW or rules.most_rows > 0 or rules.span > 0
    beaten = 0
    for line in range(space.partitions[partition, OFFSET], old_stop + 1):
        is_fresh = line == old_stop
        source = 0 if is_fresh else line  # line 0 is blank
        state, start = int(lines[source, vm.STATE]), slot if is_fresh else int(lines[line, vm.START])
        if start == beaten:
            continue
        if top + 2 > len(lines):
            return FULL
        if state == DONE:
            copy_line(lines, line, lines, top)
            top += 1
            continue
        if rules.span and facts[slot, vm.TIME] - facts[start, vm.TIME] >= rules.span:
            continue
        has_room = facts[slot, vm.ORDINAL] - facts[start, vm.ORDINAL] + 1 != rules.most_rows
        counters[WORK] += 1 + automaton.starts[state + 1] - automaton.starts[state]
        for move in range(automaton.starts[state], automaton.starts[state + 1]):
            target = automaton.moves[move]
            variable = automaton.variables[target]
            if program.tests[variable] >= 0 and rows.values[slot, program.tests[variable]] != 1:
                continue
            if top + 2 > len(lines):
                return FULL
            copy_line(lines, source, lines, top)
            lines[top, vm.STATE], lines[top, vm.START] = target, start
            vm.take_row(program.updates, rows, lines, top, variable, slot)
            if not vm.holds(program, rows, lines, top, variable, slot):
                continue
            goes_on = has_room and automaton.starts[target + 1] > automaton.starts[target]
            goes_on = goes_on and is_new(space, program.keyed, first, top, by_start)
            if rules.keeps_trails and (goes_on or automaton.accepts[target]):
                trail = counters[TRAILS]
                space.trails[trail, 0], space.trails[trail, 1] = int(lines[top, vm.TRAIL]), slot
                space.trails[trail, 2], lines[top, vm.TRAIL] = variable, trail
                counters[TRAILS] += 1
            top += goes_on
            if automaton.accepts[target]:
                copy_line(lines, top - goes_on, lines, top)
                lines[top, vm.STATE], beaten = DONE, start
                top += 1
                break
        if top - first > MAX_PARTIAL_MATCHES:
            return TOO_MANY
        if beaten and rules.skip == PAST_LAST_ROW:  # whichever match wins will cover the later starts
            break
    space.partitions[partition, OFFSET], space.partitions[partition, LINES] = first, top - first
    counters[TOP] = top
    return CAUGHT_UP


@inlined
def settle(rules: SearchRules, space: Space, partition: int, expired: int, slot: int) -> int:
    """Give up the partial matches that began at the slot `expired`, and report the matches that nothing can outdo."""
    lines, counters = space.lines, space.counters
    kept = first = space.partitions[partition, OFFSET]
    resume = 0
    for line in range(first, first + space.partitions[partition, LINES]):
        start, is_done = lines[line, vm.START], lines[line, vm.STATE] == DONE
        if start < resume or (start == expired and not is_done):
            continue
        if is_done and (kept == first or (rules.skip == TO_NEXT_ROW and lines[kept - 1, vm.START] != start)):
            copy_line(lines, line, space.found, counters[FOUND])
            space.found_at[counters[FOUND]] = slot
            counters[FOUND] += 1
            if rules.skip >= 0:
                resume = int(lines[line, rules.skip])
                if resume <= start:
                    return STUCK
        else:
            if kept != line:
                copy_line(lines, line, lines, kept)
            kept += 1
    space.partitions[partition, LINES] = kept - first
    return CAUGHT_UP


@kernel
def advance(
    automaton: Automaton, program: Bytecode, rules: SearchRules, rows: RowArrays, space: Space, has_ended: bool
) -> int:
    """Take the new rows. Before each, and at the end of the stream, give up what has run out of time."""
    facts, partitions, counters = rows.facts, space.partitions, space.counters
    while True:
        slot, oldest = counters[NEXT], counters[SWEPT]
        is_end = slot == len(facts)
        if counters[WORK] > WORK_PER_STEP:
            return TIRED
        if is_end and (oldest == slot or not has_ended):
            return CAUGHT_UP
        if is_end or (rules.span and facts[slot, vm.READING] - facts[oldest, vm.READING] >= rules.span):
            counters[SWEPT] += 1
            partition, expired = facts[oldest, vm.PARTITION], oldest
            if not partitions[partition, LINES] or space.lines[partitions[partition, OFFSET], vm.START] != oldest:
                continue
            partitions[partition, CUT_AT] = max(partitions[partition, CUT_AT], facts[oldest, vm.TIME] + rules.span)
            counters[WORK] += partitions[partition, LINES]
        else:
            outcome = step(automaton, program, rules, rows, space, slot)
            if outcome != CAUGHT_UP:
                return outcome
            counters[NEXT] += 1
            partition, expired, order = facts[slot, vm.PARTITION], 0, facts[slot, vm.ORDER]
            is_late = order != NO_KEY and order < partitions[partition, LAST_ORDER]
            counters[LATE] += is_late or facts[slot, vm.TIME] < partitions[partition, CUT_AT]
            partitions[partition, LAST_ORDER] = max(order, partitions[partition, LAST_ORDER])
        if settle(rules, space, partition, expired, slot):
            return STUCK


@kernel
def live_trails(trails: Ints2, ends: Ints) -> Ints:
    """1 for each trail that leads to one of these."""
    is_live = np.zeros(len(trails), np.int64)
    is_live[0] = 1
    for trail in ends:
        while not is_live[trail]:
            is_live[trail] = 1
            trail = trails[trail, 0]
    return is_live


@kernel
def retrace(program: Bytecode, rows: RowArrays, trails: Ints2, ends: Ints, lengths: Ints) -> Floats2:
    """For every row of these matches, the registers as they were once it had been taken."""
    lines, path, first = np.empty((lengths.sum(), len(program.blank))), np.empty(lengths.max(), np.int64), 0
    for match in range(len(ends)):
        trail = ends[match]
        for at in range(lengths[match] - 1, -1, -1):
            path[at], trail = trail, trails[trail, 0]
        for at in range(lengths[match]):
            for column in range(len(program.blank)):
                lines[first + at, column] = lines[first + at - 1, column] if at else program.blank[column]
            vm.take_row(program.updates, rows, lines, first + at, trails[path[at], 2], trails[path[at], 1])
        first += lengths[match]
    return lines
