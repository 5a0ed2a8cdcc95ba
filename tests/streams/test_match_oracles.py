"""The match box against a brute-force matcher, Python's re, and DuckDB's own evaluation of conditions."""

import datetime
import os
import random
import re

import duckdb
import pyarrow as pa
import pytest

from tests.harness import box, run
from tests.streams import brute_match as brute
from workbench.streams.sequences import interpreter, matcher
from workbench.streams.sequences.conditions import Conditions

ROUNDS = int(os.environ.get("MATCH_ROUNDS", "1"))
"""Raise it for a longer search."""


class TooSlow(Exception):
    """Backtracking may take for ever."""


@pytest.fixture(autouse=True)
def cramped(monkeypatch):
    """So that short streams fill the arena, and have their rows and partitions forgotten."""
    monkeypatch.setattr(matcher, "LEAST_LINES", 4)
    monkeypatch.setattr(matcher, "LEAST_SLOTS", 4)


def usable_pattern(draw, depth):
    while re.fullmatch(brute.spelt(pattern := brute.random_pattern(draw, depth)), "", re.VERBOSE):
        pass
    return pattern


def random_rows(draw):
    second, rows = 0, []
    for row in range(1, 81):
        second += draw.choice([0, 1, 1, 3])
        rows.append(
            {
                "row": row,
                "time": datetime.datetime(2026, 1, 1) + datetime.timedelta(seconds=second),
                "key": draw.choice(["p", "p", "p", "q", None]),
                "x": draw.choice([0.0, 1.0, 2.0, 3.0, 4.0, 5.0, None]),
                "s": draw.choice(["a", "ab", "b", "é", "", None]),
                "kind": draw.choice(["open", "close", "text"]),
            }
        )
    return rows


def trial(seed):
    """The box's parameters, its input, and the rows that it should give for each partition."""
    draw = random.Random(seed)
    pattern, rows = usable_pattern(draw, draw.choice([2, 3])), random_rows(draw)
    if seed % 3 == 0:
        pattern = ("series", ("variable", "S"), pattern, ("variable", "Z"))
    elif seed % 3 == 1:  # many ways lead to Z, whose condition tells them apart
        loops = [("repeat", ("variable", name), draw.choice("*+"), draw.choice(["", "?"])) for name in "AB"]
        pattern = ("series", ("variable", "S"), *loops, ("variable", "Z"))
    variables = sorted(set(re.findall("[A-Z]", brute.spelt(pattern))))
    defined = {name: (draw.choice(list(brute.CONDITIONS)), draw.choice(variables)) for name in variables}
    defined |= {"S": ("true", "S")} if "S" in variables else {}
    if seed % 3 == 1:
        defined |= {name: (draw.choice(["true", "s <> 'a'"]), name) for name in "AB"}
        defined["Z"] = (draw.choice([sql for sql in brute.CONDITIONS if "@" in sql]), draw.choice("AB"))
    measured = [(sql, draw.choice(variables)) for sql in [*brute.MEASURES][:3] + draw.sample([*brute.MEASURES][3:], 3)]
    within, all_rows, budget = draw.choice([None, None, 3, 7, "6 s", "15 s"]), draw.random() < 0.3, iter(range(20_000))
    skips = {"past last row": lambda m: m.places()[-1] + 1, "to next row": lambda m: m.start + 1}
    skips |= {"to last Z": lambda m: m.places("Z")[-1]} if "Z" in variables else {}
    skip = draw.choice(list(skips))

    def fits(m):
        if next(budget, None) is None:
            raise TooSlow
        if isinstance(within, int) and len(m.labels) > within:
            return False
        if isinstance(within, str) and (m.last("time") - m.first("time")).seconds >= int(within.split()[0]):
            return False
        sql, other = defined[m.labels[-1]]
        return brute.CONDITIONS[sql](m, other)

    expected = {}
    for key in ("p", "q", None):
        own, expected[key] = [row for row in rows if row["key"] == key], []
        for m in brute.matches(own, pattern, fits, skips[skip]):
            lengths = range(1, len(m.labels) + 1) if all_rows else [len(m.labels)]
            parts = [brute.Attempt(own, m.start, m.labels[:length]) for length in lengths]
            expected[key] += [[brute.MEASURES[sql](part, name) for sql, name in measured] for part in parts]
    using = {
        "by": ["key"],
        "pattern": brute.spelt(pattern),
        "define": ", ".join(f"{name} AS {sql.replace('@', other)}" for name, (sql, other) in defined.items()),
        "measures": ", ".join(f"{sql.replace('@', name)} AS m{n}" for n, (sql, name) in enumerate(measured)),
    }
    return using | {"within": within, "skip": skip, "all_rows": all_rows}, pa.Table.from_pylist(rows), expected


def check_against_brute_force(seeds):
    """Returns how many of the trials had a match."""
    fruitful = 0
    for seed in seeds:
        try:
            using, rows, expected = trial(seed)
        except TooSlow:
            continue
        flow = {"rows": rows, "it": box("match", "rows", **using)}
        found = run(flow, batch_rows=[7, 19, 100][seed // 3 % 3])["it"].to_pylist()
        for key, wanted in expected.items():
            given = [[row[f"m{n}"] for n in range(6)] for row in found if row["key"] == key]
            if using["skip"] == "to next row":  # a later start may be decided sooner
                given.sort(key=lambda row: row[0])
            assert given == wanted, (seed, using)
        if seed % 5 == 0:
            assert run(flow, batch_rows=11)["it"].to_pylist() == found, (seed, using)
        fruitful += bool(found)
    return fruitful


@pytest.mark.slow
def test_random_patterns_and_conditions_match_as_brute_force_does():
    assert check_against_brute_force(range(45 * ROUNDS)) > 25 * ROUNDS


def test_brute_force_catches_a_matcher_that_merges_partial_matches_with_different_futures(monkeypatch):
    program = Conditions.program
    monkeypatch.setattr(Conditions, "program", lambda self: program(self)._replace(keyed=interpreter.REGISTERS))
    with pytest.raises(AssertionError):
        check_against_brute_force(range(45))


def test_plain_patterns_prefer_what_pythons_re_does():
    letters = {"A": "[ab]", "B": "[bc]", "C": "[acd]"}
    for seed in range(40 * ROUNDS):
        draw = random.Random(seed)
        pattern, texts = brute.spelt(usable_pattern(draw, 3)), ["".join(draw.choices("abcd", k=9)) for _ in range(30)]
        define = ", ".join(f"{name} AS s SIMILAR TO '{kinds}'" for name, kinds in letters.items() if name in pattern)
        rows = pa.table({"text": [number for number in range(30) for _ in range(9)], "s": list("".join(texts))})
        found = run({"rows": rows, "it": box("match", "rows", by="text", pattern=pattern, define=define)})["it"]
        regex = re.compile(pattern.replace("(", "(?:").translate(str.maketrans(letters)), re.VERBOSE)
        expected = [
            (n, 9 * n + m.start() + 1, 9 * n + m.end()) for n, text in enumerate(texts) for m in regex.finditer(text)
        ]
        assert sorted(tuple(row.values()) for row in found.to_pylist()) == expected, pattern


@pytest.mark.parametrize(
    "condition",
    [
        "B.x + A.x * 2 - 1 > abs(-(A.x - B.x)) / 2",
        "(B.x - A.x) % 3 = -1 OR pow(A.x, B.x) = 1 OR sqrt(abs(A.x * B.x)) > 2",
        "NOT (B.x BETWEEN A.x - 1 AND A.x + 1 AND A.s <> B.s)",
        "B.x NOT IN (A.x, 2) OR (B.s IN (A.s, NULL)) IS NULL AND A.x = 0",
        "CASE WHEN A.x > B.x THEN A.s WHEN A.x - B.x THEN B.s END >= upper(A.s) || 'b'",
        "least(A.s, B.s) = 'a' OR greatest(A.x, B.x, 1) = coalesce(B.x, A.x, 1) + 1",
        "(A.x < B.x) = (A.s < B.s) AND (A.x + B.x) IS NOT NULL",
        "B.time - A.time >= INTERVAL 1 DAY OR B.time + (A.time - B.time) * 2 > A.time + INTERVAL 9 HOUR",
        "epoch(B.time - A.time) / 3600 = 7 OR B.time::DATE - A.time::DATE = 2 OR B.time::DATE > A.time",
        "B.big > A.big",
        "len(list_filter([A.x, 1], lambda v: v > 0)) > B.x",
    ],
)
def test_a_condition_between_two_rows_means_what_it_does_in_duckdb(condition):
    draw = random.Random(1)
    hours = [datetime.timedelta(hours=7 * draw.randrange(12)) for _ in range(400)]
    rows = pa.table(
        {
            "n": range(1, 401),
            "x": [draw.choice([-2.0, -1.0, 0.0, 1.0, 2.0, 3.0, None]) for _ in hours],
            "s": [draw.choice(["a", "ab", "B", "é", "", None]) for _ in hours],
            "big": [draw.choice([2**60, 2**60 + 1, -(2**60), -(2**60) - 1, None]) for _ in hours],
            "time": [datetime.datetime(2026, 1, 1) + each for each in hours],
        }
    )
    it = box("match", "rows", pattern="A B", define=f"B AS {condition}", skip="to next row", sort_by_time=False)
    with duckdb.connect() as database:
        database.register("t", rows)
        expected = database.sql(
            f"SELECT A.n FROM t A JOIN t B ON B.n = A.n + 1 WHERE {condition} ORDER BY 1"
        ).fetchall()
    assert 10 < len(expected) < 390
    assert run({"rows": rows, "it": it}, batch_rows=150).column("it", "first_row") == [n for (n,) in expected]
