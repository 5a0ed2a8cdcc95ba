"""SQL's MATCH_RECOGNIZE clause as the parameters of the match box, and the lists that those parameters hold."""

from collections.abc import Sequence
from typing import Any

from workbench.core.base.errors import suggest
from workbench.core.base.figures import parse_duration
from workbench.core.rows.windows import MAX_WINDOW
from workbench.core.sql.row_pattern import parse_pattern
from workbench.core.sql.tokens import ClauseError, Token, between_commas, source_of, tokens_of

PAST_LAST_ROW, TO_NEXT_ROW = "past last row", "to next row"

_HEADINGS = (
    "PARTITION BY",
    "ORDER BY",
    "MEASURES",
    "ONE ROW PER MATCH",
    "ALL ROWS PER MATCH",
    "AFTER MATCH SKIP",
    "PATTERN (",
    "WITHIN",
    "NESTING (",
    "DEFINE",
)
"""The clause's headings, in the order in which they must come."""

Tokens = Sequence[Token]


def using_of(clause: str) -> dict[str, Any]:
    """The parameters meant by the text between the clause's parentheses. Raises ClauseError.

    Columns and SQL expressions are checked later, by the box.
    """
    parts = _parts(tokens_of(clause))
    if "PATTERN" not in parts:
        raise ClauseError("MATCH_RECOGNIZE needs PATTERN (…)", parts["DEFINE"][0].start if "DEFINE" in parts else 0)
    inside = _bracketed(parts["PATTERN"], "PATTERN")
    using: dict[str, Any] = {"pattern": source_of(inside, clause)}
    try:
        _, variables = parse_pattern(using["pattern"])
    except ClauseError as error:
        raise ClauseError(str(error), inside[0].start + error.offset) from None
    for heading, body in parts.items():
        if heading == "PARTITION BY":
            using["by"] = [_column(item, heading) for item in between_commas(body)]
        elif heading == "ORDER BY":
            using["order_by"] = _column(body[:-1] if body[1:] and body[-1].word == "ASC" else body, heading)
        elif heading == "MEASURES":
            measures(body)
            using["measures"] = source_of(body, clause)
        elif heading == "ALL ROWS PER MATCH":
            using["all_rows"] = True
        elif heading == "AFTER MATCH SKIP":
            using["skip"] = source_of(body, clause) if skip_target(body, variables) else _words(body).lower()
        elif heading == "WITHIN":
            using["within"] = _bound(body)
        elif heading == "NESTING":
            if len(conditions := between_commas(_bracketed(body, heading))) != 2:
                raise ClauseError(
                    "NESTING takes two conditions: for a row that opens, and one that closes", body[0].start
                )
            using["opens"], using["closes"] = (source_of(each, clause) for each in conditions)
        elif heading == "DEFINE":
            definitions(body, variables)
            using["define"] = source_of(body, clause)
    return using


def definitions(tokens: Tokens, variables: Sequence[str]) -> dict[str, Tokens]:
    """Each variable's condition, from `A AS condition, …`."""
    found: dict[str, Tokens] = {}
    for item in between_commas(tokens):
        if len(item) < 3 or item[1].word != "AS":
            raise ClauseError("expected a variable, AS and a condition, as in UP AS price > PREV(price)", item[0].start)
        if (name := variable_of(item[0].name, variables, item[0].start)) in found:
            raise ClauseError(f"{name} is defined twice", item[0].start)
        found[name] = item[2:]
    return found


def measures(tokens: Tokens) -> list[tuple[Token, Tokens]]:
    """The name and the expression of each measure, from `expression AS name, …`."""
    found: dict[str, tuple[Token, Tokens]] = {}
    for item in between_commas(tokens):
        if len(item) < 3 or item[-2].word != "AS":
            raise ClauseError("expected an expression, AS and a name, as in LAST(UP.price) AS top", item[0].start)
        if item[-1].name.lower() in found:
            raise ClauseError(f'two measures are called "{item[-1].name}"', item[-1].start)
        found[item[-1].name.lower()] = (item[-1], item[:-2])
    return list(found.values())


def skip_target(tokens: Tokens, variables: Sequence[str]) -> tuple[str, str] | None:
    """FIRST or LAST and a variable, or None for the two ways to skip that name no variable."""
    words = [token.word for token in tokens]
    if _words(tokens).lower() in (PAST_LAST_ROW, TO_NEXT_ROW):
        return None
    if words[:-1] not in (["TO"], ["TO", "FIRST"], ["TO", "LAST"]):
        expected = f"expected {PAST_LAST_ROW}, {TO_NEXT_ROW}, or to first or to last and a variable"
        raise ClauseError(expected, tokens[0].start if tokens else 0)
    return "FIRST" if "FIRST" in words[:-1] else "LAST", variable_of(tokens[-1].name, variables, tokens[-1].start)


def variable_of(name: str, variables: Sequence[str], offset: int) -> str:
    """A variable's name as the pattern spells it."""
    for variable in variables:
        if variable.lower() == name.lower():
            return variable
    raise ClauseError(f'the pattern has no variable "{name}"{suggest(name, variables)}', offset)


def _words(tokens: Tokens) -> str:
    return " ".join(token.word for token in tokens)


def _parts(tokens: Tokens) -> dict[str, list[Token]]:
    """What follows each heading. A word that stands where a name must is not a heading."""
    parts: dict[str, list[Token]] = {}
    at, rank, current, starts = 0, -1, "", {}
    while at < len(tokens):
        token = tokens[at]
        ahead = "" if token.depth or token.kind != "word" else _words(tokens[at : at + 4]) + " "
        heading = next((each for each in _HEADINGS if ahead.startswith(each + " ")), "")
        if heading in ("MEASURES", "WITHIN", "DEFINE") and at:
            is_name = tokens[at - 1].word in ("AS", "BY", ".", ",") or current == "DEFINE"
            heading = "" if is_name or (current == "MEASURES" and _words(parts[current][-2:-1]) != "AS") else heading
        if heading:
            name = heading.removesuffix(" (")
            if _HEADINGS.index(heading) <= rank or (name.endswith("MATCH") and current.endswith("MATCH")):
                raise ClauseError(f"{name} cannot come after {current}", token.start)
            rank, current, at = _HEADINGS.index(heading), name, at + len(name.split())
            parts[name], starts[name] = [], token.start
        elif not current or current.endswith("MATCH"):
            following = ", ".join(each.removesuffix(" (") for each in _HEADINGS[rank + 1 :])
            raise ClauseError(f"expected one of {following}, not {token.text[:30]}", token.start)
        else:
            parts[current].append(token)
            at += 1
    for name, body in parts.items():
        if not body and not name.endswith("MATCH"):
            raise ClauseError(f"something must follow {name}", starts[name])
    return parts


def _bracketed(body: Tokens, heading: str) -> Tokens:
    end = next(at for at, token in enumerate(body) if at and not token.depth)
    if extra := body[end + 1 :]:
        raise ClauseError(f"{extra[0].text[:30]} cannot follow {heading} (…)", extra[0].start)
    if end == 1:
        raise ClauseError(f"{heading} is empty", body[end].start)
    return body[1:end]


def _column(item: Tokens, heading: str) -> str:
    if len(item) > 1:
        takes = "one column, in rising order" if heading == "ORDER BY" else "plain column names"
        raise ClauseError(f"{heading} takes {takes}", item[1].start)
    return item[0].name


def _bound(body: Tokens) -> int | str:
    """Parse `20 ROWS`, `5 MINUTES`, `INTERVAL '5' MINUTE` or `INTERVAL '5 minutes'`."""
    text = " ".join(_words(body).removeprefix("INTERVAL ").replace("'", " ").lower().split())
    amount, _, unit = text.partition(" ")
    if unit in ("row", "rows") and amount.isdecimal() and len(amount) < 10 and 1 <= int(amount) <= MAX_WINDOW:
        return int(amount)
    text = f"{amount} ms" if unit in ("millisecond", "milliseconds") else text
    if (parse_duration(text) or 0) < 0.001:
        raise ClauseError(
            f"WITHIN takes 1 to {MAX_WINDOW:,} ROWS, or a time such as INTERVAL '5' MINUTE", body[0].start
        )
    return text
