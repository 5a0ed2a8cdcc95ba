"""Rows that are totals, and cells that are codes, with nothing set."""

import numpy as np
import pyarrow as pa
import pytest

from tests.harness import box, run
from tests.streams.test_odd_files import as_sheet, whole
from workbench.streams.reading.splitting import text


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "START_BYTES", 2000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 8000)


@pytest.mark.parametrize("pack", [str, as_sheet])
@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ("a,10,1|b,30,2|All,40,3", [10, 30]),
        ("Overall,40,1.5|a,10,1|b,30,2", [10, 30]),
        ("a,10,1|b,30,2|All regions,40,3", [10, 30]),
        ("a,10,1|b,30,2|,40,3", [10, 30]),
        ("a,1,1|b,2,2|,3,3|c,4,1|d,5,1|,9,2|,12,5", [1, 2, 4, 5]),
        ("a,123,17|b,456,28|c,781,35|World,1360,80", [123, 456, 781]),
        ("a,33,|b,33,|c,33,|Total,100,", [33] * 3),
        ("a,1.2,|b,2.4,|c,3.1,|Total,6.8,", [1.2, 2.4, 3.1]),
        ("a,1200,|b,3400,|c,2100,|Total,6800,", [1200, 3400, 2100]),
        ("a,120,|b,*,|c,85,|d,<5,|e,40,|Total,252,", [120, None, 85, None, 40]),
        ("a,120,|b,,|c,85,|All,230,", [120, None, 85]),
        ("a,91000000000.37,|b,0.1,|Subtotal,91000000000.47,|c,0.07,|Subtotal,0.07,", [91000000000.37, 0.1, 0.07]),
        ("a,1,5|b,2,10|c,3,15|d,6,30", [1, 2, 3, 6]),
        ("a,1234,7|b,2000,9|c,100,4|d,3334,1", [1234, 2000, 100, 3334]),
        ("a,1,1|b,2,7|,3,2|c,9,4", [1, 2, 3, 9]),
        ("a,10,1|b,30,2|,55,9", [10, 30, 55]),
        ("Bran,4,7|Oats,5,3|All Bran,7,2", [4, 5, 7]),
        ("Shell,380,|BP,,|Total,500,", [380, None, 500]),
    ],
)
def test_a_total_may_be_rounded_or_lack_its_label_or_some_parts_but_chance_is_no_total(read, pack, rows, kept):
    assert read(pack("who,n,m\n" + rows.replace("|", "\n")), "x").column("file", "n") == kept


@pytest.mark.parametrize("rows", ["a,10|b,30|Total,70", "a,10|b,30|Overall,20", "a,11|b,30|c,2|d,43"])
def test_a_row_that_looks_like_a_total_and_is_kept_is_shown(read, rows):
    outcome = read("who,n\n" + rows.replace("|", "\n"))
    assert (
        f"may be totals, though the sums do not prove it (line {rows.count('|') + 2})"
        in (outcome.box("file").notes["layout"])
    )


@pytest.mark.parametrize("label", ["", "All", "Everyone"])
def test_the_last_of_many_rows_is_known_for_their_sum(read, small_blocks, label):
    amounts = np.random.default_rng(1).integers(-500, 5000, 3000) / 100
    lines = [*(f"r{at},{it}" for at, it in enumerate(amounts)), f"{label},{amounts.sum():.2f}"]
    assert whole(read("\n".join(["who,n", *lines])))["n"] == [*amounts]


def test_a_label_that_is_a_common_name_does_not_hide_the_total(read, small_blocks):
    amounts = np.random.default_rng(1).integers(1, 5000, 6000)
    lines = [f"{'all' if at % 2 else 'some'},{it}" for at, it in enumerate(amounts)]
    assert whole(read("\n".join(["scope,n", *lines, f"Total,{amounts.sum()}"])))["n"] == [*amounts]


def test_a_row_called_all_that_we_wrote_is_a_row(tmp_path):
    rows = pa.table({"who": ["Some", "Most", "All"], "n": [1.0, 2.0, 3.0]})
    run({"rows": rows, "out": box("write_file", "rows", path="x.csv")}, folder=tmp_path)
    assert run({"file": box("read_file", path="x.csv")}, folder=tmp_path)["file"] == rows


@pytest.mark.parametrize(
    ("name", "usual", "odd"),
    [
        ("StockCode", "22{:03}", ["POST", "DOT"]),
        ("article", "22{:03}", ["POST"]),
        ("customer_id", "{}", ["guest"]),
        ("size", "1{}", ["S", "XL"]),
        ("part", "12{:03}", ["12E45"]),
        ("hash", "12{:03}", ["31e07", "4e512"]),
    ],
)
def test_words_among_codes_are_codes(read, name, usual, odd):
    cells = [*map(usual.format, range(1, 60)), *odd]
    assert whole(read("\n".join([f"n,{name}", *(f"1,{cell}" for cell in cells)])))[name] == cells


@pytest.mark.parametrize(
    ("usual", "rows", "odd"),
    [
        ("2{}.5", 3, ["E01"]),
        ("2{}.5", 50, ["E01", "E02", "E01", "E17", "err"]),
        ("2{}.5", 46, ["low", "offline", "broken", "see log"]),
        ("2{}", 46, ["ERR", "OFF", "calibrating", "<5"]),
        ("10{:02}", 50, ["ERROR"]),
    ],
)
def test_words_among_measurements_are_missing(read, usual, rows, odd):
    cells = list(map(usual.format, range(rows)))
    found = read("\n".join(["n,level", *(f"1,{cell}" for cell in cells + odd)])).column("file", "level")
    assert found == [*map(float, cells), *[None] * len(odd)]


def test_text_in_a_formula_is_that_text(read):
    found = whole(read('="zip",n\n="02134",1\n"=""00501""",2\n90210,3\n="",4\n' + "10001,5\n" * 99))
    assert found["zip"][:4] == ["02134", "00501", "90210", None]
