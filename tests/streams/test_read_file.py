import csv
import io
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import box, problems, run, sized
from workbench.core.base.errors import FlowError
from workbench.core.box.params import describe
from workbench.streams.reading.formats.csv_layout import CsvLayout
from workbench.streams.reading.options import Options
from workbench.streams.reading.splitting import grid, text
from workbench.streams.reading.splitting.blocks import Block, Cutter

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
        ("a,b\n1,x\na,b\n2,é\n", PLAIN),
        ("a,b\n1,x\r\n2,é\r\n", PLAIN),
        ("a,b\n1,x\n2,é\n\nSource: our own count\n", PLAIN),
        ("who,n\nAnn,1\nBo,2\nCy,3\nTotal,6", {"who": ["Ann", "Bo", "Cy"], "n": [1, 2, 3]}),
        ("who,n,m\nAnn,1,2\nBo,2,3\nCy,,", {"who": ["Ann", "Bo", "Cy"], "n": [1, 2, None], "m": [2, 3, None]}),
        ('p,q\n"$1,200.50",5%\n-$3,12.5%', {"p": [1200.5, -3], "q": [0.05, 0.125]}),
        ("p;q\n1 200,50 €;1\n3 €;2", {"p": [1200.5, 3], "q": [1, 2]}),
        ("n,t\n1,NULL\nN/A,N/A\n2,x", {"n": [1, None, 2], "t": [None, None, "x"]}),
        ("ok,n\ntrue,inf\nfalse,1e300", {"ok": [True, False], "n": [float("inf"), 1e300]}),
        ('"id","n"\n"10","1.5"\n"11","2"', {"id": [10, 11], "n": [1.5, 2]}),
        ('id,n\n"10",1.5\n"11",2', {"id": ["10", "11"], "n": [1.5, 2]}),
        ("v,n\n1.2.10,1\n1.3.11,2", {"v": ["1.2.10", "1.3.11"], "n": [1, 2]}),
        ("n,m,note\n(2.50),3-,(1)\n4,5,(2)", {"n": [-2.5, 4], "m": [-3, 5], "note": ["(1)", "(2)"]}),
        ("who,n\na,1\nb,2\nTotal (2 items),3\nAverage,1.5", {"who": ["a", "b"], "n": [1, 2]}),
        ("who;n\na;1,5\nb;2\nc;3\nd;1\n;7,5", {"who": [*"abcd"], "n": [1.5, 2, 3, 1]}),
        ("firm,n\nShell,380\nBP,240\nTotal,200", {"firm": ["Shell", "BP", "Total"], "n": [380, 240, 200]}),
        (
            "phone,sku\n+4791234567,12E3\n+14155550123,1E10",
            {"phone": ["+4791234567", "+14155550123"], "sku": ["12E3", "1E10"]},
        ),
        ('p,n\n"$1,200.00",1\n$ -   ,2', {"p": [1200, 0], "n": [1, 2]}),
        ("# device=12, fw=1.2\n# started, 2024\na,b\n1,x\n2,é", PLAIN),
        ("# logger 12\n# start 2024\ntemp\n19.5", {"temp": [19.5]}),
        ('"n","t"\n"r1",1,"x"\n"r2",2,"y"', {"column1": ["r1", "r2"], "n": [1, 2], "t": ["x", "y"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("tea,jam\ntea,\njam,", {"items": [["tea", "jam"], ["tea"], ["jam"]]}),
        ('tea\n"jam, red",tea ,egg\n\negg,tea', {"items": [["tea"], ["jam, red", "tea", "egg"], ["egg", "tea"]]}),
    ],
)
def test_files_read_as_people_mean_them(read, content, expected):
    outcome = read(content)
    assert (outcome["file"].to_pydict(), outcome["file.rejected"].to_pylist()) == (expected, [])


@pytest.mark.parametrize(
    "cells", [["$5", "€7.50", "$1"], ["3 kg", "4 kg", "1 kg"], ["oops", "2", "3"], ["007", "12", "13"]]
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_large_file_starts_with_small_blocks_and_still_has_its_footer_found(encoding, read):
    lines = "".join(f'"café\r\n{n % 7}",{n}\r\n' for n in range(300_000))
    outcome = read(f"name,n\r\n{lines}Total,{sum(range(300_000))}\r\n".encode(encoding))
    assert outcome["file"]["n"].to_pylist() == list(range(300_000))
    assert len(outcome.batches["file"][0]) < 16_384


def test_bad_rows_are_rejected_with_their_line_and_cost_no_other_row(read, monkeypatch):
    monkeypatch.setattr(text, "START_BYTES", 500)
    monkeypatch.setattr(text, "BLOCK_BYTES", 700)
    bad = [b"oops,x", b"1,2,3", b"4", b"9007199254740993,x", b"007,x", b"5,caf\xe9", b'6,"never closed']
    good = b"1,x\n" * 200
    outcome = read(
        "n,é\n".encode() + good + b"".join(line + b"\n" + good for line in bad),
        guess_from="the start",
        misfits="reject",
    )
    rejected = outcome["file.rejected"].to_pydict()
    assert rejected["line"] == [202 + 201 * index for index in range(len(bad))]
    assert rejected["text"][0] == "oops,x" and outcome.box("file").rejected == len(bad)
    assert sorted(rejected["row"] + [p for batch in outcome.batches["file"] for p in batch.position]) == list(
        range(1, 1608)
    )
    reasons = ("not a number", "3 values", "1 value,", "held exactly", "leading zero", "encoding", "quote")
    assert all(reason in given for reason, given in zip(reasons, rejected["reason"], strict=True))


def test_an_accent_far_into_a_file_still_shows_its_encoding(read):
    outcome = read(("n,t\n" + "1,x\n" * 800_000 + "2,café\n").encode("cp1252"))
    assert (outcome["file"]["t"][-1].as_py(), outcome.box("file").rejected) == ("café", 0)


def test_every_guess_is_shown_as_a_value_that_gives_the_same_when_it_is_set(read):
    content = "Report\r\n\r\nday;n;t\r\n31/01/2024;1.234,5;é\r\n01/02/2024;-;b\r\n02/02/2024;2;c\r\nTotal;1.236,5;\r\n"
    guessed = read(content.encode("cp1252"))
    guesses = guessed.box("file").guesses
    assert guesses == {
        **{"format": "csv", "delimiter": ";", "skip": "2", "header": "true", "footer": "1", "short_rows": "reject"},
        **{"decimal": ",", "thousands": ".", "date_order": "day first", "missing": "-"},
        **{"encoding": "cp1252", "line_end": "CRLF"},
    }
    declared = describe(type(guessed.box("file").params))
    stated = read(content.encode("cp1252"), **{name: declared[name].parse(text) for name, text in guesses.items()})
    assert stated["file"] == guessed["file"] and guessed.column("file", "n") == [1234.5, None, 2]


def test_empty_rows_columns_and_totals_can_be_kept(read):
    outcome = read("a,b,\nx,1,\n\ny,2,\nz,3,\nTotal,6,\n", keep_empty=True, footer=0, format="csv")
    assert outcome["file"].to_pydict() == {
        "a": ["x", None, "y", "z", "Total"],
        "b": [1, None, 2, 3, 6],
        "column3": [None] * 5,
    }


def test_a_footer_longer_than_the_file_leaves_no_rows(read):
    assert len(read("1,2\n", footer=3)["file"]) == 0


def test_a_comment_may_name_the_columns(read):
    assert read("# logger\n# time temp\n1 19.5\n2 20.5\n", "x.txt")["file"].to_pydict() == {
        "time": [1, 2],
        "temp": [19.5, 20.5],
    }


def test_rows_with_an_unquoted_comma_are_rejected_even_if_they_are_many(read):
    outcome = read("id,name,n\n1,Smith, John,5\n2,Lee,6\n3,Roe, Jane,7\n4,Wu, X,8\n")
    assert (outcome.column("file", "name"), outcome.column("file.rejected", "line")) == (["Lee"], [2, 4, 5])


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        ("day,t\nMon,19,1\nTue,19,2\n", "only 2 names for 3"),
        ('a,b,c\n1,"x,2\n2,y,3\n3,5",4\n', "lines 2 to 4 as one row"),
    ],
)
def test_what_is_legal_but_suspect_is_pointed_out(read, content, doubt):
    assert doubt in read(content).box("file").notes["layout"]


def test_a_row_past_the_limit_is_refused_with_its_line(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(FlowError, match="line 100,002: a row is longer than 1 MiB"):
        read("a,b\n" + "1,x\n" * 100_000 + "2," + "y" * 5_000_000 + "\n")


@settings(max_examples=sized(300, 5000))
@given(st.text('ab,""\n ;\t\r\\', max_size=40), st.sampled_from(",; \t"), st.integers(0, 40))
def test_a_check_and_a_run_split_any_text_alike_wherever_it_is_cut(written, delimiter, at):
    def rows(blocks, uses_kernels):
        grids = [grid.split_block(replace(it, uses_kernels=uses_kernels), delimiter) for it in blocks]
        return [(row, it.text(n), n in it.faults) for it in grids for n, row in enumerate(it.rows())]

    data, cutter = f"{written}\n".encode(), Cutter(0, delimiter)
    whole, pieces = Cutter(0, delimiter).cut(data, is_last=True), cutter.cut(data[:at])
    assert rows(whole, True) == rows(whole, False) == rows(pieces + cutter.cut(data[at:], is_last=True), True)


_CELLS = '1|07|-2.5|x|| y |"1"|"07"|"a,b"|"a""b"|"a\nb"|""| "z"|"z" |\t7|a"b|"c\\"d"|"'


@settings(max_examples=sized(200, 3000))
@given(st.lists(st.lists(st.sampled_from(_CELLS.split("|")), min_size=2, max_size=3).map(",".join), max_size=6))
def test_the_survey_tallies_a_block_as_the_splitter_does(lines):
    layout = CsvLayout.untyped(["a", "b", "c"], options=Options(), pads=True, trusts_quotes=True)
    block = Block("\n".join(["10,20,30", *lines, ""]).encode(), 1)
    assert layout.tally(block) == layout.tally(replace(block, uses_kernels=False))


@given(
    st.lists(st.sampled_from(["1,x", "2,y", "3", "4,5,6", "z,z", '7,"', '8,"a', '9,"q"', "", ","]), max_size=30),
    st.integers(8, 80),
)
def test_each_line_is_passed_or_rejected_wherever_the_blocks_end(tmp_path_factory, lines, block):
    path = tmp_path_factory.mktemp("csv") / "x.csv"
    path.write_text("\n".join(['"n","t"', *["0,w"] * 700, *lines, ""]))
    boxes = {"file": box("read_file", path=str(path), footer=0)}
    whole = run(boxes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "START_BYTES", 2000)
        patch.setattr(text, "BLOCK_BYTES", block)
        cut = run(boxes)
    assert (cut["file"], cut["file.rejected"]) == (whole["file"], whole["file.rejected"])
    assert whole.engine.rows == len(whole["file"]) + len(whole["file.rejected"])
    if not {'7,"', '8,"a'} & set(lines):  # two of these make one row of several lines
        assert whole.engine.rows == 700 + sum(line not in ("", ",") for line in lines)


def test_each_guess_can_be_overridden(read):
    using = {"delimiter": ":", "header": False, "skip": 1, "decimal": ",", "missing": ["-99"], "encoding": "cp1250"}
    outcome = read("a:b:c\n1,250:7:ž\n-99:8:y".encode("cp1250"), text_columns=["column2"], **using)
    assert outcome["file"].to_pydict() == {"column1": [1.25, None], "column2": ["7", "8"], "column3": ["ž", "y"]}
    assert read("a,b\nc,d", format="baskets").column("file", "items") == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("name", "content", "using", "message"),
    [
        ("x.csv", b"", {}, "x.csv is empty"),
        ("x.xlsx", b"PK\x03\x04abc", {}, "as a workbook"),
        ("x.csv", bytes(range(8)) * 50, {}, "not a text file"),
        ("x.csv", b"a;b\n1,234;x", {}, "set decimal"),
        ("x.csv", b"a;b\n1.200;x\n350;y", {}, "point in 1.200"),
        ("x.csv", b"a,b\n24-01-15,1\n24-01-16,2", {}, '"year first"'),
        ("x.csv", b"a,b\n13/01/2024,1\n01/14/2024,2", {}, "13/01/2024 and 01/14/2024"),
        ("x.csv", b"a\n1", {"encoding": "klingon"}, 'unknown encoding "klingon"'),
        ("x.csv", b"a\n1", {"delimiter": "::"}, "one ASCII character"),
        ("x.csv", b"a\n1", {"path": "y.csv"}, 'did you mean "x.csv"'),
        ("x.csv", ",".join(f"c{n}" for n in range(10_001)).encode(), {}, "the most is 10,000"),
        ("x.csv", b"a\n1", {"text_columns": ["b"]}, 'no column "b"'),
        ("x.csv", b"a\n1", {"timezone": "Mars/Olympus"}, "unknown time zone"),
        ("x.csv", b"a\n1", {"speed": 2}, "set time"),
        ("x.csv.gz", b"\x1f\x8b\x08\x00", {}, "damaged or cut short"),
        ("x.parquet", b"PAR1 and no more", {}, "as Parquet"),
        ("x.json", b'{"a":' * 40 + b"1" + b"}" * 40, {}, "nested more than 32"),
        ("x.jsonl", b"[" * 100_000 + b"]" * 100_000, {}, "nested more than 32"),
        ("x.log", b"a b\n", {"pattern": "(?P<x>a"}, "not a regular expression"),
        ("x.log", b"a b\n", {"pattern": "(a) b"}, "name each column"),
        ("x.log", b"a b\n", {"pattern": "(?P<x>z)"}, "matches none"),
        ("x.arff", b"@relation r\n@attribute a numeric\n", {}, "no @data"),
        ("x.arff", b"@relation r\n@attribute a relational\n@data", {}, "line 2"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_is_refused_before_the_run(tmp_path, name, content, using, message):
    (tmp_path / name).write_bytes(content)
    (problem,) = problems({"file": box("read_file", **{"path": name} | using)}, folder=tmp_path)
    assert message in problem


words = st.text("ab ,;\"\n='é", min_size=1, max_size=6).map(str.strip).filter(bool).map("w{}".format)
numbers = st.floats(-1e15, 1e15) | st.integers(-998, 999).map(float)
tables = st.lists(st.tuples(st.none() | numbers, words, st.none() | words), min_size=1, max_size=30)


@given(tables, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.integers(8, 200))
def test_what_pythons_csv_writes_reads_back_at_any_block_size(tmp_path_factory, rows, delimiter, ending, block):
    rows, written, path = [(1.5, "w", "w"), *rows], io.StringIO(), tmp_path_factory.mktemp("csv") / "x.csv"
    csv.writer(written, delimiter=delimiter, lineterminator="\n").writerows([("n", "s", "t"), *rows])
    path.write_bytes(written.getvalue().replace("\n", ending).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "START_BYTES", 100)
        patch.setattr(text, "START_LINES", 20)
        patch.setattr(text, "BLOCK_BYTES", block)
        outcome = run({"file": box("read_file", path=str(path), footer=0)})
    assert [tuple(row.values()) for row in outcome["file"].to_pylist()] == rows
