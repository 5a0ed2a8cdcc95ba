"""A row pattern as a position automaton whose moves are in SQL's order of preference.

There is a state for each place where a variable is written, once counted repeats are written out, and state 0 for
the beginning. A state's moves are the states that may take the next row, in the order in which a backtracking matcher
would try them. As in SQL and Perl, a repeat ends after a round that takes no rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.base.kernels import Ints
from workbench.core.sql.row_pattern import Alternation, Concatenation, Pattern, Repeat, Variable
from workbench.core.sql.tokens import ClauseError

MAX_MOVES = 200_000

_EMPTY, _ACCEPT, _FIRST_LOOP = -1, -2, -3
"""In a list of moves: the part takes no rows; the match is complete; and, downwards, marks for loops being built."""


class Automaton(NamedTuple):
    """State s has the moves from `starts[s]` to `starts[s + 1]`. If it `accepts`, that is its last resort."""

    variables: Ints
    accepts: Ints
    starts: Ints
    moves: Ints


def automaton_of(pattern: Pattern, variables: Sequence[str]) -> Automaton:
    builder = _Builder(variables)
    builder.moves[0] = builder.entries(pattern, [_ACCEPT], _FIRST_LOOP)
    moves = [each[: each.index(_ACCEPT)] if _ACCEPT in each else each for each in builder.moves]
    return Automaton(
        np.array(builder.variables, np.int64),
        np.array([_ACCEPT in each for each in builder.moves], np.int64),
        np.cumsum([0, *map(len, moves)], dtype=np.int64),
        np.array([state for each in moves for state in each], np.int64),
    )


class _Builder:
    def __init__(self, variables: Sequence[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(variables)}
        self.variables = [-1]
        self.moves: list[list[int]] = [[]]
        self._total = 0

    def entries(self, pattern: Pattern, after: list[int], mark: int) -> list[int]:
        """Add a part's states, which lead on to `after`. Returns the moves into it."""
        if isinstance(pattern, Variable):
            self.variables.append(self._numbers[pattern.name])
            self.moves.append(self._counted(after))
            return [len(self.moves) - 1]
        if isinstance(pattern, Alternation):
            return list(dict.fromkeys(move for part in pattern.parts for move in self.entries(part, after, mark)))
        entries = self._optional(pattern, after, mark) if isinstance(pattern, Repeat) else [_EMPTY]
        for part in reversed(pattern.parts) if isinstance(pattern, Concatenation) else [pattern.part] * pattern.least:
            entries = _spliced(self.entries(part, _spliced(entries, _EMPTY, after), mark), _EMPTY, entries)
        return entries

    def _optional(self, repeat: Repeat, after: list[int], mark: int) -> list[int]:
        """The rounds beyond the least."""

        def round_before(rest: list[int]) -> list[int]:
            entries = self.entries(repeat.part, rest, mark - 1)
            return list(dict.fromkeys([*entries, _EMPTY] if repeat.is_greedy else [_EMPTY, *entries]))

        if repeat.most is None:
            first, entries = len(self.moves), round_before([mark])
            again = _spliced(entries, _EMPTY, after)
            for state in range(first, len(self.moves)):
                if mark in self.moves[state]:
                    self.moves[state] = self._counted(_spliced(self.moves[state], mark, again))
            return entries
        entries = [_EMPTY]
        for _ in range(repeat.most - repeat.least):
            entries = round_before(_spliced(entries, _EMPTY, after))
        return entries

    def _counted(self, moves: list[int]) -> list[int]:
        self._total += len(moves)
        if self._total > MAX_MOVES:
            raise ClauseError("the pattern has too many optional parts in a row; use smaller counts", 0)
        return moves


def _spliced(moves: list[int], mark: int, others: list[int]) -> list[int]:
    """With `others` in place of the mark. A move that has been tried once need not be tried again."""
    if mark not in moves:
        return moves
    at = moves.index(mark)
    return list(dict.fromkeys([*moves[:at], *others, *moves[at + 1 :]]))
