"""Columns and types fit the whole input, and no row is lost for one cell."""

import gzip
import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from tests.checkpoints.feed_scenes import live
from tests.harness import box, plan_of, problems, run, send, sized
from workbench.catalog import CATALOG
from workbench.core.box.box import CHECK, Occasion
from workbench.core.flow.compiler import compile_flow
from workbench.core.flow.flow_file import from_json
from workbench.core.run.run import Run
from workbench.core.run.snapshot import State
from workbench.streams.files import survey
from workbench.streams.reading.splitting import text

MANY = 600


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a few hundred rows reach past the start, and fill several blocks."""
    for name, value in (("START_BYTES", 400), ("START_LINES", 10), ("BLOCK_BYTES", 1500)):
        monkeypatch.setattr(text, name, value)


def lines(*columns, **named):
    named = {"n": range(len(columns[0])), "it": columns[0]} if columns else named
    return "".join(",".join(map(str, row)) + "\n" for row in (named, *zip(*named.values(), strict=True)))


def flow_of(folder, **boxes):
    return from_json({"mmdl": 1, "boxes": boxes}, folder)


def checked(folder, **using):
    return (
        compile_flow(flow_of(folder, file=box("read_file", **using)), CATALOG, occasion=CHECK).checked().boxes["file"]
    )


@pytest.mark.parametrize(
    ("usual", "late", "usual_value", "late_value"),
    [
        ("90210", "02134", "90210", "02134"),
        ("90210", "A1234", "90210", "A1234"),
        ("90210", "SW1A 1AA", "90210", "SW1A 1AA"),
        ("90210", "90210-1234", "90210", "90210-1234"),
        ("536365", " 0536365", "536365", "0536365"),
        ("12", "9007199254740993", 12, 9007199254740993),
        ("1234567890123456", "9234567890123457", 1234567890123456, 9234567890123457),
        ("1234567890123456789", "9934567890123456789", "1234567890123456789", "9934567890123456789"),
        ("12", "3.5", 12, 3.5),
        ("12", '"1,250.5"', 12, 1250.5),
        ("12", "(3)", 12, -3),
        ("12", "$3", 12, 3),
        ("12", "1e-3", 12, 0.001),
        ("", "9", None, 9),
        ("NA", "2024-01-31", None, date(2024, 1, 31)),
        ("true", "maybe", "true", "maybe"),
        ("2024-01-31", "2024-01-31 10:30", datetime(2024, 1, 31), datetime(2024, 1, 31, 10, 30)),
        ("01/02/2024", "25/03/2024", date(2024, 2, 1), date(2024, 3, 25)),
        ("2019-04", "2019-05", date(2019, 4, 1), date(2019, 5, 1)),
        ("2019-04", "2019-20", "2019-04", "2019-20"),
        ("x", '"say \\"hi\\", a\\\\b"', "x", 'say "hi", a\\b'),
        ("x", '"C:\\dir\\"', "x", "C:\\dir\\"),
    ],
)
def test_one_late_cell_can_decide_a_type(read, tmp_path, usual, late, usual_value, late_value):
    content = lines([usual] * MANY + [late] + [usual] * MANY)
    (tmp_path / "first.csv").write_text(content)
    outcome = read(content)
    assert outcome.column("file", "it") == [usual_value] * MANY + [late_value] + [usual_value] * MANY
    assert checked(tmp_path, path="first.csv").streams["rows"].schema == outcome["file"].schema
    assert not outcome.box("file").views()


@pytest.mark.parametrize(
    ("usual", "stray"), [("21.5", "sensor fault"), ("215", "<5"), ("21.5", "E404"), ("2024-01-31", "soon")]
)
def test_a_stray_cell_is_missing_counted_and_listed(read, usual, stray):
    outcome = read(lines([usual] * MANY + [stray] + [usual] * MANY))
    file, values = outcome.box("file"), outcome["file"]["it"]
    assert (len(values), values.null_count, values[MANY].is_valid) == (2 * MANY + 1, 1, False)
    assert file.views()[0].rows.to_pylist() == [{"row": MANY + 1, "line": MANY + 2, "column": "it", "text": stray}]
    assert file.summary() == "read 1,201 rows; 1 value did not fit" and stray in file.notes["misfits"]


def test_a_long_outage_leaves_measurements_numbers_but_grades_stay_text(read):
    outcome = read(lines(level=["offline"] * 1100 + [20.5] * 1198 + ["ERR"] * 2, doors=["more"] * 1100 + [4] * 1200))
    assert outcome["file"].schema.types == [pa.float64(), pa.string()]
    (listed,) = outcome.box("file").views()
    assert listed.rows["text"].to_pylist() == ["offline"] * 1000 + ["ERR"]
    assert '1,102 in "level"' in outcome.box("file").notes["misfits"]


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("usual", "late", "using", "is_missing"),
    [
        ([20.5, -3.5], -9999, {}, True),
        ([1013, 998], -999, {}, True),
        ([0.5, 2], -999.9, {}, True),
        ([20.5, -3.5], -9999, {"missing": []}, False),
        ([20.5, -3.5], -9999, {"marks": "by spelling"}, False),
        ([20.5, -350], -999, {}, False),
        ([999, -20], -999, {}, False),
        ([20.5, 7], -998, {}, False),
    ],
)
def test_nines_far_below_all_other_values_are_missing(read, ending, usual, late, using, is_missing):
    values = usual * 150 + [late, usual[0]] * 150
    content = lines(values) if ending == "csv" else "".join(f'{{"it": {it}}}\n' for it in values)
    outcome = read(content, f"x.{ending}", **using)
    assert outcome.column("file", "it") == [None if it == late and is_missing else it for it in values]
    assert outcome.box("file").guesses.get("missing") == (str(late) if is_missing else None)


@pytest.mark.parametrize(
    ("cell", "value"),
    [*((it, None) for it in ('"-9,999.00"', "-9 999", "−9999", "(9999)", "9999-", "-9.999e+03")), ("-9.999", -9.999)],
)
def test_nines_are_told_by_their_value_not_their_spelling(read, cell, value):
    assert read(lines([2.5, 0.5, cell] * 10)).column("file", "it") == [2.5, 0.5, value] * 10


@pytest.mark.parametrize("others", [[], [-999, -998]])
def test_nines_that_come_once_or_beside_a_neighbour_are_numbers(read, others):
    values = [5] * MANY + [-999, *others] + [5] * MANY
    assert read(lines(values)).column("file", "it") == values


def test_a_type_that_is_set_and_fits_no_value_is_refused(tmp_path):
    (tmp_path / "x.csv").write_text(lines(["north", "south"]))
    (problem,) = problems({"file": box("read_file", path="x.csv", number_columns=["it"])}, folder=tmp_path)
    assert '"north" in column "it" is not a number' in problem and "change number_columns" in problem


def test_a_row_of_a_feed_stays_too(tmp_path):
    with live(tmp_path, {"it": box("read_tcp", port=0)}) as flow:
        send(flow, "it", b"n,level\n1,20.5\n2,21.5\n")
        flow.until_rows("it", 2)
        send(flow, "it", b"3,sensor fault\n")
        assert flow.until_rows("it", 3).to_pydict() == {"n": [1, 2, 3], "level": [20.5, 21.5, None]}
        assert flow.box("it").views()[0].rows["text"].to_pylist() == ["sensor fault"]


def test_the_returns_of_a_till_are_kept(data, monkeypatch):
    monkeypatch.undo()
    rows = run({"file": box("read_file", path=str(data / "online_retail"))})["file"].to_pandas()
    assert (len(rows), round((rows.Quantity * rows.UnitPrice).sum(), 2)) == (42_481, 748_957.02)


def test_air_quality_has_its_time_and_its_missing_values(data, monkeypatch):
    monkeypatch.undo()
    outcome = run({"file": box("read_file", path=str(data / "air_quality.csv"), missing=-200)})
    assert round(outcome["file"].to_pandas()["CO(GT)"].mean(), 3) == 2.153
    assert outcome.column("file", outcome.box("file").streams["rows"].time)[0] == datetime(2004, 3, 10, 18)


def test_a_late_key_is_a_column_that_later_boxes_can_name(tmp_path):
    rows = [{"n": 1}] * MANY + [{"n": 2, "at": {"late": 5}}, {"other": "x"}]
    (tmp_path / "x.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (tmp_path / "x.json").write_text(json.dumps(rows, indent=1))
    for path in ("x.jsonl", "x.json"):
        boxes = {"file": box("read_file", path=path), "it": box("select", "file", columns=["at.late", "other"])}
        found = run(boxes, folder=tmp_path)["it"].to_pydict()
        assert found == {"at.late": [None] * MANY + [5, None], "other": [None] * MANY + [None, "x"]}


def test_a_column_without_a_name_is_kept_for_a_late_value(read):
    assert read("a,b,\n" + "1,2,\n" * MANY + "1,2,x\n").column("file", "column3")[-2:] == [None, "x"]


def test_every_kind_of_file_is_surveyed_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.streams.files.sheets._BLOCK_CELLS", 100)
    monkeypatch.setattr("workbench.streams.files.sqlite._BLOCK_CELLS", 100)
    rows = [(90210, 1.5)] * 1100 + [("A1234", "fault")]
    book = openpyxl.Workbook()
    for row in [("zip", "level"), *rows]:
        book.active.append(row)
    book.save(tmp_path / "x.xlsx")
    with closing(sqlite3.connect(tmp_path / "x.db")) as database, database:
        database.execute("CREATE TABLE it (zip BIGINT, level REAL)")
        database.executemany("INSERT INTO it VALUES (?, ?)", rows)
    written = "".join(f"{a},{b}\n" for a, b in rows)
    (tmp_path / "x.gz").write_bytes(gzip.compress(f"zip,level\n{written}".encode()))
    (tmp_path / "x.log").write_text(written)
    for name in ("x.xlsx", "x.db", "x.gz", "x.log"):
        using = {"path": name, "pattern": "(?P<zip>.*),(?P<level>.*)" if name == "x.log" else None}
        table = run({"file": box("read_file", **using)}, folder=tmp_path)["file"]
        assert table[-2:].to_pydict() == {"zip": ["90210", "A1234"], "level": [1.5, None]}, name


@pytest.mark.parametrize(
    ("content", "using", "expected"),
    [
        (
            'day,cost\n"03/24/2025","71.20"\n"04/24/2025","8.05"',
            {},
            [[date(2025, 3, 24), 71.2], [date(2025, 4, 24), 8.05]],
        ),
        ('n,day,cost,zip\n1,"2025-03-24","71.20","02134"', {}, [[1, date(2025, 3, 24), 71.2, "02134"]]),
        ('shop,units\n"02","7"', {}, [["02", 7]]),
        ('{"cost": "71.20", "n": "3", "zip": "02134", "ok": "true"}', {}, [[71.2, 3, "02134", "true"]]),
        ("n,x\n1,2.5\n2,-999.0\n3,-9.99e2", {"missing": -999}, [[1, 2.5], [2, None], [3, None]]),
        ("n;x\n1;2,5\n2;-99,90", {"missing": ["-99.9"]}, [[1, 2.5], [2, None]]),
        ('{"x": -999.0}\n{"x": 2}', {"missing": -999}, [[None], [2]]),
        ("region,x\nNA,1\nEU,NA", {}, [["NA", 1], ["EU", None]]),
        ('"sex","x"\nNA,1\n"f",NA', {}, [[None, 1], ["f", None]]),
        ("at,x\n2025-02-03 08:00:00 CET+0100,1", {}, [[datetime(2025, 2, 3, 7, tzinfo=UTC), 1]]),
        ("at,x\n2025-02-03 08:00:00 +0100 CET,1", {}, [[datetime(2025, 2, 3, 7, tzinfo=UTC), 1]]),
        ("month,x\nApr 2019,1", {}, [[date(2019, 4, 1), 1]]),
        ("season,x\n2009-10,1\n2010-11,2", {}, [["2009-10", 1], ["2010-11", 2]]),
        ("x,label\n1,'-1'\n2,'1'\n3,'=a", {}, [[1, "'-1'"], [2, "'1'"], [3, "=a"]]),
    ],
)
def test_values_are_read_as_they_were_meant(read, content, using, expected):
    assert [list(row.values()) for row in read(content, **using)["file"].to_pylist()] == expected


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
@pytest.mark.parametrize("names", ["n zip", "n version day clock", "zip version", "zip"])
def test_our_own_text_stays_text_though_it_looks_like_values(tmp_path, ending, names):
    columns = {"n": [0.5], "zip": ["10001"], "version": ["1.10"], "day": ["01/02/2024"], "clock": ["10:30"]}
    table = pa.table(columns).select(names.split())
    run({"rows": table, "out": box("write_file", "rows", path=f"x.{ending}")}, folder=tmp_path)
    assert run({"file": box("read_file", path=f"x.{ending}")}, folder=tmp_path)["file"] == table


@pytest.mark.parametrize("remark", ["see 25/03/2024", "25/03/2024"])
def test_a_date_among_remarks_does_not_settle_the_order(tmp_path, remark):
    (tmp_path / "x.csv").write_text(lines(day=["01/02/2024"] * 9, remark=["fine", "late"] * 4 + [remark]))
    assert "set date_order" in problems({"file": box("read_file", path="x.csv")}, folder=tmp_path)[0]


@pytest.mark.parametrize("clock", ["{:02}:00", "{}:00:00", "{:02}.00.00"])
def test_a_date_and_a_time_of_day_together_are_the_time(tmp_path, clock):
    (tmp_path / "x.csv").write_text(
        lines(Date=["2024-01-31"] * 24, Time=[*map(clock.format, range(24))], load=[1] * 24)
    )
    boxes = {"file": box("read_file", path="x.csv"), "it": box("aggregate", "file", window="6 h")}
    outcome = run(boxes, folder=tmp_path)
    assert len(outcome["it"]) == 4 and outcome.box("file").guesses["time"] == "Time, Date"
    assert outcome["file"].to_pylist()[7] == {"Date": date(2024, 1, 31), "Time": datetime(2024, 1, 31, 7), "load": 1}
    stated = run({"file": box("read_file", path="x.csv", time=["Time", "Date"])}, folder=tmp_path)
    assert stated["file"] == outcome["file"]


@pytest.mark.parametrize(
    "content", ["day,duration\n2024-01-31,01:10", "day,up,down\n2024-01-31,08:10,16:20", "day,time\n2024-01-31,45:10"]
)
def test_other_columns_that_look_like_clocks_are_left_alone(read, content):
    assert read(content).box("file").streams["rows"].time is None


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_late_accent_decides_the_encoding_before_any_row_is_read(read, encoding, pack):
    outcome = read(pack(lines(n=[1] * MANY + ["€2"], word=["x"] * MANY + ["café"]).encode(encoding)))
    assert outcome["file"].to_pylist()[-1] == {"n": 2, "word": "café"}
    assert outcome.box("file").guesses["encoding"] == encoding


def test_numbers_are_rounded_as_python_rounds_them(read, monkeypatch):
    monkeypatch.undo()
    draw = random.Random(1)
    cells = ["9007199254740.9925", "0.1", "-0", "5.", ".5", "1.00000000000000011102230246251565404236316680908203125"]
    for _ in range(sized(20_000, 2_000_000)):
        whole, fraction = draw.randrange(10 ** draw.randint(1, 15)), draw.randrange(10 ** draw.randint(1, 18))
        cells += [
            f"{draw.choice(['', '-'])}{whole}.{fraction:0{draw.randint(1, 9)}}",
            repr(draw.gauss(0, 9)),
            f"{draw.gauss(0, 99):.{draw.randint(0, 5)}f}",
        ]
    assert read(lines(cells)).column("file", "it") == list(map(float, cells))


@pytest.mark.parametrize("cell", ["1.2.3", "1:5", "1-2", "--1", "1,5", "1e", "0x1", "1_0", "1/2"])
def test_what_is_nearly_a_number_is_not_taken_for_one(read, cell):
    assert read(f"n\tx\n{'1	2.5' + chr(10)}1\t{cell}\n", decimal=".", number_columns=["x"]).column("file", "x") == [
        2.5,
        None,
    ]


def surprising_column(draw, rows):
    """Cells as they are written, and how pandas must be told to read them."""
    late, kind = draw.integers(rows // 2, rows), draw.choice(["codes", "stray", "empty", "times", "fraction", "words"])
    cells = [str(it) for it in draw.integers(10, 99_999, rows)]
    if kind in ("codes", "fraction"):
        cells[late] = draw.choice(["00501", "C536379", "85123A"]) if kind == "codes" else "0.25"
    elif kind == "stray":
        cells = [repr(it) for it in draw.normal(0, 100, rows).tolist()]
        cells[late] = draw.choice(["sensor fault", "n.d.", "ERR"])
    elif kind == "empty":
        cells[:late] = [""] * late
    elif kind == "times":
        cells = [str(date(2020, 1, 1) + timedelta(int(it))) for it in draw.integers(0, 999, rows)]
        cells[late] += " 10:30:00"
    else:
        cells[late // 2 :] = draw.choice(["a,b", 'the "end"', "two\nlines", "é"], rows - late // 2).tolist()
    if kind == "times":
        return cells, lambda it: pd.to_datetime(it, format="ISO8601")
    return cells, (lambda it: it) if kind in ("codes", "words") else lambda it: pd.to_numeric(it, errors="coerce")


@pytest.mark.parametrize("seed", range(sized(12, 200)))
def test_random_tables_with_late_surprises_are_read_as_pandas_is_told_to(tmp_path, seed):
    draw = np.random.default_rng(seed)
    rows, ending = int(draw.integers(200, 400)), ("csv", "jsonl", "csv.gz")[seed % 3]
    columns = {f"c{n}": surprising_column(draw, rows) for n in range(draw.integers(1, 6))}
    frame = pd.DataFrame({"n": range(rows)} | {name: cells for name, (cells, _) in columns.items()})
    frame = frame.sample(frac=1, random_state=seed, ignore_index=True) if seed % 4 == 0 else frame
    for number, part in enumerate((frame[: rows // 3], frame[rows // 3 :])):
        path = tmp_path / f"{number}.{ending}"
        part.to_json(path, orient="records", lines=True) if ending == "jsonl" else part.to_csv(path, index=False)
    found = run({"file": box("read_file", path=f"*.{ending}")}, folder=tmp_path)["file"].to_pandas()
    expected = frame.assign(**{name: convert(frame[name]) for name, (_, convert) in columns.items()})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-12)


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%S", '"%Y-%m-%d %H:%M"', "%d/%m/%Y %H:%M", "%Y-%m-%d,%H:%M"])
@pytest.mark.parametrize("swapped", [None, 0, 60, 301, MANY - 2])
def test_a_file_knows_whether_it_is_in_order(tmp_path, spelling, swapped):
    times = [f"{datetime(2024, 1, 1) + timedelta(hours=7 * (n - n % 2)):{spelling}}" for n in range(MANY)]
    if swapped is not None:
        times[swapped], times[swapped + 1] = times[-1], times[0]
    (tmp_path / "x.csv").write_text(("day,time\n" if "," in spelling else "time\n") + "\n".join(times))
    assert plan_of({"it": box("read_file", path="x.csv")}, folder=tmp_path).boxes["it"].is_in_order("time") == (
        swapped is None
    )


def test_rows_without_a_time_do_not_upset_the_order_but_files_out_of_turn_do(tmp_path):
    def is_in_order():
        return plan_of({"it": box("read_file", path="*.csv")}, folder=tmp_path).boxes["it"].is_in_order("it")

    (tmp_path / "b.csv").write_text(lines(["2024-01-02", "", "NA", "2024-01-03"]))
    assert is_in_order()
    (tmp_path / "a.csv").write_text(lines(["2024-01-03"]))
    assert not is_in_order()


def test_a_survey_is_made_once_until_the_file_changes(tmp_path, monkeypatch):
    def shares(**using):
        seen, flow = [], flow_of(tmp_path, file=box("read_file", path="x.csv", **using))
        compile_flow(flow, CATALOG, occasion=Occasion(on_progress=lambda _, share: seen.append(share))).checked()
        return [share for share in seen if share is not None]

    monkeypatch.setattr(survey, "_TICK_SECONDS", 0)
    (tmp_path / "x.csv").write_text(lines([1] * MANY))
    assert (first := shares()) == sorted(first) and first[-1] == 1 and len(first) > 1
    assert shares(text_columns=["it"], rate=5) == []
    (tmp_path / "x.csv").write_text(lines([10] * MANY))
    assert shares()


def test_a_check_only_glances_at_a_large_input_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "CHECKED_BYTES", 1000)
    monkeypatch.setattr(survey, "GLANCE_SECONDS", 0)
    monkeypatch.setattr(survey, "_TICK_SECONDS", 0)
    (tmp_path / "x.csv").write_text(lines([1] * 5 * MANY + ["A1"]))
    file = checked(tmp_path, path="x.csv")
    assert file.preview()[0].rows["it"].type == pa.float64() and "a run looks at all" in file.notes["layout"]
    assert run({"file": box("read_file", path="x.csv")}, folder=tmp_path)["file"]["it"].type == pa.string()
    assert checked(tmp_path, path="x.csv").streams["rows"].schema.field("it").type == pa.string()


@pytest.mark.slow
def test_a_check_and_a_preview_need_no_kernel(tmp_path):
    (tmp_path / "x.csv").write_text(lines(['"a,b"', "1,2"] * 40_000))
    script = f"""
import pathlib, sys
from workbench.core.flow.flow_file import from_json
from workbench.gui.editing.findings import check
flow = from_json({ {"mmdl": 1, "boxes": {"it": box("read_file", path="x.csv")}} }, pathlib.Path(sys.argv[1]))
assert check(flow, "it").preview and "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_a_run_shows_its_survey_and_can_be_stopped_in_it(tmp_path):
    with closing(sqlite3.connect(tmp_path / "x.db")) as database:
        database.execute(
            "CREATE VIEW it AS WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c"
        )
    runner = Run(flow_of(tmp_path, file=box("read_file", path="x.db")), CATALOG)
    last = runner.execute(lambda snapshot: runner.stop() if snapshot.activity == "surveying file" else None)
    assert last.state is State.STOPPED
