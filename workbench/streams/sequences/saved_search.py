"""What a checkpoint keeps of a search's space, and what the kernels need to be true of it."""

from typing import Annotated, NamedTuple

import numpy as np

from workbench.core.base.kernels import Floats2, Ints2
from workbench.core.base.state import Field, insist, record, within
from workbench.streams.sequences import interpreter as vm
from workbench.streams.sequences import search

_EXACT = 2**53


@record("search space")
class SavedSpace(NamedTuple):
    """The columns of these tables, and the order in which `Conditions` hands out registers, are part of the format.

    `partitions` lacks the first column, OFFSET, since `lines` has just the partial matches of one after another.
    """

    partitions: Annotated[Ints2, Field("partitions", shape=("partitions", ...), least=None)]
    lines: Annotated[Floats2, Field("lines", shape=(None, ...))]
    trails: Annotated[Ints2, Field("trails", shape=(None, 3))]
    swept: Annotated[int, Field("swept", least=1, most="slots")]
    late: Annotated[int, Field("late")]


def check_partitions(partitions: Ints2, lines: Floats2, facts: Ints2) -> None:
    owners, sizes = facts[1:, vm.PARTITION], partitions[:, search.LINES]
    insist(within(owners, 0, len(partitions)), "rows")
    insist(within(sizes, 0, len(lines) + 1) and sizes.sum() == len(lines), "partitions")
    insist(within(partitions[:, [search.LATEST, search.OPENER]], 0, len(facts)), "partitions")
    still_open = np.bincount(owners[facts[1:, vm.CLOSED_AT] == search.STILL_OPEN], minlength=len(partitions))
    insist(partitions[:, search.DEPTH] == still_open, "partitions")


def check_lines(
    saved: SavedSpace, program: vm.Bytecode, row_registers: list[int], states: int, rows: vm.RowArrays
) -> None:
    """Every column but a sum is a count or an index."""
    lines, (_, kinds, registers, terms, is_text) = saved.lines, program.updates.T
    least, below = np.zeros(len(program.blank)), np.full(len(program.blank), _EXACT)
    least[vm.STATE], below[vm.STATE], below[vm.TRAIL] = search.DONE, states, len(saved.trails)
    below[row_registers], below[registers[kinds == vm.KEEP_VARIABLE]] = len(rows.facts), len(program.tests)
    insist(((least <= lines) & (lines < below)) | np.isnan(program.blank), "lines")
    insist(
        len(saved.trails) and (saved.trails < [len(saved.trails), len(rows.facts), len(program.tests)]).all(), "trails"
    )
    ranks_texts = np.isin(kinds, (vm.KEEP_MIN, vm.KEEP_MAX)) & (is_text > 0)
    slots = lines[:, registers[ranks_texts]].astype(np.int64)
    insist((slots == 0) | ~np.isnan(rows.values[slots, terms[ranks_texts]]), "lines")


def check_lengths(saved: SavedSpace, partitions: Ints2, facts: Ints2, last_row: int) -> None:
    """Where every row of a match is given, the ordinals of its ends say how many there are."""
    first, last = facts[saved.lines[:, [vm.START, last_row]].astype(np.int64).T, vm.ORDINAL]
    seen = np.repeat(partitions[:, search.SEEN], partitions[:, search.LINES])
    insist(within(last - first, 0, len(saved.trails)), "lines")
    insist((last == seen) | (saved.lines[:, vm.STATE] == search.DONE), "lines")
