import subprocess
import sys

import pytest

from workbench.core.base.imports import hidden

CALLEE = "from workbench.core.base.kernels import inlined\n@inlined\ndef number() -> int:\n    return {}\n"
CALLER = """
import callee
from workbench.core.base.kernels import kernel, load_kernels
@kernel
def doubled() -> int:
    return 2 * callee.number()
load_kernels(__name__)
"""


def python(code, folder):
    return subprocess.run([sys.executable, "-B", "-c", code], cwd=folder, capture_output=True, text=True).stdout


def test_a_cached_kernel_is_compiled_again_when_a_file_that_it_calls_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    for number in (1, 2):
        (tmp_path / "callee.py").write_text(CALLEE.format(number))
        assert python("import caller; print(caller.doubled())", tmp_path) == f"{2 * number}\n"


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
