"""Reading tokens in order, with errors that say where."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar

from workbench.core.base.addresses import redacted
from workbench.core.base.figures import parse_duration
from workbench.core.sql.tokens import ClauseError, Token, tokens_of

T = TypeVar("T")
Tokens = Sequence[Token]

_WORDS = {"TRUE": True, "FALSE": False, "NULL": None}
_MULTIPLES = {"K": 10**3, "M": 10**6}


def place(text: str, offset: int) -> tuple[int, int]:
    """The line and column of an offset, counted from 1."""
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


def located(error: ClauseError, text: str) -> str:
    return "line {}, column {}: {}".format(*place(text, error.offset), redacted(str(error)))


def joined(parts: Iterable[Token | str]) -> str:
    """Tokens and texts as SQL. Tokens that touched in the source still touch."""
    pieces, stop = list[str](), -1
    for part in parts:
        if isinstance(part, str):
            pieces += [" ", part]
            stop = -1
        else:
            pieces += [part.text] if part.start == stop else [" ", part.text]
            stop = part.stop
    return "".join(pieces).strip()


def is_name(token: Token) -> bool:
    return token.kind in ("word", "quoted")


def match_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that matches, in any case. Case counts only between names that differ in nothing else."""
    alike = [each for each in known if each.casefold() == name.casefold()]
    return name if name in alike else next(iter(alike), None)


class Cursor:
    """A place in a list of tokens. `end` is the offset at which to report something missing after the last."""

    def __init__(self, tokens: Tokens, end: int | None = None) -> None:
        self.tokens, self.at = tokens, 0
        self._end = end if end is not None else tokens[-1].stop if tokens else 0

    @classmethod
    def of(cls, text: str) -> "Cursor":
        tokens = tokens_of(text)
        for token in tokens:
            if token.text in ("\u2018", "\u2019", "\u201c", "\u201d"):
                raise ClauseError("quotes must be straight: ' around text, and \" around a name", token.start)
        return cls(tokens)

    def __bool__(self) -> bool:
        return self.at < len(self.tokens)

    @property
    def offset(self) -> int:
        return self.tokens[self.at].start if self else self._end

    def fail(self, wanted: str) -> NoReturn:
        found = f", not {self.tokens[self.at].text[:30]}" if self else ""
        raise ClauseError(f"expected {wanted}{found}", self.offset)

    def sees(self, *phrases: str) -> str:
        """The first of these phrases that comes next, or the empty text."""
        for phrase in phrases:
            if [token.word for token in self.tokens[self.at : self.at + len(phrase.split())]] == phrase.split():
                return phrase
        return ""

    def takes(self, *phrases: str) -> str:
        self.at += len((phrase := self.sees(*phrases)).split())
        return phrase

    def expect(self, *phrases: str) -> str:
        return self.takes(*phrases) or self.fail(" or ".join(phrases))

    def done(self, wanted: str = "nothing more") -> None:
        if self:
            self.fail(wanted)

    def token(self, wanted: str, *kinds: str) -> Token:
        if not self or self.tokens[self.at].kind not in kinds:
            self.fail(wanted)
        self.at += 1
        return self.tokens[self.at - 1]

    def name(self, wanted: str = "a name") -> str:
        return self.token(wanted, "word", "quoted").name

    def text(self) -> str:
        token = self.token("text in 'single quotes'", "text")
        if token.text[0] != "'":
            raise ClauseError("expected text in 'single quotes'", token.start)
        return token.text[1:-1].replace("''", "'")

    def inside(self, bracket: str = "(") -> "Cursor":
        """Take the bracket that comes next and its partner, and return a cursor over what is between them."""
        self.expect(bracket)
        first, depth = self.at, self.tokens[self.at - 1].depth
        while self.tokens[self.at].depth > depth:
            self.at += 1
        self.at += 1
        return Cursor(self.tokens[first : self.at - 1], self.tokens[self.at - 1].start)

    def until(self, *phrases: str) -> Tokens:
        """Take the tokens before the first of these phrases that is not within brackets."""
        first, starts = self.at, {phrase.split()[0] for phrase in phrases}
        while self and not (
            (token := self.tokens[self.at]).depth == self.tokens[first].depth
            and token.word in starts
            and self.sees(*phrases)
        ):
            self.at += 1
        return self.tokens[first : self.at]

    def each(self, read: Callable[["Cursor"], T]) -> list[T]:
        """Read all that is left, as items between commas."""
        found = []
        while self:
            found.append(read(self))
            if self and not self.takes(","):
                self.fail("a comma")
        return found

    def value(self) -> Any:
        """Read a JSON-like value. `ROWS 5K` is 5000, `10 minutes` is that text, and so is any other word."""
        if self.sees("["):
            return self.inside("[").each(Cursor.value)
        if self.sees("{"):
            return dict(self.inside("{").each(lambda it: (it.text(), it.expect(":") and it.value())))
        if self and self.tokens[self.at].kind == "text":
            return self.text()
        if self.sees("ROWS") and [it.kind for it in self.tokens[self.at + 1 : self.at + 2]] == ["number"]:
            self.at += 1
        if self and is_name(token := self.tokens[self.at]):
            self.at += 1
            return _WORDS.get(token.word, token.name)
        return self._amount()

    def _amount(self) -> int | float | str:
        sign, point = self.takes("-", "+"), "0." if self.takes(".") else ""
        token = self.token("a value", "number")
        if len(spelt := sign + point + token.text) > 400 or spelt.count(".") > 1:
            raise ClauseError("this is not a number that can be used", token.start)
        number: float = int(spelt) if re.fullmatch(r"[-+]?\d+", spelt) else float(spelt)
        unit = self.tokens[self.at] if self and self.tokens[self.at].kind == "word" else None
        if unit and unit.start == token.stop and unit.word in _MULTIPLES and abs(number) < 1e15:
            self.at, number = self.at + 1, round(number * _MULTIPLES[unit.word])
        elif unit and parse_duration(duration := f"{spelt} {unit.text.lower()}") is not None:
            self.at += 1
            return duration
        if isinstance(number, float) and not math.isfinite(number):
            raise ClauseError("this number is too large", token.start)
        self.takes("ROWS")
        return number
