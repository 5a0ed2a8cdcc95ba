"""Run the tests, installing what they need first. Arguments are passed on to pytest."""

import os
import subprocess
import sys
from pathlib import Path

import environment

# pyfim is built from source, and only the tests on public data use it, so the rest must not depend on a compiler.
if environment.prepare("dev") and not environment.pip("--constraint", environment.LOCK.name, "--editable", ".[peers]"):
    print("pyfim could not be built, so the comparisons with it will be skipped.", file=sys.stderr)

probe = "from workbench.gui.display import missing_libraries; print(missing_libraries(x11=False) or '', end='')"
advice = subprocess.run([environment.PYTHON, "-c", probe], check=True, capture_output=True, text=True).stdout
if advice:
    print(f"The window's tests will be skipped. {advice}", file=sys.stderr)
if os.environ.get("WORKBENCH_DATA"):
    os.environ["WORKBENCH_DATA"] = str(Path(os.environ["WORKBENCH_DATA"]).absolute())
os.chdir(environment.ROOT)
options = ["-n", "2", "--dist", "worksteal", *(["-p", "no:pytest-qt"] if advice else [])]
environment.hand_over("-m", "pytest", *options, *sys.argv[1:])
