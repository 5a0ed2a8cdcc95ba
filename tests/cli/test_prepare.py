import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.harness import box
from workbench import examples
from workbench.catalog import CATALOG
from workbench.cli.main import main
from workbench.core.base import kernels
from workbench.core.flow.flow_file import from_json
from workbench.preparation import order
from workbench.preparation.compilers import Compilers

TINY = """
import os, pathlib, time
from workbench.core.base import numba_private
from workbench.core.base.kernels import kernel

def logged(dispatcher, signature, compile=vars(numba_private).setdefault("real", numba_private.compile_kernel)):
    with open("log", "a") as log:
        print(dispatcher.py_func.__module__, os.getpid(), file=log)
    while pathlib.Path("hold").exists():
        time.sleep(0.01)
    return compile(dispatcher, signature)

numba_private.compile_kernel = logged

@kernel
def seven() -> int:
    return 7
"""
"""A module whose kernel notes who compiles it, and is not finished while there is a file called hold."""


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """The only modules of kernels are a, b and c, each for a box of its own name."""
    for name in "abc":
        (tmp_path / f"{name}.py").write_text(TINY)
    (tmp_path / "log").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(order, "every_module", lambda: list("abc"))
    monkeypatch.setattr(order, "modules_of", list)
    return tmp_path


def compiled(folder):
    """Each module that was compiled, with the process that did it."""
    return [(line.split()[0], int(line.split()[1])) for line in (folder / "log").read_text().splitlines()]


def wait(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def python(code):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)


def test_prepare_compiles_each_kernel_once_and_leaves_nothing_for_a_run(tiny, capsys):
    assert main(["prepare"]) == 0 and "All 3 modules" in capsys.readouterr().out
    with python("import a, b, c; print(a.seven() + b.seven() + c.seven())") as run:
        assert run.stdout.read() == "21\n"
    assert sorted(module for module, _ in compiled(tiny)) == list("abc")
    assert all(is_gone(pid) for _, pid in compiled(tiny)) and not list(tiny.rglob("*.lock"))


def test_prepare_fails_if_it_cannot_store_the_code(tiny, capsys, monkeypatch):
    monkeypatch.setattr(order, "every_module", lambda: ["a"])
    for name in ("cache", "home"):
        (tiny / name).write_text("a file, where a folder is wanted")
    assert main(["prepare"]) == 1 and "cannot compile a: its code cannot be stored" in capsys.readouterr().err


def test_wanted_boxes_come_first_the_others_can_be_held_back_and_closing_ends_the_work(tiny):
    compilers = Compilers(2)
    compilers.want(["c"], processes_for_others=0)
    assert compilers.wait(120) and [module for module, _ in compiled(tiny)] == ["c"]
    assert compilers.progress == (1, 3, False, False)
    (tiny / "hold").touch()
    compilers.want(["b", "c"])
    wait(lambda: len(compiled(tiny)) == 3)
    assert compilers.progress == (1, 2, True, True)
    compilers.close()
    assert not any(psutil.pid_exists(pid) for _, pid in compiled(tiny)) and not compilers.failure


def test_others_wait_for_a_compiler_and_one_takes_over_when_its_parent_is_killed(tiny):
    (tiny / "hold").touch()
    parent = python(
        "from workbench.preparation import compilers, order; order.every_module = lambda: ['a']\n"
        "pool = compilers.Compilers(); pool.want(()); pool.wait(120)"
    )
    wait(lambda: compiled(tiny))
    announcing = (
        "import a, filelock; acquire = filelock.FileLock.acquire\n"
        "filelock.FileLock.acquire = lambda lock: print('locking', flush=True) or acquire(lock)\n"
        "print(a.seven())"
    )
    with parent, python(announcing) as one, python(announcing) as other:
        try:
            assert one.stdout.readline() == other.stdout.readline() == "locking\n"
            assert len(compiled(tiny)) == 1
            parent.kill()
            wait(lambda: is_gone(compiled(tiny)[0][1]) and len(compiled(tiny)) > 1)
        finally:
            (tiny / "hold").unlink()
        assert one.stdout.read() == other.stdout.read() == "7\n"
    assert len(compiled(tiny)) == 2


def test_every_kernel_is_prepared_and_a_flow_wants_only_its_own():
    everything = order.every_module()
    assert {module for module in sys.modules if module.startswith("workbench.") and kernels.has_kernels(module)} == set(
        everything
    )
    boxes = {"in": box("read_file"), "usual": box("bagging", "in"), "trees": box("bagging", "in", learner="knn")}
    kinds = order.kinds_in(from_json({"mmdl": 1, "boxes": boxes}, Path()))
    assert kinds == ["read_file", "bagging", "naive_bayes", "knn"]
    wanted = order.modules_of(kinds)
    assert CATALOG["knn"].__module__ in wanted and not any("patterns" in module for module in wanted)


LOADED_BY_THE_TOUR = """
import json
from tests.harness import run
from workbench import examples
from workbench.core.base import kernels

boxes = json.loads(examples.locate(examples.FIRST).read_text())["boxes"]
boxes["sensors"]["using"] = {"rows": 12_000, "numbers": 8}
run(boxes)
print(*{it.function.__module__ for it in kernels._kernels.values() if it.compiled})
"""


@pytest.mark.slow
def test_the_modules_that_the_first_example_loads_are_compiled_before_any_other():
    root = Path(__file__).parents[2]
    loaded = subprocess.check_output([sys.executable, "-c", LOADED_BY_THE_TOUR], text=True, cwd=root).split()
    flow = from_json(json.loads(examples.locate(examples.FIRST).read_text()), Path())
    assert set(order.modules_of(order.kinds_in(flow))[: len(loaded)]) == set(loaded)
