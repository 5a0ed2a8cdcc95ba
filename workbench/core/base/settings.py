"""The folder of the user's own settings, which the window and the command line share."""

import os
from pathlib import Path

SECRETS, TRUSTED = "secrets.json", "trusted"


def folder() -> Path:
    """Where Qt puts the window's `workbench.ini`. It may not exist yet."""
    chosen = os.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME", "")
    home = os.path.expanduser("~")  # noqa: PTH111, since Path's raises for a service's user who has no home
    return Path(home, chosen or ".config", "stream-mining-workbench")
