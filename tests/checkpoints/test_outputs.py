"""However a run ends, the one that resumes leaves what an unbroken run would."""

import errno
import itertools
import os
import random
import sqlite3
from contextlib import closing, suppress

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from scripts.crashes import outputs
from tests.cases.flows import table
from tests.checkpoints import trees
from tests.harness import box, endless, plan_of, run, sized
from workbench.conformance.crashes import Story
from workbench.core.base.errors import RunError
from workbench.core.checkpoints.store import CannotResume
from workbench.streams.writing.folder import Folder
from workbench.streams.writing.text_writers import LineWriter
from workbench.streams.writing.write_file import WriteFile

ROWS = table(400)
WRITERS = [
    *({"path": f"out/it.{kind}"} for kind in ("csv", "jsonl", "parquet", "arff", "sqlite")),
    *({"path": f"out/it.{kind}", "append": True} for kind in ("csv", "sqlite")),
    *({"path": f"out/it.{kind}", "roll": "70 rows"} for kind in ("csv", "parquet", "sqlite")),
    {"path": "out/it.csv", "roll": "3kB", "keep": 2},
]


def boxes(rows, using):
    """The last report of a window is partial, so a run that goes on must take it back."""
    return {"rows": rows, "sums": box("aggregate", "rows", window=7, slide=3), "it": box("write_file", "sums", **using)}


def story(folder, flow):
    return Story(lambda: plan_of(flow, folder=folder), folder / "saved")


@pytest.mark.parametrize("is_endless", [False, True], ids=["finite", "endless"])
@pytest.mark.parametrize("using", WRITERS, ids=lambda using: " ".join(map(str, using.values())))
def test_outputs_end_up_as_from_an_unbroken_run(using, is_endless, tmp_path):
    def flow(rows):
        return boxes(endless(ROWS[:rows]) if is_endless else ROWS[:rows], using)

    for seed in range(sized(2, 30)):
        chance, whole, broken = random.Random(f"{seed} {using}"), tmp_path / f"whole{seed}", tmp_path / f"broken{seed}"
        for folder in (whole, broken) if seed % 2 else ():
            run(flow(20), folder=folder)
        run(flow(400), folder=whole)
        for moment in sorted(chance.sample(range(1, 400, 10), 4)):
            ending = chance.choice(["crashes_at", "crashes_at", "stops_at", "ends"])
            moments = {} if ending == "ends" else {"saves_at": moment - chance.randrange(80), ending: moment}
            story(broken, flow(moment if ending == "ends" else 400)).run(batch_rows=10, **moments)
        story(broken, flow(400)).run(batch_rows=33)
        assert outputs(broken) == outputs(whole)


def test_a_workbook_is_written_again_from_its_spool(tmp_path):
    flow = boxes(ROWS, {"path": "it.xlsx"})
    run(flow, folder=tmp_path / "whole")
    story(tmp_path, flow).run(batch_rows=10, saves_at=100, crashes_at=200)
    story(tmp_path, flow).run()
    found, expected = (
        list(openpyxl.load_workbook(it / "it.xlsx").active.values) for it in (tmp_path, tmp_path / "whole")
    )
    assert found == expected and len(found) == 135


@pytest.mark.parametrize("is_endless", [False, True], ids=["finite", "endless"])
def test_a_full_disk_is_named_and_spares_the_earlier_file_and_the_run_can_resume(is_endless, tmp_path, monkeypatch):
    flow, put, calls = boxes(endless(ROWS) if is_endless else ROWS, WRITERS[0]), LineWriter._put, itertools.count()

    def fills(writer, data):
        if next(calls) > 20:
            writer._file.write(bytes(data)[:5])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        put(writer, data)

    run(flow, folder=tmp_path / "whole")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/it.csv").write_text("earlier\n")
    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"it: cannot write .*it.csv: No space left"):
        patch.setattr(LineWriter, "_put", fills)
        story(tmp_path, flow).run(batch_rows=10, saves_at=100)
    assert (tmp_path / "out/it.csv").read_text() == "earlier\n"
    assert story(tmp_path, flow).run().engine.began > 0
    assert outputs(tmp_path) == outputs(tmp_path / "whole")


def test_a_crash_while_rows_are_appended_at_the_end_adds_none_twice(tmp_path, monkeypatch):
    def torn(shelf, name, into):
        with open(into, "ab") as file:  # noqa: PTH123
            file.write(b"half a ro")
        raise OSError(errno.EIO, "gone")

    flow = boxes(ROWS, {"path": "out/it.csv", "append": True})
    for folder in (tmp_path, tmp_path / "whole", tmp_path / "whole"):
        run(flow, folder=folder)
    with monkeypatch.context() as patch, suppress(RunError):
        patch.setattr(Folder, "merge", torn)
        story(tmp_path, flow).run()
    story(tmp_path, flow).run()
    assert outputs(tmp_path) == outputs(tmp_path / "whole")


@pytest.mark.parametrize(
    "using",
    [{"path": "it.csv", "append": True}, {"path": "it.db", "append": True}, {"path": "it.csv", "roll": "9 rows"}],
)
@pytest.mark.parametrize("slide", [3, 1000])
def test_rows_that_others_have_added_between_runs_stay_and_the_last_report_does_not_repeat(using, slide, tmp_path):
    def flow(rows):
        return boxes(rows, using) | {"sums": box("aggregate", "rows", window=slide + 4, slide=slide)}

    story(tmp_path, flow(ROWS[:100])).run()
    others = run(flow(ROWS[300:320]), folder=tmp_path)["sums"]
    ours = story(tmp_path, flow(ROWS)).run().box("sums").summary()
    whole = run(flow(ROWS), folder=tmp_path / "whole")
    found = run({"it": box("read_file", path="it*")}, folder=tmp_path).column("it", "window_end")
    assert sorted(found) == sorted(whole.column("sums", "window_end") + others["window_end"].to_pylist())
    assert ours == whole.box("sums").summary()


def test_an_output_that_has_lost_its_rows_is_named(tmp_path):
    story(tmp_path, boxes(ROWS[:100], {"path": "it.csv"})).run()
    (tmp_path / "it.csv").write_text("something else\n")
    with pytest.raises(CannotResume, match=r"it: .*it.csv no longer has the 33 rows"):
        story(tmp_path, boxes(ROWS, {"path": "it.csv"})).run()
    assert (tmp_path / "it.csv").read_text() == "something else\n"


@pytest.mark.parametrize("table", ["it (x INTEGER PRIMARY KEY)", "it (x REAL PRIMARY KEY) WITHOUT ROWID"])
def test_a_table_that_sorts_its_rows_is_refused_for_appending(table, tmp_path):
    with closing(sqlite3.connect(tmp_path / "out.db")) as database:
        database.execute(f"CREATE TABLE {table}")
    with pytest.raises(RunError, match="keeps its rows by their key"):
        story(tmp_path, {"rows": ROWS.select(["x"]), "it": box("write_file", "rows", path="out.db", append=True)}).run()


def plain(folder, rows=ROWS, **using):
    return story(folder, {"rows": rows, "it": box("write_file", "rows", **using)})


def test_an_output_that_was_rewritten_at_the_same_length_is_known_by_its_tail(tmp_path):
    plain(tmp_path).run()
    (tmp_path / "it.csv").write_bytes((tmp_path / "it.csv").read_bytes().upper())
    with pytest.raises(CannotResume, match="no longer has the 400 rows"):
        plain(tmp_path).run()
    trees.rewrite(tmp_path, trees.changing("output mark: tail", trees.zeroed))
    assert plain(tmp_path).run().engine.rows == 400


@pytest.mark.parametrize(("change", "left"), [(bool, "earlier\n"), (trees.zeroed, "")])
def test_an_earlier_file_outlasts_a_resumed_run_that_gave_no_row(change, left, tmp_path):
    (tmp_path / "it.csv").write_text("earlier\n")
    plain(tmp_path, endless(ROWS)).run(crashes_at=0)
    trees.rewrite(tmp_path, trees.changing("output position: had_target", change))
    plain(tmp_path, endless(ROWS)).run(stops_at=0)
    assert (tmp_path / "it.csv").read_text() == left


def test_a_box_that_an_edit_gave_another_file_goes_on_in_that_file(tmp_path, monkeypatch):
    (tmp_path / "it.csv").write_text("earlier\n")
    with monkeypatch.context() as patch:
        patch.setattr(WriteFile, "open", lambda box, usual=WriteFile.open: (box.spare(()), usual(box)))
        plain(tmp_path).run(batch_rows=10, saves_at=100, crashes_at=200)
    plain(tmp_path).run()
    plain(tmp_path / "whole").run()
    assert (tmp_path / "it_2.csv").read_bytes() == (tmp_path / "whole/it.csv").read_bytes()
    assert (tmp_path / "it.csv").read_text() == "earlier\n"


@pytest.mark.parametrize("path", ["it.csv", "it.sqlite"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("write file: name", "other"),
        ("write file: name", "it_2/../other"),
        ("output position: tags", {"keys": ["earlier", "partial"], "values": ["earlier", "other"]}),
        ("output position: tags", {"keys": ["earlier", "partial"], "values": ['earlier"; --', "partial"]}),
    ],
)
def test_a_checkpoint_that_names_another_file_or_table_is_refused(path, field, value, tmp_path):
    plain(tmp_path, path=path).run(batch_rows=10, saves_at=100, crashes_at=200)
    trees.rewrite(tmp_path, trees.changing(field, lambda _: value))
    before = {it: it.read_bytes() for it in tmp_path.iterdir() if it.is_file()}
    with pytest.raises(CannotResume, match="its saved state is damaged"):
        plain(tmp_path, path=path).run()
    assert before == {it: it.read_bytes() for it in tmp_path.iterdir() if it.is_file()}


def test_a_spool_of_other_columns_is_refused(tmp_path):
    """Whole numbers and others are both "number" to the check on a source's columns."""
    plain(tmp_path, pa.table({"n": np.arange(400)}), path="it.parquet").run(batch_rows=10, saves_at=100, crashes_at=200)
    with pytest.raises(CannotResume, match="position does not fit"):
        plain(tmp_path, pa.table({"n": np.arange(400.0)}), path="it.parquet").run()
