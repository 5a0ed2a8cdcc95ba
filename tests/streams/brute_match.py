"""MATCH_RECOGNIZE by backtracking from every row, written from its definition, and random things to try it on."""

from dataclasses import dataclass

QUANTIFIERS = {
    "*": (0, None),
    "+": (1, None),
    "?": (0, 1),
    "{2}": (2, 2),
    "{1,3}": (1, 3),
    "{,2}": (0, 2),
    "{2,}": (2, None),
}


def random_pattern(draw, depth=3):
    kind = draw.choice(["variable", "series", "series", "choice", "repeat", "repeat"]) if depth else "variable"
    if kind == "variable":
        return kind, draw.choice("ABC")
    if kind == "repeat":
        return kind, random_pattern(draw, depth - 1), draw.choice(list(QUANTIFIERS)), draw.choice(["", "", "?"])
    return kind, *(random_pattern(draw, depth - 1) for _ in range(draw.randint(2, 3)))


def spelt(pattern):
    kind, *parts = pattern
    if kind == "variable":
        return parts[0]
    if kind == "repeat":
        return f"({spelt(parts[0])}){parts[1]}{parts[2]}"
    return f"({(' ' if kind == 'series' else ' | ').join(map(spelt, parts))})"


@dataclass
class Attempt:
    """The rows of a partition from `start`, taken by the variables in `labels`."""

    rows: list
    start: int
    labels: tuple

    def places(self, variable=None):
        return [self.start + at for at, label in enumerate(self.labels) if variable in (None, label)]

    def values(self, column, variable=None):
        return [value for at in self.places(variable) if (value := self.rows[at][column]) is not None]

    def last(self, column, variable=None, offset=0, back=0):
        return self._cell(self.places(variable)[::-1][offset:], column, back)

    def first(self, column, variable=None, offset=0, back=0):
        return self._cell(self.places(variable)[offset:], column, back)

    def balances(self, variable):
        """How many are open after each row from the variable's last, if that opens."""
        places, depth, depths = self.places(variable), 0, []
        if places and self.rows[places[-1]]["kind"] == "open":
            for row in self.rows[places[-1] : self.start + len(self.labels)]:
                depths.append(depth := depth + {"open": 1, "close": -1}.get(row["kind"], 0))
        return depths

    def _cell(self, places, column, back):
        return self.rows[places[0] - back][column] if places and places[0] >= back else None


def below(one, other):
    return one is not None and other is not None and one < other


def total(values):
    return sum(values) if values else None


def mean(values):
    return sum(values) / len(values) if values else None


CONDITIONS = {
    "true": lambda m, v: True,
    "x < 3": lambda m, v: below(m.last("x"), 3),
    "s <> 'a'": lambda m, v: m.last("s") not in ("a", None),
    "x > PREV(x)": lambda m, v: below(m.last("x", back=1), m.last("x")),
    "s IS DISTINCT FROM PREV(s, 2)": lambda m, v: m.last("s") != m.last("s", back=2),
    "x > FIRST(x) OR COUNT(*) = 1": lambda m, v: below(m.first("x"), m.last("x")) or len(m.labels) == 1,
    "@.x IS NULL OR x < @.x": lambda m, v: m.last("x", v) is None or below(m.last("x"), m.last("x", v)),
    "s > @.s": lambda m, v: below(m.last("s", v), m.last("s")),
    "s IS NOT DISTINCT FROM FIRST(@.s, 1)": lambda m, v: m.last("s") == m.first("s", v, 1),
    "coalesce(x > LAST(@.x, 1), true)": lambda m, v: (
        None in (m.last("x"), m.last("x", v, 1)) or m.last("x") > m.last("x", v, 1)
    ),
    "x > PREV(FIRST(@.x))": lambda m, v: below(m.first("x", v, back=1), m.last("x")),
    "COUNT(@.*) < 3 AND x > 0": lambda m, v: len(m.places(v)) < 3 and below(0, m.last("x")),
    "coalesce(SUM(@.x), 0) < 7": lambda m, v: sum(m.values("x", v)) < 7,
    "AVG(x) > 1.5": lambda m, v: below(1.5, mean(m.values("x"))),
    "MAX(x) - MIN(x) < 4": lambda m, v: bool(m.values("x")) and max(m.values("x")) - min(m.values("x")) < 4,
    "s < MAX(@.s)": lambda m, v: below(m.last("s"), max(m.values("s", v), default=None)),
    "INSIDE(@)": lambda m, v: len(m.balances(v)) > 1 and 0 not in m.balances(v),
    "CLOSES(@)": lambda m, v: m.balances(v)[-1:] == [0] and 0 not in m.balances(v)[:-1],
    "NOT CLOSES(@)": lambda m, v: not CONDITIONS["CLOSES(@)"](m, v),
}
"""@ stands for a variable."""

MEASURES = {
    "FIRST(ROW_NUMBER())": lambda m, v: m.first("row"),
    "ROW_NUMBER()": lambda m, v: m.last("row"),
    "CLASSIFIER()": lambda m, v: m.labels[-1],
    "COUNT(@.*)": lambda m, v: len(m.places(v)),
    "COUNT(@.x)": lambda m, v: len(m.values("x", v)),
    "SUM(@.x)": lambda m, v: total(m.values("x", v)),
    "AVG(x)": lambda m, v: mean(m.values("x")),
    "MIN(@.s)": lambda m, v: min(m.values("s", v), default=None),
    "MAX(@.x)": lambda m, v: max(m.values("x", v), default=None),
    "FIRST(@.row, 1)": lambda m, v: m.first("row", v, 1),
    "LAST(@.row, 2)": lambda m, v: m.last("row", v, 2),
    "PREV(@.s)": lambda m, v: m.last("s", v, back=1),
}


def ways(pattern, attempt, fits):
    """Every way for the pattern to go on from an attempt, the preferred first."""
    kind, *parts = pattern
    if kind == "variable":
        longer = Attempt(attempt.rows, attempt.start, (*attempt.labels, parts[0]))
        if longer.start + len(longer.labels) <= len(longer.rows) and fits(longer):
            yield longer
    elif kind == "choice":
        for part in parts:
            yield from ways(part, attempt, fits)
    elif kind == "repeat":
        yield from _rounds(parts[0], *QUANTIFIERS[parts[1]], parts[2] == "?", attempt, fits)
    elif not parts:
        yield attempt
    else:
        for longer in ways(parts[0], attempt, fits):
            yield from ways((kind, *parts[1:]), longer, fits)


def _rounds(part, least, most, is_reluctant, attempt, fits):
    if is_reluctant and not least:
        yield attempt
    for longer in ways(part, attempt, fits) if most != 0 else ():
        if longer is attempt and not least:
            yield attempt
        else:
            yield from _rounds(part, max(0, least - 1), most and most - 1, is_reluctant, longer, fits)
    if not is_reluctant and not least:
        yield attempt


def matches(rows, pattern, fits, resume):
    """Those of one partition. `resume` gives the place at which to go on after one."""
    start = 0
    while start < len(rows):
        found = next(ways(pattern, Attempt(rows, start, ()), fits), None)
        yield from [found] if found else ()
        start = resume(found) if found else start + 1
