import random

import pytest

from workbench.core.sql.recognize import using_of
from workbench.core.sql.tokens import ClauseError

FULL = """
  PARTITION BY symbol, "trading floor"  -- a remark, with a ' in it
  ORDER BY time ASC
  MEASURES FIRST(Down.price) AS within, max(define) AS "a, b"
  ALL ROWS PER MATCH
  AFTER MATCH SKIP TO LAST Up
  PATTERN (Top Down+? (Up | "End"){2,})
  WITHIN INTERVAL '5' MINUTE
  NESTING (tag IN ('(', '['), tag = ')')
  DEFINE down AS pattern < PREV(measures), Up AS note <> 'PATTERN (x) DEFINE'
"""


def test_every_part_becomes_its_parameter():
    assert using_of(FULL) == {
        "by": ["symbol", "trading floor"],
        "order_by": "time",
        "measures": 'FIRST(Down.price) AS within, max(define) AS "a, b"',
        "all_rows": True,
        "skip": "TO LAST Up",
        "pattern": 'Top Down+? (Up | "End"){2,}',
        "within": "5 minute",
        "opens": "tag IN ('(', '[')",
        "closes": "tag = ')'",
        "define": "down AS pattern < PREV(measures), Up AS note <> 'PATTERN (x) DEFINE'",
    }


@pytest.mark.parametrize(
    ("clause", "using"),
    [
        ("one row per match pattern(A)", {}),
        ("after match skip Past  Last Row pattern (A)", {"skip": "past last row"}),
        ("pattern (A) within 20 rows", {"within": 20}),
        ("pattern (A) within interval '1.5 hours'", {"within": "1.5 hours"}),
        ("pattern (A) within 30 milliseconds", {"within": "30 ms"}),
    ],
)
def test_other_spellings(clause, using):
    assert using_of(clause) == {"pattern": "A", **using}


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("¦DEFINE", "something must follow DEFINE"),
        ("¦", "needs PATTERN"),
        ("¦SELECT PATTERN (A)", "expected one of PARTITION BY"),
        ("PATTERN (A) ¦ORDER BY t", "ORDER BY cannot come after PATTERN"),
        ("ONE ROW PER MATCH ¦ALL ROWS PER MATCH PATTERN (A)", "cannot come after"),
        ("ALL ROWS PER MATCH ¦WITH UNMATCHED ROWS PATTERN (A)", "expected one of AFTER MATCH SKIP"),
        ("ORDER BY t ¦DESC PATTERN (A)", "in rising order"),
        ("PARTITION BY a ¦+ 1 PATTERN (A)", "plain column names"),
        ("PARTITION BY a¦, PATTERN (A)", "this comma"),
        ("MEASURES a AS b, ¦A.x PATTERN (A)", "expected an expression, AS and a name"),
        ("MEASURES a AS b, c AS ¦B PATTERN (A)", "two measures"),
        ("AFTER MATCH SKIP TO FIRST ¦B PATTERN (A)", 'no variable "B"'),
        ("AFTER MATCH SKIP ¦AHEAD PATTERN (A)", "expected past last row"),
        ("PATTERN ¦(A", "never closed"),
        ("PATTERN (¦)", "is empty"),
        ("PATTERN (A |¦)", "ends too soon"),
        ("PATTERN (A+¦+)", "cannot have \\+ here"),
        ("PATTERN (¦^A)", "start of a partition"),
        ("PATTERN (A¦{3,2})", "smaller count"),
        ("PATTERN (¦A* B?)", "at least one row"),
        ("PATTERN (B (¦(A{99}){99}){99})", "over 2,000 variables"),
        ("PATTERN (¦PERMUTE(A, B, C, D, E, F))", "at most 5"),
        ("PATTERN " + "(" * 50 + "¦" + "(" * 10**5, "nested over 50 deep"),
        ("PATTERN (A) ¦SUBSET U = (A)", "SUBSET cannot follow"),
        ("PATTERN (A) WITHIN ¦0 ROWS", "WITHIN takes"),
        ("PATTERN (A) WITHIN ¦INTERVAL '1' MONTH", "WITHIN takes"),
        ("PATTERN (A) NESTING ¦(a)", "two conditions"),
        ("PATTERN (Down) DEFINE ¦Dwn AS x", 'did you mean "Down"'),
        ("PATTERN (A) DEFINE A AS x, ¦a AS y", "defined twice"),
        ("PATTERN (A) DEFINE A AS x = ¦'é", "never closed"),
    ],
    ids=lambda each: each[:30],
)
def test_an_error_has_the_offset_of_its_cause(marked, message):
    with pytest.raises(ClauseError, match=message) as caught:
        using_of(marked.replace("¦", ""))
    assert caught.value.offset == marked.index("¦")


def test_damaged_clauses_give_only_located_errors():
    draw, refused = random.Random(1), 0
    for _ in range(2000):
        at, start = draw.randrange(len(FULL)), draw.randrange(len(FULL))
        patch = draw.choice([FULL[start : start + draw.randrange(12)], draw.choice("(){}'\",|*$²\0")])
        clause = FULL[:at] + patch + FULL[at + draw.randrange(12) :]
        try:
            using_of(clause)
        except ClauseError as error:
            assert 0 <= error.offset <= len(clause)
            refused += 1
    assert 1000 < refused < 2000
