"""Looking at any flow or file takes bounded time and memory."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

from tests.harness import box, run, sized
from tests.looking import costly
from workbench import documents
from workbench.catalog import catalog_of
from workbench.core.base import trials
from workbench.core.box.box import CHECK, Occasion, Stopped
from workbench.core.flow.compiler import compile_flow
from workbench.core.sql.databases import connect

MOST_BYTES, MOST_SECONDS = 1_500_000_000, 20
LOOK = """
import pathlib, sys
from workbench import FlowError, documents
from workbench.gui.editing.findings import check
try:
    print(*check(documents.load(pathlib.Path(sys.argv[1])), "file").problems[:1] or ["valid"])
except FlowError as error:
    print(error)
"""


def flow_of(make, folder):
    (path := folder / "flow.json").write_text(make(folder))
    return path


def checked(make, folder, occasion=CHECK):
    flow = documents.load(flow_of(make, folder))
    return compile_flow(flow, catalog_of(flow), occasion=occasion)


def capped(*arguments):
    """What Python prints. The caps are on all its processes, and on processor time, whatever the load."""
    with (
        tempfile.TemporaryFile() as printed,  # a pipe would fill
        psutil.Popen([sys.executable, *arguments], stdout=printed, stderr=subprocess.STDOUT) as process,
    ):
        try:
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children()]
                    assert sum(it.memory_info().rss for it in family) < MOST_BYTES
                    assert sum(sum(it.cpu_times()[:4]) for it in family) < MOST_SECONDS
                time.sleep(0.05)
        finally:
            with suppress(psutil.Error):
                for each in [*process.children(), process]:
                    each.kill()
        printed.seek(0)
        return printed.read().decode()


@pytest.mark.slow
@pytest.mark.parametrize("name", sized(costly.USUAL, costly.CASES))
def test_opening_and_previewing_ends_within_the_caps(name, tmp_path):
    make, expected = costly.CASES[name]
    assert re.match(expected, said := capped("-c", LOOK, flow_of(make, tmp_path))) and "internal error" not in said


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "run"])
def test_the_command_refuses_a_huge_list(command, tmp_path):
    path = flow_of(costly.formula("len(range(2000000000))"), tmp_path)
    assert re.search("it: .*formula.* of memory", capped("-m", "workbench", command, path))


def test_a_check_refuses_slow_sql_once_and_the_next_check_is_as_before(tmp_path, monkeypatch):
    assert not checked(costly.formula("x + 1"), tmp_path).problems
    with monkeypatch.context() as patch:
        patch.setattr(trials, "SECONDS", 0.2)
        first, second = checked(costly.formula(costly.SLOW, 2), tmp_path).problems
    assert (first.box, first.field) == ("it", "formula") and "takes more than" in first.message
    assert "mend that one first" in second.message
    assert [it.box for it in checked(costly.formula("nothing(x)"), tmp_path).problems] == ["it"]


def test_continuous_queries_have_a_limit_of_memory():
    assert connect().execute("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchone() <= (10**9,)


def test_a_far_cell_is_named(tmp_path):
    make, expected = costly.CASES["a far cell"]
    assert re.match(expected, str(checked(make, tmp_path).problems[0]))


def test_a_check_reads_only_the_start_of_a_long_view_and_says_so(tmp_path, monkeypatch):
    view = costly.database(f"CREATE VIEW v AS {costly.ENDLESS} SELECT iif(i < 2000, i, i / 2.0) x FROM n LIMIT 3000")
    monkeypatch.setattr("workbench.streams.files.sqlite._CHECKED_CELLS", 1)
    assert "first part" in checked(view, tmp_path).boxes["file"].notes["layout"]
    assert run({"file": box("read_file", path=str(tmp_path / "t.db"))}).column("file", "x")[-2:] == [1499.5, 1500]


def test_a_run_can_be_stopped_while_a_view_gives_no_row(tmp_path):
    def stop(*_):
        raise Stopped

    with pytest.raises(Stopped):
        checked(costly.CASES["a view without a first row"][0], tmp_path, Occasion(on_progress=stop))
