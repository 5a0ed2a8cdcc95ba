import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from workbench.core.base.imports import hidden
from workbench.core.base.kernel_cache import DAYS_KEPT, VARIANTS_KEPT, CacheEntry

PRELUDE = """
from typing import Annotated, NamedTuple
import numpy as np
from workbench.core.base.intrinsics import add_after, popcount
from workbench.core.base.kernels import Index, Ints, Ints2, inlined, kernel
from workbench.core.base.state import Field
"""
CONSTANTS = "NUMBER = {number}\nDEEP = {number}\n"
CALLEE = """
from numba.extending import register_jitable
from constants import DEEP
TABLE = np.full(2000, 0)
TABLE[1000] = {number}
class Pair(NamedTuple):
    {first}: Annotated[int, Field("first")]
    {second}: int
@inlined
def literal() -> int:
    return {number}
@inlined
def deep() -> int:
    return DEEP
@inlined
def through() -> int:
    return deep()
@register_jitable
def jitable() -> int:
    return DEEP
@kernel
def whole() -> int:
    return DEEP
"""
CALLER = """
import callee, constants
from callee import TABLE, Pair, literal, through, whole
from constants import NUMBER
DERIVED = NUMBER + 0
@inlined
def default(number: int = NUMBER) -> int:
    return number
@kernel
def argument(pair: Pair) -> int:
    return pair.a
"""
USES = {
    "constant": "NUMBER",
    "derived": "DERIVED",
    "attribute": "constants.NUMBER",
    "array": "TABLE[1000]",
    "imported_function": "literal()",
    "function_of_module": "callee.literal()",
    "transitive": "through()",
    "other_kernel": "whole()",
    "not_marked": "callee.jitable()",
    "constructed": "Pair(1, 2).a",
    "default_argument": "default()",
    "inner_function": "(lambda: NUMBER)()",
}


def start(code, folder, **variables):
    settings = {"NUMBA_CACHE_DIR": folder / "cache", "XDG_CACHE_HOME": folder / "home", "NUMBA_BOUNDSCHECK": 0}
    environment = os.environ | {name: str(value) for name, value in (settings | variables).items()}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def output(process):
    printed, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return printed.strip()


def run(code, folder, **variables):
    return output(start(code, folder, **variables))


def python(code, folder):
    return subprocess.run([sys.executable, "-B", "-c", code], cwd=folder, capture_output=True, text=True).stdout


def kernels_returning(expressions):
    return "".join(f"@kernel\ndef {name}() -> int:\n    return {value}\n" for name, value in expressions.items())


def cached(folder):
    """Each file of the cache with its inode, which changes when the file is written again."""
    return {path: path.stat().st_ino for path in sorted((folder / "cache").rglob("*.kernel"))}


@pytest.mark.slow
def test_a_kernel_is_compiled_again_when_any_name_that_it_uses_changes_and_only_then(tmp_path):
    def results(folder, number, heading=""):
        folder.mkdir(exist_ok=True)
        first, second = "ab" if number == 1 else "ba"
        (folder / "constants.py").write_text(heading + CONSTANTS.format(number=number))
        (folder / "callee.py").write_text(heading + PRELUDE + CALLEE.format(number=number, first=first, second=second))
        (folder / "caller.py").write_text(heading + PRELUDE + CALLER + kernels_returning(USES))
        code = f"import caller; print(caller.argument(caller.Pair(1, 2)), *(vars(caller)[n]() for n in {list(USES)}))"
        printed = run(code, folder, NUMBA_CACHE_DIR=tmp_path / "cache")
        return dict(zip(["argument", *USES], map(int, printed.split()), strict=True))

    for number in (1, 2):
        assert results(tmp_path, number) == dict.fromkeys(["argument", *USES], number)
    before = cached(tmp_path)
    assert len(before) == 2 * (len(USES) + 2)
    assert set(results(tmp_path / "elsewhere", 1, "# A comment.\nclass Unrelated: ...\n").values()) == {1}
    assert cached(tmp_path) == before


@pytest.mark.slow
def test_damaged_files_are_replaced_even_by_two_processes_at_once(tmp_path):
    (tmp_path / "tiny.py").write_text(PRELUDE + kernels_returning({f"k{n}": n for n in range(5)}))
    code = "from tiny import *; print(k0(), k1(), k2(), k3(), k4())"
    assert run(code, tmp_path) == "0 1 2 3 4"
    truncated, emptied, flipped, swapped, intact = paths = list(cached(tmp_path))
    truncated.write_bytes(truncated.read_bytes()[:1000])
    emptied.write_bytes(b"")
    content = bytearray(flipped.read_bytes())
    content[content.index(b"ELF") + 100 if b"ELF" in content else 1000] ^= 1
    flipped.write_bytes(content)
    swapped.write_bytes(intact.read_bytes())
    damaged = [path.read_bytes() for path in paths]

    assert [output(each) for each in [start(code, tmp_path), start(code, tmp_path)]] == ["0 1 2 3 4"] * 2
    assert [path.read_bytes() != old for path, old in zip(paths, damaged, strict=True)] == [True] * 4 + [False]
    healed = cached(tmp_path)
    assert run(code, tmp_path) == "0 1 2 3 4"
    assert cached(tmp_path) == healed and list(healed) == paths


@pytest.mark.slow
def test_bounds_are_checked_on_request_and_both_variants_stay_cached(tmp_path):
    (tmp_path / "tiny.py").write_text(
        PRELUDE
        + """
@inlined
def item(values: Ints, at: int) -> int:
    return values[Index(at)]
class State(NamedTuple):
    table: Annotated[Ints2, Field("table", shape=(None, 8))]
    values: Annotated[Ints, Field("values", shape=(None,))]
@kernel
def reach(state: State, way: int) -> int:
    table, values = state.table, state.values
    if way == 0:
        return values[1]
    if way == 1:
        return item(values, 1)
    add_after(table, Index(1), Index(0), 1)
    return popcount(Index(7))
"""
    )
    code = """
from tiny import *
for way in range(3):
    try:
        print(reach(State(np.zeros((2, 8), np.int64)[:1], np.arange(2)[:1]), way))
    except IndexError:
        print("refused")
"""
    assert run(code, tmp_path).split() == ["1", "1", "3"]
    assert run(code, tmp_path, NUMBA_BOUNDSCHECK=1).split() == ["refused"] * 3
    both = cached(tmp_path)
    set_late = "import numba, os; os.environ['NUMBA_BOUNDSCHECK'] = '1'"
    assert run(set_late + code, tmp_path).split() == ["refused"] * 3
    assert cached(tmp_path) == both and len(both) == 2


def test_a_warm_start_loads_the_kernels_of_used_modules_without_the_compiler(tmp_path):
    (tmp_path / "callee.py").write_text(PRELUDE + kernels_returning({"one": 1, "uncalled": 2}))
    (tmp_path / "caller.py").write_text(PRELUDE + "import callee\n" + kernels_returning({"one": "callee.one()"}))
    code = "import sys, caller, callee; print(caller.one(), 'numba.np.arraymath' in sys.modules)"
    assert run(code, tmp_path) == "1 True"
    assert len(cached(tmp_path)) == 3
    assert run(code, tmp_path) == "1 False"


def test_a_kernel_runs_when_no_folder_can_be_written(tmp_path):
    (tmp_path / "tiny.py").write_text(PRELUDE + kernels_returning({"seven": 7}))
    for name in ("cache", "home"):
        (tmp_path / name).write_text("a file, where a folder is wanted")
    assert run("import tiny; print(tiny.seven())", tmp_path) == "7"


def test_a_full_folder_is_left_clean_and_the_next_one_is_used(tmp_path, monkeypatch):
    def write_until_full(path, content, write=Path.write_bytes):
        if path.parent.name != "full":
            return write(path, content)
        write(path, content[:5])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    entry = CacheEntry([tmp_path / "full", tmp_path / "spare"], "module.name", "digest")
    entry.write(b"code")
    assert entry.read() == b"code"
    assert not list((tmp_path / "full").iterdir())


def test_the_cache_keeps_only_what_was_used_lately(tmp_path):
    def written(kernel, digest, days_ago):
        entry = CacheEntry([tmp_path], kernel, digest)
        entry.write(b"code")
        os.utime(tmp_path / f"{kernel}-{digest}.kernel", (time.time() - days_ago * 86_400,) * 2)
        return entry

    other, removed = written("other", "0", DAYS_KEPT - 1), written("removed", "0", DAYS_KEPT + 1)
    variants = [written("edited", str(number), VARIANTS_KEPT - number) for number in range(VARIANTS_KEPT)]
    assert variants[0].read()
    written("edited", "new", 0)
    assert [number for number, entry in enumerate(variants) if entry.read() is None] == [1]
    assert other.read() and removed.read() is None


def test_the_command_loads_no_large_library_that_its_flow_does_not_need(tmp_path):
    code = """
import sys
from workbench.cli.main import main
main(["run", "race", "--set", "loans.rows=50"])
print({"pandas", "scipy.linalg", "sklearn", "river", "pyarrow.parquet", "PySide6"} & set(sys.modules))
import pyarrow, scipy.linalg
print(len(pyarrow.table({"a": [1]}).to_pandas()))
"""
    assert python(code, tmp_path).splitlines()[-2:] == ["set()", "1"]


def test_a_module_is_hidden_only_for_a_while(tmp_path, monkeypatch):
    (tmp_path / "shy.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with hidden("shy"), pytest.raises(ImportError):
        __import__("shy")
    assert __import__("shy")
