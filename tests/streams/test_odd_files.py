"""Files that could pass for something else."""

import io
import json
import uuid
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
import xlsxwriter

from tests.harness import box, problems, run
from workbench.api.tables import conformed, pieces_of, schema_of
from workbench.streams.files import sheets
from workbench.streams.reading.splitting import text


def as_sheet(content):
    def typed(cell):
        for parse in (float, datetime.fromisoformat):
            try:
                return parse(cell)
            except ValueError:
                pass
        return cell or None

    book = openpyxl.Workbook()
    for line in content.split("\n"):
        book.active.append(list(map(typed, line.split(","))))
    book.save(saved := io.BytesIO())
    return saved.getvalue()


@pytest.fixture(params=["csv", "xlsx"])
def read_either(request, read):
    return lambda content, **using: read(
        as_sheet(content) if request.param == "xlsx" else content, f"x.{request.param}", **using
    )


@pytest.fixture
def refusal(tmp_path):
    def refusal(content, name="x.csv", **using):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (problem,) = problems({"file": box("read_file", path=name, **using)}, folder=tmp_path)
        return problem

    return refusal


def whole(outcome):
    assert outcome["file.rejected"].to_pylist() == [] and "did not fit" not in outcome.box("file").summary()
    return outcome["file"].to_pydict()


def read_path(folder, path, **using):
    return run({"file": box("read_file", path=path, **using)}, folder=folder)


def test_parquet_values_are_read_as_written(tmp_path):
    key, far = uuid.UUID(int=2**100 + 7), datetime(9999, 12, 31)
    stored = {
        "until": pa.array([None, far], pa.timestamp("us")),
        "id": pa.array([Decimal(2**62 + 1), None], pa.decimal128(38, 0)),
        "count": pa.array([1, 2], pa.uint64()),
        "huge": pa.array([Decimal(1), Decimal(10**30)], pa.decimal128(38, 0)),
        "key": pa.array([None, key.bytes], pa.uuid()),
        "doc": pa.array(['{"a":1}', None], pa.json_()),
    }
    pyarrow.parquet.write_table(
        pa.table(stored), tmp_path / "x.pq", use_deprecated_int96_timestamps=True, row_group_size=1
    )
    assert whole(read_path(tmp_path, "x.pq")) == {
        **{"until": [None, far], "id": [2**62 + 1, None], "count": [1, 2], "huge": ["1", str(10**30)]},
        **{"key": [None, str(key)], "doc": ['{"a":1}', None]},
    }


@pytest.mark.parametrize(("format", "path"), [("parquet", "sales"), ("parquet", "sales/**/*"), ("csv", "sales")])
def test_folders_such_as_year_2024_are_columns(tmp_path, format, path):
    rows = {"n": [1, 2, 3], "year": [2023, 2024, 2024], "day": [date(2024, 1, 2)] * 3, "shop": ["a/b c", "007", None]}
    pyarrow.dataset.write_dataset(
        pa.table(rows), tmp_path / "sales", format=format, partitioning=list(rows)[1:], partitioning_flavor="hive"
    )
    (tmp_path / "sales/_SUCCESS").write_text("{}")
    assert whole(read_path(tmp_path, path)) == rows
    (tmp_path / "sales/_delta_log").mkdir()
    assert "Delta Lake" in problems({"file": box("read_file", path="sales")}, folder=tmp_path)[0]


def test_a_frame_typed_as_polars_types_it():
    kinds = pa.DictionaryArray.from_arrays(pa.array([1, None, 0], pa.uint8()), pa.array(["a", "b"], pa.string_view()))
    lists = pa.LargeListArray.from_arrays([0, 1, 1, 1], kinds)
    frame = pa.table({"kind": kinds, "items": lists, "id": pa.array([1, 2, None], pa.decimal128(38, 0))})
    (piece,) = pieces_of(frame)
    assert conformed(piece, schema_of([piece]), 0).to_pydict() == {
        "kind": ["b", None, "a"],
        "items": [["b"], [], []],
        "id": [1, 2, None],
    }


def test_a_number_that_a_sheet_shows_as_a_code_is_that_code(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "_START_XML_BYTES", 3000)
    shown = {"00000": "02134", "00000\\-0000": "00000-2134", '"AB-"000': "AB-2134", "0000.00": 2134, "0": 2134}
    with xlsxwriter.Workbook(tmp_path / "x.xlsx") as book:
        sheet, styles = book.add_worksheet(), [book.add_format({"num_format": code}) for code in shown]
        sheet.write_row(0, 0, "abcde")
        for row, place in np.ndindex(100, len(shown)):
            sheet.write(row + 1, place, 2134, styles[place])
        sheet.write_formula(100, 0, "=2000+134", styles[0], 2134)
    assert list(whole(read_path(tmp_path, "x.xlsx")).values()) == [[each] * 100 for each in shown.values()]
    assert read_path(tmp_path, "x.xlsx", literal=True).column("file", "a") == [2134] * 100


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("x.txt", ["2024-01-15 10:00:01,123 [main] Started", "2024-01-15 10:00:02,004 [pool] Done"]),
        (
            "x.log",
            ["[Sun Dec 04 04:47:44 2005] [notice] child 1 up", "[Sun Dec 04 04:47:45 2005] [error] child 2 down"],
        ),
        ("x", ["081109 203615 148 INFO dfs.Node: block 1 ends", "081109 203807 222 INFO dfs.Node: got 2, then 3"]),
        ("x.out", ["17/06/09 20:10:40 INFO Executor: handlers for [TERM, HUP]", "17/06/09 20:10:41 WARN Acl: a, b, c"]),
        ("x.txt", ["[    0.000000] Linux version 6", "[    0.120000] Memory: 12K of 16K available"]),
        ("x.txt", ['time=2024-01-15T10:00:01Z level=info msg="up"', 'time=2024-01-15T10:00:02Z level=warn msg="a b"']),
        ("x.log", ["starting up", "could not reach the printer", "starting over now"]),
    ],
)
def test_an_unknown_log_is_a_column_of_lines(read, name, lines):
    assert whole(read("\n".join(lines * 3), name)) == {"line": lines * 3}


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (
            "2024-01-15 10:00:01 19.5 open\n2024-01-15 10:00:02 19.7 shut\n",
            ["column1", "column2", "column3", "column4"],
        ),
        ("at,note\n2024-01-15 10:00:01,ERROR in the pump\n2024-01-15 10:00:02,all well\n", ["at", "note"]),
        ("#Software: IIS 10\n#Fields: method sc-status\n#Date: today\nGET 200\nPUT 500\n", ["method", "sc-status"]),
    ],
)
def test_a_log_that_is_a_table_stays_one(read, content, names):
    assert list(whole(read(content, "x.log"))) == names


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("+1 1:0.7 3:-1\n-1 2:1\n", "libsvm"),
        ("# ranks\n2 qid:1 10:10 12:1e-3 # a\n1,3 qid:1 2:1\n", "libsvm"),
        ("@CONVERTED_FROM_TEXT\n@ITEM=1=tea\n@ITEM=2=jam\n1 2\n2\n", "SPMF"),
        ("1 2 -1 3 -1 -2\n1 -1 -2\n", "SPMF's format for sequences"),
        ("1 2 3:10:3 4 3\n2 3:5:1 4\n", "SPMF's format with utilities"),
    ],
)
def test_formats_that_could_pass_for_baskets_are_refused_by_name(refusal, content, name):
    assert name in refusal(content, "x.txt")


@pytest.mark.parametrize("rows", ["1\t2\tlow\n3 4  high \n", "1 2 'low'\n3\t4,\"high\" % so\n", "1,2,low\n3 4 high\n"])
def test_arff_rows_may_be_split_at_blanks(read, rows):
    head = "@relation r\n@attribute a real\n@attribute b real\n@attribute c string\n@data\n5,6,very low\n"
    assert whole(read(head + rows, "x.arff")) == {"a": [5, 1, 3], "b": [6, 2, 4], "c": ["very low", "low", "high"]}


BASKETS = [["tea", "jam", "bun"], ["jam"], ["bun", "tea"], ["tea"], ["bun"]]


def padded(mark, header=""):
    return header + "\n".join(",".join([*items, mark, mark][:3]) for items in BASKETS)


@pytest.mark.parametrize(
    "content",
    [
        *("\n".join(map(mark.join, BASKETS)) for mark in " ;\t|"),
        *(padded(mark, header) for mark in ("", "nan", "NA") for header in ("", "Item1,Item2,Item3\n", "0,1,2\n")),
        "item 1,item 2,item 3\n" + "\n".join(map(",".join, BASKETS)),
    ],
)
@pytest.mark.parametrize("name", ["x.csv", "x.txt"])
def test_an_item_is_itself_wherever_it_stands(tmp_path, content, name):
    (tmp_path / name).write_text(content)
    outcome = run({"file": box("read_file", path=name), "b": box("baskets", "file")}, folder=tmp_path)
    assert outcome.column("file", "items") == outcome.column("b", "items") == BASKETS


def test_spaces_within_values_are_told_from_spaces_between_items(read, refusal):
    assert whole(read("whole milk\nrye bread\nwhole milk,rye bread\nrye bread\n", "x.txt"))["items"][0] == [
        "whole milk"
    ]
    assert len(whole(read("wind\n" + "North\nEast\nNorth East\n" * 9))["wind"]) == 27
    assert "set delimiter" in refusal("bun\ntea\njam\ntea jam\n")
    assert list(whole(read("Q1,Q2,Q3\nyes,no,yes\nno,no,\nyes,yes,no\n"))) == ["Q1", "Q2", "Q3"]


def test_numbered_columns_of_items_beside_others_become_baskets():
    rows = pa.table({"shop": [*"aabb"], "Item 1": ["tea", "jam", "bun", "tea"], "Item 2": ["jam", "nan", "bun", None]})
    items = run({"rows": rows, "b": box("baskets", "rows")}).column("b", "items")
    assert items == [["shop=a", "tea", "jam"], ["shop=a", "jam"], ["shop=b", "bun"], ["shop=b", "tea"]]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"tea": [1, 2, 0], "bun": [0, -1, 3]}, [["tea"], ["tea"], ["bun"]]),
        ({"tea": [0.5, -1, 0], "bun": [None, 2, 0], "egg": [1, 2, 1]}, [["tea", "egg"], ["bun", "egg"], ["egg"]]),
        ({"id": [7, 8, 9], "tea": [2, 0, 0], "bun": [0, -1, 3]}, [["id=7", "tea"], ["id=8"], ["id=9", "bun"]]),
        ({"a": [-1, 0, 1], "b": [0, -1, -1]}, [["a=-1", "b=0"], ["a=0", "b=-1"], ["a=1", "b=-1"]]),
    ],
)
def test_quantities_above_zero_are_items_and_codes_are_not_quantities(columns, expected):
    assert run({"rows": pa.table(columns), "b": box("baskets", "rows")}).column("b", "items") == expected


READINGS = "2024-01-01 08:00:00,21.5,40\n2024-01-01 09:00:00,22.5,41\n"


@pytest.mark.parametrize(
    ("above", "first"),
    [
        ("time,temp,damp\n,°C,%\n", "time"),
        ("time,temp,damp\n[UTC],[deg],[-]\n", "time"),
        ("Site 4\n\ntime,temp,damp\nyyyy-mm-dd hh:mm,K,g/m3\n", "time"),
        ("Device,Roof,Cellar\nModel,TX-1,RH-2\nSerial,12345,12346\nQuantity,temp,damp\nUnit,°C,%\n", "Quantity"),
        (",Roof,Roof\n,TX-1,TX-1\n,12345,12346\n,temp,damp\n,°C,%\n", "column1"),
        ("TOA5,Roof,CR1000,1234,Std.32\nTIMESTAMP,temp,damp\nTS,Deg C,%\n,Avg,Smp\n", "TIMESTAMP"),
        ("Weather report,North wing,Not checked\nat,temp,damp\n", "at"),
        ("Weather,North,Draft\n\nat,temp,damp\n", "at"),
        ("Weather,2024,\nat,temp,damp\n", "at"),
        ("".join(f"Setting {n},{n}\n" for n in range(30)) + "at,temp,damp\n", "at"),
        ("#group,false,false\n#datatype,double,long\n#default,,\nat,temp,damp\n", "at"),
    ],
)
def test_the_names_are_found_among_the_rows_above_a_table(read_either, above, first):
    found = whole(read_either(above + READINGS * 8))
    assert list(found) == [first, "temp", "damp"] and found["temp"] == [21.5, 22.5] * 8


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Staff,,Draft\n\nname,town,job\nAnn,Oslo,cook\nBo,Rome,vet", {"name": ["Ann", "Bo"]}),
        ("Sales,,in EUR\n\nshop,2023,2024\nA,1,2\nB,3,4", {"shop": ["A", "B"]}),
        ("who,x,y\nAnn,error,error\nBo,1,2\nCy,3,4", {"who": ["Ann", "Bo", "Cy"]}),
        ("who,x,y\nAnn,1,2\nBo,low,high\nCy,3,4", {"who": ["Ann", "Bo", "Cy"]}),
        ("who,x,y\nAnn,off sick,on leave\nBo,1,2\nCy,3,4", {"who": ["Ann", "Bo", "Cy"]}),
        ("x,y\nA1,B2\n12,13\n14,15", {"x": ["A1", "12", "14"]}),
        ("Shop A\nitem,n\n,kg\ntea,1\n\nShop B\nitem,n\n,kg\njam,2\nbun,3", {"item": ["tea", "jam", "bun"]}),
    ],
)
def test_no_row_is_taken_for_a_header_nor_a_header_for_a_row(read_either, content, expected):
    outcome = read_either(content)
    assert {name: outcome.column("file", name) for name in expected} == expected and not len(outcome["file.rejected"])


def test_the_rows_under_the_header_are_shown_can_be_set_and_are_known_in_later_files(tmp_path):
    for name, units in ("a", "s,m\n"), ("b", "s,m\n"), ("c", ""):
        (tmp_path / f"{name}.csv").write_text(f"t,x\n{units}1,2\n")
    outcome = read_path(tmp_path, "*.csv")
    assert (whole(outcome), outcome.box("file").guesses["units"]) == ({"t": [1] * 3, "x": [2] * 3}, "1")
    assert read_path(tmp_path, "a.csv", units=0).column("file", "x") == ["m", "2"]


def test_influxdbs_annotations_are_skipped_each_time(read):
    head = "#group,false,false,true\n#datatype,string,long,double\n#default,_result,,\n,result,table,_value\n"
    found = whole(read(f"{head},,0,1.5\n,,0,2.5\n\n{head},,1,3.5\n".replace("\n", "\r\n")))
    assert found == {"result": [None] * 3, "table": [0, 0, 1], "_value": [1.5, 2.5, 3.5]}


@pytest.mark.parametrize("pack", [str, as_sheet])
def test_of_several_tables_one_must_be_chosen(read, refusal, pack):
    content = pack(
        "== Sales ==\nitem,n\ntea,1\njam,2\n\n== Staff ==\nwho,age,pay\nAnn,30,5\nBo,40,6\nCy,50,7\n"
        "== Rooms ==\nroom,m2\nA,9"
    )
    assert "set skip to 1 or 6" in refusal(content, "x")
    assert whole(read(content, "x", skip=1)) == {"item": ["tea", "jam"], "n": [1, 2]}
    assert whole(read(content, "x", skip=6))["pay"] == [5, 6, 7]
    assert "set skip to 1 or 6" in refusal(pack("Sales\nitem,n\ntea,1\njam,2\n\nStaff\nwho,town\nAnn,Oslo"), "x")
    assert "set skip to 0 or 1" in refusal(pack("a,b,c\nd,e,f\n1,2,3\n4,5,6"), "x")


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("a,x,1|b,x,2|Subtotal,,3|c,y,4|Subtotal,,4|Grand total,,7", [1, 2, 4]),
        ("a,x,10|b,y,30|Total,All shops,40", [10, 30]),
        ("Total,,40|a,x,10|b,y,30", [10, 30]),
        ("Total,,10|North total,,3|a,x,1|b,x,2|South total,,7|c,y,3|d,y,4", [1, 2, 3, 4]),
        ("a,x,1|b,x,2|,x Total,3|c,y,5|,y Total,5|Total,,8|Average,,2.67", [1, 2, 5]),
        ("a,x,33.33|b,x,33.33|c,x,33.33|TOTAL:,,100", [33.33] * 3),
        ("a,x,1|Total Care,x,7|b,x,2|Subtotal,,10|c,y,4|d,y,5|Subtotal,,9|Total,,19", [1, 7, 2, 4, 5]),
        ("a,x,1|b,x,2|Subtotal,,4|c,y,4|d,y,5|Subtotal,,9", [1, 2, 4, 4, 5]),
        ("Shell,x,380|BP,x,-240|Total,x,200", [380, -240, 200]),
        ("Shell,x,380|BP,x,240|Total,x,500", [380, 240, 500]),
        ("BP,x,1|Esso,x,1|Total,x,2|BP,x,3|Total,x,9|BP,x,1|Total,x,7|BP,x,2", [1, 1, 2, 3, 9, 1, 7, 2]),
    ],
)
def test_a_total_is_left_out_if_it_is_the_sum(read_either, rows, kept):
    assert whole(read_either("who,where,n\n" + rows.replace("|", "\n")))["n"] == kept


def test_totals_are_found_among_many_names_wherever_the_blocks_end_and_are_listed(read, monkeypatch):
    monkeypatch.setattr(text, "START_BYTES", 2000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 30_000)
    random = np.random.default_rng(1)
    amounts, lines = random.integers(-500, 5000, (3, 900)) / 100, ["day,who,n"]
    for group in amounts:
        lines += [f"2024-01-31,{''.join(random.choice([*'abcdefgh'], 5))},{each}" for each in group]
        lines.append(f"Subtotal,,{group.sum():.2f}")
    outcome = read(content := "\n".join([*lines, "2024-02-01,z,0"]))
    assert whole(outcome)["n"] == [*amounts.ravel(), 0]
    assert "3 rows of totals left out (line 902, 1803, 2704;" in outcome.box("file").notes["layout"]
    assert len(read(content, footer=0)["file"]) == len(read(content, literal=True)["file"]) == 2704


def test_totals_that_we_wrote_are_rows(tmp_path):
    rows = pa.table({"who": ["a", "b", "North subtotal"], "n": [1.0, 2.0, 3.0]})
    run({"rows": rows, "out": box("write_file", "rows", path="x.csv")}, folder=tmp_path)
    assert read_path(tmp_path, "x.csv")["file"] == rows


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_quote_that_is_never_closed_between_tabs_is_text(line_end, tmp_path):
    said = ["plain", '"Chin up', "next", 'a "word" here', "more", '"so ""they"" say', "last"]
    lines = ["n\tsaid\tm", *(f"{n}\t{text}\t{n}" for n, text in enumerate(said)), ""]
    (tmp_path / "in.tsv").write_bytes(line_end.join(lines).encode())
    assert run({"it": box("read_file", path="in.tsv")}, folder=tmp_path).column("it", "said") == said


def test_every_text_message_is_read(data):
    assert len(run({"it": box("read_file", path=str(data / "sms.tsv"))})["it"]) == 5574


@pytest.mark.parametrize("head", [",0,1,2", ",Item1,Item2,Item3"])
@pytest.mark.parametrize("times", [1, 10])
def test_the_index_that_baskets_were_saved_with_is_no_item(head, times, read):
    lines = ["tea,jam,", "jam,,", "bun,tea,jam", "tea,bun,"] * times
    found = read("\n".join([head, *(f"{at},{line}" for at, line in enumerate(lines))]), "x.csv")
    assert whole(found) == {"items": [line.strip(",").split(",") for line in lines]}


def test_rows_of_words_under_numbered_columns_are_not_all_taken_for_a_header(read):
    assert len(read(",0,1,2\n0,tea,,red\n1,jam,,\n2,bun,big,red\n3,tea,big,\n", "x.csv")["file"]) >= 4


def test_a_product_whose_small_count_is_by_chance_a_sum_is_kept(read):
    found = read("product,qty\nCrest,1\nOral-B,1\nColgate Total,2\nSensodyne,5\nAim,3\n", "x.csv")
    assert whole(found)["qty"] == [1, 1, 2, 5, 3]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<!DOCTYPE html><html><title>403 Forbidden</title></html>", 'a web page ("403 Forbidden")'),
        ("\n<html>\n<body>\n<h1>Bad, very bad</h1>\n</body>\n</html>\n", "a web page"),
        ('<?xml version="1.0"?>\n<Error><Message>Access Denied</Message></Error>', "Access Denied"),
        ("404: Not Found", "error message"),
        ('{"message": "Bad credentials", "status": "401"}', "error message"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS"),
    ],
)
def test_what_a_failed_download_leaves_is_refused_alone_or_among_other_files(refusal, tmp_path, content, cause):
    assert cause in refusal(content, "b.csv")
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    assert cause in problems({"file": box("read_file", path="*.csv")}, folder=tmp_path)[0]


@pytest.mark.parametrize("ids", ["", ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(3)) + "\n"])
def test_the_questions_under_the_names_of_a_survey_are_no_row(read, ids):
    found = whole(read(f"ResponseId,Q1,Q2\nResponse ID,How old are you?,Rate us\n{ids}R_1a,30,4\nR_2b,31,5\n"))
    assert found == {"ResponseId": ["R_1a", "R_2b"], "Q1": [30, 31], "Q2": [4, 5]}


@pytest.mark.parametrize("day", [date(2024, 1, 31), datetime(2024, 1, 31), "2024-01-31"])
@pytest.mark.parametrize("clock", [time(8, 30), "08:30:00"])
def test_a_date_and_a_time_of_day_in_parquet_are_the_time(tmp_path, day, clock):
    pyarrow.parquet.write_table(pa.table({"Date": [day], "Time": [clock], "n": [1.0]}), tmp_path / "x.parquet")
    found = whole(read_path(tmp_path, "x.parquet"))
    assert found == {"Date": [date(2024, 1, 31)], "Time": [datetime(2024, 1, 31, 8, 30)], "n": [1]}


@pytest.mark.parametrize("gap", ["\n", ",\nStaff,\n"])
def test_a_second_table_is_found_however_far_down_and_wherever_the_blocks_end(read, refusal, monkeypatch, gap):
    monkeypatch.setattr(text, "START_BYTES", 1000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 80)
    for rows in range(1100, 1112):
        content = "item,n\n" + "tea,1.5\n" * rows + f"{gap}who,age\n" + "Ann,30\n" * 30
        assert "set skip to 0 for the first" in refusal(content)
    assert whole(read(content, skip=0))["n"] == [1.5] * rows


@pytest.mark.parametrize("indent", [None, 2])
def test_json_that_holds_arrays_of_one_length_is_a_table(read, monkeypatch, indent):
    monkeypatch.setattr(text, "START_BYTES", 1000)
    steps, levels = list(range(200)), [at / 2 for at in range(200)]
    series = [{"label": "level", "raw": levels}, {"label": "flow", "raw": steps}]
    for document, expected in (
        ({"n": 200, "time": {"at": steps}, "series": series}, {"time.at": steps, "level": levels, "flow": steps}),
        ({"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": "y"}}, {"a": [1, 2], "b": ["x", "y"]}),
        ({"data": [{"n": 1, "v": [1, 2, 3]}, {"n": 2, "v": [4, 5, 6]}]}, {"n": [1, 2], "v": [[*"123"], [*"456"]]}),
        ({"items": ["tea", "jam"]}, {"items": [["tea", "jam"]]}),
    ):
        assert whole(read(json.dumps(document, indent=indent), "x.json")) == expected


def test_a_public_series_in_json_has_a_row_for_each_step(data):
    found = whole(read_path(data / "series/tcpd", "run_log.json"))
    assert (len(found["Pace"]), found["time.raw"][0]) == (376, datetime(2018, 7, 31, 18, 22, 28))
