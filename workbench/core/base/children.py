"""Starting a Python process that does one job for this one."""

import json
import subprocess
import sys


def start_child(module: str, function: str, *, shows_errors: bool = False) -> subprocess.Popen[bytes]:
    """Call a function in a new process, with pipes to its standard input and output.

    The child finds modules where this process does. It has a session of its own, so the terminal's Ctrl-C and Ctrl-Z
    do not reach it.
    """
    boot = f"import json, sys; sys.path[:] = json.loads(sys.argv.pop()); from {module} import {function}; {function}()"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", boot, json.dumps(list(map(str, sys.path)))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if shows_errors and sys.__stderr__ is not None else subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
