"""The project's virtual environment, .venv, made on first use from the lock file with the standard library alone."""

import hashlib
import os
import signal
import subprocess
import sys
import venv
from contextlib import contextmanager, nullcontext
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / ".venv"
PYTHON = FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
LOCK = ROOT / "requirements.lock"
FOR_DRAWING = ("matplotlib", "pyqtgraph", "PySide6", "qtawesome")


def pip(*arguments):
    command = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments]
    return subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode == 0


def prepare(extra="", *, compiles=False):
    """Install the workbench, and perhaps an extra, at the locked versions. Does nothing if that is already done."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before anything has checked the version
        sys.exit(f"The workbench needs Python 3.11 or later; this is {sys.version.split()[0]}.")
    wanted = hashlib.sha256(LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = FOLDER / f"installed-{extra or 'base'}"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return False
    print("Installing into .venv. This takes a minute or two, once.", file=sys.stderr)
    if not PYTHON.exists() or subprocess.run([str(PYTHON), "-m", "pip", "--version"], capture_output=True).returncode:
        create()
    with compiling() if compiles else nullcontext():
        install("--editable", f".[{extra}]" if extra else ".")
    stamp.write_text(wanted)
    return True


def install(*arguments):
    if not pip("--constraint", LOCK.name, *arguments):
        sys.exit("The installation failed; pip's reasons are above. Run the same command to try again.")


@contextmanager
def compiling():
    """Install what the boxes need, and compile them meanwhile. The window goes on from where this stops."""
    import tomllib

    needed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    install(*(it for it in needed if not it.startswith(FOR_DRAWING)))
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    code = "from workbench.cli.commands import prepare; prepare()"  # the command itself is not installed yet
    with subprocess.Popen([str(PYTHON), "-c", code], cwd=ROOT, **quiet) as compiler:
        try:
            yield
        finally:
            compiler.kill()  # its own processes end with it


def create():
    try:
        import ensurepip  # noqa: F401
    except ImportError:
        sys.exit("This Python cannot make a virtual environment. On Debian or Ubuntu: sudo apt install python3-venv")
    venv.create(FOLDER, clear=True, with_pip=True, symlinks=os.name != "nt")


def hand_over(*arguments):
    """Become the environment's Python, so that signals and the exit status are its own."""
    command = [str(PYTHON), *arguments]
    if os.name == "nt":
        # Ctrl-C goes to every process of the console. Unless this one ignores it, `call` kills the run.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)
