"""Flows as text, both ways."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench
from tests.lang.test_aggregates import COUNTING, RISES
from tests.lang.test_model_types import BAGGING, MINER
from workbench import documents, examples
from workbench.catalog import catalog_of
from workbench.cli.main import main
from workbench.core.base.errors import FlowError
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow_file import from_json, parse_json, to_text
from workbench.core.sql.tokens import tokens_of
from workbench.lang.locating import problem_offset
from workbench.lang.reading import read_text
from workbench.lang.writing import reworded, write_text

HERE = Path.cwd()
SOURCE = "CREATE STREAM s AS RUN generate_classes USING (rows = 9);"
TEXTS = [
    SOURCE + MINER,
    SOURCE + BAGGING + "RUN Bags ON (Training = s);",
    SOURCE + COUNTING + "CREATE MODEL m INSTANCE OF Ledger; RUN m.Both ON s;",
    SOURCE + RISES + "SELECT class, rises(x1) OVER (PARTITION BY class ROWS 5 PRECEDING SLIDE 2) FROM s WHERE x2 > 1;",
    SOURCE
    + "CREATE VIEW v(a, b) AS SELECT t.col, count(*) FROM s, TABLE(verticalize(x1, x2)) AS t (col, val) GROUP BY 1;",
    "SET k = 5; CREATE STREAM t (a TIMESTAMP, b INT) ORDER BY a SOURCE 'none.csv'; CREATE STREAM u (b INT);"
    "INSERT INTO u SELECT * FROM t MATCH_RECOGNIZE (MEASURES A.b AS b PATTERN (A B+) DEFINE B AS b>PREV(b)) WHERE b>0;",
]


def assert_survives(flow):
    again = documents.from_text(write_text(flow, catalog_of), flow.folder)
    assert to_text(again) == to_text(flow) and to_text(parse_json(to_text(flow), flow.folder)) == to_text(flow)


@pytest.mark.parametrize("name", examples.examples())
def test_an_example_survives_the_way_to_text_and_back(name):
    assert_survives(documents.load(examples.locate(name)))


@pytest.mark.parametrize("text", TEXTS)
def test_text_survives_the_way_to_a_flow_and_back_in_its_own_syntax(text):
    assert_survives(flow := documents.from_text(text, HERE))
    written = write_text(flow, catalog_of)
    assert "SET aggregates" not in written and "SET model_types" not in written
    assert "rises" not in text or "CREATE STREAM query AS\n  SELECT class, rises(x1)" in written


def test_convert_goes_both_ways_and_keeps_paths_leading_to_their_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("n\n1\n2\n")
    Path("there").mkdir()
    Path("a.mmdl").write_text("CREATE STREAM s (n INT) SOURCE 'a.csv'; SELECT sum(n) AS total FROM s")
    assert main(["convert", "a.mmdl", "there/b.json"]) == main(["convert", "there/b.json", "c.mmdl"]) == 0
    assert [workbench.Flow(it).run()["query"]["total"].to_pylist() for it in ("there/b.json", "c.mmdl")] == [[3], [3]]
    assert [main(["convert", "a.mmdl", it]) for it in ("a.mmdl", "a.csv")] == [2, 2]
    assert "would replace itself" in capsys.readouterr().err and Path("a.csv").read_text() == "n\n1\n2\n"


@pytest.mark.parametrize("name", ["flow_v1.mmdl", "flow_v1_definitions.json"])
def test_definitions_of_version_one_run(name):
    found = workbench.Flow(Path(__file__).parents[1] / "fixtures" / name).run("large", "ledger", "steps")
    assert found["large"]["v"].to_pylist() == [3, 7] and found["ledger"]["total"].to_pylist() == [2, 8, 22]
    assert found["steps"]["step"].to_pylist() == [2, 4]


@pytest.mark.parametrize("text", ["-- mine\nSET k = 5; " + SOURCE, SOURCE[:-1] + " -- mine", "set 'k' = 1 -- mine"])
def test_ones_own_words_survive_a_change_of_settings_but_not_of_boxes(text):
    then = documents.from_text(text, HERE)
    now = replace(then.with_k(7), name="it's", canvas={"s": (1, 2)})
    assert "-- mine" in (again := reworded(text, then, now, catalog_of)) and documents.from_text(again, HERE) == now
    assert documents.from_text(reworded(again, now, then, catalog_of), HERE) == then
    assert reworded(text, then, replace(then, aggregates={"mine": ""}), catalog_of) is None


@pytest.mark.parametrize(
    "text",
    [
        "RUN naive_bayes ON s USING (window = 5, ^slid = 1)",
        "RUN hoeffding_tree ON s USING (^target = 'none')",
        "SELECT x1,\n  sum(x2) OVER (ROWS ^-1 PRECEDING) FROM s",
        "AGGREGATE a(x REAL): REAL {\n ITERATE: { ^DELETE FROM none } }; SELECT a(x1) FROM s",
    ],
)
def test_a_problem_that_the_compiler_finds_has_its_place_in_the_text(text):
    read = read_text(clean := (SOURCE + text).replace("^", ""), HERE, catalog_of)
    (problem,) = compile_flow(read.flow, catalog_of(read.flow)).problems
    assert problem_offset(problem, read, clean) == (SOURCE + text).index("^")


words = st.sampled_from(["a", "A", "ON", "select", "a.b", "", "x y", "it's", '"', "é;", "--", "sql", "table", "query"])
texts = words | st.text(st.characters(exclude_categories=["Cs"]), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
streams = texts | st.lists(texts, max_size=2)
statements = st.fixed_dictionaries(
    {"run": words | st.sampled_from(["filter", "Filter", "naive_bayes"])},
    optional={
        "on": streams | st.dictionaries(words | st.just("Rows"), streams, max_size=2),
        "using": st.dictionaries(words | st.just("Where"), values, max_size=2),
        "colour": values,
    },
)
boxes = st.dictionaries(st.sampled_from(["a", "ON", "select", "x y", 'q"', "é"]), statements, max_size=3)
types = st.fixed_dictionaries(
    {"boxes": boxes},
    optional={"inputs": st.dictionaries(words, st.lists(texts, min_size=1, max_size=2), max_size=1), "notes": texts},
)
flows = st.fixed_dictionaries(
    {"mmdl": st.just(1), "boxes": boxes},
    optional={
        "name": texts,
        "k": st.integers(0, 9),
        "Notes": values,
        "canvas": st.dictionaries(words, st.tuples(st.integers(-9, 9), st.floats(-9, 9)), max_size=2),
        "canvas_notes": st.just([{"text": "a\r\nb", "at": [1, 2]}]),
        "aggregates": st.dictionaries(words, texts | st.just(RISES), max_size=1),
        "model_types": st.dictionaries(words, types | texts, max_size=1),
    },
)


@given(flows)
def test_any_flow_however_wrong_survives(document):
    assert_survives(from_json(json.loads(json.dumps(document)), HERE))


def test_mangled_text_gives_a_flow_or_a_located_error_and_no_internal_one():
    draw, every = random.Random(0), [[token.text for token in tokens_of(text)] for text in TEXTS]
    spare, refused = [word for tokens in every for word in tokens] + ["'", "1e999", "\0", "é"], 0
    for _ in range(1200):
        tokens = list(draw.choice(every))
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(len(tokens))
            tokens[at : at + draw.choice([0, 1, 1, 3])] = draw.choices(spare, k=draw.randint(0, 1))
        try:
            flow = documents.from_text(text := " ".join(tokens), HERE)
        except FlowError as error:
            assert str(error).startswith("line 1, column "), text
            refused += 1
        else:
            assert "internal error" not in str(compile_flow(flow, catalog_of(flow)).problems), text
    assert 600 < refused < 1150


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOURCE + "\nSELECT * FROM z", 'line 2, column 15: no stream or table "z"'),
        (SOURCE + "\n  RUN naiv_bayes ON s", 'line 2, column 7: unknown box "naiv_bayes"; did you mean "naive_bayes"?'),
        (SOURCE + SOURCE, "line 1, column 72"),
        ("CREATE STREAM s AS RUN swim\nCREATE", "line 2, column 1: expected a semicolon, not CREATE"),
        ("SET k = 5000", "line 1, column 5: k must be"),
        ("CREATE STREAM s (a TXT) SOURCE 'x'", 'line 1, column 20: unknown type TXT; did you mean "TEXT"?'),
        ("CREATE STREAM s (a TEXT) SOURCE \u2018x\u2019", "line 1, column 33: quotes must be straight"),
        ("AGGREGATE a(x INT): INT { EXPIRE: {} }", "only a WINDOW AGGREGATE has EXPIRE"),
        ("AGGREGATE a(x INT): INT { ITERATE: { ATTACH 'x' AS y } }", "expected INSERT, UPDATE, DELETE or SELECT"),
        ("SET x = " + "[" * 100_000, "line 1, column 59: brackets are nested over 50 deep"),
    ],
    ids=lambda it: it[-30:],
)
def test_an_error_has_its_line_and_column(text, message):
    with pytest.raises(FlowError) as caught:
        documents.from_text(text, HERE)
    assert message in str(caught.value)


def test_a_very_long_expression_is_refused():
    flow = documents.from_text(SOURCE + "SELECT " + "x1 + " * 20_000 + "1 FROM s", HERE)
    (problem,) = compile_flow(flow, catalog_of(flow)).problems
    assert "deep" in problem.message or "depth" in problem.message
