"""SQL text as tokens that know their place, for the clauses that DuckDB cannot parse."""

import re
from collections.abc import Sequence
from typing import NamedTuple

MAX_DEPTH, MAX_TOKENS = 50, 300_000

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|/\*.*?\*/)
    |(?P<text>[eE]'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$)
    |(?P<quoted>"(?:[^"]|"")++")
    |(?P<number>[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?)
    |(?P<word>\w+)
    |(?P<unclosed>['"]|/\*|\$\w*\$)
    |(?P<sign>.)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class ClauseError(ValueError):
    """Something wrong in a text, at a character `offset` that counts from 0."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


class Token(NamedTuple):
    """`depth` counts the brackets around it. A bracket is not inside itself."""

    kind: str
    text: str
    start: int
    depth: int

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """The token's text in the form to compare with a keyword or a sign."""
        return self.text.upper()

    @property
    def name(self) -> str:
        if self.kind not in ("word", "quoted"):
            raise ClauseError(f"expected a name, not {self.text[:30]}", self.start)
        return self.text[1:-1].replace('""', '"') if self.kind == "quoted" else self.text


def tokens_of(text: str) -> list[Token]:
    """The tokens of a text, without spaces and comments. Quotes and brackets must be closed."""
    tokens: list[Token] = []
    opened: list[Token] = []
    for found in _TOKEN.finditer(text):
        kind, spelt, start = found.lastgroup or "", found[0], found.start()
        if kind == "unclosed":
            raise ClauseError(f"this {spelt} is never closed", start)
        if spelt in _CLOSERS.values() and (not opened or _CLOSERS[opened.pop().text] != spelt):
            raise ClauseError(f"this {spelt} closes nothing", start)
        if kind != "space":
            tokens.append(Token(kind, spelt, start, len(opened)))
        if len(tokens) > MAX_TOKENS:
            raise ClauseError(f"the text has over {MAX_TOKENS:,} words and signs; put long lists in a file", start)
        if spelt in _CLOSERS:
            opened.append(tokens[-1])
            if len(opened) > MAX_DEPTH:
                raise ClauseError(f"brackets are nested over {MAX_DEPTH} deep", start)
    if opened:
        raise ClauseError(f"this {opened[-1].text} is never closed", opened[-1].start)
    return tokens


def between_commas(tokens: Sequence[Token]) -> list[list[Token]]:
    """The items of a list, none of which may be empty."""
    items: list[list[Token]] = [[]] if tokens else []
    for token in tokens:
        if token.text != "," or token.depth > tokens[0].depth:
            items[-1].append(token)
        elif not items[-1] or token is tokens[-1]:
            raise ClauseError("this comma must stand between two things", token.start)
        else:
            items.append([])
    return items


def source_of(tokens: Sequence[Token], text: str) -> str:
    return text[tokens[0].start : tokens[-1].stop]


def in_quotes(name: str) -> str:
    """As the name of a table or column in SQL."""
    return '"' + name.replace('"', '""') + '"'


def text_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
