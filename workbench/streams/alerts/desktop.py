"""Desktop notifications, by the system's own command."""

import html
import shutil
import subprocess
import sys

from workbench.core.base.errors import BoxError
from workbench.streams.alerts.sender import Message

_APPLE_SCRIPT = "on run words\ndisplay notification (item 2 of words) with title (item 1 of words)\nend run"


def why_not() -> str:
    if sys.platform == "darwin" or shutil.which("notify-send"):
        return ""
    return "Desktop notifications need notify-send, which on Linux is in the package libnotify-bin or libnotify."


def notify(message: Message) -> None:
    title, text = f"Workbench: {message['box']}", message["text"].replace("\0", "")
    if sys.platform == "darwin":
        command = ["osascript", "-e", _APPLE_SCRIPT, title, text]
    else:  # it takes the body for markup, with backslash escapes
        command = ["notify-send", "--app-name=Workbench", "--", title, html.escape(text, False).replace("\\", "\\\\")]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=False)
    except subprocess.TimeoutExpired:
        raise BoxError(f"{command[0]} did not answer") from None
    if done.returncode:
        raise BoxError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()[:200]}")
