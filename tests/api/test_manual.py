import re
import runpy
from pathlib import Path

import workbench

MANUAL = (Path(__file__).parents[2] / "docs" / "python.md").read_text("utf-8")


def test_the_snippets_run_and_their_assertions_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "manual.py").write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", MANUAL)))
    assert issubclass(runpy.run_path(str(script))["Jumps"], workbench.Transform)


def test_it_lists_every_public_name():
    assert sorted(re.findall(r"`(\w+)`", MANUAL.partition("They are typed")[0])) == sorted(workbench.__all__)
