import csv
import io

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import box, problems, run
from workbench.streams.reading import csv_layout, text


@pytest.fixture
def read(tmp_path):
    def read(content, name="x.csv", **using):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return run({"file": box("read_file", path=name, **using)}, folder=tmp_path)

    return read


PLAIN = {"a": [1, 2], "b": ["x", "é"]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n1,x\n2,é\n", PLAIN),
        ("\ufeffa,b\r\n1,x\r\n2,é", PLAIN),
        ("a,b\r1,x\r2,é\r", PLAIN),
        ("a;b\n1;x\n2;é\n".encode("cp1252"), PLAIN),
        ("a\tb\r\n1\tx\r\n2\té\r\n".encode("utf-16"), PLAIN),
        ("sep=|\na|b\n1|x\n2|é\n", PLAIN),
        ('"a", "b"\n"1", "x"\n\n,\n 2 , é \n', PLAIN),
        ("a,b,,\n1,x,,\n2,é,,", PLAIN),
        ("a,b\n1,x,\n2,é,\n", PLAIN),
        ("# exported today\n\na,b\n1,x\n2,é\n", PLAIN),
        ("Sales,,\n,,\na,b,c\n1,2,3", {"a": [1], "b": [2], "c": [3]}),
        ("room;temp\nA;19,5\nB;-3,25", {"room": ["A", "B"], "temp": [19.5, -3.25]}),
        ("temp\n19,5\n-3,25", {"temp": [19.5, -3.25]}),
        ("name\tn\nLee, Ann\t1\nRoy, Bo\t2", {"name": ["Lee, Ann", "Roy, Bo"], "n": [1, 2]}),
        ('n,m\n"1,234.5",2\n7,3', {"n": [1234.5, 7], "m": [2, 3]}),
        ("n;m\n1.234,5;2\n7;3", {"n": [1234.5, 7], "m": [2, 3]}),
        ("city\nNew York\nOslo", {"city": ["New York", "Oslo"]}),
        ("zip,n\n00501,NA\n10001,2", {"zip": ["00501", "10001"], "n": [None, 2]}),
        ("country,n\nNA,1\n?,2", {"country": ["NA", None], "n": [1, 2]}),
        ("id,n\n9007199254740993,1\n5,2", {"id": [9007199254740993, 5], "n": [1, 2]}),
        ("1.5,a\n2.5,b", {"column1": [1.5, 2.5], "column2": ["a", "b"]}),
        ("a,a,\n1,2,3", {"a": [1], "a_2": [2], "column3": [3]}),
        (
            'a,b\n"two\nlines",1\n5" nail,2\n"say ""hi""",3',
            {"a": ["two\nlines", '5" nail', 'say "hi"'], "b": [1, 2, 3]},
        ),
        ("Who,,What,\na,b,c,d\nx,y,1,2", {"a": ["x"], "b": ["y"], "c": [1], "d": [2]}),
        ("# exported today\ntea,jam\ntea\njam", {"items": [["tea", "jam"], ["tea"], ["jam"]]}),
        (
            "id,n,note\na,1,late\nb,2\nc,3\nd,4",
            {"id": [*"abcd"], "n": [1, 2, 3, 4], "note": ["late", None, None, None]},
        ),
        ("a,b\n", {"a": [], "b": []}),
        ("tea,jam\ntea,\njam,", {"items": [["tea", "jam"], ["tea"], ["jam"]]}),
        ('tea\n"jam, red",tea ,egg\n\negg,tea', {"items": [["tea"], ["jam, red", "tea", "egg"], ["egg", "tea"]]}),
    ],
)
def test_files_read_as_people_mean_them(read, content, expected):
    outcome = read(content)
    assert (outcome["file"].to_pydict(), outcome["file.rejected"].to_pylist()) == (expected, [])


@pytest.mark.parametrize(
    "cells", [["$5", "$7.50", "$1"], ["3 kg", "4 kg", "1 kg"], ["oops", "2", "3"], ["007", "12", "13"]]
)
def test_a_column_that_looks_like_numbers_but_is_read_as_text_says_why(read, cells):
    outcome = read("n,amount\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert f'"amount" as text because of values like "{cells[0]}"' in outcome.box("file").notes["layout"]


def test_baskets_may_be_split_at_spaces(read):
    assert read("1 2  3 \r\n\r\n2\t4\n7", "x.dat").column("file", "items") == [["1", "2", "3"], ["2", "4"], ["7"]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("\n1,low,\n2,'very high',\n", [(1, "low"), (2, "very high")]),
        ("1,low,\n2,low\n?,?,", [(1, "low"), (2, "low"), (None, None)]),
        ("2,\"5%, members\" % a comment\n% another\n3, 'it\\'s'", [(2, "5%, members"), (3, "it's")]),
        ("{0 4}\n{1 'very high'}\n{}\n{0 ?}", [(4, "low"), (0, "very high"), (0, "low"), (None, "low")]),
    ],
)
def test_arff_dialects(read, rows, expected):
    outcome = read(
        f"% about\n@RELATION r\n@attribute 'x 1' NUMERIC\n@attribute c {{low,'very high'}}\n@data\n{rows}", "x.arff"
    )
    assert [(row["x 1"], row["c"]) for row in outcome["file"].to_pylist()] == expected


def test_a_late_decimal_is_neither_rounded_nor_an_error(read):
    numbers = read("n,m\n" + "1,2\n" * 499_999 + "3.7,2\n")["file"]["n"]
    assert (len(numbers), numbers[-1].as_py()) == (500_000, 3.7)


def test_bad_rows_are_rejected_with_their_line_and_cost_no_other_row(read, monkeypatch):
    monkeypatch.setattr(text, "START_BYTES", 500)
    monkeypatch.setattr(text, "BLOCK_BYTES", 700)
    bad = [b"oops,x", b"1,2,3", b"4", b"9007199254740993,x", b"inf,x", b"5,caf\xe9", b'6,"never closed']
    good = b"1,x\n" * 200
    outcome = read(b"n,t\n" + good + b"".join(line + b"\n" + good for line in bad))
    rejected = outcome["file.rejected"].to_pydict()
    assert rejected["line"] == [202 + 201 * index for index in range(len(bad))]
    assert rejected["text"][0] == "oops,x" and outcome.box("file").rejected == len(bad)
    assert sorted(rejected["row"] + [p for batch in outcome.batches["file"] for p in batch.position]) == list(
        range(1, 1608)
    )
    reasons = ("not a number", "3 values", "1 value,", "held exactly", "not a number", "encoding", "quote")
    assert all(reason in given for reason, given in zip(reasons, rejected["reason"], strict=True))


def test_each_guess_can_be_overridden(read):
    using = {"delimiter": ":", "header": False, "skip": 1, "decimal": ",", "missing": ["-99"], "encoding": "cp1250"}
    outcome = read("a:b:c\n1,250:7:ž\n-99:8:y".encode("cp1250"), text_columns=["column2"], **using)
    assert outcome["file"].to_pydict() == {"column1": [1.25, None], "column2": ["7", "8"], "column3": ["ž", "y"]}
    assert read("a,b\nc,d", format="baskets").column("file", "items") == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("name", "content", "using", "message"),
    [
        ("x.csv", b"", {}, "x.csv is empty"),
        ("x.xlsx", b"PK\x03\x04abc", {}, "spreadsheet"),
        ("x.csv", bytes(range(8)) * 50, {}, "not a text file"),
        ("x.csv", b"a;b\n1,234;x", {}, "set decimal"),
        ("x.csv", b"a\n1", {"encoding": "klingon"}, 'unknown encoding "klingon"'),
        ("x.csv", b"a\n1", {"delimiter": "::"}, "one ASCII character"),
        ("x.csv", b"a\n1", {"path": "y.csv"}, 'did you mean "x.csv"'),
        ("x.arff", b"@relation r\n@attribute a numeric\n", {}, "no @data"),
        ("x.arff", b"@relation r\n@attribute a relational\n@data", {}, "line 2"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_before_the_run(tmp_path, name, content, using, message):
    (tmp_path / name).write_bytes(content)
    (problem,) = problems({"file": box("read_file", **{"path": name} | using)}, folder=tmp_path)
    assert message in problem


words = st.text("ab ,;\"\n='é", min_size=1, max_size=6).map(str.strip).filter(bool).map("w{}".format)
numbers = st.floats(-1e15, 1e15) | st.integers(-999, 999).map(float)
records = st.lists(st.tuples(st.none() | numbers, words, st.none() | words), min_size=1, max_size=30)


@given(records, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.integers(8, 200), st.booleans())
def test_what_pythons_csv_writes_reads_back_by_either_parser_at_any_block_size(
    tmp_path_factory, rows, delimiter, ending, block, careful
):
    rows, written, path = [(1.5, "w", "w"), *rows], io.StringIO(), tmp_path_factory.mktemp("csv") / "x.csv"
    csv.writer(written, delimiter=delimiter, lineterminator="\n").writerows([("n", "s", "t"), *rows])
    path.write_bytes(written.getvalue().replace("\n", ending).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        if careful:
            patch.setattr(csv_layout.CsvLayout, "is_plain", lambda *_: False)
        outcome = run({"file": box("read_file", path=str(path))})
    assert [tuple(row.values()) for row in outcome["file"].to_pylist()] == rows


@pytest.mark.parametrize(
    ("name", "rows", "first", "numeric", "other"),
    [
        ("electricity.arff", 45_312, "date", 7, 2),
        ("nsl_kdd_train20.txt", 25_192, "column1", 39, 4),
        ("iris.csv", 150, "column1", 4, 1),
        ("processed.cleveland.data", 303, "(age)", 14, 0),
        ("phishing.csv", 11_055, "0", 47, 0),
        ("retail.dat", 88_162, "items", 0, 1),
        ("T10I4D100K.dat", 100_000, "items", 0, 1),
        ("mushroom.dat", 8_124, "items", 0, 1),
        ("groceries.csv", 9_835, "items", 0, 1),
        ("BreadBasket_DMS.csv", 21_293, "Date", 1, 3),
        ("supermarket.arff", 4_627, "department1", 0, 217),
        ("cluto-t4-8k.arff", 8_000, "x", 2, 1),
        ("well_log.txt", 4_050, "column1", 1, 0),
        ("nyc_taxi.csv", 10_320, "timestamp", 1, 1),
        ("arff/labor.arff", 57, "duration", 8, 9),
        ("arff/InstancesTest.arff", 21, "StringAtt1", 2, 4),
        ("arff/quoted_nominal.arff", 6, "age", 1, 1),
        ("arff/test5.arff", 3, "attr0", 4, 1),
        ("arff/missing.arff", 3, "yop", 2, 0),
        ("arff/nodata.arff", 0, "sepallength", 4, 1),
    ],
)
def test_public_files_load_with_no_options(data, name, rows, first, numeric, other):
    outcome = run({"file": box("read_file", path=str(data / name))})
    types = outcome["file"].schema.types
    assert (outcome["file"].num_rows, outcome["file.rejected"].num_rows, outcome["file"].column_names[0]) == (
        rows,
        0,
        first,
    )
    assert (types.count(pa.float64()), len(types)) == (numeric, numeric + other)
