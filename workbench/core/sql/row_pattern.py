"""The syntax of a regular expression over rows, as in MATCH_RECOGNIZE's PATTERN."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

from workbench.core.sql.tokens import ClauseError, tokens_of

MAX_SIZE = 2000
"""The most variables in a pattern, once its counted repeats and permutations are written out."""

_MAX_PERMUTED = 5
_GRAMMAR = r"""
?choice: series ("|" series)*
?series: repeat+
?repeat: single (QUANTIFIER RELUCTANT?)?
?single: NAME -> variable | "(" choice ")" | "(" ")" -> series | _PERMUTE choice ("," choice)* ")" -> permutation
QUANTIFIER: /[*+?]|\{\s*[0-9]+\s*\}|\{\s*[0-9]*\s*,\s*[0-9]*\s*\}/
RELUCTANT: "?"
_PERMUTE.2: /permute\s*\(/i
NAME: /[^\W\d]\w*|"([^"]|"")+"/
%ignore /\s+|--[^\n]*|\/\*[\s\S]*?\*\//
"""
_HINTS = {
    "^": "; for the start of a partition, define a variable as PREV(ROW_NUMBER()) IS NULL",
    "{": "; write a count as {3}, {2,5}, {2,} or {,5}",
    ",": "; put spaces between variables",
}


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Concatenation:
    parts: tuple["Pattern", ...]


@dataclass(frozen=True)
class Alternation:
    """Earlier parts are preferred."""

    parts: tuple["Pattern", ...]


@dataclass(frozen=True)
class Repeat:
    part: "Pattern"
    least: int
    most: int | None
    is_greedy: bool


Pattern = Variable | Concatenation | Alternation | Repeat


def parse_pattern(text: str) -> tuple[Pattern, list[str]]:
    """The pattern and its variables. Their case does not matter, and each is spelt as it first was."""
    from lark import UnexpectedInput

    tokens = tokens_of(text)
    if not tokens:
        raise ClauseError("the pattern is empty; write one such as A B+ C", 0)
    if len(tokens) > 10 * MAX_SIZE:
        raise ClauseError("the pattern is too long", tokens[10 * MAX_SIZE].start)
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            raise ClauseError("the pattern ends too soon", tokens[-1].stop) from None
        sign = text[at := error.pos_in_stream or 0]
        raise ClauseError(f"the pattern cannot have {sign} here{_HINTS.get(sign, '')}", at) from None
    names: dict[str, str] = {}
    pattern, _ = _built(tree, names)
    if _may_be_empty(pattern):
        raise ClauseError("the pattern must need at least one row; try + in place of *", tokens[0].start)
    return pattern, list(names.values())


def _built(tree: Any, names: dict[str, str]) -> tuple[Pattern, int]:
    """The pattern that a parse tree stands for, and its size."""
    pattern: Pattern
    if tree.data == "variable":
        spelt = str(tree.children[0])
        name = spelt[1:-1].replace('""', '"') if spelt[0] == '"' else spelt
        return Variable(names.setdefault(name.lower(), name)), 1
    if tree.data == "repeat":
        part, size = _built(tree.children[0], names)
        least, most = _counts(tree.children[1])
        pattern, size = Repeat(part, least, most, len(tree.children) == 2), size * max(most or least + 1, 1)
    else:
        built = [_built(child, names) for child in tree.children]
        parts, size = tuple(part for part, _ in built), max(1, sum(size for _, size in built))
        if tree.data == "permutation":
            if len(parts) > _MAX_PERMUTED:
                raise ClauseError(f"PERMUTE takes at most {_MAX_PERMUTED} parts", tree.meta.start_pos)
            parts = tuple(map(Concatenation, itertools.permutations(parts)))
            size *= len(parts)
        pattern = Concatenation(parts) if tree.data == "series" else Alternation(parts)
    if size > MAX_SIZE:
        cure = "for a long repeat, use + and a condition on COUNT"
        raise ClauseError(f"written out, the pattern has over {MAX_SIZE:,} variables; {cure}", tree.meta.start_pos)
    return pattern, size


def _counts(quantifier: Any) -> tuple[int, int | None]:
    if quantifier[0] != "{":
        return int(quantifier == "+"), 1 if quantifier == "?" else None
    low, comma, high = (piece.strip() for piece in quantifier[1:-1].partition(","))
    if max(len(low), len(high)) > 9:
        raise ClauseError("this count is too large", quantifier.start_pos)
    least = int(low or 0)
    most = (int(high) if high else None) if comma else least
    if most is not None and most < least:
        raise ClauseError(f"in {quantifier}, the smaller count must come first", quantifier.start_pos)
    return least, most


def _may_be_empty(pattern: Pattern) -> bool:
    if isinstance(pattern, Variable):
        return False
    if isinstance(pattern, Repeat):
        return not pattern.least or _may_be_empty(pattern.part)
    return (all if isinstance(pattern, Concatenation) else any)(map(_may_be_empty, pattern.parts))


@functools.cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, start="choice", parser="lalr", propagate_positions=True)
